package tile

import (
	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
	"github.com/trestle-ml/trestle/internal/base/basics"
)

// What the tiles of a product ask the caches for ahead of its use.

// A product of up to fewRows rows is over so soon that each wait for another core counts.
const fewRows = 2

// fetchFewRows asks for the whole source of a product with few rows. Another thread has probably just written it,
// and the steps would wait for one line after another.
func (t *tileEmitter) fetchFewRows() {
	const mostBytes = 4 << 10
	if t.rows > fewRows || t.batches > 1 || t.resumes || !t.areAdjacent(t.depth) {
		return
	}
	for _, row := range t.sourceRows {
		for offset := 0; offset < min(t.depth.size()*floatSize, mostBytes); offset += kernel.Alignment {
			t.a.Prefetch(vector.L1, row.Plus(offset))
		}
	}
}

// fetch asks for as much of the next panel as is the share of some steps of one tile in a block.
func (t *tileEmitter) fetch(steps int) {
	t.fetchNextRows(steps)
	share := 0
	if t.fetches {
		share = basics.CeilDiv(steps*t.panelWidth*floatSize, t.rowTiles()/t.blocks*max(1, t.lines))
	} else if t.fetchesNextKernel {
		share = steps * nextPerStep
	}
	cache := vector.L2
	if t.chunk > 0 {
		cache = vector.L1
	}
	for offset := 0; offset < share; offset += kernel.Alignment {
		t.a.Prefetch(cache, vector.At(t.ahead, offset))
	}
	t.a.Advance(t.ahead, share)
}

// locateNextRows points nextRows at the rows that a later tile will read, unless they are likely to be in this core's
// cache. With a head they are those of its largest input, after the rows that are in scratch.
func (t *tileEmitter) locateNextRows() {
	const cached, leastTiles = 128 << 10, 4
	a, depth := t.a, t.rowLength()
	if !t.areAdjacent(t.depth) || t.vectors < 2 || a.ISA.ShortOffsets || t.sourceInCache {
		return
	}
	inputs, skipped := []input{{buffer: t.source, at: t.from}}, len(t.sourceRows)
	if t.head != nil {
		inputs, skipped = t.head.steps.inputs, t.head.capacity
	}
	for _, in := range inputs {
		size := t.sourceSize()
		if in.value != nil {
			size = in.value.DType.Size()
		}
		stride, even := in.at[rowAxis].linear()
		isLarge := t.byRows && stride >= depth && in.at[batchAxis].size()*t.rows*depth*size > cached
		// Other threads have made much of a smaller source. Without gaps, it takes few requests.
		isShared := t.looksAhead && t.head == nil && stride == t.steps.size()*t.kind.Group() && t.rowTiles() >= leastTiles
		if even && (isLarge || isShared) {
			t.nextRows, t.nextStride, t.nextStep = a.Reg(), stride*size, t.kind.Group()*size
			a.Set(t.nextRows, arg(a, argBuffers))
			a.Set(t.nextRows, vector.At(t.nextRows, 8*in.buffer))
			a.Advance(t.nextRows, in.first*size+t.start.source)
			in.at[batchAxis].emitOffsetOf(size, a, t.nextRows, arg(a, argBatch), 0)
			in.at[rowAxis].emitOffsetOf(size, a, t.nextRows, t.row, skipped)
			return
		}
	}
}

// fetchNextRows asks for the share of some steps. Rows without gaps are one run, which takes fewer requests.
func (t *tileEmitter) fetchNextRows(steps int) {
	if t.nextStride == 0 {
		return
	}
	count, apart, share := len(t.sourceRows), t.nextStride, steps*t.nextStep
	if t.nextStride == t.steps.size()*t.nextStep {
		count, apart, share = basics.CeilDiv(count*share, kernel.Alignment), kernel.Alignment, count*share
	}
	for i := range count {
		t.a.Prefetch(vector.L2, vector.At(t.nextRows, i*apart))
	}
	t.a.Advance(t.nextRows, share)
}
