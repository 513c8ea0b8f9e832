package interp

import (
	"context"
	"sync"
	"sync/atomic"
	"unsafe"

	"go.opentelemetry.io/otel/trace"

	"github.com/trestle-ml/trestle/internal/base/cache"
	"github.com/trestle-ml/trestle/internal/base/span"
	"github.com/trestle-ml/trestle/internal/compiler/bounded"
	"github.com/trestle-ml/trestle/internal/compiler/lower"
	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/internal/ops/op"
	"github.com/trestle-ml/trestle/internal/runtime/slots"
	"github.com/trestle-ml/trestle/pkg/status"
)

// What a site learns of its shapes. Its first get a program of their own, and any others are translated and
// matched with a pattern, whose padded programs they then share.

const (
	maxFamilies = 64
	// maxFitBytes bounds what a site remembers of its shapes, and fitBytes is what one takes beside its key and its sizes.
	maxFitBytes, fitBytes = 2 << 20, 400
)

// shapes is that part of a site.
type shapes struct {
	fits     cache.Cache[string, *fit]
	families cache.Cache[bounded.Digest, *family]
	// compiling is a lock that a caller can give up waiting for. Callers that come together need few programs between them.
	compiling chan struct{}
	sampler   atomic.Pointer[lower.Sampler]
	// learning is held while a family is made. It guards isVaried, which is set once one has been widened.
	learning sync.Mutex
	isVaried bool

	// mu guards these, and what changes in the site's fits and families.
	mu       sync.Mutex
	firstKey string
	first    *graph.Spec
	// padded counts the launches of padded programs.
	padded    int
	improving bool
}

func (s *shapes) init() {
	s.fits.Limit, s.fits.Cost = maxFitBytes, func(f *fit) int64 { return int64(fitBytes + f.keyBytes + f.sizes.Bytes()) }
	s.families.Limit, s.compiling = maxFamilies, make(chan struct{}, 1)
}

// fit is what translating one set of shapes has shown.
type fit struct {
	writes
	refusal *op.Refusal
	// family is nil if the shapes are to have a program of their own.
	family *family
	sizes  *bounded.Sizes
	costs
	keyBytes int
	// A streak is launches with few others between them. last is the site's count at its latest, and waste what padding has cost it.
	last, streak int
	waste        float64
}

// spec returns the shapes of the launch's inputs, in a form that outlives the call.
func (l *launch) spec() *graph.Spec {
	args := make([]graph.ArgSpec, len(l.inputs))
	for i, input := range l.inputs {
		if !input.isDead() {
			args[i].DType, args[i].Shape = input.typeOf().DType, input.typeOf().Shape
		}
		if l.isKnown(i) {
			args[i].Value = input.tensor.Clone()
		}
	}
	return &graph.Spec{Params: args[:len(l.roles)], Variables: args[len(l.roles):]}
}

// choose returns the program for shapes that have none of their own loaded. It returns nil if l.fit has a refusal.
func (l *launch) choose(ctx context.Context) (*heldProgram, error) {
	isGuess, known := l.call.dry && l.call.ahead == nil, false
	if l.fit, known = l.shapes.fits.Get(unsafe.String(unsafe.SliceData(l.key), len(l.key))); !known && !isGuess && !l.isFirst() {
		if err := l.startSampling(ctx); err != nil {
			return nil, err
		}
		if err := l.refit(ctx); err != nil {
			return nil, err
		}
	}
	switch {
	case l.fit == nil || isGuess:
	case l.fit.refusal != nil:
		return nil, nil //nolint:nilerr // a refusal is an answer
	case l.call.ahead != nil:
		return l.anticipate(ctx)
	case l.fit.family != nil:
		if found, err := l.choosePadded(ctx); found != nil || err != nil {
			return found, err
		}
	}
	return l.acquireExact(ctx)
}

// acquireExact returns the program of the launch's own shapes.
func (l *launch) acquireExact(ctx context.Context) (*heldProgram, error) {
	defer slots.Pause(ctx)()
	return l.acquire(ctx, string(l.key), l.spec(), l.reasonForExact())
}

// reasonForExact says why the launch's shapes get a program of their own.
func (l *launch) reasonForExact() lower.Reason {
	switch {
	case l.call.dry:
		return lower.AtLoad
	case l.fit == nil:
		return lower.FirstShapes
	default:
		return lower.NewShapes
	}
}

// isFirst reports whether the shapes are the first that the site has met, and so may well be its only ones.
func (l *launch) isFirst() bool {
	l.shapes.mu.Lock()
	defer l.shapes.mu.Unlock()
	if l.shapes.first == nil {
		l.shapes.firstKey, l.shapes.first = string(l.key), l.spec()
	}
	return l.shapes.firstKey == string(l.key)
}

// startFitting begins a span with no children, as the translations in it are not those of a compilation.
func startFitting(ctx context.Context) (context.Context, trace.Span) {
	ctx, fitting := span.Start(ctx, "fit shapes")
	return trace.ContextWithSpanContext(ctx, trace.SpanContextFromContext(ctx)), fitting
}

// refit sets l.fit by translating the fragment for the launch's shapes.
func (l *launch) refit(ctx context.Context) (err error) {
	ctx, fitting := startFitting(ctx)
	defer func() { span.End(fitting, err) }()
	spec, f := l.spec(), new(fit)
	err = l.shapes.sampler.Load().Sample(ctx, spec, func(sample *bounded.Sample, outcome *lower.Outcome) error {
		if f.writes, f.refusal, f.keyBytes = (writes{outcome.Written, outcome.Cleared}), outcome.Refusal, len(l.key); sample == nil {
			return nil
		}
		if f.family, f.sizes = l.shapes.familyOf(ctx, spec, sample); f.family != nil {
			l.shapes.mu.Lock()
			defer l.shapes.mu.Unlock()
			if f.costs = l.costsOf(sample, f.sizes); f.family.unpadded > 0 || !f.isWorthPadding() {
				f.family.unpadded, f.family = max(f.family.unpadded-1, 0), nil
			}
		}
		return nil
	})
	if err == nil {
		l.fit = f
		l.shapes.fits.Add(string(l.key), f)
	}
	return err
}

// startSampling makes the site's sampler if there is none, and starts a family with the first shapes.
func (s *site) startSampling(ctx context.Context) error {
	if s.shapes.sampler.Load() != nil {
		return nil
	}
	unlock, err := s.shapes.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if s.shapes.sampler.Load() != nil {
		return nil
	}
	ctx, fitting := startFitting(ctx)
	defer fitting.End()
	fragment, err := s.fetchFragment(ctx, s.key)
	if err != nil {
		return err
	}
	sampler := lower.NewSampler(fragment, s.Device.Target())
	_ = sampler.Sample(ctx, s.shapes.first, func(sample *bounded.Sample, _ *lower.Outcome) error { // its own call has had any error
		if sample != nil {
			s.shapes.familyOf(ctx, s.shapes.first, sample)
		}
		return nil
	})
	s.shapes.sampler.Store(sampler)
	return nil
}

// lock takes the site's turn to compile, and gives up the call's slot until that ends.
func (s *shapes) lock(ctx context.Context) (unlock func(), err error) {
	resume, watch := slots.Pause(ctx), span.Watch(ctx)
	defer watch.LapIfSlow("wait for compilation")
	select {
	case s.compiling <- struct{}{}:
		return func() {
			<-s.compiling
			resume()
		}, nil
	case <-ctx.Done():
		resume()
		return nil, status.From(ctx.Err())
	}
}
