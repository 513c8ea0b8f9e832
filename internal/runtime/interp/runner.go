package interp

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/trestle-ml/trestle/internal/backend/device"
	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Runner runs one plan of a model. It is safe for concurrent use.
type Runner struct {
	model *Model
	plan  *graph.Plan
	*procedure
	// ran is set once a call has succeeded, and blocks if one may do work that a cancellation does not interrupt.
	ran, blocks atomic.Bool
	// openAxes has the dimensions of each feed that are a sequence's length or an image's sides. It is nil unless the runner
	// anticipates them, which it has done up to an area of largest.
	openAxes     [][]int
	declared     []graph.PartialShape
	largest      atomic.Int64
	anticipating atomic.Bool
	anticipated  func()
}

// StopsPromptly reports whether a call can be expected to end within milliseconds of being cancelled. That takes a plan that has
// run before, all in kernels on this processor.
func (r *Runner) StopsPromptly() bool { return r.ran.Load() && !r.blocks.Load() }

// RunOptions are the choices of one call.
type RunOptions struct {
	// Profile, if set, is told of each kernel and host op that runs in this process. A plan with channels may call it concurrently.
	Profile func(device.Sample)
	// Peers, if set, returns the executor of a replica, or nil for this one.
	Peers func(replica int) Peer
	// Made, if set, gets the tensors that programs made for this call, if nothing has kept them. They are results, or
	// went from one step to another. Their memory is the caller's, though any result may be a view of it.
	Made *[]*tensor.Tensor
}

// Load makes a plan ready to run. Programs and weights are fetched when a call first needs them.
func (m *Model) Load(ctx context.Context, plan *graph.Plan) (runner *Runner, err error) {
	defer status.Recover(&err)
	loaded, err := m.loadPlan(ctx, plan)
	if err != nil {
		return nil, err
	}
	runner = &Runner{model: m, plan: plan, procedure: loaded}
	runner.blocks.Store(slices.ContainsFunc(plan.Fragments, func(f graph.FragmentRef) bool { return f.Host }))
	return runner, nil
}

// WeightBytes returns the size of the stored weights that the plan's programs take.
func (r *Runner) WeightBytes() (total int64) {
	for _, bytes := range r.weights {
		total += int64(bytes)
	}
	return total
}

// Run calls the plan with a tensor for each of its feeds, and returns one for each of its fetches.
func (r *Runner) Run(ctx context.Context, feeds []*tensor.Tensor, options RunOptions) (fetched []*tensor.Tensor, err error) {
	defer status.Recover(&err)
	if len(feeds) != len(r.plan.Feeds) {
		return nil, status.Invalidf("the plan takes %d inputs, got %d", len(r.plan.Feeds), len(feeds))
	}
	args := make([]value, len(feeds))
	for i, given := range feeds {
		if args[i].tensor, err = CheckFeed(&r.plan.Feeds[i], given); err != nil {
			return nil, err
		}
	}
	if r.plan.Writes {
		lock(ctx, r.model.calls.TryLock, r.model.calls.Lock)
		defer r.model.calls.Unlock()
	} else if r.plan.Reads {
		lock(ctx, r.model.calls.TryRLock, r.model.calls.RLock)
		defer r.model.calls.RUnlock()
	}
	var before map[*variable]*weight
	writes := r.model.writes.Load()
	// A call that depends on another process must be safe to make again if that is lost.
	if r.plan.Writes && (r.plan.Replicated || r.model.callsOut.Load()) {
		before = r.model.checkpoint()
	}
	c := &call{Model: r.model, RunOptions: options, runner: r}
	if options.Made != nil && !r.plan.Writes && !r.plan.Replicated && !r.hasEffects {
		c.launched = make([]*tensor.Tensor, r.launchResults)
	}
	results, err := r.call(ctx, c, args)
	if err != nil {
		if before != nil && (r.plan.Replicated || status.CodeOf(err).Retryable()) {
			r.model.rollBack(before)
			r.model.writes.Store(writes)
		}
		return nil, err
	}
	defer freeResults(results)
	for i, result := range results {
		if result.isDead() {
			return nil, status.Invalidf("output %q has no value: it lies behind the side of a Switch that was not taken", r.plan.Fetches[i])
		}
		if dtype := result.typeOf().DType; dtype.IsObject() {
			return nil, status.Invalidf("output %q is a %v, which cannot be fetched", r.plan.Fetches[i], dtype)
		}
	}
	if fetched, err = loadAll(ctx, results); err != nil {
		return nil, err
	}
	r.noteExtent(ctx, args)
	if r.ran.Store(true); c.launched != nil {
		*options.Made = slices.DeleteFunc(c.launched, func(t *tensor.Tensor) bool { return t == nil })
	}
	return fetched, nil
}

// CheckFeed returns a caller's tensor in the type that a feed takes, or an error if it does not fit.
func CheckFeed(feed *graph.Feed, given *tensor.Tensor) (*tensor.Tensor, error) {
	adapted := given
	if feed.DType != tensor.Invalid && feed.DType != given.DType() {
		var err error
		if adapted, err = tensor.Adapt(given, feed.DType); err != nil {
			return nil, status.Invalidf("input %q (node %q): %w", feed.Name, feed.Port.Node, err)
		}
	}
	if !feed.Shape.Admits(adapted.Shape()) {
		return nil, status.Invalidf("input %q (node %q): want shape %v, got %v", feed.Name, feed.Port.Node, feed.Shape, given.Shape())
	}
	return adapted, nil
}
