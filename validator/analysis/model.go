package analysis

import (
	"maps"
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
	"github.com/parmana/parmana/wire"
)

// maxTranslatedTests bounds memory, because a policy is translated once for each subset of withholdable signals.
const maxTranslatedTests = 600_000

// model is a policy translated to formulas over an inputSpace.
type model struct {
	*inputSpace
	policy         *engine.Policy
	inputsBySignal map[string]*inputVariable
	// wellFormedFormula is true of a request that reaches rule evaluation. admittedFormula also excludes requests denied as
	// ambiguous_value.
	wellFormedFormula, admittedFormula *solver.Formula
	// chargeableFormula is true of a request that has the values that budgets and sources require.
	chargeableFormula *solver.Formula
	// actualRules is the rules under the signatures at a point, and allSignedRules the rules with every signal signed.
	actualRules, allSignedRules *ruleSet
	// maximalRuleSets contains allSignedRules and one rule set for each subset of withheld signatures.
	maximalRuleSets []*ruleSet
	// obtainableFormula is true if a subset of the signatures at a point approves the request, and approvableFormula if
	// any set does.
	obtainableFormula, approvableFormula *solver.Formula
	// withholdableSignals is the set of signals whose signature can cause a denial.
	withholdableSignals engine.SignalSet
	// conditionCache contains the conditions that read no approval signal, which are equal in every rule set.
	conditionCache map[*engine.Condition]conditionResult
}

// ruleSet is the rules of a policy translated under one assignment of signatures.
type ruleSet struct {
	// matchFormulas[i] is true if the condition of rule i is true, and passFormulas[i] if evaluation continues past rule i.
	matchFormulas, passFormulas []*solver.Formula
	approvalFormula             *solver.Formula
	// prefilter indexes the negations of passFormulas. It is built on first use.
	prefilter *solver.Prefilter
}

// buildModel translates policy. A signal in overrides is read from that input variable instead of its default one.
func (space *inputSpace) buildModel(policy *engine.Policy, overrides map[string]*inputVariable) *model {
	m := &model{inputSpace: space, policy: policy, inputsBySignal: map[string]*inputVariable{}, conditionCache: map[*engine.Condition]conditionResult{}, admittedFormula: space.False, obtainableFormula: space.False, approvableFormula: space.False}
	m.actualRules = &ruleSet{approvalFormula: space.False}
	if policy == nil {
		return m
	}
	for signalName := range policy.Spec.SignalsSchema {
		if _, isSignal := policy.Spec.ApprovalSignals[signalName]; !isSignal || policy.FindSignalIndex(signalName) >= 0 {
			m.inputsBySignal[signalName] = space.inputsByPath[space.resolvePath(policy, signalName)]
		}
	}
	maps.Copy(m.inputsBySignal, overrides)
	admissionFormulas := []*solver.Formula{m.translateActions()}
	for _, signalName := range slices.Sorted(maps.Keys(m.inputsBySignal)) {
		input := m.inputsBySignal[signalName]
		admissionFormulas = append(admissionFormulas, space.restrictInput(input, input.cellsByKind[getSignalKind(policy, signalName)].Union(input.getAbsentCells())))
	}
	for _, sourcedSignal := range policy.SourcedSignals {
		admissionFormulas = append(admissionFormulas, space.restrictInput(m.inputsBySignal[sourcedSignal.Fact], m.inputsBySignal[sourcedSignal.Fact].getAbsentCells()).Not())
	}
	m.wellFormedFormula = space.And(admissionFormulas...)
	m.chargeableFormula = m.translateChargeable()

	testCount := m.markWithholdableSignals()
	if testCount<<m.withholdableSignals.Len() > maxTranslatedTests {
		space.unsupportedReason = reasonStepLimit
	}
	m.admittedFormula = m.wellFormedFormula
	switch {
	case !m.canBeAmbiguous():
	case testCount<<len(policy.Signals) > maxTranslatedTests:
		space.unsupportedReason = reasonStepLimit
	default:
		m.admittedFormula = space.And(m.wellFormedFormula, m.translateAmbiguity().Not())
	}
	if hasAliasedPaths(policy) {
		space.unsupportedReason = reasonAliasedPaths
	}
	m.actualRules = m.translateRules(0, false)
	m.allSignedRules = m.translateRules(0, true)
	m.maximalRuleSets = []*ruleSet{m.allSignedRules}
	obtainableFormulas := []*solver.Formula{m.actualRules.approvalFormula}
	approvableFormulas := []*solver.Formula{m.allSignedRules.approvalFormula}
	for withheldSignals := m.withholdableSignals; withheldSignals != 0 && space.unsupportedReason == ""; withheldSignals = (withheldSignals - 1) & m.withholdableSignals {
		m.maximalRuleSets = append(m.maximalRuleSets, m.translateRules(withheldSignals, true))
		obtainableFormulas = append(obtainableFormulas, m.translateRules(withheldSignals, false).approvalFormula)
		approvableFormulas = append(approvableFormulas, m.maximalRuleSets[len(m.maximalRuleSets)-1].approvalFormula)
	}
	m.obtainableFormula = space.Or(obtainableFormulas...)
	m.approvableFormula = space.Or(approvableFormulas...)
	return m
}

