package interp

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"unsafe"
	"weak"

	"github.com/trestle-ml/trestle/internal/backend/device"
	"github.com/trestle-ml/trestle/internal/base/cache"
	"github.com/trestle-ml/trestle/internal/base/span"
	"github.com/trestle-ml/trestle/internal/compiler/bounded"
	"github.com/trestle-ml/trestle/internal/compiler/lower"
	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/ops/op"
	"github.com/trestle-ml/trestle/internal/runtime/slots"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// maxKnownElements bounds a value that a program is specialised on. A node that needs a larger one is refused, and runs on the host.
const maxKnownElements = 1024

// site is a step that launches a device fragment.
type site struct {
	*Model
	step     *graph.Step
	key      string
	spanName string
	roles    []graph.Role
	// owner has the step, and firstResult is where its results come among those of the owner's launches.
	owner       *procedure
	firstResult int
	// opaqueResults marks the results of types that devices do not hold, such as strings. A program gives a ticket
	// for each: the value's index in launch.tickets.
	opaqueResults []bool
	// forHost lists the results that are sure to be read on the host.
	forHost   []int
	variables []*variable
	steady    []bool
	channels  []*channel
	launches  sync.Pool
	// changesVariables is set if any of the variables is not steady.
	changesVariables bool
	// writer is the fragment, if it may write a variable.
	writer *graph.Fragment
	// fallbacks holds a plan for each refused node. permanent is the one that serves all shapes, if there is one.
	fallbacks cache.Cache[string, *procedure]
	permanent atomic.Pointer[procedure]
	shapes    shapes
	// lastVariables is what steadyVariables last gave.
	lastVariables atomic.Pointer[weak.Pointer[variableInputs]]
}

// launch is the working memory of one run of a site. It is pooled, as it grows with the number of weights.
type launch struct {
	*site
	call *call
	// inputs holds the fragment's parameters, then its variables, which are dead if they have no value.
	inputs  []value
	key     []byte
	args    []device.Argument
	results []value
	tickets []value
	updates []device.Update
	host    hlo.Host
	// fit and template are set while a padded program is in use.
	fit      *fit
	template *bounded.Template
	// hostFailed is set if host work has failed that program, perhaps in a check of its own.
	hostFailed bool
	// variableArgs, if set, is the end of args.
	variableArgs []device.Argument
}

func (l *loader) launch(ctx context.Context, step *graph.Step) (action, error) {
	key := l.plan.Fragments[step.Fragment].Key
	fragment, err := l.fetchFragment(ctx, key)
	if err != nil {
		return nil, err
	}
	if l.Device == nil || len(fragment.Roles) != len(step.In) || len(fragment.Body.Results) != len(step.Out) {
		return nil, status.Invalidf("this executor has no device, or fragment %d does not fit its step", step.Fragment)
	}
	s := &site{Model: l.Model, step: step, key: key, spanName: "launch fragment " + strconv.Itoa(step.Fragment), roles: fragment.Roles, channels: l.channels}
	s.owner, s.firstResult, l.launchResults = l.procedure, l.launchResults, l.launchResults+len(step.Out)
	for _, role := range fragment.Roles {
		s.steady = append(s.steady, role == graph.Steady)
	}
	for _, used := range fragment.Variables {
		s.variables, s.steady = append(s.variables, l.variable(used.Name)), append(s.steady, used.Steady)
		s.changesVariables = s.changesVariables || !used.Steady
		if !used.Steady && step.Replica == 0 {
			s.writer = fragment
		}
		l.uses(l.variable(used.Name).current.Load())
	}
	for i, result := range fragment.Body.Results {
		s.opaqueResults = append(s.opaqueResults, fragment.Types[result].Size() == 0)
		if s.opaqueResults[i] || l.isFetchedOrSent(step.Out[i]) {
			s.forHost = append(s.forHost, i)
		}
	}
	s.fallbacks.Limit = maxPrograms
	s.shapes.init()
	s.launches.New = func() any {
		fresh := &launch{site: s}
		fresh.host = fresh.answer
		return fresh
	}
	if step.Replica == 0 {
		return s.run, nil
	}
	single, err := remotePlan(l.plan, step, fragment)
	if single == nil {
		return s.run, err
	}
	return s.runOnPeer(single), nil
}

// isFetchedOrSent reports whether a value is an output of the call, or goes straight to a host fragment.
func (l *loader) isFetchedOrSent(number graph.Value) bool {
	return len(l.plan.Fetches) > 0 && slices.Contains(l.plan.Body.Results, number) ||
		slices.ContainsFunc(l.plan.Body.Steps, func(step graph.Step) bool { return step.Op == graph.HostCompute && slices.Contains(step.In, number) })
}

