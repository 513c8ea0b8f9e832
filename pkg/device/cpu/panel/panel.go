// Package panel speeds up the dots and convolutions that have no tile kernels: those of float64, and of integers of 32 and
// 64 bits. Go loops still cut and pack the operands, and only the innermost loop is generated.
//
// This package is internal to Trestle and may change in any release.
package panel

import (
	"unsafe"

	"github.com/trestle-ml/trestle/pkg/device/cpu/jit"
	"github.com/trestle-ml/trestle/pkg/device/cpu/kernel"
	"github.com/trestle-ml/trestle/pkg/device/cpu/portable"
	"github.com/trestle-ml/trestle/pkg/device/cpu/vector"
	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Generator makes the panel kernels of one program.
type Generator struct {
	jit.Library
	isa *vector.ISA
}

// NewGenerator returns a generator of code for an instruction set.
func NewGenerator(isa *vector.ISA) *Generator { return &Generator{isa: isa} }

// The generated code's arguments, in Worker.Words.
const (
	sumsWord = iota
	leftWord
	panelWord
	termsWord
)

// Generate returns the kernel for a dot or a convolution of a type that it knows, and declines anything else.
func (g *Generator) Generate(v *hlo.Value) (*kernel.Kernel, error) {
	if v.Op != hlo.DotGeneral && v.Op != hlo.Convolution || portable.PanelColumns*v.DType.Size() > 4*g.isa.Lanes {
		return nil, nil
	}
	product := products[v.DType]
	if product == nil {
		return nil, nil
	}
	code, err := assemble(g.isa, v.DType)
	if err != nil {
		return nil, err
	}
	multiply := g.Add(code)
	k := product(v, func(w *kernel.Worker, sums, left, panel unsafe.Pointer, terms int) {
		w.Words[sumsWord], w.Words[leftWord], w.Words[panelWord], w.Words[termsWord] = uintptr(sums), uintptr(left), uintptr(panel), uintptr(terms)
		multiply.Call(unsafe.Pointer(&w.Words))
	})
	k.Name = "panel:" + v.Op.String()
	return k, nil
}

var products = map[tensor.DType]func(*hlo.Value, portable.Multiplier) *kernel.Kernel{
	tensor.Float64: portable.Product[float64],
	tensor.Int32:   portable.Product[int32], tensor.Uint32: portable.Product[uint32],
	tensor.Int64: portable.Product[int64], tensor.Uint64: portable.Product[uint64],
}

// assemble returns the code of a portable.Multiplier. Each row's sums are one vector.
func assemble(isa *vector.ISA, dtype tensor.DType) ([]byte, error) {
	a, size := isa.New(), dtype.Size()
	elem, arithmetic := vector.Word, vector.Arithmetic(a)
	if size == vector.Long.Size() {
		elem, arithmetic = vector.Long, a.Longs()
	}
	argument := func(word int) vector.Reg {
		reg := a.Reg()
		a.Set(reg, vector.At(a.Args, 8*word))
		return reg
	}
	// Rows are addressed in pairs, which saves registers.
	panel, terms, stride, pairs := argument(panelWord), argument(termsWord), argument(termsWord), []vector.Reg{argument(leftWord)}
	a.Int(vector.Times, stride, vector.Imm(size))
	for i := range portable.MultiplierRows/2 - 1 {
		pairs = append(pairs, a.Reg())
		a.Address(pairs[i+1], vector.At(pairs[i], 0).Indexed(stride, 2))
	}
	sums, columns, factor := a.Vecs(portable.MultiplierRows), a.Vec(), a.Vec()
	for _, sum := range sums {
		a.Zero(sum)
	}
	a.Loop(terms, func() {
		a.Load(elem, columns, vector.At(panel, 0), portable.PanelColumns)
		for i, sum := range sums {
			row := vector.At(pairs[i/2], 0)
			if i%2 == 1 {
				row = row.Indexed(stride, 1)
			}
			a.Broadcast(elem, factor, row)
			if dtype.IsFloat() {
				arithmetic.MulAdd(sum, factor, columns)
			} else {
				arithmetic.Binary(vector.IntMul, factor, factor, columns)
				arithmetic.Binary(vector.IntAdd, sum, sum, factor)
			}
		}
		a.Advance(panel, portable.PanelColumns*size)
		for _, pair := range pairs {
			a.Advance(pair, size)
		}
	})
	out := argument(sumsWord)
	for i, sum := range sums {
		a.Store(elem, vector.At(out, i*portable.PanelColumns*size), sum, portable.PanelColumns)
	}
	return a.Finish()
}
