package linalg

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/trestle-ml/trestle/pkg/ops/internal/dense"
	"github.com/trestle-ml/trestle/pkg/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

func errSingular() error { return status.Invalidf("the matrix is not invertible") }

// substitute overwrites b with the solution of a·x = b, reading one triangle of a.
// With unit set, the diagonal counts as ones.
func substitute[T scalar](ctx context.Context, a, b matrix[T], lower, unit bool) matrix[T] {
	for step := 0; step < a.rows && ctx.Err() == nil; step++ {
		i, start, end := step, 0, step
		if !lower {
			i, start, end = a.rows-1-step, a.rows-step, a.rows
		}
		for j := start; j < end; j++ {
			addScaled(b.row(i), -a.at(i, j), b.row(j))
		}
		if !unit {
			scale(b.row(i), 1/a.at(i, i))
		}
	}
	return b
}

// factorLU overwrites a with its factors. It returns where each row came from, and the sign of that permutation.
func factorLU[T scalar](ctx context.Context, a matrix[T]) (origins []int, sign T) {
	origins, sign = make([]int, a.rows), 1
	for i := range origins {
		origins[i] = i
	}
	for j := 0; j < a.rows && ctx.Err() == nil; j++ {
		pivot, largest := j, abs(a.at(j, j))
		for i := j + 1; i < a.rows; i++ {
			if size := abs(a.at(i, j)); size > largest {
				pivot, largest = i, size
			}
		}
		if pivot != j {
			a.swapRows(j, pivot)
			origins[j], origins[pivot], sign = origins[pivot], origins[j], -sign
		}
		for i := j + 1; i < a.rows && largest != 0; i++ {
			a.row(i)[j] /= a.at(j, j)
			addScaled(a.row(i)[j+1:], -a.at(i, j), a.row(j)[j+1:])
		}
	}
	return origins, sign
}

func checkPivots[T scalar](a matrix[T]) error {
	if slices.Contains(a.diagonal(), 0) {
		return errSingular()
	}
	return nil
}

func solveShapes(_ *op.Node, in []tensor.Shape) ([]tensor.Shape, error) {
	return []tensor.Shape{in[1]}, cmp.Or(checkSquare(in[0]), checkRows(in[0][0], in[1]))
}

func solve[T scalar](k *op.Call, in []matrix[T]) ([][]T, error) {
	a, x := in[0], newMatrix[T](in[1].rows, in[1].cols)
	if k.Bool("adjoint") {
		a = a.adjoint()
	}
	origins, _ := factorLU(k.Context, a)
	for i, origin := range origins {
		copy(x.row(i), in[1].row(origin))
	}
	substitute(k.Context, a, x, true, true)
	return [][]T{substitute(k.Context, a, x, false, false).data}, checkPivots(a)
}

func inverse[T scalar](k *op.Call, in []matrix[T]) ([][]T, error) {
	return solve(k, []matrix[T]{in[0], identity[T](in[0].rows, in[0].rows)})
}

func triangularSolve[T scalar](k *op.Call, in []matrix[T]) ([][]T, error) {
	a, lower := in[0], k.Bool("lower")
	if k.Bool("adjoint") {
		a, lower = a.adjoint(), !lower
	}
	return [][]T{substitute(k.Context, a, in[1], lower, false).data}, nil
}

func luShapes(_ *op.Node, in []tensor.Shape) ([]tensor.Shape, error) {
	return []tensor.Shape{in[0], in[0][:1]}, checkSquare(in[0])
}

func lu[T scalar](k *op.Call, in []matrix[T]) ([][]T, error) {
	origins, _ := factorLU(k.Context, in[0])
	return [][]T{in[0].data, dense.As[T](dense.Ints(tensor.Int64, origins))}, checkPivots(in[0])
}

func determinantShapes(n *op.Node, in []tensor.Shape) ([]tensor.Shape, error) {
	return slices.Repeat([]tensor.Shape{{}}, len(n.OutTypes)), checkSquare(in[0])
}

func logDeterminant[T scalar](k *op.Call, in []matrix[T]) ([][]T, error) {
	_, sign := factorLU(k.Context, in[0])
	logarithm := 0.0
	for _, pivot := range in[0].diagonal() {
		sign *= pivot / fromReal[T](abs(pivot))
		logarithm += math.Log(abs(pivot))
	}
	if math.IsNaN(logarithm) || math.IsInf(logarithm, 0) {
		sign = 0
	}
	return [][]T{{sign}, {fromReal[T](logarithm)}}, nil
}

