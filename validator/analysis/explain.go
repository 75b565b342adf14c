package analysis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/wire"
)

// Explanation describes a policy in English. Only Description and the reasons are text from the policy's author.
type Explanation struct {
	Policy      wire.PolicyRef      `json:"policy"`
	Description string              `json:"description,omitzero"`
	Actions     []string            `json:"actions"`
	Rules       []Sentence          `json:"rules"`
	Budgets     []Sentence          `json:"budgets"`
	Facts       []SignalDescription `json:"facts"`
	Ranges      []Range             `json:"ranges"`
}

// Sentence describes one rule or one budget. Rule is the ID of either.
type Sentence struct {
	Rule   string `json:"rule"`
	Text   string `json:"text"`
	Reason string `json:"reason"`
}

// Provenance is the origin of a signal's value.
type Provenance string

// Values of Provenance.
const (
	ByPerson  Provenance = "person"
	ByRequest Provenance = "request"
	BySource  Provenance = "source"
	ByAgent   Provenance = "agent"
)

// SignalDescription describes a signal that a rule reads.
type SignalDescription struct {
	Fact       string     `json:"fact"`
	Provenance Provenance `json:"vouchedBy"`
	Text       string     `json:"text"`
}

// ExplainPolicy returns the description of policy, with the approvable range of each numeric signal.
func ExplainPolicy(policy *engine.Policy) *Explanation {
	spec := policy.Spec
	e := &Explanation{Policy: policy.Ref, Description: spec.Description, Actions: policy.Actions}
	for _, rule := range spec.Rules {
		verb := "Deny"
		text := "Deny any other request."
		if isApproveRule(rule) {
			verb = "Approve"
		}
		if !rule.Condition.Always {
			text = verb + " if " + formatRuleCondition(policy, rule)
		}
		e.Rules = append(e.Rules, Sentence{Rule: rule.ID, Text: text, Reason: rule.Outcome.Reason})
	}
	for _, budget := range spec.Budgets {
		e.Budgets = append(e.Budgets, Sentence{Rule: budget.ID, Text: formatBudget(budget) + formatBudgetCurrency(policy, budget), Reason: budget.Reason})
	}
	tests := groupTestsBySignal(spec)
	foldingTests := listFoldingTests(spec)
	for _, name := range slices.Sorted(maps.Keys(tests)) {
		description := describeProvenance(policy, name)
		if sentence := formatAmbiguity(tests[name], foldingTests[name]); sentence != "" {
			description.Text = strings.TrimSuffix(description.Text, ".") + ". " + sentence
		}
		e.Facts = append(e.Facts, description)
	}
	slices.SortStableFunc(e.Facts, func(a, b SignalDescription) int {
		order := []Provenance{ByPerson, ByRequest, BySource, ByAgent}
		return cmp.Compare(slices.Index(order, a.Provenance), slices.Index(order, b.Provenance))
	})
	e.Ranges = newInputSpace(policy).buildModel(policy, nil).computeRanges()
	return e
}

// CommandDenyListCaution follows the description of a rule or a guard that denies a list of commands.
const CommandDenyListCaution = "A list of denied commands is never complete: sudo, sh -c or a script can run the same command."

// formatRuleCondition formats the condition of rule as the end of a sentence.
func formatRuleCondition(policy *engine.Policy, rule engine.Rule) string {
	suffix := "."
	text := formatConditionTree(func(test engine.Condition) string {
		if test.Operator == engine.CommandIn && !isApproveRule(rule) {
			suffix = ". " + CommandDenyListCaution
		}
		return formatTest(policy, test, rule.GetPolarity())
	}, rule.Condition, "%s")
	return text + suffix
}

func describeProvenance(policy *engine.Policy, signalName string) SignalDescription {
	if index := policy.FindSignalIndex(signalName); index >= 0 {
		spec := policy.Signals[index].Spec
		boundPaths := slices.DeleteFunc([]string{spec.ResourceID, spec.Value}, func(path string) bool { return path == "" })
		return SignalDescription{Fact: signalName, Provenance: ByPerson, Text: fmt.Sprintf("%s; a signature binds %s and is valid for up to %s", formatSigners(spec), joinNames(quoteNames(boundPaths), "and"), wire.Window(spec.ValidFor))}
	}
	if isSourced(policy, signalName) {
		return SignalDescription{Fact: signalName, Provenance: BySource, Text: formatSource(policy.Spec.SignalSources[signalName])}
	}
	if path := getVerifiedPath(policy, signalName); path != "" {
		return SignalDescription{Fact: signalName, Provenance: ByRequest, Text: "the signed request, at " + terminal.QuoteIfNeeded(path)}
	}
	return SignalDescription{Fact: signalName, Provenance: ByAgent, Text: "the agent (unverified). The author's reason: " + policy.Spec.UnboundSignalReasons[signalName]}
}
