// Package x86 encodes the x86-64 instructions that generated kernels use: 64-bit integer arithmetic,
// AVX2, FMA and F16C. Operands are in Intel's order, the destination first.
//
// This package is internal to Trestle and may change in any release.
package x86

import (
	"encoding/binary"
	"fmt"
)

// Label names a place in the code. The zero Label names none.
type Label int32

// Assembler collects instructions. It keeps the first error for Finish to report.
type Assembler struct {
	code   []byte
	places []int // where each label is bound, or -1
	fixups []fixup
	err    error
}

// fixup is a 32-bit distance from the end of an instruction to a label.
type fixup struct {
	at, end int
	label   Label
}

// Fail records an error, unless there is one already.
func (a *Assembler) Fail(format string, args ...any) {
	if a.err == nil {
		a.err = fmt.Errorf(format, args...)
	}
}

// NewLabel returns a label that is not bound yet.
func (a *Assembler) NewLabel() Label {
	a.places = append(a.places, -1)
	return Label(len(a.places))
}

// Bind makes a label name the next instruction.
func (a *Assembler) Bind(label Label) { a.places[label-1] = len(a.code) }

// Data appends raw bytes.
func (a *Assembler) Data(data []byte) { a.code = append(a.code, data...) }

// nops holds the recommended no-op of each length from one byte up.
var nops = [...]string{
	"\x90", "\x66\x90", "\x0f\x1f\x00", "\x0f\x1f\x40\x00", "\x0f\x1f\x44\x00\x00", "\x66\x0f\x1f\x44\x00\x00",
	"\x0f\x1f\x80\x00\x00\x00\x00", "\x0f\x1f\x84\x00\x00\x00\x00\x00",
}

// Align pads with no-ops up to a multiple of size bytes.
func (a *Assembler) Align(size int) {
	for len(a.code)%size != 0 {
		a.code = append(a.code, nops[min(size-len(a.code)%size, len(nops))-1]...)
	}
}

// Emit appends an instruction in the first of the op's forms that fits the operands.
func (a *Assembler) Emit(op *Op, operands ...Operand) {
	for i := range op.forms {
		if form := &op.forms[i]; form.fits(operands) {
			a.encode(form, operands)
			return
		}
	}
	a.Fail("no form of %s takes these %d operands, or a number does not fit", op.Name, len(operands))
}

// Finish resolves the labels and returns the code.
func (a *Assembler) Finish() ([]byte, error) {
	for _, f := range a.fixups {
		place := a.places[f.label-1]
		if place < 0 {
			a.Fail("label %d is used but never bound", f.label)
		}
		field := a.code[f.at:]
		binary.LittleEndian.PutUint32(field, binary.LittleEndian.Uint32(field)+uint32(place-f.end))
	}
	a.fixups = nil
	if a.err != nil {
		return nil, a.err
	}
	return a.code, nil
}
