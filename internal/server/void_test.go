package server_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/internal/token"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

const paidOnceBudget = `"id": "paid-once", "per": "parameters.claimId", "max": 1, "reason": "Already paid."`

// verifyEvidence gathers and verifies the evidence for the entries in sampleIndexes.
func verifyEvidence(t *testing.T, d *testserver.Deployment, sampleIndexes ...int64) *audit.VerifiedEvidence {
	t.Helper()
	export, err := audit.OpenExport(d.ExportWithDaemonClock())
	require.NoError(t, err)
	defer export.Close()
	evidence, err := audit.GatherEvidence(export, sampleIndexes)
	require.NoError(t, err)
	verified, err := audit.VerifyEvidence(t.Context(), evidence, d.ID)
	require.NoError(t, err)
	return verified
}

func parseTokenClaims(t *testing.T, tokenText string) *token.Claims {
	t.Helper()
	claims := new(token.Claims)
	_, _, err := jwt.NewParser().ParseUnverified(tokenText, claims)
	require.NoError(t, err)
	return claims
}

func TestVoidMakesAFailedPaymentPayableAgain(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", "", paidOnceBudget)
	request := newClaim(t)
	d.RequireStatus("200", d.SignAndSubmit("asha", newApproval(request, d.SubmitPending(request))))
	permitIndex := d.RequireStatus("200 approved", d.RequestDecision(request)).GetEntryIndex()
	retryRequest := *request
	retryRequest.RequestID = "second-attempt"
	assert.Contains(t, d.RequireStatus("403 budget_exceeded", d.RequestDecision(&retryRequest)).GetString("reason"), fmt.Sprintf("entry %d counts against this budget, and has no reported result", permitIndex))
	d.RequireStatus("200", d.ReportResult(permitIndex, wire.Failed, ""))
	denial := d.RequireStatus("403 budget_exceeded", d.RequestDecision(&retryRequest))
	assert.Contains(t, denial.GetString("reason"), fmt.Sprint("parmanactl decision void ", permitIndex))
	assert.JSONEq(t, fmt.Sprintf(`{"entry":%d,"result":"failed"}`, permitIndex), denial.Body.Get("filledBy").String())

	proposal := d.ProposeVoid(permitIndex, "")
	d.RequireStatus("403 self_check", d.SignAndSubmit("asha", proposal.NewStepUp()))
	d.RequireStatus("403 budget_exceeded", d.RequestDecision(&retryRequest))
	duplicateProposal := d.ProposeVoid(permitIndex, "")
	d.ApproveProposal(proposal)
	d.RequireStatus("409 change_refused", d.SignAndSubmit("ravi", duplicateProposal.NewStepUp()))
	assert.False(t, d.RequireStatus("403 voided", d.RequestDecision(request)).Body.Get("original").IsPresent())

	d.Restart()
	d.RequireStatus("200", d.SignAndSubmit("asha", newApproval(&retryRequest, d.SubmitPending(&retryRequest))))
	secondIndex := d.RequireStatus("200 approved", d.RequestDecision(&retryRequest)).GetEntryIndex()
	d.RequireStatus("200", d.ReportResult(secondIndex, wire.Done, "PAY-2"))
	assert.Equal(t, "Already paid.", d.RequireStatus("403 budget_exceeded", submitApprovedClaim(t, d, "Taxi", "third")).GetString("reason"))

	voidIndex := d.GetPermit(permitIndex).VoidEntryIndex
	assert.Equal(t, voidIndex, verifyEvidence(t, d, permitIndex).DescribeEntry(permitIndex).LatestVoid.Entry)
	verifyEvidence(t, d, permitIndex, secondIndex)
	verifyEvidence(t, d, voidIndex)
}

