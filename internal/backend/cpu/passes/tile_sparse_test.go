package passes_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

func skipsZeros(kernels []string) bool {
	return slices.ContainsFunc(kernels, func(name string) bool { return strings.HasPrefix(name, "sparse:") })
}

// rectified returns a ReLU's result, of which all, most, half, few or none of the elements are zero.
func (c *tileCase) rectified(shape ...int) *hlo.Value {
	x := c.operand(false, shape...)
	return x.Add(x.Scalar([]float64{-1, -0.7, 0, 0, 0.8, 1}[c.IntN(6)])).Max(x.Scalar(0))
}

func (c *tileCase) afterReLU() *hlo.Value {
	columns := c.oneOf(96, 128, 150, 160, 256, 331)
	if c.sometimes() {
		in, side := c.oneOf(40, 64, 75), c.oneOf(1, 2)
		w := hlo.Window{Strides: c.numbers(2, 1, 2), Dilations: c.numbers(2, 1, 2), Low: c.numbers(2, 0, 1), High: c.numbers(2, 0, 1)}
		return c.rectified(c.oneOf(1, 2), 9, 10, in).Convolve(c.operand(true, side, side, in, columns), w, 1, 1)
	}
	rows, depth := c.oneOf(1, 16, 23, 131), c.oneOf(48, 64, 65, 129, 200)
	if rows == 1 {
		depth += 500
	}
	return c.rectified(rows, depth).MatMul(c.operand(true, depth, columns))
}

func TestProductsThatSkipZerosAgreeWithTheEvaluator(t *testing.T) {
	const cases = 48
	skipping := 0
	for seed := range uint64(cases) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			if _, kernels := checkTiles(t, seed, func(c *tileCase) *hlo.Value { return c.tail(c.afterReLU()) }); skipsZeros(kernels) {
				skipping++
			}
		})
	}
	if tested.Sifts != (skipping > cases/2) {
		t.Errorf("%d of %d products could skip zeros", skipping, cases)
	}
}

func TestSkippingZerosLosesNoNaN(t *testing.T) {
	const rows, depth, columns = 20, 70, 128
	// The source is zero throughout step 5, and nearly everywhere else.
	for name, spoil := range map[string]func(source, weights []float32){
		"an infinite weight":       func(_, weights []float32) { weights[5*columns+3] = float32(math.Inf(-1)) },
		"a weight that is NaN":     func(_, weights []float32) { weights[5*columns+127] = float32(math.NaN()) },
		"a NaN among zeros":        func(source, _ []float32) { source[7*depth+69] = float32(math.NaN()) },
		"an infinity among zeros":  func(source, _ []float32) { source[19*depth] = float32(math.Inf(1)) },
		"an infinity times a zero": func(source, weights []float32) { source[9], weights[9*columns] = float32(math.Inf(1)), 0 },
	} {
		t.Run(name, func(t *testing.T) {
			_, kernels := checkTiles(t, 1, func(c *tileCase) *hlo.Value {
				c.spoil = func(args []*tensor.Tensor) {
					source, random := tensor.Data[float32](args[0]), rand.New(rand.NewPCG(1, 2))
					for i := range source {
						if i%depth == 5 || random.IntN(8) > 0 {
							source[i] = -1
						}
					}
					spoil(source, tensor.Data[float32](args[1]))
				}
				x := c.operand(false, rows, depth)
				return x.Max(x.Scalar(0)).MatMul(c.operand(true, depth, columns))
			})
			if skipsZeros(kernels) != tested.Sifts {
				t.Errorf("ran %v", kernels)
			}
		})
	}
}

func TestOnlyAReLUsResultTimesWeightsIsSearchedForZeros(t *testing.T) {
	for name, build := range map[string]func(c *tileCase) *hlo.Value{
		"no ReLU":     func(c *tileCase) *hlo.Value { return c.operand(false, 32, 64).MatMul(c.operand(true, 64, 128)) },
		"no weights":  func(c *tileCase) *hlo.Value { return c.rectified(32, 64).MatMul(c.operand(false, 64, 128)) },
		"few columns": func(c *tileCase) *hlo.Value { return c.rectified(256, 64).MatMul(c.operand(true, 64, 24)) },
	} {
		if _, kernels := checkTiles(t, 1, build); skipsZeros(kernels) {
			t.Errorf("with %s, ran %v", name, kernels)
		}
	}
}

func TestZerosAreSoughtAfterAMaxPoolButNotAnAverage(t *testing.T) {
	for combiner, want := range map[hlo.Op]bool{hlo.Maximum: true, hlo.Add: false} {
		_, kernels := checkTiles(t, 1, func(c *tileCase) *hlo.Value {
			pooled := c.rectified(1, 8, 8, 64).ReduceWindow(combiner, hlo.Window{Sizes: []int{1, 2, 2, 1}, Strides: []int{1, 2, 2, 1}})
			return pooled.Reshape(1, 1024).MatMul(c.operand(true, 1024, 128))
		})
		if skipsZeros(kernels) != want && tested.Sifts {
			t.Errorf("after a pool by %v, ran %v", combiner, kernels)
		}
	}
}
