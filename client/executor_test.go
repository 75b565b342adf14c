package client_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/golang-jwt/jwt/v5"

	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/internal/token"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func obtainPermit(t *testing.T, d *testserver.Deployment, audience string) (*wire.Request, testserver.Response) {
	request := testserver.NewExpenseRequest(t, `"Taxi"`, "9007199254740993")
	request.Audience = audience
	request.RequestID = wire.NewID().String()
	d.RequireStatus("200", d.SignAndSubmit("asha", testserver.NewApproval(request, d.SubmitPending(request))))
	return request, d.RequireStatus("200 approved", d.RequestDecision(request))
}

func TestAgentReportsResultOfOwnPermit(t *testing.T) {
	d := testserver.Start(t)
	_, permit := obtainPermit(t, d, "payments")
	agent, err := client.NewAgent(d.NewClientConfig(), d.Token)
	require.NoError(t, err)
	receipt, err := agent.Report(t.Context(), permit.GetEntryIndex(), wire.Result{Status: wire.Failed})
	require.NoError(t, err)
	assert.Equal(t, permit.GetEntryIndex()+1, receipt.EntryIndex)
}

func TestExecutorAcceptsEachTokenOnce(t *testing.T) {
	d := testserver.Start(t)
	_, permitBeforeStart := obtainPermit(t, d, "payments")
	time.Sleep(2 * time.Millisecond)
	executor, err := client.NewExecutor(d.NewClientConfig(), d.ID, "payments")
	require.NoError(t, err)
	var paymentCount atomic.Int64
	paymentHandler := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		grant := client.GrantIn(r.Context())
		assert.Equal(t, "9007199254740993", grant.Parameters.Get("memo").String())
		_, err := executor.Report(r.Context(), grant, wire.Result{Status: wire.Done, Reference: fmt.Sprint("UTR-", paymentCount.Add(1))})
		assert.NoError(t, err)
	})
	sendToken := func(action, token string) int {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil)
		response := httptest.NewRecorder()
		request.Header.Set(client.TokenHeader, token)
		executor.Require(action, paymentHandler).ServeHTTP(response, request)
		return response.Code
	}
	request, permit := obtainPermit(t, d, "payments")
	token := permit.GetString("token")
	_, stagingPermit := obtainPermit(t, d, "staging")
	_, otherDeploymentPermit := obtainPermit(t, testserver.Start(t), "payments")
	parts := strings.Split(token, ".")
	for _, invalidToken := range []string{"", stagingPermit.GetString("token"), otherDeploymentPermit.GetString("token"), "eyJhbGciOiJub25lIn0." + parts[1] + ".", parts[0] + "." + strings.Split(permitBeforeStart.GetString("token"), ".")[1] + "." + parts[2]} {
		assert.Equal(t, http.StatusForbidden, sendToken(request.Action, invalidToken))
	}
	assert.Equal(t, http.StatusForbidden, sendToken("payment:send", token))
	assert.Equal(t, http.StatusConflict, sendToken(request.Action, permitBeforeStart.GetString("token")))
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() { sendToken(request.Action, token) })
	}
	callers.Wait()
	assert.EqualValues(t, 1, paymentCount.Load())

	d.Restart()
	assert.Equal(t, token, d.RequireStatus("409 approval_used", d.RequestDecision(request)).Body.ResolvePointer("/original/token").Text())
	assert.Equal(t, "UTR-1", d.SendGet("/v1/events?type=result").Body.ResolvePointer("/items/0/result/reference").Text())
	assert.NotContains(t, d.SendGet("/v1/events").Body.String()+d.ReadLog(), parts[2])
}

func TestTokenExpiresAfterFiveMinutes(t *testing.T) {
	d := testserver.Start(t)
	request, permit := obtainPermit(t, d, "payments")
	var keys token.KeySet
	require.NoError(t, jsonvalue.Decode(d.SendGet("/.well-known/jwks.json").Body.AppendCanonical(nil), &keys))
	for elapsed, expected := range map[time.Duration]error{4 * time.Minute: nil, 5 * time.Minute: jwt.ErrTokenExpired} {
		_, err := keys.VerifyToken(permit.GetString("token"), d.ID, jwt.WithAudience(request.Audience), jwt.WithTimeFunc(func() time.Time { return d.Now().Add(elapsed) }))
		assert.ErrorIs(t, err, expected)
	}
}

