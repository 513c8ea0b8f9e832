package passes

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Winograd's kernel takes images, with no stride and no dilation. These rewrites bring other convolutions to that form, or return nil.

// asImages returns the first of them that pays.
func (t *tiler) asImages(v *hlo.Value) *hlo.Value {
	if v.FeatureGroups > 1 {
		return nil
	}
	for _, rewrite := range []func(*hlo.Value) *hlo.Value{t.alongOneAxis, t.withoutDilation, t.withoutStride, t.byPlanes} {
		if rewritten := rewrite(v); rewritten != nil {
			return rewritten
		}
	}
	return nil
}

// paysForACopy reports whether Winograd's method would gain that much on a convolution like v, with other shapes and another window.
func (t *tiler) paysForACopy(v *hlo.Value, results, kernel tensor.Shape, w *hlo.Window) bool {
	const mostShare = 0.7
	flat, weights := *v, *v.Operands[1]
	flat.Shape, flat.Window, flat.Operands, weights.Shape = results, w, []*hlo.Value{v.Operands[0], &weights}, kernel
	_, _, share := t.fastestWinograd(&flat, t.Steady(v.Operands[1]))
	return share*float64(results.Size()) <= mostShare*float64(v.Size())
}

// plainWindow returns the window of a kernel that moves over an image a pixel at a time, with no padding.
func plainWindow(kernel tensor.Shape) *hlo.Window {
	ones, zeros := []int{1, 1}, []int{0, 0}
	return &hlo.Window{Sizes: kernel[:2], Strides: ones, Dilations: ones, BaseDilations: ones, Low: zeros, High: zeros}
}

// alongOneAxis is for a window with taps along one dimension only. The dimensions before that one become the batch. Positions
// that lie a dilation apart become a column, and the dimensions after it widen the image, so nothing has to be moved.
func (t *tiler) alongOneAxis(v *hlo.Value) *hlo.Value {
	const imageRank = 4
	x, kernel, w, last := v.Operands[0], v.Operands[1], *v.Window, v.Rank()-1
	dim := slices.IndexFunc(w.Sizes, func(taps int) bool { return taps > 1 })
	if dim < 0 || tensor.Shape(w.Sizes).Size() != w.Sizes[dim] || !basics.AllEqual(w.Strides, 1) || v.Rank() == imageRank && w.Dilations[dim] == 1 {
		return nil
	}
	axis, taps, apart := dim+1, w.Sizes[dim], w.Dilations[dim]
	length := basics.CeilDiv(v.Shape[axis], apart)
	results := tensor.Shape{v.Shape[:axis].Size(), length, apart * v.Shape[axis+1:last].Size(), v.Shape[last]}
	flat, along := tensor.Shape{taps, 1, x.Shape[last], v.Shape[last]}, 1
	if results[2] == 1 { // the kernel takes a row of patches at a time
		flat[0], flat[1], results[1], results[2], along = 1, taps, 1, length, 2
	}
	if !t.paysForACopy(v, results, flat, plainWindow(flat)) {
		return nil
	}
	w.High = resized(w.High, dim, w.High[dim]+length*apart-v.Shape[axis])
	x = padded(x, &w).Reshape(resized(resized(results, along, length+taps-1), imageRank-1, x.Shape[last])...)
	return x.Convolve(kernel.Reshape(flat...), hlo.Window{}, 1, 1).Reshape(resized(v.Shape, axis, length*apart)...).SliceAxis(axis, 0, v.Shape[axis])
}

