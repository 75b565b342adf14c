package server_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func loadExpensePolicyVersion(t *testing.T, version string) jsonvalue.Value {
	t.Helper()
	return testserver.LoadPolicy(t, "expense-reimbursement", `"policyVersion": "1.0.0"`, `"policyVersion": "`+version+`"`)
}

func TestClosedOrStaleProposalCannotBeApproved(t *testing.T) {
	d := startDeployment(t)
	proposeVersion := func(key, version string) testserver.Proposal {
		return d.ProposeDocument(key, wire.KindPolicy, loadExpensePolicyVersion(t, version))
	}
	rejectedProposal := proposeVersion("asha", "2.0.0")
	withdrawnProposal := proposeVersion("asha", "3.0.0")
	supersededProposal := proposeVersion("asha", "4.0.0")
	approvedProposal := proposeVersion("asha", "5.0.0")
	d.RequireStatus("200", d.SignAndSubmit("meera", approvals.Statement{Type: approvals.TypeRejection, ProposalID: rejectedProposal.ID}))
	d.RequireStatus("403 not_entitled", d.SignAndSubmit("ravi", approvals.Statement{Type: approvals.TypeWithdrawal, ProposalID: withdrawnProposal.ID}))
	d.RequireStatus("200", d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeWithdrawal, ProposalID: withdrawnProposal.ID}))
	d.ApproveProposal(approvedProposal)
	revokedKeyProposal := proposeVersion("asha/spare", "6.0.0")
	expiredProposal := proposeVersion("asha", "7.0.0")
	d.RequireStatus("200", d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeKeyRevocation, RevokedKeyFingerprint: d.GetFingerprint("asha/spare")}))

	entryCount := d.CountEntries()
	for _, closedProposal := range []testserver.Proposal{rejectedProposal, withdrawnProposal, approvedProposal} {
		d.RequireStatus("409 proposal_closed", d.SignAndSubmit("meera", closedProposal.NewStepUp()))
	}
	d.RequireStatus("409 proposal_stale", d.SignAndSubmit("meera", supersededProposal.NewStepUp()))
	d.RequireStatus("409 proposal_stale", d.SignAndSubmit("meera", revokedKeyProposal.NewStepUp()))
	d.AdvanceClock(14 * wire.Day)
	d.RequireStatus("409 proposal_closed", d.SignAndSubmit("meera", expiredProposal.NewStepUp()))
	assert.Equal(t, entryCount, d.CountEntries())
	assert.EqualValues(t, approvedProposal.Change.Digest, d.SendGet("/v1/documents/policy/expense-reimbursement").GetString("digest"))
}

func TestInvalidProposalsAreRejected(t *testing.T) {
	d := startDeployment(t)
	newPersonDocument := func(name string, keys ...string) jsonvalue.Value {
		return testserver.EncodeJSON(t, d.NewPerson(name, wire.BuiltInRoles, keys...))
	}
	d.ProposeAndApprove(wire.KindPerson, newPersonDocument("asha", "asha"))
	d.Restart()
	for expectedMessage, proposal := range map[string]testserver.Proposal{
		"cannot be enrolled again": d.ProposeDocument("asha", wire.KindPerson, newPersonDocument("asha", "asha", "asha/spare")),
		"already belongs to asha":  d.ProposeDocument("asha", wire.KindPerson, newPersonDocument("duplicate", "asha")),
		"differs only in case":     d.ProposeDocument("asha", wire.KindPerson, newPersonDocument("Ravi", "ravi/other")),
		"changes nothing":          d.ProposeDocument("asha", wire.KindPolicy, loadExpensePolicyVersion(t, "1.0.0")),
		"a version is immutable":   d.ProposeDocument("asha", wire.KindPolicy, testserver.LoadPolicy(t, "expense-reimbursement", "25000", "26000")),
		"can have only one":        d.ProposeDocument("asha", wire.KindPolicy, testserver.LoadPolicy(t, "expense-reimbursement", "expense-reimbursement", "conflicting")),
	} {
		assert.Contains(t, d.RequireStatus("409 change_refused", proposal.Response).GetString("detail"), expectedMessage)
	}
	invalidProposal := d.ProposeDocument("asha", wire.KindPolicy, testserver.LoadPolicy(t, "expense-reimbursement", `"is_true"`, `"exists"`))
	assert.Equal(t, "approve_needs_person", d.RequireStatus("422 document_invalid", invalidProposal.Response).Body.Get("faults").Items()[0].Get("code").Text())
}

func TestGovernanceCannotBeLockedOutOrVetoed(t *testing.T) {
	d := startDeployment(t)
	assert.Empty(t, d.SendGet("/v1/status").Body.Get("warnings").Items())
	firstProposal := d.ProposeRetirement("asha", wire.KindPerson, "meera")
	secondProposal := d.ProposeRetirement("asha", wire.KindPerson, "ravi")
	d.RequireStatus("403 self_check", d.SignAndSubmit("meera", approvals.Statement{Type: approvals.TypeRejection, ProposalID: firstProposal.ID}))
	d.ApproveProposal(firstProposal)
	d.RequireStatus("409 change_refused", d.SignAndSubmit("ravi", secondProposal.NewStepUp()))
	d.RequireStatus("401 unauthenticated", d.SendRequest("GET /v1/status", d.NewLoginHeader("meera"), ""))
	assert.Contains(t, d.SendGet("/v1/status").Body.Get("warnings").String(), "If ravi loses their only key")
}

