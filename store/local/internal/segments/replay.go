package segments

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"slices"

	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/internal/disk"
)

// ReadFrame returns the frame at position, or a *disk.CorruptionError if there is none. It does not read the
// detached values.
func (l *Log) ReadFrame(position Position) (*Frame, error) {
	h, isValid, err := l.readHeader(position)
	if err != nil {
		return nil, err
	}
	if !isValid {
		return nil, l.NewCorruptionError(position, "a transaction is missing, or its header does not match its checksum")
	}
	encodedRows := make([]byte, h.rowBytes)
	if err := l.readAt(encodedRows, position+headerBytes+Position(h.valueBytes)); err != nil {
		return nil, err
	}
	if crc32.Checksum(encodedRows, disk.CRCTable) != h.rowChecksum {
		return nil, l.NewCorruptionError(position, "a transaction does not match its checksum")
	}
	return &Frame{Position: position, NextPosition: l.getNextPosition(position, h.countFrameBytes()), Rows: decodeRows(encodedRows, 0)}, nil
}

func (l *Log) readHeader(position Position) (h header, isValid bool, err error) {
	encodedHeader := make([]byte, headerBytes)
	if err := l.readAt(encodedHeader, position); err != nil {
		return header{}, false, err
	}
	h, isValid = decodeHeader(encodedHeader, l.ID, position)
	return h, isValid, nil
}

// ListMismatchedRows returns the rows of frame whose detached values do not match their checksums, because they
// are scrubbed or corrupt.
func (l *Log) ListMismatchedRows(frame *Frame) (rows []store.Write, err error) {
	var buffer []byte
	for _, row := range frame.Rows {
		location, isDetached := FindLocation(row.Value)
		if !isDetached {
			continue
		}
		buffer = slices.Grow(buffer[:0], int(location.Length))[:location.Length]
		if err := l.readAt(buffer, location.Position); err != nil {
			return nil, err
		}
		if crc32.Checksum(buffer, disk.CRCTable) != location.Checksum {
			rows = append(rows, row)
		}
	}
	return rows, nil
}

// ReplayRange is the part of the log that ReplayFrames reads.
type ReplayRange struct {
	// StartPosition is the position of the first frame to read.
	StartPosition Position
	// DurableEnd is a position before which every frame is known to have been durable.
	DurableEnd Position
	// WasClosed is true if no frame was being written at DurableEnd when the log was last used.
	WasClosed bool
}

// ReplayFrames calls applyFrame for each frame from r.StartPosition to the end of the log, and returns that end. It
// omits a last frame that a crash has torn, which was never acknowledged. Any other invalid frame is a
// *disk.CorruptionError. With an error, endPosition is the position of the frame that is invalid or that applyFrame
// rejected.
func (l *Log) ReplayFrames(r ReplayRange, applyFrame func(*Frame) error) (endPosition Position, err error) {
	// Each frame is applied only after the next one is read, because the last frame has additional checks.
	var lastFrame *Frame
	endPosition = r.StartPosition
	frame, frameErr := l.ReadFrame(endPosition)
	for ; frameErr == nil; frame, frameErr = l.ReadFrame(endPosition) {
		if lastFrame != nil {
			if err := applyFrame(lastFrame); err != nil {
				return lastFrame.Position, err
			}
		}
		lastFrame = frame
		endPosition = frame.NextPosition
	}
	if _, isInvalid := errors.AsType[*disk.CorruptionError](frameErr); !isInvalid {
		return endPosition, frameErr
	}
	endErr := l.checkEnd(r, endPosition, frameErr)
	if lastFrame == nil {
		return endPosition, endErr
	}
	if endErr == nil {
		// No later frame has deleted a row of the last frame, so none of its values is scrubbed.
		if mismatchedRows, err := l.ListMismatchedRows(lastFrame); err != nil {
			return lastFrame.Position, err
		} else if len(mismatchedRows) > 0 {
			return lastFrame.Position, l.checkEnd(r, lastFrame.Position, l.NewCorruptionError(lastFrame.Position, ProblemValueChecksum))
		}
	}
	// The writer may not have synced the frame. Some systems cannot sync a file that is open for reading.
	if err := l.SyncSegment(lastFrame.Position); err != nil && !l.config.IsReadOnly {
		return lastFrame.Position, err
	}
	if err := applyFrame(lastFrame); err != nil {
		return lastFrame.Position, err
	}
	return endPosition, endErr
}

