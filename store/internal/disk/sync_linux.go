package disk

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

// SyncData implements File with fdatasync, which skips the file system's journal unless blocks were allocated.
func (f osFile) SyncData() error {
	err := unix.Fdatasync(int(f.Fd()))
	for errors.Is(err, unix.EINTR) {
		err = unix.Fdatasync(int(f.Fd()))
	}
	if err != nil {
		return &fs.PathError{Op: "fdatasync", Path: f.Name(), Err: err}
	}
	return nil
}
