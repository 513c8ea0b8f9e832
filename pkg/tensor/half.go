package tensor

import (
	"math"

	"github.com/x448/float16"
)

// F16 is an element of a Float16 tensor: the bits of an IEEE half-precision number.
type F16 uint16

// NewF16 rounds to the nearest half-precision number, ties to even.
func NewF16(value float32) F16 { return F16(float16.Fromfloat32(value)) }

// Float32 widens h exactly.
func (h F16) Float32() float32 { return float16.Float16(h).Float32() }

// BF16 is an element of a BFloat16 tensor: the upper half of a float32's bits.
type BF16 uint16

// NewBF16 rounds to the nearest bfloat16, ties to even.
func NewBF16(value float32) BF16 {
	bits := math.Float32bits(value)
	if math.IsNaN(float64(value)) {
		return BF16(bits>>16 | 0x40) // rounding could carry a NaN into infinity
	}
	return BF16((bits + 0x7fff + bits>>16&1) >> 16)
}

// Float32 widens h exactly.
func (h BF16) Float32() float32 { return math.Float32frombits(uint32(h) << 16) }
