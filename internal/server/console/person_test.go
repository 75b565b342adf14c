package console_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

func TestAliasesTypedAsAListEachBlockSelfApproval(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	d.ActivateExpensePolicy("1.1.0", `"notBy": "parameters.employeeId"`, "")
	maker := newSignedInBrowser(t, d, "nisha", wire.Maker)
	checker := newSignedInBrowser(t, d, "kiran", wire.Checker)
	reviewAliases := func(aliases string) {
		maker.openPage("/propose?name=asha")
		maker.typeText("[name=alias]", aliases)
		maker.clickElement("#review-person")
	}
	reviewAliases("E-1, asha@corp.test")
	maker.clickElement("#propose")
	maker.waitForText("Proposed.")
	checker.openPage(maker.evaluateScript("location.pathname"))
	checker.clickElement("#approve")
	checker.waitForText("is active")
	require.JSONEq(t, `["E-1", "asha@corp.test"]`, d.SendGet("/v1/documents/person/asha").Body.Get("document").Get("aliases").String())
	ownClaim := testserver.NewExpenseRequest(t, "E-17", "E-1")
	assert.Contains(t, d.SignAndSubmit("asha", testserver.NewApproval(ownClaim, d.SubmitPending(ownClaim))).GetString("detail"), "self-approval is not allowed")

	reviewAliases(" E-2 ;\n\"Rao, Asha\"\n")
	maker.waitForText(`asha gains 2 aliases: E-2, "Rao, Asha".`)
	reviewAliases("E-2 rao@corp.test")
	maker.waitForText("could be one name or several")
}

func TestKeyAdditionRequiresMakerAndCheckerConfirmation(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, d.NewPerson("lata", []wire.Role{wire.Approver, "cfo"}, "lata")))
	maker := newSignedInBrowser(t, d, "nisha", wire.Maker)
	checker := newSignedInBrowser(t, d, "kiran", wire.Checker)
	newUser := newBrowser(t, d.ConsoleURL)
	for _, name := range []string{"lata", "LATA"} {
		newUser.createPasskey(name)
		fingerprint := newUser.evaluateScript("document.getElementById('fingerprint').textContent")
		confirmAndSign := func(signer *browser, button string) {
			signer.waitForText("Add a key to the existing person lata: passkey " + fingerprint + " for " + d.ConsoleURL + " gains the roles approver, cfo.")
			signer.checkLayout("key-addition-" + button)
			assert.Equal(t, "false", signer.evaluateScript("document.getElementById('add-key').form.checkValidity()"))
			entryCount := d.CountEntries()
			signer.evaluateScript("document.getElementById('add-key').required = false")
			signer.clickElement("#" + button)
			signer.waitForText("lata is already enrolled, and the new key would gain the roles approver, cfo")
			assert.Equal(t, entryCount, d.CountEntries())
			signer.clickElement("#add-key")
			signer.clickElement("#" + button)
		}
		maker.openPage(strings.TrimPrefix(newUser.evaluateScript("document.getElementById('link').value"), d.ConsoleURL))
		maker.clickElement("#review-person")
		confirmAndSign(maker, "propose")
		maker.waitForText("Proposed.")
		checker.openPage(maker.evaluateScript("location.pathname"))
		confirmAndSign(checker, "approve")
		checker.waitForText("The change to the person lata is active")
	}
	assert.Len(t, d.SendGet("/v1/documents/person/lata").Body.Get("document").Get("keys").Items(), 3)
}

func TestUnconfirmedKeyAdditionIsRejected(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	kiran := newHTTPClient(t, d, "kiran", wire.Maker, wire.Checker).signIn()
	keyReplacementDocument := testserver.EncodeJSON(t, d.NewPerson("meera", []wire.Role{wire.Approver}, "meera/other"))
	proposal := d.ProposeDocument("asha", wire.KindPerson, keyReplacementDocument)
	for path, form := range map[string]url.Values{
		"/sign/propose": {"kind": {"person"}, "name": {"meera"}, "replaces": {string(proposal.Change.Replaces)}, "document": {keyReplacementDocument.String()}},
		"/sign/step-up": {"id": {proposal.ID.String()}},
	} {
		assert.Equal(t, http.StatusConflict, kiran.getStatusCode(path, form), path)
		form.Set("addKeyTo", "ravi")
		assert.Equal(t, http.StatusConflict, kiran.getStatusCode(path, form), path)
		form.Set("addKeyTo", "meera")
		assert.Equal(t, http.StatusOK, kiran.getStatusCode(path, form), path)
	}
	assert.Equal(t, http.StatusOK, kiran.getStatusCode("/sign/reject", url.Values{"id": {proposal.ID.String()}, "reason": {"Not her key"}}))
}
