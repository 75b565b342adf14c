package server_test

import (
	"context"
	"encoding/base64"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// enrollOtherAgent enrolls the agent "other", and returns a function that sends decision requests with its token.
func enrollOtherAgent(t *testing.T, d *testserver.Deployment) func(*wire.Request, ...wire.Envelope) testserver.Response {
	token := client.NewToken()
	d.ProposeAndApprove(wire.KindAgent, testserver.EncodeJSON(t, wire.Agent{Name: "other", Actions: []string{"*"}, Tokens: []wire.Token{{Hash: wire.HashToken(token)}}}))
	return func(request *wire.Request, presentedApprovals ...wire.Envelope) testserver.Response {
		outgoingRequest := *request
		outgoingRequest.Approvals = presentedApprovals
		return d.SendRequest("POST /v1/decisions", "Bearer "+token, string(outgoingRequest.AppendJSON(nil)))
	}
}

func TestP1PendingIDAuthorizesOnlyItsOwnRequest(t *testing.T) {
	d := startDeployment(t)
	decideAsOtherAgent := enrollOtherAgent(t, d)
	d.ActivateExpensePolicy("1.1.0", `"openParameters": true`, "")
	id := d.SubmitPending(newClaim(t))
	differentRequest := newClaim(t, "Taxi", "Dinner")
	otherAgentApproval := newApproval(newClaim(t), id)
	openApproval := newApproval(newClaim(t), id)
	otherAgentApproval.Agent = "other"
	openApproval.RequestDigest = ""
	d.RequireStatus("403 approval_mismatch", d.RequestDecision(differentRequest, d.SignStatement("asha", newApproval(differentRequest, id))))
	d.RequireStatus("403 approval_mismatch", decideAsOtherAgent(newClaim(t), d.SignStatement("asha", otherAgentApproval)))
	d.RequireStatus("403 approval_mismatch", d.RequestDecision(newClaim(t), d.SignStatement("asha", openApproval)))
	// An open-parameters approval with no ResourceID must not match a request that has no resource ID.
	openApproval.Nonce = wire.ID{}
	openApproval.ResourceID = ""
	openApproval.Value = jsonvalue.Value{}
	assert.Equal(t, http.StatusForbidden, d.RequestDecision(newClaim(t, `"claimId": "C-1042", `, ""), d.SignStatement("asha", openApproval)).StatusCode)

	for _, edit := range []func(*approvals.Statement){func(s *approvals.Statement) { s.Agent = "other" }, func(s *approvals.Statement) { s.Action = "other" }} {
		decline := testserver.NewDecline(newClaim(t), id, "No")
		edit(&decline)
		d.RequireStatus("403 statement_invalid", d.SignAndSubmit("asha", decline))
	}
	assert.Equal(t, "open", d.GetPendingStatus(id))
}

func TestP1EachSignerFillsOneQuorumSlotAndAValidAssignmentIsFound(t *testing.T) {
	d := startDeployment(t)
	payment := testserver.NewPaymentRequest(t)
	treasuryApproval := newApproval(payment, wire.ID{})
	treasuryApproval.Signal = "treasuryApproved"
	sameSignerApprovals := []wire.Envelope{d.PresignApproval("asha", payment), d.SignStatement("asha", treasuryApproval)}
	d.RequireStatus("428 approval_required", d.RequestDecision(payment, sameSignerApprovals...))
	d.RequireStatus("200 approved", d.RequestDecision(payment, append(sameSignerApprovals, d.PresignApproval("ravi", payment))...))
	assert.Equal(t, `["ravi","asha"]`, d.SendGet("/v1/events?outcome=approve").Body.ResolvePointer("/items/0/signers").String())
}

func TestP2ConsumedNonceIsRevealedOnlyToAnAuthenticApproval(t *testing.T) {
	d := startDeployment(t)
	decideAsOtherAgent := enrollOtherAgent(t, d)
	consumedApproval := newApproval(newClaim(t), d.NewNonce())
	envelope := d.SignStatement("asha", consumedApproval)
	d.RequireStatus("200 approved", d.RequestDecision(newClaim(t), envelope))
	otherDeploymentApproval := consumedApproval
	declined := testserver.NewDecline(newClaim(t), consumedApproval.Nonce, "")
	otherDeploymentApproval.DeploymentID = jsonvalue.ComputeDigest(nil)
	for _, envelope := range []wire.Envelope{d.SignStatement("stranger", consumedApproval), d.SignStatement("asha", otherDeploymentApproval), d.SignStatement("asha", declined)} {
		d.RequireStatus("403 approval_invalid", d.RequestDecision(newClaim(t), envelope))
	}
	d.RequireStatus("403 approval_mismatch", decideAsOtherAgent(newClaim(t), envelope))
}

func TestP2RevocationAndDeclineAreIdempotentAndFinal(t *testing.T) {
	d := startDeployment(t)
	id := d.SubmitPending(newClaim(t))
	otherRequest := newClaim(t, "C-1042", "C-2")
	revocation := approvals.Statement{Type: approvals.TypeApprovalRevocation, Nonce: id}
	decline := testserver.NewDecline(otherRequest, d.SubmitPending(otherRequest), "No")
	for _, statement := range []approvals.Statement{revocation, decline} {
		first := d.RequireStatus("200", d.SignAndSubmit("asha", statement)).GetEntryIndex()
		assert.Equal(t, first, d.RequireStatus("200", d.SignAndSubmit("asha", statement)).GetEntryIndex())
	}
	assert.Equal(t, "0", d.SendGet("/v1/status").Body.Get("waitingRequests").String())
	d.RequireStatus("403 approval_declined", d.RequestDecision(newClaim(t)))
}

func TestP2ApprovalSharedByTwoRequestsIsConsumedByTheFirstPermit(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", `"openParameters": true, "quorum": 2`, "")
	openApproval := newApproval(newClaim(t), wire.ID{})
	otherRequest := newClaim(t, "Taxi", "Dinner")
	openApproval.RequestDigest = ""
	sharedEnvelope := d.SignStatement("asha", openApproval)
	d.RequireStatus("428 approval_required", d.RequestDecision(otherRequest, sharedEnvelope))
	d.RequireStatus("200 approved", d.RequestDecision(newClaim(t), sharedEnvelope, d.PresignApproval("ravi", newClaim(t))))
	d.RequireStatus("200", d.SignAndSubmit("ravi", testserver.NewDecline(otherRequest, d.SubmitPending(otherRequest), "No")))
	assert.Equal(t, "approve", d.RequireStatus("409 approval_used", d.RequestDecision(newClaim(t), sharedEnvelope)).Body.ResolvePointer("/original/outcome").Text())
}

func TestP2DecliningARequestConsumesItsStoredApprovals(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", `"openParameters": true, "quorum": 2`, "")
	openApproval := newApproval(newClaim(t), wire.ID{})
	declined := newClaim(t, "Taxi", "Dinner")
	openApproval.RequestDigest = ""
	first := d.SignStatement("asha", openApproval)
	second := d.SignStatement("asha", openApproval)
	d.RequireStatus("428 approval_required", d.RequestDecision(declined, first))
	d.RequireStatus("200", d.SignAndSubmit("ravi", testserver.NewDecline(declined, d.SubmitPending(declined), "No")))
	d.RequireStatus("403 approval_declined", d.RequestDecision(newClaim(t), first))
	d.RequireStatus("428 approval_required", d.RequestDecision(newClaim(t), second))
	d.RequireStatus("200", d.SignAndSubmit("ravi", newApproval(newClaim(t), d.SubmitPending(newClaim(t)))))
	d.RequireStatus("200 approved", d.RequestDecision(newClaim(t)))
}

func TestP3StatementIsBoundToOneDeploymentAndOneChange(t *testing.T) {
	d := startDeployment(t)
	d.RequireStatus("403 statement_invalid", d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeFreeze, DeploymentID: jsonvalue.ComputeDigest(nil)}))
	loginEnvelope := d.SignStatement("asha", approvals.Statement{Type: approvals.TypeLogin, DeploymentID: jsonvalue.ComputeDigest(nil)})
	d.RequireStatus("401 unauthenticated", d.SendRequest("GET /v1/status", "Parmana "+base64.StdEncoding.EncodeToString([]byte(testserver.EncodeJSON(t, loginEnvelope).String())), ""))

	document := testserver.EncodeJSON(t, d.NewPerson("dev", wire.BuiltInRoles, "dev"))
	misnamedStatement := approvals.NewChangeStatement(approvals.TypeProposal, wire.Change{Kind: wire.KindPerson, Name: "harmless", Digest: document.Digest()})
	d.RequireStatus("403 statement_invalid", d.SubmitStatement(wire.Submission{Envelope: d.SignStatement("asha", misnamedStatement), Document: document}))
	d.RequireStatus("403 statement_invalid", d.SignAndSubmit("asha", approvals.NewChangeStatement(approvals.TypeProposal, wire.Change{Kind: "nothing", Name: "a", Replaces: document.Digest()})))
	stepUp := d.ProposeDocument("asha", wire.KindPerson, document).NewStepUp()
	stepUp.ReplacedDigest = document.Digest()
	d.RequireStatus("403 statement_invalid", d.SignAndSubmit("ravi", stepUp))
	d.RequireStatus("409 change_refused", d.ProposeDocument("asha", wire.KindFreeze, d.ParseJSON(`{"name": "99"}`)).Response)
}

