package passes

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/cpu/tile"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Winograd's kernel takes images, with no stride and no dilation. Each way here brings other convolutions to that form.
// It returns what it would make, so that the cost is known before anything is built, and a nil recast if it does not apply.

// recast builds the value that takes a convolution's place.
type recast func() *hlo.Value

// asImages returns the first way that pays for its copy, and the share of plain products' time that Winograd's method then takes.
func (t *tiler) asImages(v *hlo.Value, steady bool) (recast, float64) {
	const mostShare = 0.7
	if !tile.IsUngroupedFloat32(v) || !basics.AllEqual(v.Window.BaseDilations, 1) {
		return nil, 1
	}
	for _, way := range []func(*hlo.Value) (candidate, recast){alongOneAxis, withoutDilation, withoutStride, t.byPlanes} {
		if images, build := way(v); build != nil {
			if _, _, share := t.fastestWinograd(images, steady); share*float64(images.results.Size()) <= mostShare*float64(v.Size()) {
				return build, share
			}
		}
	}
	return nil, 1
}

// unpadded describes a kernel that moves over images a pixel at a time, with no padding.
func unpadded(results, kernel tensor.Shape) candidate {
	return candidate{results, kernel, tile.Winograds(kernel[0], kernel[1])}
}

// addResults widens a window's padding to make some more results along a dimension, and returns where the wanted ones start.
// Winograd's guard has a patch computed again if a pixel late in it is all zeros, so they go first, unless that side has more padding.
func addResults(w *hlo.Window, dim, count int) (start int) {
	if w.High[dim] < w.Low[dim] {
		w.High = resized(w.High, dim, w.High[dim]+count)
		return 0
	}
	w.Low = resized(w.Low, dim, w.Low[dim]+count)
	return count
}

// alongOneAxis is for a window with taps along one dimension only. The dimensions before that one become the batch. Positions
// that lie a dilation apart become a column, and the dimensions after it widen the image, so nothing has to be moved.
func alongOneAxis(v *hlo.Value) (candidate, recast) {
	const imageRank = 4
	x, kernel, w, last := v.Operands[0], v.Operands[1], *v.Window, v.Rank()-1
	dim := slices.IndexFunc(w.Sizes, func(taps int) bool { return taps > 1 })
	if dim < 0 || tensor.Shape(w.Sizes).Size() != w.Sizes[dim] || !basics.AllEqual(w.Strides, 1) || v.Rank() == imageRank && w.Dilations[dim] == 1 {
		return candidate{}, nil
	}
	axis, taps, apart := dim+1, w.Sizes[dim], w.Dilations[dim]
	length := basics.CeilDiv(v.Shape[axis], apart)
	results := tensor.Shape{v.Shape[:axis].Size(), length, apart * v.Shape[axis+1:last].Size(), v.Shape[last]}
	flat, along := tensor.Shape{taps, 1, x.Shape[last], v.Shape[last]}, 1
	if results[2] == 1 { // the kernel takes a row of patches at a time
		flat[0], flat[1], results[1], results[2], along = 1, taps, 1, length, 2
	}
	return unpadded(results, flat), func() *hlo.Value {
		start := addResults(&w, dim, length*apart-v.Shape[axis])
		x = padded(x, &w).Reshape(resized(resized(results, along, length+taps-1), imageRank-1, x.Shape[last])...)
		return x.Convolve(kernel.Reshape(flat...), hlo.Window{}, 1, 1).Reshape(resized(v.Shape, axis, length*apart)...).SliceAxis(axis, start, start+v.Shape[axis])
	}
}

