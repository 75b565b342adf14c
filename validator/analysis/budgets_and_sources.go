package analysis

import (
	"fmt"
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
	"github.com/parmana/parmana/wire"
)

// listIdentifierPaths returns the request paths at which a budget or a source of policy requires an identifier.
func listIdentifierPaths(policy *engine.Policy) (paths []string) {
	for _, budget := range policy.Spec.Budgets {
		if budget.Per != "" && budget.Per != engine.PerAgent {
			paths = append(paths, budget.Per)
		}
	}
	for _, sourcedSignal := range policy.SourcedSignals {
		paths = append(paths, sourcedSignal.Subject)
	}
	return paths
}

// newBudgetCondition returns the condition that one request's amount must satisfy even if the bucket is empty.
func newBudgetCondition(budget engine.Budget) engine.Condition {
	return engine.Condition{Operator: "between", Value: jsonvalue.Array(jsonvalue.Number{}.Value(), budget.Max)}
}

// translateChargeable returns the formula that a request has every value that budgets and sources require, and by
// itself exceeds no budget.
func (m *model) translateChargeable() *solver.Formula {
	var parts []*solver.Formula
	for _, path := range listIdentifierPaths(m.policy) {
		parts = append(parts, m.requireIdentifier(path))
	}
	for _, budget := range m.policy.Spec.Budgets {
		if budget.Sum != "" {
			parts = append(parts, m.translateExactTest(m.inputsByPath[budget.Sum], "number", newBudgetCondition(budget)).whenTrue)
		}
	}
	return m.And(parts...)
}

// requireIdentifier returns the formula that the value at path is an identifier. If no rule reads path, examples
// receive a placeholder.
func (m *model) requireIdentifier(path string) *solver.Formula {
	input := m.inputsByPath[path]
	if input == nil {
		return m.True
	}
	var identifierCells solver.Set
	for cell, value := range input.values {
		if _, isName := engine.ParseName(value); isName {
			identifierCells = identifierCells.AppendRange(solver.Cell(cell), solver.Cell(cell)+1)
		}
	}
	return m.restrictInput(input, identifierCells)
}

func formatBudget(budget engine.Budget) string {
	text := "at most " + terminal.FormatAmount(budget.Max) + " approved"
	if budget.Sum != "" {
		text = "at most " + terminal.FormatAmount(budget.Max) + " of " + terminal.QuoteIfNeeded(budget.Sum) + " in total"
	}
	if budget.Per != "" {
		text += " for each " + terminal.QuoteIfNeeded(budget.Per)
	}
	if budget.Window == 0 {
		return text + ", with no time window"
	}
	return text + " in any " + budget.Window.String()
}

// formatBudgetCurrency returns the clause on how budget treats currencies, to follow formatBudget.
func formatBudgetCurrency(policy *engine.Policy, budget engine.Budget) string {
	switch path := policy.GetBudgetCurrencyPath(budget); {
	case budget.Sum == "" || path != "" && path == budget.Per:
		return ""
	case path == "":
		return ", regardless of currency"
	default:
		return "; a request whose " + terminal.QuoteIfNeeded(path) + " differs from that of the amounts already counted is denied as currency_mismatch"
	}
}

func formatSigners(spec wire.ApprovalSpec) string {
	text := "a person"
	if spec.Quorum > 1 {
		text = fmt.Sprintf("%d different people", spec.Quorum)
	}
	if spec.Role != "" {
		text += " with the role " + string(spec.Role)
	}
	if spec.NotBy != "" {
		text += ", excluding the person in " + terminal.QuoteIfNeeded(spec.NotBy)
	}
	if spec.RequiresPasskey {
		text += ", by passkey or verifying FIDO key"
	}
	if spec.AllowsOpenParameters {
		text += ", who may pre-sign with the other parameters unbound"
	}
	return text
}

func formatSource(source engine.SignalSource) string {
	text := fmt.Sprintf("the claim %s of the source %s, queried for %s", terminal.QuoteIfNeeded(source.Claim), source.Source, terminal.QuoteIfNeeded(source.Subject))
	if len(source.Parameters) > 0 {
		text += " with " + joinNames(quoteNames(source.Parameters), "and")
	}
	if source.MaxAgeSeconds > 0 {
		text += fmt.Sprintf(" and cached for up to %d s", source.MaxAgeSeconds)
	}
	return text
}

func isSourced(policy *engine.Policy, signalName string) bool {
	return slices.ContainsFunc(policy.SourcedSignals, func(s engine.SourcedSignal) bool { return s.Fact == signalName })
}

