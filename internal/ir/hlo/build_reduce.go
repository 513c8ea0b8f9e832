package hlo

import "slices"

// Methods that build the instructions which combine elements.

// Scatter folds updates into the rows of v that indices name, by combiner, or overwrites them if it is
// None. Updates has the dimensions of indices, then those of a row. V must not be a scalar.
func (v *Value) Scatter(combiner Op, indices, updates *Value) *Value {
	count, inner := indices.Size(), v.Shape[1:].Size()
	return v.Reshape(v.Shape[0], inner).
		emit(Scatter, nil, Attrs{Combiner: combiner}, indices.Reshape(count), updates.Reshape(count, inner)).
		Reshape(v.Shape...)
}

// Reduce removes dims, given in any order, by combiner.
func (v *Value) Reduce(combiner Op, dims ...int) *Value {
	if len(dims) == 0 {
		return v
	}
	dims = slices.Clone(dims)
	slices.Sort(dims)
	return v.emit(Reduce, nil, Attrs{Combiner: combiner, Dims: dims})
}

// ReduceKeep is Reduce that leaves dims in place with size 1.
func (v *Value) ReduceKeep(combiner Op, dims ...int) *Value {
	reduced, shape := v.Reduce(combiner, dims...), v.Shape.Clone()
	if v.builder.err != nil {
		return reduced
	}
	for _, dim := range dims {
		shape[dim] = 1
	}
	return reduced.Reshape(shape...)
}

// complete gives every nil slice but Sizes its default.
func (w Window) complete() *Window {
	orDefault := func(list []int, n int) []int {
		if list == nil {
			return Repeat(n, len(w.Sizes))
		}
		return list
	}
	w.Strides, w.BaseDilations, w.Dilations = orDefault(w.Strides, 1), orDefault(w.BaseDilations, 1), orDefault(w.Dilations, 1)
	w.Low, w.High = orDefault(w.Low, 0), orDefault(w.High, 0)
	return &w
}

// ReduceWindow combines each position of a window over all of v's dimensions. Only Sizes must be set.
func (v *Value) ReduceWindow(combiner Op, window Window) *Value {
	return v.emit(ReduceWindow, nil, Attrs{Combiner: combiner, Window: window.complete()})
}

// Scan returns the running combination along axis.
func (v *Value) Scan(combiner Op, axis int) *Value {
	return v.emit(Scan, nil, Attrs{Combiner: combiner, Axis: axis})
}

// Sort orders v along its last dimension, and others with it, and keeps the first count entries.
// It returns v's, then the others'.
func (v *Value) Sort(direction Direction, count int, others ...*Value) []*Value {
	operands := append([]*Value{v}, others...)
	return v.builder.emitTuple(&Value{Op: Sort, Operands: operands, Attrs: Attrs{Direction: direction, Index: count}}, len(operands))
}
