package resample

import (
	"slices"

	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Resizer resizes images into the given type.
type Resizer func(images *hlo.Value, dtype tensor.DType, axes [2]Axis) *hlo.Value

// Resize is the Resizer that applies a method's filters in the cheaper order.
func (m Method) Resize(images *hlo.Value, dtype tensor.DType, axes [2]Axis) *hlo.Value {
	return Apply(images, dtype, m(axes[0]), m(axes[1]))
}

// Bicubic and area weights do not sum to 1 exactly, so rounding decides whether a flat patch falls a last bit short of
// a whole number, and loses one when it is cast to integers. Their resizers therefore round each step as TensorFlow does.

// ResizeBicubic is the Resizer for Bicubic.
func ResizeBicubic(images *hlo.Value, dtype tensor.DType, axes [2]Axis) *hlo.Value {
	return Bicubic(axes[1]).fused(Bicubic(axes[0]).fused(images, dtype, 1), dtype, 2)
}

// ResizeArea is the Resizer that averages the inputs that each output covers.
func ResizeArea(images *hlo.Value, dtype tensor.DType, axes [2]Axis) *hlo.Value {
	sums := covered(axes[0]).fused(covered(axes[1]).fused(images, dtype, 2), dtype, 1)
	return sums.Mul(sums.Scalar(1 / float64(axes[0].scale()*axes[1].scale())))
}

// fused is along with the roundings of fused multiply-adds. No primitive has those, but a product is exact in float64.
func (f Filter) fused(x *hlo.Value, dtype tensor.DType, axis int) *hlo.Value {
	const mostTaps = 16
	if f.width() > mostTaps {
		return f.along(x, dtype, axis)
	}
	sum := f.term(x, dtype, axis, 0)
	for i := 1; i < f.width(); i++ {
		indices, weights := f.column(i)
		term := Pick(x, axis, indices).Convert(dtype)
		if slices.ContainsFunc(weights, func(w float32) bool { return w != 0 && w != 1 }) {
			term = term.Convert(tensor.Float64)
		}
		sum = sum.Convert(term.DType).Add(weighted(term, axis, weights)).Convert(dtype)
	}
	return sum
}
