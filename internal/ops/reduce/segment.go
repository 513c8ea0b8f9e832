package reduce

import (
	"strconv"

	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/ops/internal/emit"
	"github.com/trestle-ml/trestle/internal/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

func segmentDefs() []op.Def {
	const (
		sorted   = "(data: T, segment_ids: Tindices) -> (output: T) {Tindices: indices, T: "
		numbered = "(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> (output: T) " +
			"{Tindices: int16|indices, Tnumsegments: indices = int32, T: "
	)
	defs := []op.Def{{Signature: "SegmentMean" + sorted + "numbers}", Kernel: overSortedSegments(hlo.Add, true)}}
	for _, kind := range []struct {
		name, types string
		combiner    hlo.Op
	}{{"Sum", "numbers}", hlo.Add}, {"Prod", "numbers}", hlo.Multiply}, {"Max", "reals}", hlo.Maximum}, {"Min", "reals}", hlo.Minimum}} {
		defs = append(defs,
			op.Def{Signature: "Segment" + kind.name + sorted + kind.types, Kernel: overSortedSegments(kind.combiner, false)},
			emit.Def("Segment"+kind.name+"V2"+numbered+kind.types, unsortedSegments(kind.combiner, skipNaNs), "num_segments"),
			emit.Def("UnsortedSegment"+kind.name+numbered+kind.types, unsortedSegments(kind.combiner, restartAtNaNs), "num_segments"))
	}
	return defs
}

func isExtreme(combiner hlo.Op) bool { return combiner == hlo.Maximum || combiner == hlo.Minimum }

// combineSegments folds the rows of data into count rows that start as initial.
func combineSegments(combiner hlo.Op, initial, data, ids *hlo.Value, count int) *hlo.Value {
	return initial.BroadcastTo(append(tensor.Shape{count}, data.Shape[ids.Rank():]...)).Scatter(combiner, ids, data)
}

// floatExtremes is combineSegments for the maxima or minima of floats, with one of TensorFlow's ways with NaN.
type floatExtremes func(combiner hlo.Op, initial, data, ids *hlo.Value, count int) *hlo.Value

// skipNaNs is what XLA does, which alone has the V2 forms on a CPU.
func skipNaNs(combiner hlo.Op, initial, data, ids *hlo.Value, count int) *hlo.Value {
	return combineSegments(combiner, initial, emit.SkipNaN(combiner, data), ids, count)
}

// restartAtNaNs goes through the rows in order: a NaN replaces what came before, and is replaced by what follows.
// That takes three more passes, so it is worked out only if there is a NaN.
func restartAtNaNs(combiner hlo.Op, initial, data, ids *hlo.Value, count int) *hlo.Value {
	b, plain := data.Builder(), combineSegments(combiner, initial, data, ids, count)
	if data.Size() == 0 || count == 0 {
		return plain
	}
	spoilt := plain.Ne(plain)
	restarted := b.Region(nil, func([]*hlo.Value) []*hlo.Value {
		none := b.Int(tensor.Int32, -1)
		row := b.Iota(tensor.Int32, tensor.Shape{ids.Size()}, 0).Reshape(ids.Shape...).BroadcastInDim(data.Shape, hlo.Axes(ids.Rank())...)
		last, lastNaN := combineSegments(hlo.Maximum, none, row, ids, count), combineSegments(hlo.Maximum, none, data.Ne(data).Select(row, none), ids, count)
		follows, worst := row.Gt(lastNaN.Take(ids.Max(ids.Scalar(0)), 0, 0)), b.Constant(hlo.Identity(combiner, data.DType))
		rest := combineSegments(combiner, worst, follows.Select(data, worst), ids, count)
		return []*hlo.Value{spoilt.And(last.Gt(lastNaN)).Select(rest, plain)}
	})
	unchanged := b.Region(nil, func([]*hlo.Value) []*hlo.Value { return []*hlo.Value{plain} })
	return b.Case(spoilt.Reduce(hlo.Or, hlo.Axes(spoilt.Rank())...).Convert(tensor.Int32), unchanged, restarted)[0]
}

func unsortedSegments(combiner hlo.Op, extremes floatExtremes) emit.Func {
	return func(c *op.Lowering) (*hlo.Value, error) {
		data, count := c.In[0], c.ConstInt(2)
		ids := emit.AsIndex(c.In[1], count)
		if !emit.HasPrefix(data.Shape, ids.Shape) {
			return nil, status.Invalidf("the shape of the data must begin with that of the segment ids, got %v and %v", data.Shape, ids.Shape)
		}
		if count < 0 || c.In[2].Rank() != 0 {
			return nil, status.Invalidf("the number of segments must be a scalar that is not negative, got %v", c.Const(2))
		}
		initial := c.B.Constant(hlo.Identity(combiner, data.DType))
		if isExtreme(combiner) {
			initial = emit.Limit(combiner, data)
		}
		if data.Size() > 0 { // Rows with negative ids are dropped.
			c.B.Check(ids.Lt(c.B.Int(ids.DType, count)), "segment ids must be below "+strconv.Itoa(count)+", got {}", ids)
		}
		if isExtreme(combiner) && data.DType.IsFloat() {
			return extremes(combiner, initial, data, ids, count), nil
		}
		return combineSegments(combiner, initial, data, ids, count), nil
	}
}
