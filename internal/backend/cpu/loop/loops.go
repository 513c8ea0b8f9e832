package loop

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/cpu/expr"
	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/nest"
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

const (
	wordBytes = 8
	laneBytes = 4
	// A nest's time follows from its instructions, or from its bytes, which another core has probably just written.
	instructionsPerCycle, bytesPerCycle = 2, 8
)

// assembler emits the function of one nest.
type assembler struct {
	*vector.Asm
	*nest.Nest
	function
	region *hlo.Block

	unroll   int
	counters []*variable
	// temporary holds a variable that has no register, for an instruction or two.
	temporary vector.Reg
	// looked and index serve the loads that look up where to read.
	looked, index vector.Reg
	// held says which lookups have left their result in looked.
	held lookupKey

	rows  map[rowKey]vector.Mem
	cache map[*nest.Node]place
	// cached has the nodes that an earlier phase has written to their place in cache.
	cached map[*nest.Node]bool
}

// variable is a loop's counter or a stream's pointer. Those of the inner loops get registers, and the rest live in scratch.
type variable struct {
	home       vector.Mem
	register   vector.Reg
	inRegister bool
}

// stream is a pointer that walks a buffer as the loops advance. Accesses that differ only in their offsets share one.
type stream struct {
	variable
	buffer int
	// strides are in bytes.
	strides []int
	// lag is what must be added to the pointer, at this point of the code, to bring it up to date.
	lag int
}

// piece is the part of a round that one vector holds.
type piece struct {
	// row and lane say how far past the start of the round it lies, along the blocked and the vector dimension.
	row, lane int
	count     int
}

// assemble fails if the nest needs more than the instruction set has.
func assemble(isa *vector.ISA, n *nest.Nest, region *hlo.Block) (*function, []byte, error) {
	a := &assembler{Asm: isa.New(), Nest: n, region: region, rows: map[rowKey]vector.Mem{}}
	a.HoldConstants()
	a.chooseUnroll()
	a.share()
	a.openStreams()
	a.placeVariables()
	a.loops(len(a.counts)-1, a.Inner, []piece{{count: 1}}, a.phases)
	code, err := a.Finish()
	r := a.function
	return &r, code, err
}

// chooseUnroll keeps long bodies from growing longer.
func (a *assembler) chooseUnroll() {
	const longBody = 320
	cost := 1
	for _, node := range a.Nodes {
		cost += expr.Cost(node.Value.Op)
	}
	if a.unroll = nest.MaxUnroll; !a.acrossLanes() {
		a.unroll = a.ColumnsAtOnce()
	}
	a.unroll = max(1, min(a.unroll, longBody/cost))
	if a.Blocked {
		a.unroll = 1
	}
}

// stepAlong returns how many indices of dimension k one round covers.
func (a *assembler) stepAlong(k int) int {
	switch {
	case k == a.Vector:
		return a.unroll * a.Width
	case a.Blocked && k == a.Vector-1:
		return a.Lanes()
	default:
		return 1
	}
}

// share gives threads the fewest outer loops that make a unit short enough.
func (a *assembler) share() {
	a.cycles, a.units = max(a.Cost/instructionsPerCycle, a.Bytes()/bytesPerCycle)+1, 1
	for k, d := range a.Dims {
		if d.Reduced || k > a.Inner || k > 0 && a.cycles/a.units <= kernel.Grain(1) {
			break
		}
		a.step = a.stepAlong(k)
		a.counts, a.ragged = append(a.counts, basics.CeilDiv(d.Size, a.step)), d.Size%a.step != 0
		a.units *= a.counts[k]
	}
}

// reserve returns the offset of some unused bytes of scratch.
func (a *assembler) reserve(bytes int) int {
	offset := a.scratch
	a.scratch += kernel.Align(bytes)
	return offset
}

func (a *assembler) vectorBytes() int { return a.Lanes() * laneBytes }

func (a *assembler) word(i int) vector.Mem { return vector.At(a.Args, i*wordBytes) }

