package portable

import (
	"unsafe"

	"github.com/trestle-ml/trestle/pkg/device/cpu/kernel"
	"github.com/trestle-ml/trestle/pkg/hlo"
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

// scatter gives each thread its own columns, since the updates of one row must stay in order.
func scatter[T any](v *hlo.Value, combine func(out, x, y []T)) *kernel.Kernel {
	n, m, inner := v.Shape[0], v.Operands[1].Size(), v.Shape[1]*v.DType.Size()/sizeOf[T]()
	read := indexReader(v.Operands[1].DType)
	update := kernel.Loop("", inner, max(kernel.Grain(m), 4*kernel.Alignment/sizeOf[T]()), func(c *kernel.Call, w *kernel.Worker, start, end int) {
		out, updates := kernel.Slice[T](c.Buffers[3], n*inner), kernel.Slice[T](c.Buffers[2], m*inner)
		for first := 0; first < m; first += blockLength {
			indices := kernel.Slice[int64](w.Scratch, min(blockLength, m-first))
			read(indices, c.Buffers[1], first)
			for i, index := range indices {
				if index >= 0 && index < int64(n) {
					target := out[int(index)*inner:][start:end]
					combine(target, target, updates[(first+i)*inner:][start:end])
				}
			}
		}
	})
	update.WorkerScratch = blockLength * sizeOf[int64]()
	return sequence(duplicate(v.Bytes()), update)
}
