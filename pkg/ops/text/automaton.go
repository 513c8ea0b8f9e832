package text

import (
	"math/bits"
	"regexp/syntax"
	"slices"
	"unicode/utf8"
)

// automaton tells whether ASCII text matches a pattern, with one look-up for each byte. Go's engines follow
// every thread of a pattern, and take many times as long. It is built whole, so that calls can share it.
type automaton struct {
	// next has the state that each character leads to. Matching starts in state 0.
	next    [][utf8.RuneSelf]uint8
	accepts []bool
}

// Limits that keep building an automaton to some milliseconds.
const maxStates, maxInstructions = 128, 512

// newAutomaton returns nil for a pattern that is large or that tests for the edge of a line or a word.
func newAutomaton(tree *syntax.Regexp) *automaton {
	program, err := syntax.Compile(tree.Simplify())
	if err != nil || len(program.Inst) > maxInstructions || slices.ContainsFunc(program.Inst, testsNeighbours) {
		return nil
	}
	a, numbers := &automaton{}, map[threads]uint8{}
	states := []threads{{}}
	states[0].add(program, uint32(program.Start), syntax.EmptyBeginText)
	for number := 0; number < len(states); number++ {
		var row [utf8.RuneSelf]uint8
		live := states[number].list()
		for c := range row {
			after := step(program, live, rune(c))
			if _, seen := numbers[after]; !seen {
				if len(states) == maxStates {
					return nil
				}
				numbers[after], states = uint8(len(states)), append(states, after)
			}
			row[c] = numbers[after]
		}
		a.next, a.accepts = append(a.next, row), append(a.accepts, acceptsAtEnd(program, live))
	}
	return a
}

func testsNeighbours(i syntax.Inst) bool {
	return i.Op == syntax.InstEmptyWidth && syntax.EmptyOp(i.Arg)&^(syntax.EmptyBeginText|syntax.EmptyEndText) != 0
}

// threads is a set of a program's instructions.
type threads [maxInstructions / 64]uint64

// add takes in an instruction, and those that follow from it without a character at a place where some tests hold.
func (t *threads) add(program *syntax.Prog, at uint32, holds syntax.EmptyOp) {
	if t[at/64]>>(at%64)&1 != 0 {
		return
	}
	t[at/64] |= 1 << (at % 64)
	switch i := &program.Inst[at]; {
	case i.Op == syntax.InstAlt, i.Op == syntax.InstAltMatch:
		t.add(program, i.Out, holds)
		t.add(program, i.Arg, holds)
	case i.Op == syntax.InstNop, i.Op == syntax.InstCapture, i.Op == syntax.InstEmptyWidth && syntax.EmptyOp(i.Arg)&^holds == 0:
		t.add(program, i.Out, holds)
	}
}

func (t *threads) list() (members []uint32) {
	for i, word := range t {
		for ; word != 0; word &= word - 1 {
			members = append(members, uint32(64*i+bits.TrailingZeros64(word)))
		}
	}
	return members
}

func step(program *syntax.Prog, live []uint32, c rune) (after threads) {
	for _, at := range live {
		if i := &program.Inst[at]; i.Op >= syntax.InstRune && i.MatchRune(c) {
			after.add(program, i.Out, 0)
		}
	}
	return after
}

func acceptsAtEnd(program *syntax.Prog, live []uint32) bool {
	var last threads
	for _, at := range live {
		last.add(program, at, syntax.EmptyEndText)
	}
	return slices.ContainsFunc(last.list(), func(at uint32) bool { return program.Inst[at].Op == syntax.InstMatch })
}

// match reports whether the whole text matches, if it can tell. A nil automaton cannot.
func (a *automaton) match(text string) (matches, known bool) {
	if a == nil || text == "" { // whose start is also its end
		return false, false
	}
	var state uint8
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false, false
		}
		state = a.next[state][text[i]]
	}
	return a.accepts[state], true
}
