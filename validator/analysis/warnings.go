package analysis

import (
	"fmt"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
	"github.com/parmana/parmana/wire"
)

// Diagnostic codes. CodeCannotTell marks an undecided query, and the others are warnings.
const (
	CodeRuleNeverDecides      jsonvalue.Code = "rule_never_decides"
	CodeRulesOverlap          jsonvalue.Code = "rules_overlap"
	CodeNoClosingReject       jsonvalue.Code = "no_closing_reject"
	CodeAmountUnlimited       jsonvalue.Code = "amount_unlimited"
	CodeAmountNegative        jsonvalue.Code = "amount_negative"
	CodeAmountNotNamed        jsonvalue.Code = "amount_not_named"
	CodeRefusalDodgeable      jsonvalue.Code = "refusal_dodgeable"
	CodeAgentChoosesApprovers jsonvalue.Code = "agent_chooses_approvers"
	CodeCannotTell            jsonvalue.Code = "cannot_tell"
)

// Warning reports policy behavior that is probably unintended.
type Warning struct {
	jsonvalue.Diagnostic
	Example *Example `json:"example"`
}

// Findings contains the warnings about a policy and the queries that were undecided.
type Findings struct {
	Warnings   []Warning              `json:"warnings"`
	CannotTell []jsonvalue.Diagnostic `json:"cannotTell"`
}

// inspector runs the checks on one policy's model and accumulates their Findings.
type inspector struct {
	*model
	Findings
	// undecidedCount counts the undecided queries of the current check.
	undecidedCount int
}

// InspectPolicy checks policy for probably unintended behavior. The findings have JSON pointers but no line numbers.
func InspectPolicy(policy *engine.Policy) Findings {
	in := &inspector{model: newInputSpace(policy).buildModel(policy, nil)}
	for _, runCheck := range []func(){
		in.checkAmountUpperLimits, in.checkAmountsNonNegative, in.checkAmountsBound, in.checkWithholding, in.checkAgentSelectedApprovers,
		in.checkRules, in.checkCatchAll,
	} {
		in.resetStepBudget()
		in.undecidedCount = 0
		runCheck()
		if in.undecidedCount > 1 {
			in.CannotTell[len(in.CannotTell)-1].Message += "; also undecided: " + terminal.FormatCount(in.undecidedCount-1, "similar query", "similar queries")
		}
	}
	return in.Findings
}

// query is a proposition that a check tests, worded to follow "cannot determine whether", and its JSON pointer.
type query struct{ pointer, proposition string }

// recordResult records q as undecided if solverResult is Undecided, and returns solverResult.
func (in *inspector) recordResult(q query, solverResult solver.Answer) solver.Answer {
	if solverResult == solver.Undecided {
		in.recordUndecidedQuery(q, in.undecidedReason)
	}
	return solverResult
}

func (in *inspector) recordUndecidedQuery(q query, reason string) {
	in.undecidedCount++
	if in.undecidedCount == 1 {
		in.CannotTell = append(in.CannotTell, jsonvalue.Diagnostic{Code: CodeCannotTell, Pointer: q.pointer, Message: "cannot determine whether " + q.proposition + ": " + reason})
	}
}

// findWitness returns a point that satisfies formulas, or nil.
func (in *inspector) findWitness(q query, formulas ...*solver.Formula) solver.Point {
	point, solverResult := in.findPoint(formulas...)
	in.recordResult(q, solverResult)
	return point
}

// reportWarning appends a warning if isConfirmed is true, meaning that the engine reproduced example. Otherwise q is
// undecided.
func (in *inspector) reportWarning(q query, isConfirmed bool, code jsonvalue.Code, example *Example, format string, args ...any) {
	if !isConfirmed {
		in.recordUndecidedQuery(q, reasonAliasedPaths)
		return
	}
	in.Warnings = append(in.Warnings, Warning{Code: code, Pointer: q.pointer, Message: fmt.Sprintf(format, args...), Example: example})
}

func formatRulePointer(index int) string { return fmt.Sprintf("/rules/%d", index) }

func (m *model) formatRuleID(index int) string {
	return terminal.QuoteIfNeeded(m.policy.Spec.Rules[index].ID)
}

// findDecidingRule returns the index of the rule that ends evaluation at point, or the rule count if none does.
func (m *model) findDecidingRule(point solver.Point) (index int) {
	for index < len(m.actualRules.passFormulas) && m.IsSatisfied(m.actualRules.passFormulas[index], point) {
		index++
	}
	return index
}

// isEvaluatedByRules reports whether example passes the engine's validation and reaches the rules.
func (m *model) isEvaluatedByRules(example *Example) bool {
	result := m.evaluateExample(example)
	return !result.IsMalformed() && result.Code != wire.CodeNoPolicy
}
