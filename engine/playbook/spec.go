// Package playbook computes guidance for an agent from a conversation. It is pure: the caller queries the model
// and stores each ConversationState.
//
// A turn has three stages. EvaluateConditions evaluates the structured conditions, and passes the
// natural-language ones to a model. AdvanceState applies entailment, dependencies and overrides to the verdicts; it
// reads no message text, so an audit can replay it from the ledger. BuildGuidance renders the result.
//
// Compile assumes that its input has passed validation. Use package validator to load a playbook file.
package playbook

import (
	"cmp"
	"encoding/json/v2"
	"strings"
	"time"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Limits and defaults of a playbook.
const (
	MaxRules = 2000
	// MaxQuestions is the maximum number of model-evaluated rules. One model call evaluates all of them.
	MaxQuestions           = 200
	DefaultSessionLifetime = 24 * time.Hour
	MaxSessionLifetime     = 14 * wire.Day
)

// Spec is the JSON form of a playbook.
type Spec struct {
	Name        string `json:"name"`
	Version     string `json:"version"`
	Description string `json:"description,omitzero"`
	// Effort is the effort of a turn in which no matching rule sets a higher one.
	Effort wire.Effort `json:"effort,omitzero"`
	// Models maps an effort, and then a task name, to a model name.
	Models          map[wire.Effort]map[string]string `json:"models,omitempty"`
	Fallback        string                            `json:"fallback"`
	SessionLifetime wire.Duration                     `json:"sessionLifetime,omitzero"`
	Rules           []Rule                            `json:"rules"`
}

// Rule is a guideline if it has Content, and otherwise an observation.
type Rule struct {
	ID string `json:"id"`
	// Condition is a natural-language string, or an engine.Condition in JSON.
	Condition jsonvalue.Value `json:"condition,omitzero"`
	Title     string          `json:"title,omitzero"`
	Content   string          `json:"content,omitzero"`
	Weight    string          `json:"weight,omitzero"`

	Effort          wire.Effort       `json:"effort,omitzero"`
	Labels          []string          `json:"labels,omitempty"`
	Tools           []string          `json:"tools,omitempty"`
	Webhook         string            `json:"webhook,omitzero"`
	Reviews         []wire.ReviewKind `json:"reviews,omitempty"`
	CannedResponses []CannedResponse  `json:"cannedResponses,omitempty"`

	Entails         []string `json:"entails,omitempty"`
	Requires        []string `json:"requires,omitempty"`
	Unless          []string `json:"unless,omitempty"`
	Overrides       []string `json:"overrides,omitempty"`
	ReevaluateAfter []string `json:"reevaluateAfter,omitempty"`
}

// CannedResponse is an approved response template, with examples of the user messages to which it applies.
type CannedResponse struct {
	Template string   `json:"template"`
	Note     string   `json:"note,omitzero"`
	Examples []string `json:"examples,omitempty"`
}

// The weights of a guideline.
const (
	WeightLow    = "low"
	WeightMedium = "medium"
	WeightHigh   = "high"
)

// The tasks for which Parmana itself calls a model.
const (
	TaskJudge  = "judge"
	TaskReview = "review"
)

// IsModelEvaluated reports whether a model evaluates the rule's condition.
func (r *Rule) IsModelEvaluated() bool { return r.Condition.Kind() != jsonvalue.KindObject }

// ParseCondition parses the structured condition of a rule for which IsModelEvaluated is false.
func (r *Rule) ParseCondition() (condition engine.Condition, err error) {
	err = json.Unmarshal(r.Condition.AppendCanonical(nil), &condition)
	return condition, err
}

// buildMatchedRule returns the wire form of the rule, with the default title and weight of a guideline.
func (r *Rule) buildMatchedRule() wire.MatchedRule {
	if r.Content == "" {
		return wire.MatchedRule{ID: r.ID}
	}
	derivedTitle := strings.ToUpper(r.ID[:1]) + idSeparators.Replace(r.ID[1:])
	return wire.MatchedRule{ID: r.ID, Title: cmp.Or(r.Title, derivedTitle), Content: r.Content, Weight: cmp.Or(r.Weight, WeightMedium)}
}

var idSeparators = strings.NewReplacer("-", " ", "_", " ")
