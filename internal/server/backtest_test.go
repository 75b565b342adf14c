package server_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/backtest"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

func formatBacktest(result *wire.BacktestResult) (lines []string) {
	lines = append(lines, fmt.Sprintf("%d of %d, %d not applicable: %v", result.ChangedDecisions.Count, result.DecisionCount, result.NotApplicableCount, result.ChangedDecisions.Totals))
	for _, change := range result.OutcomeChanges {
		lines = append(lines, fmt.Sprintf("%d %s to %s: %v", change.Count, change.From, change.To, change.Totals))
	}
	for _, missingSignal := range result.MissingSignals {
		lines = append(lines, fmt.Sprintf("%d missing %s", missingSignal.Count, missingSignal.Fact))
	}
	return lines
}

// Policy edits that add the signal vip, which no request contains, and a first rule for which vip is optional.
const (
	vipType = `"signalsSchema": {"vip": "boolean",`
	vipPath = `"boundSignals": {"vip": "parameters.vip",`
	vipRule = `"rules": [{"id": "vip", "outcome": {"action": "approve", "reason": "VIP."},
		"condition": {"all": [{"fact": "financeApproved", "operator": "is_true"}, {"fact": "vip", "operator": "is_true"}]}},`
)

func TestBacktestTotalsAPermitWhosePolicyChangedWhilePending(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	claim := testserver.NewExpenseRequest(t)
	id := d.SubmitPending(claim)
	d.ProposeAndApprove(wire.KindPolicy, testserver.LoadPolicy(t, "expense-reimbursement", `"policyVersion": "1.0.0"`, `"policyVersion": "1.1.0"`, "financeApproved", "cfoApproved"))
	approval := testserver.NewApproval(claim, id)
	approval.Signal = "cfoApproved"
	d.RequireStatus("200", d.SignAndSubmit("ravi", approval))
	d.RequireStatus("200 approved", d.RequestDecision(claim))
	rollbackQuery := wire.BacktestQuery{Name: "expense-reimbursement", Policy: testserver.LoadPolicy(t, "expense-reimbursement")}
	response := d.RequireStatus("200", d.SendRequest("POST /v1/history", d.NewLoginHeader("asha"), testserver.EncodeJSON(t, rollbackQuery).String()))
	assert.JSONEq(t, `{"count": 1, "totals": [{"currency": "INR", "count": 1, "sum": 4800}]}`, response.Body.Get("changed").String())
}

