package index

import (
	"context"
	"errors"
	"maps"
	"runtime/debug"
	"slices"

	"go.etcd.io/bbolt"
)

// Snapshot reads one commit of an index. It is not safe for concurrent use.
type Snapshot struct {
	index          *Index
	tx             *bbolt.Tx
	bucketsByTable map[string]*bbolt.Bucket
}

// OpenSnapshot returns a snapshot of the latest commit. The caller must call Release.
func (x *Index) OpenSnapshot() (_ *Snapshot, err error) {
	defer x.recoverFromFault(&err, debug.SetPanicOnFault(true))
	minID := x.latestTransactionID.Load()
	tx, err := x.db.Begin(false)
	if err != nil {
		return nil, err
	}
	if err := x.checkTransactionID(tx, minID); err != nil {
		return nil, errors.Join(err, tx.Rollback())
	}
	return &Snapshot{index: x, tx: tx, bucketsByTable: map[string]*bbolt.Bucket{}}, nil
}

// Release invalidates the snapshot's cursors and every slice that they returned.
func (s *Snapshot) Release() { _ = s.tx.Rollback() }

// OpenCursor returns a new cursor for the table tableName.
func (s *Snapshot) OpenCursor(tableName string) (*Cursor, error) {
	bucket, isCached := s.bucketsByTable[tableName]
	if !isCached {
		var err error
		if bucket, err = s.index.findBucket(s.tx, tableName); err != nil {
			return nil, err
		}
		s.bucketsByTable[tableName] = bucket
	}
	return s.index.newCursor(tableName, bucket), nil
}

// findBucket returns the bucket of the table tableName, or nil if that table was never written.
func (x *Index) findBucket(tx *bbolt.Tx, tableName string) (bucket *bbolt.Bucket, err error) {
	defer x.recoverFromFault(&err, debug.SetPanicOnFault(true))
	if bucket = tx.Bucket([]byte(tableName)); bucket != nil {
		return bucket, nil
	}
	if transactionID, exists := x.creationTransactionIDs.Load(tableName); exists && tx.ID() >= transactionID.(int) {
		return nil, x.newCursor(tableName, nil).newCorruptionError("is missing")
	}
	return nil, nil
}

// ListTables returns the names of the tables that have been written, in order.
func (s *Snapshot) ListTables() ([]string, error) {
	metadata, err := s.index.readMetadata(s.tx)
	return slices.Sorted(maps.Keys(metadata.Sums)), err
}

// Verify reads every row, and returns an error unless each table is exactly as the latest commit left it.
func (x *Index) Verify(ctx context.Context) error {
	snapshot, err := x.OpenSnapshot()
	if err != nil {
		return err
	}
	defer snapshot.Release()
	metadata, err := x.readMetadata(snapshot.tx)
	if err != nil {
		return err
	}
	for tableName, expectedSum := range metadata.Sums {
		cursor, err := snapshot.OpenCursor(tableName)
		if err != nil {
			return err
		}
		if err := cursor.verifySum(ctx, expectedSum); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cursor) verifySum(ctx context.Context, expectedSum uint64) (err error) {
	defer c.index.recoverFromFault(&err, debug.SetPanicOnFault(true))
	var sum uint64
	for err = c.moveToRow(c.cursor.First()); err == nil && c.currentRow.key != nil; err = c.advanceRow() {
		if err := ctx.Err(); err != nil {
			return err
		}
		sum += uint64(c.currentRow.checksum)
	}
	if err == nil && sum != expectedSum {
		return c.newCorruptionError("does not match its checksum")
	}
	return err
}
