package analysis

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
)

// Limits on solver steps. The solver runs about 20 million steps per second.
const (
	maxStepsPerQuery = 10_000_000
	maxStepsPerCheck = 150_000_000
)

const reasonStepLimit = "the policy exceeds the solver's step limit; split it by action, or use fewer signals"

// inputSpace is the set of all requests, partitioned into the classes that one or two policies distinguish.
type inputSpace struct {
	*solver.Space
	policies     []*engine.Policy
	inputs       []*inputVariable // sorted by path
	inputsByPath map[string]*inputVariable
	// sampledInputs are the input variables that have a residual cell.
	sampledInputs []*inputVariable

	// isComparison is set if two documents are compared, so near misses need separate cells.
	isComparison bool

	tests           map[testKey]conditionResult
	unknownFormulas map[testKey]*solver.Formula
	locations       map[testKey]*symbolicLocation
	// unsupportedReason is set if no query can be decided, and states the cause.
	unsupportedReason string
	// undecidedReason states why the latest query was undecided.
	undecidedReason string
}

// newInputSpace returns the input space of one policy, or of two policies to compare, either of which may be nil.
func newInputSpace(policies ...*engine.Policy) *inputSpace {
	space := newEmptyInputSpace(len(policies) == 2 && !slices.Contains(policies, nil))
	space.policies = slices.DeleteFunc(slices.Clone(policies), func(p *engine.Policy) bool { return p == nil })
	usages := usageMap{}
	addTests := usages.addTests
	// Iterate in reverse, so that the signal names of the newer policy take precedence.
	for _, policy := range slices.Backward(space.policies) {
		for _, action := range policy.Actions {
			addTests("action", "the action", jsonvalue.KindString, engine.Condition{Operator: "eq", Value: jsonvalue.String(action)})
		}
		tests := groupTestsBySignal(policy.Spec)
		foldingTests := listFoldingTests(policy.Spec)
		for _, signalName := range slices.Sorted(maps.Keys(policy.Spec.SignalsSchema)) {
			if _, isSignal := policy.Spec.ApprovalSignals[signalName]; !isSignal || tests[signalName] != nil {
				kind := getSignalKind(policy, signalName)
				pathUsage := addTests(space.resolvePath(policy, signalName), terminal.QuoteIfNeeded(signalName), kind, tests[signalName]...)
				pathUsage.foldingTests[kind] = append(pathUsage.foldingTests[kind], foldingTests[signalName]...)
			}
		}
	}
	for _, policy := range space.policies {
		for _, signalName := range listUntypedAmounts(policy) {
			if path := policy.Spec.BoundSignals[signalName]; usages[path] == nil {
				addTests(path, terminal.QuoteIfNeeded(signalName), jsonvalue.KindNumber)
			}
		}
		for _, budget := range policy.Spec.Budgets {
			if budget.Sum != "" {
				addTests(budget.Sum, terminal.QuoteIfNeeded(budget.Sum), jsonvalue.KindNumber, newBudgetCondition(budget))
			}
		}
		for _, signal := range policy.Signals {
			if path := signal.Spec.Value; path != "" && usages[path] == nil && path != "target" {
				addTests(path, terminal.QuoteIfNeeded(path), jsonvalue.KindNumber)
			}
		}
	}
	if len(space.policies) == 2 {
		space.renameReboundInputs(usages)
	}
	space.addInputs(usages)
	return space
}

func newEmptyInputSpace(isComparison bool) *inputSpace {
	space := &inputSpace{
		Space: solver.NewSpace(), isComparison: isComparison, inputsByPath: map[string]*inputVariable{},
		tests: map[testKey]conditionResult{}, unknownFormulas: map[testKey]*solver.Formula{}, locations: map[testKey]*symbolicLocation{},
	}
	space.RemainingSteps = maxStepsPerCheck
	return space
}

