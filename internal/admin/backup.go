package admin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/parmana/parmana/internal/backup"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/local"
)

// BackupResult is the number of entries in a backup before and after it was extended.
type BackupResult struct{ PreviousCount, EntryCount int64 }

// ExtendBackup adds the ledger's new entries to the backup in directory, which it creates if necessary. It needs no
// key, and a daemon may be serving. If a segment file is corrupt, it adds the entries before the corrupt record and then
// returns the error.
func ExtendBackup(ctx context.Context, storage StorageConfig, directory string) (result BackupResult, err error) {
	if err := os.MkdirAll(directory, 0o700); err != nil {
		return result, err
	}
	lock := flock.New(filepath.Join(directory, ".lock"))
	if isLocked, err := lock.TryLock(); err != nil {
		return result, err
	} else if !isLocked {
		return result, fmt.Errorf("another backup into %s is running; wait until it ends", directory)
	}
	defer lock.Close()
	target, err := backup.Load(directory)
	if err != nil {
		return result, err
	}
	result.PreviousCount = target.EntryCount
	err = storage.readLedger(ctx, target.EntryCount, func(reader store.Reader) error {
		log, err := ledger.OpenLog(reader)
		if err != nil {
			return err
		}
		return target.AppendEntries(ctx, log)
	})
	result.EntryCount = target.EntryCount
	return result, err
}

// readLedger calls read with a snapshot that has at least the rows that extending a backup of entryCount entries needs.
func (c StorageConfig) readLedger(ctx context.Context, entryCount int64, read func(store.Reader) error) error {
	if c.PostgresDSN == "" && c.getStorePath() == c.GetPath(LedgerDirectory) && fileExists(c.getStorePath()) {
		isNeeded := func(table store.Table, key []byte) bool { return ledger.IsRowNeededFrom(entryCount, table, key) }
		return local.ReadLog(ctx, c.GetPath(LedgerDirectory), isNeeded, read)
	}
	s, err := c.Open(ctx)
	if err != nil {
		return err
	}
	return errors.Join(s.View(ctx, read), s.Close())
}
