package passes

import (
	"slices"

	"github.com/trestle-ml/trestle/pkg/device/cpu/tile"
	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// dotParts is a dot with the free dimensions of each operand listed.
type dotParts struct {
	*hlo.DotDims
	left, right         *hlo.Value
	leftFree, rightFree []int
	// The sizes of the dot as a stack of matrix products.
	batch, rows, depth, columns int
}

func partsOf(dot *hlo.Value) dotParts {
	d := dotParts{DotDims: dot.Dot, left: dot.Operands[0], right: dot.Operands[1]}
	d.leftFree = hlo.OtherAxes(d.left.Rank(), slices.Concat(d.LeftBatch, d.LeftContract))
	d.rightFree = hlo.OtherAxes(d.right.Rank(), slices.Concat(d.RightBatch, d.RightContract))
	d.batch, d.rows = picked(d.left.Shape, d.LeftBatch).Size(), picked(d.left.Shape, d.leftFree).Size()
	d.depth, d.columns = picked(d.left.Shape, d.LeftContract).Size(), picked(d.right.Shape, d.rightFree).Size()
	return d
}

// turned returns the same values as a transpose of the dot with its operands exchanged.
func (d dotParts) turned() *hlo.Value {
	dot := d.right.DotGeneral(d.left, hlo.DotDims{
		LeftBatch: d.RightBatch, RightBatch: d.LeftBatch, LeftContract: d.RightContract, RightContract: d.LeftContract,
	})
	axes, batch := hlo.Axes(dot.Rank()), len(d.LeftBatch)
	return dot.Transpose(slices.Concat(axes[:batch], axes[batch+len(d.rightFree):], axes[batch:batch+len(d.rightFree)])...)
}

// turnDot exchanges a dot's operands if a transpose puts the left one's dimension last. A kernel's vectors
// lie along the right one's, so it can then store its result where the transpose would.
func turnDot(r *rewriter, v *hlo.Value) *hlo.Value {
	if v.Op != hlo.Transpose || v.DType != tensor.Float32 || v.Operands[0].Op != hlo.DotGeneral || r.uses(v.Operands[0]) > 1 || v.Rank() == 0 {
		return nil
	}
	d, last := partsOf(v.Operands[0]), v.Rank()-1
	from := v.Dims[last] - len(d.LeftBatch)
	if from < 0 || from >= len(d.leftFree) || v.Shape[last] < min(d.columns, shortestRun) || r.steady(d.right) {
		return nil
	}
	return reordered(d.turned(), v.Dims...)
}

// shortestRun is how many columns a tile needs to run at full speed.
const shortestRun = 16

func (t *tiler) dot(v *hlo.Value) *hlo.Value {
	d := partsOf(v)
	// With very few columns most lanes would idle. The rows can take their place if that needs no transpose at run time.
	if 2*d.columns < t.isa.Lanes && d.rows >= t.isa.Lanes &&
		(t.steady(d.left) && !t.steady(d.right) || slices.Contains(d.leftFree, d.left.Rank()-1)) {
		return d.turned()
	}
	stack := reordered(d.right, slices.Concat(d.RightBatch, d.RightContract, d.rightFree)...)
	if d.columns == 1 && d.depth >= 4*t.isa.Lanes {
		// The lanes can lie along the depth instead, which is what a loop kernel's sum does.
		left := reordered(d.left, slices.Concat(d.LeftBatch, d.leftFree, d.LeftContract)...).Reshape(d.batch, d.rows, d.depth)
		return left.Mul(stack.Reshape(d.batch, 1, d.depth)).Reduce(hlo.Add, 2).Reshape(v.Shape...)
	}
	packed := t.panels(stack.Reshape(d.batch, d.depth, d.columns), d.rows, t.steady(d.right) && !t.steady(d.left))
	axes, batch := hlo.Axes(stack.Rank()), len(d.LeftBatch)
	return t.fuse(func(params []*hlo.Value) *hlo.Value {
		return params[0].DotGeneral(tile.Unpack(params[1], d.columns).Reshape(stack.Shape...), hlo.DotDims{
			LeftBatch: d.LeftBatch, RightBatch: axes[:batch], LeftContract: d.LeftContract, RightContract: axes[batch : batch+len(d.LeftContract)],
		})
	}, d.left, packed)
}
