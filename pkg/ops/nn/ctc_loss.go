package nn

import (
	"math"
	"slices"

	"github.com/trestle-ml/trestle/pkg/ops/internal/parallel"
	"github.com/trestle-ml/trestle/pkg/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

var sequenceLosses = []op.Def{{
	Signature: "CTCLoss(inputs: T, labels_indices: int64, labels_values: int32, sequence_length: int32) -> (loss: T, gradient: T) " +
		"{T: float32|float64 = float32, preprocess_collapse_repeated: bool = false, ctc_merge_repeated: bool = true, ignore_longer_outputs_than_inputs: bool = false}",
	Kernel: ctcLoss,
}}

// labelRows reads the sparse labels of each sequence.
func labelRows(k *op.Call, batch, classes int) ([][]int, error) {
	cells, values := k.In[1].Ints(), k.In[2].Ints()
	if k.In[2].Rank() != 1 || !k.In[1].Shape().Equal(tensor.Shape{len(values), 2}) {
		return nil, status.Invalidf("want label indices [n,2] and values [n], got shapes %v and %v", k.In[1].Shape(), k.In[2].Shape())
	}
	rows := make([][]int, batch)
	for i, label := range values {
		row := cells[2*i]
		if row < 0 || row >= batch || label < 0 || label >= classes {
			return nil, status.Invalidf("label %d of sequence %d is out of range for %d classes and %d sequences", label, row, classes, batch)
		}
		rows[row] = append(rows[row], label)
	}
	return rows, nil
}

// alignment is the states that a path through a sequence takes in order: the labels, with blanks around each.
type alignment struct {
	states []int
	blank  int
	merge  bool
}

func newAlignment(k *op.Call, labels []int, classes int) (alignment, error) {
	a := alignment{blank: classes - 1, merge: k.Bool("ctc_merge_repeated")}
	if k.Bool("preprocess_collapse_repeated") {
		labels = slices.Compact(labels)
	}
	for len(labels) > 0 && labels[len(labels)-1] == a.blank { // blanks may pad a row
		labels = labels[:len(labels)-1]
	}
	if slices.Contains(labels, a.blank) {
		return a, status.Invalidf("labels %v hold the blank, which is class %d", labels, a.blank)
	}
	a.states = []int{a.blank}
	for _, label := range labels {
		a.states = append(a.states, label, a.blank)
	}
	return a, nil
}

// arrivals returns the log probability of reaching each state at each step, before that step's own class is counted.
func (a alignment) arrivals(logs [][]float64) [][]float64 {
	table := make([][]float64, len(logs))
	for t := range table {
		table[t] = slices.Repeat([]float64{never}, len(a.states))
		if t == 0 {
			copy(table[0], []float64{0, 0})
			continue
		}
		for u, class := range a.states {
			for from := max(0, u-2); from <= u; from++ {
				stuck := from == u && class != a.blank && !a.merge
				needsBlank := from == u-2 && (class == a.blank || a.merge && class == a.states[from])
				if !stuck && !needsBlank {
					table[t][u] = logSum(table[t][u], table[t-1][from]+logs[t-1][a.states[from]])
				}
			}
		}
	}
	return table
}

func reversed[T any](values []T) []T {
	values = slices.Clone(values)
	slices.Reverse(values)
	return values
}

// loss returns the negative log probability of the labels, and replaces the logits with its gradient.
func (a alignment) loss(logits [][]float64) float64 {
	for _, frame := range logits {
		norm := logTotal(frame)
		for class := range frame {
			frame[class] -= norm
		}
	}
	forward := a.arrivals(logits)
	backward := reversed(alignment{reversed(a.states), a.blank, a.merge}.arrivals(reversed(logits)))
	total := never
	for t, frame := range logits {
		through := forward[t]
		for u, class := range a.states {
			through[u] += frame[class] + backward[t][len(through)-1-u]
		}
		total = logTotal(through)
		for class := range frame {
			frame[class] = math.Exp(frame[class])
		}
		for u := 0; u < len(through) && total > never; u++ {
			frame[a.states[u]] -= math.Exp(through[u] - total)
		}
	}
	return -total
}

func ctcLoss(k *op.Call) ([]*tensor.Tensor, error) {
	sequences, classes, err := frames(k, 3, k.In[0].Float64s())
	if err != nil {
		return nil, err
	}
	rows, err := labelRows(k, len(sequences), classes)
	if err != nil {
		return nil, err
	}
	losses, gradient := make([]float64, len(sequences)), make([]float64, k.In[0].Len())
	alignments := make([]alignment, len(sequences))
	for b, sequence := range sequences {
		tooLong := len(rows[b]) > len(sequence)
		if tooLong && k.Bool("ignore_longer_outputs_than_inputs") {
			continue
		} else if tooLong || len(rows[b]) == 0 {
			return nil, status.Invalidf("sequence %d must have from 1 to %d labels, one for each step at most, got %d", b, len(sequence), len(rows[b]))
		}
		if alignments[b], err = newAlignment(k, rows[b], classes); err != nil {
			return nil, err
		}
	}
	const logitCycles = 512
	err = parallel.Each(k.Context, len(sequences), logitCycles*len(gradient)/max(len(sequences), 1), func(start, end int) {
		for b := start; b < end; b++ {
			if alignments[b].states == nil {
				continue
			}
			losses[b] = alignments[b].loss(sequences[b])
			for t, frame := range sequences[b] {
				copy(gradient[(t*len(sequences)+b)*classes:], frame)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return op.Many(tensor.FromFloat64s(k.InTypes[0], tensor.Shape{len(losses)}, losses), tensor.FromFloat64s(k.InTypes[0], k.In[0].Shape(), gradient))
}
