package server_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

func TestRepeatedRequestKeepsItsPendingIDUntilConsumed(t *testing.T) {
	d := startDeployment(t)
	request := newClaim(t)
	id := d.SubmitPending(request)
	d.Restart()
	assert.Equal(t, id, d.SubmitPending(newClaim(t, "4800", "4.8e3")))
	signature := wire.Submission{Envelope: d.SignStatement("asha", newApproval(request, id))}
	assert.Equal(t, d.RequireStatus("200", d.SubmitStatement(signature)).GetEntryIndex(), d.SubmitStatement(signature).GetEntryIndex())
	assert.Equal(t, "signed", d.GetPendingStatus(id))
	d.RequireStatus("200 approved", d.RequestDecision(request))
	assert.Equal(t, "used", d.GetPendingStatus(id))
	d.RequireStatus("409 request_closed", d.SignAndSubmit("ravi", newApproval(request, id)))
	assert.NotEqual(t, id, d.SubmitPending(newClaim(t, `"target"`, `"requestId": "again", "target"`)))
	d.AdvanceClock(145 * time.Hour)
	assert.NotEqual(t, id, d.SubmitPending(request))
}

func TestDeclineClosesAnAlreadySignedRequest(t *testing.T) {
	d := startDeployment(t)
	request := newClaim(t)
	id := d.SubmitPending(request)
	envelope := d.SignStatement("asha", newApproval(request, id))
	d.RequireStatus("200", d.SubmitStatement(wire.Submission{Envelope: envelope}))
	d.RequireStatus("403 statement_invalid", d.SignAndSubmit("ravi", testserver.NewDecline(newClaim(t, "4800", "1"), id, "")))
	d.RequireStatus("200", d.SignAndSubmit("ravi", testserver.NewDecline(request, id, "A personal trip")))
	assert.Equal(t, "Declined by ravi: A personal trip", d.RequireStatus("403 approval_declined", d.RequestDecision(request)).GetString("reason"))
	d.RequireStatus("403 approval_declined", d.RequestDecision(request, envelope))
	d.RequireStatus("403 approval_declined", d.RequestDecision(request, d.PresignApproval("asha", request)))
}

func TestExpiredRequestRejectsNewAndStoredSignatures(t *testing.T) {
	d := startDeployment(t)
	request := newClaim(t)
	id := d.SubmitPending(request)
	d.AdvanceClock(72*time.Hour - time.Minute)
	lateApproval := d.SignStatement("asha", newApproval(request, id))
	d.RequireStatus("200", d.SubmitStatement(wire.Submission{Envelope: lateApproval}))
	d.AdvanceClock(time.Minute)
	assert.Equal(t, "expired", d.GetPendingStatus(id))
	assert.Contains(t, d.RequireStatus("409 request_closed", d.SignAndSubmit("ravi", newApproval(request, id))).GetString("detail"), "expired")
	d.RequireStatus("403 approval_expired", d.RequestDecision(request, lateApproval))
	assert.NotEqual(t, id, d.SubmitPending(request))
}

func TestClockRollbackDoesNotRevalidateAnExpiredApproval(t *testing.T) {
	d := startDeployment(t)
	request := newClaim(t)
	envelope := d.PresignApproval("asha", request)
	d.AdvanceClock(approvals.MaxLifetime)
	d.RequireStatus("403 approval_expired", d.RequestDecision(request, envelope))
	d.AdvanceClock(-30 * time.Second)
	d.RequireStatus("403 approval_expired", d.RequestDecision(request, envelope))
	d.AdvanceClock(-4 * time.Minute)
	d.RequireStatus("503 clock_wrong", d.RequestDecision(request, envelope))
}

func TestSignedRequestIsDecidedUnderTheActivePolicyAndSigners(t *testing.T) {
	d := startDeployment(t)
	request := newClaim(t)
	id := d.SubmitPending(request)
	d.RequireStatus("200", d.SignAndSubmit("meera", newApproval(request, id)))
	d.ApproveProposal(d.ProposeRetirement("asha", wire.KindPerson, "meera"))
	assert.Equal(t, "open", d.GetPendingStatus(id))
	assert.Equal(t, id, d.SubmitPending(request))

	d.RequireStatus("200", d.SignAndSubmit("asha", newApproval(request, id)))
	d.ProposeAndApprove(wire.KindPolicy, testserver.LoadPolicy(t, "expense-reimbursement", "25000", "2500", `"policyVersion": "1.0.0"`, `"policyVersion": "1.1.0"`))
	d.RequireStatus("403 rule_rejected", d.RequestDecision(request))
	d.RequireStatus("409 request_refused", d.SignAndSubmit("ravi", newApproval(request, id)))
	assert.Empty(t, d.SendGet("/v1/pending").Body.Get("items").Items())

	d.ProposeAndApprove(wire.KindPolicy, testserver.LoadPolicy(t, "expense-reimbursement"))
	d.RequireStatus("200 approved", d.RequestDecision(request))
}

