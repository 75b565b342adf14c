package statemachine

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/parmana/parmana/engine/playbook"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// Records provides the entries before the current index, and the tables that their WriteSets produced.
type Records interface {
	store.Reader
	ReadEntry(index int64) ([]byte, error)
	ComputeRoot(size int64) (tlog.Hash, error)
}

// View reads the state as it is before the entry at Index. It is not safe for concurrent use.
type View struct {
	State   *State
	Records Records
	Index   int64
	// Now is the time of the entry at Index.
	Now time.Time
	// InvalidClockTime is the host's clock if that is more than ledger.MaxClockLag behind Now, and otherwise zero.
	InvalidClockTime time.Time
	// IsForkDetected is set when an authorized signer's witnessed checkpoint is not a prefix of this log.
	IsForkDetected bool

	// history is nil unless NewReplayView received one. Read it with getHistory.
	history History
	// witness is the signer whose witnessed checkpoint covers the longest prefix of this log.
	witness Witness
	// failure is the error of the first failed read. A failed read returns no data, and finishRead discards any result
	// derived from it.
	failure error
	// memo may be nil. isSequenced is set by NewSequencedTxn.
	memo        *Memo
	isSequenced bool
}

// NewView returns the view at the end of log, for a host whose clock reads clockTime.
func NewView(state *State, log *ledger.Log, clockTime time.Time) *View {
	return &View{State: state, Records: log, Index: log.Head.Size, Now: log.GetNextTime(clockTime), InvalidClockTime: log.GetWrongClock(clockTime)}
}

// NewRecordsView returns a view with no state and no time, for the methods that read only records.
func NewRecordsView(records Records) *View { return &View{Records: records} }

// Txn applies one entry to the state at the log index Index. Call exactly one of its Apply methods. A Txn
// does not read its own writes.
type Txn struct {
	*View
	writeSet WriteSet
}

// NewTxn returns a transaction for the entry at view.Index. It takes ownership of view.
func NewTxn(view *View) *Txn { return &Txn{View: view} }

// WriteSet is an entry to append, and what to write in the same transaction.
type WriteSet struct {
	Entry  ledger.Entry
	Writes []store.Write
	// State is the new state, or nil if the entry does not change it.
	State *State
	// PendingIDs lists the pending requests that the entry changes. Status is the request's status after an approval or a
	// decline, and Items has the status of each item of a batch.
	PendingIDs []wire.ID
	Status     wire.RequestStatus
	Items      []wire.ItemReceipt
	// ResourceIDs lists folded resource ids. It is set when a pending request is opened, or when a request is permitted
	// without one.
	ResourceIDs []string
	// PermitOutcome is the outcome of the decision that a result reports on.
	PermitOutcome wire.Outcome
	// Session is the session's state after a turn or a review.
	Session *playbook.ConversationState
	// Witness is the signer in this entry with the largest witnessed checkpoint, or zero.
	Witness Witness
}

// Witness is a person who has signed the root hash of the log's first Size entries.
type Witness struct {
	Signer string
	Size   int64
}

// finishRead returns result, or the zero value with an error if err is set or a read has failed. Every exported
// method that reads records must return through it.
func (v *View) finishRead[T any](result T, err error) (T, error) {
	if err = cmp.Or(v.failure, err); err != nil {
		var zero T
		return zero, err
	}
	return result, nil
}

func (t *Txn) finishEntry(entry ledger.Entry, err error) (*WriteSet, error) {
	entry.Index = t.Index
	entry.Time = t.Now
	t.writeSet.Entry = entry
	t.writeSet.Witness = t.witness
	return t.finishRead(&t.writeSet, err)
}

// ErrStore is wrapped by the error of a method that could not read its records.
var ErrStore = errors.New("reading the store")

func (v *View) recordFailure(err error) {
	if err != nil && v.failure == nil {
		// err is not wrapped, so that a corrupt stored record is never reported as invalid input.
		v.failure = fmt.Errorf("%w: %s", ErrStore, err.Error())
	}
}

func (v *View) getRow(table store.Table, key []byte) []byte {
	value, err := v.Records.Get(table, key)
	v.recordFailure(err)
	return value
}

func (v *View) scanRows(table store.Table, startKey, endKey []byte, visit func(key, value []byte) error) {
	v.recordFailure(v.Records.Scan(table, startKey, endKey, visit))
}

func (t *Txn) putRow(table store.Table, key, value []byte) {
	t.writeSet.Writes = append(t.writeSet.Writes, store.Write{Table: table, Key: key, Value: value})
}

func (t *Txn) deleteRow(table store.Table, key []byte) { t.putRow(table, key, nil) }

// decodeRecord returns nil if rowValue is empty or is not a valid T. An invalid value is recorded as a failed read.
func (v *View) decodeRecord[T any](rowValue []byte) *T {
	if len(rowValue) == 0 {
		return nil
	}
	record := new(T)
	if err := jsonvalue.Decode(rowValue, record); err != nil {
		v.recordFailure(err)
		return nil
	}
	return record
}

func (v *View) encodeRecord[T any](record T) []byte {
	rowValue, err := json.Marshal(record)
	v.recordFailure(err)
	return rowValue
}
