package audit

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/internal/zones"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/wire"
)

// decodedEntry is an entry after the replay stages that do not depend on log order.
type decodedEntry struct {
	index int64
	text  []byte
	// leafHash is the entry's hash in the Merkle tree.
	leafHash tlog.Hash
	statemachine.PreparedEntry
	err error
}

// decode parses and prepares the entry, or sets e.err. state may be older than the entry's state.
func (entryRecord *decodedEntry) decode(state *statemachine.State) {
	entry, err := ledger.DecodeEntry(entryRecord.text)
	switch {
	case tlog.RecordHash(entryRecord.text) != entryRecord.leafHash:
		entryRecord.err = NewFailuref(entryRecord.index, Integrity, "the entry's text does not match its hash in the tree")
	case err != nil:
		entryRecord.err = NewFailuref(entryRecord.index, Integrity, "the entry cannot be parsed: %v", err)
	case entry.Index != entryRecord.index:
		entryRecord.err = NewFailuref(entryRecord.index, Integrity, "the entry at this index has the index field %d", entry.Index)
	case (entry.GetType() == ledger.EntryGenesis) != (entryRecord.index == 0):
		entryRecord.err = NewFailuref(entryRecord.index, Integrity, "entry 0, and no other entry, must be a genesis entry")
	default:
		entryRecord.PreparedEntry, err = statemachine.PrepareEntry(state, entry)
		if err != nil {
			entryRecord.err = NewFailuref(entryRecord.index, getInvariant(entry), "%v", err)
		}
	}
}

// replayer applies entries in log order.
type replayer struct {
	state      *statemachine.State
	lastTime   time.Time
	isEvidence bool
	// forkIndexes lists the first 100 decisions that denied an approval because its witnessed checkpoint is not a prefix of
	// the log.
	forkIndexes []int64
	// zoneMismatchIndexes lists the first 100 decisions whose UTC offsets differ from the local time zone database.
	zoneMismatchIndexes []int64
}

// applyEntry replays entryRecord and returns its write set. For a decision, the caller compares the recorded and
// derived entries with checkDecision.
func (r *replayer) applyEntry(entryRecord *decodedEntry, records statemachine.Records) (writeSet *statemachine.WriteSet, err error) {
	if entryRecord.err != nil {
		return nil, entryRecord.err
	}
	entry := entryRecord.Entry
	if err := r.checkTime(entry); err != nil {
		return nil, err
	}
	var history statemachine.History
	if r.isEvidence {
		history = evidenceHistory{entry: entry}
	}
	txn := statemachine.NewTxn(statemachine.NewReplayView(r.state, records, entry, history))
	writeSet, err = txn.ApplyRecordedEntry(&entryRecord.PreparedEntry)
	if entryRecord.index == 0 && (err != nil || writeSet.State.Deployment != jsonvalue.ComputeDigest(entryRecord.text)) {
		return nil, errors.Join(NewFailuref(0, DualControl, "the entry is not a valid genesis entry"), err)
	}
	_, isRejected := errors.AsType[*wire.Problem](err)
	_, isDuplicate := errors.AsType[*statemachine.AlreadyRecordedError](err)
	switch {
	case txn.IsForkDetected && (entry.Decision == nil || entry.Decision.Response.Code != wire.CodeApprovalInvalid):
		return nil, NewFailuref(entryRecord.index, Integrity, "the earlier entries do not match the signer's witnessed checkpoint")
	case isRejected || isDuplicate:
		return nil, NewFailuref(entryRecord.index, getInvariant(entry), "replay rejects the entry: %v", err)
	case err != nil:
		return nil, err
	}
	if txn.IsForkDetected && len(r.forkIndexes) < 100 {
		r.forkIndexes = append(r.forkIndexes, entryRecord.index)
	}
	r.lastTime = entry.Time
	if writeSet.State != nil {
		r.state = writeSet.State
	}
	return writeSet, r.checkZones(entry)
}

// checkTime checks the entry's time and clock against the time of the entry before it.
func (r *replayer) checkTime(entry *ledger.Entry) error {
	previousTimestamp := r.lastTime.Format(time.RFC3339Nano)
	switch reset := entry.ClockReset; {
	case reset == nil && entry.Time.Before(r.lastTime):
		return NewFailuref(entry.Index, Integrity, "the entry time decreases from %s to %s", previousTimestamp, entry.Time.Format(time.RFC3339Nano))
	case reset != nil && !r.isEvidence && !reset.FromTime.Equal(r.lastTime):
		return NewFailuref(entry.Index, Integrity, "the clock reset's from is not the time of the previous entry, %s", previousTimestamp)
	case entry.ClockTime.IsZero():
		return nil
	case entry.Statement == nil && entry.KeyReplacement == nil || !r.state.Rules.AllowsRecovery:
		return NewFailuref(entry.Index, Integrity, "only a freeze, a revocation or a key replacement under semantics 2 can have the field clock")
	case !ledger.IsClockWrong(entry.ClockTime, entry.Time) || !r.isEvidence && !entry.Time.Equal(r.lastTime):
		return NewFailuref(entry.Index, Integrity, "the field clock requires a clock that is over a minute behind the time of the previous entry, %s", previousTimestamp)
	}
	return nil
}

