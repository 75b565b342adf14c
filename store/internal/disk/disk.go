// Package disk contains the file operations and errors that the stores on a local disk share.
package disk

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"runtime"
	"syscall"
	"time"
)

// CRCTable is the table of every checksum on disk. CRC-32C has hardware support on amd64 and arm64.
var CRCTable = crc32.MakeTable(crc32.Castagnoli)

// LockTimeout exceeds the lifetime of a stale file lock: bbolt releases a read-only lock only by closing the file, and a child
// process that was forked meanwhile retains that lock until it calls exec.
const LockTimeout = 300 * time.Millisecond

// File is the part of os.File that a store uses, so that a test can simulate a power loss.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	// SyncData makes the file's contents and size durable.
	SyncData() error
}

// OpenFunc opens the file at path with the flags of os.OpenFile.
type OpenFunc func(path string, flags int) (File, error)

type osFile struct{ *os.File }

// OpenFile is the OpenFunc of the operating system. Only the owner can access a file that it creates.
func OpenFile(path string, flags int) (File, error) {
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return nil, err
	}
	return osFile{file}, nil
}

// SyncDirectory makes the names of the files in directory durable.
func SyncDirectory(directory string) error {
	if runtime.GOOS == "windows" {
		return nil // Windows cannot sync a directory.
	}
	file, err := os.Open(directory)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// IsFullError reports whether err is a write that failed for lack of space. Unlike a failed sync, it leaves the
// earlier contents of the file intact.
func IsFullError(err error) bool {
	pathErr, isPathErr := errors.AsType[*fs.PathError](err)
	return isPathErr && pathErr.Op == "write" && errors.Is(err, syscall.ENOSPC)
}

// CorruptionError reports that the file at Path does not contain what was written to it.
type CorruptionError struct {
	Path, Detail string
	// IsRepairable is true if the file can be rebuilt from the log.
	IsRepairable bool
}

func (e *CorruptionError) Error() string {
	remedy := "save the intact transactions with parmanad backup, and then restore the deployment from that backup"
	if e.IsRepairable {
		remedy = "stop the daemon and run parmanad repair, which rebuilds the file from the log"
	}
	return fmt.Sprintf("%s is corrupt: %s; %s", e.Path, e.Detail, remedy)
}
