package local

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/parmana/parmana/store/internal/disk"
	"github.com/parmana/parmana/store/local/internal/index"
	"github.com/parmana/parmana/store/local/internal/segments"
)

// loadFiles opens the log and the index. Only the checksum of a clean stop proves that bbolt can traverse the index's
// pages, and that none of them belongs to an earlier commit. After any other stop, the index is rebuilt.
func (s *Store) loadFiles() error {
	m, err := readManifest(s.config.getPath(manifestFileName))
	if err != nil {
		return err
	}
	if s.log, err = segments.Open(s.config.getLogConfig()); err != nil {
		return err
	}
	if m.IsClosed {
		err = s.openIndex(m)
	} else {
		err = s.rebuildIndex(context.Background(), m)
	}
	if err != nil {
		return err
	}
	// Verifying a long log would delay the start. Every read verifies what it uses in any case.
	s.needsVerification = s.activeMemtable.logEnd.GetSegmentIndex() > segments.StartPosition.GetSegmentIndex()
	if s.needsVerification {
		return nil
	}
	return s.Verify(context.Background())
}

// openIndex opens the index of a store that was closed with the manifest m.
func (s *Store) openIndex(m manifest) error {
	path := s.config.getPath(indexFileName)
	checksum, err := computeFileChecksum(path)
	if err != nil {
		return err
	}
	if checksum != m.IndexChecksum {
		return &CorruptionError{Path: path, Detail: "the file is missing, or has changed since the daemon stopped", IsRepairable: true}
	}
	if err := s.log.CheckEndPosition(m.DurableEnd); err != nil {
		return err
	}
	if err := s.markOpen(m); err != nil {
		return err
	}
	if s.index, err = index.Open(path, s.log.ID); err != nil {
		return err
	}
	return s.replayLog(context.Background(), m)
}

// rebuildIndex replaces the index with one that contains the whole log.
func (s *Store) rebuildIndex(ctx context.Context, m manifest) (err error) {
	if err := s.markOpen(m); err != nil {
		return err
	}
	path := s.config.getPath(indexFileName)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if s.index, err = index.Create(path, s.log.ID, int64(segments.StartPosition)); err != nil {
		return err
	}
	if err := disk.SyncDirectory(s.config.directory); err != nil {
		return err
	}
	return s.replayLog(ctx, m)
}

// deriveManifest replaces a corrupt manifest with the position that the index has reached. With neither file, a
// log that has lost its last transactions would look complete, and their approvals could be used again.
func (s *Store) deriveManifest() (manifest, error) {
	oldIndex, err := index.Open(s.config.getPath(indexFileName), s.log.ID)
	if _, isCorrupt := errors.AsType[*CorruptionError](err); isCorrupt {
		return manifest{}, &CorruptionError{Path: s.config.directory, Detail: "neither the manifest nor the index can be read, so the log's completeness cannot be verified"}
	} else if err != nil {
		return manifest{}, err
	}
	return manifest{Version: formatVersion, DurableEnd: segments.Position(oldIndex.GetMetadata().LogEnd)}, oldIndex.Close()
}

// markOpen durably replaces the manifest with m, as that of an open store.
func (s *Store) markOpen(m manifest) error {
	file, err := s.config.openFile(s.config.getPath(manifestFileName), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	s.manifest = &manifestFile{manifest: m, file: file}
	s.manifest.IsClosed = false
	// A corrupt file may be longer than a manifest.
	return errors.Join(file.Truncate(int64(len(m.encodeManifest()))), s.manifest.writeDurably(), disk.SyncDirectory(s.config.directory))
}

// replayLog applies the frames that the index lacks, commits them, and prepares the log for appends.
func (s *Store) replayLog(ctx context.Context, m manifest) error {
	indexedEnd := segments.Position(s.index.GetMetadata().LogEnd)
	s.activeMemtable = newMemtable(indexedEnd)
	end, err := s.log.ReplayFrames(m.getReplayRange(indexedEnd), func(frame *segments.Frame) error {
		s.applyFrame(frame)
		return errors.Join(ctx.Err(), s.limitMemtable())
	})
	if err != nil {
		return err
	}
	if err := s.log.ResumeAt(end); err != nil {
		return err
	}
	// On a full disk, the rows stay in the memtable and the store can still be read.
	if err := s.flushMemtable(); !disk.IsFullError(err) {
		return err
	}
	return nil
}
