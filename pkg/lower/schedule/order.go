package schedule

import (
	"slices"

	"github.com/trestle-ml/trestle/pkg/hlo"
)

// Order keeps the order of each block, but puts two kinds of instruction off until something needs them.
// One that uses nothing which its block computes frees no memory by running early. An update that waits
// for the other readers of its operand can be done in place.
func Order(p *hlo.Program) error {
	main := p.Module.Main
	section := slices.Clone(main.Values[:p.Prepare])
	main.Values = main.Values[p.Prepare:]
	eachBlock(main, orderBlock)
	main.Values = append(section, main.Values...)
	return nil
}

func orderBlock(block *hlo.Block) {
	ordered := make([]*hlo.Value, 0, len(block.Values))
	// waiting has an entry for each instruction that the block has reached.
	waiting := make(map[*hlo.Value]bool, len(block.Values))
	var emit func(*hlo.Value)
	need := func(values []*hlo.Value) {
		for _, v := range values {
			if waiting[v] {
				emit(v)
			}
		}
	}
	emit = func(v *hlo.Value) {
		waiting[v] = false
		need(v.Operands)
		for _, region := range openRegions(v) {
			eachBlock(region, func(inner *hlo.Block) {
				for _, user := range inner.Values {
					need(user.Operands)
				}
				need(inner.Results)
			})
		}
		ordered = append(ordered, v)
	}
	for _, v := range block.Values {
		if canWait(v, waiting) {
			waiting[v] = true
		} else {
			emit(v)
		}
	}
	need(block.Results)
	block.Values = ordered
}

func canWait(v *hlo.Value, reached map[*hlo.Value]bool) bool {
	if _, isView := v.ViewOffset(); isView || v.Op == hlo.Result || v.Op == hlo.DynamicUpdateSlice || v.Op == hlo.Scatter {
		return true
	}
	return !v.IsDriven() && !slices.ContainsFunc(v.Operands, func(operand *hlo.Value) bool {
		_, local := reached[operand]
		return local
	})
}
