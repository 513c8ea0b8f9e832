package vector

import (
	"golang.org/x/sys/cpu"

	"github.com/trestle-ml/trestle/internal/backend/cpu/x86"
)

const avx2Lanes = 8

// AVX2 is x86-64 with AVX2, FMA, BMI1 and F16C.
var AVX2 = &ISA{
	Name: "avx2", Lanes: avx2Lanes, Vecs: 16, Chains: 8, PanelVecs: 2, Sifts: true, regs: x86Regs, args: rdi,
	// F16C came before AVX2 in every line of processors.
	Runs: func() bool { return cpu.X86.HasAVX2 && cpu.X86.HasFMA && cpu.X86.HasBMI1 },
	newMachine: func(a *Asm) Machine {
		m := &avx2{}
		m.start(a)
		return m
	},
}

// AVX2VNNI has AVX-VNNI too.
var AVX2VNNI = AVX2.extended("vnni", &cpu.X86.HasAVXVNNI, func(isa *ISA) { isa.Bytes = true })

type avx2 struct{ avx }

func (m *avx2) Unary(op UnaryOp, dst Vec, x Operand) {
	m.unary(op, dst, x, x86.VROUNDPS)
}

func (m *avx2) Binary(op BinaryOp, dst, x Vec, y Operand) {
	switch {
	case op.comparesFloats():
		m.Emit(x86.VCMPPS, ymm(dst), ymm(x), m.operand(y), x86.Imm(avxPredicates[op]))
	case op == Max || op == Min:
		m.keepingNaN(m, avxBinary[op], dst, x, y)
	default:
		m.three(avxBinary[op], dst, x, y)
	}
}

// keepingNaN emits an instruction that gives y if either is NaN. A full mask is a NaN too, and stands in for x's.
func (m *avx) keepingNaN(lanes Arithmetic, instruction *x86.Op, dst, x Vec, y Operand) {
	isNaN := m.asm.Vec()
	lanes.Binary(NotEqual, isNaN, x, x)
	m.three(instruction, dst, x, y)
	lanes.Binary(Or, dst, dst, isNaN)
	m.asm.Free(isNaN)
}

func (m *avx2) Select(dst, mask Vec, onTrue Operand, onFalse Vec) {
	m.Emit(x86.VBLENDVPS, ymm(dst), ymm(onFalse), m.operand(onTrue), ymm(mask))
}

func (m *avx2) KeepFirst(dst, x Vec, count int, rest Operand) {
	m.Emit(x86.VBLENDPS, ymm(dst), ymm(x), m.operand(rest), x86.Imm(0xff<<count&0xff))
}

var avx2Swaps = []int{0x01}

func (m *avx2) Reduce(op BinaryOp, v Vec) {
	m.reduce(m, op, v, x86.VPERM2F128, avx2Swaps, swapPairs, swapNeighbours)
}

func (m *avx2) Transpose(rows []Vec) { m.transpose(rows, x86.VPERM2F128, 0x20, 0x31) }

type avx2Longs struct{ avxLongs }

func (m *avx2) Longs() Arithmetic { return avx2Longs{avxLongs{&m.avx}} }

func (m avx2Longs) Unary(op UnaryOp, dst Vec, x Operand) {
	if op != NarrowInt {
		m.unary(op, dst, x, x86.VROUNDPD)
		return
	}
	const evenLanes = 0x88
	whole, high := m.inRegister(x, dst), m.asm.Vec()
	m.Emit(x86.VEXTRACTF128, xmm(high), ymm(whole), x86.Imm(1))
	m.Emit(x86.VSHUFPS, xmm(dst), xmm(whole), xmm(high), x86.Imm(evenLanes))
	m.asm.Free(high)
}

func (m avx2Longs) Binary(op BinaryOp, dst, x Vec, y Operand) {
	switch {
	case op.comparesFloats():
		m.Emit(x86.VCMPPD, ymm(dst), ymm(x), m.operand(y), x86.Imm(avxPredicates[op]))
	case op == Max || op == Min:
		m.keepingNaN(m, avxLongBinary[op], dst, x, y)
	case op == IntMax || op == IntMin:
		takeOther := m.asm.Vec()
		if m.Binary(IntGreater, takeOther, x, y); op == IntMax {
			m.Unary(Not, takeOther, takeOther)
		}
		m.asm.Select(dst, takeOther, y, x)
		m.asm.Free(takeOther)
	case op == IntMul:
		m.multiply(dst, x, y)
	default:
		m.binary(op, dst, x, y)
	}
}

// multiply puts the product together from those of the halves.
func (m avx2Longs) multiply(dst, x Vec, y Operand) {
	crossed, high := m.asm.Vec(), m.asm.Vec()
	m.Emit(x86.VPERMILPS, ymm(crossed), ymm(x), x86.Imm(swapNeighbours))
	m.asm.Binary(IntMul, crossed, crossed, y)
	m.Shift(ShiftRight, high, crossed, 32)
	m.Binary(IntAdd, crossed, crossed, high)
	m.Shift(ShiftLeft, crossed, crossed, 32)
	m.three(x86.VPMULUDQ, dst, x, y)
	m.Binary(IntAdd, dst, dst, crossed)
	m.asm.Free(crossed, high)
}

func (m avx2Longs) Reduce(op BinaryOp, v Vec) {
	m.reduce(m, op, v, x86.VPERM2F128, avx2Swaps, swapPairs)
}
