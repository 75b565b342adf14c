package sequencer

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestQueueShedsOnlySheddableJobs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue()
		staleJob := &Job{IsSheddable: true}
		require.NoError(t, q.addJob(staleJob))
		for range maxQueueLength - 1 {
			require.NoError(t, q.addJob(&Job{IsSheddable: true}))
		}
		require.ErrorIs(t, q.addJob(&Job{IsSheddable: true}), ErrOverloaded)
		freezeJob := new(Job)
		require.NoError(t, q.addJob(freezeJob))

		time.Sleep(MaxQueueWait + time.Millisecond)
		require.Equal(t, []*Job{freezeJob}, q.takeBatch())
		_, err := staleJob.Wait()
		require.ErrorIs(t, err, ErrOverloaded)
		freshJob := &Job{IsSheddable: true}
		require.NoError(t, q.addJob(freshJob))
		require.Equal(t, []*Job{freshJob}, q.takeBatch())
	})
}

func TestQueueDelaysABatchForJobsThatAreBeingPrepared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue()
		batches := make(chan []*Job, 1)
		q.addPreparingCount(1)
		require.NoError(t, q.addJob(new(Job)))
		go func() { batches <- q.takeBatch() }()
		synctest.Wait()
		require.Empty(t, batches)
		require.NoError(t, q.addJob(new(Job)))
		q.addPreparingCount(-1)
		assert.Len(t, <-batches, 2)
	})
}

func TestDeferredJobIsCommittedAfterTheBatchDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue()
		startTime := time.Now()
		q.addDeferredJob(new(Job))
		assert.Len(t, q.takeBatch(), 1)
		assert.Equal(t, maxBatchDelay, time.Since(startTime))
	})
}

func TestOnlyALoneJobClaimsABatchAndTheWriterWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue()
		require.Nil(t, q.claimBatch(new(Job), 0), "the writer is not idle")
		batches := make(chan []*Job, 1)
		go func() { batches <- q.takeBatch() }()
		synctest.Wait()
		q.addPreparingCount(1)
		require.Nil(t, q.claimBatch(new(Job), 0), "another job is being prepared")
		require.Len(t, q.claimBatch(new(Job), 1), 1)
		q.addPreparingCount(-1)
		require.Nil(t, q.claimBatch(new(Job), 0), "a batch is already claimed")

		require.NoError(t, q.addJob(&Job{IsUrgent: true}))
		synctest.Wait()
		require.Empty(t, batches)
		q.releaseClaim()
		assert.Len(t, <-batches, 1)
	})
}

func TestP7SlowPreparationDelaysABatchOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue()
		q.addPreparingCount(1)
		for range 2 {
			startTime := time.Now()
			require.NoError(t, q.addJob(new(Job)))
			assert.Len(t, q.takeBatch(), 1)
			assert.Equal(t, maxBatchDelay, time.Since(startTime))
		}
	})
}
