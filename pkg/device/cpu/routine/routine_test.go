package routine

import (
	"math"
	"math/rand"
	"slices"
	"testing"

	"github.com/trestle-ml/trestle/pkg/hlo"
)

func wholeNumbers[T Float](random *rand.Rand, count int) []T {
	values := make([]T, count)
	for i := range values {
		values[i] = T(random.Intn(19) - 9)
	}
	return values
}

func testRows[T Float](t *testing.T) {
	random := rand.New(rand.NewSource(1))
	for _, width := range append(hlo.Axes(140), 9001) {
		terms, stride := random.Intn(40), width+random.Intn(3)
		table, weights, starts := wholeNumbers[T](random, terms*stride), wholeNumbers[T](random, terms), make([]int, terms)
		// The element after the sum must stay as it is.
		listed := wholeNumbers[T](random, width+1)
		spaced, want := slices.Clone(listed), slices.Clone(listed)
		for i := range starts {
			starts[i] = i * stride
			addScaled(want[:width], table[i*stride:], weights[i])
		}
		AddSpacedRows(spaced[:width], table, stride, weights)
		slices.Reverse(starts)
		slices.Reverse(weights)
		AddRows(listed[:width], table, starts, weights)
		if !slices.Equal(listed, want) || !slices.Equal(spaced, want) {
			t.Errorf("a sum of %d rows of %d is wrong", terms, width)
		}
	}
}

func TestRowsOfEveryWidthAreAdded(t *testing.T) {
	t.Run("float32", testRows[float32])
	t.Run("float64", testRows[float64])
}

func TestARowOutsideTheTableIsNotRead(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("there was no panic")
		}
	}()
	AddRows(make([]float32, 64), make([]float32, 100), []int{0, 37}, []float32{1, 1})
}

func testFunctions[T Float](t *testing.T, tolerance float64) {
	for _, f := range []*Function{Exp, Log, Sin, Cos} {
		for count := range 40 {
			values := make([]T, count+1)
			for i := range values {
				values[i] = T(i+1) / 8
			}
			Apply(f, values[:count])
			for i, got := range values {
				want := float64(i+1) / 8
				if i < count {
					want = f.plain(want)
				}
				if math.Abs(float64(got)-want) > tolerance*math.Abs(want) {
					t.Fatalf("element %d of %d is %v, want %v", i, count, got, want)
				}
			}
		}
	}
}

func TestFunctionsReachEveryElementAndNoMore(t *testing.T) {
	testFunctions[float32](t, 1e-6)
	testFunctions[float64](t, 1e-14)
}
