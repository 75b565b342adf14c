package statemachine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/wire"
)

// ApplyDecision is stage 3 of a decision. It returns the decision entry and its writes.
func (t *Txn) ApplyDecision(prepared *PreparedDecision) (*WriteSet, error) {
	if !prepared.isCurrent(t.State) {
		if !t.mayCompute() {
			return nil, ErrStale
		}
		prepared = t.State.Prepare(prepared.agent, prepared.VerifiedRequest)
	}
	decision := &ledger.Decision{Agent: prepared.agent, Action: prepared.request.Action, Digest: prepared.digest, Request: prepared.request, Subjects: prepared.resourceRefs, Sources: prepared.sourceResponses, Effect: prepared.effect}
	decision.Response = wire.DecisionResponse{Outcome: wire.Reject, Entry: t.Index}
	if prepared.policy != nil {
		decision.Response.Policy = prepared.policy.Ref
	}
	err := t.decideRequest(prepared, decision)
	return t.finishEntry(ledger.Entry{Decision: decision}, err)
}

func (t *Txn) decideRequest(prepared *PreparedDecision, decision *ledger.Decision) error {
	response := &decision.Response
	pending, consumption := t.findEarlierRequest(prepared)
	if consumption != nil {
		t.denyConsumed(prepared, consumption, response)
		return nil
	}
	if pending != nil {
		decision.OpenedAtIndex = pending.EntryIndex
	}
	validSignatures, denial := t.collectSignatures(prepared, pending)
	if denial != nil {
		response.Code = denial.Code
		response.Reason = denial.Reason
		return nil
	}
	e := t.evaluateRequest(prepared, pending, validSignatures)
	if staleSourceResult := t.checkSourceAge(prepared); staleSourceResult != nil {
		e.Result = staleSourceResult
	} else if e.blockingPermit != nil {
		response.ChargedPermit = *e.blockingPermit
	}
	response.Outcome = e.Outcome()
	response.Code = e.Code
	response.Rule = e.Rule
	response.Reason = e.Reason
	response.Guards = e.listGuardMatches()
	decision.MonitoredGuards = e.guardResult.ListMonitorMatches()
	decision.ZoneOffsets = e.offsets
	response.Session = e.session
	switch response.Outcome {
	case wire.Approve, wire.Allow:
		return t.applyPermit(prepared, pending, validSignatures, &e, decision)
	case wire.Pending:
		return t.applyPending(prepared, pending, &e, response)
	case wire.Reject:
	}
	// Approvers see the latest source responses, even if those responses cause a denial.
	if pending != nil && len(prepared.sourceResponses) > 0 && prepared.sourceFailure == nil {
		pending.SourceFactsIndex = t.Index
		t.savePending(pending)
	}
	return nil
}

// findEarlierRequest returns the open pending request that prepared repeats, or else the record of a consumed
// nonce that blocks prepared. Both are nil for a new request.
func (v *View) findEarlierRequest(prepared *PreparedDecision) (*pendingRecord, *consumedRecord) {
	for _, approvalSignature := range prepared.presentedSignatures {
		if prepared.isAuthentic(approvalSignature) {
			if consumption := v.loadConsumedRecord(approvalSignature.Nonce); consumption != nil && !v.isAllowedAgain(prepared, consumption) {
				return nil, consumption
			}
		}
	}
	pending := v.loadLatestPending(prepared)
	if pending == nil {
		return nil, nil
	}
	switch consumption := v.loadConsumedRecord(pending.ID); {
	case consumption != nil && v.Now.Before(pending.getDedupExpiry()) && !v.wasAllowed(consumption) && !v.isAllowedAgain(prepared, consumption):
		return nil, consumption
	case consumption != nil || !v.Now.Before(pending.ExpiresAt):
		return nil, nil
	}
	return pending, nil
}