func (space *inputSpace) addInputs(usages usageMap) {
	for _, path := range slices.Sorted(maps.Keys(usages)) {
		space.inputsByPath[path] = space.registerInput(newInputVariable(space.Space, path, usages[path], space.isComparison))
		space.inputs = append(space.inputs, space.inputsByPath[path])
	}
}

// renameReboundInputs names both input variables by path if the two policies bind one signal to different paths.
func (space *inputSpace) renameReboundInputs(usages map[string]*usage) {
	for signalName := range space.policies[0].Spec.SignalsSchema {
		previousUsage := usages[space.resolvePath(space.policies[0], signalName)]
		currentUsage := usages[space.resolvePath(space.policies[1], signalName)]
		if previousUsage != nil && currentUsage != nil && previousUsage != currentUsage && getSignalKind(space.policies[1], signalName) != jsonvalue.KindAbsent {
			previousUsage.name = terminal.QuoteIfNeeded(space.resolvePath(space.policies[0], signalName))
			currentUsage.name = terminal.QuoteIfNeeded(space.resolvePath(space.policies[1], signalName))
		}
	}
}

// resetStepBudget sets the step budget for one check. A step is slower once the formulas exceed the CPU cache, so a
// large policy has a lower step budget.
func (space *inputSpace) resetStepBudget() {
	space.RemainingSteps = maxStepsPerCheck / (1 + space.Size()/40_000)
}

func (space *inputSpace) registerInput(p *inputVariable) *inputVariable {
	if len(p.residualCells) > 0 {
		space.sampledInputs = append(space.sampledInputs, p)
	}
	return p
}

func getSignalKind(policy *engine.Policy, signalName string) jsonvalue.Kind {
	return policy.Spec.SignalsSchema[signalName].Kind()
}

// getVerifiedPath returns the path from which policy reads a signed, sourced or bound signal, or "" for an
// agent-supplied one.
func getVerifiedPath(policy *engine.Policy, signalName string) string {
	if policy.FindSignalIndex(signalName) >= 0 {
		return approvalPrefix + signalName
	}
	if isSourced(policy, signalName) {
		return agentSignalPrefix + signalName // the path from which a dry run reads a sourced signal
	}
	return policy.Spec.BoundSignals[signalName]
}

// resolvePath returns the path of the input variable for signalName. An agent-supplied signal that the other policy verifies
// shares its variable, so that both rule lists read the same value. compareProvenance reports the change of origin.
func (space *inputSpace) resolvePath(policy *engine.Policy, signalName string) string {
	if path := getVerifiedPath(policy, signalName); path != "" {
		return path
	}
	for _, otherPolicy := range space.policies {
		if path := getVerifiedPath(otherPolicy, signalName); path != "" && getSignalKind(otherPolicy, signalName) == getSignalKind(policy, signalName) {
			return path
		}
	}
	return agentSignalPrefix + signalName
}

func groupTestsBySignal(document *engine.PolicySpec) map[string][]engine.Condition {
	tests := map[string][]engine.Condition{}
	for _, rule := range document.Rules {
		visitTests(rule.Condition, func(test engine.Condition) { tests[test.Fact] = append(tests[test.Fact], test) })
	}
	return tests
}

// listFoldingTests returns the tests of each signal in document that have near misses.
func listFoldingTests(document *engine.PolicySpec) map[string][]engine.Condition {
	tests := map[string][]engine.Condition{}
	for _, rule := range document.Rules {
		visitTests(rule.Condition, func(test engine.Condition) {
			if hasNearMisses(test, rule.GetPolarity()) {
				tests[test.Fact] = append(tests[test.Fact], test)
			}
		})
	}
	return tests
}

func visitTests(condition engine.Condition, visit func(engine.Condition)) {
	if condition.Fact != "" {
		visit(condition)
	}
	for _, part := range slices.Concat(condition.All, condition.Any) {
		visitTests(part, visit)
	}
}

