// Package passes turns a module into a program: it simplifies and schedules it, and between the two runs the passes
// that a back end supplies for its target.
//
// A pass is a plain function that changes a program in place. Passes that are not required only make
// the program faster, and each accepts any valid module, tidy or not.
package passes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/trestle-ml/trestle/internal/base/span"
	"github.com/trestle-ml/trestle/internal/compiler/precision"
	"github.com/trestle-ml/trestle/internal/compiler/rewrite"
	"github.com/trestle-ml/trestle/internal/compiler/schedule"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Target is what a back end tells the compiler of one kind of device.
type Target struct {
	// Name goes into each program, so that a device can tell its own.
	Name string
	// Early passes run before the shared simplifications, and Late ones between those and the schedule.
	Early, Late []Pass
	// Gains says which precisions make it faster.
	Gains precision.Gains
	// Shortcut, if set, returns the share of the time of plain sums that the device's best method takes for a product.
	// steady says whether the second operand is.
	Shortcut func(product *hlo.Value, steady bool) float64
	// Scalar is set if the device has no vector code, so that a host kernel may beat an op's lowering.
	Scalar bool
}

// Family returns a target's name without the features that follow a plus sign. Results name their kernels so.
// A plug-in's name stays whole, as its one feature changes the results.
func Family(target string) string {
	if strings.HasPrefix(target, hlo.PJRT) {
		return target
	}
	family, _, _ := strings.Cut(target, "+")
	return family
}

// NoGain returns the notice that a target's Gains lack a precision.
func NoGain(target string, wanted tensor.DType) string {
	return fmt.Sprintf("the %s kernels gain nothing from %v, so they keep float32", target, wanted)
}

// Targets finds a target by its name. A service is given one, so that it links no back end itself.
type Targets func(name string) (Target, error)

// Options says how to compile a module.
type Options struct {
	Target    Target
	Precision precision.Choice
	// Dump, if set, sees the module after each pass. It must not keep or change it.
	Dump func(pass string, m *hlo.Module)
	// RequiredOnly leaves out every pass that a program can run without.
	RequiredOnly bool
}

// Pass is one row of a pipeline.
type Pass struct {
	Name string
	Run  func(*hlo.Program) error
	// Required marks a pass without which a device cannot run the program.
	Required bool
	// Loops marks a pass that has nothing to do in a module without a While.
	Loops bool
}

// Pipeline lists a target's passes, and the shared ones, in the order in which they run.
func (t Target) Pipeline() []Pass { return t.pipeline(precision.Choice{}) }

func (t Target) pipeline(choice precision.Choice) []Pass {
	if t.Gains[choice.DType] != nil {
		narrow := func(p *hlo.Program) error { return cmp.Or(precision.Narrow(p.Module, choice, t.Gains), Simplify(p)) }
		t.Late = slices.Concat([]Pass{{Name: "narrow-products", Run: narrow}}, t.Late)
	}
	return slices.Concat([]Pass{
		{Name: "dead-code", Run: removeDeadCode, Required: true},
		{Name: "restore-dilations", Run: restoreDilations},
	}, t.Early, []Pass{
		{Name: "simplify", Run: Simplify},
		{Name: "trim-loops", Run: trimLoops, Loops: true},
		{Name: "simplify-bodies", Run: Simplify, Loops: true},
		{Name: "unroll-layers", Run: unrollLayers, Loops: true},
		{Name: "bound-counters", Run: boundCounters, Loops: true},
		{Name: "read-before-update", Run: readBeforeUpdate, Loops: true},
		{Name: "hoist-invariants", Run: HoistInvariants, Loops: true},
		{Name: "batch-loop-products", Run: batchLoopProducts, Loops: true},
		{Name: "hoist-products", Run: HoistInvariants, Loops: true},
		{Name: "simplify-loops", Run: Simplify, Loops: true},
		{Name: "hoist-slices", Run: t.hoistSlices},
		{Name: "unstack-invariants", Run: unstackInvariants, Loops: true},
	}, t.Late, []Pass{
		{Name: "prepare", Run: schedule.Prepare, Required: true},
		{Name: "order", Run: schedule.Order, Required: true},
		{Name: "plan-buffers", Run: schedule.PlanBuffers, Required: true},
	})
}

// Run compiles a module, which it changes and which then belongs to the program.
func Run(ctx context.Context, m *hlo.Module, options Options) (*hlo.Program, error) {
	program := &hlo.Program{Target: options.Target.Name, Module: m}
	steps := span.StartSteps(ctx, "passes")
	defer steps.End()
	hasLoops := rewrite.Holds(m, isLoop)
	for _, p := range options.Target.pipeline(options.Precision) {
		if options.RequiredOnly && !p.Required || p.Loops && !hasLoops {
			continue
		}
		if err := ctx.Err(); err != nil {
			return nil, status.From(err)
		}
		err := p.apply(program)
		if steps.Done("pass "+p.Name, err); err != nil {
			return nil, fmt.Errorf("pass %s: %w", p.Name, err)
		}
		if options.Dump != nil {
			options.Dump(p.Name, program.Module)
		}
	}
	return program, nil
}

func (p Pass) apply(program *hlo.Program) (err error) {
	defer status.Recover(&err)
	return p.Run(program)
}
