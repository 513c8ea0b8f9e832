package vector

import (
	"math/bits"

	"github.com/trestle-ml/trestle/internal/backend/cpu/x86"
)

// avx is what AVX2 and AVX-512 share: the general registers, and the vector instructions that differ only in their width.
type avx struct {
	x86.Assembler
	asm  *Asm
	pool Label
}

// The general registers of x86-64, and the one that holds a kernel's argument.
const (
	x86Regs = 0xffff &^ (1 << x86.RSP)
	rdi     = 7
)

func (m *avx) start(a *Asm) { m.asm, m.pool = a, m.NewLabel() }

func (m *avx) Lanes() int { return m.asm.ISA.Lanes }

func (m *avx) Frame(offset int) Mem {
	const returnAddress = 8
	return m.asm.inFrame(x86.RSP, returnAddress, offset)
}

func (m *avx) finish(pool []byte) ([]byte, error) {
	m.Emit(x86.RET)
	return m.finishWith(pool)
}

func (m *avx) finishWith(pool []byte) ([]byte, error) {
	m.Align(64)
	m.Bind(m.pool)
	m.Data(pool...)
	return m.Finish()
}

func r(reg Reg) x86.Operand { return x86.R(uint8(reg)) }

func (m *avx) mem(place Mem) x86.Operand {
	if place.pooled {
		return x86.Near(m.pool, place.offset)
	}
	return x86.Address(uint8(place.base), uint8(place.index), place.scale, place.offset)
}

func (m *avx) integer(value Integer) x86.Operand {
	switch value := value.(type) {
	case Reg:
		return r(value)
	case Imm:
		return x86.Imm(int(value))
	default:
		return m.mem(value.(Mem))
	}
}

// withInteger calls emit with value as an operand, first moving it to a register if it is a number
// that the instruction cannot hold.
func (m *avx) withInteger(value Integer, takesImm bool, emit func(x86.Operand)) {
	if n, isImm := value.(Imm); isImm && (!takesImm || n != Imm(int32(n))) {
		held := m.asm.Reg()
		defer m.asm.FreeReg(held)
		m.Set(held, n)
		value = held
	}
	emit(m.integer(value))
}

func (m *avx) Set(dst Reg, src Integer) {
	if src != dst {
		m.Emit(x86.MOV, r(dst), m.integer(src))
	}
}

func (m *avx) Save(dst Mem, src Reg) { m.Emit(x86.MOV, m.mem(dst), r(src)) }

func (m *avx) LoadInt(dst Reg, src Mem, size int) {
	switch size {
	case 1:
		m.Emit(x86.MOVZXB, r(dst), m.mem(src))
	case 4:
		m.Emit(x86.MOVSXD, r(dst), m.mem(src))
	case 8:
		m.Set(dst, src)
	default:
		m.Fail("a general register loads 1, 4 or 8 bytes, not %d", size)
	}
}

func (m *avx) Address(dst Reg, of Mem) { m.Emit(x86.LEA, r(dst), m.mem(of)) }

var x86IntOps = [...]*x86.Op{
	Plus: x86.ADD, Minus: x86.SUB, Times: x86.IMUL, BitAnd: x86.AND, Shl: x86.SHL, Shr: x86.SHR,
	Least: x86.CMOVG, Greatest: x86.CMOVL,
}

func (m *avx) Int(op IntOp, dst Reg, src Integer) {
	chooses := op == Least || op == Greatest
	if n, isImm := src.(Imm); isImm && op == Times && n > 0 && n&(n-1) == 0 {
		op, src = Shl, Imm(bits.TrailingZeros(uint(n)))
	} else if isImm && op == Times && n == Imm(int32(n)) {
		m.Emit(x86.IMUL, r(dst), r(dst), x86.Imm(int(n)))
		return
	}
	m.withInteger(src, !chooses, func(src x86.Operand) {
		if chooses {
			m.Emit(x86.CMP, r(dst), src)
		}
		m.Emit(x86IntOps[op], r(dst), src)
	})
}

func (m *avx) AlignLoop() { m.Align(32) }

func (m *avx) Jump(to Label) { m.Emit(x86.JMP, x86.To(to)) }

var x86Jumps = [...]*x86.Op{EQ: x86.JE, NE: x86.JNE, LT: x86.JL, LE: x86.JLE, GT: x86.JG, GE: x86.JGE}

func (m *avx) JumpIf(x Reg, cond Cond, y Integer, to Label) {
	m.withInteger(y, true, func(y x86.Operand) { m.Emit(x86.CMP, r(x), y) })
	m.Emit(x86Jumps[cond], x86.To(to))
}

func (m *avx) CountDown(counter Reg, to Label) {
	m.Emit(x86.SUB, r(counter), x86.Imm(1))
	m.Emit(x86.JG, x86.To(to))
}

func (m *avx) Prefetch(cache Cache, line Mem) {
	m.Emit([...]*x86.Op{L1: x86.PREFETCHT0, L2: x86.PREFETCHT1, ToWrite: x86.PREFETCHW}[cache], m.mem(line))
}
