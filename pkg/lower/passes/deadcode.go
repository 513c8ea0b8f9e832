package passes

import (
	"slices"

	"github.com/trestle-ml/trestle/pkg/hlo"
)

// removeDeadCode drops the instructions that have no effects and whose results nothing uses.
func removeDeadCode(p *hlo.Program) error {
	prune(p.Module.Main)
	return nil
}

// prune removes the dead code of a block and of the regions inside it.
func prune(block *hlo.Block) { pruneWith(block, make(map[*hlo.Value]bool, len(block.Values))) }

func pruneWith(block *hlo.Block, live map[*hlo.Value]bool) {
	for _, result := range block.Results {
		live[result] = true
	}
	for _, v := range slices.Backward(block.Values) {
		if !live[v] && !v.HasEffects() {
			continue
		}
		live[v] = true
		for _, operand := range v.Operands {
			live[operand] = true
		}
		for _, region := range v.Regions {
			pruneWith(region, live)
		}
	}
	block.Values = slices.DeleteFunc(block.Values, func(v *hlo.Value) bool { return !live[v] })
}
