package admin

import (
	"context"
	"time"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/sequencer/commit"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/store"
)

// entryBuilder returns the write set of one operator entry, or nil if no entry is needed.
type entryBuilder func(*statemachine.Txn, *ledger.Log) (*statemachine.WriteSet, error)

// appendEntries commits the entries from builders in one transaction, without a sequencer, and returns the last
// write set.
func appendEntries(ctx context.Context, s store.Store, keys ledger.Keyring, builders ...entryBuilder) (lastWriteSet *statemachine.WriteSet, err error) {
	err = s.Update(ctx, func(writer store.Writer) error {
		log, err := ledger.OpenLog(writer)
		if err != nil {
			return err
		}
		batch := commit.Begin(writer, log)
		if batch.State, err = loadState(log); err != nil {
			return err
		}
		for _, buildEntry := range builders {
			writeSet, err := buildEntry(statemachine.NewTxn(statemachine.NewView(batch.State, log, time.Now())), log)
			if err != nil {
				return err
			}
			if writeSet == nil {
				continue
			}
			encodedEntry, err := commit.EncodeEntry(nil, &writeSet.Entry)
			if err != nil {
				return err
			}
			if err := batch.RecordEntry(writeSet, encodedEntry); err != nil {
				return err
			}
			lastWriteSet = writeSet
		}
		key, err := findCurrentKey(log, keys)
		if err != nil {
			return err
		}
		return batch.SealLog(key)
	})
	return lastWriteSet, err
}

// loadState returns the state at the end of log, or nil if log is empty.
func loadState(log *ledger.Log) (*statemachine.State, error) {
	if log.Head.Size == 0 {
		return nil, nil
	}
	deployment, _, err := log.ReadGenesis()
	if err != nil {
		return nil, err
	}
	return statemachine.LoadState(log, deployment, log.Head.Revision, nil)
}

// upgradeIfNeeded is the entryBuilder that precedes an entry type which semantics 1 does not have.
func upgradeIfNeeded(txn *statemachine.Txn, _ *ledger.Log) (*statemachine.WriteSet, error) {
	upgrade := txn.State.GetNextUpgrade()
	if upgrade == nil {
		return nil, nil
	}
	return txn.ApplyUpgrade(upgrade)
}

// findCurrentKey returns the key in keys that signs the checkpoints of log.
func findCurrentKey(log *ledger.Log, keys ledger.Keyring) (*ledger.Key, error) {
	_, firstKey, err := log.ReadGenesis()
	if err != nil {
		return nil, err
	}
	return keys.FindCurrentKey(firstKey, log.Head.Rotations)
}
