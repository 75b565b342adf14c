// Package segments implements an append-only, checksummed log of transactions in numbered segment files.
package segments

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/internal/disk"
)

// Position is a segment's number in its upper 32 bits, and an offset in that segment in its lower 32 bits.
type Position int64

// StartPosition is the position of the first frame.
const StartPosition Position = 1 << 32

// GetSegmentIndex returns the number of the segment that contains p.
func (p Position) GetSegmentIndex() int64 { return int64(p >> 32) }

func (p Position) getOffset() int64 { return int64(uint32(p)) }

func (p Position) getNextSegmentStart() Position { return Position(p.GetSegmentIndex()+1) << 32 }

// String returns the offset and the file name of p.
func (p Position) String() string {
	return fmt.Sprintf("offset %d of %s", p.getOffset(), formatFileName(p))
}

func formatFileName(position Position) string {
	return fmt.Sprintf("%08d.log", position.GetSegmentIndex())
}

// ID is a log's random identifier. It starts every frame, so that neither a value nor another log's file can
// imitate a frame.
type ID [8]byte

// Config locates a log.
type Config struct {
	Directory string
	OpenFile  disk.OpenFunc
	// SegmentBytes is the size at which a segment is complete. A frame is never split, so a segment may be larger.
	// It must be the same whenever the log is opened.
	SegmentBytes int64
	IsReadOnly   bool
}

// Log is safe for concurrent reads. Only one goroutine at a time may call AppendFrame.
type Log struct {
	ID     ID
	config Config

	mutex          sync.RWMutex
	filesBySegment map[int64]disk.File

	// endPosition is the position of the next frame. zeroedEnd is the position up to which space is preallocated.
	endPosition, zeroedEnd Position
	encoder                frameEncoder
}

