package interp

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/trestle-ml/trestle/internal/backend/device"
	"github.com/trestle-ml/trestle/internal/base/codec"
	"github.com/trestle-ml/trestle/internal/base/span"
	"github.com/trestle-ml/trestle/internal/compiler/bounded"
	"github.com/trestle-ml/trestle/internal/compiler/lower"
	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/pkg/status"
)

// Which padded programs a site compiles. Padding costs each call a little and compiling costs a lot once, so a tighter program
// is compiled when the padding has cost twice what that will. All times are estimates, so that equal calls lead to equal choices.

const (
	compileBase, compilePerInstruction, compilePerConvolution = 2 * time.Millisecond, 25 * time.Microsecond, 500 * time.Microsecond
	// slowCompiler is how many times longer a device with a compiler of its own takes.
	slowCompiler = 500
	// bucketPadding is about how much the tightest padded program adds.
	bucketPadding = 1.0 / 8
	// Shapes get a program of their own after a streak of minStreak launches, with at most maxGap others between each two.
	minStreak, maxGap = 8, 16
	maxBuckets        = 1024
	// A lowerer is asked again after unpaddedShapes, since one of another release refuses all patterns until it is upgraded.
	unpaddedShapes = 64
)

// bucket is a hash of the tightest bounds of some sizes.
type bucket uint64

// costs has, in nanoseconds, what it takes to run some shapes without padding and to compile them.
type costs struct {
	work, compile float64
	// room is how much padding a new program may add so that later shapes fit too.
	room   float64
	bucket bucket
}

func (s *site) costsOf(sample *bounded.Sample, sizes *bounded.Sizes) costs {
	compile := compileBase + time.Duration(sample.Instructions)*compilePerInstruction + time.Duration(sample.Convolutions)*compilePerConvolution
	c := costs{work: sample.Work, compile: float64(compile)}
	c.room = c.compile / 4
	if _, isSlow := s.Device.(device.Compiler); isSlow {
		c.compile, c.room = c.compile*slowCompiler, c.room+3*c.work
	}
	for _, size := range sizes.Variables {
		const multiplier = 1099511628211
		if size > 1 { // others are offsets
			c.bucket = c.bucket*multiplier + bucket(bounded.Bucket(size))
		}
	}
	return c
}

func (c *costs) isWorthPadding() bool { return c.work*bucketPadding < c.compile }

// paddedProgram is a family's note of a program, which may have been evicted since.
type paddedProgram struct {
	key      string
	template *bounded.Template
	// tightFor is set if the program is the tightest for a bucket.
	tightFor *bucket
}

// excess is how much time a tighter program would save.
func (p *paddedProgram) excess(c *costs) float64 {
	if p.tightFor != nil && *p.tightFor == c.bucket {
		return 0
	}
	return max(0, p.template.Work-c.work*(1+bucketPadding))
}

// choosePadded returns a padded program for l.fit, or nil if the shapes need one of their own.
func (l *launch) choosePadded(ctx context.Context) (*heldProgram, error) {
	if found, _ := l.holdPadded(ctx); found != nil {
		return found, nil
	}
	unlock, err := l.shapes.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	found, isCovered := l.holdPadded(ctx) // another call may have compiled it
	if found == nil && !l.isCurrent(l.fit) {
		if err := l.refit(ctx); err != nil || l.fit.family == nil {
			return nil, err
		}
		found, isCovered = l.holdPadded(ctx)
	}
	if found != nil {
		return found, nil
	}
	room, why := l.fit.room, lower.Padded
	if isCovered || l.call.ahead != nil {
		room, why = 0, lower.Tighter
	}
	if l.call.ahead != nil {
		why = lower.CompiledAhead
	}
	if found, err = l.compilePadded(ctx, l.spec(), l.fit, room, why); err != nil && (ctx.Err() != nil || status.CodeOf(err).Retryable()) {
		return nil, err
	}
	return found, nil // the shapes may still fit in memory without padding, or be such as cannot be padded
}

// isCurrent is false if a fit's pattern has been widened since it was made, or has turned out to have no padded programs.
func (s *site) isCurrent(f *fit) bool {
	s.shapes.mu.Lock()
	defer s.shapes.mu.Unlock()
	return !f.family.isSuperseded && f.family.unpadded == 0
}

