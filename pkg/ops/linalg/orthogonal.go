package linalg

import (
	"context"
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/trestle-ml/trestle/pkg/device/cpu/routine"
	"github.com/trestle-ml/trestle/pkg/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// reflector is I - tau·v·vᴴ, acting on the coordinates from start on.
type reflector[T scalar] struct {
	start int
	v     []T
	tau   T
}

// clearing returns the reflector that clears a column below row start. Its signs are LAPACK's, and so TensorFlow's.
func clearing[T scalar](a matrix[T], start, column int) reflector[T] {
	r := reflector[T]{start: start, v: make([]T, a.rows-start)}
	for i := range r.v {
		r.v[i] = a.at(start+i, column)
	}
	head := r.v[0]
	if norm(r.v[1:]) != 0 || imag(widen(head)) != 0 {
		beta := fromReal[T](norm(r.v))
		if real(widen(head)) >= 0 {
			beta = -beta
		}
		scale(r.v, 1/(head-beta))
		r.tau = conj((beta - head) / beta)
	}
	r.v[0] = 1
	return r
}

func (r reflector[T]) adjoint() reflector[T] { return reflector[T]{r.start, r.v, conj(r.tau)} }

// applyLeft multiplies a from the left, where its columns before first are known not to change.
func (r reflector[T]) applyLeft(a matrix[T], first int) {
	sums, part := matrix[T]{1, a.cols - first, make([]T, a.cols-first)}, a.from(r.start, first)
	routine.AddSpacedRows(sums.data, part.Data, a.cols, matrix[T]{len(r.v), 1, r.v}.adjoint().data)
	scale(sums.data, -r.tau)
	routine.AddProduct(part, routine.Matrix[T]{Data: r.v, Stride: 1}, sums.from(0, 0), len(r.v), sums.cols, 1)
}

// applyRight multiplies a from the right.
func (r reflector[T]) applyRight(a matrix[T]) {
	conjugates := matrix[T]{1, len(r.v), r.v}.adjoint().data
	for i := range a.rows {
		row := a.row(i)[r.start:]
		addScaled(row, -r.tau*inner(row, conjugates), conjugates)
	}
}

// factorQR overwrites a with R, and returns that many columns of Q.
func factorQR[T scalar](ctx context.Context, a matrix[T], columns int) matrix[T] {
	var reflectors []reflector[T]
	for j := 0; j < min(a.rows, a.cols) && ctx.Err() == nil; j++ {
		reflectors = append(reflectors, clearing(a, j, j))
		reflectors[j].applyLeft(a, j)
	}
	for i := range a.rows {
		clear(a.row(i)[:min(i, a.cols)])
	}
	q := identity[T](a.rows, columns)
	for j := len(reflectors) - 1; j >= 0 && ctx.Err() == nil; j-- {
		reflectors[j].adjoint().applyLeft(q, j)
	}
	return q
}

// basisSize returns how many columns the orthogonal factor along one side has.
func basisSize(full bool, side, other int) int {
	if full {
		return side
	}
	return min(side, other)
}

func qrShapes(n *op.Node, in []tensor.Shape) ([]tensor.Shape, error) {
	size := basisSize(n.Bool("full_matrices"), in[0][0], in[0][1])
	return []tensor.Shape{{in[0][0], size}, {size, in[0][1]}}, nil
}

func qr[T scalar](k *op.Call, in []matrix[T]) ([][]T, error) {
	q := factorQR(k.Context, in[0], basisSize(k.Bool("full_matrices"), in[0].rows, in[0].cols))
	return [][]T{q.data, in[0].data}, nil
}

func svdShapes(n *op.Node, in []tensor.Shape) ([]tensor.Shape, error) {
	rows, cols, full := in[0][0], in[0][1], n.Bool("full_matrices")
	return []tensor.Shape{{min(rows, cols)}, {rows, basisSize(full, rows, cols)}, {cols, basisSize(full, cols, rows)}}, nil
}

// singular is a matrix as u·diag(values)·vᴴ, with the largest value first.
type singular[T scalar] struct {
	values []T
	u, v   matrix[T]
}

func svd[T scalar](k *op.Call, in []matrix[T]) ([][]T, error) {
	f, err := factorSVD(k.Context, in[0], k.Bool("full_matrices") && !omitted(k.Node, 1))
	return [][]T{f.values, f.u.data, f.v.data}, err
}

func errNotConverged() error { return status.Invalidf("the decomposition did not converge") }

func factorSVD[T scalar](ctx context.Context, a matrix[T], full bool) (singular[T], error) {
	f := singular[T]{u: identity[T](a.rows, basisSize(full, a.rows, a.cols)), v: identity[T](a.cols, basisSize(full, a.cols, a.rows))}
	switch reals, isReal := any(a.data).([]float64); {
	case len(a.data) == 0:
	case !a.finite():
		parts := notNumbers[T](min(a.rows, a.cols), len(f.u.data), len(f.v.data))
		f.values, f.u.data, f.v.data = parts[0], parts[1], parts[2]
	case isReal:
		var factors mat.SVD
		if !factors.Factorize(mat.NewDense(a.rows, a.cols, reals), map[bool]mat.SVDKind{true: mat.SVDFull, false: mat.SVDThin}[full]) {
			return f, errNotConverged()
		}
		f.values = any(factors.Values(nil)).([]T)
		factors.UTo(mat.NewDense(f.u.rows, f.u.cols, any(f.u.data).([]float64)))
		factors.VTo(mat.NewDense(f.v.rows, f.v.cols, any(f.v.data).([]float64)))
	case a.rows >= a.cols:
		f = jacobiSVD(ctx, a, f.u.cols)
	default:
		f = jacobiSVD(ctx, a.adjoint(), f.v.cols)
		f.u, f.v = f.v, f.u
	}
	return f, nil
}

// rotate replaces x and y with c·x + s·y and c·y - conj(s)·x.
func rotate[T scalar](x, y []T, c, s T) {
	back := conj(s)
	for i := range x {
		x[i], y[i] = c*x[i]+s*y[i], c*y[i]-back*x[i]
	}
}

// jacobiSVD rotates pairs of columns of a tall matrix until all are orthogonal. A QR step then
// separates their lengths from their directions, and completes the basis to the size wanted.
func jacobiSVD[T scalar](ctx context.Context, a matrix[T], size int) singular[T] {
	const maxSweeps, tolerance = 60, 1e-15
	columns, turns := a.adjoint(), identity[T](a.cols, a.cols)
	for sweep, settled := 0, false; sweep < maxSweeps && !settled; sweep++ {
		settled = true
		for i := 0; i < a.cols && ctx.Err() == nil; i++ {
			for j := i + 1; j < a.cols; j++ {
				first, second, overlap := norm(columns.row(i)), norm(columns.row(j)), inner(columns.row(i), columns.row(j))
				if abs(overlap) > tolerance*first*second {
					sin, cos := math.Sincos(math.Atan(2*abs(overlap)/(first*first-second*second)) / 2)
					c, s := fromReal[T](cos), overlap*fromReal[T](sin/abs(overlap))
					rotate(columns.row(i), columns.row(j), c, s)
					rotate(turns.row(i), turns.row(j), c, s)
					settled = false
				}
			}
		}
	}
	order := ranked(slices.Collect(slices.Chunk(columns.data, columns.cols)), func(column []T) float64 { return -norm(column) })
	scaled := columns.adjoint().columns(order)
	f := singular[T]{u: factorQR(ctx, scaled, size), values: scaled.diagonal(), v: turns.adjoint().columns(order)}
	for j, value := range f.values {
		f.values[j] = fromReal[T](abs(value))
		for i := 0; i < f.u.rows && real(widen(value)) < 0; i++ {
			f.u.row(i)[j] *= -1
		}
	}
	return f
}
