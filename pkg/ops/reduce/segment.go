package reduce

import (
	"fmt"
	"slices"

	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/ops/internal/emit"
	"github.com/trestle-ml/trestle/pkg/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

func segmentDefs() []op.Def {
	const (
		sorted   = "(data: T, segment_ids: Tindices) -> (output: T) {Tindices: indices, T: "
		numbered = "(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> (output: T) " +
			"{Tindices: int16|indices, Tnumsegments: indices = int32, T: "
	)
	defs := []op.Def{{Signature: "SegmentMean" + sorted + "numbers}", Kernel: overSortedSegments(segmentMean)}}
	for _, kind := range []struct {
		name, types string
		combiner    hlo.Op
	}{{"Sum", "numbers}", hlo.Add}, {"Prod", "numbers}", hlo.Multiply}, {"Max", "reals}", hlo.Maximum}, {"Min", "reals}", hlo.Minimum}} {
		defs = append(defs,
			op.Def{Signature: "Segment" + kind.name + sorted + kind.types, Kernel: overSortedSegments(sortedSegments(kind.combiner))},
			emit.Def("Segment"+kind.name+"V2"+numbered+kind.types, unsortedSegments(kind.combiner), "num_segments"),
			emit.Def("UnsortedSegment"+kind.name+numbered+kind.types, unsortedSegments(kind.combiner), "num_segments"))
	}
	return defs
}

func isExtreme(combiner hlo.Op) bool { return combiner == hlo.Maximum || combiner == hlo.Minimum }

// combineSegments folds the rows of data into count rows that start as initial.
func combineSegments(combiner hlo.Op, initial, data, ids *hlo.Value, count int) *hlo.Value {
	return initial.BroadcastTo(append(tensor.Shape{count}, data.Shape[ids.Rank():]...)).Scatter(combiner, ids, data)
}

func unsortedSegments(combiner hlo.Op) emit.Func {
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
			c.B.Check(ids.Lt(c.B.Int(ids.DType, count)), fmt.Sprintf("segment ids must be below %d, got {}", count), ids)
		}
		return combineSegments(combiner, initial, data, ids, count), nil
	}
}

// segmenter reduces data by sorted ids. Sizes holds the number of rows in each segment.
type segmenter func(data, ids, sizes *hlo.Value) *hlo.Value

// overSortedSegments is a kernel because the last id decides the shape.
func overSortedSegments(reduce segmenter) op.KernelFunc {
	return func(k *op.Call) ([]*tensor.Tensor, error) {
		data, ids := k.In[0], k.In[1]
		if ids.Rank() != 1 || !emit.HasPrefix(data.Shape(), ids.Shape()) {
			return nil, status.Invalidf("want one segment id for each row of shape %v, got shape %v", data.Shape(), ids.Shape())
		}
		sizes, err := segmentSizes(ids)
		if err != nil {
			return nil, err
		}
		return emit.Evaluate(k.Context, func(b *hlo.Builder) []*hlo.Value {
			column := b.Constant(sizes).Reshape(append([]int{sizes.Len()}, hlo.Repeat(1, data.Rank()-1)...)...)
			return []*hlo.Value{reduce(emit.Widen(b.Constant(data)), b.Constant(ids), column).Convert(data.DType())}
		})
	}
}

func segmentSizes(ids *tensor.Tensor) (*tensor.Tensor, error) {
	values, count := ids.Ints(), 0
	if len(values) > 0 {
		if values[0] < 0 || !slices.IsSorted(values) {
			return nil, status.Invalidf("segment ids must be sorted and not negative, got %v", ids)
		}
		count = values[len(values)-1] + 1
	}
	sizes, err := op.NewTensor(tensor.Int32, count)
	if err != nil {
		return nil, err
	}
	counts := tensor.Data[int32](sizes)
	for _, id := range values {
		counts[id]++
	}
	return sizes, nil
}

func sortedSegments(combiner hlo.Op) segmenter {
	return func(data, ids, sizes *hlo.Value) *hlo.Value {
		result := combineSegments(combiner, data.Builder().Constant(hlo.Identity(combiner, data.DType)), data, ids, sizes.Size())
		if isExtreme(combiner) {
			return sizes.Eq(sizes.Scalar(0)).Select(data.Scalar(0), result)
		}
		return result
	}
}

func segmentMean(data, ids, sizes *hlo.Value) *hlo.Value {
	return sortedSegments(hlo.Add)(data, ids, sizes).Div(sizes.Max(sizes.Scalar(1)).Convert(data.DType))
}
