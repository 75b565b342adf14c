package statemachine

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// deriveDecisionID returns the idempotency key of the permit in entry, which was decided under rules.
// The time is part of the id because a restore reuses entry indexes. Of the request, only requestID is needed.
func deriveDecisionID(rules *semantics.Rules, entry *ledger.Entry, requestID string) string {
	decision := entry.Decision
	// An allow consumes no nonce, so each repeat is a new permit. A requestId declares that the repeats are one
	// operation.
	if decision.Response.Outcome == wire.Allow && requestID != "" {
		return fmt.Sprintf("%x", sha256.Sum256([]byte(decision.Agent+" "+string(decision.Digest))))
	}
	id := fmt.Sprintf("%d-%d", entry.Index, entry.Time.UnixMilli())
	if rules.HasDecisionIDs {
		id += "-" + strings.TrimPrefix(string(decision.Digest), "sha256:")[:8]
	}
	return id
}

// getDecisionID returns the decisionId of a recorded permit. For a permit that was recorded without one,
// that is the jti which its token had.
func (v *View) getDecisionID(permit *ledger.Entry, requestID string) string {
	if id := permit.Decision.Response.DecisionID; id != "" {
		return id
	}
	return deriveDecisionID(v.State.GetRulesByIndex(permit.Index), permit, requestID)
}

// loadPermit returns the entry at index as readPermitCandidate does, or a problem if that entry is not a permit.
func (v *View) loadPermit(index int64) (*ledger.Entry, error) {
	if index < 1 || index >= v.Index {
		return nil, wire.Problemf(wire.CodeNotFound, "there is no permit at entry %d; the last entry is %d", index, v.Index-1)
	}
	entry := v.readPermitCandidate(index)
	if entry.Decision == nil || !entry.Decision.Response.IsPermit() {
		return nil, wire.Problemf(wire.CodeNotFound, "entry %d is not a permit; specify the entry index of the response that had status 200", index)
	}
	return entry, nil
}

// loadPermitPolicy compiles the policy version that decided permit. It returns nil for a tool with no policy.
func (v *View) loadPermitPolicy(permit *ledger.Entry) *engine.Policy {
	reportOperation("compile the policy of a permit")
	ref := permit.Decision.Response.Policy
	if ref.ID == "" {
		return nil
	}
	digest := jsonvalue.Digest(v.getRow(versionTable, joinKey(ref.ID, ref.Version)))
	document, err := validator.ReloadWithRules(v.State.GetRulesByIndex(permit.Index), wire.KindPolicy, v.getDocumentText(digest))
	if err != nil {
		v.recordFailure(fmt.Errorf("loading the policy of entry %d: %w", permit.Index, err))
		return nil
	}
	return document.Policy
}

// computeCharges returns the budget charges that permit made under policy, which may be nil.
func (v *View) computeCharges(policy *engine.Policy, permit *ledger.Entry) []engine.Charge {
	if policy == nil {
		return nil
	}
	charges, denial := policy.ComputeCharges(permit.Decision.Request, permit.Decision.Agent)
	if denial != nil {
		v.recordFailure(fmt.Errorf("the permit at entry %d has invalid charges for its policy's budgets: %s", permit.Index, denial.Reason))
	}
	return charges
}

// listPermitBuckets returns the charges that permit made, without their usage.
func (v *View) listPermitBuckets(permit *ledger.Entry) []bucket {
	return v.memoize(&v.getMemo().buckets, permit.Index, func() []bucket {
		policy := v.loadPermitPolicy(permit)
		if policy == nil {
			return nil
		}
		completePermit := v.requireDecision(permit.Index, v.readEntry(permit.Index, ledger.DecodeEntry))
		return newBuckets(v.State.Rules, policy.Ref.ID, v.computeCharges(policy, completePermit))
	})
}

// wasInterrupted reports whether a restore follows the entry at index, so that no daemon is still executing its call.
func (v *View) wasInterrupted(index int64) (isInterrupted bool) {
	v.scanRows(restorePointTable, ledger.EncodeInt64(index), nil, func(key, _ []byte) error {
		isInterrupted = isInterrupted || v.getRow(clockResetTable, key) == nil
		return nil
	})
	return isInterrupted
}

func (v *View) summarizePermit(entry *ledger.Entry) *wire.Permit {
	decision := entry.Decision
	status := v.getHistory().GetPermitStatus(entry)
	return &wire.Permit{
		EntryIndex: entry.Index, DecisionID: v.getDecisionID(entry, decision.Request.RequestID), Time: entry.Time, Outcome: decision.Response.Outcome,
		Agent: decision.Agent, Action: decision.Action, Resources: decision.Subjects,
		Result: status.Result, IsInFlight: status.IsInFlight, VoidEntryIndex: status.VoidIndex, RechargeEntryIndex: status.RechargeIndex,
	}
}

// GetPermit returns the current state of the permit at index.
func (v *View) GetPermit(index int64) (*wire.Permit, error) {
	entry, err := v.loadPermit(index)
	if err != nil {
		return v.finishRead[*wire.Permit](nil, err)
	}
	permit := v.summarizePermit(entry)
	for _, charge := range v.listPermitBuckets(entry) {
		permit.Charges = append(permit.Charges, wire.PermitCharge{BudgetID: charge.ID, Amount: charge.Amount.Value()})
	}
	return v.finishRead(permit, nil)
}
