package solver

import (
	"math"
	"slices"
)

// Bound restricts Variable to Cells.
type Bound struct {
	Variable Variable
	Cells    Set
}

// ListBounds returns the bounds that the top-level conjuncts of f imply, one per variable.
func (f *Formula) ListBounds() (bounds []Bound) {
	for _, bound := range slices.SortedFunc(slices.Values(f.appendBounds(nil)), func(a, b Bound) int { return int(a.Variable - b.Variable) }) {
		if lastIndex := len(bounds) - 1; lastIndex >= 0 && bounds[lastIndex].Variable == bound.Variable {
			bounds[lastIndex].Cells = bounds[lastIndex].Cells.Intersect(bound.Cells)
		} else {
			bounds = append(bounds, bound)
		}
	}
	return bounds
}

func (f *Formula) appendBounds(bounds []Bound) []Bound {
	if f.kind == membership {
		return append(bounds, Bound{Variable: f.variable, Cells: f.cells})
	}
	for i := 0; f.kind == conjunction && i < len(f.parts); i++ {
		bounds = f.parts[i].appendBounds(bounds)
	}
	return bounds
}

// Prefilter cheaply excludes the formulas of a list that are inconsistent with a query formula. It stores only the
// endpoints of their bounds, contiguously.
type Prefilter struct {
	space        *Space
	hulls        []hull
	startOffsets []int
	// queryHulls has a hull for each variable. Between calls each is unboundedHull.
	queryHulls []hull
}

// hull is the interval that encloses a set. Cell 0 is stored separately, because a set often contains cell 0 and one
// distant range.
type hull struct {
	variable  Variable
	low, high Cell
	hasZero   bool
}

var unboundedHull = hull{high: math.MaxInt32, hasZero: true}

func newHull(bound Bound) hull {
	h := hull{variable: bound.Variable, low: math.MaxInt32, high: 0, hasZero: bound.Cells.Has(0)}
	if nonzeroCells := bound.Cells.Subtract(NewSingleton(0)); len(nonzeroCells) > 0 {
		h.low = nonzeroCells.GetFirstCell()
		h.high = nonzeroCells.GetLastCell()
	}
	return h
}

// NewPrefilter returns a Prefilter over the bounds of formulas.
func (s *Space) NewPrefilter(formulas []*Formula) *Prefilter {
	prefilter := &Prefilter{space: s, startOffsets: []int{0}}
	for _, f := range formulas {
		for _, bound := range f.ListBounds() {
			prefilter.hulls = append(prefilter.hulls, newHull(bound))
		}
		prefilter.startOffsets = append(prefilter.startOffsets, len(prefilter.hulls))
	}
	return prefilter
}

// FindCandidates returns the indexes, among the first formulaCount formulas, of those that may be consistent with f.
func (s *Prefilter) FindCandidates(f *Formula, formulaCount int) (indexes []int) {
	for len(s.queryHulls) < len(s.space.domains) {
		s.queryHulls = append(s.queryHulls, unboundedHull)
	}
	bounds := f.ListBounds()
	for _, bound := range bounds {
		s.queryHulls[bound.Variable] = newHull(bound)
	}
	s.space.RemainingSteps -= s.startOffsets[formulaCount] / 64
formulas:
	for i := range formulaCount {
		for _, h := range s.hulls[s.startOffsets[i]:s.startOffsets[i+1]] {
			if queryHull := &s.queryHulls[h.variable]; max(h.low, queryHull.low) > min(h.high, queryHull.high) && (!h.hasZero || !queryHull.hasZero) {
				continue formulas
			}
		}
		indexes = append(indexes, i)
	}
	for _, bound := range bounds {
		s.queryHulls[bound.Variable] = unboundedHull
	}
	return indexes
}
