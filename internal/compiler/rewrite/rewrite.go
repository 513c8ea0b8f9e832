// Package rewrite is what passes are written with: a sweep that offers each instruction of a module to a rule, and
// the questions about values that several passes ask.
package rewrite

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/status"
)

// Rule looks at one instruction, whose operands and regions have been rewritten already, and returns the
// value to use in its place, or nil to keep it. It builds new instructions with the usual methods of
// hlo.Value, or with the rewriter's builder; they follow v, take its Origin, and may use v itself.
// A rule for a tuple op calls ReplaceTuple and returns nil.
type Rule func(r *Rewriter, v *hlo.Value) *hlo.Value

// Rewriter makes one sweep over a module in place. It enters the regions of While and Case, never those
// of Fusion, and keeps the order of what it does not replace.
type Rewriter struct {
	*hlo.Builder

	rule Rule
	// maxDepth is how many generations of new instructions are offered to the rule in their turn.
	maxDepth int
	// Open has the block that is being rewritten, after those around it.
	Open    []*hlo.Block
	facts   map[*hlo.Value]*facts
	unused  []facts
	changed bool
}

// facts is what a rewriter knows of one value.
type facts struct {
	uses   int
	steady bool
	// released is set once the value is unused and no longer counts as a use of its operands.
	released    bool
	replacement *hlo.Value
	// results stand for those of a tuple that was replaced.
	results []*hlo.Value
	dropped bool
}

// Apply offers each instruction of a module to a rule once, and then removes dead code.
func Apply(m *hlo.Module, apply Rule) error {
	_, err := Sweep(m, apply, 0)
	return err
}

// Sweep is Apply that also offers the rule what it builds, to the given depth, and reports any change.
func Sweep(m *hlo.Module, apply Rule, maxDepth int) (changed bool, err error) {
	r := &Rewriter{Builder: hlo.NewBuilder(), rule: apply, maxDepth: maxDepth, facts: make(map[*hlo.Value]*facts, 2*(len(m.Main.Params)+len(m.Main.Values)))}
	r.count(m.Main.Results)
	r.countInside(m.Main.Values)
	for i, param := range m.Main.Params {
		r.about(param).steady = m.Steady[i]
	}
	r.rewriteBlock(m.Main, 0)
	if err := r.Err(); err != nil {
		return false, status.Errorf(status.Internal, "a rewrite built a bad instruction: %v", err)
	}
	m.Main.Prune()
	return r.changed, nil
}

// Uses returns how many operands and block results refer to v. It may count too many, never too few,
// for the instruction under the rule and for all that precede it.
func (r *Rewriter) Uses(v *hlo.Value) int { return r.about(v).uses }

// Steady reports whether v follows from constants and steady parameters alone, and so costs nothing in a warm call.
func (r *Rewriter) Steady(v *hlo.Value) bool {
	if f, seen := r.facts[v]; seen {
		return f.steady
	}
	return followsFromSteady(v, r.Steady)
}

// Steady returns, with no sweep, what Rewriter.Steady would say of each value of a module.
func Steady(m *hlo.Module) map[*hlo.Value]bool {
	steady := map[*hlo.Value]bool{}
	for i, param := range m.Main.Params {
		steady[param] = m.Steady[i]
	}
	m.Main.Walk(func(v *hlo.Value) {
		if followsFromSteady(v, func(operand *hlo.Value) bool { return steady[operand] }) {
			steady[v] = true
		}
	})
	return steady
}

func followsFromSteady(v *hlo.Value, steady func(*hlo.Value) bool) bool {
	switch v.Op {
	case hlo.Parameter, hlo.Blank, hlo.While, hlo.Case, hlo.Check, hlo.HostCompute:
		return false
	default:
		return basics.Every(v.Operands, steady)
	}
}

// ReplaceTuple drops the tuple instruction under the rule, effects and all, and uses results for its own.
func (r *Rewriter) ReplaceTuple(v *hlo.Value, results []*hlo.Value) {
	f := r.about(v)
	f.results, f.dropped, r.changed = results, true, true
}

func (r *Rewriter) about(v *hlo.Value) *facts {
	f := r.facts[v]
	if f == nil {
		if len(r.unused) == 0 {
			r.unused = make([]facts, 64)
		}
		f, r.unused = &r.unused[0], r.unused[1:]
		r.facts[v] = f
	}
	return f
}

