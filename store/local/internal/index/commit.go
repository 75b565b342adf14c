package index

import (
	"bytes"
	"encoding/binary"
	"maps"
	"runtime/debug"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/parmana/parmana/store"
)

// CommitWrites applies writes, which must be sorted by table name and key and have no duplicates, and records that the
// index contains the log up to logEnd. It returns once the commit is durable.
func (x *Index) CommitWrites(writes []*store.Write, logEnd int64) (err error) {
	defer x.recoverFromFault(&err, debug.SetPanicOnFault(true))
	metadata := Metadata{LogID: x.metadata.LogID, LogEnd: logEnd, Sums: maps.Clone(x.metadata.Sums)}
	var transactionID int
	err = x.db.Update(func(tx *bbolt.Tx) error {
		transactionID = tx.ID()
		if err := x.checkTransactionID(tx, x.latestTransactionID.Load()+1); err != nil {
			return err
		}
		for len(writes) > 0 {
			table := writes[0].Table
			rowCount := slices.IndexFunc(writes, func(write *store.Write) bool { return write.Table.Name != table.Name })
			if rowCount < 0 {
				rowCount = len(writes)
			}
			sumDelta, err := x.updateTable(tx, table, writes[:rowCount])
			if err != nil {
				return err
			}
			metadata.Sums[table.Name] += sumDelta
			writes = writes[rowCount:]
		}
		return writeMetadata(tx, metadata)
	})
	if err != nil {
		return err
	}
	x.metadata = metadata
	x.latestTransactionID.Store(int64(transactionID))
	for tableName := range metadata.Sums {
		x.creationTransactionIDs.LoadOrStore(tableName, transactionID)
	}
	return nil
}

// updateTable applies the writes of one table, and returns the change of its sum, modulo 2^64.
func (x *Index) updateTable(tx *bbolt.Tx, table store.Table, writes []*store.Write) (sumDelta uint64, err error) {
	bucket, err := x.findBucket(tx, table.Name)
	if err != nil {
		return 0, err
	}
	// The plan is computed before the bucket changes, because a change invalidates a bbolt cursor.
	plan := &tablePlan{cursor: x.newCursor(table.Name, bucket)}
	if bucket == nil {
		if bucket, err = tx.CreateBucket([]byte(table.Name)); err != nil {
			return 0, err
		}
		plan.unlinkedRow = row{key: sentinelKey}
	}
	for _, write := range writes {
		if err := plan.addWrite(addKeyPrefix(make([]byte, 0, 1+len(write.Key)), write.Key), write.Value); err != nil {
			return 0, err
		}
	}
	plan.linkRow(plan.cursor.currentRow.key)
	if table.IsAppended {
		bucket.FillPercent = 1
	}
	for _, change := range plan.changes {
		if change.Value == nil {
			err = bucket.Delete(change.Key)
		} else {
			err = bucket.Put(change.Key, change.Value)
		}
		if err != nil {
			return 0, err
		}
	}
	return plan.sumDelta, nil
}

// tablePlan computes the changes to a bucket for a sequence of writes in key order, including the links of the
// rows before them. It verifies every row that it replaces, so that corruption never receives a valid checksum.
type tablePlan struct {
	// cursor is at the first existing row after the previous write.
	cursor *Cursor
	// unlinkedRow is the last row so far, whose successor is not known yet.
	unlinkedRow row
	changes     []store.Write
	sumDelta    uint64
}

func (p *tablePlan) addWrite(bucketKey, value []byte) error {
	c := p.cursor
	if p.unlinkedRow.key == nil || c.currentRow.key != nil && bytes.Compare(c.currentRow.key, bucketKey) < 0 {
		if p.unlinkedRow.key != nil {
			p.linkRow(c.currentRow.key)
		}
		err := c.moveToRow(c.cursor.Seek(bucketKey))
		if err == nil {
			p.unlinkedRow, err = c.readPredecessor(bucketKey)
		}
		if err != nil {
			return err
		}
		p.sumDelta -= uint64(p.unlinkedRow.checksum)
	}
	if bytes.Equal(c.currentRow.key, bucketKey) {
		p.sumDelta -= uint64(c.currentRow.checksum)
		if value == nil {
			p.changes = append(p.changes, store.Write{Key: bucketKey})
		}
		if err := c.advanceRow(); err != nil {
			return err
		}
	}
	if value != nil {
		p.linkRow(bucketKey)
		p.unlinkedRow = row{key: bucketKey, value: value}
	}
	return nil
}

// linkRow completes p.unlinkedRow with the link to nextKey.
func (p *tablePlan) linkRow(nextKey []byte) {
	r := p.unlinkedRow
	link := computeLink(nextKey)
	if r.checksum != 0 && r.link == link {
		p.sumDelta += uint64(r.checksum) // The existing row is unchanged.
		return
	}
	valueAndLink := binary.BigEndian.AppendUint32(append(make([]byte, 0, len(r.value)+trailerBytes), r.value...), link)
	checksum := computeChecksum(p.cursor.seed, r.key, valueAndLink)
	p.sumDelta += uint64(checksum)
	p.changes = append(p.changes, store.Write{Key: r.key, Value: binary.BigEndian.AppendUint32(valueAndLink, checksum)})
}
