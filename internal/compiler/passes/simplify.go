package passes

import (
	"bytes"
	"hash/maphash"
	"reflect"
	"slices"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/compiler/rewrite"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

const (
	// What a rule builds is simplified at once, so one sweep finds nearly everything.
	// The limits also stop rules that would undo one another.
	maxRuleDepth, maxSweeps = 24, 2
	// maxFolded bounds the tensors that are computed while compiling. The prepare section takes larger ones.
	maxFolded = 256
)

// simplifications lists the rules for each op that is not elementwise. The first that applies wins.
var simplifications = map[hlo.Op][]rewrite.Rule{
	hlo.Constant:           {shrinkSplat},
	hlo.Reshape:            {dropNoOp, joinReshapes, reshapeBroadcast},
	hlo.BroadcastInDim:     {joinBroadcasts, broadcastAsReshape, squeezeBroadcast},
	hlo.Transpose:          {joinTransposes, transposeAsReshape, transposeBroadcast, swapDotOperands},
	hlo.Reverse:            {dropNoOpReverse},
	hlo.Slice:              {dropNoOp, joinSlices, sliceBroadcast, sliceConcatenation, sliceInsidePad, cropConvolution, sinkTransposeBelowSlice},
	hlo.Pad:                {padAsSlice, joinPads, sinkTransposeBelowPad},
	hlo.Concatenate:        {flattenConcatenation, sinkTransposeBelowConcatenation},
	hlo.DynamicSlice:       {dropNoOp, fixDynamicSlice, dynamicSliceBroadcast},
	hlo.DynamicUpdateSlice: {updateWhole},
	hlo.Gather:             {gatherAsSlice},
	hlo.Reduce:             {reduceNothing, sinkTransposeBelowReduce},
	hlo.ReduceWindow:       {padWindow},
	hlo.Convolution:        {padConvolution, trimKernel},
	hlo.DotGeneral:         {absorbDotTransposes},
	hlo.Check:              {dropPassingCheck},
	hlo.Case:               {inlineKnownCase},
}

var elementwiseSimplifications = []rewrite.Rule{
	dropIdentity, cancelInverse, decideSelect, joinConverts, joinOffsets, divideByPowerOfTwo, shiftInsteadOfDividing, expandPower,
	sinkBroadcasts, sinkTransposes, centreBeforePadding,
}

// Simplify folds constants, applies the rules above, and computes equal values once.
func Simplify(p *hlo.Program) error {
	for range maxSweeps {
		seen := common{seed: maphash.MakeSeed(), values: map[commonKey][]placedValue{}}
		changed, err := rewrite.Sweep(p.Module, func(r *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
			if simpler := simplifyOne(r, v); simpler != nil {
				return simpler
			}
			return seen.earlier(r, v)
		}, maxRuleDepth)
		if !changed || err != nil {
			return err
		}
	}
	return nil
}

func simplifyOne(r *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
	if folded := foldConstants(r, v); folded != nil {
		return folded
	}
	rules := simplifications[v.Op]
	if v.Op.IsElementwise() {
		rules = elementwiseSimplifications
	}
	for _, apply := range rules {
		if simpler := apply(r, v); simpler != nil && simpler != v {
			return simpler
		}
	}
	return nil
}

// foldConstants computes a small value whose operands are known. It leaves broadcasts as they are.
func foldConstants(r *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
	switch {
	case v.Op.IsTuple() || v.Op == hlo.Constant || v.Op == hlo.Result || v.DType.IsObject():
		return nil
	case v.Size() == 0:
		return r.Constant(tensor.New(v.DType, v.Shape))
	case v.Size() > maxFolded || v.Size() > 1 && (v.Op == hlo.BroadcastInDim || v.Op == hlo.Iota) || !basics.Every(v.Operands, isSmallAndKnown):
		return nil
	default:
		return r.Constant(evaluate(v))
	}
}

func isSmallAndKnown(v *hlo.Value) bool {
	return v.Size() <= maxFolded && (v.Op == hlo.Constant || v.Op == hlo.Iota || v.Op == hlo.BroadcastInDim && v.Operands[0].Op == hlo.Constant)
}

func evaluate(v *hlo.Value) *tensor.Tensor {
	return hlo.EvaluateOne(v, basics.Map(v.Operands, evaluate))[0]
}

// shrinkSplat turns a constant whose elements are all the same into a broadcast scalar.
func shrinkSplat(r *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
	data, size := v.Literal.Bytes(), v.DType.Size()
	if v.Size() < 2 || size == 0 || !bytes.Equal(data[size:], data[:len(data)-size]) {
		return nil
	}
	return r.Constant(v.Literal.View(0, nil).Clone()).BroadcastTo(v.Shape)
}

func dropPassingCheck(r *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
	if rewrite.Number(v.Operands[0]) == 1 {
		r.ReplaceTuple(v, nil)
	}
	return nil
}

func inlineKnownCase(r *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
	index := rewrite.Splat(v.Operands[0])
	if index == nil {
		return nil
	}
	branch := v.Regions[min(uint(index.Ints()[0]), uint(len(v.Regions)-1))]
	for _, inner := range branch.Values {
		r.Emit(inner)
	}
	r.ReplaceTuple(v, branch.Results)
	return nil
}

// common finds the instructions that repeat an earlier one.
type common struct {
	seed   maphash.Seed
	values map[commonKey][]placedValue
}

// commonKey is equal for equal instructions, and seldom for others.
type commonKey struct {
	op          hlo.Op
	dtype       tensor.DType
	first, last *hlo.Value
	details     uint64
}

type placedValue struct {
	*hlo.Value
	block *hlo.Block
}

func (c common) key(v *hlo.Value) commonKey {
	const hashedBytes, multiplier = 256, 1099511628211
	key := commonKey{op: v.Op, dtype: v.DType, details: uint64(v.Index)}
	if len(v.Operands) > 0 {
		key.first, key.last = v.Operands[0], v.Operands[len(v.Operands)-1]
	}
	if v.Op == hlo.Constant {
		data := v.Literal.Bytes()
		key.details = maphash.Bytes(c.seed, data[:min(len(data), hashedBytes)])
	}
	for _, list := range [...][]int{v.Shape, v.Starts, v.Low} {
		for _, n := range list {
			key.details = key.details*multiplier + uint64(n)
		}
	}
	return key
}

// earlier returns an instruction in scope that computes the same as v, or else remembers v.
func (c common) earlier(r *rewrite.Rewriter, v *hlo.Value) *hlo.Value {
	if v.Op.IsTuple() || v.Op == hlo.Constant && v.DType.Size() == 0 {
		return nil
	}
	key := c.key(v)
	candidates := slices.DeleteFunc(c.values[key], func(other placedValue) bool { return !slices.Contains(r.Open, other.block) })
	c.values[key] = candidates
	for _, other := range candidates {
		if sameInstruction(v, other.Value) {
			return other.Value
		}
	}
	c.values[key] = append(candidates, placedValue{v, r.Open[len(r.Open)-1]})
	return nil
}

func sameInstruction(a, b *hlo.Value) bool {
	switch {
	case !a.Equal(b.Type) || !slices.Equal(a.Operands, b.Operands):
		return false
	case a.Op == hlo.Constant:
		return bytes.Equal(a.Literal.Bytes(), b.Literal.Bytes())
	case a.Op == hlo.BroadcastInDim:
		return slices.Equal(a.Dims, b.Dims)
	default:
		return reflect.DeepEqual(&a.Attrs, &b.Attrs)
	}
}
