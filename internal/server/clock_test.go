package server_test

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/search"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

const year = 365 * wire.Day

// resetClock stops the daemon, resets the ledger's time to d.Now(), restarts the daemon, and returns the reset's entry index.
func resetClock(t *testing.T, d *testserver.Deployment) int64 {
	t.Helper()
	d.Stop()
	entry, err := admin.ResetClock(t.Context(), d.StorageConfig, d.Now())
	require.NoError(t, err)
	d.StartServer()
	return entry.Index
}

func TestWrongClockStopsDecisionsButNotFreezesRevocationsOrExports(t *testing.T) {
	d := startDeployment(t)
	proposal := proposeKeys(t, d, "asha", "meera", "meera/new")
	d.AdvanceClock(year)
	d.SubmitPending(newClaim(t))
	d.AdvanceClock(-year)

	assert.Contains(t, d.RequireStatus("503 clock_wrong", submitApprovedClaim(t, d)).GetString("detail"), "parmanad reset-clock")
	d.RequireStatus("503 clock_wrong", d.SendRequest("GET /readyz", "", ""))
	d.RequireStatus("503 clock_wrong", d.SignAndSubmit("ravi", proposal.NewStepUp()))
	d.RequireStatus("503 clock_wrong", d.ProposeRetirement("asha", wire.KindAgent, testserver.Agent).Response)
	d.RequireStatus("401 unauthenticated", d.SendRequest("POST /v1/decisions", "Bearer wrong", testserver.ExpenseRequestJSON))
	assert.Contains(t, d.SendGet("/v1/status").Body.Get("warnings").String(), "clock reads")

	d.RequireStatus("403 statement_expired", d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeFreeze, IssuedAt: d.Now().Add(-time.Hour)}))
	freezeIndex := d.RequireStatus("200", d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeFreeze})).GetEntryIndex()
	d.RequireStatus("200", revokeKey(d, "asha", "asha/spare"))
	assert.EqualValues(t, 1, verifyExport(t, d).FreezeCount)
	verifyEvidence(t, d, freezeIndex)
}

func TestClockWithinAMinuteOfTheLedgerIsAccepted(t *testing.T) {
	d := startDeployment(t)
	d.AdvanceClock(50 * time.Second)
	d.SubmitPending(newClaim(t, "Taxi", "future-dated"))
	d.AdvanceClock(-50 * time.Second)
	d.RequireStatus("200 approved", submitApprovedClaim(t, d))
	d.Stop()
	_, err := admin.ResetClock(t.Context(), d.StorageConfig, d.Now())
	assert.ErrorContains(t, err, "needs no reset")
}

