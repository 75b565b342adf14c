// Package index stores rows in bbolt, and detects corruption of its file. bbolt has no checksums on data pages.
//
// Each table is a bucket that starts with a sentinel row. Each row has a checksum, and a link, which is the checksum
// of the next row's key. A read therefore proves that a key is absent from the row before it. The metadata lists
// the tables with the sum of their rows' checksums, so that Verify also detects a page of an earlier commit.
package index

import (
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"

	"go.etcd.io/bbolt"

	"github.com/parmana/parmana/store/internal/disk"
)

// Index is safe for concurrent use. Only one goroutine at a time may call CommitWrites.
type Index struct {
	path string
	db   *bbolt.DB
	// file is the descriptor that bbolt owns.
	file *os.File
	// hasPanicked is true if bbolt has panicked, and so may never release its mutexes.
	hasPanicked atomic.Bool
	// creationTransactionIDs maps each table's name to a bbolt transaction id from which its bucket must exist.
	creationTransactionIDs sync.Map
	// latestTransactionID is the id of the latest commit.
	latestTransactionID atomic.Int64
	metadata            Metadata
}

// Metadata describes the contents of an index.
type Metadata struct {
	// LogID identifies the log, and LogEnd is the position before which the index contains its frames.
	LogID  [8]byte `json:"logId"`
	LogEnd int64   `json:"logEnd"`
	// Sums maps each table's name to the sum of its rows' checksums.
	Sums map[string]uint64 `json:"sums"`
}

// metadataName is the name of the metadata's bucket and its key. No table's name starts with a zero byte.
var metadataName = []byte("\x00metadata")

// Create creates an empty index at path, for the log logID whose first frame is at logStart.
func Create(path string, logID [8]byte, logStart int64) (*Index, error) {
	x := &Index{path: path, metadata: Metadata{LogID: logID, Sums: map[string]uint64{}}}
	if err := x.openFile(os.O_CREATE | os.O_EXCL); err != nil {
		return nil, err
	}
	if err := x.CommitWrites(nil, logStart); err != nil {
		return nil, errors.Join(err, x.Close())
	}
	return x, nil
}

// Open opens the index at path, which must belong to the log logID.
func Open(path string, logID [8]byte) (*Index, error) {
	x := &Index{path: path}
	// bbolt would initialize an empty file as a new database.
	if fileInfo, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && fileInfo.Size() == 0 {
		return nil, x.NewCorruptionError("the file is missing or empty")
	}
	if err := x.openFile(0); err != nil {
		return nil, err
	}
	err := x.db.View(func(tx *bbolt.Tx) (err error) {
		x.metadata, err = x.readMetadata(tx)
		x.latestTransactionID.Store(int64(tx.ID()))
		return err
	})
	if err == nil && x.metadata.LogID != logID {
		err = x.NewCorruptionError("the index belongs to another log")
	}
	if err != nil {
		return nil, errors.Join(err, x.Close())
	}
	for name := range x.metadata.Sums {
		x.creationTransactionIDs.Store(name, 0)
	}
	return x, nil
}

func (x *Index) openFile(createFlags int) (err error) {
	defer func() {
		if err != nil && x.file != nil {
			_ = x.file.Close() // After a panic, bbolt has not closed the file.
		}
	}()
	defer x.recoverFromFault(&err, debug.SetPanicOnFault(true))
	x.db, err = bbolt.Open(x.path, 0o600, &bbolt.Options{
		Timeout:         disk.LockTimeout,
		FreelistType:    bbolt.FreelistMapType,
		InitialMmapSize: disk.InitialMmapSize,
		NoStatistics:    true,
		OpenFile: func(name string, flags int, mode os.FileMode) (_ *os.File, err error) {
			x.file, err = os.OpenFile(name, flags&^os.O_CREATE|createFlags, mode)
			return x.file, err
		},
	})
	if _, isSystemError := errors.AsType[syscall.Errno](err); err != nil && !isSystemError {
		return x.NewCorruptionError(err.Error())
	}
	return err
}

// Close closes the file, after every Snapshot is released.
func (x *Index) Close() error {
	if x.hasPanicked.Load() {
		_ = x.file.Close()
		return nil
	}
	return x.db.Close()
}

// GetMetadata returns the metadata of the latest commit. It must not be called during CommitWrites.
func (x *Index) GetMetadata() Metadata { return x.metadata }

// NewCorruptionError returns the error for corruption of the index's file.
func (x *Index) NewCorruptionError(problem string) error {
	return &disk.CorruptionError{Path: x.path, Detail: problem, IsRepairable: true}
}

// recoverFromFault converts a panic or a memory fault to an error in *err. Defer it with the result of
// debug.SetPanicOnFault(true), and only around calls of bbolt, so that a bug elsewhere is not reported as corruption.
func (x *Index) recoverFromFault(err *error, previousPanicOnFault bool) {
	debug.SetPanicOnFault(previousPanicOnFault)
	if cause := recover(); cause != nil {
		x.hasPanicked.Store(true)
		*err = x.NewCorruptionError(fmt.Sprintf("a page is invalid (%v)", cause))
	}
}

// checkTransactionID returns an error if tx is older than minID. If its newer meta page is corrupt, bbolt silently uses
// the previous commit.
func (x *Index) checkTransactionID(tx *bbolt.Tx, minID int64) error {
	if int64(tx.ID()) < minID {
		return x.NewCorruptionError("the index has lost its latest commit")
	}
	return nil
}

func (x *Index) readMetadata(tx *bbolt.Tx) (metadata Metadata, err error) {
	defer x.recoverFromFault(&err, debug.SetPanicOnFault(true))
	var encodedMetadata []byte
	if bucket := tx.Bucket(metadataName); bucket != nil {
		encodedMetadata = bucket.Get(metadataName)
	}
	if len(encodedMetadata) < 4 || binary.BigEndian.Uint32(encodedMetadata) != crc32.Checksum(encodedMetadata[4:], disk.CRCTable) {
		return Metadata{}, x.NewCorruptionError("the index metadata does not match its checksum")
	}
	return metadata, json.Unmarshal(encodedMetadata[4:], &metadata)
}

func writeMetadata(tx *bbolt.Tx, metadata Metadata) error {
	text, err := json.Marshal(metadata)
	if err != nil {
		return err
	}
	bucket, err := tx.CreateBucketIfNotExists(metadataName)
	if err != nil {
		return err
	}
	return bucket.Put(metadataName, append(binary.BigEndian.AppendUint32(nil, crc32.Checksum(text, disk.CRCTable)), text...))
}
