package bounded

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/base/codec"
	"github.com/trestle-ml/trestle/internal/compiler/precision"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/testing/hlotest"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// randomModule returns the same random instructions for any sizes, as far as those allow.
func randomModule(seed int, dtype tensor.DType, sizes tensor.Shape) *hlo.Module {
	m := hlotest.NewMaker(seed)
	m.General = true
	x := m.Parameter(hlo.Type{DType: dtype, Shape: sizes})
	var results []*hlo.Value
	for range 1 + m.Random.IntN(5) {
		if x.Rank() == 0 || x.Rank() > 5 || x.Size() > 2000 || m.Err() != nil {
			break
		}
		x = randomStep(m, x).Convert(dtype)
		results = append(results, x)
	}
	module, err := m.Finish(results...)
	if err != nil {
		return nil
	}
	return module
}

func randomStep(m *hlotest.Maker, x *hlo.Value) *hlo.Value {
	axis := m.Random.IntN(x.Rank())
	switch m.Random.IntN(14) {
	case 0: // merge, work, and split in another order
		flat := x.Reshape(x.Size())
		return flat.Add(m.Iota(x.DType, flat.Shape, 0)).Reshape(x.MoveAxis(axis, 0).Shape...)
	case 1:
		return x.Reshape(x.Shape[:axis].Size(), x.Shape[axis:].Size())
	case 2:
		return x.Add(m.Ints(tensor.Int32, hlo.Axes(x.Shape[x.Rank()-1])).Convert(x.DType)).Mul(x.Scalar(float64(x.Shape[axis])))
	case 3:
		return m.HostCompute(m.Random.IntN(1<<20), []*hlo.Value{x}, []hlo.Type{x.Type})[0]
	case 4:
		types := []hlo.Type{{DType: tensor.Int32}, x.Type}
		condition := m.Region(types, func(p []*hlo.Value) []*hlo.Value { return []*hlo.Value{p[0].Lt(m.Int(tensor.Int32, x.Shape[axis]))} })
		body := m.Region(types, func(p []*hlo.Value) []*hlo.Value {
			return []*hlo.Value{p[0].Add(p[0].Scalar(1)), x.ReduceKeep(hlo.Maximum, axis).Sub(p[1].Reverse(axis))}
		})
		return m.While([]*hlo.Value{m.Int(tensor.Int32, 0), x}, condition, body)[1]
	case 5: // the window is as large as the operand, as in a filter's gradient
		if x.Rank() < 2 {
			return x
		}
		some := func(least int) []int {
			return basics.Map(x.Shape[2:], func(int) int { return least + m.Random.IntN(2) })
		}
		window := hlo.Window{Strides: some(1), Low: some(0), High: some(1), BaseDilations: some(1)}
		return x.Convolve(x.MoveAxis(0, x.Rank()-1), window, 1, 1)
	case 6: // pad to a multiple, and cut to another, neither of which changes some sizes
		x = padAxis(x, x.Scalar(7), axis, x.Shape[axis]%2, 2*x.Shape[axis]%3, 0)
		return x.SliceAxis(axis, 0, x.Shape[axis]/2*2)
	default:
		return m.Instruction(hlotest.Structural[m.Random.IntN(len(hlotest.Structural))], x)
	}
}

// poisoned pads a tensor with what would show in any result that it reached.
func poisoned(t *tensor.Tensor, shape Shape, sizes *Sizes) *tensor.Tensor {
	if !shape.IsPadded(sizes) {
		return t
	}
	padded, poison := shape.Pad(t, sizes).Clone(), tensor.Scalar(101.0)
	if t.DType().IsFloat() {
		poison = tensor.Scalar(math.NaN())
	}
	for i, isElement := range shape.Pad(tensor.FromInts(tensor.Int8, t.Shape(), hlo.Repeat(1, t.Len())), sizes).Ints() {
		if isElement == 0 {
			tensor.Copy(padded, i, poison.Cast(t.DType()), 0, 1)
		}
	}
	return padded
}

func randomArguments(random *rand.Rand, m *hlo.Module) []*tensor.Tensor {
	return basics.Map(m.Main.Params, func(param *hlo.Value) *tensor.Tensor {
		values := make([]int, param.Size())
		for i := range values {
			values[i] = random.IntN(12) - 3
		}
		return tensor.FromInts(param.DType, param.Shape, values)
	})
}

func evaluate(m *hlo.Module, args []*tensor.Tensor, host hlo.Host) ([]*tensor.Tensor, error) {
	return (&hlo.Evaluator{Host: host}).Run(context.Background(), m, args)
}