// checkEnd returns frameErr, the reason that the frame at position is invalid, unless the log ends at position.
func (l *Log) checkEnd(r ReplayRange, position Position, frameErr error) error {
	if position < r.DurableEnd {
		return frameErr
	}
	isEnd, err := l.isEnd(r, position)
	if isEnd || err != nil {
		return err
	}
	if !l.config.IsReadOnly {
		return frameErr
	}
	// A concurrent writer may have completed the frame since it was read.
	if frame, err := l.ReadFrame(position); err == nil {
		return l.CheckValues(frame)
	}
	return frameErr
}

// isEnd reports whether nothing was written at position, or the last write started there and has a sector that
// never reached the disk.
func (l *Log) isEnd(r ReplayRange, position Position) (bool, error) {
	if _, hasLaterFrame, err := l.FindLaterFrame(position); hasLaterFrame || err != nil {
		return false, err
	}
	if r.WasClosed && position == r.DurableEnd {
		return true, nil
	}
	tail, err := l.readSegmentTail(position)
	if err != nil {
		return false, err
	}
	frameBytes := int64(sectorBytes)
	if h, isValid := decodeHeader(tail, l.ID, position); isValid {
		frameBytes = h.countFrameBytes()
	}
	for sector := range slices.Chunk(tail[:min(frameBytes, int64(len(tail)))], sectorBytes) {
		if bytes.Equal(sector, zeros[:sectorBytes]) {
			return true, nil
		}
	}
	return false, nil
}

// FindLaterFrame returns the position of the first valid header after position, or else of the next segment.
func (l *Log) FindLaterFrame(position Position) (laterPosition Position, isFound bool, err error) {
	tail, err := l.readSegmentTail(position)
	if err != nil {
		return 0, false, err
	}
	for offset := sectorBytes; offset < len(tail); offset += sectorBytes {
		if _, isValid := decodeHeader(tail[offset:], l.ID, position+Position(offset)); isValid {
			return position + Position(offset), true, nil
		}
	}
	if _, err = os.Stat(l.getPath(position.getNextSegmentStart())); errors.Is(err, fs.ErrNotExist) {
		return 0, false, nil
	}
	return position.getNextSegmentStart(), err == nil, err
}

// readSegmentTail returns the whole sectors from position to the end of its file, followed by a zero-filled sector.
func (l *Log) readSegmentTail(position Position) ([]byte, error) {
	var tailBytes int64
	fileInfo, err := os.Stat(l.getPath(position))
	if err == nil {
		tailBytes = max(0, fileInfo.Size()-position.getOffset()) / sectorBytes * sectorBytes
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	tail := make([]byte, tailBytes+sectorBytes)
	return tail, l.readAt(tail[:tailBytes], position)
}

// CheckEndPosition returns a *disk.CorruptionError unless the log has data directly before endPosition, which must be the
// NextPosition of a frame that was durable.
func (l *Log) CheckEndPosition(endPosition Position) error {
	lastSectorPosition := endPosition - sectorBytes
	if endPosition.getOffset() == 0 {
		lastSectorPosition = Position(endPosition.GetSegmentIndex()-1)<<32 + Position(l.config.SegmentBytes-1)/sectorBytes*sectorBytes
	}
	sector := make([]byte, sectorBytes)
	if err := l.readAt(sector, lastSectorPosition); err != nil || endPosition == StartPosition || !bytes.Equal(sector, zeros[:sectorBytes]) {
		return err
	}
	return l.NewCorruptionError(lastSectorPosition, "a transaction that the index contains is missing")
}

// CheckValues returns a *disk.CorruptionError if a detached value of frame is neither intact nor completely scrubbed.
func (l *Log) CheckValues(frame *Frame) error {
	mismatchedRows, err := l.ListMismatchedRows(frame)
	for _, row := range mismatchedRows {
		location, _ := FindLocation(row.Value)
		value := make([]byte, location.Length)
		if err := l.readAt(value, location.Position); err != nil {
			return err
		}
		if bytes.Count(value, []byte{FillByte}) != len(value) {
			return l.NewCorruptionError(location.Position, ProblemValueChecksum)
		}
	}
	return err
}
