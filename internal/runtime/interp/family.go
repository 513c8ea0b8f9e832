package interp

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/trestle-ml/trestle/internal/compiler/bounded"
	"github.com/trestle-ml/trestle/internal/compiler/lower"
	"github.com/trestle-ml/trestle/internal/ir/graph"
)

// How a site learns its patterns. One that is widened loses its programs, and a translation takes a hundredth of the time
// of a compilation. So a pattern is first widened with made-up shapes, to what later calls would make of it.

// Shapes are made up until quietProbes in a row have changed nothing, or there have been maxProbes.
const quietProbes, maxProbes = 8, 48

// family is the shapes that match one pattern.
type family struct {
	pattern  *bounded.Pattern
	programs []paddedProgram
	// waste adds up, for each bucket, the time that a tighter program would have saved.
	waste map[bucket]float64
	// unpadded counts the shapes that are still to have programs of their own, as the lowerer could not pad the pattern.
	unpadded int
	// isSuperseded is set once there is a wider pattern.
	isSuperseded bool
}

// familyOf returns the family of a spec's sample, which it makes or widens if need be, and the sample's sizes in it.
// It returns nil for a new structure in which nothing is known to vary.
func (s *shapes) familyOf(ctx context.Context, spec *graph.Spec, sample *bounded.Sample) (*family, *bounded.Sizes) {
	if kin, sizes := s.match(sample); sizes != nil {
		return kin, sizes
	}
	s.learning.Lock()
	defer s.learning.Unlock()
	kin, sizes := s.match(sample) // another call may have widened it
	if sizes != nil {
		return kin, sizes
	}
	pattern := bounded.NewPattern(sample)
	narrowest := pattern
	if kin != nil {
		pattern, s.isVaried = kin.pattern.Widen(sample), true
	}
	if s.isVaried { // until then, the site may have just a few fixed shapes
		pattern = s.probe(ctx, spec, pattern)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if kin != nil {
		kin.isSuperseded = true
	}
	kin = &family{pattern: pattern}
	if s.families.Add(sample.Structure, kin); pattern == narrowest {
		return nil, nil
	}
	return kin, pattern.Match(sample)
}

// match returns the family that has a sample's structure, if any, and the sample's sizes if it has that family's pattern too.
func (s *shapes) match(sample *bounded.Sample) (*family, *bounded.Sizes) {
	if kin, found := s.families.Get(sample.Structure); found {
		return kin, kin.pattern.Match(sample)
	}
	return nil, nil
}

// probe widens a pattern with shapes like those of spec.
func (s *shapes) probe(ctx context.Context, spec *graph.Spec, pattern *bounded.Pattern) *bounded.Pattern {
	random := rand.New(rand.NewPCG(1, 1))
	for i, end := 0, quietProbes; i < min(end, maxProbes); i++ {
		// The fragment need not take those shapes.
		_ = s.sampler.Load().Sample(ctx, smaller(spec, s.first, random), func(sample *bounded.Sample, _ *lower.Outcome) error {
			if sample != nil && sample.Structure == pattern.Structure && pattern.Match(sample) == nil {
				pattern, end = pattern.Widen(sample), i+1+quietProbes
			}
			return nil
		})
	}
	return pattern
}

// smaller takes up to half off each size in which spec differs from first. Sizes that were equal in both stay equal, and
// those that were multiples of 8, 16 or 32 in both stay such multiples, for which a program needs fewer variables.
func smaller(spec, first *graph.Spec, random *rand.Rand) *graph.Spec {
	made, drawn := &graph.Spec{Params: slices.Clone(spec.Params), Variables: spec.Variables}, map[[2]int]int{}
	for i, param := range spec.Params {
		shape := param.Shape.Clone()
		if param.Value != nil || len(shape) != len(first.Params[i].Shape) {
			continue
		}
		for axis, was := range first.Params[i].Shape {
			size := shape[axis]
			if size == was || size < 2 {
				continue
			}
			history := [2]int{was, size}
			if drawn[history] == 0 {
				step := min((was|size)&-(was|size), 32)
				if step < 8 {
					step = 1
				}
				drawn[history] = max(2, size-step*random.IntN(size/2/step+1))
			}
			shape[axis] = drawn[history]
		}
		made.Params[i].Shape = shape
	}
	return made
}
