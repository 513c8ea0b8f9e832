package vector

import (
	"slices"

	"golang.org/x/sys/cpu"

	"github.com/trestle-ml/trestle/internal/backend/cpu/x86"
)

const avx512Lanes = 16

// AVX512 is x86-64 with AVX-512 F, DQ, BW and VL, as in every server processor that has AVX-512 at all.
var AVX512 = &ISA{
	Name: "avx512", Lanes: avx512Lanes, Vecs: 32, Chains: 8, PanelVecs: 4, Masks: 3, Repeats: true, Sifts: true, Scales: true, Estimates: true, regs: x86Regs, args: rdi,
	Runs: func() bool {
		return AVX2.Runs() && cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512VL
	},
	newMachine: func(a *Asm) Machine {
		m := &avx512{}
		m.start(a)
		m.avx512Arithmetic = avx512Arithmetic{m, x86.VCMPPS, x86.VPMOVM2D, x86.VBLENDMPS}
		m.setUp, m.body = m.NewLabel(), m.NewLabel()
		m.Jump(m.setUp)
		m.Bind(m.body)
		return m
	},
}

// AVX512VNNI has VNNI too, and AVX512BF16 has BF16 besides.
var (
	AVX512VNNI = AVX512.extended("vnni", &cpu.X86.HasAVX512VNNI, func(isa *ISA) { isa.Bytes = true })
	AVX512BF16 = AVX512VNNI.extended("bf16", &cpu.X86.HasAVX512BF16, func(isa *ISA) { isa.BFloat16 = true })
)

// The mask registers: one for use within an instruction, then the generator's Masks, then those that hold edges.
const (
	spareMask = 1
	firstMask = 2
	firstEdge = 5
	maskCount = 8
)

type avx512 struct {
	avx
	avx512Arithmetic
	// edges has the lane counts whose masks stay in registers. The code at setUp loads them, and goes on at body.
	edges       []int
	setUp, body Label
}

func (m *avx512) finish([]byte) ([]byte, error) {
	m.Emit(x86.RET)
	m.Bind(m.setUp)
	for i, count := range m.edges {
		m.loadMask(uint8(firstEdge+i), count)
	}
	m.Jump(m.body)
	return m.finishWith(m.asm.pool)
}

func (m *avx512) loadMask(mask uint8, count int) {
	masks := m.asm.Table(func(lane int) uint32 { return 2<<lane - 1 })
	m.Emit(x86.KMOVW, x86.K(mask), m.mem(masks.Plus(4*(count-1))))
}

// first returns a mask register that selects the first count lanes until the next instruction, or 0 for all of them.
func (m *avx512) first(count int) uint8 {
	if count == avx512Lanes {
		return 0
	}
	if !slices.Contains(m.edges, count) && firstEdge+len(m.edges) < maskCount {
		m.edges = append(m.edges, count)
	}
	if i := slices.Index(m.edges, count); i >= 0 {
		return uint8(firstEdge + i)
	}
	m.loadMask(spareMask, count)
	return spareMask
}

// firstOf returns a destination that has zeros past the first count lanes.
func (m *avx512) firstOf(dst Vec, count int) x86.Operand {
	if mask := m.first(count); mask != 0 {
		return zmm(dst).Only(mask)
	}
	return zmm(dst)
}

// plainMove returns the instruction and register that move count words with no mask, if there are any. A load
// cannot take its data from a masked store that is still under way.
func plainMove(v Vec, count int) (*x86.Op, x86.Operand) {
	switch count {
	case 1, 2, 4:
		return avx2Moves[4*count], xmm(v)
	case 8:
		return x86.VMOVUPS, ymm(v)
	default:
		return nil, x86.Operand{}
	}
}

func (m *avx512) Load(elem Elem, dst Vec, src Mem, count int) {
	switch move, part := plainMove(dst, count); {
	case elem == Long:
		m.Load(Word, dst, src, 2*count)
	case elem != Word:
		m.widen(elem, dst, m.firstOf(dst, count), m.mem(src))
	case move != nil:
		m.Emit(move, part, m.mem(src))
	default:
		m.Emit(x86.VMOVUPS, m.firstOf(dst, count), m.mem(src))
	}
}

func (m *avx512) Store(elem Elem, dst Mem, src Vec, count int) {
	to := func() x86.Operand { return m.mem(dst).Where(m.first(count)) }
	switch move, part := plainMove(src, count); {
	case elem == Long:
		m.Store(Word, dst, src, 2*count)
	case elem == Word && move != nil:
		m.Emit(move, m.mem(dst), part)
	case elem == Word:
		m.Emit(x86.VMOVUPS, to(), zmm(src))
	case elem == Float16:
		m.Emit(x86.VCVTPS2PH, to(), zmm(src), x86.Imm(toNearestEven))
	case elem == FlushedBFloat16:
		packed := m.asm.Vec()
		m.Emit(x86.VCVTNEPS2BF16, ymm(packed), zmm(src))
		m.Emit(x86.VMOVDQU16, to(), ymm(packed))
		m.asm.Free(packed)
	case elem == BFloat16:
		high := m.asm.Vec()
		m.asm.roundToBFloat16(high, src)
		m.Shift(ShiftRight, high, high, 16)
		m.Store(Uint16, dst, high, count)
		m.asm.Free(high)
	default:
		m.Emit([...]*x86.Op{1: x86.VPMOVDB, 2: x86.VPMOVDW}[elem.Size()], to(), zmm(src))
	}
}