func TestApprovalIsBoundToAudience(t *testing.T) {
	d := testserver.Start(t)
	request := testserver.NewExpenseRequest(t)
	request.Audience = "staging"
	approval := d.PresignApproval("asha", request)
	d.RequireStatus("200", d.SignAndSubmit("asha", testserver.NewApproval(request, d.SubmitPending(request))))
	request.Audience = "production"
	d.RequireStatus("403 approval_mismatch", d.RequestDecision(request, approval))
	assert.Empty(t, d.RequireStatus("428 approval_required", d.RequestDecision(request)).GetString("token"))
	request.Audience = wire.GatewayAudience
	d.RequireStatus("400 invalid_field", d.RequestDecision(request))
}

func TestResultIsRecordedOnceAndOnlyByPermitOwner(t *testing.T) {
	d := testserver.Start(t)
	_, firstPermit := obtainPermit(t, d, "payments")
	_, secondPermit := obtainPermit(t, d, "payments")
	reportResult := func(entryIndex int64, token, status string) testserver.Response {
		return d.SendRequest(fmt.Sprintf("POST /v1/decisions/%d/result", entryIndex), "Bearer "+token, `{"status": "`+status+`"}`)
	}
	otherAgent := wire.Agent{Name: "stranger", Actions: []string{"*"}, Tokens: []wire.Token{{Hash: wire.HashToken("pmn_other")}}}
	d.ProposeAndApprove(wire.KindAgent, testserver.EncodeJSON(t, otherAgent))
	d.RequireStatus("404 not_found", reportResult(firstPermit.GetEntryIndex(), "pmn_other", "done"))
	d.RequireStatus("404 not_found", reportResult(1, d.Token, "done"))
	d.RequireStatus("409 result_refused", reportResult(firstPermit.GetEntryIndex()-2, d.Token, "done"))
	d.RequireStatus("403 not_entitled", reportResult(firstPermit.GetEntryIndex(), secondPermit.GetString("token"), "done"))
	d.RequireStatus("401 unauthenticated", d.SendRequest("POST /v1/decisions", "Bearer "+firstPermit.GetString("token"), testserver.ExpenseRequestJSON))
	d.RequireStatus("400 invalid_field", reportResult(firstPermit.GetEntryIndex(), d.Token, "paid"))
	d.RequireStatus("200", reportResult(firstPermit.GetEntryIndex(), d.Token, "unknown"))
	d.AdvanceClock(time.Hour)
	doneResponse := d.RequireStatus("200", reportResult(firstPermit.GetEntryIndex(), firstPermit.GetString("token"), "done"))
	assert.Equal(t, doneResponse.GetEntryIndex(), d.RequireStatus("200", reportResult(firstPermit.GetEntryIndex(), d.Token, "done")).GetEntryIndex())
	d.RequireStatus("409 result_refused", reportResult(firstPermit.GetEntryIndex(), d.Token, "failed"))
}

func TestAllowsWithSameRequestIDShareTokenID(t *testing.T) {
	d := testserver.Start(t)
	d.ActivateExample(wire.KindTool, "crm-tools.json")
	d.ActivateExample(wire.KindGuard, "guards/allow-writes.json")
	executor, err := client.NewExecutor(d.NewClientConfig(), d.ID, "crm")
	require.NoError(t, err)
	for id, secondErr := range map[string]error{"": nil, "job-1": client.ErrTokenUsed} {
		for _, expected := range []error{nil, secondErr} {
			permit := d.RequireStatus("200 allowed", d.RequestDecision(&wire.Request{Action: "crm.update", Audience: "crm", RequestID: id}))
			_, err := executor.AcceptToken(t.Context(), "crm.update", permit.GetString("token"))
			assert.ErrorIs(t, err, expected)
		}
	}
}
