package bounded

import (
	"bytes"
	"slices"

	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Term is a number of a pattern: a fixed one, or a variable.
type Term struct {
	// Variable counts from 1, and is 0 for a fixed number.
	Variable int
	Fixed    int
}

func (t Term) isOpen() bool { return t.Variable > 0 }

func (t Term) of(variables []int) int {
	if t.isOpen() {
		return variables[t.Variable-1]
	}
	return t.Fixed
}

// Pattern is what some samples of one structure have in common. Numbers that were equal in each of them are one variable.
// A pattern never changes.
type Pattern struct {
	Structure Digest
	terms     []Term
	variables int
	// literals has nil for each that varies.
	literals []*tensor.Tensor
}

// Sizes is what sets one sample apart from the others of its pattern.
type Sizes struct {
	Variables []int
	Literals  []*tensor.Tensor
}

// Bytes is about the memory that the sizes take.
func (s *Sizes) Bytes() int {
	if s == nil {
		return 0
	}
	total := 8 * len(s.Variables)
	for _, literal := range s.Literals {
		total += len(literal.Bytes())
	}
	return total
}

// NewPattern returns the pattern that matches only s.
func NewPattern(s *Sample) *Pattern {
	p := &Pattern{Structure: s.Structure, terms: make([]Term, len(s.numbers)), literals: slices.Clone(s.literals)}
	for i, n := range s.numbers {
		p.terms[i].Fixed = n
	}
	return p
}

// Widen returns the narrowest pattern that matches what p does and s, which must have p's structure.
func (p *Pattern) Widen(s *Sample) *Pattern {
	type history struct {
		was Term
		is  int
	}
	wider, variables := &Pattern{Structure: p.Structure, terms: slices.Clone(p.terms), literals: slices.Clone(p.literals)}, map[history]int{}
	for i, n := range s.numbers {
		if h := (history{p.terms[i], n}); h.was != (Term{Fixed: n}) {
			if variables[h] == 0 {
				variables[h] = len(variables) + 1
			}
			wider.terms[i] = Term{Variable: variables[h]}
		}
	}
	for i, literal := range p.literals {
		if literal != nil && !sameLiteral(literal, s.literals[i]) {
			wider.literals[i] = nil
		}
	}
	wider.variables = len(variables)
	return wider
}

func sameLiteral(a, b *tensor.Tensor) bool {
	return a == b || a.Shape().Equal(b.Shape()) && bytes.Equal(a.Bytes(), b.Bytes())
}

// Match returns the sizes of a sample, or nil if it does not have the pattern.
func (p *Pattern) Match(s *Sample) *Sizes {
	if s.Structure != p.Structure {
		return nil
	}
	sizes := &Sizes{Variables: make([]int, 0, p.variables)}
	for i, term := range p.terms {
		if term.Variable > len(sizes.Variables) { // they are numbered as they first appear
			sizes.Variables = append(sizes.Variables, s.numbers[i])
		}
		if term.of(sizes.Variables) != s.numbers[i] {
			return nil
		}
	}
	for i, literal := range p.literals {
		if literal == nil {
			sizes.Literals = append(sizes.Literals, s.literals[i])
		} else if !sameLiteral(literal, s.literals[i]) {
			return nil
		}
	}
	return sizes
}

// Request asks for a padded program of a pattern. It goes with the shapes of one sample, which the program must admit.
type Request struct {
	// Sample is the digest of that sample, as a lowerer of another release may translate the shapes otherwise.
	Sample Digest
	// Variables has the variable, or 0, of each of its numbers, and Literals lists its literals that vary.
	Variables, Literals []int
	// Spare is how many nanoseconds the padding may add to that sample's time, so that larger shapes fit too.
	Spare float64
}

// Request returns the request for a sample that matches the pattern.
func (p *Pattern) Request(s *Sample, spare float64) *Request {
	r := &Request{Sample: s.digest(), Variables: make([]int, len(p.terms)), Spare: spare}
	for i, term := range p.terms {
		r.Variables[i] = term.Variable
	}
	for i, literal := range p.literals {
		if literal == nil {
			r.Literals = append(r.Literals, i)
		}
	}
	return r
}
