package engine_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/wire"
)

// compileCostPolicy returns a policy with ruleCount reject rules, which apply test to parameters.body.
func compileCostPolicy(t testing.TB, rules *semantics.Rules, bodyType string, ruleCount int, conditionFields string) *engine.Policy {
	t.Helper()
	rejectRule := `{"id": "body", "condition": {"fact": "body", ` + conditionFields + `}, "outcome": {"action": "reject", "reason": "No."}},`
	spec := new(engine.PolicySpec)
	require.NoError(t, jsonvalue.Decode(fmt.Appendf(nil, `{"policyId": "send", "policyVersion": "1.0.0", "schemaVersion": "1.0.0",
		"signalsSchema": {"body": %q, "signed": "boolean"}, "boundSignals": {"body": "parameters.body"}, "approvalSignals": {"signed": {"resourceId": "action"}},
		"rules": [%s {"id": "signed", "condition": {"fact": "signed", "operator": "is_true"}, "outcome": {"action": "approve", "reason": "Yes."}}]}`,
		bodyType, strings.Repeat(rejectRule, ruleCount)), spec))
	policy, err := engine.CompileUnder(rules, spec)
	require.NoError(t, err)
	return policy
}

func newBodyRequest(body jsonvalue.Value) *wire.Request {
	return &wire.Request{Action: "send", Parameters: jsonvalue.Object(jsonvalue.NewMember("body", body))}
}

func repeatText(text string) func(int) jsonvalue.Value {
	return func(repeatCount int) jsonvalue.Value { return jsonvalue.String(strings.Repeat(text, repeatCount)) }
}

func repeatItem(text string) func(int) jsonvalue.Value {
	return func(repeatCount int) jsonvalue.Value {
		return jsonvalue.Array(slices.Repeat([]jsonvalue.Value{jsonvalue.String(text)}, repeatCount)...)
	}
}

// costlyCases are slow inputs for each kind of test. Each exceeds the limit at maxCount, which is about 1 MiB.
var costlyCases = []struct {
	name, bodyType, test string
	ruleCount, maxCount  int
	newBody              func(repeatCount int) jsonvalue.Value
}{
	{"email", "string", `"operator": "matches", "value": "[a-z0-9._+-]+@[a-z0-9.-]+\\.[a-z]{2,6}"`, 5, 1_000_000, repeatText("a")},
	{"repetition", "string", `"operator": "matches", "value": "[a-z]{1,500}!"`, 1, 1_000_000, repeatText("a")},
	{"unicode", "string", `"operator": "matches", "value": "\\pL{100} !"`, 1, 500_000, repeatText("а")},
	{"path", "string", `"operator": "matches", "value": "[a-z/]{50}!"`, 1, 250_000, repeatText("//a/")},
	{"contains", "array", `"operator": "contains", "value": "item"`, 2000, 250_000, repeatItem("a")},
	{"contains path", "array", `"operator": "contains", "value": "/etc/passwd"`, 2000, 150_000, repeatItem("/a/b")},
	{"contains unicode", "array", `"operator": "contains", "value": "/etc/passwd"`, 10, 200_000, repeatItem("é")},
	{"one contains unicode", "array", `"operator": "contains", "value": "/etc/passwd"`, 1, 200_000, repeatItem("é")},
	{"command", "string", `"operator": "command_in", "value": "rm"`, 10_000, 500_000, repeatText("a;")},
	{"length", "string", `"operator": "length_gt", "value": 2000000`, 3000, 500_000, repeatText("é")},
}

func TestP7ACostlyEvaluationIsDenied(t *testing.T) {
	for _, conditionFields := range costlyCases {
		policy := compileCostPolicy(t, semantics.Current, conditionFields.bodyType, conditionFields.ruleCount, conditionFields.test)
		assert.Equal(t, wire.CodeApprovalRequired, policy.Evaluate(newBodyRequest(conditionFields.newBody(40)), 0).Code, conditionFields.name)
		result := policy.Evaluate(newBodyRequest(conditionFields.newBody(conditionFields.maxCount)), engine.AllSignals)
		assert.Equal(t, wire.CodeEvaluationLimit, result.Code, conditionFields.name)
		assert.Contains(t, result.Reason, "body (parameters.body) is too large", conditionFields.name)
	}
}

func TestSemantics1HasNoCostLimit(t *testing.T) {
	const conditionFields = `"operator": "matches", "value": "[a-z]{1000}"`
	request := newBodyRequest(repeatText("a")(100_000))
	assert.Equal(t, wire.CodeEvaluationLimit, compileCostPolicy(t, semantics.Current, "string", 1, conditionFields).Evaluate(request, 0).Code)
	assert.Equal(t, wire.CodeRuleRejected, compileCostPolicy(t, semantics.GetRules(1), "string", 1, conditionFields).Evaluate(request, 0).Code)
}

