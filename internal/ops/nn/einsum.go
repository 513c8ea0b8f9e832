package nn

import (
	"slices"
	"strings"

	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// A label names a dimension in an equation. Letters stand for themselves, and the dimensions under
// an ellipsis count down from -1, starting at the last, so that they line up as in broadcasting.
type label int

// term is an operand with a label for each dimension.
type term struct {
	value  *hlo.Value
	labels []label
}

func einsum(equation string, operands ...*hlo.Value) ([]*hlo.Value, error) {
	terms, output, err := parseEquation(equation, operands)
	if err != nil {
		return nil, err
	}
	sizes, err := labelSizes(terms, output)
	if err != nil {
		return nil, err
	}
	for i := range terms {
		terms[i] = terms[i].withoutBroadcasts(sizes).diagonal()
	}
	result := terms[0].summedTo(output)
	if len(terms) == 2 {
		left, right := terms[0], terms[1]
		result = contract(left.summedTo(slices.Concat(output, right.labels)), right.summedTo(slices.Concat(output, left.labels)), output)
	}
	return op.One(result.arranged(output))
}

func parseEquation(equation string, operands []*hlo.Value) (terms []term, output []label, err error) {
	inputs, result, hasArrow := strings.Cut(strings.ReplaceAll(equation, " ", ""), "->")
	subscripts := strings.Split(inputs, ",")
	if !hasArrow || len(subscripts) != len(operands) || len(operands) > 2 {
		return nil, nil, status.Invalidf("equation %q must have an arrow and a term for each of one or two operands, of which there are %d", equation, len(operands))
	}
	widest := 0
	for i, subscript := range subscripts {
		hidden := max(0, operands[i].Rank()-len(strings.Replace(subscript, "...", "", 1)))
		labels := parseLabels(subscript, hidden)
		if len(labels) != operands[i].Rank() {
			return nil, nil, status.Invalidf("term %q does not suit an operand of shape %v", subscript, operands[i].Shape)
		}
		terms, widest = append(terms, term{operands[i], labels}), max(widest, hidden)
	}
	output = parseLabels(result, widest)
	switch {
	case slices.Contains(slices.Concat(terms[0].labels, terms[len(terms)-1].labels, output), '.'):
		return nil, nil, status.Invalidf("equation %q has a full stop outside an ellipsis", equation)
	case widest > 0 && !strings.Contains(result, "..."):
		return nil, nil, status.Invalidf("the result of equation %q needs an ellipsis for %d dimensions", equation, widest)
	}
	return terms, output, nil
}

func parseLabels(subscript string, hidden int) []label {
	var labels []label
	before, after, hasEllipsis := strings.Cut(subscript, "...")
	for _, letter := range []byte(before) {
		labels = append(labels, label(letter))
	}
	for i := hidden; hasEllipsis && i > 0; i-- {
		labels = append(labels, label(-i))
	}
	for _, letter := range []byte(after) {
		labels = append(labels, label(letter))
	}
	return labels
}

func labelSizes(terms []term, output []label) (map[label]int, error) {
	sizes := map[label]int{}
	for _, t := range terms {
		for i, l := range t.labels {
			known, seen := sizes[l]
			switch size := t.value.Shape[i]; {
			case !seen, l < 0 && known == 1:
				sizes[l] = size
			case size != known && (l >= 0 || size != 1):
				return nil, status.Invalidf("shapes %v and %v do not match: a shared dimension has sizes %d and %d",
					terms[0].value.Shape, t.value.Shape, known, size)
			}
		}
	}
	for _, l := range output {
		if _, seen := sizes[l]; !seen {
			return nil, status.Invalidf("label %q of the result is in no operand", rune(l))
		}
	}
	return sizes, nil
}

// split returns the dimensions that satisfy keep, their labels, and the other dimensions.
func (t term) split(keep func(axis int, l label) bool) (kept []int, labels []label, dropped []int) {
	kept, labels = make([]int, 0, len(t.labels)), make([]label, 0, len(t.labels))
	for axis, l := range t.labels {
		if keep(axis, l) {
			kept, labels = append(kept, axis), append(labels, l)
		} else {
			dropped = append(dropped, axis)
		}
	}
	return kept, labels, dropped
}

// withoutBroadcasts drops the dimensions of size 1 that the other operand stretches, so that nothing is repeated.
func (t term) withoutBroadcasts(sizes map[label]int) term {
	kept, labels, _ := t.split(func(axis int, l label) bool { return t.value.Shape[axis] == sizes[l] })
	return term{t.value.Reshape(hlo.Pick(t.value.Shape, kept)...), labels}
}

// masked zeroes the elements whose indices differ along dimensions of the same label.
func (t term) masked() *hlo.Value {
	v, b := t.value, t.value.Builder()
	for axis, l := range t.labels {
		if first := slices.Index(t.labels, l); first != axis {
			v = b.Iota(tensor.Int32, v.Shape, first).Eq(b.Iota(tensor.Int32, v.Shape, axis)).Select(v, v.Scalar(0))
		}
	}
	return v
}

func (t term) isFirst(axis int, l label) bool { return slices.Index(t.labels, l) == axis }

// diagonal leaves one dimension for each label.
func (t term) diagonal() term {
	_, labels, repeats := t.split(t.isFirst)
	return term{t.masked().Reduce(hlo.Add, repeats...), labels}
}

// summedTo sums over the dimensions whose labels are not needed.
func (t term) summedTo(needed []label) term {
	_, labels, dropped := t.split(func(_ int, l label) bool { return slices.Contains(needed, l) })
	return term{t.value.Reduce(hlo.Add, dropped...), labels}
}

func contract(left, right term, output []label) term {
	var dims hlo.DotDims
	var batch []label
	for i, l := range left.labels {
		switch j := slices.Index(right.labels, l); {
		case j < 0:
		case slices.Contains(output, l):
			batch, dims.LeftBatch, dims.RightBatch = append(batch, l), append(dims.LeftBatch, i), append(dims.RightBatch, j)
		default:
			dims.LeftContract, dims.RightContract = append(dims.LeftContract, i), append(dims.RightContract, j)
		}
	}
	_, rows, _ := left.split(func(_ int, l label) bool { return !slices.Contains(right.labels, l) })
	_, columns, _ := right.split(func(_ int, l label) bool { return !slices.Contains(left.labels, l) })
	return term{left.value.DotGeneral(right.value, dims), slices.Concat(batch, rows, columns)}
}

// arranged orders the dimensions as output does. A label that is repeated there makes a diagonal.
func (t term) arranged(output []label) *hlo.Value {
	result := term{labels: output}
	firsts, _, _ := result.split(result.isFirst)
	sources := make([]int, len(output))
	for i, l := range output {
		sources[i] = slices.Index(t.labels, l)
	}
	result.value = t.value.Transpose(hlo.Pick(sources, firsts)...).BroadcastInDim(hlo.Pick(t.value.Shape, sources), firsts...)
	return result.masked()
}
