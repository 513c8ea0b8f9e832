package passes_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/backend/cpu/tile"
	shared "github.com/trestle-ml/trestle/internal/compiler/passes"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// onEachVariant runs a test for each target of the tested family that this processor has.
func onEachVariant(t *testing.T, test func(t *testing.T)) {
	defer func(best target.Target) { tested = best }(tested)
	for _, variant := range target.Variants() {
		if shared.Family(variant.Name) == shared.Family(tested.Name) {
			tested = variant
			t.Run(variant.Name, test)
		}
	}
}

// useIntegers makes operands from integers over their whole range, with zero points of every kind. Windows take only bytes and constants.
func (c *tileCase) useIntegers(forWindow bool) {
	c.narrow = func(steady bool, shape []int) *hlo.Value {
		types := []tensor.DType{tensor.Int8, tensor.Int8, tensor.Uint8, tensor.QUint8, tensor.Int16}
		if forWindow {
			types = types[:4]
		}
		x := c.stored(types[c.IntN(len(types))], steady, shape...)
		if !forWindow && c.IntN(6) == 0 {
			return x.Centred(0).Sub(c.stored(tensor.Int32, false))
		}
		return x.Centred(c.oneOf(0, 0, -128, 3, 128, 300))
	}
	c.spoil = func(args []*tensor.Tensor) {
		for _, arg := range args {
			for i := 0; i < len(arg.Bytes()) && arg.DType().IsInteger(); i++ {
				arg.Bytes()[i] = byte(c.Uint32())
			}
		}
	}
}

// requantised brings some sums back to bytes, and leaves others to be compared exactly.
func (c *tileCase) requantised(sums *hlo.Value) *hlo.Value {
	if c.narrow = nil; sums.Rank() == 0 || !c.sometimes() {
		return sums
	}
	channels := sums.Shape[sums.Rank()-1]
	scaled := sums.Add(c.stored(tensor.Int32, true, channels)).Convert(tensor.Float32).Mul(c.operand(true, channels).Mul(c.Scalar(tensor.Float32, 0x1p-24)))
	levels := scaled.Quantize(tensor.Int8, -5, -128, 127)
	if c.sometimes() {
		return levels.Centred(-5).Add(c.stored(tensor.Uint8, false, sums.Shape...).Centred(7)).Convert(tensor.Int16)
	}
	return levels
}

// multiplied returns the types of the weights that a module's tile kernels multiply.
func multiplied(m *hlo.Module) (types []tensor.DType) {
	m.Main.Walk(func(v *hlo.Value) {
		if v.IsProduct() {
			types = append(types, v.Operands[1].DType)
		}
	})
	return types
}

func TestIntegerTileKernelsAreExact(t *testing.T) {
	onEachVariant(t, func(t *testing.T) {
		var weights []tensor.DType
		for name, build := range map[string]func(*tileCase) *hlo.Value{
			"dot": (*tileCase).dot, "convolution": (*tileCase).convolution, "transposed": (*tileCase).transposedConvolution,
			"depthwise": (*tileCase).depthwise, "pool": (*tileCase).pool,
		} {
			for seed := range uint64(40) {
				t.Run(fmt.Sprint(name, seed), func(t *testing.T) {
					m, _ := checkTiles(t, seed, func(c *tileCase) *hlo.Value {
						c.useIntegers(name != "dot" && seed%2 == 0 || name == "depthwise")
						return c.requantised(build(c))
					})
					weights = append(weights, multiplied(m)...)
				})
			}
		}
		if want := tile.IntegerFactors(tested, true).Weights; !slices.Contains(weights, want) {
			t.Errorf("no kernel multiplied %v", want)
		}
	})
}

func TestBFloat16TileKernelsAgreeWithTheEvaluator(t *testing.T) {
	var weights []tensor.DType
	for name, build := range map[string]func(*tileCase) *hlo.Value{
		"dot": (*tileCase).dot, "convolution": (*tileCase).convolution, "depthwise": (*tileCase).depthwise,
	} {
		for seed := range uint64(40) {
			t.Run(fmt.Sprint(name, seed), func(t *testing.T) {
				m, _ := checkTiles(t, seed, func(c *tileCase) *hlo.Value {
					c.narrow = func(steady bool, shape []int) *hlo.Value {
						return c.stored(tensor.BFloat16, steady, shape...).Convert(tensor.Float32)
					}
					return c.tail(build(c))
				})
				weights = append(weights, multiplied(m)...)
			})
		}
	}
	if slices.Contains(weights, tensor.BFloat16) != tested.BFloat16 {
		t.Errorf("the kernels multiplied %v", slices.Compact(weights))
	}
}

