package passes

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/compiler/rewrite"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Rules that fold the ops around a convolution or a pool into its window.

// spatialPart returns the entries for a convolution's spatial dimensions, and whether the other two are 0.
func spatialPart(list []int) ([]int, bool) {
	return list[1 : len(list)-1], list[0] == 0 && list[len(list)-1] == 0
}

// isPlainPad reports whether a window that reads x can take over its padding.
func isPlainPad(x *hlo.Value, w *hlo.Window) bool {
	return x.Op == hlo.Pad && basics.AllEqual(x.Interior, 0) && basics.AllEqual(w.BaseDilations, 1) && onlyAdds(x.Low, x.High, w.Low, w.High)
}

// withPadding returns a copy of a windowed instruction that reads x with more padding.
func withPadding(r *rewrite.Rewriter, v, x *hlo.Value, low, high []int) *hlo.Value {
	window := *v.Window
	window.Low, window.High = sums(window.Low, low), sums(window.High, high)
	twin := rewrite.WithOperands(v, slices.Concat([]*hlo.Value{x}, v.Operands[1:])...)
	twin.Window = &window
	return r.Emit(twin)
}

func padConvolution(r *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
	x := v.Operands[0]
	if !isPlainPad(x, v.Window) || rewrite.Number(x.Operands[1]) != 0 {
		return nil
	}
	low, lowFits := spatialPart(x.Low)
	high, highFits := spatialPart(x.High)
	if !lowFits || !highFits {
		return nil
	}
	return withPadding(r, v, x.Operands[0], low, high)
}

// trimKernel drops the taps at a kernel's ends that only ever lie on the padding, as most do on an image that is smaller than the window.
func trimKernel(_ *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
	x, kernel, w := v.Operands[0], v.Operands[1], *v.Window
	if v.Size() == 0 || !basics.AllEqual(w.BaseDilations, 1) {
		return nil
	}
	starts, limits := make([]int, kernel.Rank()), kernel.Shape.Clone()
	w.Low, w.High = slices.Clone(w.Low), slices.Clone(w.High)
	for i, dilation := range w.Dilations {
		first := basics.CeilDiv(max(0, w.Low[i]-(v.Shape[1+i]-1)*w.Strides[i]), dilation)
		if end := min(w.Sizes[i], basics.CeilDiv(max(0, w.Low[i]+x.Shape[1+i]), dilation)); first < end {
			starts[i], limits[i], w.Low[i], w.High[i] = first, end, w.Low[i]-first*dilation, w.High[i]-(w.Sizes[i]-end)*dilation
		}
	}
	if basics.AllEqual(starts, 0) && kernel.Shape.Equal(limits) {
		return nil
	}
	return x.ConvolveInto(v.DType, kernel.Slice(starts, limits, nil), w, v.FeatureGroups, v.BatchGroups)
}

// centreBeforePadding moves a pad of quantised integers after the steps that take away their zero point, where a window can take it over.
func centreBeforePadding(r *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
	padded := v.Operands[0]
	if v.DType != tensor.Int32 || padded.Op != hlo.Pad || !padded.DType.IsInteger() || rewrite.Splat(padded.Operands[1]) == nil {
		return nil
	}
	step := func(x *hlo.Value) *hlo.Value { return x.Convert(v.DType) }
	if v.Op == hlo.Subtract && rewrite.Splat(v.Operands[1]) != nil {
		step = func(x *hlo.Value) *hlo.Value { return x.Sub(r.Constant(rewrite.Splat(v.Operands[1])).Reshape()) }
	} else if v.Op != hlo.Convert || padded.DType.Size() >= v.DType.Size() {
		return nil
	}
	return step(padded.Operands[0]).Pad(step(padded.Operands[1]), padded.Low, padded.High, padded.Interior)
}

func padWindow(r *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
	x := v.Operands[0]
	if !isPlainPad(x, v.Window) || !rewrite.IsIdentity(x.Operands[1], v.Combiner) && !paddingNeverWins(v, x) {
		return nil
	}
	return withPadding(r, v, x.Operands[0], x.Low, x.High)
}

