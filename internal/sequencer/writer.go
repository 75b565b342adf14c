package sequencer

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/parmana/parmana/internal/sequencer/commit"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// ErrCommitFailed is the error of every job in a batch that could not be committed. The commit may have
// succeeded nevertheless.
var ErrCommitFailed = wire.Problemf(wire.CodeUnavailable, "the ledger could not be written, so there is no decision; send the same request again")

var errNothingToCommit = errors.New("the batch has no entry to commit")

// commitRetryDelay is how long a job with RetryUntilCommitted waits before it is queued again.
const commitRetryDelay = time.Second

// runWriter commits each batch as one transaction, so concurrent callers share the cost of a commit.
func (s *Sequencer) runWriter() {
	defer close(s.writerDone)
	reduceWakeupLatency()
	for batch := s.queue.takeBatch(); batch != nil; batch = s.queue.takeBatch() {
		s.completeBatch(batch)
	}
}

// completeBatch commits batch, and releases the callers that wait for its jobs.
func (s *Sequencer) completeBatch(batch []*Job) {
	s.commitBatch(batch)
	for _, job := range batch {
		if job.RetryUntilCommitted && errors.Is(job.err, ErrCommitFailed) {
			// A shutdown drops the retry.
			retryJob := &Job{Apply: job.Apply, Agent: job.Agent, SizeBytes: job.SizeBytes, RetryUntilCommitted: true}
			time.AfterFunc(commitRetryDelay, func() { s.EnqueueJob(retryJob) })
		}
		close(job.done)
	}
}

func (s *Sequencer) commitBatch(batch []*Job) {
	var c *commit.Commit
	startTime := time.Now()
	openLog := s.newLogOpener(listPrefetchRanges(batch, s.config.Clock()))
	err := s.config.Store.Update(context.Background(), func(writer store.Writer) error {
		log, err := openLog(writer)
		if err != nil {
			return err
		}
		c = commit.Begin(writer, log)
		if c.State, err = s.loadState(log); err != nil {
			return err
		}
		return s.applyBatch(c, batch)
	})
	if errors.Is(err, errNothingToCommit) {
		return
	}
	s.config.ObserveCommit(len(batch), time.Since(startTime), err)
	if err != nil {
		// Even a rejection may depend on an earlier job of the batch, so every job fails.
		s.config.LogError("commit failed", err)
		for _, job := range batch {
			job.writeSet = nil
			job.err = ErrCommitFailed
		}
		return
	}
	s.publishSnapshot(c.State)
	s.rollbackDetector.raiseMark(c.Log)
	for _, job := range batch {
		if job.writeSet == nil {
			continue
		}
		if job.writeSet.State != nil {
			s.watches.notifyAllRequests()
		} else {
			s.watches.notifyRequests(job.writeSet.PendingIDs)
		}
	}
}

// applyBatch appends the entries of batch and seals c. It returns an error only if the transaction must be
// rolled back. The error of a single job is stored in that job.
func (s *Sequencer) applyBatch(c *commit.Commit, batch []*Job) error {
	signer, err := s.config.GetSigner(c.Log)
	if err != nil {
		return err
	}
	clockTime := s.config.Clock()
	records := &rootCachingLog{Log: c.Log, roots: s.roots, durableSize: c.DurableSize}
	freeSpaceErr := s.CheckFreeSpace()
	// The range of a budget's window depends on the entry's time, which was unknown before the transaction.
	if err := records.Prefetch(listPrefetchRanges(batch, c.Log.GetNextTime(clockTime))); err != nil {
		return err
	}
	for _, job := range batch {
		if job.IsSheddable && freeSpaceErr != nil {
			job.err = freeSpaceErr
			continue
		}
		view := statemachine.NewView(c.State, c.Log, clockTime)
		view.Records = records
		writeSet, text, err := s.applyJob(job, view)
		if errors.Is(err, statemachine.ErrStore) {
			s.config.LogError("a job could not be applied", err)
			err = ErrCommitFailed
		}
		if err != nil {
			job.err = err
			continue
		}
		job.writeSet = writeSet
		if s.config.IsShared && len(writeSet.PendingIDs) > 0 {
			writeSet.Writes = append(writeSet.Writes, buildChangedRequestsWrite(writeSet))
		}
		if err := c.RecordEntry(writeSet, text); err != nil {
			return err
		}
	}
	// On a shared store, "already recorded" may depend on a commit that is not replicated until this one is.
	if c.Log.Head.Size == c.DurableSize && !s.config.IsShared {
		return errNothingToCommit
	}
	return c.SealLog(signer)
}

// applyJob returns the write set of job and the bytes of its entry, which are valid until the next call.
func (s *Sequencer) applyJob(job *Job, view *statemachine.View) (*statemachine.WriteSet, []byte, error) {
	writeSet, err := job.Apply(statemachine.NewSequencedTxn(view))
	if err != nil {
		return nil, nil, err
	}
	text, err := commit.EncodeEntry(s.entryBuffer[:0], &writeSet.Entry)
	if err != nil {
		return nil, nil, err
	}
	return writeSet, text, s.config.AdmitEntry(view.Records, writeSet, len(text))
}

func listPrefetchRanges(batch []*Job, now time.Time) iter.Seq[store.Range] {
	return store.CollectRanges(batch, func(job *Job) []store.Range { return job.Decision.ListPrefetchRanges(now) })
}
