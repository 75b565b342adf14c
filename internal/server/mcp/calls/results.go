package calls

import (
	"context"
	"encoding/json/v2"
	"fmt"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/membership"
	"github.com/parmana/parmana/internal/sequencer"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// Result is the outcome of a dispatched call.
type Result struct {
	wire.Result
	// Reply is the tool's response.
	Reply []byte
	// Delivered is true if the agent has received Reply.
	Delivered bool
}

// RecordResult records the result of dispatch. If the result was delivered, it does not wait for the commit:
// a crash in that interval leaves the call unknown, which is safe.
func (t *Tracker) RecordResult(dispatch *DispatchPermit, result Result) {
	job := newResultJob(dispatch, result)
	if result.Delivered {
		t.service.Sequencer.EnqueueDeferredJob(job)
	} else if _, err := t.service.Sequencer.Submit(job); err != nil {
		t.logger.Error("failed to record a call's result; the commit will be retried", "entry", dispatch.EntryIndex, "error", err)
	}
}

func newResultJob(dispatch *DispatchPermit, result Result) *sequencer.Job {
	record := ledger.Result{DecisionIndex: dispatch.EntryIndex, Agent: dispatch.Agent, Result: result.Result, Reporter: ledger.ByGateway}
	if result.Status != wire.Unknown {
		record.Digest = jsonvalue.ComputeDigest(result.Reply)
	}
	job := &sequencer.Job{RetryUntilCommitted: true, Agent: dispatch.Agent, Apply: func(txn *statemachine.Txn) (*statemachine.WriteSet, error) {
		return applyResult(txn, dispatch, record, result)
	}}
	if result.isStored() {
		job.SizeBytes = len(result.Reply)
	}
	return job
}

// isStored reports whether the call's record stores the result, for an identical call to receive.
func (r *Result) isStored() bool { return !r.Delivered || r.Status == wire.Unknown }

func applyResult(txn *statemachine.Txn, dispatch *DispatchPermit, record ledger.Result, result Result) (*statemachine.WriteSet, error) {
	txn.UseMemo(dispatch.memo)
	writeSet, err := txn.ApplyResult(record)
	if err != nil {
		return nil, err
	}
	writeSet.Writes = append(writeSet.Writes, store.Write{Table: dispatchTable, Key: ledger.EncodeInt64(dispatch.EntryIndex)})
	if dispatch.Repeatable {
		return writeSet, nil
	}
	call, err := readCall(txn.Records, dispatch.CallKey)
	if err != nil || call.EntryIndex != dispatch.EntryIndex {
		return writeSet, err
	}
	call.Status = result.Status
	if !result.isStored() {
		writeSet.Writes = append(writeSet.Writes, call.buildCompletionWrite(dispatch.CallKey))
	} else {
		call.Reply = result.Reply
		writeSet.Writes = append(writeSet.Writes, buildWrite(callTable, dispatch.CallKey, call))
	}
	return writeSet, nil
}

// buildCompletionWrite returns the write that completes c. It retains only the generation, which the next identical call needs.
func (c *Call) buildCompletionWrite(key []byte) store.Write {
	if c.Generation == 0 {
		return store.Write{Table: callTable, Key: key}
	}
	return buildWrite(callTable, key, &Call{EntryIndex: c.EntryIndex, Time: c.Time, Completed: true, Generation: c.Generation})
}

// abandonCall queues result for a call that no goroutine will complete. The job appends nothing unless
// dispatch is still in the store.
func (t *Tracker) abandonCall(dispatch *DispatchPermit, result Result) *sequencer.Job {
	job := newResultJob(dispatch, result)
	applyResult := job.Apply
	job.Apply = func(txn *statemachine.Txn) (*statemachine.WriteSet, error) {
		encodedDispatch, err := txn.Records.Get(dispatchTable, ledger.EncodeInt64(dispatch.EntryIndex))
		if err != nil {
			return nil, fmt.Errorf("%w: %w", statemachine.ErrStore, err)
		}
		var storedDispatch DispatchPermit
		if json.Unmarshal(encodedDispatch, &storedDispatch) != nil || storedDispatch.ID != dispatch.ID {
			return nil, errStaleCall
		}
		return applyResult(txn)
	}
	t.service.Sequencer.EnqueueJob(job)
	return job
}

// completeInterruptedCalls records as unknown each call that was in flight in a daemon that has stopped.
func (t *Tracker) completeInterruptedCalls(ctx context.Context) error {
	var interruptedDispatches []*DispatchPermit
	err := t.store.View(ctx, func(reader store.Reader) error {
		return reader.Scan(dispatchTable, nil, nil, func(_, encodedDispatch []byte) error {
			dispatch := new(DispatchPermit)
			if err := json.Unmarshal(encodedDispatch, dispatch); err != nil {
				return err
			}
			isRunning, err := membership.IsRegistered(reader, dispatch.DaemonID)
			if !isRunning && err == nil {
				interruptedDispatches = append(interruptedDispatches, dispatch)
			}
			return err
		})
	})
	var jobs []*sequencer.Job
	for _, dispatch := range interruptedDispatches {
		result := Result{Status: wire.Unknown, Detail: "the daemon stopped while the call was in flight"}
		dispatch.memo = new(statemachine.Memo)
		// If the dry run fails, the job also fails, and the leader's next pass retries both.
		_ = t.service.Sequencer.DryRun(ctx, newResultJob(dispatch, result).Apply)
		jobs = append(jobs, t.abandonCall(dispatch, result))
	}
	for _, job := range jobs {
		_, _ = job.Wait() // a failed commit is retried, and a stale call needs no result
	}
	return err
}
