// Package reference is the device that runs programs on hlo's reference evaluator. It is slow, and
// serves to judge the others.
//
// This package is internal to Trestle and may change in any release.
package reference

import (
	"context"

	"github.com/trestle-ml/trestle/pkg/device"
	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Device evaluates the programs of the portable target.
type Device struct{}

// Target is part of device.Device.
func (Device) Target() string { return "go" }

// Load is part of device.Device.
func (Device) Load(program *hlo.Program) (device.Executable, error) {
	return executable{program.Module}, nil
}

// Close is part of device.Device.
func (Device) Close() error { return nil }

type executable struct{ module *hlo.Module }

func (e executable) Run(ctx context.Context, call device.Call) ([]*tensor.Tensor, error) {
	args := make([]*tensor.Tensor, len(call.Args))
	for i, arg := range call.Args {
		if args[i] = arg.Value; arg.Weight != nil {
			var err error
			if args[i], err = arg.Weight.Load(ctx); err != nil {
				return nil, err
			}
		}
	}
	return (&hlo.Evaluator{Host: call.Host}).Run(ctx, e.module, args)
}

func (executable) Close() error { return nil }