func (r *Rewriter) count(used []*hlo.Value) {
	for _, v := range used {
		f := r.about(v)
		f.uses++
		if f.released {
			f.released = false
			r.count(v.Operands)
		}
	}
}

func (r *Rewriter) countInside(values []*hlo.Value) {
	for _, v := range values {
		r.count(v.Operands)
		for _, region := range OpenRegions(v) {
			r.count(region.Results)
			r.countInside(region.Values)
		}
	}
}

// release takes back the uses that v makes of its operands, if nothing uses v.
func (r *Rewriter) release(v *hlo.Value) {
	f := r.about(v)
	if f.uses > 0 || f.released || v.Op.IsTuple() {
		return
	}
	f.released = true
	for _, operand := range v.Operands {
		r.about(operand).uses--
		r.release(operand)
	}
}

// OpenRegions returns the regions of v that may use values from around it.
func OpenRegions(v *hlo.Value) []*hlo.Block {
	if v.Op == hlo.Fusion {
		return nil
	}
	return v.Regions
}

func (r *Rewriter) rewriteBlock(block *hlo.Block, depth int) {
	values := block.Values
	r.Open, block.Values = append(r.Open, block), make([]*hlo.Value, 0, len(values))
	r.Extend(block, func() []*hlo.Value {
		// Emitting a parameter ties it to this builder, so that rules can build on it.
		for _, param := range block.Params {
			r.Emit(param)
		}
		block.Values = block.Values[:0]
		for _, v := range values {
			r.visit(v, depth)
		}
		return r.resolveAll(block.Results)
	})
	r.Open = r.Open[:len(r.Open)-1]
}

func (r *Rewriter) resolve(v *hlo.Value) *hlo.Value {
	for {
		next := r.about(v).replacement
		if next == nil {
			return v
		}
		v = next
	}
}

// resolveAll copies values if it has to change them, since instructions may share such a list.
func (r *Rewriter) resolveAll(values []*hlo.Value) []*hlo.Value {
	shared := true
	for i, v := range values {
		if current := r.resolve(v); current != v {
			if shared {
				values, shared = slices.Clone(values), false
			}
			values[i] = current
		}
	}
	return values
}

func (r *Rewriter) visit(v *hlo.Value, depth int) {
	v.Operands = r.resolveAll(v.Operands)
	if v.Op == hlo.Result && r.about(v.Operands[0]).dropped {
		r.replace(v, r.about(v.Operands[0]).results[v.Index])
		return
	}
	for _, region := range OpenRegions(v) {
		r.rewriteBlock(region, depth)
	}
	r.Origin = v.Origin
	if r.Emit(v); r.Err() != nil {
		return
	}
	f := r.about(v)
	f.steady = followsFromSteady(v, r.Steady)
	if depth > r.maxDepth {
		return
	}
	block := r.Open[len(r.Open)-1]
	end := len(block.Values)
	replacement := r.rule(r, v)
	if r.Err() != nil {
		return
	}
	built := slices.Clone(block.Values[end:])
	if f.dropped {
		end--
	}
	block.Values = block.Values[:end]
	if f.dropped || replacement != nil && replacement != v {
		r.insert(v, replacement, built, depth)
	}
}

// insert appends what a rule built, and lets replacement stand for v from then on.
func (r *Rewriter) insert(v, replacement *hlo.Value, built []*hlo.Value, depth int) {
	f := r.about(v)
	later := f.uses
	f.uses = 0
	r.countInside(built)
	r.count(f.results)
	if replacement != nil {
		r.count([]*hlo.Value{replacement})
		r.about(replacement).uses += later - 1
		r.release(v)
	}
	for _, fresh := range built {
		r.visit(fresh, depth+1)
	}
	if replacement != nil {
		r.standIn(v, r.resolve(replacement))
	}
}

func (r *Rewriter) replace(v, replacement *hlo.Value) {
	replacement = r.resolve(replacement)
	r.about(replacement).uses += r.about(v).uses
	r.standIn(v, replacement)
}

func (r *Rewriter) standIn(v, replacement *hlo.Value) {
	if !replacement.Equal(v.Type) {
		r.Fail(status.Errorf(status.Internal, "%v of type %v was replaced by %v of type %v", v.Op, v.Type, replacement.Op, replacement.Type))
	}
	if replacement != v {
		r.about(v).replacement, r.changed = replacement, true
	}
}
