package search

import (
	"cmp"
	"math"
	"time"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/wire"
)

var descendingPageLimits = pageLimits{maxEvents: 50, maxBytes: math.MaxInt, maxEntriesRead: 3000}

const (
	// maxComputedSummaries limits how many unindexed blocks one call of FindRecentEvents summarizes.
	maxComputedSummaries = 3
	defaultChartDays     = 30
	maxChartDays         = 366
)

// RecentPage is a page of the events that match a filter, newest first.
type RecentPage struct {
	// Events omit request parameters.
	Events []wire.Event
	// BeforeIndex is the beforeIndex argument for the next page, or 0 on the last page.
	BeforeIndex int64
	// Days counts the matching decisions, oldest day first. It is nil if the filter has a resource pattern or
	// selects another event type.
	Days []Day
	// Indexed is the percentage of the ledger that is summarized. Days is nil until it is 100.
	Indexed int
}

// Day counts the decisions of one calendar day in the daemon's time zone, by outcome.
type Day struct {
	Date                                 time.Time
	Approved, Allowed, Pending, Rejected int
}

// FindRecentEvents returns the newest events that match filter and precede beforeIndex, where 0 means the end of log.
// The daily counts end on the date of now, or earlier if filter.Until requires it.
func (x *Index) FindRecentEvents(log audit.Log, filter wire.EventFilter, beforeIndex int64, now time.Time) (*RecentPage, error) {
	x.requestUpdate()
	firstIndex, endIndex, err := FindIndexRange(log, filter.Since, filter.Until)
	if err != nil {
		return nil, err
	}
	summaries := summaryCache{indexedSummaries: x.getSummaries(), computedSummaries: map[int64]*blockSummary{}, maxComputedCount: maxComputedSummaries}
	periodQuery := query{log: log, summaries: summaries, filter: filter, startIndex: firstIndex, endIndex: endIndex, isDescending: true, limits: descendingPageLimits}
	pageQuery := periodQuery
	pageQuery.endIndex = min(endIndex, cmp.Or(beforeIndex, endIndex))
	result, err := pageQuery.readPage()
	if err != nil {
		return nil, err
	}
	page := &RecentPage{Events: result.events, Indexed: 100}
	if result.isTruncated {
		page.BeforeIndex = result.nextIndex + 1
	}
	indexedBlockCount := int64(len(summaries.indexedSummaries))
	if (log.Size()-1)/entriesPerBlock-indexedBlockCount >= maxComputedSummaries {
		page.Indexed = int(100 * indexedBlockCount * entriesPerBlock / log.Size())
		return page, nil
	}
	if isResourcePattern(filter.Resource) || cmp.Or(filter.Type, wire.EventDecision) != wire.EventDecision {
		return page, nil
	}
	page.Days = listChartDays(filter, now)
	return page, periodQuery.countOutcomes(page.Days)
}

func truncateToDay(t time.Time) time.Time {
	year, month, day := t.Local().Date()
	return time.Date(year, month, day, 0, 0, 0, 0, time.Local)
}

// listChartDays returns the last maxChartDays or fewer days of the filter's period, with zero counts.
func listChartDays(filter wire.EventFilter, now time.Time) (days []Day) {
	lastDate := truncateToDay(now)
	if !filter.Until.IsZero() && filter.Until.Before(now) {
		lastDate = truncateToDay(filter.Until.Add(-1))
	}
	firstDate := lastDate.AddDate(0, 0, 1-defaultChartDays)
	if !filter.Since.IsZero() {
		firstDate = truncateToDay(filter.Since)
	}
	if earliestDate := lastDate.AddDate(0, 0, 1-maxChartDays); firstDate.Before(earliestDate) {
		firstDate = earliestDate
	}
	for date := firstDate; !date.After(lastDate); date = date.AddDate(0, 0, 1) {
		days = append(days, Day{Date: date})
	}
	return days
}

// countOutcomes adds each matching decision to its element of days. It reads only summaries.
func (q *query) countOutcomes(days []Day) error {
	resets, err := q.log.ListClockResets()
	if err != nil {
		return err
	}
	daysByDate := map[time.Time]*Day{}
	for i := range days {
		daysByDate[days[i].Date] = &days[i]
	}
	for blockNumber := q.startIndex / entriesPerBlock; blockNumber*entriesPerBlock < q.endIndex; blockNumber++ {
		summary, err := q.summaries.getSummary(q.log, blockNumber)
		if summary == nil {
			return err
		}
		blockStartIndex := blockNumber * entriesPerBlock
		isCandidate := summary.buildPrefilter(q.filter)
		for i, currentInterval := range summary.Intervals {
			day := daysByDate[truncateToDay(resets.CorrectTime(blockStartIndex+int64(currentInterval.StartOffset), currentInterval.StartTime))]
			if day == nil {
				continue
			}
			endOffset := summary.countEntries()
			if i+1 < len(summary.Intervals) {
				endOffset = summary.Intervals[i+1].StartOffset
			}
			endOffset = min(endOffset, int(q.endIndex-blockStartIndex))
			for offset := max(currentInterval.StartOffset, int(q.startIndex-blockStartIndex)); offset < endOffset; offset++ {
				if isCandidate(offset) {
					classIndex, _ := summary.decodeRecord(offset)
					day.countOutcome(summary.EventClasses[classIndex].Outcome)
				}
			}
		}
	}
	return nil
}

func (d *Day) countOutcome(outcome wire.Outcome) {
	switch outcome {
	case wire.Approve:
		d.Approved++
	case wire.Allow:
		d.Allowed++
	case wire.Pending:
		d.Pending++
	case wire.Reject:
		d.Rejected++
	case wire.Undecided: // Only a backtest produces this outcome.
	}
}
