package tile

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/cpu/jit"
	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
)

// Winograd's method mixes all the inputs of a patch into each of its results, and counts on those that do not belong
// there to cancel. A NaN or an infinity does not, and a huge number leaves its rounding error behind. So the first step
// measures each patch, and one that is unbalanced is computed again by plain products.
//
// A pixel's energy is the sum of its channels' squares. Every result's window holds one of a few central pixels, and
// a patch is balanced if its whole energy is at most maxImbalance times the least of theirs. No input is then more
// than 256 times as large as what any result is rightly made of.
const maxImbalance = 1 << 16

// meter emits the measuring of a patch.
type meter struct {
	a *vector.Asm
	// central lists the central pixels. The first sums are theirs, and the other pixels take turns with the rest.
	central [][2]int
	sums    []vector.Vec
	turn    int
}

// centres returns places along one side of a patch, of which the window of each result holds one.
func (s span) centres(taps int) (places []int) {
	for window := 0; window < s.results; window += taps {
		places = append(places, max(s.first, min(window+(min(s.results-window, taps)+taps-1)/2, s.end-1)))
	}
	return slices.Compact(places)
}

func (w *winograd) newMeter(a *vector.Asm, down, across span) *meter {
	const sharedSums = 3
	m := &meter{a: a}
	for _, y := range down.centres(w.down.taps) {
		for _, x := range across.centres(w.across.taps) {
			m.central = append(m.central, [2]int{y, x})
		}
	}
	m.sums = a.Vecs(len(m.central) + sharedSums)
	return m
}

func (m *meter) reset() {
	for _, sum := range m.sums {
		m.a.Zero(sum)
	}
}

func (m *meter) add(y, x int, channels vector.Vec) {
	i := slices.Index(m.central, [2]int{y, x})
	if i < 0 {
		i = len(m.central) + m.turn%(len(m.sums)-len(m.central))
		m.turn++
	}
	m.a.MulAdd(m.sums[i], channels, channels)
}

// store writes the patch's imbalance: by how much its energy passes the limit.
func (m *meter) store(to vector.Mem) {
	a, last := m.a, len(m.sums)-1
	total, least := m.sums[last], m.sums[0]
	for _, sum := range m.sums[:last] {
		a.Binary(vector.Add, total, total, sum)
	}
	a.Reduce(vector.Add, total)
	for i, sum := range m.sums[:len(m.central)] {
		if a.Reduce(vector.Add, sum); i > 0 {
			a.Binary(vector.AtMost, least, least, sum)
		}
	}
	a.MulSub(total, least, a.Float(maxImbalance))
	a.Store(vector.Word, to, total, 1)
}

func (w *winograd) isUnbalanced(b block, index int) bool {
	imbalance := *(*float32)(w.row(b, w.Points()+1, index))
	return imbalance > 0 || imbalance != imbalance
}

// directPatches has the functions that compute, by plain products, a run of a patch's results, and one result.
// They read the patch from a copy that has zeros for the padding.
type directPatches struct {
	run, single *jit.Func
	length      int
}

// patchBytes returns the size of that copy, which starts a worker's scratch.
func (w *winograd) patchBytes() int { return kernel.Align(w.Points() * w.in * floatSize) }

func (w *winograd) compileDirect(c *compiler) {
	const longest = 4 // a tile of any panel can be so tall
	length := min(w.width.outputs(), longest)
	p := &product{
		batches: 1, columns: w.out, panels: 1, panelWidth: w.out, tail: w.tail, width: w.panelWidth,
		from:  placement{rowAxis: {{w.width.outputs(), w.in}}},
		depth: layout{{w.down.taps, w.width.inputs() * w.in}, {w.across.taps * w.in, 1}},
	}
	if !w.tail.fits(p.width, c.Lanes) {
		p.width = c.Lanes
	}
	ofHeight := func(height int) *jit.Func {
		return c.function(func(a *vector.Asm) {
			e := &productEmitter{sweep: &sweep{product: p, slab: p.whole()}, a: a, row: a.Reg(), column: a.Reg()}
			a.Set(e.row, arg(a, argRow))
			e.eachColumn(func(width int) { e.tile(height, width) })
		})
	}
	w.direct = directPatches{ofHeight(length), ofHeight(1), length}
}

// recompute stores a patch's results again, for the columns in the worker's words.
func (w *winograd) recompute(c *kernel.Call, worker *kernel.Worker, index int) {
	image, top, left := w.corner(index)
	n, pixel := w.width.inputs(), w.in*floatSize
	patch := kernel.Slice[byte](worker.Scratch, w.Points()*pixel)
	source := kernel.Slice[byte](c.Buffers[w.source], w.images*w.down.in*w.across.in*pixel)
	down, across := w.height.span(w.down, top), w.width.span(w.across, left)
	clear(patch)
	for y := down.first; y < down.end; y++ {
		from := (image*w.down.in+w.down.source(top, y))*w.across.in + w.across.source(left, across.first)
		copy(patch[(y*n+across.first)*pixel:(y*n+across.end)*pixel], source[from*pixel:])
	}
	worker.Words[argWeights], worker.Words[argBatch] = uintptr(c.Buffers[rawWeights]), 0
	for y := range down.results {
		// The code finds a row's source by the row's number among all results.
		first := (image*w.down.out+top+y)*w.across.out + left
		worker.Words[argSource] = uintptr(worker.Scratch) + uintptr((y*n-first)*pixel)
		for x := 0; x < across.results; {
			code, length := w.direct.run, w.direct.length
			if x+length > across.results {
				code, length = w.direct.single, 1
			}
			worker.Words[argRow] = uintptr(first + x)
			call(code, worker)
			x += length
		}
	}
}
