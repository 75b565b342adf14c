package wire

import (
	"slices"
	"time"

	"github.com/parmana/parmana/jsonvalue"
)

// DocumentKind is a kind of configuration document.
type DocumentKind string

// The kinds of document.
const (
	KindPerson   DocumentKind = "person"
	KindAgent    DocumentKind = "agent"
	KindPolicy   DocumentKind = "policy"
	KindFreeze   DocumentKind = "freeze"
	KindWebhook  DocumentKind = "webhook"
	KindSource   DocumentKind = "source"
	KindTool     DocumentKind = "tool"
	KindGuard    DocumentKind = "guard"
	KindPlaybook DocumentKind = "playbook"
	// KindVoid is proposed and checked like the others, but is applied once and never becomes active.
	KindVoid DocumentKind = "void"
)

// Role is a permission or a label assigned to a person.
type Role string

// The built-in roles, which grant permissions. Any other role name is only a label.
const (
	Maker    Role = "maker"
	Checker  Role = "checker"
	Approver Role = "approver"
	Auditor  Role = "auditor"
)

// BuiltInRoles lists the roles that are assigned to founders.
var BuiltInRoles = []Role{Maker, Checker, Approver, Auditor}

// Person is the document that enrolls a person.
type Person struct {
	Name        string   `json:"name"`
	Description string   `json:"description,omitzero"`
	Roles       []Role   `json:"roles"`
	Keys        []string `json:"keys"` // OpenSSH public keys and passkeys, a line each
	// Aliases lists other identifiers of the person that may appear in requests, such as an employee id.
	Aliases []string `json:"aliases,omitempty"`
	// RoleExpiry maps a role to its expiry time. Roles that are not in the map do not expire.
	RoleExpiry map[Role]time.Time `json:"until,omitempty"`
}

// FilterExpiredRoles returns p without the roles that have expired at now. It does not modify p.
func (p *Person) FilterExpiredRoles(now time.Time) *Person {
	if len(p.RoleExpiry) == 0 {
		return p
	}
	filteredPerson := *p
	filteredPerson.Roles = slices.DeleteFunc(slices.Clone(p.Roles), func(role Role) bool {
		expiresAt, hasExpiry := p.RoleExpiry[role]
		return hasExpiry && !now.Before(expiresAt)
	})
	return &filteredPerson
}

// Agent is the document that enrolls an agent.
type Agent struct {
	Name              string    `json:"name"`
	Description       string    `json:"description,omitzero"`
	Actions           []string  `json:"actions"` // names, or patterns with *
	RequestsPerSecond int       `json:"rate,omitzero"`
	ExpiresAt         time.Time `json:"expiresAt,omitzero"`
	// RequiresSession denies requests that have no session id.
	RequiresSession bool    `json:"requireSession,omitzero"`
	Tokens          []Token `json:"tokens"`
}

// DefaultRate is the rate limit, in requests per second, of an agent whose document omits rate.
const DefaultRate = 1000

// Token is an enrolled bearer token. Only its hash is stored.
type Token struct {
	Hash      jsonvalue.Digest `json:"hash"`
	ExpiresAt time.Time        `json:"expiresAt,omitzero"`
}

// HashToken returns the hash by which a token is enrolled. Tokens are random, so it needs no salt.
func HashToken(token string) jsonvalue.Digest { return jsonvalue.ComputeDigest([]byte(token)) }

// Change is what a maker and a checker both sign. Digest is empty for a retirement, and Replaces
// for a new document.
type Change struct {
	Kind     DocumentKind     `json:"kind"`
	Name     string           `json:"name"`
	Digest   jsonvalue.Digest `json:"digest,omitzero"`
	Replaces jsonvalue.Digest `json:"replaces,omitzero"`
}

// GetVerb returns the imperative verb that describes the change, such as "Add" or "Retire".
func (c Change) GetVerb() string {
	switch {
	case c.Kind == KindVoid:
		return "Void"
	case c.Digest == "" && c.Kind == KindFreeze:
		return "Lift"
	case c.Digest == "":
		return "Retire"
	case c.Replaces == "":
		return "Add"
	}
	return "Change"
}

// FormatObject returns the words between the result of GetVerb and Name, such as "the policy".
func (c Change) FormatObject() string {
	if c.Kind == KindVoid {
		return "the permit at entry"
	}
	return "the " + string(c.Kind)
}

// FormatTitle returns the change as an imperative phrase, such as "Add the policy refunds".
func (c Change) FormatTitle() string { return c.GetVerb() + " " + c.FormatObject() + " " + c.Name }

