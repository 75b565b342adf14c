package analysis

import (
	"cmp"
	"slices"

	"github.com/parmana/parmana/validator/analysis/internal/solver"
)

// Range contains the values of a number with which some request can be approved.
type Range struct {
	Fact string `json:"fact"`
	// Without, if set, is an approval signal. The range then covers only requests approvable without its signature.
	Without string `json:"without,omitzero"`
	Text    string `json:"text"`
	// If IsExact is false, LowerLimit and UpperLimit are valid bounds but may not be tight.
	IsExact      bool   `json:"exact"`
	IsApprovable bool   `json:"approvable"`
	LowerLimit   *Limit `json:"lower"`
	UpperLimit   *Limit `json:"upper"`
}

func (m *model) computeRanges() (ranges []Range) {
	m.resetStepBudget()
	amounts := m.listAmounts()
	for _, input := range m.inputs {
		if len(input.getNumberCells()) == 0 {
			continue
		}
		fullRange := m.computeRange(input, m.maximalRuleSets)
		ranges = append(ranges, fullRange)
		for i := 0; i < len(m.policy.Signals) && slices.Contains(amounts, input); i++ {
			unsignedRange := m.computeRange(input, []*ruleSet{m.actualRules}, m.translateSignedSignal(i).Not())
			unsignedRange.Without = m.policy.Signals[i].Spec.Signal
			if unsignedRange.IsApprovable && unsignedRange.Text != fullRange.Text {
				ranges = append(ranges, unsignedRange)
			}
		}
	}
	return ranges
}

func (m *model) computeRange(input *inputVariable, ruleSets []*ruleSet, constraints ...*solver.Formula) Range {
	cells, isExactRange := m.findApprovableCells(input, ruleSets, constraints...)
	r := Range{Fact: input.name, IsExact: isExactRange, IsApprovable: len(cells) > 0}
	numberCells := cells.Intersect(input.getNumberCells())
	if len(numberCells) > 0 {
		r.Text = input.formatRange(numberCells)
		r.LowerLimit = input.getLimit(numberCells.GetFirstCell(), -1)
		r.UpperLimit = input.getLimit(numberCells.GetLastCell(), +1)
	}
	switch canBeAbsent := cells.Intersects(input.getAbsentCells()); {
	case !isExactRange && r.LowerLimit == nil && r.UpperLimit == nil:
		r.Text = "cannot determine the range, because " + m.undecidedReason
	case !isExactRange:
		r.Text = "cannot determine the exact range, which is within these bounds: " + r.Text
	case len(cells) == 0:
		r.Text = "no value can be approved"
	case len(numberCells) == 0:
		r.Text = "only if omitted"
	case canBeAbsent:
		r.Text += "; or omitted"
	}
	return r
}

// findApprovableCells returns the cells of input with which a request that satisfies constraints is approvable under any
// of ruleSets. Unless isExactRange is true, cells is a superset.
func (m *model) findApprovableCells(input *inputVariable, ruleSets []*ruleSet, constraints ...*solver.Formula) (cells solver.Set, isExactRange bool) {
	undecidedReason := ""
	for _, r := range ruleSets {
		emptyResultCount := 0
		for i, rule := range m.policy.Spec.Rules {
			if !isApproveRule(rule) {
				continue
			}
			uncheckedCells := input.getAllCells()
			for _, bound := range r.matchFormulas[i].ListBounds() {
				if bound.Variable == input.variable {
					uncheckedCells = bound.Cells
				}
			}
			uncheckedCells = uncheckedCells.Subtract(cells)
			if len(uncheckedCells) == 0 {
				continue
			}
			m.RemainingSteps -= len(cells) / 16
			if m.RemainingSteps < 0 {
				m.undecidedReason = reasonStepLimit
				return input.getAllCells(), false
			}
			found, cellReason := m.findFeasibleCells(input, uncheckedCells, append(prependFormulas(m.translateFirstMatch(r, i), constraints...), m.chargeableFormula))
			undecidedReason = cmp.Or(undecidedReason, cellReason)
			if len(found) > 0 {
				cells = cells.Union(found)
				continue
			}
			// With exponential backoff, query the whole policy to test whether the remaining rules can add any cell.
			emptyResultCount++
			if emptyResultCount >= 8 && emptyResultCount&(emptyResultCount-1) == 0 {
				if _, remainingResult := m.solveConcrete(prependFormulas(constraints, m.restrictInput(input, cells).Not(), r.approvalFormula)...); remainingResult == solver.Unsatisfiable {
					break
				}
			}
		}
	}
	m.undecidedReason = undecidedReason
	return cells, undecidedReason == ""
}

// findFeasibleCells returns the cells in uncheckedCells at which formulas are satisfiable. undecidedReason is set if the
// result may be a superset.
func (space *inputSpace) findFeasibleCells(input *inputVariable, uncheckedCells solver.Set, formulas []*solver.Formula) (cells solver.Set, undecidedReason string) {
	for found := 0; len(uncheckedCells) > 0; {
		// Each solution may add only a few cells, so after four solutions query only the upper half of the range.
		queriedCells := uncheckedCells
		if found > 3 {
			queriedCells = uncheckedCells.Subtract(solver.NewRange(0, (uncheckedCells.GetFirstCell()+uncheckedCells.GetLastCell()+1)/2))
		}
		queryFormulas := prependFormulas(formulas, space.restrictInput(input, queriedCells))
		box, solverResult := space.solveConcrete(queryFormulas...)
		if solverResult == solver.Undecided {
			undecidedReason = space.undecidedReason
			box, solverResult = space.solve(nil, queryFormulas)
		}
		switch solverResult {
		case solver.Undecided:
			return cells.Union(uncheckedCells), undecidedReason
		case solver.Unsatisfiable:
			uncheckedCells = uncheckedCells.Subtract(queriedCells)
		case solver.Satisfiable:
			cells = cells.Union(space.FindSatisfyingCells(input.variable, space.choosePoint(box), formulas...))
			uncheckedCells = uncheckedCells.Subtract(cells)
			found++
		}
	}
	return cells, undecidedReason
}
