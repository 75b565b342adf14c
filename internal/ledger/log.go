package ledger

import (
	"bytes"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
)

var (
	// logTable maps an index to the hashes that the entry completes and then the entry itself, so
	// that an entry costs one ordered write.
	logTable  = store.Table{Name: "log", IsAppended: true, IsDetached: true}
	headTable = store.Table{Name: "head"}
	headKey   = []byte("head")

	errCorruptLog = errors.New("the stored ledger is corrupt")
)

// ListTables returns the tables that store the log.
func ListTables() []store.Table { return []store.Table{logTable, headTable} }

// Head is the state of the log after its last entry.
type Head struct {
	Tree
	// Time is the time of the last entry.
	Time time.Time `json:"time"`
	// Revision is the index of the last entry that changed the configuration state.
	Revision   int64      `json:"revision"`
	Checkpoint string     `json:"checkpoint"`
	Rotations  []Rotation `json:"rotations,omitempty"`
}

// Log reads and appends entries within one store transaction.
type Log struct {
	store.Reader
	Head Head
	// lastReadIndex is the index of the latest read. sequentialReadCount counts the consecutive reads of adjacent
	// entries, in either direction.
	lastReadIndex, sequentialReadCount int64
}

// OpenLog reads the head of the log. A new store has a log of size 0.
func OpenLog(reader store.Reader) (*Log, error) {
	log := &Log{Reader: reader}
	encodedHead, err := reader.Get(headTable, headKey)
	if err != nil || encodedHead == nil {
		return log, err
	}
	for i := range recentHeads {
		if cachedHead := recentHeads[i].Load(); cachedHead != nil && bytes.Equal(cachedHead.encoded, encodedHead) {
			log.Head = cachedHead.head.clone()
			return log, nil
		}
	}
	if json.Unmarshal(encodedHead, &log.Head) != nil {
		return log, errCorruptLog
	}
	return log, nil
}

type sealedHead struct {
	encoded []byte
	head    Head
}

// recentHeads avoids decoding the head, which every transaction reads and which this process has usually written. It
// has the latest head and the one before, which readers see until the latest is durable.
var recentHeads [2]atomic.Pointer[sealedHead]

func (h Head) clone() Head {
	h.Edge = slices.Clone(h.Edge)
	h.Rotations = slices.Clone(h.Rotations)
	return h
}

// GetNextTime returns the time for the next entry: clockTime, or the last entry's time if that is later.
func (l *Log) GetNextTime(clockTime time.Time) time.Time {
	if now := RoundTime(clockTime); now.After(l.Head.Time) {
		return now
	}
	return l.Head.Time
}

// Append adds the encoded entry, whose time is entryTime, to the log.
func (l *Log) Append(writer store.Writer, entryTime time.Time, entry []byte) error {
	key := EncodeInt64(l.Head.Size)
	row, err := l.Head.Append(make([]byte, 0, countCompletedHashes(l.Head.Size)*tlog.HashSize+len(entry)), entry)
	if err != nil {
		return err
	}
	l.Head.Time = entryTime
	return writer.Put(logTable, key, append(row, entry...))
}

// WriteSignedHead signs a checkpoint with key and stores the head. Call it at the end of every transaction that appends.
func (l *Log) WriteSignedHead(writer store.Writer, key note.Signer) error {
	checkpoint, err := SignCheckpoint(&l.Head.Tree, l.Head.Rotations, key)
	if err != nil {
		return err
	}
	l.Head.Checkpoint = string(checkpoint)
	encodedHead, err := json.Marshal(&l.Head)
	if err != nil {
		return err
	}
	recentHeads[1].Store(recentHeads[0].Swap(&sealedHead{encoded: encodedHead, head: l.Head.clone()}))
	return writer.Put(headTable, headKey, encodedHead)
}

// ReadEntry returns an entry's exact bytes, which are valid until the transaction ends.
func (l *Log) ReadEntry(index int64) ([]byte, error) {
	_, entry, err := l.readRow(index)
	return entry, err
}