func TestAQuantisedBottleneckIsOneKernel(t *testing.T) {
	onEachVariant(t, func(t *testing.T) {
		_, kernels := checkTiles(t, 1, func(c *tileCase) *hlo.Value {
			c.useIntegers(true)
			layer := func(x *hlo.Value, taps, groups, out int) *hlo.Value {
				weights := c.stored(tensor.Int8, true, taps, taps, x.Shape[3]/groups, out).Centred(0)
				sums := x.Centred(-7).Convolve(weights, hlo.Window{Low: hlo.Repeat(taps/2, 2), High: hlo.Repeat(taps/2, 2)}, groups, 1)
				return sums.Convert(tensor.Float32).Mul(c.Scalar(tensor.Float32, 0x1p-9)).Quantize(tensor.Int8, -7, -128, 127)
			}
			return layer(layer(layer(c.stored(tensor.Int8, false, 1, 30, 30, 8), 1, 1, 76), 3, 76, 76), 1, 1, 8)
		})
		if !slices.Equal(kernels, []string{"integer:convolution+depthwise+convolution"}) {
			t.Errorf("ran %v", kernels)
		}
	})
}

func TestFloatProductsOfBytesAreSummedInIntegers(t *testing.T) {
	m, _ := checkTiles(t, 1, func(c *tileCase) *hlo.Value {
		c.useIntegers(true)
		return c.stored(tensor.Int8, false, 9, 70).Convert(tensor.Float32).MatMul(c.stored(tensor.Int8, true, 70, 40).Convert(tensor.Float32))
	})
	if got := multiplied(m); len(got) != 1 || !got[0].IsInteger() {
		t.Errorf("the kernels multiplied %v", got)
	}
}

func TestIntegerTileKernelsTakeAZeroPointForEachRow(t *testing.T) {
	padding := hlo.Window{Low: []int{1, 0}, High: []int{1, 2}}
	for name, build := range map[string]func(x func(dims ...int) *hlo.Value, w func(shape ...int) *hlo.Value) *hlo.Value{
		"dot":        func(x, w func(...int) *hlo.Value) *hlo.Value { return x(0, 1, 2).MatMul(w(10, 21)) },
		"transposed": func(x, w func(...int) *hlo.Value) *hlo.Value { return x(1).Transpose(1, 0, 3, 2).MatMul(w(6, 21)) },
		"folded weights": func(x, _ func(...int) *hlo.Value) *hlo.Value {
			source := x(0)
			return source.MatMul(source.Builder().Ints(tensor.Int32, hlo.Axes(200)).Reshape(10, 20))
		},
		"pixels": func(x, w func(...int) *hlo.Value) *hlo.Value {
			return x(0, 1, 2).Convolve(w(1, 1, 10, 21), hlo.Window{}, 1, 1)
		},
		"images": func(x, w func(...int) *hlo.Value) *hlo.Value { return x(0).Convolve(w(3, 3, 5, 22), padding, 2, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			onEachVariant(t, func(t *testing.T) {
				checkTiles(t, 4, func(c *tileCase) *hlo.Value {
					c.useIntegers(false)
					return build(func(dims ...int) *hlo.Value {
						x := c.stored(tensor.Int8, false, 2, 5, 6, 10).Centred(0)
						return x.Sub(c.stored(tensor.Int32, false, hlo.Pick(x.Shape, dims)...).BroadcastInDim(x.Shape, dims...))
					}, func(shape ...int) *hlo.Value { return c.stored(tensor.Uint8, true, shape...).Centred(9) })
				})
			})
		})
	}
}

