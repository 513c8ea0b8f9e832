package vector

import "github.com/trestle-ml/trestle/internal/backend/cpu/x86"

// Sifter is a Machine that can visit just the lanes that pass a test.
type Sifter interface {
	// Differing sets dst to a bit for each lane in which the floats x and y are not equal, as a NaN never is. It may change x.
	Differing(dst Reg, x, y Vec)
	// TakeLowestBit sets dst to the number of the lowest bit that is set in bits, which must have one, and clears that bit.
	TakeLowestBit(dst, bits Reg)
}

// Sifter returns the instructions that only an ISA with Sifts has. They borrow no register.
func (a *Asm) Sifter() Sifter { return a.Machine.(Sifter) }

func (m *avx2) Differing(dst Reg, x, y Vec) {
	m.Binary(NotEqual, x, x, y)
	m.Emit(x86.VMOVMSKPS, r(dst), ymm(x))
}

func (m *avx512) Differing(dst Reg, x, y Vec) {
	m.compareInto(spareMask, NotEqual, x, y)
	m.Emit(x86.KMOVWR, r(dst), x86.K(spareMask))
}

func (m *avx) TakeLowestBit(dst, bits Reg) {
	m.Emit(x86.TZCNT, r(dst), r(bits))
	m.Emit(x86.BLSR, r(bits), r(bits))
}
