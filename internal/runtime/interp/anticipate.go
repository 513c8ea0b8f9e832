package interp

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/compiler/bounded"
	"github.com/trestle-ml/trestle/internal/compiler/lower"
	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/runtime/slots"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// A model that takes sequences or images of any size will be called with smaller ones than it has had, so those are
// fitted, and their programs compiled, while the process is idle.

const (
	// idleTime is how long no call must have been seen to run before that work starts, or goes on.
	idleTime = 5 * time.Millisecond
	// anticipatedCalls is how many calls a program that is compiled ahead has to pay for itself in.
	anticipatedCalls = 16
	// Every length up to fittedLengths is fitted ahead.
	fittedLengths = 512
)

// errUnlikely ends a dry run for an anticipated extent.
var errUnlikely = errors.New("a program for these shapes is not worth compiling ahead")

// extent is an image's sides, or a sequence's length and 0.
type extent [2]int

func (e extent) isImage() bool { return e[1] > 0 }

func (e extent) area() int { return e[0] * max(e[1], 1) }

// likelyCall is what a dry run anticipates.
type likelyCall struct {
	extent
	// fitsOnly stops the run before it compiles.
	fitsOnly bool
	// fewer takes one off each open batch, which tells the pattern that this can vary too.
	fewer bool
}

// tolerated returns how much time padding may waste before such a call gets a tighter program. One for images serves a smaller share of calls.
func (c *likelyCall) tolerated(costs *costs) float64 {
	if c.isImage() {
		return max(costs.compile/anticipatedCalls/4, costs.work/3)
	}
	return costs.compile / anticipatedCalls
}

// Anticipate makes the runner compile ahead for smaller sequences and images than those that it is called with, given the
// shape that each feed is said to have. It must precede any call. done follows each round of that work, which leaves much garbage.
func (r *Runner) Anticipate(declared []graph.PartialShape, done func()) {
	axes := basics.Map(declared, extentAxes)
	if !r.plan.Writes && !r.plan.Replicated && !r.plan.External && len(slices.Concat(axes...)) > 0 {
		r.declared, r.openAxes, r.anticipated = declared, axes, done
	}
}

// extentAxes returns the open dimensions after the batch, unless they are too many for an extent.
func extentAxes(shape graph.PartialShape) (axes []int) {
	for i, size := range shape.Dims {
		if i > 0 && size < 0 {
			axes = append(axes, i)
		}
	}
	if len(axes) > len(extent{}) {
		return nil
	}
	return axes
}

// noteExtent follows a call that has succeeded.
func (r *Runner) noteExtent(ctx context.Context, feeds []value) {
	var called extent
	for i, axes := range r.openAxes {
		for side, axis := range axes {
			if axis < feeds[i].tensor.Rank() {
				called[side] = max(called[side], feeds[i].tensor.Shape()[axis])
			}
		}
	}
	if int64(called.area()) <= r.largest.Load() || !r.anticipating.CompareAndSwap(false, true) {
		return
	}
	r.largest.Store(int64(bounded.Bucket(called.area())))
	r.startAnticipating(ctx, called, basics.Map(feeds, value.typeOf))
}

func (r *Runner) startAnticipating(ctx context.Context, called extent, feeds []hlo.Type) {
	r.model.programs.start(ctx, "compile ahead", func(ctx context.Context) error {
		defer r.anticipated()
		defer r.anticipating.Store(false)
		zeros := sync.OnceValue(func() []*tensor.Tensor { // a busy process never needs them
			return basics.Map(feeds, func(t hlo.Type) *tensor.Tensor { return tensor.New(t.DType, t.Shape) })
		})
		for i, likely := range likelyCalls(called) {
			if (i == 0 || slots.Running() > 0) && !waitUntilIdle(ctx) || ctx.Err() != nil {
				break
			}
			// The model need not take those shapes, a write may end the run, and a call will meet any other failure for itself.
			_ = r.dryRun(ctx, &call{Model: r.model, dry: true, ahead: &likely}, r.shrunk(zeros(), called, likely))
		}
		return nil
	})
}

