package wire

import (
	"time"

	"github.com/parmana/parmana/jsonvalue"
)

// Event types for entries that are not statements. A statement's event has the statement's type.
const (
	EventGenesis        = "genesis"
	EventRestore        = "restore"
	EventRotation       = "rotation"
	EventUpgrade        = "upgrade"
	EventClockReset     = "clock-reset"
	EventKeyReplacement = "key-replacement"
	EventDecision       = "decision"
	EventResult         = "result"
	EventTurn           = "turn"
	EventReview         = "review"
	// EventGovernance, in a filter, selects every event that is not about one request.
	EventGovernance = "governance"
)

// EventTypes lists the valid values of EventFilter.Type.
var EventTypes = []string{
	EventDecision, EventResult, EventTurn, EventReview, "approval", "batch", "decline", "take-back", EventGovernance,
	"proposal", "step-up", "rejection", "withdrawal", "revocation", "freeze", EventRestore, EventClockReset, EventRotation, EventKeyReplacement, EventUpgrade, EventGenesis,
}

// Event is the flattened summary of one ledger entry.
type Event struct {
	Entry   int64          `json:"entry"`
	Time    time.Time      `json:"time"`
	Type    string         `json:"type"`
	Outcome Outcome        `json:"outcome,omitzero"`
	Code    jsonvalue.Code `json:"code,omitzero"`
	Agent   string         `json:"agent,omitzero"`
	Action  string         `json:"action,omitzero"`
	// Subjects lists the referenced resources. The resource that has an amount comes first.
	Subjects []ResourceRef `json:"subjects,omitempty"`
	// Signers lists the signers of the statement, or of the approvals that a permit depends on.
	Signers    []string        `json:"signers,omitempty"`
	Policy     PolicyRef       `json:"policy,omitzero"`
	Rule       string          `json:"rule,omitzero"`
	Parameters jsonvalue.Value `json:"parameters,omitzero"`
	// Guards lists the enforced guards that affected a decision, and MonitoredGuards the matching guards in monitor mode.
	Guards          []GuardMatch `json:"guards,omitempty"`
	MonitoredGuards []GuardMatch `json:"monitored,omitempty"`
	// Session is the state, at decision time, of the conversation that the request references.
	Session *SessionSummary `json:"session,omitzero"`
	// Decision is the entry index of the permit that Result belongs to.
	Decision int64  `json:"decision,omitzero"`
	Result   Result `json:"result,omitzero"`
	// VoidEntryIndex is the entry index of the void, if the result done was reported after the permit was voided.
	VoidEntryIndex int64 `json:"afterVoid,omitzero"`
	// DecisionID is set for a permit.
	DecisionID string `json:"decisionId,omitzero"`
	// Sources lists the source responses that a decision used.
	Sources []SourceResponse `json:"sources,omitempty"`
	// Proposal is the id of the proposal that the statement opens or closes, and Change is the proposed change.
	Proposal ID     `json:"proposal,omitzero"`
	Change   Change `json:"change,omitzero"`
	// Detail describes a governance event.
	Detail string `json:"detail,omitzero"`
	Reason string `json:"reason,omitzero"`
}

// Subject returns the first element of Subjects. It returns the zero value if Subjects is empty or e is a batch.
func (e *Event) Subject() ResourceRef {
	if len(e.Subjects) == 0 || e.Type == "batch" {
		return ResourceRef{}
	}
	return e.Subjects[0]
}

// EventFilter is the filter of a ledger search. The zero value matches every event.
type EventFilter struct {
	// Since is inclusive, and Until is exclusive.
	Since, Until time.Time
	// Agent, Action and Resource may contain the wildcard *.
	Agent, Action, Resource string
	Signer, Type, Guard     string
	Outcome                 Outcome
}

// Evidence is a subset of ledger entries with inclusion proofs for Checkpoint. Hashes are encoded in base64.
type Evidence struct {
	// SampleIndexes lists the indexes of the requested entries. The other elements of Entries are their dependencies.
	SampleIndexes []int64         `json:"sample"`
	Checkpoint    string          `json:"checkpoint"`
	Entries       []EvidenceEntry `json:"entries"`
	// Trees lists the earlier checkpoints that signers witnessed.
	Trees []EvidenceTree `json:"trees"`
}

// EvidenceEntry is an entry's exact text, with its RFC 6962 inclusion proof.
type EvidenceEntry struct {
	EntryIndex int64      `json:"entry"`
	Text       string     `json:"text"`
	Proof      [][32]byte `json:"proof"`
}

// EvidenceTree is an earlier root, with its RFC 6962 consistency proof.
type EvidenceTree struct {
	Size  int64      `json:"size"`
	Root  [32]byte   `json:"root"`
	Proof [][32]byte `json:"proof"`
}
