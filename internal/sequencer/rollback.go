package sequencer

import (
	"fmt"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/store"
)

// rollbackDetector detects a shared store that has lost committed entries. Detection is best-effort: the
// high-water mark is stored in memory and lost on restart.
type rollbackDetector struct {
	highWaterMark  atomic.Pointer[highWaterMark]
	rollbackErrors chan *LogRollbackError
}

// highWaterMark identifies the last entry of the longest log that the daemon has read.
type highWaterMark struct {
	entryCount int64
	leafHash   tlog.Hash
	entryTime  time.Time
}

func newHighWaterMark(log *ledger.Log) *highWaterMark {
	return &highWaterMark{entryCount: log.Head.Size, leafHash: tlog.Hash(log.Head.Edge), entryTime: log.Head.Time}
}

// isContainedIn reports whether log has the entry that m identifies.
func (m *highWaterMark) isContainedIn(log *ledger.Log) (bool, error) {
	if log.Head.Size <= m.entryCount {
		return log.Head.Size == m.entryCount && newHighWaterMark(log).leafHash == m.leafHash, nil
	}
	hashes, err := log.ReadHashes([]int64{tlog.StoredHashIndex(0, m.entryCount-1)})
	return err == nil && hashes[0] == m.leafHash, err
}

// raiseMark moves the high-water mark to the end of log, unless the mark is already there or later.
func (d *rollbackDetector) raiseMark(log *ledger.Log) {
	for {
		currentMark := d.highWaterMark.Load()
		if currentMark != nil && currentMark.entryCount >= log.Head.Size || d.highWaterMark.CompareAndSwap(currentMark, newHighWaterMark(log)) {
			return
		}
	}
}

// LogRollbackError reports that the store no longer has an entry that the daemon has read, as after a
// failover to a lagging standby. Another daemon may have returned that entry's decision.
type LogRollbackError struct {
	EntryIndex int64
	EntryTime  time.Time
}

func (e *LogRollbackError) Error() string {
	return fmt.Sprintf("the database has lost entry %d, so consumed approvals could be accepted again", e.EntryIndex)
}

// WatchRollback returns the channel that receives a detected rollback. Every read and write fails after one.
func (s *Sequencer) WatchRollback() <-chan *LogRollbackError {
	return s.rollbackDetector.rollbackErrors
}

// newLogOpener must be called before a transaction begins. The function that it returns opens the log in
// that transaction, and fails unless the log contains the high-water mark as of this call. On a shared store,
// it prefetches expectedReads, which may be nil, in the same round trip.
func (s *Sequencer) newLogOpener(expectedReads iter.Seq[store.Range]) func(store.Reader) (*ledger.Log, error) {
	if !s.config.IsShared {
		return ledger.OpenLog
	}
	mark := s.rollbackDetector.highWaterMark.Load()
	return func(reader store.Reader) (*ledger.Log, error) {
		ranges := []store.Range{ledger.HeadRange, ledger.GetEntryRange(mark.entryCount - 1)}
		if expectedReads != nil {
			ranges = slices.AppendSeq(ranges, expectedReads)
		}
		if err := reader.Prefetch(slices.Values(ranges)); err != nil {
			return nil, err
		}
		log, err := ledger.OpenLog(reader)
		if err != nil {
			return nil, err
		}
		isContained, err := mark.isContainedIn(log)
		if err != nil {
			return nil, err
		}
		if isContained {
			s.rollbackDetector.raiseMark(log)
			return log, nil
		}
		rollbackErr := &LogRollbackError{EntryIndex: mark.entryCount - 1, EntryTime: mark.entryTime}
		select {
		case s.rollbackDetector.rollbackErrors <- rollbackErr:
		default:
		}
		return nil, rollbackErr
	}
}
