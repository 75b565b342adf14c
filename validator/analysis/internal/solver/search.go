package solver

import "slices"

// Answer is the result of a search.
type Answer uint8

// Values of Answer. The zero value is Undecided.
const (
	Undecided Answer = iota
	Satisfiable
	Unsatisfiable
)

// Box maps each variable to a set of values.
type Box []Set

// SolveFormulas searches initialBox, or all domains if it is nil, for values that satisfy all formulas. If the answer is
// Satisfiable, every point of the returned box does. Pass the most selective formula first.
func (s *Space) SolveFormulas(initialBox Box, formulas ...*Formula) (Box, Answer) {
	search := &search{Space: s, box: slices.Concat(initialBox, s.domains[len(initialBox):]), history: make([]*domainReduction, len(s.domains))}
	defer search.undoAssumptions(0)
	s.RemainingSteps -= len(s.domains)
	var openGoals goals
	isConsistent := true
	for i := 0; isConsistent && i < len(formulas); i++ {
		// Skip formulas that are already true in the box, as most are in a query about one rule.
		if search.evaluateFormula(formulas[i]) != alwaysTrue {
			isConsistent = search.assumeFormula(formulas[i], nil, &openGoals)
		}
	}
	switch {
	case isConsistent && search.propagateGoals(&openGoals, true) && search.satisfyGoals(openGoals, 1):
		return slices.Clone(search.box), Satisfiable
	case s.RemainingSteps < 0:
		return nil, Undecided
	}
	return nil, Unsatisfiable
}

// search is the state of a backtracking search with unit propagation and conflict-directed backjumping.
type search struct {
	*Space
	box Box
	// history contains the domain reductions of each variable, latest first.
	history []*domainReduction
	// trail lists the assumed formulas in order, for backtracking.
	trail []*Formula
	// conflict is the conflict set of the latest contradiction.
	conflict conflictSet
}

// domainReduction is an assumed membership test and the previous domain of its variable.
type domainReduction struct {
	test              *Formula
	previousDomain    Set
	previousReduction *domainReduction
}

// goal is a list of the assumed "or" formulas for which no part has been chosen.
type goal struct {
	formula *Formula
	next    *goal
}

// goals separates deep formulas, such as a first-match rule list, from shallow ones. Deep formulas are expanded first
// and one level at a time, so that two similar rule lists advance together.
type goals struct{ deep, shallow *goal }

func (f *Formula) isDeep() bool { return f.height > 6 }

func (g *goals) push(f *Formula) {
	if f.isDeep() {
		g.deep = g.deep.insertByHeight(f)
	} else {
		g.shallow = &goal{f, g.shallow}
	}
}

func (g *goals) pop() (f *Formula) {
	if g.deep != nil {
		f = g.deep.formula
		g.deep = g.deep.next
	} else if g.shallow != nil {
		f = g.shallow.formula
		g.shallow = g.shallow.next
	}
	return f
}

// insertByHeight returns the list with f inserted, in descending order of height.
func (g *goal) insertByHeight(f *Formula) *goal {
	if g == nil || g.formula.height <= f.height {
		return &goal{f, g}
	}
	return &goal{g.formula, g.next.insertByHeight(f)}
}

// satisfyGoals chooses a disjunct of each goal in openGoals. level is the next decision level.
func (s *search) satisfyGoals(openGoals goals, level int32) bool {
	for f := openGoals.pop(); f != nil; f = openGoals.pop() {
		choice, isConsistent := s.simplifyGoal(f, &openGoals)
		if !isConsistent || s.RemainingSteps < 0 {
			return false
		}
		if choice == nil {
			continue
		}
		trailLength := len(s.trail)
		branchGoals := openGoals
		if s.assumeFormula(choice, conflictSet{level}, &branchGoals) && s.satisfyGoals(branchGoals, level+1) {
			return true
		}
		s.undoAssumptions(trailLength)
		reason, isInConflict := s.conflict.removeLevel(level)
		if !isInConflict || s.RemainingSteps < 0 {
			return false
		}
		openGoals.push(f)
		if !s.assumeFormula(choice.negation, reason, &openGoals) || !s.propagateGoals(&openGoals, !f.isDeep()) {
			return false
		}
	}
	return true
}

