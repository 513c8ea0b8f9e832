// Package tf has a constructor for each op that a build.Graph can hold, generated from Trestle's table of ops.
// Names are those of TensorFlow's raw ops. Inputs and required attributes are parameters, and each optional
// attribute has a function whose name starts with With.
//
// This package is part of Trestle's supported Go API.
package tf

import "github.com/trestle-ml/trestle/pkg/build"

//go:generate go run ./internal/generate ops.go

// The short names keep the generated code small.
type (
	// Graph is build.Graph.
	Graph = build.Graph
	// Output is build.Output.
	Output = build.Output
	// Option is build.Option.
	Option = build.Option

	in = [][]Output
)

// with adds required attributes, as names and values, to a caller's options.
func with(options []Option, pairs ...any) []Option {
	all := make([]Option, 0, len(options)+len(pairs)/2)
	for i := 0; i < len(pairs); i += 2 {
		all = append(all, build.Attr(pairs[i].(string), pairs[i+1]))
	}
	return append(all, options...)
}

func single(g *Graph, op string, inputs in, options []Option) Output {
	return several(g, op, inputs, options)[0][0]
}

func several(g *Graph, op string, inputs in, options []Option) [][]Output {
	_, outputs := g.Apply(op, inputs, options...)
	return outputs
}

func effect(g *Graph, op string, inputs in, options []Option) build.Operation {
	node, _ := g.Apply(op, inputs, options...)
	return node
}
