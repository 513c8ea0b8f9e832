package executor

import (
	"context"
	"maps"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/trestle-ml/trestle/internal/transport/artefacts"
	"github.com/trestle-ml/trestle/internal/transport/bus"
	"github.com/trestle-ml/trestle/internal/transport/wire"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

const (
	// warmUpCalls is how many of a version's latest calls are kept, to warm the version that takes over from it.
	warmUpCalls = 4
	// warmTime bounds how long a switch waits for those.
	warmTime = time.Minute
)

// keepForWarmUp notes a route's last call. Borrowed inputs have to be copied, which is worth it only if their shapes are new,
// and only now and then if they always are.
func (in *instance) keepForWarmUp(r *route, call *wire.Call) {
	sameType := func(a, b *tensor.Tensor) bool {
		return a != nil && a.DType() == b.DType() && a.Shape().Equal(b.Shape())
	}
	last := in.latest[r.latest].Load()
	keep := func() { in.latest[r.latest].Store(call.Kept()) }
	if last == nil || call.GiveBack == nil {
		keep()
	} else if !maps.EqualFunc(last.Inputs, call.Inputs, sameType) {
		r.keeping.Do(keep)
	}
}

// latestCalls returns the calls that this executor has lately run on a model, and that may be run again.
func (e *Executor) latestCalls(name string) (calls []wire.Call) {
	for _, entry := range e.instances.Entries() {
		in := entry.Value
		for i := range in.latest {
			if call := in.latest[i].Load(); call != nil && in.name == name {
				calls = append(calls, *call)
			}
		}
	}
	return calls
}

// warmAll gets a version ready to serve, here and on the other executors. One of those that cannot is left to load it at its first call.
// With strict, the version is refused if it lacks the ops for a call that the model has lately answered.
func (e *Executor) warmAll(ctx context.Context, in *instance, strict bool) error {
	if in.version.Number == 1 && in.version.State != wire.Ready && !isWorthPreparing(in.name, in.manifest) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, initTime)
	defer cancel()
	var executors errgroup.Group
	executors.Go(func() error { return e.prepareWeights(ctx, in) })
	for _, id := range append(e.roster.Others(ctx), e.ID) {
		executors.Go(func() error {
			err := e.askToWarm(ctx, id, &wire.Task{Model: in.name, Job: in.version.Job})
			if failure := status.From(err); strict && failure != nil && strings.HasPrefix(failure.Message, cannotRun) {
				return failure.WithHint(standbyHint)
			}
			if err != nil {
				e.conn.Logger.Warn("an executor could not warm a version", "model", in.name, "error", err)
			}
			return nil
		})
	}
	return executors.Wait()
}

// askToWarm waits for an executor that is busy, but soon gives up on one that is missing, as it may just have stopped.
func (e *Executor) askToWarm(ctx context.Context, id string, task *wire.Task) (err error) {
	request := bus.Request{Subject: wire.Warm + "." + id, Listener: wire.Executor, Patience: bus.Patience}
	_ = bus.Retry(ctx, 0, func() error { // its own error would hide the executor's
		if err = e.conn.Ask(ctx, request, task, new(wire.Reply)); status.CodeOf(err) == status.Busy {
			return err
		}
		return nil
	})
	return err
}

const cannotRun = "it cannot run a call that the model has lately answered"

// answerWarm loads a version, runs its model's latest calls on it, which compiles their shapes, and prepares its weights.
func (e *Executor) answerWarm(ctx context.Context, message *bus.Message) (wire.Answer, error) {
	var task wire.Task
	if err := wire.Decode(message.Body, &task); err != nil {
		return nil, err
	}
	model, err := e.view.Fresh(ctx, task.Model)
	version := model.Job(task.Job)
	if version == nil {
		return new(wire.Reply), err
	}
	calls := e.latestCalls(task.Model) // before loading evicts the version that had them
	if len(calls) == 0 {
		if manifest, err := artefacts.Load[wire.Manifest](ctx, e.store.Artefacts, version.Manifest); err != nil || !isWorthPreparing(task.Model, manifest) {
			return new(wire.Reply), err
		}
	}
	in, err := e.acquire(ctx, model, version)
	if err != nil {
		return nil, err
	}
	defer in.release()
	if err := e.prepareWeights(ctx, in); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, warmTime)
	defer cancel()
	for i := range calls {
		r, err := e.route(ctx, in, &calls[i])
		if err == nil && r.isHarmless() {
			_, err = e.call(ctx, model, version, &calls[i])
		}
		// The version may take other inputs than the last, so no other failure says anything against it.
		if status.CodeOf(err) == status.Unsupported {
			return nil, status.Errorf(status.Unsupported, "%s: %v", cannotRun, err)
		}
	}
	return new(wire.Reply), nil
}
