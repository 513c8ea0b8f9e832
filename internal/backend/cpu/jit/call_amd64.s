#include "go_asm.h"

// The control word's flush-to-zero and denormals-are-zero bits.
#define FLUSH_SUBNORMALS 0x8040

// func call(entry, args unsafe.Pointer)
//
// The frame is the kernel's FrameSize bytes and two control words. The assembler restores BP, and the
// wrapper that Go puts around an assembly function restores R14 and X15.
TEXT ·call(SB), 0, $8200-16
	// On Zen 5, an unlucky address for these instructions doubles the time of a short call.
	PCALIGN $64
	STMXCSR const_FrameSize(SP)
	MOVL    const_FrameSize(SP), AX
	ORL     $FLUSH_SUBNORMALS, AX
	MOVL    AX, (const_FrameSize+4)(SP)
	LDMXCSR (const_FrameSize+4)(SP)
	MOVQ    entry+0(FP), AX
	MOVQ    args+8(FP), DI
	CALL    AX
	LDMXCSR const_FrameSize(SP)
	VZEROUPPER
	RET
