package client

import (
	"context"

	"github.com/trestle-ml/trestle/pkg/bus"
	"github.com/trestle-ml/trestle/pkg/report"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
	"github.com/trestle-ml/trestle/pkg/wire"
)

type (
	// Plan says where the nodes of a call run.
	Plan = report.Plan
	// Fragment is a piece of a graph that is compiled, or interpreted on the host, as a whole.
	Fragment = report.Fragment
	// Placement says where one node runs, and why.
	Placement = report.Placement
)

// Explain returns the plan of a call without running it. With no inputs, the signature's are taken to be fed.
// An input's tensor may be nil; those that are given tell the shapes, and with that what the lowerer refuses.
func (c *Client) Explain(ctx context.Context, model string, call Call) (*Plan, error) {
	return c.ExplainPasses(ctx, model, call, "")
}

// ExplainPasses is Explain that also fills in each fragment's Passes, for the kernels that a Result names, such as "avx2".
func (c *Client) ExplainPasses(ctx context.Context, model string, call Call, kernels string) (*Plan, error) {
	answer, err := c.explain(ctx, model, &wire.ExplainRequest{Call: *call.message(), Passes: kernels})
	if err != nil {
		return nil, err
	}
	return &answer.Plan, nil
}

// ExplainStableHLO is Explain that also fills in the Module of each compiled fragment whose shapes are known.
// It returns the weights that the modules take, by their keys. A variable's is the value that the model was loaded with.
func (c *Client) ExplainStableHLO(ctx context.Context, model string, call Call) (*Plan, map[string]*tensor.Tensor, error) {
	answer, err := c.explain(ctx, model, &wire.ExplainRequest{Call: *call.message(), StableHLO: true})
	if err != nil {
		return nil, nil, err
	}
	if answer.Export == nil {
		return nil, nil, status.Errorf(status.Unsupported, "the deployment's clusterer is of a release that cannot write StableHLO")
	}
	s, err := c.openStore(ctx)
	if err != nil {
		return nil, nil, typed(err)
	}
	weights := map[string]*tensor.Tensor{}
	for key, constant := range answer.Export.Weights {
		if weights[key], err = constant.Load(ctx, s); err != nil {
			return nil, nil, typed(err)
		}
	}
	return &answer.Plan, weights, nil
}

func (c *Client) explain(ctx context.Context, model string, asked *wire.ExplainRequest) (*wire.Explanation, error) {
	if err := wire.CheckName(model); err != nil {
		return nil, err
	}
	var answer wire.Explanation
	request := bus.Request{Subject: wire.ExplainPrefix + wire.Escape(model), Listener: wire.Clusterer, Patience: bus.Patience}
	if err := c.conn.Ask(ctx, request, asked, &answer); err != nil {
		return nil, typed(err)
	}
	return &answer, nil
}
