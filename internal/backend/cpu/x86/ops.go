package x86

// Op is a mnemonic and its encodings.
type Op struct {
	Name  string
	forms []form
}

// ops lists every op, so that the tests can insist on a case for each encoding.
var ops []*Op

func define(name string, forms ...form) *Op {
	op := &Op{name, forms}
	ops = append(ops, op)
	return op
}

const (
	noPrefix = iota
	prefix66
	prefixF3
	prefixF2
)

const (
	escape0F = iota + 1
	escape0F38
	escape0F3A
)

func narrow(layout string, opcode, digit uint8) form {
	return form{layout: layout, opcode: opcode, digit: digit}
}

func wide(layout string, opcode, digit uint8) form {
	return form{layout: layout, opcode: opcode, digit: digit, wide: true}
}

func vex(layout string, prefix, escape, opcode uint8) form {
	return form{layout: layout, vex: true, prefix: prefix, escape: escape, opcode: opcode}
}

func evex(layout string, prefix, escape, opcode uint8) form {
	return form{layout: layout, evex: true, prefix: prefix, escape: escape, opcode: opcode}
}

// both defines an op whose VEX forms each have an EVEX twin.
func both(name string, forms ...form) *Op {
	for _, f := range forms {
		f.vex, f.evex = false, true
		forms = append(forms, f)
	}
	return define(name, forms...)
}

// long is both for lanes of 64 bits, which EVEX always marks as wide.
func long(name string, forms ...form) *Op {
	op := both(name, forms...)
	for i := len(forms); i < len(op.forms); i++ {
		op.forms[i].wide = true
	}
	return op
}

func (f form) sized(bytes uint8) form {
	f.size = bytes
	return f
}

func (f form) half() form {
	f.fraction = 1
	return f
}

func (f form) quarter() form {
	f.fraction = 2
	return f
}

func (f form) escaped() form {
	f.escape = escape0F
	return f
}

func (f form) prefixed(prefix uint8) form {
	f.prefix = prefix
	return f
}

func (f form) widened() form {
	f.wide = true
	return f
}

func (f form) extended(digit uint8) form {
	f.digit = digit
	return f
}

// arithmetic returns the forms of one of the eight classic two-operand ops.
func arithmetic(number uint8) []form {
	return []form{wide("rm", number<<3|3, 0), wide("mb", 0x83, number), wide("mi", 0x81, number)}
}

// Ops on general registers. They work on 64 bits unless the name says otherwise.
var (
	MOV        = define("mov", wide("rm", 0x8b, 0), wide("mr", 0x89, 0), wide("mi", 0xc7, 0), wide("oq", 0xb8, 0))
	MOVSXD     = define("movsxd", wide("rm", 0x63, 0))
	MOVZXB     = define("movzx", wide("rm", 0xb6, 0).escaped())
	LEA        = define("lea", wide("rm", 0x8d, 0))
	ADD        = define("add", arithmetic(0)...)
	AND        = define("and", arithmetic(4)...)
	SUB        = define("sub", arithmetic(5)...)
	CMP        = define("cmp", arithmetic(7)...)
	IMUL       = define("imul", wide("rm", 0xaf, 0).escaped(), wide("rmb", 0x6b, 0), wide("rmi", 0x69, 0))
	SHL        = define("shl", wide("mu", 0xc1, 4))
	SHR        = define("shr", wide("mu", 0xc1, 5))
	TZCNT      = define("tzcnt", wide("rm", 0xbc, 0).escaped().prefixed(prefixF3))
	BLSR       = define("blsr", vex("vm", noPrefix, escape0F38, 0xf3).extended(1).widened())
	CMOVL      = define("cmovl", wide("rm", 0x4c, 0).escaped())
	CMOVG      = define("cmovg", wide("rm", 0x4f, 0).escaped())
	JMP        = define("jmp", narrow("j", 0xe9, 0))
	JE         = define("je", narrow("j", 0x84, 0).escaped())
	JNE        = define("jne", narrow("j", 0x85, 0).escaped())
	JL         = define("jl", narrow("j", 0x8c, 0).escaped())
	JGE        = define("jge", narrow("j", 0x8d, 0).escaped())
	JLE        = define("jle", narrow("j", 0x8e, 0).escaped())
	JG         = define("jg", narrow("j", 0x8f, 0).escaped())
	RET        = define("ret", narrow("", 0xc3, 0))
	PREFETCHT0 = define("prefetcht0", narrow("m", 0x18, 1).escaped())
	PREFETCHW  = define("prefetchw", narrow("m", 0x0d, 1).escaped())
	PREFETCHT1 = define("prefetcht1", narrow("m", 0x18, 2).escaped())
)

