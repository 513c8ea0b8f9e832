package tile

import (
	"unsafe"

	"github.com/trestle-ml/trestle/internal/backend/cpu/jit"
	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
	"github.com/trestle-ml/trestle/internal/base/basics"
)

// countParts cuts the rows so that an item's sums stay in the second cache, and the items come out even among the threads.
func (s *sparse) countParts(cpu target.Target) int {
	const fewestRows = 8
	least, most := basics.CeilDiv(s.rows, minBlockRows), max(1, s.rows/fewestRows)
	// A last group that is narrower would leave its thread idle.
	if s.ownsRows(cpu) || s.columns%s.group != 0 && s.groups() < 4*cpu.Threads {
		return min(most, basics.RoundUp(least, cpu.Threads))
	}
	return evenParts(s.groups(), least, most, cpu.Threads)
}

// stretch is some blocks of the depth that one call takes.
type stretch struct {
	start         position
	blocks, steps int
}

// stretches lists the depth in order. The last block is a stretch of its own, as it ends in the tail.
func (s *sparse) stretches(lanes int) (all []stretch) {
	most := max(1, maxCallCycles/(basics.CeilDiv(s.rows, s.parts)*s.block*s.group/lanes))
	for step, depth := 0, s.depth.size(); step < depth; {
		left := s.run() - step%s.run()
		next := stretch{position{s.depth.offset(step) * floatSize, step * s.panelWidth * floatSize}, min(most, left/s.block, (depth-step-1)/s.block), s.block}
		if next.blocks == 0 {
			next.blocks, next.steps = 1, min(left, s.block)
		}
		all, step = append(all, next), step+next.blocks*next.steps
	}
	return all
}

// compile returns the function of each stretch, for tiles of some columns.
func (s *sparse) compile(c *compiler, stretches []stretch, width int) []*jit.Func {
	functions, bySteps := make([]*jit.Func, len(stretches)), map[int]*jit.Func{}
	for i, part := range stretches {
		finishes := i == len(stretches)-1
		if bySteps[part.steps] == nil || finishes {
			bySteps[part.steps] = c.function(func(a *vector.Asm) { s.emit(a, width, part.steps, finishes) })
		}
		functions[i] = bySteps[part.steps]
	}
	return functions
}

func (s *sparse) build(c *compiler) *kernel.Kernel {
	stretches, groups := s.stretches(c.Lanes), s.groups()
	whole := s.compile(c, stretches, s.groupWidth(0))
	last := whole
	if s.groupWidth(groups-1) != s.groupWidth(0) {
		last = s.compile(c, stretches, s.groupWidth(groups-1))
	}
	cycles := s.rows / s.parts * s.depth.size() * s.group / c.Lanes / 3 * max(1, 4/s.rows)
	k := c.loop("", s.parts*groups, cycles, func(c *kernel.Call, w *kernel.Worker, start, end int) {
		s.bind(c, w)
		for item := start; item < end; item++ {
			part, group, functions := item/groups, item%groups, whole
			if group == groups-1 {
				functions = last
			}
			weights := uintptr(c.Buffers[s.weights]) + uintptr(s.weightOffset(group*s.group))
			following := uintptr(c.Buffers[s.weights]) + uintptr(s.weightOffset((group+1)%groups*s.group))
			if upcoming, _, ok := c.Upcoming(w, 0); ok && w.Last && item == end-1 {
				following = upcoming
			}
			setRange(w, argRow, part*s.rows/s.parts, (part+1)*s.rows/s.parts)
			w.Words[argColumn], w.Words[argSums] = uintptr(group*s.group), uintptr(w.Scratch)
			for i, next := range stretches {
				w.Words[argSource], w.Words[argWeights] = uintptr(c.Buffers[s.source])+uintptr(next.start.source), weights+uintptr(next.start.weights)
				w.Words[argBlocks], w.Words[argBefore], w.Words[argAhead] = uintptr(next.blocks), uintptr(i), uintptr(next.steps*s.panelWidth*floatSize)
				if i == len(stretches)-1 {
					w.Words[argAhead] = following - w.Words[argWeights]
				}
				call(functions[i], w)
			}
		}
	})
	k.WorkerScratch = basics.CeilDiv(s.rows, s.parts) * s.group * floatSize
	return c.opening(k, func(item int) []kernel.Span { return []kernel.Span{s.weightsFrom(0, item%groups*s.group)} })
}

// Whether a source has enough zeros is judged from some samples of neighbouring elements.
const samples, sampleLength = 32, 8

// sampled returns where the samples start. They are spread evenly over the rows, and by the golden ratio over the depth.
func (s *sparse) sampled() *[samples]int {
	const golden, whole = 40503, 1 << 16
	starts := new([samples]int)
	for i := range starts {
		step := i * golden % whole * s.depth.size() / whole
		step -= max(0, step%s.run()+sampleLength-s.run())
		starts[i] = s.from[rowAxis].offset((2*i+1)*s.rows/(2*samples)) + s.depth.offset(step)
	}
	return starts
}

// paysFor reports whether the samples of a source have enough zeros.
func (s *sparse) paysFor(starts *[samples]int, source unsafe.Pointer) bool {
	nonzeros := 0
	for _, start := range starts {
		for _, bits := range (*[sampleLength]uint32)(unsafe.Add(source, start*floatSize)) {
			nonzeros += int(min(bits<<1, 1)) // without the sign, and with no branch to guess
		}
	}
	return float64(nonzeros) <= s.mostNonzeros*samples*sampleLength
}

// orPlain returns a kernel that skips zeros in the calls that have enough of them, and runs another in the rest.
func (s *sparse) orPlain(c *compiler, plain *kernel.Kernel) *kernel.Kernel {
	skipping, starts := s.build(c), s.sampled()
	return &kernel.Kernel{
		Name: "sparse:" + plain.Name, WorkerScratch: max(skipping.WorkerScratch, plain.WorkerScratch), Opening: skipping.Opening,
		Run: func(c *kernel.Call) {
			if *(*bool)(c.Buffers[finiteWeights]) && s.paysFor(starts, c.Buffers[s.source]) {
				skipping.Run(c)
			} else {
				plain.Run(c)
			}
		},
	}
}
