package admin

import (
	"context"
	"time"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
)

// ResetClock lowers the ledger's time to now, and returns the entry that records it. It fails, and appends
// nothing, unless the ledger's time is more than ledger.MaxClockLag ahead of now.
func ResetClock(ctx context.Context, storage StorageConfig, now time.Time) (*ledger.Entry, error) {
	s, err := storage.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	keys, err := storage.ReadKeys()
	if err != nil {
		return nil, err
	}
	writeSet, err := appendEntries(ctx, s, keys, upgradeIfNeeded, func(txn *statemachine.Txn, log *ledger.Log) (*statemachine.WriteSet, error) {
		txn.Now = ledger.RoundTime(now)
		txn.InvalidClockTime = time.Time{}
		return txn.ApplyClockReset(&ledger.ClockReset{FromTime: log.Head.Time})
	})
	if err != nil {
		return nil, err
	}
	return &writeSet.Entry, nil
}
