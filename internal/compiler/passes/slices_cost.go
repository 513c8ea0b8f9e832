package passes

import (
	"github.com/trestle-ml/trestle/internal/compiler/cost"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

// dropLosses marks as whole the steps whose part is estimated to take longer than all of them, even with what it saves
// the steps before. It reports whether there are any, as their operands then need another plan.
func (s *slicer) dropLosses(m *hlo.Module) (dropped bool) {
	gains := map[*hlo.Value]float64{}
	m.Main.Walk(func(v *hlo.Value) {
		if s.held(v) == nil {
			return
		}
		// Operands may share their steps, so a sum could count one saving many times.
		before := 0.0
		for _, x := range v.Operands {
			before = max(before, gains[x])
		}
		if gain := before + s.gain(v); gain >= 0 {
			gains[v] = gain
		} else {
			s.whole[v], dropped = true, true
			delete(s.steps, v)
		}
	})
	return dropped
}

// gain returns the nanoseconds that one step saves by making only its planned part, which may be negative.
func (s *slicer) gain(v *hlo.Value) float64 {
	twin, reads := s.twinOf(v)
	copying := 0.0
	for i, x := range v.Operands {
		twin.Operands[i] = outline(x, reads[i])
		if s.isCopied(x, reads[i]) {
			copying += cost.Copy(twin.Operands[i])
		}
	}
	if !v.IsProduct() && v.Window == nil { // other steps are fused with their slices
		return cost.Time(v) - cost.Time(twin)
	}
	steady := v.IsProduct() && s.steady[v.Operands[1]]
	return s.time(v, steady) - s.time(twin, steady) - copying
}

// time estimates a product or a window, which takes at least as long as a pass over any operand or its result.
func (s *slicer) time(v *hlo.Value, steady bool) float64 {
	time := cost.Time(v)
	if v.IsProduct() && s.target.Shortcut != nil {
		time *= s.target.Shortcut(v, steady)
	}
	for _, x := range v.Operands {
		time = max(time, cost.Read(x))
	}
	return max(time, cost.Read(v))
}

// isCopied reports whether a part of x has to be copied out of a larger value.
func (s *slicer) isCopied(x *hlo.Value, p part) bool {
	held := s.held(x)
	if !p.within(held).isView(outline(x, held)) {
		return true
	}
	// A reshape stores nothing, so it only hands on the question.
	return held != nil && x.Op == hlo.Reshape && s.isCopied(x.Operands[0], s.steps[x].reads[0])
}

// outline returns a value with the type of a part of x, to estimate with.
func outline(x *hlo.Value, p part) *hlo.Value {
	return &hlo.Value{Op: hlo.Parameter, Type: hlo.Type{DType: x.DType, Shape: p.shape(x.Shape)}}
}