func TestStatementSubmissionIsIdempotent(t *testing.T) {
	d := startDeployment(t)
	statement := d.ProposeRetirement("asha", wire.KindPerson, "meera").NewStepUp()
	statement.Nonce = d.NewNonce()
	submission := wire.Submission{Envelope: d.SignStatement("ravi", statement)}
	responses := runConcurrently(8, func(int) testserver.Response { return d.SubmitStatement(submission) })
	for _, response := range responses {
		assert.EqualValues(t, d.CountEntries()-1, d.RequireStatus("200", response).GetEntryIndex())
	}
	d.RequireStatus("409 statement_used", d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeKeyRevocation, Nonce: statement.Nonce, RevokedKeyFingerprint: d.GetFingerprint("asha")}))
	d.RequireStatus("403 statement_invalid", d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeLogin}))
}

func TestTokensRotateAndAgentsExpire(t *testing.T) {
	d := startDeployment(t)
	getStatuses := func() [2]int {
		return [2]int{d.RequestDecision(newClaim(t)).StatusCode, d.SendRequest("POST /v1/decisions", "Bearer next", testserver.ExpenseRequestJSON).StatusCode}
	}
	agent := d.NewAgentDocument()
	agent.ExpiresAt = d.Now().Add(2 * time.Hour)
	agent.Tokens[0].ExpiresAt = d.Now().Add(time.Hour)
	agent.Tokens = append(agent.Tokens, wire.Token{Hash: wire.HashToken("next")})
	rotation := d.ProposeDocument("asha", wire.KindAgent, testserver.EncodeJSON(t, agent))
	loginHeader := d.NewLoginHeader("asha")
	assert.Equal(t, [2]int{428, 401}, getStatuses())
	d.ApproveProposal(rotation)
	assert.Equal(t, [2]int{428, 428}, getStatuses())
	d.AdvanceClock(time.Hour)
	assert.Equal(t, [2]int{401, 428}, getStatuses())
	d.AdvanceClock(time.Hour)
	assert.Equal(t, [2]int{401, 401}, getStatuses())
	d.RequireStatus("401 unauthenticated", d.SendRequest("GET /v1/status", loginHeader, ""))
}

func TestRetirementAppliesToAnAlreadyQueuedRequest(t *testing.T) {
	testStore := new(hookedStore)
	d := startDeployment(t, testStore.wrapStore)
	request := newClaim(t)
	envelope := d.PresignApproval("meera", request)
	for _, c := range []struct {
		retirement     testserver.Proposal
		expectedStatus string
	}{
		{d.ProposeRetirement("asha", wire.KindPerson, "meera"), "403 approval_invalid"},
		{d.ProposeRetirement("asha", wire.KindAgent, testserver.Agent), "401 unauthenticated"},
	} {
		responses := make(chan testserver.Response)
		testStore.setHook(func() error {
			testStore.hook.Store(nil)
			go func() { responses <- d.RequestDecision(request, envelope) }()
			time.Sleep(200 * time.Millisecond)
			return nil
		})
		d.ApproveProposal(c.retirement)
		d.RequireStatus(c.expectedStatus, <-responses)
	}
}

func TestRevokingOwnKeyDoesNotInvalidateAProposal(t *testing.T) {
	d := startDeployment(t)
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, d.NewPerson("meera", wire.BuiltInRoles, "meera", "meera/2", "meera/3")))
	demotion := d.ProposeDocument("asha", wire.KindPerson, testserver.EncodeJSON(t, d.NewPerson("meera", []wire.Role{wire.Auditor}, "meera", "meera/2", "meera/3")))
	d.RequireStatus("200", d.SignAndSubmit("meera", approvals.Statement{Type: approvals.TypeKeyRevocation, RevokedKeyFingerprint: d.GetFingerprint("meera/2")}))
	d.Restart()
	d.ApproveProposal(demotion)
	d.RequireStatus("403 approval_invalid", d.RequestDecision(newClaim(t), d.PresignApproval("meera", newClaim(t))))
	d.RequireStatus("401 unauthenticated", d.SendRequest("GET /v1/status", d.NewLoginHeader("meera/2"), ""))

	retirement := d.ProposeRetirement("asha", wire.KindPerson, "meera")
	d.RequireStatus("200", d.SignAndSubmit("meera", approvals.Statement{Type: approvals.TypeKeyRevocation, RevokedKeyFingerprint: d.GetFingerprint("meera/3")}))
	d.ApproveProposal(retirement)
}

func TestReenrolledAgentInheritsNoPendingRequests(t *testing.T) {
	d := startDeployment(t)
	id := d.SubmitPending(newClaim(t))
	d.RequireStatus("200", d.SignAndSubmit("asha", newApproval(newClaim(t), id)))
	d.ApproveProposal(d.ProposeRetirement("asha", wire.KindAgent, testserver.Agent))
	d.Token = "new"
	d.ProposeAndApprove(wire.KindAgent, testserver.EncodeJSON(t, d.NewAgentDocument()))
	assert.NotEqual(t, id, d.SubmitPending(newClaim(t)))
}
