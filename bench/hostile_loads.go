package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// hostileLoad is a load that stays within one client's limits. Its start function prepares the daemon, and starts
// workers that run until the measurement ends.
type hostileLoad struct {
	title string
	start func(*loadRunner) error
}

var hostileLoads = []hostileLoad{
	{"No load", func(*loadRunner) error { return nil }},
	{"400 result reports on a denied 1 MiB request", (*loadRunner).startResultReports},
	{"Signing 1 MiB under a matches pattern", func(r *loadRunner) error {
		return r.startSignatures(1, `"operator": "matches", "value": "[A-Za-z0-9._%%+-]+@[A-Za-z0-9.-]+\\.[a-z]{2,%d}"`, "string", `"`+strings.Repeat("a", 1_000_000)+`"`)
	}},
	{"Signing 1 MiB under 300 contains rules", func(r *loadRunner) error {
		return r.startSignatures(300, `"operator": "contains", "value": "item%d"`, "array", "["+strings.Repeat(`"a",`, 250_000)+`"a"]`)
	}},
	{"200 requests of 4 KB under a costly pattern", (*loadRunner).startCostlyRequests},
	{"100 waits on a request with a 1 MiB array", (*loadRunner).startWaits},
	{"60 KB arrays on 512 connections", func(r *loadRunner) error { return r.startArrays(512, 60_000) }},
	{"1 MiB arrays on 64 connections", func(r *loadRunner) error { return r.startArrays(64, 1_000_000) }},
	{"1,500 bodies that lack their last byte", func(r *loadRunner) error {
		return r.startUnfinishedBodies(1500, "/v1/decisions", "Authorization: Bearer "+r.token+"\r\n", 1_000_000)
	}},
	{"2,000 unfinished statements with no credential", func(r *loadRunner) error {
		return r.startUnfinishedBodies(2000, "/v1/statements", "", 256<<10)
	}},
	{"inbox and audit log over 100 requests of 1 MiB", (*loadRunner).startListings},
	{"Twelve 70 KB requests on a slow source", (*loadRunner).startSlowSource},
}

type loadRunner struct {
	*daemon
	ctx     context.Context
	http    *http.Client
	workers sync.WaitGroup
}

// repeatWork calls work from workerCount goroutines until the measurement ends.
func (r *loadRunner) repeatWork(workerCount int, work func()) {
	for range workerCount {
		r.workers.Go(func() {
			for r.ctx.Err() == nil {
				work()
			}
		})
	}
}

// repeatRequest sends the request from workerCount goroutines. Each pauses briefly after a 429 or a 503, because the
// load generator shares the daemon's cores.
func (r *loadRunner) repeatRequest(workerCount int, method, path string, body []byte) {
	r.repeatWork(workerCount, func() {
		switch sendRequest(r.ctx, r.http, method, r.url+path, r.token, body) {
		case 0, http.StatusTooManyRequests, http.StatusServiceUnavailable:
			time.Sleep(100 * time.Millisecond)
		}
	})
}

func mustParse(text string) jsonvalue.Value {
	value, err := jsonvalue.Parse([]byte(text))
	if err != nil {
		panic(err)
	}
	return value
}

// newClaimWithItems returns a claim whose parameter items is the JSON in itemsText.
func newClaimWithItems(itemsText string) *wire.Request {
	claim := newClaim(defaultMemoBytes)
	claim.Parameters = jsonvalue.Object(append(claim.Parameters.Members(), jsonvalue.NewMember("items", mustParse(itemsText)))...)
	return claim
}

// formatArray returns an array of about byteCount bytes, whose items use the most memory when parsed.
func formatArray(byteCount int) string { return "[" + strings.Repeat("[],", byteCount/3) + "[]]" }

// submitUnapproved returns the response to a claim that is pending or denied.
func (r *loadRunner) submitUnapproved(claim *wire.Request) (*wire.DecisionResponse, error) {
	_, err := r.agent.Submit(r.ctx, claim)
	if notApproved, isNotApproved := errors.AsType[*client.NotApprovedError](err); isNotApproved {
		return notApproved.Answer, nil
	}
	return nil, fmt.Errorf("the claim was neither pending nor denied: %w", err)
}

func (r *loadRunner) startResultReports() error {
	claim := newClaimWithItems(formatArray(1_000_000))
	claim.Signals = mustParse(`{"receiptAttached": false}`)
	response, err := r.submitUnapproved(claim)
	if err == nil {
		r.repeatRequest(400, http.MethodPost, fmt.Sprintf("/v1/decisions/%d/result", response.Entry), []byte(`{"status": "done"}`))
	}
	return err
}

// activatePolicyVariant activates the expense policy for the action stdio.claim, with the replacements in edits.
func (r *loadRunner) activatePolicyVariant(edits ...string) error {
	edits = append(edits, `"expense-reimbursement"`, `"variant"`, action, "stdio.claim")
	return activateDocumentText(r.ctx, r.daemon, wire.KindPolicy, "variant", strings.NewReplacer(edits...).Replace(string(readExpensePolicy())))
}

