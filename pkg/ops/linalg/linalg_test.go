package linalg

import (
	"math/rand"
	"testing"

	"github.com/trestle-ml/trestle/pkg/ops/op"
)

// Factors are not unique, so beyond the small recorded cases they are checked by multiplying them out.

func noise[T scalar](random *rand.Rand, rows, cols int) matrix[T] {
	m := newMatrix[T](rows, cols)
	for i := range m.data {
		m.data[i] = narrow[T](complex(random.NormFloat64(), random.NormFloat64()))
	}
	return m
}

// eachMatrix visits matrices of full rank, of lower rank and of zeros.
func eachMatrix[T scalar](square bool, visit func(a matrix[T])) {
	random := rand.New(rand.NewSource(1))
	for range 60 {
		rows, cols := 1+random.Intn(20), 1+random.Intn(20)
		if square {
			cols = rows
		}
		rank := random.Intn(2 * rows)
		visit(noise[T](random, rows, rank).times(noise[T](random, rank, cols)))
	}
}

func wantClose[T scalar](t *testing.T, what string, got, want matrix[T]) {
	t.Helper()
	difference := got.clone()
	if addScaled(difference.data, -1, want.data); !(norm(difference.data) <= 1e-10*(1+norm(want.data))) {
		t.Fatalf("%s of %d×%d is off by %g", what, want.rows, want.cols, norm(difference.data))
	}
}

func wantOrthonormal[T scalar](t *testing.T, q matrix[T]) {
	t.Helper()
	wantClose(t, "an orthonormal basis", q.adjoint().times(q), identity[T](q.cols, q.cols))
}

func testOrthogonalFactors[T scalar](t *testing.T) {
	eachMatrix(false, func(a matrix[T]) {
		r := a.clone()
		q := factorQR(t.Context(), r, a.rows)
		wantOrthonormal(t, q)
		wantClose(t, "QR", q.times(r), a)
		f, err := factorSVD(t.Context(), a.clone(), a.rows%2 == 0)
		if err != nil {
			t.Fatal(err)
		}
		middle := newMatrix[T](f.u.cols, f.v.cols)
		for i, value := range f.values {
			middle.row(i)[i] = value
		}
		wantOrthonormal(t, f.u)
		wantOrthonormal(t, f.v)
		wantClose(t, "SVD", f.u.times(middle).times(f.v.adjoint()), a)
	})
}

func TestOrthogonalFactors(t *testing.T) {
	t.Run("real", testOrthogonalFactors[float64])
	t.Run("complex", testOrthogonalFactors[complex128])
}

func TestSchurForm(t *testing.T) {
	check := func(a matrix[complex128]) {
		triangle := a.clone()
		u, err := factorSchur(t.Context(), triangle)
		if err != nil {
			t.Fatal(err)
		}
		wantOrthonormal(t, u)
		wantClose(t, "the Schur form", u.times(triangle).times(u.adjoint()), a)
	}
	eachMatrix(true, check)
	check(identity[complex128](4, 4).columns([]int{1, 2, 3, 0})) // the usual shift makes no progress on a cycle
}

func TestExponentialUndoesLogarithm(t *testing.T) {
	a, k := noise[complex128](rand.New(rand.NewSource(1)), 9, 9), &op.Call{Context: t.Context()}
	logarithms, err := logarithm(k, []matrix[complex128]{a.clone()})
	if err != nil {
		t.Fatal(err)
	}
	back, _ := exponential(k, []matrix[complex128]{{9, 9, logarithms[0]}})
	wantClose(t, "exp(log(a))", matrix[complex128]{9, 9, back[0]}, a)
}
