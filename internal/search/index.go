// Package search finds the ledger events that match a filter, oldest or newest first, and counts decisions by day.
//
// A query works on any audit.Log, such as an export, by reading every entry in its range. A daemon also has an
// Index, whose block summaries let the same query skip entries that cannot match. Summaries are built in the
// background, and only after a query, so they add no latency to a decision. They are derived data: every
// event that a query returns is read from the ledger.
package search

import (
	"context"
	"encoding/json/v2"
	"errors"
	"log/slog"
	"sync"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
)

// summaryTable maps the number of each full block to its blockSummary.
var summaryTable = store.Table{Name: "trail", IsAppended: true}

// summariesPerTransaction is the write batch size. Each write transaction blocks decisions while it commits.
const summariesPerTransaction = 32

// Index maintains the block summaries of one store's ledger. It is safe for concurrent use.
type Index struct {
	store          store.Store
	updateRequests chan struct{}
	cancel         context.CancelFunc
	done           chan struct{}

	mutex sync.Mutex
	// summaries is append-only, and indexed by block number.
	summaries []*blockSummary
}

// StartIndex returns an Index of the ledger in s. Each query triggers a background update, whose errors go to logger.
func StartIndex(s store.Store, logger *slog.Logger) *Index {
	ctx, cancel := context.WithCancel(context.Background())
	x := &Index{store: s, updateRequests: make(chan struct{}, 1), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(x.done)
		for {
			select {
			case <-ctx.Done():
				return
			case <-x.updateRequests:
			}
			if err := x.updateSummaries(ctx); err != nil && ctx.Err() == nil {
				logger.Error("updating the search index failed", "error", err)
			}
		}
	}()
	return x
}

// Close cancels the background update and waits for it to return.
func (x *Index) Close() {
	x.cancel()
	<-x.done
}

// requestUpdate schedules a background update without blocking.
func (x *Index) requestUpdate() {
	select {
	case x.updateRequests <- struct{}{}:
	default:
	}
}

func (x *Index) getSummaries() []*blockSummary {
	x.mutex.Lock()
	defer x.mutex.Unlock()
	return x.summaries
}

var errUpToDate = errors.New("the search index covers every full block")

// updateSummaries loads or computes the summary of every full block, and stores the computed ones.
func (x *Index) updateSummaries(ctx context.Context) (err error) {
	for err == nil {
		var writes []store.Write
		for len(writes) < summariesPerTransaction && err == nil {
			err = errors.Join(ctx.Err(), x.store.View(ctx, func(reader store.Reader) error { return x.appendNextSummary(reader, &writes) }))
		}
		if len(writes) > 0 {
			if err := x.store.Update(ctx, func(writer store.Writer) error { return store.ApplyWrites(writer, writes) }); err != nil {
				return err
			}
		}
	}
	if errors.Is(err, errUpToDate) {
		return nil
	}
	return err
}

// appendNextSummary loads the next block's summary, or computes it and appends its row to writes. It returns
// errUpToDate if that block is not full.
func (x *Index) appendNextSummary(reader store.Reader, writes *[]store.Write) error {
	blockNumber := int64(len(x.getSummaries()))
	log, err := ledger.OpenLog(reader)
	if err != nil {
		return err
	}
	if (blockNumber+1)*entriesPerBlock > log.Head.Size {
		return errUpToDate
	}
	key := ledger.EncodeInt64(blockNumber)
	encodedSummary, err := reader.Get(summaryTable, key)
	if err != nil {
		return err
	}
	summary := new(blockSummary)
	if encodedSummary == nil || jsonvalue.Decode(encodedSummary, summary) != nil {
		if summary, err = summarizeBlock(audit.NewStoredLog(log), blockNumber); err != nil {
			return err
		}
		if encodedSummary, err = json.Marshal(summary); err != nil {
			return err
		}
		*writes = append(*writes, store.Write{Table: summaryTable, Key: key, Value: encodedSummary})
	}
	x.mutex.Lock()
	defer x.mutex.Unlock()
	x.summaries = append(x.summaries, summary)
	return nil
}
