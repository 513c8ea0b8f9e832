package tile

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// sparse is a product that skips the zeros of its source, of which a ReLU leaves half or more. Each sum takes its other
// terms in the usual order, so the results are those of the plain tiles, provided that the weights are finite.
//
// Rows have their zeros in different places, so a tile is one row high, and loads a vector of weights for each
// multiply-add. Only the first cache is quick enough for that. So all the rows of an item pass over one block of the
// depth before the next, and their sums wait in scratch meanwhile.
type sparse struct {
	*product
	// A tile is group columns wide, and a block has up to block steps.
	group, block int
	// An item is one group of columns for one of some parts of the rows.
	parts int
	// mostNonzeros is the share of the source up to which skipping is estimated to pay.
	mostNonzeros float64
}

// finiteWeights is the number of the parameter that offers a product the skipping of zeros, by saying whether its weights are
// finite. It is a bool that the region does not use.
const finiteWeights = 2

func offersSkipping(region *hlo.Block) bool {
	if len(region.Params) <= finiteWeights {
		return false
	}
	flag := region.Params[finiteWeights]
	return flag.Equal(hlo.Type{DType: tensor.Bool}) && !slices.ContainsFunc(region.Values, func(v *hlo.Value) bool { return slices.Contains(v.Operands, flag) })
}

// SkipsZeros reports whether a region is a product that offers the skipping of zeros, and would gain from it after a ReLU.
func SkipsZeros(cpu target.Target, region *hlo.Block) bool {
	p, ok := choose(cpu, region).(*product)
	return ok && p.sparse(cpu) != nil
}

// SkippingSuits reports whether a large product gains from skipping the zeros after a ReLU, given how many steps of its depth lie side by side.
func SkippingSuits(cpu target.Target, run, columns int) bool {
	width := PanelWidth(cpu, columns)
	p := &product{depth: layout{{run, 1}}, columns: columns, panels: basics.CeilDiv(columns, width), panelWidth: width}
	return p.sparseTiles(cpu) != nil
}

// sparse returns the form of a product that skips zeros, or nil if it has none that pays.
func (p *product) sparse(cpu target.Target) *sparse {
	const (
		// Fewer rows than fewestRows only wait for the weights, and need nearly all of them, unless there is just one.
		fewestRows = 16
		// Fewer multiply-adds than leastWork do not pay for a look at the source.
		leastWork = 4096
	)
	if !p.maySkip || p.kind != vector.Floats || p.head != nil || p.batches > 1 || len(p.depth) == 0 || p.depth[len(p.depth)-1].stride != 1 ||
		p.panelWidth != PanelWidth(cpu, p.columns) || !p.tail.fits(p.panelWidth, cpu.Lanes) ||
		p.rows > 1 && p.rows < fewestRows || p.rows*p.weightBytes()/floatSize/cpu.Lanes < leastWork {
		return nil
	}
	s := p.sparseTiles(cpu)
	if s != nil {
		s.parts = s.countParts(cpu)
	}
	return s
}

// sparseTiles shapes the tiles and blocks from the columns and the depth alone, or returns nil if they would not pay.
func (p *product) sparseTiles(cpu target.Target) *sparse {
	const (
		// A block has at most a step for each bit of a register.
		longestBlock  = 64
		usualNonzeros = 0.55
	)
	s := &sparse{product: p}
	if !cpu.Sifts || s.run() < sampleLength {
		return nil
	}
	s.group = min(p.panels*p.panelWidth, basics.RoundUp(cpu.Chains*cpu.Lanes, p.panelWidth))
	longest := min(longestBlock, max(1, cpu.L1*2/3/(s.group*floatSize)/cpu.Lanes)*cpu.Lanes)
	s.block = basics.RoundUp(basics.CeilDiv(s.run(), basics.CeilDiv(s.run(), longest)), cpu.Lanes)
	if s.mostNonzeros = s.breakEven(cpu); s.mostNonzeros < usualNonzeros {
		return nil
	}
	return s
}

// run returns how many steps of the depth lie side by side.
func (s *sparse) run() int { return s.depth[len(s.depth)-1].size }

func (s *sparse) groups() int { return basics.CeilDiv(s.columns, s.group) }

// groupWidth returns how many columns the tiles of a group have.
func (s *sparse) groupWidth(group int) int { return min(s.group, s.columns-group*s.group) }

// breakEven returns the share of nonzeros at which a row takes as long as in plain tiles. Times are in loads of vectors,
// each of which takes as long as a multiply-add.
func (s *sparse) breakEven(cpu target.Target) float64 {
	// Loads from the first cache start a little less often than they could, and a row's block has a cost of its own.
	const stall, perBlock = 1.15, 24
	step, fixed := 0, 0
	for group := range s.groups() {
		vectors := basics.CeilDiv(s.groupWidth(group), cpu.Lanes)
		step, fixed = step+max(vectors+1, cpu.Chains), fixed+(2*vectors+perBlock)*basics.CeilDiv(s.run(), s.block)
	}
	return float64(basics.CeilDiv(s.columns, cpu.Lanes)*s.run()-fixed) / (stall * float64(step*s.run()))
}
