package testserver

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/policies"
	"github.com/parmana/parmana/wire"
)

// EncodeJSON returns a Go value as JSON.
func EncodeJSON[T any](t *testing.T, source T) jsonvalue.Value {
	t.Helper()
	value, err := jsonvalue.Encode(source)
	require.NoError(t, err)
	return value
}

// LoadPolicy returns a shipped policy, or the worked example's expense policy, after applying edits,
// which are old and new string pairs as for strings.NewReplacer.
func LoadPolicy(t *testing.T, id string, edits ...string) jsonvalue.Value {
	t.Helper()
	data, err := policies.Files.ReadFile(id + "/1.0.0/policy.json")
	// Tests pay one claim many times, which the shipped policy's budget would deny.
	if id == "expense-reimbursement" {
		data, err = os.ReadFile(filepath.Join(GetModuleRoot(), "testdata", "worked-example", "policy.json"))
	}
	require.NoError(t, err)
	policy, err := jsonvalue.Parse([]byte(strings.NewReplacer(edits...).Replace(string(data))))
	require.NoError(t, err)
	return policy
}

// ExpenseRequestJSON is a claim that the expense policy approves once it is signed.
const ExpenseRequestJSON = `{"action": "expense:reimburse", "target": "claims/C-1042",
	"parameters": {"claimId": "C-1042", "amount": 4800, "currency": "INR", "employeeId": "E-17", "memo": "Taxi"},
	"signals": {"receiptAttached": true}}`

// NewExpenseRequest returns ExpenseRequestJSON, with edits applied as in LoadPolicy.
func NewExpenseRequest(t *testing.T, edits ...string) *wire.Request {
	t.Helper()
	request, err := wire.ParseRequest([]byte(strings.NewReplacer(edits...).Replace(ExpenseRequestJSON)))
	require.NoError(t, err)
	return request
}

// NewPaymentRequest returns a payment that needs financeApproved and treasuryApproved.
func NewPaymentRequest(t *testing.T) *wire.Request {
	t.Helper()
	return NewExpenseRequest(t, "expense:reimburse", "payment:send", "claimId", "invoiceId", "4800", "900000", "employeeId", "beneficiaryAccount", "receiptAttached", "vendorVerified")
}

// SignStatement sets defaults for the zero header fields of statement, and signs it with the named key.
func (d *Deployment) SignStatement(key string, statement approvals.Statement) wire.Envelope {
	person, _, _ := strings.Cut(key, "/")
	statement.DeploymentID = cmp.Or(statement.DeploymentID, d.ID)
	statement.Signer = cmp.Or(statement.Signer, person)
	statement.IssuedAt = cmp.Or(statement.IssuedAt, d.Now())
	statement.Nonce = cmp.Or(statement.Nonce, d.NewNonce())
	// The ledger truncates its time to milliseconds, so a more precise ExpiresAt would take effect up to 1 ms late.
	statement.ExpiresAt = cmp.Or(statement.ExpiresAt, statement.IssuedAt.Add(approvals.MaxLifetime).Truncate(time.Millisecond))
	envelope, err := approvals.SignStatement(statement, d.GetKey(key))
	require.NoError(d.t, err)
	return envelope
}

// NewNonce returns a random nonce, timestamped by the daemon's clock.
func (d *Deployment) NewNonce() wire.ID {
	randomID := wire.NewID()
	return wire.DeriveID(d.Now(), [10]byte(randomID[6:]))
}

// NewApproval returns the financeApproved approval of a claim or payment. nonce is a pending request's ID, or zero.
func NewApproval(request *wire.Request, nonce wire.ID) approvals.Statement {
	return approvals.Statement{
		Type: approvals.TypeApproval, Nonce: nonce, Agent: Agent, Action: request.Action, RequestDigest: request.Digest(), Signal: "financeApproved",
		ResourceID: cmp.Or(request.Parameters.Get("claimId"), request.Parameters.Get("invoiceId")).Text(), Value: request.Parameters.Get("amount"),
	}
}

// PresignApproval returns a pre-signed approval that the agent attaches to request.
func (d *Deployment) PresignApproval(key string, request *wire.Request) wire.Envelope {
	return d.SignStatement(key, NewApproval(request, wire.ID{}))
}

// NewDecline returns the statement that declines a pending request.
func NewDecline(request *wire.Request, id wire.ID, reason string) approvals.Statement {
	return approvals.Statement{Type: approvals.TypeDecline, Nonce: id, Agent: Agent, Action: request.Action, RequestDigest: request.Digest(), Reason: reason}
}

// Proposal is a submitted change and the daemon's response to it.
type Proposal struct {
	Response
	ID     wire.ID
	Change wire.Change
}

// ProposeDocument proposes document as the replacement for the active document of the same kind and name.
func (d *Deployment) ProposeDocument(key string, kind wire.DocumentKind, document jsonvalue.Value) Proposal {
	return d.submitProposal(key, kind, cmp.Or(document.Get("policyId"), document.Get("name"), document.Get("server"), document.Get("code")).Text(), document)
}

// ProposeRetirement proposes to retire a document.
func (d *Deployment) ProposeRetirement(key string, kind wire.DocumentKind, name string) Proposal {
	return d.submitProposal(key, kind, name, jsonvalue.Value{})
}

func (d *Deployment) submitProposal(key string, kind wire.DocumentKind, name string, document jsonvalue.Value) Proposal {
	change := wire.Change{Kind: kind, Name: name, Digest: document.Digest()}
	change.Replaces = jsonvalue.Digest(d.SendRequest("GET /v1/documents/"+string(kind)+"/"+name, d.NewLoginHeader(key), "").GetString("digest"))
	statement := approvals.NewChangeStatement(approvals.TypeProposal, change)
	statement.Nonce = d.NewNonce()
	response := d.SubmitStatement(wire.Submission{Envelope: d.SignStatement(key, statement), Document: document})
	return Proposal{Response: response, ID: statement.Nonce, Change: change}
}

// NewStepUp returns the statement that approves the proposal.
func (p Proposal) NewStepUp() approvals.Statement {
	statement := approvals.NewChangeStatement(approvals.TypeStepUp, p.Change)
	statement.ProposalID = p.ID
	return statement
}

// ApproveProposal has ravi approve a proposal, which must succeed.
func (d *Deployment) ApproveProposal(proposal Proposal) {
	d.t.Helper()
	d.RequireStatus("200", proposal.Response)
	d.RequireStatus("200", d.SignAndSubmit("ravi", proposal.NewStepUp()))
}

// ProposeAndApprove has asha propose a document, and ravi approve it.
func (d *Deployment) ProposeAndApprove(kind wire.DocumentKind, document jsonvalue.Value) {
	d.t.Helper()
	d.ApproveProposal(d.ProposeDocument("asha", kind, document))
}
