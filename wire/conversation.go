package wire

import (
	"fmt"
	"slices"
	"strings"

	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
)

// Message is one message of a conversation.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
	// Name is the tool name. It is required if Role is RoleTool.
	Name string `json:"name,omitzero"`
}

// The roles of messages that a playbook's conditions read.
const (
	RoleUser = "user"
	RoleTool = "tool"
)

var messageRoles = []string{RoleUser, "assistant", RoleTool, "system", "developer"}

// ComputeConversationDigest returns the digest of messages, as a JSON array.
func ComputeConversationDigest(messages []Message) jsonvalue.Digest {
	items := make([]jsonvalue.Value, len(messages))
	for i, m := range messages {
		members := []jsonvalue.Member{jsonvalue.NewMember("content", jsonvalue.String(m.Content)), jsonvalue.NewMember("role", jsonvalue.String(m.Role))}
		if m.Name != "" {
			members = append(members, jsonvalue.NewMember("name", jsonvalue.String(m.Name)))
		}
		items[i] = jsonvalue.Object(members...)
	}
	return jsonvalue.Array(items...).Digest()
}

// MaxFactsBytes limits the size of the parsed JSON that stays in memory during an LLM call.
const MaxFactsBytes = 64 << 10

// TurnRequest is the request body of POST /v1/turns, which evaluates a playbook against a conversation.
type TurnRequest struct {
	PlaybookID string          `json:"playbook"`
	SessionID  string          `json:"session"`
	Messages   []Message       `json:"messages"`
	Signals    jsonvalue.Value `json:"facts,omitzero"`
}

// Check returns a *jsonvalue.Diagnostic if a required field of r is missing, invalid or too large.
func (r *TurnRequest) Check() error {
	switch {
	case r.PlaybookID == "":
		return newInvalidFieldError("playbook", `"playbook" is missing; set it to the id of a playbook`)
	case len(r.Messages) == 0:
		return newInvalidFieldError("messages", `"messages" is missing; send the conversation so far, as [{"role": "user", "content": "…"}]`)
	case r.Signals.IsPresent() && r.Signals.Kind() != jsonvalue.KindObject:
		return newInvalidFieldError("facts", `"facts" must be a JSON object`)
	case r.Signals.IsPresent() && len(r.Signals.AppendCanonical(nil)) > MaxFactsBytes:
		return &jsonvalue.Diagnostic{Code: jsonvalue.CodeLimitExceeded, Pointer: "/facts", Message: `"facts" may be at most 64 KiB; send only the signals that the playbook reads`}
	}
	return checkConversation(r.SessionID, r.Messages)
}

func checkConversation(session string, messages []Message) error {
	if session == "" || len(session) > MaxLabelBytes {
		return newInvalidFieldError("session", fmt.Sprintf(`"session" must be your own id for the conversation, of 1 to %d bytes`, MaxLabelBytes))
	}
	for i, m := range messages {
		if !slices.Contains(messageRoles, m.Role) {
			return newInvalidFieldError(fmt.Sprintf("messages/%d/role", i), fmt.Sprintf("%s is not a role; use one of %s", hint.QuoteText(m.Role), strings.Join(messageRoles, ", ")))
		}
		// Without a name, a rule that references the tool's result would never match.
		if m.Role == RoleTool && m.Name == "" {
			return newInvalidFieldError(fmt.Sprintf("messages/%d", i), `a message with the role "tool" requires the tool's "name"`)
		}
	}
	return nil
}

// DraftReviewRequest is the request body of POST /v1/reviews, which checks a draft against the guidance of the
// session's latest turn. Exactly one of Reply and ToolCall must be set.
type DraftReviewRequest struct {
	// PlaybookID is optional. If set, it must equal the session's playbook.
	PlaybookID string `json:"playbook,omitzero"`
	SessionID  string `json:"session"`
	// Messages is the context for the reviewing LLM. The daemon does not store conversation text.
	Messages []Message `json:"messages,omitempty"`
	Reply    string    `json:"reply,omitzero"`
	ToolCall *ToolCall `json:"toolCall,omitzero"`
}

// ToolCall is a tool call that an agent has drafted and not yet sent.
type ToolCall struct {
	Name      string          `json:"name"`
	Arguments jsonvalue.Value `json:"arguments,omitzero"`
}

// Check returns a *jsonvalue.Diagnostic if a required field of r is missing, invalid or too large.
func (r *DraftReviewRequest) Check() error {
	switch {
	case (r.Reply == "") == (r.ToolCall == nil) || r.ToolCall != nil && r.ToolCall.Name == "":
		return newInvalidFieldError("", `send either the draft "reply", or a "toolCall" with its "name" and "arguments"`)
	case r.ToolCall != nil && r.ToolCall.Arguments.IsPresent() && len(r.ToolCall.Arguments.AppendCanonical(nil)) > MaxFactsBytes:
		return &jsonvalue.Diagnostic{Code: jsonvalue.CodeLimitExceeded, Pointer: "/toolCall/arguments", Message: "a reviewed call's arguments may be at most 64 KiB; send a reference to large content"}
	}
	return checkConversation(r.SessionID, r.Messages)
}

// GetDraft returns the kind and the content of the draft to review.
func (r *DraftReviewRequest) GetDraft() (ReviewKind, jsonvalue.Value) {
	if r.ToolCall == nil {
		return MessageReview, jsonvalue.String(r.Reply)
	}
	return ToolReview, jsonvalue.Object(jsonvalue.NewMember("arguments", defaultToEmptyObject(r.ToolCall.Arguments)), jsonvalue.NewMember("name", jsonvalue.String(r.ToolCall.Name)))
}
