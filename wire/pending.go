package wire

import (
	"cmp"
	"strings"
	"time"
	"unicode"

	"github.com/parmana/parmana/jsonvalue"
)

// RequestStatus is the lifecycle state of a pending request.
type RequestStatus string

// The statuses of a pending request.
const (
	StatusOpen     RequestStatus = "open"
	StatusSigned   RequestStatus = "signed"
	StatusDeclined RequestStatus = "declined"
	StatusExpired  RequestStatus = "expired"
	StatusUsed     RequestStatus = "used"
)

// ApprovalView is a request as presented to an approver, evaluated against the active documents.
type ApprovalView struct {
	Agent   string    `json:"agent"`
	Request Request   `json:"request"`
	Policy  PolicyRef `json:"policy,omitzero"`
	// Effect is the tool's effect, if a catalog lists the action. Guards lists the guards that escalated the request.
	Effect ToolEffect   `json:"effect,omitzero"`
	Guards []GuardMatch `json:"guards,omitempty"`
	// Session is the current state of the conversation that the request references.
	Session *SessionSummary `json:"session,omitzero"`
	// Requirements lists the missing signatures.
	Requirements []ApprovalRequirement `json:"needs"`
	// Specs lists the specification of each approval signal that applies to the request.
	Specs []ApprovalSpec `json:"terms"`
	// Signatures lists the signatures that are currently valid.
	Signatures []Signature `json:"signatures"`
	// UnverifiedSignals lists the signals that the agent asserts and that no source verifies.
	UnverifiedSignals []UnverifiedSignal `json:"agentsWord"`
	// SourcedSignals lists the latest source values, and Budgets the remaining budgets. Responses to agents omit both.
	SourcedSignals []SourcedSignal `json:"sourced,omitempty"`
	Budgets        []BudgetUsage   `json:"budgets,omitempty"`
	// Denial is set if the request would be denied regardless of signatures.
	Denial *Denial `json:"refusal,omitzero"`
	// Duplicates lists other requests for the same resource, newest first. Responses to agents omit it.
	Duplicates []Duplicate `json:"duplicates,omitempty"`
	// UnexaminedCount counts the older requests for the resource that were not examined.
	UnexaminedCount int `json:"moreDuplicates,omitzero"`
}

// PendingRequest is a request that requires or required approval.
type PendingRequest struct {
	ID         ID            `json:"id"`
	URL        string        `json:"url"`
	Status     RequestStatus `json:"status"`
	EntryIndex int64         `json:"entry"`
	CreatedAt  time.Time     `json:"createdAt"`
	ExpiresAt  time.Time     `json:"expiresAt"`
	Declined   *Declined     `json:"declined,omitzero"`
	// Resources and OpeningPolicy record the resources and the policy with which a closed request was opened.
	// ApprovalView uses the active policy.
	Resources     []ResourceRef `json:"subjects,omitempty"`
	OpeningPolicy PolicyRef     `json:"askedUnder,omitzero"`
	ApprovalView
}

// ApprovalSpec is the declaration of an approval signal in a policy. ResourceID, Value and Currency are paths into
// the request, so a client signs the same values that it displays. For a guard, or for a tool that has no policy,
// only ValidFor is set.
type ApprovalSpec struct {
	Signal     string   `json:"signal"`
	ResourceID string   `json:"resourceId"`
	Value      string   `json:"value,omitzero"`
	Currency   string   `json:"currency,omitzero"`
	ValidFor   Duration `json:"validFor"`

	Role                 Role   `json:"role,omitzero"`
	Quorum               int    `json:"quorum,omitzero"`
	NotBy                string `json:"notBy,omitzero"`
	Link                 string `json:"link,omitzero"`
	RequiresPasskey      bool   `json:"passkey,omitzero"`
	AllowsOpenParameters bool   `json:"openParameters,omitzero"`
}

// GetSpec returns the specification of signal, or the zero value if signal does not apply to the request.
func (r *ApprovalView) GetSpec(signal string) ApprovalSpec {
	for _, spec := range r.Specs {
		if spec.Signal == signal {
			return spec
		}
	}
	return ApprovalSpec{}
}

