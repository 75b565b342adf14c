package statemachine

import (
	"cmp"
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/wire"
)

// evaluation is the combined result of guards, sources, rules and budgets for one request and a set of valid
// signatures.
type evaluation struct {
	*engine.Result
	guardResult engine.GuardResult
	offsets     []ledger.ZoneOffset
	buckets     []bucket
	// blockingPermit is set for a budget_exceeded result if the bucket contains an unsettled permit.
	blockingPermit *wire.ChargedPermit
	session        *wire.SessionSummary
	// signedSignalMask is the set of signals whose quorums are met. assignedSignatures are the signatures that fill a quorum
	// slot of any signal.
	signedSignalMask   engine.SignalSet
	assignedSignatures []signature
	// guardSignatures are the signatures that count toward guard quorums. unmetRequirements lists the remaining guard
	// requirements.
	guardSignatures   []signature
	unmetRequirements []wire.ApprovalRequirement
}

// evaluateRequest evaluates prepared with validSignatures. pending is the pending request that prepared
// repeats, or nil.
func (v *View) evaluateRequest(prepared *PreparedDecision, pending *pendingRecord, validSignatures []signature) (e evaluation) {
	e.guardResult, e.offsets = v.evaluateGuards(prepared)
	e.session = v.getSessionSummary(prepared)
	if pending != nil && pending.BlockingSession != nil && (e.session == nil || !e.session.RequiresApproval) {
		e.session = pending.BlockingSession
	}
	if e.session != nil && e.session.RequiresApproval {
		e.guardResult = e.guardResult.RemoveAllowEffect()
	}
	e.Result = e.guardResult.GetFinalResult()
	if e.Result != nil {
		return e
	}
	e.signedSignalMask, e.assignedSignatures = assignSignatures(prepared.policy, validSignatures)
	e.Result = v.getPolicyResult(prepared, e.signedSignalMask)
	for _, guard := range e.guardResult.GetRequiredEscalations() {
		// Signatures assigned to signals come first, so that a permit names the minimum number of signers.
		guardSignatures := v.findGuardSignatures(prepared, guard, slices.Concat(e.assignedSignatures, validSignatures))
		e.guardSignatures = append(e.guardSignatures, guardSignatures...)
		if len(guardSignatures) == guard.GetQuorum() {
			continue
		}
		requirement := wire.ApprovalRequirement{Guard: guard.Code, Role: guard.Role}
		if guard.GetQuorum() > 1 {
			requirement.SignerCount = guard.GetQuorum() - len(guardSignatures)
		}
		e.unmetRequirements = append(e.unmetRequirements, requirement)
	}
	if len(e.unmetRequirements) > 0 && e.Outcome() == wire.Approve {
		e.Result = &engine.Result{Code: wire.CodeApprovalRequired, Rule: cmp.Or(e.Rule, e.unmetRequirements[0].Guard)}
	}
	e.buckets = v.loadBuckets(prepared.buckets)
	v.checkBudgets(&e)
	return e
}

// getPolicyResult returns the result of prepared's policy for the signal set signed. After a failed read it is a denial.
func (v *View) getPolicyResult(prepared *PreparedDecision, signed engine.SignalSet) *engine.Result {
	if result := cmp.Or(prepared.sourceFailure, prepared.findPolicyResult(signed)); result != nil {
		return result
	}
	if !v.mayCompute() {
		return new(engine.Result)
	}
	return prepared.addPolicyResult(signed)
}

// listRequirements returns the unmet approval requirements. For a quorum, SignerCount is the number of missing
// signers.
func (e *evaluation) listRequirements(prepared *PreparedDecision) []wire.ApprovalRequirement {
	if e.Outcome() != wire.Pending {
		return nil
	}
	requirements := prepared.policy.ListRequirements(prepared.request, e.MissingSignals)
	for i, requirement := range requirements {
		if quorum := prepared.findSignal(requirement.Signal).GetQuorum(); quorum > 1 {
			requirements[i].SignerCount = quorum - len(slices.DeleteFunc(slices.Clone(e.assignedSignatures), func(s signature) bool { return s.Signal != requirement.Signal }))
		}
	}
	return append(requirements, e.unmetRequirements...)
}

// listGuardMatches returns the guards that affected the outcome. An escalate guard does not affect a denied
// request.
func (e *evaluation) listGuardMatches() []wire.GuardMatch {
	if e.Outcome() == wire.Reject && e.Code != wire.CodeGuardDenied {
		return nil
	}
	return e.guardResult.ListMatches()
}

// listRequiredSignatures returns the signatures on which the permit depends.
func (e *evaluation) listRequiredSignatures(prepared *PreparedDecision) []signature {
	requiredSignatures := slices.DeleteFunc(slices.Clone(e.assignedSignatures), func(s signature) bool { return !e.signedSignalMask.Has(prepared.policy.FindSignalIndex(s.Signal)) })
	for _, signed := range e.guardSignatures {
		if !slices.ContainsFunc(requiredSignatures, func(otherSignature signature) bool { return otherSignature.getSummary() == signed.getSummary() }) {
			requiredSignatures = append(requiredSignatures, signed)
		}
	}
	return requiredSignatures
}

func (e *evaluation) getStatus() wire.RequestStatus {
	if e.Outcome().IsPermit() {
		return wire.StatusSigned
	}
	return wire.StatusOpen
}