// Create creates a log that contains one empty frame.
func Create(config Config) (*Log, error) {
	l := &Log{config: config, filesBySegment: map[int64]disk.File{}, endPosition: StartPosition}
	rand.Read(l.ID[:])
	if _, err := l.AppendFrame(nil); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Open opens an existing log. Call ReplayFrames and then ResumeAt before the first AppendFrame.
func Open(config Config) (*Log, error) {
	l := &Log{config: config, filesBySegment: map[int64]disk.File{}}
	err := l.readAt(l.ID[:], StartPosition)
	if err == nil {
		_, err = l.ReadFrame(StartPosition)
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Close closes the segment files.
func (l *Log) Close() (err error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, file := range l.filesBySegment {
		err = errors.Join(err, file.Close())
	}
	return err
}

func (l *Log) getPath(position Position) string {
	return filepath.Join(l.config.Directory, formatFileName(position))
}

// NewCorruptionError returns the error for corruption in the segment that contains position.
func (l *Log) NewCorruptionError(position Position, problem string) error {
	return &disk.CorruptionError{Path: l.getPath(position), Detail: fmt.Sprintf("at offset %d, %s", position.getOffset(), problem)}
}

// getFile returns the segment file that contains position. createFlag is 0 or os.O_CREATE.
func (l *Log) getFile(position Position, createFlag int) (disk.File, error) {
	l.mutex.RLock()
	file := l.filesBySegment[position.GetSegmentIndex()]
	l.mutex.RUnlock()
	if file != nil {
		return file, nil
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if file := l.filesBySegment[position.GetSegmentIndex()]; file != nil {
		return file, nil
	}
	flags := os.O_RDWR | createFlag
	if l.config.IsReadOnly {
		flags = os.O_RDONLY
	}
	file, err := l.config.OpenFile(l.getPath(position), flags)
	if err != nil {
		return nil, err
	}
	l.filesBySegment[position.GetSegmentIndex()] = file
	return file, nil
}

// readAt fills buffer from position. A missing file, or the part beyond a file's end, reads as zeros, as
// preallocated space does.
func (l *Log) readAt(buffer []byte, position Position) error {
	byteCount := 0
	file, err := l.getFile(position, 0)
	if err == nil {
		byteCount, err = file.ReadAt(buffer, position.getOffset())
	}
	if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
		clear(buffer[byteCount:])
		return nil
	}
	return err
}

// getNextPosition returns the position of the frame that follows one of frameBytes at position.
func (l *Log) getNextPosition(position Position, frameBytes int64) Position {
	if position.getOffset()+frameBytes >= l.config.SegmentBytes {
		return position.getNextSegmentStart()
	}
	return position + Position(frameBytes)
}

// ErrUnknownOutcome is wrapped by an error of AppendFrame after which the log's contents are unknown. After any other
// error, the log is unchanged.
var ErrUnknownOutcome = errors.New("check the disk, and restart the daemon")

// AppendFrame writes one frame, and returns it once it is durable. The frame does not refer to writes.
func (l *Log) AppendFrame(writes []*store.Write) (*Frame, error) {
	if err := l.encoder.encodeFrame(l.ID, l.endPosition, writes); err != nil {
		return nil, err
	}
	file, err := l.getFile(l.endPosition, os.O_CREATE)
	if err == nil && l.endPosition.getOffset() == 0 {
		err = disk.SyncDirectory(l.config.Directory)
	}
	if err != nil {
		return nil, err
	}
	frameBytes := int64(len(l.encoder.frame))
	if _, err := file.WriteAt(l.encoder.frame, l.endPosition.getOffset()); err != nil {
		// A shorter frame at this position would otherwise be followed by the rest of this one.
		if truncateErr := l.ResumeAt(l.endPosition); truncateErr != nil {
			return nil, fmt.Errorf("%w; %w", errors.Join(err, truncateErr), ErrUnknownOutcome)
		}
		return nil, err
	}
	l.preallocateSpace(file, frameBytes)
	if err := file.SyncData(); err != nil {
		// The kernel may have discarded the dirty pages, so a later sync would prove nothing.
		return nil, fmt.Errorf("%w; %w", err, ErrUnknownOutcome)
	}
	frame := &Frame{Position: l.endPosition, NextPosition: l.getNextPosition(l.endPosition, frameBytes), Rows: decodeRows(bytes.Clone(l.encoder.rows), len(writes))}
	l.endPosition = frame.NextPosition
	if frameBytes > maxRetainedBufferBytes {
		l.encoder = frameEncoder{}
	}
	return frame, nil
}

const (
	maxRetainedBufferBytes = 4 << 20
	// maxPreallocatedFrameBytes is the size above which writing a frame's space twice costs more than allocating it.
	maxPreallocatedFrameBytes = 16 << 10
)

var zeros [1 << 20]byte

// preallocateSpace writes zeros after the frame of frameBytes at l.endPosition, if that frame has exhausted the earlier
// zeros. A sync that allocates no blocks skips the file system's journal, and is about three times as fast.
func (l *Log) preallocateSpace(file disk.File, frameBytes int64) {
	frameEnd := l.endPosition + Position(frameBytes)
	if frameEnd < l.zeroedEnd || frameBytes > maxPreallocatedFrameBytes {
		return
	}
	zeroCount := max(0, min(int64(len(zeros)), l.config.SegmentBytes-frameEnd.getOffset()))
	writtenCount, _ := file.WriteAt(zeros[:zeroCount], frameEnd.getOffset()) // On a full disk, a later frame reports the error.
	l.zeroedEnd = frameEnd + Position(writtenCount)
}

// ResumeAt discards the bytes after endPosition, which ReplayFrames returned, and makes endPosition the position of the
// next frame.
func (l *Log) ResumeAt(endPosition Position) error {
	l.endPosition = endPosition
	l.zeroedEnd = endPosition
	file, err := l.getFile(endPosition, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = file.Truncate(endPosition.getOffset())
	}
	if err != nil {
		return err
	}
	return file.SyncData()
}

// SyncSegment makes the segment that contains position durable.
func (l *Log) SyncSegment(position Position) error {
	file, err := l.getFile(position, 0)
	if err != nil {
		return err
	}
	return file.SyncData()
}

// LoadValue returns the value that storedValue contains or refers to, or nil for a deleted row.
func (l *Log) LoadValue(storedValue []byte) ([]byte, error) {
	if storedValue == nil {
		return nil, nil
	}
	location, isDetached := FindLocation(storedValue)
	if !isDetached {
		return storedValue[1:], nil
	}
	value := make([]byte, location.Length)
	if err := l.readAt(value, location.Position); err != nil {
		return nil, err
	}
	if crc32.Checksum(value, disk.CRCTable) != location.Checksum {
		return nil, l.NewCorruptionError(location.Position, ProblemValueChecksum)
	}
	return value, nil
}

// ProblemValueChecksum describes a corrupt detached value, for NewCorruptionError.
const ProblemValueChecksum = "a value does not match its checksum"

// ScrubValues overwrites the values at locations, and returns once that is durable.
func (l *Log) ScrubValues(locations []Location) error {
	scrubbedFiles := map[disk.File]bool{}
	for _, location := range locations {
		file, err := l.getFile(location.Position, 0)
		if err != nil {
			return err
		}
		if _, err := file.WriteAt(bytes.Repeat([]byte{FillByte}, int(location.Length)), location.Position.getOffset()); err != nil {
			return err
		}
		scrubbedFiles[file] = true
	}
	for file := range scrubbedFiles {
		if err := file.SyncData(); err != nil {
			return fmt.Errorf("%w; %w", err, ErrUnknownOutcome)
		}
	}
	return nil
}
