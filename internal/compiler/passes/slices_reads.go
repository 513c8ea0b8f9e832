package passes

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

// isSlice reports whether v is just a cut of its operand. A Gather of one index is, and is how a padded program takes the last token.
func isSlice(v *hlo.Value) bool {
	return v.Op == hlo.Slice || v.Op == hlo.DynamicSlice || v.Op == hlo.Gather && v.Operands[1].Size() == 1
}

// startOf returns where a DynamicSlice or such a Gather starts along a dimension.
func startOf(v *hlo.Value, dim int) *hlo.Value {
	if v.Op == hlo.Gather {
		return v.Operands[1]
	}
	return v.Operands[1+dim]
}

// canBeCut reports whether there is a rule for computing a part of v.
func canBeCut(v *hlo.Value) bool {
	switch v.Op {
	case hlo.Convolution, hlo.ReduceWindow:
		if !basics.AllEqual(v.Window.BaseDilations, 1) || v.BatchGroups > 1 {
			return false
		}
	case hlo.Reshape, hlo.BroadcastInDim, hlo.Transpose, hlo.Slice, hlo.DynamicSlice, hlo.Pad, hlo.Concatenate, hlo.Gather, hlo.Reduce, hlo.DotGeneral:
	default:
		if !v.Op.IsElementwise() {
			return false
		}
	}
	return v.Size() > 0 && basics.Every(v.Operands, func(x *hlo.Value) bool { return x.Size() > 0 }) && reach(v) <= hlo.MaxExtent
}

// reach bounds the strides and paddings that a part of v can need. It is the longest dimension that v reads, with all its window's padding.
func reach(v *hlo.Value) (length int) {
	for _, size := range v.Operands[0].Shape {
		length = max(length, size)
	}
	if v.Window != nil {
		for _, padding := range slices.Concat(v.Window.Low, v.Window.High) {
			length += max(padding, -padding)
		}
	}
	return length
}

// readsOf returns what a part of v reads of each operand. It widens the part where v cannot compute so little.
func (s *slicer) readsOf(v *hlo.Value, made part) []part {
	reads := make([]part, len(v.Operands))
	read := func(operand, dim int, c cut) {
		if reads[operand] == nil {
			reads[operand] = make(part, v.Operands[operand].Rank())
		}
		reads[operand][dim] = c
	}
	for dim, c := range made {
		x := v.Operands[0]
		switch w, slides := slidingAlong(v, dim); {
		case slides:
			c = c.spelledOut(v.Shape[dim])
			made[dim] = cutOf(c.size, c.start, c.count, c.stride)
			read(0, dim, w.reads(c, x.Shape[dim]))
		case isSlice(v) && v.Shape[dim] < x.Shape[dim]:
			made[dim] = cut{}
			read(0, dim, cut{size: x.Shape[dim], below: 1, count: v.Shape[dim], at: startOf(v, dim)})
		case c.isWhole():
		case v.Op == hlo.Reshape:
			if c, to := c.reshaped(v.Shape, dim, x.Shape); to >= 0 && reads[0].along(to).isWhole() {
				read(0, to, c)
			} else {
				made[dim] = cut{}
			}
		default:
			sources, follows := sourcesOf(v, dim)
			for operand := range sources {
				follows = follows && !s.needsWhole(v, operand)
			}
			if !follows {
				made[dim] = cut{}
				continue
			}
			for operand, to := range sources {
				read(operand, to, c)
			}
		}
	}
	return reads
}

// needsWhole reports whether copying a part of an operand would cost more than it saves v.
func (s *slicer) needsWhole(v *hlo.Value, operand int) bool {
	x := v.Operands[operand]
	if v.Op == hlo.Gather && !isSlice(v) {
		// Most rows of a large table are not read at all.
		return x.Size() > v.Size()
	}
	// A part of some weights would be one more copy of them, or would be packed in each call.
	return v.IsProduct() && s.steady[x]
}

