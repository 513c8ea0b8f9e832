package x86

import (
	"math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/arch/x86/x86asm"
)

// shapes gives the operands of each form of the ops for which the layout does not say enough: 64-bit (q)
// or 32-bit (d) general, xmm (x) or ymm (y) registers, and memory (m).
// A capital may be memory too.
var shapes = map[*Op]string{
	MOVSXD: "qD", MOVZXB: "qm", LEA: "qm", PREFETCHT0: "m", PREFETCHT1: "m", PREFETCHW: "m",
	BLSR: "qQ", KMOVW: "km", KMOVWR: "dk", VMOVMSKPS: "dy", VMOVSS: "xm mx", VMOVSD: "xm mx", VMOVD: "xD", VMASKMOVPS: "yym",
	VBROADCASTSS: "yX", VPBROADCASTB: "xX", VPBROADCASTW: "xX",
	VPINSRB: "xxmu", VPINSRW: "xxmu", VPEXTRB: "mxu", VPEXTRW: "mxu", VPEXTRD: "Dxu", VEXTRACTF128: "Xyu",
	VPMOVZXBD: "yX", VPMOVSXBD: "yX", VPMOVZXWD: "yX", VPMOVSXWD: "yX", VCVTPH2PS: "yX", VCVTPS2PH: "Xyu",
	VPSLLD: "yyu", VPSRLD: "yyu", VPSRAD: "yyu", VPSLLQ: "yyu", VPSRLQ: "yyu",
	VBROADCASTSD: "yX", VPMOVSXDQ: "yX", VCVTPS2PD: "yX", VCVTDQ2PD: "yX", VCVTPD2PS: "xy", VCVTTPD2DQ: "xy",
}

func shapeOf(op *Op, i int) string {
	if known, ok := shapes[op]; ok {
		return strings.Fields(known)[i]
	}
	if op.forms[i].vex {
		return strings.NewReplacer("r", "y", "v", "y", "s", "y", "m", "Y").Replace(op.forms[i].layout)
	}
	return strings.NewReplacer("r", "q", "o", "q", "m", "Q", "q", "l").Replace(op.forms[i].layout)
}

// draw returns a random operand of a shape, out of so many vector registers, and what the disassembler should make of it.
func draw(random *rand.Rand, shape byte, vectors int) (Operand, x86asm.Arg) {
	if shape < 'a' && random.IntN(3) > 0 {
		shape = 'm'
	}
	number, vector := uint8(random.IntN(16)), uint8(random.IntN(vectors))
	immediate := func(value int) (Operand, x86asm.Arg) { return Imm(value), x86asm.Imm(value) }
	switch shape | 0x20 {
	case 'q':
		return R(number), x86asm.RAX + x86asm.Reg(number)
	case 'd':
		return R(number), x86asm.EAX + x86asm.Reg(number)
	case 'x':
		return X(vector), x86asm.X0 + x86asm.Reg(vector)
	case 'y':
		return Y(vector), x86asm.Y0 + x86asm.Reg(vector)
	case 'z':
		return Z(vector), x86asm.Z0 + x86asm.Reg(vector)
	case 'k':
		return K(number % 8), x86asm.K0 + x86asm.Reg(number%8)
	case 'u':
		return immediate(random.IntN(128))
	case 'b':
		return immediate(random.IntN(256) - 128)
	case 'i':
		return immediate(int(int32(random.Uint32())))
	case 'l':
		return immediate(int(random.Uint64()))
	}
	offset := []int{0, 127, -128, 128, -129, int(int32(random.Uint32()))}[random.IntN(6)]
	index, scale := uint8(random.IntN(16)), uint8(1<<random.IntN(4))
	want := x86asm.Mem{Base: x86asm.RAX + x86asm.Reg(number), Index: x86asm.RAX + x86asm.Reg(index), Scale: scale, Disp: int64(offset)}
	if index == RSP || random.IntN(2) == 0 {
		scale, want.Index, want.Scale = 0, 0, 0
	}
	return Address(number, index, scale, offset), want
}

