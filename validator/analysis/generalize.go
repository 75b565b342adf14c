package analysis

import (
	"strings"

	"github.com/parmana/parmana/validator/analysis/internal/solver"
)

// maxRefinements bounds the solver calls for one variable. Above that limit, only the example's value is reported.
const maxRefinements = 64

// generalizePoint returns a clause, such as " when category is …", and its formula, under which premise implies
// conclusion. It starts from point and widens one variable at a time, other than excludedInput, while the solver proves
// the implication. The clause is therefore sound but may not be maximal.
func (space *inputSpace) generalizePoint(point solver.Point, excludedInput *inputVariable, premise, conclusion *solver.Formula) (clause string, coveredRegion *solver.Formula) {
	var inputs []*inputVariable
	var cellConstraints []*solver.Formula
	for _, input := range space.inputs {
		if input != excludedInput && !input.isSignature() {
			inputs = append(inputs, input)
			cellConstraints = append(cellConstraints, space.restrictInput(input, solver.NewSingleton(point[input.variable])))
		}
	}
	var clauses []string
	for i, input := range inputs {
		describableCells := input.getAllCells().Subtract(input.getClassifiedResidue())
		// Counterexamples that differ from point only in input require no search.
		cells := describableCells.Subtract(space.FindSatisfyingCells(input.variable, point, premise, conclusion.Not())).Union(solver.NewSingleton(point[input.variable]).Intersect(describableCells))
		for refinementCount := 0; ; refinementCount++ {
			cellConstraints[i] = space.restrictInput(input, cells)
			box, solverResult := space.solve(nil, prependFormulas([]*solver.Formula{premise, conclusion.Not()}, cellConstraints...))
			if solverResult == solver.Unsatisfiable {
				break
			}
			if solverResult == solver.Undecided || refinementCount == maxRefinements {
				cells = solver.NewSingleton(point[input.variable])
				break
			}
			cells = cells.Subtract(space.FindSatisfyingCells(input.variable, space.choosePoint(box), premise, conclusion.Not())).Union(solver.NewSingleton(point[input.variable]))
		}
		if cells.Len() < describableCells.Len() {
			// Omit the cells at which premise is false, to shorten the clause.
			cells = cells.Intersect(space.FindSatisfyingCells(input.variable, point, premise))
			clauses = append(clauses, input.formatCells(cells))
		}
		cellConstraints[i] = space.restrictInput(input, cells)
	}
	for i, clause := range clauses {
		if len(clauses) > 1 && strings.Contains(clause, " or ") {
			clauses[i] = "(" + clause + ")"
		}
	}
	if len(clauses) > 0 {
		clause = " when " + strings.Join(clauses, ", and ")
	}
	return clause, space.And(cellConstraints...)
}
