package cpu

import (
	"context"
	"crypto/sha256"
	"fmt"
	"runtime/debug"
	"slices"
	"unsafe"

	"github.com/trestle-ml/trestle/internal/pages"
	"github.com/trestle-ml/trestle/pkg/device"
	"github.com/trestle-ml/trestle/pkg/device/cpu/kernel"
	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/status"
)

// recipe says how to make a value of the prepare section, or a steady parameter.
type recipe struct {
	fingerprint key
	// inputs are the values that own the bytes of each operand, and offsets says where in them it starts.
	inputs  []*hlo.Value
	offsets []int
	kernel  *kernel.Kernel
	// results has a tuple's Result instructions.
	results []*hlo.Value
}

func (e *executable) writeRecipe(v *hlo.Value) (err error) {
	if e.recipes[v] != nil {
		return nil
	}
	r := &recipe{}
	e.recipes[v] = r
	for _, x := range v.Operands {
		base, offset := viewed(x)
		r.inputs, r.offsets = append(r.inputs, base), append(r.offsets, offset)
		if err := e.writeRecipe(base); err != nil {
			return err
		}
	}
	switch {
	case v.Op == hlo.Result:
		tuple := e.recipes[v.Operands[0]]
		tuple.results = append(tuple.results, v)
	case v.Op != hlo.Parameter && v.Op != hlo.Constant && hasElements(v):
		if r.kernel, err = e.generate(v); err != nil {
			return err
		}
	}
	r.fingerprint, err = v.Fingerprint()
	return err
}

// preparation is one run of a prepare section. It makes one kept value after another, and lets go of each
// weight and intermediate after its last use, so that a model is never in memory twice.
type preparation struct {
	*executable
	binding *binding
	weights map[*hlo.Value]*device.Weight
	keys    map[*hlo.Value]key
	// todo has the values to make, each after its inputs, and uses counts the readers that each still awaits.
	todo  []*hlo.Value
	uses  map[*hlo.Value]int
	bytes map[*hlo.Value][]byte
}

func (e *executable) prepare(ctx context.Context, b *binding, args []device.Argument) (err error) {
	defer status.Recover(&err)
	p := &preparation{
		executable: e, binding: b, weights: map[*hlo.Value]*device.Weight{},
		keys: map[*hlo.Value]key{}, uses: map[*hlo.Value]int{}, bytes: map[*hlo.Value][]byte{},
	}
	for i, param := range e.program.Module.Main.Params {
		p.weights[param] = args[i].Weight
	}
	for _, v := range e.kept {
		p.need(v)
	}
	weights := startFetching(ctx, p.todo, p.weights)
	defer weights.stop()
	for _, v := range p.todo {
		if err := p.produce(ctx, v, weights); err != nil {
			return status.From(err).At(v.Origin.Node, v.Origin.Op, v.Origin.Function)
		}
	}
	for _, v := range e.kept {
		b.addresses = append(b.addresses, address(p.bytes[v]))
	}
	// Raw weights are garbage now, and a warm executor makes too little of its own for the collector to run.
	if weights.total >= fetchAhead {
		go debug.FreeOSMemory()
	}
	return nil
}

func (p *preparation) keyOf(v *hlo.Value) key {
	k, known := p.keys[v]
	if !known {
		r := p.recipes[v]
		text := append([]byte(p.program.Target), r.fingerprint[:]...)
		if v.Op == hlo.Parameter {
			text = append(text, p.weights[v].Key...)
		}
		for i, input := range r.inputs {
			inner := p.keyOf(input)
			text = fmt.Append(append(text, inner[:]...), r.offsets[i], v.Operands[i].Type)
		}
		k = sha256.Sum256(text)
		p.keys[v] = k
	}
	return k
}

