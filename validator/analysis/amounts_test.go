package analysis_test

import (
	"testing"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/validator/analysis"
)

// listFindings returns each warning and undecided query about policy as "code: message".
func listFindings(policy *engine.Policy) (lines []string) {
	findings := analysis.InspectPolicy(policy)
	for _, warning := range findings.Warnings {
		lines = append(lines, string(warning.Code)+": "+warning.Message)
	}
	for _, diagnostic := range findings.CannotTell {
		lines = append(lines, string(diagnostic.Code)+": "+diagnostic.Message)
	}
	return lines
}

func TestAmountWarnings(t *testing.T) {
	untypedAmountEdits := []string{`"amount": "number"`, `"fee": "number"`, `"tags": "Unverified`, `"fee": "Unverified`}
	for _, c := range []struct {
		rules           string
		edits, expected []string
	}{
		{rules: "approve lead & amount between [0,100]"},
		{rules: "approve lead & amount lte 100", expected: []string{"amount_negative: amount can be negative: rule r1 approves -"}},
		{rules: "approve lead & amount in [-900,5]", expected: []string{"rule r1 approves -900; add a reject rule before that rule"}},
		{rules: "approve lead & amount gt -0.01 & amount lt 100", expected: []string{"rule r1 approves -0.00"}},
		{rules: "approve lead", edits: []string{`"rules"`, `"budgets": [{"id": "all", "sum": "parameters.amount", "max": 90, "reason": "Test reason."}], "rules"`}},
		{
			rules: "approve lead & fee between [0,5]", edits: untypedAmountEdits,
			expected: []string{`amount_unlimited: amount has no upper limit: rule r1 approves arbitrarily large values; declare amount with the type "number" in signalsSchema`, "amount_negative: amount can"},
		},
		{
			rules: "approve lead & fee between [0,5]", edits: append([]string{`{"value": "parameters.amount", `, "{"}, untypedAmountEdits...),
			expected: []string{"amount has no upper limit", "amount can be negative", `does not bind amount, so it is not displayed to approvers as the amount and is excluded from totals; in that approval signal, set "value": "parameters.amount"`},
		},
	} {
		requireLines(t, c.expected, listFindings(parsePolicy(t, c.rules, c.edits...)), c.rules)
	}
}

func TestFinalTautologyCountsAsCatchAll(t *testing.T) {
	const rulePrefix = "approve lead & amount between [1,100]; reject kind "
	for _, test := range []string{`matches "^"`, `matches ""`, `matches "$"`, `matches ".*"`, `matches "^(a|b*)"`, `matches "(?s)^.*$"`, `starts_with ""`, `ends_with ""`, `length_gte 0`} {
		requireLines(t, nil, listFindings(parsePolicy(t, rulePrefix+test+".")), test)
	}
	// Each of these patterns fails to match some string.
	for _, test := range []string{`matches "^.*$"`, `matches "^$"`, `matches "."`} {
		requireLines(t, []string{"rules_overlap", "no_closing_reject"}, listFindings(parsePolicy(t, rulePrefix+test+".")), test)
	}
}
