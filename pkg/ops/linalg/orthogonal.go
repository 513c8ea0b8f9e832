package linalg

import (
	"context"

	"github.com/trestle-ml/trestle/pkg/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// factorQR overwrites a with R, and returns that many columns of Q.
func factorQR[T scalar](ctx context.Context, a matrix[T], columns int) matrix[T] {
	reflectors := make([]reflector[T], 0, min(a.rows, a.cols))
	for first := 0; first < cap(reflectors) && ctx.Err() == nil; first += band {
		end := min(first+band, cap(reflectors))
		for j := first; j < end; j++ {
			reflectors = append(reflectors, clearing(a, j, j))
			reflectors[j].applyLeft(a, j+1, end)
			a.row(j)[j] = fromReal[T](reflectors[j].kept)
		}
		applyTogether(ctx, reflectors[first:], a, end)
	}
	for i := range a.rows {
		clear(a.row(i)[:min(i, a.cols)])
	}
	return undo(ctx, reflectors, identity[T](a.rows, columns), true)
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
	f, err := factorSVD(k.Context, in[0], !omitted(k.Node, 1), k.Bool("full_matrices"))
	return [][]T{f.values, f.u.data, f.v.data}, err
}

func errNotConverged() error { return status.Invalidf("the decomposition did not converge") }

// factorSVD uses up a.
func factorSVD[T scalar](ctx context.Context, a matrix[T], withVectors, full bool) (singular[T], error) {
	if a.rows < a.cols {
		f, err := factorSVD(ctx, a.adjoint(), withVectors, full)
		return singular[T]{f.values, f.v, f.u}, err
	}
	size := 0
	if withVectors {
		size = basisSize(full, a.rows, a.cols)
	}
	switch {
	case a.cols == 0:
		return singular[T]{u: identity[T](a.rows, size)}, nil
	case !a.finite():
		parts := notNumbers[T](a.cols, a.rows*size, a.cols*a.cols)
		return singular[T]{parts[0], matrix[T]{a.rows, size, parts[1]}, matrix[T]{a.cols, a.cols, parts[2]}}, nil
	default:
		return factorTall(ctx, a, size)
	}
}
