// Package portable has a kernel in plain Go for every primitive and every element type of fixed size.
// These run whatever generated code does not, and everything on processors that have none.
package portable

import (
	"slices"
	"unsafe"

	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Generator is a kernel.Generator that declines nothing.
type Generator struct{}

// Generate returns the kernel for any verified instruction that computes something, a Fusion included.
func (Generator) Generate(v *hlo.Value) (*kernel.Kernel, error) {
	k := generate(v)
	k.Name = "go:" + v.Op.String()
	return k, nil
}

// Seal does nothing, as there is no code to protect.
func (Generator) Seal() error { return nil }

// Close does nothing.
func (Generator) Close() error { return nil }

func generate(v *hlo.Value) *kernel.Kernel {
	if v.Op == hlo.Blank || !slices.ContainsFunc(v.ResultTypes(), func(t hlo.Type) bool { return t.Size() > 0 }) {
		return sequence()
	}
	if k := movement(v); k != nil {
		return k
	}
	switch {
	case v.Op == hlo.Fusion:
		return region(v.Regions[0])
	case v.Op == hlo.Iota:
		return iotaKernel(v)
	case v.Op == hlo.Convert:
		return convert(v)
	case v.Op == hlo.Select:
		return elementwise(v, widths[v.DType.Size()].selectElements)
	case v.IsNarrowProduct():
		return composed(v, func(_ *hlo.Builder, x []*hlo.Value) []*hlo.Value {
			return []*hlo.Value{v.ProductOf(x[0].Convert(v.DType), x[1].Convert(v.DType))}
		})
	case isHalf(v.Operands[0].DType):
		return inFloat32(v)
	default:
		return families[v.Operands[0].DType.Storage()].generate(v)
	}
}

type (
	integer interface {
		int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
	}
	float         interface{ float32 | float64 }
	realNumber    interface{ integer | float }
	complexNumber interface{ complex64 | complex128 }
	number        interface{ realNumber | complexNumber }
)

// family makes the kernels that compute on one element type.
type family interface {
	generate(v *hlo.Value) *kernel.Kernel
}

var families = map[tensor.DType]family{
	tensor.Bool: boolArithmetic(),
	tensor.Int8: integerArithmetic[int8](), tensor.Int16: integerArithmetic[int16](),
	tensor.Int32: integerArithmetic[int32](), tensor.Int64: integerArithmetic[int64](),
	tensor.Uint8: integerArithmetic[uint8](), tensor.Uint16: integerArithmetic[uint16](),
	tensor.Uint32: integerArithmetic[uint32](), tensor.Uint64: integerArithmetic[uint64](),
	tensor.Float32: floatArithmetic[float32](), tensor.Float64: floatArithmetic[float64](),
	tensor.Complex64: complexArithmetic[complex64, float32](), tensor.Complex128: complexArithmetic[complex128, float64](),
}

// arithmetic is the loops of one element type. Each takes slices of one length, and goes through them in order.
type arithmetic[T number] struct {
	unary  map[hlo.Op]func(out, x []T)
	binary map[hlo.Op]func(out, x, y []T)
	// mixed has the ops whose result is of another type.
	mixed   map[hlo.Op]row
	compare func(direction hlo.Direction, out []bool, x, y []T)
	sorter[T]
}

func (a *arithmetic[T]) generate(v *hlo.Value) *kernel.Kernel {
	switch v.Op {
	case hlo.Scatter:
		if v.Combiner == hlo.Add && v.Shape[1] == 1 {
			return Scatter(v, addToElements[T])
		}
		return Scatter(v, updateRowsBy(a.binary[v.Combiner]))
	case hlo.Reduce:
		return a.combiner(v).reduce(v)
	case hlo.ReduceWindow:
		return a.combiner(v).reduceWindow(v)
	case hlo.Scan:
		return a.combiner(v).scan(v)
	case hlo.Sort:
		return a.sorting(v)
	case hlo.DotGeneral, hlo.Convolution:
		return Product[T](v, nil)
	default:
		return elementwise(v, a.row(v))
	}
}

// sequence runs kernels one after another, on the same buffers and scratch.
func sequence(kernels ...*kernel.Kernel) *kernel.Kernel { return kernel.Sequence("", kernels...) }

// loop returns a parallel loop over items that each cost some cycles, with scratch for each worker.
func loop(count, cycles, scratch int, body kernel.Body) *kernel.Kernel {
	k := kernel.Loop("", count, kernel.Grain(cycles), body)
	k.WorkerScratch = scratch
	return k
}

// part returns elements start up to end of a buffer.
func part[T any](buffer unsafe.Pointer, start, end int) []T {
	return kernel.Slice[T](buffer, end)[start:]
}

func sizeOf[T any]() int {
	var element T
	return int(unsafe.Sizeof(element))
}

// result returns the buffer of an instruction's last result.
func result(c *kernel.Call) unsafe.Pointer { return c.Buffers[len(c.Buffers)-1] }
