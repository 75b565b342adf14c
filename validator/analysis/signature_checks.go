package analysis

import (
	"encoding/json/jsontext"
	"maps"
	"slices"
	"strings"

	"github.com/parmana/parmana/validator/analysis/internal/solver"
	"github.com/parmana/parmana/wire"
)

// checkWithholding reports the rules that deny a request because a signature is present.
func (in *inspector) checkWithholding() {
	rules := in.policy.Spec.Rules
	bypassFormulas := []*solver.Formula{in.obtainableFormula, in.actualRules.approvalFormula.Not()}
	for in.withholdableSignals != 0 {
		q := query{pointer: "/rules", proposition: "an agent can bypass a reject rule by withholding an approval"}
		point := in.findWitness(q, bypassFormulas...)
		if point == nil {
			return
		}
		// Remove the signatures that do not affect the result, to minimize the example.
		for i := range in.policy.Signals {
			in.tryAssignCell(bypassFormulas, point, in.inputsBySignal[in.policy.Signals[i].Spec.Signal], 0)
		}
		example := in.buildExample(point)
		ruleIndex := in.findDecidingRule(point)
		approvedSubset := in.findApprovedExample(example.Request)
		denyingSignals := in.policy.ListSignalNames(in.getSignedSignals(point) & in.withholdableSignals)
		denialText := "no rule matches the example"
		deniedByRule := in.And(in.actualRules.passFormulas...)
		if ruleIndex < len(rules) {
			q.pointer = formatRulePointer(ruleIndex)
			denialText = "rule " + in.formatRuleID(ruleIndex) + " denies the example"
			deniedByRule = in.And(in.And(in.actualRules.passFormulas[:ruleIndex]...), in.actualRules.passFormulas[ruleIndex].Not())
		}
		in.reportWarning(q, approvedSubset != nil && in.evaluateExample(example).Outcome() != wire.Approve, CodeRefusalDodgeable, example,
			"%s once %s is signed, but the agent obtains an approval by withholding that signature; have the person decline instead, and use signatures only to approve", denialText, joinNames(quoteNames(denyingSignals), "or"))
		bypassFormulas = append(bypassFormulas, deniedByRule.Not())
	}
}

// tryAssignCell sets input to cell in point if formulas remain satisfied, and reports whether it did.
func (space *inputSpace) tryAssignCell(formulas []*solver.Formula, point solver.Point, input *inputVariable, cell solver.Cell) bool {
	previousCell := point[input.variable]
	point[input.variable] = cell
	if cell == previousCell || space.areSatisfied(formulas, point) {
		return true
	}
	point[input.variable] = previousCell
	return false
}

// checkAgentSelectedApprovers searches for two requests that differ only in agent-supplied signals, where signatures
// that approve one do not approve the other.
func (in *inspector) checkAgentSelectedApprovers() {
	overrides := map[string]*inputVariable{}
	for _, unverifiedSignal := range in.policy.UnverifiedSignals {
		overrides[unverifiedSignal.Fact] = in.registerInput(in.inputsBySignal[unverifiedSignal.Fact].clone(in.Space))
	}
	for len(in.policy.Signals) > 1 && len(overrides) > 0 {
		q := query{pointer: "/unboundSignalReasons", proposition: "agent-supplied signals can select the approvers"}
		in.RemainingSteps -= 1000 * len(in.policy.Spec.Rules)
		selectionFormulas := []*solver.Formula{in.buildModel(in.policy, overrides).actualRules.approvalFormula, in.obtainableFormula.Not(), in.approvableFormula}
		actualPoint := in.findWitness(q, selectionFormulas...)
		if actualPoint == nil {
			return
		}
		var signalNames, claimedTexts, actualTexts []string
		claimedPoint := slices.Clone(actualPoint)
		for _, signalName := range slices.Sorted(maps.Keys(overrides)) {
			input := in.inputsBySignal[signalName]
			clonedInput := overrides[signalName]
			if !in.tryAssignCell(selectionFormulas, actualPoint, clonedInput, actualPoint[input.variable]) {
				claimedPoint[input.variable] = clonedInput.chooseExampleCell(in.FindSatisfyingCells(clonedInput.variable, actualPoint, selectionFormulas...).Subtract(clonedInput.residualCells))
				actualPoint[clonedInput.variable] = claimedPoint[input.variable]
				signalNames = append(signalNames, signalName)
				claimedTexts = append(claimedTexts, input.formatCell(claimedPoint[input.variable]))
				actualTexts = append(actualTexts, input.formatCell(actualPoint[input.variable]))
				delete(overrides, signalName)
			}
		}
		weakerExample := in.findApprovedExample(in.buildRequest(actualPoint, claimedPoint))
		strongerExample := in.findApprovedExample(in.buildRequest(actualPoint, actualPoint))
		if weakerExample == nil || strongerExample == nil || len(signalNames) == 0 {
			in.recordUndecidedQuery(q, reasonAliasedPaths)
			return
		}
		if in.evaluateExample(&Example{Request: strongerExample.Request, Approved: weakerExample.Approved}).Outcome() == wire.Approve {
			weakerExample.Approved = in.policy.ListSignalNames(in.getSignedSignals(actualPoint))
		}
		q.pointer = string(jsontext.Pointer(q.pointer).AppendToken(signalNames[0]))
		in.reportWarning(q, true, CodeAgentChoosesApprovers, weakerExample,
			"the agent can select the approvers: if it claims that %s, signing %s is sufficient, but if %s, the policy requires %s; read %s from the request in boundSignals, or require the same signatures in both cases",
			strings.Join(claimedTexts, " and "), joinNames(quoteNames(weakerExample.Approved), "and"), strings.Join(actualTexts, " and "), joinNames(quoteNames(strongerExample.Approved), "and"), joinNames(quoteNames(signalNames), "and"))
	}
}