// BudgetUsage is the remaining capacity of one budget bucket, and the amount that a request would be charged.
type BudgetUsage struct {
	ID     string `json:"id"`
	Bucket string `json:"pool,omitzero"`
	Window Window `json:"window,omitzero"`
	// IsRequestCount is true if MaxAmount, RemainingAmount and Charge are request counts instead of amounts.
	IsRequestCount  bool            `json:"counts,omitzero"`
	MaxAmount       jsonvalue.Value `json:"max"`
	RemainingAmount jsonvalue.Value `json:"left"`
	Charge          jsonvalue.Value `json:"charge"`
}

// Signature identifies the signer and the nonce of an approval for Signal.
type Signature struct {
	Signer string `json:"signer"`
	Signal string `json:"signal"`
	Nonce  ID     `json:"nonce"`
}

// UnverifiedSignal is a signal that the agent asserts, with the policy's reason for trusting it.
type UnverifiedSignal struct {
	Fact   string `json:"fact"`
	Reason string `json:"reason"`
}

// Declined contains the name of the approver who declined a request, and the reason.
type Declined struct {
	By     string `json:"by"`
	Reason string `json:"reason"`
}

// ResourceRef identifies a resource that a request references, with the amount if the policy declares one.
type ResourceRef struct {
	ResourceID string          `json:"resourceId"`
	Value      jsonvalue.Value `json:"value,omitzero"`
	Currency   string          `json:"currency,omitzero"`
}

// GetTotalLabel returns the label of the total that includes the amount. Negative amounts are summed separately,
// so that they cannot offset a large positive amount.
func (resource ResourceRef) GetTotalLabel() string {
	label := cmp.Or(resource.Currency, "(no currency stated)")
	// Currency is untrusted, so it is quoted unless it contains only letters, digits and currency symbols.
	if strings.ContainsFunc(resource.Currency, func(r rune) bool { return !unicode.In(r, unicode.Letter, unicode.Digit, unicode.Sc) }) {
		label = jsonvalue.String(resource.Currency).String()
	}
	if resource.Value.Number().Compare(jsonvalue.Number{}) < 0 {
		label += " in negative amounts"
	}
	return label
}

// Duplicate is another request for the same resource. Its Status is StatusUsed if it received a permit.
type Duplicate struct {
	ID         ID            `json:"id,omitzero"`
	EntryIndex int64         `json:"entry"`
	Time       time.Time     `json:"time"`
	Status     RequestStatus `json:"status"`
	Agent      string        `json:"agent"`
	Action     string        `json:"action"`
	ResourceRef
	// URL is the request's page, if it has an ID.
	URL string `json:"url,omitzero"`
	// Signers lists the people with a valid signature on a request whose Status is StatusOpen or StatusSigned.
	Signers []string `json:"signers,omitempty"`
	// IsInterrupted is true if a restore closed the request. The request may have been permitted in the lost entries.
	IsInterrupted bool `json:"interrupted,omitzero"`
	// IsVoided marks a request whose permit was voided.
	IsVoided bool `json:"voided,omitzero"`
}

// Preview is the request body of POST /v1/previews, which evaluates Request for Agent without recording it.
type Preview struct {
	Agent   string  `json:"agent"`
	Request Request `json:"request"`
}

// InboxFilter is the filter of GET /v1/pending. The zero value matches every open request.
type InboxFilter struct {
	// Status is open, signed, or empty for open.
	Status RequestStatus
	// Agent and Action may contain the wildcard *.
	Agent, Action        string
	Resource, Signal     string
	MinAmount, MaxAmount *jsonvalue.Number
}

// Page is one page of a list. If Next is set, pass it as the query parameter "after" to get the next page.
type Page[T any] struct {
	Items      []T    `json:"items"`
	NextCursor string `json:"next,omitzero"`
}

// HasAmount reports whether the value is a number.
func (resource ResourceRef) HasAmount() bool { return resource.Value.Kind() == jsonvalue.KindNumber }
