package executor

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/base/limit"
	"github.com/trestle-ml/trestle/internal/base/span"
	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/internal/runtime/batch"
	"github.com/trestle-ml/trestle/internal/runtime/interp"
	"github.com/trestle-ml/trestle/internal/transport/wire"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// maxRoutes bounds what an instance keeps, since callers choose their feeds and fetches.
const maxRoutes = 256

var errNoRoom = errors.New("the model does not fit")

// route is all that calls with the same signature, input names, fetches and targets have in common.
type route struct {
	plan   *graph.Plan
	runner *interp.Runner
	// inputs holds the caller's name for each of the plan's feeds.
	inputs []string
	// defaults holds the value of each feed that a call may leave out, or nil.
	defaults []*tensor.Tensor
	// shapes holds the shape that each feed is said to have.
	shapes []graph.PartialShape
	// latest is where the instance keeps this route's last call.
	latest int
	// keeping spaces out the copies that this takes.
	keeping rate.Sometimes
	// queue is nil unless its calls are batched.
	queue *batch.Queue
}

// isHarmless reports whether running a call changes nothing, here or in a worker.
func (r *route) isHarmless() bool { return !r.plan.Writes && !r.plan.External }

// canBorrow reports whether a call can read its inputs where they lie, in the memory of a caller who must then wait for it to stop.
// Nothing may keep them, and nothing may be slow to notice a cancellation, as a wait for a call that writes is.
func (r *route) canBorrow(in *instance, version *wire.Version) bool {
	return r.isHarmless() && r.queue == nil && r.runner.StopsPromptly() && (!r.plan.Reads || !version.IsWritten() && !in.holdsState())
}

// repeatable reports whether sending a call twice does no harm. The one owner of a state knows a call again by its id.
func (r *route) repeatable(version *wire.Version, call *wire.Call) bool {
	return r.isHarmless() || !r.plan.External && call.ID != "" && !version.PerReplica
}

func (e *Executor) route(ctx context.Context, in *instance, call *wire.Call) (*route, error) {
	inputs := make([]string, 0, 8)
	for name := range call.Inputs {
		inputs = append(inputs, name)
	}
	slices.Sort(inputs)
	// A route that was planned with other worker ops is of no use.
	key := binary.AppendUvarint(make([]byte, 0, 256), uint64(in.workers.Load().Revision))
	key = routeKey(key, []string{call.Signature}, inputs, call.Fetches, call.Targets, call.Grad, call.Wrt)
	if r, found := in.routes.Get(string(key)); found {
		return r, nil
	}
	names := slices.Clone(inputs)
	planCtx, planning := span.Start(ctx, "plan call")
	entry, err := in.routes.Acquire(ctx, string(key), func() (*route, error) { return e.newRoute(planCtx, in, call, names) })
	if span.End(planning, err); err != nil {
		return nil, err
	}
	defer entry.Release()
	return entry.Value, nil
}

func (e *Executor) newRoute(ctx context.Context, in *instance, call *wire.Call, inputs []string) (*route, error) {
	resolved, given, err := call.Names().Resolve(in.manifest.Signatures, inputs)
	if err != nil {
		return nil, err
	}
	r := &route{inputs: given, latest: int(in.routes.Total()) % warmUpCalls, keeping: rate.Sometimes{First: warmUpCalls, Interval: time.Second}}
	r.defaults = basics.Map(resolved.Inputs, func(input graph.Endpoint) *tensor.Tensor { return input.Default })
	if r.plan, r.runner, err = e.prepare(ctx, in, resolved); err != nil {
		return nil, call.Names().ExplainInputs(in.manifest.Signatures, resolved, err)
	}
	if bytes := r.runner.WeightBytes(); e.DeviceMemory > 0 && bytes > e.DeviceMemory {
		return nil, limit.Passed("memory", "%w: its weights take %s, and there is room for %s", errNoRoom, limit.Size(bytes), limit.Size(e.DeviceMemory))
	}
	if r.shapes = r.declared(resolved); isWorthPreparing(in.name, in.manifest) {
		r.runner.Anticipate(r.shapes, func() { e.garbage.add(worthReclaiming) })
	}
	r.queue = e.newQueue(in, r, call)
	return r, nil
}

// declared returns the shape of each feed: its placeholder's, or else what the signature says.
func (r *route) declared(signature *graph.Signature) []graph.PartialShape {
	shapes := make([]graph.PartialShape, len(r.plan.Feeds))
	for i, feed := range r.plan.Feeds {
		if shapes[i] = feed.Shape; feed.Shape.UnknownRank {
			_, shapes[i] = graph.Declared(signature.Inputs[i])
		}
	}
	return shapes
}

// routeKey writes each list and name after its length, so that no two calls share a key.
func routeKey(key []byte, lists ...[]string) []byte {
	for _, names := range lists {
		key = binary.AppendUvarint(key, uint64(len(names)))
		for _, name := range names {
			key = append(binary.AppendUvarint(key, uint64(len(name))), name...)
		}
	}
	return key
}
