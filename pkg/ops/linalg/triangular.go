package linalg

import (
	"context"
	"math"

	"github.com/trestle-ml/trestle/internal/basics"
	"github.com/trestle-ml/trestle/pkg/device/cpu/routine"
	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/ops/internal/parallel"
)

// band is how many rows are finished together. What the rows before them contribute is then one product.
const band = 12

// substitute overwrites b with the solution of a·x = b, reading one triangle of a.
// With unit set, the diagonal counts as ones.
func substitute[T scalar](ctx context.Context, a, b matrix[T], lower, unit bool) matrix[T] {
	const strip = 64 // columns, which threads share
	err := parallel.Each(ctx, basics.CeilDiv(b.cols, strip), a.rows*a.rows*strip/16, func(start, end int) {
		substituteColumns(ctx, a, b.from(0, start*strip), min(end*strip, b.cols)-start*strip, lower, unit)
	})
	if err != nil && ctx.Err() == nil {
		panic(err) // it was one on another thread, and callers look only at the context
	}
	return b
}

func substituteColumns[T scalar](ctx context.Context, a matrix[T], b routine.Matrix[T], columns int, lower, unit bool) {
	spare := make([]T, min(band, a.rows)*a.rows)
	for done := 0; done < a.rows && columns > 0 && ctx.Err() == nil; done += band {
		rows := min(band, a.rows-done)
		first, solved := done, 0
		if !lower {
			first, solved = a.rows-done-rows, a.rows-done
		}
		if done > 0 {
			routine.AddProduct(b.From(first, 0), a.negated(spare, first, solved, rows, done).from(0, 0), b.From(solved, 0), rows, columns, done)
		}
		weights := a.negated(spare, first, first, rows, rows)
		for step := range rows {
			i, start := step, 0
			if !lower {
				i, start = rows-1-step, rows-step
			}
			row := b.From(first+i, 0).Data[:columns]
			if step > 0 {
				routine.AddSpacedRows(row, b.From(first+start, 0).Data, b.Stride, weights.row(i)[start:][:step])
			}
			if !unit {
				scale(row, -1/weights.at(i, i))
			}
		}
	}
}

// factorLU overwrites a with its factors. It returns where each row came from, and the sign of that permutation.
func factorLU[T scalar](ctx context.Context, a matrix[T]) (origins []int, sign T) {
	origins, sign = hlo.Axes(a.rows), 1
	spare := make([]T, min(band, a.rows)*a.rows)
	for first := 0; first < a.rows && ctx.Err() == nil; first += band {
		end := min(first+band, a.rows)
		for j := first; j < end; j++ {
			if pivot := eliminate(a, j, end); pivot != j {
				origins[j], origins[pivot], sign = origins[pivot], origins[j], -sign
			}
		}
		if rest := a.rows - end; rest > 0 {
			for i := first + 1; i < end; i++ {
				routine.AddSpacedRows(a.row(i)[end:], a.from(first, end).Data, a.cols, a.negated(spare, i, first, 1, i-first).data)
			}
			routine.AddProduct(a.from(end, end), a.negated(spare, end, first, rest, band).from(0, 0), a.from(first, end), rest, rest, band)
		}
	}
	return origins, sign
}

// eliminate brings the largest entry left in column j to the diagonal, and returns the row that it was in. It leaves
// the multipliers below it, and updates the columns before end.
func eliminate[T scalar](a matrix[T], j, end int) (pivot int) {
	pivot, largest := j, abs(a.at(j, j))
	for i := j + 1; i < a.rows; i++ {
		if size := abs(a.data[i*a.cols+j]); size > largest {
			pivot, largest = i, size
		}
	}
	a.swapRows(j, pivot)
	top := a.row(j)[j:end]
	for i := j + 1; i < a.rows && largest != 0; i++ {
		row := a.data[i*a.cols+j:][:len(top)]
		by := row[0] / top[0]
		row[0] = by
		for c := 1; c < len(top); c++ {
			row[c] -= by * top[c]
		}
	}
	return pivot
}

// factorCholesky overwrites a with its lower factor, and reports whether it was positive definite.
// It works on the rows of the adjoint, which are that factor's columns.
func factorCholesky[T scalar](ctx context.Context, a matrix[T]) bool {
	upper, spare := a.adjoint(), make([]T, min(band, a.rows)*a.rows)
	for first := 0; first < a.rows && ctx.Err() == nil; first += band {
		rows := min(band, a.rows-first)
		routine.AddProduct(upper.from(first, first), a.negated(spare, first, 0, rows, first).from(0, 0), upper.from(0, first), rows, a.rows-first, first)
		for i := first; i < first+rows; i++ {
			row := upper.row(i)[i:]
			routine.AddSpacedRows(row, upper.from(first, i).Data, a.cols, a.negated(spare, i, first, 1, i-first).data)
			rest := real(widen(row[0]))
			if rest <= 0 {
				return false
			}
			root := math.Sqrt(rest)
			scale(row, fromReal[T](1/root))
			row[0] = fromReal[T](root)
			for j, value := range row {
				a.data[(i+j)*a.cols+i] = conj(value)
			}
		}
	}
	a.lower()
	return true
}