// DocumentRecord is an active document with its provenance. Checker is empty if one signer activated the document.
// Maker is also empty if the genesis entry or a restore did.
type DocumentRecord struct {
	Kind       DocumentKind     `json:"kind"`
	Name       string           `json:"name"`
	Digest     jsonvalue.Digest `json:"digest"`
	EntryIndex int64            `json:"entry"`
	Since      time.Time        `json:"since"`
	Maker      string           `json:"maker,omitzero"`
	Checker    string           `json:"checker,omitzero"`
	// PreviousDigests lists the digests that a person's document had before each self-revocation of a key.
	PreviousDigests []jsonvalue.Digest `json:"formerly,omitempty"`
	Document        jsonvalue.Value    `json:"document,omitzero"`
}

// ProposalStatus is the lifecycle state of a proposal.
type ProposalStatus string

// The statuses of a proposal.
const (
	ProposalOpen      ProposalStatus = "open"
	ProposalApproved  ProposalStatus = "approved"
	ProposalRejected  ProposalStatus = "rejected"
	ProposalWithdrawn ProposalStatus = "withdrawn"
	ProposalExpired   ProposalStatus = "expired"
)

// Proposal is a change that a maker has signed.
type Proposal struct {
	ID     ID             `json:"id"`
	Status ProposalStatus `json:"status"`
	Change
	Maker    string `json:"maker"`
	MakerKey string `json:"makerKey"`
	// IsMakerKeyRevoked is true for an open proposal that was signed with a revoked key that retains recovery
	// permissions. That key may be compromised, so the checker must confirm each new fingerprint with its owner.
	IsMakerKeyRevoked bool      `json:"makerKeyRevoked,omitzero"`
	Reason            string    `json:"reason,omitzero"`
	EntryIndex        int64     `json:"entry"`
	CreatedAt         time.Time `json:"createdAt"`
	ExpiresAt         time.Time `json:"expiresAt"`
	ClosedBy          string    `json:"closedBy,omitzero"`
	CloseReason       string    `json:"closedFor,omitzero"` // the reason given for closing it
	// BlockedReason explains why an open proposal cannot currently be approved.
	BlockedReason string `json:"obstacle,omitzero"`
	// Document and ReplacedDocument are the documents whose digests are Digest and Replaces. List responses omit them.
	Document         jsonvalue.Value `json:"document,omitzero"`
	ReplacedDocument jsonvalue.Value `json:"replaced,omitzero"`
}

// Submission is the request body of POST /v1/statements. Document is set only for a proposal.
type Submission struct {
	Envelope
	Document jsonvalue.Value `json:"document,omitzero"`
}

// Receipt contains the index of the entry that recorded a statement or a result.
type Receipt struct {
	EntryIndex int64 `json:"entry"`
	// Status is the pending request's status after an approval or a decline.
	Status RequestStatus `json:"status,omitzero"`
	// Items contains the result of each approval in a batch. It is set only when the batch is first recorded.
	Items []ItemReceipt `json:"items,omitempty"`
}

// ItemReceipt contains the status of one pending request in a batch, or the reason that its approval was skipped.
type ItemReceipt struct {
	ID     ID            `json:"id"`
	Status RequestStatus `json:"status,omitzero"`
	Denial *Denial       `json:"refusal,omitzero"`
}

// Deployment identifies a ledger by the digest of its first entry.
type Deployment struct {
	ID jsonvalue.Digest `json:"id"`
}

// CallerInfo describes the authenticated person, and contains the data required to verify the deployment's
// identity.
type CallerInfo struct {
	Name    string   `json:"name"`
	Roles   []Role   `json:"roles"`
	Aliases []string `json:"aliases,omitempty"`
	// IsRecovering is true if the login was signed with a revoked key that retains recovery permissions. Such a login
	// can read only person documents and the proposals about the key's owner.
	IsRecovering bool `json:"recovering,omitzero"`
	// Genesis is the exact text of the ledger's first entry.
	Genesis string `json:"genesis"`
	// Checkpoint is the latest checkpoint, in signed note format.
	Checkpoint string `json:"checkpoint"`
}

// Status is an overview of a deployment.
type Status struct {
	Deployment    jsonvalue.Digest `json:"deployment"`
	EntryCount    int64            `json:"entries"`
	People        []Person         `json:"people"`
	AgentCount    int              `json:"agents"`
	PolicyCount   int              `json:"policies"`
	OpenProposals int              `json:"openProposals"`
	// PendingRequestCount counts the pending requests that are neither consumed nor expired.
	PendingRequestCount int      `json:"waitingRequests"`
	Freezes             []Freeze `json:"freezes"`
	Warnings            []string `json:"warnings"`
}
