package lower

import (
	"context"
	"errors"
	"slices"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/ops"
	"github.com/trestle-ml/trestle/internal/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// translator walks a fragment's steps in order and has each op build its primitives.
type translator struct {
	ctx      context.Context
	b        *hlo.Builder
	fragment *graph.Fragment
	values   []op.Operand
	slots    []*slot
	byName   map[string]*slot
	// scalar is set if the program is for a device without vector code.
	scalar bool
	// nodes has any steps that have been bound beforehand.
	nodes map[*graph.Step]*op.Node
	// weights has the parameters of an earlier translation, if this one is to share those that are steady.
	weights []*hlo.Value
	*scratch
}

// scratch is the memory of a translation, which a Sampler uses again.
type scratch struct {
	op.Workspace
	scopes basics.Slab[stepScope]
}

func (s *scratch) resetScratch() {
	s.Reset()
	s.scopes.Reset()
}

// slot follows a variable through the fragment, or some state of an op's own.
type slot struct {
	name  string
	value *hlo.Value
}

func (s *slot) Name() string             { return s.name }
func (s *slot) Get() (*hlo.Value, error) { return s.value, nil }
func (s *slot) Set(value *hlo.Value)     { s.value = value }

func newTranslator(ctx context.Context, b *hlo.Builder, fragment *graph.Fragment) *translator {
	return &translator{ctx: ctx, b: b, fragment: fragment, values: make([]op.Operand, len(fragment.Types)), byName: map[string]*slot{}, scratch: new(scratch)}
}

// orRefusal takes what module returns, and gives an Outcome with a refusal if smaller fragments should take this one's place.
func (t *translator) orRefusal(module *hlo.Module, outcome *Outcome, err error) (*hlo.Module, *Outcome, error) {
	refusal, refused := errors.AsType[*op.Refusal](err)
	if !refused && t.ctx.Err() == nil {
		refusal = beforeFailure(t.fragment, module, err)
	}
	if refusal != nil {
		return nil, &Outcome{Refusal: refusal}, nil //nolint:nilerr // the smaller fragments meet the failure again
	}
	return module, outcome, err
}

// module translates the fragment's body, or the steps that are left of it.
func (t *translator) module(spec *graph.Spec, body *graph.Region) (*hlo.Module, *Outcome, error) {
	params, steady, err := t.parameters(spec)
	if err != nil {
		return nil, nil, err
	}
	initial := t.variables()
	if err := t.steps(body); err != nil {
		return nil, nil, err
	}
	results, err := t.results()
	if err != nil {
		return nil, nil, err
	}
	outcome, param := &Outcome{}, len(spec.Params)-1
	var updates []hlo.Update
	for i, value := range t.variables()[:len(initial)] {
		if initial[i] != nil {
			param++
		}
		switch value {
		case initial[i]:
		case nil:
			outcome.Cleared = append(outcome.Cleared, i)
		default:
			if initial[i] != nil && !steady[param] && initial[i].Equal(value.Type) {
				updates = append(updates, hlo.Update{Param: param, Result: len(results)})
			}
			outcome.Written, results = append(outcome.Written, i), append(results, value)
		}
	}
	module, err := t.b.Finish(results...)
	if err != nil {
		return nil, nil, err
	}
	module.Main.Params, module.Steady, module.Updates = params, steady, updates
	return module, outcome, nil
}

// parameters declares the program's parameters, and says which are steady.
func (t *translator) parameters(spec *graph.Spec) (params []*hlo.Value, steady []bool, err error) {
	fragment, count := t.fragment, len(spec.Params)+len(spec.Variables)
	if len(spec.Params) != len(fragment.Body.Params) || len(fragment.Roles) != len(spec.Params) || len(spec.Variables) != len(fragment.Variables) {
		return nil, nil, status.Invalidf("the shapes given do not match the fragment's inputs")
	}
	params, steady = t.b.List(count)[:0], make([]bool, 0, count)
	declare := func(given hlo.Type, isSteady bool) (param *hlo.Value) {
		if isSteady && len(t.weights) > 0 {
			param = t.weights[len(params)]
		} else {
			param = t.b.Parameter(given)
		}
		params, steady = append(params, param), append(steady, isSteady)
		return param
	}
	for i, arg := range spec.Params {
		number, given, role := fragment.Body.Params[i], hlo.Type{DType: arg.DType, Shape: arg.Shape}, fragment.Roles[i]
		if arg.DType != fragment.Types[number] || arg.Value != nil && !hlo.TypeOf(arg.Value).Equal(given) {
			return nil, nil, status.Invalidf("input %d of the fragment must be %v, got %v", i, fragment.Types[number], given)
		}
		if role == graph.Opaque {
			t.values[number].Object = &opaque{given, declare(Ticket, false)}
			continue
		}
		if t.values[number].Value = declare(given, role == graph.Steady); arg.Value != nil {
			t.values[number].Value = t.b.Constant(arg.Value)
		}
	}
	t.slots = t.slots[:min(len(t.slots), len(fragment.Variables))]
	for i, variable := range fragment.Variables {
		if i == len(t.slots) {
			t.slots = append(t.slots, &slot{name: variable.Name})
			t.byName[variable.Name] = t.slots[i]
		}
		t.slots[i].value = nil
		if arg := spec.Variables[i]; arg.DType != tensor.Invalid {
			t.slots[i].value = declare(hlo.Type{DType: arg.DType, Shape: arg.Shape}, variable.Steady)
		}
	}
	return params, steady, t.b.Err()
}

func (t *translator) results() ([]*hlo.Value, error) {
	var results []*hlo.Value
	for _, number := range t.fragment.Body.Results {
		operand := t.values[number]
		if held, isOpaque := operand.Object.(*opaque); isOpaque {
			operand.Value = held.ticket
		}
		if operand.Value == nil || operand.Value.DType.Size() == 0 {
			producer := slices.IndexFunc(t.fragment.Body.Steps, func(s graph.Step) bool { return slices.Contains(s.Out, number) })
			return nil, &op.Refusal{Node: t.fragment.Body.Steps[producer].Name, Reason: "an output that is not a plain tensor leaves its fragment", Always: true}
		}
		results = append(results, operand.Value)
	}
	return results, nil
}

// variables returns the current value of each variable.
func (t *translator) variables() []*hlo.Value {
	values := make([]*hlo.Value, len(t.slots))
	for i, s := range t.slots {
		values[i] = s.value
	}
	return values
}

func (t *translator) lookUp(numbers []graph.Value) []op.Operand {
	operands := t.Operands(len(numbers))
	for i, number := range numbers {
		operands[i] = t.values[number]
	}
	return operands
}

func (t *translator) define(numbers []graph.Value, operands []op.Operand) {
	for i, number := range numbers {
		t.values[number] = operands[i]
	}
}

func (t *translator) region(r *graph.Region, args []op.Operand) ([]op.Operand, error) {
	t.define(r.Params, args)
	defer func(outer hlo.Origin) { t.b.Origin = outer }(t.b.Origin)
	if err := t.steps(r); err != nil {
		return nil, err
	}
	return t.lookUp(r.Results), nil
}

func (t *translator) steps(r *graph.Region) error {
	for i := range r.Steps {
		if err := t.ctx.Err(); err != nil {
			return status.From(err)
		}
		step := &r.Steps[i]
		t.b.Origin = hlo.Origin{Node: step.Name, Op: step.Op, Function: step.Function}
		outputs, err := t.step(step, t.lookUp(step.In))
		if err == nil {
			err = t.b.Err()
		}
		if _, refused := errors.AsType[*op.Refusal](err); refused {
			return err
		} else if err != nil {
			return status.From(err).At(step.Name, step.Op, step.Function)
		}
		t.define(step.Out, outputs)
	}
	return nil
}

func (t *translator) step(step *graph.Step, in []op.Operand) (outputs []op.Operand, err error) {
	switch step.Op {
	case graph.Const:
		value, err := t.constant(step.Attrs.Constant("value"))
		return append(t.Operands(1)[:0], op.Operand{Value: value}), err
	case graph.HostCompute:
		return t.hostCompute(step, in)
	case graph.While:
		outputs, err = t.loop(step, in)
		return outputs, t.refuseControl(step, err)
	case graph.If, graph.Case:
		outputs, err = t.branch(step, in[0])
		return outputs, t.refuseControl(step, err)
	}
	node := t.nodes[step]
	if node == nil {
		if node, err = Bind(step); err != nil {
			return nil, err
		}
	}
	if node.Op.Lower == nil && !node.Op.Has(op.Forwards) {
		return nil, &op.Refusal{Node: step.Name, Reason: "the op has only a host kernel", Always: true}
	}
	if t.scalar && node.Op.Has(op.NeedsVectors) {
		return nil, &op.Refusal{Node: step.Name, Reason: "its host kernel is faster than Go loops are", Always: true}
	}
	scope := t.scopes.New()
	*scope = stepScope{t, step}
	out, err := node.Lower(t.b, &t.Workspace, scope, in)
	// A lowering relies on the clusterer's check of types, which a forged fragment has not been through.
	for i := 0; status.CodeOf(err) == status.Internal && i < len(in); i++ {
		if given := in[i].Value; given != nil && given.DType != node.InTypes[i] {
			err = status.Invalidf("input %d must be %v, got %v", i, node.InTypes[i], given.DType)
		}
	}
	return out, err
}

// Bind returns a step's op with its attributes.
func Bind(step *graph.Step) (*op.Node, error) {
	definition, err := ops.Of(step)
	if err != nil {
		return nil, err
	}
	node, err := definition.Bind(step.Name, step.Attrs)
	if err == nil && (len(node.InTypes) != len(step.In) || len(node.OutTypes) != len(step.Out)) {
		return nil, status.Invalidf("the step has %d inputs and %d outputs, which the op does not", len(step.In), len(step.Out))
	}
	return node, err
}

func (t *translator) constant(constant graph.Constant) (*hlo.Value, error) {
	if err := constant.Check(); err != nil {
		return nil, err
	}
	if constant.Weight != nil {
		// Only a host region holds its own weights, and only their shapes are asked for.
		return t.b.Parameter(hlo.Type{DType: constant.DType, Shape: constant.Shape}), nil
	}
	if constant.Value.Len() == 1 && constant.Shape.Size() > 1 {
		return t.b.Constant(constant.Value.View(0, nil)).BroadcastTo(constant.Shape), nil
	}
	value, err := constant.Load(t.ctx, nil)
	if err != nil {
		return nil, err
	}
	return t.b.Constant(value), nil
}

func (t *translator) inline(region *graph.Region, args []*hlo.Value) ([]*hlo.Value, error) {
	if len(args) != len(region.Params) {
		return nil, status.Invalidf("the function takes %d tensors, not %d", len(region.Params), len(args))
	}
	operands := make([]op.Operand, len(args))
	for i, arg := range args {
		operands[i].Value = arg
	}
	outputs, err := t.region(region, operands)
	results := make([]*hlo.Value, len(outputs))
	for i, output := range outputs {
		if results[i] = output.Value; output.Value == nil {
			return nil, status.Invalidf("the function must return plain tensors")
		}
	}
	return results, err
}

// stepScope is what one step's lowering may ask of the fragment.
type stepScope struct {
	*translator
	step *graph.Step
}

func (s *stepScope) Variable(name string) (op.Slot, error) {
	if found := s.byName[name]; found != nil {
		return found, nil
	}
	return nil, status.Invalidf("the fragment does not list variable %q", name)
}

func (s *stepScope) Local(name string, value *hlo.Value) op.Slot {
	s.slots = append(s.slots, &slot{name, value})
	return s.slots[len(s.slots)-1]
}

func (s *stepScope) Inline(_ *hlo.Builder, function int, args []*hlo.Value) ([]*hlo.Value, error) {
	if function >= len(s.step.Regions) {
		return nil, status.Invalidf("a function attribute is empty")
	}
	results, err := s.inline(&s.step.Regions[function], args)
	if refusal := (*op.Refusal)(nil); errors.As(err, &refusal) {
		err = &op.Refusal{Node: s.step.Name, Reason: refusal.Error(), Always: refusal.Always}
	}
	return results, err
}
