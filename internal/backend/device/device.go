// Package device says what it takes to run a program. It knows nothing of TensorFlow or the bus.
package device

import (
	"context"
	"time"

	"github.com/trestle-ml/trestle/internal/compiler/passes"
	"github.com/trestle-ml/trestle/internal/hostlib"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/runtime/pool"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Device turns programs into something that runs. It is safe for concurrent use.
type Device interface {
	// Target says how to compile for the device. Its name, such as "avx2" or "pjrt:cuda", is also that of its kernels.
	Target() passes.Target
	// Routines are what host ops run their inner loops with.
	Routines() hostlib.Routines
	// Load verifies a program and makes its kernels. It may make equal fusions share a region.
	Load(program *hlo.Program) (Executable, error)
	// Close frees the device's threads and memory. No executable may be running.
	Close() error
}

// Meter is a Device that can tell how many bytes it holds: for weights, in the form that its kernels read, and for
// the working memory of calls, which it keeps for the next.
type Meter interface {
	Held() (weights, activations int)
}

// Compiler is a Device with a compiler of its own, which is slow enough for its work to be worth storing.
type Compiler interface {
	// LoadCached is Load that compiles only what the cache lacks.
	LoadCached(program *hlo.Program, cache Cache) (Executable, error)
}

// Cache keeps what a Compiler made, for other processes and later ones. It holds machine code, so it gives out only what such a device put in.
type Cache interface {
	// Once calls load with what is stored under a key. If there is nothing, or load fails, it calls compile and stores
	// what that gives, which may be nothing. It fails only if compile does or ctx ends.
	Once(ctx context.Context, key []byte, load func([]byte) error, compile func() ([]byte, error)) error
}

// Executable is a loaded program. Any number of calls may run at once.
type Executable interface {
	// Run computes the program's results, which belong to the caller. It changes no argument but a Spare one,
	// and that only if it succeeds.
	Run(ctx context.Context, call Call) ([]*tensor.Tensor, error)
	// Prepare does what the first Run with these arguments' weights would have to do first.
	Prepare(ctx context.Context, args []Argument) error
	// Close frees the code, and whatever prepared weights no other executable uses. No call may be running.
	Close() error
}

// Keeper is an Executable of a device that has memory of its own, where tensors can stay from one program to the next.
type Keeper interface {
	// Keep is Run, but takes arguments that are Resident too, changes none, and leaves the results on the device.
	Keep(ctx context.Context, call Call) ([]Resident, error)
}

// Resident is a tensor in a device's own memory. It never changes, and is freed when it becomes garbage, if not before.
type Resident interface {
	Type() hlo.Type
	// Fetch copies the tensor to the host.
	Fetch() (*tensor.Tensor, error)
	// Free ends the tensor's use. A call that has it already is not disturbed.
	Free()
}

// Call is what one run of a program needs.
type Call struct {
	// Args has one entry for each parameter.
	Args []Argument
	// ForHost lists the results that the caller of Keep is going to fetch, so that the device can send each as soon as it has it.
	ForHost []int
	// Host answers the program's HostCompute instructions.
	Host hlo.Host
	// Profile, if set, is told of each kernel that runs.
	Profile func(Sample)
	// Changed, if set, is told of all the Updates that make a result, or of none.
	Changed func(Update)
	// Group, if set, is the calls with which this one shares its part of the processor.
	Group *pool.Group
}

// Update says that a result is an argument's Value but for some ranges of bytes, and those of its other Updates.
type Update struct {
	From, To *tensor.Tensor
	Ranges   [][2]int
}

// Argument is a Weight for a steady parameter, and a Value for any other.
type Argument struct {
	Value  *tensor.Tensor
	Weight *Weight
	// Resident takes the place of Value, or is the elements of Weight, if the device has them already.
	Resident Resident
	// Spare says that the caller will not use Value again, so the result that replaces the parameter may take its memory.
	Spare bool
}

// CheckArguments returns an error unless args suit a module's parameters.
func CheckArguments(m *hlo.Module, args []Argument) error {
	if len(args) != len(m.Steady) {
		return status.Invalidf("want %d arguments, got %d", len(m.Steady), len(args))
	}
	for i, arg := range args {
		var got hlo.Type
		switch {
		case m.Steady[i] && arg.Weight == nil:
			return status.Invalidf("argument %d must be a weight", i)
		case arg.Resident != nil:
			got = arg.Resident.Type()
		case m.Steady[i]:
			continue
		case arg.Value == nil:
			return status.Invalidf("argument %d must be a value", i)
		default:
			got = hlo.TypeOf(arg.Value)
		}
		if want := m.Main.Params[i].Type; !got.Equal(want) {
			return status.Invalidf("want argument %d of type %v, got %v", i, want, got)
		}
	}
	return nil
}

// Weight is a tensor that never changes and can be fetched again. A device keeps what it computes
// from weights, and loads one only if it lacks such a result. Passing the same pointer again is what
// makes a warm call cheap; a variable gets a new Weight each time that it is written.
type Weight struct {
	// Key is equal for two weights only if their elements are.
	Key  string
	Load func(ctx context.Context) (*tensor.Tensor, error)
	// Read is set if the elements are not at hand. It is Load into the device's own memory, which saves a copy.
	Read func(ctx context.Context, into []byte) error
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
