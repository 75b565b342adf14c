package statemachine

import (
	"cmp"
	"slices"
	"time"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/wire"
)

// GetClock returns the time against which logins, freezes, revocations and key replacements are checked:
// InvalidClockTime if it is set, and otherwise Now.
func (v *View) GetClock() time.Time { return cmp.Or(v.InvalidClockTime, v.Now) }

// CheckClock returns the problem clock_wrong while the host's clock is behind the ledger's time.
func (v *View) CheckClock() error {
	if v.InvalidClockTime.IsZero() {
		return nil
	}
	return wire.Problemf(wire.CodeClockSkew, "the daemon's clock reads %s, but the ledger's last entry is dated %s; its operator must correct the clock or, if the clock is correct, run parmanad reset-clock",
		formatTime(v.InvalidClockTime), formatTime(v.Now))
}

// checkRecovery rejects entryType unless the active semantics enable Recovery.
func (v *View) checkRecovery(entryType string) error {
	if v.State.Rules.AllowsRecovery {
		return nil
	}
	return wire.Problemf(wire.CodeChangeRejected, "semantics %d has no %s; an upgrade entry must come first", v.State.Rules.Version, entryType)
}

// ApplyClockReset lowers the ledger's time from reset.From to t.Now. Expired statements and roles could become
// valid again, and the entry is unsigned, so it applies the same restrictions as a restore.
func (t *Txn) ApplyClockReset(reset *ledger.ClockReset) (*WriteSet, error) {
	if err := t.checkRecovery("clock reset"); err != nil {
		return nil, err
	}
	if !ledger.IsClockWrong(t.Now, reset.FromTime) {
		return nil, wire.Problemf(wire.CodeChangeRejected, "the clock reads %s and the ledger's last entry is dated %s, so the ledger is not ahead and needs no reset",
			formatTime(t.Now), formatTime(reset.FromTime))
	}
	// A request that expired under the wrong time may be absent from waitingTable, and would become unexpired.
	t.scanRows(pendingTable, nil, nil, func(_, rowValue []byte) error {
		if pending := t.decodeRecord[pendingRecord](rowValue); pending != nil && t.Now.Before(pending.ExpiresAt) && t.loadConsumedRecord(pending.ID) == nil {
			t.expirePending(pending, true)
		}
		return nil
	})
	if err := t.interruptDeployment(wire.FreezeAfterClockReset); err != nil {
		return t.finishRead[*WriteSet](nil, err)
	}
	nextState := t.writeSet.State
	point := ledger.ResetPoint{Index: t.Index, FromTime: reset.FromTime, Time: t.Now}
	nextState.clockResets = append(slices.Clip(nextState.clockResets), point)
	t.putRow(clockResetTable, ledger.EncodeInt64(t.Index), t.encodeRecord(point))
	return t.finishEntry(ledger.Entry{ClockReset: reset}, nil)
}

// confirmClockReset runs when the freeze freezeName is lifted. If a clock reset imposed that freeze, a maker and a
// checker have now confirmed the time, so charges dated after t.Now are moved to t.Now. Moving them at the reset
// would let the operator empty every budget window by setting the clock back.
func (t *Txn) confirmClockReset(nextState *State, freezeName string) {
	resetIndex := slices.IndexFunc(nextState.clockResets, func(point ledger.ResetPoint) bool { return FormatFreezeName(point.Index) == freezeName })
	if resetIndex < 0 {
		return
	}
	nextState.clockResets = slices.Clone(nextState.clockResets)
	point := &nextState.clockResets[resetIndex]
	point.ConfirmIndex = t.Index
	point.Time = t.Now
	t.putRow(clockResetTable, ledger.EncodeInt64(point.Index), t.encodeRecord(point))
	t.redateFutureCharges()
}

// GetRedatedTime returns recordedTime, a timestamp written by the entry at index, adjusted for the clock resets that
// were confirmed after that entry.
func (s *State) GetRedatedTime(index int64, recordedTime time.Time) time.Time {
	for _, point := range s.clockResets {
		if point.ConfirmIndex > index && point.Time.Before(recordedTime) {
			recordedTime = point.Time
		}
	}
	return recordedTime
}

// GetLatestTime returns v.Now or, while a clock reset is unconfirmed, the time before the reset. Roles are checked
// at this time, so that the operator cannot reactivate an expired role.
func (v *View) GetLatestTime() time.Time {
	latestTime := v.Now
	for _, point := range v.State.clockResets {
		if point.ConfirmIndex == 0 && point.FromTime.After(latestTime) {
			latestTime = point.FromTime
		}
	}
	return latestTime
}

// ListClockResets returns the ledger's clock resets in order. It needs no State.
func (v *View) ListClockResets() (ledger.ResetPoints, error) {
	var resets ledger.ResetPoints
	v.scanRows(clockResetTable, nil, nil, func(_, rowValue []byte) error {
		if point := v.decodeRecord[ledger.ResetPoint](rowValue); point != nil {
			resets = append(resets, *point)
		}
		return nil
	})
	return v.finishRead(resets, nil)
}
