package passes_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/testing/kerneltest"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Each result is held to the size of its own pixel, so that the rounding error of a huge neighbour shows.
func TestAnOutlierReachesOnlyTheResultsThatDependOnIt(t *testing.T) {
	layers := []struct {
		kernel                       string
		height, width, side, in, out int
	}{
		{"winograd+tail", 3, 3, 22, 19, 70}, {"winograd+tail", 3, 3, 7, 96, 80}, {"winograd+tail", 5, 5, 13, 19, 70}, {"winograd+tail", 2, 2, 14, 70, 70},
		{"winograd+tail", 1, 3, 17, 70, 80}, {"winograd+tail", 7, 1, 11, 70, 70}, {"convolution", 3, 3, 40, 5, 1},
	}
	random := rand.New(rand.NewPCG(8, 9))
	for _, l := range layers {
		for _, outlier := range []float64{math.NaN(), math.Inf(1), 1e30, -1e6} {
			t.Run(fmt.Sprint(l, outlier), func(t *testing.T) {
				c := &tileCase{Builder: hlo.NewBuilder()}
				x, kernel, padding := c.operand(false, 2, l.side, l.side, l.in), c.operand(true, l.height, l.width, l.in, l.out), []int{l.height / 2, l.width / 2}
				m := c.module(t, x.Convolve(kernel, hlo.Window{Low: padding, High: padding}, 1, 1).Add(c.operand(true, l.out)))
				args := kerneltest.RandomFor(random, m.Main.Params)
				image := tensor.Data[float32](args[0])
				for _, at := range []int{0, len(image) - 1, random.IntN(len(image)), random.IntN(len(image)), random.IntN(len(image))} {
					image[at] = float32(outlier)
				}
				want, err := hlo.Evaluate(t.Context(), m, args...)
				if err != nil {
					t.Fatal(err)
				}
				apply(t, tested, m, "choose-tiles", "fuse-tails")
				got, kernels := runTiled(t, m.Main, args, map[*hlo.Value][]*tensor.Tensor{})
				if !slices.Contains(kernels, l.kernel) {
					t.Fatalf("ran %v, want %s", kernels, l.kernel)
				}
				wanted := want[0].Float64s()
				for i, x := range got.Float64s() {
					pixel := wanted[i/l.out*l.out:][:l.out]
					size := max(slices.Max(pixel), -slices.Min(pixel))
					if y := wanted[i]; x != y && !(math.IsNaN(x) && math.IsNaN(y)) && !(math.Abs(x-y) < 1e-4*(1+size)) {
						t.Fatalf("result %d is %v, want %v", i, x, y)
					}
				}
			})
		}
	}
}
