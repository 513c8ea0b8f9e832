package clusterer

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/trestle-ml/trestle/pkg/bus"
	"github.com/trestle-ml/trestle/pkg/explain"
	"github.com/trestle-ml/trestle/pkg/store"
	"github.com/trestle-ml/trestle/pkg/wire"
)

// explain says where the nodes of a call would run. Clustering is deterministic, so it plans afresh and stores nothing.
func (c *clusterer) explain(ctx context.Context, message *bus.Message) (wire.Answer, error) {
	var request wire.ExplainRequest
	if err := wire.Decode(message.Body, &request); err != nil {
		return nil, err
	}
	call := request.Call
	version, manifest, err := c.imported(ctx, wire.Unescape(strings.TrimPrefix(message.Subject, wire.ExplainPrefix)), call.Version)
	if err != nil {
		return nil, err
	}
	inputs := slices.Sorted(maps.Keys(call.Inputs))
	if signature, err := manifest.Signature(call.Signature); len(inputs) == 0 && err == nil {
		for _, input := range signature.Inputs {
			inputs = append(inputs, input.Name)
		}
	}
	resolved, given, err := manifest.Resolve(&call, inputs)
	if err != nil {
		return nil, err
	}
	result, err := c.cut(ctx, version.PlanRequest(resolved), c.graphLoader(ctx, version.Graph))
	if err != nil {
		return nil, manifest.ExplainInputs(&call, resolved, err)
	}
	options := explain.Options{Dump: request.Passes}
	for _, name := range given {
		options.Feeds = append(options.Feeds, call.Inputs[name])
	}
	plan, err := explain.Plan(ctx, result, options)
	if err != nil {
		return nil, err
	}
	plan.Signature = resolved.Name
	return &wire.Explanation{Plan: *plan}, nil
}

// imported returns a version that has a graph, whether or not it is ready.
func (c *clusterer) imported(ctx context.Context, name string, number int) (*wire.Version, *wire.Manifest, error) {
	model, err := c.store.Model(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	if model == nil {
		return nil, nil, wire.NoModel(name)
	}
	version, err := model.Numbered(number)
	if err != nil {
		return nil, nil, err
	}
	if version.Manifest == "" {
		return nil, nil, model.NotReady(version)
	}
	manifest, err := store.Load[wire.Manifest](ctx, c.store, version.Manifest)
	return version, manifest, err
}
