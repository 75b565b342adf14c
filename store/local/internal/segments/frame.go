package segments

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/internal/disk"
)

// A frame is one transaction. It starts at a sector boundary, and has four parts:
//
//	header   the log's id, the lengths of the next two parts, the checksum of the rows, and the header's own checksum
//	values   the values of the rows of detached tables, each with its checksum in its row
//	rows     for each row: its table's flags and name, its key, and its stored value
//	padding  FillByte up to the next sector boundary
//
// No checksum of the frame covers the detached values, so that one can be overwritten once its row is deleted.
const (
	sectorBytes = 512
	headerBytes = 24
	// maxFrameBytes keeps every offset in a segment below 2^32.
	maxFrameBytes = 1 << 30
	// FillByte is the byte of padding and of scrubbed values. It is not zero, because a zero-filled sector
	// identifies a torn write.
	FillByte = 0xff
)

var padding = bytes.Repeat([]byte{FillByte}, sectorBytes)

// The first byte of a stored value. A deleted row has no stored value.
const (
	kindInline   = 0
	kindDetached = 1
)

// The flags of a row's table.
const (
	flagAppended = 1 << iota
	flagDetached
)

// Frame is a decoded frame. The value of each of its Rows is a stored value, which Log.LoadValue resolves.
type Frame struct {
	Position, NextPosition Position
	Rows                   []store.Write
}

// Location identifies a detached value in the log.
type Location struct {
	Position         Position
	Length, Checksum uint32
}

const locationBytes = 16

// AppendBinary appends the encoding of l, which starts with its position.
func (l Location) AppendBinary(buffer []byte) ([]byte, error) {
	buffer = binary.BigEndian.AppendUint64(buffer, uint64(l.Position))
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(buffer, l.Length), l.Checksum), nil
}

// DecodeLocation is the inverse of Location.AppendBinary.
func DecodeLocation(encodedBytes []byte) Location {
	return Location{
		Position: Position(binary.BigEndian.Uint64(encodedBytes)),
		Length:   binary.BigEndian.Uint32(encodedBytes[8:]),
		Checksum: binary.BigEndian.Uint32(encodedBytes[12:]),
	}
}

// FindLocation returns the location in storedValue, or false if the value is inline or the row is deleted.
func FindLocation(storedValue []byte) (Location, bool) {
	if len(storedValue) != 1+locationBytes || storedValue[0] != kindDetached {
		return Location{}, false
	}
	return DecodeLocation(storedValue[1:]), true
}

type header struct {
	valueBytes, rowBytes, rowChecksum uint32
}

func (h header) countFrameBytes() int64 {
	return (headerBytes + int64(h.valueBytes) + int64(h.rowBytes) + sectorBytes - 1) / sectorBytes * sectorBytes
}

// encodeHeader includes position in the checksum, so that a frame is invalid at any other position.
func (h header) encodeHeader(id ID, position Position) (encodedBytes [headerBytes]byte) {
	copy(encodedBytes[:], id[:])
	binary.BigEndian.PutUint32(encodedBytes[8:], h.valueBytes)
	binary.BigEndian.PutUint32(encodedBytes[12:], h.rowBytes)
	binary.BigEndian.PutUint32(encodedBytes[16:], h.rowChecksum)
	binary.BigEndian.PutUint32(encodedBytes[20:], crc32.Update(uint32(position)^uint32(position>>32), disk.CRCTable, encodedBytes[:20]))
	return encodedBytes
}

func decodeHeader(encodedBytes []byte, id ID, position Position) (h header, isValid bool) {
	h = header{
		valueBytes:  binary.BigEndian.Uint32(encodedBytes[8:]),
		rowBytes:    binary.BigEndian.Uint32(encodedBytes[12:]),
		rowChecksum: binary.BigEndian.Uint32(encodedBytes[16:]),
	}
	return h, h.encodeHeader(id, position) == [headerBytes]byte(encodedBytes) && h.countFrameBytes() <= maxFrameBytes
}

// frameEncoder reuses its buffers from one frame to the next.
type frameEncoder struct{ frame, rows []byte }

var errFrameTooLarge = errors.New("the transaction exceeds 1 GiB")

// encodeFrame sets e.frame to the frame of writes at position, and e.rows to the rows in that frame.
func (e *frameEncoder) encodeFrame(id ID, position Position, writes []*store.Write) error {
	e.frame = append(e.frame[:0], padding[:headerBytes]...)
	e.rows = e.rows[:0]
	for _, write := range writes {
		e.rows = appendField(append(e.rows, encodeFlags(write.Table)), write.Table.Name)
		e.rows = appendField(e.rows, write.Key)
		switch {
		case write.Value == nil:
			e.rows = append(e.rows, 0)
		case write.Table.IsDetached:
			location := Location{Position: position + Position(len(e.frame)), Length: uint32(len(write.Value)), Checksum: crc32.Checksum(write.Value, disk.CRCTable)}
			e.rows, _ = location.AppendBinary(append(e.rows, 1+locationBytes, kindDetached))
			e.frame = append(e.frame, write.Value...)
		default:
			e.rows = append(append(binary.AppendUvarint(e.rows, uint64(1+len(write.Value))), kindInline), write.Value...)
		}
	}
	if len(e.frame)+len(e.rows)+sectorBytes > maxFrameBytes {
		return errFrameTooLarge
	}
	h := header{valueBytes: uint32(len(e.frame) - headerBytes), rowBytes: uint32(len(e.rows)), rowChecksum: crc32.Checksum(e.rows, disk.CRCTable)}
	encodedHeader := h.encodeHeader(id, position)
	copy(e.frame, encodedHeader[:])
	e.frame = append(e.frame, e.rows...)
	e.frame = append(e.frame, padding[:h.countFrameBytes()-int64(len(e.frame))]...)
	return nil
}

func encodeFlags(table store.Table) (flags byte) {
	if table.IsAppended {
		flags |= flagAppended
	}
	if table.IsDetached {
		flags |= flagDetached
	}
	return flags
}

func appendField[T string | []byte](buffer []byte, field T) []byte {
	return append(binary.AppendUvarint(buffer, uint64(len(field))), field...)
}

// decodeRows decodes the rows of a frame, whose checksum the caller has verified. The result refers to encodedBytes.
func decodeRows(encodedBytes []byte, expectedCount int) []store.Write {
	readField := func() []byte {
		length, prefixBytes := binary.Uvarint(encodedBytes)
		endOffset := prefixBytes + int(length)
		field := encodedBytes[prefixBytes:endOffset:endOffset]
		encodedBytes = encodedBytes[endOffset:]
		return field
	}
	rows := make([]store.Write, 0, expectedCount)
	var tableName string
	for len(encodedBytes) > 0 {
		flags := encodedBytes[0]
		encodedBytes = encodedBytes[1:]
		if name := readField(); string(name) != tableName {
			tableName = string(name)
		}
		row := store.Write{Table: store.Table{Name: tableName, IsAppended: flags&flagAppended != 0, IsDetached: flags&flagDetached != 0}}
		row.Key = readField()
		if storedValue := readField(); len(storedValue) > 0 {
			row.Value = storedValue
		}
		rows = append(rows, row)
	}
	return rows
}
