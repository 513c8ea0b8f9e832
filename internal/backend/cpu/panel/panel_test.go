package panel

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/testing/kerneltest"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

func check(t *testing.T, v *hlo.Value, tolerance float64) {
	t.Helper()
	for _, cpu := range target.Generated() {
		kerneltest.Check(t, Generator{Target: cpu}, v, kerneltest.RandomFor(rand.New(rand.NewPCG(1, 2)), v.Operands), tolerance)
	}
}

func TestProductsMatchTheEvaluator(t *testing.T) {
	window := hlo.Window{Sizes: []int{3}, Strides: []int{2}, Low: []int{1}, High: []int{1}, Dilations: []int{1}, BaseDilations: []int{1}}
	for dtype := range products {
		b := hlo.NewBuilder()
		of := func(shape ...int) *hlo.Value { return b.Parameter(hlo.Type{DType: dtype, Shape: tensor.Shape(shape)}) }
		for _, v := range []*hlo.Value{
			of(8, 1).MatMul(of(1, 4)), of(3, 5).MatMul(of(5, 2)), of(75, 259).MatMul(of(259, 7)), of(17, 3).MatMul(of(3, 131)),
			of(1, 300).MatMul(of(300, 1100)), of(9, 140).DotGeneral(of(133, 140), hlo.DotDims{LeftContract: []int{1}, RightContract: []int{1}}),
			of(2, 21, 6).Convolve(of(3, 3, 10), window, 2, 1),
		} {
			if b.Err() != nil {
				t.Fatal(b.Err())
			}
			check(t, v, 1e-12)
		}
	}
}

func TestFunctionsMatchTheEvaluator(t *testing.T) {
	x := hlo.NewBuilder().Parameter(hlo.Type{DType: tensor.Float64, Shape: tensor.Shape{3, 4001}})
	for op := range functions {
		check(t, x.Apply(op), 1e-15)
	}
}

func TestScattersMatchTheEvaluator(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, combiner := range []hlo.Op{hlo.Add, hlo.Multiply, hlo.Maximum, hlo.Minimum} {
		for _, size := range [][3]int{{1, 3, 4}, {9, 40, 5}, {5, 30, 31}, {64, 1500, 128}, {300, 200, 119}, {3, 5, 70001}} {
			rows, count, width := size[0], size[1], size[2]
			b := hlo.NewBuilder()
			of := func(dtype tensor.DType, shape ...int) *hlo.Value {
				return b.Parameter(hlo.Type{DType: dtype, Shape: tensor.Shape(shape)})
			}
			v := of(tensor.Float32, rows, width).Scatter(combiner, of(tensor.Int64, count), of(tensor.Float32, count, width))
			indices := make([]int, count)
			for i := range indices {
				indices[i] = random.IntN(rows+2) - 1
			}
			indices[0], indices[1] = math.MinInt64, math.MaxInt64
			operands := kerneltest.RandomFor(random, v.Operands)
			operands[1] = tensor.FromInts(tensor.Int64, tensor.Shape{count}, indices)
			for _, cpu := range target.Generated() {
				kerneltest.Check(t, Generator{Target: cpu}, v, operands, 1e-5)
			}
		}
	}
}
