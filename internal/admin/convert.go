package admin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/search/resources"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/local"
)

// convertedFile is the name of Format1File between the two renames that end its conversion. A conversion has
// four steps, ordered so that no daemon of any version can serve the file once LedgerDirectory exists:
//
//  1. Replay the file into a staging store.
//  2. Rename the file to convertedFile.
//  3. Rename the staging store to LedgerDirectory.
//  4. Delete convertedFile.
const convertedFile = Format1File + ".converted"

// ConvertAndOpen is Open for the daemon. It first replaces Format1File, if that is the store, with LedgerDirectory,
// and logs its progress. After an interruption at any point, calling it again completes the conversion.
func (c StorageConfig) ConvertAndOpen(ctx context.Context, logger *slog.Logger) (store.Store, error) {
	if c.PostgresDSN != "" {
		return c.Open(ctx)
	}
	if fileExists(c.GetPath(convertedFile)) && !fileExists(c.getStorePath()) {
		if err := files.Rename(c.GetPath(convertedFile), c.GetPath(Format1File)); err != nil {
			return nil, err
		}
	}
	if c.getStorePath() == c.GetPath(Format1File) {
		if err := c.convertFormat1File(ctx, logger); err != nil {
			return nil, err
		}
	}
	s, err := c.Open(ctx)
	if err != nil {
		return nil, err
	}
	if err := os.Remove(c.GetPath(convertedFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (c StorageConfig) convertFormat1File(ctx context.Context, logger *slog.Logger) error {
	source, err := c.Open(ctx)
	if err != nil {
		return err
	}
	defer source.Close()
	progressLimit := rate.Sometimes{Interval: 2 * time.Second}
	logProgress := func(convertedCount, entryCount int64) {
		progressLimit.Do(func() {
			logger.Info("converting the ledger to segment files", "converted", convertedCount, "entries", entryCount)
		})
	}
	return c.runWithStagingStore(func(stagingStore *local.Store, stagingPath string) error {
		err := c.copyStore(ctx, source.(diskStore), stagingStore, audit.Options{ReportProgress: logProgress})
		if err = errors.Join(err, stagingStore.Close()); err != nil {
			return fmt.Errorf("converting %s, which is unchanged: %w; if the file is corrupt, restore the deployment from an export", c.GetPath(Format1File), err)
		}
		// Windows cannot rename an open file. Elsewhere, the file stays locked until it has its new name.
		if runtime.GOOS == "windows" {
			_ = source.Close()
		}
		if err := files.Rename(c.GetPath(Format1File), c.GetPath(convertedFile)); err != nil {
			return err
		}
		return files.Rename(stagingPath, c.GetPath(LedgerDirectory))
	})
}

// maxCopyBatchBytes limits the memory that copyStore uses for rows that it has read and not yet written.
const maxCopyBatchBytes = 4 << 20

// copyStore verifies the log of source and replays it into the empty store target, so that a corrupt derived row is
// not copied. It then copies the other rows: login sessions, passkey counters, webhook cursors and gateway calls.
func (c StorageConfig) copyStore(ctx context.Context, source diskStore, target store.Store, options audit.Options) error {
	keys, err := c.ReadKeys()
	if err != nil {
		return err
	}
	err = source.View(ctx, func(reader store.Reader) error {
		log, err := ledger.OpenLog(reader)
		if err == nil {
			_, err = rebuildStore(ctx, audit.NewStoredLog(log), keys, options, target)
		}
		return err
	})
	if err != nil {
		return err
	}
	derivedTables := slices.Concat(ledger.ListTables(), statemachine.Tables, resources.Tables)
	var batch []store.Write
	batchBytes := 0
	writeBatch := func(writer store.Writer) error { return store.ApplyWrites(writer, batch) }
	for row, err := range source.IterateRows {
		if err != nil {
			return err
		}
		if slices.ContainsFunc(derivedTables, func(table store.Table) bool { return table.Name == row.Table.Name }) {
			continue
		}
		// The source does not record which tables are detached, and a gateway call may contain a tool's reply.
		row.Table.IsDetached = true
		batch = append(batch, store.Write{Table: row.Table, Key: bytes.Clone(row.Key), Value: bytes.Clone(row.Value)})
		batchBytes += len(row.Key) + len(row.Value)
		if batchBytes < maxCopyBatchBytes {
			continue
		}
		if err := target.Update(ctx, writeBatch); err != nil {
			return err
		}
		batch = nil
		batchBytes = 0
	}
	return target.Update(ctx, writeBatch)
}
