// Package routine generates vector functions for Go code to call on slices of any length.
package routine

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/trestle-ml/trestle/internal/backend/cpu/jit"
	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
	"github.com/trestle-ml/trestle/internal/hostlib"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// maxWork is how many elements one call of generated code may read, which keeps it well under a millisecond.
const maxWork = 1 << 17

// For returns the routines of a target that runs here.
func For(t target.Target) hostlib.Routines {
	if t.ISA == nil {
		return hostlib.Go{}
	}
	return sets[t.Name]
}

// sets lets all the devices of a target share its code, which stays mapped in library for good.
var (
	sets    = newSets()
	library jit.Library
)

// set is the routines of one instruction set.
type set struct {
	addRows, dot, rotate, radix4   *routine
	inverseDCT, upsample, yccToRGB *routine
	// products has a routine for each of heights.
	products                 map[tensor.DType][]*routine
	functions32, functions64 [len(functionOps)]*routine
	scatters                 map[hlo.Op]*routine
	all                      []*routine
}

func newSets() map[string]*set {
	sets := map[string]*set{}
	for _, t := range target.All {
		if t.ISA != nil {
			sets[t.Name] = newSet(t.ISA)
		}
	}
	return sets
}

func newSet(isa *vector.ISA) *set {
	s := &set{products: map[tensor.DType][]*routine{}, scatters: map[hlo.Op]*routine{}}
	s.addRows = s.add(isa, emitProduct(tensor.Float32, 1, true))
	s.dot, s.rotate, s.radix4 = s.add(isa, emitDot), s.add(isa, emitRotate), s.add(isa, emitRadix4)
	s.inverseDCT, s.upsample, s.yccToRGB = s.add(blockISA(isa), emitInverseDCT), s.add(isa, emitUpsample), s.add(isa, emitYCCToRGB)
	for _, height := range heights {
		for _, dtype := range []tensor.DType{tensor.Float64, tensor.Int32, tensor.Int64} {
			s.products[dtype] = append(s.products[dtype], s.add(isa, emitProduct(dtype, height, false)))
		}
	}
	for f, op := range functionOps {
		s.functions32[f], s.functions64[f] = s.add(isa, emitFunction(op, tensor.Float32)), s.add(isa, emitFunction(op, tensor.Float64))
	}
	for _, combiner := range combiners {
		s.scatters[combiner] = s.add(isa, emitScatter(combiner))
	}
	return s
}

// A routine is generated at its first call, so that a model pays only for those that it uses.
type routine struct {
	isa  *vector.ISA
	emit func(*vector.Asm)
	code func() *jit.Func
}

func (s *set) add(isa *vector.ISA, emit func(*vector.Asm)) *routine {
	r := &routine{isa: isa, emit: emit}
	r.code = sync.OnceValue(func() *jit.Func {
		code, err := r.generate()
		if err != nil {
			panic(fmt.Errorf("generating a routine for %s: %w", isa.Name, err)) // a fault of ours, which fails the call
		}
		f := library.Add(code)
		if err := library.Seal(); err != nil {
			panic(err)
		}
		return f
	})
	s.all = append(s.all, r)
	return r
}

func (r *routine) generate() ([]byte, error) {
	a := r.isa.New()
	r.emit(a)
	return a.Finish()
}

// call runs the code, which checks no bounds.
func (r *routine) call(arguments unsafe.Pointer) { r.code().Call(arguments) }

// field returns the place at an offset into the routine's arguments.
func field(a *vector.Asm, offset uintptr) vector.Mem { return vector.At(a.Args, int(offset)) }

// argument loads a word of the routine's arguments.
func argument(a *vector.Asm, offset uintptr) vector.Reg {
	reg := a.Reg()
	a.Set(reg, field(a, offset))
	return reg
}

// inPieces emits the loops that go through as many elements as left says, at most some vectors at a time.
// Piece emits the work on a number of vectors that each hold count elements, and moves on past them.
func inPieces(a *vector.Asm, dtype tensor.DType, left vector.Reg, most int, piece func(vectors, count int)) {
	width := a.Lanes() * 4 / dtype.Size()
	for vectors := most; vectors > 0; vectors /= 2 {
		a.While(left, vector.GE, vector.Imm(vectors*width), func() {
			piece(vectors, width)
			a.Advance(left, -vectors*width)
		})
	}
	for count := 1; count < width; count++ {
		a.If(left, vector.EQ, vector.Imm(count), func() { piece(1, count) })
	}
}
