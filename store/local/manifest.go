package local

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"

	"github.com/parmana/parmana/store/internal/disk"
	"github.com/parmana/parmana/store/local/internal/segments"
)

// formatVersion is the version of the files' layout.
const formatVersion = 1

// manifest is the metadata of the log and the index, stored separately from both. It allows detection of a log whose tail is
// lost, even if the index is lost too.
type manifest struct {
	Version uint32
	// DurableEnd is a position that the log has durably reached, and is never behind the index.
	DurableEnd segments.Position
	// IsClosed is true from a complete Close until the next Open. IndexChecksum then covers the index's whole file.
	IsClosed      bool
	IndexChecksum uint32
}

// manifestFile stores a manifest and its checksum within one sector, so that overwriting it is atomic.
type manifestFile struct {
	manifest
	file disk.File
}

func (m manifest) encodeManifest() []byte {
	encodedManifest, _ := binary.Append(nil, binary.BigEndian, m) // The type has a fixed size.
	return binary.BigEndian.AppendUint32(encodedManifest, crc32.Checksum(encodedManifest, disk.CRCTable))
}

func readManifest(path string) (m manifest, err error) {
	encodedManifest, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return manifest{}, err
	}
	checksumOffset := len(encodedManifest) - 4
	if checksumOffset < 4 || binary.BigEndian.Uint32(encodedManifest[checksumOffset:]) != crc32.Checksum(encodedManifest[:checksumOffset], disk.CRCTable) {
		return manifest{}, &CorruptionError{Path: path, Detail: "the file is missing, or does not match its checksum", IsRepairable: true}
	}
	if version := binary.BigEndian.Uint32(encodedManifest); version != formatVersion {
		return manifest{}, fmt.Errorf("%s has version %d, but this program supports version %d; upgrade Parmana", path, version, formatVersion)
	}
	_, err = binary.Decode(encodedManifest, binary.BigEndian, &m)
	return m, err
}

func (f *manifestFile) raiseDurableEnd(durableEnd segments.Position) error {
	if durableEnd <= f.DurableEnd {
		return nil
	}
	f.DurableEnd = durableEnd
	return f.writeDurably()
}

func (f *manifestFile) writeDurably() error {
	encodedManifest := f.encodeManifest()
	if _, err := f.file.WriteAt(encodedManifest, 0); err != nil {
		return err
	}
	return f.file.SyncData()
}

// computeFileChecksum returns 0 for a missing file.
func computeFileChecksum(path string) (uint32, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer file.Close()
	hasher := crc32.New(disk.CRCTable)
	_, err = io.Copy(hasher, file)
	return hasher.Sum32(), err
}
