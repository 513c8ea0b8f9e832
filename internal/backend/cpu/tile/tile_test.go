//go:build (linux || darwin) && (amd64 || arm64)

package tile

import (
	"math/rand/v2"
	"testing"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/testing/kerneltest"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// The passes that build tile fusions test these kernels on random shapes. The tests here build regions by hand.

type shapes = []tensor.Shape

func fusionOf(t testing.TB, operandShapes shapes, build func(p []*hlo.Value) *hlo.Value) *hlo.Value {
	t.Helper()
	b := hlo.NewBuilder()
	var operands []*hlo.Value
	for _, shape := range operandShapes {
		operands = append(operands, b.Parameter(hlo.Type{DType: tensor.Float32, Shape: shape}))
	}
	region := b.Region(hlo.TypesOf(operands), func(p []*hlo.Value) []*hlo.Value { return []*hlo.Value{build(p)} })
	result := b.Fusion(Kind, region, operands...)[0]
	if b.Err() != nil {
		t.Fatal(b.Err())
	}
	return result.Operands[0]
}

func dot(p []*hlo.Value) *hlo.Value { return p[0].MatMul(Unpack(p[1], 28).Reshape(5, 28)) }

func dotShapes() shapes {
	width := PanelWidth(tested, 28)
	return shapes{{7, 5}, {1, basics.CeilDiv(28, width), 5, width}}
}

func TestAProductRunsItsRegion(t *testing.T) {
	v := fusionOf(t, append(dotShapes(), tensor.Shape{7, 1}), func(p []*hlo.Value) *hlo.Value { return dot(p).Sub(p[2]).Abs() })
	kerneltest.Check(t, NewGenerator(tested), v, kerneltest.RandomFor(rand.New(rand.NewPCG(1, 2)), v.Operands), 1e-5)
}

// A program comes over the bus, so a region that only resembles ours must go to the Go loops.
func TestOtherRegionsGetNoKernel(t *testing.T) {
	cases := map[string]*hlo.Value{
		"no core":                  fusionOf(t, shapes{{4}}, func(p []*hlo.Value) *hlo.Value { return p[0].Neg() }),
		"unpacked weights":         fusionOf(t, shapes{{7, 5}, {5, 28}}, func(p []*hlo.Value) *hlo.Value { return p[0].MatMul(p[1]) }),
		"narrow panels":            fusionOf(t, shapes{{7, 5}, {1, 7, 5, 4}}, dot),
		"weights of another depth": fusionOf(t, shapes{{7, 5}, {5, 2, 1, 16}}, dot),
		"other columns": fusionOf(t, dotShapes(), func(p []*hlo.Value) *hlo.Value {
			return p[0].MatMul(Unpack(p[1], 32).SliceAxis(2, 1, 29).Reshape(5, 28))
		}),
		"a reversed source": fusionOf(t, dotShapes(), func(p []*hlo.Value) *hlo.Value { return dot([]*hlo.Value{p[0].Reverse(1), p[1]}) }),
		"an unused core": fusionOf(t, dotShapes(), func(p []*hlo.Value) *hlo.Value {
			dot(p)
			return p[0].Neg()
		}),
		"two cores":         fusionOf(t, dotShapes(), func(p []*hlo.Value) *hlo.Value { return dot(p).Add(dot(p)) }),
		"a reduction":       fusionOf(t, dotShapes(), func(p []*hlo.Value) *hlo.Value { return dot(p).Reduce(hlo.Add, 0) }),
		"scattered columns": fusionOf(t, dotShapes(), func(p []*hlo.Value) *hlo.Value { return dot(p).Transpose(1, 0) }),
		"padding": fusionOf(t, shapes{{1, 6, 2}, {1, 1, 6, 8}}, func(p []*hlo.Value) *hlo.Value {
			return p[0].Convolve(UnpackKernel(p[1], tensor.Shape{3, 2, 8}), hlo.Window{Low: []int{1}}, 1, 1)
		}),
	}
	for name, v := range cases {
		if k, err := NewGenerator(tested).Generate(v); k != nil || err == nil {
			t.Errorf("%s: got the kernel %v and no error", name, k)
		}
	}
}

// The raw weights are zeros here, so this also shows that ordinary patches are not computed again.
func TestWinogradAgreesWithTheConvolutionThatWasPacked(t *testing.T) {
	random, forms := rand.New(rand.NewPCG(3, 4)), 0
	for size := range 8 * 8 {
		filter := tensor.Shape{1 + size/8, 1 + size%8, 11, 19}
		window := hlo.Window{Low: []int{filter[0] / 2, filter[1] - 1}, High: []int{filter[0] / 2, 0}}
		for _, form := range Winograds(filter[0], filter[1]) {
			forms++
			b := hlo.NewBuilder()
			x, kernel := b.Parameter(hlo.Type{DType: tensor.Float32, Shape: tensor.Shape{2, 9, 13, 11}}), b.Parameter(hlo.Type{DType: tensor.Float32, Shape: filter})
			m, err := b.Finish(x.Convolve(kernel, window, 1, 1), form.Pack(kernel, PanelWidth(tested, 19)))
			if err != nil {
				t.Fatal(err)
			}
			args := kerneltest.RandomFor(random, m.Main.Params)
			results, err := hlo.Evaluate(t.Context(), m, args...)
			if err != nil {
				t.Fatal(err)
			}
			v := fusionOf(t, shapes{x.Shape, results[1].Shape(), filter}, func(p []*hlo.Value) *hlo.Value {
				return p[0].Convolve(p[2], window, 1, 1)
			})
			got := kerneltest.Run(t, kerneltest.Generate(t, NewGenerator(tested), v), v, []*tensor.Tensor{args[0], results[1], tensor.New(tensor.Float32, filter)})
			if err := kerneltest.Compare(got[0], results[0], 2e-5); err != nil {
				t.Errorf("%v at %d points: %v", filter[:2], form.Points(), err)
			}
		}
	}
	if forms != 33 {
		t.Errorf("there are %d forms", forms)
	}
}
