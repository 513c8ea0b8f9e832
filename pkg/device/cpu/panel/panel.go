// Package panel speeds up the dots and convolutions that have no tile kernels: those of float64, and of integers of 32 and
// 64 bits. Go loops still cut and pack the operands, and a generated routine multiplies the blocks.
//
// This package is internal to Trestle and may change in any release.
package panel

import (
	"github.com/trestle-ml/trestle/pkg/device/cpu/kernel"
	"github.com/trestle-ml/trestle/pkg/device/cpu/portable"
	"github.com/trestle-ml/trestle/pkg/device/cpu/routine"
	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Generator makes panel kernels. All programs share their code, so it has none to seal or free.
type Generator struct{ portable.Generator }

// Generate returns the kernel for a dot or a convolution of a type that it knows, and declines anything else.
func (Generator) Generate(v *hlo.Value) (*kernel.Kernel, error) {
	product := products[v.DType]
	if v.Op != hlo.DotGeneral && v.Op != hlo.Convolution || product == nil {
		return nil, nil
	}
	k := product(v)
	k.Name = "panel:" + v.Op.String()
	return k, nil
}

var products = map[tensor.DType]func(*hlo.Value) *kernel.Kernel{
	tensor.Float64: product[float64],
	tensor.Int32:   product[int32], tensor.Uint32: product[uint32],
	tensor.Int64: product[int64], tensor.Uint64: product[uint64],
}

func product[T float64 | int32 | uint32 | int64 | uint64](v *hlo.Value) *kernel.Kernel {
	return portable.Product(v, routine.AddProduct[T])
}
