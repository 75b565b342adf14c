// Package bolt implements store.Store in one local file, using bbolt.
package bolt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/internal/disk"
)

// Store implements store.Store. Only one process can have its file open.
type Store struct {
	db *bbolt.DB
	// commitMutex prevents readers from starting during a commit, because bbolt would make that
	// commit visible to them before its last fsync.
	commitMutex sync.RWMutex
	// commitErr is set when an fsync may have failed. The kernel may have dropped the dirty pages, so
	// the file's contents are unknown until it is reopened.
	commitErr error
	// advisedEndAddress is the end address of the last madvise call of enableReadAhead.
	advisedEndAddress atomic.Uintptr
	// file is the descriptor that bbolt owns, and preallocatedEndOffset is the offset up to which preallocateSpace has zeroed it.
	file                  *os.File
	preallocatedEndOffset int64
}

// Create creates an empty store at path. It returns an error if the file exists.
func Create(path string) (*Store, error) { return openFile(path, os.O_CREATE|os.O_EXCL, false) }

// Open opens the existing store at path. It returns an error immediately if another process has it open.
func Open(path string) (*Store, error) {
	if err := checkFileSize(path); err != nil {
		return nil, err
	}
	return openFile(path, 0, false)
}

// checkFileSize rejects an empty file, which bbolt would initialize as a new database, and a truncated
// file, on which bbolt would crash. In read-only mode, bbolt reads only the two meta pages.
func checkFileSize(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.Size() == 0 {
		return fmt.Errorf("%s is empty; restore the deployment from a backup", path)
	}
	s, err := openFile(path, 0, true)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.db.View(func(tx *bbolt.Tx) error {
		if info.Size() < tx.Size() {
			return fmt.Errorf("%s is truncated: it has %d of its %d bytes; restore the deployment from a backup", path, info.Size(), tx.Size())
		}
		return nil
	})
}

func openFile(path string, createFlags int, readOnly bool) (s *Store, err error) {
	defer recoverFromFault(path, &err)()
	var file *os.File
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{
		Timeout:         disk.LockTimeout,
		FreelistType:    bbolt.FreelistMapType,
		InitialMmapSize: disk.InitialMmapSize,
		ReadOnly:        readOnly,
		NoStatistics:    true,
		OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
			file, err = os.OpenFile(name, flag&^os.O_CREATE|createFlags, mode)
			return file, err
		},
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%s is in use by another process; stop that process first", path)
	}
	if _, isSystemError := errors.AsType[syscall.Errno](err); err != nil && !isSystemError {
		return nil, fmt.Errorf("%s is truncated or corrupt (%w); restore the deployment from a backup", path, err)
	}
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", path, err)
	}
	return &Store{db: db, file: file}, nil
}

// View implements store.Store.
func (s *Store) View(ctx context.Context, readFunc func(store.Reader) error) (err error) {
	defer recoverFromFault(s.db.Path(), &err)()
	s.commitMutex.RLock()
	tx, err := s.db.Begin(false)
	commitErr := s.commitErr
	s.commitMutex.RUnlock()
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := errors.Join(commitErr, ctx.Err()); err != nil {
		return err
	}
	s.enableReadAhead(tx)
	return readFunc(transaction{tx: tx, buckets: map[string]*bbolt.Bucket{}})
}

// Update implements store.Store.
func (s *Store) Update(ctx context.Context, writeFunc func(store.Writer) error) error {
	tx, err := s.db.Begin(true)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	s.commitMutex.RLock()
	commitErr := s.commitErr
	s.commitMutex.RUnlock()
	if err := errors.Join(commitErr, ctx.Err()); err != nil {
		return err
	}
	if err := writeFunc(transaction{tx: tx, buckets: map[string]*bbolt.Bucket{}}); err != nil {
		return err
	}
	s.preallocateSpace(tx.Size())
	s.commitMutex.Lock()
	defer s.commitMutex.Unlock()
	err = tx.Commit()
	if err != nil && !disk.IsFullError(err) {
		s.commitErr = fmt.Errorf("a write to %s failed; check the disk and restart: %w", s.db.Path(), err)
	}
	return err
}

var zeros [1 << 20]byte

// preallocateSpace writes zeros after the first usedBytes of the file. The caller must own the writer lock.
// An fsync that allocates no blocks skips the file system's journal, which halves its latency.
func (s *Store) preallocateSpace(usedBytes int64) {
	if s.preallocatedEndOffset-usedBytes < int64(len(zeros))/4 {
		offset := max(s.preallocatedEndOffset, usedBytes)
		writtenBytes, _ := s.file.WriteAt(zeros[:], offset) // If the disk is full, the commit returns the error.
		s.preallocatedEndOffset = offset + int64(writtenBytes)
	}
}

// recoverFromFault returns a function to defer, which converts a panic or memory fault to an error in *err.
// Data pages have no checksums, so a corrupt page makes bbolt panic or read outside the file.
func recoverFromFault(path string, err *error) func() {
	previousSetting := debug.SetPanicOnFault(true)
	return func() {
		debug.SetPanicOnFault(previousSetting)
		if cause := recover(); cause != nil {
			*err = fmt.Errorf("%s may be corrupt; run parmanad check: %v", path, cause)
		}
	}
}

// CheckIntegrity returns an error if any page is unreachable, referenced twice or has keys out of order.
func (s *Store) CheckIntegrity() error {
	return s.db.View(func(tx *bbolt.Tx) (firstErr error) {
		for err := range tx.Check() {
			if firstErr == nil {
				firstErr = fmt.Errorf("%s is corrupt: %w", s.db.Path(), err)
			}
		}
		return firstErr
	})
}

// IterateRows yields every row of every table from one snapshot. Each row is valid until yield returns.
func (s *Store) IterateRows(yield func(store.Write, error) bool) {
	err := s.View(context.Background(), func(reader store.Reader) error {
		return reader.(transaction).tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
			table := store.Table{Name: string(name)}
			return bucket.ForEach(func(key, value []byte) error {
				if !yield(store.Write{Table: table, Key: key, Value: value}, nil) {
					return store.ErrStop
				}
				return nil
			})
		})
	})
	if err != nil && !errors.Is(err, store.ErrStop) {
		yield(store.Write{}, err)
	}
}

// GetFreeBytes implements store.Store.
func (s *Store) GetFreeBytes() (uint64, error) { return disk.GetFreeBytes(filepath.Dir(s.db.Path())) }

// Close implements store.Store.
func (s *Store) Close() error { return s.db.Close() }
