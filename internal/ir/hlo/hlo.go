// Package hlo is the primitive IR that fragments are lowered to. Shapes are static, and primitives are
// named and defined as in StableHLO, or are a fixed case of one there. The package holds the builder,
// the verifier, the text form and the reference evaluator, and knows nothing of TensorFlow.
package hlo

import "github.com/trestle-ml/trestle/pkg/tensor"

// Type is an element type and a shape.
type Type struct {
	DType tensor.DType
	Shape tensor.Shape
}

// TypeOf returns a tensor's type.
func TypeOf(t *tensor.Tensor) Type { return Type{t.DType(), t.Shape()} }

// Rank returns the number of dimensions.
func (t Type) Rank() int { return len(t.Shape) }

// Size returns the number of elements.
func (t Type) Size() int { return t.Shape.Size() }

// Bytes returns the room that the elements take.
func (t Type) Bytes() int { return t.Size() * t.DType.Size() }

// Equal reports whether two types are the same.
func (t Type) Equal(other Type) bool { return t.DType == other.DType && t.Shape.Equal(other.Shape) }

// String returns the type as "float32[2,3]".
func (t Type) String() string { return t.DType.String() + t.Shape.String() }

// Value is an instruction and the tensor that it computes. An instruction of a tuple op has no type
// of its own: it lists its Types, and Result instructions pick them out.
type Value struct {
	Type
	Op       Op
	Operands []*Value
	Attrs
	Regions []*Block
	Types   []Type
	// Origin is the user's node that the instruction comes from, for errors and profiles.
	Origin Origin
	// Places says where each result lies in a Program's buffers. Steady parameters, the prepare section
	// and the inside of a Fusion have none.
	Places []Place

	builder *Builder
	// folded is what Fold has found, if it has tried, and isLive is Prune's mark.
	folded          *tensor.Tensor
	isTried, isLive bool
	// Ordinal is for whoever owns the module to number its values with, where a map would be too slow.
	Ordinal int32
}

// Origin names a node of the user's graph.
type Origin struct {
	Node, Op, Function string
}

// Block is a list of instructions in the order in which they run. The regions of While and Case may
// use any value that precedes them in an enclosing block; all other regions use only their own.
type Block struct {
	Params  []*Value
	Values  []*Value
	Results []*Value
}

// Module is a whole computation.
type Module struct {
	Main *Block
	// Steady marks the parameters that stay the same from call to call.
	Steady []bool
	// Updates lists the results that are new values of parameters. The buffer plan gives each pair one place.
	Updates []Update
}

// Update pairs a parameter, which is not steady, with a result of the same type that replaces it.
type Update struct{ Param, Result int }

// Attrs holds an instruction's static arguments. The comment on each Op says which it uses.
type Attrs struct {
	Literal *tensor.Tensor
	Index   int
	Axis    int
	Dims    []int

	Starts, Limits, Strides []int
	Low, High, Interior     []int

	Direction Direction
	// Combiner is the binary op that reduces, scans or scatters: Add, Multiply, Maximum, Minimum, And, Or or Xor.
	Combiner Op
	Window   *Window
	Dot      *DotDims
	// FeatureGroups and BatchGroups are 1 in an ordinary convolution.
	FeatureGroups, BatchGroups int
	Text                       string
}

// Direction is the relation that Compare tests.
type Direction uint8

// The directions. Only NE holds for a NaN.
const (
	EQ Direction = iota + 1
	NE
	LT
	LE
	GT
	GE
)

// Window slides over some dimensions of an operand. Every slice has one entry for each of them.
type Window struct {
	Sizes   []int
	Strides []int
	// Low and High pad the operand, after BaseDilations has spread it out. They may be negative.
	Low, High     []int
	BaseDilations []int
	// Dilations spreads out the window.
	Dilations []int
}

// DotDims pairs the dimensions of DotGeneral's operands.
type DotDims struct {
	LeftBatch, RightBatch       []int
	LeftContract, RightContract []int
}

// Walk calls visit for every instruction of the block and of the regions inside it, an instruction before its regions.
func (b *Block) Walk(visit func(*Value)) {
	for _, v := range b.Values {
		visit(v)
		for _, region := range v.Regions {
			region.Walk(visit)
		}
	}
}

// HasEffects reports whether v must run, in its turn, even if nothing uses its results.
func (v *Value) HasEffects() bool {
	if v.Op == Check || v.Op == HostCompute {
		return true
	}
	for _, region := range v.Regions {
		for _, inner := range region.Values {
			if inner.HasEffects() {
				return true
			}
		}
	}
	return false
}

// TypesOf returns the type of each value.
func TypesOf(values []*Value) []Type {
	types := make([]Type, len(values))
	for i, v := range values {
		types[i] = v.Type
	}
	return types
}
