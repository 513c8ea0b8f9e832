package passes_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/trestle-ml/trestle/internal/backend/cpu/tile"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/testing/kerneltest"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// tileCase builds a random module.
type tileCase struct {
	*hlo.Builder
	*rand.Rand
	steady []bool
	// spoil, if set, changes the random arguments.
	spoil func(args []*tensor.Tensor)
	// narrow, if set, makes each operand from narrower elements.
	narrow func(steady bool, shape []int) *hlo.Value
	// operands has those made so far, and again those to give out once more, as a region can make none.
	operands, again []*hlo.Value
}

func (c *tileCase) operand(steady bool, shape ...int) (v *hlo.Value) {
	if len(c.again) > 0 {
		v, c.again = c.again[0], c.again[1:]
	} else if c.narrow != nil {
		v = c.narrow(steady, shape)
	} else {
		v = c.stored(tensor.Float32, steady, shape...)
	}
	c.operands = append(c.operands, v)
	return v
}

func (c *tileCase) stored(dtype tensor.DType, steady bool, shape ...int) *hlo.Value {
	c.steady = append(c.steady, steady)
	return c.Parameter(hlo.Type{DType: dtype, Shape: shape})
}

// module finishes the case, with the operands that it made steady marked so.
func (c *tileCase) module(t testing.TB, results ...*hlo.Value) *hlo.Module {
	t.Helper()
	m, err := c.Finish(results...)
	if err != nil {
		t.Fatal(err)
	}
	m.Steady = c.steady
	return m
}

func (c *tileCase) sometimes() bool { return c.IntN(3) == 0 }

func (c *tileCase) oneOf(choices ...int) int { return choices[c.IntN(len(choices))] }

func (c *tileCase) numbers(count, low, high int) []int {
	numbers := make([]int, count)
	for i := range numbers {
		numbers[i] = low + c.IntN(high-low+1)
	}
	return numbers
}

// tail adds a few of the steps that kernels finish in registers.
func (c *tileCase) tail(v *hlo.Value) *hlo.Value {
	for range c.IntN(5) {
		switch c.IntN(6) {
		case 0:
			v = v.Max(v.Scalar(0))
		case 1:
			v = v.Mul(v.Apply(hlo.Logistic))
		case 2:
			v = v.Transpose(c.Perm(v.Rank())...)
		case 3:
			v = v.Reshape(append(v.Shape[v.Rank()/2:].Clone(), v.Shape[:v.Rank()/2].Size())...)
		default:
			dims := slices.DeleteFunc(hlo.Axes(v.Rank()), func(int) bool { return c.sometimes() })
			v = v.Add(c.operand(false, hlo.Pick(v.Shape, dims)...).BroadcastInDim(v.Shape, dims...))
		}
	}
	return v
}

// shuffled returns an operand with the given groups of dimensions in random places, and those places.
func (c *tileCase) shuffled(steady bool, batch, contract, free []int) (v *hlo.Value, batchDims, contractDims []int) {
	sizes := slices.Concat(batch, free, contract)
	places, shape := hlo.Axes(len(sizes)), make([]int, len(sizes))
	if c.sometimes() {
		places = c.Perm(len(sizes))
	}
	for i, place := range places {
		shape[place] = sizes[i]
	}
	return c.operand(steady, shape...), places[:len(batch)], places[len(batch)+len(free):]
}

func (c *tileCase) dot() *hlo.Value {
	group := func(sizes ...int) []int {
		if c.sometimes() {
			return c.numbers(c.IntN(3), 1, 6)
		}
		return []int{c.oneOf(sizes...)}
	}
	batch, contract := c.numbers(c.oneOf(0, 0, 1, 2), 1, 3), group(1, 3, 11, 12, 18, 33, 130)
	var dims hlo.DotDims
	var left, right *hlo.Value
	left, dims.LeftBatch, dims.LeftContract = c.shuffled(c.IntN(8) == 0, batch, contract, group(1, 2, 3, 4, 7, 13, 26, 65))
	right, dims.RightBatch, dims.RightContract = c.shuffled(c.IntN(2) == 0, batch, contract, group(1, 3, 8, 13, 16, 24, 37, 70, 150))
	return left.DotGeneral(right, dims)
}

