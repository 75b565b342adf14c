package engine_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/testutil/policytest"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

func listSignalNames(policy *engine.Policy, signalMask engine.SignalSet) (names []string) {
	for i, signal := range policy.Signals {
		if signalMask.Has(i) {
			names = append(names, signal.Spec.Signal)
		}
	}
	return names
}

func TestEngineAgreesWithTheReferenceEvaluator(t *testing.T) {
	codeCounts := map[jsonvalue.Code]int{}
	for seed := range uint64(1500) {
		generator := policytest.New(seed)
		if seed%2 == 1 {
			generator.Operators = []engine.Operator{"eq", "neq", "in", "not_in", "contains", "not_contains", "contains_all", "starts_with", "ends_with", "matches", "command_in", "is_false"}
		}
		generator.CandidateValues["string"] = []string{`""`, `"a"`, `"ab"`, `"ba"`, `"é😀"`, `"1"`, `"A"`, `"а "`, `" Ab"`, `"a && ba"`, `"$a"`}
		generator.CandidateValues["array"] = []string{`[]`, `["a"]`, `["a", "a"]`, `["ab", "a", 1]`, `[1.0, true, null, ["a"]]`, `["A"]`, `["аb ", 1]`}
		document := generator.GeneratePolicy()
		policyJSON, err := jsonvalue.Encode(document)
		require.NoError(t, err)
		loadedDocument, report := validator.CheckDocument(wire.KindPolicy, policyJSON)
		require.Empty(t, report.Errors, "seed %d", seed)
		policy := loadedDocument.Policy
		for range 12 {
			request, signalValues := generator.GenerateRequest()
			signalMask := engine.SignalSet(generator.IntN(1 << len(policy.Signals)))
			signedSignalNames := listSignalNames(policy, signalMask)
			actual := policy.Evaluate(request, signalMask)
			codeCounts[actual.Code]++

			code, rule := referenceSignals(signalValues).findFirstMatch(document, signedSignalNames)
			unsignedSignalNames := slices.DeleteFunc(slices.Clone(policytest.ApprovalSignals), func(s string) bool { return slices.Contains(signedSignalNames, s) })
			missingCount := max(0, referenceSignals(signalValues).countMissingSignatures(document, signedSignalNames, unsignedSignalNames))
			if referenceSignals(signalValues).isAmbiguous(document, code == wire.CodeApproved || missingCount > 0, nil, policytest.ApprovalSignals) {
				require.Equal(t, wire.CodeAmbiguousValue, actual.Code, "seed %d\n%s\n%s", seed, policyJSON, request.AppendJSON(nil))
				trace := policy.TraceRules(request, signalMask)
				require.Equal(t, actual.Rule, trace[len(trace)-1].Rule, "seed %d: the trace must end at the denying rule", seed)
				continue
			}
			if missingCount > 0 {
				code, rule = referenceSignals(signalValues).findFirstMatch(document, listSignalNames(policy, signalMask|actual.MissingSignals))
				require.Equal(t, wire.CodeApproved, code, "seed %d: the policy does not approve with the signals in Needs", seed)
				code = wire.CodeApprovalRequired
			}
			if actual.Code != code || actual.Rule != rule || actual.MissingSignals.Len() != missingCount {
				t.Fatalf("seed %d: actual %+v, expected %s by rule %q with %d missing signals\n%s\n%s\nsigned: %v", seed, actual, code, rule, missingCount, policyJSON, request.AppendJSON(nil), signedSignalNames)
			}
			require.False(t, signalMask == 0 && actual.Outcome() == wire.Approve, "seed %d: approved with no signature", seed)
		}
	}
	for _, code := range []jsonvalue.Code{wire.CodeApproved, wire.CodeApprovalRequired, wire.CodeRuleRejected, wire.CodeSignalMissing, wire.CodeNoRuleMatched} {
		assert.Greater(t, codeCounts[code], 500, "the generator rarely reaches %s", code)
	}
	assert.Greater(t, codeCounts[wire.CodeAmbiguousValue], 100, "the generator rarely reaches ambiguous_value")
}

func loadShippedExample(t *testing.T, policy, example string, edits ...string) (*engine.Policy, *wire.Request) {
	t.Helper()
	data, err := os.ReadFile("../policies/" + policy + "/1.0.0/policy.json")
	require.NoError(t, err)
	document, report := validator.LoadDocument(wire.KindPolicy, "", data)
	require.Empty(t, report.Errors)
	data, err = os.ReadFile("../examples/" + example + "-request.json")
	require.NoError(t, err)
	request, err := wire.ParseRequest([]byte(strings.NewReplacer(edits...).Replace(string(data))))
	require.NoError(t, err)
	return document.Policy, request
}

func TestMalformedRequestIsDeniedBeforeRules(t *testing.T) {
	const receipt = `"receiptAttached": true`
	for _, c := range []struct {
		old, new string
		code     jsonvalue.Code
	}{
		{receipt, receipt + `, "claimAmount": 4.8e3`, wire.CodeApproved},
		{receipt, receipt + `, "claimAmount": 48`, wire.CodeSignalMismatch},
		{receipt, `"receiptAttached": "true"`, wire.CodeSignalType},
		{receipt, receipt + `, "RECEIPTATTACHED": false`, wire.CodeAmbiguousKey},
		{`"amount"`, `"Amount"`, wire.CodeAmbiguousKey},
		{`"memo"`, `"claimID"`, wire.CodeAmbiguousKey},
		{`"memo"`, `"EmployeeID"`, wire.CodeAmbiguousKey},
		{`"memo"`, `"Memo": "a", "MEMO"`, wire.CodeApproved}, // not on a path that is read
	} {
		policy, request := loadShippedExample(t, "expense-reimbursement", "expense", c.old, c.new)
		assert.Equal(t, c.code, policy.Evaluate(request, engine.NewSignalSet(0)).Code, c.new)
	}
}

func TestInvalidResourceIDIsDeniedBeforeSigning(t *testing.T) {
	for resource, code := range map[string]jsonvalue.Code{
		`null`: wire.CodeSignalMissing, `" "`: wire.CodeSignalMissing, `{}`: wire.CodeSignalType, `1042`: wire.CodeApprovalRequired,
	} {
		policy, request := loadShippedExample(t, "expense-reimbursement", "expense", `"C-1042"`, resource)
		assert.Equal(t, code, policy.Evaluate(request, 0).Code, resource)
	}
}

func TestEvaluatingAllocatesNothing(t *testing.T) {
	for policyID, example := range map[string]string{"customer-refund": "refund", "production-deploy": "deploy"} {
		policy, request := loadShippedExample(t, policyID, example)
		var result *engine.Result
		allocationCount := testing.AllocsPerRun(200, func() { result = policy.Evaluate(request, engine.NewSignalSet(0)) })
		assert.Equal(t, wire.Approve, result.Outcome())
		assert.Zero(t, allocationCount, policyID)
	}
}
