package hlo

import (
	"slices"

	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Methods that build elementwise instructions. They broadcast their operands as NumPy does.

// BroadcastShapes returns the shape that NumPy's rules give to two shapes, and false if there is none.
func BroadcastShapes(a, b tensor.Shape) (tensor.Shape, bool) {
	if len(a) < len(b) {
		a, b = b, a
	}
	shape := a.Clone()
	for i, dim := range b {
		switch at := len(a) - len(b) + i; {
		case shape[at] == 1:
			shape[at] = dim
		case dim != 1 && dim != shape[at]:
			return nil, false
		}
	}
	return shape, true
}

// spreadsOver reports whether broadcasting a shape with another gives that other.
func spreadsOver(shape, other tensor.Shape) bool {
	extra := len(other) - len(shape)
	return extra >= 0 && slices.EqualFunc(shape, other[extra:], func(dim, over int) bool { return dim == 1 || dim == over })
}

func (v *Value) elementwise(op Op, attrs Attrs, others ...*Value) *Value {
	if v.DType.IsFloat8() {
		return v.inFloat32(op, attrs, others)
	}
	shape := v.Shape
	for _, other := range others {
		if spreadsOver(other.Shape, shape) {
			continue
		}
		joint, ok := BroadcastShapes(shape, other.Shape)
		if !ok {
			v.builder.Fail(status.Invalidf("shapes %v and %v cannot be broadcast together", shape, other.Shape))
			return v
		}
		shape = joint
	}
	operands := append(v.builder.List(1 + len(others))[:0], v.BroadcastTo(shape))
	for _, other := range others {
		operands = append(operands, other.BroadcastTo(shape))
	}
	made := v.builder.newValue(op)
	made.Operands, made.Attrs = operands, attrs
	return v.builder.Emit(made)
}

// Apply returns any elementwise op that has no attributes, with v as its first operand.
func (v *Value) Apply(op Op, others ...*Value) *Value { return v.elementwise(op, Attrs{}, others...) }

// Scalar returns a number of v's element type.
func (v *Value) Scalar(value float64) *Value { return v.builder.Scalar(v.DType, value) }

// Full returns a tensor of v's type and shape that holds one number.
func (v *Value) Full(value float64) *Value { return v.Scalar(value).BroadcastTo(v.Shape) }

// Convert returns v with another element type.
func (v *Value) Convert(dtype tensor.DType) *Value {
	switch {
	case dtype == v.DType:
		return v
	case v.DType.IsFloat8():
		return v.fromFloat8().Convert(dtype)
	case dtype.IsFloat8():
		return v.toFloat8(dtype)
	}
	return v.builder.Emit(&Value{Op: Convert, Operands: []*Value{v}, Type: Type{DType: dtype}})
}

// Centred returns stored integers as int32 numbers that count from their zero point.
func (v *Value) Centred(zero int) *Value {
	wide := v.Convert(tensor.Int32)
	if zero == 0 {
		return wide
	}
	return wide.Sub(wide.Scalar(float64(zero)))
}

// Quantize rounds floats to the nearest integers, halves to even, adds a zero point and keeps the result from low to high.
func (v *Value) Quantize(dtype tensor.DType, zero, low, high int) *Value {
	levels := v.Max(v.Scalar(float64(low - zero))).Min(v.Scalar(float64(high - zero))).Apply(RoundNearestEven).Convert(tensor.Int32)
	if zero != 0 {
		levels = levels.Add(levels.Scalar(float64(zero)))
	}
	return levels.Convert(dtype)
}

// Compare returns where v stands in the given relation to other.
func (v *Value) Compare(direction Direction, other *Value) *Value {
	return v.elementwise(Compare, Attrs{Direction: direction}, other)
}

// Select returns onTrue where v is true and onFalse elsewhere.
func (v *Value) Select(onTrue, onFalse *Value) *Value { return v.Apply(Select, onTrue, onFalse) }

// Add returns v + other.
func (v *Value) Add(other *Value) *Value { return v.Apply(Add, other) }

// Sub returns v - other.
func (v *Value) Sub(other *Value) *Value { return v.Apply(Subtract, other) }

// Mul returns v * other.
func (v *Value) Mul(other *Value) *Value { return v.Apply(Multiply, other) }

// Div returns v / other.
func (v *Value) Div(other *Value) *Value { return v.Apply(Divide, other) }

// Max returns the greater of v and other.
func (v *Value) Max(other *Value) *Value { return v.Apply(Maximum, other) }

// Min returns the lesser of v and other.
func (v *Value) Min(other *Value) *Value { return v.Apply(Minimum, other) }

// And returns v & other.
func (v *Value) And(other *Value) *Value { return v.Apply(And, other) }

// Or returns v | other.
func (v *Value) Or(other *Value) *Value { return v.Apply(Or, other) }

// Eq returns v == other.
func (v *Value) Eq(other *Value) *Value { return v.Compare(EQ, other) }

// Ne returns v != other.
func (v *Value) Ne(other *Value) *Value { return v.Compare(NE, other) }

// Lt returns v < other.
func (v *Value) Lt(other *Value) *Value { return v.Compare(LT, other) }

// Le returns v <= other.
func (v *Value) Le(other *Value) *Value { return v.Compare(LE, other) }

// Gt returns v > other.
func (v *Value) Gt(other *Value) *Value { return v.Compare(GT, other) }

// Ge returns v >= other.
func (v *Value) Ge(other *Value) *Value { return v.Compare(GE, other) }

// Neg returns -v.
func (v *Value) Neg() *Value { return v.Apply(Negate) }

// Not returns the complement of v.
func (v *Value) Not() *Value { return v.Apply(Not) }

// Abs returns the magnitude of v.
func (v *Value) Abs() *Value { return v.Apply(Abs) }

// Exp returns e to the power v.
func (v *Value) Exp() *Value { return v.Apply(Exponential) }

// Log returns the natural logarithm of v.
func (v *Value) Log() *Value { return v.Apply(Log) }

// Sqrt returns the square root of v.
func (v *Value) Sqrt() *Value { return v.Apply(Sqrt) }

// Conj returns the complex conjugate of v, which for real numbers is v.
func (v *Value) Conj() *Value {
	if !v.DType.IsComplex() {
		return v
	}
	return v.Apply(Real).Apply(Complex, v.Apply(Imag).Neg())
}
