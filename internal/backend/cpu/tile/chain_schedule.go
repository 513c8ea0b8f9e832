package tile

import (
	"cmp"
	"slices"
	"strings"

	"github.com/trestle-ml/trestle/internal/backend/cpu/jit"
	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

// pipeline runs a chain. An item is one line of one slice of one image. A worker's scratch has a ring of lines for
// the window's source, and then one line for its result. A stage is told the address at which its whole buffer
// would have to start for the line under way to fall in its place.
type pipeline struct {
	*chain
	beforeCode, windowCode, afterCode, sumsCode *jit.Func
}

func (ch *chain) slices() int { return basics.CeilDiv(ch.channels, ch.slice) }

func (ch *chain) build(c *compiler) *kernel.Kernel {
	// Each thread but the first makes again the lines that its part shares with the one above. If that is
	// more than this share of them all, the first stage is better finished beforehand, in shared scratch.
	const repeatedShare = 4
	sourceItems := ch.sourceLines * ch.slices()
	if ch.atOnce > 1 {
		ch.ring = ch.atOnce
	} else if repeated := (c.Threads - 1) * (ch.down.taps - ch.down.stride); ch.before != nil && repeated*repeatedShare <= sourceItems {
		ch.ring = ch.down.taps
	}
	if ch.slices() > 1 {
		ch.before.lines = ch.down.in / ch.atOnce
	}
	if ch.ring > 0 && ch.after == nil && ch.before.columns == ch.channels {
		ch.before.forNext = ch.emitFetches
	}
	for _, p := range ch.products() {
		p.looksAhead = true
	}
	p := &pipeline{chain: ch, beforeCode: lineFunction(c, ch.before), windowCode: c.function(ch.emit), afterCode: lineFunction(c, ch.after)}
	if ch.sums {
		p.sumsCode = c.function(ch.emitSums)
	}
	// A line costs roughly half a cycle for each byte, besides its first product.
	cycles, first := ch.lineBytes()/ch.slices()/2, 0
	if ch.before != nil {
		first = ch.down.step / ch.element.Size() / c.Lanes * ch.before.depth.size() / 2
	}
	name := strings.Join(ch.names(), "+")
	k := c.loop(name, ch.lines*ch.slices(), cycles+first, p.runLines)
	if ch.atOnce > 1 {
		k = kernel.Loop(name, k.Count, ch.down.out, p.runLines)
	}
	k.WorkerScratch = ch.ringBytes() + ch.lineBytes()
	if ch.before == nil || ch.ring > 0 {
		return c.opening(k, func(item int) []kernel.Span { return ch.firstWeights(item, ch.down.out) })
	}
	before := c.loop("", sourceItems, first+ch.down.step/2, p.runAllBefore)
	k = kernel.Sequence(name, c.opening(before, func(item int) []kernel.Span { return ch.firstWeights(item, ch.down.in) }), k)
	k.SharedScratch = sourceItems * ch.down.step
	return k
}

func (ch *chain) products() []*product {
	return slices.DeleteFunc([]*product{ch.before, ch.after}, func(p *product) bool { return p == nil })
}

// firstWeights returns the weights that an item starts with, among lines of images of the given height.
func (ch *chain) firstWeights(item, height int) (spans []kernel.Span) {
	_, slice := ch.lineOf(item, height)
	for _, p := range ch.products() {
		spans = append(spans, p.weightsFrom(0, slice*ch.slice))
	}
	return spans
}

// emitFetches asks, in a tile of the first product, for that tile's share of the window's result and weights. The
// window does too little with each cache line to hide the wait for it.
func (ch *chain) emitFetches(a *vector.Asm, row, column vector.Reg, height, width int) {
	pointer, pixel := a.Reg(), a.Reg()
	defer a.FreeReg(pointer, pixel)
	fetch := func(cache vector.Cache, buffer, size, first int, at layout, count int) {
		a.Set(pointer, arg(a, argBuffers))
		a.Set(pointer, vector.At(pointer, 8*buffer))
		a.Address(pointer, vector.At(pointer, first*size).Indexed(column, size))
		at.emitOffsetOf(size, a, pointer, pixel, 0)
		for i := range count {
			for offset := 0; offset < width*size; offset += kernel.Alignment {
				a.Prefetch(cache, vector.At(pointer, at.offset(i)*size+offset))
			}
		}
	}
	if taps := ch.down.taps * ch.inner.taps * ch.group; ch.atOnce > 1 && ch.combiner == hlo.None {
		a.Set(pixel, row)
		a.If(pixel, vector.LT, vector.Imm(taps), func() { fetch(vector.L2, ch.weights, ch.weightSize, 0, layout{{taps, ch.channels}}, height) })
	}
	sources, rows := ch.sourceLines*ch.inner.in, ch.tail.result[rowAxis]
	if _, even := rows.linear(); even && sources%rows.size() == 0 {
		a.Set(pixel, arg(a, argBatch))
		a.Int(vector.Times, pixel, vector.Imm(ch.before.rows))
		a.Int(vector.Plus, pixel, row)
		a.Divide(pixel, sources/rows.size())
		fetch(vector.ToWrite, ch.result, ch.tail.size(), ch.tail.first, rows, basics.CeilDiv(height, sources/rows.size()))
	}
}

// emitSums generates the function that adds up a range of channels over the line at argSource.
func (ch *chain) emitSums(a *vector.Asm) {
	const side = 4
	channel, source := a.Reg(), a.Reg()
	eachTile(a, channel, a.Lanes(), ch.channels, func(lanes int) {
		sums, term, pixel := a.Vecs(side), a.Vec(), ch.channels*floatSize
		add := func(count int) {
			for i, sum := range sums[:count] {
				a.Load(vector.Word, term, vector.At(source, i*pixel), lanes)
				a.Binary(vector.Add, sum, sum, term)
			}
			a.Advance(source, count*pixel)
		}
		for _, sum := range sums {
			a.Zero(sum)
		}
		a.Set(source, arg(a, argSource))
		a.Address(source, vector.At(source, 0).Indexed(channel, floatSize))
		a.Repeat(ch.inner.out/side, func() { add(side) })
		add(ch.inner.out % side)
		for _, sum := range sums[1:] {
			a.Binary(vector.Add, sums[0], sums[0], sum)
		}
		a.Set(source, arg(a, argResult))
		a.Store(vector.Word, vector.At(source, 0).Indexed(channel, floatSize), sums[0], lanes)
		a.Free(append(sums, term)...)
	})
}

// needs returns the range of lines that the window reads for one of its own.
func (ch *chain) needs(line int) (first, end int) {
	position := line % ch.down.out
	tap, count := ch.down.inside(position)
	if count == 0 {
		return 0, 0
	}
	first = line/ch.down.out*ch.down.in + ch.down.source(position, tap)
	return first, first + count
}

func (ch *chain) ringBytes() int { return kernel.Align(ch.ring * ch.down.step) }

func (ch *chain) lineBytes() int { return ch.inner.out * ch.channels * ch.tail.size() }

// lineOf returns an item's line among those of all images, which have the given height, and its slice.
func (ch *chain) lineOf(item, height int) (line, slice int) {
	plane := item / height
	return plane/ch.slices()*height + item%height, plane % ch.slices()
}

// between returns the address of the window's source for one line of a slice.
func (ch *chain) between(c *kernel.Call, w *kernel.Worker, line, slice int) uintptr {
	start, skipped := w.Scratch, slice*ch.sourceLines
	if ch.ring > 0 {
		skipped = line%ch.ring - line
	} else {
		start = c.Shared
	}
	return uintptr(start) + uintptr(skipped*ch.down.step-slice*ch.slice*ch.element.Size())
}

func (ch *chain) afterRing(w *kernel.Worker, line int) uintptr {
	return uintptr(w.Scratch) + uintptr(ch.ringBytes()-line*ch.lineBytes())
}

func (p *pipeline) runAllBefore(c *kernel.Call, w *kernel.Worker, start, end int) {
	for item := start; item < end; item++ {
		line, slice := p.lineOf(item, p.down.in)
		p.before.lookAhead(c, w, item > start || w.Resumes)
		p.runBefore(c, w, line, slice)
	}
}

func (p *pipeline) runBefore(c *kernel.Call, w *kernel.Worker, line, slice int) {
	first := p.before
	first.bind(c, w)
	w.Words[argResult] = p.between(c, w, line, slice)
	if setRange(w, argColumn, 0, first.columns); first.lines > 0 {
		setRange(w, argColumn, slice*p.slice, (slice+1)*p.slice)
		w.Words[argAhead] = uintptr(first.weightOffset(p.slice) + line%first.lines*first.weightOffset(first.panelWidth)/first.lines)
		if w.Last && p.atOnce > 1 {
			first.aimAtNext(c, w, 0, slice*p.slice)
		}
	}
	first.runLine(p.beforeCode, w, line/p.atOnce)
}

func (p *pipeline) runLines(c *kernel.Call, w *kernel.Worker, start, end int) {
	made := 0
	for item := start; item < end; item++ {
		line, slice := p.lineOf(item, p.down.out)
		if item%p.down.out == 0 {
			made = 0
		} else if item == start && w.Resumes {
			_, made = p.needs(line - 1)
		}
		if some := cmp.Or(p.before, p.after); some != nil {
			some.lookAhead(c, w, item > start || w.Resumes)
		}
		first, limit := p.needs(line)
		for made = max(made, first-first%p.atOnce); p.ring > 0 && made < limit; made += p.atOnce {
			p.runBefore(c, w, made, slice)
		}
		p.bind(c, w)
		if p.before != nil {
			w.Words[argSource] = p.between(c, w, first, slice)
		}
		if p.ring > 0 {
			w.Words[argWrap] = uintptr(limit - (first/p.ring+1)*p.ring + 1)
		}
		p.runFromWindow(c, w, line, slice)
	}
}

// runFromWindow runs the window, whose buffers are in the worker's words, and what follows it.
func (p *pipeline) runFromWindow(c *kernel.Call, w *kernel.Worker, line, slice int) {
	if p.after != nil {
		w.Words[argResult] = p.afterRing(w, line)
	}
	p.locate(w, line)
	setRange(w, argRow, 0, p.inner.out)
	setRange(w, argColumn, slice*p.slice, (slice+1)*p.slice)
	call(p.windowCode, w)
	if p.sums {
		w.Words[argSource] = w.Words[argResult] + uintptr(line*p.lineBytes())
		w.Words[argResult] = uintptr(c.Buffers[len(c.Buffers)-2]) + uintptr(line*p.channels*floatSize)
		call(p.sumsCode, w)
	}
	if p.after != nil {
		p.after.bind(c, w)
		w.Words[argSource] = p.afterRing(w, line)
		setRange(w, argColumn, 0, p.after.columns)
		p.after.runLine(p.afterCode, w, line)
	}
}
