package audit

import (
	"slices"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/wire"
)

// TrackClockResets updates resets with text, the next entry of an export, if that entry is a clock reset or
// confirms one. It ignores a malformed entry, which is reported when it is decoded.
func TrackClockResets(resets ledger.ResetPoints, text []byte) ledger.ResetPoints {
	isUnconfirmed := func(reset ledger.ResetPoint) bool { return reset.ConfirmIndex == 0 }
	if !ledger.IsClockResetText(text) && (!slices.ContainsFunc(resets, isUnconfirmed) || ledger.IsDecisionText(text)) {
		return resets
	}
	entry, err := ledger.DecodeSummary(text)
	switch {
	case err != nil:
	case entry.ClockReset != nil:
		resets = append(resets, ledger.ResetPoint{Index: entry.Index, FromTime: entry.ClockReset.FromTime, Time: entry.Time})
	case entry.Statement != nil:
		statement := events.ParseStatement(entry.Statement.Envelope)
		for i, reset := range resets {
			if statement.Type == approvals.TypeStepUp && statement.Kind == wire.KindFreeze && statement.Name == statemachine.FormatFreezeName(reset.Index) {
				resets[i].ConfirmIndex = entry.Index
				resets[i].Time = entry.Time
			}
		}
	}
	return resets
}
