package passes

import (
	"github.com/trestle-ml/trestle/internal/backend/cpu/tile"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/compiler/rewrite"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// winogradFor returns the form of Winograd's method that is estimated to be fastest, if any beats plain
// products and its weights have room. It takes that room.
func (t *tiler) winogradFor(v *hlo.Value) (best tile.Winograd, pays bool) {
	// Plain products of a ReLU's result skip its zeros, and then take this share of their time.
	const skipping = 0.75
	kernel, limit := v.Operands[1], 1.0
	best, extra, share := t.fastestWinograd(v, t.Steady(kernel))
	if share < limit && t.Steady(kernel) && isRectified(v.Operands[0]) && tile.SkippingSuits(t.target, kernel.Shape[1]*kernel.Shape[2], kernel.Shape[3]) {
		limit = skipping
	}
	if pays = share < limit; pays {
		t.room -= extra
	}
	return best, pays
}

// winogradBeatsBFloat16 reports whether a product of weights is faster so, in float32, than by plain products at twice the rate.
func (t *tiler) winogradBeatsBFloat16(v *hlo.Value) bool {
	_, _, share := t.fastestWinograd(v, true)
	return share < 0.45
}

// shortcut returns the share of plain products' time that Winograd's method leaves of a product. It tries asImages
// on a module of that product alone.
func (c compiler) shortcut(v *hlo.Value, steady bool) (share float64) {
	if v.Op != hlo.Convolution || v.DType != tensor.Float32 {
		return 1
	}
	b, t := hlo.NewBuilder(), &tiler{target: c.Target, room: roomBytes}
	m, err := b.Finish(b.Emit(rewrite.WithOperands(v, b.Parameter(v.Operands[0].Type), b.Parameter(v.Operands[1].Type))))
	if err != nil {
		return 1
	}
	m.Steady[1] = steady
	if _, err := rewrite.Sweep(m, func(r *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
		if t.Rewriter = r; v.Op != hlo.Convolution {
			return nil
		}
		_, _, share = t.fastestWinograd(v, steady)
		return t.asImages(v)
	}, 1); err != nil {
		return 1
	}
	return share
}

// fastestWinograd returns the fastest form, the bytes that it adds to the weights, and the share of plain products' time that it takes.
func (t *tiler) fastestWinograd(v *hlo.Value, steady bool) (best tile.Winograd, extra int, share float64) {
	forms := tile.WinogradsOf(v)
	if forms == nil {
		return best, 0, 1
	}
	// Estimated cycles: to make a vector of weights at run time, and to transform one of inputs or results at one point.
	// A multiply-add of vectors takes half a cycle, and memory gives each core some bytes in a cycle.
	const prepare, transform, fromMemory = 8, 4, 6
	kernel := v.Operands[1]
	in, inVectors, outVectors := kernel.Shape[2], basics.CeilDiv(kernel.Shape[2], t.target.Lanes), basics.CeilDiv(kernel.Shape[3], t.target.Lanes)
	products := func(points, rows int) int {
		// Fetching overlaps multiplying, but not wholly.
		multiply, fetch := points*in*outVectors*rows/2, points*in*outVectors*t.target.Lanes*4/fromMemory
		return max(multiply, fetch) + min(multiply, fetch)/3
	}
	taps := kernel.Shape[:2].Size()
	plain := products(taps, v.Shape[:3].Size())
	least := plain
	for _, form := range forms {
		points, patches := form.Points(), form.Patches(v.Shape)
		cost, bytes := products(points, patches)+points*patches*(inVectors+outVectors)*transform, kernel.Bytes()/taps*points
		if !steady {
			cost, bytes = cost+points*in*outVectors*prepare, 0
		}
		if cost < least && bytes <= t.room {
			best, least, extra = form, cost, bytes
		}
	}
	return best, extra, float64(least) / float64(plain)
}
