package executor

import (
	"context"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/trestle-ml/trestle/internal/span"
	"github.com/trestle-ml/trestle/pkg/bus"
	"github.com/trestle-ml/trestle/pkg/device"
	"github.com/trestle-ml/trestle/pkg/interp"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
	"github.com/trestle-ml/trestle/pkg/wire"
)

// serveCalls takes calls on the subjects that are a prefix and then a model's name.
func (e *Executor) serveCalls(prefix string) error {
	return e.conn.Serve(bus.Endpoint{
		Name: "call", Subject: prefix + ">", Limit: callLimit,
		Handle: func(ctx context.Context, message *bus.Message) (wire.Answer, error) {
			return e.answerCall(ctx, wire.Unescape(strings.TrimPrefix(message.Subject, prefix)), message.Body)
		},
	})
}

func (e *Executor) answerCall(ctx context.Context, name string, body []byte) (*wire.Result, error) {
	model, err := e.view.Model(ctx, name)
	if err != nil {
		return nil, err
	}
	if model == nil {
		return nil, wire.NoModel(name)
	}
	call := new(wire.Call)
	if err := wire.Decode(body, call); err != nil {
		return nil, err
	}
	version, err := model.Numbered(call.Version)
	if err == nil {
		err = model.NotReady(version)
	}
	if err != nil {
		return nil, err
	}
	if s := trace.SpanFromContext(ctx); s.IsRecording() {
		s.SetAttributes(attribute.String("trestle.model", name), attribute.Int("trestle.version", version.Number),
			attribute.String("trestle.signature", call.Signature))
	}
	return e.call(ctx, model, version, call)
}

// call runs a call here, or on the executor that owns the state that it uses.
func (e *Executor) call(ctx context.Context, model *wire.Model, version *wire.Version, call *wire.Call) (*wire.Result, error) {
	in, err := e.acquire(ctx, model, version)
	if err != nil {
		return nil, err
	}
	defer in.release()
	r, err := e.route(ctx, in, call)
	if err != nil {
		return nil, err
	}
	if !r.repeatable() && bus.Repeated(ctx) {
		return nil, bus.ErrUnrepeatable
	}
	feeds := make([]*tensor.Tensor, len(r.inputs))
	for i, name := range r.inputs {
		if feeds[i] = call.Inputs[name]; feeds[i] == nil {
			return nil, status.Invalidf("input %q has no tensor", name)
		}
	}
	owner := version.Owner
	if owner == "" && r.plan.Writes {
		if owner, err = e.claim(ctx, model.Name, version.Job); err != nil {
			return nil, err
		}
	}
	if owner != "" && owner != e.ID && (r.plan.Reads || r.plan.Writes) {
		return e.forward(ctx, owner, model.Name, version.Number, *call)
	}
	result := &wire.Result{Version: version.Number, Kernels: e.pipeline.target}
	return result, e.run(ctx, r, feeds, call.Profile, result)
}

func (e *Executor) run(ctx context.Context, r *route, feeds []*tensor.Tensor, profiled bool, result *wire.Result) error {
	if err := e.takeSlot(ctx); err != nil {
		return err
	}
	defer func() { <-e.slots }()
	var options interp.RunOptions
	if profiled {
		options.Profile = profileInto(result)
	}
	outputs, err := r.runner.Run(ctx, feeds, options)
	if status.CodeOf(err) == status.Busy {
		// Busy would tell the caller that the call has not started, and may safely be sent again.
		return status.Errorf(status.Unavailable, "%v", err)
	}
	if err != nil {
		return err
	}
	result.Outputs = make(wire.Tensors, len(outputs))
	for i, output := range outputs {
		result.Outputs[r.plan.Fetches[i]] = output
	}
	return nil
}

func (e *Executor) takeSlot(ctx context.Context) (err error) {
	_, waiting := span.Start(ctx, "queue")
	defer func() { span.End(waiting, err) }()
	select {
	case e.slots <- struct{}{}:
		return nil
	default:
	}
	select {
	case e.slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return bus.Ended(ctx, "the calls ahead of this one")
	}
}

// profileInto sums samples by kernel, so that a long loop does not make a long reply.
func profileInto(result *wire.Result) func(device.Sample) {
	var mu sync.Mutex
	places := map[wire.Sample]int{}
	return func(sample device.Sample) {
		mu.Lock()
		defer mu.Unlock()
		kernel := wire.Sample{Node: sample.Origin.Node, Op: sample.Origin.Op, Kernel: sample.Kernel}
		if _, seen := places[kernel]; !seen {
			places[kernel], result.Profile = len(result.Profile), append(result.Profile, kernel)
		}
		sum := &result.Profile[places[kernel]]
		sum.Runs++
		sum.Nanoseconds += sample.Time.Nanoseconds()
		sum.Flops += sample.Flops
	}
}