// The manual states these cases.
func TestLargeRealRequestsAreWithinTheCostLimit(t *testing.T) {
	for _, conditionFields := range []struct {
		bodyType, test string
		ruleCount      int
		body           jsonvalue.Value
	}{
		{"string", costlyCases[0].test, 1, repeatText("a@b.cd, \n")(110_000)},
		{"string", `"operator": "matches", "value": "ghp_[A-Za-z0-9]{36}"`, 20, jsonvalue.String("ghp_" + strings.Repeat("a", 100_000))},
		{"array", `"operator": "contains", "value": "someone@example.com"`, 300, repeatItem("someone@example.com")(10_000)},
		{"array", `"operator": "contains", "value": "a"`, 300, repeatItem("a")(250_000)},
	} {
		policy := compileCostPolicy(t, semantics.Current, conditionFields.bodyType, conditionFields.ruleCount, conditionFields.test)
		assert.Equal(t, wire.CodeRuleRejected, policy.Evaluate(newBodyRequest(conditionFields.body), 0).Code, conditionFields.test)
	}
}

func TestIndexedArrayGivesTheSameResultAsAShortOne(t *testing.T) {
	texts := []string{"rm", "RM", "r m", "rм", "ls", "/etc/passwd", "/etc/./passwd", "etc/passwd", "passwd", ""}
	random := rand.New(rand.NewPCG(16, 7))
	generateItems := func() (items []jsonvalue.Value) {
		for range 1 + random.IntN(3) {
			items = append(items, jsonvalue.String(texts[random.IntN(len(texts))]))
		}
		return items
	}
	fillerItems := repeatItem("filler")(100).Items()
	countsByCode := map[jsonvalue.Code]int{}
	for range 1000 {
		operator := []string{"contains_any", "contains_all"}[random.IntN(2)]
		conditionFields := fmt.Sprintf(`"operator": %q, "value": %s`, operator, jsonvalue.Array(generateItems()...))
		policy := compileCostPolicy(t, semantics.Current, "array", 1, conditionFields)
		items := generateItems()
		expectedCode := policy.Evaluate(newBodyRequest(jsonvalue.Array(items...)), 0).Code
		actualCode := policy.Evaluate(newBodyRequest(jsonvalue.Array(slices.Concat(items, fillerItems)...)), 0).Code
		require.Equal(t, expectedCode, actualCode, "%s on %s", conditionFields, items)
		countsByCode[expectedCode]++
	}
	assert.Len(t, countsByCode, 3, "matches, near misses and other values must all occur")
}

func TestGuardsShareOneCostLimitAndMonitorsNeverDeny(t *testing.T) {
	newGuards := func(guardCount int, mode string) []*engine.Guard {
		guard, err := engine.CompileGuard(engine.GuardSpec{Code: "letters", Effect: wire.GuardDeny, Mode: mode, Conditions: []engine.Condition{
			{Fact: "parameters.body", Operator: "matches", Value: jsonvalue.String("[a-z]{100}")},
		}})
		require.NoError(t, err)
		return slices.Repeat([]*engine.Guard{guard}, guardCount)
	}
	request := newBodyRequest(repeatText("a")(100_000))
	matchingGuards, denial := engine.MatchGuards(slices.Concat(newGuards(1, ""), newGuards(1, engine.MonitorMode)), "agent", request)
	assert.Nil(t, denial)
	assert.Len(t, matchingGuards, 2)

	matchingGuards, denial = engine.MatchGuards(slices.Concat(newGuards(1, ""), newGuards(10, engine.MonitorMode)), "agent", request)
	assert.Nil(t, denial)
	require.Len(t, matchingGuards, 1)
	assert.False(t, matchingGuards[0].IsMonitor())

	_, denial = engine.MatchGuards(newGuards(10, ""), "agent", request)
	require.NotNil(t, denial)
	assert.Equal(t, wire.CodeEvaluationLimit, denial.Code)
	assert.Contains(t, denial.Reason, "parameters.body is too large")
}

// BenchmarkEvaluationAtTheCostLimit measures the largest input of each costly case that is not denied.
func BenchmarkEvaluationAtTheCostLimit(b *testing.B) {
	for _, conditionFields := range costlyCases {
		b.Run(conditionFields.name, func(b *testing.B) {
			policy := compileCostPolicy(b, semantics.Current, conditionFields.bodyType, conditionFields.ruleCount, conditionFields.test)
			repeatCount := conditionFields.maxCount
			for policy.Evaluate(newBodyRequest(conditionFields.newBody(repeatCount)), 0).Code == wire.CodeEvaluationLimit {
				repeatCount = repeatCount * 9 / 10
			}
			request := newBodyRequest(conditionFields.newBody(repeatCount))
			for b.Loop() {
				policy.Evaluate(request, 0)
			}
			b.ReportMetric(float64(repeatCount), "repeats")
		})
	}
}
