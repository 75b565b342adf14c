package statemachine

import "github.com/parmana/parmana/wire"

// PendingOwner is the agent of a pending request, and the index of the entry that contains the request.
type PendingOwner struct {
	Agent      string
	EntryIndex int64
}

// GetPendingOwner returns the owner of the pending request id, without parsing the request.
func (v *View) GetPendingOwner(id wire.ID) (PendingOwner, error) {
	pending := v.loadPending(id)
	if pending == nil {
		return v.finishRead(PendingOwner{}, NewPendingNotFoundProblem(id))
	}
	return v.finishRead(PendingOwner{Agent: pending.Agent, EntryIndex: pending.EntryIndex}, nil)
}
