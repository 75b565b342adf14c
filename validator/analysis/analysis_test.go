package analysis_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

const policyTemplate = `{"policyId": "pay", "policyVersion": "1.0.0", "schemaVersion": "1.0.0", "actions": ["pay"],
	"signalsSchema": {"amount": "number", "kind": "string", "receipt": "boolean", "tags": "array", "lead": "boolean", "cfo": "boolean"},
	"boundSignals": {"kind": "parameters.kind", "amount": "parameters.amount"},
	"unboundSignalReasons": {"tags": "Unverified in this test.", "receipt": "Unverified in this test."},
	"approvalSignals": {"cfo": {"resourceId": "target", "value": "parameters.amount"}, "lead": {"value": "parameters.amount", "resourceId": "target"}},
	"rules": [%s]}`

// parsePolicy builds a policy from rules such as "reject amount gt 100; approve lead & kind eq "a"". It appends a
// catch-all reject rule unless rules ends with a period. edits are replacement pairs for policyTemplate.
func parsePolicy(t *testing.T, rules string, edits ...string) *engine.Policy {
	rules, omitsCatchAll := strings.CutSuffix(rules, ".")
	var ruleTexts []string
	for i, rule := range strings.Split(rules, "; ") {
		outcome, condition, _ := strings.Cut(rule, " ")
		var tests []string
		for test := range strings.SplitSeq(condition, " & ") {
			words := append(strings.SplitN(test, " ", 3), "", "")
			tests = append(tests, strings.Replace(fmt.Sprintf(`{"fact": %q, "operator": %q, "value": %s}`, words[0], cmp.Or(words[1], "is_true"), words[2]), `, "value": }`, "}", 1))
		}
		ruleTexts = append(ruleTexts, fmt.Sprintf(`{"id": "r%d", "condition": {"all": [%s]}, "outcome": {"action": %q, "reason": "Test reason."}}`, i+1, strings.Join(tests, ","), outcome))
	}
	if !omitsCatchAll {
		ruleTexts = append(ruleTexts, `{"id": "otherwise", "condition": {"always": true}, "outcome": {"action": "reject", "reason": "Test reason."}}`)
	}
	document, report := validator.LoadDocument(wire.KindPolicy, "", fmt.Appendf(nil, strings.NewReplacer(edits...).Replace(policyTemplate), strings.Join(ruleTexts, ",")))
	require.Empty(t, report.Errors)
	return document.Policy
}

// requireLines checks that actual has one line per element of expected, and that each line contains its element.
func requireLines(t *testing.T, expected, actual []string, label string) {
	t.Helper()
	require.Len(t, actual, len(expected), label)
	for i := range expected {
		assert.Contains(t, actual[i], expected[i], label)
	}
}

