package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/rogpeppe/go-internal/lockedfile"

	"github.com/parmana/parmana/jsonvalue"
)

// Append adds content to the small text file at path, atomically and durably: after a failed write or a
// crash, the file contains either all of content or none of it. Concurrent calls are serialized.
//
// It renames a UTF-8 copy over the file, so it needs write access to the file's directory. It follows
// symbolic links and preserves the owner, group and permissions. Other hard links retain the old content.
func Append(path string, content []byte) error {
	targetPath, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	originalFile, err := openLocked(targetPath)
	if err != nil {
		return err
	}
	defer originalFile.Close()

	// The name is fixed, so that the next call removes the copy that a killed process left.
	copyPath := filepath.Join(filepath.Dir(targetPath), "."+filepath.Base(targetPath)+".tmp")
	if err := writeExtendedCopy(copyPath, originalFile.File, content); err != nil {
		_ = os.Remove(copyPath)
		return fmt.Errorf("%s is unchanged: %w; its directory must be writable and have free space", path, err)
	}
	if runtime.GOOS == "windows" {
		_ = originalFile.Close() // Windows cannot replace an open file.
	}
	if err := os.Rename(copyPath, targetPath); err != nil {
		_ = os.Remove(copyPath)
		return fmt.Errorf("%s is unchanged: %w; if it is a mount point, mount its directory instead", path, err)
	}
	return syncParentDirectory(targetPath)
}

// openLocked opens the file at path with an exclusive lock. It retries if the previous owner of the lock
// replaced the file.
func openLocked(path string) (*lockedfile.File, error) {
	for {
		file, err := lockedfile.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		lockedInfo, lockedStatErr := file.Stat()
		pathInfo, pathStatErr := os.Stat(path)
		if err := errors.Join(lockedStatErr, pathStatErr); err != nil {
			return nil, errors.Join(err, file.Close())
		}
		if os.SameFile(lockedInfo, pathInfo) {
			return file, nil
		}
		_ = file.Close()
	}
}

// writeExtendedCopy durably writes the text of originalFile, followed by suffix, to a new file at copyPath.
func writeExtendedCopy(copyPath string, originalFile *os.File, suffix []byte) error {
	data, err := io.ReadAll(originalFile)
	if err != nil {
		return err
	}
	text, err := jsonvalue.DecodeBOM(data)
	if err != nil {
		return err
	}
	if err := os.Remove(copyPath); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(copyPath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := copyPermissions(file, originalFile); err != nil {
		return errors.Join(err, file.Close())
	}
	_, err = file.Write(append(text, suffix...))
	return errors.Join(err, file.Sync(), file.Close())
}
