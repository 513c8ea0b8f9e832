package cpu

import (
	"cmp"
	"context"
	"time"
	"unsafe"

	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/device"
	"github.com/trestle-ml/trestle/internal/base/buffers"
	"github.com/trestle-ml/trestle/internal/base/span"
	"github.com/trestle-ml/trestle/internal/compiler/cost"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/runtime/ledger"
	"github.com/trestle-ml/trestle/internal/runtime/pages"
	"github.com/trestle-ml/trestle/internal/runtime/pool"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// frame is the state of one call. Frames are pooled, so that a warm call allocates only its results.
type frame struct {
	*executable
	request device.Call
	slots   []unsafe.Pointer
	// calls has one for each step with a kernel, which gets its share of buffers when it first runs.
	calls   []kernel.Call
	buffers []unsafe.Pointer
	group   groupLoop
	// team is nil while the call waits for the host.
	team  *pool.Team
	arena pages.Block
}

func (e *executable) Run(ctx context.Context, call device.Call) (_ []*tensor.Tensor, err error) {
	defer status.Recover(&err)
	if err := device.CheckArguments(e.program.Module, call.Args); err != nil {
		return nil, err
	}
	bound, err := e.bindings.Bind(ctx, call.Args)
	if err != nil {
		return nil, err
	}
	defer bound.Release()
	watch := span.Watch(ctx)
	if err := ledger.Reserve(ctx, ledger.Work, e.callBytes); err != nil {
		return nil, err
	}
	defer ledger.Release(ctx, ledger.Work, e.callBytes)
	watch.LapIfSlow("wait for memory")
	f, _ := e.frames.Get().(*frame)
	if f == nil {
		f = &frame{executable: e, slots: make([]unsafe.Pointer, e.firstKeptSlot()+len(e.kept))}
		f.calls, f.buffers = make([]kernel.Call, e.launches), make([]unsafe.Pointer, e.addresses)
	}
	defer f.finish()
	f.request = call
	if err := f.join(ctx); err != nil {
		return nil, err
	}
	watch.LapIfSlow("wait for threads")
	ctx, running := span.Start(ctx, "kernels")
	defer func() { span.End(running, err) }()
	if f.arena, err = e.device.arenas.take(e.scratchAt + e.scratchBytes); err != nil {
		return nil, err
	}
	results := f.start(call, bound.Prepared)
	if err := f.run(ctx, e.steps[:e.commit]); err != nil {
		return nil, err
	}
	f.team.Commit()
	for i := e.commit; i < len(e.steps); i++ {
		if e.steps[i].updates != nil && call.Changed != nil {
			f.reportRows(&e.steps[i], results)
		}
		f.launch(&e.steps[i])
	}
	return results, nil
}

// start fills the slots, and returns the tensors that the steps will write.
func (f *frame) start(call device.Call, bound *binding) []*tensor.Tensor {
	f.slots[arenaSlot] = address(f.arena.Bytes)
	main := f.program.Module.Main
	results := make([]*tensor.Tensor, len(main.Results))
	for i, arg := range call.Args {
		switch result, isUpdated := main.Params[i].UpdatedBy(); {
		case isUpdated && arg.Spare:
			results[result] = arg.Value
		case isUpdated:
			results[result] = arg.Value.Clone()
		case arg.Value != nil:
			f.slots[firstParameterSlot+i] = address(arg.Value.Bytes())
		}
	}
	for i, v := range main.Results {
		if results[i] == nil {
			results[i] = buffers.Tensor(v.DType, v.Shape)
		}
		f.slots[f.firstResultSlot()+i] = address(results[i].Bytes())
	}
	copy(f.slots[f.firstKeptSlot():], bound.addresses)
	return results
}

func (f *frame) finish() {
	if f.arena.Bytes != nil {
		f.device.arenas.give(f.arena, f.scratchAt+f.scratchBytes)
	}
	if f.team != nil {
		f.leave()
	}
	clear(f.slots)
	clear(f.calls)
	clear(f.buffers)
	f.request, f.arena = device.Call{}, pages.Block{}
	f.frames.Put(f)
}

func (f *frame) at(o operand) unsafe.Pointer { return unsafe.Add(f.slots[o.slot], o.offset) }

func (f *frame) isTrue(o operand) bool { return *(*byte)(f.at(o)) != 0 }

// run looks at the context last, so that it never passes on results that a cancelled kernel left unfinished.
func (f *frame) run(ctx context.Context, steps []step) error {
	for i := 0; i < len(steps); i++ {
		// A profile times each kernel alone.
		if s := &steps[i]; s.beside > 1 && i+s.beside <= len(steps) && f.request.Profile == nil {
			f.launchGroup(steps[i : i+s.beside])
			i += s.beside - 1
		} else if s.kernel != nil {
			f.launch(s)
		} else if err := f.drive(ctx, s); err != nil {
			return err
		}
	}
	return f.interrupted(ctx)
}

func (f *frame) interrupted(ctx context.Context) error {
	if f.team.Cancelled() {
		return status.From(ctx.Err())
	}
	return nil
}

func (f *frame) callFor(s *step) *kernel.Call {
	c := &f.calls[s.launch]
	if c.Buffers == nil {
		c.Buffers, c.Shared = f.buffersOf(s), f.at(operand{arenaSlot, f.scratchAt})
		if s.next != nil {
			c.NextOpening, c.NextBuffers = s.next.kernel.Opening, f.buffersOf(s.next)
		}
	}
	return c
}

func (f *frame) buffersOf(s *step) []unsafe.Pointer {
	buffers := f.buffers[s.address:][:len(s.buffers)]
	if buffers[0] == nil {
		for i, o := range s.buffers {
			buffers[i] = f.at(o)
		}
	}
	return buffers
}

func (f *frame) launch(s *step) {
	if f.request.Profile == nil {
		s.kernel.Launch(f.team, f.callFor(s))
		return
	}
	start := time.Now()
	s.kernel.Launch(f.team, f.callFor(s))
	elapsed := time.Since(start)
	f.request.Profile(device.Sample{Origin: s.value.Origin, Kernel: s.kernel.Name, Time: elapsed, Flops: cost.Flops(s.value)})
}

func (f *frame) drive(ctx context.Context, s *step) error {
	if err := f.interrupted(ctx); err != nil {
		return err
	}
	switch s.value.Op {
	case hlo.While:
		return f.loop(ctx, s)
	case hlo.Case:
		// As an unsigned number, a negative index is out of range too.
		return f.run(ctx, s.regions[min(*(*uint32)(f.at(s.buffers[0])), uint32(len(s.regions)-1))])
	case hlo.Check:
		if f.isTrue(s.buffers[0]) {
			return nil
		}
		return hlo.CheckFailure(s.value, f.copyOperands(s)[1:])
	default:
		return f.askHost(ctx, s)
	}
}

func (f *frame) loop(ctx context.Context, s *step) error {
	for {
		if err := f.run(ctx, s.regions[0]); err != nil || !f.isTrue(s.buffers[0]) {
			return err
		}
		if err := f.run(ctx, s.regions[1]); err != nil {
			return err
		}
		f.team.Yield()
	}
}

func (f *frame) leave() {
	f.team.Leave()
	f.team = nil
}

func (f *frame) join(ctx context.Context) (err error) {
	f.team, err = f.device.pool.Join(ctx, cmp.Or(f.request.Group, &f.callers))
	return err
}

// copyOperands returns tensors that outlive the arena.
func (f *frame) copyOperands(s *step) []*tensor.Tensor {
	tensors := make([]*tensor.Tensor, len(s.value.Operands))
	for i, v := range s.value.Operands {
		if tensors[i] = v.Literal; v.Op != hlo.Constant {
			tensors[i] = tensor.New(v.DType, v.Shape)
			copy(tensors[i].Bytes(), kernel.Slice[byte](f.at(s.buffers[i]), v.Bytes()))
		}
	}
	return tensors
}

// askHost gives the call's threads up while it waits, as the host may be waiting for another call.
func (f *frame) askHost(ctx context.Context, s *step) error {
	v := s.value
	if f.request.Host == nil {
		return status.Errorf(status.Internal, "no host answers channel %d", v.Index)
	}
	f.leave()
	answers, err := f.request.Host(ctx, v.Index, f.copyOperands(s))
	if err != nil {
		return err
	}
	if err := hlo.CheckTensors("results from the host", answers, v.Types); err != nil {
		return status.From(err).At(v.Origin.Node, v.Origin.Op, v.Origin.Function)
	}
	for i, answer := range answers {
		copy(kernel.Slice[byte](f.at(s.buffers[len(v.Operands)+i]), v.Types[i].Bytes()), answer.Bytes())
	}
	return f.join(ctx)
}
