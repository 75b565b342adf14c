package analysis

import (
	"maps"
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
	"github.com/parmana/parmana/wire"
)

// overlapChecker checks approve rules against reject rules. A reject rule before a broader approve rule is idiomatic,
// so that order is reported only if both ranges include a shared endpoint.
type overlapChecker struct {
	*inspector
	// rejectRuleIndexes contains the indexes of the reject rules that can match under all signatures, except a catch-all
	// rule.
	rejectRuleIndexes []int
	bounds            [][]solver.Bound
	prefilter         *solver.Prefilter
	isUnreachable     map[int]bool
	inputsByVariable  map[solver.Variable]*inputVariable
}

func (in *inspector) newOverlapChecker() *overlapChecker {
	o := &overlapChecker{inspector: in, isUnreachable: map[int]bool{}, inputsByVariable: map[solver.Variable]*inputVariable{}}
	var conditions []*solver.Formula
	for i, rule := range in.policy.Spec.Rules {
		if matchFormula := in.allSignedRules.matchFormulas[i]; !isApproveRule(rule) && matchFormula != in.True && !isCatchAll(rule) && matchFormula != in.False {
			o.rejectRuleIndexes = append(o.rejectRuleIndexes, i)
			o.bounds = append(o.bounds, matchFormula.ListBounds())
			conditions = append(conditions, matchFormula)
		}
	}
	for _, input := range in.inputs {
		o.inputsByVariable[input.variable] = input
	}
	o.prefilter = in.NewPrefilter(conditions)
	return o
}

// checkRule reports at most one warning for the approve rule at approveIndex. The rule is the first match where
// firstMatch is satisfied, which includes box.
func (o *overlapChecker) checkRule(approveIndex int, firstMatch []*solver.Formula, box solver.Box) {
	bounds := o.actualRules.matchFormulas[approveIndex].ListBounds()
	for _, candidateIndex := range o.prefilter.FindCandidates(o.actualRules.matchFormulas[approveIndex], len(o.rejectRuleIndexes)) {
		rejectIndex := o.rejectRuleIndexes[candidateIndex]
		o.RemainingSteps -= len(bounds) * len(o.bounds[candidateIndex]) / 4
		if o.isUnreachable[rejectIndex] {
			continue
		}
		if input, cell := findSharedLimit(bounds, o.bounds[candidateIndex], o.inputsByVariable); input != nil && o.warnSharedLimit(approveIndex, rejectIndex, input, cell) ||
			approveIndex < rejectIndex && o.warnOverrides(approveIndex, rejectIndex, firstMatch, box) {
			return
		}
	}
}

// findSharedLimit returns the input variable and cell of an endpoint that ranges in leftBounds and rightBounds share.
func findSharedLimit(leftBounds, rightBounds []solver.Bound, inputs map[solver.Variable]*inputVariable) (*inputVariable, solver.Cell) {
	for _, leftBound := range leftBounds {
		for _, rightBound := range rightBounds {
			if leftBound.Variable != rightBound.Variable || leftBound.Cells.Len() < 2 || rightBound.Cells.Len() < 2 {
				continue
			}
			cell := max(leftBound.Cells.GetFirstCell(), rightBound.Cells.GetFirstCell())
			input := inputs[leftBound.Variable]
			if cell == min(leftBound.Cells.GetLastCell(), rightBound.Cells.GetLastCell()) && input != nil && input.getNumberCells().Has(cell) && input.singletonCells.Has(cell) {
				return input, cell
			}
		}
	}
	return nil, 0
}

func (in *inspector) newOverlapQuery(approveIndex, rejectIndex int) query {
	return query{pointer: formatRulePointer(approveIndex), proposition: "rules " + in.formatRuleID(approveIndex) + " and " + in.formatRuleID(rejectIndex) + " overlap"}
}