func TestVoidWaitsForTheTokenToExpireAndForAKnownResult(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", "", paidOnceBudget)
	request := newClaim(t)
	request.Audience = "payments"
	permitIndex := d.RequireStatus("200 approved", d.RequestDecision(request, d.PresignApproval("asha", request))).GetEntryIndex()
	proposal := d.ProposeVoid(permitIndex, "")
	assert.Contains(t, d.SendGet("/v1/proposals/"+proposal.ID.String()).GetString("obstacle"), "could accept the token")
	d.AdvanceClock(wire.TokenLifetime)
	assert.Contains(t, d.RequireStatus("409 change_refused", d.SignAndSubmit("ravi", proposal.NewStepUp())).GetString("detail"), "could accept the token")
	d.AdvanceClock(time.Minute)
	d.RequireStatus("200", d.ReportResult(permitIndex, wire.Unknown, ""))
	assert.Contains(t, d.RequireStatus("409 change_refused", d.SignAndSubmit("ravi", proposal.NewStepUp())).GetString("detail"), "is unknown")
	d.RequireStatus("200", d.ReportResult(permitIndex, wire.Done, "PAY-1"))
	assert.Contains(t, d.RequireStatus("409 change_refused", d.SignAndSubmit("ravi", proposal.NewStepUp())).GetString("detail"), "--returned")
	d.ApproveProposal(d.ProposeVoid(permitIndex, "RET-1"))

	// A repeat of the report that preceded the void is not a second payment.
	d.RequireStatus("200", d.ReportResult(permitIndex, wire.Done, "PAY-1"))
	d.RequireStatus("200 approved", submitApprovedClaim(t, d, "Taxi", "again"))
}

func TestDoneAfterAVoidIsRecordedFlaggedAndChargedAgain(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", "", sumBudgetFields+`"max": 10000`)
	permitIndex := d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "6000")).GetEntryIndex()
	d.RequireStatus("200", d.ReportResult(permitIndex, wire.Failed, ""))
	d.ApproveProposal(d.ProposeVoid(permitIndex, ""))
	voidIndex := d.GetPermit(permitIndex).VoidEntryIndex
	d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "5000"))

	resultIndex := d.RequireStatus("200", d.ReportResult(permitIndex, wire.Done, "LATE")).GetEntryIndex()
	assert.Equal(t, resultIndex, d.RequireStatus("200", d.ReportResult(permitIndex, wire.Done, "LATE")).GetEntryIndex())
	assert.Equal(t, fmt.Sprint(voidIndex), d.SendGet(fmt.Sprint("/v1/events?after=", resultIndex-1)).Body.ResolvePointer("/items/0/afterVoid").String())
	d.RequireStatus("403 budget_exceeded", submitApprovedClaim(t, d, "4800", "1"))

	d.ApproveProposal(d.ProposeVoid(permitIndex, "RET-1"))
	d.RequireStatus("403 budget_exceeded", submitApprovedClaim(t, d, "4800", "5001"))
	lastIndex := d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "5000")).GetEntryIndex()
	verifyEvidence(t, d, permitIndex, lastIndex)
	report := verifyExport(t, d)
	assert.EqualValues(t, 2, report.VoidCount)
	assert.Equal(t, []int64{resultIndex}, report.DoneAfterVoidIndexes)
}

func TestVoidMustDescribeAPermit(t *testing.T) {
	d := startDeployment(t)
	permitIndex := d.RequireStatus("200 approved", submitApprovedClaim(t, d)).GetEntryIndex()
	denialIndex := d.RequireStatus("403 rule_rejected", submitApprovedClaim(t, d, "4800", "90000")).GetEntryIndex()
	for expected, edit := range map[string]func(*wire.Void){
		"not a permit":             func(void *wire.Void) { void.Name = fmt.Sprint(denialIndex) },
		"no permit at":             func(void *wire.Void) { void.Name = "999" },
		"decisionId,":              func(void *wire.Void) { void.DecisionID = "other" },
		"and subjects":             func(void *wire.Void) { void.Resources[0].Value = jsonvalue.NewInteger(1).Value() },
		"the reason for the void,": func(void *wire.Void) { void.Reason = " " },
	} {
		void := d.GetPermit(permitIndex).NewVoid("Rejected.", "")
		edit(&void)
		assert.Contains(t, d.ProposeDocument("asha", wire.KindVoid, testserver.EncodeJSON(t, void)).GetString("detail"), expected)
	}
	d.RequireStatus("403 not_entitled", d.SendRequest(fmt.Sprint("GET /v1/permits/", permitIndex), "Bearer "+d.Token, ""))
}

func verifyExport(t *testing.T, d *testserver.Deployment) *audit.Report {
	t.Helper()
	return verifyExportFile(t, d.ExportWithDaemonClock(), audit.Options{Deployment: d.ID})
}