// wasAllowed reports whether an allow guard's permit wrote consumption. Such a permit used no approval, so a repeat
// of the pending request is evaluated as a new request.
func (v *View) wasAllowed(consumption *consumedRecord) bool {
	return v.State.Rules.HasRepeatableAllows && consumption.decline == nil && v.readDecisionSummary(consumption.entryIndex).Decision.Response.Outcome == wire.Allow
}

// isAllowedAgain reports whether an allow guard permits prepared now, although its nonce has the record consumption.
// A write that a person approved stays consumed, so that a retry after a lost response cannot execute it twice.
func (v *View) isAllowedAgain(prepared *PreparedDecision, consumption *consumedRecord) bool {
	if !v.State.Rules.HasRepeatableAllows || consumption.decline != nil || prepared.denial != nil || prepared.policy != engine.ToolDefault {
		return false
	}
	if prepared.effect != wire.Read && !v.wasAllowed(consumption) {
		return false
	}
	// A later open request may have a hold, which the guard cannot override.
	latestPending := v.loadLatestPending(prepared)
	if latestPending != nil && (v.loadConsumedRecord(latestPending.ID) != nil || !v.Now.Before(latestPending.ExpiresAt)) {
		latestPending = nil
	}
	e := v.evaluateRequest(prepared, latestPending, nil)
	return e.Outcome() == wire.Allow
}

func (v *View) denyConsumed(prepared *PreparedDecision, consumption *consumedRecord, response *wire.DecisionResponse) {
	if decline := consumption.decline; decline != nil {
		response.Code = wire.CodeApprovalDeclined
		response.Reason = fmt.Sprintf(semantics.V1DeclinedFormat, decline.By, cmp.Or(decline.formatForDisplay().Reason, semantics.V1NoDeclineReason))
		if v.State.Rules.HasStructuredReasons {
			response.Declined = decline.Declined
		}
		return
	}
	if voidIndex := v.getVoidRecord(consumption.entryIndex).VoidIndex; voidIndex != 0 {
		response.Code = wire.CodeVoided
		response.Reason = fmt.Sprintf("The permit at entry %d was voided at entry %d, and must not be executed. To request the action again, send a new requestId.", consumption.entryIndex, voidIndex)
		return
	}
	response.Code = wire.CodeApprovalUsed
	// An executor may act on the original response, so it is returned only for the same agent and request digest.
	if permit := v.readDecisionSummary(consumption.entryIndex); permit.Decision.Agent == prepared.agent && permit.Decision.Digest == prepared.digest {
		response.Original = new(permit.Decision.Response)
		if v.State.Rules.HasDecisionIDs {
			response.Original.DecisionID = v.getDecisionID(permit, prepared.request.RequestID)
		}
		response.Reason = fmt.Sprintf("This request was already approved, at entry %d. To repeat the action intentionally, send a new requestId.", consumption.entryIndex)
	} else {
		response.Reason = "This approval was already consumed by a request that differs from this one."
	}
}

// collectSignatures returns every approval that is valid for the request now. It returns a denial if the agent
// presented an invalid approval.
func (v *View) collectSignatures(prepared *PreparedDecision, pending *pendingRecord) ([]signature, *wire.Denial) {
	if prepared.denial != nil {
		return nil, prepared.denial
	}
	for _, approvalSignature := range prepared.presentedSignatures {
		if denial := v.checkNewSignature(prepared, approvalSignature); denial != nil {
			return nil, denial
		}
	}
	if pending == nil {
		return prepared.presentedSignatures, nil
	}
	return append(v.listValidSignatures(prepared, pending), prepared.presentedSignatures...), nil
}

