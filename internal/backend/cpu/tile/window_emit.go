package tile

import (
	"maps"
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/cpu/expr"
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

// windowEmitter generates the function that computes a range of positions and one of channels in one line. The
// line's first pixel comes as argBatch.
type windowEmitter struct {
	*window
	a                        *vector.Asm
	position, pixel, channel vector.Reg

	// The tile under way is like the one that starts at position first.
	first, lanes int
	sums         []vector.Vec
}

func (w *window) emit(a *vector.Asm) {
	e := &windowEmitter{window: w, a: a, position: a.Reg(), pixel: a.Reg(), channel: a.Reg()}
	emitRuns(a, e.position, argRow, w.runs(), func(r run) {
		e.first = r.end - r.size
		a.Set(e.pixel, arg(a, argBatch))
		a.Int(vector.Plus, e.pixel, e.position)
		eachTile(a, e.channel, a.Lanes(), w.channels, func(lanes int) {
			e.lanes = lanes
			e.tile(r.size)
		})
	})
}

// eachVector steps index through count columns, calling body to emit a whole vector and then what is left.
func eachVector(a *vector.Asm, index vector.Reg, count int, body func(lanes int)) {
	eachRun(a, index, a.Lanes(), count, body)
}

// eachRun is eachVector for runs of any width.
func eachRun(a *vector.Asm, index vector.Reg, width, count int, body func(width int)) {
	a.Set(index, vector.Imm(0))
	rest := count % width
	if count > rest {
		top := a.NewLabel()
		a.Bind(top)
		body(width)
		a.Advance(index, width)
		a.JumpIf(index, vector.LT, vector.Imm(count-rest), top)
	}
	if rest > 0 {
		body(rest)
	}
}

// runs cuts a line into tiles. Those that miss the padding make one run, and each other is a run of its own.
func (w *window) runs() []run {
	var runs []run
	s, joinable := w.inner, false
	for first := 0; first < s.out; first += w.run {
		size := min(w.run, s.out-first)
		plain := size == w.run && s.source(first, 0) >= 0 && s.source(first+size-1, s.taps-1) < s.in
		if plain && joinable {
			runs[len(runs)-1].end += size
		} else {
			runs = append(runs, run{size, first + size})
		}
		joinable = plain
	}
	return runs
}

func (e *windowEmitter) tile(size int) {
	a, source, weights := e.a, e.a.Reg(), e.a.Reg()
	a.Set(source, e.position)
	a.Int(vector.Times, source, vector.Imm(e.inner.stride*e.inner.step))
	a.Int(vector.Plus, source, arg(a, argSource))
	a.Address(source, vector.At(source, -e.lead()).Indexed(e.channel, e.element.Size()))
	a.Set(weights, arg(a, argWeights))
	a.Address(weights, vector.At(weights, 0).Indexed(e.channel, e.weightSize))

	e.sums = a.Vecs(size)
	cells := make([]cell, size)
	for i, sum := range e.sums {
		switch {
		case e.combiner == hlo.None || e.combiner == hlo.Add:
			a.Zero(sum)
		case e.floor != nil:
			a.Move(sum, expr.Splat(a, e.floor.Literal))
		default:
			a.Move(sum, expr.Splat(a, hlo.Identity(e.combiner, e.tail.core.DType)))
		}
		cells[i] = cell{value: sum, row: i, lanes: e.lanes}
	}
	e.outerTaps(slices.DeleteFunc(slices.Clone(e.outer), slide.isStill), argTaps, source, weights)
	a.FreeReg(source, weights)
	e.tail.emit(a, [axisCount]vector.Integer{vector.Imm(0), e.pixel, e.channel}, cells)
}

// lead returns how many bytes the source pointer stays before a tile's first position, so that no offset is negative.
func (e *windowEmitter) lead() int {
	if !e.a.ISA.ShortOffsets {
		return 0
	}
	return e.inner.low * e.inner.step
}

// outerTaps loops over the taps that the words from word on count. It leaves the pointers of the
// outermost loop where they end.
func (e *windowEmitter) outerTaps(slides []slide, word int, source, weights vector.Reg) {
	if len(slides) == 0 {
		e.allInnerTaps(source, weights)
		return
	}
	a, counter := e.a, e.a.Reg()
	steps := map[vector.Reg]int{source: slides[0].dilation * slides[0].step, weights: slides[0].weightStep}
	a.Set(counter, arg(a, word))
	a.If(counter, vector.GT, vector.Imm(0), func() {
		a.Loop(counter, func() {
			e.outerTaps(slides[1:], word+1, source, weights)
			a.Advance(source, steps[source])
			a.Advance(weights, steps[weights])
			if e.ring > 0 {
				a.If(counter, vector.EQ, arg(a, argWrap), func() { a.Advance(source, -e.ring*steps[source]) })
			}
		})
	})
	if word > argTaps {
		for _, pointer := range []vector.Reg{source, weights} {
			a.Set(counter, arg(a, word))
			a.Int(vector.Times, counter, vector.Imm(steps[pointer]))
			a.Int(vector.Minus, pointer, counter)
		}
	}
	a.FreeReg(counter)
}

// allInnerTaps takes in the taps of the innermost dimension, and leaves the pointers as they were.
func (e *windowEmitter) allInnerTaps(source, weights vector.Reg) {
	a, s := e.a, e.inner
	some := func(first int) {
		for member := range e.group {
			e.innerTaps(first, min(heldTaps, s.taps-first), member, source, weights)
		}
	}
	advance := func(taps int) {
		a.Advance(source, taps*s.dilation*s.step)
		a.Advance(weights, taps*s.weightStep)
	}
	// The first position is the last to leave the padding, and the last position the first to reach it again.
	start, _ := s.inside(e.first)
	skipped, count := s.inside(e.first + len(e.sums) - 1)
	for first := 0; first < s.taps; {
		turns := (skipped + count - first) / heldTaps
		if first < start || turns < 2 || s.taps*len(e.sums) <= maxUnrolledSteps {
			some(first)
			first += heldTaps
			continue
		}
		a.Repeat(turns, func() {
			some(first)
			advance(heldTaps)
		})
		advance(-turns * heldTaps)
		first += turns * heldTaps
	}
}

// innerTaps takes in count taps of every position in the tile, from one member of each group of channels.
func (e *windowEmitter) innerTaps(first, count, member int, source, weights vector.Reg) {
	type use struct{ position, tap int }
	a, s, uses := e.a, e.inner, map[int][]use{}
	for position := range e.sums {
		for tap := range count {
			if at := s.source(e.first+position, first+tap); at >= 0 && at < s.in {
				uses[at] = append(uses[at], use{position, tap})
			}
		}
	}
	if len(uses) == 0 {
		return
	}
	var held []vector.Vec
	product, weightElem := vector.Floats, vector.Word
	if e.tail.core.DType.IsInteger() {
		product, weightElem = a.ISA.Shorts()
	}
	if e.combiner == hlo.None {
		held = a.Vecs(count)
	}
	for tap, weight := range held {
		a.Load(weightElem, weight, vector.At(weights, (first+tap)*s.weightStep+member*e.channels*e.weightSize), e.lanes)
	}
	element, order := a.Vec(), vector.Vec(0)
	if e.group > 1 {
		order = a.Vec()
		defer a.Free(order)
		a.Move(order, a.Table(func(lane int) uint32 { return uint32(lane/e.group*e.group + member) }))
	}
	for _, at := range slices.Sorted(maps.Keys(uses)) {
		a.Load(expr.Elem(e.element), element, vector.At(source, e.lead()+(at-e.first*s.stride)*s.step), e.lanes)
		if e.zero != nil {
			a.Binary(vector.IntSub, element, element, expr.Splat(a, e.zero.Literal))
		}
		if e.group > 1 {
			a.Binary(vector.Permute, element, order, element)
		}
		for _, u := range uses[at] {
			switch sum := e.sums[u.position]; {
			case e.combiner == hlo.None:
				a.AddProducts(product, sum, element, held[u.tap])
			case e.floor != nil:
				a.Binary(vector.Larger, sum, element, sum)
			default:
				a.Binary(expr.Combiner(e.combiner, e.tail.core.DType), sum, sum, element)
			}
		}
	}
	a.Free(append(held, element)...)
}
