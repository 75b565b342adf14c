package statemachine_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// buildPolicy returns a policy that approves the action pay if every signal in signals has quorum signatures.
// Its budget allows a total amount of 100 in 24 hours.
func buildPolicy(quorum int, signals ...string) string {
	var schema, specs, conditions []string
	for _, signal := range signals {
		schema = append(schema, fmt.Sprintf(`%q: "boolean"`, signal))
		specs = append(specs, fmt.Sprintf(`%q: {"resourceId": "parameters.invoiceId", "value": "parameters.amount", "quorum": %d}`, signal, quorum))
		conditions = append(conditions, fmt.Sprintf(`{"fact": %q, "operator": "is_true"}`, signal))
	}
	return fmt.Sprintf(`{
		"policyId": "payments", "policyVersion": "1.0.0", "schemaVersion": "1.0.0", "actions": ["pay"],
		"signalsSchema": {%s}, "approvalSignals": {%s},
		"rules": [
			{"id": "signed", "condition": {"all": [%s]}, "outcome": {"action": "approve", "reason": "Signed."}},
			{"id": "unsigned", "condition": {"always": true}, "outcome": {"action": "reject", "reason": "Not signed."}}
		],
		"budgets": [{"id": "daily", "sum": "parameters.amount", "max": 100, "window": "24h", "reason": "Over the daily budget."}]
	}`, strings.Join(schema, ","), strings.Join(specs, ","), strings.Join(conditions, ","))
}

func newPaymentHarness(t *testing.T, quorum int, signals ...string) *harness {
	t.Helper()
	h := newHarness(t)
	h.activateDocument(wire.KindPolicy, "payments", buildPolicy(quorum, signals...))
	return h
}

func TestPendingRequestIsSignedThenConsumed(t *testing.T) {
	h := newPaymentHarness(t, 1, "finance")
	payment := h.newPayment("A", 10)
	id := h.requireDecision(wire.CodeApprovalRequired, payment).Response.Pending.ID
	assert.Equal(t, id, h.requireDecision(wire.CodeApprovalRequired, payment).Response.Pending.ID, "a repeat must reuse the pending request")
	assert.Equal(t, wire.StatusOpen, h.getStatus(id))

	_, err := h.submitStatement("asha", newApproval(payment, "finance", id), jsonvalue.Value{})
	require.NoError(t, err)
	assert.Equal(t, wire.StatusSigned, h.getStatus(id))

	permit := h.requireDecision(wire.CodeApproved, payment)
	assert.Equal(t, wire.StatusUsed, h.getStatus(id))
	assert.Equal(t, permit.Response.Entry, h.requireDecision(wire.CodeApprovalUsed, payment).Response.Original.Entry)
}

func TestDeclinedRequestCannotBeSigned(t *testing.T) {
	h := newPaymentHarness(t, 1, "finance")
	payment := h.newPayment("A", 10)
	id := h.requireDecision(wire.CodeApprovalRequired, payment).Response.Pending.ID
	decline := approvals.Statement{Type: approvals.TypeDecline, Nonce: id, Agent: agentName, Action: payment.Action, RequestDigest: payment.Digest(), Reason: "Duplicate."}
	_, err := h.submitStatement("ravi", decline, jsonvalue.Value{})
	require.NoError(t, err)

	_, err = h.submitStatement("asha", newApproval(payment, "finance", id), jsonvalue.Value{})
	requireProblem(t, wire.CodeRequestClosed, err)
	h.requireDecision(wire.CodeApprovalDeclined, payment)
}

func TestExpiredRequestCannotBeSigned(t *testing.T) {
	h := newPaymentHarness(t, 1, "finance")
	payment := h.newPayment("A", 10)
	id := h.requireDecision(wire.CodeApprovalRequired, payment).Response.Pending.ID
	h.now = h.now.Add(30 * wire.Day)
	assert.Equal(t, wire.StatusExpired, h.getStatus(id))

	_, err := h.submitStatement("asha", newApproval(payment, "finance", id), jsonvalue.Value{})
	requireProblem(t, wire.CodeRequestClosed, err)
	assert.NotEqual(t, id, h.requireDecision(wire.CodeApprovalRequired, payment).Response.Pending.ID)
}

func TestP2PermitConsumesEveryPresentedApproval(t *testing.T) {
	h := newPaymentHarness(t, 1, "finance")
	payment := h.newPayment("A", 10)
	requiredApproval := h.presignApproval("asha", payment, "finance")
	surplusApproval := h.presignApproval("ravi", payment, "finance")
	h.requireDecision(wire.CodeApprovalMismatch, h.newPayment("A", 11), requiredApproval)
	assert.Len(t, h.requireDecision(wire.CodeApproved, payment, requiredApproval, surplusApproval).SignedBy, 1)
	h.requireDecision(wire.CodeApprovalUsed, payment, requiredApproval)
	h.requireDecision(wire.CodeApprovalUsed, payment, surplusApproval)
}