func TestP3InitializationRequiresTwoDistinctFounders(t *testing.T) {
	d := startDeployment(t)
	asha := d.NewPerson("asha", wire.BuiltInRoles, "asha")
	for expectedMessage, second := range map[string][]wire.Person{
		"two or more founders": nil,
		"is a duplicate":       {d.NewPerson("asha", wire.BuiltInRoles, "asha/spare")},
		"differs only in case": {d.NewPerson("Asha", wire.BuiltInRoles, "asha/spare")},
		"already belongs to":   {d.NewPerson("ravi", wire.BuiltInRoles, "asha")},
		`".."`:                 {d.NewPerson("..", wire.BuiltInRoles, "ravi")},
	} {
		_, err := admin.InitDeployment(t.Context(), admin.StorageConfig{DataDir: t.TempDir()}, append(second, asha))
		assert.ErrorContains(t, err, expectedMessage)
	}
}

// blockingStore blocks every write until the channel in unblock, if set, is closed.
type blockingStore struct {
	store.Store
	unblock *atomic.Pointer[chan struct{}]
}

func (p blockingStore) Update(ctx context.Context, write func(store.Writer) error) error {
	if unblock := p.unblock.Load(); unblock != nil {
		<-*unblock
	}
	return p.Store.Update(ctx, write)
}

