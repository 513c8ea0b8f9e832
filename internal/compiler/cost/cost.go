// Package cost estimates what instructions take to run.
package cost

import (
	"math/bits"

	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Rough rates of two cores, for each nanosecond. They weigh padding against compiling, and one part of a model against another.
const (
	productsPerNanosecond = 200
	bytesPerNanosecond    = 50
	elementsPerNanosecond = 32
	// roundsPerLoop stands for a count that only running the loop can tell.
	roundsPerLoop = 16
)

// Time returns about how many nanoseconds some instructions take.
func Time(values ...*hlo.Value) (total float64) {
	for _, v := range values {
		size := float64(v.Size())
		switch v.Op {
		case hlo.Constant, hlo.Iota, hlo.Result, hlo.Reshape, hlo.BroadcastInDim, hlo.Blank, hlo.Check:
		case hlo.DotGeneral:
			depth := 1.0
			for _, axis := range v.Dot.LeftContract {
				depth *= float64(v.Operands[0].Shape[axis])
			}
			total += product(size*depth, v.Operands[1])
		case hlo.Convolution:
			total += product(size*float64(v.Operands[1].Shape[:v.Rank()-1].Size()), v.Operands[1]) + size/elementsPerNanosecond
		case hlo.ReduceWindow:
			total += size * float64(tensor.Shape(v.Window.Sizes).Size()) / elementsPerNanosecond
		case hlo.Reduce:
			total += float64(v.Operands[0].Size()) / elementsPerNanosecond
		case hlo.Scan:
			total += size
		case hlo.Sort:
			total += float64(v.Operands[0].Size()) * float64(bits.Len(uint(v.Index)))
		case hlo.DynamicUpdateSlice:
			total += float64(v.Operands[1].Size()) / elementsPerNanosecond
		case hlo.While:
			total += rounds(v.Regions[1]) * Time(v.Regions[1].Values...)
		default:
			total += size / elementsPerNanosecond
			for _, region := range v.Regions {
				total += Time(region.Values...) / float64(len(v.Regions))
			}
		}
	}
	return total
}

// rounds weighs a loop's body. The loop stops at the true length of a sequence that it steps through, but about a quarter
// of its work is done beforehand, for all the steps that there is room for.
func rounds(body *hlo.Block) float64 {
	steps := 0
	for _, v := range body.Values {
		if v.Op == hlo.DynamicSlice && v.Size() > 0 {
			steps = max(steps, v.Operands[0].Size()/v.Size())
		}
	}
	return roundsPerLoop + float64(steps)/4
}

// product is the time of a dot or a convolution, which with few rows is that of reading its weights.
func product(products float64, weights *hlo.Value) float64 {
	return max(products/productsPerNanosecond, Read(weights))
}

// Read returns about how many nanoseconds it takes to fetch a value from memory.
func Read(v *hlo.Value) float64 { return float64(v.Bytes()) / bytesPerNanosecond }

// Copy is Read for a copy of a value, which also fetches the lines that it writes, and stores them.
func Copy(v *hlo.Value) float64 { return 3 * Read(v) }

// Flops counts the floating-point operations of an instruction, and those of an integer product.
func Flops(v *hlo.Value) int64 {
	var count int64
	switch {
	case v.Op == hlo.Fusion:
		for _, inner := range v.Regions[0].Values {
			count += Flops(inner)
		}
	case !v.DType.IsFloat() && !v.DType.IsComplex() && !v.IsProduct(), v.Size() == 0:
	case v.Op == hlo.DotGeneral:
		count = 2 * int64(v.Size()*hlo.Pick(v.Operands[0].Shape, v.Dot.LeftContract).Size())
	case v.Op == hlo.Convolution:
		count = 2 * int64(v.Shape[:v.Rank()-1].Size()*v.Operands[1].Size())
	case v.Op == hlo.ReduceWindow:
		count = int64(v.Size() * tensor.Shape(v.Window.Sizes).Size())
	case v.Op.IsElementwise(), v.Op == hlo.Reduce, v.Op == hlo.Scan:
		count = int64(v.Operands[0].Size())
	}
	return count
}
