package sequencer

import (
	"fmt"
	"runtime/debug"
	"time"

	"github.com/parmana/parmana/internal/statemachine"
)

// ApplyFunc applies one entry in the writer.
type ApplyFunc func(*statemachine.Txn) (*statemachine.WriteSet, error)

// Job is one entry that waits to be appended. A Job is submitted at most once.
type Job struct {
	Apply ApplyFunc
	// IsSheddable marks a job that is rejected when disk space is low or the queue is overloaded. A job that
	// restricts, such as a freeze, is never sheddable.
	IsSheddable bool
	// IsUrgent marks a job that restricts, and has priority over the jobs that are already queued.
	IsUrgent bool
	// Agent is the agent whose share of the queue and of a batch the job uses. It is empty for people's statements.
	Agent string
	// SizeBytes is the approximate size of what the job writes. It may be zero for a job of a few KiB.
	SizeBytes int
	// RetryUntilCommitted marks a job that no caller would repeat. It is queued again after a failed commit.
	RetryUntilCommitted bool
	// Decision, if set, determines the rows that the writer prefetches.
	Decision *statemachine.PreparedDecision

	queuedAt time.Time
	// priorityRank and isTaken belong to splitBatch.
	priorityRank int
	isTaken      bool
	writeSet     *statemachine.WriteSet
	err          error
	done         chan struct{}
}

// Wait blocks until the queued job is durable or has failed, and returns its write set.
func (j *Job) Wait() (*statemachine.WriteSet, error) {
	<-j.done
	return j.writeSet, j.err
}

// EnqueueJob queues job without waiting. Job.Wait returns the error if the queue rejects job.
func (s *Sequencer) EnqueueJob(job *Job) {
	if err := s.queue.addJob(job); err != nil {
		job.err = err
		close(job.done)
	}
}

// EnqueueDeferredJob queues a job that no caller waits for. The job shares the next commit, or has its own
// after maxBatchDelay.
func (s *Sequencer) EnqueueDeferredJob(job *Job) { s.queue.addDeferredJob(job) }

// Submit queues job, and returns its write set once that is durable.
func (s *Sequencer) Submit(job *Job) (*statemachine.WriteSet, error) {
	return s.commitOrWait(job, s.claimOrEnqueue(job, 0))
}

// PrepareAndSubmit is Submit for the job that prepareJob returns. The writer delays its next batch while prepareJob runs,
// for at most maxBatchDelay.
func (s *Sequencer) PrepareAndSubmit(prepareJob func() (*Job, error)) (*statemachine.WriteSet, error) {
	job, claimedBatch, err := s.prepareAndEnqueue(prepareJob)
	if err != nil {
		return nil, err
	}
	return s.commitOrWait(job, claimedBatch)
}

func (s *Sequencer) prepareAndEnqueue(prepareJob func() (*Job, error)) (job *Job, claimedBatch []*Job, err error) {
	s.queue.addPreparingCount(1)
	defer s.queue.addPreparingCount(-1)
	if job, err = prepareJob(); err != nil {
		return nil, nil, err
	}
	return job, s.claimOrEnqueue(job, 1), nil
}

// claimOrEnqueue queues job, unless it returns a batch that the caller must commit.
func (s *Sequencer) claimOrEnqueue(job *Job, ownPreparingCount int) (claimedBatch []*Job) {
	if claimedBatch = s.queue.claimBatch(job, ownPreparingCount); claimedBatch == nil {
		s.EnqueueJob(job)
	}
	return claimedBatch
}

// commitOrWait returns the result of job. An uncontended caller commits claimedBatch on its own goroutine, because waking the
// writer's thread and being woken by it would add two context switches to its latency.
func (s *Sequencer) commitOrWait(job *Job, claimedBatch []*Job) (*statemachine.WriteSet, error) {
	if claimedBatch != nil {
		defer s.queue.releaseClaim()
		defer exitOnPanic()
		s.completeBatch(claimedBatch)
	}
	return job.Wait()
}

// exitOnPanic makes a panic end the process, as one in the writer's goroutine does. An HTTP server would recover
// from it, and leave the other jobs of the batch unfinished.
func exitOnPanic() {
	if cause := recover(); cause != nil {
		message := fmt.Sprintf("%v\n%s", cause, debug.Stack())
		go func() { panic(message) }()
		select {}
	}
}
