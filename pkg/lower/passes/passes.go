// Package passes turns a module into a program: it simplifies, fuses and schedules it for one target.
//
// A pass is a plain function that changes a program in place. Passes that are not required only make
// the program faster, and each accepts any valid module, tidy or not.
//
// This package is internal to Trestle and may change in any release.
package passes

import (
	"context"
	"fmt"

	"github.com/trestle-ml/trestle/internal/span"
	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/lower/schedule"
	"github.com/trestle-ml/trestle/pkg/status"
)

// Options says how to compile a module.
type Options struct {
	// Target is the device's name for the programs that it runs.
	Target string
	// Dump, if set, sees the module after each pass. It must not keep or change it.
	Dump func(pass string, m *hlo.Module)
	// RequiredOnly leaves out every pass that a program can run without.
	RequiredOnly bool
}

// portableTarget is the target that has no generated kernels.
const portableTarget = "go"

// pass is one row of the pipeline.
type pass struct {
	name string
	run  func(*hlo.Program) error
	// required marks a pass without which a device cannot run the program.
	required bool
	// generated marks a pass that serves only targets with generated kernels.
	generated bool
}

// pipeline lists the passes in the order in which they run.
var pipeline = []pass{
	{name: "dead-code", run: removeDeadCode, required: true},
	{name: "choose-tiles", run: chooseTiles, generated: true},
	{name: "fuse-tails", run: fuseTails, generated: true},
	{name: "prepare", run: schedule.Prepare, required: true},
	{name: "order", run: schedule.Order, required: true},
	{name: "plan-buffers", run: schedule.PlanBuffers, required: true},
}

// ordering lists the passes that must precede others, and why. A test holds the pipeline to it.
var ordering = []struct{ before, after, why string }{}

// Run compiles a module, which it changes and which then belongs to the program.
func Run(ctx context.Context, m *hlo.Module, options Options) (*hlo.Program, error) {
	program := &hlo.Program{Target: options.Target, Module: m}
	for _, p := range pipeline {
		if options.RequiredOnly && !p.required || p.generated && options.Target == portableTarget {
			continue
		}
		if err := ctx.Err(); err != nil {
			return nil, status.From(err)
		}
		if err := p.apply(ctx, program); err != nil {
			return nil, fmt.Errorf("pass %s: %w", p.name, err)
		}
		if options.Dump != nil {
			options.Dump(p.name, program.Module)
		}
	}
	return program, nil
}

func (p pass) apply(ctx context.Context, program *hlo.Program) (err error) {
	_, s := span.Start(ctx, "pass "+p.name)
	defer func() { span.End(s, err) }()
	defer status.Recover(&err)
	return p.run(program)
}
