package local

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/tidwall/btree"

	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/internal/disk"
	"github.com/parmana/parmana/store/local/internal/segments"
)

// rowTree is a copy-on-write set of rows, ordered by table name and key. A row with a nil value is a deletion.
type rowTree = btree.BTreeG[*store.Write]

func newRowTree() *rowTree {
	isLess := func(a, b *store.Write) bool {
		if a.Table.Name != b.Table.Name {
			return a.Table.Name < b.Table.Name
		}
		return bytes.Compare(a.Key, b.Key) < 0
	}
	return btree.NewBTreeGOptions(isLess, btree.Options{NoLocks: true})
}

// memtable contains the rows of the frames between an earlier position of the log and logEnd.
type memtable struct {
	rows      *rowTree
	logEnd    segments.Position
	byteCount int
}

func newMemtable(logEnd segments.Position) *memtable {
	return &memtable{rows: newRowTree(), logEnd: logEnd}
}

const (
	// maxMemtableBytes is the size at which a writer commits the index itself instead of leaving that to the timer.
	maxMemtableBytes = 16 << 20
	rowOverheadBytes = 100
)

func (m *memtable) addFrame(frame *segments.Frame) {
	var hint btree.PathHint
	for i := range frame.Rows {
		row := &frame.Rows[i]
		m.rows.SetHint(row, &hint)
		m.byteCount += rowOverheadBytes + len(row.Key) + len(row.Value)
	}
	m.logEnd = frame.NextPosition
}

func (s *Store) limitMemtable() error {
	s.mutex.Lock()
	isFull := s.activeMemtable.byteCount >= maxMemtableBytes
	s.mutex.Unlock()
	if !isFull {
		return nil
	}
	return s.flushMemtable()
}

// flushMemtable commits every applied frame to the index. After an error for a full disk, it can be called again.
func (s *Store) flushMemtable() error {
	s.flushMutex.Lock()
	defer s.flushMutex.Unlock()
	if err := s.commitFlushingMemtable(); err != nil {
		return err
	}
	s.mutex.Lock()
	if int64(s.activeMemtable.logEnd) != s.index.GetMetadata().LogEnd {
		s.flushingMemtable = s.activeMemtable
		s.activeMemtable = newMemtable(s.flushingMemtable.logEnd)
	}
	s.mutex.Unlock()
	return s.commitFlushingMemtable()
}

func (s *Store) commitFlushingMemtable() error {
	if err := s.getFailure(); err != nil || s.flushingMemtable == nil {
		return err
	}
	logEnd := s.flushingMemtable.logEnd
	err := s.manifest.raiseDurableEnd(logEnd)
	if err == nil {
		err = s.index.CommitWrites(s.flushingMemtable.rows.Items(), int64(logEnd))
	}
	if disk.IsFullError(err) {
		return err
	} else if _, isCorrupt := errors.AsType[*CorruptionError](err); isCorrupt {
		return s.recordFailure(err)
	} else if err != nil {
		return s.recordFailure(fmt.Errorf("committing the index: %w; %w", err, segments.ErrUnknownOutcome))
	}
	s.mutex.Lock()
	s.flushingMemtable = nil
	s.mutex.Unlock()
	return nil
}
