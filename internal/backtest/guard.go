package backtest

import (
	"cmp"
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/wire"
)

func (b *Backtest) isReplacedGuard(guard wire.GuardMatch) bool { return guard.Code == b.documentName }

// evaluateGuard evaluates the draft guard against the decision in entry, and adds any difference to result. It
// enforces the draft even if its mode is monitor.
func (b *Backtest) evaluateGuard(entry *ledger.Entry, result *chunkResult) {
	decision := entry.Decision
	recordedResponse := &decision.Response
	var draftEffect wire.GuardEffect
	if b.guard != nil && b.guard.CoversAction(decision.Action, decision.Effect) {
		clock := statemachine.ZoneClock{Now: entry.Time, RecordedOffsets: decision.ZoneOffsets}
		matchingGuards, _ := engine.MatchGuards([]*engine.Guard{b.guard}, decision.Agent, decision.Request)
		guardResult := engine.CombineGuards(matchingGuards, recordedResponse.Policy.ID == "", clock.GetLocalTime)
		isAllowSuppressed := b.guard.Effect == wire.GuardAllow && recordedResponse.Session != nil && recordedResponse.Session.RequiresApproval
		if !isAllowSuppressed && len(guardResult.Guards)+len(guardResult.MonitoredGuards) > 0 {
			draftEffect = b.guard.Effect
		}
		result.AreRolesIgnored = b.guard.Role != ""
	}
	if predictedOutcome := b.predictOutcome(draftEffect, decision); predictedOutcome != recordedResponse.Outcome {
		b.recordChange(entry, predictedOutcome, wire.Sample{
			Entry: entry.Index, Time: entry.Time, Agent: decision.Agent, Action: decision.Action, ResourceRef: b.selectResource(decision),
			RecordedCause: cmp.Or(recordedResponse.Rule, string(recordedResponse.Code)), DraftCause: string(predictedOutcome),
		}, result)
	}
}

// predictOutcome returns the outcome of decision if draftEffect replaces the effect of the guard with the draft's
// code. draftEffect is empty if the draft does not match.
func (b *Backtest) predictOutcome(draftEffect wire.GuardEffect, decision *ledger.Decision) wire.Outcome {
	recordedResponse := &decision.Response
	effect := draftEffect
	for _, guard := range recordedResponse.Guards {
		if !b.isReplacedGuard(guard) {
			effect = engine.CombineEffects(effect, guard.Effect)
		}
	}
	if recordedResponse.Code == wire.CodeGuardDenied && effect != wire.GuardDeny {
		return wire.Undecided // The denial prevented evaluation of the policy.
	}
	switch effect {
	case wire.GuardDeny:
		return wire.Reject
	case wire.GuardEscalate:
		if draftEffect != wire.GuardEscalate {
			return recordedResponse.Outcome
		}
		if b.hasGuardQuorum(decision) {
			return wire.Approve
		}
		return wire.Pending
	case wire.GuardAllow:
		return wire.Allow
	}
	// No guard matches, so the outcome changes only if the replaced guard caused it.
	if slices.ContainsFunc(recordedResponse.Guards, b.isReplacedGuard) {
		if recordedResponse.Outcome == wire.Allow {
			return wire.Pending
		}
		if recordedResponse.Outcome == wire.Pending && len(listAwaitedSignals(recordedResponse)) == 0 {
			return wire.Undecided
		}
	}
	return recordedResponse.Outcome
}

// hasGuardQuorum reports whether the distinct signers of decision reach the draft guard's quorum. It returns false
// if the draft requires a role, because the decision does not record the signers' roles.
func (b *Backtest) hasGuardQuorum(decision *ledger.Decision) bool {
	signers := map[string]bool{}
	for _, signature := range decision.SignedBy {
		if !signature.HasOpenParameters {
			signers[signature.Signer] = true
		}
	}
	return len(signers) >= b.guard.GetQuorum() && b.guard.Role == ""
}
