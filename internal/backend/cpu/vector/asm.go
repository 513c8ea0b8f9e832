package vector

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/trestle-ml/trestle/internal/backend/cpu/jit"
)

// FrameSize is how many bytes of stack Frame reaches.
const FrameSize = jit.FrameSize

// ISA describes an instruction set.
type ISA struct {
	Name string
	// Lanes is how many 32-bit values a vector register holds, and Vecs how many such registers there are.
	Lanes, Vecs int
	// Chains is how many independent sums keep its widest processors busy: the cycles that a multiply-add takes,
	// times the number that start in a cycle.
	Chains int
	// PanelVecs is how many vectors wide a tile of a product is best made.
	PanelVecs int
	// LoadsApart is set if an Operand in memory costs an instruction of its own, and Horner a copy. Two Moves in a row
	// from neighbouring vectors are then one instruction.
	LoadsApart bool
	// ShortOffsets is set if a Mem costs further instructions when it has an index, or an offset that is negative, past
	// 64 KiB or unaligned. A loop is then better off with more pointers.
	ShortOffsets bool
	// ByLane is set if its Machine is a LaneMultiplier.
	ByLane bool
	// Repeats is set if an Operand may be Repeated.
	Repeats bool
	// Sifts is set if its Machine is a Sifter.
	Sifts bool
	// Scales is set if lanes of 32 bits have the ops Scale and Fraction.
	Scales bool
	// Estimates is set if they have RsqrtEstimate.
	Estimates bool
	// Saturates is set if RoundToInt differs from TruncToInt for a NaN or a number out of range.
	Saturates bool
	// Bytes and BFloat16 are set if it has the products of those types, and SignedBytes if both factors of the first are signed.
	Bytes, SignedBytes, BFloat16 bool
	// Masks is how many mask registers a kernel has. If there are any, both its Arithmetics are Maskers.
	Masks int

	// Runs reports whether this processor has the instructions.
	Runs func() bool

	regs       uint32
	args       Reg
	newMachine func(*Asm) Machine
}

// Regs returns how many general registers a kernel has, counting Args.
func (isa *ISA) Regs() int { return bits.OnesCount32(isa.regs) }

// ISAs lists the instruction sets. Code for any of them can be generated on any processor.
var ISAs = []*ISA{AVX512BF16, AVX512VNNI, AVX512, AVX2VNNI, AVX2, NEONDot, NEON}

// extended returns an instruction set with a further feature, which a processor has if present is set.
func (isa ISA) extended(feature string, present *bool, add func(*ISA)) *ISA {
	runs := isa.Runs
	isa.Name, isa.Runs = isa.Name+"+"+feature, func() bool { return runs() && *present }
	add(&isa)
	return &isa
}

// Asm builds one kernel. It keeps the first error, such as running out of registers, for Finish to return.
type Asm struct {
	Machine
	ISA *ISA
	// Args holds the kernel's one argument, a pointer. The kernel may change or free it.
	Args Reg

	freeRegs, freeVecs uint32
	pool               []byte
	pooled             map[string]int
	// held has the constants that stay in registers, and vacant the registers that wait for more.
	held   []heldConstant
	vacant []Vec
}

type heldConstant struct {
	constant Mem
	register Vec
}

// New starts a kernel.
func (isa *ISA) New() *Asm {
	a := &Asm{ISA: isa, Args: isa.args, freeRegs: isa.regs &^ (1 << isa.args), freeVecs: uint32(uint64(1)<<isa.Vecs - 1), pooled: map[string]int{}}
	a.Machine = isa.newMachine(a)
	return a
}

// Finish ends the kernel with a return, and gives code that runs at any address that is a multiple of 64.
func (a *Asm) Finish() ([]byte, error) { return a.finish(a.pool) }

// ByLane returns the instructions that only an ISA with ByLane has.
func (a *Asm) ByLane() LaneMultiplier { return a.Machine.(LaneMultiplier) }

// inFrame returns a place in a frame that starts some bytes past the stack pointer.
func (a *Asm) inFrame(stack Reg, start, offset int) Mem {
	if offset < 0 || offset >= FrameSize {
		a.Fail("the kernel needs more than %d bytes of stack", FrameSize)
	}
	return At(stack, start+offset)
}

func (a *Asm) take(free *uint32, what string) int {
	if *free == 0 {
		a.Fail("the kernel needs more %s registers than there are", what)
		return 0
	}
	number := bits.TrailingZeros32(*free)
	*free &^= 1 << number
	return number
}

// Reg takes a free general register.
func (a *Asm) Reg() Reg { return Reg(a.take(&a.freeRegs, "general")) }

// Vec takes a free vector register.
func (a *Asm) Vec() Vec { return Vec(a.take(&a.freeVecs, "vector")) }

// Vecs takes count free vector registers.
func (a *Asm) Vecs(count int) []Vec {
	vecs := make([]Vec, count)
	for i := range vecs {
		vecs[i] = a.Vec()
	}
	return vecs
}

// FreeReg gives general registers back.
func (a *Asm) FreeReg(regs ...Reg) {
	for _, reg := range regs {
		a.freeRegs |= 1 << reg
	}
}

