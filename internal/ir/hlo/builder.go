package hlo

import (
	"math"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Builder appends checked instructions to a block. It keeps the first error and hands out placeholder
// values from then on, so that a formula needs one look at Err and not one for each step.
type Builder struct {
	// Origin is given to every instruction that is added.
	Origin Origin
	// General is set for a module that is to stand for other shapes too. It keeps the slices and pads that change nothing at these,
	// and leaves it to the passes to find out whether a check of many elements is sure to pass.
	General bool

	block *Block
	err   error
	// These are the memory of a builder that is used again and again.
	values basics.Slab[Value]
	lists  basics.Slab[*Value]
	// emitted is how much room the next main block is given.
	emitted int
}

// NewBuilder returns a builder with an empty main block.
func NewBuilder() *Builder { return &Builder{block: &Block{}} }

// Reset empties the builder, and lets it reuse the memory of the values that it makes from now on. All that it has made since the last Reset must be out of use.
func (b *Builder) Reset() {
	b.values.Reset()
	b.lists.Reset()
	*b = Builder{General: b.General, block: &Block{Values: b.lists.Take(b.emitted)[:0]}, values: b.values, lists: b.lists}
}

// newValue returns a value of an op, which is otherwise empty.
func (b *Builder) newValue(op Op) *Value {
	v := b.values.New()
	v.Op = op
	return v
}

// List returns n nil values, in memory that lasts until the next Reset.
func (b *Builder) List(n int) []*Value { return b.lists.Take(n) }

// Err returns the first error that the builder met.
func (b *Builder) Err() error { return b.err }

// Fail records an error, unless there is one already.
func (b *Builder) Fail(err error) {
	if b.err == nil {
		b.err = err
	}
}

// Finish returns the main block as a module with the given results.
func (b *Builder) Finish(results ...*Value) (*Module, error) {
	if b.err != nil {
		return nil, b.err
	}
	b.block.Results = results
	return &Module{Main: b.block, Steady: make([]bool, len(b.block.Params))}, nil
}

// Emit checks an instruction, gives it its type and appends it to the current block.
// An instruction that has no Origin gets the builder's.
func (b *Builder) Emit(v *Value) *Value {
	v.builder, v.folded, v.isTried = b, nil, false
	if v.Origin.Node == "" {
		v.Origin = b.Origin
	}
	if b.err == nil {
		b.err = Infer(v)
	}
	if b.err != nil {
		placeholder := &Value{Op: Parameter, Type: Type{DType: tensor.Float32}, builder: b}
		if len(v.Operands) > 0 && !v.Operands[0].Op.IsTuple() {
			placeholder.Type = v.Operands[0].Type
		}
		return placeholder
	}
	b.block.Values, b.emitted = append(b.block.Values, v), b.emitted+1
	return v
}

// emitTuple emits an instruction of a tuple op and picks out its count results.
func (b *Builder) emitTuple(v *Value, count int) []*Value {
	tuple := b.Emit(v)
	results := make([]*Value, count)
	for i := range results {
		results[i] = b.Emit(&Value{Op: Result, Operands: []*Value{tuple}, Attrs: Attrs{Index: i}})
	}
	return results
}

// Builder returns the builder that made v.
func (v *Value) Builder() *Builder { return v.builder }

// Parameter adds a parameter to the current block.
func (b *Builder) Parameter(t Type) *Value {
	v := b.newValue(Parameter)
	v.Type, v.Origin, v.builder = t, b.Origin, b
	b.Fail(Infer(v))
	b.block.Params = append(b.block.Params, v)
	return v
}

// Region builds a block of its own, with parameters of the given types, for While, Case or Fusion.
func (b *Builder) Region(params []Type, build func(params []*Value) []*Value) *Block {
	outer, region := b.block, &Block{}
	b.block = region
	defer func() { b.block = outer }()
	for _, t := range params {
		b.Parameter(t)
	}
	region.Results = build(region.Params)
	return region
}

// Extend builds more instructions at the end of a region, and replaces its results.
func (b *Builder) Extend(region *Block, build func() []*Value) {
	outer := b.block
	b.block = region
	defer func() { b.block = outer }()
	region.Results = build()
}

// While runs body on the carried values for as long as condition holds, and returns their last values.
func (b *Builder) While(initial []*Value, condition, body *Block) []*Value {
	return b.emitTuple(&Value{Op: While, Operands: initial, Regions: []*Block{condition, body}}, len(initial))
}

// Case returns the results of the branch that index selects.
func (b *Builder) Case(index *Value, branches ...*Block) []*Value {
	return b.emitTuple(&Value{Op: Case, Operands: []*Value{index}, Regions: branches}, len(branches[0].Results))
}

// Check fails the call unless every element of ok is true. Each "{}" in message shows one of details.
func (b *Builder) Check(ok *Value, message string, details ...*Value) {
	const few = 8
	all := ok.Reduce(And, Axes(ok.Rank())...)
	if !b.General || ok.Size() <= few {
		if known, isKnown := all.Fold(); isKnown && tensor.Data[bool](known)[0] {
			return
		}
	}
	all.emit(Check, nil, Attrs{Text: message}, details...)
}

// HostCompute sends args on a channel and returns the host's answer.
func (b *Builder) HostCompute(channel int, args []*Value, results []Type) []*Value {
	return b.emitTuple(&Value{Op: HostCompute, Operands: args, Types: results, Attrs: Attrs{Index: channel}}, len(results))
}

// Fusion runs a region on operands as one kernel of the given kind.
func (b *Builder) Fusion(kind string, region *Block, operands ...*Value) []*Value {
	return b.emitTuple(&Value{Op: Fusion, Operands: operands, Regions: []*Block{region}, Attrs: Attrs{Text: kind}}, len(region.Results))
}

// Constant returns a value that holds a tensor.
func (b *Builder) Constant(literal *tensor.Tensor) *Value {
	v := b.newValue(Constant)
	v.Literal = literal
	return b.Emit(v)
}

// Scalar returns a number or a bool of the given type.
func (b *Builder) Scalar(dtype tensor.DType, value float64) *Value {
	return b.Constant(tensor.FromFloat64s(dtype, nil, []float64{value}))
}

// Int returns a scalar of the given type, exact over the whole range of int64.
func (b *Builder) Int(dtype tensor.DType, value int) *Value {
	return b.Constant(tensor.FromInts(dtype, nil, []int{value}))
}

// Ints returns a vector of the given type.
func (b *Builder) Ints(dtype tensor.DType, values []int) *Value {
	return b.Constant(tensor.FromInts(dtype, tensor.Shape{len(values)}, values))
}

// Zeros returns zeros, false or empty strings.
func (b *Builder) Zeros(dtype tensor.DType, shape tensor.Shape) *Value {
	return b.Constant(tensor.New(dtype, nil)).BroadcastTo(shape)
}

// Iota returns a tensor in which each element is its index along axis.
func (b *Builder) Iota(dtype tensor.DType, shape tensor.Shape, axis int) *Value {
	if dtype.IsFloat8() {
		return b.Iota(tensor.Float32, shape, axis).Convert(dtype)
	}
	return b.Emit(&Value{Op: Iota, Type: Type{dtype, shape}, Attrs: Attrs{Axis: axis}})
}

// Blank returns a tensor whose elements do not matter.
func (b *Builder) Blank(t Type) *Value { return b.Emit(&Value{Op: Blank, Type: t}) }

// Identity returns the scalar that a combiner leaves every value unchanged with: for Maximum, minus
// infinity or the lowest integer.
func Identity(combiner Op, dtype tensor.DType) *tensor.Tensor {
	var identity int64
	switch combiner {
	case Multiply:
		identity = 1
	case And:
		identity = -1
	case Maximum, Minimum:
		sign := 1
		if combiner == Maximum {
			sign = -1
		}
		if dtype.IsFloat() {
			return tensor.FromFloat64s(dtype, nil, []float64{math.Inf(sign)})
		}
		if dtype.IsSigned() {
			identity = -1 << (8*dtype.Size() - 1)
		}
		if combiner == Minimum {
			identity = ^identity
		}
	}
	return tensor.FromInts(dtype, nil, []int64{identity})
}

// Axes returns 0 up to rank.
func Axes(rank int) []int {
	axes := make([]int, rank)
	for i := range axes {
		axes[i] = i
	}
	return axes
}