// simplifyGoal resolves the goal f if at most one disjunct is undetermined, and otherwise returns a disjunct to branch on.
func (s *search) simplifyGoal(f *Formula, openGoals *goals) (choice *Formula, isConsistent bool) {
	undeterminedCount := 0
	for _, part := range f.parts {
		switch s.evaluateFormula(part) {
		case alwaysTrue:
			return nil, true
		case undetermined:
			undeterminedCount++
			if undeterminedCount == 1 {
				choice = part
			}
		case alwaysFalse:
		}
	}
	if undeterminedCount > 1 {
		return choice, true
	}
	reason := f.reason
	for _, part := range f.parts {
		if part != choice {
			reason = s.explainConflict(part, reason)
		}
	}
	if choice == nil {
		s.conflict = reason
		return nil, false
	}
	return nil, s.assumeFormula(choice, reason, openGoals)
}

// propagateGoals simplifies goals until none has a forced choice. Shallow goals can be numerous, so they are visited only
// with includeShallow.
func (s *search) propagateGoals(openGoals *goals, includeShallow bool) bool {
	for {
		hasProgressed, isConsistent := s.simplifyGoals(&openGoals.deep, openGoals)
		if isConsistent && !hasProgressed && includeShallow {
			hasProgressed, isConsistent = s.simplifyGoals(&openGoals.shallow, openGoals)
		}
		if !isConsistent || !hasProgressed || s.RemainingSteps < 0 {
			return isConsistent
		}
	}
}

// simplifyGoals simplifies each goal of one list once.
func (s *search) simplifyGoals(list **goal, openGoals *goals) (hasProgressed, isConsistent bool) {
	trailLength := len(s.trail)
	pending := *list
	for *list = nil; pending != nil; pending = pending.next {
		choice, isConsistent := s.simplifyGoal(pending.formula, openGoals)
		if !isConsistent {
			return false, false
		}
		if choice != nil {
			openGoals.push(pending.formula)
		}
	}
	return len(s.trail) > trailLength, true
}

// assumeFormula asserts f, implied by the decision levels in reason, and reports whether the search is still consistent.
func (s *search) assumeFormula(f *Formula, reason conflictSet, openGoals *goals) bool {
	s.RemainingSteps--
	switch {
	case f.isAssumed, f.kind == membership && !s.box[f.variable].Intersects(f.complement):
		return true
	case f.negation.isAssumed, f.kind == membership && !s.box[f.variable].Intersects(f.cells):
		s.conflict = s.explainConflict(f, reason)
		return false
	}
	f.isAssumed = true
	f.reason = reason
	s.trail = append(s.trail, f)
	switch f.kind {
	case membership:
		s.history[f.variable] = &domainReduction{f, s.box[f.variable], s.history[f.variable]}
		s.box[f.variable] = s.box[f.variable].Intersect(f.cells)
		s.RemainingSteps -= len(s.box[f.variable]) / 16
	case disjunction:
		openGoals.push(f)
	case conjunction:
		for _, part := range f.parts {
			if !s.assumeFormula(part, reason, openGoals) {
				return false
			}
		}
	}
	return true
}

func (s *search) undoAssumptions(trailLength int) {
	for _, f := range slices.Backward(s.trail[trailLength:]) {
		f.isAssumed = false
		f.reason = nil
		if f.kind == membership {
			s.box[f.variable] = s.history[f.variable].previousDomain
			s.history[f.variable] = s.history[f.variable].previousReduction
		}
	}
	s.trail = s.trail[:trailLength]
}
