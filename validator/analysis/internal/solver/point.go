package solver

import "slices"

// IsSatisfied reports whether f is true at point.
func (s *Space) IsSatisfied(f *Formula, point Point) bool {
	s.RemainingSteps--
	if f.kind == membership {
		return f.cells.Has(point[f.variable])
	}
	for _, part := range f.parts {
		if s.IsSatisfied(part, point) == (f.kind == disjunction) {
			return f.kind == disjunction
		}
	}
	return f.kind == conjunction
}

// FindSatisfyingCells returns the cells of variable that satisfy all formulas when the other variables retain their
// values in point.
func (s *Space) FindSatisfyingCells(variable Variable, point Point, formulas ...*Formula) Set {
	return s.filterCells(s.domains[variable], &Formula{kind: conjunction, parts: formulas}, point, variable)
}

func (s *Space) filterCells(cells Set, f *Formula, point Point, variable Variable) Set {
	s.RemainingSteps -= 1 + len(cells)/16
	switch {
	case f.kind == membership && f.variable != variable && f.cells.Has(point[f.variable]):
		return cells
	case f.kind == membership && f.variable != variable:
		return nil
	case f.kind == membership:
		return cells.Intersect(f.cells)
	case f.kind == disjunction:
		switch failingCells := s.filterCells(cells, f.negation, point, variable); {
		case len(failingCells) == 0:
			return cells
		case &failingCells[0] == &cells[0]:
			return nil
		default:
			return cells.Subtract(failingCells)
		}
	}
	// Evaluate the tests of other variables first: they are cheap, and often falsify the conjunction.
	for _, part := range f.parts {
		if part.kind == membership && part.variable != variable && !part.cells.Has(point[part.variable]) {
			return nil
		}
	}
	for i := 0; i < len(f.parts) && len(cells) > 0; i++ {
		cells = s.filterCells(cells, f.parts[i], point, variable)
	}
	return cells
}

// AssignVariable returns f simplified under the assignment of cell to variable.
func (s *Space) AssignVariable(f *Formula, variable Variable, cell Cell) *Formula {
	return s.substituteCell(f, variable, cell, map[*Formula]*Formula{})
}

// substituteCell is AssignVariable with a cache of results, so that a shared subformula is rewritten once.
func (s *Space) substituteCell(f *Formula, variable Variable, cell Cell, cache map[*Formula]*Formula) *Formula {
	s.RemainingSteps--
	switch {
	case f.kind == disjunction:
		return s.substituteCell(f.negation, variable, cell, cache).negation
	case f.kind == membership && f.variable != variable:
		return f
	case f.kind == membership && f.cells.Has(cell):
		return s.True
	case f.kind == membership:
		return s.False
	case cache[f] != nil:
		return cache[f]
	}
	parts := make([]*Formula, len(f.parts))
	for i, part := range f.parts {
		parts[i] = s.substituteCell(part, variable, cell, cache)
		if parts[i] == s.False {
			cache[f] = s.False
			return s.False
		}
	}
	cache[f] = f
	if !slices.Equal(parts, f.parts) {
		cache[f] = s.And(parts...)
	}
	return cache[f]
}