// window returns a window and a shape that it fits in.
func (c *tileCase) window(rank, longest int) (hlo.Window, []int) {
	w := hlo.Window{Sizes: c.numbers(rank, 1, c.oneOf(3, 3, 7-2*rank+3)), Low: make([]int, rank), High: make([]int, rank), Dilations: hlo.Repeat(1, rank)}
	if c.sometimes() {
		w.Strides = c.numbers(rank, 1, 3)
	}
	if c.sometimes() {
		w.Dilations = c.numbers(rank, 1, 3)
	}
	if !c.sometimes() {
		w.Low, w.High = c.numbers(rank, -1, 3), c.numbers(rank, -1, 3)
	}
	shape := c.numbers(rank, 1, longest)
	for i := range shape {
		shape[i] += max(0, (w.Sizes[i]-1)*w.Dilations[i]-w.Low[i]-w.High[i])
	}
	return w, shape
}

func (c *tileCase) convolve(w hlo.Window, spatial []int, groups, in, out int) *hlo.Value {
	x := c.operand(false, slices.Concat([]int{c.oneOf(1, 1, 2)}, spatial, []int{groups * in})...)
	return x.Convolve(c.operand(!c.sometimes(), slices.Concat(w.Sizes, []int{in, groups * out})...), w, groups, 1)
}

func (c *tileCase) convolution() *hlo.Value {
	rank := c.oneOf(1, 2, 2, 3)
	w, spatial := c.window(rank, []int{30, 8, 3}[rank-1])
	return c.convolve(w, spatial, c.oneOf(1, 1, 1, 2, 3), c.oneOf(1, 3, 5, 13), c.oneOf(1, 3, 8, 16, 21, 35))
}

func (c *tileCase) narrowConvolution() *hlo.Value {
	rank := c.oneOf(1, 2)
	w, spatial := c.window(rank, 3)
	spatial[c.IntN(rank)] += 100
	return c.convolve(w, spatial, 1, c.oneOf(1, 5), c.oneOf(1, 2, 3, 4))
}

// fewChannels returns a convolution from many channels to too few for a vector.
func (c *tileCase) fewChannels() *hlo.Value {
	rank := c.oneOf(1, 2, 2, 3)
	w, spatial := c.window(rank, []int{40, 12, 4}[rank-1])
	return c.convolve(w, spatial, 1, c.oneOf(48, 67), c.oneOf(1, 1, 2, 3))
}

func (c *tileCase) transposedConvolution() *hlo.Value {
	rank := c.oneOf(1, 2)
	w, spatial := c.window(rank, 4)
	w.BaseDilations = c.numbers(rank, 2, 3)
	return c.convolve(w, spatial, c.oneOf(1, 1, 2), c.oneOf(1, 5), c.oneOf(1, 3, 16))
}

func (c *tileCase) depthwise() *hlo.Value {
	rank := c.oneOf(1, 2, 2, 3)
	w, spatial := c.window(rank, []int{50, 24, 4}[rank-1])
	return c.convolve(w, spatial, c.oneOf(2, 8, 13, 19), 1, c.oneOf(1, 1, 1, 2))
}

// longWindow returns a depthwise convolution, one with small groups, or a pooling, with too many taps to unroll.
func (c *tileCase) longWindow() *hlo.Value {
	w := hlo.Window{
		Sizes: []int{c.oneOf(1, 1, 2), c.oneOf(20, 33, 64, 87)}, Strides: []int{1, c.oneOf(1, 1, 2)}, Dilations: []int{1, c.oneOf(1, 1, 2)},
		Low: []int{0, c.oneOf(-2, 0, 16, 43, 100, 170)}, High: []int{0, c.oneOf(-2, 0, 16, 43, 64)},
	}
	spatial := []int{2, max(9, w.Sizes[1]*w.Dilations[1]-w.Low[1]-w.High[1]) + c.IntN(90)}
	if c.sometimes() {
		return c.operand(false, 2, spatial[0], spatial[1], 19).ReduceWindow([]hlo.Op{hlo.Add, hlo.Maximum}[c.IntN(2)], overImages(w))
	}
	group := c.oneOf(1, 1, 2)
	return c.convolve(w, spatial, c.oneOf(8, 19), group, group)
}

func (c *tileCase) threeByThree() *hlo.Value {
	w := hlo.Window{Sizes: []int{3, 3}, Low: c.numbers(2, -1, 2), High: c.numbers(2, -1, 2)}
	return c.convolve(w, c.numbers(2, 7, 16), 1, c.oneOf(16, 19), c.oneOf(16, 21))
}

