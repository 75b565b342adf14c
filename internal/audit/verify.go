package audit

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/sequencer/commit"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/bolt"
	"github.com/parmana/parmana/wire"
)

// Options configures VerifyLog and RebuildStore.
type Options struct {
	// Deployment is the id that the auditor trusts.
	Deployment jsonvalue.Digest
	// TrustedCheckpoints are checkpoints that the auditor saved earlier.
	TrustedCheckpoints []string
	// ReportProgress, if set, is called with the number of replayed entries and the total.
	ReportProgress func(replayedCount, totalCount int64)
}

// Report summarizes a successful verification.
type Report struct {
	Deployment jsonvalue.Digest `json:"deployment"`
	Founders   []wire.Person    `json:"founders"`
	EntryCount int64            `json:"entries"`
	StartTime  time.Time        `json:"from"`
	EndTime    time.Time        `json:"to"`
	// WitnessedSize is the length of the longest prefix that someone other than the operator has witnessed.
	WitnessedSize int64 `json:"complete"`
	// Witness is the signer who witnessed that prefix, and WitnessEntryIndex is the index of their statement. Both are zero
	// if a trusted checkpoint covers the prefix.
	Witness           string `json:"witness,omitzero"`
	WitnessEntryIndex int64  `json:"witnessEntry,omitzero"`

	ApprovedCount int64 `json:"approved"`
	// AllowedCount counts the permits that an allow guard issued without a signature.
	AllowedCount  int64 `json:"allowed"`
	PendingCount  int64 `json:"pending"`
	RejectedCount int64 `json:"rejected"`
	// OpenParametersCount counts the approved requests that depend on a signature with open parameters.
	OpenParametersCount int64             `json:"openParameters"`
	ChangeCount         int64             `json:"changes"`
	FreezeCount         int64             `json:"freezes"`
	RestoreIndexes      []int64           `json:"restores"`
	Rotations           []ledger.Rotation `json:"rotations"`
	// SemanticsVersion is the version after the last entry. UpgradeIndexes lists the entries that raised the version.
	SemanticsVersion int     `json:"semantics"`
	UpgradeIndexes   []int64 `json:"upgrades"`
	// ClockResetIndexes lists the entries at which the operator lowered the ledger's time.
	ClockResetIndexes []int64 `json:"clockResets"`
	// VoidCount counts the approved voids. DoneAfterVoidIndexes lists the results that reported a voided permit as done.
	VoidCount            int64   `json:"voids"`
	DoneAfterVoidIndexes []int64 `json:"doneAfterVoid"`
	// ForkIndexes lists decisions that denied an authorized person's approval because its witnessed checkpoint is not a
	// prefix of the log.
	ForkIndexes []int64 `json:"forks"`
	// ZoneMismatchIndexes lists decisions whose UTC offsets differ from the local time zone database by up to one hour.
	ZoneMismatchIndexes []int64 `json:"oddZones"`

	// State is the configuration state after the last entry.
	State *statemachine.State `json:"-"`
}

// VerifyLog replays all entries of log. The error is a *Failure if log violates an invariant.
func VerifyLog(ctx context.Context, log Log, options Options) (report *Report, err error) {
	err = RunWithTemporaryStore(func(temporaryStore store.Store) error {
		report, err = RebuildStore(ctx, log, options, temporaryStore, nil)
		return err
	})
	return report, err
}

