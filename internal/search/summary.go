package search

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/wire"
)

const (
	entriesPerBlock = 1024
	// recordSize is the size of one entry's record: a uint16 index into EventClasses and a uint32 resource hash.
	recordSize = 2 + 4
	// intervalDuration divides the day evenly in every time zone.
	intervalDuration = 15 * time.Minute
)

// blockSummary summarizes up to entriesPerBlock consecutive entries. An offset is an entry's index within the block.
type blockSummary struct {
	// EventClasses are the block's distinct events, reduced to the fields that a filter compares, without resources.
	EventClasses []wire.Event `json:"kinds"`
	// Records contains one record for each entry.
	Records []byte `json:"entries"`
	// ExtraResourceHashes maps the offset of an entry with several resources to the hashes that its record omits.
	ExtraResourceHashes map[int][]uint32 `json:"several"`
	// Intervals lists, in log order, each interval of intervalDuration that has entries.
	Intervals []interval `json:"quarters"`
}

type interval struct {
	StartTime   time.Time `json:"time"`
	StartOffset int       `json:"offset"`
}

// normalizeResource returns the form in which filters compare resourceID. Stored summaries contain hashes of this
// form, so any other folding would make a query skip matching entries.
func normalizeResource(resourceID string) string { return fold.NormalizeName(resourceID) }

func hashResource(resourceID string) uint32 {
	return crc32.ChecksumIEEE([]byte(normalizeResource(resourceID)))
}

// summarizeBlock reads and summarizes the entries of block blockNumber. The log's last block may be partial.
func summarizeBlock(log audit.Log, blockNumber int64) (*blockSummary, error) {
	summary := &blockSummary{ExtraResourceHashes: map[int][]uint32{}}
	classIndexes := map[eventClassKey]uint16{}
	endIndex := min(log.Size(), (blockNumber+1)*entriesPerBlock)
	for index := blockNumber * entriesPerBlock; index < endIndex; index++ {
		event, err := ReadEvent(log, index, ledger.DecodeSummary)
		if err != nil {
			return nil, err
		}
		eventClass, key := classifyEvent(event)
		if _, isKnownClass := classIndexes[key]; !isKnownClass {
			classIndexes[key] = uint16(len(summary.EventClasses))
			summary.EventClasses = append(summary.EventClasses, eventClass)
		}
		summary.appendRecord(event, classIndexes[key])
	}
	return summary, nil
}

type eventClassKey struct {
	eventType, agent, action, signers, guardCodes string
	outcome                                       wire.Outcome
}

// classifyEvent returns the element of EventClasses that represents event, and a comparable key for it.
func classifyEvent(event *wire.Event) (wire.Event, eventClassKey) {
	eventClass := wire.Event{Type: event.Type, Outcome: event.Outcome, Agent: event.Agent, Action: event.Action, Signers: event.Signers}
	key := eventClassKey{eventType: event.Type, outcome: event.Outcome, agent: event.Agent, action: event.Action, signers: strings.Join(event.Signers, "\x00")}
	for _, guard := range slices.Concat(event.Guards, event.MonitoredGuards) {
		eventClass.Guards = append(eventClass.Guards, wire.GuardMatch{Code: guard.Code})
		key.guardCodes += "\x00" + guard.Code
	}
	return eventClass, key
}

func (s *blockSummary) appendRecord(event *wire.Event, classIndex uint16) {
	offset := s.countEntries()
	startTime := event.Time.Truncate(intervalDuration)
	if len(s.Intervals) == 0 || !s.Intervals[len(s.Intervals)-1].StartTime.Equal(startTime) {
		s.Intervals = append(s.Intervals, interval{StartTime: startTime, StartOffset: offset})
	}
	firstHash := hashResource("")
	for i, resource := range event.Subjects {
		if hash := hashResource(resource.ResourceID); i == 0 {
			firstHash = hash
		} else if hash != firstHash {
			s.ExtraResourceHashes[offset] = append(s.ExtraResourceHashes[offset], hash)
		}
	}
	s.Records = binary.BigEndian.AppendUint16(s.Records, classIndex)
	s.Records = binary.BigEndian.AppendUint32(s.Records, firstHash)
}

func (s *blockSummary) countEntries() int { return len(s.Records) / recordSize }

func (s *blockSummary) decodeRecord(offset int) (classIndex uint16, resourceHash uint32) {
	record := s.Records[offset*recordSize:]
	return binary.BigEndian.Uint16(record), binary.BigEndian.Uint32(record[2:])
}

// buildPrefilter returns a predicate that is true for the offset of every entry that matches filter. It has
// false positives only for filter.Resource: a hash collision, or a pattern, which hashes cannot test.
func (s *blockSummary) buildPrefilter(filter wire.EventFilter) func(offset int) bool {
	expectedHash := hashResource(filter.Resource)
	acceptsAnyResource := filter.Resource == "" || isResourcePattern(filter.Resource)
	filter.Resource = ""
	classMatches := make([]bool, len(s.EventClasses))
	for i := range s.EventClasses {
		classMatches[i] = MatchesFilter(filter, &s.EventClasses[i])
	}
	return func(offset int) bool {
		classIndex, resourceHash := s.decodeRecord(offset)
		return classMatches[classIndex] &&
			(acceptsAnyResource || resourceHash == expectedHash || slices.Contains(s.ExtraResourceHashes[offset], expectedHash))
	}
}

// summaryCache provides block summaries within one transaction. Its zero value provides none.
type summaryCache struct {
	indexedSummaries []*blockSummary
	// computedSummaries contains up to maxComputedCount summaries of blocks that the Index does not cover yet.
	computedSummaries map[int64]*blockSummary
	maxComputedCount  int
}

// getSummary returns the summary of block blockNumber, or nil if it is not indexed and maxComputedCount is reached.
func (c summaryCache) getSummary(log audit.Log, blockNumber int64) (*blockSummary, error) {
	if blockNumber < int64(len(c.indexedSummaries)) {
		return c.indexedSummaries[blockNumber], nil
	}
	if c.computedSummaries[blockNumber] == nil && len(c.computedSummaries) < c.maxComputedCount {
		summary, err := summarizeBlock(log, blockNumber)
		if err != nil {
			return nil, err
		}
		c.computedSummaries[blockNumber] = summary
	}
	return c.computedSummaries[blockNumber], nil
}
