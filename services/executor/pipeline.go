package executor

import (
	"context"

	"github.com/trestle-ml/trestle/internal/codec"
	"github.com/trestle-ml/trestle/pkg/bus"
	"github.com/trestle-ml/trestle/pkg/graph"
	"github.com/trestle-ml/trestle/pkg/lower"
	"github.com/trestle-ml/trestle/pkg/ops/op"
	"github.com/trestle-ml/trestle/pkg/store"
	"github.com/trestle-ml/trestle/pkg/tensor"
	"github.com/trestle-ml/trestle/pkg/wire"
)

// pipeline is the interpreter's way to the store and to the other services. It implements interp.Pipeline and interp.Hosts.
type pipeline struct {
	*store.Store
	conn   *bus.Conn
	target string
}

func (p *pipeline) Fragment(ctx context.Context, key string) (*graph.Fragment, error) {
	return store.Load[graph.Fragment](ctx, p.Store, key)
}

func (p *pipeline) Lower(ctx context.Context, channel int, key string, spec *graph.Spec) (_ *lower.Outcome, err error) {
	request := &wire.LowerRequest{Fragment: key, Target: p.target}
	if request.Spec, err = codec.Marshal(spec); err != nil {
		return nil, err
	}
	outcome := new(lower.Outcome)
	return outcome, p.obtain(ctx, wire.Channel{Listener: wire.Lowerer, Number: channel}, request, outcome)
}

func (p *pipeline) Split(ctx context.Context, channel int, key string, refusal *op.Refusal) (_ *graph.Plan, err error) {
	request := &wire.PlanRequest{Fragment: key}
	if request.Refusal, err = codec.Marshal(refusal); err != nil {
		return nil, err
	}
	return p.plan(ctx, channel, request)
}

func (p *pipeline) plan(ctx context.Context, channel int, request *wire.PlanRequest) (*graph.Plan, error) {
	var planned wire.Planned
	if err := p.obtain(ctx, wire.Channel{Listener: wire.Clusterer, Number: channel}, request, &planned); err != nil {
		return nil, err
	}
	plan := new(graph.Plan)
	return plan, codec.Unmarshal(planned.Plan, plan)
}

// obtain decodes what a request makes. It looks in the cache before it asks, so that what
// has been compiled keeps running while the compiling services are down.
func (p *pipeline) obtain(ctx context.Context, channel wire.Channel, request wire.Message, into any) (err error) {
	var artefact wire.Artefact
	if artefact.Data, err = p.Cached(ctx, request); artefact.Data == nil && err == nil {
		err = p.conn.Ask(ctx, bus.Request{Channel: &channel, Patience: bus.Patience}, request, &artefact)
	}
	if err != nil {
		return err
	}
	return codec.Unmarshal(artefact.Data, into)
}

func (p *pipeline) Compute(ctx context.Context, channel int, key string, args []*tensor.Tensor) ([]*tensor.Tensor, error) {
	var result wire.HostResult
	request := bus.Request{
		Channel: &wire.Channel{Listener: wire.Host, Number: channel}, Listener: "host executor", RollCall: wire.RollCall(wire.Host), Patience: bus.Patience,
	}
	err := p.conn.Ask(ctx, request, &wire.HostRequest{Fragment: key, Args: args}, &result)
	return result.Retvals, err
}
