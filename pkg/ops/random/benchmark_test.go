package random

import (
	"testing"

	"github.com/trestle-ml/trestle/pkg/tensor"
)

func BenchmarkUniform(b *testing.B) {
	for b.Loop() {
		uniform(philox{}, tensor.Float32, tensor.Shape{1 << 16})
	}
}

func BenchmarkNormal(b *testing.B) {
	for b.Loop() {
		normal(philox{}, tensor.Float32, tensor.Shape{1 << 16})
	}
}
