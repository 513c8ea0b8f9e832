// Package emit holds the small steps that the lowerings of several families share.
package emit

import (
	"context"
	"math"
	"slices"
	"strconv"

	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Func lowers an op that has one output.
type Func func(c *op.Lowering) (*hlo.Value, error)

// Def defines an op that has one output. Constants names the inputs that decide a shape.
func Def(signature string, lower Func, constants ...string) op.Def {
	return op.Def{Signature: signature, Const: constants, Lower: lower.Lower}
}

// Lower is f as an op.LowerFunc.
func (f Func) Lower(c *op.Lowering) ([]*hlo.Value, error) {
	result, err := f(c)
	return []*hlo.Value{result}, err
}

// WithOffsets returns def with the named inputs marked as better known at compile time.
func WithOffsets(def op.Def, inputs ...string) op.Def {
	def.Offsets = inputs
	return def
}

// Widen returns 16-bit floats as float32, so that a formula rounds only once, and any other value unchanged.
func Widen(x *hlo.Value) *hlo.Value {
	if x.DType == tensor.Float16 || x.DType == tensor.BFloat16 {
		return x.Convert(tensor.Float32)
	}
	return x
}

// SkipNaN replaces each NaN by what never wins a maximum or a minimum, for the kernels of TensorFlow that only compare.
func SkipNaN(combiner hlo.Op, x *hlo.Value) *hlo.Value {
	if !x.DType.IsFloat() {
		return x
	}
	return x.Eq(x).Select(x, x.Builder().Constant(hlo.Identity(combiner, x.DType)))
}

// Limit returns the finite number of x's type that is nearest to the identity of Maximum or Minimum.
func Limit(combiner hlo.Op, x *hlo.Value) *hlo.Value {
	var largest float64
	switch x.DType {
	case tensor.Float16:
		largest = 65504
	case tensor.BFloat16:
		largest = 0x1.fep127
	case tensor.Float32:
		largest = math.MaxFloat32
	case tensor.Float64:
		largest = math.MaxFloat64
	default:
		return x.Builder().Constant(hlo.Identity(combiner, x.DType))
	}
	if combiner == hlo.Maximum {
		return x.Scalar(-largest)
	}
	return x.Scalar(largest)
}

// IsFinite returns where a float is neither infinite nor NaN.
func IsFinite(x *hlo.Value) *hlo.Value { return x.Abs().Lt(x.Scalar(math.Inf(1))) }

// AsIndex returns integers in int32 or int64, whichever first holds both them and limit.
func AsIndex(x *hlo.Value, limit int) *hlo.Value {
	if limit <= math.MaxInt32 && (x.DType == tensor.Int32 || x.DType.Size() < 4) {
		return x.Convert(tensor.Int32)
	}
	return x.Convert(tensor.Int64)
}

// Within returns where integers lie from low up to, but not including, limit.
func Within(x *hlo.Value, low, limit int) *hlo.Value {
	b, x := x.Builder(), AsIndex(x, limit)
	return x.Ge(b.Int(x.DType, low)).And(x.Lt(b.Int(x.DType, limit)))
}

// CheckWithin fails the call unless Within holds everywhere. What names x in the error.
func CheckWithin(x *hlo.Value, low, limit int, what string) {
	x.Builder().Check(Within(x, low, limit), what+" must be in ["+strconv.Itoa(low)+", "+strconv.Itoa(limit)+"), got {}", x)
}

// Element returns one element of x, by its row-major position, as a scalar.
func Element(x *hlo.Value, position int) *hlo.Value {
	return x.Reshape(x.Size()).SliceAxis(0, position, position+1).Reshape()
}

// Starts returns the starts of a dynamic slice that is at offset along axis and at 0 along the rest.
func Starts(rank, axis int, offset *hlo.Value) []*hlo.Value {
	starts := slices.Repeat([]*hlo.Value{offset.Scalar(0)}, rank)
	starts[axis] = offset
	return starts
}

// PadAxis pads x along one dimension.
func PadAxis(x, with *hlo.Value, axis, low, high int) *hlo.Value {
	lows, highs := make([]int, x.Rank()), make([]int, x.Rank())
	lows[axis], highs[axis] = low, high
	return x.Pad(with, lows, highs, nil)
}

// Axes reads distinct dimensions of a shape of the given rank, counting negative ones from the end.
func Axes(axes []int, rank int) ([]int, error) {
	dims := make([]int, len(axes))
	for i, axis := range axes {
		dim, err := op.Axis(axis, rank)
		if err != nil {
			return nil, err
		}
		if slices.Contains(dims[:i], dim) {
			return nil, status.Invalidf("axes %v name dimension %d twice", axes, dim)
		}
		dims[i] = dim
	}
	return dims, nil
}

// ConstShape reads a constant input that holds the shape of a tensor of the given type. A scalar counts as one dimension.
func ConstShape(c *op.Lowering, i int, dtype tensor.DType) (tensor.Shape, error) {
	if c.In[i].Rank() > 1 {
		return nil, status.Invalidf("input %q must be a vector, got shape %v", c.Input(i).Name, c.In[i].Shape)
	}
	shape := c.ConstInts(i)
	return shape, tensor.CheckSize(dtype, shape)
}

// WantShape returns an error unless input i has the given shape.
func WantShape(c *op.Lowering, i int, shape tensor.Shape) error {
	if !c.In[i].Shape.Equal(shape) {
		return status.Invalidf("input %q must have shape %v, got %v", c.Input(i).Name, shape, c.In[i].Shape)
	}
	return nil
}

// WantMinRank returns an error unless input i has at least the given number of dimensions.
func WantMinRank(c *op.Lowering, i, rank int) error {
	if c.In[i].Rank() < rank {
		return status.Invalidf("input %q must have at least %d dimensions, got shape %v", c.Input(i).Name, rank, c.In[i].Shape)
	}
	return nil
}

// HasPrefix reports whether a shape begins with another.
func HasPrefix(shape, prefix tensor.Shape) bool {
	return len(shape) >= len(prefix) && shape[:len(prefix)].Equal(prefix)
}

// Evaluate computes on the host what build emits, for a kernel that first has to look at its data.
func Evaluate(ctx context.Context, build func(b *hlo.Builder) []*hlo.Value) ([]*tensor.Tensor, error) {
	b := hlo.NewBuilder()
	module, err := b.Finish(build(b)...)
	if err != nil {
		return nil, err
	}
	return hlo.Evaluate(ctx, module)
}

// Position returns a constant index as an int32 if it fits in one, and otherwise as an int64.
func Position(b *hlo.Builder, index int) *hlo.Value {
	if index > math.MaxInt32 {
		return b.Int(tensor.Int64, index)
	}
	return b.Int(tensor.Int32, index)
}

// ConstScalar is Lowering.ConstInt for the ops that do not take a vector of one element in place of a scalar.
func ConstScalar(c *op.Lowering, i int) int {
	c.B.Fail(WantShape(c, i, nil))
	return c.ConstInt(i)
}
