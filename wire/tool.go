package wire

import "github.com/parmana/parmana/jsonvalue"

// ToolEffect classifies the side effects of a tool. It is empty for an action that no catalog lists.
type ToolEffect string

// The effects of a tool.
const (
	Read        ToolEffect = "read"
	Write       ToolEffect = "write"
	Destructive ToolEffect = "destructive"
	Financial   ToolEffect = "financial"
)

// ToolEffects lists every ToolEffect.
var ToolEffects = []ToolEffect{Read, Write, Destructive, Financial}

// IsAllowable reports whether a guard may allow a tool with effect e without an approval.
func (e ToolEffect) IsAllowable() bool { return e == Read || e == Write }

// Catalog is the document that lists one server's tools.
type Catalog struct {
	Server      string          `json:"server"`
	Description string          `json:"description,omitzero"`
	Tools       map[string]Tool `json:"tools"`
}

// Tool is one entry of a Catalog.
type Tool struct {
	Effect ToolEffect `json:"effect"`
	// Digest pins the server's complete tool definition. Description is the part that a checker reviews.
	Digest      jsonvalue.Digest `json:"digest,omitzero"`
	Description string           `json:"description,omitzero"`
}

// Matches reports whether the server's definition, actual, matches t. If t.Digest is empty, any definition
// matches.
func (t Tool) Matches(actual Tool) bool {
	return t.Digest == "" || t.Digest == actual.Digest && (t.Description == "" || t.Description == actual.Description)
}

// FormatToolAction returns the action name of a tool call. The name is unambiguous because server contains no dot.
func FormatToolAction(server, tool string) string { return server + "." + tool }

// Upstream is the current tool list of an upstream MCP server. Each Effect is derived from the server's unverified
// annotations.
type Upstream struct {
	Catalog
	Failure string `json:"failure,omitzero"`
}

// GuardEffect is what a guard does to a request that it matches.
type GuardEffect string

// The effects of a guard, in descending precedence.
const (
	GuardDeny     GuardEffect = "deny"
	GuardEscalate GuardEffect = "escalate"
	GuardAllow    GuardEffect = "allow"
)

// GuardMatch is a guard that matched a request.
type GuardMatch struct {
	Code   string      `json:"code"`
	Effect GuardEffect `json:"effect"`
	Reason string      `json:"reason,omitzero"`
}
