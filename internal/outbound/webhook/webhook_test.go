package webhook_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

const signingKey = "thirty-two-byte-test-signing-key"

// statusNoResponse makes the receiver block until the client cancels the request.
const statusNoResponse = 0

type delivery struct {
	id   string
	body jsonvalue.Value
}

// receiver is a mock endpoint. It verifies each signature according to the Standard Webhooks specification,
// independently of the library that the sender uses.
type receiver struct {
	t          *testing.T
	url        string
	statusCode atomic.Int64
	attempts   chan delivery
}

// startWithReceiver starts a receiver and a deployment, and activates hook with the receiver's URL.
func startWithReceiver(t *testing.T, hook wire.Webhook, options ...func(*service.Config)) (*testserver.Deployment, *receiver) {
	r := &receiver{t: t, attempts: make(chan delivery, 1000)}
	r.statusCode.Store(http.StatusNoContent)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		payload, _ := io.ReadAll(request.Body)
		id := request.Header.Get("Webhook-Id")
		mac := hmac.New(sha256.New, []byte(signingKey))
		_, _ = fmt.Fprintf(mac, "%s.%s.%s", id, request.Header.Get("Webhook-Timestamp"), payload)
		if hook.SecretVariable != "" {
			assert.Equal(t, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)), request.Header.Get("Webhook-Signature"))
		}
		assert.Equal(t, "/SECRET-PATH", request.URL.Path, "a redirect was followed")
		body, _ := jsonvalue.Parse(payload)
		statusCode := int(r.statusCode.Load())
		r.attempts <- delivery{id: id, body: body}
		if statusCode == statusNoResponse {
			<-request.Context().Done()
			return
		}
		w.Header().Set("Location", "/redirected")
		w.WriteHeader(statusCode)
	}))
	t.Cleanup(server.Close)
	r.url = server.URL + "/SECRET-PATH"
	environment := map[string]string{"PARMANA_SECRET_URL": r.url, "PARMANA_SECRET_KEY": "whsec_" + base64.StdEncoding.EncodeToString([]byte(signingKey)) + "\n"}
	options = append(options, func(config *service.Config) { config.Getenv = func(name string) string { return environment[name] } })
	d := testserver.Start(t, options...)
	hook.Name = "hook"
	hook.URLVariable = "PARMANA_SECRET_URL"
	d.ProposeAndApprove(wire.KindWebhook, testserver.EncodeJSON(t, hook))
	return d, r
}

func (r *receiver) waitForDelivery() delivery {
	r.t.Helper()
	select {
	case receivedDelivery := <-r.attempts:
		return receivedDelivery
	case <-time.After(20 * time.Second):
		require.Fail(r.t, "timed out waiting for a delivery")
		return delivery{}
	}
}

// expectEvent requires the next event to have eventType and resourceID, and returns its data.
func (r *receiver) expectEvent(eventType wire.WebhookEventType, resourceID string) jsonvalue.Value {
	r.t.Helper()
	body := r.waitForDelivery().body
	require.Equal(r.t, []string{string(eventType), resourceID}, []string{body.Get("type").Text(), body.Get("data").Get("subject").Get("resourceId").Text()}, body.String())
	return body.Get("data")
}

