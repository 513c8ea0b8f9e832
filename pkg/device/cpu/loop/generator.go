// Package loop generates the kernels of fused elementwise, layout and reduction primitives, from the
// loops that package nest works out.
//
// This package is internal to Trestle and may change in any release.
package loop

import (
	"slices"
	"sort"
	"strings"
	"unsafe"

	"github.com/trestle-ml/trestle/pkg/device/cpu/jit"
	"github.com/trestle-ml/trestle/pkg/device/cpu/kernel"
	"github.com/trestle-ml/trestle/pkg/device/cpu/nest"
	"github.com/trestle-ml/trestle/pkg/device/cpu/vector"
	"github.com/trestle-ml/trestle/pkg/hlo"
)

// Generator makes the loop kernels of one program.
type Generator struct {
	jit.Library
	isa *vector.ISA
}

// NewGenerator returns a generator of code for an instruction set.
func NewGenerator(isa *vector.ISA) *Generator { return &Generator{isa: isa} }

// Generate returns the kernel for a loop Fusion. It declines any other instruction, and a region for
// which there is no plan or which needs more registers and stack than there are.
func (g *Generator) Generate(v *hlo.Value) (*kernel.Kernel, error) {
	if v.Op != hlo.Fusion || v.Text != nest.FusionKind {
		return nil, nil
	}
	region := v.Regions[0]
	nests := nest.Plan(region.Results, func(v *hlo.Value) bool { return v.Op != hlo.Parameter }, g.isa.Lanes)
	k := &kernel.Kernel{Name: describe(region)}
	var routines []*routine
	items, cycles := 0, 0
	for _, n := range nests {
		r, code, ok := assemble(g.isa, n, region)
		if !ok {
			return nil, nil
		}
		r.code, r.firstItem = g.Add(code), items
		routines, items, cycles = append(routines, r), items+r.items(), cycles+r.cycles
		k.WorkerScratch = max(k.WorkerScratch, r.scratch)
	}
	if items == 0 {
		return nil, nil
	}
	grain, body := max(1, items*kernel.Grain(1)/max(cycles, 1)), bodyOf(routines)
	if cycles < 2*kernel.Grain(1) {
		grain = items
	}
	k.Run = func(c *kernel.Call) { c.Parallel(items, grain, body) }
	return k, nil
}

// describe names a kernel after the ops in it that cost the most.
func describe(region *hlo.Block) string {
	names := []string{nest.FusionKind}
	for _, op := range []hlo.Op{hlo.Gather, hlo.Transpose, hlo.Concatenate, hlo.Pad, hlo.Reduce} {
		if slices.ContainsFunc(region.Values, func(v *hlo.Value) bool { return v.Op == op }) {
			names = append(names, op.String())
		}
	}
	return strings.Join(names, "+")
}

// bodyOf returns the body of a parallel loop over the items of all routines, one after another.
func bodyOf(routines []*routine) kernel.Body {
	return func(c *kernel.Call, w *kernel.Worker, start, end int) {
		first := sort.Search(len(routines), func(i int) bool { return routines[i].firstItem > start }) - 1
		for _, r := range routines[first:] {
			if r.firstItem >= end {
				return
			}
			r.run(c, w, max(start-r.firstItem, 0)*r.unitsPerItem, min((end-r.firstItem)*r.unitsPerItem, r.units))
		}
	}
}

// The words at the start of a worker's scratch, which is a routine's argument. A pointer for each stream follows.
const (
	roundsWord = iota // how many whole steps to take along the shared dimension
	finishWord        // 1 if the shorter step at its end follows them
	pointerWords
)

// routine is the code of one nest. Threads share the nest's outer loops, down to one that the code runs
// for a given number of steps. A unit is one such step, and an item a run of units that is worth a thread's while.
type routine struct {
	code    *jit.Func
	streams []*stream
	// counts has the number of steps along each of those loops, and step the size of one along the last.
	counts []int
	step   int
	// ragged is set if the last step is a shorter one.
	ragged bool

	units, unitsPerItem, firstItem int
	cycles, scratch                int
}

func (r *routine) items() int { return (r.units + r.unitsPerItem - 1) / r.unitsPerItem }

func (r *routine) run(c *kernel.Call, w *kernel.Worker, start, end int) {
	words, shared := kernel.Slice[uintptr](w.Scratch, pointerWords+len(r.streams)), len(r.counts)-1
	pointers := words[pointerWords:]
	for start < end {
		outer, first := 0, start
		if shared > 0 {
			outer, first = start/r.counts[shared], start%r.counts[shared]
		}
		rounds := min(end-start, r.counts[shared]-first)
		start += rounds
		for i, s := range r.streams {
			pointers[i] = s.base(c, w) + uintptr(first*r.step*s.strides[shared])
		}
		for k := shared - 1; outer > 0; k-- {
			index := outer % r.counts[k]
			outer /= r.counts[k]
			for i, s := range r.streams {
				pointers[i] += uintptr(index * s.strides[k])
			}
		}
		words[roundsWord], words[finishWord] = uintptr(rounds), 0
		if r.ragged && first+rounds == r.counts[shared] {
			words[roundsWord], words[finishWord] = uintptr(rounds-1), 1
		}
		r.code.Call(w.Scratch)
	}
}

// The buffers of streams that are neither operands nor results.
const (
	inScratch = -1 - iota
	// counting is the buffer of a stream whose pointer is itself the number that is wanted.
	counting
)

func (s *stream) base(c *kernel.Call, w *kernel.Worker) uintptr {
	var start unsafe.Pointer
	if s.buffer >= 0 {
		start = c.Buffers[s.buffer]
	} else if s.buffer == inScratch {
		start = w.Scratch
	}
	return uintptr(start)
}