func TestOnePersonCountsOnceAcrossSignalsAndKeys(t *testing.T) {
	d := startDeployment(t)
	payment := testserver.NewPaymentRequest(t)
	newTreasuryApproval := func(nonce wire.ID) approvals.Statement {
		statement := newApproval(payment, nonce)
		statement.Signal = "treasuryApproved"
		return statement
	}
	id := d.SubmitPending(payment)
	financeApproval := d.PresignApproval("asha", payment)
	d.RequireStatus("428 approval_required", d.RequestDecision(payment, financeApproval, d.SignStatement("asha/spare", newTreasuryApproval(wire.ID{}))))
	d.RequireStatus("200", d.SignAndSubmit("ravi", newTreasuryApproval(id)))
	d.RequireStatus("200 approved", d.RequestDecision(payment))
	d.RequireStatus("409 approval_used", d.RequestDecision(payment, financeApproval, d.SignStatement("meera", newTreasuryApproval(wire.ID{}))))

	payment.RequestID = "second"
	id = d.SubmitPending(payment)
	assert.Equal(t, "open", d.SignAndSubmit("asha", newApproval(payment, id)).GetString("status"))
	d.RequireStatus("409 already_signed", d.SignAndSubmit("asha/spare", newTreasuryApproval(id)))
	assert.Equal(t, "open", d.SignAndSubmit("ravi", newApproval(payment, id)).GetString("status"))
}

func TestLongPollHandlesDisconnectRestartAndApproval(t *testing.T) {
	d := startDeployment(t)
	request := newClaim(t)
	id := d.SubmitPending(request)
	path := "/v1/pending/" + id.String() + "?wait=50s"
	pollDuring := func(action func()) string {
		status := make(chan string)
		go func() { status <- d.SendRequest("GET "+path, "Bearer "+d.Token, "").GetString("status") }()
		time.Sleep(300 * time.Millisecond)
		action()
		select {
		case actual := <-status:
			return actual
		case <-time.After(30 * time.Second):
			return "the long poll did not return within 30s"
		}
	}

	ctx, disconnect := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer disconnect()
	pollRequest, err := http.NewRequestWithContext(ctx, http.MethodGet, d.URL+path, nil)
	require.NoError(t, err)
	pollRequest.Header.Set("Authorization", "Bearer "+d.Token)
	_, err = http.DefaultClient.Do(pollRequest) //nolint:bodyclose //nolint:bodyclose // the request times out, so there is no response body
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Equal(t, "open", d.GetPendingStatus(id), "after the agent disconnected")

	assert.Equal(t, "open", pollDuring(d.Restart))
	assert.Equal(t, "signed", pollDuring(func() { d.SignAndSubmit("asha", newApproval(request, id)) }))
}

func TestAgentCannotReadOrConsumeAnotherAgentsRequest(t *testing.T) {
	d := startDeployment(t)
	request := newClaim(t)
	id := d.SubmitPending(request)
	d.RequireStatus("200", d.SignAndSubmit("asha", newApproval(request, id)))
	d.ProposeAndApprove(wire.KindAgent, testserver.EncodeJSON(t, wire.Agent{Name: "other", Actions: []string{"expense:*"}, Tokens: []wire.Token{{Hash: wire.HashToken("other")}}}))
	d.RequireStatus("404 not_found", d.SendRequest("GET /v1/pending/"+id.String(), "Bearer other", ""))
	d.RequireStatus("428 approval_required", d.SendRequest("POST /v1/decisions", "Bearer other", testserver.ExpenseRequestJSON))
	d.RequireStatus("403 action_not_granted", d.SendRequest("POST /v1/decisions", "Bearer other", string(testserver.NewPaymentRequest(t).AppendJSON(nil))))
	assert.True(t, d.SendRequest("GET /v1/pending/"+id.String(), "Bearer "+d.Token, "").Body.Get("duplicates").IsZero())
}

func TestTheInboxFiltersAndWarnsOfDuplicates(t *testing.T) {
	d := startDeployment(t)
	paidRequest := newClaim(t, "Taxi", "paid")
	declinedRequest := newClaim(t, "Taxi", "declined", `"C-1042"`, `" ｃ-1042\u200b"`)
	d.RequireStatus("200 approved", d.RequestDecision(paidRequest, d.PresignApproval("asha", paidRequest)))
	d.RequireStatus("200", d.SignAndSubmit("ravi", testserver.NewDecline(declinedRequest, d.SubmitPending(declinedRequest), "")))
	d.SubmitPending(newClaim(t, "4800", "4801"))
	id := d.SubmitPending(newClaim(t))
	d.SubmitPending(newClaim(t, "C-1042", "C-7", "4800", "70"))

	var statuses []string
	for _, duplicate := range d.SendGet("/v1/pending/" + id.String()).Body.Get("duplicates").Items() {
		statuses = append(statuses, duplicate.Get("status").Text())
	}
	assert.Equal(t, []string{"open", "declined", "used"}, statuses)
	for query, expectedCount := range map[string]int{
		"": 3, "max=4800": 2, "min=4800.5": 1, "resource=c-7": 1, "action=payment:*": 0, "agent=expense-*": 3, "agent=x": 0, "signal=x": 0, "status=signed": 0,
	} {
		assert.Len(t, d.RequireStatus("200", d.SendGet("/v1/pending?"+query)).Body.Get("items").Items(), expectedCount, query)
	}
}