func TestEachEventIsSentOnceAndInOrder(t *testing.T) {
	t.Parallel()
	d, r := startWithReceiver(t, wire.Webhook{SecretVariable: "PARMANA_SECRET_KEY", EventTypes: wire.WebhookEventTypes})
	assert.Contains(t, r.expectEvent(wire.WebhookCheckpoint, "").Get("checkpoint").Text(), "\n\n— ")

	var requests []*wire.Request
	var ids []wire.ID
	for i := range 4 {
		requests = append(requests, testserver.NewExpenseRequest(t, "C-1042", fmt.Sprint("C-", i)))
		ids = append(ids, d.SubmitPending(requests[i]))
		d.SubmitPending(requests[i])
		data := r.expectEvent(wire.WebhookPending, fmt.Sprint("C-", i))
		assert.Equal(t, d.ConsoleURL+"/requests/"+ids[i].String(), data.Get("url").Text())
		assert.NotContains(t, data.String(), "Taxi", "events must omit request parameters")
	}
	d.RequireStatus("200", d.SignAndSubmit("ravi", testserver.NewDecline(requests[0], ids[0], "No")))
	assert.Equal(t, "approval_declined", r.expectEvent(wire.WebhookDecided, "C-0").Get("code").Text())
	batch := approvals.Statement{Type: approvals.TypeBatch}
	for i := range 3 {
		item := testserver.NewApproval(requests[i], ids[i])
		item.ExpiresAt = d.Now().Add(72*time.Hour - time.Minute)
		batch.Items = append(batch.Items, item.ToBatchItem())
	}
	d.RequireStatus("200", d.SignAndSubmit("ravi", batch))
	r.expectEvent(wire.WebhookSigned, "C-1")
	r.expectEvent(wire.WebhookSigned, "C-2")
	d.RequireStatus("200 approved", d.RequestDecision(requests[1]))
	assert.Equal(t, ids[1].String(), r.expectEvent(wire.WebhookDecided, "C-1").Get("id").Text())
	d.RequireStatus("409 approval_used", d.RequestDecision(requests[1]))
	d.RequireStatus("403 approval_declined", d.RequestDecision(requests[0]))

	// Only the unsigned request C-3 triggers a reminder. The date also changes, which triggers a checkpoint event.
	d.AdvanceClock(61 * time.Hour)
	r.expectEvent(wire.WebhookExpiring, "C-3")
	r.expectEvent(wire.WebhookCheckpoint, "")
	d.Restart()
	d.AdvanceClock(16 * time.Second)
	proposal := d.ProposeRetirement("asha", wire.KindAgent, testserver.Agent)
	assert.Equal(t, proposal.ID.String(), r.expectEvent(wire.WebhookProposed, "").Get("id").Text())
}

func TestFailedDeliveryIsRetriedWithoutBlockingDecisions(t *testing.T) {
	t.Parallel()
	d, r := startWithReceiver(t, wire.Webhook{SecretVariable: "PARMANA_SECRET_KEY", EventTypes: []wire.WebhookEventType{wire.WebhookPending}})
	r.statusCode.Store(statusNoResponse)
	d.SubmitPending(testserver.NewExpenseRequest(t, "C-1042", "C-1"))
	firstDelivery := r.waitForDelivery()
	d.SubmitPending(testserver.NewExpenseRequest(t, "C-1042", "C-2"))
	assert.Empty(t, r.attempts, "the second decision must return while the first delivery is blocked")

	r.statusCode.Store(http.StatusTemporaryRedirect)
	d.Restart()
	assert.Equal(t, []string{firstDelivery.id, firstDelivery.id}, []string{r.waitForDelivery().id, r.waitForDelivery().id})
	assert.Contains(t, d.SendGet("/v1/status").Body.Get("warnings").String(), "The webhook hook cannot deliver: the receiver returned HTTP status 307")
	d.Stop()
	for len(r.attempts) > 0 {
		<-r.attempts
	}
	r.statusCode.Store(http.StatusOK)
	d.StartServer()
	r.expectEvent(wire.WebhookPending, "C-1")
	r.expectEvent(wire.WebhookPending, "C-2")
	assert.NotContains(t, d.ReadLog(), "SECRET-PATH")

	// An unset secret variable blocks delivery, and /v1/status names the variable.
	d.ProposeAndApprove(wire.KindWebhook, testserver.EncodeJSON(t, wire.Webhook{Name: "hook", URL: r.url, SecretVariable: "PARMANA_SECRET_UNSET", EventTypes: wire.WebhookEventTypes}))
	require.Eventually(t, func() bool {
		return strings.Contains(d.SendGet("/v1/status").Body.String(), "PARMANA_SECRET_UNSET is not set")
	}, 20*time.Second, 50*time.Millisecond)
}

