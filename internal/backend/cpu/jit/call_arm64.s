//go:build linux || darwin

#include "go_asm.h"
#include "textflag.h"

// The control register's bit that flushes subnormal operands and results to zero.
#define FLUSH_SUBNORMALS (1<<24)

// The options of a barrier: among all of the processor's cores, and for everything.
#define ISH $11
#define SY $15

// func call(entry, args unsafe.Pointer)
//
// The stack pointer stays a multiple of 16, and points at the saved link register. The control register is
// kept in the next word, and the kernel's FrameSize bytes follow.
//
// Another core may have written the kernel, perhaps where an older one lay. Invalidating reaches every
// core's instruction cache, but only a core's own ISB discards what it has already fetched.
TEXT ·call(SB), 0, $8200-16
	MOVD FPCR, R1
	MOVD R1, 8(RSP)
	ORR  $FLUSH_SUBNORMALS, R1
	MOVD R1, FPCR
	MOVD entry+0(FP), R1
	MOVD args+8(FP), R0
	ISB  SY
	CALL (R1)
	MOVD 8(RSP), R1
	MOVD R1, FPCR
	RET

// func cleanData(start, end, line uintptr)
TEXT ·cleanData(SB), NOSPLIT, $0-24
	MOVD start+0(FP), R0
	MOVD end+8(FP), R1
	MOVD line+16(FP), R2

next:
	DC   CVAU, R0
	ADD  R2, R0
	CMP  R1, R0
	BLO  next
	RET

// func invalidateCode(start, end, line uintptr)
TEXT ·invalidateCode(SB), NOSPLIT, $0-24
	MOVD start+0(FP), R0
	MOVD end+8(FP), R1
	MOVD line+16(FP), R2

next:
	WORD $0xd50b7520 // IC IVAU, R0, which Go's assembler lacks
	ADD  R2, R0
	CMP  R1, R0
	BLO  next
	RET

// func barrier()
TEXT ·barrier(SB), NOSPLIT, $0-0
	DSB ISH
	RET
