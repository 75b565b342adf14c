// Package resources is an inverted index from resource IDs to ledger entries. Unlike the block summaries of package
// search, it is updated in the transaction that appends each entry, as duplicate warnings require.
//
// Resource IDs are random keys, and one random write per entry would make every commit several times slower.
// Each commit therefore appends its postings as one row, and every entriesPerSegment entries those rows are
// merged into one sorted segment. Both are sequential writes. A lookup scans the recent rows, and runs one
// binary search in each segment.
//
// A posting contains a hash of the ID, so the caller must confirm each hit against its entry. No decision depends on postings.
package resources

import (
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"slices"
	"sort"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/store"
)

// Both tables map the log size at the time of the write to concatenated postings.
var (
	recentTable  = store.Table{Name: "resources-recent", IsAppended: true}
	segmentTable = store.Table{Name: "resources", IsAppended: true}
)

// Tables lists the tables of the resource index.
var Tables = []store.Table{recentTable, segmentTable}

const (
	entriesPerSegment = 4096
	hashSize          = 8
	postingSize       = hashSize + 8 // the hash, followed by the entry's index
)

type hash [hashSize]byte

func hashResourceID(foldedID string) hash {
	sum := sha256.Sum256([]byte(foldedID))
	return hash(sum[:])
}

// listHashes returns the distinct hashes under which any semantics version indexed resourceID or its folded form.
func listHashes(resourceID string) (hashes []hash) {
	for version := 1; version <= semantics.CurrentVersion; version++ {
		hashes = append(hashes, hashResourceID(semantics.GetRules(version).FoldName(resourceID)))
	}
	return slices.Compact(hashes)
}

// Batch accumulates the postings of one commit.
type Batch []byte

// Add appends a posting for each of foldedIDs, which must be folded under the semantics of the entry at entryIndex.
func (b *Batch) Add(entryIndex int64, foldedIDs []string) {
	for _, foldedID := range foldedIDs {
		sum := hashResourceID(foldedID)
		*b = append(append(*b, sum[:]...), ledger.EncodeInt64(entryIndex)...)
	}
}

// Write stores the batch of a commit that grew the log from sizeBefore to sizeAfter. If the commit crosses a
// segment boundary, Write merges the recent rows into a segment.
func (b *Batch) Write(writer store.Writer, sizeBefore, sizeAfter int64) error {
	rowKey := ledger.EncodeInt64(sizeAfter)
	if len(*b) > 0 {
		if err := writer.Put(recentTable, rowKey, *b); err != nil {
			return err
		}
	}
	if sizeBefore/entriesPerSegment == sizeAfter/entriesPerSegment {
		return nil
	}
	var postings [][]byte
	var writes []store.Write
	err := writer.Scan(recentTable, nil, nil, func(key, value []byte) error {
		postings = slices.AppendSeq(postings, slices.Chunk(value, postingSize))
		writes = append(writes, store.Write{Table: recentTable, Key: bytes.Clone(key)})
		return nil
	})
	if err != nil || len(postings) == 0 {
		return err
	}
	slices.SortFunc(postings, bytes.Compare)
	return store.ApplyWrites(writer, append(writes, store.Write{Table: segmentTable, Key: rowKey, Value: slices.Concat(postings...)}))
}

// FindEntryIndexes maps each of resourceIDs to the ascending indexes of the entries that may refer to it.
func FindEntryIndexes(reader store.Reader, resourceIDs []string) (map[string][]int64, error) {
	indexesByHash := make(map[hash][]int64, len(resourceIDs))
	for _, resourceID := range resourceIDs {
		for _, sum := range listHashes(resourceID) {
			indexesByHash[sum] = nil
		}
	}
	err := reader.Scan(segmentTable, nil, nil, func(_, segment []byte) error {
		for sum := range indexesByHash {
			firstPostingIndex := sort.Search(len(segment)/postingSize, func(i int) bool {
				return bytes.Compare(segment[i*postingSize:][:hashSize], sum[:]) >= 0
			})
			for remainingPostings := segment[firstPostingIndex*postingSize:]; bytes.HasPrefix(remainingPostings, sum[:]); remainingPostings = remainingPostings[postingSize:] {
				indexesByHash[sum] = append(indexesByHash[sum], ledger.DecodeInt64(remainingPostings[hashSize:]))
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	err = reader.Scan(recentTable, nil, nil, func(_, row []byte) error {
		for posting := range slices.Chunk(row, postingSize) {
			if indexes, isRequested := indexesByHash[hash(posting)]; isRequested {
				indexesByHash[hash(posting)] = append(indexes, ledger.DecodeInt64(posting[hashSize:]))
			}
		}
		return nil
	})
	indexesByID := make(map[string][]int64, len(resourceIDs))
	for _, resourceID := range resourceIDs {
		var indexes []int64
		for _, sum := range listHashes(resourceID) {
			indexes = append(indexes, indexesByHash[sum]...)
		}
		slices.Sort(indexes)
		indexesByID[resourceID] = slices.Compact(indexes)
	}
	return indexesByID, err
}

// ComputeChecksum returns a checksum of all postings that is independent of how commits grouped them.
func ComputeChecksum(reader store.Reader) (string, error) {
	var sum [sha256.Size]byte
	addPostings := func(_, row []byte) error {
		for posting := range slices.Chunk(row, postingSize) {
			postingHash := sha256.Sum256(posting)
			subtle.XORBytes(sum[:], sum[:], postingHash[:])
		}
		return nil
	}
	err := errors.Join(reader.Scan(segmentTable, nil, nil, addPostings), reader.Scan(recentTable, nil, nil, addPostings))
	return string(sum[:]), err
}
