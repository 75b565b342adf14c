package server_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

// startWithTwoFounders returns a deployment in which every change requires both asha and ravi.
func startWithTwoFounders(t *testing.T) *testserver.Deployment {
	d := startDeployment(t)
	d.ApproveProposal(d.ProposeRetirement("asha", wire.KindPerson, "meera"))
	return d
}

func revokeKey(d *testserver.Deployment, signingKey, revokedKey string) testserver.Response {
	return d.SignAndSubmit(signingKey, approvals.Statement{Type: approvals.TypeKeyRevocation, RevokedKeyFingerprint: d.GetFingerprint(revokedKey)})
}

func proposeKeys(t *testing.T, d *testserver.Deployment, signingKey, name string, keys ...string) testserver.Proposal {
	return d.ProposeDocument(signingKey, wire.KindPerson, testserver.EncodeJSON(t, d.NewPerson(name, wire.BuiltInRoles, keys...)))
}

func TestP8RevocationByAStolenKeyDoesNotLockGovernance(t *testing.T) {
	d := startWithTwoFounders(t)
	d.RequireStatus("200", revokeKey(d, "asha", "asha/spare"))
	// A change that does not modify the keys does not finalize the revocation signed by the stolen key.
	updatedPerson := d.NewPerson("asha", wire.BuiltInRoles, "asha")
	updatedPerson.Description = "Harmless"
	d.ApproveProposal(d.ProposeDocument("asha", wire.KindPerson, testserver.EncodeJSON(t, updatedPerson)))
	d.Restart()

	d.RequireStatus("200", revokeKey(d, "asha/spare", "asha"))
	assert.Contains(t, d.SendRequest("GET /v1/status", d.NewLoginHeader("ravi"), "").Body.Get("warnings").String(), "is not final")
	updatedPerson.Keys = d.NewPerson("asha", nil, "asha/new").Keys
	proposal := d.ProposeDocument("asha/spare", wire.KindPerson, testserver.EncodeJSON(t, updatedPerson))
	assert.True(t, d.SendRequest("GET /v1/proposals/"+proposal.ID.String(), d.NewLoginHeader("ravi"), "").Body.Get("makerKeyRevoked").IsTrue())
	d.RequireStatus("403 not_entitled", d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeWithdrawal, ProposalID: proposal.ID}))
	d.ApproveProposal(proposal)

	for _, key := range []string{"asha", "asha/spare"} {
		d.RequireStatus("403 not_entitled", revokeKey(d, key, "asha/new"))
		d.RequireStatus("401 unauthenticated", d.SendRequest("GET /v1/session", d.NewLoginHeader(key), ""))
	}
	d.ApproveProposal(proposeKeys(t, d, "asha/new", "meera", "meera/new"))
}

func TestP8TheLastCheckerRecoversFromRevokingTheirOnlyKey(t *testing.T) {
	d := startWithTwoFounders(t)
	d.RequireStatus("200", revokeKey(d, "ravi", "ravi"))
	d.ApproveProposal(proposeKeys(t, d, "asha", "ravi", "ravi/new"))
	d.RequireStatus("200", d.SignAndSubmit("ravi/new", proposeKeys(t, d, "asha", "meera", "meera/new").NewStepUp()))
}