// evaluatePadded runs a padded module with poison in all the padding that it is given.
func evaluatePadded(m *hlo.Module, t *Template, sizes *Sizes, args []*tensor.Tensor) ([]*tensor.Tensor, error) {
	padded := slices.Concat(args, t.Arguments(sizes))
	for i, shape := range slices.Concat(t.Params, t.Literals) {
		padded[i] = poisoned(slices.Concat(args, sizes.Literals)[i], shape, sizes)
	}
	results, err := evaluate(m, padded, func(_ context.Context, channel int, sent []*tensor.Tensor) ([]*tensor.Tensor, error) {
		e := t.Exchanges[slices.IndexFunc(t.Exchanges, func(e Exchange) bool { return e.Channel == channel })]
		return []*tensor.Tensor{poisoned(e.Crop(sent, sizes)[0], e.Received[0], sizes)}, nil
	})
	for i := range results {
		results[i] = t.Results[i].Crop(results[i], sizes)
	}
	return results, err
}

func echo(_ context.Context, _ int, sent []*tensor.Tensor) ([]*tensor.Tensor, error) {
	return sent, nil
}

// sampleOf reads a module whose prelude has no instructions.
func sampleOf(m *hlo.Module) *Sample {
	s := new(Sample)
	s.Read(m, NewPrelude(&hlo.Module{Main: &hlo.Block{Params: m.Main.Params}, Steady: m.Steady}))
	return s
}

func patternOf(samples ...*Sample) *Pattern {
	pattern := NewPattern(samples[0])
	for _, s := range samples[1:] {
		pattern = pattern.Widen(s)
	}
	return pattern
}

func recoded[T any](t *testing.T, value *T) *T {
	encoded, err := codec.Marshal(value)
	if value = new(T); err != nil || codec.Unmarshal(encoded, value) != nil {
		t.Fatalf("%T does not pass through its encoding", value)
	}
	return value
}

func areClose(got, want *tensor.Tensor) bool {
	return got.Shape().Equal(want.Shape()) && slices.EqualFunc(got.Float64s(), want.Float64s(), func(a, b float64) bool {
		return a == b || math.Abs(a-b) <= 1e-12*math.Abs(b) || math.IsNaN(a) && math.IsNaN(b)
	})
}

func TestPaddedModulesGiveTheResultsOfExactOnes(t *testing.T) {
	const seeds, shapesEach = 1500, 6
	compared, ops := 0, map[hlo.Op]bool{}
	for seed := range seeds {
		random, dtype := rand.New(rand.NewPCG(uint64(seed), 1)), []tensor.DType{tensor.Int32, tensor.Float64}[seed%2]
		base, varying := basics.Map(hlo.Axes(1+random.IntN(4)), func(int) int { return 1 + random.IntN(4) }), random.Uint32()|1<<random.IntN(2)
		shapes := map[Digest][]tensor.Shape{}
		var structures basics.OrderedSet[Digest]
		for range shapesEach {
			shape := slices.Clone(base)
			for axis := range shape {
				if varying>>axis&1 == 1 {
					shape[axis] = 3 + random.IntN(24/len(shape)/len(shape)+2)
				}
			}
			if m := randomModule(seed, dtype, shape); m != nil {
				structure := sampleOf(m).Structure
				shapes[structure] = append(shapes[structure], shape)
				structures.Add(structure)
			}
		}
		for _, structure := range structures.Items {
			kin := shapes[structure]
			samples := basics.Map(kin, func(shape tensor.Shape) *Sample { return sampleOf(randomModule(seed, dtype, shape)) })
			pattern := patternOf(samples...)
			request := pattern.Request(samples[0], float64(random.IntN(2)*random.IntN(300)))
			padded, template, err := Pad(sampleOf(randomModule(seed, dtype, kin[0])), recoded(t, request))
			if status.CodeOf(err) == status.Unsupported {
				continue
			} else if err == nil {
				err = hlo.Verify(padded)
			}
			if err != nil {
				t.Fatalf("seed %d, shapes %v: %v\n%v", seed, kin, err, samples[0].module)
			}
			template = recoded(t, template)
			for i, s := range samples {
				sizes, exact := pattern.Match(s), randomModule(seed, dtype, kin[i])
				if !template.Admits(sizes) {
					continue
				}
				args := randomArguments(random, exact)
				want, _ := evaluate(exact, args, echo)
				if got, err := evaluatePadded(padded, template, sizes, args); err != nil || !slices.EqualFunc(got, want, areClose) {
					t.Fatalf("seed %d, shape %v of %v: got %v, %v, want %v\n%v\n%v", seed, kin[i], kin, got, err, want, exact, padded)
				}
				if !slices.Equal(kin[i], kin[0]) {
					compared++
					exact.Main.Walk(func(v *hlo.Value) { ops[v.Op] = true })
				}
			}
		}
	}
	if compared < seeds/2 || !basics.Every(hlotest.Structural, func(op hlo.Op) bool { return ops[op] }) {
		t.Errorf("only %d modules, with %v, ran on a program made for other sizes", compared, ops)
	}
}