// Vector ops that move and convert.
var (
	VMOVUPS      = both("vmovups", vex("rm", noPrefix, escape0F, 0x10), vex("mr", noPrefix, escape0F, 0x11))
	VMOVSS       = both("vmovss", vex("rm", prefixF3, escape0F, 0x10).sized(4), vex("mr", prefixF3, escape0F, 0x11).sized(4))
	VMOVSD       = long("vmovsd", vex("rm", prefixF2, escape0F, 0x10).sized(8), vex("mr", prefixF2, escape0F, 0x11).sized(8))
	VMOVD        = define("vmovd", vex("rm", prefix66, escape0F, 0x6e))
	VMOVMSKPS    = define("vmovmskps", vex("rm", noPrefix, escape0F, 0x50))
	VMASKMOVPS   = define("vmaskmovps", vex("rvm", prefix66, escape0F38, 0x2c))
	VBROADCASTSS = both("vbroadcastss", vex("rm", prefix66, escape0F38, 0x18).sized(4))
	VPBROADCASTB = both("vpbroadcastb", vex("rm", prefix66, escape0F38, 0x78).sized(1))
	VPBROADCASTW = both("vpbroadcastw", vex("rm", prefix66, escape0F38, 0x79).sized(2))
	VPINSRB      = define("vpinsrb", vex("rvmu", prefix66, escape0F3A, 0x20))
	VPINSRW      = define("vpinsrw", vex("rvmu", prefix66, escape0F, 0xc4))
	VPEXTRB      = define("vpextrb", vex("mru", prefix66, escape0F3A, 0x14))
	VPEXTRW      = define("vpextrw", vex("mru", prefix66, escape0F3A, 0x15))
	VPEXTRD      = define("vpextrd", vex("mru", prefix66, escape0F3A, 0x16))
	VEXTRACTF128 = define("vextractf128", vex("mru", prefix66, escape0F3A, 0x19))
	VPERM2F128   = define("vperm2f128", vex("rvmu", prefix66, escape0F3A, 0x06))
	VPERMPS      = both("vpermps", vex("rvm", prefix66, escape0F38, 0x16))
	VPERMILPS    = both("vpermilps", vex("rmu", prefix66, escape0F3A, 0x04))
	VSHUFPS      = both("vshufps", vex("rvmu", noPrefix, escape0F, 0xc6))
	VUNPCKLPS    = both("vunpcklps", vex("rvm", noPrefix, escape0F, 0x14))
	VUNPCKHPS    = both("vunpckhps", vex("rvm", noPrefix, escape0F, 0x15))
	VBLENDPS     = define("vblendps", vex("rvmu", prefix66, escape0F3A, 0x0c))
	VBLENDVPS    = define("vblendvps", vex("rvms", prefix66, escape0F3A, 0x4a))
	VPSHUFB      = define("vpshufb", vex("rvm", prefix66, escape0F38, 0x00))
	VPMOVZXBD    = both("vpmovzxbd", vex("rm", prefix66, escape0F38, 0x31).quarter())
	VPMOVSXBD    = both("vpmovsxbd", vex("rm", prefix66, escape0F38, 0x21).quarter())
	VPMOVZXWD    = both("vpmovzxwd", vex("rm", prefix66, escape0F38, 0x33).half())
	VPMOVSXWD    = both("vpmovsxwd", vex("rm", prefix66, escape0F38, 0x23).half())
	VCVTPH2PS    = both("vcvtph2ps", vex("rm", prefix66, escape0F38, 0x13).half())
	VCVTPS2PH    = both("vcvtps2ph", vex("mru", prefix66, escape0F3A, 0x1d).half())
	VCVTDQ2PS    = both("vcvtdq2ps", vex("rm", noPrefix, escape0F, 0x5b))
	VCVTPS2DQ    = both("vcvtps2dq", vex("rm", prefix66, escape0F, 0x5b))
	VCVTTPS2DQ   = both("vcvttps2dq", vex("rm", prefixF3, escape0F, 0x5b))
)

