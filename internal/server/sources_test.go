package server_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

const receiptResponse = `{"receipt": {"attached": true}, "salary": "private"}`

// startWithSource starts a deployment with the travel policy, modified by edits, and a source that handler serves.
func startWithSource(t *testing.T, source wire.Source, handler http.HandlerFunc, edits ...string) *testserver.Deployment {
	t.Parallel()
	d := testserver.Start(t, func(c *service.Config) {
		c.Getenv = func(name string) string { return map[string]string{"PARMANA_SECRET_ERP": "hunter2"}[name] }
	})
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	source.Name = "receipts"
	source.URL = server.URL + "/claims/{subject}" + source.URL
	source.Claims = map[string]string{"attached": "/receipt/attached"}
	d.ProposeAndApprove(wire.KindSource, testserver.EncodeJSON(t, source))
	d.ProposeAndApprove(wire.KindPolicy, testserver.LoadPolicy(t, "travel-reimbursement", edits...))
	return d
}

func TestExampleReceiptServiceSuppliesTheTravelPolicySignal(t *testing.T) {
	d := startDeployment(t)
	directory := t.TempDir()
	d.ProposeAndApprove(wire.KindPolicy, testserver.LoadPolicy(t, "travel-reimbursement"))
	travelRequest := d.NewTravelRequest()
	d.RequireStatus("403 source_unavailable", d.RequestDecision(travelRequest))
	d.ProposeAndApprove(wire.KindSource, d.StartReceiptService(directory))
	assert.Equal(t, "no-receipt", d.RequireStatus("403 rule_rejected", d.RequestDecision(travelRequest)).GetString("rule"))
	d.RequireStatus("403 signal_mismatch", d.RequestDecision(newClaim(t, "expense:", "travel:")))

	receiptPath := filepath.Join(directory, "C-1042.pdf")
	require.NoError(t, os.WriteFile(receiptPath, nil, 0o600))
	id := d.SubmitPending(travelRequest)
	d.RequireStatus("403 source_unavailable", d.RequestDecision(d.NewTravelRequest("C-1042", "./C-1042")))
	assert.Equal(t, "receipts", d.SendGet("/v1/pending/"+id.String()).Body.ResolvePointer("/sourced/0/source").Text())
	d.RequireStatus("200", d.SignAndSubmit("asha", newApproval(travelRequest, id)))
	require.NoError(t, os.Remove(receiptPath))
	d.RequireStatus("403 rule_rejected", d.RequestDecision(travelRequest))
	require.NoError(t, os.WriteFile(receiptPath, nil, 0o600))
	d.RequireStatus("200 approved", d.RequestDecision(travelRequest))
	d.RequireStatus("403 budget_exceeded", d.RequestDecision(d.NewTravelRequest("Taxi", "Again")))
}

func TestP4SourceFailureFailsClosed(t *testing.T) {
	responseBodies := map[string]string{
		"text": `{"receipt": {"attached": "true"}}`, "null": `{"receipt": null}`, "html": `<p>`,
		"twice": `{"receipt": {"attached": false, "attached": true}}`, "large": receiptResponse + strings.Repeat(" ", 64<<10), "good": receiptResponse,
		"expanding": `{"receipt": {"attached": [` + strings.Repeat("1e20,", 12_000) + `1]}}`,
	}
	d := startWithSource(t, wire.Source{}, func(w http.ResponseWriter, r *http.Request) {
		switch resourceID := filepath.Base(r.URL.Path); resourceID {
		case "moved":
			http.Redirect(w, r, "good", http.StatusFound)
		case "slow":
			<-r.Context().Done()
		case "broken":
			http.Error(w, receiptResponse, http.StatusInternalServerError)
		default:
			fmt.Fprint(w, responseBodies[resourceID])
		}
	})
	for _, resourceID := range []string{"text", "null", "html", "twice", "large", "moved", "slow", "broken", "empty", "..", "../claims/good?x="} {
		travelRequest := d.NewTravelRequest("C-1042", resourceID)
		assert.Equal(t, "403 source_unavailable", d.RequestDecision(travelRequest, d.PresignApproval("asha", travelRequest)).FormatStatus(), resourceID)
	}
	d.SubmitPending(d.NewTravelRequest("C-1042", "good"))
}

