package cluster_test

import (
	"slices"
	"testing"

	"github.com/trestle-ml/trestle/pkg/graph"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

func TestASparseLookupReadsItsTableDirectly(t *testing.T) {
	for fetched, wantUnique := range map[string]bool{"means": false, "rows": true} {
		var b builder
		b.feed("ids", typed("dtype", tensor.Int64))
		b.feed("segments", typed("dtype", tensor.Int32))
		b.constant("table", graph.Constant{DType: tensor.Float32, Shape: tensor.Shape{100, 10}, Weight: &graph.Range{Blob: "blob", Size: 4000}})
		b.constant("axis", graph.Inline(tensor.Scalar[int32](0)))
		b.node("distinct Unique ids", typed("T", tensor.Int64))
		b.node("rows GatherV2 table distinct axis", typed("Tparams", tensor.Float32), typed("Tindices", tensor.Int64), typed("Taxis", tensor.Int32))
		b.node("same Identity rows")
		b.node("means SparseSegmentMean same distinct:1 segments")
		b.node("both AddV2 means " + fetched)
		b.fetch("both")
		hasUnique := slices.ContainsFunc(b.plan(t).Placements, func(p graph.Placement) bool { return p.Op == "Unique" })
		if hasUnique != wantUnique {
			t.Errorf("with %q used again, Unique runs: %v, want %v", fetched, hasUnique, wantUnique)
		}
	}
}
