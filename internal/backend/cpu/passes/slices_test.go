package passes_test

import (
	"slices"
	"testing"

	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// everyOther drops every second index along some axes.
func everyOther(x *hlo.Value, axes ...int) *hlo.Value {
	strides := hlo.Repeat(1, x.Rank())
	for _, axis := range axes {
		strides[axis] = 2
	}
	return x.Slice(make([]int, x.Rank()), x.Shape, strides)
}

// sameSized is a convolution that keeps the shape of x.
func (f formula) sameSized(x *hlo.Value, taps, dilation int) *hlo.Value {
	rank, channels := x.Rank()-2, x.Shape[x.Rank()-1]
	margin := hlo.Repeat(taps/2*dilation, rank)
	kernel := f.input(append(hlo.Repeat(taps, rank), channels, channels)...)
	return x.Convolve(kernel, hlo.Window{Low: margin, High: margin, Dilations: hlo.Repeat(dilation, rank)}, 1, 1)
}

var slicedProducts = []struct {
	name string
	// weights is set if the parameters after the first are steady.
	weights bool
	// made has the shape of each product or pool after hoist-slices.
	made  []tensor.Shape
	build func(f formula) *hlo.Value
}{
	{"most columns of one row", false, []tensor.Shape{{1, 2048}}, func(f formula) *hlo.Value {
		return f.input(1, 1024).MatMul(f.input(1024, 2048)).SliceAxis(1, 0, 1290)
	}},
	{"the same behind a reshape", false, []tensor.Shape{{1, 2048}}, func(f formula) *hlo.Value {
		return f.input(1, 1024).MatMul(f.input(32, 32, 2048).Reshape(1024, 2048)).SliceAxis(1, 0, 1290)
	}},
	{"a few columns of one row", false, []tensor.Shape{{1, 128}}, func(f formula) *hlo.Value {
		return f.input(1, 1024).MatMul(f.input(1024, 2048)).SliceAxis(1, 0, 128)
	}},
	{"most columns of many rows", false, []tensor.Shape{{256, 1290}}, func(f formula) *hlo.Value {
		return f.input(256, 1024).MatMul(f.input(1024, 2048)).SliceAxis(1, 0, 1290)
	}},
	{"most rows of one column, which lie in one run", false, []tensor.Shape{{1290, 1}}, func(f formula) *hlo.Value {
		return f.input(2048, 1024).MatMul(f.input(1024, 1)).SliceAxis(0, 0, 1290)
	}},
	{"most columns of one row, which spares an earlier product", false, []tensor.Shape{{256, 1290}, {1, 1290}}, func(f formula) *hlo.Value {
		return f.input(1, 256).MatMul(f.input(256, 256).MatMul(f.input(256, 2048))).SliceAxis(1, 0, 1290)
	}},
	{"most channels of a pool", false, []tensor.Shape{{1, 56, 56, 96}}, func(f formula) *hlo.Value {
		halves := []int{1, 2, 2, 1}
		return f.input(1, 112, 112, 96).ReduceWindow(hlo.Maximum, hlo.Window{Sizes: halves, Strides: halves}).SliceAxis(3, 0, 64)
	}},
	{"every other line of a 3x3 convolution", true, []tensor.Shape{{1, 56, 56, 128}}, func(f formula) *hlo.Value {
		return everyOther(f.sameSized(f.input(1, 56, 56, 128), 3, 1), 1)
	}},
	{"the same with a dilation", true, []tensor.Shape{{1, 56, 56, 128}}, func(f formula) *hlo.Value {
		return everyOther(f.sameSized(f.input(1, 56, 56, 128), 3, 2), 1)
	}},
	{"the same over volumes", true, []tensor.Shape{{1, 8, 28, 28, 64}}, func(f formula) *hlo.Value {
		return everyOther(f.sameSized(f.input(1, 8, 28, 28, 64), 3, 1), 2)
	}},
	{"the same with a 1x1 convolution between", true, []tensor.Shape{{1, 56, 56, 128}, {1, 28, 56, 128}}, func(f formula) *hlo.Value {
		return everyOther(f.sameSized(f.sameSized(f.input(1, 56, 56, 128), 3, 1), 1, 1), 1)
	}},
	{"every other step of a sequence", true, []tensor.Shape{{1, 2048, 256}}, func(f formula) *hlo.Value {
		return everyOther(f.sameSized(f.input(1, 2048, 256), 5, 1), 1)
	}},
	{"every other line of a 9x9 convolution", true, []tensor.Shape{{1, 28, 56, 32}}, func(f formula) *hlo.Value {
		return everyOther(f.sameSized(f.input(1, 56, 56, 32), 9, 1), 1)
	}},
	{"every other line of a 5x5 convolution", true, []tensor.Shape{{1, 56, 56, 64}}, func(f formula) *hlo.Value {
		return everyOther(f.sameSized(f.input(1, 56, 56, 64), 5, 1), 1)
	}},
	{"half the lines of a 3x3 convolution", true, []tensor.Shape{{1, 28, 56, 128}}, func(f formula) *hlo.Value {
		return f.sameSized(f.input(1, 56, 56, 128), 3, 1).SliceAxis(1, 0, 28)
	}},
	{"a quarter of the pixels of a 3x3 convolution", true, []tensor.Shape{{1, 28, 28, 128}}, func(f formula) *hlo.Value {
		return everyOther(f.sameSized(f.input(1, 56, 56, 128), 3, 1), 1, 2)
	}},
}

func slicedModule(t testing.TB, build func(formula) *hlo.Value, weights bool) *hlo.Module {
	f := formula{hlo.NewBuilder()}
	m, err := f.Finish(build(f))
	if err != nil {
		t.Fatal(err)
	}
	for i := range m.Steady {
		m.Steady[i] = weights && i > 0
	}
	return m
}

func TestSlicesAreHoistedOnlyWhereThatPays(t *testing.T) {
	for _, c := range slicedProducts {
		m := slicedModule(t, c.build, c.weights)
		apply(t, tested, m, "hoist-slices")
		var made []tensor.Shape
		m.Main.Walk(func(v *hlo.Value) {
			if v.IsProduct() || v.Window != nil {
				made = append(made, v.Shape)
			}
		})
		if !slices.EqualFunc(made, c.made, tensor.Shape.Equal) {
			t.Errorf("%s: got %v, want %v", c.name, made, c.made)
		}
	}
}
