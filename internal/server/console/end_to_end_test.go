package console_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/webauthn"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func newSignedInBrowser(t *testing.T, d *testserver.Deployment, name string, roles ...wire.Role) *browser {
	b := newBrowser(t, d.ConsoleURL)
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, wire.Person{Name: name, Roles: roles, Keys: []string{b.createPasskey(name)}}))
	b.openPage("/login")
	b.signIn()
	return b
}

func newClaimRequest(t *testing.T, claimNumber int, amount, memo string) *wire.Request {
	return testserver.NewExpenseRequest(t, "C-1042", fmt.Sprint("C-", claimNumber), "4800", amount, "Taxi", memo)
}

func TestEnrollmentApprovalAndGovernanceInBrowser(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	maker := newSignedInBrowser(t, d, "nisha", wire.Maker)

	// Creating a passkey grants no access.
	kiran := newBrowser(t, d.ConsoleURL)
	kiran.openPage("/enrol")
	kiran.checkLayout("enrol")
	kiran.createPasskey("kiran")
	kiran.checkLayout("enrolled")
	proposalURL := kiran.evaluateScript("document.getElementById('link').value")
	fingerprint := kiran.evaluateScript("document.getElementById('fingerprint').textContent")
	kiran.openPage("/login")
	kiran.checkLayout("login")
	kiran.clickElement("#sign-in")
	kiran.waitForText("The passkey is not enrolled")

	// A maker follows the link, sees the same fingerprint, and cannot approve her own proposal.
	maker.openPage(strings.TrimPrefix(proposalURL, d.ConsoleURL))
	for _, role := range []string{"approver", "checker", "auditor"} {
		maker.clickElement("#role-" + role)
	}
	maker.checkLayout("propose")
	maker.clickElement("#review-person")
	maker.waitForText("New passkey "+fingerprint, "kiran gains: approver, checker, auditor")
	maker.checkLayout("draft")
	maker.clickElement("#propose")
	maker.waitForText("Nothing changes until a different person approves it", "a different person must approve it")
	proposalID, err := wire.ParseID(filepath.Base(maker.evaluateScript("location.pathname")))
	require.NoError(t, err)
	change := wire.Change{Kind: wire.KindPerson, Name: "kiran", Digest: jsonvalue.Digest(d.SendGet("/v1/proposals/" + proposalID.String()).GetString("digest"))}
	d.RequireStatus("200", d.SignAndSubmit("ravi", testserver.Proposal{ID: proposalID, Change: change}.NewStepUp()))

	// The pending request's URL redirects through the login page to the request. Two different people sign.
	payment := testserver.NewPaymentRequest(t)
	pending := d.RequireStatus("428 approval_required", d.RequestDecision(payment)).Body.Get("pending")
	kiran.openPage(strings.TrimPrefix(pending.Get("url").Text(), d.ConsoleURL))
	kiran.signIn()
	kiran.waitForText("900,000 INR", "unverified", "awaiting you")
	kiran.checkLayout("request")
	kiran.clickElement("#approve")
	kiran.waitForText("The request still requires another person's signature", "signed by kiran")
	d.RequireStatus("428 approval_required", d.RequestDecision(payment))
	id, err := wire.ParseID(pending.Get("id").Text())
	require.NoError(t, err)
	treasuryApproval := testserver.NewApproval(payment, id)
	treasuryApproval.Signal = "treasuryApproved"
	d.RequireStatus("200", d.SignAndSubmit("meera", treasuryApproval))
	permitted := d.RequireStatus("200 approved", d.RequestDecision(payment))
	kiran.waitForText("No pending requests")
	kiran.checkLayout("inbox-empty")

	// The agent receives the reason for a decline.
	travelClaim := newClaimRequest(t, 2001, "12400", "Hotel in Goa")
	kiran.openPage("/requests/" + d.SubmitPending(travelClaim).String())
	kiran.clickElement("#declining summary")
	kiran.typeText("#reason", "A personal trip")
	kiran.checkLayout("request-declining")
	kiran.clickElement("#decline")
	kiran.waitForText("Declined.")
	assert.Equal(t, "Declined by kiran: A personal trip", d.RequireStatus("403 approval_declined", d.RequestDecision(travelClaim)).GetString("reason"))
	d.RequireStatus("403 rule_rejected", d.RequestDecision(newClaimRequest(t, 2002, "31000", "Flights")))

	// The proposed file has a BOM, a CRLF and a mistyped limit. The checker sees the analysis of the change.
	path := filepath.Join(t.TempDir(), "policy.json")
	loosenedPolicy := testserver.LoadPolicy(t, "expense-reimbursement", "25000", "250000", `"policyVersion": "1.0.0"`, `"policyVersion": "1.1.0"`)
	require.NoError(t, os.WriteFile(path, []byte("\ufeff"+loosenedPolicy.String()+"\r\n"), 0o600))
	maker.openPage("/propose")
	maker.runActions(chromedp.SetUploadFiles(chromedp.CSS("#file"), []string{path}))
	maker.clickElement("#review-file")
	maker.waitForText("claimAmount up to 250,000, was 25,000")
	maker.typeText("#reason", "Raise the limit for travel")
	maker.clickElement("#propose")
	maker.waitForText("Proposed.")
	kiran.openPage("/proposals")
	kiran.checkLayout("proposals")
	kiran.openPage(maker.evaluateScript("location.pathname"))
	kiran.waitForText("looser: claimAmount up to 250,000, was 25,000", "1 of 3 decisions would change, worth 31,000 INR")
	kiran.checkLayout("proposal")
	kiran.clickElement("#approve")
	kiran.waitForText("is active")
	assert.Equal(t, string(loosenedPolicy.Digest()), d.SendGet("/v1/documents/policy/expense-reimbursement").GetString("digest"))

	for name, path := range map[string]string{
		"policies": "/documents/policy", "policy": "/documents/policy/expense-reimbursement", "people": "/documents/person", "person": "/documents/person/kiran",
		"agents": "/documents/agent", "freezes": "/documents/freeze", "audit-log": "/trail", "audit-log-filtered": "/trail?show=all&signer=kiran", "entry": fmt.Sprint("/trail/", permitted.GetEntryIndex()), "missing": "/nowhere",
	} {
		kiran.openPage(path)
		assert.Equal(t, name == "missing", strings.Contains(kiran.evaluateScript("document.title"), "Request failed"), name)
		kiran.checkLayout(name)
	}

	export, err := audit.OpenExport(d.ExportLedger())
	require.NoError(t, err)
	defer export.Close()
	report, err := audit.VerifyLog(t.Context(), export, audit.Options{Deployment: d.ID})
	require.NoError(t, err)
	assert.Equal(t, []int64{1, 6}, []int64{report.ApprovedCount, report.ChangeCount})
	evidence, err := audit.GatherEvidence(export, []int64{permitted.GetEntryIndex()})
	require.NoError(t, err)
	verified, err := audit.VerifyEvidence(t.Context(), evidence, d.ID)
	require.NoError(t, err)
	assert.True(t, verified.DescribeEntry(permitted.GetEntryIndex()).Signatures[0].IsPasskey)
	assert.Contains(t, verified.BuildFiles()["passkeys"], "kiran passkey "+d.ConsoleURL+" localhost ")
}

