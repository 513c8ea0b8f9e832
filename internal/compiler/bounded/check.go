package bounded

import (
	"errors"
	"slices"

	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// shown is how many elements of a detail decide a message: one more than it shows makes it say that some are left out.
const shown = hlo.ShownElements + 1

// ErrUnsuited is what Explain makes of a failure that only the padding causes. The program has had no effect, and an exact one must run instead.
var ErrUnsuited = errors.New("a padded program cannot take these values")

// assumption is the number of the checks that stand for none of the sample's.
const assumption = -1

// assume makes the program fail with ErrUnsuited unless every element of ok is true.
func (p *padder) assume(ok *hlo.Value) {
	p.assumes = true
	p.Emit(&hlo.Value{Op: hlo.Check, Operands: []*hlo.Value{ok.Reduce(hlo.And, hlo.Axes(ok.Rank())...)}, Attrs: hlo.Attrs{Index: assumption, Text: ErrUnsuited.Error()}})
}

// check numbers a check, and cuts each detail that has padding down to its first true elements.
func (p *padder) check(v *hlo.Value) *hlo.Value {
	operands := p.all(v.Operands)
	for i, x := range operands {
		if l := slices.Concat(p.shapeOf(v.Operands[i])...); l.isOpen() && x.Size() > 0 {
			operands[i] = x.Reshape(x.Size()).Take(p.places(l, p.count(shown)), 0, 0)
		}
	}
	check := p.copied(v, operands...)
	check.Index, p.checks = p.checks, p.checks+1
	return check
}

// Explain returns the error that the sample's own module would give, if failure is that of a check in a padded program of its pattern.
func (s *Sample) Explain(failure error) error {
	failed, isCheck := errors.AsType[*hlo.FailedCheck](failure)
	if !isCheck {
		return failure
	}
	if failed.Index == assumption {
		return ErrUnsuited
	}
	check, details := s.checks[failed.Index], slices.Clone(failed.Details)
	for i, detail := range details {
		if size := check.Operands[1+i].Size(); size < detail.Len() {
			details[i] = detail.View(0, tensor.Shape{size})
		}
	}
	return hlo.CheckFailure(check, details)
}
