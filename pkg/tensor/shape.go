package tensor

import (
	"slices"
	"strconv"

	"github.com/trestle-ml/trestle/internal/base/limit"
	"github.com/trestle-ml/trestle/pkg/status"
)

// Shape lists a tensor's dimensions, outermost first. A scalar has none.
// Shapes are shared between tensors: clone one before changing it.
type Shape []int

const (
	maxRank = 254 // TensorFlow's own limit
	// stringBytes is what an element of a string, resource or variant tensor costs before its contents.
	stringBytes = 16
)

// Size returns the number of elements.
func (s Shape) Size() int {
	size := 1
	for _, dim := range s {
		size *= dim
	}
	return size
}

// Equal reports whether two shapes have the same dimensions.
func (s Shape) Equal(other Shape) bool { return slices.Equal(s, other) }

// Clone returns a copy that may be changed.
func (s Shape) Clone() Shape { return append(Shape{}, s...) }

// Strides returns how many elements apart neighbours lie along each dimension, in row-major order.
func (s Shape) Strides() []int {
	strides, stride := make([]int, len(s)), 1
	for i := len(s) - 1; i >= 0; i-- {
		strides[i] = stride
		stride *= s[i]
	}
	return strides
}

// String returns the shape as "[2,3]", with "?" for a negative dimension.
func (s Shape) String() string {
	text := append(make([]byte, 0, 64), '[')
	for i, dim := range s {
		if i > 0 {
			text = append(text, ',')
		}
		if dim < 0 {
			text = append(text, '?')
		} else {
			text = strconv.AppendInt(text, int64(dim), 10)
		}
	}
	return string(append(text, ']'))
}

// CheckSize returns an error unless a tensor of this type and shape can be allocated.
// Call it before New on any shape that comes from a model, a file or a message.
func CheckSize(dtype DType, shape Shape) error {
	if !dtype.Valid() {
		return status.Errorf(status.Unsupported, "element type %v is not supported", dtype)
	}
	if len(shape) > maxRank {
		return status.Invalidf("a shape has %d dimensions, and the limit is %d", len(shape), maxRank)
	}
	// A float cannot overflow, and is exact in the range that is allowed.
	nonZero, empty := 1.0, false
	for _, dim := range shape {
		if dim < 0 {
			return status.Invalidf("shape %v has a negative dimension", []int(shape))
		}
		nonZero *= float64(max(dim, 1))
		empty = empty || dim == 0
	}
	width := dtype.Size()
	if width == 0 {
		width = stringBytes
	}
	if most := limit.TensorBytes(); nonZero >= 1<<63 || !empty && nonZero*float64(width) > float64(most) {
		return limit.Passed("max-tensor", "a tensor of %v%v is larger than the limit of %s", dtype, shape, limit.Size(most))
	}
	return nil
}
