package tile

import (
	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
	"github.com/trestle-ml/trestle/internal/base/basics"
)

// A kernel's first tiles would wait for their weights to come from memory, and with many threads most tiles are among
// the first. So each kernel says which weights each thread opens with, and the products before it fetch those as they go.

// opening gives a kernel, which is one loop, the spans that a thread reads first when its part starts at an item.
func (c *compiler) opening(k *kernel.Kernel, spans func(item int) []kernel.Span) *kernel.Kernel {
	ranges := basics.CeilDiv(k.Count, k.Grain)
	parts := min(ranges, c.Threads)
	for part := range parts {
		opening, room := spans(part*ranges/parts*k.Grain), c.L2/2
		for i := range opening {
			opening[i].Bytes = min(opening[i].Bytes, room)
			room -= opening[i].Bytes
		}
		k.Opening = append(k.Opening, opening)
	}
	return k
}

// weightsFrom returns the weights of a product's batch from the top of a column on.
func (p *product) weightsFrom(batch, column int) kernel.Span {
	return kernel.Span{Buffer: p.weights, Start: batch*p.weightBytes() + p.weightOffset(column), Bytes: p.weightBytes() - p.weightOffset(column)}
}

// lookAhead tells the products of a range which weights of the next kernel to fetch. With none left, they fetch what they have.
func (p *product) lookAhead(c *kernel.Call, w *kernel.Worker, resumes bool) {
	if !resumes {
		own := uintptr(c.Buffers[p.weights]) + uintptr(p.weightBytes())
		w.Words[argNext], w.Words[argNextEnd], w.Words[argNextSpan] = own, own, 0
	}
	if w.Words[argNext] >= w.Words[argNextEnd] {
		if start, end, ok := c.Upcoming(w, int(w.Words[argNextSpan])); ok {
			w.Words[argNext], w.Words[argNextEnd] = start, end
			w.Words[argNextSpan]++
		}
	}
}

// aimAtNext makes the tiles of a column, which would fetch the panel after theirs, fetch the next kernel's first instead.
func (p *product) aimAtNext(c *kernel.Call, w *kernel.Worker, batch, column int) {
	if start, _, ok := c.Upcoming(w, 0); ok {
		w.Words[argAhead] = start - w.Words[argWeights] - uintptr(p.weightsFrom(batch, column).Start)
	}
}

// nextPerStep is how many bytes of the next kernel's weights a tile asks for in each step of its depth.
const nextPerStep = 32

// locateNextKernel points ahead at the next kernel's weights, if the tile has no panel of its own to fetch.
func (t *tileEmitter) locateNextKernel() {
	a := t.a
	if !t.looksAhead || t.fetches || t.steps.size() < minLoopSteps || a.ISA.ShortOffsets {
		return
	}
	// Once at the end, tiles ask for the last bytes again, which costs less than a test in their loops.
	bytes := t.steps.size() * nextPerStep
	t.fetchesNextKernel = true
	a.Set(t.ahead, arg(a, argNext))
	a.Advance(t.ahead, bytes)
	a.If(t.ahead, vector.GT, arg(a, argNextEnd), func() { a.Set(t.ahead, arg(a, argNextEnd)) })
	a.Save(arg(a, argNext), t.ahead)
	a.Advance(t.ahead, -bytes)
}