func TestSourceIsQueriedAfterLocalChecksAndCached(t *testing.T) {
	var requestCount atomic.Int64
	d := startWithSource(t, wire.Source{URL: "?who={parameters.employeeId}", TokenVariable: "PARMANA_SECRET_ERP"}, func(w http.ResponseWriter, r *http.Request) {
		requestCount.Add(1)
		assert.Equal(t, "/claims/a%2Fb%3F?who=E-17 Bearer hunter2", r.RequestURI+" "+r.Header.Get("Authorization"))
		fmt.Fprint(w, receiptResponse)
	}, `"subject"`, `"maxAgeSeconds": 60, "parameters": ["employeeId"], "subject"`)
	travelRequest := d.NewTravelRequest("C-1042", "a/b?")
	d.RequireStatus("403 rule_rejected", d.RequestDecision(d.NewTravelRequest("4800", "90000")))
	d.RequireStatus("403 signal_type", d.RequestDecision(d.NewTravelRequest("4800", `"4800"`)))
	d.RequireStatus("403 approval_invalid", d.RequestDecision(travelRequest, d.PresignApproval("stranger", travelRequest)))
	assert.Zero(t, requestCount.Load())
	d.SubmitPending(travelRequest)
	d.AdvanceClock(50 * time.Second)
	d.SubmitPending(travelRequest)
	assert.EqualValues(t, 1, requestCount.Load())
	d.AdvanceClock(10 * time.Second)
	d.SubmitPending(travelRequest)
	assert.EqualValues(t, 2, requestCount.Load())

	export, err := os.ReadFile(d.ExportLedger())
	require.NoError(t, err)
	assert.Contains(t, string(export), `"claims":{"attached":true}`)
	assert.NotRegexp(t, "hunter2|private", string(export)+d.ReadLog())
}

func TestSourcesAreQueriedInParallel(t *testing.T) {
	var barrier sync.WaitGroup
	barrier.Add(2)
	d := startWithSource(t, wire.Source{}, func(w http.ResponseWriter, _ *http.Request) {
		barrier.Done()
		barrier.Wait()
		fmt.Fprint(w, receiptResponse)
	},
		`"receiptAttached": "boolean"`, `"receiptAttached": "boolean", "employed": "boolean"`,
		`"signalSources": {`, `"signalSources": {"employed": {"source": "receipts", "claim": "attached", "subject": "parameters.employeeId"},`,
		`"all": [`, `"all": [{"fact": "employed", "operator": "is_true"},`)
	d.SubmitPending(d.NewTravelRequest())
}

func TestSignedSourceResponseIsValidOnlyForItsRequest(t *testing.T) {
	publicKey, privateKey, _ := ed25519.GenerateKey(nil)
	var firstRequestHeader atomic.Pointer[string]
	d := startWithSource(t, wire.Source{PublicKey: publicKey}, func(w http.ResponseWriter, r *http.Request) {
		firstRequestHeader.CompareAndSwap(nil, new(r.Header.Get(wire.RequestLineHeader)))
		if !strings.HasSuffix(r.URL.Path, "unsigned") {
			w.Header().Set(wire.SignatureHeader, base64.StdEncoding.EncodeToString(ed25519.Sign(privateKey, wire.BuildSignedMessage(*firstRequestHeader.Load(), []byte(receiptResponse)))))
		}
		fmt.Fprint(w, receiptResponse)
	})
	d.SubmitPending(d.NewTravelRequest())
	d.RequireStatus("403 source_unavailable", d.RequestDecision(d.NewTravelRequest("C-1042", "C-2")))
	d.RequireStatus("403 source_unavailable", d.RequestDecision(d.NewTravelRequest("C-1042", "unsigned")))
	d.AdvanceClock(time.Second)
	d.RequireStatus("403 source_unavailable", d.RequestDecision(d.NewTravelRequest()))
}

func TestP4EachSignalUsesTheResponseForItsOwnSubject(t *testing.T) {
	d := startWithSource(t, wire.Source{}, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"receipt": {"attached": %t}}`, strings.HasSuffix(r.URL.Path, "C-1042"))
	}, `"signalsSchema": {`, `"signalsSchema": {"suspended": "boolean", `,
		`"signalSources": {`, `"signalSources": {"suspended": {"source": "receipts", "claim": "attached", "subject": "parameters.employeeId"}, `,
		`"rules": [`, `"rules": [{"id": "suspended", "condition": {"fact": "suspended", "operator": "is_true"}, "outcome": {"action": "reject", "reason": "No."}}, `)
	d.SubmitPending(d.NewTravelRequest())
	assert.Equal(t, http.StatusForbidden, d.RequestDecision(d.NewTravelRequest(`"employeeId": "E-17", `, "")).StatusCode)
	assert.Equal(t, "suspended", d.RequireStatus("403 rule_rejected", d.RequestDecision(d.NewTravelRequest("C-1042", "C-2", "E-17", "C-1042"))).GetString("rule"))
}

func TestUnrelatedChangeDoesNotFetchASourceAgain(t *testing.T) {
	var fetchCount atomic.Int64
	var d *testserver.Deployment
	d = startWithSource(t, wire.Source{}, func(w http.ResponseWriter, _ *http.Request) {
		d.ActivateGuard(fmt.Sprint("POL-", fetchCount.Add(1)), `"effect": "deny", "scope": {"actions": ["expense:reimburse"]}`)
		fmt.Fprint(w, receiptResponse)
	})
	d.RequireStatus("428 approval_required", d.RequestDecision(d.NewTravelRequest()))
	assert.EqualValues(t, 1, fetchCount.Load())
}