// withoutDilation is for a dilated convolution with enough channels to pay for two copies. Pixels that lie a dilation apart make an image of their own.
func (t *tiler) withoutDilation(v *hlo.Value) *hlo.Value {
	const leastChannels = 32
	x, kernel, w := v.Operands[0], v.Operands[1], *v.Window
	if len(w.Sizes) != 2 || slices.Min(w.Sizes) == 1 || !basics.AllEqual(w.Strides, 1) || basics.AllEqual(w.Dilations, 1) {
		return nil
	}
	images, in, out, down, across := v.Shape[0], x.Shape[3], v.Shape[3], w.Dilations[0], w.Dilations[1]
	height, width := basics.CeilDiv(v.Shape[1], down), basics.CeilDiv(v.Shape[2], across)
	if min(in, out) < leastChannels || !t.paysForACopy(v, tensor.Shape{images * down * across, height, width, out}, kernel.Shape, plainWindow(kernel.Shape)) {
		return nil
	}
	w.High = []int{w.High[0] + height*down - v.Shape[1], w.High[1] + width*across - v.Shape[2]}
	tall, wide := height+w.Sizes[0]-1, width+w.Sizes[1]-1
	apart := padded(x, &w).Reshape(images, tall, down, wide, across, in).Transpose(0, 2, 4, 1, 3, 5)
	y := apart.Reshape(images*down*across, tall, wide, in).Convolve(kernel, hlo.Window{}, 1, 1)
	y = y.Reshape(images, down, across, height, width, out).Transpose(0, 3, 1, 4, 2, 5)
	return y.Reshape(images, height*down, width*across, out).Slice(make([]int, v.Rank()), v.Shape, nil)
}

// withoutStride is for a window that is a whole number of strides. The pixels within a stride become channels.
func (t *tiler) withoutStride(v *hlo.Value) *hlo.Value {
	x, kernel, w := v.Operands[0], v.Operands[1], *v.Window
	if len(w.Sizes) != 2 || basics.AllEqual(w.Strides, 1) || !basics.AllEqual(w.Dilations, 1) || w.Sizes[0]%w.Strides[0] != 0 || w.Sizes[1]%w.Strides[1] != 0 {
		return nil
	}
	down, across, in := w.Strides[0], w.Strides[1], x.Shape[3]
	stacked := tensor.Shape{w.Sizes[0] / down, w.Sizes[1] / across, down * across * in, v.Shape[3]}
	if !t.paysForACopy(v, v.Shape, stacked, plainWindow(stacked)) {
		return nil
	}
	height, width := v.Shape[1]+stacked[0]-1, v.Shape[2]+stacked[1]-1
	w.High = []int{height*down - w.Low[0] - x.Shape[1], width*across - w.Low[1] - x.Shape[2]}
	x = padded(x, &w).Reshape(v.Shape[0], height, down, width, across*in).Transpose(0, 1, 3, 2, 4).Reshape(v.Shape[0], height, width, stacked[2])
	kernel = kernel.Reshape(stacked[0], down, stacked[1], across*in*v.Shape[3]).Transpose(0, 2, 1, 3)
	return x.Convolve(kernel.Reshape(stacked...), hlo.Window{}, 1, 1)
}

// byPlanes is for a convolution over volumes. The planes under the window's first dimension become channels.
func (t *tiler) byPlanes(v *hlo.Value) *hlo.Value {
	const volumeRank, mostTaps, mostBytes = 5, 3, 256 << 20
	x, kernel, w := v.Operands[0], v.Operands[1], v.Window
	if v.Rank() != volumeRank || w.Sizes[0] > mostTaps || x.Shape[4] < t.target.Lanes || w.Sizes[0]*x.Bytes() > mostBytes {
		return nil
	}
	planes, channels := v.Shape[0]*v.Shape[1], w.Sizes[0]*x.Shape[4]
	stacked := tensor.Shape{w.Sizes[1], w.Sizes[2], channels, v.Shape[4]}
	flat := hlo.Window{Sizes: w.Sizes[1:], Strides: w.Strides[1:], Dilations: w.Dilations[1:], BaseDilations: w.BaseDilations[1:], Low: w.Low[1:], High: w.High[1:]}
	if !t.paysForACopy(v, tensor.Shape{planes, v.Shape[2], v.Shape[3], v.Shape[4]}, stacked, &flat) {
		return nil
	}
	x = padded(x, &hlo.Window{Low: []int{w.Low[0], 0, 0}, High: []int{w.High[0], 0, 0}})
	under, none := make([]*hlo.Value, w.Sizes[0]), make([]int, volumeRank)
	for tap := range under {
		first := tap * w.Dilations[0]
		under[tap] = x.Slice(resized(none, 1, first), resized(x.Shape, 1, first+(v.Shape[1]-1)*w.Strides[0]+1), []int{1, w.Strides[0], 1, 1, 1})
	}
	x = hlo.Concat(4, under...).Reshape(planes, x.Shape[2], x.Shape[3], channels)
	return x.Convolve(kernel.MoveAxis(0, 2).Reshape(stacked...), flat, 1, 1).Reshape(v.Shape...)
}
