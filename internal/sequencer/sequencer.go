// Package sequencer is the single writer of a ledger. It queues jobs, applies them in log order, commits
// each batch as one transaction, and returns a job's result only after that commit is durable. It also
// serves consistent reads, and detects a shared store that has lost committed entries.
package sequencer

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/mod/sumdb/note"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// Config contains a Sequencer's dependencies. Every function is required.
type Config struct {
	Store store.Store
	// IsShared is true if other daemons may write to Store.
	IsShared bool
	Clock    func() time.Time
	// MinFreeBytes is the free disk space below which sheddable jobs are rejected.
	MinFreeBytes uint64
	// GetSigner returns the key that signs the next checkpoint of log.
	GetSigner func(log *ledger.Log) (note.Signer, error)
	// AdmitEntry is called with each write set and the size of its entry in bytes, before the entry is
	// appended. It may add writes. An error rejects the job.
	AdmitEntry func(reader store.Reader, writeSet *statemachine.WriteSet, entrySize int) error
	// ObserveCommit is called after each attempt to commit a batch of jobCount jobs.
	ObserveCommit func(jobCount int, duration time.Duration, err error)
	// LogError is called with failures whose cause no caller receives.
	LogError func(message string, err error)
}

// Sequencer is safe for concurrent use.
type Sequencer struct {
	config      Config
	genesisText string
	// snapshot is the latest state that is known to be durable. The revision in the store is authoritative.
	snapshot         atomic.Pointer[statemachine.State]
	rollbackDetector rollbackDetector
	watches          watches
	queue            *queue
	writerDone       chan struct{}

	// Only the goroutine that commits a batch uses these fields.
	roots       rootCache
	entryBuffer [8 << 10]byte
}

// Open loads the configuration snapshot and starts the writer.
func Open(ctx context.Context, config Config) (*Sequencer, error) {
	s := &Sequencer{config: config, roots: rootCache{}, queue: newQueue(), writerDone: make(chan struct{})}
	s.rollbackDetector.rollbackErrors = make(chan *LogRollbackError, 1)
	if err := config.Store.View(ctx, s.loadLedger); err != nil {
		return nil, err
	}
	go s.runWriter()
	return s, nil
}

func (s *Sequencer) loadLedger(reader store.Reader) error {
	log, err := ledger.OpenLog(reader)
	if err != nil {
		return err
	}
	genesisText, err := log.ReadEntry(0)
	if err != nil {
		return err
	}
	signer, err := s.config.GetSigner(log)
	if err != nil {
		return err
	}
	// This comparison prevents the daemon from signing unverifiable checkpoints.
	checkpoint, err := ledger.SignCheckpoint(&log.Head.Tree, log.Head.Rotations, signer)
	if err != nil {
		return err
	}
	if string(checkpoint) != log.Head.Checkpoint {
		return fmt.Errorf("the stored ledger is corrupt: its %d entries do not match its checkpoint", log.Head.Size)
	}
	s.genesisText = string(genesisText)
	s.rollbackDetector.raiseMark(log)
	state, err := statemachine.LoadState(log, jsonvalue.ComputeDigest(genesisText), log.Head.Revision, nil)
	s.snapshot.Store(state)
	return err
}

// Close commits the queued jobs and stops the writer. It leaves the store open.
func (s *Sequencer) Close() {
	s.CloseWatches()
	s.queue.close()
	<-s.writerDone
}

// GetGenesisText returns the exact text of entry 0.
func (s *Sequencer) GetGenesisText() string { return s.genesisText }

// GetSnapshot returns the latest state that this daemon has loaded. On a shared store it may be stale.
func (s *Sequencer) GetSnapshot() *statemachine.State { return s.snapshot.Load() }

// CheckFreeSpace returns the problem disk_low while free disk space is below Config.MinFreeBytes.
func (s *Sequencer) CheckFreeSpace() error {
	freeBytes, err := s.config.Store.GetFreeBytes()
	if err == nil && freeBytes < s.config.MinFreeBytes {
		return wire.Problemf(wire.CodeDiskLow, "free disk space is below the threshold of %d MiB, so decisions have stopped; they resume when space is freed", s.config.MinFreeBytes>>20)
	}
	return err
}

// loadState returns the configuration snapshot at the end of log, which must contain only durable entries.
func (s *Sequencer) loadState(log *ledger.Log) (*statemachine.State, error) {
	cachedState := s.snapshot.Load()
	if cachedState.Revision == log.Head.Revision {
		return cachedState, nil
	}
	state, err := statemachine.LoadState(log, cachedState.Deployment, log.Head.Revision, cachedState)
	if err == nil {
		s.publishSnapshot(state)
	}
	return state, err
}

// publishSnapshot makes state the snapshot, unless a later revision is already published.
func (s *Sequencer) publishSnapshot(state *statemachine.State) {
	for {
		cachedState := s.snapshot.Load()
		if cachedState.Revision >= state.Revision || s.snapshot.CompareAndSwap(cachedState, state) {
			return
		}
	}
}

// Query runs query on one consistent snapshot of the store. It performs no authorization.
func (s *Sequencer) Query(ctx context.Context, query func(*statemachine.View, *ledger.Log) error) error {
	openLog := s.newLogOpener(nil)
	return s.config.Store.View(ctx, func(reader store.Reader) error {
		log, err := openLog(reader)
		if err != nil {
			return err
		}
		state, err := s.loadState(log)
		if err != nil {
			return err
		}
		return query(statemachine.NewView(state, log, s.config.Clock()), log)
	})
}

// Read is Query for a query that returns a result.
func (s *Sequencer) Read[T any](ctx context.Context, query func(*statemachine.View, *ledger.Log) (T, error)) (result T, err error) {
	err = s.Query(ctx, func(view *statemachine.View, log *ledger.Log) error {
		result, err = query(view, log)
		return err
	})
	return result, err
}