func TestInspectReportsExpectedWarnings(t *testing.T) {
	const limitRule = "reject amount gt 100; "
	for _, c := range []struct {
		rules           string
		edits, expected []string
	}{
		{rules: limitRule + "reject receipt is_false; approve lead"},
		{rules: limitRule + "reject amount gt 200; approve lead", expected: []string{"rule_never_decides: rule r2 is unreachable: earlier rules decide every request that it matches, as r1"}},
		{rules: limitRule + "approve lead & amount gt 5 & amount lt 5; approve lead", expected: []string{"r2 is unreachable: its condition is unsatisfiable"}},
		{rules: "approve lead & amount lte 100; reject receipt is_false", expected: []string{"rules_overlap: rule r1 approves requests that the later rule r2 would deny"}},
		{rules: "reject amount gte 100; approve lead & amount lte 100", expected: []string{"when amount is exactly 100, and r1 takes precedence"}},
		{rules: "approve cfo & amount between [101,500]; " + limitRule + "approve lead"},
		{rules: "approve cfo & amount lte 500; " + limitRule + "approve lead"},
		{rules: "approve lead & amount lte 500; " + limitRule + "approve lead & amount lt 9", expected: []string{"rules_overlap", "r3 is unreachable"}},
		{rules: `approve lead & kind eq "air" & amount lte 500; ` + limitRule + "approve lead"},
		{rules: `approve cfo & amount lte 500 & kind neq "a"; reject kind in ["a","b"]; ` + limitRule + "approve lead", expected: []string{"rule r1 approves requests that the later rule r2"}},
		{rules: "approve lead & amount lte 9; reject cfo is_false; approve cfo & amount lte 100"},
		{rules: limitRule + "approve lead.", expected: []string{"no_closing_reject"}},
		{rules: `reject amount gt 100 & kind eq "meal"; approve lead`, expected: []string{"amount_unlimited: amount has no upper limit: rule r2"}},
		{rules: limitRule + "approve lead", edits: []string{`{"value": "parameters.amount", `, "{"}, expected: []string{"amount_not_named: rule r2 approves on a signature for lead"}},
		{
			rules: limitRule + "approve lead", edits: []string{`, "amount": "parameters.amount"`, "", `"tags": "Unverified`, `"amount": "Unverified`},
			expected: []string{"parameters.amount has no upper limit", "does not bind amount"},
		},
		{rules: limitRule + "reject cfo; approve lead", expected: []string{"refusal_dodgeable: rule r2 denies the example once cfo is signed"}},
		{rules: limitRule + "approve lead & receipt; approve lead & cfo", expected: []string{"if it claims that receipt is true, signing lead is sufficient, but if receipt is false, the policy requires cfo and lead"}},
		{rules: limitRule + `approve lead & kind eq "meal"; approve lead & cfo`},
		{rules: limitRule + `reject tags contains_any ["a","b"]; reject tags contains "a"; approve lead`, expected: []string{"r3 is unreachable"}},
		{rules: limitRule + `reject kind starts_with "a"; reject kind starts_with "ab"; approve lead`, expected: []string{"cannot_tell: cannot determine whether rule r3 is reachable: the result depends on a pattern, length or array test of kind"}},
		{rules: limitRule + "approve lead", edits: []string{"parameters.kind", "parameters.Amount"}, expected: slices.Repeat([]string{"differ only in case"}, 4)},
	} {
		findings := analysis.InspectPolicy(parsePolicy(t, c.rules, c.edits...))
		var actual []string
		for _, warning := range findings.Warnings {
			if warning.Code == analysis.CodeAmountNegative {
				continue // These rules have no lower limit. TestAmountWarnings covers the code.
			}
			actual = append(actual, string(warning.Code)+": "+warning.Message)
			assert.NotNil(t, warning.Example.Request)
		}
		for _, diagnostic := range findings.CannotTell {
			actual = append(actual, string(diagnostic.Code)+": "+diagnostic.Message)
		}
		requireLines(t, c.expected, actual, c.rules)
	}
}

func TestExplainFormatsApprovableRanges(t *testing.T) {
	for rules, expected := range map[string][]string{
		"reject amount gt 25000; approve lead & amount gt 0":            {"above 0, up to 25,000"},
		"approve lead & amount gte 0.5":                                 {"from 0.5, no upper limit"},
		"reject amount between [5,6]; approve lead & amount lt 9":       {"no lower limit, below 5; or above 6, below 9"},
		"approve lead & amount in [1,2,3,4,5,6]":                        {"from 1, up to 6, with 5 gaps"},
		"approve lead & amount gt 0 & amount lt 1e-400":                 {"no value can be approved"},
		"approve lead & amount gt 1e-400 & amount lt 2e-400":            {"above 1e-400, below 2e-400"},
		"approve lead & amount lte 9; approve cfo & amount lte 99":      {"up to 99", "up to 9"},
		`approve lead & amount lt 9 & kind matches "^a" & kind eq "ab"`: {"no lower limit, below 9"},
		`approve lead & amount lt 9 & kind matches "a\\b.\\bq$^"`:       {"cannot determine the exact range, which is within these bounds: no lower limit, below 9"},
	} {
		var actual []string
		for _, r := range analysis.ExplainPolicy(parsePolicy(t, rules)).Ranges {
			actual = append(actual, r.Text)
		}
		requireLines(t, expected, actual, rules)
	}
}

