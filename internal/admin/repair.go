package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/local"
)

// RepairIndex rebuilds the index of a stopped deployment from its log, and returns the number of entries. It
// appends no entry, so unlike a restore it invalidates nothing.
func RepairIndex(ctx context.Context, storage StorageConfig) (entryCount int64, err error) {
	switch {
	case storage.PostgresDSN != "":
		return 0, errors.New("repair applies to a ledger in a data directory; for PostgreSQL, run parmanad check, and if it fails, restore from an export")
	case storage.getStorePath() == storage.GetPath(Format1File):
		return 0, fmt.Errorf("%s has no separate index; run parmanad serve, which verifies the file and rebuilds every table as it converts it", storage.GetPath(Format1File))
	case !fileExists(storage.GetPath(LedgerDirectory)):
		return 0, storage.newMissingStoreError()
	}
	s, err := local.Repair(ctx, storage.GetPath(LedgerDirectory))
	if err != nil {
		return 0, err
	}
	err = s.View(ctx, func(reader store.Reader) error {
		log, err := ledger.OpenLog(reader)
		entryCount = log.Head.Size
		return err
	})
	return entryCount, errors.Join(err, s.Close())
}