// translateActions returns the formula that the request's action is one of the policy's.
func (m *model) translateActions() *solver.Formula {
	if m.policy == nil {
		return m.False
	}
	actions := make([]jsonvalue.Value, len(m.policy.Actions))
	for i, action := range m.policy.Actions {
		actions[i] = jsonvalue.String(action)
	}
	return m.translateExactTest(m.inputsByPath["action"], "string", engine.Condition{Operator: "in", Value: jsonvalue.Array(actions...)}).whenTrue
}

// markWithholdableSignals sets m.withholdableSignals and returns the number of tests in the policy.
func (m *model) markWithholdableSignals() (testCount int) {
	for _, rule := range m.policy.Spec.Rules {
		visitTests(rule.Condition, func(test engine.Condition) {
			testCount++
			if index := m.policy.FindSignalIndex(test.Fact); index >= 0 {
				isTrueIfSigned, isTrueIfUnsigned := evaluateSignatureTest(test)
				if isTrueIfSigned != isTrueIfUnsigned && isTrueIfSigned != isApproveRule(rule) {
					m.withholdableSignals |= engine.NewSignalSet(index)
				}
			}
		})
	}
	return testCount
}

func isApproveRule(rule engine.Rule) bool { return rule.Outcome.Action == wire.Approve }

// evaluateSignatureTest returns the result of a test of an approval signal, with a signature and without.
func evaluateSignatureTest(test engine.Condition) (isTrueIfSigned, isTrueIfUnsigned bool) {
	predicate, _ := test.Operator.CompilePredicate("boolean", test.Value)
	return predicate(jsonvalue.Bool(true)) == engine.True, predicate(jsonvalue.Bool(false)) == engine.True
}

// translateSignedSignal returns the formula that the approval signal at index is signed.
func (m *model) translateSignedSignal(index int) *solver.Formula {
	return m.restrictInput(m.inputsBySignal[m.policy.Signals[index].Spec.Signal], solver.NewSingleton(1))
}

// translateSignableSignal returns the formula that a request has the values that a signature for the signal at index must
// bind.
func (m *model) translateSignableSignal(index int) *solver.Formula {
	spec := m.policy.Signals[index].Spec
	var parts []*solver.Formula
	if input := m.inputsByPath[spec.Value]; input != nil {
		parts = append(parts, m.restrictInput(input, input.getAbsentCells()).Not())
	}
	parts = append(parts, m.requireIdentifier(spec.ResourceID), m.requireIdentifier(spec.NotBy))
	return m.And(parts...)
}

// translateSignals returns the formula under which each approval signal is true. Signals in withheldSignals are false.
// The others are signed if assumeSigned is set, and otherwise follow their variables.
func (m *model) translateSignals(withheldSignals engine.SignalSet, assumeSigned bool) []*solver.Formula {
	signalFormulas := make([]*solver.Formula, len(m.policy.Signals))
	for i := range signalFormulas {
		switch {
		case withheldSignals.Has(i):
			signalFormulas[i] = m.False
		case assumeSigned:
			signalFormulas[i] = m.translateSignableSignal(i)
		default:
			signalFormulas[i] = m.And(m.translateSignableSignal(i), m.translateSignedSignal(i))
		}
	}
	return signalFormulas
}

func (m *model) translateRules(withheldSignals engine.SignalSet, assumeSigned bool) *ruleSet {
	rules := m.policy.Spec.Rules
	signalFormulas := m.translateSignals(withheldSignals, assumeSigned)
	r := &ruleSet{matchFormulas: make([]*solver.Formula, len(rules)), passFormulas: make([]*solver.Formula, len(rules)), approvalFormula: m.False}
	for i, rule := range slices.Backward(rules) {
		condition, _ := m.translateCondition(&rules[i].Condition, rule.GetPolarity(), signalFormulas)
		r.matchFormulas[i] = condition.whenTrue
		r.passFormulas[i] = condition.whenFalse
		if isApproveRule(rule) {
			r.passFormulas[i] = condition.whenTrue.Not()
		}
		r.approvalFormula = m.prependRule(rule, condition.outcomes, r.approvalFormula)
	}
	r.approvalFormula = m.And(m.admittedFormula, m.chargeableFormula, r.approvalFormula)
	return r
}

