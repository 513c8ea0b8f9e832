package hlo

import (
	"fmt"
	"slices"

	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Shape rules of the primitives that move elements and compute nothing.

// MaxExtent bounds paddings, strides and dilations, so that arithmetic on them cannot overflow.
const MaxExtent = 1 << 31

func withinExtent(lowest int, lists ...[]int) bool {
	return !slices.ContainsFunc(slices.Concat(lists...), func(n int) bool { return n < lowest || n > MaxExtent })
}

func haveLength(length int, lists ...[]int) bool {
	return !slices.ContainsFunc(lists, func(list []int) bool { return len(list) != length })
}

func inferBitcast(v *Value) (Type, error) {
	x := v.Operands[0]
	from, to := x.DType.Size(), v.DType.Size()
	switch {
	case !(numbers | float8s).has(v.DType):
		return Type{}, fmt.Errorf("cannot view bytes as %v", v.DType)
	case from == to:
		return Type{v.DType, x.Shape}, nil
	case from > to:
		return Type{v.DType, append(x.Shape.Clone(), from/to)}, nil
	case x.Rank() == 0 || x.Shape[x.Rank()-1] != to/from:
		return Type{}, fmt.Errorf("want a last dimension of %d to make %v", to/from, v.DType)
	default:
		return Type{v.DType, x.Shape[:x.Rank()-1].Clone()}, nil
	}
}

func inferReshape(v *Value) (Type, error) {
	x := v.Operands[0]
	return require(Type{x.DType, v.Shape}, v.Size() == x.Size(), "cannot take shape %v", v.Shape)
}

func inferBroadcast(v *Value) (Type, error) {
	x := v.Operands[0]
	ok := len(v.Dims) == x.Rank() && areAxes(v.Dims, v.Rank())
	for i := 0; ok && i < x.Rank(); i++ {
		ok = x.Shape[i] == 1 || x.Shape[i] == v.Shape[v.Dims[i]]
	}
	if !ok {
		return Type{}, fmt.Errorf("cannot spread over dimensions %v of %v", v.Dims, v.Shape)
	}
	return Type{x.DType, v.Shape}, nil
}

func inferTranspose(v *Value) (Type, error) {
	x := v.Operands[0]
	if len(v.Dims) != x.Rank() || !areAxes(v.Dims, x.Rank()) {
		return Type{}, fmt.Errorf("%v is not a permutation of the dimensions", v.Dims)
	}
	return Type{x.DType, Pick(x.Shape, v.Dims)}, nil
}

func inferReverse(v *Value) (Type, error) {
	x := v.Operands[0]
	return require(x.Type, areAxes(v.Dims, x.Rank()), "%v are not distinct dimensions", v.Dims)
}

func inferSlice(v *Value) (Type, error) {
	x := v.Operands[0]
	shape, ok := x.Shape.Clone(), haveLength(x.Rank(), v.Starts, v.Limits, v.Strides) && withinExtent(1, v.Strides)
	for i := 0; ok && i < x.Rank(); i++ {
		ok = 0 <= v.Starts[i] && v.Starts[i] <= v.Limits[i] && v.Limits[i] <= x.Shape[i]
		shape[i] = (v.Limits[i] - v.Starts[i] + v.Strides[i] - 1) / v.Strides[i]
	}
	return require(Type{x.DType, shape}, ok, "cannot take %v up to %v by %v", v.Starts, v.Limits, v.Strides)
}

func inferPad(v *Value) (Type, error) {
	x := v.Operands[0]
	if !v.Operands[1].Equal(Type{DType: x.DType}) {
		return Type{}, fmt.Errorf("want a scalar of the same type to pad with")
	}
	shape := x.Shape.Clone()
	ok := haveLength(x.Rank(), v.Low, v.High, v.Interior) && withinExtent(-MaxExtent, v.Low, v.High) && withinExtent(0, v.Interior)
	for i := 0; ok && i < x.Rank(); i++ {
		shape[i] = v.Low[i] + dilated(shape[i], v.Interior[i]+1) + v.High[i]
	}
	return require(Type{x.DType, shape}, ok, "cannot pad by %v, %v and %v", v.Low, v.High, v.Interior)
}

// dilated returns the span of size elements that lie dilation apart.
func dilated(size, dilation int) int { return max(0, (size-1)*dilation+1) }

func inferConcatenate(v *Value) (Type, error) {
	first := v.Operands[0]
	if !inRange(v.Axis, first.Rank()) {
		return Type{}, fmt.Errorf("axis %d is out of range", v.Axis)
	}
	shape := first.Shape.Clone()
	for _, x := range v.Operands[1:] {
		if x.DType != first.DType || x.Rank() != first.Rank() ||
			!x.Shape[:v.Axis].Equal(shape[:v.Axis]) || !x.Shape[v.Axis+1:].Equal(shape[v.Axis+1:]) {
			return Type{}, fmt.Errorf("want operands that differ only along axis %d", v.Axis)
		}
		shape[v.Axis] += x.Shape[v.Axis]
	}
	return Type{first.DType, shape}, nil
}

// checkPart checks that a part of the given shape, placed at starts, can lie within whole.
func checkPart(whole *Value, part tensor.Shape, starts []*Value) error {
	if len(starts) != whole.Rank() || slices.ContainsFunc(starts, func(s *Value) bool { return s.Rank() != 0 || !s.DType.IsInteger() }) {
		return fmt.Errorf("want one integer scalar for each dimension")
	}
	if !slices.EqualFunc(part, whole.Shape, func(p, w int) bool { return p <= w }) {
		return fmt.Errorf("a part of shape %v does not fit", part)
	}
	return nil
}

func inferDynamicSlice(v *Value) (Type, error) {
	return Type{v.Operands[0].DType, v.Shape}, checkPart(v.Operands[0], v.Shape, v.Operands[1:])
}

func inferDynamicUpdateSlice(v *Value) (Type, error) {
	if len(v.Operands) < 2 || v.Operands[1].DType != v.Operands[0].DType {
		return Type{}, fmt.Errorf("want an update of the same type")
	}
	return v.Operands[0].Type, checkPart(v.Operands[0], v.Operands[1].Shape, v.Operands[2:])
}

func inferGather(v *Value) (Type, error) {
	x, indices := v.Operands[0], v.Operands[1]
	if x.Rank() != 4 || indices.Rank() != 2 || !indices.DType.IsInteger() || indices.Shape[0] != x.Shape[0] {
		return Type{}, fmt.Errorf("want [batch, outer, n, inner] and integers [batch, m]")
	}
	return Type{x.DType, tensor.Shape{x.Shape[0], x.Shape[1], indices.Shape[1], x.Shape[3]}}, nil
}
