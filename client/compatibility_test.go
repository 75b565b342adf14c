package client_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

// The code between the BEGIN and END comments is copied from docs/agents.md of the first release.
// Users' programs contain the same code, so it must keep compiling and working without edits.

//nolint:ineffassign,staticcheck,wastedassign // The released snippet overwrites err.
func TestReleasedAgentSnippet(t *testing.T) {
	d := testserver.Start(t)
	ctx := t.Context()
	url := d.URL
	token := d.Token
	approvedRequest := testserver.NewExpenseRequest(t)
	d.RequireStatus("200", d.SignAndSubmit("asha", testserver.NewApproval(approvedRequest, d.SubmitPending(approvedRequest))))
	body := approvedRequest.AppendJSON(nil)
	var paidEntries []int64
	pay := func(_ *wire.Request, entry int64) { paidEntries = append(paidEntries, entry) }

	runSnippet := func() error {
		// BEGIN released snippet
		agent, err := client.NewAgent(client.Config{URL: url}, token)
		request, err := wire.ParseRequest(body)
		answer, err := agent.Await(ctx, request, nil) // or Submit, which does not wait
		if err == nil {
			pay(request, answer.Entry)
		}
		// END released snippet
		return err
	}

	require.NoError(t, runSnippet())
	var notApproved *client.NotApprovedError
	require.ErrorAs(t, runSnippet(), &notApproved)
	require.Equal(t, wire.CodeApprovalUsed, notApproved.Answer.Code)
	assert.Equal(t, []int64{notApproved.Answer.Original.Entry}, paidEntries)
}

//nolint:errcheck,gosec // The released snippet ignores the result of Report.
func TestReleasedExecutorSnippet(t *testing.T) {
	d := testserver.Start(t)
	url := d.URL
	deploymentID := d.ID
	pay := func(parameters wire.Value) string { return "paid " + parameters.Get("amount").String() }
	// The snippet registers a handler on the default mux, which panics if the test runs twice.
	originalMux := http.DefaultServeMux
	http.DefaultServeMux = http.NewServeMux()
	t.Cleanup(func() { http.DefaultServeMux = originalMux })

	// BEGIN released snippet
	executor, err := client.NewExecutor(client.Config{URL: url}, deploymentID, "payments")
	http.Handle("POST /pay", executor.Require("expense:reimburse", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:revive // The released snippet names w.
		granted := client.GrantIn(r.Context()) // from the header Parmana-Token
		executor.Report(r.Context(), granted, wire.Result{Status: wire.Done, Reference: pay(granted.Parameters)})
	})))
	// END released snippet

	require.NoError(t, err)
	require.Nil(t, executor.Spend, "the manual documents the in-memory default")
	_, permit := obtainPermit(t, d, "payments")
	for _, expectedStatus := range []int{http.StatusOK, http.StatusConflict} {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/pay", nil)
		request.Header.Set("Parmana-Token", permit.GetString("token"))
		response := httptest.NewRecorder()
		http.DefaultServeMux.ServeHTTP(response, request)
		assert.Equal(t, expectedStatus, response.Code)
	}
	results := d.SendGet("/v1/events?type=result").Body.Get("items").Items()
	require.Len(t, results, 1)
	assert.JSONEq(t, `{"status": "done", "reference": "paid 4800"}`, results[0].Get("result").String())
}
