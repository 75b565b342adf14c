package analysis_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

// formatComparison returns the verdict, and then each change with the parameter named key in its example.
func formatComparison(comparison *analysis.Comparison, key string) []string {
	lines := []string{string(comparison.Verdict)}
	for _, change := range comparison.Changes {
		line := fmt.Sprintf("%s: %s", change.Effect, change.Text)
		if change.Example != nil {
			line += " | " + change.Example.Request.Parameters.Get(key).Text()
		}
		lines = append(lines, line)
	}
	return lines
}

func TestStringListChangesAreReportedExactly(t *testing.T) {
	const approveRulePrefix = "approve lead & kind "
	const denyVendorRules = `reject kind eq "Shady GmbH"; approve lead`
	for _, c := range []struct {
		before, after string
		expected      []string
	}{
		{before: approveRulePrefix + `path_within "/share/drafts"`, after: approveRulePrefix + `path_within ["/share//drafts/", "/share/drafts/old"]`, expected: []string{"same"}},
		{
			before: approveRulePrefix + `path_within "/share/drafts"`, after: approveRulePrefix + `path_within "/share"`,
			expected: []string{"looser", `looser: can now be approved when kind is a path within "/share" (except "/share/drafts") | /share`},
		},
		{
			before: approveRulePrefix + `path_within ["/share", "/tmp"]`, after: approveRulePrefix + `path_within ["/share", "/tmp2"]`,
			expected: []string{"both", `looser: can now be approved when kind is a path within "/tmp2" | /tmp2`, `stricter: can no longer be approved when kind is a path within "/tmp" | /tmp`},
		},
		{
			before: `reject kind path_within "/secret"; approve lead`, after: approveRulePrefix + `path_within "/share"`,
			expected: []string{"stricter", `stricter: can no longer be approved when kind is a path outside "/share" or "/secret" | /other`},
		},
		{
			before: `reject kind path_within "/secret"; approve lead & kind exists`, after: approveRulePrefix + `exists`,
			expected: []string{"looser", `looser: can now be approved when kind is a path within "/secret", or a near miss of it, or not a plain absolute path | /secret`},
		},
		{
			before: approveRulePrefix + `url_within "https://docs.test"`, after: approveRulePrefix + `url_within "https://DOCS.test:443/guide"`,
			expected: []string{"stricter", `stricter: can no longer be approved when kind is a URL within "https://docs.test" (except "https://DOCS.test:443/guide") | https://docs.test`},
		},
		{
			before: approveRulePrefix + `command_in "git status"`, after: approveRulePrefix + `command_in ["git status", "ls"]`,
			expected: []string{"looser", `looser: can now be approved when kind is a command that starts with "ls" | ls`},
		},
		{
			before: approveRulePrefix + `command_in "git status"; ` + approveRulePrefix + `command_in "ls"`, after: approveRulePrefix + `command_in ["git status", "ls"]`,
			expected: []string{"looser", `looser: can now be approved when kind is a command line such as "git status; ls" | git status; ls`},
		},
		{
			before: `reject kind command_in "rm"; approve lead`, after: `reject kind command_in ["rm", "dd"]; approve lead`,
			expected: []string{"stricter", `stricter: can no longer be approved when kind is a command that starts with "dd", or a near miss of it | dd`},
		},
		{before: denyVendorRules, after: approveRulePrefix + `neq "SHADY GMBH"`, expected: []string{"same"}},
		{
			before: denyVendorRules, after: approveRulePrefix + `in ["Acme"]`,
			expected: []string{"stricter", `stricter: can no longer be approved when kind is any string except "Acme" or "Shady GmbH" or a near miss of "Shady GmbH" | other`},
		},
		{
			before: `reject kind eq "Shady GmbH"; ` + approveRulePrefix + `in ["Acme", "shady gmbh"]`, after: approveRulePrefix + `in ["Acme", "shady gmbh"]`,
			expected: []string{"looser", `looser: can now be approved when kind is "shady gmbh" | shady gmbh`},
		},
		{
			// The approve rule for the exact name precedes the reject rule, which therefore denies only near misses.
			before: `approve lead & kind eq "a"; reject kind eq "a"; approve lead & kind exists`, after: approveRulePrefix + `exists`,
			expected: []string{"looser", `looser: can now be approved when kind is a near miss of "a" | a `},
		},
	} {
		assert.Equal(t, c.expected, formatComparison(analysis.ComparePolicies(parsePolicy(t, c.before), parsePolicy(t, c.after)), "kind"), "%s => %s", c.before, c.after)
	}
}

func TestApproveRuleMatchingOnlyNearMissesIsUnreachable(t *testing.T) {
	for _, rules := range []string{
		`reject kind eq "Shady GmbH"; approve lead & amount eq 1 & kind eq "shady gmbh"`,
		`reject kind path_within "/secret"; approve lead & amount eq 1 & kind path_within "/Secret/notes"`,
	} {
		requireLines(t, []string{"rule r2 is unreachable: every request that it matches first is denied as ambiguous_value"}, listFindings(parsePolicy(t, rules)), rules)
	}
}

