package x86

import (
	"encoding/binary"
	"math/bits"
)

// form is one encoding of an op.
type form struct {
	// layout has a letter for each operand, which says where it is encoded:
	//
	//	r  ModRM.reg            m  ModRM.rm, a register or memory    v  VEX.vvvv
	//	s  a register, in the top of a trailing byte                 o  a register, in the opcode
	//	u  an unsigned byte     b  a signed byte     i  32 bits      q  64 bits     j  a jump's target
	layout    string
	vex, evex bool
	// prefix and escape are numbered as VEX numbers them: none, 66, F3, F2, and none, 0F, 0F38, 0F3A.
	prefix, escape uint8
	opcode         uint8
	// digit fills ModRM.reg where no operand does.
	digit uint8
	wide  bool
	// EVEX counts short offsets in units of the memory that is read or written. That is size bytes, or else the
	// longest register's bytes shifted right by fraction.
	size, fraction uint8
}

func (f *form) fits(operands []Operand) bool {
	if len(operands) != len(f.layout) {
		return false
	}
	for i := range operands {
		if !operands[i].fits(f.layout[i]) || !f.evex && operands[i].needsEVEX() {
			return false
		}
	}
	return true
}

func (o *Operand) fits(place byte) bool {
	switch place {
	case 'm':
		return o.isRegister() || o.kind == memory && fitsWord(o.value) && o.scale <= 8 && o.scale&(o.scale-1) == 0
	case 'u':
		return o.kind == immediate && o.value >= 0 && o.value < 256
	case 'b':
		return o.kind == immediate && fitsByte(o.value)
	case 'i':
		return o.kind == immediate && fitsWord(o.value)
	case 'q':
		return o.kind == immediate
	case 'j':
		return o.kind == target
	default:
		return o.isRegister()
	}
}

// fields is an instruction's operands, sorted by where they are encoded.
type fields struct {
	reg, vvvv, inOpcode uint8
	rm                  Operand
	// length is 0, 1 or 2 for vectors of 128, 256 or 512 bits.
	length uint8
}

func (f *form) sort(operands []Operand) fields {
	sorted := fields{reg: f.digit}
	for i, operand := range operands {
		if operand.kind == ymm || operand.kind == zmm {
			sorted.length = max(sorted.length, uint8(operand.kind-xmm))
		}
		switch f.layout[i] {
		case 'r':
			sorted.reg = operand.number
		case 'v':
			sorted.vvvv = operand.number
		case 'o':
			sorted.inOpcode = operand.number
		case 'm':
			sorted.rm = operand
		}
	}
	return sorted
}

func (a *Assembler) encode(f *form, operands []Operand) {
	sorted, pending := f.sort(operands), len(a.fixups)
	unit := int64(1)
	if f.evex {
		unit = a.evexPrefix(f, &sorted, operands[0])
	} else {
		a.prefixes(f, &sorted)
	}
	a.Data(f.opcode | sorted.inOpcode&7)
	if sorted.rm.kind != 0 {
		a.modRM(sorted.reg&7, sorted.rm, unit)
	}
	for i, operand := range operands {
		switch f.layout[i] {
		case 'u', 'b':
			a.Data(byte(operand.value))
		case 's':
			a.Data(operand.number << 4)
		case 'i', 'j':
			a.word(operand)
		case 'q':
			a.Code = binary.LittleEndian.AppendUint64(a.Code, uint64(operand.value))
		}
	}
	if pending < len(a.fixups) {
		a.fixups[pending].end = a.Len()
	}
}

func bit(set bool) uint8 {
	if set {
		return 1
	}
	return 0
}

func (a *Assembler) prefixes(f *form, sorted *fields) {
	// The fourth bit of each register's number goes in the prefix.
	high := sorted.reg>>3<<2 | sorted.rm.number>>3 | sorted.inOpcode>>3
	if sorted.rm.scale != 0 {
		high |= sorted.rm.index >> 3 << 1
	}
	if !f.vex {
		if f.prefix == prefixF3 {
			a.Data(0xf3)
		}
		if rex := bit(f.wide)<<3 | high; rex != 0 {
			a.Data(0x40 | rex)
		}
		if f.escape == escape0F {
			a.Data(0x0f)
		}
		return
	}
	last := ^sorted.vvvv&15<<3 | sorted.length<<2 | f.prefix
	if high&3 == 0 && !f.wide && f.escape == escape0F {
		a.Data(0xc5, ^high&4<<5|last)
		return
	}
	a.Data(0xc4, ^high<<5|f.escape, bit(f.wide)<<7|last)
}

// evexPrefix returns the bytes that a short offset counts in.
func (a *Assembler) evexPrefix(f *form, sorted *fields, destination Operand) (unit int64) {
	// The fifth bit of a register in ModRM.rm goes where the fourth of an index would.
	rm, x, v := sorted.rm, sorted.rm.number>>4, sorted.vvvv>>4
	if rm.scale != 0 {
		x = rm.index >> 3
	}
	high := sorted.reg>>3&1<<3 | x<<2 | rm.number>>3&1<<1 | sorted.reg>>4
	a.Data(0x62, ^high<<4|f.escape, bit(f.wide)<<7|^sorted.vvvv&15<<3|4|f.prefix,
		bit(destination.zeroing)<<7|sorted.length<<5|bit(rm.broadcast)<<4|^v&1<<3|destination.mask)
	switch {
	case rm.broadcast:
		return 4 << bit(f.wide)
	case f.size > 0:
		return int64(f.size)
	default:
		return 16 << sorted.length >> f.fraction
	}
}

func (a *Assembler) modRM(reg uint8, rm Operand, unit int64) {
	const needsSIB, needsOffset = 4, 5 // bases whose plain encodings mean something else
	base := rm.number & 7
	if rm.isRegister() {
		a.Data(3<<6 | reg<<3 | base)
		return
	}
	if rm.label != 0 {
		a.Data(reg<<3 | needsOffset)
		a.word(rm)
		return
	}
	var mode uint8
	if rm.value != 0 || base == needsOffset {
		mode = 2 - bit(rm.value%unit == 0 && fitsByte(rm.value/unit))
	}
	switch {
	case rm.scale != 0:
		a.Data(mode<<6|reg<<3|needsSIB, uint8(bits.TrailingZeros8(rm.scale))<<6|rm.index&7<<3|base)
	case base == needsSIB:
		a.Data(mode<<6|reg<<3|needsSIB, needsSIB<<3|base)
	default:
		a.Data(mode<<6 | reg<<3 | base)
	}
	switch mode {
	case 1:
		a.Data(byte(rm.value / unit))
	case 2:
		a.word(rm)
	}
}

// word appends an operand's value in 32 bits, to which Finish adds the distance to its label, if it has one.
func (a *Assembler) word(operand Operand) {
	if operand.label != 0 {
		a.fixups = append(a.fixups, fixup{at: a.Len(), label: operand.label})
	}
	a.Code = binary.LittleEndian.AppendUint32(a.Code, uint32(operand.value))
}
