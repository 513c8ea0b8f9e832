package hlo

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Methods that build the instructions which move elements. Each returns v itself if it would change nothing, but see Builder.General.

func (v *Value) emit(op Op, shape tensor.Shape, attrs Attrs, others ...*Value) *Value {
	made := v.builder.newValue(op)
	made.Operands, made.Shape, made.Attrs = append(append(v.builder.List(1 + len(others))[:0], v), others...), shape, attrs
	return v.builder.Emit(made)
}

// Repeat returns count copies of n, as the default for an attribute with one entry for each dimension.
func Repeat(n, count int) []int { return slices.Repeat([]int{n}, count) }

// isAll reports whether an attribute has n for each of v's dimensions.
func (v *Value) isAll(list []int, n int) bool {
	return len(list) == v.Rank() && basics.AllEqual(list, n)
}

// isGeneral reports whether v's sizes stand for others too. Those of 0 and 1 never do.
func (v *Value) isGeneral() bool { return v.builder.General && v.Size() > 1 }

// Bitcast returns v's bytes as elements of another type.
func (v *Value) Bitcast(dtype tensor.DType) *Value {
	if dtype == v.DType {
		return v
	}
	return v.builder.Emit(&Value{Op: BitcastConvert, Operands: []*Value{v}, Type: Type{DType: dtype}})
}

// Reshape returns v's elements with other dimensions.
func (v *Value) Reshape(dims ...int) *Value {
	if v.Shape.Equal(dims) {
		return v
	}
	return v.emit(Reshape, tensor.Shape(dims).Clone(), Attrs{})
}

// BroadcastInDim spreads v over shape, with v's dimension i as dimension dims[i].
func (v *Value) BroadcastInDim(shape tensor.Shape, dims ...int) *Value {
	if v.Shape.Equal(shape) && slices.Equal(dims, Axes(len(shape))) {
		return v
	}
	return v.emit(BroadcastInDim, shape.Clone(), Attrs{Dims: dims})
}

// BroadcastTo spreads v over shape as NumPy does, matching dimensions from the last.
func (v *Value) BroadcastTo(shape tensor.Shape) *Value {
	if v.Shape.Equal(shape) {
		return v
	}
	if !spreadsOver(v.Shape, shape) {
		v.builder.Fail(status.Invalidf("shape %v cannot be broadcast to %v", v.Shape, []int(shape)))
		return v
	}
	return v.BroadcastInDim(shape, Axes(len(shape))[len(shape)-v.Rank():]...)
}

// Transpose returns a value whose dimension i is v's dimension order[i].
func (v *Value) Transpose(order ...int) *Value {
	if slices.Equal(order, Axes(v.Rank())) {
		return v
	}
	return v.emit(Transpose, nil, Attrs{Dims: order})
}

// MoveAxis returns v with dimension from moved to position to. Both must be in range.
func (v *Value) MoveAxis(from, to int) *Value {
	if from == to && inRange(from, v.Rank()) {
		return v
	}
	return v.Transpose(slices.Insert(OtherAxes(v.Rank(), []int{from}), to, from)...)
}

// Reverse flips v along dims.
func (v *Value) Reverse(dims ...int) *Value {
	if len(dims) == 0 {
		return v
	}
	return v.emit(Reverse, nil, Attrs{Dims: dims})
}

// Slice takes starts up to limits in each dimension. Nil strides are all 1.
func (v *Value) Slice(starts, limits, strides []int) *Value {
	if strides == nil {
		strides = Repeat(1, v.Rank())
	}
	if !v.isGeneral() && v.Shape.Equal(limits) && v.isAll(starts, 0) && v.isAll(strides, 1) {
		return v
	}
	return v.emit(Slice, nil, Attrs{Starts: starts, Limits: limits, Strides: strides})
}

// SliceAxis takes start up to limit along one dimension, which must be in range.
func (v *Value) SliceAxis(axis, start, limit int) *Value {
	starts, limits := make([]int, v.Rank()), v.Shape.Clone()
	starts[axis], limits[axis] = start, limit
	return v.Slice(starts, limits, nil)
}

// Pad surrounds v with a scalar. A nil interior is all 0.
func (v *Value) Pad(with *Value, low, high, interior []int) *Value {
	if interior == nil {
		interior = make([]int, v.Rank())
	}
	if !v.isGeneral() && v.isAll(low, 0) && v.isAll(high, 0) && v.isAll(interior, 0) {
		return v
	}
	return v.emit(Pad, nil, Attrs{Low: low, High: high, Interior: interior}, with)
}

// Concat joins one or more values along axis.
func Concat(axis int, values ...*Value) *Value {
	if len(values) == 1 && inRange(axis, values[0].Rank()) {
		return values[0]
	}
	return values[0].emit(Concatenate, nil, Attrs{Axis: axis}, values[1:]...)
}

// DynamicSlice takes a part of the given shape at starts that are known only when the program runs.
func (v *Value) DynamicSlice(starts []*Value, shape tensor.Shape) *Value {
	return v.emit(DynamicSlice, shape.Clone(), Attrs{}, starts...)
}

// DynamicUpdateSlice returns v with update written at starts.
func (v *Value) DynamicUpdateSlice(update *Value, starts []*Value) *Value {
	return v.emit(DynamicUpdateSlice, nil, Attrs{}, append([]*Value{update}, starts...)...)
}

// Take gathers along axis: the result has v's dimensions before axis, then those of indices after its
// first batchDims, then v's after axis. Those first dimensions are shared by v and indices.
// It requires batchDims <= axis < v.Rank() and batchDims <= indices.Rank(). Indices are clamped.
func (v *Value) Take(indices *Value, axis, batchDims int) *Value {
	batch, picked := v.Shape[:batchDims].Size(), indices.Shape[batchDims:]
	table := v.Reshape(batch, v.Shape[batchDims:axis].Size(), v.Shape[axis], v.Shape[axis+1:].Size())
	return table.emit(Gather, nil, Attrs{}, indices.Reshape(batch, picked.Size())).
		Reshape(slices.Concat(v.Shape[:axis], picked, v.Shape[axis+1:])...)
}