// likelyCalls lists the dry runs that follow a call, the largest first. All are fitted before any is compiled, as a pattern
// that is widened loses its programs.
func likelyCalls(called extent) []likelyCall {
	var fitted, compiled []extent
	if called.isImage() {
		fitted = []extent{{max(called[0]-1, 1), max(called[1]-1, 1)}}
		compiled = []extent{{called[0], fitted[0][1]}, {fitted[0][0], called[1]}}
		for _, height := range boundsUpTo(called[0], called[0]/2) {
			for _, width := range boundsUpTo(called[1], called[1]/2) {
				compiled = append(compiled, extent{height, width})
			}
		}
		slices.SortStableFunc(compiled, func(a, b extent) int { return b.area() - a.area() })
	} else {
		for _, length := range boundsUpTo(called[0]-1, 1) {
			if compiled = append(compiled, extent{length}); length > fittedLengths {
				fitted = append(fitted, extent{length})
			}
		}
		for length := min(called[0]-1, fittedLengths); length > 0; length-- {
			fitted = append(fitted, extent{length})
		}
	}
	return slices.Concat([]likelyCall{{extent: called, fitsOnly: true, fewer: true}},
		basics.Map(fitted, func(e extent) likelyCall { return likelyCall{extent: e, fitsOnly: true} }),
		basics.Map(compiled, func(e extent) likelyCall { return likelyCall{extent: e} }))
}

// boundsUpTo lists a size, and then the sizes below it that need no padding, down to the least.
func boundsUpTo(size, least int) (sizes []int) {
	for next := max(least, 1); next <= size; next++ {
		next = min(bounded.Bucket(next), size)
		sizes = append(sizes, next)
	}
	slices.Reverse(sizes)
	return sizes
}

// shrunk returns views of the feeds that have a smaller extent.
func (r *Runner) shrunk(feeds []*tensor.Tensor, from extent, to likelyCall) []*tensor.Tensor {
	views := make([]*tensor.Tensor, len(feeds))
	for i, axes := range r.openAxes {
		shape := feeds[i].Shape().Clone()
		for side, axis := range axes {
			if axis < len(shape) && shape[axis] == from[side] {
				shape[axis] = to.extent[side]
			}
		}
		if dims := r.declared[i].Dims; to.fewer && len(dims) > 0 && dims[0] < 0 && len(shape) > 0 && shape[0] > 2 {
			shape[0]--
		}
		views[i] = feeds[i].View(0, shape)
	}
	return views
}

// waitUntilIdle returns false if the context ends first.
func waitUntilIdle(ctx context.Context) bool {
	for idle := 0; idle < 2; idle++ {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(idleTime):
		}
		if slots.Running() > 0 {
			idle = -1
		}
	}
	return true
}

// anticipate is choose for an extent that no call has had yet. A length of 1 has a structure, and so a program, of its own.
func (l *launch) anticipate(ctx context.Context) (*heldProgram, error) {
	loaded, bytes := l.programs.of(l.site.key)
	switch {
	case l.call.ahead.fitsOnly || !l.programs.hasRoom(l.site.key):
		return nil, errUnlikely
	case l.call.ahead.isImage() && bytes > maxFragmentBytes/3 && len(loaded) > fewPrograms/2: // many a model with open sides only ever gets one size
		return nil, errUnlikely
	case l.fit.family == nil && l.call.ahead.extent == extent{1}:
		return l.acquire(ctx, string(l.key), l.spec(), lower.CompiledAhead)
	case l.fit.family == nil:
		return nil, errUnlikely
	}
	if found, err := l.choosePadded(ctx); found != nil || err != nil {
		return found, err
	}
	return nil, errUnlikely
}
