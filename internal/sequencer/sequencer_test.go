package sequencer_test

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/mod/sumdb/note"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/sequencer"
	"github.com/parmana/parmana/internal/sequencer/commit"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/bolt"
	"github.com/parmana/parmana/wire"
)

// faultInjectingStore injects failures into the store that it wraps.
type faultInjectingStore struct {
	store.Store
	failingUpdateCount atomic.Int32
	isDiskFull         atomic.Bool
}

func (s *faultInjectingStore) Update(ctx context.Context, write func(store.Writer) error) error {
	if s.failingUpdateCount.Add(-1) >= 0 {
		return errors.New("injected failure")
	}
	return s.Store.Update(ctx, write)
}

func (s *faultInjectingStore) GetFreeBytes() (uint64, error) {
	if s.isDiskFull.Load() {
		return 0, nil
	}
	return math.MaxUint64, nil
}

type fixture struct {
	*sequencer.Sequencer
	store *faultInjectingStore
	// genesisOnlyStore is a second store that contains the same ledger's entry 0.
	genesisOnlyStore store.Store
}

func createStore(t *testing.T, key *ledger.Key, genesis *ledger.Genesis, genesisTime time.Time) store.Store {
	t.Helper()
	s, err := bolt.Create(filepath.Join(t.TempDir(), "ledger.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	require.NoError(t, s.Update(t.Context(), func(writer store.Writer) error {
		log, err := ledger.OpenLog(writer)
		require.NoError(t, err)
		writeSet, err := statemachine.NewTxn(statemachine.NewView(nil, log, genesisTime)).ApplyGenesis(genesis)
		require.NoError(t, err)
		text, err := commit.EncodeEntry(nil, &writeSet.Entry)
		require.NoError(t, err)
		c := commit.Begin(writer, log)
		return errors.Join(c.RecordEntry(writeSet, text), c.SealLog(key))
	}))
	return s
}

func openSequencer(t *testing.T, isShared bool) *fixture {
	t.Helper()
	t.Parallel()
	key, err := ledger.GenerateKey(ledger.NewOrigin())
	require.NoError(t, err)
	genesis := &ledger.Genesis{FormatVersion: ledger.Format, SemanticsVersion: ledger.Semantics, LogKey: key.VerifierKey}
	for _, name := range []string{"asha", "ravi"} {
		signer, _, err := approvals.GenerateKey(nil)
		require.NoError(t, err)
		genesis.Founders = append(genesis.Founders, wire.Person{Name: name, Roles: wire.BuiltInRoles, Keys: []string{approvals.FormatPublicKey(signer.PublicKey())}})
	}
	genesisTime := time.Now()
	f := &fixture{store: &faultInjectingStore{Store: createStore(t, key, genesis, genesisTime)}, genesisOnlyStore: createStore(t, key, genesis, genesisTime)}
	f.Sequencer, err = sequencer.Open(t.Context(), sequencer.Config{
		Store: f.store, IsShared: isShared, Clock: time.Now, MinFreeBytes: 1,
		GetSigner:     func(*ledger.Log) (note.Signer, error) { return key, nil },
		AdmitEntry:    func(store.Reader, *statemachine.WriteSet, int) error { return nil },
		ObserveCommit: func(int, time.Duration, error) {},
		LogError:      func(string, error) {},
	})
	require.NoError(t, err)
	t.Cleanup(f.Close)
	return f
}

// newRestoreJob returns a job whose entry needs no signature and changes the state.
func newRestoreJob() *sequencer.Job { return &sequencer.Job{Apply: (*statemachine.Txn).ApplyRestore} }

func (f *fixture) countEntries(t *testing.T) int64 {
	t.Helper()
	entryCount, err := f.Read(t.Context(), func(_ *statemachine.View, log *ledger.Log) (int64, error) { return log.Head.Size, nil })
	require.NoError(t, err)
	return entryCount
}

func TestConcurrentJobsGetConsecutiveIndexesAndSeeEarlierState(t *testing.T) {
	f := openSequencer(t, false)
	const jobCount = 40
	entryIndexes := make([]int64, jobCount)
	var submitters sync.WaitGroup
	for i := range jobCount {
		submitters.Go(func() {
			writeSet, err := f.PrepareAndSubmit(func() (*sequencer.Job, error) { return newRestoreJob(), nil })
			if assert.NoError(t, err) {
				entryIndexes[i] = writeSet.Entry.Index
			}
		})
	}
	submitters.Wait()
	slices.Sort(entryIndexes)
	assert.Len(t, slices.Compact(entryIndexes), jobCount)
	assert.EqualValues(t, jobCount+1, f.countEntries(t))
	assert.Len(t, f.GetSnapshot().ListFreezes(), jobCount)
}

func TestRejectedJobAppendsNothing(t *testing.T) {
	f := openSequencer(t, false)
	rejectionErr := errors.New("rejected")
	_, err := f.Submit(&sequencer.Job{Apply: func(*statemachine.Txn) (*statemachine.WriteSet, error) { return nil, rejectionErr }})
	require.ErrorIs(t, err, rejectionErr)
	assert.EqualValues(t, 1, f.countEntries(t))
}

func TestP5FailedCommitReturnsNoWriteSetAndPublishesNoState(t *testing.T) {
	f := openSequencer(t, false)
	f.store.failingUpdateCount.Store(1)
	writeSet, err := f.Submit(newRestoreJob())
	require.ErrorIs(t, err, sequencer.ErrCommitFailed)
	assert.Nil(t, writeSet)
	assert.Empty(t, f.GetSnapshot().ListFreezes())
}

func TestJobIsRetriedUntilCommitted(t *testing.T) {
	f := openSequencer(t, false)
	changeNotifications, stop := f.WatchRequest(wire.NewID())
	defer stop()
	f.store.failingUpdateCount.Store(1)
	job := newRestoreJob()
	job.RetryUntilCommitted = true
	_, err := f.Submit(job)
	require.ErrorIs(t, err, sequencer.ErrCommitFailed)
	<-changeNotifications
	assert.EqualValues(t, 2, f.countEntries(t))
}

func TestLowDiskSpaceRejectsOnlySheddableJobs(t *testing.T) {
	f := openSequencer(t, false)
	f.store.isDiskFull.Store(true)
	sheddableJob := newRestoreJob()
	sheddableJob.IsSheddable = true
	_, err := f.Submit(sheddableJob)
	require.ErrorContains(t, err, "free disk space")
	_, err = f.Submit(newRestoreJob())
	require.NoError(t, err)
}

func TestP2RollbackOfASharedStoreIsDetected(t *testing.T) {
	f := openSequencer(t, true)
	_, err := f.Submit(newRestoreJob())
	require.NoError(t, err)
	f.store.Store = f.genesisOnlyStore
	_, err = f.Submit(newRestoreJob())
	require.ErrorIs(t, err, sequencer.ErrCommitFailed)
	assert.EqualValues(t, 1, (<-f.WatchRollback()).EntryIndex)
	assert.ErrorAs(t, f.Query(t.Context(), func(*statemachine.View, *ledger.Log) error { return nil }), new(*sequencer.LogRollbackError))
}
