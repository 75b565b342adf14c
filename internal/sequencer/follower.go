package sequencer

import (
	"context"
	"slices"
	"time"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// FollowInterval is how often a daemon on a shared store polls for other daemons' commits, to wake waiting
// callers. No decision depends on it, because the writer reads the store in its own transaction.
const FollowInterval = 100 * time.Millisecond

// changedRequestsTable is a ring buffer that maps an entry's slot to the ids of the pending requests that the
// entry changed. Slots are never cleared, because a stale slot only causes a spurious wakeup.
var changedRequestsTable = store.Table{Name: "touched"}

const changedRequestsSlotCount = 1 << 16

func buildChangedRequestsWrite(writeSet *statemachine.WriteSet) store.Write {
	write := store.Write{Table: changedRequestsTable, Key: ledger.EncodeInt64(writeSet.Entry.Index % changedRequestsSlotCount)}
	for _, id := range writeSet.PendingIDs {
		write.Value = append(write.Value, id[:]...)
	}
	return write
}

// NewFollower returns a function that notifies watchers of the entries committed since its previous call.
// On a shared store, call that function every FollowInterval from one goroutine.
func (s *Sequencer) NewFollower() func(context.Context) error {
	nextIndex := s.rollbackDetector.highWaterMark.Load().entryCount
	revision := s.GetSnapshot().Revision
	return func(ctx context.Context) error {
		return s.Query(ctx, func(_ *statemachine.View, log *ledger.Log) error {
			if log.Head.Revision != revision || log.Head.Size-nextIndex > changedRequestsSlotCount {
				nextIndex = log.Head.Size
				revision = log.Head.Revision
				s.watches.notifyAllRequests()
			}
			for nextIndex < log.Head.Size {
				firstSlot := nextIndex % changedRequestsSlotCount
				endSlot := min(firstSlot+log.Head.Size-nextIndex, changedRequestsSlotCount)
				err := log.Scan(changedRequestsTable, ledger.EncodeInt64(firstSlot), ledger.EncodeInt64(endSlot), func(_, encodedIDs []byte) error {
					for id := range slices.Chunk(encodedIDs, len(wire.ID{})) {
						s.watches.notifyRequests([]wire.ID{wire.ID(id)})
					}
					return nil
				})
				if err != nil {
					return err
				}
				nextIndex += endSlot - firstSlot
			}
			return nil
		})
	}
}
