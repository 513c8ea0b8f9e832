package tile

import (
	"math"
	"unsafe"

	"github.com/trestle-ml/trestle/internal/backend/cpu/jit"
	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// winograd is a convolution in three steps over a block of patches: evaluate the inputs into scratch,
// multiply by the weights at each point, and interpolate the results.
//
// Its region is a plain convolution of the first parameter by the third. The second is the third as Pack leaves it.
type winograd struct {
	Winograd
	operands
	images, in, out    int
	down, across       slide
	panels, panelWidth int
	tail               *tail

	// Scratch holds a matrix [patch, channel] for each point, and two more. The inputs start at the second, and
	// each product takes the place of the inputs before its own. The rows of the last start with each patch's imbalance.
	rowBytes, matrixBytes int
	direct                directPatches
	// patches has an entry for each patch of an image.
	patches []patch
}

// rawWeights is the number of the parameter that is the kernel as it was.
const rawWeights = 2

// patch is the code that suits the padding around one patch, which also suits the next alike-1.
type patch struct {
	evaluate, interpolate *jit.Func
	alike                 int
}

// readWinograd returns the Winograd convolution that a region computes, or nil.
func readWinograd(cpu target.Target, region *hlo.Block, core *hlo.Value) *winograd {
	forms := WinogradsOf(core)
	if forms == nil || len(region.Params) <= rawWeights ||
		core.Operands[0] != region.Params[0] || core.Operands[1] != region.Params[rawWeights] {
		return nil
	}
	source, packed, slides := core.Operands[0], region.Params[1], slidesOf(core)
	w := &winograd{
		operands: operandsOf(region, source, packed), images: core.Shape[0], in: source.Shape[3], out: core.Shape[3],
		down: slides[1], across: slides[2], panelWidth: PanelWidth(cpu, core.Shape[3]),
	}
	w.panels = basics.CeilDiv(w.out, w.panelWidth)
	for _, w.Winograd = range forms {
		if packed.Equal(hlo.Type{DType: core.DType, Shape: tensor.Shape{w.Points(), w.panels, w.in, w.panelWidth}}) {
			if w.tail = readPixelTail(region, core, w.out); w.tail != nil && w.tail.fits(cpu.Lanes, cpu.Lanes) {
				return w
			}
		}
	}
	return nil
}

// division cuts a convolution into items: blocks of some patches, by groups of some panels. One thread takes an
// item through all three steps, so nothing passes between threads. Groups repeat the first step, and blocks read the weights again.
type division struct{ patches, panels int }

func (w *winograd) patchCount() int {
	return w.Patches(tensor.Shape{w.images, w.down.out, w.across.out})
}

// divide returns the division that is estimated to finish first.
func (w *winograd) divide(cpu target.Target) (best division) {
	count, least := w.patchCount(), math.MaxInt
	for groups := 1; groups <= w.panels; groups++ {
		// The second-level cache has room for a few dozen patches at most, unless they have few channels.
		most := max(1, 2*cpu.L2/(w.Points()*w.in*floatSize))
		for patches := min(count, most, 256); patches > 0; patches-- {
			d := division{patches, basics.CeilDiv(w.panels, groups)}
			items := basics.CeilDiv(count, patches) * basics.CeilDiv(w.panels, d.panels)
			if cost := w.itemCycles(cpu, d, fromMemory) + (items-1)/cpu.Threads*w.itemCycles(cpu, d, fromShared); cost < least {
				best, least = d, cost
			}
		}
	}
	return best
}

// The bytes that a core gets in a cycle from memory, and from the cache that all share.
const fromMemory, fromShared = 8, 16

// itemCycles estimates the time of one item, whose weights come at the given rate.
func (w *winograd) itemCycles(cpu target.Target, d division, rate int) int {
	// A vector takes some cycles to transform at one point, and a tile to start.
	const transform, tileStart = 4, 30
	out := d.panels * w.panelWidth
	weights, scratch := w.Points()*w.in*out*floatSize, w.Points()*d.patches*max(w.in, out)*floatSize
	panelVecs := w.panelWidth / cpu.Lanes
	tiles := basics.CeilDiv(d.patches, (cpu.Vecs-4)/panelVecs)
	multiply := w.Points() * d.panels * (w.in*max(d.patches*panelVecs, tiles*cpu.Chains)/2 + tiles*tileStart)
	fetch := weights / rate
	cycles := max(multiply, fetch) + w.Points()*d.patches*(w.in+out)/cpu.Lanes*transform
	if scratch+weights > cpu.L2*3/4 {
		// What does not stay in the second-level cache holds the other steps up a little.
		cycles += fetch/4 + 2*max(0, scratch-cpu.L2/2)/fromShared
	}
	return cycles
}

func (w *winograd) build(c *compiler) *kernel.Kernel {
	count, d := w.patchCount(), w.divide(c.Target)
	// An odd number of cache lines spreads the rows, and the matrices, over the cache's sets.
	w.rowBytes = kernel.Align(max(w.in, d.panels*w.panelWidth)*floatSize) | kernel.Alignment
	w.matrixBytes = d.patches*w.rowBytes | kernel.Alignment
	w.compilePatches(c)
	w.compileDirect(c)
	whole, last := w.multiplication(c, d.patches), w.multiplication(c, (count-1)%d.patches+1)
	groups := basics.CeilDiv(w.panels, d.panels)
	k := kernel.Loop("winograd"+w.tail.suffix(), basics.CeilDiv(count, d.patches)*groups, 1, func(c *kernel.Call, worker *kernel.Worker, item, _ int) {
		b, s := block{scratch: unsafe.Add(worker.Scratch, w.patchBytes()), start: item / groups * d.patches, column: item % groups * d.panels * w.panelWidth}, whole
		if b.end, b.columnEnd = min(b.start+d.patches, count), min(b.column+d.panels*w.panelWidth, w.out); b.end == count {
			s = last
		}
		w.evaluate(c, worker, b)
		w.multiply(c, worker, b, s)
		w.interpolate(c, worker, b)
	})
	k.WorkerScratch = w.patchBytes() + (w.Points()+2)*w.matrixBytes
	return c.opening(k, func(item int) []kernel.Span {
		return []kernel.Span{{Buffer: w.weights, Start: whole.weightOffset(item % groups * d.panels * w.panelWidth), Bytes: whole.weightOffset(d.panels * w.panelWidth)}}
	})
}

// block is one item: a range of patches, and one of channels of the result.
type block struct {
	scratch                       unsafe.Pointer
	start, end, column, columnEnd int
}

// row returns where a patch has its row in one of the matrices in scratch.
func (w *winograd) row(b block, matrix, patch int) unsafe.Pointer {
	return unsafe.Add(b.scratch, matrix*w.matrixBytes+(patch-b.start)*w.rowBytes)
}

// multiplication returns the middle step for a block of some patches.
func (w *winograd) multiplication(c *compiler, patches int) *sweep {
	columns := basics.RoundUp(w.out, c.Lanes)
	at := placement{{{w.Points(), w.matrixBytes / floatSize}}, {{patches, w.rowBytes / floatSize}}, dense(columns)}
	p := &product{batches: w.Points(), rows: patches, columns: columns, from: at, depth: dense(w.in), panels: w.panels, panelWidth: w.panelWidth, tail: &tail{result: at}}
	p.shapeTiles(c.Target)
	p.width = w.panelWidth
	s := &sweep{product: p, slab: p.whole(), blocks: 1, fetches: true}
	s.chunk = s.chunkFor(c.Target)
	s.code = c.function(s.emit)
	return s
}

func (w *winograd) multiply(c *kernel.Call, worker *kernel.Worker, b block, s *sweep) {
	w.bind(c, worker)
	worker.Words[argSource], worker.Words[argResult] = uintptr(w.row(b, 1, b.start)), uintptr(b.scratch)-uintptr(b.column*floatSize)
	setRange(worker, argRow, 0, s.rows)
	if worker.Words[argAhead] = uintptr(s.weightOffset(w.panelWidth)); b.columnEnd-b.column < w.out {
		worker.Words[argAhead] = uintptr(s.weightBytes()) // the same panel at the next point
	}
	setRange(worker, argColumn, b.column, b.columnEnd)
	for point, step := 0, w.pointsPerCall(s.rows, b.columnEnd-b.column); point < w.Points(); point += step {
		setRange(worker, argBatch, point, min(point+step, w.Points()))
		call(s.code, worker)
	}
}

// pointsPerCall returns how many products make a call that is short enough, even with the narrowest vectors.
func (w *winograd) pointsPerCall(patches, columns int) int {
	const multiplyAddsPerCycle = 8
	return max(1, maxCallCycles/max(1, w.in*columns*max(patches/multiplyAddsPerCycle, 1)))
}

// corner returns the image, row and column of a patch's first result.
func (w *winograd) corner(index int) (image, y, x int) {
	across, within := basics.CeilDiv(w.across.out, w.width.outputs()), index%len(w.patches)
	return index / len(w.patches), within / across * w.height.outputs(), within % across * w.width.outputs()
}

func (w *winograd) evaluate(c *kernel.Call, worker *kernel.Worker, b block) {
	for index := b.start; index < b.end; {
		p := &w.patches[index%len(w.patches)]
		image, y, x := w.corner(index)
		pixel := (image*w.down.in+w.down.source(y, 0))*w.across.in + w.across.source(x, 0)
		count := min(p.alike, b.end-index)
		worker.Words[argSource] = uintptr(c.Buffers[w.source]) + uintptr(pixel*w.in*floatSize)
		worker.Words[argResult] = uintptr(w.row(b, 1, index))
		worker.Words[argTaps] = uintptr(count)
		call(p.evaluate, worker)
		index += count
	}
}

func (w *winograd) interpolate(c *kernel.Call, worker *kernel.Worker, b block) {
	w.bind(c, worker)
	for index := b.start; index < b.end; {
		p := &w.patches[index%len(w.patches)]
		image, y, x := w.corner(index)
		count := min(p.alike, b.end-index)
		worker.Words[argSource] = uintptr(w.row(b, 0, index)) - uintptr(b.column*floatSize)
		worker.Words[argRow] = uintptr((image*w.down.out+y)*w.across.out + x)
		worker.Words[argTaps] = uintptr(count)
		call(p.interpolate, worker)
		index += count
	}
	for index := b.start; index < b.end; index++ {
		if w.isUnbalanced(b, index) {
			w.recompute(c, worker, index)
		}
	}
}
