package audit

import (
	"iter"
	"runtime"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/parmana/parmana/internal/statemachine"
)

// Entries are decoded in batches. Parsed JSON can use 100 times the memory of its text, so the number of bytes
// read ahead is also limited.
const (
	maxBatchBytes     = 128 << 10
	maxReadAheadBytes = 2 << 20
)

type batch struct {
	entries   []decodedEntry
	byteCount int
	done      chan struct{}
}

// decodeEntries yields log's entries in order, and decodes later entries in parallel. getState returns the state
// after the last applied entry.
func decodeEntries(log Log, getState func() *statemachine.State) iter.Seq[*decodedEntry] {
	return func(yield func(*decodedEntry) bool) {
		var queue []*batch
		defer func() {
			for _, b := range queue {
				<-b.done // the log's bytes may be invalid after this call returns
			}
		}()
		for nextIndex, queuedBytes := int64(0), 0; nextIndex < log.Size() || len(queue) > 0; queue = queue[1:] {
			// Entry 0 is a batch by itself, because it creates the first state.
			for nextIndex < log.Size() && queuedBytes < maxReadAheadBytes && len(queue) < 3*runtime.GOMAXPROCS(0) && (nextIndex == 0 || getState() != nil) {
				b := readBatch(log, nextIndex)
				go b.decodeEntries(getState())
				queue = append(queue, b)
				nextIndex += int64(len(b.entries))
				queuedBytes += b.byteCount
			}
			<-queue[0].done
			for i := range queue[0].entries {
				if !yield(&queue[0].entries[i]) {
					return
				}
			}
			queuedBytes -= queue[0].byteCount
			queue[0] = nil
		}
	}
}

func readBatch(log Log, startIndex int64) *batch {
	b := &batch{done: make(chan struct{})}
	for index := startIndex; index < log.Size() && b.byteCount < maxBatchBytes && (startIndex > 0 || index == 0); index++ {
		entryRecord := decodedEntry{index: index}
		if entryRecord.text, entryRecord.err = log.ReadEntry(index); entryRecord.err == nil {
			var leafHashes []tlog.Hash
			if leafHashes, entryRecord.err = log.ReadHashes([]int64{tlog.StoredHashIndex(0, index)}); entryRecord.err == nil {
				entryRecord.leafHash = leafHashes[0]
			}
		}
		b.entries = append(b.entries, entryRecord)
		b.byteCount += max(len(entryRecord.text), 256)
	}
	return b
}

func (b *batch) decodeEntries(state *statemachine.State) {
	defer close(b.done)
	for i := range b.entries {
		if entryRecord := &b.entries[i]; entryRecord.err == nil {
			entryRecord.decode(state)
		}
	}
}
