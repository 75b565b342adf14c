package backup

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

// ExportReader reads a backup as one export. It keeps one file open at a time, and is not safe for concurrent use.
type ExportReader struct {
	paths []string
	// endOffsets contains the offset in the export at which each file ends.
	endOffsets []int64
	openFile   *os.File
}

// OpenExport returns the concatenation of the backup's parts and its latest checkpoint. A newline follows each file,
// in case a copy has lost its last one.
func (b *Backup) OpenExport() (*ExportReader, error) {
	if b.EntryCount == 0 {
		return nil, fmt.Errorf("%s is a directory that contains no backup; pass an export file, or the directory of parmanad backup", b.directory)
	}
	r := &ExportReader{paths: append(slices.Clone(b.partPaths), b.getCheckpointPath(b.EntryCount))}
	var endOffset int64
	for _, path := range r.paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		endOffset += info.Size() + 1
		r.endOffsets = append(r.endOffsets, endOffset)
	}
	return r, nil
}

// ReadAt implements io.ReaderAt.
func (r *ExportReader) ReadAt(buffer []byte, offset int64) (byteCount int, err error) {
	for byteCount < len(buffer) {
		fileIndex, _ := slices.BinarySearch(r.endOffsets, offset+1)
		if fileIndex == len(r.paths) {
			return byteCount, io.EOF
		}
		if r.openFile == nil || r.openFile.Name() != r.paths[fileIndex] {
			closeErr := r.Close()
			if r.openFile, err = os.Open(r.paths[fileIndex]); err != nil || closeErr != nil {
				return byteCount, errors.Join(err, closeErr)
			}
		}
		fileOffset := offset
		if fileIndex > 0 {
			fileOffset -= r.endOffsets[fileIndex-1]
		}
		chunkBytes := min(int64(len(buffer)-byteCount), r.endOffsets[fileIndex]-offset)
		chunk := buffer[byteCount:][:chunkBytes]
		readCount, err := r.openFile.ReadAt(chunk, fileOffset)
		if errors.Is(err, io.EOF) && readCount == len(chunk)-1 {
			chunk[readCount] = '\n'
		} else if err != nil {
			return byteCount, err
		}
		byteCount += int(chunkBytes)
		offset += chunkBytes
	}
	return byteCount, nil
}

// Close closes the open file, if any.
func (r *ExportReader) Close() error {
	if r.openFile == nil {
		return nil
	}
	return r.openFile.Close()
}
