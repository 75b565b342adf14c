package service

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/sequencer"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/wire"
)

// Results records and reads the results of permits.
type Results struct {
	sequencer *sequencer.Sequencer
	slots     *evaluationSlots
	clock     func() time.Time
	logger    *slog.Logger
}

// ReportResult records result for the permit at permitIndex. The caller is the permit's agent or its executor.
func (r *Results) ReportResult(caller authn.Caller, permitIndex int64, result wire.Result) (*wire.Receipt, error) {
	agent, err := r.findReportingAgent(caller)
	if err != nil {
		return nil, err
	}
	applyResult := sequencer.WrapWithMemo(new(statemachine.Memo), func(txn *statemachine.Txn) (*statemachine.WriteSet, error) {
		agent, reporter, err := authorizeReporter(txn.View, caller, permitIndex)
		if err != nil {
			return nil, err
		}
		return txn.ApplyResult(ledger.Result{DecisionIndex: permitIndex, Agent: agent, Result: result, Reporter: reporter})
	})
	// The dry run reads the permit's whole entry, so it uses one of the agent's slots. The commit does not.
	writeSet, err := sequencer.RetryWhileStale(func(bool) (*statemachine.WriteSet, error) {
		ctx := context.Background()
		runDryRun := func() error { return r.sequencer.DryRun(ctx, applyResult) }
		if err := r.slots.runInSlot(ctx, agent, sequencer.MaxQueueWait, runDryRun); err != nil {
			return nil, err
		}
		return r.sequencer.Submit(&sequencer.Job{Agent: agent, Apply: applyResult})
	})
	if duplicateErr, isDuplicate := errors.AsType[*statemachine.AlreadyRecordedError](err); isDuplicate {
		return &duplicateErr.Receipt, nil
	}
	if err != nil {
		return nil, err
	}
	if voidIndex := writeSet.Entry.Result.VoidIndex; voidIndex != 0 {
		r.logger.Warn("a voided permit was reported as done, and is charged again", "entry", writeSet.Entry.Index, "permit", permitIndex, "void", voidIndex)
	}
	return &wire.Receipt{EntryIndex: writeSet.Entry.Index}, nil
}

// findReportingAgent returns the name of the agent for which caller reports, and reads nothing from the store. A
// frozen agent can report, because a result permits nothing and the action may already have run.
func (r *Results) findReportingAgent(caller authn.Caller) (string, error) {
	if claims := caller.GetTokenClaims(); claims != nil {
		return claims.Subject, nil
	}
	agent, err := caller.FindAgent(r.sequencer.GetSnapshot(), r.clock())
	if err != nil {
		return "", err
	}
	return agent.Name, nil
}

// authorizeReporter returns the agent on whose behalf caller reports on the permit at permitIndex.
func authorizeReporter(view *statemachine.View, caller authn.Caller, permitIndex int64) (agentName string, reporter ledger.Reporter, err error) {
	claims := caller.GetTokenClaims()
	if claims == nil {
		agent, err := caller.RequireAgent(view)
		if err != nil {
			return "", "", err
		}
		return agent.Name, ledger.ByAgent, nil
	}
	// The time distinguishes permits that have the same index before and after a restore.
	permitTime, err := view.GetEntryTime(min(claims.Entry, view.Index-1))
	if err == nil && (claims.Entry != permitIndex || !permitTime.Equal(claims.DecidedAt)) {
		err = wire.Problemf(wire.CodeNotAuthorized, "the token belongs to a different permit than the one at entry %d", permitIndex)
	}
	return claims.Subject, ledger.ByExecutor, err
}

// GetPermit returns the current state of the permit at permitIndex, to a person who has any built-in role.
func (r *Results) GetPermit(ctx context.Context, caller authn.Caller, permitIndex int64) (*wire.Permit, error) {
	return readAsPerson(ctx, r.sequencer, caller, wire.BuiltInRoles, func(view *statemachine.View, _ *ledger.Log) (*wire.Permit, error) {
		return view.GetPermit(permitIndex)
	})
}