// need counts a use of v, and on the first finds it in the cache or plans to make it.
func (p *preparation) need(v *hlo.Value) {
	if p.uses[v]++; p.uses[v] > 1 {
		return
	}
	if v.Op == hlo.Constant {
		p.bytes[v] = v.Literal.Bytes()
	} else if cached := p.binding.cache.hold(p.keyOf(v)); cached != nil {
		p.adopt(v, cached)
	} else {
		for _, input := range p.recipes[v].inputs {
			p.need(input)
		}
		p.todo = append(p.todo, v)
	}
}

func (p *preparation) adopt(v *hlo.Value, value *preparedValue) {
	p.bytes[v], p.binding.held = value.Bytes, append(p.binding.held, value)
}

func (p *preparation) isKept(v *hlo.Value) bool {
	_, kept := p.keptSlot[v]
	return kept
}

func (p *preparation) produce(ctx context.Context, v *hlo.Value, weights *fetcher) error {
	switch v.Op {
	case hlo.Result: // made with its tuple
		return nil
	case hlo.Parameter:
		raw, err := weights.next(ctx)
		if err != nil || !p.isKept(v) {
			p.bytes[v] = raw
			return err
		}
		m, err := pages.Allocate(len(raw))
		if err == nil {
			copy(m.Bytes, raw)
			p.adopt(v, p.binding.cache.add(p.keyOf(v), m))
		}
		return err
	default:
		return p.compute(ctx, v)
	}
}

func (p *preparation) compute(ctx context.Context, v *hlo.Value) error {
	r, call := p.recipes[v], &kernel.Call{}
	for i, input := range r.inputs {
		call.Buffers = append(call.Buffers, unsafe.Add(address(p.bytes[input]), r.offsets[i]))
		if p.uses[input]--; p.uses[input] == 0 {
			delete(p.bytes, input)
		}
	}
	// owners has, for each result, the values that stand for it and are still to be made.
	owners, results := make([][]*hlo.Value, len(v.ResultTypes())), make([]pages.Block, len(v.ResultTypes()))
	if !v.Op.IsTuple() {
		owners[0] = []*hlo.Value{v}
	}
	for _, result := range r.results {
		if p.uses[result] > 0 && p.bytes[result] == nil {
			owners[result.Index] = append(owners[result.Index], result)
		}
	}
	defer func() {
		for _, unused := range results {
			unused.Free()
		}
	}()
	for i, t := range v.ResultTypes() {
		var err error
		if results[i], err = p.room(t, owners[i]); err != nil {
			return err
		}
		call.Buffers = append(call.Buffers, address(results[i].Bytes))
	}
	if err := p.runOnce(ctx, r.kernel, call); err != nil {
		return err
	}
	for i := range results {
		p.deliver(owners[i], results[i])
		results[i] = pages.Block{}
	}
	return nil
}

// room leaves intermediates to the garbage collector, which reuses their pages.
func (p *preparation) room(t hlo.Type, owners []*hlo.Value) (pages.Block, error) {
	if slices.ContainsFunc(owners, p.isKept) {
		return pages.Allocate(t.Bytes())
	}
	return pages.OnHeap(t.Bytes()), nil
}

func (p *preparation) deliver(owners []*hlo.Value, m pages.Block) {
	if slices.ContainsFunc(owners, p.isKept) {
		p.adopt(owners[0], p.binding.cache.add(p.keyOf(owners[0]), m))
		m = pages.Block{Bytes: p.bytes[owners[0]]}
	}
	for _, owner := range owners {
		p.bytes[owner] = m.Bytes
	}
}

// runOnce holds threads only while the kernel runs, and not while weights are on their way.
func (p *preparation) runOnce(ctx context.Context, k *kernel.Kernel, call *kernel.Call) error {
	if k == nil {
		return nil
	}
	call.Shared = address(kernel.Allocate(k.SharedScratch))
	team, err := p.device.pool.Join(ctx)
	if err != nil {
		return err
	}
	defer team.Leave()
	team.Run(k, call)
	return ctx.Err()
}
