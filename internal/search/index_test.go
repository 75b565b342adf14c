package search_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/mod/sumdb/note"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/internal/search"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/bolt"
	"github.com/parmana/parmana/wire"
)

var startTime = time.Date(2030, 3, 1, 7, 0, 0, 0, time.UTC)

// createLedger returns a store with 6,000 random decisions that span several weeks, and their events.
func createLedger(t *testing.T) (s store.Store, allEvents []wire.Event) {
	s, err := bolt.Create(filepath.Join(t.TempDir(), "store"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	privateKey, _, err := note.GenerateKey(nil, "test")
	require.NoError(t, err)
	signer, err := note.NewSigner(privateKey)
	require.NoError(t, err)
	require.NoError(t, s.Update(t.Context(), func(writer store.Writer) error {
		log, err := ledger.OpenLog(writer)
		require.NoError(t, err)
		random := rand.New(rand.NewPCG(1, 0))
		for entryTime := startTime; len(allEvents) < 6000; entryTime = entryTime.Add(time.Duration(random.IntN(20)) * time.Minute) {
			decision := &ledger.Decision{Agent: fmt.Sprint("agent-", random.IntN(3)), Action: "pay", Request: &wire.Request{Action: "pay"}}
			decision.Response.Outcome = []wire.Outcome{wire.Approve, wire.Pending, wire.Reject}[random.IntN(3)]
			for range random.IntN(3) {
				decision.Subjects = append(decision.Subjects, wire.ResourceRef{ResourceID: fmt.Sprint("C-", random.IntN(500))})
			}
			entry := &ledger.Entry{Index: log.Head.Size, Time: entryTime, Decision: decision}
			text, err := entry.AppendJSON(nil)
			require.NoError(t, err)
			require.NoError(t, log.Append(writer, entryTime, text))
			allEvents = append(allEvents, events.DescribeEntry(entry))
		}
		return log.WriteSignedHead(writer, signer)
	}))
	return s, allEvents
}

// viewLog calls readLog with the ledger in s.
func viewLog(t *testing.T, s store.Store, readLog func(audit.Log)) {
	require.NoError(t, s.View(t.Context(), func(reader store.Reader) error {
		log, err := ledger.OpenLog(reader)
		require.NoError(t, err)
		readLog(audit.NewStoredLog(log))
		return nil
	}))
}

// countingLog counts the calls of ReadEntry.
type countingLog struct {
	audit.Log
	readCount int
}

func (l *countingLog) ReadEntry(index int64) ([]byte, error) {
	l.readCount++
	return l.Log.ReadEntry(index)
}

// startUpdatedIndex returns an Index after FindEvents has made it summarize all five full blocks. A query
// for an absent action then reads only the partial last block, and the entries of its binary search.
func startUpdatedIndex(t *testing.T, s store.Store) *search.Index {
	index := search.StartIndex(s, slog.New(slog.DiscardHandler))
	require.Eventually(t, func() bool {
		counter := new(countingLog)
		viewLog(t, s, func(log audit.Log) {
			counter.Log = log
			_, err := index.FindEvents(counter, wire.EventFilter{Action: "other"}, 0)
			assert.NoError(t, err)
		})
		return counter.readCount < 1024
	}, time.Minute, 10*time.Millisecond)
	return index
}

type findFunc func(audit.Log, wire.EventFilter, int64) (*wire.Page[wire.Event], error)

// listAscending returns the entry indexes on all pages of findEvents.
func listAscending(t *testing.T, log audit.Log, findEvents findFunc, filter wire.EventFilter) (indexes []int64) {
	for startIndex := int64(0); ; {
		page, err := findEvents(log, filter, startIndex)
		require.NoError(t, err)
		for _, event := range page.Items {
			indexes = append(indexes, event.Entry)
		}
		if page.NextCursor == "" {
			return indexes
		}
		lastIndex, err := strconv.ParseInt(page.NextCursor, 10, 64)
		require.NoError(t, err)
		startIndex = lastIndex + 1
	}
}

// listDescending returns the entry indexes on all pages of FindRecentEvents, sorted oldest first, and the daily counts.
func listDescending(t *testing.T, log audit.Log, index *search.Index, filter wire.EventFilter, now time.Time) (indexes []int64, days []search.Day) {
	for beforeIndex := int64(0); ; {
		page, err := index.FindRecentEvents(log, filter, beforeIndex, now)
		require.NoError(t, err)
		for _, event := range page.Events {
			indexes = append(indexes, event.Entry)
		}
		if page.BeforeIndex == 0 {
			slices.Reverse(indexes)
			return indexes, page.Days
		}
		beforeIndex = page.BeforeIndex
	}
}

func TestQueriesMatchFullScan(t *testing.T) {
	s, allEvents := createLedger(t)
	now := allEvents[len(allEvents)-1].Time
	startUpdatedIndex(t, s).Close()
	// This Index loads the summaries that the first one stored.
	index := startUpdatedIndex(t, s)
	defer index.Close()
	// A closed Index never has summaries.
	emptyIndex := search.StartIndex(s, slog.New(slog.DiscardHandler))
	emptyIndex.Close()

	for _, testCase := range []struct {
		filter    wire.EventFilter
		isPattern bool
	}{
		{},
		{filter: wire.EventFilter{Agent: "agent-1", Outcome: wire.Reject}},
		{filter: wire.EventFilter{Resource: " c-77"}},
		{filter: wire.EventFilter{Resource: "C-49*"}, isPattern: true},
		{filter: wire.EventFilter{Resource: "C-49\uff0a"}, isPattern: true},
		{filter: wire.EventFilter{Action: "other"}},
		{filter: wire.EventFilter{Since: startTime.Add(100 * time.Hour), Until: startTime.Add(300 * time.Hour), Agent: "*-2"}},
	} {
		filter := testCase.filter
		var expected []int64
		for _, event := range allEvents {
			if search.MatchesFilter(filter, &event) && !event.Time.Before(filter.Since) && (filter.Until.IsZero() || event.Time.Before(filter.Until)) {
				expected = append(expected, event.Entry)
			}
		}
		viewLog(t, s, func(log audit.Log) {
			assert.Equal(t, expected, listAscending(t, log, search.FindEvents, filter), filter)
			assert.Equal(t, expected, listAscending(t, log, index.FindEvents, filter), filter)
			actual, days := listDescending(t, log, index, filter, now)
			assert.Equal(t, expected, actual, filter)
			assert.Equal(t, testCase.isPattern, days == nil, filter)
			var expectedCount, actualCount int
			for _, entryIndex := range expected {
				if len(days) > 0 && !allEvents[entryIndex].Time.Before(days[0].Date) {
					expectedCount++
				}
			}
			for _, day := range days {
				actualCount += day.Approved + day.Pending + day.Rejected
			}
			assert.Equal(t, expectedCount, actualCount, filter)
			if filter.Resource != "" {
				actual, _ = listDescending(t, log, emptyIndex, filter, now)
				assert.Equal(t, expected, actual, filter)
			}
		})
	}
}