func TestIntegerTileKernelsTakeAZeroPointForEachColumn(t *testing.T) {
	padding := hlo.Window{Low: []int{1, 0}, High: []int{1, 2}}
	for name, build := range map[string]func(x *hlo.Value, w func(column int, shape ...int) *hlo.Value) *hlo.Value{
		"dot":           func(x *hlo.Value, w func(int, ...int) *hlo.Value) *hlo.Value { return x.MatMul(w(1, 10, 21)) },
		"three columns": func(x *hlo.Value, w func(int, ...int) *hlo.Value) *hlo.Value { return x.MatMul(w(2, 10, 7, 3)) },
		"weights first": func(x *hlo.Value, w func(int, ...int) *hlo.Value) *hlo.Value { return w(0, 21, 2).MatMul(x) },
		"grouped": func(x *hlo.Value, w func(int, ...int) *hlo.Value) *hlo.Value {
			return x.Convolve(w(0, 22, 5, 3, 3).Transpose(2, 3, 1, 0), padding, 2, 1)
		},
		"trimmed taps": func(x *hlo.Value, w func(int, ...int) *hlo.Value) *hlo.Value {
			return x.Convolve(w(3, 3, 3, 10, 21).SliceAxis(0, 1, 2), padding, 1, 1)
		},
		"depthwise": func(x *hlo.Value, w func(int, ...int) *hlo.Value) *hlo.Value {
			return x.Convolve(w(3, 3, 3, 1, 10), padding, 10, 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachVariant(t, func(t *testing.T) {
				m, _ := checkTiles(t, 4, func(c *tileCase) *hlo.Value {
					c.useIntegers(false)
					return build(c.stored(tensor.Int8, false, 2, 5, 6, 10).Centred(3), func(column int, shape ...int) *hlo.Value {
						w := c.stored(tensor.Int8, true, shape...).Centred(0)
						return w.Sub(c.stored(tensor.Int32, true, shape[column]).BroadcastInDim(shape, column))
					})
				})
				if want := tile.IntegerFactors(tested, true).Weights; !slices.Contains(multiplied(m), want) {
					t.Errorf("no kernel multiplied %v", want)
				}
			})
		})
	}
}

// The whole pipeline runs here, as the strides and the signs of bytes change before the tiles are chosen.
func TestAQuantisedResidualStageIsExact(t *testing.T) {
	c := &tileCase{Builder: hlo.NewBuilder()}
	layer := func(x *hlo.Value, taps, stride int) *hlo.Value {
		window := hlo.Window{Strides: hlo.Repeat(stride, 2), Low: hlo.Repeat(taps/2, 2), High: hlo.Repeat(taps/2, 2)}
		sums := x.Centred(-128).Convolve(c.stored(tensor.Int8, true, taps, taps, 24, 24).Centred(0), window, 1, 1)
		return sums.Convert(tensor.Float32).Mul(c.Scalar(tensor.Float32, 1.0/64)).Quantize(tensor.Int8, -128, -128, 127)
	}
	x := layer(c.stored(tensor.Int8, false, 2, 9, 9, 24), 1, 1)
	sum := layer(layer(x, 3, 1), 1, 1).Centred(-128).Add(x.Centred(-128))
	x = sum.Apply(hlo.ShiftRight, sum.Scalar(1)).Centred(128).Convert(tensor.Int8)
	program, err := compileAndCompare(t, openDevice(t), c.module(t, layer(x, 1, 2), layer(x, 1, 2)), false, 0)
	if err != nil {
		t.Fatal(err)
	}
	var sides []int
	program.Module.Main.Walk(func(v *hlo.Value) {
		if v.Op == hlo.Convolution {
			sides = append(sides, v.Shape[1])
		}
	})
	if !slices.Equal(sides, []int{9, 5, 5, 5, 5}) {
		t.Errorf("the convolutions make images with the sides %v", sides)
	}
}

// Such a product is cut into slabs, unless its result has no room for the sums between them.
func TestDeepIntegerTileKernelsAreExact(t *testing.T) {
	for _, result := range []tensor.DType{tensor.Int32, tensor.Int8} {
		checkTiles(t, 1, func(c *tileCase) *hlo.Value {
			c.useIntegers(true)
			return c.stored(tensor.Int8, false, 7, 8200).Centred(5).MatMul(c.stored(tensor.Int8, true, 8200, 81).Centred(0)).Convert(result)
		})
	}
}

// Random bytes cancel. These reach the largest sums, at the depth past which those wrap.
func TestIntegerTileKernelsDoNotSaturate(t *testing.T) {
	onEachVariant(t, func(t *testing.T) {
		for dtype, extremes := range map[tensor.DType][2]byte{tensor.Uint8: {0xff, 0x00}, tensor.Int8: {0x7f, 0x80}} {
			checkTiles(t, 1, func(c *tileCase) *hlo.Value {
				c.spoil = func(args []*tensor.Tensor) {
					for i, arg := range args {
						copy(arg.Bytes(), bytes.Repeat(extremes[i:i+1], arg.Len()))
					}
				}
				const depth = 70001
				return c.stored(dtype, false, 1, depth).Centred(-3).MatMul(c.stored(dtype, true, depth, 2).Centred(127))
			})
		}
	})
}
