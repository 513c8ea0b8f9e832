package routine

import (
	"unsafe"

	"github.com/trestle-ml/trestle/internal/backend/cpu/expr"
	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// combiners are those of the scatters that have a routine.
var combiners = []hlo.Op{hlo.Add, hlo.Multiply, hlo.Maximum, hlo.Minimum}

type scatterArguments struct {
	out, updates, indices unsafe.Pointer
	count, first, rows    int
	width                 int
}

// UpdateRows returns the function that folds each float32 row of updates into the row of out that its index names, if that
// is among the count from first on. It returns nil if the target has none for the combiner, or for rows of that width.
func UpdateRows(t target.Target, combiner hlo.Op, width int) func(out, updates []float32, indices []int64, first int64, count uint64, width int) {
	const narrowest = 4 // Go is as quick at fewer
	r := sets[t.Name].scatters[combiner]
	if r == nil || width < narrowest || width > maxWork {
		return nil
	}
	return func(out, updates []float32, indices []int64, first int64, count uint64, width int) {
		_, _ = out[:int(count)*width], updates[:len(indices)*width]
		for start, most := 0, maxWork/width; start < len(indices); start += most {
			r.call(unsafe.Pointer(&scatterArguments{
				unsafe.Pointer(unsafe.SliceData(out)), unsafe.Pointer(&updates[start*width]), unsafe.Pointer(&indices[start]),
				min(most, len(indices)-start), int(first), int(count), width,
			}))
		}
	}
}

func emitScatter(combiner hlo.Op) func(*vector.Asm) {
	return func(a *vector.Asm) {
		const mostVectors, size = 4, 4
		var in scatterArguments
		updates, indices, count := argument(a, unsafe.Offsetof(in.updates)), argument(a, unsafe.Offsetof(in.indices)), argument(a, unsafe.Offsetof(in.count))
		rowBytes, row, update, left := argument(a, unsafe.Offsetof(in.width)), a.Reg(), a.Reg(), a.Reg()
		a.Int(vector.Times, rowBytes, vector.Imm(size))
		x, y := a.Vec(), a.Vec()
		a.Loop(count, func() {
			skip := a.NewLabel()
			a.Set(row, vector.At(indices, 0))
			a.JumpIf(row, vector.LT, field(a, unsafe.Offsetof(in.first)), skip)
			a.Int(vector.Minus, row, field(a, unsafe.Offsetof(in.first)))
			a.JumpIf(row, vector.GE, field(a, unsafe.Offsetof(in.rows)), skip)
			a.Int(vector.Times, row, rowBytes)
			a.Int(vector.Plus, row, field(a, unsafe.Offsetof(in.out)))
			a.Set(update, updates)
			a.Set(left, field(a, unsafe.Offsetof(in.width)))
			inPieces(a, tensor.Float32, left, mostVectors, func(vectors, lanes int) {
				for offset := 0; offset < vectors*lanes*size; offset += lanes * size {
					a.Load(vector.Word, x, vector.At(row, offset), lanes)
					a.Load(vector.Word, y, vector.At(update, offset), lanes)
					a.Binary(expr.Combiner(combiner, tensor.Float32), x, x, y)
					a.Store(vector.Word, vector.At(row, offset), x, lanes)
				}
				a.Advance(row, vectors*lanes*size)
				a.Advance(update, vectors*lanes*size)
			})
			a.Bind(skip)
			a.Int(vector.Plus, updates, rowBytes)
			a.Advance(indices, 8)
		})
	}
}