// prependRule returns the approval formula of a rule list, given its first rule and the formula of the later rules.
func (space *inputSpace) prependRule(rule engine.Rule, condition outcomes, laterApprovalFormula *solver.Formula) *solver.Formula {
	if isApproveRule(rule) {
		return space.Or(condition.whenTrue, laterApprovalFormula)
	}
	return space.And(condition.whenFalse, laterApprovalFormula)
}

func (m *model) translateCondition(condition *engine.Condition, polarity engine.Polarity, signalFormulas []*solver.Formula) (result conditionResult, readsSignal bool) {
	if cachedResult, isCached := m.conditionCache[condition]; isCached {
		return cachedResult, false
	}
	switch index := m.policy.FindSignalIndex(condition.Fact); {
	case index >= 0:
		isTrueIfSigned, isTrueIfUnsigned := evaluateSignatureTest(*condition)
		whenTrue := m.Or(m.And(m.getConstant(isTrueIfSigned), signalFormulas[index]), m.And(m.getConstant(isTrueIfUnsigned), signalFormulas[index].Not()))
		signalOutcomes := outcomes{whenTrue: whenTrue, whenFalse: whenTrue.Not()}
		return conditionResult{outcomes: signalOutcomes, foldedOutcomes: signalOutcomes, unparsableFormula: m.False}, true
	case condition.Fact != "":
		result = m.translateTest(m.inputsBySignal[condition.Fact], m.policy.Spec.SignalsSchema[condition.Fact], *condition, polarity)
	default:
		parts := condition.All
		isAny := len(condition.Any) > 0
		if isAny {
			parts = condition.Any
		}
		exactOutcomes := make([]outcomes, len(parts))
		foldedOutcomes := make([]outcomes, len(parts))
		unparsableFormulas := make([]*solver.Formula, len(parts))
		for i := range parts {
			part, partReadsSignal := m.translateCondition(&parts[i], polarity, signalFormulas)
			exactOutcomes[i] = part.outcomes
			foldedOutcomes[i] = part.foldedOutcomes
			unparsableFormulas[i] = part.unparsableFormula
			readsSignal = readsSignal || partReadsSignal
		}
		result.outcomes = m.combineOutcomes(exactOutcomes, isAny)
		result.foldedOutcomes = result.outcomes
		if !slices.Equal(exactOutcomes, foldedOutcomes) {
			result.foldedOutcomes = m.combineOutcomes(foldedOutcomes, isAny)
		}
		result.unparsableFormula = m.Or(unparsableFormulas...)
		if result.unparsableFormula != m.False {
			result.unparsableFormula = m.And(result.unparsableFormula, result.whenTrue.Not(), result.whenFalse.Not())
		}
	}
	if !readsSignal {
		m.conditionCache[condition] = result
	}
	return result, readsSignal
}

// combineOutcomes returns the outcomes of the disjunction of parts if isAny, and otherwise of their conjunction.
func (space *inputSpace) combineOutcomes(parts []outcomes, isAny bool) outcomes {
	whenTrue := make([]*solver.Formula, len(parts))
	whenFalse := make([]*solver.Formula, len(parts))
	for i, part := range parts {
		whenTrue[i] = part.whenTrue
		whenFalse[i] = part.whenFalse
	}
	if isAny {
		return outcomes{whenTrue: space.Or(whenTrue...), whenFalse: space.And(whenFalse...)}
	}
	return outcomes{whenTrue: space.And(whenTrue...), whenFalse: space.Or(whenFalse...)}
}

func (space *inputSpace) getConstant(value bool) *solver.Formula {
	if value {
		return space.True
	}
	return space.False
}

// translateFirstMatch returns formulas whose conjunction is true where the rule at index is the first match.
func (m *model) translateFirstMatch(r *ruleSet, index int) []*solver.Formula {
	if r.prefilter == nil {
		terminationFormulas := make([]*solver.Formula, len(r.passFormulas))
		for i, passFormula := range r.passFormulas {
			terminationFormulas[i] = passFormula.Not()
		}
		r.prefilter = m.NewPrefilter(terminationFormulas)
	}
	formulas := []*solver.Formula{r.matchFormulas[index], m.admittedFormula}
	for _, earlierRuleIndex := range r.prefilter.FindCandidates(r.matchFormulas[index], index) {
		formulas = append(formulas, r.passFormulas[earlierRuleIndex])
	}
	return formulas
}

// prependFormulas returns constraints followed by formulas. Earlier formulas prune the search sooner.
func prependFormulas(formulas []*solver.Formula, constraints ...*solver.Formula) []*solver.Formula {
	return slices.Concat(constraints, formulas)
}
