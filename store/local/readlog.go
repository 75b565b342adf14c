package local

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/local/internal/segments"
)

// ReadLog calls readFunc with a snapshot of the rows that isNeeded selects, from the log of the store in directory. It
// acquires no lock and does not use the index, so another process may have the store open. It reads the keys of every
// transaction, and stores the selected ones in memory. If the log is corrupt, ReadLog calls readFunc at each
// corrupt transaction and at the end, with the intact transactions so far, and returns the first *CorruptionError.
func ReadLog(ctx context.Context, directory string, isNeeded func(table store.Table, key []byte) bool, readFunc func(store.Reader) error) error {
	c := newConfig(directory)
	// A corrupt manifest is treated as having no position, so that the log can still be saved.
	m, err := readManifest(c.getPath(manifestFileName))
	if _, isCorrupt := errors.AsType[*CorruptionError](err); err != nil && !isCorrupt {
		return err
	}
	logConfig := c.getLogConfig()
	logConfig.IsReadOnly = true
	log, err := segments.Open(logConfig)
	if err != nil {
		return err
	}
	defer log.Close()
	reader := &logReader{log: log, rows: newRowTree()}
	addFrame := func(frame *segments.Frame) error {
		frame.Rows = slices.DeleteFunc(frame.Rows, func(row store.Write) bool { return !isNeeded(row.Table, row.Key) })
		if err := errors.Join(ctx.Err(), log.CheckValues(frame)); err != nil {
			return err
		}
		for _, row := range frame.Rows {
			reader.rows.Set(&store.Write{Table: row.Table, Key: bytes.Clone(row.Key), Value: bytes.Clone(row.Value)})
		}
		return nil
	}
	var firstCorruption error
	for position := segments.StartPosition; ; {
		end, err := log.ReplayFrames(m.getReplayRange(position), addFrame)
		if err == nil {
			return cmp.Or(firstCorruption, readFunc(reader))
		}
		if _, isCorrupt := errors.AsType[*CorruptionError](err); !isCorrupt {
			return err
		}
		firstCorruption = cmp.Or(firstCorruption, err)
		_ = readFunc(reader) // readFunc may need a row in or after the corrupt frame.
		var isFound bool
		if position, isFound, _ = log.FindLaterFrame(end); !isFound {
			return firstCorruption
		}
	}
}

// logReader implements store.Reader for ReadLog.
type logReader struct {
	log  *segments.Log
	rows *rowTree
}

func (r *logReader) Get(table store.Table, key []byte) ([]byte, error) {
	if row, isFound := r.rows.Get(&store.Write{Table: table, Key: key}); isFound {
		return r.log.LoadValue(row.Value)
	}
	return nil, nil
}

func (r *logReader) Scan(table store.Table, startKey, endKey []byte, visitRow func(key, value []byte) error) (err error) {
	r.rows.Ascend(&store.Write{Table: table, Key: startKey}, func(row *store.Write) bool {
		if row.Table.Name != table.Name || endKey != nil && bytes.Compare(row.Key, endKey) >= 0 {
			return false
		}
		var value []byte
		if value, err = r.log.LoadValue(row.Value); value != nil {
			err = visitRow(row.Key, value)
		}
		return err == nil
	})
	if errors.Is(err, store.ErrStop) {
		return nil
	}
	return err
}

func (*logReader) Prefetch(iter.Seq[store.Range]) error { return nil }
