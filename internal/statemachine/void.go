package statemachine

import (
	"cmp"
	"slices"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// voidRecord is the void state of one permit. The zero value is a permit that was never voided.
type voidRecord struct {
	// VoidIndex is the step-up entry of the active void, or 0.
	VoidIndex int64 `json:"voidedAt,omitzero"`
	// RechargeIndex is the latest result entry that reported done after a void, and so charged the budgets again.
	RechargeIndex int64 `json:"rechargedAt,omitzero"`
	// RechargeTime is the date of those charges.
	RechargeTime time.Time `json:"rechargeTime,omitzero"`
}

const (
	// tokenLifetime allows for an executor whose clock is behind.
	tokenLifetime = wire.TokenLifetime + approvals.MaxClockSkew
	// retiredKeyLifetime is how long a retired token key is published, and then cached by executors.
	retiredKeyLifetime = wire.TokenLifetime + tokenLifetime
)

func (v *View) getVoidRecord(permitIndex int64) voidRecord {
	if record := v.decodeRecord[voidRecord](v.getRow(voidTable, ledger.EncodeInt64(permitIndex))); record != nil {
		return *record
	}
	return voidRecord{}
}

// checkVoidChange is checkChange for a proposal of the kind void.
func (v *View) checkVoidChange(change wire.Change, document *validator.LoadedDocument) error {
	switch {
	case !v.State.Rules.AllowsVoids:
		return wire.Problemf(wire.CodeChangeRejected, "semantics %d has no voids; an upgrade entry must come first", v.State.Rules.Version)
	case document == nil || change.Replaces != "":
		return wire.Problemf(wire.CodeChangeRejected, "a void cannot be replaced or retired; if the action was executed, report the permit's result as done")
	}
	_, err := v.checkVoid(document.Void)
	return err
}

// checkVoid returns the permit that void identifies, or an error if that permit cannot be voided. It runs at
// proposal and again at approval.
func (v *View) checkVoid(void *wire.Void) (*ledger.Entry, error) {
	entry, err := v.loadPermit(void.GetEntryIndex())
	if err != nil {
		return nil, err
	}
	permit := v.summarizePermit(entry)
	if void.DecisionID != permit.DecisionID || void.Agent != permit.Agent || void.Action != permit.Action || !slices.EqualFunc(void.Resources, permit.Resources, IsSameResource) {
		return nil, wire.Problemf(wire.CodeChangeRejected, "the void's decisionId, agent, action and subjects do not match entry %d; propose it with parmanactl decision void", permit.EntryIndex)
	}
	return entry, permit.CheckVoidable(void.RefundReference)
}

// IsSameResource reports whether a and b have the same resource, amount and currency.
func IsSameResource(a, b wire.ResourceRef) bool {
	return a.ResourceID == b.ResourceID && a.Currency == b.Currency && a.Value.Equal(b.Value)
}

// checkTokenExpired returns a problem while an executor could still accept the token of permit.
func (v *View) checkTokenExpired(permit *ledger.Entry) error {
	audience := permit.Decision.Request.Audience
	expiresAt := permit.Time.Add(tokenLifetime)
	if audience == "" || audience == wire.GatewayAudience || !v.Now.Before(expiresAt) {
		return nil
	}
	if permit.Time.After(v.Now) {
		// The token is dated in the future, so only retiring its signing key invalidates it promptly.
		rotatedAt := v.getHistory().FindRotationTime(v.State.lastRestore.EntryIndex)
		if rotatedAt.IsZero() {
			return wire.Problemf(wire.CodeChangeRejected, "the token of entry %d is dated %s and would become valid then; run parmanad rotate-key, and approve the void %s later",
				permit.Index, formatTime(permit.Time), wire.Duration(retiredKeyLifetime))
		}
		expiresAt = rotatedAt.Add(retiredKeyLifetime)
		if !v.Now.Before(expiresAt) {
			return nil
		}
	}
	return wire.Problemf(wire.CodeChangeRejected, "an executor could accept the token of entry %d until %s; approve the void after that time", permit.Index, formatTime(expiresAt))
}

func formatTime(timestamp time.Time) string { return timestamp.UTC().Format(time.RFC3339) }

// checkVoidNow is checkVoid with the checks that only apply when the void is applied.
func (v *View) checkVoidNow(void *wire.Void) (*ledger.Entry, error) {
	permit, err := v.checkVoid(void)
	if err != nil {
		return nil, err
	}
	return permit, v.checkTokenExpired(permit)
}

// applyVoid removes the permit's charges from the window in which they were made.
func (t *Txn) applyVoid(void *wire.Void) error {
	permit, err := t.checkVoidNow(void)
	if err != nil {
		return err
	}
	record := t.getVoidRecord(permit.Index)
	chargeIndex := cmp.Or(record.RechargeIndex, permit.Index)
	chargeTime := t.State.GetRedatedTime(chargeIndex, cmp.Or(record.RechargeTime, permit.Time))
	for _, b := range t.listPermitBuckets(permit) {
		key := encodeChargeKey(b.seriesPrefix, chargeTime, chargeIndex)
		if t.getRow(chargeTable, key) == nil {
			t.recordFailure(errCorruptCharge)
		}
		t.putRow(refundTable, key, []byte(b.Amount.String()))
	}
	record.VoidIndex = t.Index
	t.putRow(voidTable, ledger.EncodeInt64(permit.Index), t.encodeRecord(record))
	return nil
}

// rechargePermit cancels the void of permit, which has been reported as done. The new charges have the latest
// possible time, so that they stay in their windows longest, and they may exceed a bucket's maximum.
func (t *Txn) rechargePermit(permit *ledger.Entry) {
	// Until a clock reset is confirmed, earlier charges may be dated after t.Now, and these must not precede them.
	chargeTime := t.GetLatestTime()
	t.addCharges(t.loadBuckets(t.listPermitBuckets(permit)), permit.Index, chargeTime)
	t.putRow(voidTable, ledger.EncodeInt64(permit.Index), t.encodeRecord(voidRecord{RechargeIndex: t.Index, RechargeTime: chargeTime}))
}
