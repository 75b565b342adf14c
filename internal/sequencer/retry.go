package sequencer

import (
	"context"
	"errors"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/wire"
)

// maxAttempts is the number of times that one operation is prepared and queued.
const maxAttempts = 3

// ErrTooManyAttempts is the error of an operation whose preparation was stale maxAttempts times.
var ErrTooManyAttempts = wire.Problemf(wire.CodeUnavailable, "the rules or the pending request changed %d times while this request was processed, so nothing was recorded; send the same request again", maxAttempts)

// RetryWhileStale calls runAttempt until its error is not statemachine.ErrStale, at most maxAttempts times.
func RetryWhileStale(runAttempt func(isRetry bool) (*statemachine.WriteSet, error)) (*statemachine.WriteSet, error) {
	for attemptIndex := range maxAttempts {
		if writeSet, err := runAttempt(attemptIndex > 0); !errors.Is(err, statemachine.ErrStale) {
			return writeSet, err
		}
	}
	return nil, ErrTooManyAttempts
}

// DryRun calls apply on a read snapshot, on the caller's goroutine, and discards its write set. It returns no
// AlreadyRecordedError, because on a shared store only the writer can confirm that the earlier entry is replicated.
func (s *Sequencer) DryRun(ctx context.Context, apply ApplyFunc) error {
	err := s.Query(ctx, func(view *statemachine.View, _ *ledger.Log) error {
		_, err := apply(statemachine.NewTxn(view))
		return err
	})
	if _, isDuplicate := errors.AsType[*statemachine.AlreadyRecordedError](err); isDuplicate {
		return nil
	}
	return err
}

// SubmitAfterDryRun submits a copy of job after a dry run, which fills the Memo that the writer needs. A job
// that the dry run rejects is never queued. job.Apply must have no side effects. beforeRetry, if not nil, is
// called before each attempt after the first.
func (s *Sequencer) SubmitAfterDryRun(ctx context.Context, job Job, beforeRetry func() error) (*statemachine.WriteSet, error) {
	job.Apply = WrapWithMemo(new(statemachine.Memo), job.Apply)
	return RetryWhileStale(func(isRetry bool) (*statemachine.WriteSet, error) {
		if isRetry && beforeRetry != nil {
			if err := beforeRetry(); err != nil {
				return nil, err
			}
		}
		if err := s.DryRun(ctx, job.Apply); err != nil {
			return nil, err
		}
		return s.Submit(new(job))
	})
}

// WrapWithMemo returns apply with memo as the Memo of its Txn.
func WrapWithMemo(memo *statemachine.Memo, apply ApplyFunc) ApplyFunc {
	return func(txn *statemachine.Txn) (*statemachine.WriteSet, error) {
		txn.UseMemo(memo)
		return apply(txn)
	}
}
