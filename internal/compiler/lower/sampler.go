package lower

import (
	"context"
	"sync"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/compiler/bounded"
	"github.com/trestle-ml/trestle/internal/compiler/passes"
	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
)

// Sampler translates one fragment for many shapes, so that an executor can tell which padded program suits each.
// It is safe for concurrent use.
type Sampler struct {
	fragment *graph.Fragment
	scalar   bool
	// steady has the steps that depend on weights and constants alone, which are translated once, and varying the others.
	steady, varying graph.Region
	nodes           map[*graph.Step]*op.Node
	// idle holds workspaces, since collecting a module's garbage would cost as much again as making it.
	idle sync.Pool
}

// workspace has translated the steady steps for some spec.
type workspace struct {
	*translator
	spec    *graph.Spec
	prelude *bounded.Prelude
	sample  bounded.Sample
}

// NewSampler returns the sampler of a fragment that has been verified.
func NewSampler(fragment *graph.Fragment, target passes.Target) *Sampler {
	s := &Sampler{fragment: fragment, scalar: target.Scalar, nodes: map[*graph.Step]*op.Node{}}
	s.steady.Steps, s.varying.Steps = splitSteady(fragment)
	s.varying.Walk(func(step *graph.Step) {
		s.nodes[step], _ = Bind(step) // a translation that reaches the step reports the error
	})
	return s
}

// splitSteady sets apart the steps whose translation no input's shape can change, unless that of a weight does.
func splitSteady(fragment *graph.Fragment) (steady, varying []graph.Step) {
	steps := fragment.Body.Steps
	steadyValues, steadySteps, steadyVariables := make([]bool, len(fragment.Types)), make([]bool, len(steps)), map[string]bool{}
	for i, number := range fragment.Body.Params {
		steadyValues[number] = i < len(fragment.Roles) && fragment.Roles[i] == graph.Steady
	}
	for _, variable := range fragment.Variables {
		steadyVariables[variable.Name] = variable.Steady
	}
	isPure := func(step *graph.Step) bool {
		node, err := Bind(step)
		return err == nil && !node.Op.Does(^op.Reads) && !node.Op.Has(op.Lists) && (!node.Op.Has(op.Handle) || steadyVariables[node.ResourceName()])
	}
	for i, step := range steps {
		steadySteps[i] = len(step.Regions) == 0 && basics.Every(step.In, func(number graph.Value) bool { return steadyValues[number] }) &&
			basics.Every(step.After, func(earlier int32) bool { return steadySteps[earlier] }) && (step.Op == graph.Const || isPure(&step))
		if !steadySteps[i] {
			varying = append(varying, step)
			continue
		}
		steady = append(steady, step)
		for _, number := range step.Out {
			steadyValues[number] = true
		}
	}
	return steady, varying
}

// Sample calls use with a sample, which it must not keep, and an Outcome that has no Program. There is no sample if that has a refusal.
func (s *Sampler) Sample(ctx context.Context, spec *graph.Spec, use func(*bounded.Sample, *Outcome) error) (err error) {
	defer status.Recover(&err)
	var module *hlo.Module
	var outcome *Outcome
	w, _ := s.idle.Get().(*workspace)
	if w == nil || !s.haveSameWeights(w.spec, spec) {
		w = &workspace{translator: newTranslator(ctx, hlo.NewBuilder(), s.fragment), spec: typesOf(spec)}
		w.scalar, w.nodes = s.scalar, s.nodes
		err = w.translateSteady(&s.steady)
	}
	if err == nil {
		defer s.idle.Put(w)
		w.ctx = ctx
		w.b.Reset()
		w.resetScratch()
		module, outcome, err = w.module(spec, &s.varying)
	}
	switch module, outcome, err = w.orRefusal(module, outcome, err); {
	case err != nil:
		return err
	case module == nil:
		return use(nil, outcome)
	}
	w.sample.Read(module, w.prelude)
	return use(&w.sample, outcome)
}

// typesOf leaves out of a spec the values, which would become constants.
func typesOf(spec *graph.Spec) *graph.Spec {
	typeOf := func(arg graph.ArgSpec) graph.ArgSpec {
		return graph.ArgSpec{DType: arg.DType, Shape: arg.Shape.Clone()}
	}
	return &graph.Spec{Params: basics.Map(spec.Params, typeOf), Variables: basics.Map(spec.Variables, typeOf)}
}

// haveSameWeights reports whether two specs have the same parameters, and give the steady ones the same types.
func (s *Sampler) haveSameWeights(a, b *graph.Spec) bool {
	agree := func(x, y graph.ArgSpec, isSteady bool) bool {
		return x.DType == y.DType && (!isSteady || x.Shape.Equal(y.Shape))
	}
	for i, role := range s.fragment.Roles {
		if !agree(a.Params[i], b.Params[i], role == graph.Steady) {
			return false
		}
	}
	for i, variable := range s.fragment.Variables {
		if !agree(a.Variables[i], b.Variables[i], variable.Steady) {
			return false
		}
	}
	return true
}

// translateSteady makes the prelude, in memory that no later translation reuses.
func (w *workspace) translateSteady(steps *graph.Region) error {
	params, steady, err := w.parameters(w.spec)
	if err == nil {
		err = w.steps(steps)
	}
	if err != nil {
		return err
	}
	module, err := w.b.Finish()
	if err != nil {
		return err
	}
	module.Steady = steady
	w.prelude, w.weights = bounded.NewPrelude(module), params
	*w.b, w.scratch = *hlo.NewBuilder(), new(scratch)
	w.b.General = true
	return nil
}