func TestP3RevocationAppliesToAnAlreadyQueuedStatement(t *testing.T) {
	var unblock atomic.Pointer[chan struct{}]
	d := startDeployment(t, func(config *service.Config) { config.Store = blockingStore{Store: config.Store, unblock: &unblock} })
	proposal := d.ProposeRetirement("ravi", wire.KindPerson, "meera")
	unblock.Store(new(make(chan struct{})))
	responses := runConcurrently(3, func(i int) testserver.Response {
		time.Sleep(time.Duration(i) * 300 * time.Millisecond)
		switch i {
		case 0:
			return d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeKeyRevocation, RevokedKeyFingerprint: d.GetFingerprint("asha/spare")})
		case 1:
			return d.SignAndSubmit("asha/spare", proposal.NewStepUp())
		}
		close(*unblock.Load())
		return testserver.Response{}
	})
	d.RequireStatus("200", responses[0])
	d.RequireStatus("403 not_entitled", responses[1])
}

func TestP4ApprovalOfAFrozenRequestIsRejected(t *testing.T) {
	d := startDeployment(t)
	id := d.SubmitPending(newClaim(t))
	d.RequireStatus("404 not_found", d.SignAndSubmit("ravi", approvals.Statement{Type: approvals.TypeFreeze, Scope: wire.Scope{Person: "nobody"}}))
	d.RequireStatus("200", d.SignAndSubmit("ravi", approvals.Statement{Type: approvals.TypeFreeze}))
	d.RequireStatus("409 request_refused", d.SignAndSubmit("asha", newApproval(newClaim(t), id)))
}

func TestP4MalformedRequestIsDeniedBeforeApprovalsAreVerified(t *testing.T) {
	d := startDeployment(t)
	for code, request := range map[string]*wire.Request{
		"signal_type": newClaim(t, "4800", `"4800"`), "ambiguous_key": newClaim(t, `"memo"`, `"Amount"`), "signal_mismatch": newClaim(t, `"receiptAttached"`, `"claimAmount": 1, "receiptAttached"`),
	} {
		d.RequireStatus("403 "+code, d.RequestDecision(request, d.PresignApproval("stranger", request)))
	}
}
