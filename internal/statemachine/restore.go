package statemachine

import (
	"fmt"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/wire"
)

// restorePoint is the latest restore or clock reset.
type restorePoint struct {
	EntryIndex int64
	// Time is the entry's time until its freeze is lifted, and then the time of the lift, by which the old daemon must
	// have stopped.
	Time time.Time
}

// GetRestoreIndex returns the entry index of the latest restore or clock reset, or 0.
func (s *State) GetRestoreIndex() int64 { return s.lastRestore.EntryIndex }

// ApplyRestore applies the entry that follows a backup's last entry. Nonces consumed and keys revoked after the
// backup are unknown, and the entry is unsigned, so it only restricts.
func (t *Txn) ApplyRestore() (*WriteSet, error) {
	return t.finishEntry(ledger.Entry{Restore: &ledger.Restore{}}, t.interruptDeployment(wire.FreezeAfterRestore))
}

// interruptDeployment closes every pending request and proposal, invalidates earlier statements, and imposes a
// global freeze with cause.
func (t *Txn) interruptDeployment(cause wire.FreezeCause) error {
	t.expireOpenRequests(nil, nil, true)
	t.scanRows(proposalTable, nil, nil, func(_, rowValue []byte) error {
		if proposal := t.decodeProposal(rowValue); proposal != nil && proposal.Status == wire.ProposalOpen {
			proposal.Status = wire.ProposalExpired
			proposal.ExpiresAt = t.Now
			t.saveProposal(proposal)
		}
		return nil
	})
	freeze := wire.Freeze{Cause: cause}
	if !t.State.Rules.HasStructuredReasons {
		freeze = wire.Freeze{Reason: semantics.V1RestoreFreezeReason}
	}
	err := t.imposeFreeze(freeze, "")
	if err == nil {
		t.setRestorePoint(t.writeSet.State, t.Index)
	}
	return err
}

func (t *Txn) setRestorePoint(nextState *State, entryIndex int64) {
	nextState.lastRestore = restorePoint{EntryIndex: entryIndex, Time: t.Now}
	t.putRow(restorePointTable, ledger.EncodeInt64(entryIndex), append(ledger.EncodeInt64(entryIndex), ledger.EncodeInt64(t.Now.UnixMilli())...))
}

// isInvalidating reports whether statement may have been used in the entries that the restore lost. A witnessed
// checkpoint after the restore proves that it was not. A statement with no checkpoint is checked by IssuedAt, with
// an allowance for clock skew.
func (p restorePoint) isInvalidating(statement *approvals.Signed) bool {
	switch {
	case p.EntryIndex == 0 || isRestriction(statement.Type):
		return false
	case statement.Checkpoint.Size > 0:
		return statement.Checkpoint.Size <= p.EntryIndex
	}
	return !statement.IssuedAt.After(p.Time.Add(approvals.MaxClockSkew))
}

// checkHistory rejects statement if its witnessed checkpoint is not a prefix of this log, or if a restore may have
// lost an earlier use of it.
func (v *View) checkHistory(statement *approvals.Signed) error {
	witnessedCheckpoint := statement.Checkpoint
	lastRestore := v.State.lastRestore
	if lastRestore.isInvalidating(statement) {
		return fmt.Errorf("the statement may have been signed before the restore or clock reset at entry %d, which invalidates it; sign again", lastRestore.EntryIndex)
	}
	if witnessedCheckpoint.Size == 0 {
		return nil
	}
	if witnessedCheckpoint.Size <= v.Index {
		root, err := v.Records.ComputeRoot(witnessedCheckpoint.Size)
		v.recordFailure(err)
		if root == witnessedCheckpoint.Root {
			if witnessedCheckpoint.Size > v.witness.Size {
				v.witness = Witness{Signer: statement.Signer, Size: witnessedCheckpoint.Size}
			}
			return nil
		}
	}
	v.IsForkDetected = true
	return fmt.Errorf("the signer's checkpoint at size %d is not a prefix of this ledger; notify an auditor", witnessedCheckpoint.Size)
}
