package routine

import (
	"math"
	"slices"
	"unsafe"

	"github.com/trestle-ml/trestle/pkg/device/cpu/expr"
	"github.com/trestle-ml/trestle/pkg/device/cpu/vector"
	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Function is a function of one number.
type Function struct {
	routine
	plain func(float64) float64
}

// The functions are as accurate as those of loop kernels.
var (
	Exp = newFunction(hlo.Exponential, math.Exp)
	Log = newFunction(hlo.Log, math.Log)
	Sin = newFunction(hlo.Sine, math.Sin)
	Cos = newFunction(hlo.Cosine, math.Cos)
)

// Apply replaces each value by the function of it.
func Apply[T Float](f *Function, values []T) {
	code := codeFor[T](&f.routine)
	if code == nil {
		for i, value := range values {
			values[i] = T(f.plain(float64(value)))
		}
		return
	}
	for part := range slices.Chunk(values, maxWork) {
		code.Call(unsafe.Pointer(&functionArguments{unsafe.Pointer(&part[0]), len(part)}))
	}
}

type functionArguments struct {
	values unsafe.Pointer
	count  int
}

func newFunction(op hlo.Op, plain func(float64) float64) *Function {
	return &Function{plain: plain, routine: newRoutine(func(a *vector.Asm, dtype tensor.DType) bool {
		const mostVectors = 2
		scalar := hlo.Type{DType: dtype}
		instruction := &hlo.Value{Type: scalar, Op: op, Operands: []*hlo.Value{{Type: scalar}}}
		if !expr.SupportsWithLongs(instruction) {
			return false
		}
		var in functionArguments
		values, left := Argument(a, unsafe.Offsetof(in.values)), Argument(a, unsafe.Offsetof(in.count))
		inPieces(a, dtype, left, mostVectors, func(vectors, count int) {
			g := expr.New(a)
			g.Interleave(vectors, func(i int) {
				at := vector.At(values, i*count*dtype.Size())
				g.Store(dtype, at, g.Apply(instruction, g.Load(dtype, at, count)), count)
			})
			g.Emit()
			a.Advance(values, vectors*count*dtype.Size())
		})
		return true
	})}
}
