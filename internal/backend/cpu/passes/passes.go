// Package passes holds the CPU back end's own passes. They choose an algorithm for each product, and gather
// instructions into the fusions that its generators turn into kernels.
package passes

import (
	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	shared "github.com/trestle-ml/trestle/internal/compiler/passes"
)

// compiler has the passes that read the target.
type compiler struct{ target.Target }

// For returns what the compiler needs to know of a target.
func For(t target.Target) shared.Target {
	described := shared.Target{Name: t.Name, Early: []shared.Pass{{Name: "widen-halves", Run: widenHalves}}, Scalar: t.ISA == nil}
	if c := (compiler{t}); t.ISA != nil {
		described.Gains, described.Shortcut = c.gains(), c.shortcut
		described.Late = []shared.Pass{
			{Name: "fuse-attention", Run: c.fuseAttention},
			{Name: "unsign-bytes", Run: c.unsignBytes},
			{Name: "choose-tiles", Run: c.chooseTiles},
			{Name: "split-complex", Run: splitComplex},
			{Name: "simplify-tiles", Run: shared.Simplify},
			{Name: "fuse-tails", Run: c.fuseTails},
			{Name: "hoist-packing", Run: shared.HoistInvariants, Loops: true},
			{Name: "place-parts", Run: c.placeParts},
			{Name: "chain-tiles", Run: c.chainTiles},
			{Name: "fuse-heads", Run: c.fuseHeads},
			{Name: "lengthen-rows", Run: c.lengthenRows},
			{Name: "split-reductions", Run: splitReductions},
			{Name: "fuse-loops", Run: c.fuseLoops},
		}
	}
	return described
}
