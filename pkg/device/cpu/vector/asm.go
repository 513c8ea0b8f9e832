package vector

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/trestle-ml/trestle/pkg/device/cpu/jit"
)

// FrameSize is how many bytes of stack Frame reaches.
const FrameSize = jit.FrameSize

// ISA describes an instruction set.
type ISA struct {
	// Name is the target of the programs that suit it.
	Name string
	// Lanes is how many 32-bit values a vector register holds, and Vecs how many such registers there are.
	Lanes, Vecs int

	regs       uint32
	args       Reg
	newMachine func(*Asm) Machine
}

// Lookup returns the instruction set that a target names, or nil. It need not be this processor's.
func Lookup(target string) *ISA {
	if target == AVX2.Name {
		return AVX2
	}
	return nil
}

// Host returns this processor's instruction set, or nil if it has none of ours or the system lets us run no generated code.
func Host() *ISA {
	if hasAVX2() && jit.Available() {
		return AVX2
	}
	return nil
}

// Asm builds one kernel. It keeps the first error, such as running out of registers, for Finish to return.
type Asm struct {
	Machine
	// Args holds the kernel's one argument, a pointer. The kernel may change or free it.
	Args Reg

	freeRegs, freeVecs uint32
	pool               []byte
	pooled             map[string]int
}

// New starts a kernel.
func (isa *ISA) New() *Asm {
	a := &Asm{Args: isa.args, freeRegs: isa.regs &^ (1 << isa.args), freeVecs: 1<<isa.Vecs - 1, pooled: map[string]int{}}
	a.Machine = isa.newMachine(a)
	return a
}

// Finish ends the kernel with a return, and gives code that runs at any address that is a multiple of 64.
func (a *Asm) Finish() ([]byte, error) { return a.finish(a.pool) }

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
