package passes

import (
	"slices"

	"github.com/trestle-ml/trestle/pkg/device/cpu/tile"
	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// convolution returns a tile fusion, or simpler convolutions that come back here in their turn.
func (t *tiler) convolution(v *hlo.Value) *hlo.Value {
	x, kernel, last := v.Operands[0], v.Operands[1], v.Rank()-1
	if dim := slices.IndexFunc(v.Window.BaseDilations, func(n int) bool { return n > 1 }); dim >= 0 {
		return undilated(v, dim)
	}
	if v.BatchGroups > 1 || v.FeatureGroups == 1 && x.Op == hlo.Transpose && x.Dims[0] == last && x.Dims[last] == 0 {
		return t.filterGradient(v)
	}
	if tile.IsDepthwise(v) {
		return t.asItIs(v)
	}
	if multiplier := v.Shape[last] / v.FeatureGroups; v.FeatureGroups > 1 && kernel.Shape[last-1] == 1 && multiplier < t.isa.Lanes {
		repeated := x.BroadcastInDim(append(x.Shape.Clone(), multiplier), hlo.Axes(x.Rank())...)
		return repeated.Reshape(append(x.Shape[:last].Clone(), v.Shape[last])...).Convolve(kernel, *v.Window, v.Shape[last], 1)
	}
	if wider := positionsAsChannels(v, t.isa.Lanes); wider != nil {
		return wider
	}
	if form, pays := t.winogradFor(v); pays {
		return t.fuse(func(params []*hlo.Value) *hlo.Value {
			return params[0].Convolve(form.Unpack(params[1], kernel.Shape), *v.Window, 1, 1)
		}, x, form.Pack(kernel, tile.PanelWidth(t.isa, v.Shape[last])))
	}
	groups, columns := v.FeatureGroups, v.Shape[last]/v.FeatureGroups
	stack := kernel.Reshape(kernel.Shape[:last].Size(), groups, columns)
	if groups > 1 {
		stack = stack.Transpose(1, 0, 2)
	}
	packed := t.panels(stack.Reshape(groups, kernel.Shape[:last].Size(), columns), v.Shape[:last].Size(), t.steady(kernel))
	return t.fuse(func(params []*hlo.Value) *hlo.Value {
		return params[0].Convolve(tile.UnpackKernel(params[1], kernel.Shape), hlo.Window{Strides: v.Window.Strides, Dilations: v.Window.Dilations}, groups, 1)
	}, padded(x, v.Window), packed)
}

// padded returns a convolution's input with the window's padding in it. The copy is cheap beside the
// products, and lets one kernel serve the edges and the middle.
func padded(x *hlo.Value, w *hlo.Window) *hlo.Value {
	if !slices.ContainsFunc(slices.Concat(w.Low, w.High), func(n int) bool { return n != 0 }) {
		return x
	}
	shape, last := x.Shape.Clone(), x.Rank()-2
	low, high := slices.Concat([]int{0}, w.Low), slices.Concat([]int{0}, w.High)
	for i := range low {
		shape[i] += low[i] + high[i]
	}
	// Joining the channels to the dimension before them makes long runs to copy, however few they are.
	low[last], high[last] = low[last]*shape[last+1], high[last]*shape[last+1]
	joined := x.Reshape(append(x.Shape[:last].Clone(), x.Shape[last:].Size())...)
	return joined.Pad(x.Scalar(0), low, high, nil).Reshape(shape...)
}

// winogradFor returns the form of Winograd's method that is estimated to be fastest, if any beats plain
// products and its weights have room. It takes that room.
func (t *tiler) winogradFor(v *hlo.Value) (best tile.Winograd, pays bool) {
	if !tile.SuitsWinograd(v) {
		return best, false
	}
	// Estimated cycles: to fetch a vector of weights from memory, to make one at run time, and to
	// transform a vector of inputs or results at one point. A multiply-add of vectors takes half a cycle.
	const fetch, prepare, transform = 7, 8, 4
	kernel, steady := v.Operands[1], t.steady(v.Operands[1])
	in, inVectors, outVectors := kernel.Shape[2], ceilDiv(kernel.Shape[2], t.isa.Lanes), ceilDiv(kernel.Shape[3], t.isa.Lanes)
	products := func(points, rows int) int { return points * in * outVectors * max(rows, 2*fetch) / 2 }
	taps := tile.WinogradTaps * tile.WinogradTaps
	least, extra := products(taps, v.Shape[:3].Size()), 0
	for _, form := range tile.Winograds {
		points := form.Inputs() * form.Inputs()
		patches := v.Shape[0] * ceilDiv(v.Shape[1], form.Outputs()) * ceilDiv(v.Shape[2], form.Outputs())
		cost, bytes := products(points, patches)+points*patches*(inVectors+outVectors)*transform, kernel.Bytes()/taps*(points-taps)
		if !steady {
			cost, bytes = cost+points*in*outVectors*prepare, 0
		}
		if cost < least && bytes <= t.room {
			best, pays, least, extra = form, true, cost, bytes
		}
	}
	t.room -= extra
	return best, pays
}

// filterGradient takes a convolution whose batch and channels have changed places, so that it sums over
// whole images. It reads both operands as the images lie, with the images as one more dimension of the
// window. Few results with long sums would neither stay in cache nor keep many threads busy, so runs of
// images become feature groups, whose results are added afterwards.
func (t *tiler) filterGradient(v *hlo.Value) *hlo.Value {
	last, groups := v.Rank()-1, v.BatchGroups
	spatial := hlo.Axes(last)[1:]
	x := padded(reordered(v.Operands[0], slices.Concat([]int{last}, spatial, []int{0})...), v.Window)
	gradient := reordered(v.Operands[1], slices.Concat([]int{last - 1}, hlo.Axes(last-1), []int{last})...)
	images, in, out := x.Shape[0], v.Shape[0], v.Shape[last]/groups
	window := hlo.Window{Strides: slices.Concat([]int{1}, v.Window.Strides), Dilations: slices.Concat([]int{1}, v.Window.Dilations)}
	if groups > 1 && in*out == 1 {
		kernel := gradient.Reshape(slices.Concat(gradient.Shape[:last], []int{1, groups})...)
		return x.Reshape(append([]int{1}, x.Shape...)...).Convolve(kernel, window, groups, 1).Reshape(v.Shape...)
	}

	// The kernel's input is [in, images, spatial..., groups], and its result [in, 1, spatial..., groups*out].
	runs, pixels := 1, v.Window.Sizes
	var order []int
	var stack *hlo.Value
	if groups > 1 {
		x, order = x.Reshape(append(x.Shape[:last].Clone(), groups, in)...), append([]int{last + 1}, hlo.Axes(last+1)...)
		stack = gradient.Reshape(gradient.Shape[:last].Size(), groups, out).Transpose(1, 0, 2)
	} else {
		runs = images / imagesPerRun(images, tensor.Shape(pixels).Size(), v.Size())
		groups, images = runs, images/runs
		x, order = x.Reshape(slices.Concat([]int{runs, images}, x.Shape[1:])...), slices.Concat([]int{last + 1}, hlo.Axes(last + 1)[1:], []int{0})
		stack = gradient.Reshape(runs, gradient.Size()/runs/out, out)
	}
	if worthTransposing(in, stack.Shape[1], out) {
		x = x.MoveAxis(last+1, 0)
		for i, dim := range order {
			order[i] = (dim + 1) % len(order)
		}
	}
	kernel := slices.Concat([]int{images}, pixels, []int{1, groups * out})
	sums := t.fuse(func(params []*hlo.Value) *hlo.Value {
		conv := params[0].Transpose(order...).Convolve(tile.UnpackKernel(params[1], kernel), window, groups, 1)
		return conv.Reshape(in, v.Shape[1:last].Size(), runs, v.Shape[last]).Transpose(2, 1, 0, 3)
	}, x, t.panels(stack, v.Shape[:last].Size(), false))
	if sums == nil {
		return nil
	}
	if runs > 1 {
		sums = sums.Reduce(hlo.Add, 0)
	}
	// A filter is [spatial..., in, out], so this transpose usually meets its opposite.
	return sums.Reshape(slices.Concat(v.Shape[1:last], []int{in, v.Shape[last]})...).MoveAxis(last-1, 0)
}

// imagesPerRun returns the smallest divisor of images that makes a sum long enough to pay for storing it,
// and leaves the results of all runs a modest size.
func imagesPerRun(images, pixels, results int) int {
	const longSum, maxResults = 512, 1 << 21
	for count := 1; count < images; count++ {
		if images%count == 0 && count*pixels >= longSum && images/count*results <= maxResults {
			return count
		}
	}
	return images
}

func ceilDiv(n, by int) int { return (n + by - 1) / by }