// Free gives vector registers back.
func (a *Asm) Free(vecs ...Vec) {
	for _, vec := range vecs {
		a.freeVecs |= 1 << vec
	}
}

// RegsLeft returns how many general registers are free.
func (a *Asm) RegsLeft() int { return bits.OnesCount32(a.freeRegs) }

// VecsLeft returns how many vector registers are free.
func (a *Asm) VecsLeft() int { return bits.OnesCount32(a.freeVecs) }

// Table returns a constant vector whose lane i holds the bits lane(i). Equal constants are stored once.
func (a *Asm) Table(lane func(i int) uint32) Mem {
	start := len(a.pool)
	for i := range a.Lanes() {
		a.pool = binary.LittleEndian.AppendUint32(a.pool, lane(i))
	}
	if offset, ok := a.pooled[string(a.pool[start:])]; ok {
		a.pool = a.pool[:start]
		return Mem{pooled: true, offset: offset}
	}
	a.pooled[string(a.pool[start:])] = start
	return Mem{pooled: true, offset: start}
}

// Bits returns a constant vector with the same bits in every lane.
func (a *Asm) Bits(value uint32) Mem { return a.Table(func(int) uint32 { return value }) }

// LongBits is Bits for lanes of 64 bits.
func (a *Asm) LongBits(value uint64) Mem {
	return a.Table(func(lane int) uint32 { return uint32(value >> (lane % 2 * 32)) })
}

// Float returns a constant vector with the same number in every lane.
func (a *Asm) Float(value float32) Mem { return a.Bits(math.Float32bits(value)) }

// FirstLanes returns a constant mask of the first count lanes.
func (a *Asm) FirstLanes(count int) Mem {
	return a.Table(func(i int) uint32 {
		if i < count {
			return math.MaxUint32
		}
		return 0
	})
}

// HoldConstants sets aside the vector registers that a kernel without a tile can do without, if constants would
// otherwise have to be loaded. The first to be used as operands get them, and are loaded once, on entry.
// It must come before any vector register is used.
func (a *Asm) HoldConstants() {
	const working = 16
	if a.ISA.LoadsApart {
		a.vacant = a.Vecs(max(0, a.VecsLeft()-working))
	}
}

// Held returns the register that holds a constant throughout the kernel, if it has one or can be given one.
func (a *Asm) Held(constant Mem) (Vec, bool) {
	for _, h := range a.held {
		if h.constant == constant {
			return h.register, true
		}
	}
	if !constant.pooled || len(a.vacant) == 0 {
		return 0, false
	}
	v := a.vacant[0]
	a.held, a.vacant = append(a.held, heldConstant{constant, v}), a.vacant[1:]
	return v, true
}

// roundToBFloat16 is RoundToBFloat16 in integer arithmetic.
func (a *Asm) roundToBFloat16(dst, x Vec) {
	const quietNaN = 0x7fc00000
	rounded := a.Vec()
	a.Shift(ShiftRight, rounded, x, 16)
	a.Binary(And, rounded, rounded, a.Bits(1))
	a.Binary(IntAdd, rounded, rounded, a.Bits(0x7fff))
	a.Binary(IntAdd, rounded, rounded, x)
	a.Binary(And, rounded, rounded, a.Bits(0xffff0000))
	a.Binary(NotEqual, dst, x, x)
	a.Select(dst, dst, a.Bits(quietNaN), rounded)
	a.Free(rounded)
}

// Advance adds a number to a register, and emits nothing for 0.
func (a *Asm) Advance(reg Reg, by int) {
	if by != 0 {
		a.Int(Plus, reg, Imm(by))
	}
}

// Divide divides a register that holds 0 to 2³¹-1 by a positive number, rounding down.
func (a *Asm) Divide(reg Reg, by int) {
	shift := bits.Len(uint(by - 1))
	if by&(by-1) != 0 {
		shift += 31
		a.Int(Times, reg, Imm(uint64(1)<<shift/uint64(by)+1))
	}
	a.Int(Shr, reg, Imm(shift))
}

// Repeat runs what body emits count times. It holds a general register meanwhile, unless count is below 2.
func (a *Asm) Repeat(count int, body func()) {
	if count == 1 {
		body()
	}
	if count > 1 {
		counter := a.Reg()
		a.Set(counter, Imm(count))
		a.Loop(counter, body)
		a.FreeReg(counter)
	}
}

// Loop runs what body emits as many times as counter says, but at least once, and counts it down.
func (a *Asm) Loop(counter Reg, body func()) {
	top := a.NewLabel()
	a.Bind(top)
	body()
	a.CountDown(counter, top)
}

// While runs what body emits for as long as x stands in the relation to y.
func (a *Asm) While(x Reg, cond Cond, y Integer, body func()) {
	a.If(x, cond, y, func() {
		top := a.NewLabel()
		a.Bind(top)
		body()
		a.JumpIf(x, cond, y, top)
	})
}

// If runs what body emits if x stands in the relation to y.
func (a *Asm) If(x Reg, cond Cond, y Integer, body func()) {
	skip := a.NewLabel()
	a.JumpIf(x, [...]Cond{EQ: NE, NE: EQ, LT: GE, LE: GT, GT: LE, GE: LT}[cond], y, skip)
	body()
	a.Bind(skip)
}
