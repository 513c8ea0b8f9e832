package build

import (
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Placeholder adds a tensor that calls feed.
func (g *Graph) Placeholder(name string, dtype tensor.DType, shape Shape) Output {
	g.wantTop("Placeholder")
	return g.one("Placeholder", nil, Name(name), Attr("dtype", dtype), Attr("shape", shape))
}

// Const adds a constant. The tensor must not change before the graph is written.
func (g *Graph) Const(value *tensor.Tensor, options ...Option) Output {
	options = append([]Option{Attr("value", value)}, options...)
	if value != nil {
		options = append(options, Attr("dtype", value.DType()))
	}
	return g.one("Const", nil, options...)
}

// Variable is state that lasts from call to call.
type Variable struct {
	// Handle is what the ops that read and change the variable take.
	Handle Output
	// Value is one read of it.
	Value Output
}

// Variable adds a variable, which Initialiser sets to its initial value.
func (g *Graph) Variable(name string, initial *tensor.Tensor) Variable {
	g.wantTop("Variable")
	start := g.Const(initial, Name(name+"/initial"))
	if g.err != nil {
		return Variable{}
	}
	dtype := Attr("dtype", initial.DType())
	handle := g.one("VarHandleOp", nil, Name(name), Attr("shared_name", name), dtype, Attr("shape", append(Shape{}, initial.Shape()...)))
	assign, _ := g.Apply("AssignVariableOp", [][]Output{{handle}, {start}}, Name(name+"/assign"))
	g.initialisers = append(g.initialisers, assign)
	return Variable{handle, g.one("ReadVariableOp", []Output{handle}, Name(name+"/read"), dtype)}
}

// Initialiser adds a node that sets each variable added so far to its initial value.
func (g *Graph) Initialiser(name string) Operation { return g.Group(name, g.initialisers...) }

// Group adds a node that does nothing but make others run.
func (g *Graph) Group(name string, others ...Operation) Operation {
	group, _ := g.Apply("NoOp", nil, Name(name), After(others...))
	return group
}

func (g *Graph) wantTop(what string) {
	if g.current != g.top {
		g.fail(status.Invalidf("a %s cannot be made inside a function, branch or loop", what))
	}
}
