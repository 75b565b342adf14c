package wire

import "slices"

// Effort is the reasoning effort level that a playbook assigns to a turn.
type Effort string

// Efforts lists the effort levels in ascending order.
var Efforts = []Effort{"min", "low", "medium", "high", "max"}

// GetRank returns the index of e in Efforts, or -1 if e is unknown.
func (e Effort) GetRank() int { return slices.Index(Efforts, e) }

// ReviewKind is the type of draft for which a turn can require a review.
type ReviewKind string

// The kinds of review.
const (
	MessageReview ReviewKind = "message"
	ToolReview    ReviewKind = "tool"
)

// Guidance is the response to a TurnRequest. It is advisory: it can restrict a decision, but never causes a
// permit.
type Guidance struct {
	EntryIndex   int64         `json:"entry"`
	Playbook     PolicyRef     `json:"playbook"`
	MatchedRules []MatchedRule `json:"matched"`
	Effort       Effort        `json:"effort"`
	// Models maps each task type to the name of the model configured for Effort.
	Models      map[string]string `json:"models"`
	Labels      []string          `json:"labels"`
	Tools       []string          `json:"tools"`
	ReviewKinds []ReviewKind      `json:"reviews"`
	// CannedResponses is sorted by descending relevance.
	CannedResponses []CannedResponse `json:"cannedResponses"`
	// Prompt contains only text from the playbook, and never text from the conversation.
	Prompt string `json:"prompt"`
	// DegradedReason explains why some rules could not be evaluated. If it is set, the turn fails closed.
	DegradedReason string `json:"degraded,omitzero"`
}

// MatchedRule is a playbook rule that matched in a turn. For an observation, only ID is set.
type MatchedRule struct {
	ID      string `json:"id"`
	Title   string `json:"title,omitzero"`
	Content string `json:"content,omitzero"`
	Weight  string `json:"weight,omitzero"`
	// OverriddenBy is the id of the higher-priority rule that overrides this rule in this turn.
	OverriddenBy string `json:"setAsideBy,omitzero"`
}

// CannedResponse is a pre-approved response template.
type CannedResponse struct {
	RuleID   string `json:"rule"`
	Template string `json:"template"`
	Note     string `json:"note,omitzero"`
}

// ReviewOutcome is the result of a draft review.
type ReviewOutcome string

// The review outcomes.
const (
	Pass ReviewOutcome = "pass"
	Fail ReviewOutcome = "fail"
)

// DraftReviewResult is the response to a DraftReviewRequest.
type DraftReviewResult struct {
	EntryIndex int64         `json:"entry"`
	Outcome    ReviewOutcome `json:"verdict"`
	// Violations lists the guidelines that the draft violates, and Correction describes the required change.
	Violations        []string `json:"broken,omitempty"`
	Correction        string   `json:"correction,omitzero"`
	RemainingAttempts int      `json:"attemptsLeft"`
	// FallbackReply is the reply to send when RemainingAttempts is 0.
	FallbackReply string `json:"fallback,omitzero"`
	// DegradedReason explains why the draft could not be evaluated.
	DegradedReason string `json:"degraded,omitzero"`
}

// SessionSummary is the state of a conversation's latest turn, as applied to a request that references the session.
type SessionSummary struct {
	ID string `json:"id"`
	// TurnEntryIndex is the entry index of the latest turn. It is 0 if the agent requires a session and this session has no
	// turn.
	TurnEntryIndex int64     `json:"turn,omitzero"`
	Playbook       PolicyRef `json:"playbook,omitzero"`
	Labels         []string  `json:"labels,omitempty"`
	// RequiresApproval is true if no guard may allow the request. IsDegraded is true if the cause is an indeterminate rule.
	RequiresApproval bool `json:"needsPerson,omitzero"`
	IsDegraded       bool `json:"degraded,omitzero"`
}
