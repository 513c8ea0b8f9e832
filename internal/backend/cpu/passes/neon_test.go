package passes_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/arch/arm64/arm64asm"

	"github.com/trestle-ml/trestle/internal/backend/cpu/arm64"
	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/loop"
	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/backend/cpu/tile"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

// neonFunctions returns the code of the last kernel of a module, which need not run on this processor.
func neonFunctions(t *testing.T, build func(*tileCase) *hlo.Value) [][]byte {
	c := &tileCase{Builder: hlo.NewBuilder()}
	m := c.module(t, build(c))
	apply(t, target.NEON, m, "choose-tiles", "fuse-tails", "fuse-loops")
	tiles, loops := tile.NewGenerator(target.NEON), loop.NewGenerator(target.NEON)
	for _, v := range slices.Backward(m.Main.Values) {
		for _, generator := range []kernel.Generator{tiles, loops} {
			if k, _ := generator.Generate(v); k != nil {
				return append(tiles.Unsealed(), loops.Unsealed()...)
			}
		}
	}
	t.Fatal("no kernel was generated")
	return nil
}

// innerLoop returns the longest loop of some functions that has no other within it.
func innerLoop(t *testing.T, functions [][]byte) (longest []arm64asm.Inst) {
	for _, code := range functions {
		var insts []arm64asm.Inst
		lastEnd := 0
		for word := range slices.Chunk(code, arm64.InstructionSize) {
			inst, err := arm64asm.Decode(word)
			if err != nil {
				t.Fatal(err)
			}
			if insts = append(insts, inst); inst.Op == arm64asm.RET {
				break
			}
			if distance, _ := inst.Args[1].(arm64asm.PCRel); distance < 0 {
				top := len(insts) - 1 + int(distance)/arm64.InstructionSize
				if top >= lastEnd && len(insts)-top > len(longest) {
					longest = insts[top:]
				}
				lastEnd = len(insts)
			}
		}
	}
	return longest
}

// The columns of the table.
const (
	multiplyAdds = iota
	otherVectorOps
	loads
	stores
	scalarOps
	instructionClasses
)

func classOf(inst arm64asm.Inst) int {
	_, onVectors := inst.Args[0].(arm64asm.RegisterWithArrangement)
	switch name := inst.Op.String(); {
	case inst.Op == arm64asm.FMLA:
		return multiplyAdds
	case strings.HasPrefix(name, "LD") || inst.Op == arm64asm.PRFM:
		return loads
	case strings.HasPrefix(name, "ST"):
		return stores
	case onVectors:
		return otherVectorOps
	default:
		return scalarOps
	}
}

// With -v this prints the loops, and the rows that the page should have.
func TestTheInstructionMixOfNEONIsAsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/devices.md")
	if err != nil {
		t.Fatal(err)
	}
	dense := func(rows int) [][]byte {
		return neonFunctions(t, func(c *tileCase) *hlo.Value { return c.dense(c.operand(false, rows, 768), 768) })
	}
	layer := func(side, in, taps, groups, out int) [][]byte {
		return neonFunctions(t, func(c *tileCase) *hlo.Value {
			return relu(c.layer(c.operand(false, 1, side, side, in), taps, groups, out))
		})
	}
	elementwise := func(build func(c *tileCase, x *hlo.Value) *hlo.Value) [][]byte {
		return neonFunctions(t, func(c *tileCase) *hlo.Value { return build(c, c.operand(false, 1<<16)) })
	}
	// Winograd's functions for the edges come first, and its product last. One without padding has just three.
	winograd := neonFunctions(t, func(c *tileCase) *hlo.Value {
		return c.operand(false, 1, 58, 58, 64).Convolve(c.operand(true, 3, 3, 64, 64), hlo.Window{}, 1, 1)
	})
	for _, row := range []struct {
		name      string
		functions [][]byte
	}{
		{"Dot, 128x768 by 768x768", dense(128)},
		{"Dot, 1x768 by 768x768", dense(1)},
		{"Convolution, 7x7 on 28x28x32 to 64", layer(28, 32, 7, 1, 64)},
		{"Winograd on 58x58x64 to 64: inputs", winograd[:1]},
		{"Winograd: products", winograd[2:]},
		{"Winograd: results", winograd[1:2]},
		{"Depthwise, 3x3 on 56x56x144", layer(56, 144, 3, 144, 144)},
		{"Loop, `max(x * y + 1, 0)`", elementwise(func(c *tileCase, x *hlo.Value) *hlo.Value {
			return relu(x.Mul(c.operand(false, x.Shape...)).Add(x.Scalar(1)))
		})},
		{"Loop, `tanh(x)`", elementwise(func(_ *tileCase, x *hlo.Value) *hlo.Value { return x.Apply(hlo.Tanh) })},
	} {
		var counts [instructionClasses]int
		var listing strings.Builder
		for _, inst := range innerLoop(t, row.functions) {
			counts[classOf(inst)]++
			fmt.Fprintln(&listing, arm64asm.GNUSyntax(inst))
		}
		line := "| " + row.name + " |"
		for _, count := range counts {
			line += fmt.Sprintf(" %d |", count)
		}
		if t.Logf("%s\n%s", line, &listing); !strings.Contains(string(page), line) {
			t.Errorf("docs/devices.md lacks the row %s", line)
		}
	}
}
