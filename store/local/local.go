// Package local implements store.Store in a directory on a local disk.
//
// Each transaction is appended to a checksummed log with one sync. The log is never compacted, and is the only
// authoritative copy. A bbolt index is committed asynchronously, and a memtable contains the rows that the index does
// not have yet. After a crash, and in Repair, the index is rebuilt from the log.
//
// A read never returns a corrupt row, and never reports a row as absent because of corruption. Once corruption is
// detected, every transaction fails.
package local

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/gofrs/flock"

	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/internal/disk"
	"github.com/parmana/parmana/store/local/internal/index"
	"github.com/parmana/parmana/store/local/internal/segments"
)

// CorruptionError reports a corrupt file of the store, and whether Repair can rebuild it.
type CorruptionError = disk.CorruptionError

// Store implements store.Store. Only one process can have its directory open.
type Store struct {
	config   config
	lock     *flock.Flock
	log      *segments.Log
	index    *index.Index
	manifest *manifestFile

	// needsVerification is true if Open has left the verification of the log to a background task.
	needsVerification bool

	// These mutexes serialize Update, commits of the index, and Scrub.
	writerMutex, flushMutex, scrubMutex sync.Mutex

	// mutex guards the memtables and openReaders. A snapshot of the index is opened while it is locked, so that
	// the snapshot is neither older than the memtables' first row nor newer than their last.
	mutex sync.Mutex
	// activeMemtable receives committed rows. flushingMemtable is being committed to the index, or is nil.
	activeMemtable, flushingMemtable *memtable
	// openReaders counts the read transactions that have begun since the last scrub.
	openReaders *sync.WaitGroup

	// failure is the error after which the store serves no transaction.
	failure atomic.Pointer[error]

	stopTasks    context.CancelFunc
	runningTasks sync.WaitGroup
	closeOnce    func() error
}

// View implements store.Store.
func (s *Store) View(ctx context.Context, readFunc func(store.Reader) error) error {
	if err := s.checkUsable(ctx); err != nil {
		return err
	}
	s.mutex.Lock()
	openReaders := s.openReaders
	openReaders.Add(1)
	tx, err := s.beginTransaction(s.activeMemtable.rows.Copy())
	s.mutex.Unlock()
	defer openReaders.Done()
	if err != nil {
		return err
	}
	defer tx.snapshot.Release()
	return readFunc(tx)
}

// Update implements store.Store.
func (s *Store) Update(ctx context.Context, writeFunc func(store.Writer) error) error {
	s.writerMutex.Lock()
	defer s.writerMutex.Unlock()
	if err := s.checkUsable(ctx); err != nil {
		return err
	}
	if err := s.limitMemtable(); err != nil {
		return err
	}
	writes, err := s.collectWrites(writeFunc)
	// writeFunc may have ignored a failed read.
	if err == nil {
		err = s.getFailure()
	}
	if err != nil || len(writes) == 0 {
		return err
	}
	frame, err := s.log.AppendFrame(writes)
	if err != nil {
		return s.recordFailure(err)
	}
	s.applyFrame(frame)
	return nil
}

// collectWrites calls writeFunc in a transaction, and returns its writes in key order.
func (s *Store) collectWrites(writeFunc func(store.Writer) error) ([]*store.Write, error) {
	s.mutex.Lock()
	tx, err := s.beginTransaction(s.activeMemtable.rows) // Only the writer modifies a memtable, so it needs no copy.
	s.mutex.Unlock()
	if err != nil {
		return nil, err
	}
	defer tx.snapshot.Release()
	tx.writes = newRowTree()
	if err := writeFunc(tx); err != nil {
		return nil, err
	}
	return tx.writes.Items(), nil
}

// applyFrame makes a durable frame visible to new transactions.
func (s *Store) applyFrame(frame *segments.Frame) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.activeMemtable.addFrame(frame)
}

func (s *Store) checkUsable(ctx context.Context) error {
	if err := s.getFailure(); err != nil {
		return err
	}
	return ctx.Err()
}

func (s *Store) getFailure() error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// recordFailure returns err, and stops the store if err is corruption or leaves a file's contents unknown.
func (s *Store) recordFailure(err error) error {
	if err == nil {
		return nil
	}
	if _, isCorruption := errors.AsType[*CorruptionError](err); isCorruption || errors.Is(err, segments.ErrUnknownOutcome) {
		s.failure.CompareAndSwap(nil, new(err))
	}
	return err
}

// GetFreeBytes implements store.Store.
func (s *Store) GetFreeBytes() (uint64, error) { return disk.GetFreeBytes(s.config.directory) }

// Close implements store.Store. It commits the index, so that the next Open replays nothing. It returns the error
// that has stopped the store, if any.
func (s *Store) Close() error { return s.closeOnce() }
