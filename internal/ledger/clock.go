package ledger

import "time"

// MaxClockLag is the maximum lag of the host's clock behind the last entry's time. A clock with a larger lag is
// wrong.
const MaxClockLag = time.Minute

// ClockReset is the only entry whose time is earlier than that of the entry before it.
type ClockReset struct {
	// FromTime is the time of the previous entry.
	FromTime time.Time `json:"from"`
}

// RoundTime returns a clock reading in the zone and at the precision of an entry's time.
func RoundTime(clockTime time.Time) time.Time { return clockTime.UTC().Truncate(time.Millisecond) }

// IsClockWrong reports whether clockTime is more than MaxClockLag behind ledgerTime.
func IsClockWrong(clockTime, ledgerTime time.Time) bool {
	return clockTime.Add(MaxClockLag).Before(ledgerTime)
}

// GetWrongClock returns the rounded clockTime if it is wrong for this log, and otherwise the zero time.
func (l *Log) GetWrongClock(clockTime time.Time) time.Time {
	clockTime = RoundTime(clockTime)
	if IsClockWrong(clockTime, l.Head.Time) {
		return clockTime
	}
	return time.Time{}
}

// ResetPoint records a clock reset. The operator chooses the time of the reset entry, so a maker and a checker
// confirm the time when they lift the reset's freeze.
type ResetPoint struct {
	Index    int64     `json:"entry"`
	FromTime time.Time `json:"from"`
	// ConfirmIndex is the index of the entry that lifted the freeze, or 0. Time is the time of that entry, or of the
	// reset entry while ConfirmIndex is 0.
	ConfirmIndex int64     `json:"confirmedAt,omitzero"`
	Time         time.Time `json:"time"`
}

// ResetPoints lists a ledger's clock resets, in order.
type ResetPoints []ResetPoint

// CorrectTime returns the time that searches use for the entry at index, whose stored time is recordedTime. Unlike
// stored times, corrected times never decrease with the index.
func (r ResetPoints) CorrectTime(index int64, recordedTime time.Time) time.Time {
	for _, reset := range r {
		isAwaitingConfirmation := reset.Index <= index && index < reset.ConfirmIndex
		if isAwaitingConfirmation || index < reset.Index && reset.Time.Before(recordedTime) {
			recordedTime = reset.Time
		}
	}
	return recordedTime
}

// IsClockResetText reports, without parsing, whether an entry is a clock reset.
func IsClockResetText(text []byte) bool { return hasPayloadField(text, `,"clockReset":`) }