func TestQuorumCountsPeopleAndNotKeys(t *testing.T) {
	h := newPaymentHarness(t, 2, "finance")
	payment := h.newPayment("A", 10)
	pending := h.requireDecision(wire.CodeApprovalRequired, payment, h.presignApproval("asha", payment, "finance"), h.presignApproval("asha-spare", payment, "finance"))
	assert.Equal(t, 1, pending.Response.Pending.Requirements[0].SignerCount)
	assert.Len(t, h.requireDecision(wire.CodeApproved, payment, h.presignApproval("ravi", payment, "finance")).SignedBy, 2)
}

func TestSignerIsReassignedToSatisfyEverySignal(t *testing.T) {
	h := newPaymentHarness(t, 1, "finance", "treasury")
	payment := h.newPayment("A", 10)
	h.requireDecision(wire.CodeApprovalRequired, payment, h.presignApproval("asha", payment, "finance"), h.presignApproval("asha", payment, "treasury"))

	// A greedy assignment assigns finance to asha, and leaves treasury unsigned.
	signersBySignal := map[string]string{}
	for _, signature := range h.requireDecision(wire.CodeApproved, payment, h.presignApproval("ravi", payment, "finance")).SignedBy {
		signersBySignal[signature.Signal] = signature.Signer
	}
	assert.Equal(t, map[string]string{"finance": "ravi", "treasury": "asha"}, signersBySignal)
}

func TestBudgetLimitsSumInSlidingWindow(t *testing.T) {
	h := newPaymentHarness(t, 1, "finance")
	requirePayment := func(expected jsonvalue.Code, invoiceID string, amount int) {
		t.Helper()
		payment := h.newPayment(invoiceID, amount)
		h.requireDecision(expected, payment, h.presignApproval("asha", payment, "finance"))
	}
	requirePayment(wire.CodeApproved, "A", 60)
	h.now = h.now.Add(12 * time.Hour)
	requirePayment(wire.CodeBudgetExceeded, "B", 41)
	requirePayment(wire.CodeApproved, "C", 40)
	h.now = h.now.Add(12*time.Hour - time.Millisecond)
	requirePayment(wire.CodeBudgetExceeded, "D", 1)
	h.now = h.now.Add(time.Millisecond)
	requirePayment(wire.CodeBudgetExceeded, "E", 61)
	requirePayment(wire.CodeApproved, "F", 60)
}

func TestP3ProposalRequiresDifferentChecker(t *testing.T) {
	h := newHarness(t)
	stepUp := h.proposeDocument(wire.KindPolicy, "payments", buildPolicy(1, "finance"))
	for _, keyName := range []string{"asha", "asha-spare"} {
		_, err := h.submitStatement(keyName, stepUp, jsonvalue.Value{})
		requireProblem(t, wire.CodeSelfCheck, err)
	}
	h.requireDecision(wire.CodeNoPolicy, h.newPayment("A", 10))

	_, err := h.submitStatement("ravi", stepUp, jsonvalue.Value{})
	require.NoError(t, err)
	h.requireDecision(wire.CodeApprovalRequired, h.newPayment("A", 10))
	_, err = h.submitStatement("meera", stepUp, jsonvalue.Value{})
	requireProblem(t, wire.CodeProposalClosed, err)
}

func TestFreezeWithUnknownScopeIsRejected(t *testing.T) {
	h := newPaymentHarness(t, 1, "finance")
	for _, scope := range []wire.Scope{{Agent: "unknown"}, {Person: "unknown"}, {Action: "unknown*"}} {
		_, err := h.submitStatement("ravi", approvals.Statement{Type: approvals.TypeFreeze, Scope: scope}, jsonvalue.Value{})
		requireProblem(t, wire.CodeNotFound, err)
	}
	_, err := h.submitStatement("ravi", approvals.Statement{Type: approvals.TypeFreeze, Scope: wire.Scope{Agent: agentName, Action: "p*"}}, jsonvalue.Value{})
	require.NoError(t, err)
	h.requireDecision(wire.CodeFrozen, h.newPayment("A", 10))
}

// failingReader fails every read of the table tableName.
type failingReader struct {
	store.Reader
	tableName string
}

var errInjected = errors.New("injected read failure")

func (r failingReader) Get(table store.Table, key []byte) ([]byte, error) {
	if table.Name == r.tableName {
		return nil, errInjected
	}
	return r.Reader.Get(table, key)
}

func (r failingReader) Scan(table store.Table, from, to []byte, visit func(key, value []byte) error) error {
	if table.Name == r.tableName {
		return errInjected
	}
	return r.Reader.Scan(table, from, to, visit)
}

// A failed read returns no rows, which would otherwise look like an unconsumed nonce or an empty budget.
func TestFailedReadDiscardsWriteSet(t *testing.T) {
	h := newPaymentHarness(t, 1, "finance")
	payment := h.newPayment("A", 10)
	approval := h.presignApproval("asha", payment, "finance")
	for _, tableName := range []string{"spent", "pending", "repeats", "charges"} {
		h.wrapReader = func(reader store.Reader) store.Reader { return failingReader{Reader: reader, tableName: tableName} }
		writeSet, err := h.applyRequest(payment, approval)
		assert.ErrorIs(t, err, statemachine.ErrStore, tableName)
		assert.Nil(t, writeSet, tableName)
	}
	h.wrapReader = nil
	h.requireDecision(wire.CodeApproved, payment, approval)
}