// otherPatches returns a convolution of any size that suits Winograd's method.
func (c *tileCase) otherPatches() *hlo.Value {
	sizes := [][]int{{2, 2}, {2, 3}, {4, 4}, {5, 5}, {5, 3}, {1, 3}, {3, 1}, {1, 7}, {7, 1}}[c.IntN(9)]
	w := hlo.Window{Sizes: sizes}
	for _, taps := range sizes {
		w.Low, w.High = append(w.Low, c.IntN(taps+1)-1), append(w.High, c.IntN(taps+1)-1)
	}
	sums := c.convolve(w, c.numbers(2, 10, 16), 1, c.oneOf(32, 35), c.oneOf(32, 37))
	return sums.Mul(sums.Scalar(1.0 / 4)) // the tolerance is for results of about 1
}

// wholeStrides returns a convolution whose window is a whole number of strides.
func (c *tileCase) wholeStrides() *hlo.Value {
	w := hlo.Window{Strides: []int{c.oneOf(1, 2, 2, 3), c.oneOf(2, 2, 4)}, Low: c.numbers(2, -1, 2), High: c.numbers(2, -1, 2)}
	w.Sizes = []int{w.Strides[0] * c.oneOf(2, 3), w.Strides[1] * c.oneOf(2, 3)}
	sums := c.convolve(w, []int{w.Strides[0]*12 + c.IntN(4), w.Strides[1]*12 + c.IntN(4)}, 1, c.oneOf(8, 11), c.oneOf(64, 69))
	return sums.Mul(sums.Scalar(1.0 / 4))
}

// oneAxis returns a convolution whose window has taps along just one of its dimensions.
func (c *tileCase) oneAxis() *hlo.Value {
	rank := c.oneOf(1, 1, 2, 3)
	w := hlo.Window{Sizes: c.numbers(rank, 1, 1), Dilations: c.numbers(rank, 1, 3), Low: c.numbers(rank, 0, 1), High: c.numbers(rank, 0, 1)}
	dim, spatial := c.IntN(rank), c.numbers(rank, 1, 2)
	w.Sizes[dim], w.Low[dim], spatial[dim] = c.oneOf(3, 4, 5), c.oneOf(-1, 0, 4, 7), 60+c.IntN(9)
	sums := c.convolve(w, spatial, 1, c.oneOf(64, 67), c.oneOf(64, 69))
	return sums.Mul(sums.Scalar(1.0 / 4))
}

func (c *tileCase) filterGradient() *hlo.Value {
	rank, groups, images := c.oneOf(1, 2), c.oneOf(1, 1, 1, 3, 9), c.oneOf(1, 2, 6)
	w, spatial := c.window(rank, 3)
	for i := range spatial {
		more := c.IntN([]int{300, 20}[rank-1])
		w.Sizes[i], spatial[i] = w.Sizes[i]+more, spatial[i]+more*w.Dilations[i]
	}
	x := c.operand(false, slices.Concat([]int{images}, spatial, []int{groups * c.oneOf(1, 1, 3)})...)
	gradient := c.operand(false, slices.Concat([]int{images}, w.Sizes, []int{groups * c.oneOf(1, 1, 10)})...)
	swapped := slices.Concat([]int{rank + 1}, hlo.Axes(rank + 1)[1:], []int{0})
	return x.Transpose(swapped...).Convolve(gradient.MoveAxis(0, rank), w, 1, groups).MoveAxis(0, rank)
}

func (c *tileCase) pool() *hlo.Value {
	rank := c.oneOf(1, 2, 2, 3)
	w, spatial := c.window(rank, []int{50, 24, 4}[rank-1])
	if rank == 1 && c.sometimes() {
		w.Sizes[0], spatial[0] = w.Sizes[0]+20, spatial[0]+20*w.Dilations[0]
	}
	x := c.operand(false, slices.Concat([]int{c.oneOf(1, 2)}, spatial, []int{c.oneOf(1, 3, 8, 21)})...)
	return x.ReduceWindow([]hlo.Op{hlo.Add, hlo.Maximum, hlo.Minimum, hlo.Multiply}[c.IntN(4)], overImages(w))
}

