package statemachine

import (
	"time"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/store"
)

// ListPrefetchRanges returns the ranges that ApplyDecision usually reads for p at now. Prefetching only saves
// round trips: an omitted range is still read on demand.
func (p *PreparedDecision) ListPrefetchRanges(now time.Time) []store.Range {
	if p == nil {
		return nil
	}
	prefetchRanges := []store.Range{store.NewKeyRange(repeatTable, getRepeatKey(p))}
	for _, approvalSignature := range p.presentedSignatures {
		prefetchRanges = append(prefetchRanges, store.NewKeyRange(consumedTable, approvalSignature.Nonce[:]), store.NewKeyRange(pendingTable, approvalSignature.Nonce[:]))
	}
	if p.request.Session != "" {
		prefetchRanges = append(prefetchRanges, store.NewKeyRange(conversationTable, getConversationKey(p.agent, p.request.Session)))
	}
	for i := range p.buckets {
		prefetchRanges = append(prefetchRanges, p.buckets[i].listPrefetchRanges(now)...)
	}
	return prefetchRanges
}

// ListPrefetchRanges returns the ranges that GetPendingRequest usually reads for the request.
func (r OpenRequest) ListPrefetchRanges() []store.Range {
	return []store.Range{store.NewKeyRange(pendingTable, r.ID[:]), store.NewKeyRange(consumedTable, r.ID[:]), ledger.GetEntryRange(r.EntryIndex)}
}
