package audit_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/wire"
)

func TestForgedGuardResultFailsVerification(t *testing.T) {
	h := newTestLedger(t)
	h.ActivateExample(wire.KindTool, "crm-tools.json")
	h.ActivateGuard("ALL", `"effect": "allow"`)
	h.ActivateGuard("WATCH", `"effect": "deny", "mode": "monitor"`)
	formatFutureTime := func(hours int) string { return h.Now().Add(time.Duration(hours) * time.Hour).Format("15:04") }
	h.ActivateGuard("NIGHT", `"effect": "deny", "scope": {"effects": ["write"]}, "conditions": [{"fact": "time", "operator": "outside", "value": {"from": "`+formatFutureTime(9)+`", "to": "`+formatFutureTime(11)+`", "zone": "UTC"}}]`)
	setAllowResponse := func(d *ledger.Decision) {
		d.Response = wire.DecisionResponse{Outcome: wire.Allow, Code: wire.CodeAllowed, Rule: "ALL", Reason: "Says ALL.", Guards: []wire.GuardMatch{{Code: "ALL", Effect: wire.GuardAllow, Reason: "Says ALL."}}}
	}
	readIndex := h.RequireStatus("200 allowed", h.RequestDecision(h.NewToolCall("crm.find", `{}`))).GetEntryIndex()
	writeIndex := h.RequireStatus("403 guard_denied", h.RequestDecision(h.NewToolCall("crm.update", `{}`))).GetEntryIndex()
	refundIndex := h.RequireStatus("428 approval_required", h.RequestDecision(h.NewToolCall("crm.refund", `{}`))).GetEntryIndex()
	resultIndex := h.RequireStatus("200", h.SendRequest(fmt.Sprintf("POST /v1/decisions/%d/result", readIndex), "Bearer "+h.Token, `{"status": "done"}`)).GetEntryIndex()
	h.requireForgeriesFail([]forgery{
		{writeIndex, "should have been guard_denied", setAllowResponse},
		{writeIndex, "UTC offset", func(d *ledger.Decision) {
			setAllowResponse(d)
			d.ZoneOffsets[0].Seconds = 10 * 3600
		}},
		{refundIndex, "should have been approval_required", func(d *ledger.Decision) {
			setAllowResponse(d)
			d.Effect = wire.Write
		}},
		{readIndex, "should have been allowed", func(d *ledger.Decision) {
			d.Response.Outcome = wire.Approve
			d.Response.Code = wire.CodeApproved
		}},
		{readIndex, "monitored, zones or effect", func(d *ledger.Decision) { d.MonitoredGuards = nil }},
	})

	_, err := h.verifyExport(h.forgeExport(func(entries []*ledger.Entry) []*ledger.Entry {
		entries[resultIndex].Result.DecisionIndex = writeIndex
		return entries
	}))
	var failure *audit.Failure
	require.ErrorAs(t, err, &failure)
	require.Contains(t, failure.Detail, "is not a permit")
	report, err := h.verifyExport(h.forgeExport(func(entries []*ledger.Entry) []*ledger.Entry {
		entries[writeIndex].Decision.ZoneOffsets[0].Seconds = 3600
		return entries
	}))
	require.NoError(t, err)
	require.Equal(t, []int64{writeIndex}, report.ZoneMismatchIndexes)
}
