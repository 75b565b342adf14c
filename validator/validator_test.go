package validator_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// editExpensePolicy returns the expense policy after applying replacements, which are pairs of old and new text.
// Only the first occurrence of each old text is replaced.
func editExpensePolicy(t *testing.T, replacements ...string) []byte {
	t.Helper()
	data, err := os.ReadFile("../policies/expense-reimbursement/1.0.0/policy.json")
	require.NoError(t, err)
	text := string(data)
	for pair := range slices.Chunk(replacements, 2) {
		require.Contains(t, text, pair[0])
		text = strings.Replace(text, pair[0], pair[1], 1)
	}
	return []byte(text)
}

func TestEachPolicyDefectProducesOneError(t *testing.T) {
	const signature = `{ "fact": "financeApproved", "operator": "is_true" }`
	for _, testCase := range []struct {
		old, new        string
		code            jsonvalue.Code
		line            int
		expectedMessage string
	}{
		{`"fact": "claimAmount"`, `"fact": "claimAmmount"`, validator.CodeSignalUndeclared, 31, "claimAmmount is not declared; did you mean claimAmount?"},
		{`"claimAmount": "parameters.amount",`, ``, validator.CodeSignalUncovered, 31, "claimAmount has no declared origin"},
		{`"receiptAttached": "No`, `"currency": "x", "receiptAttached": "No`, validator.CodeSignalCoveredTwice, 21, "list it in only one"},
		{signature + `,`, ``, validator.CodeApproveNeedsPerson, 39, "could approve with no signature"},
		{signature, `{"any": [` + signature + `, {"always": true}]}`, validator.CodeApproveNeedsPerson, 39, "top-level"},
		{signature, `{"fact": "financeApproved", "operator": "is_false"}`, validator.CodeApproveNeedsPerson, 39, "is_true"},
		{signature, `{"fact": "receiptAttached", "operator": "is_true"}`, validator.CodeApproveNeedsPerson, 39, "financeApproved"},
		{`"neq"`, `"gt"`, validator.CodeOperatorType, 26, "gt does not apply to currency"},
		{`"neq"`, `"ne"`, jsonvalue.CodeInvalidField, 26, "did you mean neq?"},
		{`25000`, `"25,000"`, validator.CodeValueType, 31, "without quotes"},
		{`"gt", "value": 25000`, `"between", "value": [9, 1]`, validator.CodeValueType, 31, "swap the bounds"},
		{`"neq", "value": "INR"`, `"matches", "value": "(?=x)"`, validator.CodeValueType, 26, "RE2"},
		{`25000`, `1e999999999`, jsonvalue.CodeLimitExceeded, 31, "exponent"},
		{`"value": 25000`, `"value": 1, "value": 99999`, jsonvalue.CodeDuplicateKey, 31, `"value" appears twice`},
		{`"expense-reimbursement"`, `".."`, jsonvalue.CodeInvalidField, 2, "starting with a letter or digit"},
		{`"no-receipt"`, `"over-limit"`, validator.CodeRepeated, 35, "two rules"},
		{`"description"`, `"descriptio"`, jsonvalue.CodeUnknownField, 5, "did you mean description?"},
		{`"schemaVersion": "1.0.0",`, ``, validator.CodeMissingField, 1, `"schemaVersion" is missing`},
		{`"resourceId"`, `"validFor": "15d", "resourceId"`, jsonvalue.CodeLimitExceeded, 18, "14 days"},
		{`"resourceId"`, `"quorum": 0, "resourceId"`, jsonvalue.CodeInvalidField, 18, "quorum"},
		{`"resourceId"`, `"link": "https://{parameters.host}/a", "resourceId"`, jsonvalue.CodeInvalidField, 18, "URL"},
		{`"resourceId"`, `"link": "javascript:alert(1)", "resourceId"`, jsonvalue.CodeInvalidField, 18, "URL"},
		{`"max": 1`, `"max": 1.5`, jsonvalue.CodeInvalidField, 56, "whole number"},
		{`"max": 1`, `"max": "1"`, jsonvalue.CodeInvalidField, 56, "number"},
		{`"max": 1`, `"max": 1, "window": "a month"`, jsonvalue.CodeInvalidField, 56, "a month"},
		{`"per": "parameters.claimId"`, `"per": "claimId"`, jsonvalue.CodeInvalidField, 56, "path"},
		{`"parameters.amount"`, `"signals.amount"`, jsonvalue.CodeInvalidField, 14, "a path"},
		{`{ "always": true }`, `{"all": []}`, jsonvalue.CodeInvalidField, 51, "one or more conditions"},
	} {
		document, report := validator.LoadDocument(wire.KindPolicy, "p.json", editExpensePolicy(t, testCase.old, testCase.new))
		assert.Nil(t, document, testCase.new)
		if assert.Len(t, report.Errors, 1, testCase.new) {
			assert.Equal(t, testCase.code, report.Errors[0].Code, testCase.new)
			assert.Contains(t, report.Errors[0].Error(), fmt.Sprintf("p.json:%d:", testCase.line))
			assert.Contains(t, report.Errors[0].Message, testCase.expectedMessage)
		}
	}
}

