package index_test

import (
	"math/rand"
	"slices"
	"testing"

	"github.com/trestle-ml/trestle/internal/testing/optest"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

func TestWhereListsCoordinatesInOrderAcrossThreads(t *testing.T) {
	random := rand.New(rand.NewSource(1))
	for _, shape := range []tensor.Shape{{70001}, {7, 10007}, {301, 77, 3}} {
		marks, want := tensor.New(tensor.Bool, shape), []int64{}
		for at := range shape.Size() {
			if at/20000 == 1 || random.Intn(3) > 0 {
				continue
			}
			tensor.Data[bool](marks)[at] = true
			for axis, stride := range shape.Strides() {
				want = append(want, int64(at/stride%shape[axis]))
			}
		}
		if got := optest.Named("Where").Run(t, marks).Int64s(); !slices.Equal(got, want) {
			t.Errorf("the coordinates in shape %v are wrong", shape)
		}
	}
}

func TestUniqueNumbersManyValuesInOrder(t *testing.T) {
	random, numbers := rand.New(rand.NewSource(1)), map[int64]int{}
	values, want := make([]int64, 150000), make([]int, 150000) // more differ than the first table holds
	for i := range values {
		values[i] = random.Int63n(100000) << 40
		if _, seen := numbers[values[i]]; !seen {
			numbers[values[i]] = len(numbers)
		}
		want[i] = numbers[values[i]]
	}
	outputs, err := optest.Named("Unique").Try(t, tensor.Vector(values...))
	if err != nil || !slices.Equal(outputs[1].Ints(), want) || outputs[0].Len() != len(numbers) {
		t.Errorf("got %v and error %v, want %d values", outputs, err, len(numbers))
	}
}