func (in *inspector) warnSharedLimit(approveIndex, rejectIndex int, input *inputVariable, cell solver.Cell) bool {
	q := in.newOverlapQuery(approveIndex, rejectIndex)
	firstRuleIndex := min(approveIndex, rejectIndex)
	point := in.findWitness(q, prependFormulas(in.translateFirstMatch(in.actualRules, firstRuleIndex), in.restrictInput(input, solver.NewSingleton(cell)), in.actualRules.matchFormulas[approveIndex], in.actualRules.matchFormulas[rejectIndex])...)
	if point != nil {
		example := in.buildExample(point)
		in.reportWarning(q, in.isEvaluatedByRules(example), CodeRulesOverlap, example, "rule %s approves and rule %s denies when %s is exactly %s, and %s takes precedence only by rule order; exclude that value from one rule",
			in.formatRuleID(approveIndex), in.formatRuleID(rejectIndex), input.name, terminal.FormatAmount(input.values[cell]), in.formatRuleID(firstRuleIndex))
	}
	return point != nil
}

// warnOverrides reports an approve rule that permits requests which a later reject rule matches under all signatures,
// unless it is a strict exception to that rule.
func (in *inspector) warnOverrides(approveIndex, rejectIndex int, firstMatch []*solver.Formula, knownBox solver.Box) bool {
	q := in.newOverlapQuery(approveIndex, rejectIndex)
	rejectMatchFormula := in.allSignedRules.matchFormulas[rejectIndex]
	// findBox searches knownBox first, which avoids solving the earlier rules again.
	findBox := func(formulas ...*solver.Formula) solver.Box {
		if box, solverResult := in.solveConcreteWithin(knownBox, formulas...); solverResult == solver.Satisfiable {
			return box
		}
		if _, solverResult := in.solveConcrete(prependFormulas(firstMatch[:2], formulas...)...); solverResult == solver.Unsatisfiable {
			return nil
		}
		box, solverResult := in.solveConcrete(prependFormulas(firstMatch, formulas...)...)
		in.recordResult(q, solverResult)
		return box
	}
	overlapBox := findBox(rejectMatchFormula, in.actualRules.matchFormulas[rejectIndex], in.chargeableFormula)
	if overlapBox == nil || in.isHigherTier(approveIndex, rejectIndex) || findBox(rejectMatchFormula.Not()) == nil {
		return false
	}
	point := in.chooseExamplePoint(overlapBox, prependFormulas(firstMatch, rejectMatchFormula, in.actualRules.matchFormulas[rejectIndex], in.chargeableFormula))
	example := in.buildExample(point)
	in.reportWarning(q, in.evaluateExample(example).Outcome() == wire.Approve, CodeRulesOverlap, example,
		"rule %s approves requests that the later rule %s would deny; restrict its condition or, unless it is an intended exception, move the reject rule before it", in.formatRuleID(approveIndex), in.formatRuleID(rejectIndex))
	return true
}

// isHigherTier reports whether the approve rule raises a limit for a special case: the reject rule reads only numbers,
// the approve rule also limits them, and it tests a signal that an approve rule after the reject rule does not.
func (in *inspector) isHigherTier(approveIndex, rejectIndex int) bool {
	collectSignals := func(rule engine.Rule) map[string]bool {
		signalNames := map[string]bool{}
		visitTests(rule.Condition, func(test engine.Condition) { signalNames[test.Fact] = true })
		in.RemainingSteps -= 10 * len(signalNames)
		return signalNames
	}
	rules := in.policy.Spec.Rules
	specificSignals := collectSignals(rules[approveIndex])
	for signalName := range collectSignals(rules[rejectIndex]) {
		if in.policy.FindSignalIndex(signalName) < 0 && (!specificSignals[signalName] || getSignalKind(in.policy, signalName) != jsonvalue.KindNumber) {
			return false
		}
		delete(specificSignals, signalName)
	}
	return slices.ContainsFunc(rules[rejectIndex:], func(laterRule engine.Rule) bool {
		if !isApproveRule(laterRule) {
			return false
		}
		generalSignals := collectSignals(laterRule)
		return slices.ContainsFunc(slices.Collect(maps.Keys(specificSignals)), func(signalName string) bool { return !generalSignals[signalName] })
	})
}
