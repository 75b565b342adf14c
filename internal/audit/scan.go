package audit

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"github.com/parmana/parmana/internal/backup"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
)

type byteRange struct{ startOffset, endOffset int64 }

type exportFile interface {
	io.ReaderAt
	io.Closer
}

// openExportFile opens the export at path, which is a file or the directory of an incremental backup.
func openExportFile(path string) (exportFile, error) {
	info, err := os.Stat(path)
	if err != nil || info.Mode().IsRegular() {
		return os.Open(path)
	}
	if !info.IsDir() {
		return nil, fmt.Errorf("%s: an export must be a file or a backup directory, not a pipe", path)
	}
	parts, err := backup.Load(path)
	if err != nil {
		return nil, err
	}
	return parts.OpenExport()
}

// scanExport calls visitLine for each entry of the export in file, in order, and returns the checkpoint. It checks
// only the layout.
func scanExport(file io.ReaderAt, visitLine func(index int64, line []byte, lineRange byteRange) error) (checkpoint string, err error) {
	var index, startOffset, nextOffset int64
	lines := bufio.NewScanner(io.NewSectionReader(file, 0, math.MaxInt64))
	lines.Buffer(make([]byte, 1<<20), ledger.MaxEntryBytes)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		consumedByteCount, line, err := bufio.ScanLines(data, atEOF)
		startOffset = nextOffset
		nextOffset += int64(consumedByteCount)
		return consumedByteCount, line, err
	})
	for lines.Scan() {
		endOffset := startOffset + int64(len(lines.Bytes()))
		// A byte order mark or whitespace that an editor adds around a line is not part of the entry.
		line := bytes.TrimLeft(lines.Bytes(), "\ufeff \t")
		lineRange := byteRange{startOffset: endOffset - int64(len(line))}
		line = bytes.TrimRight(line, " \t\r")
		lineRange.endOffset = lineRange.startOffset + int64(len(line))
		switch {
		case len(line) == 0:
		case checkpoint != "":
			return "", NewFailuref(index, Integrity, "extra data follows the checkpoint line")
		case index == 0 && !bytes.HasPrefix(line, []byte(`{"entry":0,`)):
			return "", NewFailuref(0, Integrity, "the file does not start with entry 0 of an export; it must be the output of audit export, in UTF-8, and not compressed or reformatted")
		case bytes.HasPrefix(line, []byte(`{"checkpoint"`)):
			var trailer ledger.ExportTrailer
			if jsonvalue.Decode(line, &trailer) != nil {
				return "", NewFailuref(index, Integrity, "the checkpoint line cannot be read")
			}
			checkpoint = trailer.Checkpoint
		default:
			if err := visitLine(index, line, lineRange); err != nil {
				return "", err
			}
			index++
		}
	}
	switch {
	case errors.Is(lines.Err(), bufio.ErrTooLong):
		return "", NewFailuref(index, Integrity, "the line exceeds the maximum entry size of 16 MiB")
	case lines.Err() == nil && checkpoint == "":
		return "", NewFailuref(index, Integrity, "the file is truncated before its checkpoint line; export again")
	}
	return checkpoint, lines.Err()
}

// streamedLog is the part of a streamed export that is retained: the tree's right edge, entry 0 and the
// checkpoint.
type streamedLog struct {
	ledger.Tree
	genesis    []byte
	checkpoint string
}

func (s *streamedLog) Size() int64                     { return s.Tree.Size }
func (s *streamedLog) Checkpoint() string              { return s.checkpoint }
func (s *streamedLog) ReadEntry(int64) ([]byte, error) { return s.genesis, nil }

// StreamExport calls visitLine for each entry of the export at path, and then verifies all entries against the
// checkpoint. It needs constant memory, unless the log key was replaced.
func StreamExport(ctx context.Context, path string, deployment jsonvalue.Digest, visitLine func(index int64, line []byte) error) error {
	file, err := openExportFile(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var log streamedLog
	var hashes []byte
	log.checkpoint, err = scanExport(file, func(index int64, line []byte, _ byteRange) (err error) {
		if index == 0 {
			log.genesis = slices.Clone(line)
		}
		if hashes, err = log.Append(hashes[:0], line); err != nil {
			return err
		}
		return visitLine(index, line)
	})
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	finalCheckpoint, err := verifyFinalCheckpoint(&log, deployment)
	if err != nil || len(finalCheckpoint.ListReplacements()) == 0 {
		return err
	}
	export, err := OpenExport(path)
	if err != nil {
		return err
	}
	defer export.Close()
	return CheckCheckpoint(ctx, export, deployment)
}
