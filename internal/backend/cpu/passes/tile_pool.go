package passes

import (
	"math"
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/cpu/tile"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/compiler/rewrite"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// pool makes a fusion of a pooling. If its input is first raised to a floor, the kernel does that as it reads.
func (t *tiler) pool(v *hlo.Value) *hlo.Value {
	if sliced := t.alongRows(v); sliced != nil {
		return sliced
	}
	x, floor := tile.Floored(v)
	if floor == nil {
		return t.window(v)
	}
	pool := func(x *hlo.Value, w hlo.Window) *hlo.Value {
		limit := t.Constant(floor.Literal).Reshape().BroadcastTo(x.Shape)
		return x.Gt(limit).Select(x, limit).ReduceWindow(hlo.Maximum, w)
	}
	if w, ok := withPaddingOf(x, *v.Window); ok {
		// What the padding alone gives is the same in every call, and along the dimensions that have no window.
		shape := x.Operands[0].Shape.Clone()
		for axis, size := range w.Sizes {
			if size == 1 && w.Strides[axis] == 1 {
				shape[axis] = 1
			}
		}
		edges := pool(x.Scalar(math.Inf(-1)).BroadcastTo(shape).Pad(x.Operands[1], x.Low, x.High, nil), *v.Window)
		return pool(x.Operands[0], w).Max(edges)
	}
	return t.fuse(func(params []*hlo.Value) *hlo.Value { return pool(params[0], *v.Window) }, x)
}

// alongRows rewrites a pooling that would leave most lanes idle, as that of a local response norm does, or returns nil. Its kernel puts
// the dimensions after the window in the lanes. So the window's last dimension is taken first, as shifted slices for a loop kernel.
func (t *tiler) alongRows(v *hlo.Value) *hlo.Value {
	const mostTaps, mostChannels = 16, 3
	x, w, dim := v.Operands[0], *v.Window, v.Rank()-1
	for dim >= 0 && w.Sizes[dim] == 1 && v.Shape[dim] == x.Shape[dim] {
		dim--
	}
	if dim < 0 || v.DType != tensor.Float32 || v.Shape[dim+1:].Size() > min(mostChannels, t.target.Lanes/2) || w.Sizes[dim] == 1 || w.Sizes[dim] > mostTaps ||
		!basics.AllEqual(slices.Concat(w.Strides, w.BaseDilations), 1) || max(w.Low[dim], w.High[dim]) > mostTaps {
		return nil
	}
	none, apart := make([]int, v.Rank()), w.Dilations[dim]
	x = x.Pad(t.Constant(hlo.Identity(v.Combiner, v.DType)), resized(none, dim, w.Low[dim]), resized(none, dim, w.High[dim]), nil)
	rows := joinTaps(v.Combiner, w.Sizes[dim], func(tap int) *hlo.Value { return x.SliceAxis(dim, tap*apart, tap*apart+v.Shape[dim]) })
	w.Sizes, w.Low, w.High = resized(w.Sizes, dim, 1), resized(w.Low, dim, 0), resized(w.High, dim, 0)
	if basics.AllEqual(w.Sizes, 1) && basics.AllEqual(slices.Concat(w.Low, w.High), 0) {
		return rows
	}
	return rows.ReduceWindow(v.Combiner, w)
}

// withPaddingOf returns the window that skips the padding of x, if x is a tensor in a constant border narrower than the window.
func withPaddingOf(x *hlo.Value, w hlo.Window) (_ hlo.Window, ok bool) {
	if x.Op != hlo.Pad || !basics.AllEqual(x.Interior, 0) || rewrite.Splat(x.Operands[1]) == nil || x.Operands[0].Size() == 0 ||
		x.Operands[0].Op == hlo.BroadcastInDim || x.Operands[0].Op == hlo.Constant {
		return w, false
	}
	for axis, size := range w.Sizes {
		low, high := w.Low[axis], w.High[axis]
		if min(low, high, x.Low[axis], x.High[axis]) < 0 || max(low+x.Low[axis], high+x.High[axis]) >= size {
			return w, false
		}
		w.Low, w.High = resized(w.Low, axis, low+x.Low[axis]), resized(w.High, axis, high+x.High[axis])
	}
	return w, true
}
