package passes

import (
	"bytes"
	"math"
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/cpu/tile"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/compiler/rewrite"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Passes see every product in the type of its sums. This file finds the narrow values that its operands were widened
// from, so that a kernel can multiply those.

// factor is an int32 or float32 value, as narrower elements plus an offset, such as the negative of a zero point.
type factor struct {
	stored *hlo.Value
	offset int32
	// varying, if set, is a further offset: int32 numbers that are not constant, and that broadcast to the value.
	varying *hlo.Value
}

// readFactor returns the factor that v is, if it was widened.
func readFactor(v *hlo.Value) (f factor, ok bool) {
	switch v.Op {
	case hlo.Convert:
		x := v.Operands[0]
		stored := x.DType.Storage()
		if stored == tensor.Int8 || stored == tensor.Uint8 || stored == tensor.Int16 || stored == tensor.BFloat16 && v.DType == tensor.Float32 {
			return factor{stored: x.Convert(stored)}, true
		}
	case hlo.Constant: // a few weights, whose conversion has been folded
		for _, stored := range []tensor.DType{tensor.Int8, tensor.Int16} {
			if v.DType == tensor.Int32 && bytes.Equal(v.Literal.Cast(stored).Cast(v.DType).Bytes(), v.Literal.Bytes()) {
				return factor{stored: v.Builder().Constant(v.Literal.Cast(stored))}, true
			}
		}
	case hlo.Add, hlo.Subtract:
		if v.DType != tensor.Int32 {
			return f, false
		}
		if term := beforeBroadcast(v.Operands[1]); term != nil {
			if f, ok = readFactor(v.Operands[0]); ok {
				f.shift(v.Op, term)
			}
		}
	case hlo.Reshape, hlo.Transpose, hlo.Slice, hlo.Reverse, hlo.BroadcastInDim:
		if f, ok = readFactor(v.Operands[0]); !ok || f.varies() && v.Op != hlo.Transpose && !keepsWhatVaries(v, f.varying) {
			return f, false
		}
		if f.varies() && v.Op == hlo.Transpose {
			f.varying = f.varying.Transpose(v.Dims...)
		}
		f.stored = v.Builder().Emit(rewrite.WithOperands(v, f.stored))
	case hlo.Pad:
		if f, ok = readFactor(v.Operands[0]); !ok || rewrite.Number(v.Operands[1]) != 0 || f.zero() == nil {
			return f, false
		}
		f.stored = f.stored.Pad(f.zero(), v.Low, v.High, v.Interior)
	case hlo.Select: // which masks what lies past a shape's true end
		if f, ok = readFactor(v.Operands[1]); !ok || rewrite.Number(v.Operands[2]) != 0 || f.zero() == nil {
			return f, false
		}
		f.stored = v.Operands[0].Select(f.stored, f.zero())
	}
	return f, ok
}

// keepsWhatVaries reports whether v is a slice that cuts only dimensions along which an offset is constant, such as a kernel's taps.
func keepsWhatVaries(v, offset *hlo.Value) bool {
	return v.Op == hlo.Slice && basics.Every(hlo.Axes(v.Rank()), func(dim int) bool { return offset.Shape[dim] == 1 || offset.Shape[dim] == v.Shape[dim] })
}

// beforeBroadcast returns the scalar that fills v, or else what v is a broadcast of, in v's rank. It returns nil if v is neither.
func beforeBroadcast(v *hlo.Value) *hlo.Value {
	x := v
	for x.Op == hlo.BroadcastInDim || x.Op == hlo.Reshape {
		x = x.Operands[0]
	}
	if x.Size() == 1 {
		return x
	}
	if v.Op != hlo.BroadcastInDim {
		return nil
	}
	shape := tensor.Shape(hlo.Repeat(1, v.Rank()))
	for i, dim := range v.Dims {
		shape[dim] = v.Operands[0].Shape[i]
	}
	return v.Operands[0].BroadcastInDim(shape, v.Dims...)
}

// varies reports whether the offset differs from one element to another.
func (f factor) varies() bool { return f.varying != nil && f.varying.Size() > 1 }

// shift adds a term to the offset, or subtracts it.
func (f *factor) shift(op hlo.Op, term *hlo.Value) {
	if term.Size() == 1 {
		term = term.Reshape()
	}
	switch constant := rewrite.Splat(term); {
	case constant != nil && op == hlo.Add:
		f.offset += int32(constant.Ints()[0])
	case constant != nil:
		f.offset -= int32(constant.Ints()[0])
	case f.varying != nil:
		f.varying = f.varying.Apply(op, term)
	case op == hlo.Add:
		f.varying = term
	default:
		f.varying = term.Neg()
	}
}

// zero returns the stored element that stands for 0, or nil if there may be none.
func (f factor) zero() *hlo.Value {
	zero := f.stored.Scalar(-float64(f.offset))
	if f.varying != nil || rewrite.Number(zero) != -float64(f.offset) {
		return nil
	}
	return zero
}

// fitsShort reports whether every element, with its offset, is an int16.
func (f factor) fitsShort() bool {
	return f.varying == nil && (f.offset == 0 || f.stored.DType.Size() == 1 && math.Abs(float64(f.offset)) <= tile.FarthestZero)
}

// wholeOffset returns the offset in int32, or nil for 0.
func (f factor) wholeOffset() *hlo.Value {
	switch constant := f.stored.Builder().Int(tensor.Int32, int(f.offset)); {
	case f.varying != nil:
		return f.varying.Add(constant)
	case f.offset != 0:
		return constant
	default:
		return nil
	}
}

// as returns the same factor, stored in another type that has room for it.
func (f factor) as(dtype tensor.DType) factor {
	const half = 128
	switch {
	case dtype.Size() > 1 && f.fitsShort():
		return factor{stored: f.stored.Centred(-int(f.offset)).Convert(dtype)}
	case dtype.Size() > 1 || dtype == f.stored.DType:
		return factor{f.stored.Convert(dtype), f.offset, f.varying}
	case dtype.IsSigned():
		return factor{tile.Flip(f.stored), f.offset + half, f.varying}
	default:
		return factor{tile.Flip(f.stored), f.offset - half, f.varying}
	}
}

// factors is what a product's kernel multiplies.
type factors struct {
	source, weights *hlo.Value
	// flips is set if the kernel is to flip the source's bytes.
	flips bool
	// padding is the element with which to pad the source.
	padding *hlo.Value
	// missing has what the kernel's sums lack. If outer is set, its tail adds what that makes of two sides.
	missing, sides []*hlo.Value
	outer          func(rows, columns *hlo.Value) *hlo.Value
}

// fuseProduct returns a product, given how its kernel multiplies a source by packed weights, or nil if there is no kernel.
func (t *tiler) fuseProduct(f factors, multiply func(source, packed *hlo.Value) *hlo.Value, source, packed *hlo.Value) *hlo.Value {
	if sums := t.skippingZeros(multiply, source, packed); sums != nil {
		return sums
	}
	sums := t.fuse(func(params []*hlo.Value) *hlo.Value {
		if f.flips {
			params = slices.Concat([]*hlo.Value{tile.Flip(params[0])}, params[1:])
		}
		if f.outer == nil {
			return multiply(params[0], params[1])
		}
		return multiply(params[0], params[1]).Add(f.outer(params[2], params[3]))
	}, append([]*hlo.Value{source, packed}, f.sides...)...)
	for i := 0; i < len(f.missing) && sums != nil; i++ {
		sums = sums.Add(f.missing[i])
	}
	return sums
}

// isOfIntegers reports whether a product was widened from integers, with one offset for each row of the source and for each column of the weights.
func isOfIntegers(v *hlo.Value) bool {
	if !isWidened(v, tensor.DType.IsInteger) {
		return false
	}
	x, _ := readFactor(v.Operands[0])
	w, _ := readFactor(v.Operands[1])
	switch {
	case w.varies() && hlo.Pick(w.varying.Shape, v.SummedDims()).Size() > 1:
		return false
	case !x.varies():
		return true
	case v.Op == hlo.DotGeneral:
		return hlo.Pick(x.varying.Shape, v.Dot.LeftContract).Size() == 1
	default:
		window := v.Window
		isPointwise := basics.AllEqual(slices.Concat(window.Sizes, window.Strides, window.BaseDilations), 1) && basics.AllEqual(slices.Concat(window.Low, window.High), 0)
		return x.varying.Shape[1:].Size() == 1 || isPointwise && x.varying.Shape[v.Rank()-1] == 1
	}
}

// isWidened reports whether both operands of a product were widened from wanted types.
func isWidened(v *hlo.Value, wanted func(tensor.DType) bool) bool {
	return basics.Every(v.Operands, func(x *hlo.Value) bool {
		f, ok := readFactor(x)
		return ok && wanted(f.stored.DType)
	})
}

// isOfBFloat16 reports whether a float32 product is best computed from bfloat16. Packing weights in pairs is too slow for each call.
func (t *tiler) isOfBFloat16(v *hlo.Value) bool {
	return t.target.BFloat16 && t.Steady(v.Operands[1]) && isWidened(v, func(from tensor.DType) bool { return from == tensor.BFloat16 })
}

// isOfBytes reports whether a product is of bytes, and too short to overflow an int32.
func isOfBytes(v *hlo.Value) bool {
	const mostTerms = math.MaxInt32 / (math.MaxUint8 * math.MaxUint8)
	return hlo.Pick(v.Operands[1].Shape, v.SummedDims()).Size() <= mostTerms && isWidened(v, func(from tensor.DType) bool { return from.Size() == 1 })
}

// inIntegers returns a float32 product of bytes with its sums in int32.
func inIntegers(v *hlo.Value) *hlo.Value {
	x, _ := readFactor(v.Operands[0])
	w, _ := readFactor(v.Operands[1])
	return v.Builder().Emit(&hlo.Value{Op: v.Op, Attrs: v.Attrs, Operands: []*hlo.Value{x.stored.Centred(0), w.stored.Centred(0)}}).Convert(v.DType)
}

// factorsOf returns the factors of a float32 product, or of an int32 one that was widened.
func (t *tiler) factorsOf(v *hlo.Value) factors {
	x, _ := readFactor(v.Operands[0])
	w, _ := readFactor(v.Operands[1])
	switch {
	case v.DType == tensor.Int32:
		return t.integerFactors(v, x, w)
	case t.isOfBFloat16(v):
		return factors{source: x.stored, weights: w.stored, padding: x.zero()}
	default:
		return factors{source: v.Operands[0], weights: v.Operands[1], padding: v.Scalar(0)}
	}
}

// integerFactors leaves out the offsets that the kernel's types have no room for: (x+a)(w+b) is xw + aw + b(x+a).
func (t *tiler) integerFactors(v *hlo.Value, x, w factor) (f factors) {
	types := tile.IntegerFactors(t.target, x.stored.DType.Size() == 1 && w.stored.DType.Size() == 1)
	x, w = x.as(types.Source), w.as(types.Weights)
	f.weights, f.padding = w.stored, x.zero()
	weights, padsWithZero := w.stored.Centred(0), f.padding != nil
	if !padsWithZero {
		f.padding = x.stored.Scalar(0)
	}
	if f.source, f.flips = tile.Unflipped(x.stored); f.flips {
		f.padding = t.Constant(tensor.FromInts(f.source.DType, nil, []int{int(rewrite.Number(f.padding)) ^ math.MinInt8}))
	}
	if a := x.wholeOffset(); a != nil {
		f.addOffset(v, a, weights, padsWithZero, t.Steady(a))
	}
	if b := w.wholeOffset(); w.varies() {
		columns := b.Reshape(hlo.Pick(b.Shape, hlo.OtherAxes(b.Rank(), v.SummedDims()))...)
		f.missing = append(f.missing, rowSums(v, b.Scalar(1)).Mul(v.AlongColumns(columns)))
	} else if b != nil {
		f.missing = append(f.missing, rowSums(v, b))
	}
	return f
}

// addOffset makes up for the source's offset, which meets all of a column's weights but those over padding that lacks it.
func (f *factors) addOffset(v, offset, weights *hlo.Value, isInPadding, isSteady bool) {
	met := weights.Reduce(hlo.Add, v.SummedDims()...)
	if v.Op == hlo.Convolution && !isInPadding && !basics.AllEqual(slices.Concat(v.Window.Low, v.Window.High), 0) {
		met = v.ProductOf(ones(v, resized(v.Operands[0].Shape, 0, 1)), weights)
	}
	if offset.Size() == 1 && isSteady {
		f.missing = append(f.missing, v.AlongColumns(met.Mul(offset.Reshape())))
		return
	}
	f.sides, f.outer = []*hlo.Value{offset, met}, func(rows, columns *hlo.Value) *hlo.Value {
		if v.Op == hlo.DotGeneral && rows.Size() > 1 {
			rows = v.AlongRows(rows.Reshape(hlo.Pick(rows.Shape, hlo.OtherAxes(rows.Rank(), v.Dot.LeftContract))...))
		}
		return v.AlongColumns(columns).Mul(rows)
	}
}

func ones(v *hlo.Value, shape tensor.Shape) *hlo.Value {
	return v.Builder().Int(tensor.Int8, 1).BroadcastTo(shape).Convert(tensor.Int32)
}

// rowSums returns a product as it would be if all its weights were one scalar.
func rowSums(v, weight *hlo.Value) *hlo.Value {
	x, last := v.Operands[0], v.Rank()-1
	if v.Op == hlo.DotGeneral {
		return v.AlongRows(x.Reduce(hlo.Add, v.Dot.LeftContract...).Mul(weight))
	}
	sums := v.ProductOf(x, ones(v, resized(v.Operands[1].Shape, last, v.FeatureGroups))).Mul(weight)
	return sums.BroadcastInDim(append(sums.Shape.Clone(), v.Shape[last]/v.FeatureGroups), hlo.Axes(v.Rank())...).Reshape(v.Shape...)
}

// joinOffsets adds a bias to what a kernel's sums lack, once, in place of adding each in turn.
func (t *tiler) joinOffsets(v *hlo.Value) *hlo.Value {
	sum, bias := v.Operands[0], v.Operands[1]
	if sum.Op != hlo.Add || t.Uses(sum) > 1 || !isTile(sum.Operands[0]) || !t.Steady(bias) || !t.Steady(sum.Operands[1]) {
		return nil
	}
	return sum.Operands[0].Add(sum.Operands[1].Add(bias))
}

// window makes a fusion of a depthwise convolution or a pooling, whose kernel widens the source as it reads.
func (t *tiler) window(v *hlo.Value) *hlo.Value {
	x, ok := readFactor(v.Operands[0])
	if !ok || x.varying != nil || x.stored.DType.IsFloat() != v.DType.IsFloat() || v.DType.Size() != 4 {
		return t.asItIs(v)
	}
	operands := slices.Concat([]*hlo.Value{x.stored}, v.Operands[1:])
	if v.Op == hlo.Convolution && v.DType == tensor.Int32 {
		if w, _ := readFactor(operands[1]); !w.fitsShort() {
			return nil
		}
		operands[1] = operands[1].Convert(tensor.Int16)
	}
	return t.fuse(func(params []*hlo.Value) *hlo.Value {
		source := params[0].Convert(v.DType)
		if x.offset != 0 {
			source = source.Centred(int(-x.offset))
		}
		return t.Emit(rewrite.WithOperands(v, slices.Concat([]*hlo.Value{source}, params[1:])...))
	}, operands...)
}

// roundedUp returns v with zeros at the end of a dimension, up to a multiple of group.
func roundedUp(v *hlo.Value, dim, group int) *hlo.Value {
	if v.Shape[dim]%group == 0 {
		return v
	}
	none := make([]int, v.Rank())
	return v.Pad(v.Scalar(0), none, resized(none, dim, group-v.Shape[dim]%group), nil)
}

// inWholeGroups gives a convolution's kernel more zeros, so that the elements which lie side by side under it fill whole lanes.
// Integers may get further taps, which needs no copy of the channels. Floats may not, as they could meet a NaN there.
func (f *factors) inWholeGroups(w *hlo.Window, groups int) {
	group, last := tile.Group(f.source.DType), f.source.Rank()-1
	channels, dim := f.weights.Shape[last-1], last-2
	if channels%group == 0 {
		return
	}
	if groups == 1 && dim >= 0 && w.Dilations[dim] == 1 {
		taps := w.Sizes[dim]
		for taps*channels%group != 0 {
			taps++
		}
		if taps == w.Sizes[dim] || f.source.DType.IsInteger() && taps*channels <= w.Sizes[dim]*basics.RoundUp(channels, group) {
			f.weights, w.High = roundedUp(f.weights, dim, taps), resized(w.High, dim, w.High[dim]+taps-w.Sizes[dim])
			return
		}
	}
	f.weights = roundedUp(f.weights, last-1, group)
	apart := roundedUp(f.source.Reshape(append(f.source.Shape[:last].Clone(), groups, channels)...), last+1, group)
	f.source = apart.Reshape(resized(f.source.Shape, last, groups*f.weights.Shape[last-1])...)
}
