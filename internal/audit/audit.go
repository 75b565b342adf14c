// Package audit verifies a ledger offline, without trusting the daemon or its operator.
//
// The operator has the log key, so a signed checkpoint proves only which entries the operator signed. VerifyLog proves
// more: it replays every entry through package statemachine, which the daemon also runs, starting from the founders
// that the deployment id identifies. It trusts two things: each entry's time, which decreases only at a clock reset,
// and that the log was not truncated after the last checkpoint that someone else witnessed.
package audit

import (
	"fmt"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// CheckpointedLog is the part of a ledger that is needed to verify its checkpoint.
type CheckpointedLog interface {
	tlog.HashReader
	Size() int64
	Checkpoint() string
	// ReadEntry returns an entry's exact text.
	ReadEntry(index int64) ([]byte, error)
}

// Log is a complete ledger: an export, or a store within one transaction. It is not safe for concurrent use.
type Log interface {
	CheckpointedLog
	// ListGovernanceIndexes returns, in order, the indexes of the entries after entry 0 that do not concern a request
	// or a session.
	ListGovernanceIndexes() ([]int64, error)
	// GetResultIndex returns the entry index of the latest result of the permit at decisionIndex, or 0.
	GetResultIndex(decisionIndex int64) (int64, error)
	// ListClockResets returns the clock resets, in order.
	ListClockResets() (ledger.ResetPoints, error)
}

type storedLog struct{ *ledger.Log }

// NewStoredLog adapts log, which reads from a store, to the Log interface.
func NewStoredLog(log *ledger.Log) Log { return storedLog{log} }

func (l storedLog) Size() int64        { return l.Head.Size }
func (l storedLog) Checkpoint() string { return l.Head.Checkpoint }
func (l storedLog) ListGovernanceIndexes() ([]int64, error) {
	return statemachine.NewRecordsView(l.Log).ListGovernanceIndexes()
}

func (l storedLog) GetResultIndex(decisionIndex int64) (int64, error) {
	return statemachine.NewRecordsView(l.Log).GetResultIndex(decisionIndex)
}

func (l storedLog) ListClockResets() (ledger.ResetPoints, error) {
	return statemachine.NewRecordsView(l.Log).ListClockResets()
}

// Invariant is a property that every valid ledger has.
type Invariant string

// The invariants that verification checks. The values appear in JSON output.
const (
	Integrity     Invariant = "no entry is changed, dropped, added or reordered"
	Authorization Invariant = "P1: no approve without valid signatures from entitled people, over this very request"
	SingleUse     Invariant = "P2: an approval gives one yes"
	DualControl   Invariant = "P3: no change without a maker and a different checker"
	Determinism   Invariant = "P6: every decision comes out the same when it is decided again"
)

// Failure identifies an entry that violates an invariant.
type Failure struct {
	EntryIndex int64     `json:"entry"`
	Invariant  Invariant `json:"promise"`
	Detail     string    `json:"detail"`
}

func (f *Failure) Error() string {
	return fmt.Sprintf("entry %d violates an invariant (%s): %s", f.EntryIndex, f.Invariant, f.Detail)
}

// NewFailuref returns a Failure at the index entry, whose detail is formatted as by fmt.Sprintf.
func NewFailuref(entry int64, invariant Invariant, format string, args ...any) *Failure {
	return &Failure{EntryIndex: entry, Invariant: invariant, Detail: fmt.Sprintf(format, args...)}
}

// parseGenesis parses text as entry 0. If deployment is not empty, it must be the digest of text.
func parseGenesis(text []byte, deployment jsonvalue.Digest) (*ledger.Genesis, error) {
	if actualDigest := jsonvalue.ComputeDigest(text); deployment != "" && actualDigest != deployment {
		return nil, NewFailuref(0, Integrity, "the genesis entry identifies the deployment %s, expected %s", actualDigest, deployment)
	}
	genesisEntry, err := ledger.DecodeGenesis(text)
	if err != nil {
		return nil, err
	}
	return genesisEntry.Genesis, nil
}

// verifyPrefix requires the tree in signedCheckpoint to be a prefix of log. label names the checkpoint in
// errors.
func verifyPrefix(log CheckpointedLog, genesis *ledger.Genesis, signedCheckpoint, label string) (ledger.Checkpoint, error) {
	lastIndex := log.Size() - 1
	tree, err := ledger.VerifyCheckpoint([]byte(signedCheckpoint), genesis.LogKey)
	if err != nil {
		return tree, NewFailuref(lastIndex, Integrity, "%s: %v", label, err)
	}
	if tree.N > log.Size() {
		return tree, NewFailuref(lastIndex+1, Integrity, "%s covers %d entries, but the log has only %d entries", label, tree.N, log.Size())
	}
	root, err := tlog.TreeHash(tree.N, log)
	if err == nil && root != tree.Hash {
		return tree, NewFailuref(tree.N-1, Integrity, "the root hash of the entries up to this index does not match %s", label)
	}
	return tree, err
}

// verifyFinalCheckpoint requires log's checkpoint to cover exactly its entries, and returns that checkpoint. The
// caller must verify any key replacement in it.
func verifyFinalCheckpoint(log CheckpointedLog, deployment jsonvalue.Digest) (*ledger.Checkpoint, error) {
	text, err := log.ReadEntry(0)
	if err != nil {
		return nil, err
	}
	genesis, err := parseGenesis(text, deployment)
	if err != nil {
		return nil, err
	}
	finalCheckpoint, err := verifyPrefix(log, genesis, log.Checkpoint(), "the log's own checkpoint")
	if err == nil && finalCheckpoint.N < log.Size() {
		return nil, NewFailuref(finalCheckpoint.N, Integrity, "the entry comes after the log's own checkpoint")
	}
	return &finalCheckpoint, err
}

// ReadEntry reads the entry at index from log, and parses it with decodeEntry.
func ReadEntry(log Log, index int64, decodeEntry func([]byte) (*ledger.Entry, error)) (*ledger.Entry, error) {
	if index < 0 || index >= log.Size() {
		return nil, wire.Problemf(wire.CodeNotFound, "there is no entry %d; the last entry is %d", index, log.Size()-1)
	}
	text, err := log.ReadEntry(index)
	if err != nil {
		return nil, err
	}
	entry, err := decodeEntry(text)
	if err != nil {
		return nil, NewFailuref(index, Integrity, "the entry cannot be parsed: %v", err)
	}
	return entry, nil
}
