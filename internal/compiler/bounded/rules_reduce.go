package bounded

import (
	"math"
	"slices"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/compiler/rewrite"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// The rules of the ops that combine elements, and so have to mask their operands' padding.

func (p *padder) reduce(v *hlo.Value) *hlo.Value {
	x := v.Operands[0]
	if v.Combiner == hlo.Add && p.vanishes(x, v.Dims) {
		return p.copied(v, p.values[x])
	}
	return p.copied(v, p.masked(x, p.identity(v.Combiner, x), v.Dims...))
}

// vanishes reports whether v is the powers of a softmax whose logits have been masked. Then its padding is 0 in any row
// whose true sum is not NaN, and a second mask would only hide the softmax from the passes.
func (p *padder) vanishes(v *hlo.Value, axes []int) bool {
	if v.Op != hlo.Exponential || v.Operands[0].Op != hlo.Subtract || !v.DType.IsFloat() {
		return false
	}
	if p.values[v].Op != hlo.Exponential { // another op has filled the padding with its own scalar
		return false
	}
	logits, greatest := v.Operands[0].Operands[0], v.Operands[0].Operands[1]
	if greatest.Op != hlo.BroadcastInDim || !slices.Equal(notOne(greatest.Dims, greatest.Operands[0].Shape), notOne(otherAxes(v, axes))) {
		return false
	}
	greatest = beneathOnes(greatest.Operands[0])
	if i := slices.IndexFunc(greatest.Operands, func(x *hlo.Value) bool { return math.IsInf(rewrite.Number(x), -1) }); i >= 0 && greatest.Op == hlo.Maximum &&
		p.isFixedSplat(greatest.Operands[i]) {
		greatest = beneathOnes(greatest.Operands[1-i])
	}
	open := slices.DeleteFunc(slices.Clone(axes), func(axis int) bool { return !p.dims(v)[axis].isOpen() })
	return greatest.Op == hlo.Reduce && greatest.Combiner == hlo.Maximum && greatest.Operands[0] == logits && slices.Equal(greatest.Dims, axes) &&
		p.isMasked(p.values[v.Operands[0]].Operands[0], p.identity(hlo.Maximum, v), open)
}

// isFixedSplat reports whether v is one constant for all the samples of the pattern.
func (p *padder) isFixedSplat(v *hlo.Value) bool { return rewrite.Splat(p.values[v]) != nil }

func otherAxes(v *hlo.Value, axes []int) (others []int, sizes tensor.Shape) {
	others = hlo.OtherAxes(v.Rank(), axes)
	return others, hlo.Pick(v.Shape, others)
}

// notOne returns the entries of a list whose sizes are not 1.
func notOne(list []int, sizes tensor.Shape) (kept []int) {
	for i, entry := range list {
		if sizes[i] != 1 {
			kept = append(kept, entry)
		}
	}
	return kept
}

// beneathOnes returns the value that v is, but for dimensions of size 1.
func beneathOnes(v *hlo.Value) *hlo.Value {
	for v.Op == hlo.Reshape || v.Op == hlo.BroadcastInDim && slices.IsSorted(v.Dims) {
		x := v.Operands[0]
		if !slices.Equal(notOne(v.Shape, v.Shape), notOne(x.Shape, x.Shape)) {
			break
		}
		v = x
	}
	return v
}

func (p *padder) scan(v *hlo.Value) *hlo.Value {
	x := v.Operands[0]
	if p.shapeOf(x)[v.Axis].hasGaps() {
		return p.copied(v, p.masked(x, p.identity(v.Combiner, x), v.Axis))
	}
	return p.copied(v, p.values[x])
}

// sort gives the padding the key that comes last. It is stable, so true elements of that key come before them.
func (p *padder) sort(v *hlo.Value) *hlo.Value {
	keys := v.Operands[0]
	last, dim, kept := keys.Rank()-1, p.dims(keys)[keys.Rank()-1], p.resultDims(v)[0][keys.Rank()-1]
	twin := rewrite.WithOperands(v, p.all(v.Operands)...)
	for i, x := range twin.Operands {
		twin.Operands[i] = p.compact(x, last, dim)
	}
	bound := twin.Operands[0].Shape[last]
	if dim.isOpen() {
		final := p.identity(hlo.Maximum, keys)
		switch {
		case keys.DType == tensor.Bool:
			final = p.Constant(tensor.Scalar(v.Direction == hlo.LT))
		case v.Direction == hlo.LT && keys.DType.IsFloat():
			final = p.Scalar(keys.DType, math.NaN())
		case v.Direction == hlo.LT:
			final = p.identity(hlo.Minimum, keys)
		}
		twin.Operands[0] = p.count(bound).Lt(p.number(dim, index)).Select(twin.Operands[0], final)
	}
	twin.Index = min(bound, p.claim(kept, min(bound, p.round(max(v.Index, 1)))))
	return p.Emit(twin)
}

func (p *padder) zeroed(v *hlo.Value, axes ...int) *hlo.Value {
	return p.masked(v, p.Constant(tensor.New(v.DType, nil)), axes...)
}

// dot masks both sides, as 0 times a NaN is not 0.
func (p *padder) dot(v *hlo.Value) *hlo.Value {
	return p.copied(v, p.zeroed(v.Operands[0], v.Dot.LeftContract...), p.zeroed(v.Operands[1], v.Dot.RightContract...))
}

func (p *padder) reduceWindow(v *hlo.Value) *hlo.Value {
	return p.windowed(v, 0, p.identity(v.Combiner, v.Operands[0]))
}

func (p *padder) convolution(v *hlo.Value) *hlo.Value {
	x, kernel, last := v.Operands[0], v.Operands[1], v.Rank()-1
	channels := []Term{p.dims(x)[last], p.dims(v)[last]}
	if v.BatchGroups > 1 && (p.dims(x)[0].isOpen() || channels[1].isOpen()) || v.FeatureGroups > 1 && slices.ContainsFunc(channels, Term.isOpen) {
		return p.refuse(v, "the size of its groups varies")
	}
	// The kernel varies in size in a filter's gradient. The zeros at its end then meet true elements, and 0 times a NaN is not 0.
	if slices.ContainsFunc(p.dims(kernel)[:last-1], Term.isOpen) && !x.DType.IsInteger() {
		magnitudes := p.zeroed(x, hlo.Axes(x.Rank())...).Abs()
		p.assume(magnitudes.Lt(magnitudes.Scalar(math.Inf(1))))
	}
	taps := p.edged(kernel, &padding{with: p.Constant(tensor.New(kernel.DType, nil))}, hlo.Axes(last-1), true)
	if depth := p.layout(p.dims(kernel)[last-1]); depth.isOpen() {
		taps = along(p.inside(depth), last-1, v.Rank()).Select(taps, taps.Scalar(0))
	}
	return p.windowed(v, 1, p.Constant(tensor.New(x.DType, nil)), taps)
}

// windowed pads an instruction whose window covers the axes from first on.
func (p *padder) windowed(v *hlo.Value, first int, with *hlo.Value, others ...*hlo.Value) *hlo.Value {
	operand, w, to, count := v.Operands[0], *v.Window, p.dims(v), len(v.Window.Sizes)
	offsets, before := p.numbers(v)[v.Rank():], make([]Term, first)
	d := &padding{with, slices.Concat(before, offsets[:count]), slices.Concat(before, offsets[count:2*count]), slices.Concat(hlo.Repeat(1, first), w.BaseDilations)}
	// A kernel may read pixels that its window does not: Winograd's method mixes a whole patch, and int8 measures the range of an image.
	readsAll := v.Op == hlo.Convolution && !basics.AllEqual(slices.Concat(w.Sizes, w.BaseDilations), 1)
	var axes []int
	for i := range count {
		if axis := first + i; readsAll || d.changes(axis) || w.Sizes[i] > 1 || w.Strides[i] > 1 {
			axes = append(axes, axis)
		}
	}
	x := p.edged(operand, d, axes, readsAll)
	if last := v.Rank() - 1; v.Op == hlo.Convolution && p.dims(operand)[last].isOpen() {
		x = along(p.inside(p.layout(p.dims(operand)[last])), last, v.Rank()).Select(x, with)
	}
	w.Low, w.High, w.BaseDilations = slices.Clone(w.Low), slices.Clone(w.High), slices.Clone(w.BaseDilations)
	if v.Op == hlo.Convolution {
		w.Sizes = others[0].Shape[:count].Clone()
	}
	for _, axis := range axes {
		i := axis - first
		if !p.dims(operand)[axis].isOpen() && !to[axis].isOpen() && !d.low[axis].isOpen() && !d.high[axis].isOpen() && w.Sizes[i] == v.Window.Sizes[i] {
			continue
		}
		span := dilated(w.Sizes[i], w.Dilations[i])
		// How many more places the window takes at the bound. Padding that varies is taken to keep one for each stride.
		places := func(size int) int {
			return (w.Low[i] + dilated(size, w.BaseDilations[i]) + w.High[i] - span) / w.Strides[i]
		}
		if d.low[axis].isOpen() || d.high[axis].isOpen() {
			places = func(size int) int { return basics.CeilDiv(size*w.BaseDilations[i], w.Strides[i]) }
		}
		reach := (p.grownBound(v, axis, places(x.Shape[axis])-places(operand.Shape[axis]))-1)*w.Strides[i] + span
		if d.low[axis].isOpen() {
			x, w.Low[i], w.BaseDilations[i] = p.shifted(x, axis, d, reach), 0, 1
		}
		// The window may stop short of the end by less than a stride, as kernels do not take negative padding.
		if w.High[i] = reach - w.Low[i] - dilated(x.Shape[axis], w.BaseDilations[i]); w.High[i] > -w.Strides[i] {
			w.High[i] = max(w.High[i], 0)
		}
	}
	twin := rewrite.WithOperands(v, append([]*hlo.Value{x}, others...)...)
	twin.Window = &w
	x = p.Emit(twin)
	for _, axis := range axes {
		x = p.spread(x, axis, to[axis])
	}
	return x
}