func TestCompareFormatsChanges(t *testing.T) {
	const baselineRules = "reject amount gt 2500; reject receipt is_false; approve lead & amount gt 0"
	const rulesByKind = `approve lead & kind eq "meal" & amount lte 25; approve lead & kind eq "taxi" & amount lte 70; approve lead & kind eq "air" & amount lte 900`
	const tieredRules = "reject amount gt 900; approve lead & amount lte 50; approve lead & cfo"
	for _, c := range []struct {
		before, old, new string
		edits, expected  []string
	}{
		{before: baselineRules, old: "gt 2500", new: "gt 2.5e3", expected: []string{"same"}},
		{before: baselineRules, old: "2500", new: "25000", expected: []string{"looser", "looser: amount up to 25,000, was 2,500|"}},
		{before: baselineRules, old: "gt 2500", new: "gte 2500", expected: []string{"stricter", "stricter: amount below 2,500, was up to 2,500|"}},
		{before: baselineRules, old: "reject amount gt 2500; ", expected: []string{"looser", "amount has no upper limit, was up to 2,500|"}},
		{before: baselineRules, old: " & amount gt 0", expected: []string{"looser", "amount has no lower limit, was above 0|"}},
		{before: baselineRules, old: "reject receipt is_false; ", expected: []string{"looser", "can now be approved when receipt is false or omitted|"}},
		{before: rulesByKind, old: "25", new: "250", expected: []string{"looser", `amount up to 250, was 25, when kind is "meal"|`}},
		{before: rulesByKind, old: `"taxi"`, new: `"bus"`, expected: []string{"both", `looser: can now be approved when kind is "bus"|`, "stricter: can no longer"}},
		{before: tieredRules, old: "lte 50", new: "lte 500", expected: []string{"looser", "a signature for cfo is no longer required when amount is above 50, up to 500; signing lead is sufficient|"}},
		{before: baselineRules, old: "approve lead", new: "approve lead & cfo", expected: []string{"stricter", "a signature for cfo is now required; signing lead was sufficient|"}},
		{before: baselineRules, edits: []string{`, "amount": "parameters.amount"`, "", `"tags": "Unverified`, `"amount": "Unverified`}, expected: []string{"looser", "amount is now unverified; it was read from parameters.amount|"}},
		{before: baselineRules, edits: []string{`, "receipt": "Unverified in this test."`, "", `{"kind": "p`, `{"receipt": "parameters.r", "kind": "p`}, expected: []string{"stricter", "receipt is now read from parameters.r"}},
		{before: tieredRules, edits: []string{`"cfo": {"resourceId": "target", "value": "parameters.amount"}, `, "", `"tags": "Unverified`, `"cfo": "Unverified`}, expected: []string{"looser", "cfo is now unverified; it was a person's signature|"}},
		{before: baselineRules, edits: []string{`{"value": "parameters.amount", `, `{"validFor": "14d", `}, expected: []string{"looser", "is valid for up to 14d, was 72h|", "no longer binds parameters.amount as the amount|"}},
		{
			before: `approve lead & amount lte 9 & receipt; approve lead & amount lte 9 & kind eq "a"; approve lead & amount lte 9`, old: `& receipt; approve lead & amount lte 9`, new: `& receipt; approve lead & amount lte 99`,
			expected: []string{"looser", "amount up to 99, was 9|", `amount up to 99, was 9, when kind is "a"|`},
		},
		{before: baselineRules, edits: []string{`"resourceId": "target"}}`, `"resourceId": "target", "currency": "parameters.memo"}}`}, expected: []string{"both", "no longer binds parameters.currency as the currency", "now binds parameters.memo"}},
		{before: "approve lead & amount lte 9", edits: []string{`"amount": "parameters.amount"}`, `"amount": "parameters.tax"}`}, expected: []string{"both", "looser: parameters.amount has no upper limit", "when parameters.tax is", "stricter: parameters.tax up to 9", "when parameters.amount is", "omitted"}},
		{before: baselineRules, edits: []string{`"target"}}`, `"target", "quorum": 2, "role": "cfo"}}`}, expected: []string{"stricter", "2 different people with the role cfo"}},
		{before: baselineRules, edits: []string{`"target"}}`, `"target", "openParameters": true}}`}, expected: []string{"looser", "other parameters unbound"}},
		{before: baselineRules, edits: []string{`"rules"`, `"budgets": [{"id": "day", "sum": "parameters.amount", "window": "24h", "max": 9000, "reason": "Test reason."}], "rules"`}, expected: []string{"stricter", "the budget day is new, and its usage starts at zero: at most 9,000 of parameters.amount in total in any 24h|"}},
		{before: baselineRules, edits: []string{`["pay"]`, `["pay", "wire"]`}, expected: []string{"looser", "wire can be approved; with no policy it was always denied|"}},
		{before: `reject tags contains_any ["a","b"]; approve lead`, old: `,"b"`, expected: []string{"looser", `when tags is ["b"] (for example)|`, "cannot tell: whether any other change"}},
		{before: `approve lead & kind matches "^a"`, old: "^a", new: "^ab", expected: []string{"cannot tell", "stricter: ", "cannot tell: whether any change is looser", "whether any other change is stricter"}},
	} {
		comparison := analysis.ComparePolicies(parsePolicy(t, c.before), parsePolicy(t, strings.Replace(c.before, c.old, c.new, 1), c.edits...))
		actual := []string{string(comparison.Verdict)}
		for _, change := range comparison.Changes {
			actual = append(actual, fmt.Sprintf("%s: %s|", change.Effect, change.Text))
			assert.Equal(t, change.Effect == analysis.CannotTell, change.Example == nil, change.Text)
		}
		requireLines(t, c.expected, actual, fmt.Sprint(c))
	}
}

