package bounded

import (
	"math/bits"
	"slices"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/compiler/cost"
	"github.com/trestle-ml/trestle/internal/compiler/rewrite"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// roundings lists the ways to make a bound of a size, from the one that leaves most room to the one that wastes least.
// The first two lie past the size, so that sizes which grow side by side, one a step ahead, do not outgrow a program each.
var roundings = []func(size int) int{
	func(size int) int { return max(16, 1<<basics.RoundUp(bits.Len(uint(size)), 2)) },
	func(size int) int { return 1 << bits.Len(uint(size)) },
	Bucket,
}

// Bucket returns the tightest bound that a size is given. There are four for each doubling.
func Bucket(size int) int { return basics.RoundUp(size, 1<<max(0, bits.Len(uint(size-1))-3)) }

// Pad returns the padded form of a sample's module, with its prelude. The error is Unsupported if it has none.
func Pad(s *Sample, r *Request) (padded *hlo.Module, t *Template, err error) {
	defer status.Recover(&err)
	terms, variables, ok := r.read(s)
	if !ok {
		return nil, nil, status.Errorf(status.Unsupported, "the request for a padded program was made of another module")
	}
	for _, round := range roundings {
		p := &padder{
			Builder: hlo.NewBuilder(), sample: s, terms: terms, variables: variables, round: round, template: new(Template),
			values: map[*hlo.Value]*hlo.Value{}, layouts: map[Term]Layout{}, masks: map[*hlo.Value]mask{}, depths: map[*hlo.Value]int{},
		}
		if padded, err = p.pad(r.Literals); err == nil {
			if t, p.template.Work = p.template, cost.Time(padded.Main.Values...)+copying(p.template, padded); t.Work <= s.Work+r.Spare {
				break
			}
		}
	}
	return padded, t, err
}

// read returns the term of each number of a sample and its prelude, and the value of each variable.
func (r *Request) read(s *Sample) (terms []Term, variables []int, ok bool) {
	if r.Sample != s.digest() || len(r.Variables) != len(s.numbers) {
		return nil, nil, false
	}
	terms = NewPattern(&s.prelude.Sample).terms
	for i, n := range s.numbers {
		term := Term{Variable: r.Variables[i]}
		if term.Variable == len(variables)+1 {
			variables = append(variables, n)
		} else if term.Variable == 0 {
			term.Fixed = n
		}
		if term.Variable < 0 || term.Variable > len(variables) || term.of(variables) != n {
			return nil, nil, false
		}
		terms = append(terms, term)
	}
	return terms, variables, true
}

// padder builds a padded module. Every dimension of one variable has the same layout, so an op never has to reconcile its
// operands. Padding may hold anything, NaN included, until it is masked.
type padder struct {
	*hlo.Builder
	sample    *Sample
	terms     []Term
	variables []int
	round     func(size int) int
	template  *Template

	// values maps the sample's values to their padded forms, and depths tells how many regions lie around each.
	values  map[*hlo.Value]*hlo.Value
	depths  map[*hlo.Value]int
	depth   int
	layouts map[Term]Layout
	masks   map[*hlo.Value]mask
	// inputs has the layouts of the parameters' dimensions that vary.
	inputs   []Factor
	literals map[int]*hlo.Value
	sizes    *hlo.Value
	checks   int
	assumes  bool
}

func (p *padder) pad(literals []int) (*hlo.Module, error) {
	m := p.sample.module
	for _, param := range m.Main.Params {
		p.Origin = param.Origin
		p.values[param], p.template.Params = p.Parameter(p.typeOf(param)), append(p.template.Params, p.shapeOf(param))
	}
	p.inputs, p.literals = slices.Clone(p.template.Limits), map[int]*hlo.Value{}
	p.sizes = p.Parameter(hlo.Type{DType: tensor.Int64, Shape: tensor.Shape{len(p.variables)}})
	p.template.Literals = make([]Shape, len(literals))
	// A literal's layout may follow from the instructions before it, so these get their types when they are reached.
	for i, literal := range literals {
		param := p.Parameter(hlo.Type{DType: tensor.Bool})
		param.Index, p.literals[len(p.sample.prelude.literals)+literal] = i, param
	}
	p.block(p.sample.prelude.module.Main)
	padded, err := p.Finish(p.block(m.Main)...)
	if err != nil {
		return nil, err
	}
	if p.assumes && len(p.template.Exchanges) > 0 {
		return nil, status.Errorf(status.Unsupported, "a padded program may have to be given up, and its host work cannot run twice")
	}
	params := padded.Main.Params
	padded.Main.Params = slices.Concat(params[:len(m.Steady)], params[len(m.Steady)+1:], []*hlo.Value{p.sizes})
	copy(padded.Steady, m.Steady)
	padded.Updates, p.template.Results = m.Updates, basics.Map(m.Main.Results, p.shapeOf)
	if !p.template.Admits(&Sizes{Variables: p.variables}) {
		return nil, status.Errorf(status.Internal, "a padded program does not admit the sizes that it was made for")
	}
	return padded, nil
}

func (p *padder) block(b *hlo.Block) []*hlo.Value {
	for _, v := range b.Values {
		if p.Origin = v.Origin; p.Err() == nil {
			p.values[v], p.depths[v] = p.instruction(v), p.depth
		}
	}
	if p.Err() != nil {
		return nil
	}
	return p.all(b.Results)
}

func (p *padder) all(values []*hlo.Value) []*hlo.Value {
	return basics.Map(values, func(v *hlo.Value) *hlo.Value { return p.values[v] })
}

func (p *padder) region(b *hlo.Block) *hlo.Block {
	p.depth++
	defer func() { p.depth-- }()
	return p.Region(basics.Map(b.Params, p.typeOf), func(params []*hlo.Value) []*hlo.Value {
		for i, param := range b.Params {
			p.values[param], p.depths[param] = params[i], p.depth
		}
		return p.block(b)
	})
}

// refuse ends the padding of a module.
func (p *padder) refuse(v *hlo.Value, reason string) *hlo.Value {
	p.Fail(status.Errorf(status.Unsupported, "%v cannot be padded, as %s", v.Op, reason).At(v.Origin.Node, v.Origin.Op, v.Origin.Function))
	return p.Blank(v.Type)
}

// numbers returns the terms of a value's numbers: its dimensions, and after those its offsets.
func (p *padder) numbers(v *hlo.Value) []Term { return p.terms[p.sample.placeOf(v).numbers:] }

func (p *padder) dims(v *hlo.Value) []Term { return p.numbers(v)[:v.Rank()] }

func (p *padder) isOpen(v *hlo.Value) bool { return slices.ContainsFunc(p.dims(v), Term.isOpen) }

func (p *padder) shapeOf(v *hlo.Value) Shape { return basics.Map(p.dims(v), p.layout) }

func (p *padder) typeOf(v *hlo.Value) hlo.Type {
	if v.DType.Size() == 0 && p.isOpen(v) {
		p.refuse(v, "its elements are not numbers")
	}
	return hlo.Type{DType: v.DType, Shape: p.shapeOf(v).bounds()}
}

// resultDims returns the dimensions of each result of a tuple.
func (p *padder) resultDims(v *hlo.Value) (dims [][]Term) {
	numbers := p.numbers(v)
	for _, t := range v.Types {
		dims, numbers = append(dims, numbers[:t.Rank()]), numbers[t.Rank():]
	}
	return dims
}

// copied emits v with other operands, and with the padded shape if it is one that the operands do not decide.
func (p *padder) copied(v *hlo.Value, operands ...*hlo.Value) *hlo.Value {
	twin := rewrite.WithOperands(v, operands...)
	if twin.Regions = basics.Map(v.Regions, p.region); !v.Op.IsTuple() {
		twin.Type = p.typeOf(v)
	}
	return p.Emit(twin)
}

func (p *padder) instruction(v *hlo.Value) *hlo.Value {
	switch {
	case v.Op.IsElementwise():
		return p.copied(v, p.all(v.Operands)...)
	case !v.Op.IsTuple() && v.Size() == 0 && v.DType.Size() > 0:
		return p.Constant(tensor.New(v.DType, p.typeOf(v).Shape))
	}
	switch v.Op {
	case hlo.BitcastConvert, hlo.BroadcastInDim, hlo.Transpose, hlo.Blank, hlo.While, hlo.Case:
		return p.copied(v, p.all(v.Operands)...)
	case hlo.Result:
		return p.result(v)
	case hlo.Constant:
		return p.constant(v)
	case hlo.Check:
		return p.check(v)
	case hlo.HostCompute:
		return p.hostCompute(v)
	}
	if rule := rules[v.Op]; rule != nil {
		return rule(p, v)
	}
	return p.refuse(v, "there is no rule for it")
}

// rules pads the ops in which an element's position matters.
var rules map[hlo.Op]func(*padder, *hlo.Value) *hlo.Value

// The table is filled here because the rules refer back to it.
func init() {
	rules = map[hlo.Op]func(*padder, *hlo.Value) *hlo.Value{
		hlo.Iota: (*padder).iota, hlo.Reshape: (*padder).reshape, hlo.Reverse: (*padder).reverse, hlo.Slice: (*padder).slice,
		hlo.Pad: (*padder).surround, hlo.Concatenate: (*padder).concatenate, hlo.DynamicSlice: (*padder).dynamicSlice,
		hlo.DynamicUpdateSlice: (*padder).dynamicUpdateSlice, hlo.Gather: (*padder).gather, hlo.Scatter: (*padder).scatter,
		hlo.Reduce: (*padder).reduce, hlo.ReduceWindow: (*padder).reduceWindow, hlo.Scan: (*padder).scan, hlo.Sort: (*padder).sort,
		hlo.DotGeneral: (*padder).dot, hlo.Convolution: (*padder).convolution,
	}
}

func (p *padder) result(v *hlo.Value) *hlo.Value {
	tuple := p.values[v.Operands[0]]
	result := p.Emit(rewrite.WithOperands(v, tuple))
	if last := v.Rank() - 1; tuple.Op == hlo.Sort {
		return p.spread(result, last, p.dims(v)[last])
	}
	return result
}

func (p *padder) constant(v *hlo.Value) *hlo.Value {
	if isNumber(v) && p.numbers(v)[v.Rank()].isOpen() {
		return p.number(p.numbers(v)[v.Rank()], v.DType).Reshape(v.Shape...)
	}
	param := p.literals[int(p.sample.placeOf(v).literal)]
	if isNumber(v) || v.DType == tensor.String || param == nil {
		return p.copied(v)
	}
	p.template.Literals[param.Index] = p.shapeOf(v)
	param.Type, param.Index = p.typeOf(v), 0
	return param
}

func (p *padder) hostCompute(v *hlo.Value) *hlo.Value {
	if slices.ContainsFunc(p.template.Exchanges, func(e Exchange) bool { return e.Channel == v.Index }) {
		return p.refuse(v, "its channel is used twice")
	}
	exchange, twin := Exchange{Channel: v.Index, Sent: basics.Map(v.Operands, p.shapeOf)}, rewrite.WithOperands(v, p.all(v.Operands)...)
	twin.Types = nil
	for i, dims := range p.resultDims(v) {
		exchange.Received = append(exchange.Received, basics.Map(dims, p.layout))
		twin.Types = append(twin.Types, hlo.Type{DType: v.Types[i].DType, Shape: exchange.Received[i].bounds()})
	}
	p.template.Exchanges = append(p.template.Exchanges, exchange)
	return p.Emit(twin)
}

// copying is the time to pad a program's arguments and crop its results.
func copying(t *Template, m *hlo.Module) (total float64) {
	const copiedBytesPerNanosecond = 10
	values := slices.Concat(m.Main.Params[:len(t.Params)], m.Main.Results)
	for i, shape := range slices.Concat(t.Params, t.Results) {
		if slices.ContainsFunc(shape, Layout.isOpen) {
			total += float64(values[i].Bytes()) / copiedBytesPerNanosecond
		}
	}
	return total
}
