package client

import (
	"context"

	"github.com/trestle-ml/trestle/pkg/bus"
	"github.com/trestle-ml/trestle/pkg/report"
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
	if err := wire.CheckName(model); err != nil {
		return nil, err
	}
	var answer wire.Explanation
	request := bus.Request{Subject: wire.ExplainPrefix + wire.Escape(model), Listener: wire.Clusterer, Patience: bus.Patience}
	if err := c.conn.Ask(ctx, request, &wire.ExplainRequest{Call: *call.message(), Passes: kernels}, &answer); err != nil {
		return nil, typed(err)
	}
	return &answer.Plan, nil
}