func TestP8RevokedKeyIsAuthorizedOnlyForKeyRecovery(t *testing.T) {
	d := startWithTwoFounders(t)
	request := newClaim(t)
	id := d.SubmitPending(request)
	otherProposal := proposeKeys(t, d, "ravi", "meera", "meera/new")
	d.RequireStatus("200", revokeKey(d, "asha", "asha/spare"))
	const revokedKeyName = "asha/spare"

	d.RequireStatus("403 approval_invalid", d.RequestDecision(request, d.PresignApproval(revokedKeyName, request)))
	extraRoleDocument := testserver.EncodeJSON(t, d.NewPerson("asha", append([]wire.Role{"cfo"}, wire.BuiltInRoles...), "asha", "asha/new"))
	for name, response := range map[string]testserver.Response{
		"approve":             d.SignAndSubmit(revokedKeyName, newApproval(request, id)),
		"freeze":              d.SignAndSubmit(revokedKeyName, approvals.Statement{Type: approvals.TypeFreeze}),
		"check another":       d.SignAndSubmit(revokedKeyName, otherProposal.NewStepUp()),
		"reject":              d.SignAndSubmit(revokedKeyName, approvals.Statement{Type: approvals.TypeRejection, ProposalID: otherProposal.ID}),
		"propose for another": proposeKeys(t, d, revokedKeyName, "ravi", "ravi/new").Response,
		"propose a role":      d.ProposeDocument(revokedKeyName, wire.KindPerson, extraRoleDocument).Response,
		"check a role":        d.SignAndSubmit(revokedKeyName, d.ProposeDocument("ravi", wire.KindPerson, extraRoleDocument).NewStepUp()),
		"retire the holder":   d.ProposeRetirement(revokedKeyName, wire.KindPerson, "asha").Response,
	} {
		assert.Equal(t, "403 not_entitled", response.FormatStatus(), name)
	}
	d.RequireStatus("409 change_refused", revokeKey(d, revokedKeyName, "ravi"))
	d.RequireStatus("403 self_check", d.SignAndSubmit("asha", proposeKeys(t, d, revokedKeyName, "asha", "asha/new").NewStepUp()))

	assert.True(t, d.SendRequest("GET /v1/session", d.NewLoginHeader(revokedKeyName), "").Body.Get("recovering").IsTrue())
	assert.NotContains(t, d.RequireStatus("200", d.SendRequest("GET /v1/proposals", d.NewLoginHeader(revokedKeyName), "")).Body.String(), "meera")
	assert.Equal(t, "0", d.SendRequest("GET /v1/status", d.NewLoginHeader(revokedKeyName), "").Body.Get("waitingRequests").String())
	for _, path := range []string{"upstreams", "pending", "pending/" + id.String(), "events", "ledger?from=0&to=1", "documents/policy", "proposals/" + otherProposal.ID.String(), "permits/1"} {
		assert.Equal(t, "403 not_entitled", d.SendRequest("GET /v1/"+path, d.NewLoginHeader(revokedKeyName), "").FormatStatus(), path)
	}
}

func TestP8RevokedKeyIsUnauthorizedWhileGovernanceIsPossible(t *testing.T) {
	d := startDeployment(t)
	d.RequireStatus("200", revokeKey(d, "asha", "asha/spare"))
	d.RequireStatus("403 not_entitled", revokeKey(d, "asha/spare", "asha"))
	d.RequireStatus("401 unauthenticated", d.SendRequest("GET /v1/session", d.NewLoginHeader("asha/spare"), ""))
	d.RequireStatus("403 not_entitled", d.SignAndSubmit("asha/spare", proposeKeys(t, d, "ravi", "asha", "asha/new").NewStepUp()))
}

func TestP3TwoRevokedKeysCannotMakeAChange(t *testing.T) {
	d := startWithTwoFounders(t)
	d.ApproveProposal(proposeKeys(t, d, "asha", "ravi", "ravi", "ravi/spare"))
	d.RequireStatus("200", revokeKey(d, "ravi/spare", "ravi"))
	d.RequireStatus("200", revokeKey(d, "asha", "asha/spare"))
	proposal := proposeKeys(t, d, "asha/spare", "asha", "asha/new")
	d.RequireStatus("200", proposal.Response)
	d.RequireStatus("403 not_entitled", d.SignAndSubmit("ravi", proposal.NewStepUp()))
}

func TestP8ProposalDoesNotFinalizeALaterRevocation(t *testing.T) {
	d := startWithTwoFounders(t)
	proposal := proposeKeys(t, d, "asha", "asha", "asha", "asha/spare", "asha/third")
	d.RequireStatus("200", revokeKey(d, "asha", "asha/spare"))
	d.ApproveProposal(proposal)
	d.RequireStatus("200", revokeKey(d, "asha/spare", "asha"))
}