// RunWithTemporaryStore calls callback with an empty store in a temporary directory. Consumed nonces and pending requests
// grow with the log, so they are stored on disk and not in memory.
func RunWithTemporaryStore(callback func(store.Store) error) error {
	directory, err := os.MkdirTemp("", "parmana-audit-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)
	temporaryStore, err := bolt.Create(filepath.Join(directory, "tables"))
	if err != nil {
		return err
	}
	return errors.Join(callback(temporaryStore), temporaryStore.Close())
}

const (
	maxCommitEntries = 4096
	maxCommitBytes   = 16 << 20
)

// RebuildStore is VerifyLog with the empty store destination for the tables. If key, the log key, is not nil,
// RebuildStore also copies the log, so that a daemon can serve destination.
func RebuildStore(ctx context.Context, log Log, options Options, destination store.Store, key note.Signer) (*Report, error) {
	text, err := log.ReadEntry(0)
	if err != nil {
		return nil, err
	}
	genesis, err := parseGenesis(text, options.Deployment)
	if err != nil {
		return nil, err
	}
	for _, checkpoint := range options.TrustedCheckpoints {
		// Otherwise a corrupt checkpoint file would be reported as a failure of the ledger.
		if _, err := ledger.VerifyCheckpoint([]byte(checkpoint), genesis.LogKey); err != nil {
			return nil, &jsonvalue.Diagnostic{Code: jsonvalue.CodeInvalidField, Message: fmt.Sprintf("a --checkpoint file is corrupt, or belongs to another deployment; it must be the unmodified output of audit checkpoint (%v)", err)}
		}
	}
	v := &verifier{log: log, key: key, report: Report{Deployment: jsonvalue.ComputeDigest(text), Founders: genesis.Founders, WitnessedSize: 1}}
	readNextEntry, stop := iter.Pull(decodeEntries(log, func() *statemachine.State { return v.state }))
	defer stop()
	for v.report.EntryCount < log.Size() {
		if err := destination.Update(ctx, func(writer store.Writer) error { return v.replayBatch(writer, readNextEntry) }); err != nil {
			return nil, err
		}
		if options.ReportProgress != nil {
			options.ReportProgress(v.report.EntryCount, log.Size())
		}
	}
	// Root hashes are checked last, because replay can identify the invalid entry and a root mismatch cannot.
	finalCheckpoint, err := verifyFinalCheckpoint(log, options.Deployment)
	if err != nil {
		return nil, err
	}
	// Otherwise a retired key could continue to sign checkpoints.
	if !slices.Equal(finalCheckpoint.Rotations, v.report.Rotations) {
		return nil, NewFailuref(log.Size()-1, Integrity, "the log's own checkpoint is not signed by the key of the last recorded rotation")
	}
	v.report.SemanticsVersion = v.state.Rules.Version
	v.report.State = v.state
	v.report.ForkIndexes = v.forkIndexes
	v.report.ZoneMismatchIndexes = v.zoneMismatchIndexes
	return &v.report, v.checkTrustedCheckpoints(genesis, options.TrustedCheckpoints)
}

type verifier struct {
	replayer
	log    Log
	key    note.Signer
	report Report
	// cachedTree is the latest witnessed checkpoint that was computed. Consecutive statements usually name the same
	// one.
	cachedTree tlog.Tree
}

// replayRecords implements statemachine.Records with the log and the tables that its replay has written.
type replayRecords struct {
	store.Reader
	*verifier
}

func (r replayRecords) ReadEntry(index int64) ([]byte, error) { return r.log.ReadEntry(index) }

func (r replayRecords) ComputeRoot(size int64) (root tlog.Hash, err error) {
	if r.cachedTree.N != size {
		r.cachedTree.N = size
		r.cachedTree.Hash, err = tlog.TreeHash(size, r.log)
	}
	return r.cachedTree.Hash, err
}

func (v *verifier) replayBatch(writer store.Writer, readNextEntry func() (*decodedEntry, bool)) error {
	destinationLog, err := ledger.OpenLog(writer)
	if err != nil {
		return err
	}
	c := commit.Begin(writer, destinationLog)
	for entryCount, size := 0, 0; entryCount < maxCommitEntries && size < maxCommitBytes && v.report.EntryCount < v.log.Size(); entryCount++ {
		entryRecord, _ := readNextEntry()
		writeSet, err := v.applyEntry(entryRecord, replayRecords{Reader: writer, verifier: v})
		if err == nil && entryRecord.Entry.Decision != nil {
			err = checkDecision(v.state.Rules, entryRecord.index, entryRecord.Entry.Decision, writeSet.Entry.Decision)
		}
		if err != nil {
			return err
		}
		v.report.countEntry(&entryRecord.PreparedEntry, writeSet.Witness)
		size += len(entryRecord.text)
		if v.key == nil {
			err = store.ApplyWrites(writer, writeSet.Writes)
		} else {
			err = c.RecordEntry(writeSet, entryRecord.text)
		}
		if err != nil {
			return err
		}
	}
	if v.key == nil {
		return nil
	}
	return c.SealLog(v.key)
}

func (v *verifier) checkTrustedCheckpoints(genesis *ledger.Genesis, trustedCheckpoints []string) error {
	for _, checkpoint := range trustedCheckpoints {
		tree, err := verifyPrefix(v.log, genesis, checkpoint, "the trusted checkpoint")
		if failure, isFailure := errors.AsType[*Failure](err); isFailure && len(v.report.RestoreIndexes) > 0 {
			failure.Detail += fmt.Sprintf("; entries may have been lost in the restores at %v", v.report.RestoreIndexes)
		}
		if err != nil {
			return err
		}
		if tree.N >= v.report.WitnessedSize {
			v.report.WitnessedSize = tree.N
			v.report.Witness = ""
			v.report.WitnessEntryIndex = 0
		}
	}
	return nil
}