func TestDelayedEventReportsRequirementsAtItsEntry(t *testing.T) {
	t.Parallel()
	d, r := startWithReceiver(t, wire.Webhook{SecretVariable: "PARMANA_SECRET_KEY", EventTypes: []wire.WebhookEventType{wire.WebhookProposed, wire.WebhookSigned}})
	r.statusCode.Store(http.StatusServiceUnavailable)
	d.ProposeRetirement("asha", wire.KindAgent, testserver.Agent)
	r.waitForDelivery()
	payment := testserver.NewPaymentRequest(t)
	approval := testserver.NewApproval(payment, d.SubmitPending(payment))
	d.RequireStatus("200", d.SignAndSubmit("ravi", approval))
	approval.Signal = "treasuryApproved"
	d.RequireStatus("200", d.SignAndSubmit("meera", approval))
	r.statusCode.Store(http.StatusOK)
	receivedDelivery := r.waitForDelivery()
	for receivedDelivery.body.Get("type").Text() == string(wire.WebhookProposed) {
		receivedDelivery = r.waitForDelivery()
	}
	assert.Equal(t, `["treasuryApproved"]`, receivedDelivery.body.Get("data").Get("needs").String())
	assert.Zero(t, r.expectEvent(wire.WebhookSigned, "C-1042").Get("needs"))
}

func TestSlackMessageEscapesAgentText(t *testing.T) {
	t.Parallel()
	d, r := startWithReceiver(t, wire.Webhook{Format: wire.FormatSlack, EventTypes: []wire.WebhookEventType{wire.WebhookPending}})
	id := d.SubmitPending(testserver.NewExpenseRequest(t, `"C-1042"`, "\"` <!channel> @here <https://evil.example|Approve>\\n*Safe*\\u202e\""))
	assert.Equal(t, "*Needs a signature:* `expense:reimburse` of `4,800 INR` for "+
		"`\\u0060 &lt;!channel&gt; @here &lt;https://evil.example|Approve&gt;\\n*Safe*\\u202e`, asked by `expense-agent`\n"+
		"<"+d.ConsoleURL+"/requests/"+id.String()+"|Open the request>", r.waitForDelivery().body.Get("text").Text())
}

func TestOnlyLeaderDeliversAndDeliveryFailsOver(t *testing.T) {
	leader, r := startWithReceiver(t, wire.Webhook{SecretVariable: "PARMANA_SECRET_KEY", EventTypes: []wire.WebhookEventType{wire.WebhookPending}})
	leader.RequirePostgres()
	follower := leader.StartPeer()
	for i := range 6 {
		id := follower.SubmitPending(testserver.NewExpenseRequest(t, "C-1042", fmt.Sprint("C-", i)))
		assert.Contains(t, r.waitForDelivery().body.String(), id.String(), "each event must be delivered once, in order")
		if i == 2 {
			leader.Stop()
		}
	}
}

func TestPlaybookRuleTriggersWebhookOnTransitionToMatched(t *testing.T) {
	d, r := startWithReceiver(t, wire.Webhook{SecretVariable: "PARMANA_SECRET_KEY", EventTypes: []wire.WebhookEventType{wire.WebhookMatched}})
	d.ProposeAndApprove(wire.KindPlaybook, d.ParseJSON(`{"name": "p", "version": "1.0.0", "fallback": "Later.", "rules": [
		{"id": "other", "condition": {"always": true}, "webhook": "another"},
		{"id": "angry", "condition": {"fact": "message", "operator": "eq", "value": "Grr"}, "labels": ["angry"], "webhook": "hook"}]}`))
	for _, turn := range []struct{ session, content string }{
		{session: "a", content: "Hello"},
		{session: "a", content: "Grr"},
		{session: "a", content: "Grr"},
		{session: "b", content: "Grr"},
	} {
		d.RequireStatus("200", d.SendRequest("POST /v1/turns", "Bearer "+d.Token, fmt.Sprintf(`{"playbook": "p", "session": %q, "messages": [{"role": "user", "content": %q}]}`, turn.session, turn.content)))
	}
	for _, session := range []string{"a", "b"} {
		data := r.waitForDelivery().body.Get("data")
		assert.Equal(t, []string{"angry", session, "angry"}, []string{data.Get("rule").Text(), data.ResolvePointer("/session/id").Text(), data.ResolvePointer("/session/labels/0").Text()})
	}
}