// maxPool has a floor, so that it passes over NaNs, sometimes of an image in a border.
func (c *tileCase) maxPool() *hlo.Value {
	w, spatial := c.window(2, 12)
	x := c.operand(false, slices.Concat([]int{c.oneOf(1, 2)}, spatial, []int{c.oneOf(1, 8, 21)})...)
	if !c.sometimes() {
		x = x.Pad(x.Scalar(float64(c.oneOf(0, 1))), []int{0, c.IntN(2), c.IntN(2), 0}, []int{0, c.IntN(2), c.IntN(2), 0}, nil)
	}
	c.spoil = func(args []*tensor.Tensor) {
		for i := 0; i < args[0].Len(); i += 1 + c.IntN(6) {
			tensor.Data[float32](args[0])[i] = float32(math.NaN())
		}
	}
	floor := x.Scalar(-3).BroadcastTo(x.Shape)
	return x.Gt(floor).Select(x, floor).ReduceWindow(hlo.Maximum, overImages(w))
}

// overImages extends a spatial window to the batch and the channels.
func overImages(w hlo.Window) hlo.Window {
	around := func(list []int, n int) []int {
		if list == nil {
			return nil
		}
		return slices.Concat([]int{n}, list, []int{n})
	}
	return hlo.Window{Sizes: around(w.Sizes, 1), Strides: around(w.Strides, 1), Dilations: around(w.Dilations, 1), Low: around(w.Low, 0), High: around(w.High, 0)}
}

// runTiled evaluates a block, with generated kernels between guard pages for its tile fusions. It returns their names too.
func runTiled(t *testing.T, block *hlo.Block, args []*tensor.Tensor, values map[*hlo.Value][]*tensor.Tensor) (*tensor.Tensor, []string) {
	t.Helper()
	for i, param := range block.Params {
		values[param] = args[i : i+1]
	}
	var names []string
	for _, v := range block.Values {
		var operands []*tensor.Tensor
		for _, operand := range v.Operands {
			operands = append(operands, values[operand][0])
		}
		switch v.Op {
		case hlo.Result:
			values[v] = values[v.Operands[0]][v.Index:]
		case hlo.Case:
			result, ran := runTiled(t, v.Regions[operands[0].Ints()[0]], nil, values)
			values[v], names = []*tensor.Tensor{result}, append(names, ran...)
		case hlo.Fusion:
			k := kerneltest.Generate(t, tile.NewGenerator(tested), v)
			values[v], names = kerneltest.Run(t, k, v, operands), append(names, k.Name)
		case hlo.DotGeneral, hlo.Convolution, hlo.ReduceWindow:
			t.Fatalf("%v of %v got no tile kernel", v.Op, hlo.TypesOf(v.Operands))
		default:
			values[v] = kerneltest.Evaluate(t, v, operands)
		}
	}
	return values[block.Results[0]][0], names
}

// checkTiles compares a module with its tiled form, both as the evaluator runs that and as the kernels do.
func checkTiles(t *testing.T, seed uint64, build func(*tileCase) *hlo.Value) (tiled *hlo.Module, kernels []string) {
	t.Helper()
	c := &tileCase{Builder: hlo.NewBuilder(), Rand: rand.New(rand.NewPCG(seed, 7))}
	m := c.module(t, build(c))
	args := kerneltest.RandomFor(c.Rand, m.Main.Params)
	if c.spoil != nil {
		c.spoil(args)
	}
	evaluate := func() *tensor.Tensor {
		results, err := hlo.Evaluate(t.Context(), m, args...)
		if err != nil {
			t.Fatal(err)
		}
		return results[0]
	}
	want := evaluate()
	apply(t, tested, m, "fuse-attention", "choose-tiles", "fuse-tails", "place-parts", "chain-tiles", "fuse-heads")
	const tolerance = 1e-4
	if seed%4 == 0 {
		if err := kerneltest.Compare(evaluate(), want, tolerance); err != nil {
			t.Fatalf("the passes changed the meaning: %v\n%v", err, m)
		}
	}
	got, kernels := runTiled(t, m.Main, args, map[*hlo.Value][]*tensor.Tensor{})
	if err := kerneltest.Compare(got, want, tolerance); err != nil {
		t.Fatalf("%v: %v\n%v", kernels, err, m)
	}
	return m, kernels
}

func TestAMaxPoolKeepsTheBorderOfAnInputThatItSpreadsOut(t *testing.T) {
	c := &tileCase{Builder: hlo.NewBuilder()}
	x := c.operand(false, 1, 6, 8)
	x = x.Pad(x.Scalar(9), []int{0, 1, 0}, []int{0, 1, 0}, nil)
	floor := x.Scalar(-3).BroadcastTo(x.Shape)
	m := c.module(t, x.Gt(floor).Select(x, floor).ReduceWindow(hlo.Maximum, hlo.Window{Sizes: []int{1, 3, 1}, BaseDilations: []int{1, 2, 1}}))
	args := kerneltest.RandomFor(rand.New(rand.NewPCG(1, 2)), m.Main.Params)
	want, before := hlo.Evaluate(t.Context(), m, args...)
	apply(t, tested, m, "choose-tiles")
	got, after := hlo.Evaluate(t.Context(), m, args...)
	if before != nil || after != nil {
		t.Fatal(before, after)
	}
	if err := kerneltest.Compare(got[0], want[0], 0); err != nil {
		t.Error(err)
	}
}

