package passes_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

func (c *tileCase) dense(x *hlo.Value, columns ...int) *hlo.Value {
	y := x.MatMul(c.operand(true, append([]int{x.Shape[x.Rank()-1]}, columns...)...))
	return y.Add(c.operand(true, columns...))
}

// layer returns a convolution with a square kernel that keeps the size of its input, and a bias.
func (c *tileCase) layer(x *hlo.Value, taps, groups, out int) *hlo.Value {
	padding := []int{taps / 2, taps / 2}
	kernel := c.operand(true, taps, taps, x.Shape[3]/groups, out)
	return x.Convolve(kernel, hlo.Window{Low: padding, High: padding}, groups, 1).Add(c.operand(true, out))
}

func relu(x *hlo.Value) *hlo.Value { return x.Max(x.Scalar(0)) }

// perCall names the instructions of a block that a warm call pays for, with "tile" for each tile fusion.
func perCall(m *hlo.Module) string {
	varies := map[*hlo.Value]bool{}
	for i, param := range m.Main.Params {
		varies[param] = !m.Steady[i]
	}
	var names []string
	for _, v := range m.Main.Values {
		varies[v] = slices.ContainsFunc(v.Operands, func(operand *hlo.Value) bool { return varies[operand] })
		switch {
		case !varies[v] || v.Op == hlo.Result || v.Op == hlo.Reshape:
		case v.Op == hlo.Fusion:
			names = append(names, v.Text)
		default:
			names = append(names, v.Op.String())
		}
	}
	return strings.Join(names, " ")
}

func TestTailsJoinTheirKernels(t *testing.T) {
	cases := []struct {
		name, want string
		build      func(c *tileCase) *hlo.Value
	}{
		{"bias and GELU", "tile", func(c *tileCase) *hlo.Value {
			y := c.dense(c.operand(false, 1, 9, 20), 40)
			return y.Mul(y.Scalar(0.5)).Mul(y.Mul(y.Scalar(-0.7)).Apply(hlo.Erfc))
		}},
		{"residual block with a projection", "tile tile tile tile", func(c *tileCase) *hlo.Value {
			x := c.operand(false, 1, 12, 12, 16)
			return relu(c.layer(x, 1, 1, 32).Add(c.layer(relu(c.layer(relu(c.layer(x, 1, 1, 16)), 3, 1, 16)), 1, 1, 32)))
		}},
		{"inverted residual block", "tile tile tile", func(c *tileCase) *hlo.Value {
			x := c.operand(false, 1, 7, 7, 8)
			return x.Add(c.layer(relu(c.layer(relu(c.layer(x, 1, 1, 48)), 3, 48, 48)), 1, 1, 8))
		}},
		{"heads moved to the front", "tile", func(c *tileCase) *hlo.Value {
			return c.dense(c.operand(false, 2, 10, 12), 64).Reshape(2, 10, 4, 16).Transpose(0, 2, 1, 3)
		}},
		{"attention scores, with the keys on the left", "transpose tile", func(c *tileCase) *hlo.Value {
			dims := hlo.DotDims{LeftBatch: []int{1}, RightBatch: []int{1}, LeftContract: []int{2}, RightContract: []int{2}}
			return c.operand(false, 20, 3, 8).DotGeneral(c.operand(false, 20, 3, 8), dims).Transpose(0, 2, 1)
		}},
		{"a scale for each image", "tile", func(c *tileCase) *hlo.Value {
			return c.layer(c.operand(false, 3, 5, 5, 8), 3, 8, 8).Mul(c.operand(false, 3, 1, 1, 8))
		}},
		{"a max pool of an image in a border", "tile", func(c *tileCase) *hlo.Value {
			x := c.operand(false, 1, 8, 8, 5)
			x = x.Pad(x.Scalar(0), []int{0, 1, 1, 0}, []int{0, 1, 1, 0}, nil)
			floor := x.Scalar(-9).BroadcastTo(x.Shape)
			return x.Gt(floor).Select(x, floor).ReduceWindow(hlo.Maximum, hlo.Window{Sizes: []int{1, 3, 3, 1}, Strides: []int{1, 2, 2, 1}})
		}},
		{"average pool", "tile", func(c *tileCase) *hlo.Value {
			sums := c.operand(false, 1, 8, 8, 5).ReduceWindow(hlo.Add, hlo.Window{Sizes: []int{1, 2, 2, 1}, Strides: []int{1, 2, 2, 1}})
			return sums.Mul(sums.Scalar(0.25))
		}},
		{"a result that is used twice is stored", "tile tile add", func(c *tileCase) *hlo.Value {
			y := c.dense(c.operand(false, 4, 8), 8)
			return c.dense(y, 1).Reshape(4).BroadcastInDim(y.Shape, 0).Add(y)
		}},
	}
	for _, test := range cases {
		t.Run(test.name, func(t *testing.T) {
			m, _ := checkTiles(t, 0, test.build)
			if got := strings.ReplaceAll(perCall(m), " broadcast_in_dim", ""); got != test.want {
				t.Errorf("a call runs %q, want %q", got, test.want)
			}
		})
	}
}

