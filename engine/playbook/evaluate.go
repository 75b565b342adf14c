package playbook

import (
	"cmp"
	"slices"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/text/ucd"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// The signals that a structured condition can read: MessageSignal, and paths under FactsRoot and ToolsRoot.
const (
	MessageSignal = "message"
	FactsRoot     = "facts"
	ToolsRoot     = "tools"
)

// Verdicts records which rules' own conditions were true in one turn. It is the only stored data derived from
// the message text.
type Verdicts struct {
	Playbook           wire.PolicyRef   `json:"playbook"`
	ConversationDigest jsonvalue.Digest `json:"conversation"`
	MessageCount       int              `json:"messages"`
	// ContinuesTurn is true if there is no user message since the session's previous verdicts.
	ContinuesTurn bool `json:"continues,omitzero"`
	// IsOutOfOrder is true if the messages may be older than those of the previous verdicts. AdvanceState then retains the
	// previous effort, labels and reviews.
	IsOutOfOrder bool     `json:"late,omitzero"`
	MatchedIDs   []string `json:"held"`
	// DegradedReason is the reason why some rules could not be evaluated. HasModelError is true if the cause was a failed
	// model call.
	DegradedReason string `json:"degraded,omitzero"`
	HasModelError  bool   `json:"unjudged,omitzero"`
}

// Question is a rule for a model to evaluate: by its Condition or, if that is empty, by the relevance of its
// Guideline.
type Question struct {
	ID        string `json:"id"`
	Condition string `json:"condition,omitzero"`
	Guideline string `json:"guideline,omitzero"`
}

// Judge returns the IDs of the questions whose answer is true. Its error is recorded in the ledger, so it must
// not quote message text.
type Judge func(questions []Question) (matchedIDs []string, err error)

// EvaluateConditions evaluates every rule for the turn in request. It calls judge at most once, and only if a
// model-evaluated rule has no reusable verdict in session.
func (p *Playbook) EvaluateConditions(request *wire.TurnRequest, session *ConversationState, judge Judge) Verdicts {
	v := Verdicts{Playbook: p.Ref, ConversationDigest: wire.ComputeConversationDigest(request.Messages), MessageCount: len(request.Messages)}
	signalValues, readErrorMessage := p.readSignals(request)
	results, indeterminateCause := p.conditions.Evaluate(signalValues)
	for i, index := range p.structuredRuleIndexes {
		if results[i] == engine.True {
			v.MatchedIDs = append(v.MatchedIDs, p.rules[index].ID)
		}
	}
	v.DegradedReason = cmp.Or(readErrorMessage, indeterminateCause)
	previousVerdicts := &session.Verdicts
	var executedTools []string
	executedTools, v.ContinuesTurn = listToolsSince(previousVerdicts, request.Messages)
	v.IsOutOfOrder = v.MessageCount < previousVerdicts.MessageCount || previousVerdicts.IsOutOfOrder && v.ConversationDigest == previousVerdicts.ConversationDigest
	canReuseVerdicts := v.ContinuesTurn && !previousVerdicts.HasModelError && previousVerdicts.Playbook == p.Ref
	previousMatchFlags := p.markRules(previousVerdicts.MatchedIDs)
	questions := make([]Question, 0, len(p.modelRuleIndexes))
	for _, i := range p.modelRuleIndexes {
		switch r := &p.rules[i]; {
		case !canReuseVerdicts || slices.ContainsFunc(r.ReevaluateAfter, func(tool string) bool { return slices.Contains(executedTools, tool) }):
			questions = append(questions, r.buildQuestion())
		case previousMatchFlags[i]:
			v.MatchedIDs = append(v.MatchedIDs, r.ID)
		}
	}
	if len(questions) == 0 {
		return v
	}
	matchedIDs, err := judge(questions)
	if err != nil {
		v.DegradedReason = err.Error()
		v.HasModelError = true
	}
	for _, question := range questions {
		// If the model call fails, a rule that matched earlier in this turn remains matched.
		if err == nil && slices.Contains(matchedIDs, question.ID) || err != nil && v.ContinuesTurn && previousMatchFlags[p.indexesByID[question.ID]] {
			v.MatchedIDs = append(v.MatchedIDs, question.ID)
		}
	}
	return v
}

func (r *rule) buildQuestion() Question {
	if r.Condition.IsPresent() {
		return Question{ID: r.ID, Condition: r.Condition.Text()}
	}
	return Question{ID: r.ID, Guideline: r.Content}
}

// listToolsSince returns the tools that have run since the verdicts in previousVerdicts. continuesTurn is true if
// messages extend the same turn.
func listToolsSince(previousVerdicts *Verdicts, messages []wire.Message) (tools []string, continuesTurn bool) {
	if previousVerdicts.MessageCount == 0 || previousVerdicts.MessageCount > len(messages) {
		return nil, false
	}
	for _, m := range messages[previousVerdicts.MessageCount:] {
		if m.Role == wire.RoleUser {
			return nil, false
		}
		if m.Role == wire.RoleTool {
			tools = append(tools, m.Name)
		}
	}
	return tools, wire.ComputeConversationDigest(messages[:previousVerdicts.MessageCount]) == previousVerdicts.ConversationDigest
}

// readSignals returns the value of each of p.signalPaths in request. readErrorMessage describes a signal that may be
// present inside an array or invalid JSON, which a path cannot address.
func (p *Playbook) readSignals(request *wire.TurnRequest) (_ []jsonvalue.Value, readErrorMessage string) {
	values := make([]jsonvalue.Value, len(p.signalPaths))
	message := jsonvalue.String(getLatestUserText(request.Messages))
	results := map[string]jsonvalue.Value{}
	for i, path := range p.signalPaths {
		value := message
		keys := path[1:]
		switch path[0].Name {
		case FactsRoot:
			value = request.Signals
		case ToolsRoot:
			if _, isCached := results[path[1].Name]; !isCached {
				results[path[1].Name] = getLatestToolResult(request.Messages, path[1].Name)
			}
			value = results[path[1].Name]
			keys = path[2:]
		}
		for _, key := range keys {
			if text := ucd.TrimSpace(value.Text()); value.Kind() == jsonvalue.KindArray || strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[") {
				readErrorMessage = p.conditions.SignalNames[i] + " cannot be read: its path traverses an array, or text that is not valid JSON"
			}
			value, _ = value.Find(key)
		}
		values[i] = value
	}
	return values, readErrorMessage
}

// getLatestUserText returns the last consecutive user messages, joined by line breaks.
func getLatestUserText(messages []wire.Message) string {
	var parts []string
	for _, m := range slices.Backward(messages) {
		if m.Role == wire.RoleUser {
			parts = append(parts, m.Content)
		} else if len(parts) > 0 {
			break
		}
	}
	slices.Reverse(parts)
	return strings.Join(parts, "\n")
}

// getLatestToolResult returns the last result of tool in messages: parsed if it is valid JSON, and otherwise as
// a string.
func getLatestToolResult(messages []wire.Message, tool string) jsonvalue.Value {
	for _, m := range slices.Backward(messages) {
		if m.Role == wire.RoleTool && m.Name == tool {
			text := strings.TrimPrefix(m.Content, "\ufeff")
			if value, err := jsonvalue.Parse([]byte(text)); err == nil {
				return value
			}
			return jsonvalue.String(text)
		}
	}
	return jsonvalue.Value{}
}