func determinant[T scalar](k *op.Call, in []matrix[T]) ([][]T, error) {
	parts, err := logDeterminant(k, in)
	return [][]T{{parts[0][0] * fromReal[T](math.Exp(real(widen(parts[1][0]))))}}, err
}

// factorCholesky overwrites a with its lower factor, and reports whether it was positive definite.
func factorCholesky[T scalar](ctx context.Context, a matrix[T]) bool {
	for i := 0; i < a.rows && ctx.Err() == nil; i++ {
		row := a.row(i)
		for j := range i {
			row[j] = (row[j] - inner(row[:j], a.row(j))) / a.at(j, j)
		}
		rest := real(widen(row[i] - inner(row[:i], row)))
		if rest <= 0 {
			return false
		}
		row[i] = fromReal[T](math.Sqrt(rest))
	}
	a.lower()
	return true
}

func cholesky[T scalar](k *op.Call, in []matrix[T]) ([][]T, error) {
	if !factorCholesky(k.Context, in[0]) { // TensorFlow gives NaN here, not an error
		in[0].data = notNumbers[T](len(in[0].data))[0]
	}
	return [][]T{in[0].lower().data}, nil
}

func choleskyGradShapes(n *op.Node, in []tensor.Shape) ([]tensor.Shape, error) {
	shapes, err := solveShapes(n, in)
	return shapes, cmp.Or(err, checkSquare(in[1]))
}

// choleskyGrad is the symmetric part of L⁻ᵀ·Φ(Lᵀ·G)·L⁻¹, where Φ keeps the lower triangle and halves the diagonal.
func choleskyGrad(k *op.Call, in []matrix[float64]) ([][]float64, error) {
	upper := in[0].lower().adjoint()
	middle := upper.times(in[1].lower()).lower()
	for i := range middle.rows {
		middle.row(i)[i] /= 2
	}
	result := substitute(k.Context, upper, substitute(k.Context, upper, middle, false, false).adjoint(), false, false)
	addScaled(result.data, 1, result.adjoint().data)
	scale(result.data, 0.5)
	return [][]float64{result.data}, nil
}

func leastSquaresShapes(_ *op.Node, in []tensor.Shape) ([]tensor.Shape, error) {
	return []tensor.Shape{{in[0][1], in[1][1]}}, checkRows(in[0][0], in[1])
}

func leastSquares[T scalar](k *op.Call, in []matrix[T]) ([][]T, error) {
	if k.In[2].Rank() != 0 || k.In[2].Float64s()[0] < 0 {
		return nil, status.Invalidf("l2_regularizer must be a scalar that is not negative, got %v", k.In[2])
	}
	a, adjoint, b := in[0], in[0].adjoint(), in[1]
	var err error
	switch {
	case !k.Bool("fast"):
		b, err = minimumNorm(k, a, b)
	case a.rows >= a.cols:
		b, err = solveNormal(k, adjoint.times(a), adjoint.times(b))
	default:
		b, err = solveNormal(k, a.times(adjoint), b)
		b = adjoint.times(b)
	}
	return [][]T{b.data}, err
}

func solveNormal[T scalar](k *op.Call, gram, b matrix[T]) (matrix[T], error) {
	if !factorCholesky(k.Context, gram.shift(fromReal[T](k.In[2].Float64s()[0]))) {
		return b, status.Invalidf("the matrix is rank deficient or ill-conditioned").WithHint("set fast to false, or use a larger l2_regularizer")
	}
	return substitute(k.Context, gram.adjoint(), substitute(k.Context, gram, b, true, false), false, false), nil
}

// epsilon returns the rounding error of the node's element type.
func epsilon(k *op.Call) float64 {
	if k.InTypes[0].Real() == tensor.Float64 {
		return 0x1p-52
	}
	return 0x1p-23
}

// minimumNorm applies the pseudo-inverse.
func minimumNorm[T scalar](k *op.Call, a, b matrix[T]) (matrix[T], error) {
	f, err := factorSVD(k.Context, a, false)
	if err != nil {
		return b, err
	}
	projected := f.u.adjoint().times(b)
	for i, value := range f.values {
		if abs(value) <= abs(f.values[0])*epsilon(k)*float64(len(f.values)) {
			clear(projected.row(i))
		} else {
			scale(projected.row(i), 1/value)
		}
	}
	return f.v.times(projected), nil
}
