// Package panel speeds up the dots and convolutions that have no tile kernels: those of float64, and of integers of 32 and
// 64 bits. Go loops still cut and pack the operands, and only the innermost loop is generated.
//
// This package is internal to Trestle and may change in any release.
package panel

import (
	"unsafe"

	"github.com/trestle-ml/trestle/pkg/device/cpu/expr"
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
	if v.Op != hlo.DotGeneral && v.Op != hlo.Convolution {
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

// multiplier emits a portable.Multiplier.
type multiplier struct {
	*vector.Asm
	dtype tensor.DType
	elem  vector.Elem
	// A row of the panel, and of the sums, takes some vectors of count elements.
	vectors, count int
	sums           []vector.Vec
}

func assemble(isa *vector.ISA, dtype tensor.DType) ([]byte, error) {
	size := dtype.Size()
	a := &multiplier{Asm: isa.New(), dtype: dtype, elem: expr.Elem(dtype), count: min(portable.PanelColumns, 4*isa.Lanes/size)}
	a.vectors = portable.PanelColumns / a.count
	panel, terms := a.argument(panelWord), a.argument(termsWord)
	rows, pointers := a.locateRows()
	a.sums = a.Vecs(portable.MultiplierRows * a.vectors)
	for _, sum := range a.sums {
		a.Zero(sum)
	}
	columns := make([]vector.Mem, a.vectors)
	for j := range columns {
		columns[j] = vector.At(panel, j*a.count*size)
	}
	a.Loop(terms, func() {
		if isa.ByLane && dtype.IsFloat() {
			a.termByLane(rows, columns)
		} else {
			a.term(rows, columns)
		}
		a.Advance(panel, portable.PanelColumns*size)
		for _, pointer := range pointers {
			a.Advance(pointer, size)
		}
	})
	out := a.argument(sumsWord)
	for i, sum := range a.sums {
		a.Store(a.elem, vector.At(out, i*a.count*size), sum, a.count)
	}
	return a.Finish()
}

func (a *multiplier) argument(word int) vector.Reg {
	reg := a.Reg()
	a.Set(reg, vector.At(a.Args, 8*word))
	return reg
}

// locateRows returns where each row of the left operand starts, and the pointers behind them. Two rows share one
// where an index is free.
func (a *multiplier) locateRows() (rows []vector.Mem, pointers []vector.Reg) {
	stride, pointers, sharing := a.argument(termsWord), []vector.Reg{a.argument(leftWord)}, 2
	if a.ISA.ShortOffsets {
		sharing = 1
	}
	a.Int(vector.Times, stride, vector.Imm(a.dtype.Size()))
	for i := range portable.MultiplierRows/sharing - 1 {
		pointers = append(pointers, a.Reg())
		a.Address(pointers[i+1], vector.At(pointers[i], 0).Indexed(stride, sharing))
	}
	for _, pointer := range pointers {
		rows = append(rows, []vector.Mem{vector.At(pointer, 0), vector.At(pointer, 0).Indexed(stride, 1)}[:sharing]...)
	}
	return rows, pointers
}

// term adds the outer product of an element from each row and a row of the panel.
func (a *multiplier) term(rows, columns []vector.Mem) {
	arithmetic, held, factor := expr.Arithmetic(a.Asm, a.dtype), a.Vecs(a.vectors), a.Vec()
	for j, v := range held {
		a.Load(a.elem, v, columns[j], a.count)
	}
	for i, sum := range a.sums {
		a.Broadcast(a.elem, factor, rows[i/a.vectors])
		if a.dtype.IsFloat() {
			arithmetic.MulAdd(sum, factor, held[i%a.vectors])
		} else {
			arithmetic.Binary(vector.IntMul, factor, factor, held[i%a.vectors])
			arithmetic.Binary(vector.IntAdd, sum, sum, factor)
		}
	}
}

func (a *multiplier) termByLane(rows, columns []vector.Mem) {
	factors := make([]vector.Lane, len(rows))
	for i, row := range rows {
		factors[i].Vec = a.Vec()
		a.Load(a.elem, factors[i].Vec, row, 1)
	}
	a.ByLane().OuterProduct(a.elem, a.sums, factors, columns, a.count)
}
