package portable

import (
	"unsafe"

	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

// pick copies the elements that clamped indices name, out of count.
func pick[T any](to, from unsafe.Pointer, indices []int64, count int) {
	out, table := kernel.Slice[T](to, len(indices)), kernel.Slice[T](from, count)
	for i, index := range indices {
		out[i] = table[clamp(index, count-1)]
	}
}

// rowPicker returns pick for elements of any size.
func rowPicker(size int) func(to, from unsafe.Pointer, indices []int64, count int) {
	if w, found := widths[size]; found {
		return w.pick
	}
	return func(to, from unsafe.Pointer, indices []int64, count int) {
		out, table := kernel.Slice[byte](to, len(indices)*size), kernel.Slice[byte](from, count*size)
		for i, index := range indices {
			copy(out[i*size:][:size], table[clamp(index, count-1)*size:])
		}
	}
}

func zeros(bytes int) *kernel.Kernel {
	return loop(bytes, 1, 0, func(c *kernel.Call, _ *kernel.Worker, start, end int) { clear(part[byte](result(c), start, end)) })
}

func gather(v *hlo.Value) *kernel.Kernel {
	outer, n, m, rowBytes := v.Shape[1], v.Operands[0].Shape[2], v.Shape[2], v.Shape[3]*v.DType.Size()
	if n == 0 {
		return zeros(v.Bytes())
	}
	const missCycles = 32
	read, pickRows := indexReader(v.Operands[1].DType), rowPicker(rowBytes)
	return loop(v.Shape[:3].Size(), missCycles+rowBytes/4, blockLength*sizeOf[int64](), func(c *kernel.Call, w *kernel.Worker, start, end int) {
		for start < end {
			table, first := start/m, start%m
			indices := kernel.Slice[int64](w.Scratch, min(blockLength, m-first, end-start))
			read(indices, c.Buffers[1], table/outer*m+first)
			pickRows(unsafe.Add(c.Buffers[2], start*rowBytes), unsafe.Add(c.Buffers[0], table*n*rowBytes), indices, n)
			start += len(indices)
		}
	})
}

// Scatter gives each thread its own rows of the result, since the updates of one row must stay in order.
// Each reads all the indices, so that pays only for rows of some width.
func Scatter[T any](v *hlo.Value, combine RowUpdater[T]) *kernel.Kernel {
	const leastWidth = 16
	n, m, inner := v.Shape[0], v.Operands[1].Size(), v.Shape[1]*v.DType.Size()/sizeOf[T]()
	read := indexReader(v.Operands[1].DType)
	body := kernel.Body(func(c *kernel.Call, w *kernel.Worker, start, end int) {
		out, updates := part[T](c.Buffers[3], start*inner, end*inner), kernel.Slice[T](c.Buffers[2], m*inner)
		for first := 0; first < m; first += blockLength {
			indices := kernel.Slice[int64](w.Scratch, min(blockLength, m-first))
			read(indices, c.Buffers[1], first)
			combine(out, updates[first*inner:], indices, int64(start), uint64(end-start), inner)
		}
	})
	update := &kernel.Kernel{WorkerScratch: blockLength * sizeOf[int64](), Run: func(c *kernel.Call) {
		shares := min(c.Team.Threads(), inner/leastWidth+1)
		c.Parallel(n, max(basics.CeilDiv(n, shares), kernel.Grain(m*inner/n)), body)
	}}
	return sequence(copyOperand(v.Bytes()), update)
}

// A RowUpdater folds each row of updates into the row of out that its index names, if that is among the count from first on.
type RowUpdater[T any] func(out, updates []T, indices []int64, first int64, count uint64, width int)

func updateRowsBy[T any](combine func(out, x, y []T)) RowUpdater[T] {
	return func(out, updates []T, indices []int64, first int64, count uint64, width int) {
		for i, index := range indices {
			if row := uint64(index - first); row < count {
				target := out[int(row)*width:][:width]
				combine(target, target, updates[i*width:])
			}
		}
	}
}

// addToElements is the RowUpdater of counts and histograms, whose rows are single elements.
func addToElements[T number](out, updates []T, indices []int64, first int64, count uint64, _ int) {
	for i, index := range indices {
		if row := uint64(index - first); row < count {
			out[row] += updates[i]
		}
	}
}
