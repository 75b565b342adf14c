package wire

import (
	"net/http"

	"github.com/parmana/parmana/jsonvalue"
)

// Outcome is the result of a decision.
type Outcome string

// The outcomes. Approve is a permit based on signed approvals, and Allow is a permit issued by a guard.
const (
	Approve Outcome = "approve"
	Allow   Outcome = "allow"
	Pending Outcome = "pending"
	Reject  Outcome = "reject"
)

// Outcomes lists every Outcome that a decision can have.
var Outcomes = []Outcome{Approve, Allow, Pending, Reject}

// IsPermit reports whether o is Approve or Allow.
func (o Outcome) IsPermit() bool { return o == Approve || o == Allow }

// DecisionResponse is the response body of POST /v1/decisions.
type DecisionResponse struct {
	Outcome Outcome        `json:"outcome"`
	Code    jsonvalue.Code `json:"code"`
	Reason  string         `json:"reason"`
	Rule    string         `json:"rule,omitzero"`
	Policy  PolicyRef      `json:"policy,omitzero"`
	// Guards lists the first few guards that denied, escalated or allowed the request.
	Guards []GuardMatch `json:"guards,omitempty"`
	// Session is the state, at decision time, of the conversation that the request references.
	Session *SessionSummary `json:"session,omitzero"`
	// Entry is the decision's index in the ledger. A restore reuses indexes.
	Entry int64 `json:"entry"`
	// DecisionID, in a permit, is the idempotency key for its executor, and the jti of its token.
	DecisionID string `json:"decisionId,omitzero"`
	// Declined is set with the code approval_declined. It contains the signer's name and reason, which may be empty.
	Declined Declined `json:"declined,omitzero"`
	// ChargedPermit is set with the code budget_exceeded. It identifies a permit in the exhausted bucket whose payment may
	// not have executed.
	ChargedPermit ChargedPermit `json:"filledBy,omitzero"`
	Pending       *PendingRef   `json:"pending,omitzero"`
	// Token is the execution token for the request's audience. It is never written to the ledger.
	Token string `json:"token,omitzero"`
	// Original is set with the code approval_used. It is the permit that was already issued for the same request.
	Original *DecisionResponse `json:"original,omitzero"`
}

// ChargedPermit identifies a permit whose result is failed, unknown or not reported.
type ChargedPermit struct {
	EntryIndex int64        `json:"entry"`
	Result     ResultStatus `json:"result,omitzero"`
}

// IsPermit reports whether the action may run now.
func (r *DecisionResponse) IsPermit() bool { return r != nil && r.Outcome.IsPermit() }

// HTTPStatus returns the HTTP status code of the response. Only a permit has a 2xx status.
func (r *DecisionResponse) HTTPStatus() int {
	switch {
	case r.IsPermit():
		return http.StatusOK
	case r.Outcome == Pending:
		return http.StatusPreconditionRequired
	case r.Code == CodeApprovalUsed:
		return http.StatusConflict
	}
	return http.StatusForbidden
}

// PolicyRef names one version of a policy.
type PolicyRef struct {
	ID      string `json:"id"`
	Version string `json:"version"`
}

// PendingRef identifies a pending request and lists its missing approvals.
type PendingRef struct {
	ID           ID                    `json:"id"`
	URL          string                `json:"url,omitzero"`
	Requirements []ApprovalRequirement `json:"needs"`
}

// ApprovalRequirement describes a missing signature. Signal, ResourceID and Value are empty if the requirement
// comes from a guard or from a tool that has no policy.
type ApprovalRequirement struct {
	Signal     string          `json:"signal"`
	ResourceID string          `json:"resourceId"`
	Value      jsonvalue.Value `json:"value,omitzero"`
	// SignerCount is the number of additional signers required, if the signal has a quorum.
	SignerCount int `json:"people,omitzero"`
	// Guard is the code of the guard that requires the signature, and Role is the role that the signer must have.
	Guard string `json:"guard,omitzero"`
	Role  Role   `json:"role,omitzero"`
}
