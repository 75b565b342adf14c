package solver

import "slices"

// status is the truth value of a formula over the whole box of a search.
type status uint8

const (
	alwaysFalse status = iota
	undetermined
	alwaysTrue
)

// evaluateFormula returns the status of f. It may return undetermined for a constant formula, which costs only one more
// decision.
func (s *search) evaluateFormula(f *Formula) status {
	s.RemainingSteps--
	switch {
	case f.kind == membership:
		return s.box[f.variable].classifyMembership(f.cells, f.complement)
	case f.isAssumed:
		return alwaysTrue
	case f.negation.isAssumed:
		return alwaysFalse
	case f.isDeep():
		return undetermined
	}
	result := alwaysTrue
	absorbingStatus := alwaysFalse
	if f.kind == disjunction {
		result = alwaysFalse
		absorbingStatus = alwaysTrue
	}
	for _, part := range f.parts {
		switch s.evaluateFormula(part) {
		case absorbingStatus:
			return absorbingStatus
		case undetermined:
			result = undetermined
		case alwaysFalse, alwaysTrue: // the identity element leaves result unchanged
		}
	}
	return result
}

// conflictSet lists, in ascending order, the decision levels that imply an assumption or a conflict.
type conflictSet []int32

func (levels conflictSet) union(otherSet conflictSet) conflictSet {
	if len(levels) == 0 {
		return otherSet
	}
	if len(otherSet) == 0 {
		return levels
	}
	mergedLevels := slices.Concat(levels, otherSet)
	slices.Sort(mergedLevels)
	return slices.Compact(mergedLevels)
}

// removeLevel removes the highest decision level, latestLevel, and reports whether levels contained it.
func (levels conflictSet) removeLevel(latestLevel int32) (conflictSet, bool) {
	if len(levels) == 0 || levels[len(levels)-1] != latestLevel {
		return levels, false
	}
	return levels[:len(levels)-1], true
}

// explainConflict returns reason extended with the decision levels that make f false.
func (s *search) explainConflict(f *Formula, reason conflictSet) conflictSet {
	s.RemainingSteps -= 1 + len(reason)
	switch {
	case f.negation.isAssumed:
		return reason.union(f.negation.reason)
	case f.kind == conjunction:
		return s.explainConflict(f.parts[slices.IndexFunc(f.parts, func(part *Formula) bool { return s.evaluateFormula(part) == alwaysFalse })], reason)
	case f.kind == disjunction:
		for _, part := range f.parts {
			reason = s.explainConflict(part, reason)
		}
		return reason
	}
	// Only the domain reductions that removed one of f.cells contribute to the conflict.
	for cells, reduction := f.cells, s.history[f.variable]; len(cells) > 0 && reduction != nil; reduction = reduction.previousReduction {
		s.RemainingSteps--
		if cells.Intersects(reduction.previousDomain) {
			reason = reason.union(reduction.test.reason)
			cells = cells.Intersect(reduction.test.cells)
		}
	}
	return reason
}