// ReadGenesis returns the deployment id and the log key in entry 0.
func (l *Log) ReadGenesis() (deployment jsonvalue.Digest, firstKey string, err error) {
	text, err := l.ReadEntry(0)
	if err != nil {
		return "", "", err
	}
	genesisEntry, err := DecodeGenesis(text)
	if err != nil {
		return "", "", err
	}
	return jsonvalue.ComputeDigest(text), genesisEntry.Genesis.LogKey, nil
}

// ComputeRoot returns the root hash of the first size entries.
func (l *Log) ComputeRoot(size int64) (tlog.Hash, error) { return tlog.TreeHash(size, l) }

// ReadHashes implements tlog.HashReader.
func (l *Log) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	if len(indexes) > 1 {
		err := l.Prefetch(store.CollectRanges(indexes, func(hashIndex int64) []store.Range {
			_, entry := locateHash(hashIndex)
			return []store.Range{GetEntryRange(entry)}
		}))
		if err != nil {
			return nil, err
		}
	}
	hashes := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		level, entry := locateHash(index)
		completedHashes, _, err := l.readRow(entry)
		if err != nil {
			return nil, err
		}
		hashes[i] = tlog.Hash(completedHashes[level*tlog.HashSize:])
	}
	return hashes, nil
}

// locateHash returns the tree level of the stored hash at hashIndex, and the index of the entry whose row contains
// it.
func locateHash(hashIndex int64) (level int, entry int64) {
	level, n := tlog.SplitStoredHashIndex(hashIndex)
	return level, (n+1)<<level - 1
}

// readAheadEntryCount is the number of entries that are prefetched during a sequential read.
const readAheadEntryCount = 128

func (l *Log) readAhead(index int64) error {
	stride := index - l.lastReadIndex
	l.lastReadIndex = index
	if stride*stride > 1 {
		l.sequentialReadCount = 0
	}
	if stride*stride != 1 {
		return nil
	}
	l.sequentialReadCount++
	if l.sequentialReadCount%readAheadEntryCount != 2 {
		return nil
	}
	return l.Prefetch(func(yield func(store.Range) bool) {
		for i := int64(0); i < readAheadEntryCount && yield(GetEntryRange(index+i*stride)); i++ { //nolint:revive // yielding is the work
		}
	})
}

// HeadRange is the range that OpenLog reads.
var HeadRange = store.NewKeyRange(headTable, headKey)

// GetEntryRange returns the store range of the entry at index.
func GetEntryRange(index int64) store.Range { return store.NewKeyRange(logTable, EncodeInt64(index)) }

func (l *Log) readRow(index int64) (hashes, entry []byte, err error) {
	if err := l.readAhead(index); err != nil {
		return nil, nil, err
	}
	row, err := l.getRow(index)
	if err != nil {
		return nil, nil, err
	}
	entryOffset := countCompletedHashes(index) * tlog.HashSize
	if len(row) <= entryOffset {
		return nil, nil, fmt.Errorf("%w: entry %d is missing", errCorruptLog, index)
	}
	return row[:entryOffset], row[entryOffset:], nil
}

// EncodeInt64 returns index as 8 big-endian bytes, which sort in numeric order for non-negative values.
func EncodeInt64(index int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(index)) }

// DecodeInt64 reads the index at the start of key.
func DecodeInt64(key []byte) int64 { return int64(binary.BigEndian.Uint64(key)) }

// IsRowNeededFrom reports whether the row with key in table is needed to open a log, and to read its genesis entry
// and its entries from firstIndex on.
func IsRowNeededFrom(firstIndex int64, table store.Table, key []byte) bool {
	if table.Name != logTable.Name {
		return table.Name == headTable.Name
	}
	entryIndex := DecodeInt64(key)
	return entryIndex == 0 || entryIndex >= firstIndex
}
