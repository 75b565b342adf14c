package analysis

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/internal/text/ucd"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
)

// nearMissPrefix, before an operator, names the unknown "the residual value matches the operand after folding".
const nearMissPrefix engine.Operator = "folded "

var (
	positiveTextOperators = []engine.Operator{
		"eq", "in", "contains", "contains_any", "contains_all", "starts_with", "ends_with", "matches",
		engine.PathWithin, engine.URLWithin, engine.CommandIn,
	}
	negatedTextOperators = []engine.Operator{"neq", "not_in", "not_contains"}
)

// hasNearMisses reports whether folding can change the result of test, which can only cause a denial.
func hasNearMisses(test engine.Condition, polarity engine.Polarity) bool {
	operators := positiveTextOperators
	if polarity == engine.PolarityPermit {
		operators = negatedTextOperators
	}
	isText := func(operand jsonvalue.Value) bool { return operand.Kind() >= jsonvalue.KindString }
	return slices.Contains(operators, test.Operator) && slices.ContainsFunc(listItems(test.Value), isText) && !isTautology(test)
}

// groupOperands maps each operand of the string comparisons in tests to the first operand of its group. The
// operands of a group occur in the same tests, so one unknown can represent a near miss of any of them.
func groupOperands(tests []engine.Condition) map[jsonvalue.Value]jsonvalue.Value {
	getKey := func(operand jsonvalue.Value) string {
		if ucd.IsASCII(operand.Text()) {
			return fold.FoldName(operand.Text())
		}
		return operand.Text()
	}
	testIndexesByKey := map[string][]byte{}
	for index, test := range tests {
		for _, operand := range listConstants(test) {
			key := getKey(operand)
			testIndexesByKey[key] = binary.AppendUvarint(testIndexesByKey[key], uint64(index))
		}
	}
	groups := map[jsonvalue.Value]jsonvalue.Value{}
	firstOperands := map[string]jsonvalue.Value{}
	for _, operand := range listConstants(tests...) {
		signature := string(testIndexesByKey[getKey(operand)])
		if firstOperands[signature].IsZero() {
			firstOperands[signature] = operand
		}
		groups[operand] = firstOperands[signature]
	}
	return groups
}

// translateResidualMatch returns the formula that the residual value of input matches the operand of test after folding,
// before any negation. The formula may exclude the values that match as written.
func (space *inputSpace) translateResidualMatch(input *inputVariable, key testKey, test engine.Condition) *solver.Formula {
	switch {
	case test.Operator.IsStructured():
		return space.translateResidualLocationMatch(input, key, test)
	case !space.isComparison:
		// Near misses only remove approvals, so no finding about a single policy requires one as its example.
		return space.False
	case key.signalType == "array" && listElements(test) == nil:
		return space.getUnknownFormula(key, nearMissPrefix+"eq", test.Value)
	case key.signalType == "string" && !slices.Contains(comparisonOperators, test.Operator):
		return space.getUnknownFormula(key, nearMissPrefix+test.Operator, test.Value)
	}
	readsPaths := slices.ContainsFunc(listItems(test.Value), isPathOperand)
	var parts []*solver.Formula
	for _, operand := range listItems(test.Value) {
		if key.signalType == "string" {
			operand = input.operandGroups[operand]
		}
		matchFormula := space.False
		if operand.Kind() == jsonvalue.KindString {
			matchFormula = space.getUnknownFormula(key, nearMissPrefix+"in", operand)
		}
		if operand.Kind() == jsonvalue.KindString && readsPaths {
			matchFormula = space.Or(matchFormula, space.getUnknownFormula(key, nearMissPrefix+"path in", operand))
		}
		if test.Operator == "contains_all" {
			matchFormula = space.Or(matchFormula, space.getUnknownFormula(key, "contains", operand))
		}
		parts = append(parts, matchFormula)
	}
	if test.Operator == "contains_all" {
		return space.And(parts...)
	}
	return space.Or(parts...)
}

// applyNearMiss returns the outcomes of a test after folding, given its exact outcomes and the formula nearMiss.
func (space *inputSpace) applyNearMiss(exactOutcomes outcomes, nearMiss *solver.Formula, polarity engine.Polarity) outcomes {
	if polarity == engine.PolarityPermit {
		return outcomes{whenTrue: space.And(exactOutcomes.whenTrue, nearMiss.Not()), whenFalse: space.Or(exactOutcomes.whenFalse, nearMiss)}
	}
	return outcomes{whenTrue: space.Or(exactOutcomes.whenTrue, nearMiss), whenFalse: space.And(exactOutcomes.whenFalse, nearMiss.Not())}
}

// translateAmbiguity returns the formula that a request is denied as ambiguous_value, regardless of its signatures: if,
// under some set of signatures, either the evaluation reaches a rule that an unparsable value leaves unknown,
// or the policy approves the values as written and not after folding.
func (m *model) translateAmbiguity() *solver.Formula {
	var parts []*solver.Formula
	signalFormulas := make([]*solver.Formula, len(m.policy.Signals))
	for signedSignalMask := range 1 << len(signalFormulas) {
		for index := range signalFormulas {
			signalFormulas[index] = m.getConstant(engine.SignalSet(signedSignalMask).Has(index))
		}
		exactApprovalFormula := m.False
		foldedApprovalFormula := m.False
		undecidedFormula := m.False
		for index, rule := range slices.Backward(m.policy.Spec.Rules) {
			result, _ := m.translateCondition(&m.policy.Spec.Rules[index].Condition, rule.GetPolarity(), signalFormulas)
			passFormula := result.whenFalse
			if isApproveRule(rule) {
				passFormula = result.whenTrue.Not()
			}
			undecidedFormula = m.Or(result.unparsableFormula, m.And(passFormula, undecidedFormula))
			exactApprovalFormula = m.prependRule(rule, result.outcomes, exactApprovalFormula)
			foldedApprovalFormula = m.prependRule(rule, result.foldedOutcomes, foldedApprovalFormula)
		}
		parts = append(parts, undecidedFormula)
		if exactApprovalFormula != foldedApprovalFormula {
			parts = append(parts, m.And(exactApprovalFormula, foldedApprovalFormula.Not()))
		}
	}
	// An ambiguous request has at least one irregular value. Testing for one in each disjunct lets the solver prune the
	// disjunct without unrolling the rules.
	ambiguityFormula := m.Or(parts...)
	var disjuncts []*solver.Formula
	for _, signalName := range slices.Sorted(maps.Keys(m.inputsBySignal)) {
		disjuncts = append(disjuncts, m.And(m.restrictInput(m.inputsBySignal[signalName], m.inputsBySignal[signalName].irregularCells), ambiguityFormula))
	}
	return m.Or(disjuncts...)
}

// canBeAmbiguous reports whether a test of the policy has a near miss or an unparsable value among the cells.
func (m *model) canBeAmbiguous() (hasAmbiguousTest bool) {
	for _, rule := range m.policy.Spec.Rules {
		visitTests(rule.Condition, func(test engine.Condition) {
			if !hasAmbiguousTest && (test.Operator.IsStructured() || hasNearMisses(test, rule.GetPolarity())) {
				result := m.translateTest(m.inputsBySignal[test.Fact], m.policy.Spec.SignalsSchema[test.Fact], test, rule.GetPolarity())
				hasAmbiguousTest = result.foldedOutcomes != result.outcomes || result.unparsableFormula != m.False
			}
		})
	}
	return hasAmbiguousTest
}
