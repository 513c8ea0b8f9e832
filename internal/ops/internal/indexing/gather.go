// Package indexing lowers the reading and writing of parts of a tensor, for the ops on tensors and their counterparts on variables.
package indexing

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/ops/internal/emit"
	"github.com/trestle-ml/trestle/internal/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
)

// Gather picks entries of params along axis. The first batchDims dimensions are shared with indices.
func Gather(params, indices *hlo.Value, axis, batchDims int) (*hlo.Value, error) {
	axis, err := op.Axis(axis, params.Rank())
	if err != nil {
		return nil, err
	}
	if batchDims < 0 {
		batchDims += indices.Rank()
	}
	if batchDims < 0 || batchDims > axis || !emit.HasPrefix(indices.Shape, params.Shape[:batchDims]) {
		return nil, status.Invalidf("shapes %v and %v do not share %d batch dimensions before axis %d", params.Shape, indices.Shape, batchDims, axis)
	}
	length := params.Shape[axis]
	if at, known := singleIndex(indices); known && batchDims == 0 && at >= 0 && at < length {
		return params.SliceAxis(axis, at, at+1).Reshape(slices.Concat(params.Shape[:axis], indices.Shape, params.Shape[axis+1:])...), nil
	}
	var result *hlo.Value
	if at := emit.AsIndex(indices, length); at.Rank() == 0 && length > 0 { // as a slice, which is how the passes on loops know a step of a sequence
		one := slices.Concat(params.Shape[:axis], []int{1}, params.Shape[axis+1:])
		result = params.DynamicSlice(emit.Starts(params.Rank(), axis, at), one).Reshape(slices.Delete(one.Clone(), axis, axis+1)...)
	} else {
		result = params.Take(at, axis, batchDims)
	}
	if result.Size() > 0 {
		emit.CheckWithin(indices, 0, length, "indices")
	}
	return result, nil
}

func singleIndex(indices *hlo.Value) (int, bool) {
	if indices.Size() != 1 {
		return 0, false
	}
	return knownInt(indices, 0)
}

func knownInt(x *hlo.Value, position int) (int, bool) {
	element, known := x.FoldElement(position)
	if !known {
		return 0, false
	}
	return element.Ints()[0], true
}

// rows is a tensor seen as a list of the slices that coordinates into its first dimensions name.
type rows struct {
	table *hlo.Value
	// numbers has the dimensions of the coordinates but the last. It is -1 for coordinates that are to be ignored.
	numbers *hlo.Value
	lenient bool
}

// rowsAt reads the last dimension of indices as coordinates into x. Those outside it fail the call,
// unless the op's policy is to ignore them.
func rowsAt(c *op.Lowering, x, indices *hlo.Value) (rows, error) {
	last := indices.Rank() - 1
	if x.Rank() == 0 || last < 0 || indices.Shape[last] > x.Rank() {
		return rows{}, status.Invalidf("indices of shape %v do not hold coordinates into shape %v", indices.Shape, x.Shape)
	}
	indexed := x.Shape[:indices.Shape[last]]
	r := rows{table: x.Reshape(append([]int{indexed.Size()}, x.Shape[len(indexed):]...)...), lenient: c.Text("bad_indices_policy") == "IGNORE"}
	indices = emit.AsIndex(indices, max(indexed.Size(), slices.Max(x.Shape)))
	if len(indexed) == 1 {
		r.numbers = indices.Reshape(indices.Shape[:last]...)
	} else {
		r.numbers = indices.Mul(c.B.Ints(indices.DType, indexed.Strides())).Reduce(hlo.Add, last)
	}
	inside := indices.Ge(indices.Scalar(0)).And(indices.Lt(c.B.Ints(indices.DType, indexed)))
	if r.lenient {
		r.numbers = inside.Reduce(hlo.And, last).Select(r.numbers, indices.Scalar(-1))
	} else {
		c.B.Check(inside, "indices must lie within shape "+x.Shape.String()+", got {}", indices)
	}
	return r, nil
}

// PolicyAttr declares what an op that takes coordinates does with those out of range.
const PolicyAttr = "bad_indices_policy: ''|'DEFAULT'|'ERROR'|'IGNORE' = ''"

// GatherNd picks the slices of params whose coordinates are in the last dimension of indices.
func GatherNd(c *op.Lowering, params, indices *hlo.Value) (*hlo.Value, error) {
	r, err := rowsAt(c, params, indices)
	if err != nil {
		return nil, err
	}
	result := r.table.Take(r.numbers, 0, 0)
	if params.Size() == 0 && r.numbers.Size() > 0 {
		return nil, status.Invalidf("cannot gather from the empty shape %v", params.Shape)
	}
	if r.lenient {
		found := r.numbers.Ge(r.numbers.Scalar(0)).BroadcastInDim(result.Shape, hlo.Axes(r.numbers.Rank())...)
		result = found.Select(result, c.B.Zeros(result.DType, nil))
	}
	return result, nil
}
