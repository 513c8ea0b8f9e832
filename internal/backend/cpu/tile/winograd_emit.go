package tile

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/cpu/jit"
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
)

// span is the part of a patch's side that lies within the image: inputs first up to end, and some results.
type span struct{ first, end, results int }

func (s span) has(i int) bool { return i >= s.first && i < s.end }

// span returns that of the patches whose first result is at a position.
func (s side) span(along slide, position int) span {
	start := along.source(position, 0)
	return span{max(0, -start), min(s.inputs(), along.in-start), min(s.outputs(), along.out-position)}
}

func (s side) spans(along slide) (spans []span) {
	for position := 0; position < along.out; position += s.outputs() {
		spans = append(spans, s.span(along, position))
	}
	return spans
}

// compilePatches generates the first and last steps for each way in which a patch meets the edges.
func (w *winograd) compilePatches(c *compiler) {
	evaluators, interpolators := map[[2]span]*jit.Func{}, map[[2]int]*jit.Func{}
	columns := w.width.spans(w.across)
	for _, down := range w.height.spans(w.down) {
		row := make([]patch, len(columns))
		for i, across := range slices.Backward(columns) {
			spans, sizes := [2]span{down, across}, [2]int{down.results, across.results}
			if evaluators[spans] == nil {
				evaluators[spans] = c.function(func(a *vector.Asm) { w.emitEvaluate(a, down, across) })
			}
			if interpolators[sizes] == nil {
				interpolators[sizes] = c.function(func(a *vector.Asm) { w.emitInterpolate(a, down.results, across.results) })
			}
			row[i] = patch{evaluators[spans], interpolators[sizes], 1}
			if i+1 < len(row) && columns[i+1] == across {
				row[i].alike += row[i+1].alike
			}
		}
		w.patches = append(w.patches, row...)
	}
}

// halfway returns where a patch that has been transformed along its height keeps one vector.
func (w *winograd) halfway(a *vector.Asm, frame vector.Reg, row, column int) vector.Mem {
	return vector.At(frame, (row*w.width.inputs()+column)*a.Lanes()*floatSize)
}

// alignedFrame returns a register that points at our part of the frame, aligned for whole vectors.
func alignedFrame(a *vector.Asm) vector.Reg {
	frame, size := a.Reg(), a.Lanes()*floatSize
	a.Address(frame, a.Frame(ownFrame+size-1))
	a.Int(vector.BitAnd, frame, vector.Imm(-size))
	return frame
}

// emitEvaluate generates the first step for argTaps patches in a row.
func (w *winograd) emitEvaluate(a *vector.Asm, down, across span) {
	a.HoldConstants()
	source, result, patches, channel, frame := a.Reg(), a.Reg(), a.Reg(), a.Reg(), alignedFrame(a)
	a.Set(source, arg(a, argSource))
	a.Set(result, arg(a, argResult))
	a.Set(patches, arg(a, argTaps))
	n, pixel := w.width.inputs(), w.in*floatSize
	vecs, meter := a.Vecs(max(w.height.inputs(), n)), w.newMeter(a, down, across)
	column, row := vecs[:w.height.inputs()], vecs[:n]
	load := func(line []vector.Vec, inside span, lanes int, at func(i int) vector.Mem) {
		for i, v := range line {
			if inside.has(i) {
				a.Load(vector.Word, v, at(i), lanes)
			} else {
				a.Zero(v)
			}
		}
	}
	a.Loop(patches, func() {
		meter.reset()
		eachVector(a, channel, w.in, func(lanes int) {
			for x := across.first; x < across.end; x++ {
				load(column, down, lanes, func(y int) vector.Mem { return vector.At(source, (y*w.across.in+x)*pixel).Indexed(channel, floatSize) })
				for y := down.first; y < down.end; y++ {
					meter.add(y, x, column[y])
				}
				w.height.evaluateLine(a, column, func(y int) vector.Mem { return w.halfway(a, frame, y, x) })
			}
			for y := range column {
				load(row, across, a.Lanes(), func(x int) vector.Mem { return w.halfway(a, frame, y, x) })
				w.width.evaluateLine(a, row, func(x int) vector.Mem { return vector.At(result, (y*n+x)*w.matrixBytes).Indexed(channel, floatSize) })
			}
		})
		meter.store(vector.At(result, w.Points()*w.matrixBytes))
		a.Advance(source, w.width.outputs()*pixel)
		a.Advance(result, w.rowBytes)
	})
}

