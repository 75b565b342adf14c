package wire

import "strings"

// Freeze is the document that blocks the requests in Scope. One signer activates it; retiring it requires a maker
// and a checker.
type Freeze struct {
	Name string `json:"name"`
	Scope
	Reason string `json:"reason,omitzero"`
	// Cause replaces Reason in an automatic freeze.
	Cause FreezeCause `json:"cause,omitzero"`
}

// FreezeCause is the type of the entry that imposed a freeze automatically.
type FreezeCause string

// The causes of an automatic freeze.
const (
	FreezeAfterRestore    FreezeCause = "restore"
	FreezeAfterClockReset FreezeCause = "clock-reset"
)

// FormatReason returns the signer's reason, or the explanation of an automatic freeze.
func (f *Freeze) FormatReason() string {
	switch f.Cause {
	case FreezeAfterRestore:
		return "Restored from a backup. Repeat every revocation and freeze made since it, before you lift this."
	case FreezeAfterClockReset:
		return "The operator set the ledger's time back. Check that the daemon's clock is right, before you lift this."
	}
	return f.Reason
}

// Scope selects the requests that a freeze blocks. An empty field matches every value.
type Scope struct {
	Agent  string `json:"agent,omitzero"`
	Action string `json:"action,omitzero"` // a name, or a pattern with *
	// Person restricts the freeze to the approvals of one signer.
	Person string `json:"person,omitzero"`
}

func (s Scope) String() string {
	if s == (Scope{}) {
		return "everything"
	}
	words := []string{"requests"}
	if s.Person != "" {
		words[0] = s.Person + "'s approvals of requests"
	}
	if s.Agent != "" {
		words = append(words, "by", s.Agent)
	}
	if s.Action != "" {
		words = append(words, "for", s.Action)
	}
	return strings.Join(words, " ")
}
