package statemachine

import (
	"cmp"
	"slices"
	"time"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// GetPendingRequest returns the current state of the pending request id.
func (v *View) GetPendingRequest(id wire.ID) (*wire.PendingRequest, error) {
	pending := v.loadPending(id)
	if pending == nil {
		return v.finishRead[*wire.PendingRequest](nil, NewPendingNotFoundProblem(id))
	}
	view := &wire.PendingRequest{ID: id, EntryIndex: pending.EntryIndex, CreatedAt: pending.CreatedAt, ExpiresAt: pending.ExpiresAt}
	prepared := v.preparePending(pending)
	status, consumption := v.getClosedStatus(pending)
	if status == "" {
		var validSignatures []signature
		if prepared.denial == nil {
			validSignatures = v.listValidSignatures(prepared, pending)
		}
		view.ApprovalView, view.Status = v.buildApprovalView(prepared, pending, validSignatures, prepared.denial)
		return v.finishRead(view, nil)
	}
	view.ApprovalView = prepared.buildBaseView(pending.Signatures)
	view.Status = status
	openingDecision := v.readDecisionSummary(pending.EntryIndex).Decision
	view.Resources = openingDecision.Subjects
	view.OpeningPolicy = openingDecision.Response.Policy
	view.Guards = openingDecision.Response.Guards
	view.Session = openingDecision.Response.Session
	if consumption != nil {
		view.Declined = consumption.decline.formatForDisplay()
	}
	return v.finishRead(view, nil)
}

// HasSignatures reports whether the pending request id has a recorded signature, valid or not. It reads no entry.
func (v *View) HasSignatures(id wire.ID) (bool, error) {
	pending := v.loadPending(id)
	return v.finishRead(pending != nil && len(pending.Signatures) > 0, nil)
}

// NewPendingNotFoundProblem returns the problem for an id that does not exist or that the caller may not read.
func NewPendingNotFoundProblem(id wire.ID) error {
	return wire.Problemf(wire.CodeNotFound, "there is no pending request %s", id)
}

// PreviewRequest evaluates verified as if agent sent it now. It records nothing.
func (v *View) PreviewRequest(agent string, verified *VerifiedRequest) (*wire.ApprovalView, error) {
	if _, err := v.State.GetDocument(wire.KindAgent, agent); err != nil {
		return nil, err
	}
	prepared := v.State.Prepare(agent, verified)
	pending, consumption := v.findEarlierRequest(prepared)
	validSignatures, denial := v.collectSignatures(prepared, pending)
	if consumption != nil {
		var response wire.DecisionResponse
		v.denyConsumed(prepared, consumption, &response)
		denial = &wire.Denial{Code: response.Code, Reason: response.Reason}
	}
	approvalView, _ := v.buildApprovalView(prepared, pending, validSignatures, denial)
	return v.finishRead(&approvalView, nil)
}

func (v *View) buildApprovalView(p *PreparedDecision, pending *pendingRecord, validSignatures []signature, denial *wire.Denial) (wire.ApprovalView, wire.RequestStatus) {
	approvalView := p.buildBaseView(validSignatures)
	approvalView.Denial = denial
	if denial != nil {
		return approvalView, wire.StatusOpen
	}
	e := v.evaluateRequest(p, pending, validSignatures)
	approvalView.Session = e.session
	approvalView.Requirements = e.listRequirements(p)
	approvalView.Guards = e.listGuardMatches()
	approvalView.Budgets = listBudgetUsage(e.buckets)
	if e.Outcome() == wire.Reject {
		approvalView.Denial = &wire.Denial{Code: e.Code, Reason: e.Reason}
	}
	return approvalView, e.getStatus()
}

func (p *PreparedDecision) buildBaseView(signatures []signature) wire.ApprovalView {
	approvalView := wire.ApprovalView{Agent: p.agent, Request: *p.request, Effect: p.effect}
	for _, signed := range signatures {
		approvalView.Signatures = append(approvalView.Signatures, signed.getSummary())
	}
	if p.policy == nil {
		return approvalView
	}
	approvalView.Policy = p.policy.Ref
	approvalView.UnverifiedSignals = p.policy.UnverifiedSignals
	approvalView.SourcedSignals = p.sourcedSignals
	for _, requirement := range p.policy.ListRequirements(p.request, engine.AllSignals) {
		approvalView.Specs = append(approvalView.Specs, p.policy.Signals[p.policy.FindSignalIndex(requirement.Signal)].Spec)
	}
	if p.acceptsWholeRequestSignature() {
		approvalView.Specs = append(approvalView.Specs, p.policy.GetWholeRequest().Spec)
	}
	return approvalView
}

// OpenRequest is a pending request that is neither consumed nor expired.
type OpenRequest struct {
	ID         wire.ID
	EntryIndex int64
	ExpiresAt  time.Time
}

// ListOpenRequests returns the open requests of the agents that match agentPattern, oldest first.
func (v *View) ListOpenRequests(agentPattern string) ([]OpenRequest, error) {
	var list []OpenRequest
	v.scanRows(waitingTable, nil, nil, func(key, entry []byte) error {
		expiresAt, id := splitWaitingKey(key)
		if agent := key[:slices.Index(key, 0)]; v.Now.Before(expiresAt) && engine.MatchPattern(agentPattern, string(agent)) {
			list = append(list, OpenRequest{ID: id, EntryIndex: ledger.DecodeInt64(entry), ExpiresAt: expiresAt})
		}
		return nil
	})
	slices.SortFunc(list, func(a, b OpenRequest) int { return cmp.Compare(a.EntryIndex, b.EntryIndex) })
	return v.finishRead(list, nil)
}

// GetSignatureProgress reports whether the entry at index entry added a signature that the pending request id
// still stores, and returns the requirements that were unmet immediately after that entry.
func (v *View) GetSignatureProgress(id wire.ID, entry int64) (unmetRequirements []wire.ApprovalRequirement, signed bool, err error) {
	pending := v.loadPending(id)
	if pending == nil {
		return nil, false, v.failure
	}
	signed = slices.ContainsFunc(pending.Signatures, func(storedSignature signature) bool { return storedSignature.EntryIndex == entry })
	if prepared := v.preparePending(pending); prepared.denial == nil {
		e := v.evaluateRequest(prepared, pending, slices.DeleteFunc(pending.Signatures, func(storedSignature signature) bool {
			return storedSignature.EntryIndex > entry || prepared.checkSignature(storedSignature) != nil
		}))
		unmetRequirements = e.listRequirements(prepared)
	}
	signed, err = v.finishRead(signed, nil)
	return unmetRequirements, signed, err
}

// DescribeDuplicates describes the request at index, once for each resource. That entry's WriteSet must have had ResourceIDs.
func (v *View) DescribeDuplicates(index int64) ([]wire.Duplicate, error) {
	entry := v.readDecisionSummary(index)
	decision := entry.Decision
	baseDuplicate := wire.Duplicate{EntryIndex: index, Time: entry.Time, Status: wire.StatusUsed, Agent: decision.Agent, Action: decision.Action}
	permitIndex := index
	if ref := decision.Response.Pending; ref != nil {
		if pending := v.loadPending(ref.ID); pending != nil {
			closedStatus, consumption := v.getClosedStatus(pending)
			if consumption != nil {
				permitIndex = consumption.entryIndex
			}
			baseDuplicate.ID = ref.ID
			baseDuplicate.Status = cmp.Or(closedStatus, wire.StatusOpen)
			baseDuplicate.IsInterrupted = pending.IsInterrupted
		}
	}
	baseDuplicate.IsVoided = baseDuplicate.Status == wire.StatusUsed && v.getVoidRecord(permitIndex).VoidIndex != 0
	list := make([]wire.Duplicate, len(decision.Subjects))
	for i, resourceRef := range decision.Subjects {
		list[i] = baseDuplicate
		list[i].ResourceRef = resourceRef
	}
	return v.finishRead(list, nil)
}

// ListGovernanceIndexes returns, in order, the indexes of the entries after entry 0 that do not concern a request
// or a session.
func (v *View) ListGovernanceIndexes() ([]int64, error) {
	var entryIndexes []int64
	for _, table := range []store.Table{statementTable, restorePointTable, rotationTable, upgradeTable} {
		v.scanRows(table, nil, nil, func(_, rowValue []byte) error {
			if index := ledger.DecodeInt64(rowValue); index > 0 {
				entryIndexes = append(entryIndexes, index)
			}
			return nil
		})
	}
	slices.Sort(entryIndexes)
	return v.finishRead(entryIndexes, nil)
}