// Vector arithmetic.
var (
	VADDPS       = both("vaddps", vex("rvm", noPrefix, escape0F, 0x58))
	VSUBPS       = both("vsubps", vex("rvm", noPrefix, escape0F, 0x5c))
	VMULPS       = both("vmulps", vex("rvm", noPrefix, escape0F, 0x59))
	VDIVPS       = both("vdivps", vex("rvm", noPrefix, escape0F, 0x5e))
	VMINPS       = both("vminps", vex("rvm", noPrefix, escape0F, 0x5d))
	VMAXPS       = both("vmaxps", vex("rvm", noPrefix, escape0F, 0x5f))
	VSQRTPS      = both("vsqrtps", vex("rm", noPrefix, escape0F, 0x51))
	VROUNDPS     = define("vroundps", vex("rmu", prefix66, escape0F3A, 0x08))
	VCMPPS       = both("vcmpps", vex("rvmu", noPrefix, escape0F, 0xc2))
	VFMADD213PS  = both("vfmadd213ps", vex("rvm", prefix66, escape0F38, 0xa8))
	VFMADD231PS  = both("vfmadd231ps", vex("rvm", prefix66, escape0F38, 0xb8))
	VFNMADD231PS = both("vfnmadd231ps", vex("rvm", prefix66, escape0F38, 0xbc))
	VANDPS       = both("vandps", vex("rvm", noPrefix, escape0F, 0x54))
	VANDNPS      = both("vandnps", vex("rvm", noPrefix, escape0F, 0x55))
	VORPS        = both("vorps", vex("rvm", noPrefix, escape0F, 0x56))
	VXORPS       = both("vxorps", vex("rvm", noPrefix, escape0F, 0x57))
	VPADDD       = both("vpaddd", vex("rvm", prefix66, escape0F, 0xfe))
	VPSUBD       = both("vpsubd", vex("rvm", prefix66, escape0F, 0xfa))
	VPMULLD      = both("vpmulld", vex("rvm", prefix66, escape0F38, 0x40))
	VPMINSD      = both("vpminsd", vex("rvm", prefix66, escape0F38, 0x39))
	VPMAXSD      = both("vpmaxsd", vex("rvm", prefix66, escape0F38, 0x3d))
	VPMINUD      = both("vpminud", vex("rvm", prefix66, escape0F38, 0x3b))
	VPMAXUD      = both("vpmaxud", vex("rvm", prefix66, escape0F38, 0x3f))
	VPABSD       = both("vpabsd", vex("rm", prefix66, escape0F38, 0x1e))
	VPCMPEQD     = both("vpcmpeqd", vex("rvm", prefix66, escape0F, 0x76))
	VPCMPGTD     = both("vpcmpgtd", vex("rvm", prefix66, escape0F, 0x66))
	VPSLLD       = both("vpslld", vex("vmu", prefix66, escape0F, 0x72).extended(6))
	VPSRLD       = both("vpsrld", vex("vmu", prefix66, escape0F, 0x72).extended(2))
	VPSRAD       = both("vpsrad", vex("vmu", prefix66, escape0F, 0x72).extended(4))
	VPSLLVD      = both("vpsllvd", vex("rvm", prefix66, escape0F38, 0x47))
	VPSRLVD      = both("vpsrlvd", vex("rvm", prefix66, escape0F38, 0x45))
	VPSRAVD      = both("vpsravd", vex("rvm", prefix66, escape0F38, 0x46))
)

// Vector ops on 64-bit lanes.
var (
	VBROADCASTSD = long("vbroadcastsd", vex("rm", prefix66, escape0F38, 0x19).sized(8))
	VPMOVSXDQ    = both("vpmovsxdq", vex("rm", prefix66, escape0F38, 0x25).half())
	VCVTPS2PD    = both("vcvtps2pd", vex("rm", noPrefix, escape0F, 0x5a).half())
	VCVTPD2PS    = long("vcvtpd2ps", vex("rm", prefix66, escape0F, 0x5a))
	VCVTDQ2PD    = both("vcvtdq2pd", vex("rm", prefixF3, escape0F, 0xe6).half())
	VCVTTPD2DQ   = long("vcvttpd2dq", vex("rm", prefix66, escape0F, 0xe6))
	VADDPD       = long("vaddpd", vex("rvm", prefix66, escape0F, 0x58))
	VSUBPD       = long("vsubpd", vex("rvm", prefix66, escape0F, 0x5c))
	VMULPD       = long("vmulpd", vex("rvm", prefix66, escape0F, 0x59))
	VDIVPD       = long("vdivpd", vex("rvm", prefix66, escape0F, 0x5e))
	VMINPD       = long("vminpd", vex("rvm", prefix66, escape0F, 0x5d))
	VMAXPD       = long("vmaxpd", vex("rvm", prefix66, escape0F, 0x5f))
	VSQRTPD      = long("vsqrtpd", vex("rm", prefix66, escape0F, 0x51))
	VROUNDPD     = define("vroundpd", vex("rmu", prefix66, escape0F3A, 0x09))
	VCMPPD       = long("vcmppd", vex("rvmu", prefix66, escape0F, 0xc2))
	VFMADD213PD  = long("vfmadd213pd", vex("rvm", prefix66, escape0F38, 0xa8).widened())
	VFMADD231PD  = long("vfmadd231pd", vex("rvm", prefix66, escape0F38, 0xb8).widened())
	VPADDQ       = long("vpaddq", vex("rvm", prefix66, escape0F, 0xd4))
	VPSUBQ       = long("vpsubq", vex("rvm", prefix66, escape0F, 0xfb))
	VPMULUDQ     = long("vpmuludq", vex("rvm", prefix66, escape0F, 0xf4))
	VPCMPEQQ     = long("vpcmpeqq", vex("rvm", prefix66, escape0F38, 0x29))
	VPCMPGTQ     = long("vpcmpgtq", vex("rvm", prefix66, escape0F38, 0x37))
	VPSLLQ       = long("vpsllq", vex("vmu", prefix66, escape0F, 0x73).extended(6))
	VPSRLQ       = long("vpsrlq", vex("vmu", prefix66, escape0F, 0x73).extended(2))
	VPSLLVQ      = long("vpsllvq", vex("rvm", prefix66, escape0F38, 0x47).widened())
	VPSRLVQ      = long("vpsrlvq", vex("rvm", prefix66, escape0F38, 0x45).widened())
)

