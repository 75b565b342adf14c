package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/parmana/parmana/store/internal/disk"
	"github.com/parmana/parmana/store/local/internal/segments"
)

// The files in a store's directory, besides the segments of the log.
const (
	indexFileName    = "index.db"
	manifestFileName = "manifest"
	lockFileName     = "lock"
)

// config contains the settings that tests change.
type config struct {
	directory string
	openFile  disk.OpenFunc
	// segmentBytes is part of the format.
	segmentBytes                 int64
	flushInterval, scrubInterval time.Duration
}

func newConfig(directory string) config {
	return config{directory: directory, openFile: disk.OpenFile, segmentBytes: 64 << 20, flushInterval: 250 * time.Millisecond, scrubInterval: 5 * time.Second}
}

func (c config) getPath(fileName string) string { return filepath.Join(c.directory, fileName) }

func (c config) getLogConfig() segments.Config {
	return segments.Config{Directory: c.directory, OpenFile: c.openFile, SegmentBytes: c.segmentBytes}
}

// Create creates an empty store in directory, which must not exist.
func Create(directory string) (*Store, error) { return createStore(newConfig(directory)) }

// Open opens the store in directory. If the store was not closed, it first rebuilds the index from the log. It returns an error that
// wraps fs.ErrNotExist if directory does not exist, and fails if another process has the store open.
func Open(directory string) (*Store, error) {
	return openStore(newConfig(directory), (*Store).loadFiles)
}

// Repair replaces the index and the manifest of the store in directory with ones that it builds from the log, and
// opens the store. It fails if the log is corrupt. If it is interrupted, it can be called again.
func Repair(ctx context.Context, directory string) (*Store, error) {
	return repairStore(ctx, newConfig(directory))
}

// Remove deletes the store in directory, even if it is corrupt, unless a process has it open.
func Remove(directory string) error {
	lock, err := lockDirectory(directory)
	if err != nil {
		return err
	}
	return errors.Join(lock.Unlock(), os.RemoveAll(directory))
}

func createStore(c config) (*Store, error) {
	if err := os.Mkdir(c.directory, 0o700); err != nil {
		return nil, err
	}
	return openStore(c, func(s *Store) (err error) {
		if s.log, err = segments.Create(c.getLogConfig()); err != nil {
			return err
		}
		return s.rebuildIndex(context.Background(), manifest{Version: formatVersion})
	})
}

func repairStore(ctx context.Context, c config) (*Store, error) {
	return openStore(c, func(s *Store) (err error) {
		if s.log, err = segments.Open(c.getLogConfig()); err != nil {
			return err
		}
		m, err := readManifest(c.getPath(manifestFileName))
		if _, isCorrupt := errors.AsType[*CorruptionError](err); isCorrupt {
			m, err = s.deriveManifest()
		}
		if err != nil {
			return err
		}
		if err := s.rebuildIndex(ctx, m); err != nil {
			return err
		}
		return s.Verify(ctx)
	})
}

func (m manifest) getReplayRange(startPosition segments.Position) segments.ReplayRange {
	return segments.ReplayRange{StartPosition: startPosition, DurableEnd: m.DurableEnd, WasClosed: m.IsClosed}
}

// openStore locks the directory, calls loadStore to open its files, and starts the background tasks.
func openStore(c config, loadStore func(*Store) error) (*Store, error) {
	lock, err := lockDirectory(c.directory)
	if err != nil {
		return nil, err
	}
	s := &Store{config: c, lock: lock, openReaders: new(sync.WaitGroup)}
	if err := loadStore(s); err != nil {
		return nil, errors.Join(err, s.closeFiles())
	}
	ctx, stopTasks := context.WithCancel(context.Background())
	s.stopTasks = stopTasks
	s.closeOnce = sync.OnceValue(s.closeStore)
	s.startPeriodicTask(ctx, c.flushInterval, func(context.Context) error { return s.flushMemtable() })
	s.startPeriodicTask(ctx, c.scrubInterval, s.Scrub)
	if s.needsVerification {
		s.runningTasks.Go(func() { _ = s.Verify(ctx) }) // Corruption stops the store, so every later call returns the error.
	}
	return s, nil
}

func lockDirectory(directory string) (*flock.Flock, error) {
	lock := flock.New(filepath.Join(directory, lockFileName))
	isLocked, err := lock.TryLock()
	if err == nil && !isLocked {
		err = fmt.Errorf("%s is in use by another process; stop that process first", directory)
	}
	return lock, err
}

func (s *Store) startPeriodicTask(ctx context.Context, interval time.Duration, task func(context.Context) error) {
	s.runningTasks.Go(func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				_ = task(ctx) // An error either stops the store, or is retried at the next tick.
			}
		}
	})
}

func (s *Store) closeStore() error {
	s.stopTasks()
	s.runningTasks.Wait()
	if failure := s.getFailure(); failure != nil {
		return errors.Join(failure, s.closeFiles())
	}
	err := s.Scrub(context.Background())
	s.writerMutex.Lock()
	defer s.writerMutex.Unlock()
	err = errors.Join(err, s.flushMemtable(), s.index.Close())
	s.failure.CompareAndSwap(nil, new(fmt.Errorf("%s is closed", s.config.directory)))
	if err == nil {
		s.manifest.IndexChecksum, err = computeFileChecksum(s.config.getPath(indexFileName))
	}
	if err == nil {
		s.manifest.IsClosed = true
		err = s.manifest.writeDurably()
	}
	return errors.Join(err, s.closeFiles())
}

func (s *Store) closeFiles() (err error) {
	if s.index != nil {
		err = s.index.Close()
	}
	if s.log != nil {
		err = errors.Join(err, s.log.Close())
	}
	if s.manifest != nil {
		err = errors.Join(err, s.manifest.file.Close())
	}
	return errors.Join(err, s.lock.Unlock())
}
