package main

import (
	"strings"

	"github.com/spf13/pflag"

	"github.com/trestle-ml/trestle/pkg/stack"
)

// deviceFlags say what an executor in this process runs its programs on.
type deviceFlags struct {
	flags  *pflag.FlagSet
	name   string
	plugin stack.PJRT
}

func (d *deviceFlags) register(flags *pflag.FlagSet) {
	d.flags = pflag.NewFlagSet("device", pflag.ContinueOnError)
	d.flags.StringVar(&d.name, "device", "cpu", "the `DEVICE` that runs programs: cpu or pjrt:PLUGIN.so (or TRESTLE_DEVICE)")
	d.flags.StringArrayVar(&d.plugin.Options, "device-option", nil, "give the plug-in an option `NAME=VALUE` (repeatable)")
	d.flags.BoolVar(&d.plugin.AllowTF32, "allow-tf32", false, "let the plug-in multiply float32 matrices in less precision")
	flags.AddFlagSet(d.flags)
}

// read returns the plug-in, or nil for the processor. A process with no executor ignores the variables, which a whole deployment may share.
func (d *deviceFlags) read(hasExecutor bool) (*stack.PJRT, error) {
	tuned := d.flags.Changed("device-option") || d.flags.Changed("allow-tf32")
	if !hasExecutor {
		if tuned || d.flags.Changed("device") {
			return nil, usagef("--device, --device-option and --allow-tf32 apply to an executor that takes calls, and this command starts none")
		}
		return nil, nil
	}
	if err := readFlagVariables(d.flags); err != nil {
		return nil, err
	}
	path, isPlugin := strings.CutPrefix(d.name, "pjrt:")
	switch {
	case isPlugin && path != "":
		d.plugin.Plugin = path
		return &d.plugin, nil
	case d.name != "cpu":
		return nil, usagef("--device is cpu or pjrt:PLUGIN.so, got %q", d.name)
	case tuned:
		return nil, usagef("--device-option and --allow-tf32 need --device pjrt:PLUGIN.so")
	default:
		return nil, nil
	}
}
