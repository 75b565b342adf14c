package local

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/tidwall/btree"

	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/local/internal/index"
	"github.com/parmana/parmana/store/local/internal/segments"
)

// transaction reads through layers, of which the first that has a key determines its value: the transaction's own
// writes, the memtables, and the index.
type transaction struct {
	store *Store
	// writes is nil in a read transaction. It contains plain values, and the other layers contain stored values.
	writes    *rowTree
	memtables []*rowTree
	snapshot  *index.Snapshot
	// pivot is the argument of tree lookups, and cursorsByTable contains the cursors of Get.
	pivot          store.Write
	cursorsByTable map[string]*index.Cursor
}

// beginTransaction must be called with s.mutex locked.
func (s *Store) beginTransaction(activeRows *rowTree) (*transaction, error) {
	if err := s.getFailure(); err != nil {
		return nil, err
	}
	snapshot, err := s.index.OpenSnapshot()
	tx := &transaction{store: s, memtables: []*rowTree{activeRows}, snapshot: snapshot, cursorsByTable: map[string]*index.Cursor{}}
	if s.flushingMemtable != nil {
		tx.memtables = append(tx.memtables, s.flushingMemtable.rows)
	}
	return tx, s.recordFailure(err)
}

func (t *transaction) Get(table store.Table, key []byte) ([]byte, error) {
	if t.writes != nil {
		t.pivot = store.Write{Table: table, Key: key}
		if write, isFound := t.writes.Get(&t.pivot); isFound {
			return write.Value, nil
		}
	}
	storedValue, err := t.getStoredValue(table, key)
	if err != nil {
		return nil, err
	}
	return t.loadValue(storedValue)
}

// getStoredValue returns the committed stored value of key, or nil.
func (t *transaction) getStoredValue(table store.Table, key []byte) (storedValue []byte, err error) {
	t.pivot = store.Write{Table: table, Key: key}
	for _, rows := range t.memtables {
		if row, isFound := rows.Get(&t.pivot); isFound {
			return row.Value, nil
		}
	}
	cursor := t.cursorsByTable[table.Name]
	if cursor == nil {
		if cursor, err = t.snapshot.OpenCursor(table.Name); err != nil {
			return nil, t.store.recordFailure(err)
		}
		t.cursorsByTable[table.Name] = cursor
	}
	foundKey, storedValue, err := cursor.Seek(key)
	if err != nil || !bytes.Equal(foundKey, key) {
		return nil, t.store.recordFailure(err)
	}
	return storedValue, nil
}

func (t *transaction) loadValue(storedValue []byte) ([]byte, error) {
	value, err := t.store.log.LoadValue(storedValue)
	return value, t.store.recordFailure(err)
}

// treeCursor iterates over one table's rows in a rowTree. Its row is nil at the end.
type treeCursor struct {
	iterator btree.IterG[*store.Write]
	row      *store.Write
}

func (c *treeCursor) loadRow(hasRow bool, table store.Table) {
	c.row = nil
	if hasRow && c.iterator.Item().Table.Name == table.Name {
		c.row = c.iterator.Item()
	}
}

func (t *transaction) Scan(table store.Table, startKey, endKey []byte, visitRow func(key, value []byte) error) error {
	trees := t.memtables
	if t.writes != nil {
		trees = slices.Concat([]*rowTree{t.writes}, trees)
	}
	cursors := make([]treeCursor, len(trees))
	t.pivot = store.Write{Table: table, Key: startKey}
	for i, tree := range trees {
		cursors[i].iterator = tree.Iter()
		cursors[i].loadRow(cursors[i].iterator.Seek(&t.pivot), table)
	}
	indexCursor, err := t.snapshot.OpenCursor(table.Name)
	if err != nil {
		return t.store.recordFailure(err)
	}
	indexKey, indexValue, err := indexCursor.Seek(startKey)
	for err == nil {
		key, value := indexKey, indexValue
		isStored := true
		for i := range slices.Backward(cursors) {
			if row := cursors[i].row; row != nil && (key == nil || bytes.Compare(row.Key, key) <= 0) {
				key, value = row.Key, row.Value
				isStored = trees[i] != t.writes
			}
		}
		if key == nil || endKey != nil && bytes.Compare(key, endKey) >= 0 {
			return nil
		}
		if isStored {
			if value, err = t.loadValue(value); err != nil {
				return err
			}
		}
		if value != nil {
			if err := visitRow(key, value); errors.Is(err, store.ErrStop) {
				return nil
			} else if err != nil {
				return err
			}
		}
		for i := range cursors {
			if cursor := &cursors[i]; cursor.row != nil && bytes.Equal(cursor.row.Key, key) {
				cursor.loadRow(cursor.iterator.Next(), table)
			}
		}
		if bytes.Equal(indexKey, key) {
			indexKey, indexValue, err = indexCursor.Next()
		}
	}
	return t.store.recordFailure(err)
}

func (*transaction) Prefetch(iter.Seq[store.Range]) error { return nil }

var errEmptyKeyOrValue = errors.New("a row's key and value must not be empty")

func (t *transaction) Put(table store.Table, key, value []byte) error {
	if len(value) == 0 {
		return errEmptyKeyOrValue
	}
	return t.addWrite(&store.Write{Table: table, Key: key, Value: value})
}

func (t *transaction) Delete(table store.Table, key []byte) error {
	return t.addWrite(&store.Write{Table: table, Key: key})
}

// maxKeyBytes is below bbolt's limit. A frame with a longer key could be logged but never indexed.
const maxKeyBytes = 16 << 10

func (t *transaction) addWrite(write *store.Write) error {
	switch {
	case len(write.Key) == 0:
		return errEmptyKeyOrValue
	case len(write.Key) > maxKeyBytes:
		return errors.New("a row's key exceeds 16 KiB")
	}
	if _, isRewritten := t.writes.Set(write); isRewritten || !write.Table.IsDetached {
		return nil
	}
	replacedValue, err := t.getStoredValue(write.Table, write.Key)
	if location, isDetached := segments.FindLocation(replacedValue); isDetached {
		t.writes.Set(buildScrubRequest(location))
	}
	return err
}

// IterateRows yields every row of every table from one snapshot. Each row is valid until yield returns.
func (s *Store) IterateRows(yield func(store.Write, error) bool) {
	isStopped := false
	err := s.flushMemtable() // The index then lists every table.
	if err == nil {
		err = s.View(context.Background(), func(reader store.Reader) error {
			tableNames, err := reader.(*transaction).snapshot.ListTables()
			for _, name := range tableNames {
				if err != nil || isStopped || name == scrubTable.Name {
					continue
				}
				table := store.Table{Name: name}
				err = reader.Scan(table, nil, nil, func(key, value []byte) error {
					if isStopped = !yield(store.Write{Table: table, Key: key, Value: value}, nil); isStopped {
						return store.ErrStop
					}
					return nil
				})
			}
			return err
		})
	}
	if err != nil {
		yield(store.Write{}, err)
	}
}
