package server_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

// liftFreeze has asha and ravi lift the freeze that the restore or clock reset at entryIndex imposed.
func liftFreeze(d *testserver.Deployment, entryIndex int64) {
	d.AdvanceClock(2 * approvals.MaxClockSkew)
	d.ApproveProposal(d.ProposeRetirement("asha", wire.KindFreeze, fmt.Sprint(entryIndex)))
	d.AdvanceClock(2 * approvals.MaxClockSkew)
}

func TestDecisionIDIsTheTokenIDAndDiffersAcrossARestore(t *testing.T) {
	d := startDeployment(t)
	backupPath := d.ExportLedger()
	keyPath := filepath.Join(d.DataDir, admin.LogKeyFile)
	for range 3 {
		d.RequireStatus("403 rule_rejected", submitApprovedClaim(t, d, "4800", "90000"))
	}
	request := newClaim(t)
	request.Audience = "payments"
	envelope := d.PresignApproval("asha", request)
	responseBeforeRestore := d.RequireStatus("200 approved", d.RequestDecision(request, envelope))
	require.NotEmpty(t, responseBeforeRestore.GetString("decisionId"))
	assert.Equal(t, responseBeforeRestore.GetString("decisionId"), parseTokenClaims(t, responseBeforeRestore.GetString("token")).ID)
	assert.Equal(t, responseBeforeRestore.GetString("decisionId"), d.RequireStatus("409 approval_used", d.RequestDecision(request, envelope)).Body.ResolvePointer("/original/decisionId").Text())

	d.Stop()
	d.StorageConfig = admin.StorageConfig{DataDir: t.TempDir()}
	report, err := admin.RestoreExport(t.Context(), d.StorageConfig, backupPath, keyPath, audit.Options{})
	require.NoError(t, err)
	d.StartServer()
	liftFreeze(d, report.RestoreIndexes[0])
	responseAfterRestore := d.RequireStatus("200 approved", d.RequestDecision(request, d.PresignApproval("asha", request)))
	require.Equal(t, responseBeforeRestore.GetEntryIndex(), responseAfterRestore.GetEntryIndex())
	assert.NotEqual(t, responseBeforeRestore.GetString("decisionId"), responseAfterRestore.GetString("decisionId"))
}

func TestAllowGuardRepeatedlyPermitsAPreviouslyPendingRequest(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExample(wire.KindTool, "crm-tools.json")
	newCall := func(action, id string) *wire.Request { return d.NewToolCall(action, `{"id": "`+id+`"}`) }
	pendingRead := newCall("crm.find", "waiting")
	pendingWrite := newCall("crm.update", "waiting")
	approvedRead := newCall("crm.find", "approved")
	approvedWrite := newCall("crm.update", "approved")
	declinedRead := newCall("crm.find", "declined")
	presignedRead := newCall("crm.find", "presigned")
	d.SubmitPending(pendingRead)
	d.RequireStatus("200", d.SignAndSubmit("asha", testserver.NewWholeRequestApproval(pendingWrite, d.SubmitPending(pendingWrite))))
	for _, request := range []*wire.Request{approvedRead, approvedWrite} {
		d.RequireStatus("200", d.SignAndSubmit("asha", testserver.NewWholeRequestApproval(request, d.SubmitPending(request))))
		d.RequireStatus("200 approved", d.RequestDecision(request))
	}
	decline := testserver.NewWholeRequestApproval(declinedRead, d.SubmitPending(declinedRead))
	decline.Type = approvals.TypeDecline
	d.RequireStatus("200", d.SignAndSubmit("asha", decline))
	presignedEnvelope := d.SignStatement("asha", testserver.NewWholeRequestApproval(presignedRead, wire.ID{}))

	d.ActivateGuard("FREE", `"effect": "allow"`)
	for range 2 {
		for _, request := range []*wire.Request{pendingRead, pendingWrite, approvedRead} {
			d.RequireStatus("200 allowed", d.RequestDecision(request))
		}
		d.RequireStatus("200 allowed", d.RequestDecision(presignedRead, presignedEnvelope))
		d.RequireStatus("409 approval_used", d.RequestDecision(approvedWrite))
		d.RequireStatus("403 approval_declined", d.RequestDecision(declinedRead))
	}

	// An allow decision consumes the signatures present, so they authorize no further execution.
	d.ApproveProposal(d.ProposeRetirement("asha", wire.KindGuard, "FREE"))
	assert.Equal(t, "open", d.GetPendingStatus(d.SubmitPending(pendingWrite)))
	d.RequireStatus("409 approval_used", d.RequestDecision(presignedRead, presignedEnvelope))
	d.RequireStatus("409 approval_used", d.RequestDecision(approvedRead))
}