// acceptsMoreSignatures reports whether some set of signatures satisfies lenientSpec and not strictSpec.
func acceptsMoreSignatures(lenientSpec, strictSpec wire.ApprovalSpec) bool {
	return max(1, lenientSpec.Quorum) < strictSpec.Quorum || strictSpec.Role != "" && strictSpec.Role != lenientSpec.Role || strictSpec.NotBy != "" && strictSpec.NotBy != lenientSpec.NotBy ||
		strictSpec.RequiresPasskey && !lenientSpec.RequiresPasskey || lenientSpec.AllowsOpenParameters && !strictSpec.AllowsOpenParameters
}

// compareControls reports the budgets and sources that are less restrictive in the lenient policy.
func (d *direction) compareControls() {
	var changes []string
	for _, strictSpec := range d.strictModel.policy.Spec.Budgets {
		index := slices.IndexFunc(d.lenientModel.policy.Spec.Budgets, func(b engine.Budget) bool { return b.ID == strictSpec.ID })
		if index < 0 {
			changes = append(changes, fmt.Sprintf("the budget %s is %s: %s", strictSpec.ID, selectByEffect(d, "removed", "new, and its usage starts at zero"), formatBudget(strictSpec)))
			continue
		}
		lenientSpec := d.lenientModel.policy.Spec.Budgets[index]
		isRenamed := d.lenientModel.policy.Ref.ID != d.strictModel.policy.Ref.ID
		if d.effect == Looser && (isRenamed || lenientSpec.Per != strictSpec.Per || (lenientSpec.Sum == "") != (strictSpec.Sum == "")) {
			changes = append(changes, fmt.Sprintf("the budget %s is reset to zero usage, so the amounts that it has already counted could be approved again", strictSpec.ID))
		}
		if path := d.strictModel.policy.GetBudgetCurrencyPath(strictSpec); path != "" && lenientSpec.Sum == strictSpec.Sum && path != d.lenientModel.policy.GetBudgetCurrencyPath(lenientSpec) {
			changes = append(changes, fmt.Sprintf("the budget %s %s denies a second value of %s as currency_mismatch", strictSpec.ID, selectByEffect(d, "no longer", "now"), terminal.QuoteIfNeeded(path)))
		}
		if lenientSpec.Max.Number().Compare(strictSpec.Max.Number()) > 0 || lenientSpec.Sum != strictSpec.Sum || lenientSpec.Per != strictSpec.Per ||
			lenientSpec.Window != 0 && (strictSpec.Window == 0 || lenientSpec.Window < strictSpec.Window) {
			changes = append(changes, fmt.Sprintf("the budget %s is %s; was %s", strictSpec.ID, formatBudget(selectByEffect(d, lenientSpec, strictSpec)), formatBudget(selectByEffect(d, strictSpec, lenientSpec))))
		}
	}
	for _, strictSpec := range d.strictModel.policy.SourcedSignals {
		if lenientSpec := d.lenientModel.policy.Spec.SignalSources[strictSpec.Fact]; isSourced(d.lenientModel.policy, strictSpec.Fact) {
			sourceWithEqualMaxAge := lenientSpec
			sourceWithEqualMaxAge.MaxAgeSeconds = strictSpec.MaxAgeSeconds
			if lenientSpec.MaxAgeSeconds > strictSpec.MaxAgeSeconds || formatSource(sourceWithEqualMaxAge) != formatSource(strictSpec.SignalSource) {
				changes = append(changes, fmt.Sprintf("%s is %s; was %s", terminal.QuoteIfNeeded(strictSpec.Fact), formatSource(selectByEffect(d, lenientSpec, strictSpec.SignalSource)), formatSource(selectByEffect(d, strictSpec.SignalSource, lenientSpec))))
			}
		} else if path, isBound := d.lenientModel.policy.Spec.BoundSignals[strictSpec.Fact]; isBound {
			boundText := "read from " + terminal.QuoteIfNeeded(path) + ", which the agent controls"
			sourcedText := "fetched from the source " + strictSpec.Source
			changes = append(changes, fmt.Sprintf("%s is now %s; it was %s", terminal.QuoteIfNeeded(strictSpec.Fact), selectByEffect(d, boundText, sourcedText), selectByEffect(d, sourcedText, boundText)))
		}
	}
	for _, text := range changes {
		var example *Example
		if point, _ := d.findPoint(d.lenientModel.actualRules.approvalFormula); point != nil {
			example = d.lenientModel.buildExample(point)
		}
		d.reportChange(text, example)
	}
}