// applyPermit charges the budgets and consumes the nonce of every valid signature, required or not, so that
// surplus signatures cannot authorize a second execution.
func (t *Txn) applyPermit(prepared *PreparedDecision, pending *pendingRecord, validSignatures []signature, e *evaluation, decision *ledger.Decision) error {
	if e.Outcome() == wire.Approve && e.signedSignalMask == 0 && len(e.guardSignatures) == 0 {
		return fmt.Errorf("%s would be approved with no signature, so the store is corrupt", prepared.request.Action)
	}
	t.addCharges(e.buckets, t.Index, t.Now)
	if t.State.Rules.HasDecisionIDs {
		decision.Response.DecisionID = deriveDecisionID(t.State.Rules, &ledger.Entry{Index: t.Index, Time: t.Now, Decision: decision}, prepared.request.RequestID)
	}
	for _, approvalSignature := range e.listRequiredSignatures(prepared) {
		decision.SignedBy = append(decision.SignedBy, ledger.Signature{Signature: approvalSignature.getSummary(), EntryIndex: approvalSignature.EntryIndex, HasOpenParameters: approvalSignature.RequestDigest == "", SourceFactsIndex: approvalSignature.SourceFactsIndex})
	}
	if len(prepared.resourceRefs) > 1 {
		decision.Subjects = prepared.policy.ListResources(prepared.request, e.signedSignalMask) // reports sum only the signed resources
	}
	if pending == nil {
		t.writeSet.ResourceIDs = t.foldResources(decision.Subjects)
	} else {
		t.closePending(pending, nil)
	}
	for _, approvalSignature := range validSignatures {
		// An allow may repeat with an approval that is already consumed, whose record must not change.
		if e.Outcome() != wire.Allow || t.loadConsumedRecord(approvalSignature.Nonce) == nil {
			t.consumeNonce(approvalSignature.Nonce, nil)
		}
	}
	return nil
}

// applyPending opens a pending request if pending is nil, and otherwise updates it. It stores the approvals that
// the agent presented, so that the request's status can be computed from the stored record alone.
func (t *Txn) applyPending(prepared *PreparedDecision, pending *pendingRecord, e *evaluation, response *wire.DecisionResponse) error {
	isChanged := pending == nil
	requirements := e.listRequirements(prepared)
	if isChanged {
		var err error
		if pending, err = t.openPending(prepared, requirements); err != nil {
			return err
		}
	} else if len(prepared.sourceResponses) > 0 {
		pending.SourceFactsIndex = t.Index
		isChanged = true
	}
	// The request digest excludes the session, so a repeat may name a different session.
	if e.session != nil && pending.SessionID != e.session.ID {
		pending.SessionID = e.session.ID
		isChanged = true
	}
	if t.State.Rules.PersistsHolds && pending.setBlockingSession(e.session) {
		isChanged = true
	}
	for _, approvalSignature := range prepared.presentedSignatures {
		isStored := func(storedSignature signature) bool {
			return storedSignature.getSummary() == approvalSignature.getSummary()
		}
		if !slices.ContainsFunc(t.listValidSignatures(prepared, pending), isStored) {
			pending.addSignature(prepared, signature{Signed: approvalSignature.Signed, EntryIndex: t.Index})
			isChanged = true
		}
	}
	if isChanged {
		t.savePending(pending)
	}
	response.Pending = &wire.PendingRef{ID: pending.ID, Requirements: requirements}
	response.Reason = formatPendingReason(requirements, response.Guards)
	if e.session != nil && e.session.RequiresApproval {
		response.Reason = "No guard can allow a call in this session now. " + response.Reason
	}
	return nil
}

func formatPendingReason(requirements []wire.ApprovalRequirement, guards []wire.GuardMatch) string {
	var names []string
	for _, requirement := range requirements[:min(len(requirements), 2*engine.MaxApprovalSignals)] {
		name := cmp.Or(requirement.Signal, requirement.Guard, "this call")
		if requirement.Role != "" {
			name += " as " + string(requirement.Role)
		}
		if requirement.SignerCount > 1 {
			name += fmt.Sprintf(" (%d people)", requirement.SignerCount)
		}
		names = append(names, name)
	}
	reason := fmt.Sprintf("This request requires a person's signature for %s. Send the same request again once it is signed.", strings.Join(names, ", and one for "))
	if len(guards) > 0 {
		return fmt.Sprintf("%s: %s %s", guards[0].Code, guards[0].Reason, reason)
	}
	return reason
}