func TestEveryWeakeningOfAControlIsLooser(t *testing.T) {
	const rules = "reject amount gt 2500; reject receipt is_false; approve lead & amount gt 0"
	controlsTemplate := strings.NewReplacer(
		`"target"}}`, `"target", "quorum": 2, "role": "cfo", "notBy": "parameters.who", "passkey": true}}`,
		`, "receipt": "Unverified in this test."},`, `}, "signalSources": {"receipt": {"source": "erp", "claim": "has", "subject": "target", "maxAgeSeconds": 60}},`,
		`"rules"`, `"budgets": [{"id": "day", "sum": "parameters.amount", "per": "agent", "window": "24h", "max": 9000, "reason": "Test reason."}], "rules"`,
	).Replace(policyTemplate)
	strictPolicy := parsePolicy(t, rules, policyTemplate, controlsTemplate)
	for _, c := range []struct{ old, new, expected string }{
		{old: `"quorum": 2, `, new: "", expected: "looser"},
		{old: `"role": "cfo", `, new: "", expected: "looser"},
		{old: `"role": "cfo"`, new: `"role": "clerk"`, expected: "both"},
		{old: `"notBy": "parameters.who", `, new: "", expected: "looser"},
		{old: `, "passkey": true`, new: "", expected: "looser"},
		{old: `9000`, new: `90000`, expected: "looser"},
		{old: `"24h"`, new: `"1h"`, expected: "looser"},
		{old: `"id": "day"`, new: `"id": "fresh"`, expected: "both"},
		{old: `"per": "agent"`, new: `"per": "target"`, expected: "both"},
		{old: `Seconds": 60`, new: `Seconds": 600`, expected: "looser"},
		{old: `"erp"`, new: `"other"`, expected: "both"},
		{old: `}, "signalSources": {"receipt": {"source": "erp", "claim": "has", "subject": "target", "maxAgeSeconds": 60}},`, new: `, "receipt": "Unverified in this test."},`, expected: "looser"},
	} {
		require.Contains(t, controlsTemplate, c.old)
		lenientPolicy := parsePolicy(t, rules, policyTemplate, strings.Replace(controlsTemplate, c.old, c.new, 1))
		assert.EqualValues(t, c.expected, analysis.ComparePolicies(strictPolicy, lenientPolicy).Verdict, c.old)
		assert.EqualValues(t, strings.Replace(c.expected, "looser", "stricter", 1), analysis.ComparePolicies(lenientPolicy, strictPolicy).Verdict, c.old)
	}
	renamedPolicy := parsePolicy(t, rules, policyTemplate, controlsTemplate)
	renamedPolicy.Ref.ID = "another"
	assert.Contains(t, analysis.ComparePolicies(strictPolicy, renamedPolicy).Changes[0].Text, "the budget day is reset to zero usage")
}