// paddedFor pads the module that build makes, for a pattern of two sizes and with room for more.
func paddedFor(t *testing.T, build func(b *hlo.Builder, n int) *hlo.Value) (module func(n int) *hlo.Module, pattern *Pattern, padded *hlo.Module, template *Template) {
	module = func(n int) *hlo.Module {
		b := hlo.NewBuilder()
		m, err := b.Finish(build(b, n))
		if err != nil {
			t.Fatal(err)
		}
		return m
	}
	pattern = patternOf(sampleOf(module(9)), sampleOf(module(10)))
	padded, template, err := Pad(sampleOf(module(10)), pattern.Request(sampleOf(module(10)), math.Inf(1)))
	if err != nil {
		t.Fatal(err)
	}
	return module, pattern, padded, template
}

func count(m *hlo.Module, op hlo.Op) (n int) {
	m.Main.Walk(func(v *hlo.Value) {
		if v.Op == op {
			n++
		}
	})
	return n
}

func TestMergingAndSplittingOpenDimensionsMovesNothing(t *testing.T) {
	_, _, padded, _ := paddedFor(t, func(b *hlo.Builder, n int) *hlo.Value {
		x := b.Parameter(hlo.Type{DType: tensor.Float32, Shape: tensor.Shape{n - 5, n, 12}})
		return x.Reshape((n-5)*n, 12).Add(x.Scalar(1)).Reshape(n-5, n, 3, 4).Transpose(0, 2, 1, 3).Reshape((n-5)*3, n, 4)
	})
	if moves := count(padded, hlo.Gather) + count(padded, hlo.Pad) + count(padded, hlo.Select); moves > 0 {
		t.Errorf("%d instructions move or mask elements in\n%v", moves, padded)
	}
}

func TestASoftmaxIsMaskedOnceAndKeepsItsNaNs(t *testing.T) {
	module, pattern, padded, template := paddedFor(t, func(b *hlo.Builder, n int) *hlo.Value {
		x := b.Parameter(hlo.Type{DType: tensor.Float64, Shape: tensor.Shape{4, n}})
		powers := x.Sub(x.ReduceKeep(hlo.Maximum, 1)).Exp()
		return powers.Div(powers.ReduceKeep(hlo.Add, 1))
	})
	if masks := count(padded, hlo.Select); masks != 1 {
		t.Errorf("got %d masks, want 1", masks)
	}
	nan, inf := math.NaN(), math.Inf(1)
	args := []*tensor.Tensor{tensor.FromFloat64s(tensor.Float64, tensor.Shape{4, 3}, []float64{1, 2, -inf, -inf, -inf, -inf, inf, 0, 1, 0, nan, 1})}
	want, _ := evaluate(module(3), args, nil)
	if got, err := evaluatePadded(padded, template, pattern.Match(sampleOf(module(3))), args); err != nil || !areClose(got[0], want[0]) {
		t.Errorf("got %v, %v, want %v", got, err, want)
	}
}

func TestPowersThatAnotherOpHasMaskedAreMaskedAgainForTheirSum(t *testing.T) {
	module, pattern, padded, template := paddedFor(t, func(b *hlo.Builder, n int) *hlo.Value {
		x := b.Parameter(hlo.Type{DType: tensor.Float64, Shape: tensor.Shape{4, n}})
		powers := x.Sub(x.ReduceKeep(hlo.Maximum, 1)).Exp()
		return powers.Reduce(hlo.Minimum, 1).Div(powers.Reduce(hlo.Add, 1))
	})
	args := randomArguments(rand.New(rand.NewPCG(1, 1)), module(3))
	want, _ := evaluate(module(3), args, nil)
	if got, err := evaluatePadded(padded, template, pattern.Match(sampleOf(module(3))), args); err != nil || !areClose(got[0], want[0]) {
		t.Errorf("got %v, %v, want %v", got, err, want)
	}
}

