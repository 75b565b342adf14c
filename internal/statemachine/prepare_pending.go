package statemachine

import (
	"cmp"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/wire"
)

// preparePending prepares pending under the active rules, with its latest source responses.
func (v *View) preparePending(pending *pendingRecord) *PreparedDecision {
	request := *v.readRequest(pending.EntryIndex)
	request.Approvals = nil
	request.Session = cmp.Or(pending.SessionID, request.Session)
	verified := &VerifiedRequest{request: &request, digest: pending.Digest}
	if v.State.HasSourceSignals(request.Action) {
		verified.sourceResponses = v.readDecisionSummary(cmp.Or(pending.SourceFactsIndex, pending.EntryIndex)).Decision.Sources
	}
	return v.State.Prepare(pending.Agent, verified)
}

// pendingMemoKey identifies one approval of a statement.
type pendingMemoKey struct {
	id     wire.ID
	signal string
}

// preparedPending is a result of preparePending, and the pendingRecord.SourceFactsIndex that it used.
type preparedPending struct {
	*PreparedDecision
	sourceFactsIndex int64
}

// prepareForSignature is preparePending for an approval of signal. It returns nil if v is sequenced and its Memo
// has no preparation that still applies.
func (v *View) prepareForSignature(pending *pendingRecord, signal string) *PreparedDecision {
	key := pendingMemoKey{id: pending.ID, signal: signal}
	if cacheEntry := v.getMemo().preparedPendingRequests[key]; v.isSequenced && cacheEntry != nil && cacheEntry.appliesTo(v.State, pending) {
		cacheEntry.request.Session = cmp.Or(pending.SessionID, cacheEntry.request.Session)
		return cacheEntry.PreparedDecision
	}
	if !v.mayCompute() {
		return nil
	}
	prepared := v.preparePending(pending)
	v.storeResult(&v.getMemo().preparedPendingRequests, key, &preparedPending{PreparedDecision: prepared, sourceFactsIndex: pending.SourceFactsIndex})
	return prepared
}

// appliesTo reports whether preparePending would return an equivalent of p. Prepare reads only whether a request
// has a session, so a repeat that names another session does not make p stale.
func (p *preparedPending) appliesTo(state *State, pending *pendingRecord) bool {
	hasGainedSession := p.request.Session == "" && pending.SessionID != ""
	return p.isCurrent(state) && p.sourceFactsIndex == pending.SourceFactsIndex && !hasGainedSession
}

// signalRequirement is a result of engine.Signal.GetRequirement.
type signalRequirement struct {
	requirement wire.ApprovalRequirement
	denial      *wire.Denial
}

// getRequirement returns signal.GetRequirement for p's request.
func (p *PreparedDecision) getRequirement(signal *engine.Signal) (wire.ApprovalRequirement, *wire.Denial) {
	if cacheEntry, isStored := p.requirements[signal.Spec.Signal]; isStored {
		return cacheEntry.requirement, cacheEntry.denial
	}
	return signal.GetRequirement(p.request)
}

// releaseRequest drops the parsed values of p's request, so that a batch of approvals does not retain those of
// every request. Afterwards p can check signatures, and cannot evaluate its policy.
func (p *PreparedDecision) releaseRequest() {
	if p.denial == nil && p.requirements == nil {
		p.requirements = map[string]signalRequirement{}
		for i := range p.policy.Signals {
			requirement, denial := p.policy.Signals[i].GetRequirement(p.request)
			p.requirements[requirement.Signal] = signalRequirement{requirement: requirement, denial: denial}
		}
	}
	p.request = &wire.Request{Action: p.request.Action, Session: p.request.Session}
	p.policyInput = engine.Input{}
}