// holdPadded returns the quickest loaded program that admits l.fit, unless compiling would be quicker still. It reports whether any admits it.
func (l *launch) holdPadded(ctx context.Context) (found *heldProgram, isCovered bool) {
	l.shapes.mu.Lock()
	defer l.shapes.mu.Unlock()
	f, kin, tolerated := l.fit, l.fit.family, l.fit.compile/2
	if l.call.ahead != nil {
		tolerated = l.call.ahead.tolerated(&f.costs)
	}
	for i := 0; i < len(kin.programs); i++ { // the quickest come first
		p := &kin.programs[i]
		if !p.template.Admits(f.sizes) {
			continue
		}
		if p.excess(&f.costs) > tolerated {
			return nil, true
		}
		if found = l.programs.Hold(p.key); found != nil {
			if !l.call.dry {
				l.noteWaste(ctx, p)
			}
			return found, true
		}
		kin.programs, i = slices.Delete(kin.programs, i, i+1), i-1
	}
	return nil, false
}

// noteWaste counts a launch of a padded program, and starts to compile a better one if that has become worth it.
func (l *launch) noteWaste(ctx context.Context, p *paddedProgram) {
	f, kin := l.fit, l.fit.family
	if l.shapes.padded++; l.shapes.padded-f.last > maxGap {
		f.streak, f.waste = 0, 0
	}
	const leastWaste = float64(time.Microsecond)
	f.last, f.streak, f.waste = l.shapes.padded, f.streak+1, f.waste+max(p.template.Work-f.work, f.work*bucketPadding, leastWaste)
	if kin.waste == nil || len(kin.waste) > maxBuckets {
		kin.waste = map[bucket]float64{}
	}
	kin.waste[f.bucket] += p.excess(&f.costs)
	isHot := f.streak >= minStreak && f.waste > f.compile/4
	if l.shapes.improving || !isHot && kin.waste[f.bucket] <= 2*f.compile {
		return
	}
	l.shapes.improving, f.streak, f.waste, kin.waste = true, 0, 0, nil
	s, key, spec := l.site, string(l.key), l.spec()
	s.programs.start(ctx, "improve program", func(ctx context.Context) error {
		err := s.improve(ctx, key, spec, f, isHot)
		if err != nil && ctx.Err() == nil {
			s.Logger.Debug("could not compile a tighter program", "error", err)
		}
		return err
	})
}

// improve compiles the exact program of some shapes, or the tightest padded one.
func (s *site) improve(ctx context.Context, key string, spec *graph.Spec, f *fit, exact bool) (err error) {
	var better *heldProgram
	defer func() {
		if better != nil {
			better.Release()
		}
		s.shapes.mu.Lock()
		defer s.shapes.mu.Unlock()
		s.shapes.improving = false
	}()
	defer status.Recover(&err)
	if exact {
		better, err = s.acquire(ctx, key, spec, lower.Hot)
	} else {
		better, err = s.compilePadded(ctx, spec, f, 0, lower.Tighter)
	}
	return err
}

// compilePadded adds a program to the family of a fit. The padding may take so many nanoseconds more than it must.
func (s *site) compilePadded(ctx context.Context, spec *graph.Spec, f *fit, room float64, why lower.Reason) (found *heldProgram, err error) {
	kin := f.family
	fitCtx, fitting := startFitting(ctx)
	err = s.shapes.sampler.Load().Sample(fitCtx, spec, func(sample *bounded.Sample, _ *lower.Outcome) (err error) {
		spec.Bounds, err = codec.Marshal(kin.pattern.Request(sample, room))
		return err
	})
	if span.End(fitting, err); err != nil {
		return nil, err
	}
	found, err = s.acquire(ctx, s.key+codec.Hash(spec.Bounds), spec, why)
	s.shapes.mu.Lock()
	defer s.shapes.mu.Unlock()
	if err != nil {
		if status.CodeOf(err) == status.Unsupported {
			kin.unpadded = unpaddedShapes
		}
		return nil, err
	}
	added := paddedProgram{key: found.Value.key, template: found.Value.template}
	if room == 0 {
		added.tightFor = &f.bucket
	}
	loaded, _ := s.programs.of(s.key)
	kin.programs = slices.DeleteFunc(kin.programs, func(p paddedProgram) bool {
		return !slices.ContainsFunc(loaded, func(held *heldProgram) bool { return held.Value.key == p.key })
	})
	at, _ := slices.BinarySearchFunc(kin.programs, added.template.Work, func(p paddedProgram, work float64) int { return cmp.Compare(p.template.Work, work) })
	kin.programs = slices.Insert(kin.programs, at, added)
	return found, nil
}