func TestZerosAroundAnImageServeAsItsConvolutionsMask(t *testing.T) {
	module, pattern, padded, template := paddedFor(t, func(b *hlo.Builder, n int) *hlo.Value {
		x, around := b.Parameter(hlo.Type{DType: tensor.Float32, Shape: tensor.Shape{2, n, n, 3}}), []int{0, 1, 1, 0}
		return x.Pad(x.Scalar(0), around, around, nil).Convolve(b.Iota(tensor.Float32, tensor.Shape{3, 3, 3, 2}, 0), hlo.Window{}, 1, 1)
	})
	if masks := count(padded, hlo.Select); masks != 1 {
		t.Errorf("got %d masks, want 1", masks)
	}
	args := randomArguments(rand.New(rand.NewPCG(1, 1)), module(7))
	want, _ := evaluate(module(7), args, nil)
	if got, err := evaluatePadded(padded, template, pattern.Match(sampleOf(module(7))), args); err != nil || !areClose(got[0], want[0]) {
		t.Errorf("got %v, %v, want %v", got, err, want)
	}
}

func TestAFailedCheckShowsTheTrueSizesAndElements(t *testing.T) {
	module, pattern, padded, template := paddedFor(t, func(b *hlo.Builder, n int) *hlo.Value {
		x := b.Parameter(hlo.Type{DType: tensor.Int32, Shape: tensor.Shape{2, n}})
		b.Check(x.Ge(x.Scalar(-50)), "not this one")
		b.Check(x.Gt(x.Scalar(50)), fmt.Sprintf("all %d must be large, got {}", n), x)
		return x
	})
	for _, n := range []int{2, 5, 13} {
		exact, s := module(n), sampleOf(module(n))
		args := randomArguments(rand.New(rand.NewPCG(1, 1)), exact)
		_, want := evaluate(exact, args, nil)
		if _, got := evaluatePadded(padded, template, pattern.Match(s), args); got == nil || s.Explain(got).Error() != want.Error() {
			t.Errorf("got %v, want %v", s.Explain(got), want)
		}
	}
}

func TestAModuleThatBreaksThePatternDoesNotMatch(t *testing.T) {
	module, pattern, _, template := paddedFor(t, func(b *hlo.Builder, n int) *hlo.Value {
		x := b.Parameter(hlo.Type{DType: tensor.Float32, Shape: tensor.Shape{n}})
		return x.SliceAxis(0, 1, min(n, 12)).Mul(x.Scalar(float64(n / 16)))
	})
	for n, matches := range map[int]bool{1: false, 2: false, 3: true, 12: true, 15: true, 16: false} {
		if sizes := pattern.Match(sampleOf(module(n))); (sizes != nil) != matches || matches && !template.Admits(sizes) {
			t.Errorf("size %d: got sizes %v, want a match to be %v", n, sizes, matches)
		}
	}
}

func TestARequestMadeOfAnotherModuleIsRefused(t *testing.T) {
	module, pattern, _, _ := paddedFor(t, func(b *hlo.Builder, n int) *hlo.Value { return b.Iota(tensor.Int32, tensor.Shape{n, 7}, 0) })
	forged := pattern.Request(sampleOf(module(9)), 0)
	forged.Variables[1] = 1
	for _, request := range []*Request{pattern.Request(sampleOf(module(10)), 0), forged, {}} {
		if _, _, err := Pad(sampleOf(module(9)), request); status.CodeOf(err) != status.Unsupported {
			t.Errorf("got %v, want a refusal", err)
		}
	}
}

func TestASampleReadsEveryAttribute(t *testing.T) {
	if fields := reflect.TypeFor[hlo.Attrs]().NumField() + reflect.TypeFor[hlo.Window]().NumField() + reflect.TypeFor[hlo.DotDims]().NumField(); fields != 27 {
		t.Errorf("instructions have %d attributes: readAttrs must read any new one", fields)
	}
}

func TestPaddingDoesNotCountTowardsTheRangeOfAnImage(t *testing.T) {
	module, pattern, padded, template := paddedFor(t, func(b *hlo.Builder, n int) *hlo.Value {
		x := b.Parameter(hlo.Type{DType: tensor.Float32, Shape: tensor.Shape{2, n, n, 3}})
		return x.Convolve(b.Iota(tensor.Float32, tensor.Shape{3, 1, 3, 2}, 0), hlo.Window{}, 1, 1)
	})
	exact := module(7)
	sizes, args := pattern.Match(sampleOf(exact)), randomArguments(rand.New(rand.NewPCG(1, 2)), exact)
	for _, m := range []*hlo.Module{exact, padded} {
		if err := precision.Narrow(m, precision.Choice{DType: tensor.Int8}, precision.Gains{tensor.Int8: (*hlo.Value).IsProduct}); err != nil || count(m, hlo.Reduce) == 0 {
			t.Fatalf("no range is measured: %v", err)
		}
	}
	want, _ := evaluate(exact, args, nil)
	if got, err := evaluatePadded(padded, template, sizes, args); err != nil || !areClose(got[0], want[0]) {
		t.Errorf("got %v, %v, want %v", got, err, want)
	}
}