func TestBatchApprovalRequiresOneAssertion(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	kiran := newSignedInBrowser(t, d, "kiran", wire.Approver)
	permitted := newClaimRequest(t, 3000, "4800", "Taxi to a client visit")
	d.RequireStatus("200 approved", d.RequestDecision(permitted, d.PresignApproval("asha", permitted)))
	claims := []*wire.Request{
		newClaimRequest(t, 3001, "2450.10", "Train to Pune"), newClaimRequest(t, 3002, "18900", "Conference pass"),
		newClaimRequest(t, 3000, "4850", "Taxi to a client visit"), newClaimRequest(t, 3003, "640.20", "Lunch with a supplier"),
	}
	var ids []wire.ID
	for _, request := range claims {
		ids = append(ids, d.SubmitPending(request))
	}
	kiran.openPage("/inbox")
	kiran.clickElement("#tick-all")
	kiran.waitForText("Likely duplicate", "21,990.30 INR", "1 not selected", "Approve 3 requests")
	kiran.checkLayout("inbox")

	kiran.clickElement("#select-" + ids[1].String())
	kiran.waitForText("3,090.30 INR", "2 not selected")
	kiran.clickElement("#select-" + ids[1].String())

	// A request that arrives while the page is open appears unselected, with its markup escaped.
	markup := `<img src=x onerror=alert(1)>`
	markupRequest := testserver.NewExpenseRequest(t, `"Taxi"`, `"`+markup+`\r\u001b[2K\u202e"`, `"employeeId"`, `"<b>x</b>"`)
	d.SubmitPending(markupRequest)
	kiran.waitForText(markup+`\r\u001b[2K\u202e`, "<b>x</b>", "invisible characters")
	for i := range 146 {
		claims = append(claims, newClaimRequest(t, 4000+i, "0.1", "Tea"))
		ids = append(ids, d.SubmitPending(claims[len(claims)-1]))
	}
	kiran.waitForText("148 not selected", "Approve 3 requests")
	assert.Equal(t, "0", kiran.evaluateScript(`document.querySelectorAll("main img, main table b").length`))

	// The approver selects all unflagged requests by keyboard. One request is declined before the batch is signed.
	kiran.runActions(chromedp.Focus(chromedp.CSS("#tick-all")), chromedp.KeyEvent(" "))
	kiran.waitForText("22,004.90 INR", "Approve 149 requests")
	kiran.evaluateScript(`document.querySelector("main").removeAttribute("data-live"), Object.defineProperty(document, "hidden", {value: true})`)
	d.RequireStatus("200", d.SignAndSubmit("ravi", testserver.NewDecline(claims[1], ids[1], "No")))
	getSignCount := func() float64 {
		result, err := chromedp.Call(kiran.ctx, webauthn.GetCredentials, webauthn.GetCredentialsParams{AuthenticatorID: kiran.authenticatorID})
		require.NoError(t, err)
		return float64(result.Credentials[0].SignCount)
	}
	initialSignCount := getSignCount()
	entryCount := d.CountEntries()
	kiran.runActions(chromedp.Focus(chromedp.CSS("#approve")), chromedp.KeyEvent("\r"))
	kiran.waitForText("Signed 148 requests. C-3002 was skipped")
	assert.Equal(t, []float64{1, 1}, []float64{getSignCount() - initialSignCount, float64(d.CountEntries() - entryCount)})

	var lastResponse testserver.Response
	for i, request := range claims {
		switch i {
		case 1:
			d.RequireStatus("403 approval_declined", d.RequestDecision(request))
		case 2:
			d.RequireStatus("428 approval_required", d.RequestDecision(request))
		default:
			lastResponse = d.RequireStatus("200 approved", d.RequestDecision(request))
			d.RequireStatus("409 approval_used", d.RequestDecision(request))
		}
	}
	export, err := audit.OpenExport(d.ExportLedger())
	require.NoError(t, err)
	defer export.Close()
	evidence, err := audit.GatherEvidence(export, []int64{lastResponse.GetEntryIndex()})
	require.NoError(t, err)
	verified, err := audit.VerifyEvidence(t.Context(), evidence, d.ID)
	require.NoError(t, err)
	assert.Equal(t, "C-4145", verified.DescribeEntry(lastResponse.GetEntryIndex()).Signatures[0].ResourceID)
}