func (m *avx512) StoreEvery(dst Mem, src Vec, stride, count int) {
	var lanes uint32
	for i := range count {
		lanes |= 1 << (i * stride)
	}
	m.Emit(x86.KMOVW, x86.K(spareMask), m.mem(m.asm.Bits(lanes)))
	m.Emit(x86.VMOVUPS, m.mem(dst).Where(spareMask), zmm(src))
}

func (m *avx512) BroadcastReg(dst Vec, src Reg) { m.Emit(x86.VPBROADCASTD, zmm(dst), r(src)) }

func (m *avx512) Unary(op UnaryOp, dst Vec, x Operand) {
	switch {
	case op == Fraction:
		m.Emit(x86.VREDUCEPS, zmm(dst), m.operand(x), roundingMode(Floor))
	case op == RoundToBFloat16 && m.asm.ISA.BFloat16:
		m.Emit(x86.VCVTNEPS2BF16, ymm(dst), zmm(m.inRegister(x, dst)))
		m.widen(BFloat16, dst, zmm(dst), ymm(dst))
	default:
		m.unary(op, dst, x, x86.VRNDSCALEPS)
	}
}

func (m *avx512) Binary(op BinaryOp, dst, x Vec, y Operand) {
	if !m.throughMask(op, dst, x, y) {
		m.three(avxBinary[op], dst, x, y)
	}
}

func (m *avx512) Select(dst, mask Vec, onTrue Operand, onFalse Vec) {
	m.Emit(x86.VPMOVD2M, x86.K(spareMask), zmm(mask))
	m.Emit(x86.VBLENDMPS, zmm(dst).Where(spareMask), zmm(onFalse), m.operand(onTrue))
}

func (m *avx512) KeepFirst(dst, x Vec, count int, rest Operand) {
	// A blend takes its operand from memory where the mask is set.
	masks := m.asm.Table(func(lane int) uint32 { return ^uint32(2<<lane - 1) })
	m.Emit(x86.KMOVW, x86.K(spareMask), m.mem(masks.Plus(4*(count-1))))
	m.Emit(x86.VBLENDMPS, zmm(dst).Where(spareMask), zmm(x), m.operand(rest))
}

var avx512Swaps = []int{swapPairs, swapNeighbours}

func (m *avx512) Reduce(op BinaryOp, v Vec) {
	m.reduce(m, op, v, x86.VSHUFF32X4, avx512Swaps, swapPairs, swapNeighbours)
}

func (m *avx512) Transpose(rows []Vec) { m.transpose(rows, x86.VSHUFF32X4, 0x88, 0xdd) }

// avx512Arithmetic is the instructions that go through mask registers, for lanes of one width.
type avx512Arithmetic struct {
	m                      *avx512
	compare, spread, blend *x86.Op
}

func (l avx512Arithmetic) instruction(op BinaryOp) *x86.Op {
	if l.compare == x86.VCMPPD {
		return avxLongBinary[op]
	}
	return avxBinary[op]
}

func (l avx512Arithmetic) compareInto(mask uint8, op BinaryOp, x Vec, y Operand) {
	if op.comparesFloats() {
		l.m.Emit(l.compare, x86.K(mask), zmm(x), l.m.operand(y), x86.Imm(avxPredicates[op]))
	} else {
		l.m.Emit(l.instruction(op), x86.K(mask), zmm(x), l.m.operand(y))
	}
}

func (l avx512Arithmetic) Compare(op BinaryOp, dst Mask, x Vec, y Operand) {
	l.compareInto(firstMask+uint8(dst), op, x, y)
}

func (l avx512Arithmetic) Blend(dst Vec, mask Mask, onTrue Operand, onFalse Vec) {
	l.m.Emit(l.blend, zmm(dst).Where(firstMask+uint8(mask)), zmm(onFalse), l.m.operand(onTrue))
}

// throughMask emits a comparison, Max or Min, and reports false for any other op.
func (l avx512Arithmetic) throughMask(op BinaryOp, dst, x Vec, y Operand) bool {
	switch m := l.m; {
	case op.Compares():
		l.compareInto(spareMask, op, x, y)
		m.Emit(l.spread, zmm(dst), x86.K(spareMask))
	case op != Max && op != Min:
		return false
	case dst == x:
		// The instruction gives y if either is NaN, so it must leave out the lanes where x is.
		l.compareInto(spareMask, Equal, x, x)
		m.Emit(l.instruction(op), zmm(dst).Where(spareMask), zmm(x), m.operand(y))
	default:
		l.compareInto(spareMask, NotEqual, x, x)
		m.three(l.instruction(op), dst, x, y)
		m.Emit(l.blend, zmm(dst).Where(spareMask), zmm(dst), zmm(x))
	}
	return true
}

type avx512Longs struct {
	avxLongs
	avx512Arithmetic
}

func (m *avx512) Longs() Arithmetic {
	return avx512Longs{avxLongs{&m.avx}, avx512Arithmetic{m, x86.VCMPPD, x86.VPMOVM2Q, x86.VBLENDMPD}}
}

func (l avx512Longs) Unary(op UnaryOp, dst Vec, x Operand) {
	if op == NarrowInt {
		l.Emit(x86.VPMOVQD, ymm(dst), zmm(l.inRegister(x, dst)))
	} else {
		l.unary(op, dst, x, x86.VRNDSCALEPD)
	}
}

func (l avx512Longs) Binary(op BinaryOp, dst, x Vec, y Operand) {
	if !l.throughMask(op, dst, x, y) {
		l.binary(op, dst, x, y)
	}
}

func (l avx512Longs) Reduce(op BinaryOp, v Vec) {
	l.reduce(l, op, v, x86.VSHUFF32X4, avx512Swaps, swapPairs)
}
