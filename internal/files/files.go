// Package files reads user-specified files with a size limit, and creates, appends to and renames files durably.
package files

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/jsonvalue"
)

// Read returns the content of the file at path, or of standard input if path is "-". It reads at most maxBytes+1 bytes,
// so that the caller can reject a larger file without loading all of it.
func Read(path string, maxBytes int64) ([]byte, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	return io.ReadAll(io.LimitReader(file, maxBytes+1))
}

// ReadText returns the content of the text file at path, of at most 64 KiB, converted to UTF-8.
func ReadText(path string) (string, error) {
	const maxBytes = 64 << 10
	data, err := Read(path, maxBytes)
	if err != nil {
		return "", err
	}
	if len(data) > maxBytes {
		return "", fmt.Errorf("%s exceeds the limit of 64 KiB for a key, passphrase, checkpoint or similar text file", path)
	}
	text, err := jsonvalue.DecodeBOM(data)
	return string(text), err
}

// ReadPublicKey returns the SSH public key or passkey in the file at path, as one line with no comment.
func ReadPublicKey(path string) (string, error) {
	text, err := ReadText(path)
	if err != nil {
		return "", err
	}
	key, err := approvals.ParseKey(text)
	if err != nil {
		return "", &jsonvalue.Diagnostic{File: path, Code: jsonvalue.CodeInvalidField, Message: err.Error()}
	}
	return key.Line, nil
}

// Create durably writes content to a new file at path. It fails if path exists.
func Create(path string, content []byte, mode os.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return syncParentDirectory(path)
}

// Write creates a file at path with mode 0600, whose content is produced by writeContent. The file appears at path
// only after it is complete and synced.
func Write(path string, writeContent func(io.Writer) error) error {
	if _, err := os.Lstat(path); err == nil || path == "-" {
		return fmt.Errorf("the output path %s already exists or is \"-\", and files are never overwritten; pass a new file path", path)
	}
	tempFile, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return fmt.Errorf("%s cannot be written: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(tempFile.Name())
	if err := errors.Join(writeContent(tempFile), tempFile.Sync(), tempFile.Close()); err != nil {
		return err
	}
	return Rename(tempFile.Name(), path)
}

// Rename renames oldPath to newPath, and syncs the directory of newPath.
func Rename(oldPath, newPath string) error {
	if err := os.Rename(oldPath, newPath); err != nil {
		return err
	}
	return syncParentDirectory(newPath)
}

func syncParentDirectory(path string) error {
	if runtime.GOOS == "windows" {
		return nil // Windows cannot sync a directory.
	}
	directory, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}
