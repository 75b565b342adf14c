package statemachine_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func TestOnlyARelevantChangeMakesAPreparedDecisionStale(t *testing.T) {
	const policyFields = `"policyVersion": "1.0.0", "schemaVersion": "1.0.0", "signalsSchema": {"signed": "boolean"}, "approvalSignals": {"signed": {"resourceId": "parameters.invoiceId"}},
		"rules": [{"id": "signed", "condition": {"fact": "signed", "operator": "is_true"}, "outcome": {"action": "approve", "reason": "Signed."}}]}`
	h := newHarness(t)
	for _, test := range []struct {
		kind       wire.DocumentKind
		name, text string
		expected   error
	}{
		{wire.KindPolicy, "pay", `{"policyId": "pay", ` + policyFields, statemachine.ErrStale},
		{wire.KindPolicy, "refund", `{"policyId": "refund", ` + policyFields, nil},
		{wire.KindAgent, "other", `{"name": "other", "actions": ["pay"], "tokens": [{"hash": "` + string(jsonvalue.ComputeDigest([]byte("other"))) + `"}]}`, nil},
		{wire.KindGuard, "stop", `{"code": "stop", "reason": "Stopped.", "effect": "deny", "scope": {"actions": ["pay"]}}`, statemachine.ErrStale},
	} {
		prepared := h.state.Prepare(agentName, statemachine.VerifyRequest(new(h.newPayment(test.name, 1))))
		h.activateDocument(test.kind, test.name, test.text)
		_, err := h.applyEntry(func(txn *statemachine.Txn) (*statemachine.WriteSet, error) {
			return statemachine.NewSequencedTxn(txn.View).ApplyDecision(prepared)
		})
		require.ErrorIs(t, err, test.expected, test.name)
	}
}
