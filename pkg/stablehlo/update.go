package stablehlo

import (
	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// updateSlice writes a DynamicUpdateSlice. XLA does one in place, and takes care if the update is read from the same
// operand, but not if it is read from another view of that memory. Such an update is merged in by a selection instead.
func (w *writer) updateSlice(v *hlo.Value, x, update value, starts []value) value {
	into := func(x, update value) value {
		return w.call("dynamic_update_slice", x.Type, "", append([]value{x, update}, starts...)...)
	}
	if !readsAnotherView(v.Operands[1], v.Operands[0]) {
		return into(x, update)
	}
	updated := into(w.zeros(x.as(tensor.Bool)), w.full(update.as(tensor.Bool), 1))
	return w.choose(updated, into(w.zeros(x.Type), update), x)
}

// readsAnotherView reports whether update is computed from a value other than x that may share x's memory.
func readsAnotherView(update, x *hlo.Value) bool {
	memory, seen := memoryOf(x), map[*hlo.Value]bool{x: true}
	for pending := []*hlo.Value{update}; len(pending) > 0; pending = pending[1:] {
		v := pending[0]
		if seen[v] {
			continue
		}
		if memoryOf(v) == memory {
			return true
		}
		if seen[v] = true; v.Op != hlo.Result {
			pending = append(pending, v.Operands...)
		}
	}
	return false
}

// memoryOf returns the value of which v may be a view. XLA may find any two results of one loop or branch to be the same.
func memoryOf(v *hlo.Value) *hlo.Value {
	for v.Op == hlo.Reshape || v.Op == hlo.Transpose || v.Op == hlo.BitcastConvert {
		v = v.Operands[0]
	}
	if v.Op == hlo.Result {
		return v.Operands[0]
	}
	return v
}
