package search

import (
	"strconv"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/wire"
)

var ascendingPageLimits = pageLimits{maxEvents: 2000, maxBytes: 4 << 20, maxEntriesRead: 50_000}

// FindEvents returns a page of the events that match filter, oldest first, starting at startIndex. The page's Next
// is the index of the last entry that it covers, or empty on the last page. Any page may have no events.
func FindEvents(log audit.Log, filter wire.EventFilter, startIndex int64) (*wire.Page[wire.Event], error) {
	return findEventsAscending(log, summaryCache{}, filter, startIndex)
}

// FindEvents is the function FindEvents, except that it skips the entries that the block summaries exclude, so a
// page can cover more entries. log must be the ledger of the Index's store.
func (x *Index) FindEvents(log audit.Log, filter wire.EventFilter, startIndex int64) (*wire.Page[wire.Event], error) {
	x.requestUpdate()
	return findEventsAscending(log, summaryCache{indexedSummaries: x.getSummaries()}, filter, startIndex)
}

func findEventsAscending(log audit.Log, summaries summaryCache, filter wire.EventFilter, startIndex int64) (*wire.Page[wire.Event], error) {
	firstIndex, endIndex, err := FindIndexRange(log, filter.Since, filter.Until)
	if err != nil {
		return nil, err
	}
	q := query{log: log, summaries: summaries, filter: filter, startIndex: max(firstIndex, startIndex), endIndex: endIndex, includeRequests: true, limits: ascendingPageLimits}
	result, err := q.readPage()
	if err != nil {
		return nil, err
	}
	page := &wire.Page[wire.Event]{Items: result.events}
	if result.isTruncated {
		page.NextCursor = strconv.FormatInt(result.nextIndex-1, 10)
	}
	return page, nil
}

// ReadEvent returns the event at index. decodeEntry is ledger.Decode for the full event, or ledger.DecodeSummary to
// omit the request.
func ReadEvent(log audit.Log, index int64, decodeEntry func([]byte) (*ledger.Entry, error)) (*wire.Event, error) {
	entry, err := audit.ReadEntry(log, index, decodeEntry)
	if err != nil {
		return nil, err
	}
	return new(events.DescribeEntry(entry)), nil
}
