package tile

import (
	"github.com/trestle-ml/trestle/internal/backend/cpu/jit"
	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
)

// A product with few rows does so little with each weight that the second-level cache cannot keep up, if that is asked for
// a line once to fetch it and again by each tile. So its weights stream through the first-level cache: all the tiles of a column
// take one chunk of the depth while they fetch the next. A chunk is a slab whose sums wait in the frame.

// The frame holds how far the source and the weights have been read, the chunks that are left, and from its next cache line the sums.
// The counters of outer loops lie there too, but a depth of one digit has none.
const (
	sourceRead = ownFrame + 8*iota
	weightsRead
	chunksLeft
	waitingBytes = jit.FrameSize - ownFrame - 2*kernel.Alignment
)

// chunkFor returns how many steps make a chunk, or 0 if a sweep whose items each take all the rows should not stream.
func (s *sweep) chunkFor(cpu target.Target) int {
	// mostMultiplies is the most vector instructions that use a cache line of weights.
	const mostMultiplies = 20
	stepBytes := s.panelWidth * floatSize
	steps := cpu.L1 / 4 / stepBytes / stepsPerTurn * stepsPerTurn
	if !s.fetches || s.resumes || !s.finishes || cpu.ShortOffsets || len(s.steps) != 1 || steps < minLoopSteps || s.steps.size() < 2*steps ||
		s.rows*kernel.Alignment/floatSize/cpu.Lanes > mostMultiplies || s.rows*stepBytes > waitingBytes {
		return 0
	}
	return steps
}

// streamColumn emits a column of tiles. Its last chunk fetches the first of what is next.
func (e *productEmitter) streamColumn(width int) {
	a, depth := e.a, e.steps[0]
	step := position{depth.stride * e.sourceSize(), e.panelWidth * floatSize}
	chunk := func(steps int, resumes, finishes bool) {
		part, piece := *e.sweep, *e
		part.slab, piece.sweep = slab{steps: layout{{steps, depth.stride}}, resumes: resumes, finishes: finishes}, &part
		piece.eachRow(func(height int) { piece.tile(height, width) })
		if finishes {
			return
		}
		read := a.Reg()
		count := func(slot, bytes int) {
			if a.Set(read, vector.Imm(bytes)); resumes {
				a.Int(vector.Plus, read, a.Frame(slot))
			}
			a.Save(a.Frame(slot), read)
		}
		count(sourceRead, steps*step.source)
		count(weightsRead, steps*step.weights)
		a.FreeReg(read)
	}
	whole := (depth.size - 1) / e.chunk
	e.locateWeights(e.ahead)
	a.Advance(e.ahead, e.chunk*step.weights)
	chunk(depth.size-whole*e.chunk, false, false)
	if whole > 1 {
		e.outerLoop(whole-1, a.Frame(chunksLeft), func() { chunk(e.chunk, true, false) })
	}
	e.aim()
	chunk(e.chunk, true, true)
}

// skipRead moves a tile's pointers past the chunks that it has taken.
func (t *tileEmitter) skipRead() {
	for _, pointer := range t.pointers {
		t.a.Int(vector.Plus, pointer, t.a.Frame(sourceRead))
	}
	t.a.Int(vector.Plus, t.weights, t.a.Frame(weightsRead))
}

// eachWaiting calls use with each of a tile's sums, and the place where that waits between chunks.
func (t *tileEmitter) eachWaiting(use func(sum vector.Vec, place vector.Mem)) {
	a, rowBytes := t.a, t.panelWidth*floatSize
	first := alignedFrame(a)
	dense(t.rows).emitOffsetOf(rowBytes, a, first, t.row, 0)
	for i, sum := range t.sums {
		use(sum, vector.At(first, kernel.Alignment+i/t.vectors*rowBytes+i%t.vectors*a.Lanes()*floatSize))
	}
	a.FreeReg(first)
}
