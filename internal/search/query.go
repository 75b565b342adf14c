package search

import (
	"iter"
	"slices"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/wire"
)

// query selects the entries in the index range [startIndex, endIndex) that match filter.
type query struct {
	log                  audit.Log
	summaries            summaryCache
	filter               wire.EventFilter
	startIndex, endIndex int64
	// isDescending orders the results newest first.
	isDescending bool
	// includeRequests decodes the request of each matching decision, so that its event has parameters.
	includeRequests bool
	limits          pageLimits
}

// pageLimits bounds the duration of a daemon's transaction. A page ends at the first limit that it reaches.
type pageLimits struct {
	maxEvents int
	// maxBytes limits the total size of the matching entries.
	maxBytes       int
	maxEntriesRead int
}

type resultPage struct {
	events []wire.Event
	// isTruncated is set if a limit ended the page. The query then continues at nextIndex, inclusive.
	isTruncated bool
	nextIndex   int64
}

// readPage returns the first page of results.
func (q *query) readPage() (*resultPage, error) {
	page := new(resultPage)
	var byteCount, readCount int
	var estimatedMemory int64
	for index, err := range q.iterateCandidates {
		if err != nil {
			return nil, err
		}
		if len(page.events) == q.limits.maxEvents || byteCount > q.limits.maxBytes || estimatedMemory > memory.MaxPageEstimate || readCount == q.limits.maxEntriesRead {
			page.isTruncated = true
			page.nextIndex = index
			break
		}
		readCount++
		event, text, err := q.readMatchingEvent(index)
		if err != nil {
			return nil, err
		}
		if event == nil {
			continue
		}
		page.events = append(page.events, *event)
		byteCount += len(text)
		if q.includeRequests {
			estimatedMemory += memory.EstimateJSON(text)
		}
	}
	return page, nil
}

// readMatchingEvent returns the event at index and the text of its entry, or a nil event if it does not match.
func (q *query) readMatchingEvent(index int64) (event *wire.Event, entryText []byte, err error) {
	var request ledger.RawRequest
	entry, err := audit.ReadEntry(q.log, index, func(text []byte) (entry *ledger.Entry, err error) {
		entryText = text
		entry, request, err = ledger.SplitEntry(text)
		return entry, err
	})
	if err != nil {
		return nil, nil, err
	}
	event = new(events.DescribeEntry(entry))
	if !MatchesFilter(q.filter, event) {
		return nil, nil, nil
	}
	if !q.includeRequests || entry.Decision == nil {
		return event, entryText, nil
	}
	entry.Decision.Request, _, err = request.DecodeWithoutApprovals()
	if err != nil {
		return nil, nil, audit.NewFailuref(index, audit.Integrity, "the decision's request cannot be decoded: %v", err)
	}
	return new(events.DescribeEntry(entry)), entryText, nil
}

// iterateCandidates yields, in the query's order, a superset of the matching indexes. It reads no entry, except
// to compute a summary.
func (q *query) iterateCandidates(yield func(int64, error) bool) {
	switch {
	case q.startIndex >= q.endIndex:
	case isGovernanceType(q.filter.Type):
		q.iterateGovernanceCandidates(yield)
	default:
		q.iterateBlockCandidates(yield)
	}
}

func (q *query) iterateGovernanceCandidates(yield func(int64, error) bool) {
	indexes, err := q.log.ListGovernanceIndexes()
	if err != nil {
		yield(0, err)
		return
	}
	// ListGovernanceIndexes omits the genesis entry.
	indexes = slices.Concat([]int64{0}, indexes)
	lowerBound, _ := slices.BinarySearch(indexes, q.startIndex)
	upperBound, _ := slices.BinarySearch(indexes, q.endIndex)
	for i := range q.iterateRange(int64(lowerBound), int64(upperBound)) {
		if !yield(indexes[i], nil) {
			return
		}
	}
}

// iterateBlockCandidates yields the indexes that pass their block's prefilter, and every index of a block that has no summary.
func (q *query) iterateBlockCandidates(yield func(int64, error) bool) {
	for blockNumber := range q.iterateRange(q.startIndex/entriesPerBlock, (q.endIndex-1)/entriesPerBlock+1) {
		summary, err := q.summaries.getSummary(q.log, blockNumber)
		if err != nil {
			yield(0, err)
			return
		}
		isCandidate := func(int) bool { return true }
		if summary != nil {
			isCandidate = summary.buildPrefilter(q.filter)
		}
		blockStartIndex := blockNumber * entriesPerBlock
		for index := range q.iterateRange(max(q.startIndex, blockStartIndex), min(q.endIndex, blockStartIndex+entriesPerBlock)) {
			if isCandidate(int(index-blockStartIndex)) && !yield(index, nil) {
				return
			}
		}
	}
}

// iterateRange yields the integers in [lowerBound, upperBound) in the query's order.
func (q *query) iterateRange(lowerBound, upperBound int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for i := range upperBound - lowerBound {
			value := lowerBound + i
			if q.isDescending {
				value = upperBound - 1 - i
			}
			if !yield(value) {
				return
			}
		}
	}
}
