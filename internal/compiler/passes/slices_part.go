package passes

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// cut picks evenly spaced indices along a dimension. The zero value picks all.
//
// A reshape may have merged the dimension with its neighbours. So it is read as [any, size, below], and the cut is of the middle one.
type cut struct {
	size, below int
	// stride may be 0 if count is 1.
	start, count, stride int
	// at, if set, holds the start at run time, which is clamped as in a DynamicSlice.
	at *hlo.Value
}

// cutOf returns the cut of a dimension that no reshape has merged.
func cutOf(size, start, count, stride int) cut {
	if count == size {
		return cut{}
	}
	return cut{size: size, below: 1, start: start, count: count, stride: stride}
}

func (c cut) isWhole() bool { return c.count == 0 }

func (c cut) last() int { return c.start + (c.count-1)*c.stride }

// left returns the length that c leaves of a dimension.
func (c cut) left(length int) int {
	if c.isWhole() {
		return length
	}
	return length / c.size * c.count
}

// spelledOut returns a cut of a dimension by its own, constant indices. If c is not of that kind, it is widened to all of them.
func (c cut) spelledOut(size int) cut {
	if c.size != size || c.at != nil {
		c = cut{size: size, below: 1, count: size, stride: 1}
	}
	if c.count == 1 {
		c.stride = 0
	}
	return c
}

// covering returns the least cut that picks all that either does. Its stride divides both of theirs.
func (c cut) covering(other cut) cut {
	if c == other {
		return c
	}
	if c.size != other.size || c.below != other.below || c.at != nil || other.at != nil {
		return cut{}
	}
	first, last := min(c.start, other.start), max(c.last(), other.last())
	c.stride = gcd(gcd(c.stride, other.stride), max(c.start, other.start)-first)
	c.start, c.count = first, (last-first)/max(1, c.stride)+1
	return c
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// within returns c as a cut of what is left by one that covers it.
func (c cut) within(held cut) cut {
	if c == held {
		return cut{}
	}
	if step := max(1, held.stride); !held.isWhole() {
		c.size, c.start, c.stride = held.count, (c.start-held.start)/step, c.stride/step
	}
	return c
}

// apply cuts one dimension of x.
func (c cut) apply(x *hlo.Value, dim int) *hlo.Value {
	if c.isWhole() {
		return x
	}
	shape := x.Shape.Clone()
	shape[dim] = c.left(shape[dim])
	if x.Shape[dim] != c.size {
		x, dim = x.Reshape(slices.Replace(x.Shape.Clone(), dim, dim+1, x.Shape[dim]/c.size/c.below, c.size, c.below)...), dim+1
	}
	if c.at != nil {
		starts, sizes := slices.Repeat([]*hlo.Value{x.Builder().Int(c.at.DType, 0)}, x.Rank()), x.Shape.Clone()
		starts[dim], sizes[dim] = c.at.Reshape(), c.count
		return x.DynamicSlice(starts, sizes).Reshape(shape...)
	}
	starts, limits, strides := make([]int, x.Rank()), x.Shape.Clone(), hlo.Repeat(1, x.Rank())
	starts[dim], limits[dim], strides[dim] = c.start, c.last()+1, max(1, c.stride)
	return x.Slice(starts, limits, strides).Reshape(shape...)
}

// reshaped returns the cut of another shape that picks the same elements, and its dimension. That is -1 if it would lie in several.
func (c cut) reshaped(from tensor.Shape, dim int, to tensor.Shape) (cut, int) {
	inner := c.below * from[dim+1:].Size()
	for dim, size := range to {
		if after := to[dim+1:].Size(); inner%after == 0 && size*after%(inner*c.size) == 0 {
			c.below = inner / after
			return c, dim
		}
	}
	return c, -1
}

// part has a cut for each dimension of a value. If it is nil, it is the whole value.
type part []cut

func (p part) along(dim int) cut {
	if p == nil {
		return cut{}
	}
	return p[dim]
}

func (p part) isWhole() bool { return basics.Every(p, cut.isWhole) }

func (p part) covering(other part) part {
	if p == nil || other == nil {
		return nil
	}
	both := make(part, len(p))
	for dim, c := range p {
		both[dim] = c.covering(other[dim])
	}
	return both
}

// within returns p as a part of what is left by one that covers it.
func (p part) within(held part) part {
	inner := make(part, len(p))
	for dim, c := range p {
		inner[dim] = c.within(held.along(dim))
	}
	return inner
}

// apply cuts x. Starts at run time go first, since a constant cut of a whole table would be a copy of it.
func (p part) apply(x *hlo.Value) *hlo.Value {
	for _, atRunTime := range []bool{true, false} {
		for dim, c := range p {
			if (c.at != nil) == atRunTime {
				x = c.apply(x, dim)
			}
		}
	}
	return x
}

// isView reports whether a part of x is one run of its elements, which needs no copy.
func (p part) isView(x *hlo.Value) bool {
	slice := hlo.Value{Op: hlo.Slice, Type: hlo.Type{DType: x.DType, Shape: p.shape(x.Shape)}, Operands: []*hlo.Value{x}}
	slice.Starts, slice.Strides = make([]int, x.Rank()), hlo.Repeat(1, x.Rank())
	for dim, c := range p {
		if !c.isWhole() && (c.at != nil || c.size != x.Shape[dim]) {
			return false
		}
		slice.Strides[dim] = max(1, c.stride)
	}
	_, isView := slice.ViewOffset()
	return isView
}

// shape returns what is left of a shape.
func (p part) shape(whole tensor.Shape) tensor.Shape {
	shape := whole.Clone()
	for dim, c := range p {
		shape[dim] = c.left(shape[dim])
	}
	return shape
}