// These shapes are large enough to be cut into blocks, and into ranges for several threads.
func TestLargeTileKernelsAgreeWithTheEvaluator(t *testing.T) {
	cases := []struct {
		name, kernel string
		build        func(c *tileCase) *hlo.Value
	}{
		{"blocks of rows", "dot+tail", func(c *tileCase) *hlo.Value { return c.dense(c.operand(false, 263, 600), 77) }},
		{"slabs of the depth", "dot+tail", func(c *tileCase) *hlo.Value { return relu(c.dense(c.operand(false, 130, 2101), 70)) }},
		{"slabs of a window", "convolution+tail", func(c *tileCase) *hlo.Value { return c.layer(c.operand(false, 1, 4, 5, 180), 7, 1, 70) }},
		{"a shallow convolution, by lines", "convolution+tail", func(c *tileCase) *hlo.Value { return c.layer(c.operand(false, 5, 27, 37, 2), 5, 1, 20) }},
		{"chunks of the depth", "dot+tail", func(c *tileCase) *hlo.Value { return relu(c.dense(c.operand(false, 9, 1001), 250)) }},
		{"one row", "dot+tail", func(c *tileCase) *hlo.Value { return c.dense(c.operand(false, 1, 200), 1001) }},
		{"many small products", "dot", func(c *tileCase) *hlo.Value {
			return c.operand(false, 300, 7, 9).DotGeneral(c.operand(false, 300, 9, 11),
				hlo.DotDims{LeftBatch: []int{0}, RightBatch: []int{0}, LeftContract: []int{2}, RightContract: []int{1}})
		}},
		{"a transposed left operand", "dot", func(c *tileCase) *hlo.Value {
			return c.operand(false, 70, 65).DotGeneral(c.operand(false, 70, 50), hlo.DotDims{LeftContract: []int{0}, RightContract: []int{0}})
		}},
		{"the gradient of a wide filter", "convolution", func(c *tileCase) *hlo.Value {
			x, gradient := c.operand(false, 2, 40, 64), c.operand(false, 2, 40, 48)
			return x.Transpose(2, 1, 0).Convolve(gradient.Transpose(1, 0, 2), hlo.Window{Low: []int{1}, High: []int{1}}, 1, 1)
		}},
		{"a long sum", "dot", func(c *tileCase) *hlo.Value {
			dims := hlo.DotDims{LeftBatch: []int{2}, RightBatch: []int{0}, LeftContract: []int{1}, RightContract: []int{1}}
			return c.operand(false, 3, 17000, 2).DotGeneral(c.operand(true, 2, 17000, 5), dims)
		}},
		{"dilated patches", "winograd", func(c *tileCase) *hlo.Value {
			return c.convolve(hlo.Window{Sizes: []int{3, 3}, Dilations: []int{2, 3}, Low: []int{2, 3}, High: []int{2, 1}}, []int{15, 23}, 1, 48, 47)
		}},
		{"dilated patches, rounded up at the front", "winograd", func(c *tileCase) *hlo.Value {
			return c.convolve(hlo.Window{Sizes: []int{3, 3}, Dilations: []int{2, 3}, Low: []int{2, 3}, High: []int{2, 3}}, []int{15, 23}, 1, 48, 47)
		}},
		{"many groups", "convolution+tail", func(c *tileCase) *hlo.Value { return c.layer(c.operand(false, 1, 20, 20, 48), 3, 16, 64) }},
		{"blocks of patches", "winograd+tail", func(c *tileCase) *hlo.Value { return c.layer(c.operand(false, 3, 45, 39, 12), 3, 1, 9) }},
		{"one block of patches", "winograd+tail", func(c *tileCase) *hlo.Value { return c.layer(c.operand(false, 1, 14, 14, 70), 3, 1, 64) }},
		{"small patches", "winograd+tail", func(c *tileCase) *hlo.Value { return c.layer(c.operand(false, 1, 7, 7, 96), 3, 1, 80) }},
		{"long lines", "depthwise+tail", func(c *tileCase) *hlo.Value { return c.layer(c.operand(false, 1, 3, 700, 20), 7, 20, 20) }},
	}
	defer func(threads int) { tested.Threads = threads }(tested.Threads)
	for i, test := range cases {
		tested.Threads = []int{16, 2, 64}[i%3]
		t.Run(test.name, func(t *testing.T) {
			if _, kernels := checkTiles(t, 1, test.build); kernels[len(kernels)-1] != test.kernel {
				t.Errorf("ran %v, want %s", kernels, test.kernel)
			}
		})
	}
}

func TestWinogradWeightsStayWithinTheirRoom(t *testing.T) {
	c := &tileCase{Builder: hlo.NewBuilder()}
	x := c.operand(false, 1, 56, 56, 512)
	for range 20 {
		x = c.layer(x, 3, 1, 512)
	}
	m := c.module(t, x)
	apply(t, tested, m, "choose-tiles")
	raw, prepared := 20*3*3*512*512*4, 0
	for _, v := range m.Main.Values {
		if v.Op == hlo.Fusion && v.Types[0].Equal(x.Type) {
			prepared += v.Operands[1].Bytes()
		}
	}
	if prepared <= raw || prepared > raw*3/2+50<<20 {
		t.Errorf("%d bytes of weights became %d, want more, but within half as many again and 50 MB", raw, prepared)
	}
}

