package console_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func TestAPermitIsVoidedInTheConsole(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	d.ActivateExpensePolicy("1.1.0", "", `"id": "paid-once", "per": "parameters.claimId", "max": 1, "reason": "Already paid."`)
	request := testserver.NewExpenseRequest(t)
	permitIndex := d.RequireStatus("200 approved", d.RequestDecision(request, d.PresignApproval("asha", request))).GetEntryIndex()
	d.RequireStatus("200", d.ReportResult(permitIndex, wire.Done, "<b>PAY-1</b>"))
	maker := newSignedInBrowser(t, d, "nisha", wire.Maker, wire.Auditor)
	checker := newSignedInBrowser(t, d, "kiran", wire.Checker, wire.Approver)

	for _, refundReference := range []string{"", "RET-7"} {
		maker.openPage(fmt.Sprint("/trail/", permitIndex))
		maker.clickElement("#void")
		maker.typeText("#void-reason", "Wrong account")
		if refundReference != "" {
			maker.typeText("#void-returned", refundReference)
		}
		maker.clickElement("#review-void")
		if refundReference == "" {
			maker.waitForText("if the payment was refunded")
		}
	}
	maker.waitForText(fmt.Sprint("Void the permit at entry ", permitIndex), "1 in paid-once")
	maker.clickElement("#propose")
	maker.waitForText("Proposed.")
	checker.openPage(maker.evaluateScript("location.pathname"))
	checker.waitForText("C-1042 4,800 INR", "<b>PAY-1</b>", "RET-7", "Wrong account", "can be paid again")
	checker.checkLayout("void")
	checker.clickElement("#approve")
	checker.waitForText(fmt.Sprintf("The permit at entry %d is voided", permitIndex))

	checker.openPage("/requests/" + d.SubmitPending(testserver.NewExpenseRequest(t, "Taxi", "Second attempt")).String())
	checker.waitForText("approved and then voided")
	maker.openPage(fmt.Sprint("/trail/", permitIndex))
	maker.waitForText("which released the budget charges")
}

func TestP8RevokedPasskeyCanProposeReplacementKey(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	maker := newSignedInBrowser(t, d, "nisha", wire.Maker, wire.Approver)
	d.ApproveProposal(d.ProposeRetirement("asha", wire.KindPerson, "meera"))
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, d.NewPerson("ravi", []wire.Role{wire.Checker}, "ravi")))
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, d.NewPerson("asha", []wire.Role{wire.Auditor}, "asha")))
	d.SubmitPending(testserver.NewExpenseRequest(t))

	// nisha is now the only maker, and revokes her only key.
	maker.openPage("/documents/person/nisha")
	maker.evaluateScript("(window.confirm = () => true)()")
	maker.clickElement("form[data-sign='/sign/revoke'] button")
	maker.waitForText("Every key has been revoked.", "This passkey is revoked")
	for _, path := range []string{"/inbox", "/documents/policy", "/documents/agent/" + testserver.Agent} {
		maker.openPage(path)
		maker.waitForText("This key has been revoked")
		assert.NotContains(t, maker.evaluateScript("document.body.textContent"), "C-1042")
	}

	newDevice := newBrowser(t, d.ConsoleURL)
	newDevice.createPasskey("nisha")
	maker.openPage(strings.TrimPrefix(newDevice.evaluateScript("document.getElementById('link').value"), d.ConsoleURL))
	maker.clickElement("#review-person")
	maker.clickElement("#add-key")
	maker.clickElement("#propose")
	maker.waitForText("Proposed.", "with a revoked key")
	var proposal wire.Proposal
	assert.NoError(t, jsonvalue.Decode(d.SendGet("/v1"+maker.evaluateScript("location.pathname")).Body.AppendCanonical(nil), &proposal))
	d.RequireStatus("200", d.SignAndSubmit("ravi", testserver.Proposal{ID: proposal.ID, Change: proposal.Change}.NewStepUp()))
	newDevice.openPage("/inbox")
	newDevice.signIn()
	newDevice.waitForText("C-1042")
}
