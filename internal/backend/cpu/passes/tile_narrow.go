package passes

import (
	"cmp"
	"slices"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// tapsAsChannels rewrites a convolution with too few output channels to fill a vector, or returns nil if that would not pay.
// One product gives what each pixel adds under each tap, and the results are sums of those.
func tapsAsChannels(v *hlo.Value, lanes int) *hlo.Value {
	// Adding a term takes as long as some multiply-adds. A loop kernel adds many quickly only if they are of one channel.
	const perTerm, mostChannels, mostTaps, mostTapsOfOne = 4, 4, 9, 81
	x, kernel, last := v.Operands[0], v.Operands[1], v.Rank()-1
	in, out, taps := x.Shape[last], v.Shape[last], kernel.Shape[:last-1].Size()
	if v.FeatureGroups > 1 || taps == 1 || out > mostChannels || taps > mostTapsOfOne || taps > mostTaps && out > 1 {
		return nil
	}
	if taps*out > in { // the terms would take more memory than the source, and more time to pass over
		return nil
	}
	pixels := v.Size() / out
	if _, gain := widening(v, lanes); float64(x.Size()*basics.CeilDiv(taps*out, lanes)+pixels*taps*perTerm)*gain >= float64(pixels*taps*in) {
		return nil
	}
	terms := x.MatMul(kernel.Reshape(taps, in, out).Transpose(1, 0, 2).Reshape(in, taps*out))
	terms = padded(terms, v.Window)
	return joinTaps(hlo.Add, taps, func(tap int) *hlo.Value {
		return underTap(terms.SliceAxis(last, tap*out, (tap+1)*out), v.Window, v.Shape, tap)
	})
}

// widening returns the dimension along which positionsAsChannels gains most and how many times faster it is, or -1 and 1 if it would not pay.
func widening(v *hlo.Value, lanes int) (dim int, gain float64) {
	const leastGain, leastPositions = 1.4, 32
	w, copies := v.Window, lanes/v.Shape[v.Rank()-1]
	dim, gain = -1, 1
	for i, taps := range w.Sizes {
		along := float64(copies*taps) / float64(taps+(copies-1)*w.Strides[i])
		if copies > 1 && along >= max(gain, leastGain) && w.Dilations[i] == 1 && v.Shape[i+1] >= leastPositions {
			dim, gain = i, along
		}
	}
	return dim, gain
}

// positionsAsChannels is another way to fill the vectors, or returns nil. Neighbouring positions along one dimension become channels of a convolution
// with a longer window and stride, whose kernel holds a shifted copy for each.
func positionsAsChannels(v *hlo.Value, lanes int) *hlo.Value {
	kernel, w, last := v.Operands[1], *v.Window, v.Rank()-1
	copies := lanes / v.Shape[last]
	dim, _ := widening(v, lanes)
	if dim < 0 || v.FeatureGroups > 1 {
		return nil
	}
	axis, stride, none := dim+1, w.Strides[dim], make([]int, kernel.Rank())
	shifted := make([]*hlo.Value, copies)
	for i := range shifted {
		shifted[i] = kernel.Pad(kernel.Scalar(0), resized(none, dim, i*stride), resized(none, dim, (copies-1-i)*stride), nil)
	}
	length := basics.CeilDiv(v.Shape[axis], copies)
	end := (length*copies-1)*stride + w.Sizes[dim] - w.Low[dim]
	w.Strides, w.High = resized(w.Strides, dim, copies*stride), resized(w.High, dim, end-v.Operands[0].Shape[axis])
	return channelsAsPositions(v.Operands[0].Convolve(hlo.Concat(last, shifted...), w, 1, 1), axis, copies).SliceAxis(axis, 0, v.Shape[axis])
}

// unlessNaN returns what positionsAsChannels made of a convolution, unless that holds a NaN in some call. The zeros of
// its kernel turn an infinity or a NaN that is outside a window into one, so the convolution is then done plainly.
func (t *tiler) unlessNaN(wider, conv *hlo.Value) *hlo.Value {
	var plain *hlo.Value
	again := t.Region(nil, func([]*hlo.Value) []*hlo.Value {
		plain = t.byProducts(conv)
		return []*hlo.Value{cmp.Or(plain, wider)}
	})
	if plain == nil {
		return nil
	}
	spoilt := wider.Ne(wider).Reduce(hlo.Or, hlo.Axes(wider.Rank())...).Convert(tensor.Int32)
	return t.Case(spoilt, t.Region(nil, func([]*hlo.Value) []*hlo.Value { return []*hlo.Value{wider} }), again)[0]
}

// channelsAsPositions cuts each position's channels into count parts, and lays them side by side along axis.
func channelsAsPositions(v *hlo.Value, axis, count int) *hlo.Value {
	last := v.Rank() - 1
	channels := v.Shape[last] / count
	parts := v.Reshape(slices.Concat(v.Shape[:last], []int{count, channels})...).MoveAxis(last, axis+1)
	return parts.Reshape(resized(resized(v.Shape, axis, v.Shape[axis]*count), last, channels)...)
}
