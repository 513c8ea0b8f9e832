package passes_test

import (
	"testing"

	"github.com/trestle-ml/trestle/internal/compiler/cost"
	"github.com/trestle-ml/trestle/internal/compiler/passes"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/testing/hlotest"
	"github.com/trestle-ml/trestle/internal/testing/kerneltest"
	"github.com/trestle-ml/trestle/internal/testing/passtest"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// slicedLayers returns a few random steps of integer arithmetic, and one or two small slices of the last.
func slicedLayers(m *hlotest.Maker) (*hlo.Module, error) {
	const most = 4000
	ops := append([]hlo.Op{hlo.Convolution, hlo.Convolution, hlo.ReduceWindow, hlo.DotGeneral, hlo.Reshape, hlo.Add, hlo.Add, hlo.Case}, hlotest.Structural...)
	shape := make(tensor.Shape, 2+m.Random.IntN(3))
	for i := range shape {
		shape[i] = 2 + m.Random.IntN(36/len(shape)-3)
	}
	x := m.Parameter(hlo.Type{DType: tensor.Int32, Shape: shape})
	for range 2 + m.Random.IntN(5) {
		var y *hlo.Value
		switch op := ops[m.Random.IntN(len(ops))]; op {
		case hlo.Add:
			y = x.Add(x.ReduceKeep(hlo.Add, m.Random.IntN(x.Rank())))
		case hlo.Reshape:
			y = m.Instruction(op, x).Not().Reshape(hlo.Pick(x.Shape, m.Random.Perm(x.Rank()))...)
		case hlo.Case:
			branch := m.Region(nil, func([]*hlo.Value) []*hlo.Value { return []*hlo.Value{x.Not()} })
			y = m.Case(m.Int(tensor.Int32, 0), branch)[0].Add(x)
		default:
			y = m.Instruction(op, x).Convert(x.DType)
		}
		if y.Rank() > 0 && y.Size() > 0 && y.Size() < most {
			x = y
		}
	}
	axis, results := m.Random.IntN(x.Rank()), make([]*hlo.Value, 1+m.Random.IntN(2))
	switch m.Random.IntN(6) {
	case 0:
		return m.Finish(x.Take(m.Parameter(hlo.Type{DType: tensor.Int64}), axis, 0))
	case 1, 2:
		starts, sizes := make([]*hlo.Value, x.Rank()), x.Shape.Clone()
		for i := range starts {
			starts[i] = m.Parameter(hlo.Type{DType: tensor.Int32})
		}
		sizes[axis] = 1 + m.Random.IntN(1+sizes[axis]/3)
		return m.Finish(x.DynamicSlice(starts, sizes), x.Not().DynamicSlice(starts, sizes))
	}
	for i := range results {
		start := m.Random.IntN(x.Shape[axis])
		results[i] = m.Instruction(hlo.Slice, x.SliceAxis(axis, start, start+1+m.Random.IntN(min(4, x.Shape[axis]-start))))
	}
	return m.Finish(results...)
}

func flops(m *hlo.Module) (total float64) {
	m.Main.Walk(func(v *hlo.Value) {
		if v.IsProduct() || v.Op == hlo.Reduce || v.Op == hlo.ReduceWindow {
			total += float64(cost.Flops(v))
		}
	})
	return total
}

func TestHoistingSlicesKeepsResultsAndAddsNoWork(t *testing.T) {
	const cases = 2000
	cheaper := 0
	for seed := range cases {
		maker := hlotest.NewMaker(seed)
		m, err := slicedLayers(maker)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		m.Main.Prune()
		for i := range m.Steady {
			m.Steady[i] = i > 0 && maker.Random.IntN(3) == 0
		}
		args, text, before := kerneltest.RandomFor(maker.Random, m.Main.Params), m.String(), flops(m)
		want, err := hlo.Evaluate(t.Context(), m, args...)
		if err != nil {
			t.Fatal(err)
		}
		// Few cuts of such small products pay for a copy, unless the device is slow at them.
		slowness := []float64{1, 100, 100}[seed%3]
		passtest.Apply(t, passes.Target{Shortcut: func(*hlo.Value, bool) float64 { return slowness }}, m, "hoist-slices")
		got, err := hlo.Evaluate(t.Context(), m, args...)
		for i := 0; i < len(want) && err == nil; i++ {
			err = kerneltest.Compare(got[i], want[i], 0)
		}
		if err != nil || flops(m) > before {
			t.Fatalf("seed %d: error %v, and %v operations from %v, as\n%s\nbecame\n%s", seed, err, flops(m), before, text, m)
		}
		if flops(m) < before {
			cheaper++
		}
	}
	if cheaper < cases/8 {
		t.Errorf("only %d of %d modules became cheaper", cheaper, cases)
	}
}
