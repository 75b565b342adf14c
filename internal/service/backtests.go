package service

import (
	"cmp"
	"context"
	"time"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/backtest"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/search"
	"github.com/parmana/parmana/internal/sequencer"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// Backtests evaluates draft policies and guards against recorded decisions.
type Backtests struct {
	sequencer *sequencer.Sequencer
	// semaphore admits one backtest at a time, because each uses every core that decisions leave idle.
	semaphore chan struct{}
}

const (
	// backtestTimeSlice is how long one call runs, which bounds the work done for a caller who has disconnected.
	backtestTimeSlice    = 2 * time.Second
	backtestQueueTimeout = 5 * backtestTimeSlice
)

// RunBacktest evaluates the draft in query over the next part of its period. Makers and checkers get counts
// and amounts. Resource ids are included only for a caller who may read requests.
func (b *Backtests) RunBacktest(ctx context.Context, caller authn.Caller, query *wire.BacktestQuery) (*wire.BacktestResult, error) {
	var firstIndex, endIndex int64
	person, err := b.sequencer.Read(ctx, func(view *statemachine.View, log *ledger.Log) (*wire.Person, error) {
		person, err := caller.RequirePerson(view, proposalReaderRoles...)
		if err != nil {
			return nil, err
		}
		firstIndex, endIndex, err = search.FindIndexRange(audit.NewStoredLog(log), query.Since, query.Until)
		return person, err
	})
	if err != nil {
		return nil, err
	}
	draft, err := parseDraft(query)
	if err != nil {
		return nil, err
	}
	select {
	case b.semaphore <- struct{}{}:
		defer func() { <-b.semaphore }()
	case <-time.After(backtestQueueTimeout):
		return nil, wire.Problemf(wire.CodeUnavailable, "other backtests are running; try again")
	}
	nextIndex := max(firstIndex, query.StartEntryIndex)
	run := backtest.Start(query, draft, firstIndex, nextIndex)
	for startTime := time.Now(); nextIndex < endIndex && time.Since(startTime) < backtestTimeSlice; {
		lines, err := b.sequencer.Read(ctx, func(_ *statemachine.View, log *ledger.Log) (lines []byte, err error) {
			lines, nextIndex, err = log.AppendLines(run.AcquireBuffer(), nextIndex, endIndex, backtest.ChunkBytes)
			return lines, err
		})
		if err != nil {
			return nil, err
		}
		if err := run.AddLines(lines); err != nil {
			return nil, err
		}
	}
	result, err := run.Finish()
	if nextIndex < endIndex {
		result.Next = nextIndex
	}
	if statemachine.RequireRole(person, requestReaderRoles...) != nil {
		redactResourceIDs(result)
	}
	return result, err
}

// parseDraft returns the validated draft in query, or nil if query tests a retirement.
func parseDraft(query *wire.BacktestQuery) (*validator.LoadedDocument, error) {
	kind := cmp.Or(query.Kind, wire.KindPolicy)
	draft, unusedField := query.Policy, query.Guard
	if kind == wire.KindGuard {
		draft, unusedField = unusedField, draft
	}
	switch {
	case query.Name == "":
		return nil, wire.Problemf(jsonvalue.CodeInvalidField, `"name" is missing; specify the policy's id or the guard's code`)
	case kind != wire.KindPolicy && kind != wire.KindGuard || !unusedField.IsZero():
		return nil, wire.Problemf(jsonvalue.CodeInvalidField, `send a "policy", or a "guard" with "kind": "guard"`)
	case draft.IsZero():
		return nil, nil
	}
	document, report := validator.CheckDocument(kind, draft)
	if document == nil {
		problem := wire.Problemf(wire.CodeDocumentInvalid, "the draft fails validation: %s", report.Errors[0].Message)
		problem.Diagnostics = report.Errors
		return nil, problem
	}
	return document, nil
}

func redactResourceIDs(result *wire.BacktestResult) {
	redactSamples := func(samples []wire.Sample) {
		for i := range samples {
			samples[i].ResourceID = ""
		}
	}
	for _, change := range result.OutcomeChanges {
		redactSamples(change.Samples)
	}
	for _, missingSignal := range result.MissingSignals {
		redactSamples(missingSignal.Samples)
	}
}
