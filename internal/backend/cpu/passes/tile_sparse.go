package passes

import (
	"math"
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/cpu/tile"
	"github.com/trestle-ml/trestle/internal/compiler/rewrite"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// skippingZeros returns the fusion of a product that may skip the zeros of its source, or nil if it is unlikely to gain.
// Zero times an infinity or a NaN is not zero, so the kernel is told whether the weights have any.
func (t *tiler) skippingZeros(multiply func(source, packed *hlo.Value) *hlo.Value, source, packed *hlo.Value) *hlo.Value {
	if packed.DType != tensor.Float32 || !t.Steady(packed) || t.Steady(source) || !isRectified(source) {
		return nil
	}
	region := t.Region([]hlo.Type{source.Type, packed.Type, {DType: tensor.Bool}}, func(params []*hlo.Value) []*hlo.Value {
		return []*hlo.Value{multiply(params[0], params[1])}
	})
	if t.Err() != nil || !tile.SkipsZeros(t.target, region) {
		return nil
	}
	finite := packed.Abs().Reduce(hlo.Maximum, hlo.Axes(packed.Rank())...).Le(packed.Scalar(math.MaxFloat32))
	return t.Fusion(tile.Kind, region, source, packed, finite)[0]
}

// isRectified reports whether v comes from a ReLU by steps that keep its zeros, or as a max pool does, many of them.
func isRectified(v *hlo.Value) bool {
	const farthest = 8
	isZero := func(x *hlo.Value) bool { return rewrite.Number(x) == 0 }
	for range farthest {
		switch v.Op {
		case hlo.Maximum, hlo.Select:
			return slices.ContainsFunc(v.Operands, isZero)
		case hlo.Minimum, hlo.Pad, hlo.Concatenate, hlo.Reshape, hlo.Transpose, hlo.Slice:
			v = v.Operands[0]
		case hlo.Result:
			if !isMaxPool(v) {
				return false
			}
			v = v.Operands[0].Operands[0]
		default:
			return false
		}
	}
	return false
}

func isMaxPool(v *hlo.Value) bool {
	if !isTile(v) {
		return false
	}
	pool := v.Operands[0].Regions[0].Results[0]
	return pool.Op == hlo.ReduceWindow && pool.Combiner == hlo.Maximum
}
