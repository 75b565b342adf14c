package statemachine

import (
	"slices"
	"time"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/wire"
)

// History supplies the values that a check derives from unrelated entries. A View derives them from its own
// State and Records. Evidence omits those entries, so its verifier passes its own History to NewReplayView.
// Every check runs in both cases.
type History interface {
	// GetSessionNote returns the state of the session sessionID of agent, or nil if it has no effect on a request.
	GetSessionNote(agent, sessionID string) *wire.SessionSummary
	// GetPermitStatus returns what the entries after permit have recorded about it.
	GetPermitStatus(permit *ledger.Entry) PermitStatus
	// FindRotationTime returns the time of the first log key change after the entry at index, or the zero time.
	FindRotationTime(index int64) time.Time
	// HasAgent reports whether the agent name is enrolled.
	HasAgent(name string) bool
	// HasAction reports whether an action of a policy or a tool catalog matches pattern.
	HasAction(pattern string) bool
}

// PermitStatus is the mutable part of a wire.Permit. The zero value is a permit with no result and no void.
type PermitStatus struct {
	Result        wire.Result
	IsInFlight    bool
	VoidIndex     int64
	RechargeIndex int64
}

// getHistory returns the History that NewReplayView received, or else the history in v's own records.
func (v *View) getHistory() History {
	if v.history != nil {
		return v.history
	}
	return storedHistory{view: v}
}

// storedHistory implements History for a complete ledger. A failed read is recorded in view.
type storedHistory struct{ view *View }

func (h storedHistory) GetSessionNote(agent, sessionID string) *wire.SessionSummary {
	if sessionID == "" {
		return nil
	}
	c := h.view.loadConversation(agent, sessionID)
	switch {
	case c.TurnIndex != 0:
		turn := ledger.Turn{Session: sessionID, Verdicts: c.Verdicts, Resolution: c.Resolution}
		return turn.BuildSessionSummary(c.TurnIndex)
	case h.view.State.requiresSession(agent):
		// Otherwise an unknown sessionID would satisfy requireSession.
		return &wire.SessionSummary{ID: sessionID, RequiresApproval: true}
	}
	return nil
}

func (h storedHistory) GetPermitStatus(permit *ledger.Entry) PermitStatus {
	void := h.view.getVoidRecord(permit.Index)
	result := h.view.getLatestResult(permit.Index)
	isGatewayCall := permit.Decision.Request.Audience == wire.GatewayAudience
	return PermitStatus{
		Result:        result,
		IsInFlight:    result.Status == "" && isGatewayCall && !h.view.wasInterrupted(permit.Index),
		VoidIndex:     void.VoidIndex,
		RechargeIndex: void.RechargeIndex,
	}
}

func (h storedHistory) FindRotationTime(index int64) time.Time {
	return h.view.findRotationAfter(index)
}

func (h storedHistory) HasAgent(name string) bool {
	return h.view.State.findDocument(wire.KindAgent, name) != nil
}

func (h storedHistory) HasAction(pattern string) bool {
	return slices.ContainsFunc(h.view.State.listActions(), func(action string) bool { return engine.MatchPattern(pattern, action) })
}
