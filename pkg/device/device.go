// Package device says what it takes to run a program. It knows nothing of TensorFlow or the bus.
//
// This package is internal to Trestle and may change in any release.
package device

import (
	"context"
	"time"

	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Device turns programs into something that runs. It is safe for concurrent use.
type Device interface {
	// Target names the programs that the device runs, and with that its kernels: "avx2", or "go" for portable loops.
	Target() string
	// Load verifies a program and makes its kernels.
	Load(program *hlo.Program) (Executable, error)
	// Close frees the device's threads and memory. No executable may be running.
	Close() error
}

// Executable is a loaded program. Any number of calls may run at once.
type Executable interface {
	// Run computes the program's results, which belong to the caller. It changes no argument but a Spare one,
	// and that only if it succeeds.
	Run(ctx context.Context, call Call) ([]*tensor.Tensor, error)
	// Close frees the code, and whatever prepared weights no other executable uses. No call may be running.
	Close() error
}

// Call is what one run of a program needs.
type Call struct {
	// Args has one entry for each parameter.
	Args []Argument
	// Host answers the program's HostCompute instructions.
	Host hlo.Host
	// Profile, if set, is told of each kernel that runs.
	Profile func(Sample)
}

// Argument is a Weight for a steady parameter, and a Value for any other.
type Argument struct {
	Value  *tensor.Tensor
	Weight *Weight
	// Spare says that the caller will not use Value again, so the result that replaces the parameter may take its memory.
	Spare bool
}

// Weight is a tensor that never changes and can be fetched again. A device keeps what it computes
// from weights, and loads one only if it lacks such a result. Passing the same pointer again is what
// makes a warm call cheap; a variable gets a new Weight each time that it is written.
type Weight struct {
	// Key is equal for two weights only if their elements are.
	Key  string
	Load func(ctx context.Context) (*tensor.Tensor, error)
}

// Sample is the cost of one run of one kernel.
type Sample struct {
	// Origin is the node that does most of the kernel's work.
	Origin hlo.Origin
	// Kernel describes the kernel, such as "convolution+tail".
	Kernel string
	Time   time.Duration
	// Flops counts floating-point operations as the unoptimised primitives define them.
	Flops int64
}
