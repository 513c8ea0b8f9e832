package passes

import (
	"github.com/trestle-ml/trestle/internal/backend/cpu/tile"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// winogradFor returns the form of Winograd's method that is estimated to be fastest, if any beats plain
// products and its weights have room. It takes that room.
func (t *tiler) winogradFor(v *hlo.Value) (best tile.Winograd, pays bool) {
	// Plain products of a ReLU's result skip its zeros, and then take this share of their time.
	const skipping = 0.75
	kernel, limit := v.Operands[1], 1.0
	best, extra, share := t.fastestWinograd(candidateOf(v), t.Steady(kernel))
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
	_, _, share := t.fastestWinograd(candidateOf(v), true)
	return share < 0.45
}

// shortcut returns the share of plain products' time that Winograd's method leaves of a product.
func (c compiler) shortcut(v *hlo.Value, steady bool) (share float64) {
	t := &tiler{target: c.Target, room: roomBytes}
	if recast, share := t.asImages(v, steady); recast != nil {
		return share
	}
	_, _, share = t.fastestWinograd(candidateOf(v), steady)
	return share
}

// candidate is a convolution of images, as far as the estimate needs it.
type candidate struct {
	results, kernel tensor.Shape
	forms           []tile.Winograd
}

func candidateOf(v *hlo.Value) candidate {
	return candidate{v.Shape, v.Operands[1].Shape, tile.WinogradsOf(v)}
}

// fastestWinograd returns the fastest form, the bytes that it adds to the weights, and the share of plain products' time that it takes.
func (t *tiler) fastestWinograd(c candidate, steady bool) (best tile.Winograd, extra int, share float64) {
	if c.forms == nil {
		return best, 0, 1
	}
	// Estimated cycles: to make a vector of weights at run time, to transform one of inputs or results at one point, and to guard a patch.
	// A multiply-add of vectors takes half a cycle, and memory gives each core some bytes in a cycle.
	const prepare, transform, guard, fromMemory = 8, 4, 32, 6
	in, inVectors, outVectors := c.kernel[2], basics.CeilDiv(c.kernel[2], t.target.Lanes), basics.CeilDiv(c.kernel[3], t.target.Lanes)
	products := func(points, rows int) int {
		// Fetching overlaps multiplying, but not wholly.
		multiply, fetch := points*in*outVectors*rows/2, points*in*outVectors*t.target.Lanes*4/fromMemory
		if outVectors == 1 { // each multiply-add needs a load of its own
			multiply += multiply / 4
		}
		return max(multiply, fetch) + min(multiply, fetch)/3
	}
	taps := c.kernel[:2].Size()
	plain := products(taps, c.results[:3].Size())
	least := plain
	for _, form := range c.forms {
		points, patches := form.Points(), form.Patches(c.results)
		cost, bytes := products(points, patches)+patches*(points*(inVectors+outVectors)*transform+guard), c.kernel[2:].Size()*points*tensor.Float32.Size()
		if !steady {
			cost, bytes = cost+points*in*outVectors*prepare, 0
		}
		if cost < least && bytes <= t.room {
			best, least, extra = form, cost, bytes
		}
	}
	return best, extra, float64(least) / float64(plain)
}
