package passes

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/cpu/tile"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// convolution returns a tile fusion, or simpler convolutions that come back here in their turn.
func (t *tiler) convolution(v *hlo.Value) *hlo.Value {
	x, kernel, last := v.Operands[0], v.Operands[1], v.Rank()-1
	if dim := slices.IndexFunc(v.Window.BaseDilations, func(n int) bool { return n > 1 }); dim >= 0 {
		return undilated(v, dim)
	}
	isFloat := v.DType == tensor.Float32
	if tile.IsWindow(t.target, v) {
		if window := t.window(v); window != nil || isFloat || mostlyPadding(v) {
			return window
		}
		return t.byProducts(v) // which takes any zero points
	}
	if mostlyPadding(v) || v.BatchGroups > 1 && !isFloat {
		return nil
	}
	if v.BatchGroups > 1 || isFloat && v.FeatureGroups == 1 && x.Op == hlo.Transpose && x.Dims[0] == last && x.Dims[last] == 0 {
		return t.filterGradient(v)
	}
	if multiplier := v.Shape[last] / v.FeatureGroups; v.FeatureGroups > 1 && kernel.Shape[last-1] == 1 && multiplier < t.target.Lanes {
		repeated := x.BroadcastInDim(append(x.Shape.Clone(), multiplier), hlo.Axes(x.Rank())...)
		return repeated.Reshape(append(x.Shape[:last].Clone(), v.Shape[last])...).Convolve(kernel, *v.Window, v.Shape[last], 1)
	}
	if !isFloat || t.isOfBFloat16(v) && !t.winogradBeatsBFloat16(v) {
		return t.byProducts(v)
	}
	if sum := tapsAsChannels(v, t.target.Lanes); sum != nil {
		return sum
	}
	if wider := positionsAsChannels(v, t.target.Lanes); wider != nil {
		return t.unlessNaN(wider, v)
	}
	if recast, _ := t.asImages(v, t.Steady(kernel)); recast != nil {
		return recast()
	}
	if form, pays := t.winogradFor(v); pays {
		return t.fuse(func(params []*hlo.Value) *hlo.Value {
			return params[0].Convolve(params[2], *v.Window, 1, 1)
		}, x, form.Pack(kernel, tile.PanelWidth(t.target, v.Shape[last])), kernel)
	}
	return t.byProducts(v)
}

// byProducts computes a convolution as one product, whose rows overlap.
func (t *tiler) byProducts(v *hlo.Value) *hlo.Value {
	f, w, last := t.factorsOf(v), *v.Window, v.Rank()-1
	groups, columns := v.FeatureGroups, v.Shape[last]/v.FeatureGroups
	f.inWholeGroups(&w, groups)
	kernel := f.weights
	stack := kernel.Reshape(kernel.Shape[:last].Size(), groups, columns)
	if groups > 1 {
		stack = stack.Transpose(1, 0, 2)
	}
	packed := t.panels(stack.Reshape(groups, kernel.Shape[:last].Size(), columns), v.Shape[:last].Size(), t.Steady(kernel))
	return t.fuseProduct(f, func(source, packed *hlo.Value) *hlo.Value {
		return source.ConvolveInto(v.DType, tile.UnpackKernel(packed, kernel.Shape), hlo.Window{Strides: w.Strides, Dilations: w.Dilations}, groups, 1)
	}, paddedWith(f.padding, f.source, &w), packed)
}

// depthwiseAsSum writes a small depthwise convolution as a term for each tap, for a loop kernel, or returns nil.
func depthwiseAsSum(v *hlo.Value) *hlo.Value {
	const mostTaps = 25
	w, channels := v.Window, v.Shape[v.Rank()-1]
	taps := tensor.Shape(w.Sizes).Size()
	if v.FeatureGroups != channels || v.Operands[0].Shape[v.Rank()-1] != channels || v.BatchGroups > 1 ||
		taps > mostTaps || !basics.AllEqual(w.BaseDilations, 1) || mostlyPadding(v) {
		return nil
	}
	x, weights := padded(v.Operands[0], w), v.Operands[1].Reshape(taps, channels)
	return joinTaps(hlo.Add, taps, func(tap int) *hlo.Value {
		return underTap(x, w, v.Shape, tap).Mul(weights.SliceAxis(0, tap, tap+1).Reshape(channels))
	})
}

// joinTaps combines a term for each of some taps.
func joinTaps(combiner hlo.Op, taps int, term func(tap int) *hlo.Value) *hlo.Value {
	joined := term(0)
	for tap := 1; tap < taps; tap++ {
		joined = joined.Apply(combiner, term(tap))
	}
	return joined
}

// underTap returns the pixels of a padded image that one of a window's taps passes over, to make results of some shape.
func underTap(x *hlo.Value, w *hlo.Window, results tensor.Shape, tap int) *hlo.Value {
	starts, limits := make([]int, x.Rank()), x.Shape.Clone()
	for i, stride := range tensor.Shape(w.Sizes).Strides() {
		starts[i+1] = tap / stride % w.Sizes[i] * w.Dilations[i]
		limits[i+1] = starts[i+1] + (results[i+1]-1)*w.Strides[i] + 1
	}
	return x.Slice(starts, limits, slices.Concat([]int{1}, w.Strides, []int{1}))
}

// mostlyPadding reports whether a padded copy of a convolution's input would dwarf its operands and result,
// as with a vast dilation. Go loops skip the padding.
func mostlyPadding(v *hlo.Value) bool {
	const tolerated, small = 16, 1 << 24
	x := v.Operands[0]
	size := float64(x.Size())
	for i, low := range v.Window.Low {
		size *= 1 + float64(max(0, low)+max(0, v.Window.High[i]))/float64(x.Shape[i+1])
	}
	return size > small+tolerated*float64(x.Size()+v.Operands[1].Size()+v.Size())
}

// padded returns a convolution's input with the window's padding in it. The copy is cheap beside the
// products, and lets one kernel serve the edges and the middle.
func padded(x *hlo.Value, w *hlo.Window) *hlo.Value { return paddedWith(x.Scalar(0), x, w) }

func paddedWith(padding, x *hlo.Value, w *hlo.Window) *hlo.Value {
	if basics.AllEqual(slices.Concat(w.Low, w.High), 0) {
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
	return joined.Pad(padding, low, high, nil).Reshape(shape...)
}
