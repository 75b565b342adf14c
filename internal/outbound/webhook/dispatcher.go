// Package webhook delivers ledger events to external HTTP endpoints.
//
// Each webhook has a worker that reads the ledger from a stored cursor, so a restart loses no events and
// no decision blocks on a receiver. Delivery is in order and at least once, and a redelivered message has
// the same ID. In a cluster, only the leader delivers.
package webhook

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// pollInterval is the time between reads of the ledger. With polling, webhooks add no work to the write path.
const pollInterval = 250 * time.Millisecond

// Dispatcher runs a worker for each active webhook.
type Dispatcher struct {
	Store store.Store
	Log   *slog.Logger
	// Getenv reads the environment variables that a webhook's urlFrom and secretFrom name.
	Getenv func(name string) string

	service *service.Service
	// mutex guards warnings and cursorIndexes, which are keyed by webhook name.
	mutex         sync.Mutex
	warnings      map[string]string
	cursorIndexes map[string]int64
}

// GetCursors maps the name of each webhook that this daemon delivers to the index of the first entry that may have
// undelivered events.
func (d *Dispatcher) GetCursors() map[string]int64 {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return maps.Clone(d.cursorIndexes)
}

// publishCursor sets the index that GetCursors reports for the webhook name. A nextIndex of 0 removes it.
func (d *Dispatcher) publishCursor(name string, nextIndex int64) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	delete(d.cursorIndexes, name)
	if nextIndex > 0 {
		d.cursorIndexes[name] = nextIndex
	}
}

// ListWarnings returns a warning, with the cause, for each webhook whose delivery is failing.
func (d *Dispatcher) ListWarnings() []string {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return slices.Sorted(maps.Values(d.warnings))
}

// setDeliveryError sets the warning for the webhook name, or clears it if err is nil.
func (d *Dispatcher) setDeliveryError(name string, err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	delete(d.warnings, name)
	if err != nil {
		d.warnings[name] = fmt.Sprintf("The webhook %s cannot deliver: %v. Undelivered messages are queued and retried.", name, err)
	}
}

// Run delivers the events of svc. It returns after ctx is canceled and every worker has saved its cursor.
func (d *Dispatcher) Run(ctx context.Context, svc *service.Service) {
	d.mutex.Lock()
	d.service = svc
	d.warnings = map[string]string{}
	d.cursorIndexes = map[string]int64{}
	d.mutex.Unlock()
	workers := map[string]*worker{}
	reconciledRevision := int64(-1)
	for ; ctx.Err() == nil; sleepContext(ctx, pollInterval) {
		if !svc.Members.IsLeader() {
			for name := range workers {
				d.stopWorker(workers, name)
			}
			reconciledRevision = -1
			continue
		}
		var state *statemachine.State
		err := svc.Sequencer.Query(ctx, func(view *statemachine.View, _ *ledger.Log) error {
			state = view.State
			return nil
		})
		if err != nil || state.Revision == reconciledRevision {
			continue
		}
		d.reconcileWorkers(ctx, workers, state)
		if err := d.deleteRetiredCursors(ctx, state); err == nil {
			reconciledRevision = state.Revision
		} else if ctx.Err() == nil {
			svc.LogError("failed to delete the cursors of retired webhooks", err)
		}
	}
	for _, w := range workers {
		<-w.done
	}
}

// reconcileWorkers stops each worker whose webhook was updated or retired in state, and starts a worker for each
// active webhook that has none.
func (d *Dispatcher) reconcileWorkers(ctx context.Context, workers map[string]*worker, state *statemachine.State) {
	firstActivationIndexes := map[string]int64{}
	for name, w := range workers {
		if record, _ := state.GetDocument(wire.KindWebhook, name); record == nil || record.EntryIndex != w.activationIndex {
			firstActivationIndexes[name] = w.firstActivationIndex
			d.stopWorker(workers, name)
		}
	}
	for _, record := range state.ListDocuments(wire.KindWebhook) {
		if workers[record.Name] == nil {
			webhook := state.GetLoadedDocument(wire.KindWebhook, record.Name).Webhook
			workers[record.Name] = d.startWorker(ctx, webhook, record.EntryIndex, cmp.Or(firstActivationIndexes[record.Name], record.EntryIndex))
		}
	}
}

func (d *Dispatcher) stopWorker(workers map[string]*worker, name string) {
	workers[name].cancel()
	<-workers[name].done
	delete(workers, name)
	d.setDeliveryError(name, nil)
	d.publishCursor(name, 0)
}

// sleepContext blocks for duration, or until ctx is canceled.
func sleepContext(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
