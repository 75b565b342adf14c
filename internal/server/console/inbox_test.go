package console_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func TestInboxNeverPreselectsRequests(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	kiran := newSignedInBrowser(t, d, "kiran", wire.Approver)
	linkedRequestID := d.SubmitPending(newClaimRequest(t, 1, "100", "Tea"))
	d.SubmitPending(newClaimRequest(t, 2, "200", "Taxi"))
	d.SubmitPending(newClaimRequest(t, 3, "300", `Hidden\u200b`))
	requireNothingSelected := func() {
		t.Helper()
		kiran.waitForText("C-2", "C-3")
		require.Equal(t, "0", kiran.evaluateScript(`document.querySelectorAll("main input:checked").length`))
		require.Equal(t, "true", kiran.evaluateScript(`document.getElementById("approve").disabled`))
	}
	kiran.openPage("/requests/" + linkedRequestID.String())
	kiran.clickElement("#approve")
	kiran.waitForText("Approved C-1")
	requireNothingSelected()
	kiran.checkLayout("inbox-unselected")

	for _, navigation := range []string{"location.reload()", "location.assign('/documents/policy')"} {
		kiran.clickElement("#tick-all")
		kiran.waitForText("200 INR", "Approve 1 request")
		kiran.evaluateScript(navigation)
		if navigation != "location.reload()" {
			kiran.waitForText("expense-reimbursement")
			kiran.evaluateScript("history.back()")
		}
		kiran.waitForText("Nothing selected")
		requireNothingSelected()
	}
}

func TestDuplicateWarningListsSignersAndLinksToRequest(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	kiran := newSignedInBrowser(t, d, "kiran", wire.Approver)
	firstRequest := testserver.NewExpenseRequest(t)
	firstID := d.SubmitPending(firstRequest)
	secondID := d.SubmitPending(testserver.NewExpenseRequest(t, "4800", "4850", "C-1042", "c-1042"))
	const batchWarning = "2 selected requests are for the same resource, C-1042"
	kiran.openPage("/inbox")
	kiran.clickElement("#select-" + firstID.String())
	assert.NotContains(t, kiran.evaluateScript("document.body.innerText"), batchWarning)
	kiran.clickElement("#select-" + secondID.String())
	kiran.waitForText(batchWarning)
	kiran.checkLayout("inbox-duplicates-selected")

	// The signature changes the remaining row, which a live refresh therefore deselects.
	d.RequireStatus("200", d.SignAndSubmit("asha", testserver.NewApproval(firstRequest, firstID)))
	kiran.waitForText("Signed by asha", "Nothing selected")
	kiran.openPage("/requests/" + secondID.String())
	kiran.waitForText("is signed and can run at any time", "Signed by asha")
	kiran.checkLayout("request-signed-duplicate")
	kiran.clickElement(".note a")
	kiran.waitForText("signed, not yet run")
	assert.Equal(t, "/requests/"+firstID.String(), kiran.evaluateScript("location.pathname"))
}

func TestAPIReportsDuplicateStatusAndSigners(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	kiran := newHTTPClient(t, d, "kiran", wire.Approver).signIn()
	payment := testserver.NewPaymentRequest(t)
	paymentID := d.SubmitPending(payment)
	claimID := d.SubmitPending(testserver.NewExpenseRequest(t))
	staleForm := kiran.getApprovalForm(claimID)
	assertDuplicate := func(expectedStatus, expectedSigners string) {
		t.Helper()
		listedRequests := d.SendGet("/v1/pending").Body.Get("items").Items()
		for _, view := range []jsonvalue.Value{d.SendGet("/v1/pending/" + claimID.String()).Body, listedRequests[len(listedRequests)-1]} {
			duplicate := view.ResolvePointer("/duplicates/0")
			assert.Equal(t, expectedStatus, duplicate.Get("status").Text())
			assert.Equal(t, expectedSigners, duplicate.Get("signers").String())
			assert.Equal(t, d.ConsoleURL+"/requests/"+paymentID.String(), duplicate.Get("url").Text())
		}
	}
	approval := testserver.NewApproval(payment, paymentID)
	d.RequireStatus("200", d.SignAndSubmit("asha", approval))
	assertDuplicate("open", `["asha"]`)
	approval.Signal = "treasuryApproved"
	d.RequireStatus("200", d.SignAndSubmit("meera", approval))
	assertDuplicate("signed", `["asha","meera"]`)
	assert.Equal(t, http.StatusConflict, kiran.getStatusCode("/sign/approve", staleForm), "the page was loaded before the duplicate was signed")
}
