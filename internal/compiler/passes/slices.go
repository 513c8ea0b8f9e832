package passes

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/compiler/rewrite"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

// hoistSlices finds values of which only a part is read, and has the steps that make them compute only that. A classifier
// reads one token of an encoder's last layer, and the next stage of a ResNet every other pixel of the one before.
func (t Target) hoistSlices(p *hlo.Program) error {
	if !rewrite.Holds(p.Module, func(v *hlo.Value) bool { return skipsElements(v) && canBeCut(v.Operands[0]) }) {
		return nil
	}
	s := &slicer{target: t, steady: rewrite.Steady(p.Module), whole: map[*hlo.Value]bool{}}
	for again := true; again; again = s.saves && s.dropLosses(p.Module) {
		s.wanted, s.steps, s.saves = map[*hlo.Value]part{}, map[*hlo.Value]*partial{}, false
		rewrite.EachOpenBlock(p.Module.Main, s.plan)
	}
	if !s.saves {
		return nil
	}
	if err := rewrite.Apply(p.Module, func(r *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
		if s.held(v) != nil || !slices.ContainsFunc(v.Operands, func(x *hlo.Value) bool { return s.held(x) != nil }) {
			return nil
		}
		return s.build(r, v)
	}); err != nil {
		return err
	}
	return Simplify(p)
}

// skipsElements reports whether all of v may read only a part of its operand.
func skipsElements(v *hlo.Value) bool {
	if v.Window == nil {
		return isSlice(v)
	}
	return !slices.EqualFunc(v.Window.Strides, v.Window.Sizes, func(stride, size int) bool { return stride <= size })
}

type slicer struct {
	target Target
	steady map[*hlo.Value]bool
	// whole has the steps that an earlier plan would have made slower.
	whole map[*hlo.Value]bool
	// wanted covers what the users of a value read.
	wanted map[*hlo.Value]part
	steps  map[*hlo.Value]*partial
	// saves is set once a part has reached a sum. Other steps are fused with their slices anyway.
	saves bool
}

// partial is a step that computes a part of its value, or reads only a part of an operand.
type partial struct {
	made  part
	reads []part
	built *hlo.Value
}

// held returns the part of v that will be computed, or nil if v stays as it is.
func (s *slicer) held(v *hlo.Value) part {
	if step := s.steps[v]; step != nil && !step.made.isWhole() {
		return step.made
	}
	return nil
}

// plan goes backwards, so that it meets a value after all its users.
func (s *slicer) plan(block *hlo.Block) {
	want := func(v *hlo.Value, p part) {
		if earlier, seen := s.wanted[v]; seen {
			p = p.covering(earlier)
		}
		s.wanted[v] = p
	}
	for _, v := range block.Results {
		want(v, nil)
	}
	for _, v := range slices.Backward(block.Values) {
		reads := make([]part, len(v.Operands))
		if made := s.worthMaking(v); (skipsElements(v) || !made.isWhole()) && !s.steady[v] && canBeCut(v) {
			reads = s.readsOf(v, made)
			s.steps[v] = &partial{made: made, reads: reads}
			s.saves = s.saves || !made.isWhole() && (v.IsProduct() || v.Op == hlo.Reduce || v.Op == hlo.ReduceWindow)
		}
		for i, x := range v.Operands {
			want(x, reads[i])
		}
		for _, x := range rewrite.Captures(v) {
			want(x, nil)
		}
	}
}

// worthMaking returns the part of v that is wanted, without the cuts that save little or were found not to pay.
func (s *slicer) worthMaking(v *hlo.Value) part {
	made := make(part, v.Rank())
	for dim, c := range s.wanted[v] {
		if 3*c.count <= 2*c.size && !s.whole[v] {
			made[dim] = c
		}
	}
	return made
}

// take returns a part of x. It builds the steps here, at their first use, as only here is a start at run time sure to be known.
func (s *slicer) take(r *rewrite.Rewriter, x *hlo.Value, p part) *hlo.Value {
	held := s.held(x)
	if held != nil {
		x = s.build(r, x)
	}
	return p.within(held).apply(x)
}

// build returns the part of v that was planned, which it makes once.
func (s *slicer) build(r *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
	step := s.steps[v]
	if step.built != nil {
		return step.built
	}
	twin, reads := s.twinOf(v)
	for i, x := range v.Operands {
		twin.Operands[i] = s.take(r, x, reads[i])
	}
	if isSlice(v) { // taking its operand's part has done its work
		step.built = twin.Operands[0]
	} else {
		step.built = r.Emit(twin)
	}
	return step.built
}

// twinOf returns the instruction that makes the planned part of v, once it is given these parts of its operands.
func (s *slicer) twinOf(v *hlo.Value) (twin *hlo.Value, reads []part) {
	step := s.steps[v]
	twin, reads = rewrite.WithOperands(v, slices.Clone(v.Operands)...), slices.Clone(step.reads)
	twin.Shape = step.made.shape(v.Shape)
	if v.Window != nil {
		twin.Window, reads[0] = windowOver(v, step.made, s.held(v.Operands[0]), slices.Clone(reads[0]))
	}
	return twin, reads
}

// windowOver returns the window that makes a part of v from what is held of its operand, and the part of that to give it.
// A window steps over what it does not read, so that part is cut only at its ends.
func windowOver(v *hlo.Value, made, held, reads part) (*hlo.Window, part) {
	window := *v.Window
	for _, list := range []*[]int{&window.Strides, &window.Dilations, &window.Low, &window.High} {
		*list = slices.Clone(*list)
	}
	for dim := range reads {
		w, slides := slidingAlong(v, dim)
		if !slides {
			continue
		}
		places, have := made[dim].spelledOut(v.Shape[dim]), held.along(dim).spelledOut(v.Operands[0].Shape[dim])
		first, last := w.span(places)
		// From here on, distances count the elements that are held. Negative padding is elements that no window sees.
		axis, step := windowAxis(v, dim), max(1, have.stride)
		stride, low, high := max(1, places.stride*w.stride/step), (have.start-first)/step, (last-have.last())/step
		if -stride < high { // what is too short for one more window may stay
			high = max(high, 0)
		}
		// A slice takes the place of negative padding, unless it would leave nothing.
		if before, after := max(-low, 0), max(-high, 0); before+after < have.count {
			have.start, have.count, low, high = have.start+before*step, have.count-before-after, low+before, high+after
		}
		window.Strides[axis], window.Dilations[axis], window.Low[axis], window.High[axis] = stride, max(1, w.dilation/step), low, high
		reads[dim] = cutOf(have.size, have.start, have.count, have.stride)
	}
	return &window, reads
}