func TestExplanationsDescribeStructuredOperators(t *testing.T) {
	explanation := analysis.ExplainPolicy(parsePolicy(t, `reject kind command_in "rm"; approve lead & kind command_in ["ls", "git status"]`))
	assert.Equal(t, `Deny if kind runs any command that starts with one of ["rm"]. `+analysis.CommandDenyListCaution, explanation.Rules[0].Text)
	assert.Equal(t, `Approve if lead is signed and kind runs only commands that start with one of ["ls"; "git status"].`, explanation.Rules[1].Text)
	assert.Contains(t, explanation.Facts[1].Text, "ambiguous_value")
	assert.Contains(t, explanation.Facts[1].Text, "not a plain command line")
}

func TestBudgetDescriptionsIncludeCurrencyHandling(t *testing.T) {
	addBudget := func(fields string, edits ...string) *engine.Policy {
		return parsePolicy(t, "approve lead", append(edits, `"rules"`, `"budgets": [{"id": "cap", `+fields+`"max": 1000, "reason": "Test reason."}], "rules"`)...)
	}
	const sumField = `"sum": "parameters.amount", `
	for _, c := range []struct{ fields, expected string }{
		{fields: "", expected: "at most 1,000 approved, with no time window"},
		{fields: `"sum": "parameters.tax", `, expected: "at most 1,000 of parameters.tax in total, with no time window, regardless of currency"},
		{fields: sumField + `"per": "parameters.currency", `, expected: "at most 1,000 of parameters.amount in total for each parameters.currency, with no time window"},
		{fields: sumField, expected: "at most 1,000 of parameters.amount in total, with no time window; a request whose parameters.currency differs from that of the amounts already counted is denied as currency_mismatch"},
	} {
		assert.Equal(t, c.expected, analysis.ExplainPolicy(addBudget(c.fields)).Budgets[0].Text)
	}
	comparison := analysis.ComparePolicies(addBudget(sumField), addBudget(sumField, `{"value": "parameters.amount", `, "{"))
	assert.Contains(t, formatComparison(comparison, ""), "looser: the budget cap no longer denies a second value of parameters.currency as currency_mismatch | ")
}

// loadGuard loads, as the daemon loads a recorded document, a guard with effect and the conditions on parameters.text.
func loadGuard(t *testing.T, effect, operator, value string) *engine.Guard {
	text := fmt.Appendf(nil, `{"code": "G", "reason": "Test reason.", "effect": %q, "scope": {"actions": ["files.*"], "agents": ["bot-*"]}, "conditions": [
		{"fact": "time", "operator": "within", "value": {"from": "09:00", "zone": "UTC"}}, {"fact": "parameters.mode", "operator": "exists"},
		{"fact": "parameters.text", "operator": %q, "value": %s}]}`, effect, operator, value)
	parsedValue, err := jsonvalue.Parse(text)
	require.NoError(t, err)
	document, err := validator.ReloadDocument(wire.KindGuard, parsedValue)
	require.NoError(t, err)
	return document.Guard
}

func TestGuardListChangeIsReportedAsWiderOrNarrower(t *testing.T) {
	for _, c := range []struct {
		effect, operator, before, after string
		expected                        []string
	}{
		{effect: "allow", operator: "path_within", before: `"/a/b"`, after: `["/a/b/", "/a/b/c"]`, expected: []string{"same"}},
		{effect: "allow", operator: "path_within", before: `"/a/b"`, after: `"/a"`, expected: []string{"looser", `looser: wider: it now also applies when parameters.text is a path within "/a" (except "/a/b") | /a`}},
		{effect: "allow", operator: "command_in", before: `["ls", "git"]`, after: `"ls"`, expected: []string{"stricter", `stricter: narrower: it no longer applies when parameters.text is a command that starts with "git" | git`}},
		{effect: "deny", operator: "url_within", before: `["https://a.test", "https://b.test"]`, after: `"https://a.test"`, expected: []string{
			"looser", `looser: narrower: it no longer applies when parameters.text is a URL within "https://b.test", or a near miss of it | https://b.test`,
		}},
		{effect: "escalate", operator: "in", before: `["a"]`, after: `["a", "b"]`, expected: []string{"stricter", `stricter: wider: it now also applies when parameters.text is "b", or a near miss of it | b`}},
	} {
		comparison := analysis.CompareGuards(loadGuard(t, c.effect, c.operator, c.before), loadGuard(t, c.effect, c.operator, c.after))
		assert.Equal(t, c.expected, formatComparison(comparison, "text"), "%s %s => %s", c.effect, c.before, c.after)
	}
}
