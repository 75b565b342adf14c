// Package solver decides the satisfiability of boolean formulas over finite-domain variables. A formula is built
// with and, or and not from tests of the form "this variable has one of these values".
//
// A general SAT solver would need a variable for each value, and would assign them all for each of the
// thousands of small queries about one policy. This solver instead reduces each variable's domain as a set.
// RemainingSteps is the remaining step budget. Once it is negative, every search is Undecided.
package solver

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// Variable is the index of a variable in its Space.
type Variable int32

// Point maps each variable to a value.
type Point []Cell

// Formula is an immutable boolean formula. A Space interns formulas, so two policies share their common
// subformulas, and a search compares them by pointer.
type Formula struct {
	kind formulaKind
	// isAssumed is set while a search asserts the formula, and reason contains the decision levels that imply it.
	isAssumed bool
	variable  Variable
	negation  *Formula
	parts     []*Formula
	// A membership test is true in cells, and false in complement.
	cells, complement Set
	height, id        int32
	reason            conflictSet
}

type formulaKind uint8

const (
	membership formulaKind = iota
	conjunction
	disjunction
)

// Not returns the negation of f.
func (f *Formula) Not() *Formula { return f.negation }

// Space contains variables and the formulas over them. It is not safe for concurrent use.
type Space struct {
	True, False *Formula
	// RemainingSteps is the step budget. Once it is negative, every search is Undecided.
	RemainingSteps int

	domains          []Set // each variable's cells
	internedFormulas map[string]*Formula
	keyBuffer        []byte
}

// NewSpace returns a Space with no variables.
func NewSpace() *Space {
	s := &Space{internedFormulas: map[string]*Formula{}}
	s.True = s.internFormula(Formula{kind: conjunction})
	s.False = s.True.negation
	return s
}

// Size returns the number of formulas that have been built.
func (s *Space) Size() int { return len(s.internedFormulas) }

// AddVariable adds a variable whose domain has the given number of cells.
func (s *Space) AddVariable(cells int) Variable {
	s.domains = append(s.domains, NewRange(0, Cell(cells)))
	return Variable(len(s.domains) - 1)
}

// In returns the formula that the value of variable is in cells.
func (s *Space) In(variable Variable, cells Set) *Formula {
	switch {
	case len(cells) == 0:
		return s.False
	case slices.Equal(cells, s.domains[variable]):
		return s.True
	}
	return s.internFormula(Formula{kind: membership, variable: variable, cells: cells})
}

// Or returns the formula that at least one of parts is true.
func (s *Space) Or(parts ...*Formula) *Formula { return s.And(negateAll(parts)...).negation }

// And returns the formula that all of parts are true.
func (s *Space) And(parts ...*Formula) *Formula {
	parts = slices.SortedFunc(slices.Values(parts), compareFormulas)
	conjuncts := parts[:0]
	for _, part := range parts {
		if lastIndex := len(conjuncts) - 1; lastIndex >= 0 && part.kind == membership && conjuncts[lastIndex].kind == membership && conjuncts[lastIndex].variable == part.variable {
			conjuncts, part = conjuncts[:lastIndex], s.In(part.variable, part.cells.Intersect(conjuncts[lastIndex].cells))
		}
		if part == s.False {
			return s.False
		}
		if part != s.True {
			conjuncts = append(conjuncts, part)
		}
	}
	conjuncts = slices.Compact(conjuncts)
	switch len(conjuncts) {
	case 0:
		return s.True
	case 1:
		return conjuncts[0]
	}
	return s.internFormula(Formula{kind: conjunction, height: conjuncts[len(conjuncts)-1].height + 1, parts: conjuncts})
}

// compareFormulas orders formulas by height, and makes the tests of one variable adjacent.
func compareFormulas(a, b *Formula) int {
	return cmp.Or(cmp.Compare(a.height, b.height), cmp.Compare(a.variable, b.variable), cmp.Compare(a.id, b.id))
}

func negateAll(parts []*Formula) []*Formula {
	negations := make([]*Formula, len(parts))
	for i, part := range parts {
		negations[i] = part.negation
	}
	return negations
}

// internFormula returns the canonical instance of f, a membership test or a conjunction. It creates f and its negation on
// first use.
func (s *Space) internFormula(f Formula) *Formula {
	if internedFormula := s.internedFormulas[string(s.encodeKey(&f))]; internedFormula != nil {
		return internedFormula
	}
	s.RemainingSteps -= 20 + len(f.cells) + len(f.parts)
	f.id = 2 * int32(len(s.internedFormulas))
	pair := &[2]Formula{f, {kind: disjunction, height: f.height, id: f.id + 1, parts: negateAll(f.parts)}}
	pair[0].negation, pair[1].negation = &pair[1], &pair[0]
	s.internedFormulas[string(s.keyBuffer)] = &pair[0]
	if f.kind == membership {
		pair[1].kind, pair[1].variable, pair[1].cells = membership, f.variable, s.domains[f.variable].Subtract(f.cells)
		pair[0].complement, pair[1].complement = pair[1].cells, pair[0].cells
		s.internedFormulas[string(s.encodeKey(&pair[1]))] = &pair[1]
	}
	return &pair[0]
}

func (s *Space) encodeKey(f *Formula) []byte {
	s.keyBuffer = binary.AppendUvarint(append(s.keyBuffer[:0], byte(f.kind)), uint64(f.variable))
	for _, endpoint := range f.cells {
		s.keyBuffer = binary.AppendUvarint(s.keyBuffer, uint64(endpoint))
	}
	for _, part := range f.parts {
		s.keyBuffer = binary.AppendUvarint(s.keyBuffer, uint64(part.id))
	}
	return s.keyBuffer
}
