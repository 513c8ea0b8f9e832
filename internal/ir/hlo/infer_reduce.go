package hlo

import (
	"fmt"
	"slices"

	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Shape rules of the primitives that combine many elements into one.

func checkCombiner(v *Value) error {
	if !slices.Contains([]Op{Add, Multiply, Maximum, Minimum, And, Or, Xor}, v.Combiner) || !opTable[v.Combiner].takes.has(v.Operands[0].DType) {
		return fmt.Errorf("cannot combine by %v", v.Combiner)
	}
	return nil
}

func inferScatter(v *Value) (Type, error) {
	x, indices, updates := v.Operands[0], v.Operands[1], v.Operands[2]
	if x.Rank() != 2 || indices.Rank() != 1 || !indices.DType.IsInteger() || !updates.Equal(Type{x.DType, tensor.Shape{indices.Shape[0], x.Shape[1]}}) {
		return Type{}, fmt.Errorf("want [n, inner], integers [m] and updates [m, inner]")
	}
	if v.Combiner == None {
		return x.Type, nil
	}
	return x.Type, checkCombiner(v)
}

func inferReduce(v *Value) (Type, error) {
	x := v.Operands[0]
	if !areAxes(v.Dims, x.Rank()) || !slices.IsSorted(v.Dims) {
		return Type{}, fmt.Errorf("%v are not distinct, ascending dimensions", v.Dims)
	}
	return Type{x.DType, Pick(x.Shape, OtherAxes(x.Rank(), v.Dims))}, checkCombiner(v)
}

// Positions returns how many places the window takes along each dimension of shape.
func (w *Window) Positions(shape tensor.Shape) (tensor.Shape, error) {
	if w == nil || !haveLength(len(shape), w.Sizes, w.Strides, w.Low, w.High, w.BaseDilations, w.Dilations) ||
		!withinExtent(1, w.Sizes, w.Strides, w.BaseDilations, w.Dilations) || !withinExtent(-MaxExtent, w.Low, w.High) {
		return nil, fmt.Errorf("window %+v does not suit %v", w, shape)
	}
	positions := make(tensor.Shape, len(shape))
	for i, size := range shape {
		if room := w.Low[i] + dilated(size, w.BaseDilations[i]) + w.High[i] - dilated(w.Sizes[i], w.Dilations[i]); room >= 0 {
			positions[i] = room/w.Strides[i] + 1
		}
	}
	return positions, nil
}

func inferReduceWindow(v *Value) (Type, error) {
	shape, err := v.Window.Positions(v.Operands[0].Shape)
	if err != nil {
		return Type{}, err
	}
	return Type{v.Operands[0].DType, shape}, checkCombiner(v)
}

func inferScan(v *Value) (Type, error) {
	if !inRange(v.Axis, v.Operands[0].Rank()) {
		return Type{}, fmt.Errorf("axis %d is out of range", v.Axis)
	}
	return v.Operands[0].Type, checkCombiner(v)
}

func inferSort(v *Value) (Type, error) {
	keys := v.Operands[0]
	if keys.Rank() == 0 || !inRange(v.Index, keys.Shape[keys.Rank()-1]+1) || v.Direction != LT && v.Direction != GT {
		return Type{}, fmt.Errorf("cannot keep %d entries in direction %d", v.Index, v.Direction)
	}
	kept := append(keys.Shape[:keys.Rank()-1].Clone(), v.Index)
	v.Types = nil
	for _, x := range v.Operands {
		if !x.Shape.Equal(keys.Shape) {
			return Type{}, fmt.Errorf("want operands of one shape")
		}
		v.Types = append(v.Types, Type{x.DType, kept})
	}
	return Type{}, nil
}

// accumulator returns the type in which a dot or a convolution sums: its own if that is wider than its operands', and else theirs.
func accumulator(v *Value) (tensor.DType, bool) {
	widens := func(x *Value) bool {
		return x.DType == v.DType || x.DType.Size() < v.DType.Size() && (x.DType.IsFloat() && v.DType.IsFloat() || x.DType.IsInteger() && v.DType.IsInteger())
	}
	left, right := v.Operands[0], v.Operands[1]
	if widens(left) && widens(right) {
		return v.DType, true
	}
	return left.DType, left.DType == right.DType
}

func inferDot(v *Value) (Type, error) {
	left, right, d := v.Operands[0], v.Operands[1], v.Dot
	dtype, ok := accumulator(v)
	if d == nil || !ok ||
		!areAxes(slices.Concat(d.LeftBatch, d.LeftContract), left.Rank()) || !areAxes(slices.Concat(d.RightBatch, d.RightContract), right.Rank()) {
		return Type{}, fmt.Errorf("dimensions %+v do not suit the operands", d)
	}
	batch := Pick(left.Shape, d.LeftBatch)
	if !batch.Equal(Pick(right.Shape, d.RightBatch)) || !Pick(left.Shape, d.LeftContract).Equal(Pick(right.Shape, d.RightContract)) {
		return Type{}, fmt.Errorf("paired dimensions %+v differ in size", *d)
	}
	return Type{dtype, slices.Concat(batch,
		Pick(left.Shape, OtherAxes(left.Rank(), d.LeftBatch, d.LeftContract)),
		Pick(right.Shape, OtherAxes(right.Rank(), d.RightBatch, d.RightContract)))}, nil
}

func inferConvolution(v *Value) (Type, error) {
	x, kernel := v.Operands[0], v.Operands[1]
	rank := x.Rank()
	dtype, ok := accumulator(v)
	if rank < 2 || kernel.Rank() != rank || !ok {
		return Type{}, fmt.Errorf("want an input and a kernel of one type and rank")
	}
	positions, err := v.Window.Positions(x.Shape[1 : rank-1])
	if err != nil {
		return Type{}, err
	}
	if !kernel.Shape[:rank-2].Equal(v.Window.Sizes) {
		return Type{}, fmt.Errorf("window sizes %v are not the kernel's", v.Window.Sizes)
	}
	features, batches, out := v.FeatureGroups, v.BatchGroups, kernel.Shape[rank-1]
	if min(features, batches) != 1 || !withinExtent(1, []int{features, batches}) ||
		x.Shape[rank-1] != kernel.Shape[rank-2]*features || out%(features*batches) != 0 || x.Shape[0]%batches != 0 {
		return Type{}, fmt.Errorf("the channels do not divide into %d feature groups and %d batch groups", features, batches)
	}
	return Type{dtype, slices.Concat(tensor.Shape{x.Shape[0] / batches}, positions, tensor.Shape{out})}, nil
}