func TestResetClockRecoversTheDeployment(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", "", sumBudgetFields+`"max": 100, "window": "24h"`)
	d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "30"))
	earlierSignedRequest := newClaim(t, "4800", "1", "Taxi", "signed earlier")
	approvalStatement := newApproval(earlierSignedRequest, d.SubmitPending(earlierSignedRequest))
	approvalStatement.ExpiresAt = d.Now().Add(time.Hour)
	d.RequireStatus("200", d.SignAndSubmit("asha", approvalStatement))
	presignedEnvelope := d.PresignApproval("asha", newClaim(t, "4800", "2"))

	d.AdvanceClock(year)
	d.SubmitPending(newClaim(t, "4800", "1", "Taxi", "deletes the expired request"))
	futureRequest := newClaim(t, "4800", "40")
	futureRequest.Audience = "payments"
	futureApproval := d.PresignApproval("asha", futureRequest)
	futureIndex := d.RequireStatus("200 approved", d.RequestDecision(futureRequest, futureApproval)).GetEntryIndex()
	d.AdvanceClock(-year)

	resetTime := d.Now()
	resetIndex := resetClock(t, d)
	d.RequireStatus("200", d.SendRequest("GET /readyz", "", ""))
	d.RequireStatus("403 frozen", submitApprovedClaim(t, d))
	assert.Contains(t, d.SendGet("/v1/status").Body.ResolvePointer("/freezes/0/reason").Text(), "time back")
	liftFreeze(d, resetIndex)
	d.RequireStatus("403 approval_invalid", d.RequestDecision(newClaim(t, "4800", "2"), presignedEnvelope))
	assert.Equal(t, "open", d.GetPendingStatus(d.SubmitPending(earlierSignedRequest)), "the earlier signature must not count again")
	assert.False(t, d.RequireStatus("409 approval_used", d.RequestDecision(futureRequest, futureApproval)).Body.ResolvePointer("/original/token").IsPresent())

	// Both charges are inside the window, and both expire 24 hours after the freeze was lifted.
	d.RequireStatus("403 budget_exceeded", submitApprovedClaim(t, d, "4800", "31"))
	currentRequest := newClaim(t, "4800", "30", "Taxi", "current")
	currentRequest.Audience = "payments"
	permit := d.RequireStatus("200 approved", d.RequestDecision(currentRequest, d.PresignApproval("asha", currentRequest)))
	assert.WithinDuration(t, d.Now().Add(wire.TokenLifetime), parseTokenClaims(t, permit.GetString("token")).ExpiresAt.Time, time.Minute)

	// A permit whose token is dated next year can be voided only after the token's signing key is rotated.
	voidProposal := d.ProposeVoid(futureIndex, "")
	assert.Contains(t, d.RequireStatus("409 change_refused", d.SignAndSubmit("ravi", voidProposal.NewStepUp())).GetString("detail"), "rotate-key")
	d.Stop()
	_, err := admin.RotateKey(t.Context(), d.StorageConfig)
	require.NoError(t, err)
	d.StartServer()
	d.RequireStatus("409 change_refused", d.SignAndSubmit("ravi", voidProposal.NewStepUp()))
	d.AdvanceClock(11 * time.Minute)
	d.ApproveProposal(voidProposal)
	d.RequireStatus("403 budget_exceeded", submitApprovedClaim(t, d, "4800", "41"))
	d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "40", "Taxi", "after the void"))
	d.AdvanceClock(25 * time.Hour)
	lastIndex := d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "100")).GetEntryIndex()

	periodQuery := url.Values{"outcome": {"approve"}, "since": {resetTime.Add(-time.Hour).Format(time.RFC3339)}, "until": {resetTime.Add(time.Hour).Format(time.RFC3339)}}
	assert.Len(t, d.SendGet("/v1/events?"+periodQuery.Encode()).Body.Get("items").Items(), 4, "a misdated entry counts at the time of the confirmation")
	assert.Equal(t, fmt.Sprint(resetIndex), d.SendGet("/v1/events?type=clock-reset").Body.ResolvePointer("/items/0/entry").String())
	assert.Equal(t, []int64{resetIndex}, verifyExport(t, d).ClockResetIndexes)
	verifyEvidence(t, d, futureIndex, lastIndex)
}

func TestP3ResetToAnEarlierClockRestoresNoRoleOrBudget(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", "", sumBudgetFields+`"max": 100, "window": "24h"`)
	temporaryPerson := d.NewPerson("lata", []wire.Role{wire.Maker}, "lata")
	temporaryPerson.RoleExpiry = map[wire.Role]time.Time{wire.Maker: d.Now().Add(time.Hour)}
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, temporaryPerson))
	d.AdvanceClock(2 * time.Hour)
	voidedIndex := d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "40")).GetEntryIndex()
	d.ApproveProposal(d.ProposeVoid(voidedIndex, ""))
	d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "60"))

	d.AdvanceClock(-year)
	resetIndex := resetClock(t, d)
	d.AdvanceClock(2 * approvals.MaxClockSkew)
	d.RequireStatus("403 not_entitled", d.ProposeRetirement("lata", wire.KindFreeze, fmt.Sprint(resetIndex)).Response)
	d.RequireStatus("200", d.ReportResult(voidedIndex, wire.Done, ""))

	d.AdvanceClock(year)
	liftFreeze(d, resetIndex)
	d.RequireStatus("403 budget_exceeded", submitApprovedClaim(t, d, "4800", "1"))
	d.ApproveProposal(d.ProposeVoid(voidedIndex, "RET-1"))
	d.RequireStatus("403 budget_exceeded", submitApprovedClaim(t, d, "4800", "41"))
	sinceQuery := url.Values{"outcome": {"approve"}, "since": {d.Now().Add(-time.Hour).Format(time.RFC3339)}}
	assert.Len(t, d.SendGet("/v1/events?"+sinceQuery.Encode()).Body.Get("items").Items(), 2)

	export, err := audit.OpenExport(d.ExportWithDaemonClock())
	require.NoError(t, err)
	defer export.Close()
	page, err := search.FindEvents(export, wire.EventFilter{Outcome: wire.Approve, Since: d.Now().Add(-time.Hour)}, 0)
	require.NoError(t, err)
	assert.Len(t, page.Items, 2)
}
