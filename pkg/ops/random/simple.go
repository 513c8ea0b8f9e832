package random

import (
	"math"
	"slices"
	"sort"

	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// shapeOf returns the shape that an op is asked for.
func shapeOf(k *op.Call) (tensor.Shape, error) {
	shape := input(k, "shape")
	if shape.Rank() != 1 {
		return nil, status.Invalidf("the shape must be a vector, got a tensor of shape %v", shape.Shape())
	}
	return shape.Ints(), tensor.CheckSize(k.OutTypes[0], shape.Ints())
}

// shaped makes a distribution of a function that needs only a type and a shape.
func shaped(fill func(p philox, dtype tensor.DType, shape tensor.Shape) *tensor.Tensor) distribution {
	return func(k *op.Call, from source) (*tensor.Tensor, error) {
		shape, err := shapeOf(k)
		if err != nil {
			return nil, err
		}
		p, err := from(k, uint64(shape.Size())*reserved)
		if err != nil {
			return nil, err
		}
		return fill(p, k.OutTypes[0], shape), nil
	}
}

func generate[T tensor.Element](shape tensor.Shape, next func() T) *tensor.Tensor {
	result := tensor.New(tensor.DTypeOf[T](), shape)
	values := tensor.Data[T](result)
	for i := range values {
		values[i] = next()
	}
	return result
}

func uniform(p philox, dtype tensor.DType, shape tensor.Shape) *tensor.Tensor {
	s := stream{philox: p}
	switch dtype {
	case tensor.Float64:
		return generate(shape, s.float64)
	case tensor.Float16:
		return generate(shape, func() tensor.F16 { return tensor.NewF16(fraction(s.uint32(), 10)) })
	case tensor.BFloat16:
		return generate(shape, func() tensor.BF16 { return tensor.NewBF16(fraction(s.uint32(), 7)) })
	default:
		values := make([]float32, (shape.Size()+3)/4*4) // whole blocks, as dropout draws this many at a time
		for rest := values; len(rest) >= 4; rest = rest[4:] {
			s.next(&s.words)
			for i, word := range &s.words {
				rest[i] = fraction(word, 23)
			}
		}
		return tensor.Vector(values...).View(0, shape)
	}
}

func normal(p philox, dtype tensor.DType, shape tensor.Shape) *tensor.Tensor {
	s, values := stream{philox: p}, make([]float64, shape.Size())
	for i := 0; i < len(values); i += 2 {
		pair := s.normals(dtype == tensor.Float64)
		copy(values[i:], pair[:])
	}
	return tensor.FromFloat64s(dtype, shape, values)
}

// truncatedNormal rejects numbers beyond two deviations. Each group of outputs has its own part of the sequence.
func truncatedNormal(p philox, dtype tensor.DType, shape tensor.Shape) *tensor.Tensor {
	wide, group, values := dtype == tensor.Float64, 4, make([]float64, shape.Size())
	if wide {
		group = 2
	}
	for start := 0; start < len(values); start += group {
		s := stream{philox: p.skipped(uint64(start) * reserved / 4)}
		for empty := values[start:min(start+group, len(values))]; len(empty) > 0; {
			for _, x := range s.normals(wide) {
				if math.Abs(x) < 2 && len(empty) > 0 {
					empty[0], empty = x, empty[1:]
				}
			}
		}
	}
	return tensor.FromFloat64s(dtype, shape, values)
}

// integers draws from lowest on, among span values. A span of 0 stands for the whole range of the type.
func integers(p philox, dtype tensor.DType, shape tensor.Shape, lowest, span uint64) *tensor.Tensor {
	s, values := stream{philox: p}, make([]int64, shape.Size())
	for i := range values {
		word := uint64(s.uint32())
		if dtype.Size() == 8 {
			word |= uint64(s.uint32()) << 32
		}
		if span != 0 {
			word %= span
		}
		values[i] = int64(lowest + word)
	}
	return tensor.FromInts(dtype, shape, values)
}

func words(p philox, dtype tensor.DType, shape tensor.Shape) *tensor.Tensor {
	return integers(p, dtype, shape, 0, 0)
}

func boundedIntegers(k *op.Call, from source) (*tensor.Tensor, error) {
	lowest, limit := input(k, "minval"), input(k, "maxval")
	if lowest.Rank() != 0 || limit.Rank() != 0 {
		return nil, status.Invalidf("minval and maxval must be scalars, got shapes %v and %v", lowest.Shape(), limit.Shape())
	}
	low, high := lowest.Int64s()[0], limit.Int64s()[0]
	ordered := low < high
	if lowest.DType().IsUnsigned() {
		ordered = uint64(low) < uint64(high)
	}
	if !ordered && !slices.Contains(input(k, "shape").Ints(), 0) {
		return nil, status.Invalidf("minval must be below maxval, got %s and %s", lowest.Summary(1), limit.Summary(1))
	}
	return shaped(func(p philox, dtype tensor.DType, shape tensor.Shape) *tensor.Tensor {
		return integers(p, dtype, shape, uint64(low), uint64(high-low))
	})(k, from)
}

// shuffle permutes the rows by Fisher and Yates's method.
func shuffle(k *op.Call, from source) (*tensor.Tensor, error) {
	x := k.In[0]
	if x.Len() <= 1 || x.Shape()[0] == 1 {
		return x, nil
	}
	rows := x.Shape()[0]
	p, err := from(k, uint64(rows+2)/4)
	if err != nil {
		return nil, err
	}
	s, order, result, width := stream{philox: p}, hlo.Axes(rows), tensor.New(x.DType(), x.Shape()), x.Len()/rows
	for i := range order {
		j := i + int(s.uint32())%(rows-i)
		order[i], order[j] = order[j], order[i]
		tensor.Copy(result, i*width, x, order[i]*width, width)
	}
	return result, nil
}

func multinomialShape(s *op.Inference) []tensor.Shape {
	samples := s.Const(1)
	if samples == nil || samples.Rank() != 0 || samples.Ints()[0] < 0 || len(s.In[0]) != 2 {
		return nil
	}
	return s.All(tensor.Shape{s.In[0][0], samples.Ints()[0]})
}

func multinomial(k *op.Call, from source) (*tensor.Tensor, error) {
	if err := k.WantRanks(2, 0); err != nil {
		return nil, err
	}
	batch, classes, samples := k.In[0].Shape()[0], k.In[0].Shape()[1], k.In[1].Ints()[0]
	if classes == 0 {
		return nil, status.Invalidf("there must be at least one class, got logits of shape %v", k.In[0].Shape())
	}
	shape := tensor.Shape{batch, samples}
	if err := tensor.CheckSize(tensor.Int64, shape); err != nil {
		return nil, err
	}
	p, err := from(k, uint64(batch*((samples+3)/4*4)*2)*reserved) // two words for each sample, in whole blocks
	if err != nil {
		return nil, err
	}
	s, drawn := stream{philox: p}, make([]int, 0, shape.Size())
	for row := range slices.Chunk(k.In[0].Float64s(), classes) {
		accumulateOdds(row)
		for range samples {
			target := s.float64() * row[classes-1]
			drawn = append(drawn, sort.Search(classes, func(i int) bool { return row[i] > target }))
		}
	}
	return tensor.FromInts(k.OutTypes[0], shape, drawn), nil
}

// accumulateOdds turns logits into running totals of their odds. Those that are not finite have none.
func accumulateOdds(logits []float64) {
	finite := func(x float64) bool { return !math.IsInf(x, 0) && !math.IsNaN(x) }
	greatest, total := math.Inf(-1), 0.0
	for _, logit := range logits {
		if finite(logit) {
			greatest = max(greatest, logit)
		}
	}
	for i, logit := range logits {
		if finite(logit) {
			total += math.Exp(logit - greatest)
		}
		logits[i] = total
	}
}