func TestBacktestGivesTheSameResultOnlineAndFromAnExport(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	ashaClient, err := admin.Login(t.Context(), d.NewClientConfig(), d.ID, d.GetKey("asha"))
	require.NoError(t, err)

	// The first claim is submitted twice, approved, permitted and resubmitted. The second is pre-signed and has a
	// parameter that resembles a request's approvals field. The last two are denied.
	claim := testserver.NewExpenseRequest(t)
	id := d.SubmitPending(claim)
	d.SubmitPending(claim)
	d.AdvanceClock(time.Second)
	midpointTime := d.Now()
	d.AdvanceClock(time.Second)
	d.RequireStatus("200", d.SignAndSubmit("ravi", testserver.NewApproval(claim, id)))
	d.RequireStatus("200 approved", d.RequestDecision(claim))
	d.RequireStatus("409 approval_used", d.RequestDecision(claim))
	presignedRequest := testserver.NewExpenseRequest(t, "4800", "3000.10", `"Taxi"`, `"\\\",\"approvals\":\\", "x": {"a": 1, "approvals": []}`)
	d.RequireStatus("200 approved", d.RequestDecision(presignedRequest, d.PresignApproval("ravi", presignedRequest)))
	d.RequireStatus("403 rule_rejected", d.RequestDecision(testserver.NewExpenseRequest(t, "4800", "30000")))
	d.RequireStatus("403 rule_rejected", d.RequestDecision(testserver.NewExpenseRequest(t, "4800", "1e400")))
	d.RequestDecision(testserver.NewPaymentRequest(t))
	export := d.ExportLedger()
	entryCount := d.CountEntries()

	for _, c := range []struct {
		edits        []string
		since, until time.Time
		expected     []string
	}{
		{expected: []string{"0 of 7, 1 not applicable: []"}},
		{edits: []string{"25000", "2500"}, expected: []string{"4 of 7, 1 not applicable: [{INR 2 7800.1}]", "2 approve to reject: [{INR 2 7800.1}]", "2 pending to reject: [{INR 1 4800}]"}},
		{edits: []string{"25000", "4000"}, since: midpointTime, expected: []string{"1 of 5, 1 not applicable: [{INR 1 4800}]", "1 approve to reject: [{INR 1 4800}]"}},
		{edits: []string{"25000", "4000"}, until: midpointTime, expected: []string{"2 of 2, 0 not applicable: [{INR 1 4800}]", "2 pending to reject: [{INR 1 4800}]"}},
		{edits: []string{"25000", "1e400"}, expected: []string{"2 of 7, 1 not applicable: [{INR 1 30000}]", "2 reject to pending: [{INR 1 30000}]"}},
		{edits: []string{"financeApproved", "cfoApproved"}, expected: []string{"3 of 7, 1 not applicable: [{INR 2 7800.1}]", "2 approve to pending: [{INR 2 7800.1}]", "1 pending to pending: [{INR 1 4800}]"}},
		{edits: []string{"receiptAttached", "invoiceAttached"}, expected: []string{"0 of 7, 1 not applicable: []", "4 missing invoiceAttached"}},
		{edits: []string{"parameters.claimId", "parameters.invoiceId"}, expected: []string{"0 of 7, 1 not applicable: []", "4 missing parameters.invoiceId"}},
		{
			edits:    []string{`"value": 0 }`, `"value": 0 }, {"fact": "vip", "operator": "is_true"}`, `"signalsSchema": {`, vipType, `"boundSignals": {`, vipPath},
			expected: []string{"0 of 7, 1 not applicable: []", "4 missing vip"},
		},
		{
			edits:    []string{`"rules": [`, vipRule, `"signalsSchema": {`, vipType, `"boundSignals": {`, vipPath, "25000", "4000"},
			expected: []string{"3 of 7, 1 not applicable: [{INR 1 4800}]", "1 approve to reject: [{INR 1 4800}]", "2 pending to reject: [{INR 1 4800}]"},
		},
		{since: d.Now().Add(time.Hour), expected: []string{"0 of 0, 0 not applicable: []"}},
	} {
		query := wire.BacktestQuery{Name: "expense-reimbursement", Policy: testserver.LoadPolicy(t, "expense-reimbursement", c.edits...), Since: c.since, Until: c.until}
		liveResult, err := ashaClient.RunBacktest(t.Context(), query, nil)
		require.NoError(t, err)
		assert.Equal(t, c.expected, formatBacktest(liveResult), c.edits)
		draft, _ := validator.CheckDocument(wire.KindPolicy, query.Policy)
		offlineResult, err := backtest.RunOnExport(t.Context(), export, d.ID, query, draft)
		require.NoError(t, err)
		assert.Equal(t, testserver.EncodeJSON(t, liveResult).String(), testserver.EncodeJSON(t, offlineResult).String())
	}
	assert.Equal(t, entryCount, d.CountEntries(), "a backtest must append no entry")

	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, d.NewPerson("kiran", []wire.Role{wire.Checker}, "kiran")))
	for key, expectedResourceID := range map[string]string{"asha": "C-1042", "kiran": ""} {
		response := d.RequireStatus("200", d.SendRequest("POST /v1/history", d.NewLoginHeader(key), `{"name": "expense-reimbursement"}`))
		assert.Equal(t, expectedResourceID, response.Body.Get("shifts").Items()[0].Get("samples").Items()[0].Get("resourceId").Text())
	}
	d.RequireStatus("422 document_invalid", d.SendRequest("POST /v1/history", d.NewLoginHeader("asha"), `{"name": "x", "policy": {}}`))
}