// checkZones accepts an offset that differs from the local time zone database by up to one hour, because daylight
// saving rules can change before databases are updated. The difference is still reported.
func (r *replayer) checkZones(entry *ledger.Entry) error {
	if entry.Decision == nil {
		return nil
	}
	for _, recordedValue := range entry.Decision.ZoneOffsets {
		switch expected, _ := zones.GetOffset(recordedValue.Zone, entry.Time); {
		case recordedValue.Seconds < expected-3600 || recordedValue.Seconds > expected+3600:
			return NewFailuref(entry.Index, Determinism, "the recorded UTC offset of %s is %d seconds, expected %d", hint.QuoteText(recordedValue.Zone), recordedValue.Seconds, expected)
		case recordedValue.Seconds != expected && len(r.zoneMismatchIndexes) < 100:
			r.zoneMismatchIndexes = append(r.zoneMismatchIndexes, entry.Index)
		}
	}
	return nil
}

// checkDecision compares recordedValue, the decision at index, with replayedDecision.
func checkDecision(rules *semantics.Rules, index int64, recordedValue, replayedDecision *ledger.Decision) error {
	recordedResponse := &recordedValue.Response
	expected := &replayedDecision.Response
	switch {
	case recordedResponse.IsPermit() && !expected.IsPermit():
		invariant := Authorization
		if expected.Code == wire.CodeApprovalUsed {
			invariant = SingleUse
		}
		return NewFailuref(index, invariant, "the entry records a permit, but the response should have been %s: %s", expected.Code, expected.Reason)
	case recordedResponse.Code != expected.Code:
		return NewFailuref(index, Determinism, "the entry records %s, but the response should have been %s: %s", hint.QuoteText(string(recordedResponse.Code)), expected.Code, expected.Reason)
	case !slices.Equal(recordedValue.SignedBy, replayedDecision.SignedBy):
		return NewFailuref(index, Authorization, "signedBy lists other signatures than those on which the permit depends")
	case !isSameResponse(rules, recordedResponse, expected):
		return NewFailuref(index, Determinism, "the recorded response differs in detail from the replayed response: %s", expected.Reason)
	case !slices.Equal(recordedValue.MonitoredGuards, replayedDecision.MonitoredGuards) || !slices.Equal(recordedValue.ZoneOffsets, replayedDecision.ZoneOffsets) || recordedValue.Effect != replayedDecision.Effect:
		return NewFailuref(index, Determinism, "the decision's monitored, zones or effect field differs from the replayed value")
	case recordedValue.Action != replayedDecision.Action || recordedValue.Digest != replayedDecision.Digest || recordedValue.OpenedAtIndex != replayedDecision.OpenedAtIndex ||
		!slices.EqualFunc(recordedValue.Subjects, replayedDecision.Subjects, statemachine.IsSameResource):
		return NewFailuref(index, Determinism, "the decision's summary fields do not match its request")
	}
	return nil
}

func isSameResponse(rules *semantics.Rules, a, b *wire.DecisionResponse) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Outcome == b.Outcome && a.Code == b.Code && a.Rule == b.Rule && a.Policy == b.Policy && a.Entry == b.Entry &&
		a.DecisionID == b.DecisionID && a.Declined == b.Declined && a.ChargedPermit == b.ChargedPermit &&
		slices.Equal(a.Guards, b.Guards) && isSameNote(a.Session, b.Session) && isSamePending(a.Pending, b.Pending) &&
		(!IsReasonCompared(rules, b) || a.Reason == b.Reason) && isSameResponse(rules, a.Original, b.Original)
}

func isSameNote(a, b *wire.SessionSummary) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.ID == b.ID && a.TurnEntryIndex == b.TurnEntryIndex && a.Playbook == b.Playbook && slices.Equal(a.Labels, b.Labels) && a.RequiresApproval == b.RequiresApproval && a.IsDegraded == b.IsDegraded
}

// IsReasonCompared reports whether replay under rules requires the exact text of response's reason. With
// structured reasons, that is true only for text that comes entirely from a document.
func IsReasonCompared(rules *semantics.Rules, response *wire.DecisionResponse) bool {
	switch response.Code {
	case wire.CodeAllowed, wire.CodeRuleRejected, wire.CodeGuardDenied:
		return true
	case wire.CodeApproved:
		return response.Policy.ID != "" || !rules.HasStructuredReasons
	case wire.CodeBudgetExceeded:
		return response.ChargedPermit == wire.ChargedPermit{}
	case wire.CodeApprovalDeclined:
		return !rules.HasStructuredReasons
	default:
		return false
	}
}

func isSamePending(a, b *wire.PendingRef) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.ID == b.ID && slices.EqualFunc(a.Requirements, b.Requirements, func(x, y wire.ApprovalRequirement) bool {
		return x.Signal == y.Signal && x.ResourceID == y.ResourceID && x.Value.Equal(y.Value) && x.SignerCount == y.SignerCount && x.Guard == y.Guard && x.Role == y.Role
	})
}