func TestAllErrorsAreReportedInSourceOrder(t *testing.T) {
	_, report := validator.LoadDocument(wire.KindPolicy, "", editExpensePolicy(t, `25000`, `"many"`, `"description"`, `"about"`, `"fact": "currency"`, `"fact": "curency"`))
	var positions []string
	for _, diagnostic := range report.Errors {
		positions = append(positions, fmt.Sprintf("%d:%d %s", diagnostic.Line, diagnostic.Column, diagnostic.Code))
	}
	assert.Equal(t, []string{"5:3 unknown_field", "26:22 fact_undeclared", "31:63 value_type"}, positions)
}

func TestLegacyFieldsAreValidAndProduceNotes(t *testing.T) {
	document, report := validator.LoadDocument(wire.KindPolicy, "", editExpensePolicy(t,
		`"rules"`, `"requireAuthorityGrant": true, "signalSources": {}, "rules"`, `"resourceId"`, `"artifact": "approval", "resourceId"`,
		`"currency": "string"`, `"currency": "string", "neverRead": "array"`))
	require.NotNil(t, document, report.Errors)
	assert.Len(t, report.Notes, 2)
}

func TestDirectoriesMustMatchNameAndVersion(t *testing.T) {
	for path, expectedErrorCount := range map[string]int{
		"expense-reimbursement/1.0.0/policy.json": 0, "drafts/policy.json": 0,
		"expense-reimbursement/1.1.0/policy.json": 1, "travel/2.0.0/policy.json": 2,
	} {
		_, report := validator.LoadDocument(wire.KindPolicy, path, editExpensePolicy(t))
		assert.Len(t, report.Errors, expectedErrorCount, path)
	}
}

func TestDocumentLimits(t *testing.T) {
	buildPolicy := func(ruleCount int) []byte {
		var rules strings.Builder
		for i := range ruleCount - 5 {
			fmt.Fprintf(&rules, `{"id": "r%d", "condition": {"always": true}, "outcome": {"action": "reject", "reason": "No."}},`, i)
		}
		return editExpensePolicy(t, `"rules": [`, `"rules": [`+rules.String())
	}
	_, report := validator.LoadDocument(wire.KindPolicy, "", buildPolicy(engine.MaxRules))
	assert.Empty(t, report.Errors)
	var signals strings.Builder
	for i := range engine.MaxApprovalSignals {
		fmt.Fprintf(&signals, `"s%d": {"resourceId": "target"},`, i)
	}
	for expectedMessage, data := range map[string][]byte{
		"10,000 rules":    buildPolicy(engine.MaxRules + 1),
		"4 MiB":           editExpensePolicy(t, "{", "{"+strings.Repeat(" ", wire.MaxDocumentBytes)),
		"up to 8 signals": editExpensePolicy(t, `"approvalSignals": {`, `"approvalSignals": {`+signals.String()),
	} {
		_, report := validator.LoadDocument(wire.KindPolicy, "", data)
		require.Len(t, report.Errors, 1)
		assert.Contains(t, report.Errors[0].Message, expectedMessage)
	}
}

func TestSchemaOperatorsMatchEngine(t *testing.T) {
	schema, err := jsonvalue.Parse(validator.GetSchema(wire.KindPolicy))
	require.NoError(t, err)
	var schemaOperators []engine.Operator
	for _, name := range schema.Get("$defs").Get("test").Get("properties").Get("operator").Get("enum").Items() {
		schemaOperators = append(schemaOperators, engine.Operator(name.Text()))
	}
	assert.ElementsMatch(t, engine.ListOperators(), schemaOperators)
}

func TestInvalidPersonOrAgentFailsValidation(t *testing.T) {
	const key = `"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFN69uxsN3lQA3FrMR9C/xo6/W/p5L7xkFEy+l4jiQJa`
	hash := `{"hash": "` + string(wire.HashToken("t")) + `"}`
	for _, testCase := range []struct {
		kind                  wire.DocumentKind
		text, expectedMessage string
	}{
		{wire.KindPerson, `{"name": "a", "roles": ["maker"], "keys": [` + key + ` one", ` + key + ` two"]}`, "listed twice"},
		{wire.KindPerson, `{"name": "a", "roles": ["maker"], "keys": ["ssh-ed25519"]}`, "not an OpenSSH public key"},
		{wire.KindPerson, `{"name": "аsha", "roles": ["maker"], "keys": [` + key + `"]}`, "letters, digits"},
		{wire.KindAgent, `{"name": "a", "actions": ["*"], "tokens": [{"hash": "pmn_SECRET"}]}`, "never the token itself"},
		{wire.KindAgent, `{"name": "a", "actions": ["*"], "tokens": [` + hash + `], "roles": ["approver"]}`, `"roles" is not a field`},
		{wire.KindAgent, `{"name": "a", "actions": ["*"], "tokens": [` + hash + `], "expiresAt": "0001-01-01T00:00:00Z"}`, "not a time"},
	} {
		_, report := validator.LoadDocument(testCase.kind, "", []byte(testCase.text))
		require.Len(t, report.Errors, 1, testCase.text)
		assert.Contains(t, report.Errors[0].Message, testCase.expectedMessage)
		assert.NotContains(t, report.Errors[0].Message, "SECRET")
	}
}
