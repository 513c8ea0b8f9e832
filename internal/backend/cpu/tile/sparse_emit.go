package tile

import (
	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
	"github.com/trestle-ml/trestle/internal/base/basics"
)

// The words that the functions of a sparse product take, besides those of any product.
const (
	argSums   = argTaps + iota // the address of the scratch
	argBlocks                  // how many blocks to take
	argBefore                  // 0 if there are no sums in scratch yet
)

// emit generates the function that takes a range of rows through some blocks of the depth, each of the given steps. If it
// finishes, there is one block.
func (s *sparse) emit(a *vector.Asm, width, steps int, finishes bool) {
	row, waiting, ahead, found, top := a.Reg(), a.Reg(), a.Reg(), a.Reg(), a.NewLabel()
	vectorBytes := a.Lanes() * floatSize
	a.Bind(top)
	a.Set(waiting, arg(a, argSums))
	a.Set(ahead, arg(a, argWeights))
	a.Int(vector.Plus, ahead, arg(a, argAhead))
	a.Set(row, arg(a, argRow))
	s.findNonzeros(a, found, row, steps)
	a.While(row, vector.LT, arg(a, argRowEnd), func() {
		sums, before := a.Vecs(basics.CeilDiv(width, a.Lanes())), a.Reg()
		for _, sum := range sums {
			a.Zero(sum)
		}
		a.Set(before, arg(a, argBefore))
		a.If(before, vector.NE, vector.Imm(0), func() {
			for j, sum := range sums {
				a.Move(sum, vector.At(waiting, j*vectorBytes))
			}
		})
		a.FreeReg(before)
		s.fetchNextBlock(a, ahead, width)
		s.addNonzeros(a, found, row, sums, steps)
		if finishes {
			s.finish(a, row, sums, width)
		} else {
			for j, sum := range sums {
				a.Store(vector.Word, vector.At(waiting, j*vectorBytes), sum, a.Lanes())
			}
			a.Free(sums...)
		}
		a.Advance(waiting, len(sums)*vectorBytes)
		a.Advance(row, 1)
	})
	advance := func(word, by int) {
		a.Set(row, arg(a, word))
		a.Advance(row, by)
		a.Save(arg(a, word), row)
	}
	advance(argSource, steps*floatSize)
	advance(argWeights, steps*s.panelWidth*floatSize)
	advance(argBefore, 1)
	advance(argBlocks, -1)
	a.JumpIf(row, vector.GT, vector.Imm(0), top)
}

// fetchNextBlock asks for one row's share of the next block's weights. A lone row leaves those of its zeros where they are.
func (s *sparse) fetchNextBlock(a *vector.Asm, ahead vector.Reg, width int) {
	if s.rows == 1 {
		return
	}
	share := basics.CeilDiv(s.block*s.panelWidth*floatSize, s.rows/s.parts)
	for column := 0; column < width; column += s.panelWidth {
		for offset := 0; offset < share; offset += kernel.Alignment {
			a.Prefetch(vector.L2, vector.At(ahead, s.weightOffset(column)+offset))
		}
	}
	a.Advance(ahead, share)
}

// findNonzeros gives each step of a row's block whose element is not zero a bit in found.
func (s *sparse) findNonzeros(a *vector.Asm, found, row vector.Reg, steps int) {
	const rowsAhead = 2
	source, bits, x, zero, lanes := a.Reg(), a.Reg(), a.Vec(), a.Vec(), a.Lanes()
	a.Set(source, arg(a, argSource))
	s.from[rowAxis].emitOffset(a, source, row, 0)
	for offset := 0; offset < steps*floatSize && s.rows > 1; offset += kernel.Alignment {
		a.Prefetch(vector.L1, vector.At(source, s.from[rowAxis].offset(rowsAhead)*floatSize+offset))
	}
	a.Zero(zero)
	a.Set(found, vector.Imm(0))
	for first := 0; first < steps; first += lanes {
		a.Load(vector.Word, x, vector.At(source, first*floatSize), min(lanes, steps-first))
		a.Sifter().Differing(bits, x, zero)
		a.Int(vector.Shl, bits, vector.Imm(first))
		a.Int(vector.Plus, found, bits)
	}
	a.FreeReg(source, bits)
	a.Free(x, zero)
}

// addNonzeros emits the multiply-adds of one row in one block, at the steps that have a bit in found. It first finds
// those of the next row, which would otherwise wait for all these instructions.
func (s *sparse) addNonzeros(a *vector.Asm, found, row vector.Reg, sums []vector.Vec, steps int) {
	left, at := a.Reg(), a.Reg()
	if a.Set(left, found); s.rows > 1 {
		a.Address(at, vector.At(row, 1))
		a.Int(vector.Least, at, vector.Imm(s.rows-1))
		s.findNonzeros(a, found, at, steps)
	}
	source, weights, x := a.Reg(), a.Reg(), a.Vec()
	a.Set(source, arg(a, argSource))
	s.from[rowAxis].emitOffset(a, source, row, 0)
	a.Set(weights, arg(a, argWeights))
	a.If(left, vector.NE, vector.Imm(0), func() {
		top := a.NewLabel()
		a.AlignLoop()
		a.Bind(top)
		a.Sifter().TakeLowestBit(at, left)
		a.Broadcast(vector.Word, x, vector.At(source, 0).Indexed(at, floatSize))
		a.Int(vector.Times, at, vector.Imm(s.panelWidth*floatSize))
		a.Int(vector.Plus, at, weights)
		for j, sum := range sums {
			a.MulAdd(sum, x, vector.At(at, s.weightOffset(j*a.Lanes())))
		}
		a.JumpIf(left, vector.NE, vector.Imm(0), top)
	})
	a.FreeReg(left, at, source, weights)
	a.Free(x)
}

// finish emits the tail of one row, a panel at a time, and frees the sums.
func (s *sparse) finish(a *vector.Asm, row vector.Reg, sums []vector.Vec, width int) {
	column, lanes := a.Reg(), a.Lanes()
	a.Set(column, arg(a, argColumn))
	for first := 0; first < width; first += s.panelWidth {
		var cells []cell
		for at := first; at < min(first+s.panelWidth, width); at += lanes {
			cells = append(cells, cell{value: sums[at/lanes], column: at - first, lanes: min(lanes, width-at)})
		}
		s.tail.emit(a, [axisCount]vector.Integer{vector.Imm(0), row, column}, cells)
		a.Advance(column, s.panelWidth)
	}
	a.FreeReg(column)
}
