// Package arm64 encodes the A64 instructions that generated kernels use: 64-bit integer arithmetic and
// NEON, all from Armv8.0. Operands are numbers, in the order in which an op's syntax has them.
//
// This package is internal to Trestle and may change in any release.
package arm64

import (
	"encoding/binary"
	"fmt"
)

// InstructionSize is the bytes in every instruction.
const InstructionSize = 4

// SP is the number of the stack pointer, as the base of an address or the source of an addition.
const SP = 31

// Label names a place in the code.
type Label int32

// Assembler collects instructions. It keeps the first error for Finish to report.
type Assembler struct {
	code   []byte
	places []int // where each label is bound, or -1
	fixups []fixup
	err    error
}

// fixup is an instruction whose last operand is the distance to a label.
type fixup struct {
	at       int
	op       *Op
	operands []int
	label    Label
}

// Fail records an error, unless there is one already.
func (a *Assembler) Fail(format string, args ...any) {
	if a.err == nil {
		a.err = fmt.Errorf(format, args...)
	}
}

// Len returns where the next instruction will lie.
func (a *Assembler) Len() int { return len(a.code) }

// NewLabel returns a label that is not bound yet.
func (a *Assembler) NewLabel() Label {
	a.places = append(a.places, -1)
	return Label(len(a.places) - 1)
}

// Bind makes a label name the next instruction.
func (a *Assembler) Bind(label Label) { a.places[label] = len(a.code) }

// Data appends raw bytes. No instruction may follow them.
func (a *Assembler) Data(data []byte) { a.code = append(a.code, data...) }

// Align pads with no-ops up to a multiple of size bytes.
func (a *Assembler) Align(size int) {
	for len(a.code)%size != 0 {
		a.Emit(NOP)
	}
}

// Emit appends an instruction.
func (a *Assembler) Emit(op *Op, operands ...int) {
	a.Replace(a.reserve(), op, operands...)
}

// EmitTo appends an instruction whose last operand is a label. The others are given.
func (a *Assembler) EmitTo(label Label, op *Op, operands ...int) {
	a.fixups = append(a.fixups, fixup{a.reserve(), op, operands, label})
}

func (a *Assembler) reserve() int {
	a.code = append(a.code, 0, 0, 0, 0)
	return len(a.code) - InstructionSize
}

// Replace puts an instruction in place of the one that Emit appended when Len was at.
func (a *Assembler) Replace(at int, op *Op, operands ...int) {
	if !op.Takes(operands...) {
		a.Fail("%q does not take these %d operands, or a number does not fit", op.Syntax, len(operands))
		return
	}
	word := op.bits
	for i, f := range op.fields {
		word |= f.place(operands[i])
	}
	binary.LittleEndian.PutUint32(a.code[at:], word)
}

// Finish resolves the labels and returns the code.
func (a *Assembler) Finish() ([]byte, error) {
	for _, f := range a.fixups {
		if a.places[f.label] < 0 {
			a.Fail("label %d is used but never bound", f.label)
		}
		a.Replace(f.at, f.op, append(f.operands, a.places[f.label]-f.at)...)
	}
	a.fixups = nil
	if a.err != nil {
		return nil, a.err
	}
	return a.code, nil
}