func (space *inputSpace) restrictInput(p *inputVariable, cells solver.Set) *solver.Formula {
	return space.In(p.variable, cells)
}

// solve runs one query within the step budget. It may return Satisfiable for residual cells that no request has.
func (space *inputSpace) solve(bounds solver.Box, formulas []*solver.Formula) (solver.Box, solver.Answer) {
	space.undecidedReason = cmp.Or(space.unsupportedReason, reasonStepLimit)
	if space.unsupportedReason != "" || space.RemainingSteps < 0 {
		return nil, solver.Undecided
	}
	reservedSteps := max(0, space.RemainingSteps-maxStepsPerQuery)
	space.RemainingSteps -= reservedSteps
	defer func() { space.RemainingSteps += reservedSteps }()
	return space.SolveFormulas(bounds, formulas...)
}

// solveConcrete returns Satisfiable only with a box in which every input variable has a concrete value.
func (space *inputSpace) solveConcrete(formulas ...*solver.Formula) (solver.Box, solver.Answer) {
	return space.solveConcreteWithin(nil, formulas...)
}

func (space *inputSpace) solveConcreteWithin(bounds solver.Box, formulas ...*solver.Formula) (solver.Box, solver.Answer) {
	box, result := space.solve(bounds, formulas)
	var names []string
	cause := "a non-canonical spelling or a combination of the values listed for "
	for _, p := range space.sampledInputs {
		if result == solver.Satisfiable && len(box[p.variable].Subtract(p.residualCells)) == 0 {
			names = append(names, p.name)
			if !box[p.variable].Intersects(p.getClassifiedResidue()) {
				cause = "a pattern, length or array test of "
			}
		}
	}
	if len(names) == 0 {
		return box, result
	}
	formulas = slices.Clip(formulas)
	for _, p := range space.sampledInputs {
		formulas = append(formulas, space.restrictInput(p, p.residualCells).Not())
	}
	box, result = space.solve(bounds, formulas)
	if result == solver.Unsatisfiable {
		space.undecidedReason = "the result depends on " + cause + strings.Join(slices.Compact(names), " and ") + ", and no sampled value decides it"
		return nil, solver.Undecided
	}
	return box, result
}

// findPoint returns a point that satisfies formulas, chosen to be a readable example.
func (space *inputSpace) findPoint(formulas ...*solver.Formula) (solver.Point, solver.Answer) {
	box, result := space.solveConcrete(formulas...)
	if result != solver.Satisfiable {
		return nil, result
	}
	return space.chooseExamplePoint(box, formulas), result
}

// chooseExamplePoint returns a point near box that satisfies formulas. Where possible it avoids absent values,
// non-positive numbers, near misses and unparsable strings.
func (space *inputSpace) chooseExamplePoint(box solver.Box, formulas []*solver.Formula) solver.Point {
	point := space.choosePoint(box)
	for _, p := range space.inputs {
		if cell := point[p.variable]; p.getAbsentCells().Has(cell) || p.getNumberCells().Has(cell) && !p.findPositiveCells().Has(cell) || p.classes[cell].kind >= nearMissClass {
			point[p.variable] = p.chooseExampleCell(space.FindSatisfyingCells(p.variable, point, formulas...).Subtract(p.residualCells))
		}
	}
	return point
}

func (space *inputSpace) choosePoint(box solver.Box) solver.Point {
	point := make(solver.Point, len(box))
	for variable, cells := range box {
		point[variable] = cells.GetFirstCell()
	}
	for _, p := range space.inputs {
		point[p.variable] = p.chooseExampleCell(box[p.variable])
	}
	space.RemainingSteps -= 20 * len(box)
	return point
}

func (space *inputSpace) areSatisfied(formulas []*solver.Formula, point solver.Point) bool {
	return !slices.ContainsFunc(formulas, func(f *solver.Formula) bool { return !space.IsSatisfied(f, point) })
}
