package audit

import (
	"time"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/wire"
)

// evidenceHistory implements statemachine.History for one entry of evidence. Evidence omits turns, results,
// key rotations, and unrelated agents and policies, so each method returns the value that entry presupposes.
// Only the verification of a complete export proves these values.
type evidenceHistory struct{ entry *ledger.Entry }

// GetSessionNote returns the session summary recorded in the decision. A summary can only add an approval requirement.
func (h evidenceHistory) GetSessionNote(_, _ string) *wire.SessionSummary {
	if h.entry.Decision == nil {
		return nil
	}
	return h.entry.Decision.Response.Session
}

// GetPermitStatus returns the status of a voidable permit, which a recorded void presupposes.
func (evidenceHistory) GetPermitStatus(*ledger.Entry) statemachine.PermitStatus {
	return statemachine.PermitStatus{}
}

// FindRotationTime returns the Unix epoch: the void of a future-dated permit presupposes a retired token key.
func (evidenceHistory) FindRotationTime(int64) time.Time { return time.Unix(0, 0) }

// HasAgent returns true, because a recorded freeze presupposes the agent in its scope.
func (evidenceHistory) HasAgent(string) bool { return true }

// HasAction returns true, because a recorded freeze presupposes an action that matches its scope.
func (evidenceHistory) HasAction(string) bool { return true }
