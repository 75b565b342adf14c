package audit_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/internal/search"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

// forgery is an edit to one decision, and the expected fragment of the audit failure.
type forgery struct {
	entryIndex     int64
	expectedDetail string
	edit           func(*ledger.Decision)
}

func (h *testLedger) requireForgeriesFail(forgeries []forgery) {
	var err error
	h.export, err = os.ReadFile(h.ExportLedger())
	require.NoError(h.t, err)
	for _, f := range forgeries {
		_, err := h.verifyExport(h.forgeExport(func(entries []*ledger.Entry) []*ledger.Entry {
			f.edit(entries[f.entryIndex].Decision)
			return entries
		}))
		var failure *audit.Failure
		if assert.ErrorAs(h.t, err, &failure, f.expectedDetail) {
			assert.Equal(h.t, f.entryIndex, failure.EntryIndex, f.expectedDetail)
			assert.Contains(h.t, failure.Detail, f.expectedDetail)
		}
	}
}

func setApprovedResponse(d *ledger.Decision) {
	d.Response = wire.DecisionResponse{Outcome: wire.Approve, Code: wire.CodeApproved, Rule: "signed-off", Reason: "Within the limit, and signed by finance.", Policy: d.Response.Policy}
	for _, envelope := range d.Request.Approvals {
		s := events.ParseStatement(envelope)
		d.SignedBy = append(d.SignedBy, ledger.Signature{Signer: s.Signer, Signal: s.Signal, Nonce: s.Nonce})
	}
}

func TestPermitThatViolatesControlFailsVerification(t *testing.T) {
	h := newTestLedger(t)
	var forgeries []forgery
	addForgedPermit := func(expectedDetail string, request *wire.Request, approvalEnvelopes ...wire.Envelope) {
		reply := h.RequestDecision(request, approvalEnvelopes...)
		require.NotEqual(t, 200, reply.StatusCode, expectedDetail)
		forgeries = append(forgeries, forgery{reply.GetEntryIndex(), expectedDetail, setApprovedResponse})
	}
	request := testserver.NewExpenseRequest(t, "C-1042", "C-9", "E-17", "ravi")
	unboundApproval := testserver.NewApproval(request, wire.ID{})
	unboundApproval.RequestDigest = ""
	addForgedPermit("a request that differs", request, h.SignStatement("asha", unboundApproval))
	presignedApproval := h.PresignApproval("asha", request)
	h.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeApprovalRevocation, Nonce: events.ParseStatement(presignedApproval).Nonce})
	addForgedPermit("taken back", request, presignedApproval)
	h.ActivateExpensePolicy("1.1.0", `"notBy": "parameters.employeeId"`, "")
	addForgedPermit("self-approval is not allowed", request, h.PresignApproval("ravi", request))
	h.ActivateExpensePolicy("1.2.0", `"passkey": true`, "")
	addForgedPermit("requires a passkey", request, h.PresignApproval("ravi", request))
	h.ActivateExpensePolicy("1.3.0", `"role": "cfo"`, "")
	addForgedPermit("ravi does not have", request, h.PresignApproval("ravi", request))
	temporaryApprover := h.NewPerson("dev", []wire.Role{wire.Approver, "cfo"}, "dev")
	temporaryApprover.RoleExpiry = map[wire.Role]time.Time{"cfo": h.Now().Add(time.Minute)}
	h.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, temporaryApprover))
	h.AdvanceClock(time.Minute)
	addForgedPermit("dev does not have", request, h.PresignApproval("dev", request))
	h.ActivateExpensePolicy("1.4.0", "", `"id": "total", "sum": "parameters.amount", "max": 9599.99, "window": "24h", "reason": "Budget exhausted."`)
	h.RequireStatus("200 approved", h.RequestDecision(request, h.PresignApproval("asha", request)))
	addForgedPermit("budget_exceeded", request, h.PresignApproval("asha", request))
	h.ActivateExpensePolicy("1.5.0", `"quorum": 2`, "")
	addForgedPermit("approval_required", request, h.PresignApproval("asha", request), h.PresignApproval("asha", request))
	h.requireForgeriesFail(forgeries)
}

func TestForgedSourceResponseFailsVerification(t *testing.T) {
	h := newTestLedger(t)
	directory := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(directory, "C-1042.pdf"), nil, 0o600))
	h.ProposeAndApprove(wire.KindSource, h.StartReceiptService(directory))
	h.ProposeAndApprove(wire.KindPolicy, testserver.LoadPolicy(t, "travel-reimbursement"))
	request := h.NewTravelRequest()
	requestWithoutReceipt := h.NewTravelRequest("C-1042", "C-2")
	pendingIndex := h.RequireStatus("428 approval_required", h.RequestDecision(request)).GetEntryIndex()
	h.AdvanceClock(time.Minute)
	permitIndex := h.RequireStatus("200 approved", h.RequestDecision(request, h.PresignApproval("asha", request))).GetEntryIndex()
	denialIndex := h.RequireStatus("403 rule_rejected", h.RequestDecision(requestWithoutReceipt, h.PresignApproval("asha", requestWithoutReceipt))).GetEntryIndex()
	export, err := h.openExport(mustSucceed(os.ReadFile(h.ExportLedger())))
	require.NoError(t, err)
	getSourceResponses := func(index int64) []wire.SourceResponse {
		return mustSucceed(search.ReadEvent(export, index, ledger.DecodeEntry)).Sources
	}
	h.requireForgeriesFail([]forgery{
		{permitIndex, "not queried", func(d *ledger.Decision) { d.Sources = nil }},
		{permitIndex, "not queried", func(d *ledger.Decision) { d.Sources[0].Source = "another" }},
		{permitIndex, "connection reset", func(d *ledger.Decision) { d.Sources[0].Failure = "connection reset" }},
		{permitIndex, "out of date", func(d *ledger.Decision) { d.Sources = getSourceResponses(pendingIndex) }},
		{denialIndex, "differ from the source's signed response", func(d *ledger.Decision) {
			setApprovedResponse(d)
			d.Sources[0].Claims = getSourceResponses(permitIndex)[0].Claims
		}},
		{denialIndex, "not signed by its key", func(d *ledger.Decision) {
			setApprovedResponse(d)
			replayedResponse := getSourceResponses(permitIndex)[0]
			replayedResponse.URL = d.Sources[0].URL
			d.Sources[0] = replayedResponse
		}},
	})

	evidence := mustSucceed(audit.GatherEvidence(export, []int64{permitIndex}))
	_, err = audit.VerifyEvidence(t.Context(), evidence, h.ID)
	require.NoError(t, err)
}

func mustSucceed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
