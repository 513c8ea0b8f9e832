package passes

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/cpu/tile"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// winogradFor returns the form of Winograd's method that is estimated to be fastest, if any beats plain
// products and its weights have room. It takes that room.
func (t *tiler) winogradFor(v *hlo.Value) (best tile.Winograd, pays bool) {
	// Plain products of a ReLU's result skip its zeros, and then take this share of their time.
	const skipping = 0.75
	x, steady, last, limit := v.Operands[0], t.Steady(v.Operands[1]), v.Rank()-1, 1.0
	if steady && isRectified(x) && tile.SkippingSuits(t.target, tile.WinogradTaps*x.Shape[last], v.Shape[last]) {
		limit = skipping
	}
	best, extra, share := t.fastestWinograd(v, steady)
	if pays = share < limit; pays {
		t.room -= extra
	}
	return best, pays
}

// winogradBeatsBFloat16 reports whether a product of weights is faster so, in float32, than by plain products at twice the rate.
func (t *tiler) winogradBeatsBFloat16(v *hlo.Value) bool {
	_, _, share := t.fastestWinograd(v, true)
	return share < 0.45
}

// fastestWinograd returns the fastest form, the bytes that it adds to the weights, and the share of plain products' time that it takes.
func (t *tiler) fastestWinograd(v *hlo.Value, steady bool) (best tile.Winograd, extra int, share float64) {
	if !tile.SuitsWinograd(v) {
		return best, 0, 1
	}
	// Estimated cycles: to make a vector of weights at run time, and to transform one of inputs or results at one point.
	// A multiply-add of vectors takes half a cycle, and memory gives each core some bytes in a cycle.
	const prepare, transform, fromMemory = 8, 4, 6
	kernel := v.Operands[1]
	in, inVectors, outVectors := kernel.Shape[2], basics.CeilDiv(kernel.Shape[2], t.target.Lanes), basics.CeilDiv(kernel.Shape[3], t.target.Lanes)
	products := func(points, rows int) int {
		// Fetching overlaps multiplying, but not wholly.
		multiply, fetch := points*in*outVectors*rows/2, points*in*outVectors*t.target.Lanes*4/fromMemory
		return max(multiply, fetch) + min(multiply, fetch)/3
	}
	taps := tile.WinogradTaps * tile.WinogradTaps
	plain := products(taps, v.Shape[:3].Size())
	least := plain
	for _, form := range tile.Winograds {
		points := form.Points()
		patches := v.Shape[0] * basics.CeilDiv(v.Shape[1], form.Outputs()) * basics.CeilDiv(v.Shape[2], form.Outputs())
		cost, bytes := products(points, patches)+points*patches*(inVectors+outVectors)*transform, kernel.Bytes()/taps*points
		if !steady {
			cost, bytes = cost+points*in*outVectors*prepare, 0
		}
		if cost < least && bytes <= t.room {
			best, least, extra = form, cost, bytes
		}
	}
	return best, extra, float64(least) / float64(plain)
}

// withoutDilation rewrites a dilated convolution that is otherwise fit for Winograd's method, and large
// enough to pay for two copies, or returns nil. Pixels that lie a dilation apart make an image of their own.
func withoutDilation(v *hlo.Value) *hlo.Value {
	const leastChannels, leastSide = 32, 4
	x, kernel, w := v.Operands[0], v.Operands[1], *v.Window
	if !slices.Equal(w.Sizes, []int{tile.WinogradTaps, tile.WinogradTaps}) || v.FeatureGroups > 1 || !basics.AllEqual(w.Strides, 1) || basics.AllEqual(w.Dilations, 1) {
		return nil
	}
	images, in, out, down, across := v.Shape[0], x.Shape[3], v.Shape[3], w.Dilations[0], w.Dilations[1]
	height, width := basics.CeilDiv(v.Shape[1], down), basics.CeilDiv(v.Shape[2], across)
	if min(in, out) < leastChannels || min(height, width) < leastSide {
		return nil
	}
	w.High = []int{w.High[0] + height*down - v.Shape[1], w.High[1] + width*across - v.Shape[2]}
	const margin = tile.WinogradTaps - 1
	apart := padded(x, &w).Reshape(images, height+margin, down, width+margin, across, in).Transpose(0, 2, 4, 1, 3, 5)
	y := apart.Reshape(images*down*across, height+margin, width+margin, in).Convolve(kernel, hlo.Window{}, 1, 1)
	y = y.Reshape(images, down, across, height, width, out).Transpose(0, 3, 1, 4, 2, 5)
	return y.Reshape(images, height*down, width*across, out).Slice(make([]int, v.Rank()), v.Shape, nil)
}

// byPlanes rewrites a convolution over volumes as one over their planes, if Winograd's method then gains enough to pay
// for the copy, or returns nil. The planes under the window's first dimension become channels.
func (t *tiler) byPlanes(v *hlo.Value) *hlo.Value {
	const volumeRank, mostTaps, mostShare, mostBytes = 5, 3, 0.7, 256 << 20
	x, kernel, w := v.Operands[0], v.Operands[1], v.Window
	if v.Rank() != volumeRank || v.FeatureGroups > 1 || w.Sizes[0] > mostTaps || x.Shape[4] < t.target.Lanes || w.Sizes[0]*x.Bytes() > mostBytes {
		return nil
	}
	planes, channels := v.Shape[0]*v.Shape[1], w.Sizes[0]*x.Shape[4]
	flat, stacked := *v, *kernel
	stacked.Shape = tensor.Shape{w.Sizes[1], w.Sizes[2], channels, v.Shape[4]}
	flat.Shape, flat.Operands = tensor.Shape{planes, v.Shape[2], v.Shape[3], v.Shape[4]}, []*hlo.Value{x, &stacked}
	flat.Window = &hlo.Window{
		Sizes: w.Sizes[1:], Strides: w.Strides[1:], Dilations: w.Dilations[1:], BaseDilations: w.BaseDilations[1:], Low: w.Low[1:], High: w.High[1:],
	}
	if _, _, share := t.fastestWinograd(&flat, t.Steady(kernel)); share > mostShare {
		return nil
	}
	x = padded(x, &hlo.Window{Low: []int{w.Low[0], 0, 0}, High: []int{w.High[0], 0, 0}})
	under, none := make([]*hlo.Value, w.Sizes[0]), make([]int, volumeRank)
	for tap := range under {
		first := tap * w.Dilations[0]
		under[tap] = x.Slice(resized(none, 1, first), resized(x.Shape, 1, first+(v.Shape[1]-1)*w.Strides[0]+1), []int{1, w.Strides[0], 1, 1, 1})
	}
	x = hlo.Concat(4, under...).Reshape(planes, x.Shape[2], x.Shape[3], channels)
	return x.Convolve(kernel.MoveAxis(0, 2).Reshape(stacked.Shape...), *flat.Window, 1, 1).Reshape(v.Shape...)
}
