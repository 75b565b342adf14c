package console_test

import (
	"testing"

	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

func TestToolCallsAndGuardsAreApprovedInBrowser(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	d.ActivateExample(wire.KindTool, "crm-tools.json")
	d.ActivateExample(wire.KindGuard, "guards/owner-deletes.json")
	d.ActivateGuard("POL-5", `"effect": "escalate", "role": "owner", "scope": {"actions": ["expense:*"]}`)
	d.ActivateGuard("POL-9", `"effect": "deny", "mode": "monitor", "scope": {"actions": ["crm.update"]}`)
	updateCall := d.NewToolCall("crm.update", `{"id": 7, "note": "<b>hi</b>"}`)
	deleteCall := d.NewToolCall("crm.delete", `{"id": 7}`)
	expense := testserver.NewExpenseRequest(t)
	d.SubmitPending(updateCall)
	id := d.SubmitPending(deleteCall)
	d.RequireStatus("200", d.SignAndSubmit("asha", testserver.NewApproval(expense, d.SubmitPending(expense))))

	owner := newSignedInBrowser(t, d, "kiran", wire.Approver, wire.Checker, wire.Auditor, "owner")
	owner.waitForText("crm.update", "<b>hi</b>", "Nothing is deleted without an owner", "4,800 INR")
	owner.clickElement("#tick-all")
	owner.checkLayout("inbox-tools")
	owner.clickElement("#approve")
	owner.waitForText("Signed 2 requests")
	d.RequireStatus("200 approved", d.RequestDecision(updateCall))
	d.RequireStatus("200 approved", d.RequestDecision(expense))
	d.RequireStatus("428 approval_required", d.RequestDecision(deleteCall))
	owner.openPage("/requests/" + id.String())
	owner.waitForText("destructive", "POL-100, as owner")
	owner.checkLayout("request-tool")
	owner.clickElement("#approve")
	owner.waitForText("Approved crm.delete")
	d.RequireStatus("200 approved", d.RequestDecision(deleteCall))

	owner.openPage("/trail?guard=POL-9")
	owner.waitForText("POL-9 would deny")
	owner.checkLayout("audit-log-guard")
	proposal := d.ProposeDocument("asha", wire.KindGuard, d.ParseJSON(`{"code": "POL-3", "reason": "Free.", "effect": "allow"}`))
	owner.openPage("/proposals/" + proposal.ID.String())
	owner.waitForText("looser", "Permit, without a signature", "1 from approve to allow")
	owner.checkLayout("proposal-guard")
}
