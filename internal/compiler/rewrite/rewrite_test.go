package rewrite_test

import (
	"testing"

	"github.com/trestle-ml/trestle/internal/compiler/rewrite"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/testing/hlotest"
)

func TestSteadyAgreesWithASweep(t *testing.T) {
	for seed := range 200 {
		m := hlotest.Module(seed)
		steady := rewrite.Steady(m)
		if err := rewrite.Apply(m, func(r *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
			for _, x := range v.Operands {
				if steady[x] != r.Steady(x) {
					t.Errorf("seed %d: got %v for a %v, want %v", seed, steady[x], x.Op, r.Steady(x))
				}
			}
			return nil
		}); err != nil {
			t.Fatal(err)
		}
	}
}