// activateItemRules activates a policy in which ruleCount reject rules test the parameter items with testFormat.
func (r *loadRunner) activateItemRules(ruleCount int, testFormat, itemsType string) error {
	var rules strings.Builder
	for i := range ruleCount {
		fmt.Fprintf(&rules, `{"id": "items-%d", "condition": {"fact": "items", %s}, "outcome": {"action": "reject", "reason": "Denied."}},`, i, fmt.Sprintf(testFormat, 6+i))
	}
	return r.activatePolicyVariant(`"rules": [`, `"rules": [`+rules.String(), `"signalsSchema": {`, `"signalsSchema": {"items": "`+itemsType+`",`,
		`"boundSignals": {`, `"boundSignals": {"items": "parameters.items",`)
}

func (r *loadRunner) startCostlyRequests() error {
	err := r.activateItemRules(4, `"operator": "matches", "value": "[a-z]{1,500}@%d"`, "string")
	claim := newClaimWithItems(`"` + strings.Repeat("a", 3700) + `"`)
	claim.Action = "stdio.claim"
	r.repeatRequest(200, http.MethodPost, "/v1/decisions", claim.AppendJSON(nil))
	return err
}

// startSignatures repeats the inbox cycle for a claim with itemsText, under the policy of activateItemRules.
func (r *loadRunner) startSignatures(ruleCount int, testFormat, itemsType, itemsText string) error {
	if err := r.activateItemRules(ruleCount, testFormat, itemsType); err != nil {
		return err
	}
	template := newClaimWithItems(itemsText)
	template.Action = "stdio.claim"
	r.repeatWork(2, func() {
		claim := *template
		claim.RequestID = wire.NewID().String()
		// A request above the limit on evaluation cost is denied, and is then only repeated.
		response, err := r.submitUnapproved(&claim)
		if err != nil || response.Pending == nil {
			return
		}
		if pending, err := r.maker.GetPendingRequest(r.ctx, response.Pending.ID); err == nil {
			subject, _ := admin.ExtractSubject(&pending.ApprovalView, "")
			_, _ = r.maker.ApproveRequest(r.ctx, pending, subject)
			_, _ = r.agent.Submit(r.ctx, &claim)
		}
	})
	return nil
}

func (r *loadRunner) startWaits() error {
	response, err := r.submitUnapproved(newClaimWithItems(formatArray(1_000_000)))
	if err == nil {
		r.repeatRequest(100, http.MethodGet, "/v1/pending/"+response.Pending.ID.String()+"?wait=60s", nil)
	}
	return err
}

func (r *loadRunner) startArrays(connectionCount, arrayBytes int) error {
	r.repeatRequest(connectionCount, http.MethodPost, "/v1/decisions", newClaimWithItems(formatArray(arrayBytes)).AppendJSON(nil))
	return nil
}

func (r *loadRunner) startUnfinishedBodies(connectionCount int, path, headers string, bodyBytes int) error {
	partialRequest := fmt.Sprintf("POST %s HTTP/1.1\r\nHost: bench\r\n%sContent-Length: %d\r\n\r\n%s", path, headers, bodyBytes, strings.Repeat(" ", bodyBytes-1))
	for range connectionCount {
		connection, err := new(net.Dialer).DialContext(r.ctx, "tcp", strings.TrimPrefix(r.url, "http://"))
		if err != nil {
			return err
		}
		context.AfterFunc(r.ctx, func() { _ = connection.Close() })
		r.workers.Go(func() { _, _ = io.WriteString(connection, partialRequest) }) // The daemon may reject partialRequest.
	}
	return nil
}

func (r *loadRunner) startListings() error {
	for range 100 {
		if _, err := r.submitUnapproved(newClaimWithItems(formatArray(1_000_000))); err != nil {
			return err
		}
	}
	for _, args := range [][]string{{"inbox"}, {"audit", "log"}} {
		r.repeatWork(1, func() {
			command := r.newCommand(r.ctx, "parmanactl", append(args, "--url", r.url, "--deployment", string(r.deployment), "--key", filepath.Join(r.directory, "maker"))...)
			command.Stderr = os.Stderr
			_ = command.Run()
		})
	}
	return nil
}

func (r *loadRunner) startSlowSource() error {
	source := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) { <-request.Context().Done() }))
	r.workers.Go(func() {
		<-r.ctx.Done()
		source.CloseClientConnections()
		source.Close()
	})
	if err := activateDocumentText(r.ctx, r.daemon, wire.KindSource, "receipts", `{"name": "receipts", "url": "`+source.URL+`/{subject}", "claims": {"attached": "/attached"}}`); err != nil {
		return err
	}
	err := r.activatePolicyVariant(`"unboundSignalReasons"`, `"signalSources"`, `"No receipt store is connected."`, `{"source": "receipts", "claim": "attached", "subject": "parameters.claimId"}`)
	claim := newClaim(70_000)
	claim.Action = "stdio.claim"
	r.repeatRequest(12, http.MethodPost, "/v1/decisions", claim.AppendJSON(nil))
	return err
}
