package ledger

import (
	"slices"

	"github.com/parmana/parmana/engine/playbook"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Turn records the verdicts on a conversation and their resolution. It contains no conversation text.
type Turn struct {
	Agent   string `json:"agent"`
	Session string `json:"session"`
	playbook.Verdicts
	playbook.Resolution
}

// BuildSessionSummary returns the session summary for requests that name the turn's session. entryIndex is the index of
// the turn's entry.
func (t *Turn) BuildSessionSummary(entryIndex int64) *wire.SessionSummary {
	return &wire.SessionSummary{
		ID: t.Session, TurnEntryIndex: entryIndex, Playbook: t.Playbook, Labels: t.Labels, RequiresApproval: slices.Contains(t.Reviews, wire.ToolReview), IsDegraded: t.DegradedReason != "",
	}
}

// Review records the verdict on a draft. It contains the draft's digest and not its text.
type Review struct {
	Agent   string `json:"agent"`
	Session string `json:"session"`
	// TurnIndex is the entry index of the turn whose guidance the draft was checked against.
	TurnIndex      int64              `json:"turn"`
	Kind           wire.ReviewKind    `json:"kind"`
	DraftDigest    jsonvalue.Digest   `json:"draft"`
	Verdict        wire.ReviewOutcome `json:"verdict"`
	ViolatedRules  []string           `json:"broken,omitempty"`
	DegradedReason string             `json:"degraded,omitzero"`
}
