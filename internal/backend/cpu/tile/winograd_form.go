package tile

import (
	"math"
	"slices"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Winograd is a way to make a patch of a convolution's results from one multiplication for each element of
// the patch that they read. Inputs and kernel are taken as polynomials, evaluated at some points, multiplied
// there and interpolated.
type Winograd struct{ height, width side }

// side is the method along one dimension. The points are 0, then pairs of opposites, then infinity. A kernel with one tap has only 0.
type side struct {
	pairs []float64
	taps  int
}

// pointPairs lists the points of sides with 4, 6 and 8 inputs. The second's round less than the usual 1 and 2.
// The third's lose too many digits if they are used along both dimensions.
var pointPairs = [][]float64{{1}, {0.625, 1.5}, {0.5625, 1, 2}}

// Winograds returns the forms for a kernel of some height and width. No two have the same number of points.
func Winograds(height, width int) (forms []Winograd) {
	for i, pairs := range pointPairs {
		form := Winograd{side{pairs, height}, side{pairs, width}}
		if isFlat := min(height, width) == 1; form.Points() > 1 && form.height.isSound() && form.width.isSound() && (isFlat || i < 2) {
			forms = append(forms, form)
		}
	}
	return forms
}

// WinogradsOf returns the forms that can compute a convolution.
func WinogradsOf(conv *hlo.Value) []Winograd {
	if !IsUngroupedFloat32(conv) {
		return nil
	}
	return WinogradsOver(conv.Window)
}

// IsUngroupedFloat32 reports whether v is a convolution that Winograd's method could compute, given a window that suits it.
func IsUngroupedFloat32(v *hlo.Value) bool {
	return v.Op == hlo.Convolution && isFloat32(v) && v.FeatureGroups*v.BatchGroups == 1
}

// WinogradsOver returns the forms that suit a window.
func WinogradsOver(w *hlo.Window) []Winograd {
	if len(w.Sizes) != 2 || !basics.AllEqual(slices.Concat(w.Strides, w.Dilations, w.BaseDilations), 1) {
		return nil
	}
	for i, taps := range w.Sizes {
		if max(w.Low[i], w.High[i]) >= taps { // the guard needs a pixel in each window
			return nil
		}
	}
	return Winograds(w.Sizes[0], w.Sizes[1])
}

// Points returns how many points there are in both dimensions together, each with a matrix of weights.
func (w Winograd) Points() int { return w.height.inputs() * w.width.inputs() }

// Patches returns how many patches cover results of a shape [image, height, width, channel].
func (w Winograd) Patches(results tensor.Shape) int {
	return results[0] * basics.CeilDiv(results[1], w.height.outputs()) * basics.CeilDiv(results[2], w.width.outputs())
}

// Pack returns a packed matrix for each point, made from a kernel [height, width, in, out].
func (w Winograd) Pack(kernel *hlo.Value, width int) *hlo.Value {
	var product []float64
	for _, down := range w.height.evaluation() {
		for _, across := range w.width.evaluation() {
			for _, y := range down {
				for _, x := range across {
					product = append(product, y*x)
				}
			}
		}
	}
	taps := w.height.taps * w.width.taps
	evaluation := kernel.Builder().Constant(tensor.FromFloat64s(tensor.Float32, tensor.Shape{w.Points(), taps}, product))
	return evaluation.MatMul(Pack(kernel.Reshape(taps, kernel.Shape[2], kernel.Shape[3]), width))
}

// inputs returns the length of a patch, which is also the number of points.
func (s side) inputs() int {
	if s.taps == 1 {
		return 1
	}
	return 2*len(s.pairs) + 2
}

// outputs returns how many results those make.
func (s side) outputs() int { return s.inputs() - s.taps + 1 }

// isSound reports whether results share work, and have at most two of the centres for which the guard keeps registers.
func (s side) isSound() bool { return s.taps == 1 || 2 <= s.outputs() && s.outputs() <= 2*s.taps }

func (s side) finitePoints() []float64 {
	points := []float64{0}
	for _, p := range s.pairs {
		points = append(points, p, -p)
	}
	return points
}

// basis returns the coefficients, lowest first, of the polynomial whose roots are the finite points but one.
func (s side) basis(except int) []float64 {
	coefficients := make([]float64, s.inputs())
	coefficients[0] = 1
	for i, root := range s.finitePoints() {
		if i == except {
			continue
		}
		for power := len(coefficients) - 1; power > 0; power-- {
			coefficients[power] = coefficients[power-1] - root*coefficients[power]
		}
		coefficients[0] *= -root
	}
	return coefficients
}

// scale returns the value of a finite point's basis polynomial at that point.
func (s side) scale(point int) (value float64) {
	for _, coefficient := range slices.Backward(s.basis(point)) {
		value = value*s.finitePoints()[point] + coefficient
	}
	return value
}

// evaluation returns the matrix that takes a row of taps to its scaled values at the points.
func (s side) evaluation() [][]float64 {
	rows := make([][]float64, s.inputs())
	for i, p := range s.finitePoints()[:len(rows)-1] {
		for power := range s.taps {
			rows[i] = append(rows[i], math.Pow(p, float64(power))/s.scale(i))
		}
	}
	rows[len(rows)-1] = append(make([]float64, s.taps-1), 1)
	return rows
}

// interpolation returns the weight of a finite point's product in one of a row's results.
func (s side) interpolation(pair, result int) float64 {
	return math.Pow(s.pairs[pair], float64(result))
}
