// Package store defines Parmana's storage interface: named tables of ordered keys, with any number of
// concurrent readers and one writer at a time.
//
// The single-writer guarantee is per store, not per process. Several daemons may share a store, so a writer
// must read all state that it depends on inside its own transaction. Package storetest checks an
// implementation against this contract.
package store

import (
	"context"
	"errors"
	"iter"
	"slices"
)

// Store is a durable, ordered key-value store.
type Store interface {
	// View calls read with a consistent snapshot, which includes every Update that has returned and
	// only durable writes. (In a replicated store, a failover may still roll back a write whose Update has
	// not returned nil. A later Update that writes and returns nil prevents that rollback.) The function read
	// should return quickly, and must not start another transaction.
	View(ctx context.Context, read func(Reader) error) error

	// Update calls write once, and commits its writes atomically. An exclusive writer lock covers all of
	// write's reads and the commit. Update returns nil only when they are durable. If write returns an error, nothing is committed and
	// Update returns that error. After any other error the outcome of the commit is unknown.
	Update(ctx context.Context, write func(Writer) error) error

	// GetFreeBytes returns the free disk space available to the store, or math.MaxUint64 if it is unknown.
	GetFreeBytes() (uint64, error)

	// Close releases the store's files and connections.
	Close() error
}

// Table identifies a key space. A table that was never written is empty.
type Table struct {
	Name string
	// IsAppended is a hint that most new keys sort last, so that an implementation can fill pages completely.
	IsAppended bool
	// IsDetached is a hint that the values are large, or must not remain on disk after they are replaced or deleted.
	// An implementation with an append-only log stores each one once, and overwrites it when its row changes.
	IsDetached bool
}

// Reader reads inside a transaction. The slices that it returns are valid until the transaction ends,
// and must not be modified.
type Reader interface {
	// Get returns the value of key in table, or nil if key does not exist.
	Get(table Table, key []byte) ([]byte, error)

	// Scan calls visitRow for each key in [startKey, endKey), in ascending order. A nil bound is open. Scan returns
	// the first error of visitRow, or nil if that error is ErrStop. visitRow may read, but must not write.
	Scan(table Table, startKey, endKey []byte, visitRow func(key, value []byte) error) error

	// Prefetch is a hint that the first key of each range will be read soon, so that a remote store can
	// fetch them in one round trip. It does not affect results, and a local store does not iterate ranges.
	Prefetch(ranges iter.Seq[Range]) error
}

// Range is the key range [StartKey, EndKey) of Table.
type Range struct {
	Table            Table
	StartKey, EndKey []byte
}

// CollectRanges lazily concatenates the result of listRanges for each of items.
func CollectRanges[T any](items []T, listRanges func(T) []Range) iter.Seq[Range] {
	return func(yield func(Range) bool) {
		for _, item := range items {
			for _, r := range listRanges(item) {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// NewKeyRange returns the range of table that contains only key.
func NewKeyRange(table Table, key []byte) Range {
	return Range{Table: table, StartKey: key, EndKey: append(slices.Clip(key), 0)}
}

// Writer is a Reader that can write, and that reads its own writes. It may retain its key and value
// arguments until the transaction ends. Keys and values must not be empty.
type Writer interface {
	Reader
	// Put inserts or replaces the value of key in table.
	Put(table Table, key, value []byte) error
	// Delete removes key from table. A missing key is not an error.
	Delete(table Table, key []byte) error
}

// ErrStop is the error that a visitRow function returns to end a Scan early.
var ErrStop = errors.New("stop scanning")

// Write is one change to a table. A nil Value deletes the key.
type Write struct {
	Table      Table
	Key, Value []byte
}

// ApplyWrites executes writes in order, and returns the first error.
func ApplyWrites(writer Writer, writes []Write) (err error) {
	for _, write := range writes {
		if write.Value == nil {
			err = writer.Delete(write.Table, write.Key)
		} else {
			err = writer.Put(write.Table, write.Key, write.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