// evaluateLine stores a line's value at each point. Those at opposite points share their even and odd terms.
func (s side) evaluateLine(a *vector.Asm, line []vector.Vec, to func(point int) vector.Mem) {
	if s.taps == 1 {
		a.Store(vector.Word, to(0), line[0], a.Lanes())
		return
	}
	even, odd, value := a.Vec(), a.Vec(), a.Vec()
	defer a.Free(even, odd, value)
	// terms sums every other term of a basis polynomial, from the top one down, which is taken to weigh 1.
	terms := func(dst vector.Vec, basis []float64, top int) {
		a.Move(dst, line[top])
		for power := top - 2; power >= 0; power -= 2 {
			addScaled(a, dst, line[power], basis[power]/basis[top])
		}
	}
	last := len(line) - 1
	for point, top := range [...]int{last - 1, last} {
		terms(value, s.basis(point*last), top)
		a.Store(vector.Word, to(point*last), value, a.Lanes())
	}
	for pair, p := range s.pairs {
		point := 1 + 2*pair
		terms(even, s.basis(point), last-1)
		terms(odd, s.basis(point), last-2)
		for i, weight := range [...]float64{p, -p} {
			a.Move(value, even)
			addScaled(a, value, odd, weight)
			a.Store(vector.Word, to(point+i), value, a.Lanes())
		}
	}
}

func addScaled(a *vector.Asm, sum, term vector.Vec, weight float64) {
	switch weight {
	case 0:
	case 1:
		a.Binary(vector.Add, sum, sum, term)
	case -1:
		a.Binary(vector.Sub, sum, sum, term)
	default:
		a.MulAdd(sum, term, a.Float(float32(weight)))
	}
}

// emitInterpolate generates the last step for a range of channels of argTaps patches in a row, which have height by width results.
func (w *winograd) emitInterpolate(a *vector.Asm, height, width int) {
	a.HoldConstants()
	source, pixel, patches, channel, frame := a.Reg(), a.Reg(), a.Reg(), a.Reg(), alignedFrame(a)
	a.Set(source, arg(a, argSource))
	a.Set(pixel, arg(a, argRow))
	a.Set(patches, arg(a, argTaps))
	n := w.width.inputs()
	a.Loop(patches, func() {
		eachTile(a, channel, a.Lanes(), w.out, func(lanes int) {
			for x := range n {
				line := w.height.interpolateLine(a, height, func(y int) vector.Mem {
					return vector.At(source, (y*n+x)*w.matrixBytes).Indexed(channel, floatSize)
				})
				for y, v := range line {
					a.Store(vector.Word, w.halfway(a, frame, y, x), v, a.Lanes())
				}
				a.Free(line...)
			}
			for y := range height {
				var cells []cell
				for x, v := range w.width.interpolateLine(a, width, func(x int) vector.Mem { return w.halfway(a, frame, y, x) }) {
					cells = append(cells, cell{value: v, row: y*w.across.out + x, lanes: lanes})
				}
				w.tail.emit(a, [axisCount]vector.Integer{vector.Imm(0), pixel, channel}, cells)
			}
		})
		a.Advance(source, w.rowBytes)
		a.Advance(pixel, w.width.outputs())
	})
}

// interpolateLine returns new registers with a line's first count results. Even results take the sum of
// the products at opposite points, and odd ones their difference.
func (s side) interpolateLine(a *vector.Asm, count int, from func(point int) vector.Mem) []vector.Vec {
	results, parts := a.Vecs(count), a.Vecs(2)
	defer a.Free(parts...)
	for i, result := range results {
		switch i {
		case 0:
			a.Move(result, from(0))
		case s.outputs() - 1:
			a.Move(result, from(s.inputs()-1))
		default:
			a.Zero(result)
		}
	}
	for pair := range (s.inputs() - 1) / 2 {
		a.Move(parts[1], from(1+2*pair))
		var opposite vector.Operand = from(2 + 2*pair)
		if a.ISA.LoadsApart {
			loaded := a.Vec()
			defer a.Free(loaded)
			a.Move(loaded, opposite)
			opposite = loaded
		}
		a.Binary(vector.Add, parts[0], parts[1], opposite)
		a.Binary(vector.Sub, parts[1], parts[1], opposite)
		for i, result := range results {
			addScaled(a, result, parts[i%2], s.interpolation(pair, i))
		}
	}
	return results
}
