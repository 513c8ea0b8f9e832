package portable

import (
	"unsafe"

	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

// movement returns the kernel of an instruction that only moves elements, and nil for any other.
func movement(v *hlo.Value) *kernel.Kernel {
	switch v.Op {
	case hlo.Reshape, hlo.BitcastConvert:
		return copyOperand(v.Bytes())
	case hlo.BroadcastInDim, hlo.Transpose, hlo.Reverse, hlo.Slice:
		return rearrange(v)
	case hlo.Pad:
		return pad(v)
	case hlo.Concatenate:
		return concatenate(v)
	case hlo.DynamicSlice:
		return dynamicSlice(v)
	case hlo.DynamicUpdateSlice:
		return dynamicUpdateSlice(v)
	case hlo.Gather:
		return gather(v)
	case hlo.Scatter:
		if v.Combiner == hlo.None {
			return Scatter(v, updateRowsBy(func(out, _, update []byte) { copy(out, update) }))
		}
	}
	return nil
}

func byteStrides(t hlo.Type) []int {
	strides := t.Shape.Strides()
	for i := range strides {
		strides[i] *= t.DType.Size()
	}
	return strides
}

func zip(sizes, to, from []int) []axis {
	axes := make([]axis, len(sizes))
	for i := range axes {
		axes[i] = axis{sizes[i], to[i], from[i]}
	}
	return axes
}

func rearrange(v *hlo.Value) *kernel.Kernel {
	x := v.Operands[0]
	from, first := byteStrides(x.Type), 0
	switch v.Op {
	case hlo.BroadcastInDim:
		spread := make([]int, v.Rank())
		for i, dim := range v.Dims {
			if x.Shape[i] != 1 {
				spread[dim] = from[i]
			}
		}
		from = spread
	case hlo.Transpose:
		from = hlo.Pick(from, v.Dims)
	case hlo.Reverse:
		for _, dim := range v.Dims {
			first, from[dim] = first+(v.Shape[dim]-1)*from[dim], -from[dim]
		}
	default:
		for i := range from {
			first, from[i] = first+v.Starts[i]*from[i], from[i]*v.Strides[i]
		}
	}
	return strided(v.DType.Size(), zip(v.Shape, byteStrides(v.Type), from), copyAtOffsets(0, 0, first))
}

func pad(v *hlo.Value) *kernel.Kernel {
	x, size := v.Operands[0], v.DType.Size()
	axes, to, from := zip(x.Shape, byteStrides(v.Type), byteStrides(x.Type)), 0, 0
	for i, a := range axes {
		// Negative padding crops the operand.
		step := v.Interior[i] + 1
		first, limit := basics.CeilDiv(max(0, -v.Low[i]), step), min(a.size, basics.CeilDiv(max(0, v.Shape[i]-v.Low[i]), step))
		axes[i] = axis{limit - first, a.to * step, a.from}
		to, from = to+(v.Low[i]+first*step)*a.to, from+first*a.from
	}
	return sequence(strided(size, []axis{{v.Size(), size, 0}}, copyAtOffsets(1, 0, 0)), strided(size, axes, copyAtOffsets(0, to, from)))
}

func concatenate(v *hlo.Value) *kernel.Kernel {
	var parts []*kernel.Kernel
	strides, to := byteStrides(v.Type), 0
	for i, x := range v.Operands {
		parts = append(parts, strided(v.DType.Size(), zip(x.Shape, strides, byteStrides(x.Type)), copyAtOffsets(i, to, 0)))
		to += x.Shape[v.Axis] * strides[v.Axis]
	}
	return sequence(parts...)
}

// clampedOffset returns a function that finds the byte of whole at which a part starts, from the operands from first on.
func clampedOffset(v *hlo.Value, first int, whole, part hlo.Type) func(*kernel.Call, *kernel.Worker) int {
	type start struct {
		operand, highest, stride int
		read                     transfer[int64]
	}
	var starts []start
	for i, stride := range byteStrides(whole) {
		if highest := whole.Shape[i] - part.Shape[i]; highest > 0 {
			starts = append(starts, start{first + i, highest, stride, indexReader(v.Operands[first+i].DType)})
		}
	}
	return func(c *kernel.Call, w *kernel.Worker) int {
		offset, index := 0, kernel.Slice[int64](unsafe.Pointer(&w.Words), 1)
		for _, s := range starts {
			s.read(index, c.Buffers[s.operand], 0)
			offset += clamp(index[0], s.highest) * s.stride
		}
		return offset
	}
}

func clamp(index int64, highest int) int { return int(max(0, min(index, int64(highest)))) }

func dynamicSlice(v *hlo.Value) *kernel.Kernel {
	x := v.Operands[0]
	offset := clampedOffset(v, 1, x.Type, v.Type)
	return strided(v.DType.Size(), zip(v.Shape, byteStrides(v.Type), byteStrides(x.Type)),
		func(c *kernel.Call, w *kernel.Worker) (to, from unsafe.Pointer) {
			return result(c), unsafe.Add(c.Buffers[0], offset(c, w))
		})
}

func dynamicUpdateSlice(v *hlo.Value) *kernel.Kernel {
	update := v.Operands[1]
	offset := clampedOffset(v, 2, v.Type, update.Type)
	return sequence(copyOperand(v.Bytes()), strided(v.DType.Size(), zip(update.Shape, byteStrides(v.Type), byteStrides(update.Type)),
		func(c *kernel.Call, w *kernel.Worker) (to, from unsafe.Pointer) {
			return unsafe.Add(result(c), offset(c, w)), c.Buffers[1]
		}))
}