// placeVariables hands out registers from the innermost loop outwards.
func (a *assembler) placeVariables() {
	a.temporary = a.Reg()
	if slices.ContainsFunc(a.Nodes, func(node *nest.Node) bool { return len(node.Lookups) > 0 }) {
		a.looked, a.index = a.Reg(), a.Reg()
	}
	promote := func(v *variable) {
		if !v.inRegister && a.RegsLeft() > 1 {
			v.register, v.inRegister = a.Reg(), true
		}
	}
	a.counters = make([]*variable, len(a.Dims))
	for k := len(a.Dims) - 1; k >= 0; k-- {
		a.counters[k] = &variable{home: a.word(pointerWords + len(a.streams) + k)}
		promote(a.counters[k])
		for _, s := range a.streams {
			if s.strides[k] != 0 || k == 0 {
				promote(&s.variable)
			}
		}
	}
	for i, s := range a.streams {
		if s.home = a.word(pointerWords + i); s.inRegister {
			a.Set(s.register, s.home)
		}
	}
}

// read returns a register that holds a variable until the next one is read.
func (a *assembler) read(v *variable) vector.Reg {
	if v.inRegister {
		return v.register
	}
	a.Set(a.temporary, v.home)
	return a.temporary
}

// update lets change alter a variable, and returns the register that it did so in.
func (a *assembler) update(v *variable, change func(vector.Reg)) vector.Reg {
	reg := a.read(v)
	if change(reg); !v.inRegister {
		a.Save(v.home, reg)
	}
	return reg
}

// loops emits the loops of dimensions k up to end around what body emits.
func (a *assembler) loops(k, end int, pieces []piece, body func([]piece)) {
	if k >= end {
		body(pieces)
		return
	}
	step, size := a.stepAlong(k), a.Dims[k].Size
	rounds, rest := size/step, size%step
	round := func(length int) { a.loops(k+1, end, a.spread(k, pieces, length), body) }
	if k == len(a.counts)-1 {
		a.sharedLoop(k, round)
		return
	}
	if rounds > 1 {
		a.repeat(k, vector.Imm(rounds), round)
	} else if rounds == 1 {
		round(step)
		a.slide(k, step)
	}
	if rest > 0 {
		round(rest)
	}
	a.slide(k, -rounds*step)
}

// sharedLoop emits the loop whose extent the function is told. Nothing that follows it needs the pointers back.
func (a *assembler) sharedLoop(k int, round func(length int)) {
	unlessZero := func(word int, body func()) {
		a.Set(a.temporary, a.word(word))
		a.If(a.temporary, vector.NE, vector.Imm(0), body)
	}
	step, size := a.stepAlong(k), a.Dims[k].Size
	if size >= step {
		unlessZero(roundsWord, func() { a.repeat(k, a.word(roundsWord), round) })
	}
	if a.ragged {
		unlessZero(finishWord, func() { round(size % step) })
	}
}

// repeat emits whole rounds along dimension k. The pointers end up past them, and lag as they did before.
func (a *assembler) repeat(k int, rounds vector.Integer, round func(length int)) {
	lags := make([]int, len(a.streams))
	for i, s := range a.streams {
		lags[i] = s.lag
	}
	a.update(a.counters[k], func(counter vector.Reg) { a.Set(counter, rounds) })
	top := a.NewLabel()
	a.Bind(top)
	round(a.stepAlong(k))
	a.slide(k, a.stepAlong(k))
	for i, s := range a.streams {
		if s.lag != lags[i] {
			a.update(&s.variable, func(pointer vector.Reg) { a.Advance(pointer, s.lag-lags[i]) })
			s.lag = lags[i]
		}
	}
	if counter := a.counters[k]; counter.inRegister {
		a.CountDown(counter.register, top)
	} else {
		a.JumpIf(a.update(counter, func(reg vector.Reg) { a.Advance(reg, -1) }), vector.GT, vector.Imm(0), top)
	}
}

// slide moves every stream along dimension k, which takes no instructions.
func (a *assembler) slide(k, by int) {
	for _, s := range a.streams {
		s.lag += by * s.strides[k]
	}
}

// spread returns the pieces of a round that covers length indices of dimension k.
func (a *assembler) spread(k int, pieces []piece, length int) []piece {
	var spread []piece
	for _, p := range pieces {
		if k == a.Vector {
			for lane := 0; lane < length; lane += a.Width {
				spread = append(spread, piece{p.row, lane, min(length-lane, a.Width)})
			}
			continue
		}
		for row := range length {
			spread = append(spread, piece{p.row + row, p.lane, p.count})
		}
	}
	return spread
}