// withoutDilation is for a dilated convolution with enough channels to pay for two copies. Pixels that lie a dilation apart make an image of their own.
func withoutDilation(v *hlo.Value) (candidate, recast) {
	const leastChannels = 32
	x, kernel, w := v.Operands[0], v.Operands[1], *v.Window
	if len(w.Sizes) != 2 || slices.Min(w.Sizes) == 1 || min(kernel.Shape[2], kernel.Shape[3]) < leastChannels || !basics.AllEqual(w.Strides, 1) || basics.AllEqual(w.Dilations, 1) {
		return candidate{}, nil
	}
	images, in, out, down, across := v.Shape[0], x.Shape[3], v.Shape[3], w.Dilations[0], w.Dilations[1]
	height, width := basics.CeilDiv(v.Shape[1], down), basics.CeilDiv(v.Shape[2], across)
	return unpadded(tensor.Shape{images * down * across, height, width, out}, kernel.Shape), func() *hlo.Value {
		top, left := addResults(&w, 0, height*down-v.Shape[1]), addResults(&w, 1, width*across-v.Shape[2])
		tall, wide := height+w.Sizes[0]-1, width+w.Sizes[1]-1
		apart := padded(x, &w).Reshape(images, tall, down, wide, across, in).Transpose(0, 2, 4, 1, 3, 5)
		y := apart.Reshape(images*down*across, tall, wide, in).Convolve(kernel, hlo.Window{}, 1, 1)
		y = y.Reshape(images, down, across, height, width, out).Transpose(0, 3, 1, 4, 2, 5)
		return y.Reshape(images, height*down, width*across, out).Slice([]int{0, top, left, 0}, []int{images, top + v.Shape[1], left + v.Shape[2], out}, nil)
	}
}

// withoutStride is for a window that is a whole number of strides. The pixels within a stride become channels.
func withoutStride(v *hlo.Value) (candidate, recast) {
	x, kernel, w := v.Operands[0], v.Operands[1], *v.Window
	if len(w.Sizes) != 2 || basics.AllEqual(w.Strides, 1) || !basics.AllEqual(w.Dilations, 1) || w.Sizes[0]%w.Strides[0] != 0 || w.Sizes[1]%w.Strides[1] != 0 {
		return candidate{}, nil
	}
	down, across, in := w.Strides[0], w.Strides[1], x.Shape[3]
	stacked := tensor.Shape{w.Sizes[0] / down, w.Sizes[1] / across, down * across * in, v.Shape[3]}
	return unpadded(v.Shape, stacked), func() *hlo.Value {
		height, width := v.Shape[1]+stacked[0]-1, v.Shape[2]+stacked[1]-1
		w.High = []int{height*down - w.Low[0] - x.Shape[1], width*across - w.Low[1] - x.Shape[2]}
		x = padded(x, &w).Reshape(v.Shape[0], height, down, width, across*in).Transpose(0, 1, 3, 2, 4).Reshape(v.Shape[0], height, width, stacked[2])
		kernel = kernel.Reshape(stacked[0], down, stacked[1], across*in*v.Shape[3]).Transpose(0, 2, 1, 3)
		return x.Convolve(kernel.Reshape(stacked...), hlo.Window{}, 1, 1)
	}
}

// byPlanes is for a convolution over volumes. The planes under the window's first dimension become channels.
func (t *tiler) byPlanes(v *hlo.Value) (candidate, recast) {
	const volumeRank, mostTaps, mostBytes = 5, 3, 256 << 20
	x, kernel, w := v.Operands[0], v.Operands[1], v.Window
	if v.Rank() != volumeRank || w.Sizes[0] > mostTaps || x.Shape[4] < t.target.Lanes || w.Sizes[0]*x.Bytes() > mostBytes {
		return candidate{}, nil
	}
	planes, channels := v.Shape[0]*v.Shape[1], w.Sizes[0]*x.Shape[4]
	stacked := tensor.Shape{w.Sizes[1], w.Sizes[2], channels, v.Shape[4]}
	flat := hlo.Window{Sizes: w.Sizes[1:], Strides: w.Strides[1:], Dilations: w.Dilations[1:], BaseDilations: w.BaseDilations[1:], Low: w.Low[1:], High: w.High[1:]}
	return candidate{tensor.Shape{planes, v.Shape[2], v.Shape[3], v.Shape[4]}, stacked, tile.WinogradsOver(&flat)}, func() *hlo.Value {
		x = padded(x, &hlo.Window{Low: []int{w.Low[0], 0, 0}, High: []int{w.High[0], 0, 0}})
		deep := hlo.Window{Sizes: []int{w.Sizes[0], 1, 1}, Strides: []int{w.Strides[0], 1, 1}, Dilations: w.Dilations}
		under := basics.Map(hlo.Axes(w.Sizes[0]), func(tap int) *hlo.Value { return underTap(x, &deep, resized(x.Shape, 1, v.Shape[1]), tap) })
		x = hlo.Concat(4, under...).Reshape(planes, x.Shape[2], x.Shape[3], channels)
		return x.Convolve(kernel.MoveAxis(0, 2).Reshape(stacked...), flat, 1, 1).Reshape(v.Shape...)
	}
}
