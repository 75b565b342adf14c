package webhook

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// cursorTable maps a webhook's name to its cursor. It is not derived from the ledger, and no decision reads it.
var cursorTable = store.Table{Name: "webhook-cursors"}

type cursor struct {
	// NextIndex is the index of the first entry that may have undelivered events.
	NextIndex int64 `json:"next"`
	// RemindedUntil is the time up to which expiry reminders have been sent.
	RemindedUntil time.Time `json:"reminded,omitzero"`
	// CheckpointDate is the UTC date of the last checkpoint event.
	CheckpointDate string `json:"day,omitzero"`
}

const (
	// minSaveInterval throttles cursor writes, which contend with decisions for the store's write lock.
	minSaveInterval = 2 * time.Second
	// maxUnsavedEntries is how far a cursor advances without a delivery before it is saved.
	maxUnsavedEntries = 100_000
	// shutdownGracePeriod lets an in-flight request finish at shutdown, which avoids a duplicate delivery.
	shutdownGracePeriod = 2 * time.Second
)

// worker delivers the events of one webhook.
type worker struct {
	*Dispatcher
	webhook *wire.Webhook
	// activationIndex is the index of the entry that activated this version of the webhook.
	activationIndex int64
	// firstActivationIndex is activationIndex, or that of an earlier version of the webhook. If no cursor is
	// stored, delivery starts after this entry.
	firstActivationIndex int64
	cancel               func()
	done                 chan struct{}

	cursor      cursor
	savedCursor cursor
	savedAt     time.Time
	// hasUnsavedDeliveries is true if a crash would cause a duplicate delivery.
	hasUnsavedDeliveries bool
}

func (d *Dispatcher) startWorker(ctx context.Context, webhook *wire.Webhook, activationIndex, firstActivationIndex int64) *worker {
	ctx, cancel := context.WithCancel(ctx)
	w := &worker{
		Dispatcher: d, webhook: webhook, activationIndex: activationIndex, firstActivationIndex: firstActivationIndex,
		cancel: cancel, done: make(chan struct{}),
	}
	go func() {
		defer close(w.done)
		for ctx.Err() == nil {
			if hasMore, err := w.processBatch(ctx); err != nil && ctx.Err() == nil {
				w.setDeliveryError(webhook.Name, err)
				sleepContext(ctx, 4*pollInterval)
			} else if !hasMore {
				sleepContext(ctx, pollInterval)
			}
		}
		w.saveCursor(context.WithoutCancel(ctx))
	}()
	return w
}

// processBatch delivers the next batch of messages, and reports whether the ledger has unread entries.
func (w *worker) processBatch(ctx context.Context) (hasMore bool, err error) {
	var messages []message
	var nextCursor cursor
	err = w.service.Sequencer.Query(ctx, func(view *statemachine.View, log *ledger.Log) (err error) {
		if w.cursor.NextIndex == 0 {
			if err := w.loadCursor(view, log); err != nil {
				return err
			}
		}
		reader := eventReader{view: view, log: log, service: w.service, webhook: w.webhook}
		messages, nextCursor, err = reader.readBatch(w.cursor)
		hasMore = nextCursor.NextIndex < log.Head.Size
		return err
	})
	if err != nil {
		return false, err
	}
	w.setDeliveryError(w.webhook.Name, nil)
	// Save the initial cursor immediately, so that updating a webhook before its first delivery skips no events.
	if w.savedCursor.NextIndex == 0 {
		w.saveCursor(ctx)
	}
	for _, m := range messages {
		w.cursor.NextIndex = max(w.cursor.NextIndex, m.resumeIndex)
		w.publishCursor(w.webhook.Name, w.cursor.NextIndex)
		if !w.deliverMessage(ctx, m) {
			return false, nil
		}
		w.hasUnsavedDeliveries = true
	}
	w.publishCursor(w.webhook.Name, nextCursor.NextIndex)
	w.cursor = nextCursor
	needsSave := w.hasUnsavedDeliveries || w.cursor.NextIndex-w.savedCursor.NextIndex > maxUnsavedEntries
	if needsSave && time.Since(w.savedAt) > minSaveInterval {
		w.saveCursor(ctx)
	}
	return hasMore, nil
}

// loadCursor reads the stored cursor. If none is stored, the cursor starts after the webhook's activation or the
// latest restore point, whichever is later, because events before a restore point were already sent.
func (w *worker) loadCursor(view *statemachine.View, log *ledger.Log) error {
	encodedCursor, err := log.Get(cursorTable, []byte(w.webhook.Name))
	if err != nil {
		return err
	}
	if encodedCursor == nil {
		w.cursor.NextIndex = max(w.firstActivationIndex, view.State.GetRestoreIndex()) + 1
		return nil
	}
	if err := jsonvalue.Decode(encodedCursor, &w.savedCursor); err != nil {
		return err
	}
	w.cursor = w.savedCursor
	return nil
}

func (w *worker) saveCursor(ctx context.Context) {
	if w.cursor == w.savedCursor {
		return
	}
	encodedCursor, err := json.Marshal(w.cursor)
	if err == nil {
		err = w.Store.Update(ctx, func(writer store.Writer) error { return writer.Put(cursorTable, []byte(w.webhook.Name), encodedCursor) })
	}
	w.savedAt = time.Now()
	if err == nil {
		w.savedCursor = w.cursor
		w.hasUnsavedDeliveries = false
	} else if ctx.Err() == nil {
		w.Log.Error("failed to save the webhook cursor; a restart would redeliver messages", "webhook", w.webhook.Name, "error", err)
	}
}

// deleteRetiredCursors deletes the cursor of each webhook that is not active in state. Otherwise a later
// webhook of the same name would receive every event since the retirement.
func (d *Dispatcher) deleteRetiredCursors(ctx context.Context, state *statemachine.State) error {
	var retiredNames [][]byte
	err := d.Store.View(ctx, func(reader store.Reader) error {
		return reader.Scan(cursorTable, nil, nil, func(name, _ []byte) error {
			if record, _ := state.GetDocument(wire.KindWebhook, string(name)); record == nil {
				retiredNames = append(retiredNames, bytes.Clone(name))
			}
			return nil
		})
	})
	if err != nil || len(retiredNames) == 0 {
		return err
	}
	return d.Store.Update(ctx, func(writer store.Writer) error {
		for _, name := range retiredNames {
			if err := writer.Delete(cursorTable, name); err != nil {
				return err
			}
		}
		return nil
	})
}

// deliverMessage sends m with exponential backoff until it succeeds or ctx is canceled, and reports success.
func (w *worker) deliverMessage(ctx context.Context, m message) bool {
	retryBackoff := backoff.NewExponentialBackOff()
	retryBackoff.Multiplier = 2
	retryBackoff.MaxInterval = 10 * time.Minute
	requestCtx, cancelRequest := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelRequest()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(shutdownGracePeriod, cancelRequest) })()
	for ctx.Err() == nil {
		retryAfter, err := w.sendMessage(requestCtx, m)
		w.setDeliveryError(w.webhook.Name, err)
		if err == nil {
			return true
		}
		w.Log.Warn("webhook delivery failed", "webhook", w.webhook.Name, "message", m.id, "error", err)
		sleepContext(ctx, min(max(retryAfter, retryBackoff.NextBackOff()), time.Hour))
	}
	return false
}
