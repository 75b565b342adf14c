package search

import (
	"cmp"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/wire"
)

// MatchesFilter reports whether event matches filter. It ignores filter.Since and filter.Until, which FindIndexRange applies.
func MatchesFilter(filter wire.EventFilter, event *wire.Event) bool {
	matchesGuard := func(guard wire.GuardMatch) bool {
		return engine.MatchPattern(fold.FoldCase(filter.Guard), fold.FoldCase(guard.Code))
	}
	matchesSigner := func(name string) bool { return strings.EqualFold(name, filter.Signer) }
	matchesResource := func(resource wire.ResourceRef) bool {
		return engine.MatchPattern(normalizeResource(filter.Resource), normalizeResource(resource.ResourceID))
	}
	return (filter.Type == "" || filter.Type == event.Type || filter.Type == wire.EventGovernance && isGovernanceType(event.Type)) &&
		(filter.Guard == "" || slices.ContainsFunc(event.Guards, matchesGuard) || slices.ContainsFunc(event.MonitoredGuards, matchesGuard)) &&
		(filter.Outcome == "" || filter.Outcome == event.Outcome) &&
		(filter.Signer == "" || slices.ContainsFunc(event.Signers, matchesSigner)) &&
		engine.MatchPattern(cmp.Or(filter.Agent, "*"), event.Agent) &&
		engine.MatchPattern(cmp.Or(filter.Action, "*"), event.Action) &&
		(filter.Resource == "" || slices.ContainsFunc(event.Subjects, matchesResource))
}

// isResourcePattern reports whether resource contains a wildcard. Normalization maps the full-width asterisk to one.
func isResourcePattern(resource string) bool {
	return strings.Contains(normalizeResource(resource), "*")
}

// isGovernanceType reports whether eventType is wire.EventGovernance or follows it in wire.EventTypes. The log
// lists the indexes of those entries.
func isGovernanceType(eventType string) bool {
	return slices.Index(wire.EventTypes, eventType) >= slices.Index(wire.EventTypes, wire.EventGovernance)
}

// FindIndexRange returns the index range [firstIndex, endIndex) of the entries in the period [since, until). A zero bound is
// open. An entry that is dated after a later clock reset is treated as dated at the time when that reset was confirmed.
func FindIndexRange(log audit.Log, since, until time.Time) (firstIndex, endIndex int64, err error) {
	resets, err := log.ListClockResets()
	if err != nil {
		return 0, 0, err
	}
	findFirstIndex := func(boundaryTime time.Time) int64 {
		return int64(sort.Search(int(log.Size()), func(index int) bool {
			entry, readErr := audit.ReadEntry(log, int64(index), ledger.DecodeSummary)
			err = cmp.Or(err, readErr)
			return readErr != nil || !resets.CorrectTime(int64(index), entry.Time).Before(boundaryTime)
		}))
	}
	firstIndex = findFirstIndex(since)
	endIndex = log.Size()
	if !until.IsZero() {
		endIndex = findFirstIndex(until)
	}
	return firstIndex, endIndex, err
}
