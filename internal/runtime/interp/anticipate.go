package interp

import (
	"context"
	"errors"
	"math/rand/v2"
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
	// Every length up to fittedLengths is fitted ahead. Of images, which have too many sizes, drawnImages stand for all.
	fittedLengths, drawnImages = 512, 64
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
}

// tolerated returns how much time padding may waste before such a call gets a tighter program. One for images serves a smaller share of calls.
func (c *likelyCall) tolerated(costs *costs) float64 {
	if c.isImage() {
		return max(costs.compile/anticipatedCalls, costs.work/3)
	}
	return costs.compile / anticipatedCalls
}

// Anticipate makes the runner compile ahead for smaller sequences and images than those that it is called with, given the
// shape that each feed is said to have. It must precede any call. done follows each round of that work, which leaves much garbage.
func (r *Runner) Anticipate(declared []graph.PartialShape, done func()) {
	axes := basics.Map(declared, extentAxes)
	if !r.plan.Writes && !r.plan.Replicated && !r.plan.External && len(slices.Concat(axes...)) > 0 {
		r.openAxes, r.anticipated = axes, done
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
			// The model need not take those shapes, and a call will meet any other failure for itself.
			_ = r.dryRun(ctx, &call{Model: r.model, dry: true, ahead: &likely}, r.shrunk(zeros(), called, likely.extent))
		}
		return nil
	})
}

// likelyCalls lists the dry runs that follow a call, the largest first. All are fitted before any is compiled, as a pattern
// that is widened loses its programs.
func likelyCalls(called extent) []likelyCall {
	var fits, compilations []likelyCall
	add := func(e extent, compiles bool) {
		if fits = append(fits, likelyCall{e, true}); compiles {
			compilations = append(compilations, likelyCall{e, false})
		}
	}
	if called.isImage() {
		random := rand.New(rand.NewPCG(1, 1))
		draw := func(side int) int { return side - random.IntN(side-side/2) }
		add(extent{called[0], max(called[1]-1, 1)}, true)
		add(extent{max(called[0]-1, 1), called[1]}, true)
		for range drawnImages {
			add(extent{draw(called[0]), draw(called[1])}, true)
		}
	}
	for length, last := 1, called[0]-1; !called.isImage() && length <= last; length++ {
		if length > fittedLengths {
			length = min(bounded.Bucket(length), last)
		}
		add(extent{length}, length == last || length == bounded.Bucket(length))
	}
	largestFirst := func(a, b likelyCall) int { return b.bounds().area() - a.bounds().area() }
	slices.SortStableFunc(fits, largestFirst)
	slices.SortStableFunc(compilations, largestFirst)
	return append(fits, compilations...)
}

func (e extent) bounds() extent { return extent{bounded.Bucket(e[0]), bounded.Bucket(e[1])} }

// shrunk returns views of the feeds that have a smaller extent.
func (r *Runner) shrunk(feeds []*tensor.Tensor, from, to extent) []*tensor.Tensor {
	views := make([]*tensor.Tensor, len(feeds))
	for i, axes := range r.openAxes {
		shape := feeds[i].Shape().Clone()
		for side, axis := range axes {
			if axis < len(shape) && shape[axis] == from[side] {
				shape[axis] = to[side]
			}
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
	loaded, _ := l.programs.of(l.site.key)
	switch {
	case l.call.ahead.fitsOnly || !l.programs.hasRoom(l.site.key):
		return nil, errUnlikely
	case l.call.ahead.isImage() && len(loaded) > fewPrograms: // many a model with open sides only ever gets one size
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