func (s *site) run(ctx context.Context, f *frame) (err error) {
	if permanent := s.permanent.Load(); permanent != nil {
		return s.runInstead(ctx, f, permanent)
	}
	ctx, launching := span.Start(ctx, s.spanName)
	defer func() { span.End(launching, err) }()
	l := s.launches.Get().(*launch)
	defer l.recycle()
	if err := l.gather(ctx, f); err != nil {
		return err
	}
	found := s.programs.Hold(unsafe.String(unsafe.SliceData(l.key), len(l.key))) // a warm call does not copy the key
	if found == nil {
		if found, err = l.choose(ctx); err != nil {
			return s.failed(ctx, f, err)
		}
	}
	if found == nil {
		return s.runRefused(ctx, f, l.fit.refusal)
	}
	defer found.Release()
	if refusal := found.Value.refusal; refusal != nil {
		return s.runRefused(ctx, f, refusal)
	}
	if err = l.execute(ctx, f, found.Value); errors.Is(err, bounded.ErrUnsuited) {
		err = l.executeExactly(ctx, f)
	}
	if err != nil {
		return s.failed(ctx, f, err)
	}
	return nil
}

func (s *site) runRefused(ctx context.Context, f *frame, refusal *op.Refusal) error {
	fallback, err := s.fallback(ctx, refusal)
	if err != nil {
		return err
	}
	return s.runInstead(ctx, f, fallback)
}

// failed makes the writes that come before the node at fault, of which a failed program has made none.
func (s *site) failed(ctx context.Context, f *frame, failure error) error {
	cause := status.From(failure)
	if s.writer == nil || cause.Node == "" || cause.Code.Retryable() || ctx.Err() != nil {
		return failure
	}
	refusal := lower.AfterFailure(s.writer, cause.Node)
	if refusal == nil {
		return failure
	}
	fallback, err := s.fallback(ctx, refusal)
	if err != nil {
		return failure
	}
	return s.runInstead(ctx, f, fallback)
}

func (l *launch) recycle() {
	clear(l.inputs)
	clear(l.args)
	clear(l.results)
	l.updates, l.variableArgs = nil, nil
	l.call, l.inputs, l.args, l.results, l.tickets = nil, l.inputs[:0], l.args[:0], l.results[:0], nil
	l.fit, l.template, l.hostFailed = nil, nil, false
	l.launches.Put(l)
}

// isKnown reports whether the program is specific to the value of input i.
func (l *launch) isKnown(i int) bool {
	return i < len(l.roles) && l.roles[i] == graph.Known && l.inputs[i].typeOf().Size() <= maxKnownElements
}

// gather collects the inputs, and makes the key of the program for them.
func (l *launch) gather(ctx context.Context, f *frame) (err error) {
	l.call, l.key = f.call, append(l.key[:0], l.site.key...)
	for i, number := range l.step.In {
		input := f.values[number]
		if l.inputs, l.key = append(l.inputs, input), input.appendType(l.key); !input.isDead() && l.isKnown(i) {
			known, err := input.load(ctx)
			if err != nil {
				return err
			}
			l.inputs[i], l.key = value{tensor: known}, append(l.key, known.Bytes()...)
		}
	}
	if l.changesVariables {
		l.inputs, l.key = l.appendVariables(l.inputs, l.key)
	} else if len(l.variables) > 0 {
		in := l.steadyVariables()
		l.inputs, l.key, l.variableArgs = append(l.inputs, in.values...), append(l.key, in.key...), in.args
	}
	return nil
}

func (l *launch) execute(ctx context.Context, f *frame, p *program) error {
	for i, input := range l.inputs {
		if i == len(l.roles) && l.variableArgs != nil {
			l.args = append(l.args, l.variableArgs...)
			break
		}
		if input.isDead() {
			continue
		}
		var arg device.Argument
		if input.weight != nil {
			arg.Resident = input.weight.resident
		}
		switch {
		case l.steady[i]:
			arg.Weight = &input.asWeight().Weight
		case arg.Resident == nil:
			var err error
			if arg.Value, err = l.toDevice(ctx, input); err != nil {
				return err
			}
			arg.Spare = l.isSpare(i)
		}
		l.args = append(l.args, arg)
	}
	run, writes := l.runProgram, p.writes
	if l.template = p.template; l.template != nil {
		run, writes = l.runPadded, l.fit.writes
		if err := l.padArguments(); err != nil {
			return err
		}
	}
	if f.dry {
		return l.executeDry(ctx, f, p)
	}
	call := device.Call{Args: l.args, ForHost: l.forHost, Host: l.host, Profile: f.Profile, Group: &l.group}
	if len(writes.written) > 0 && l.tracking {
		call.Changed = func(update device.Update) { l.updates = append(l.updates, update) }
	}
	if err := run(ctx, p, call); err != nil {
		return err
	}
	return l.deliver(ctx, f, writes)
}

