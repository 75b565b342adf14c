package statemachine

import (
	"cmp"
	"errors"

	"github.com/parmana/parmana/internal/ledger"
)

// ErrStale is the error of a sequenced Txn that needs a result which was not prepared, or was prepared for
// an earlier state. Nothing is applied. The caller prepares the operation again, and repeats it.
var ErrStale = errors.New("the operation's preparation is stale")

// Memo stores the results that one operation derives from earlier entries, at a cost that depends on the size of
// a request or a policy. A dry run on a read snapshot fills it, and a sequenced Txn only reads it. The zero Memo
// is empty. A Memo is not safe for concurrent use.
type Memo struct {
	// summaries, permits and buckets are indexed by entry index.
	summaries               map[int64]*ledger.Entry
	permits                 map[int64]*ledger.Entry
	buckets                 map[int64][]bucket
	preparedPendingRequests map[pendingMemoKey]*preparedPending
}

// NewSequencedTxn is NewTxn for the single writer. The Txn never parses a request or evaluates a policy, and
// returns ErrStale instead.
func NewSequencedTxn(view *View) *Txn {
	view.isSequenced = true
	return NewTxn(view)
}

// UseMemo makes v read and fill memo.
func (v *View) UseMemo(memo *Memo) { v.memo = memo }

func (v *View) getMemo() *Memo {
	if v.memo == nil {
		return new(Memo)
	}
	return v.memo
}

// mayCompute reports whether v may do work that is not bounded by a constant. If not, it records ErrStale as a
// failed read.
func (v *View) mayCompute() bool {
	if v.isSequenced {
		v.failure = cmp.Or(v.failure, ErrStale)
	}
	return !v.isSequenced
}

// memoize returns the value of key in results, which compute supplies on first use. It returns the zero value if
// v may not compute.
func (v *View) memoize[K comparable, T any](results *map[K]T, key K, compute func() T) T {
	result, isStored := (*results)[key]
	if !isStored && v.mayCompute() {
		result = compute()
		v.storeResult(results, key, result)
	}
	return result
}

// storeResult adds result to results, unless v has no Memo or result may derive from a failed read.
func (v *View) storeResult[K comparable, T any](results *map[K]T, key K, result T) {
	if v.memo == nil || v.failure != nil {
		return
	}
	if *results == nil {
		*results = map[K]T{}
	}
	(*results)[key] = result
}

// NewPermitMemo returns a Memo with which a result can be applied to permit, the entry that p produced.
func (p *PreparedDecision) NewPermitMemo(permit *ledger.Entry) *Memo {
	return &Memo{permits: map[int64]*ledger.Entry{permit.Index: permit}, buckets: map[int64][]bucket{permit.Index: p.buckets}}
}