// Ops that add up the products of narrow elements within each lane, and the conversion that goes with them.
var (
	VPMADDWD      = both("vpmaddwd", vex("rvm", prefix66, escape0F, 0xf5))
	VPDPBUSD      = both("vpdpbusd", vex("rvm", prefix66, escape0F38, 0x50))
	VPDPWSSD      = both("vpdpwssd", vex("rvm", prefix66, escape0F38, 0x52))
	VDPBF16PS     = define("vdpbf16ps", evex("rvm", prefixF3, escape0F38, 0x52))
	VCVTNEPS2BF16 = define("vcvtneps2bf16", evex("rm", prefixF3, escape0F38, 0x72))
)

// Ops that only AVX-512 has.
var (
	KMOVW        = define("kmovw", vex("rm", noPrefix, escape0F, 0x90))
	KMOVWR       = define("kmovw", vex("rm", noPrefix, escape0F, 0x93)) // to a general register
	VPMOVM2D     = define("vpmovm2d", evex("rm", prefixF3, escape0F38, 0x38))
	VPMOVM2Q     = define("vpmovm2q", evex("rm", prefixF3, escape0F38, 0x38).widened())
	VPMOVD2M     = define("vpmovd2m", evex("rm", prefixF3, escape0F38, 0x39))
	VBLENDMPS    = define("vblendmps", evex("rvm", prefix66, escape0F38, 0x65))
	VBLENDMPD    = define("vblendmpd", evex("rvm", prefix66, escape0F38, 0x65).widened())
	VPBROADCASTD = define("vpbroadcastd", evex("rm", prefix66, escape0F38, 0x7c))
	VSHUFF32X4   = define("vshuff32x4", evex("rvmu", prefix66, escape0F3A, 0x23))
	VPMOVDB      = define("vpmovdb", evex("mr", prefixF3, escape0F38, 0x31).quarter())
	VPMOVDW      = define("vpmovdw", evex("mr", prefixF3, escape0F38, 0x33).half())
	VMOVDQU16    = define("vmovdqu16", evex("mr", prefixF2, escape0F, 0x7f).widened())
	VPMOVQD      = define("vpmovqd", evex("mr", prefixF3, escape0F38, 0x35).half())
	VREDUCEPS    = define("vreduceps", evex("rmu", prefix66, escape0F3A, 0x56))
	VRSQRT14PS   = define("vrsqrt14ps", evex("rm", prefix66, escape0F38, 0x4e))
	VSCALEFPS    = define("vscalefps", evex("rvm", prefix66, escape0F38, 0x2c))
	VRNDSCALEPS  = define("vrndscaleps", evex("rmu", prefix66, escape0F3A, 0x08))
	VRNDSCALEPD  = define("vrndscalepd", evex("rmu", prefix66, escape0F3A, 0x09).widened())
	VPMULLQ      = define("vpmullq", evex("rvm", prefix66, escape0F38, 0x40).widened())
	VPMINSQ      = define("vpminsq", evex("rvm", prefix66, escape0F38, 0x39).widened())
	VPMAXSQ      = define("vpmaxsq", evex("rvm", prefix66, escape0F38, 0x3d).widened())
)
