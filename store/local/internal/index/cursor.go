package index

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"runtime/debug"

	"go.etcd.io/bbolt"

	"github.com/parmana/parmana/store/internal/disk"
)

// In a bucket, every key except sentinelKey is keyPrefix followed by the table's key. Every value is followed
// by the row's link and its checksum.
const (
	keyPrefix    = 1
	trailerBytes = 8
)

var sentinelKey = []byte{0}

func addKeyPrefix(buffer, key []byte) []byte { return append(append(buffer[:0], keyPrefix), key...) }

// row is a verified row of a bucket. Its key is nil at the end of the bucket.
type row struct {
	key, value     []byte
	link, checksum uint32
}

// computeLink returns the link of a row that is followed by nextKey, which is nil for the last row.
func computeLink(nextKey []byte) uint32 { return crc32.Checksum(nextKey, disk.CRCTable) }

// computeChecksum returns the checksum of a row in the table whose name has the checksum seed.
func computeChecksum(seed uint32, key, valueAndLink []byte) uint32 {
	return crc32.Update(crc32.Update(seed+uint32(len(key)), disk.CRCTable, key), disk.CRCTable, valueAndLink)
}

// Cursor reads one table in key order. Its methods return a *disk.CorruptionError instead of a wrong result.
type Cursor struct {
	index     *Index
	tableName string
	seed      uint32
	// cursor is nil for a table that was never written.
	cursor     *bbolt.Cursor
	currentRow row
	keyBuffer  []byte
}

func (x *Index) newCursor(tableName string, bucket *bbolt.Bucket) *Cursor {
	c := &Cursor{index: x, tableName: tableName, seed: crc32.Checksum([]byte(tableName), disk.CRCTable)}
	if bucket != nil {
		c.cursor = bucket.Cursor()
	}
	return c
}

// Seek moves to the first row whose key is at least key, and returns it. foundKey is nil if there is none.
func (c *Cursor) Seek(key []byte) (foundKey, value []byte, err error) {
	if c.cursor == nil {
		return nil, nil, nil
	}
	defer c.index.recoverFromFault(&err, debug.SetPanicOnFault(true))
	c.keyBuffer = addKeyPrefix(c.keyBuffer, key)
	if err := c.moveToRow(c.cursor.Seek(c.keyBuffer)); err != nil {
		return nil, nil, err
	}
	if !bytes.Equal(c.currentRow.key, c.keyBuffer) {
		if _, err := c.readPredecessor(c.keyBuffer); err != nil {
			return nil, nil, err
		}
	}
	return c.getCurrentRow()
}

// Next moves to the next row, and returns it. foundKey is nil if there is none.
func (c *Cursor) Next() (foundKey, value []byte, err error) {
	defer c.index.recoverFromFault(&err, debug.SetPanicOnFault(true))
	if err := c.advanceRow(); err != nil {
		return nil, nil, err
	}
	return c.getCurrentRow()
}

func (c *Cursor) getCurrentRow() (key, value []byte, err error) {
	if c.currentRow.key == nil {
		return nil, nil, nil
	}
	return c.currentRow.key[1:], c.currentRow.value, nil
}

func (c *Cursor) advanceRow() error {
	link := c.currentRow.link
	if err := c.moveToRow(c.cursor.Next()); err != nil {
		return err
	}
	if link != computeLink(c.currentRow.key) {
		return c.newCorruptionError("lacks a row")
	}
	return nil
}

// readPredecessor returns the row before c.current, and proves that bucketKey sorts after that row and not after
// c.current. It does not move the cursor.
func (c *Cursor) readPredecessor(bucketKey []byte) (predecessor row, err error) {
	if c.currentRow.key == nil {
		predecessor, err = c.decodeRow(c.cursor.Last())
	} else {
		predecessor, err = c.decodeRow(c.cursor.Prev())
		c.cursor.Next()
	}
	if err != nil {
		return row{}, err
	}
	isBetween := bytes.Compare(predecessor.key, bucketKey) < 0 && (c.currentRow.key == nil || bytes.Compare(bucketKey, c.currentRow.key) <= 0)
	if predecessor.key == nil || !isBetween || predecessor.link != computeLink(c.currentRow.key) {
		return row{}, c.newCorruptionError("lacks a row")
	}
	return predecessor, nil
}

func (c *Cursor) moveToRow(key, encodedRow []byte) (err error) {
	c.currentRow, err = c.decodeRow(key, encodedRow)
	return err
}

func (c *Cursor) decodeRow(key, encodedRow []byte) (row, error) {
	if key == nil {
		return row{}, nil
	}
	valueEnd := len(encodedRow) - trailerBytes
	if valueEnd < 0 || binary.BigEndian.Uint32(encodedRow[valueEnd+4:]) != computeChecksum(c.seed, key, encodedRow[:valueEnd+4]) {
		return row{}, c.newCorruptionError("has a row that does not match its checksum")
	}
	return row{key: key, value: encodedRow[:valueEnd:valueEnd], link: binary.BigEndian.Uint32(encodedRow[valueEnd:]), checksum: binary.BigEndian.Uint32(encodedRow[valueEnd+4:])}, nil
}

func (c *Cursor) newCorruptionError(problem string) error {
	return c.index.NewCorruptionError(fmt.Sprintf("the table %q %s", c.tableName, problem))
}
