package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/sequencer"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/store"
)

// RestoreExport verifies the export at exportPath, builds a new deployment from it, appends a restore point, and rotates
// to the newest key in the file at keyPath. On failure it creates no deployment. The index of the restore point is
// the last element of the report's Restores.
func RestoreExport(ctx context.Context, storage StorageConfig, exportPath, keyPath string, options audit.Options) (*audit.Report, error) {
	return RestoreWithReplacement(ctx, storage, exportPath, keyPath, nil, options)
}

// RestoreWithReplacement restores an export whose log key is lost, if replacement is not nil. The
// file at keyPath then contains the key that the signatures in replacement authorize.
func RestoreWithReplacement(ctx context.Context, storage StorageConfig, exportPath, keyPath string, replacement *approvals.ReplacementRequest, options audit.Options) (report *audit.Report, err error) {
	keys, err := readKeys(keyPath)
	if err != nil {
		return nil, err
	}
	export, err := audit.OpenExport(exportPath)
	if err != nil {
		return nil, err
	}
	defer export.Close()
	var key *ledger.Key
	var builders []entryBuilder
	if replacement == nil {
		key, err = findSigningKey(export, keys)
	} else {
		key, err = findRequestedKey(keys, keyPath, replacement)
		builders = []entryBuilder{upgradeIfNeeded, newReplacementBuilder(replacement)}
	}
	if err != nil {
		return nil, err
	}
	builders = append(builders, func(txn *statemachine.Txn, _ *ledger.Log) (*statemachine.WriteSet, error) {
		return txn.ApplyRestore()
	})
	err = storage.createDeployment(ctx, keys, func(s store.Store) error {
		if report, err = audit.RebuildStore(ctx, export, options, s, key); err != nil {
			return err
		}
		writeSet, err := appendEntries(ctx, s, keys, builders...)
		if err != nil {
			return err
		}
		report.RestoreIndexes = append(report.RestoreIndexes, writeSet.Entry.Index)
		// The backup's key may have been rotated since the backup because it was compromised.
		if _, err = rotateToLastKey(ctx, s, keys); errors.Is(err, errNoNewerKey) {
			return nil
		}
		return err
	})
	return report, err
}

// rebuildStore verifies log and replays it into the empty store target, which can then be served.
func rebuildStore(ctx context.Context, log audit.Log, keys ledger.Keyring, options audit.Options, target store.Store) (*audit.Report, error) {
	key, err := findSigningKey(log, keys)
	if err != nil {
		return nil, err
	}
	return audit.RebuildStore(ctx, log, options, target, key)
}

// findSigningKey returns the key in keys that signed the log's checkpoint.
func findSigningKey(log audit.Log, keys ledger.Keyring) (*ledger.Key, error) {
	genesisText, err := log.ReadEntry(0)
	if err != nil {
		return nil, err
	}
	genesisEntry, err := ledger.DecodeGenesis(genesisText)
	if err != nil {
		return nil, err
	}
	// An invalid checkpoint is not an error yet: the rebuild reports it, and may identify the corrupt entry.
	checkpoint, checkpointErr := ledger.VerifyCheckpoint([]byte(log.Checkpoint()), genesisEntry.Genesis.LogKey)
	key, err := keys.FindCurrentKey(genesisEntry.Genesis.LogKey, checkpoint.Rotations)
	if err != nil {
		return nil, cmp.Or(checkpointErr, err)
	}
	return key, nil
}

var errRestorePointRecorded = errors.New("another daemon has recorded the restore point")

// RecordRollback appends a restore point to s, which has lost committed entries, so that the freeze applies to every
// daemon that uses s. It retries until ctx is canceled, and always returns an error that wraps rollback.
func (c StorageConfig) RecordRollback(ctx context.Context, s store.Store, logger *slog.Logger, rollback *sequencer.LogRollbackError) error {
	for {
		keys, err := c.ReadKeys()
		if err == nil {
			_, err = appendEntries(ctx, s, keys, func(txn *statemachine.Txn, _ *ledger.Log) (*statemachine.WriteSet, error) {
				if restoreIndex := txn.State.GetRestoreIndex(); restoreIndex > 0 {
					if restoredAt, err := txn.GetEntryTime(restoreIndex); err != nil || restoredAt.After(rollback.EntryTime) {
						return nil, cmp.Or(err, errRestorePointRecorded)
					}
				}
				return txn.ApplyRestore()
			})
		}
		if err == nil || errors.Is(err, errRestorePointRecorded) {
			return fmt.Errorf("%w. A restore point is recorded, and the deployment is frozen as after a restore; restart the daemon", rollback)
		}
		logger.Error("failed to record the restore point", "cause", rollback, "error", err)
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w. No restore point is recorded; export the ledger and restore it before you start any daemon", rollback)
		case <-time.After(time.Second):
		}
	}
}