// isSpare reports whether input i is a variable's value that nothing else can be using.
// A call that writes runs alone, so only its own steps could still be reading it.
func (l *launch) isSpare(i int) bool {
	return i >= len(l.roles) && !l.inputs[i].isDead() && l.inputs[i].weight.private.Load() && !l.call.concurrent.Load()
}

// runProgram sets the results, and leaves them on the device if that has memory of its own.
func (l *launch) runProgram(ctx context.Context, p *program, call device.Call) error {
	if keeper, keeps := p.Executable.(device.Keeper); keeps {
		l.call.noteBlocking()
		residents, err := keeper.Keep(ctx, call)
		for _, resident := range residents {
			l.results = append(l.results, value{weight: residentWeight(resident)})
		}
		return err
	}
	tensors, err := p.Run(ctx, call)
	for _, t := range tensors {
		l.results = append(l.results, value{tensor: t})
	}
	return err
}

// deliver hands the results to the frame and the variables.
func (l *launch) deliver(ctx context.Context, f *frame, p writes) error {
	if len(l.results) != len(l.step.Out)+len(p.written) {
		return status.Errorf(status.Internal, "the program gave %d results, want %d", len(l.results), len(l.step.Out)+len(p.written))
	}
	for i, number := range l.step.Out {
		if f.values[number] = l.results[i]; l.opaqueResults[i] {
			ticket, err := l.results[i].load(ctx)
			if err != nil {
				return err
			}
			l.results[i].weight.free()
			f.values[number] = l.fromDevice(ticket, true)
		} else if f.launched != nil && l.owner == f.runner.procedure {
			f.launched[l.firstResult+i] = l.results[i].tensor
		}
	}
	for i, index := range p.written {
		written := l.results[len(l.step.Out)+i].asWeight()
		written.private.Store(true)
		if len(l.updates) > 0 {
			written.follow(l.inputs[len(l.roles)+index].weight, l.variables[index].tracked.key, l.updates)
		}
		l.variables[index].set(value{weight: written})
		if old := len(l.roles) + index; l.isSpare(old) {
			l.inputs[old].weight.free()
		}
	}
	for _, index := range p.cleared {
		l.variables[index].Store(nil)
	}
	return nil
}

// toDevice returns a value's tensor, or a ticket for it if devices do not hold its type.
func (l *launch) toDevice(ctx context.Context, v value) (*tensor.Tensor, error) {
	if v.typeOf().DType.Size() > 0 {
		return v.load(ctx)
	}
	l.tickets = append(l.tickets, v)
	return tensor.FromInts(lower.Ticket.DType, lower.Ticket.Shape, []int{len(l.tickets) - 1}), nil
}

func (l *launch) fromDevice(t *tensor.Tensor, isTicket bool) value {
	if isTicket {
		return l.tickets[t.Ints()[0]]
	}
	return value{tensor: t}
}

// answer serves a running program's HostCompute instruction.
func (l *launch) answer(ctx context.Context, index int, sent []*tensor.Tensor) ([]*tensor.Tensor, error) {
	if index < 0 || index >= len(l.channels) || l.channels[index] == nil || len(sent) != len(l.channels[index].takes) {
		return nil, status.Invalidf("the plan has no host fragment %d that takes %d tensors", index, len(sent))
	}
	args := make([]value, len(sent))
	for i, t := range sent {
		args[i] = l.fromDevice(t, l.channels[index].takes[i].Size() == 0)
	}
	results, err := l.channels[index].exchange(ctx, l.call, args)
	received := make([]*tensor.Tensor, len(results))
	for i := 0; err == nil && i < len(results); i++ {
		received[i], err = l.toDevice(ctx, results[i])
	}
	return received, err
}

// fallback returns the plan that runs in the fragment's place, with the refused node on the host.
func (s *site) fallback(ctx context.Context, refusal *op.Refusal) (*procedure, error) {
	if known, found := s.fallbacks.Get(refusal.Node); found && !refusal.Always {
		return known, nil
	}
	defer slots.Pause(ctx)()
	fallback, err := s.fallbacks.Memoize(refusal.Node, func(string) (*procedure, error) {
		plan, err := s.Pipeline.Split(ctx, s.step.Fragment, s.key, refusal)
		if err != nil {
			return nil, err
		}
		watch := span.Watch(ctx)
		defer watch.Lap("load plan")
		return s.loadPlan(ctx, plan)
	})
	if err == nil && refusal.Always {
		s.permanent.Store(fallback)
	}
	return fallback, err
}

func (s *site) runInstead(ctx context.Context, f *frame, fallback *procedure) error {
	results, err := fallback.call(ctx, f.call, f.get(s.step.In))
	if err != nil {
		return err
	}
	return f.set(s.step.Out, results)
}
