// Package lower compiles a fragment, for one set of input shapes, into a program. It translates the
// fragment's ops into hlo primitives, and package passes takes it from there.
package lower

import (
	"cmp"
	"context"

	"github.com/trestle-ml/trestle/internal/base/codec"
	"github.com/trestle-ml/trestle/internal/base/span"
	"github.com/trestle-ml/trestle/internal/compiler/bounded"
	"github.com/trestle-ml/trestle/internal/compiler/passes"
	"github.com/trestle-ml/trestle/internal/compiler/precision"
	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
)

// Outcome is a program, or the reason why there can be none.
//
// The program takes the fragment's parameters, then those of its variables that have a value. It
// gives the fragment's results, then the new value of each variable in Written. An Opaque value is
// a Ticket on the device.
type Outcome struct {
	Program *hlo.Program
	// Written and Cleared list, by their places in the fragment, the variables that get a new value and those that lose theirs.
	Written, Cleared []int
	Refusal          *op.Refusal
	// Template is set if the program is padded, so that it serves other shapes too.
	Template *bounded.Template
}

// Compile lowers a fragment, which a Dump also sees before the first pass.
// An error other than the context's means that the fragment cannot run on these inputs anywhere.
func Compile(ctx context.Context, fragment *graph.Fragment, spec *graph.Spec, options passes.Options) (*Outcome, error) {
	translate := translateExact
	if spec.Bounds != nil {
		translate = translatePadded
	}
	module, outcome, err := translate(ctx, fragment, spec, options)
	if err != nil || outcome.Refusal != nil {
		return outcome, err
	}
	options.Precision = Precision(fragment.Precision)
	if outcome.Program, err = passes.Run(ctx, module, options); err != nil {
		return nil, err
	}
	return outcome, nil
}

func translateExact(ctx context.Context, fragment *graph.Fragment, spec *graph.Spec, options passes.Options) (module *hlo.Module, outcome *Outcome, err error) {
	ctx, s := span.Start(ctx, "translate")
	defer func() { span.End(s, err) }()
	defer status.Recover(&err)
	if err := fragment.Verify(); err != nil {
		return nil, nil, err
	}
	t := newTranslator(ctx, hlo.NewBuilder(), fragment)
	t.scalar = options.Target.Scalar
	if module, outcome, err = t.orRefusal(t.module(spec, &fragment.Body)); module != nil && options.Dump != nil {
		options.Dump("translate", module)
	}
	return module, outcome, err
}

// translatePadded takes the sample that the executor took, and pads it.
func translatePadded(ctx context.Context, fragment *graph.Fragment, spec *graph.Spec, options passes.Options) (module *hlo.Module, outcome *Outcome, err error) {
	ctx, s := span.Start(ctx, "pad to bounds")
	defer func() { span.End(s, err) }()
	var request bounded.Request
	if err := cmp.Or(fragment.Verify(), codec.Unmarshal(spec.Bounds, &request)); err != nil {
		return nil, nil, err
	}
	err = NewSampler(fragment, options.Target).Sample(ctx, spec, func(sample *bounded.Sample, sampled *Outcome) (err error) {
		if outcome = sampled; sample != nil {
			module, outcome.Template, err = bounded.Pad(sample, &request)
		}
		return err
	})
	if err == nil && module != nil && options.Dump != nil {
		options.Dump("pad", module)
	}
	return module, outcome, err
}

// Precision returns a fragment's precision as the passes take it.
func Precision(p *graph.Precision) precision.Choice {
	if p == nil {
		return precision.Choice{}
	}
	kept := graph.MatchNodes(p.Keep)
	return precision.Choice{DType: p.DType(), Keeps: func(o hlo.Origin) bool { return kept(o.Node, o.Op) >= 0 }}
}

// Translate is Compile without the passes: it returns the module as the ops define it, and an Outcome that has no Program.
func Translate(ctx context.Context, fragment *graph.Fragment, spec *graph.Spec) (*hlo.Module, *Outcome, error) {
	return translateExact(ctx, fragment, spec, passes.Options{})
}

// Inline lowers a region of a host fragment, which must use nothing from outside it, at the builder's place.
func Inline(ctx context.Context, b *hlo.Builder, fragment *graph.Fragment, region *graph.Region, args []*hlo.Value) ([]*hlo.Value, error) {
	return newTranslator(ctx, b, fragment).inline(region, args)
}