// Zeros at the end of a dilated image would have the guard compute its last patches twice.
func TestTheZerosThatRoundUpADilatedImageGoFirst(t *testing.T) {
	for _, rows := range []struct{ low, high, wantLow int }{{6, 6, 8}, {12, 0, 12}} {
		c := &tileCase{Builder: hlo.NewBuilder()}
		w := hlo.Window{Dilations: []int{3, 3}, Low: []int{rows.low, 6}, High: []int{rows.high, 6}}
		m := c.module(t, c.operand(false, 8, 22, 22, 64).Convolve(c.operand(true, 5, 5, 64, 64), w, 1, 1))
		apply(t, tested, m, "choose-tiles")
		pad := m.Main.Values[slices.IndexFunc(m.Main.Values, func(v *hlo.Value) bool { return v.Op == hlo.Pad })]
		if pad.Low[1] != rows.wantLow || pad.Shape[1] != 36 {
			t.Errorf("%+v gives %d rows of which %d come first, want 36 and %d", rows, pad.Shape[1], pad.Low[1], rows.wantLow)
		}
	}
}

// block returns a window with a convolution before it, after it or both, on images that are worth chaining.
func (c *tileCase) block() *hlo.Value {
	images, height, channels := c.oneOf(1, 2), c.oneOf(22, 40), c.oneOf(24, 43)
	before, after := !c.sometimes(), !c.sometimes()
	w, _ := c.window(2, 1)
	w.Dilations[0], w.Sizes = 1, c.numbers(2, 2, 4)
	shape := []int{images, height, 30000 / (images * height * channels), channels}
	if !before {
		w.Strides, after = nil, true
	} else {
		shape[3] = 3
	}
	x := c.operand(false, shape...)
	if before {
		x = relu(c.layer(x, c.oneOf(1, 5), 1, channels))
	}
	if c.sometimes() {
		x = x.ReduceWindow(hlo.Add, overImages(w))
	} else {
		x = relu(x.Convolve(c.operand(true, w.Sizes[0], w.Sizes[1], 1, channels), w, channels, 1))
	}
	if after {
		x = c.layer(x, 1, 1, c.oneOf(5, 16))
	}
	return x.Add(c.operand(false, x.Shape...))
}

func TestLinesOfTwoPixelsAreNotChained(t *testing.T) {
	_, kernels := checkTiles(t, 1, func(c *tileCase) *hlo.Value {
		return c.layer(relu(c.layer(c.operand(false, 1, 100, 2, 96), 1, 1, 96)), 3, 96, 96)
	})
	if want := []string{"convolution+tail", "depthwise+tail"}; !slices.Equal(kernels, want) {
		t.Errorf("ran %v, want %v", kernels, want)
	}
}

func TestChainsAgreeWithTheEvaluator(t *testing.T) {
	defer func(threads int) { tested.Threads = threads }(tested.Threads)
	for seed := range uint64(16) {
		// With many threads, the first stage runs by itself.
		tested.Threads = []int{2, 2, 16}[seed%3]
		if _, kernels := checkTiles(t, seed, (*tileCase).block); len(kernels) != 1 {
			t.Errorf("case %d ran %v, want one kernel", seed, kernels)
		}
	}
}

func TestVastPaddingIsNotCopied(t *testing.T) {
	c, far := &tileCase{Builder: hlo.NewBuilder()}, []int{1 << 20, 1 << 20}
	m := c.module(t, c.operand(false, 1, 4, 4, 2).Convolve(c.operand(true, 3, 3, 2, 8), hlo.Window{Dilations: far, Low: far, High: far}, 1, 1))
	if apply(t, tested, m, "choose-tiles"); perCall(m) != "convolution" {
		t.Errorf("a call runs %q, want the convolution as it was", perCall(m))
	}
}

func TestNarrowWindowsFillTheVectors(t *testing.T) {
	for name, test := range map[string]struct {
		want  []string
		build func(c *tileCase) *hlo.Value
	}{
		"a convolution to one channel": {[]string{"dot"}, func(c *tileCase) *hlo.Value { return c.layer(c.operand(false, 1, 9, 40, 96), 3, 1, 1) }},
		"more taps than channels":      {[]string{"convolution+tail"}, func(c *tileCase) *hlo.Value { return c.layer(c.operand(false, 1, 12, 12, 8), 9, 1, 1) }},
		"a sum over neighbouring channels": {nil, func(c *tileCase) *hlo.Value {
			return c.operand(false, 6, 40).ReduceWindow(hlo.Add, hlo.Window{Sizes: []int{1, 5}, Low: []int{0, 2}, High: []int{0, 2}})
		}},
	} {
		if _, kernels := checkTiles(t, 0, test.build); !slices.Equal(kernels, test.want) {
			t.Errorf("%s ran %v, want %v", name, kernels, test.want)
		}
	}
}