// paddingNeverWins reports whether each place of a greatest-of window sees an element that is at least
// the padding, as it does when zeros surround a rectified image.
func paddingNeverWins(v, padded *hlo.Value) bool {
	x, w := padded.Operands[0], v.Window
	if v.Combiner != hlo.Maximum || x.Op != hlo.Maximum || x.Size() == 0 || v.DType.Size() > 4 || !basics.AllEqual(w.Dilations, 1) {
		return false
	}
	for axis, size := range w.Sizes {
		if max(w.Low[axis]+padded.Low[axis], w.High[axis]+padded.High[axis]) >= size {
			return false
		}
	}
	return slices.ContainsFunc(x.Operands, func(floor *hlo.Value) bool { return rewrite.Number(floor) >= rewrite.Number(padded.Operands[1]) })
}

// cropConvolution gives up padding in place of computing outputs that a slice drops. That is free, so unlike
// hoistSlices it takes the thinnest margins, and those of a transposed convolution.
func cropConvolution(r *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
	conv := v.Operands[0]
	if conv.Op != hlo.Convolution || r.Uses(conv) > 1 || !basics.AllEqual(v.Strides, 1) || v.Size() == 0 {
		return nil
	}
	last, w := v.Rank()-1, conv.Window
	low, high := make([]int, last-1), make([]int, last-1)
	for i, stride := range w.Strides {
		low[i], high[i] = -v.Starts[1+i]*stride, (v.Limits[1+i]-conv.Shape[1+i])*stride
	}
	if v.Shape[0] != conv.Shape[0] || v.Shape[last] != conv.Shape[last] || !onlyAdds(sums(w.Low, low), sums(w.High, high)) {
		return nil
	}
	return withPadding(r, conv, conv.Operands[0], low, high)
}

// restoreDilations finds convolutions whose input was dealt from space into the batch and whose output
// is dealt back, which is how a dilated one is often spelled, and dilates the window instead.
func restoreDilations(p *hlo.Program) error {
	if !rewrite.Holds(p.Module, func(v *hlo.Value) bool {
		return v.Op == hlo.Convolution && rewrite.BeneathReshapes(v.Operands[0]).Op == hlo.Transpose
	}) {
		return nil
	}
	return rewrite.Apply(p.Module, restoreDilation)
}

func restoreDilation(r *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
	if v.Op != hlo.Transpose {
		return nil
	}
	conv := rewrite.BeneathReshapes(v.Operands[0])
	if conv.Op != hlo.Convolution || conv.BatchGroups != 1 || conv.Size() == 0 {
		return nil
	}
	dealt, w := rewrite.BeneathReshapes(conv.Operands[0]), *conv.Window
	count := v.Rank()/2 - 1
	toBatch, toSpace := dealingOrders(count)
	if count < 1 || count > len(w.Sizes) || dealt.Op != hlo.Transpose || !slices.Equal(dealt.Dims, toBatch) || !slices.Equal(v.Dims, toSpace) ||
		!basics.AllEqual(slices.Concat(w.Strides, w.Dilations, w.BaseDilations), 1) || !basics.AllEqual(slices.Concat(w.Low, w.High), 0) {
		return nil
	}
	// A convolution in one dimension may have been given another of size 1.
	blocks, batch, ones := dealt.Shape[:count], dealt.Shape[count], hlo.Repeat(1, len(w.Sizes)-count)
	asConvolved := func(shape tensor.Shape) tensor.Shape {
		return slices.Concat([]int{shape[:count+1].Size()}, ones, shape[count+1:])
	}
	back := v.Operands[0].Shape
	if !back[:count+1].Equal(dealt.Shape[:count+1]) || !conv.Operands[0].Shape.Equal(asConvolved(dealt.Shape)) || !conv.Shape.Equal(asConvolved(back)) {
		return nil
	}
	image := asConvolved(dealt.Shape)
	image[0], w.Dilations = batch, slices.Concat(ones, blocks)
	for i, dilation := range w.Dilations {
		image[1+i] *= dilation
	}
	r.Origin = conv.Origin
	return dealt.Operands[0].Reshape(image...).ConvolveInto(v.DType, conv.Operands[1], w, conv.FeatureGroups, 1).Reshape(v.Shape...)
}

// dealingOrders returns the transposes between [batch, (place, offset)..., channel] and
// [offset..., batch, place..., channel], for a number of spatial dimensions.
func dealingOrders(count int) (toBatch, toSpace []int) {
	var offsets, places []int
	for i := range count {
		places, offsets = append(places, 1+2*i), append(offsets, 2+2*i)
	}
	toBatch = slices.Concat(offsets, []int{0}, places, []int{len(places)*2 + 1})
	return toBatch, inverse(toBatch)
}