func TestPlaybookEscalationPersistsAcrossLaterTurnsAndOtherSessions(t *testing.T) {
	s := startPlaybookFixture(t)
	s.submitTurn("chat", "Well?", `{"flaggedForFraud": true}`)
	id := s.SubmitPending(s.newOrderLookup("chat"))
	require.Empty(t, s.submitTurn("chat", "Hello", "Well?", "Thanks").Get("reviews").Items())
	s.submitTurn("other", "Hello")
	for _, sessionID := range []string{"chat", "other", ""} {
		assert.Equal(t, id, s.SubmitPending(s.newOrderLookup(sessionID)))
		assert.Equal(t, "open", s.GetPendingStatus(id))
	}
	s.RequireStatus("200", s.SignAndSubmit("asha", testserver.NewWholeRequestApproval(s.newOrderLookup("chat"), id)))
	verifyEvidence(t, s.Deployment, s.RequireStatus("200 approved", s.RequestDecision(s.newOrderLookup(""))).GetEntryIndex())
}

func TestEscalateGuardDoesNotShortenValidFor(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", `"validFor": "14d"`, "")
	d.ActivateGuard("TWO", `"effect": "escalate", "quorum": 2`)
	request := newClaim(t)
	id := d.SubmitPending(request)
	expiresAt, err := time.Parse(time.RFC3339, d.SendGet("/v1/pending/"+id.String()).GetString("expiresAt"))
	require.NoError(t, err)
	assert.WithinDuration(t, d.Now().Add(14*wire.Day), expiresAt, time.Minute)
	guardApproval := testserver.NewWholeRequestApproval(request, id)
	guardApproval.ExpiresAt = expiresAt
	d.RequireStatus("200", d.SignAndSubmit("ravi", guardApproval))
	d.AdvanceClock(13 * wire.Day)
	d.RequireStatus("200", d.SignAndSubmit("asha", newApproval(request, id)))
	d.RequireStatus("200 approved", d.RequestDecision(request))
}

func TestSignalsFromOneSourceShareOneRequest(t *testing.T) {
	var requestCount atomic.Int32
	var types, sources, conditions strings.Builder
	for i := range 4 {
		fmt.Fprintf(&types, `"extra%d": "boolean",`, i)
		fmt.Fprintf(&sources, `"extra%d": {"source": "receipts", "claim": "attached", "subject": "parameters.claimId"},`, i)
		fmt.Fprintf(&conditions, `{"fact": "extra%d", "operator": "is_true"},`, i)
	}
	d := startWithSource(t, wire.Source{}, func(w http.ResponseWriter, _ *http.Request) {
		requestCount.Add(1)
		fmt.Fprint(w, receiptResponse)
	}, `"signalsSchema": {`, `"signalsSchema": {`+types.String(), `"signalSources": {`, `"signalSources": {`+sources.String(), `"all": [`, `"all": [`+conditions.String())
	entryIndex := d.RequireStatus("428 approval_required", d.RequestDecision(d.NewTravelRequest())).GetEntryIndex()
	assert.EqualValues(t, 1, requestCount.Load())
	assert.Len(t, d.SendGet(fmt.Sprint("/v1/events?after=", entryIndex-1)).Body.ResolvePointer("/items/0/sources").Items(), 1)
}
