package random

import (
	"math"
	"slices"
	"sort"

	"github.com/trestle-ml/trestle/pkg/device/cpu/routine"
	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/ops/internal/dense"
	"github.com/trestle-ml/trestle/pkg/ops/internal/parallel"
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
	return shaped(integers(uint64(low), uint64(high-low)))(k, from)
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
	s, order := stream{philox: p}, hlo.Axes(rows)
	for i := range order {
		j := i + int(s.uint32()%uint32(rows-i))
		order[i], order[j] = order[j], order[i]
	}
	return dense.Take(x, order)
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
	drawn := make([]int, shape.Size())
	err = parallel.Each(k.Context, batch, 8*classes+64*samples, func(start, end int) {
		s := stream{philox: p.skipped(uint64(start * samples / 2))}
		if start*samples%2 == 1 {
			s.float64()
		}
		for b := start; b < end; b++ {
			row := k.In[0].View(b*classes, tensor.Shape{classes}).Float64s()
			accumulateOdds(row)
			for i := range samples {
				target := s.float64() * row[classes-1]
				drawn[b*samples+i] = sort.Search(classes, func(i int) bool { return row[i] > target })
			}
		}
	})
	return tensor.FromInts(k.OutTypes[0], shape, drawn), err
}

// accumulateOdds turns logits into running totals of their odds. Those that are not finite have none.
func accumulateOdds(logits []float64) {
	greatest, total := -math.MaxFloat64, 0.0
	for i, logit := range logits {
		if logit-logit != 0 {
			logits[i] = math.Inf(-1)
		} else if logit > greatest {
			greatest = logit
		}
	}
	for i := range logits {
		logits[i] -= greatest
	}
	routine.Apply(routine.Exp, logits)
	for i, odds := range logits {
		total += odds
		logits[i] = total
	}
}
