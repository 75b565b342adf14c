package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// newInterceptingConfig passes each response body through transform. An error from transform drops the response.
func newInterceptingConfig(d *testserver.Deployment, transform func(path string, body []byte) ([]byte, error)) client.Config {
	return client.Config{URL: d.URL, Transport: roundTripFunc(func(request *http.Request) (*http.Response, error) {
		response, err := d.NewClientConfig().Transport.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		body, _ := io.ReadAll(response.Body)
		if body, err = transform(request.URL.Path, body); err != nil {
			return nil, err
		}
		response.Body = io.NopCloser(bytes.NewReader(body))
		return response, nil
	})}
}

func newConfigDroppingFirstResponse(d *testserver.Deployment, droppedPath string) client.Config {
	return newInterceptingConfig(d, func(path string, body []byte) ([]byte, error) {
		if path != droppedPath {
			return body, nil
		}
		droppedPath = ""
		return nil, io.ErrUnexpectedEOF
	})
}

func TestRetryAfterLostPermitReturnsNoSecondPermit(t *testing.T) {
	d := testserver.Start(t)
	request := testserver.NewExpenseRequest(t)
	request.Approvals = []wire.Envelope{d.PresignApproval("asha", request)}
	agent, err := client.NewAgent(newConfigDroppingFirstResponse(d, "/v1/decisions"), d.Token)
	require.NoError(t, err)
	response, err := agent.Await(t.Context(), request, nil)
	assert.Nil(t, response)
	var notApprovedErr *client.NotApprovedError
	require.ErrorAs(t, err, &notApprovedErr)
	assert.True(t, notApprovedErr.Answer.Original.IsPermit())
}

func TestRetryAfterLostReceiptRecordsOneStatement(t *testing.T) {
	d := testserver.Start(t)
	asha, err := admin.Login(t.Context(), newConfigDroppingFirstResponse(d, "/v1/statements"), d.ID, d.GetKey("asha"))
	require.NoError(t, err)
	initialEntryCount := d.CountEntries()
	draft, err := asha.CreateDraft(t.Context(), wire.KindPerson, "meera", jsonvalue.Value{})
	require.NoError(t, err)
	_, err = asha.ProposeDraft(t.Context(), draft, "")
	require.NoError(t, err)
	assert.Equal(t, initialEntryCount+1, d.CountEntries())
}

func TestAwaitResumesAfterDaemonRestart(t *testing.T) {
	d := testserver.Start(t)
	agent, err := client.NewAgent(d.NewClientConfig(), d.Token)
	require.NoError(t, err)
	request := testserver.NewExpenseRequest(t)
	pendingIDs := make(chan wire.ID, 1)
	awaitErrors := make(chan error)
	go func() {
		_, err := agent.Await(t.Context(), request, func(response *wire.DecisionResponse) { pendingIDs <- response.Pending.ID })
		awaitErrors <- err
	}()
	id := <-pendingIDs
	d.Stop()
	time.Sleep(300 * time.Millisecond)
	d.StartServer()
	d.RequireStatus("200", d.SignAndSubmit("asha", testserver.NewApproval(request, id)))
	require.NoError(t, <-awaitErrors)

	_, err = agent.Await(t.Context(), testserver.NewExpenseRequest(t, "4800", "1"), func(*wire.DecisionResponse) { d.AdvanceClock(73 * time.Hour) })
	assert.ErrorIs(t, err, client.ErrExpired)
}

func TestSignatureCoversDisplayedValues(t *testing.T) {
	d := testserver.Start(t)
	proposal := d.ProposeDocument("asha", wire.KindPolicy, testserver.LoadPolicy(t, "expense-reimbursement", "25000", "4800000", `"policyVersion": "1`, `"policyVersion": "2`))
	id := d.SubmitPending(testserver.NewExpenseRequest(t))
	ravi, err := admin.Login(t.Context(), newInterceptingConfig(d, func(path string, body []byte) ([]byte, error) {
		if path != "/v1/session" {
			body = bytes.ReplaceAll(body, []byte(":4800"), []byte(":48"))
		}
		return body, nil
	}), d.ID, d.GetKey("ravi"))
	require.NoError(t, err)
	_, err = ravi.GetProposal(t.Context(), proposal.ID)
	require.ErrorContains(t, err, "do not match its digests")

	pending, err := ravi.GetPendingRequest(t.Context(), id)
	require.NoError(t, err)
	subject, err := admin.ExtractSubject(&pending.ApprovalView, "")
	require.NoError(t, err)
	_, err = ravi.ApproveRequest(t.Context(), pending, subject)
	require.ErrorContains(t, err, "another value")
}

func TestSubmitRejectsInvalidDecisionResponse(t *testing.T) {
	for _, cannedResponse := range []string{`200 text/html OK`, `200 application/json {}`, `403 application/json {"outcome":"approve","code":"approved"}`, `307 application/json {}`} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			var status int
			_, _ = fmt.Sscan(cannedResponse, &status)
			w.Header().Set("Content-Type", strings.Fields(cannedResponse)[1])
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
			_, _ = io.WriteString(w, strings.Fields(cannedResponse)[2])
		}))
		agent, err := client.NewAgent(client.Config{URL: server.URL}, "token")
		require.NoError(t, err)
		_, err = agent.Submit(t.Context(), testserver.NewExpenseRequest(t))
		assert.ErrorContains(t, err, "check the URL", cannedResponse)
		server.Close()
	}
	_, err := client.NewAgent(client.Config{URL: "http://parmana.example"}, "token")
	assert.ErrorContains(t, err, "unencrypted")
}

func ExampleAgent_Await() {
	agent, err := client.NewAgent(client.Config{URL: "https://parmana.example.com"}, "pmn_TOKEN")
	if err != nil {
		panic(err)
	}
	request, err := wire.ParseRequest([]byte(`{"action": "expense:reimburse", "parameters": {"claimId": "C-1042", "amount": 4800}}`))
	if err != nil {
		panic(err)
	}
	response, err := agent.Await(context.Background(), request, nil)
	if notApprovedErr, isDecision := errors.AsType[*client.NotApprovedError](err); isDecision {
		fmt.Println("not approved:", notApprovedErr.Answer.Reason)
	} else if err == nil {
		fmt.Println("pay, with the idempotency key", response.DecisionID)
	}
}

func TestErrorMessageEqualsProblemDetail(t *testing.T) {
	d := testserver.Start(t)
	agent, err := client.NewAgent(d.NewClientConfig(), client.NewToken())
	require.NoError(t, err)
	_, err = agent.Submit(t.Context(), testserver.NewExpenseRequest(t))
	var problem *wire.Problem
	require.ErrorAs(t, err, &problem)
	assert.EqualError(t, err, problem.Detail)
}

func TestP1SubmitRejectsInvalidUTF8(t *testing.T) {
	d := testserver.Start(t)
	agent, err := client.NewAgent(d.NewClientConfig(), d.Token)
	require.NoError(t, err)
	const latin1 = "M\xfcller"
	for _, request := range []wire.Request{
		{Target: latin1}, {RequestID: latin1},
		{Parameters: jsonvalue.Object(jsonvalue.NewMember("payees", jsonvalue.Array(jsonvalue.String(latin1))))}, {Parameters: jsonvalue.Object(jsonvalue.NewMember(latin1, jsonvalue.Null()))},
	} {
		request.Action = "expense:reimburse"
		_, err := agent.Submit(t.Context(), &request)
		require.ErrorIs(t, err, jsonvalue.ErrInvalidUTF8)
	}
	assert.NotContains(t, fmt.Sprintf("%v %+v %#v", agent, agent, agent), d.Token)
}