// sourcesOf returns the dimension, of each operand that has one, whose index is that of a dimension of v.
// It reports false if v does more than hand that index on.
func sourcesOf(v *hlo.Value, dim int) (sources map[int]int, follows bool) {
	x := v.Operands[0]
	switch v.Op {
	case hlo.Slice, hlo.DynamicSlice, hlo.ReduceWindow:
		return map[int]int{0: dim}, true
	case hlo.Convolution:
		return map[int]int{0: dim}, dim < v.Rank()-1
	case hlo.Pad:
		return map[int]int{0: dim}, v.Low[dim] == 0 && v.High[dim] == 0 && v.Interior[dim] == 0
	case hlo.Transpose:
		return map[int]int{0: v.Dims[dim]}, true
	case hlo.Reduce:
		return map[int]int{0: hlo.OtherAxes(x.Rank(), v.Dims)[dim]}, true
	case hlo.BroadcastInDim:
		if from := slices.Index(v.Dims, dim); from >= 0 && x.Shape[from] > 1 {
			return map[int]int{0: from}, true
		}
		return nil, true
	case hlo.Gather:
		const table, indices = 0, 1
		return []map[int]int{{table: 0, indices: 0}, {table: 1}, {indices: 1}, {table: 3}}[dim], true
	case hlo.DotGeneral:
		return dotSources(v, dim), true
	}
	sources = map[int]int{}
	for operand := range v.Operands {
		sources[operand] = dim
	}
	return sources, v.Op != hlo.Concatenate || dim != v.Axis
}

func dotSources(v *hlo.Value, dim int) map[int]int {
	d := v.Dot
	if dim < len(d.LeftBatch) {
		return map[int]int{0: d.LeftBatch[dim], 1: d.RightBatch[dim]}
	}
	rows := hlo.OtherAxes(v.Operands[0].Rank(), slices.Concat(d.LeftBatch, d.LeftContract))
	if dim -= len(d.LeftBatch); dim < len(rows) {
		return map[int]int{0: rows[dim]}
	}
	return map[int]int{1: hlo.OtherAxes(v.Operands[1].Rank(), slices.Concat(d.RightBatch, d.RightContract))[dim-len(rows)]}
}

// sliding is a window along one dimension. A slice is a window of one element, whose padding is negative.
type sliding struct{ size, stride, dilation, low int }

// windowAxis returns the entry of v's window for one of its dimensions. It may be out of range.
func windowAxis(v *hlo.Value, dim int) int {
	if v.Op == hlo.Convolution {
		return dim - 1
	}
	return dim
}

// slidingAlong returns v's window along a dimension, unless it has none or only copies there.
func slidingAlong(v *hlo.Value, dim int) (w sliding, slides bool) {
	if axis := windowAxis(v, dim); v.Op == hlo.Slice {
		w = sliding{1, v.Strides[dim], 1, -v.Starts[dim]}
	} else if v.Window != nil && 0 <= axis && axis < len(v.Window.Sizes) {
		w = sliding{v.Window.Sizes[axis], v.Window.Strides[axis], v.Window.Dilations[axis], v.Window.Low[axis]}
	} else {
		return w, false
	}
	return w, w.size > 1 || w.stride > 1 || w.low != 0 || v.Shape[dim] != v.Operands[0].Shape[dim]
}

// span returns the first and the last index that the windows at some places see, padding included.
func (w sliding) span(places cut) (first, last int) {
	return places.start*w.stride - w.low, places.last()*w.stride - w.low + (w.size-1)*w.dilation
}

// reads returns what the windows at some places read of an operand's dimension. If they see only padding, it is all.
func (w sliding) reads(places cut, size int) cut {
	first, last := w.span(places)
	stride := places.stride * w.stride
	if w.size > 1 {
		stride = gcd(stride, w.dilation)
	}
	step := max(1, stride)
	first, last = first+basics.RoundUp(max(0, -first), step), min(last, size-1)
	if first > last {
		return cut{}
	}
	return cutOf(size, first, (last-first)/step+1, stride)
}
