package cpu

import (
	"errors"
	"slices"
	"sync"

	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/device"
	"github.com/trestle-ml/trestle/internal/compiler/passes"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/runtime/pages"
	"github.com/trestle-ml/trestle/internal/runtime/pool"
	"github.com/trestle-ml/trestle/pkg/status"
)

// executable is a loaded program.
//
// A call finds its buffers in a table of slots: the arena, each parameter, each result, then each kept value.
type executable struct {
	device     *processor
	program    *hlo.Program
	generators []kernel.Generator
	fused      map[key]fusion
	steps      []step
	// launches counts the steps that have a kernel, and addresses their buffers.
	launches, addresses int
	// commit is the first step that writes over a parameter. From there on a call runs to its end.
	commit int
	// The shared scratch of the kernels follows the planned values in the arena.
	scratchAt, scratchBytes int
	// workerScratchBytes is the most that a kernel needs for each thread.
	workerScratchBytes int
	// callBytes is the arena, the scratch and the results together.
	callBytes int

	// kept lists the values of the prepare section, and the steady parameters, that the steps use.
	kept     []*hlo.Value
	keptSlot map[*hlo.Value]int
	recipes  map[*hlo.Value]*recipe
	bindings *device.Bindings[*binding]
	// partial holds what the last preparation had made, if its caller gave up.
	partial binding

	frames sync.Pool
	// callers is the group of the calls that name none.
	callers pool.Group
}

const arenaSlot, firstParameterSlot = 0, 1

func (e *executable) firstResultSlot() int {
	return firstParameterSlot + len(e.program.Module.Main.Params)
}

func (e *executable) firstKeptSlot() int {
	return e.firstResultSlot() + len(e.program.Module.Main.Results)
}

// operand is a number of bytes into a slot's buffer.
type operand struct{ slot, offset int }

// step is an instruction that has work to do.
type step struct {
	value *hlo.Value
	// kernel is nil for the instructions that Go drives.
	kernel *kernel.Kernel
	// buffers has the operands, then the results. A While has only the result of its condition.
	buffers []operand
	regions [][]step
	// launch and address count the kernels, and their buffers, of the steps before this one.
	launch, address int
	// beside is how many steps run side by side, if this is the first of them.
	beside int
	// next is the first later step of the block whose kernel has an Opening.
	next *step
	// updates is set on a Scatter whose rows are reported to Call.Changed.
	updates *rowUpdate
}

func (d *processor) Load(program *hlo.Program) (_ device.Executable, err error) {
	if program.Target != d.target.Name && program.Target != passes.Family(d.target.Name) {
		return nil, status.Invalidf("a program for target %q cannot run on a device with %q kernels", program.Target, d.target.Name)
	}
	if err := program.Verify(); err != nil {
		return nil, err
	}
	e := &executable{device: d, program: program, keptSlot: map[*hlo.Value]int{}, recipes: map[*hlo.Value]*recipe{}, fused: map[key]fusion{}}
	e.generators = newGenerators(d.target)
	e.bindings = device.NewBindings(e.bind)
	if err := e.load(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (e *executable) load() (err error) {
	defer status.Recover(&err)
	main := e.program.Module.Main
	if e.steps, err = e.compile(main.Values[e.program.Prepare:]); err != nil {
		return err
	}
	e.commit = commitPoint(main, e.steps)
	e.markRowUpdates()
	e.scratchAt = kernel.Align(e.program.ArenaBytes)
	for _, v := range e.kept {
		if err := e.writeRecipe(v); err != nil {
			return err
		}
	}
	if err := e.checkMemory(); err != nil {
		return err
	}
	for _, generator := range e.generators {
		if err := generator.Seal(); err != nil {
			return err
		}
	}
	return nil
}

func commitPoint(main *hlo.Block, steps []step) int {
	updates := map[int]bool{}
	for _, param := range main.Params {
		if result, isUpdated := param.UpdatedBy(); isUpdated {
			updates[result] = true
		}
	}
	commit := len(steps)
	for i := len(steps) - 1; i >= 0 && steps[i].kernel != nil; i-- {
		if slices.ContainsFunc(steps[i].value.Places, func(at hlo.Place) bool { return at.Space == hlo.Output && updates[at.Index] }) {
			commit = i
		}
	}
	return commit
}

func hasElements(v *hlo.Value) bool {
	return slices.ContainsFunc(v.ResultTypes(), func(t hlo.Type) bool { return t.Size() > 0 })
}

func (e *executable) compile(values []*hlo.Value) ([]step, error) {
	var steps []step
	for _, v := range values {
		if !v.IsDriven() && (!hasElements(v) || v.IsSettled()) {
			continue
		}
		s, err := e.compileStep(v)
		if err != nil {
			return nil, err
		}
		steps = append(steps, s)
	}
	groupSteps(steps, e.device.target.Threads)
	for i := len(steps) - 1; i > 0; i-- {
		if steps[i-1].next = steps[i].next; steps[i].kernel != nil && steps[i].kernel.Opening != nil {
			steps[i-1].next = &steps[i]
		}
	}
	return steps, nil
}

func (e *executable) compileStep(v *hlo.Value) (s step, err error) {
	s = step{value: v}
	if v.Op == hlo.While {
		s.buffers = []operand{e.operand(v.Regions[0].Results[0])}
	} else {
		for _, x := range v.Operands {
			s.buffers = append(s.buffers, e.operand(x))
		}
		for _, at := range v.Places {
			s.buffers = append(s.buffers, e.placed(at))
		}
	}
	if !v.IsDriven() {
		if s.kernel, err = e.generate(v); err == nil {
			e.scratchBytes = max(e.scratchBytes, s.kernel.SharedScratch)
			e.workerScratchBytes = max(e.workerScratchBytes, s.kernel.WorkerScratch)
			s.launch, s.address = e.launches, e.addresses
			e.launches, e.addresses = e.launches+1, e.addresses+len(s.buffers)
		}
		return s, err
	}
	s.regions = make([][]step, len(v.Regions))
	for i := 0; i < len(v.Regions) && err == nil; i++ {
		s.regions[i], err = e.compile(v.Regions[i].Values)
	}
	return s, err
}

func (e *executable) placed(at hlo.Place) operand {
	switch at.Space {
	case hlo.Argument:
		return operand{firstParameterSlot + at.Index, at.Offset}
	case hlo.Output:
		return operand{e.firstResultSlot() + at.Index, at.Offset}
	default:
		return operand{arenaSlot, at.Offset}
	}
}

func (e *executable) operand(v *hlo.Value) operand {
	if len(v.Places) > 0 {
		return e.placed(v.Places[0])
	}
	base, offset := viewed(v)
	if _, known := e.keptSlot[base]; !known {
		e.keptSlot[base] = e.firstKeptSlot() + len(e.kept)
		e.kept = append(e.kept, base)
	}
	return operand{e.keptSlot[base], offset}
}

// viewed returns the value whose bytes v shares, which may be v, and where in them it starts.
func viewed(v *hlo.Value) (base *hlo.Value, offset int) {
	for {
		start, isView := v.ViewOffset()
		if !isView {
			return v, offset
		}
		v, offset = v.Operands[0], offset+start
	}
}

func (e *executable) Close() error {
	e.bindings.Close()
	e.partial.Free()
	e.partial = binding{}
	// An arena that was made for this program would otherwise outlive it.
	if size := e.scratchAt + e.scratchBytes; size >= pages.MappedFrom {
		e.device.arenas.drop(size)
	}
	var errs []error
	for _, generator := range e.generators {
		errs = append(errs, generator.Close())
	}
	e.generators = nil
	return errors.Join(errs...)
}
