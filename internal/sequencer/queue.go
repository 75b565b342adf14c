package sequencer

import (
	"slices"
	"sync"
	"time"

	"github.com/parmana/parmana/wire"
)

const (
	maxQueueLength = 4096
	// reservedJobsPerAgent is the number of jobs that an agent may have in a queue that other agents have filled.
	reservedJobsPerAgent = 64
	// minEagerBatchSize is the number of jobs that starts a commit even while more are being prepared.
	minEagerBatchSize = 32
	// MaxQueueWait is how long sheddable work may wait before it is rejected.
	MaxQueueWait = 5 * time.Second
	// maxBatchDelay is how long a job waits to share the commit of another job.
	maxBatchDelay = 5 * time.Millisecond
)

// ErrOverloaded is the error for work that was shed before any of it was done.
var ErrOverloaded = wire.Problemf(wire.CodeUnavailable, "the daemon is overloaded; send the same request again")

var errShuttingDown = wire.Problemf(wire.CodeUnavailable, "the daemon is shutting down; send the same request again")

// queue passes jobs to the writer in batches. A commit of any size costs as much as several decisions, so
// a batch is delayed for the jobs that are being prepared. If their preparation is slow, the delay ends after maxBatchDelay.
type queue struct {
	mutex      sync.Mutex
	batchReady sync.Cond
	jobs       []*Job
	// deferredCount is the number of queued jobs that do not start a commit by themselves.
	deferredCount  int
	preparingCount int
	hasUrgentJob   bool
	isClosed       bool
	// delayTimer starts when a job is first queued while preparingCount > 0, and sets isOverdue after maxBatchDelay.
	delayTimer *time.Timer
	isOverdue  bool
	// isWriterIdle is true while takeBatch waits, and isClaimed while a caller commits a batch instead of the writer.
	isWriterIdle, isClaimed bool
}

func newQueue() *queue {
	q := new(queue)
	q.batchReady.L = &q.mutex
	q.delayTimer = time.AfterFunc(time.Hour, func() {
		q.mutex.Lock()
		defer q.mutex.Unlock()
		q.isOverdue = len(q.jobs) > q.deferredCount
		q.batchReady.Signal()
	})
	q.delayTimer.Stop()
	return q
}

// addPreparingCount adds delta to the number of jobs that are being prepared.
func (q *queue) addPreparingCount(delta int) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.preparingCount += delta
	if q.isBatchReady() {
		q.batchReady.Signal()
	}
}

func (q *queue) addJob(job *Job) error {
	job.done = make(chan struct{})
	job.queuedAt = time.Now()
	q.mutex.Lock()
	defer q.mutex.Unlock()
	switch {
	case q.isClosed:
		return errShuttingDown
	case job.IsSheddable && q.isFullFor(job.Agent):
		return ErrOverloaded
	}
	q.jobs = append(q.jobs, job)
	q.hasUrgentJob = q.hasUrgentJob || job.IsUrgent
	if q.isBatchReady() {
		q.batchReady.Signal()
	} else if len(q.jobs) == q.deferredCount+1 {
		q.delayTimer.Reset(maxBatchDelay)
	}
	return nil
}

// isFullFor reports whether the queue has no capacity for a sheddable job of agent.
func (q *queue) isFullFor(agent string) bool {
	if len(q.jobs) < maxQueueLength {
		return false
	}
	jobCount := 0
	for i := 0; i < len(q.jobs) && jobCount < reservedJobsPerAgent; i++ {
		if q.jobs[i].Agent == agent {
			jobCount++
		}
	}
	return jobCount == reservedJobsPerAgent || len(q.jobs) >= 2*maxQueueLength
}

// addDeferredJob queues a job whose own commit would delay its caller's next request.
func (q *queue) addDeferredJob(job *Job) {
	job.done = make(chan struct{})
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.jobs = append(q.jobs, job)
	q.deferredCount++
	time.AfterFunc(maxBatchDelay, func() {
		q.mutex.Lock()
		defer q.mutex.Unlock()
		if slices.Contains(q.jobs, job) {
			q.deferredCount = 0
			q.batchReady.Signal()
		}
	})
}

// claimBatch returns a batch of job and the deferred jobs if nothing else is waiting, being prepared or being
// committed, and otherwise nil. ownPreparingCount is 1 if job still counts as being prepared. The caller must commit
// the batch and then call releaseClaim.
func (q *queue) claimBatch(job *Job, ownPreparingCount int) []*Job {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if !q.isWriterIdle || q.isClaimed || q.isClosed || len(q.jobs) > q.deferredCount || q.preparingCount > ownPreparingCount {
		return nil
	}
	job.done = make(chan struct{})
	batch := append(slices.Clone(q.jobs), job)
	q.jobs = slices.Delete(q.jobs, 0, len(q.jobs))
	q.deferredCount = 0
	q.isClaimed = true
	return batch
}

func (q *queue) releaseClaim() {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.isClaimed = false
	if q.isBatchReady() {
		q.batchReady.Signal()
	}
}

func (q *queue) isBatchReady() bool {
	if q.isClaimed {
		return false
	}
	return q.isClosed || q.hasUrgentJob || len(q.jobs) >= minEagerBatchSize || len(q.jobs) > q.deferredCount && (q.preparingCount == 0 || q.isOverdue)
}

// takeBatch blocks until a batch is ready. It returns nil once the queue is closed and empty.
func (q *queue) takeBatch() []*Job {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.shedStaleJobs()
	q.isWriterIdle = true
	for !q.isBatchReady() {
		q.batchReady.Wait()
	}
	q.isWriterIdle = false
	var batch []*Job
	batch, q.jobs = splitBatch(q.jobs)
	q.delayTimer.Stop()
	q.isOverdue = len(q.jobs) > 0 // They have already waited for one batch.
	q.hasUrgentJob = false
	q.deferredCount = 0
	return batch
}

// shedStaleJobs rejects the sheddable jobs that are older than MaxQueueWait, whose callers have probably timed out.
func (q *queue) shedStaleJobs() {
	cutoffTime := time.Now().Add(-MaxQueueWait)
	q.jobs = slices.DeleteFunc(q.jobs, func(job *Job) bool {
		isStale := job.IsSheddable && job.queuedAt.Before(cutoffTime)
		if isStale {
			job.err = ErrOverloaded
			close(job.done)
		}
		return isStale
	})
}

func (q *queue) close() {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.isClosed = true
	q.batchReady.Signal()
}
