// Package panel speeds up the dots and convolutions that have no tile kernels: those of float64, and of integers of 32 and
// 64 bits. Go loops still cut and pack the operands, and a generated routine multiplies the blocks.
// It does sines and cosines of float64, and scatters that combine rows of float32, with routines too.
package panel

import (
	"github.com/trestle-ml/trestle/internal/backend/cpu/expr"
	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/portable"
	"github.com/trestle-ml/trestle/internal/backend/cpu/routine"
	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/hostlib"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Generator makes panel kernels. All programs share their code, so it has none to seal or free.
type Generator struct {
	portable.Generator
	// Target must have an ISA.
	Target target.Target
}

// Generate returns the kernel for an instruction that it has a routine for, and declines any other.
func (g Generator) Generate(v *hlo.Value) (*kernel.Kernel, error) {
	var k *kernel.Kernel
	f, isFunction := functions[v.Op]
	switch product := products[v.DType]; {
	case product != nil && v.IsProduct() && !v.IsNarrowProduct():
		k = product(g.Target, v)
	case isFunction && v.DType == tensor.Float64:
		k = function(routine.For(g.Target), f, v)
	case v.Op == hlo.Scatter && v.DType == tensor.Float32:
		update := routine.UpdateRows(g.Target, v.Combiner, v.Shape[1])
		if update == nil {
			return nil, nil
		}
		k = portable.Scatter(v, update)
	default:
		return nil, nil
	}
	k.Name = "panel:" + v.Op.String()
	return k, nil
}

var products = map[tensor.DType]func(target.Target, *hlo.Value) *kernel.Kernel{
	tensor.Float64: product[float64],
	tensor.Int32:   product[int32], tensor.Uint32: product[uint32],
	tensor.Int64: product[int64], tensor.Uint64: product[uint64],
}

func product[T routine.Factor](t target.Target, v *hlo.Value) *kernel.Kernel {
	return portable.Product(v, routine.Product[T](t))
}

// functions are those of float64 that a loop kernel cannot hold, as Go must do their largest arguments.
var functions = map[hlo.Op]hostlib.Function{hlo.Sine: hostlib.Sin, hlo.Cosine: hostlib.Cos}

func function(routines hostlib.Routines, f hostlib.Function, v *hlo.Value) *kernel.Kernel {
	return kernel.Loop("", v.Size(), kernel.Grain(expr.Cost(v.Op)/8), func(c *kernel.Call, _ *kernel.Worker, start, end int) {
		results := kernel.Slice[float64](c.Buffers[1], end)[start:]
		copy(results, kernel.Slice[float64](c.Buffers[0], end)[start:])
		routines.Apply64(f, results)
	})
}
