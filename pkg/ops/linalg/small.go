package linalg

import "math"

// smallSide is the most rows for which plain loops are done before bands and routines have been set up.
// Models of geometry and of filters have thousands of such matrices.
const smallSide = 12

// factorSmallLU is factorLU, and applies its swaps to origins.
func factorSmallLU[T scalar](a matrix[T], origins []int) (sign T) {
	var spare [smallSide]T
	sign = 1
	for j := range a.rows {
		column := spare[:a.rows-j]
		for i := range column {
			column[i] = a.data[(j+i)*a.cols+j]
		}
		if pivot := j + placeOfLargest(column); pivot != j {
			a.swapRows(j, pivot)
			origins[j], origins[pivot], sign = origins[pivot], origins[j], -sign
		}
		for i, top := j+1, a.row(j)[j:]; i < a.rows && top[0] != 0; i++ {
			row := a.row(i)[j:]
			row[0] /= top[0]
			subtractScaled(row[1:], row[0], top[1:])
		}
	}
	return sign
}

func subtractScaled[T scalar](y []T, by T, x []T) {
	for i, value := range x[:len(y)] {
		y[i] -= by * value
	}
}

// substituteSmall is substitute.
func substituteSmall[T scalar](a, b matrix[T], lower, unit bool) {
	for step := range a.rows {
		i, solved := step, 0
		if !lower {
			i, solved = a.rows-1-step, a.rows-step
		}
		row := b.row(i)
		for j := solved; j < solved+step; j++ {
			subtractScaled(row, a.at(i, j), b.row(j))
		}
		for c, by := 0, 1/a.at(i, i); c < len(row) && !unit; c++ {
			row[c] *= by
		}
	}
}

// factorSmallCholesky is factorCholesky.
func factorSmallCholesky[T scalar](a matrix[T]) bool {
	for j := range a.rows {
		for c := range j {
			for i, by := j, conj(a.at(j, c)); i < a.rows; i++ {
				a.data[i*a.cols+j] -= by * a.data[i*a.cols+c]
			}
		}
		rest := real(widen(a.at(j, j)))
		if rest <= 0 {
			return false
		}
		root := fromReal[T](math.Sqrt(rest))
		for i := j + 1; i < a.rows; i++ {
			a.data[i*a.cols+j] /= root
		}
		a.row(j)[j] = root
	}
	a.lower()
	return true
}
