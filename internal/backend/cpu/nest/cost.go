package nest

import (
	"github.com/trestle-ml/trestle/internal/backend/cpu/expr"
	"github.com/trestle-ml/trestle/internal/base/basics"
)

// Costs are counted in instructions, with a wait for memory counting as a few.
const (
	// LaunchCost is that of starting a kernel, and nestCost that of each nest in it.
	LaunchCost = 300
	nestCost   = 60
	// rowCost is that of a round of the outer loops, and horizontalCost that of combining the lanes of a register.
	rowCost        = 4
	horizontalCost = 16

	// The ways to move one vector.
	contiguousCost = 3
	transposedCost = 7
	skimCost       = 4 // for each vector that is picked from
	laneCost       = 3 // for each lane, when they lie apart
)

// Cost returns about how many instructions a kernel of these nests takes.
func Cost(nests []*Nest) int {
	cost := LaunchCost
	for _, n := range nests {
		cost += n.Cost
	}
	return cost
}

// Bytes returns how much of its operands and results the nest touches.
func (n *Nest) Bytes() (bytes int) {
	touch := func(varies uint64, size int) {
		for i, d := range n.Dims {
			if varies>>i&1 != 0 {
				size *= d.Size
			}
		}
		bytes += size
	}
	for _, node := range n.Nodes {
		if node.Kind == Load {
			touch(node.Varies, node.Value.DType.Size())
		}
	}
	for _, store := range n.Stores {
		touch(store.Access.Varies(), store.Node.Value.DType.Size())
	}
	return bytes
}

// rounds returns how many rounds the outer loops make, and all loops together, with dimension k across
// the lanes. It also returns a bit for each inner dimension.
func (n *Nest) rounds(k int) (outer, all int, inner uint64) {
	if inner = n.reducedDims(); inner == 0 {
		inner = 1 << k
	}
	outer, all = 1, 1
	for i, d := range n.Dims {
		steps := d.Size
		if i == k {
			steps = basics.CeilDiv(steps, n.Width)
		}
		if all *= steps; inner>>i&1 == 0 {
			outer *= steps
		}
	}
	return outer, all, inner
}

// costAlong returns the cost of the nest with dimension k across the lanes.
func (n *Nest) costAlong(k, lanes int) int {
	outer, all, inner := n.rounds(k)
	block, apart := n.blockFor(k, lanes), laneCost*min(n.Dims[k].Size, n.Width)
	cost := nestCost + rowCost*outer
	charge := func(varies uint64, each int) {
		if varies&inner != 0 {
			cost += each * all
		} else {
			cost += each * outer
		}
	}
	for _, node := range n.Nodes {
		switch {
		case node.Transposable(k, block):
			charge(node.Varies, transposedCost)
		case node.Kind == Load && node.Skimmed(k, lanes) > 0:
			charge(node.Varies, min(apart, skimCost*basics.CeilDiv(n.Width, node.Skimmed(k, lanes))))
		case node.Kind == Load && node.Scattered(k):
			charge(node.Varies, apart)
		case node.Kind == Load:
			charge(node.Varies, contiguousCost)
		case node.Kind == Reduce:
			if cost += all; n.Dims[k].Reduced {
				cost += horizontalCost * outer
			}
		case node.Kind != Constant:
			charge(node.Varies, expr.Cost(node.Value.Op))
		}
	}
	for _, store := range n.Stores {
		if charge(store.Access.Varies(), contiguousCost); store.Access.Strides[k] > 1 {
			charge(store.Access.Varies(), apart)
		}
	}
	if !n.Dims[k].Reduced && n.ColumnsAtOnce() < MaxUnroll {
		// With fewer vectors in flight, instructions wait for one another.
		cost += cost / 2
	}
	return cost
}