// tidy removes the differences in how the disassembler reports one address.
func tidy(arg x86asm.Arg) x86asm.Arg {
	if m, ok := arg.(x86asm.Mem); ok {
		if m.Disp = int64(int32(m.Disp)); m.Index == 0 {
			m.Scale = 0
		}
		return m
	}
	return arg
}

func TestEveryFormDisassemblesToItself(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, op := range ops {
		for i, f := range op.forms {
			if f.evex {
				continue
			}
			if shape := shapeOf(op, i); shape != "j" {
				for range 300 {
					if !checkForm(t, random, op, shape) {
						break
					}
				}
			}
		}
	}
}

func checkForm(t *testing.T, random *rand.Rand, op *Op, shape string) bool {
	var operands []Operand
	var want x86asm.Args
	for i := range shape {
		operand, arg := draw(random, shape[i], 16)
		operands, want[i] = append(operands, operand), arg
	}
	var a Assembler
	a.Emit(op, operands...)
	code, err := a.Finish()
	if err != nil {
		t.Fatal(err)
	}
	got, err := x86asm.Decode(code, 64)
	for i, arg := range got.Args {
		got.Args[i] = tidy(arg)
	}
	if err != nil || got.Len != len(code) || got.Args != want || !strings.EqualFold(got.Op.String(), op.Name) {
		t.Errorf("%s %v is % x, which disassembles to %v (%v)", op.Name, want[:len(shape)], code, got, err)
		return false
	}
	return true
}

func TestLabelsResolveInBothDirections(t *testing.T) {
	for _, jump := range []*Op{JMP, JE, JNE, JL, JLE, JG, JGE} {
		var a Assembler
		start, end := a.NewLabel(), a.NewLabel()
		a.Bind(start)
		a.Emit(jump, To(end))
		a.Emit(VCMPPS, Y(1), Y(2), Near(end, 32), Imm(4))
		a.Emit(jump, To(start))
		a.Align(64)
		a.Bind(end)
		code, err := a.Finish()
		if err != nil {
			t.Fatal(err)
		}
		at := 0
		for _, want := range []struct {
			name        string
			arg, target int
		}{{jump.Name, 0, 64}, {VCMPPS.Name, 2, 96}, {jump.Name, 0, 0}} {
			inst, err := x86asm.Decode(code[at:], 64)
			at += inst.Len
			distance, _ := inst.Args[want.arg].(x86asm.Rel)
			if m, ok := inst.Args[want.arg].(x86asm.Mem); ok {
				distance = x86asm.Rel(m.Disp)
			}
			if err != nil || !strings.EqualFold(inst.Op.String(), want.name) || at+int(distance) != want.target {
				t.Errorf("%v (%v) ends at %d, want a %s that reaches %d", inst, err, at, want.name, want.target)
			}
		}
	}
}

func TestPaddingIsNoOps(t *testing.T) {
	for length, nop := range nops {
		if inst, err := x86asm.Decode([]byte(nop), 64); err != nil || inst.Op != x86asm.NOP || inst.Len != length+1 {
			t.Errorf("% x is %v (%v), want a no-op of %d bytes", nop, inst, err, length+1)
		}
	}
}

func TestWhatCannotBeEncodedIsAnError(t *testing.T) {
	for name, emit := range map[string]func(*Assembler){
		"far offset":    func(a *Assembler) { a.Emit(VMOVUPS, Y(0), Address(0, 0, 0, 1<<31)) },
		"large number":  func(a *Assembler) { a.Emit(ADD, R(0), Imm(1<<31)) },
		"odd scale":     func(a *Assembler) { a.Emit(LEA, R(0), Address(0, 1, 3, 0)) },
		"unbound label": func(a *Assembler) { a.Emit(JMP, To(a.NewLabel())) },
	} {
		var a Assembler
		emit(&a)
		if code, err := a.Finish(); err == nil {
			t.Errorf("%s gave % x, want an error", name, code)
		}
	}
}
