package service

import (
	"context"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/search"
	"github.com/parmana/parmana/internal/sequencer"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/wire"
)

// AuditLog lets auditors export and search the ledger.
type AuditLog struct {
	sequencer *sequencer.Sequencer
	index     *search.Index
}

// ExportLines returns about maxPageBytes of export lines, from the entry firstIndex up to endIndex. The
// result is a copy, so a stalled download does not keep a transaction open.
func (a *AuditLog) ExportLines(ctx context.Context, caller authn.Caller, firstIndex, endIndex int64) ([]byte, error) {
	return readAsPerson(ctx, a.sequencer, caller, ledgerReaderRoles, func(_ *statemachine.View, log *ledger.Log) ([]byte, error) {
		lines, _, err := log.AppendLines(nil, firstIndex, endIndex, maxPageBytes)
		return lines, err
	})
}

// FindEvents returns a page of the events that match filter, starting at the entry firstIndex.
func (a *AuditLog) FindEvents(ctx context.Context, caller authn.Caller, filter wire.EventFilter, firstIndex int64) (*wire.Page[wire.Event], error) {
	return readAsPerson(ctx, a.sequencer, caller, ledgerReaderRoles, func(_ *statemachine.View, log *ledger.Log) (*wire.Page[wire.Event], error) {
		return a.index.FindEvents(audit.NewStoredLog(log), filter, firstIndex)
	})
}

// FindRecentEvents returns the latest events that match filter and precede beforeIndex, which is 0 for no bound.
func (a *AuditLog) FindRecentEvents(ctx context.Context, caller authn.Caller, filter wire.EventFilter, beforeIndex int64) (*search.RecentPage, error) {
	return readAsPerson(ctx, a.sequencer, caller, ledgerReaderRoles, func(view *statemachine.View, log *ledger.Log) (*search.RecentPage, error) {
		return a.index.FindRecentEvents(audit.NewStoredLog(log), filter, beforeIndex, view.Now)
	})
}

// GetEvent returns the entry at index as an event, including a decision's parameters.
func (a *AuditLog) GetEvent(ctx context.Context, caller authn.Caller, index int64) (*wire.Event, error) {
	return readAsPerson(ctx, a.sequencer, caller, ledgerReaderRoles, func(_ *statemachine.View, log *ledger.Log) (*wire.Event, error) {
		return search.ReadEvent(audit.NewStoredLog(log), index, ledger.DecodeEntry)
	})
}

// GatherEvidence returns the evidence for the entries at sampleIndexes.
func (a *AuditLog) GatherEvidence(ctx context.Context, caller authn.Caller, sampleIndexes []int64) (*wire.Evidence, error) {
	return readAsPerson(ctx, a.sequencer, caller, ledgerReaderRoles, func(_ *statemachine.View, log *ledger.Log) (*wire.Evidence, error) {
		return audit.GatherEvidence(audit.NewStoredLog(log), sampleIndexes)
	})
}
