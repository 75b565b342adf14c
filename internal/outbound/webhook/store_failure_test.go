package webhook_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

const cursorTableName = "webhook-cursors"

var errInjected = errors.New("injected store failure")

// faultyStore fails the operations that a test selects.
type faultyStore struct {
	store.Store
	// failFirstReads fails the first Get of each row. failedRows contains the rows whose Get has failed.
	failFirstReads atomic.Bool
	failedRows     sync.Map
	// failCursorReads and failCursorDeletes fail every Get and every Delete of a webhook's cursor.
	failCursorReads, failCursorDeletes atomic.Bool
	failureCount                       atomic.Int64
}

func (s *faultyStore) wrapStore(config *service.Config) {
	s.Store = config.Store
	config.Store = s
}

func (s *faultyStore) injectFailure() error {
	s.failureCount.Add(1)
	return errInjected
}

func (s *faultyStore) waitForFailure(t *testing.T) {
	require.Eventually(t, func() bool { return s.failureCount.Load() > 0 }, 20*time.Second, 10*time.Millisecond)
}

func (s *faultyStore) View(ctx context.Context, read func(store.Reader) error) error {
	return s.Store.View(ctx, func(reader store.Reader) error { return read(faultyReader{Reader: reader, faults: s}) })
}

func (s *faultyStore) Update(ctx context.Context, write func(store.Writer) error) error {
	return s.Store.Update(ctx, func(writer store.Writer) error { return write(faultyWriter{Writer: writer, faults: s}) })
}

type faultyReader struct {
	store.Reader
	faults *faultyStore
}

func (r faultyReader) Get(table store.Table, key []byte) ([]byte, error) {
	if table.Name == cursorTableName && r.faults.failCursorReads.Load() {
		return nil, r.faults.injectFailure()
	}
	if r.faults.failFirstReads.Load() {
		if _, hasFailed := r.faults.failedRows.LoadOrStore(table.Name+"/"+string(key), true); !hasFailed {
			return nil, r.faults.injectFailure()
		}
	}
	return r.Reader.Get(table, key)
}

type faultyWriter struct {
	store.Writer
	faults *faultyStore
}

func (w faultyWriter) Delete(table store.Table, key []byte) error {
	if table.Name == cursorTableName && w.faults.failCursorDeletes.Load() {
		return w.faults.injectFailure()
	}
	return w.Writer.Delete(table, key)
}

func TestFailedReadSkipsNoEvent(t *testing.T) {
	t.Parallel()
	faults := new(faultyStore)
	d, r := startWithReceiver(t, wire.Webhook{SecretVariable: "PARMANA_SECRET_KEY", EventTypes: []wire.WebhookEventType{wire.WebhookProposed, wire.WebhookSigned}}, faults.wrapStore)
	// The worker retries this message, and reads nothing, while the batch is recorded.
	r.statusCode.Store(http.StatusServiceUnavailable)
	d.ProposeRetirement("asha", wire.KindAgent, testserver.Agent)
	r.waitForDelivery()
	batch := approvals.Statement{Type: approvals.TypeBatch}
	for i := range 2 {
		request := testserver.NewExpenseRequest(t, "C-1042", fmt.Sprint("C-", i))
		item := testserver.NewApproval(request, d.SubmitPending(request))
		item.ExpiresAt = d.Now().Add(time.Hour)
		batch.Items = append(batch.Items, item.ToBatchItem())
	}
	d.RequireStatus("200", d.SignAndSubmit("ravi", batch))

	faults.failFirstReads.Store(true)
	r.statusCode.Store(http.StatusOK)
	firstEvent := r.waitForDelivery().body
	for firstEvent.Get("type").Text() == string(wire.WebhookProposed) {
		firstEvent = r.waitForDelivery().body
	}
	require.Equal(t, "C-0", firstEvent.ResolvePointer("/data/subject/resourceId").Text())
	r.expectEvent(wire.WebhookSigned, "C-1")
	require.Positive(t, faults.failureCount.Load())
}

func TestWebhookUpdatedBeforeCursorLoadSkipsNoEvent(t *testing.T) {
	t.Parallel()
	faults := new(faultyStore)
	faults.failCursorReads.Store(true)
	hook := wire.Webhook{Name: "hook", URLVariable: "PARMANA_SECRET_URL", SecretVariable: "PARMANA_SECRET_KEY", EventTypes: []wire.WebhookEventType{wire.WebhookPending}}
	d, r := startWithReceiver(t, hook, faults.wrapStore)
	faults.waitForFailure(t)
	d.SubmitPending(testserver.NewExpenseRequest(t, "C-1042", "C-1"))
	hook.Description = "Changed."
	d.ProposeAndApprove(wire.KindWebhook, testserver.EncodeJSON(t, hook))
	d.SubmitPending(testserver.NewExpenseRequest(t, "C-1042", "C-2"))
	time.Sleep(time.Second) // The dispatcher replaces the worker at its next poll.

	faults.failCursorReads.Store(false)
	r.expectEvent(wire.WebhookPending, "C-1")
	r.expectEvent(wire.WebhookPending, "C-2")
}

func TestWebhookReusingRetiredNameReceivesNoEarlierEvent(t *testing.T) {
	t.Parallel()
	faults := new(faultyStore)
	hook := wire.Webhook{Name: "hook", URLVariable: "PARMANA_SECRET_URL", SecretVariable: "PARMANA_SECRET_KEY", EventTypes: []wire.WebhookEventType{wire.WebhookPending}}
	d, r := startWithReceiver(t, hook, faults.wrapStore)
	d.SubmitPending(testserver.NewExpenseRequest(t, "C-1042", "C-1"))
	r.expectEvent(wire.WebhookPending, "C-1")
	faults.failCursorDeletes.Store(true)
	d.ApproveProposal(d.ProposeRetirement("asha", wire.KindWebhook, hook.Name))
	faults.waitForFailure(t)
	d.SubmitPending(testserver.NewExpenseRequest(t, "C-1042", "C-2"))
	faults.failCursorDeletes.Store(false)
	time.Sleep(time.Second) // The dispatcher deletes the cursor at its next poll.

	d.ProposeAndApprove(wire.KindWebhook, testserver.EncodeJSON(t, hook))
	d.SubmitPending(testserver.NewExpenseRequest(t, "C-1042", "C-3"))
	r.expectEvent(wire.WebhookPending, "C-3")
}
