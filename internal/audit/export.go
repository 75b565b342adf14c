package audit

import (
	"errors"
	"fmt"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/parmana/parmana/internal/ledger"
)

// Export is a Log in a file. It stores each entry's byte range and hashes in memory, and reads entries on demand.
type Export struct {
	file       exportFile
	lines      chunkedList[byteRange]
	hashes     chunkedList[tlog.Hash]
	checkpoint string
	// otherIndexes lists the entries that are not decisions, results, turns or reviews.
	otherIndexes []int64
	results      chunkedList[resultEntry]
	resets       ledger.ResetPoints
}

type resultEntry struct{ decisionIndex, entryIndex int64 }

// chunkedList is an append-only list that grows without copying its items.
type chunkedList[T any] struct {
	chunks [][]T
	size   int64
}

const chunkSize = 1 << 14

func (c *chunkedList[T]) appendItem(item T) {
	if c.size%chunkSize == 0 {
		c.chunks = append(c.chunks, make([]T, chunkSize))
	}
	c.chunks[c.size/chunkSize][c.size%chunkSize] = item
	c.size++
}

func (c *chunkedList[T]) getItem(index int64) T { return c.chunks[index/chunkSize][index%chunkSize] }

// OpenExport indexes the file at path in one pass. It checks only that the file has the layout of an export.
func OpenExport(path string) (*Export, error) {
	file, err := openExportFile(path)
	if err != nil {
		return nil, err
	}
	e := &Export{file: file}
	if e.checkpoint, err = scanExport(file, e.indexEntry); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return e, nil
}

func (e *Export) indexEntry(index int64, line []byte, lineRange byteRange) error {
	storedHashes, err := tlog.StoredHashes(index, line, e)
	for _, hash := range storedHashes {
		e.hashes.appendItem(hash)
	}
	if decisionIndex := ledger.ParseResultPermitIndex(line); decisionIndex > 0 {
		e.results.appendItem(resultEntry{decisionIndex: decisionIndex, entryIndex: index})
	} else if !ledger.IsDecisionText(line) && !ledger.IsConversationText(line) && index > 0 {
		e.otherIndexes = append(e.otherIndexes, index)
	}
	e.resets = TrackClockResets(e.resets, line)
	e.lines.appendItem(lineRange)
	return err
}

// Close closes the file.
func (e *Export) Close() error { return e.file.Close() }

// Size implements Log.
func (e *Export) Size() int64 { return e.lines.size }

// Checkpoint implements Log.
func (e *Export) Checkpoint() string { return e.checkpoint }

// ReadEntry implements Log.
func (e *Export) ReadEntry(index int64) ([]byte, error) {
	if index < 0 || index >= e.Size() {
		return nil, fmt.Errorf("there is no entry %d", index)
	}
	lineRange := e.lines.getItem(index)
	text := make([]byte, lineRange.endOffset-lineRange.startOffset)
	_, err := e.file.ReadAt(text, lineRange.startOffset)
	return text, err
}

// ReadHashes implements Log.
func (e *Export) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	hashes := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		hashes[i] = e.hashes.getItem(index)
	}
	return hashes, nil
}

// ListGovernanceIndexes implements Log.
func (e *Export) ListGovernanceIndexes() (governanceIndexes []int64, err error) {
	for _, index := range e.otherIndexes {
		entry, err := ReadEntry(e, index, ledger.DecodeSummary)
		if err != nil {
			return nil, err
		}
		if isGovernance(entry) {
			governanceIndexes = append(governanceIndexes, index)
		}
	}
	return governanceIndexes, nil
}

// ListClockResets implements Log.
func (e *Export) ListClockResets() (ledger.ResetPoints, error) { return e.resets, nil }

// GetResultIndex implements Log.
func (e *Export) GetResultIndex(decisionIndex int64) (int64, error) {
	for i := e.results.size - 1; i >= 0 && e.results.getItem(i).entryIndex > decisionIndex; i-- {
		if result := e.results.getItem(i); result.decisionIndex == decisionIndex {
			return result.entryIndex, nil
		}
	}
	return 0, nil
}
