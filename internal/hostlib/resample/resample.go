// Package resample resizes images one dimension at a time, with weights that are worked out when the op is lowered.
// Positions are computed in float32, as in TensorFlow, since a last bit can decide which pixel is taken.
package resample

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Tap is an input and its weight.
type Tap struct {
	Index  int
	Weight float32
}

// Filter holds the taps of each output along one dimension.
type Filter [][]Tap

// Axis is a dimension that is being resized.
type Axis struct {
	In, Out                 int
	AlignCorners, HalfPixel bool
}

// Method makes the filter for a dimension.
type Method func(Axis) Filter

// Axes checks a resize of images [batch, height, width, channels] to size, and returns the rows and the columns.
func Axes(images tensor.Shape, size []int, alignCorners, halfPixel bool) (axes [2]Axis, err error) {
	switch {
	case len(images) != 4 || slices.Contains(images[1:], 0):
		return axes, status.Invalidf("images must have 4 dimensions, of which only the first may be 0, got shape %v", images)
	case len(size) != 2 || slices.Min(size) <= 0:
		return axes, status.Invalidf("the size must be a positive height and width, got %v", size)
	case alignCorners && halfPixel:
		return axes, status.Invalidf("align_corners and half_pixel_centers cannot both be set")
	case max(images[1], images[2], size[0], size[1]) > maxSide:
		return axes, status.Invalidf("images cannot be resized from %v to %v: the longest side allowed is %d", images[1:3], size, maxSide)
	}
	for i := range axes {
		axes[i] = Axis{images[i+1], size[i], alignCorners, halfPixel}
	}
	return axes, tensor.CheckSize(tensor.Float32, tensor.Shape{images[0], size[0], size[1], images[3]})
}

// maxSide is the greatest size in which a float32 can tell all positions apart.
const maxSide = 1 << 24

// Apply filters the rows and the columns of images, in the given type, starting with whichever leaves less to do.
func Apply(images *hlo.Value, dtype tensor.DType, rows, columns Filter) *hlo.Value {
	// A pixel is worked on by itself when the columns are filtered, and then a few channels cost as much as this many.
	const wideEnough = 16
	height, width, channels := images.Shape[1], images.Shape[2], images.Shape[3]
	perRow, perColumn := len(columns)*columns.width()*max(channels, wideEnough), len(rows)*rows.width()*channels
	if width*perColumn+len(rows)*perRow < height*perRow+len(columns)*perColumn {
		return columns.along(rows.along(images, dtype, 1), dtype, 2)
	}
	return rows.along(columns.along(images, dtype, 2), dtype, 1)
}

// width returns the most taps that an output has.
func (f Filter) width() int {
	width := 1
	for _, taps := range f {
		width = max(width, len(taps))
	}
	return width
}

// Transposed returns the filter that takes a gradient back to an input of the given size.
func (f Filter) Transposed(size int) Filter {
	transposed := make(Filter, size)
	for out, taps := range f {
		for _, tap := range taps {
			if tap.Weight != 0 {
				transposed[tap.Index] = append(transposed[tap.Index], Tap{out, tap.Weight})
			}
		}
	}
	return transposed
}

// column returns tap i of every output, and which outputs have so many. The others repeat their last.
func (f Filter) column(i int) (indices []int, weights []float32, present []bool) {
	indices, weights, present = make([]int, len(f)), make([]float32, len(f)), make([]bool, len(f))
	for out, taps := range f {
		if present[out] = i < len(taps); present[out] {
			indices[out], weights[out] = taps[i].Index, taps[i].Weight
		} else if len(taps) > 0 {
			indices[out] = taps[len(taps)-1].Index
		}
	}
	return indices, weights, present
}

// weigh multiplies picked by weights that lie along the given axes. A tap that is absent adds nothing, even for an infinite pixel.
func weigh(picked *hlo.Value, weights []float32, present []bool, axes ...int) *hlo.Value {
	spread := func(t *tensor.Tensor) *hlo.Value {
		return picked.Builder().Constant(t).Reshape(hlo.Pick(picked.Shape, axes)...).BroadcastInDim(picked.Shape, axes...)
	}
	if slices.ContainsFunc(weights, func(w float32) bool { return w != 1 }) {
		picked = picked.Mul(spread(tensor.Vector(weights...).Cast(picked.DType)))
	}
	if slices.Contains(present, false) {
		picked = spread(tensor.Vector(present...)).Select(picked, picked.Scalar(0))
	}
	return picked
}

// maxUnrolled is the most taps that are written out as a sum of terms. More become a reduction.
const maxUnrolled = 6

func (f Filter) along(x *hlo.Value, dtype tensor.DType, axis int) *hlo.Value {
	width := f.width()
	if width > maxUnrolled {
		return f.reduced(x.Convert(dtype), axis, width)
	}
	sum := f.term(x, dtype, axis, 0)
	for i := 1; i < width; i++ {
		sum = sum.Add(f.term(x, dtype, axis, i))
	}
	return sum
}

func (f Filter) term(x *hlo.Value, dtype tensor.DType, axis, i int) *hlo.Value {
	indices, weights, present := f.column(i)
	return weigh(Pick(x, axis, indices).Convert(dtype), weights, present, axis)
}

func (f Filter) reduced(x *hlo.Value, axis, width int) *hlo.Value {
	b := x.Builder()
	if err := tensor.CheckSize(tensor.Int64, tensor.Shape{width, len(f)}); err != nil {
		b.Fail(err)
		return x
	}
	var indices []int
	var weights []float32
	var present []bool
	for i := range width {
		moreIndices, moreWeights, morePresent := f.column(i)
		indices, weights, present = append(indices, moreIndices...), append(weights, moreWeights...), append(present, morePresent...)
	}
	picked := x.Take(b.Ints(tensor.Int32, indices).Reshape(width, len(f)), axis, 0)
	return weigh(picked, weights, present, axis, axis+1).Reduce(hlo.Add, axis)
}

// Pick takes the given entries along axis, as a slice or a broadcast where they are regular enough. A slice would suit too few sizes for a general module.
func Pick(x *hlo.Value, axis int, indices []int) *hlo.Value {
	count, size := len(indices), x.Shape[axis]
	follows := func(rule func(i int) int) bool {
		return slices.EqualFunc(indices, hlo.Axes(count), func(index, i int) bool { return index == rule(i) })
	}
	if !x.Builder().General && count > 1 && indices[1] > indices[0] && follows(func(i int) int { return indices[0] + i*(indices[1]-indices[0]) }) {
		starts, limits, strides := make([]int, x.Rank()), x.Shape.Clone(), hlo.Repeat(1, x.Rank())
		starts[axis], limits[axis], strides[axis] = indices[0], indices[count-1]+1, indices[1]-indices[0]
		return x.Slice(starts, limits, strides)
	}
	if size > 0 && count > 0 && count%size == 0 && follows(func(i int) int { return i / (count / size) }) {
		repeated, joined := slices.Insert(x.Shape.Clone(), axis+1, count/size), x.Shape.Clone()
		joined[axis] = count
		return x.BroadcastInDim(repeated, hlo.OtherAxes(len(repeated), []int{axis + 1})...).Reshape(joined...)
	}
	return x.Take(x.Builder().Ints(tensor.Int32, indices), axis, 0)
}
