package analysis

import (
	"slices"

	"github.com/parmana/parmana/validator/analysis/internal/solver"
	"github.com/parmana/parmana/wire"
)

// checkRules visits the rules in reverse, so that an approve rule is checked only against later reject rules that are
// reachable.
func (in *inspector) checkRules() {
	rules := in.policy.Spec.Rules
	warningCount := len(in.Warnings)
	checker := in.newOverlapChecker()
	catchAllIndex := slices.IndexFunc(rules, isCatchAll)
	for i, rule := range slices.Backward(rules) {
		// A final catch-all rule is a safeguard, and is not reported even if it is unreachable.
		if i == len(rules)-1 && i == catchAllIndex {
			continue
		}
		q := query{pointer: formatRulePointer(i), proposition: "rule " + in.formatRuleID(i) + " is reachable"}
		firstMatch := in.translateFirstMatch(in.actualRules, i)
		switch box, solverResult := in.solveConcrete(firstMatch...); {
		case in.recordResult(q, solverResult) == solver.Unsatisfiable:
			checker.isUnreachable[i] = true
			in.warnUnreachableRule(q, i)
		case solverResult == solver.Satisfiable && isApproveRule(rule):
			checker.checkRule(i, firstMatch, box)
		}
	}
	slices.Reverse(in.Warnings[warningCount:])
}

func (in *inspector) warnUnreachableRule(q query, index int) {
	ruleID := in.formatRuleID(index)
	if in.admittedFormula != in.wellFormedFormula && in.warnAlwaysAmbiguous(q, index) {
		return
	}
	point, solverResult := in.findPoint(in.actualRules.matchFormulas[index], in.admittedFormula)
	if solverResult == solver.Satisfiable {
		example := in.buildExample(point)
		in.reportWarning(q, in.isEvaluatedByRules(example), CodeRuleNeverDecides, example,
			"rule %s is unreachable: earlier rules decide every request that it matches, as %s decides the example; move the rule earlier, or remove it", ruleID, in.formatRuleID(in.findDecidingRule(point)))
		return
	}
	reason := "its condition is unsatisfiable"
	if solverResult == solver.Undecided {
		reason = "no request that passes the earlier rules satisfies its condition"
	}
	// The example satisfies the longest satisfiable prefix of the condition's conjuncts.
	example := &Example{Request: &wire.Request{Action: in.policy.Actions[0]}}
	satisfiedFormulas := []*solver.Formula{in.admittedFormula}
	for parts := in.policy.Spec.Rules[index].Condition.All; ; parts = parts[1:] {
		point, _ = in.findPoint(satisfiedFormulas...)
		if point == nil {
			break
		}
		example = in.buildExample(point)
		if len(parts) == 0 {
			break
		}
		nextConjunct, _ := in.translateCondition(&parts[0], in.policy.Spec.Rules[index].GetPolarity(), in.translateSignals(0, false))
		satisfiedFormulas = append(satisfiedFormulas, nextConjunct.whenTrue)
	}
	in.reportWarning(q, true, CodeRuleNeverDecides, example, "rule %s is unreachable: %s, and the example does not satisfy it; correct the condition, or remove the rule", ruleID, reason)
}

// warnAlwaysAmbiguous reports the rule at index if it is the first match only of requests that are denied as
// ambiguous_value.
func (in *inspector) warnAlwaysAmbiguous(q query, index int) bool {
	point, _ := in.findPoint(prependFormulas(in.actualRules.passFormulas[:index], in.actualRules.matchFormulas[index], in.wellFormedFormula)...)
	if point == nil {
		return false
	}
	example := in.buildExample(point)
	in.reportWarning(q, in.isEvaluatedByRules(example), CodeRuleNeverDecides, example,
		"rule %s is unreachable: every request that it matches first is denied as %s, because a value is a near miss of one that another rule denies, or is unparsable; correct the spelling, or reorder the rules",
		in.formatRuleID(index), wire.CodeAmbiguousValue)
	return true
}

func (in *inspector) checkCatchAll() {
	lastRuleIndex := len(in.actualRules.passFormulas) - 1
	q := query{pointer: formatRulePointer(lastRuleIndex), proposition: "some rule matches every request"}
	unmatchedFormulas := append([]*solver.Formula{in.admittedFormula}, in.actualRules.passFormulas...)
	if slices.Contains(unmatchedFormulas, in.False) {
		return
	}
	// Prefer an example that no set of signatures approves.
	point, _ := in.findPoint(append(unmatchedFormulas, in.approvableFormula.Not())...)
	if point == nil {
		point = in.findWitness(q, unmatchedFormulas...)
	}
	if point != nil {
		example := in.buildExample(point)
		in.reportWarning(q, in.isEvaluatedByRules(example), CodeNoClosingReject, example,
			`no rule matches some requests, so their denial has no reason; end with a reject rule whose condition is {"always": true}`)
	}
}