// volume returns a convolution in three dimensions whose planes suit Winograd's method.
func (c *tileCase) volume() *hlo.Value {
	in, out := c.oneOf(16, 21), c.oneOf(32, 40)
	w := hlo.Window{Strides: []int{c.oneOf(1, 2), 1, 1}, Dilations: []int{c.oneOf(1, 2), 1, 1}, Low: c.numbers(3, 0, 1), High: c.numbers(3, 0, 1)}
	sums := c.operand(false, c.oneOf(1, 2), 5, 10, 9, in).Convolve(c.operand(true, c.oneOf(1, 2, 3, 3), 3, 3, in, out), w, 1, 1)
	return sums.Mul(sums.Scalar(1.0 / 4)) // the tolerance is for results of about 1
}

func TestWinogradInSeveralCallsAgreesWithTheEvaluator(t *testing.T) {
	_, kernels := checkTiles(t, 1, func(c *tileCase) *hlo.Value {
		sums := c.layer(c.operand(false, 1, 12, 12, 384), 3, 1, 384)
		return sums.Mul(sums.Scalar(1.0 / 16)) // the tolerance is for results of about 1
	})
	if !slices.Contains(kernels, "winograd+tail") {
		t.Errorf("ran %v", kernels)
	}
}

func TestTileKernelsAgreeWithTheEvaluator(t *testing.T) {
	families := []struct {
		name, kernel string
		cases        int
		build        func(*tileCase) *hlo.Value
	}{
		{"dot", "dot", 300, (*tileCase).dot},
		{"convolution", "convolution", 80, (*tileCase).convolution},
		{"narrow", "convolution", 40, (*tileCase).narrowConvolution},
		{"few channels", "convolution", 40, (*tileCase).fewChannels},
		{"transposed", "convolution", 60, (*tileCase).transposedConvolution},
		{"depthwise", "depthwise", 80, (*tileCase).depthwise},
		{"long window", "depthwise", 40, (*tileCase).longWindow},
		{"winograd", "winograd", 20, (*tileCase).threeByThree},
		{"other patches", "winograd", 30, (*tileCase).otherPatches},
		{"whole strides", "winograd", 12, (*tileCase).wholeStrides},
		{"one axis", "winograd", 20, (*tileCase).oneAxis},
		{"volume", "winograd", 12, (*tileCase).volume},
		{"gradient", "convolution", 40, (*tileCase).filterGradient},
		{"pool", "pool", 100, (*tileCase).pool},
		{"max pool", "pool", 60, (*tileCase).maxPool},
	}
	for _, family := range families {
		t.Run(family.name, func(t *testing.T) {
			var kernels []string
			for seed := range uint64(family.cases) {
				t.Run(fmt.Sprint(seed), func(t *testing.T) {
					_, ran := checkTiles(t, seed, func(c *tileCase) *hlo.Value { return c.tail(family.build(c)) })
					kernels = append(kernels, ran...)
				})
			}
			if !slices.Contains(kernels, family.kernel+"+tail") {
				t.Errorf("no case ran a %s kernel with a tail", family.kernel)
			}
		})
	}
}

func TestAComplexDotBecomesFourRealOnes(t *testing.T) {
	d := openDevice(t)
	b := hlo.NewBuilder()
	of := func(shape ...int) *hlo.Value { return b.Parameter(hlo.Type{DType: tensor.Complex64, Shape: shape}) }
	m, err := b.Finish(of(9, 20).MatMul(of(20, 33)))
	if err != nil {
		t.Fatal(err)
	}
	program, err := compileAndCompare(t, d, m, false, 1e-5)
	if err != nil {
		t.Fatal(err)
	}
	if tiles := slices.DeleteFunc(slices.Clone(program.Module.Main.Values), func(v *hlo.Value) bool { return v.Text != tile.Kind }); len(tiles) != 4 {
		t.Errorf("want 4 tile kernels, got %d", len(tiles))
	}
}
