package index

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"unsafe"

	"github.com/trestle-ml/trestle/internal/base/buffers"
	"github.com/trestle-ml/trestle/internal/ops/internal/dense"
	"github.com/trestle-ml/trestle/internal/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

func uniqueDefs() []op.Def {
	const (
		types      = "T: numbers|bool|string, out_idx: indices = int32"
		plain      = " {" + types + "}"
		alongAxis  = " {" + types + ", Taxis: indices = int64}"
		results    = " -> (y: T, idx: out_idx)"
		withCounts = " -> (y: T, idx: out_idx, count: out_idx)"
	)
	return []op.Def{
		{Signature: "Unique(x: T)" + results + plain, Kernel: unique},
		{Signature: "UniqueV2(x: T, axis: Taxis)" + results + alongAxis, Kernel: unique},
		{Signature: "UniqueWithCounts(x: T)" + withCounts + plain, Kernel: unique},
		{Signature: "UniqueWithCountsV2(x: T, axis: Taxis)" + withCounts + alongAxis, Kernel: unique},
		{Signature: "ListDiff(x: T, y: T) -> (out: T, idx: out_idx)" + plain, Kernel: listDifference},
	}
}

// grouping numbers the distinct values of a list in the order in which they first appear.
type grouping struct {
	groups []int32 // for each entry
	firsts []int   // for each group, the position of its first entry
}

// group relies on Go's equality, under which the zeros are the same and every NaN differs, as in TensorFlow.
func group[T comparable](values []T) grouping {
	const mostReserved = 1 << 16 // a long list may have few distinct values
	room := min(len(values), mostReserved)
	g := grouping{groups: make([]int32, 0, len(values)), firsts: make([]int, 0, room)}
	for ; len(g.groups) < len(values); room *= 4 {
		extend(&g, values, min(room, len(values)))
	}
	return g
}

// extend groups more of the values, until there are so many groups. A map would take twice as long, and leave more garbage than the rest of a small call.
func extend[T comparable](g *grouping, values []T, room int) {
	// A slot of the table holds one more than the position of a first entry. At least half stay 0.
	table := buffers.Get(8 << bits.Len(uint(room)))
	defer buffers.Put(table)
	clear(table)
	slots, seed := unsafe.Slice((*uint32)(unsafe.Pointer(&table[0])), len(table)/4), maphash.MakeSeed()
	slotOf := func(value T) *uint32 {
		for at := maphash.Comparable(seed, value); ; at++ {
			if slot := &slots[at&uint64(len(slots)-1)]; *slot == 0 || values[*slot-1] == value {
				return slot
			}
		}
	}
	for _, first := range g.firsts {
		*slotOf(values[first]) = uint32(first + 1)
	}
	for i := len(g.groups); i < len(values) && len(g.firsts) < room; i++ {
		if slot := slotOf(values[i]); *slot != 0 {
			g.groups = append(g.groups, g.groups[*slot-1])
		} else {
			*slot, g.groups, g.firsts = uint32(i+1), append(g.groups, int32(len(g.firsts))), append(g.firsts, i)
		}
	}
}

func groupElements(x *tensor.Tensor) grouping {
	switch dtype := x.DType(); {
	case dtype == tensor.String:
		return group(tensor.Data[string](x))
	case dtype.IsComplex():
		return group(x.Complex128s())
	case dtype.IsFloat():
		return group(x.Float64s())
	case dtype == tensor.Int32:
		return group(tensor.Data[int32](x))
	default:
		return group(dense.As[int64](x))
	}
}

// groupSlices groups the slices along an axis, by the groups of their elements.
func groupSlices(x *tensor.Tensor, axis int) grouping {
	elements := groupElements(x)
	if x.Rank() == 1 {
		return elements
	}
	length, inner := x.Shape()[axis], x.Shape()[axis+1:].Size()
	keys, key := make([]string, length), []byte{}
	for i := range keys {
		key = key[:0]
		for start := i * inner; start < x.Len(); start += length * inner {
			for _, number := range elements.groups[start : start+inner] {
				key = binary.AppendUvarint(key, uint64(number))
			}
		}
		keys[i] = string(key)
	}
	return group(keys)
}

// take returns the slices of x at the given positions along an axis.
func take(x *tensor.Tensor, axis int, positions []int) *tensor.Tensor {
	shape := x.Shape().Clone()
	length, inner := shape[axis], shape[axis+1:].Size()
	shape[axis] = len(positions)
	result := tensor.New(x.DType(), shape)
	for outer := 0; outer*len(positions)*inner < result.Len(); outer++ {
		dense.Pick(result.View(outer*len(positions)*inner, shape[axis:]), x.View(outer*length*inner, x.Shape()[axis:]), positions, inner)
	}
	return result
}

func vector(dtype tensor.DType, values []int) *tensor.Tensor {
	return tensor.FromInts(dtype, tensor.Shape{len(values)}, values)
}

func uniqueAxis(k *op.Call) (int, error) {
	if len(k.In) == 1 || k.In[1].Shape().Equal(tensor.Shape{0}) {
		return 0, k.WantRanks(1)
	}
	if !k.In[1].Shape().Equal(tensor.Shape{1}) {
		return 0, status.Invalidf("the axis must be a vector of at most one element, got shape %v", k.In[1].Shape())
	}
	return op.Axis(k.In[1].Ints()[0], k.In[0].Rank())
}

func unique(k *op.Call) ([]*tensor.Tensor, error) {
	axis, err := uniqueAxis(k)
	if err != nil {
		return nil, err
	}
	// An empty tensor may have a dimension that is longer than any list could be.
	if err := tensor.CheckSize(tensor.String, k.In[0].Shape()[axis:axis+1]); err != nil {
		return nil, err
	}
	g, indexType := groupSlices(k.In[0], axis), k.OutTypes[1]
	outputs := []*tensor.Tensor{take(k.In[0], axis, g.firsts), tensor.Vector(g.groups...).Cast(indexType)}
	if len(k.OutTypes) == len(outputs) {
		return outputs, nil
	}
	counts := make([]int32, len(g.firsts))
	for _, number := range g.groups {
		counts[number]++
	}
	return append(outputs, tensor.Vector(counts...).Cast(indexType)), nil
}

func listDifference(k *op.Call) ([]*tensor.Tensor, error) {
	if err := k.WantRanks(1, 1); err != nil {
		return nil, err
	}
	x, removed := k.In[0], k.In[1]
	both, err := op.NewTensor(x.DType(), removed.Len()+x.Len())
	if err != nil {
		return nil, err
	}
	tensor.Copy(both, 0, removed, 0, removed.Len())
	tensor.Copy(both, removed.Len(), x, 0, x.Len())
	g := groupElements(both)
	var kept []int
	for i, number := range g.groups[removed.Len():] {
		if g.firsts[number] >= removed.Len() {
			kept = append(kept, i)
		}
	}
	return op.Many(take(x, 0, kept), vector(k.OutTypes[1], kept))
}
