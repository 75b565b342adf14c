package server_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// pausableStore blocks every write transaction while pauseMutex is locked.
type pausableStore struct {
	store.Store
	pauseMutex sync.RWMutex
}

func (s *pausableStore) Update(ctx context.Context, update func(store.Writer) error) error {
	s.pauseMutex.RLock()
	defer s.pauseMutex.RUnlock()
	return s.Store.Update(ctx, update)
}

func TestP7RefusedResultsNeverReachTheWriter(t *testing.T) {
	testStore := new(pausableStore)
	d := startDeployment(t, func(config *service.Config) { testStore.Store, config.Store = config.Store, testStore })
	denialIndex := d.RequireStatus("403 rule_rejected", d.RequestDecision(newClaim(t, "INR", "USD", "Taxi", strings.Repeat("x", 1_000_000)))).GetEntryIndex()
	request := newClaim(t)
	permitIndex := d.RequireStatus("200 approved", d.RequestDecision(request, d.PresignApproval("asha", request))).GetEntryIndex()
	reportWithPausedWriter := func(entryIndex int64, reportCount int) map[string]int {
		testStore.pauseMutex.Lock()
		defer testStore.pauseMutex.Unlock()
		responses := make([]testserver.Response, reportCount)
		for i := range responses {
			responses[i] = d.ReportResult(entryIndex, wire.Done, "")
		}
		return countResults(responses)
	}
	assert.Equal(t, map[string]int{"409 result_refused": 200}, reportWithPausedWriter(denialIndex, 200))
	assert.Equal(t, map[string]int{"404 not_found": 1}, reportWithPausedWriter(1, 1), "entry 1 is a proposal")

	d.RequireStatus("200", d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeFreeze, Scope: wire.Scope{Agent: testserver.Agent}, Reason: "Runaway."}))
	assert.Equal(t, map[string]int{"409 result_refused": 200}, reportWithPausedWriter(denialIndex, 200))
	d.RequireStatus("200", d.ReportResult(permitIndex, wire.Done, ""))
}

// activateMemoRules adds ruleCount reject rules on parameters.memo to the expense policy. testFormat has the
// operator and the value of a rule, with a verb for its index.
func activateMemoRules(d *testserver.Deployment, memoType string, ruleCount int, testFormat string) {
	var rules strings.Builder
	for i := range ruleCount {
		fmt.Fprintf(&rules, `{"id": "memo-%d", "condition": {"fact": "memo", %s}, "outcome": {"action": "reject", "reason": "Denied."}},`, i, fmt.Sprintf(testFormat, i))
	}
	d.ActivateExpensePolicy("2.0.0", "", "", `"rules": [`, `"rules": [`+rules.String(),
		`"signalsSchema": {`, `"signalsSchema": {"memo": "`+memoType+`",`, `"boundSignals": {`, `"boundSignals": {"memo": "parameters.memo",`)
}

const (
	emailTestFormat    = `"operator": "matches", "value": "[A-Za-z0-9._+-]+@[A-Za-z0-9.-]+\\.[a-z]{2,6}%d"`
	containsTestFormat = `"operator": "contains", "value": "item%d"`
)

func formatArray(itemCount int) string { return "[" + strings.Repeat(`"a",`, itemCount-1) + `"a"]` }

// The probe in package testserver panics if the writer parses or evaluates anything in this test.
func TestP7SigningALargeRequestEvaluatesNothingInTheWriter(t *testing.T) {
	for _, test := range []struct {
		memoType, memo, testFormat string
		ruleCount                  int
	}{
		{"string", `"` + strings.Repeat("a ", 20_000) + `"`, emailTestFormat, 1},
		{"array", formatArray(250_000), containsTestFormat, 300},
	} {
		t.Run(test.memoType, func(t *testing.T) {
			d := startDeployment(t)
			activateMemoRules(d, test.memoType, test.ruleCount, test.testFormat)
			operationCount := testserver.CountProbedOperations()
			request := newClaim(t, `"Taxi"`, test.memo)
			d.RequireStatus("200", d.SignAndSubmit("asha", newApproval(request, d.SubmitPending(request))))
			permitIndex := d.RequireStatus("200 approved", d.RequestDecision(request)).GetEntryIndex()
			d.RequireStatus("409 approval_used", d.RequestDecision(request))
			d.RequireStatus("200", d.ReportResult(permitIndex, wire.Failed, ""))
			d.ApproveProposal(d.ProposeVoid(permitIndex, ""))
			d.RequireStatus("200", d.ReportResult(permitIndex, wire.Done, ""))
			assert.Greater(t, testserver.CountProbedOperations(), operationCount)
		})
	}
}

func TestP7ARequestAboveTheCostLimitIsDeniedAndReplays(t *testing.T) {
	d := startDeployment(t)
	activateMemoRules(d, "array", 1000, containsTestFormat)
	request := newClaim(t, `"Taxi"`, formatArray(250_000))
	response := d.RequireStatus("403 evaluation_limit", d.RequestDecision(request, d.PresignApproval("asha", request)))
	assert.Contains(t, response.GetString("reason"), "parameters.memo")
	d.SubmitPending(newClaim(t, `"Taxi"`, formatArray(100)))
}

func TestP7RepeatsCannotStarveASignatureOrADecline(t *testing.T) {
	d := startWithSource(t, wire.Source{}, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, receiptResponse) })
	signDuringRepeats(t, d, d)
}

func TestP7RepeatsOnAnotherDaemonCannotStarveASignature(t *testing.T) {
	_, d := startOnPostgres(t)
	receiptDirectory := t.TempDir()
	for iteration := range repeatRoundCount {
		require.NoError(t, os.WriteFile(filepath.Join(receiptDirectory, fmt.Sprint("C-", iteration, ".pdf")), nil, 0o600))
	}
	d.ProposeAndApprove(wire.KindSource, d.StartReceiptService(receiptDirectory))
	d.ProposeAndApprove(wire.KindPolicy, testserver.LoadPolicy(t, "travel-reimbursement"))
	signDuringRepeats(t, d, d.StartPeer())
}

const repeatRoundCount = 8

// signDuringRepeats signs or declines travel claims on d, while the agent keeps repeating them on agentDaemon.
func signDuringRepeats(t *testing.T, d, agentDaemon *testserver.Deployment) {
	t.Helper()
	for iteration := range repeatRoundCount {
		request := d.NewTravelRequest("C-1042", fmt.Sprint("C-", iteration))
		id := d.SubmitPending(request)
		statement := newApproval(request, id)
		if iteration%4 == 3 {
			statement = testserver.NewDecline(request, id, "")
		}
		var isFinished atomic.Bool
		var repeaterGroup, firstRepeatGroup sync.WaitGroup
		for range 8 {
			firstRepeatGroup.Add(1)
			repeaterGroup.Go(func() {
				agentDaemon.RequestDecision(request)
				firstRepeatGroup.Done()
				for !isFinished.Load() {
					agentDaemon.RequestDecision(request)
				}
			})
		}
		firstRepeatGroup.Wait()
		response := d.SignAndSubmit("asha", statement)
		isFinished.Store(true)
		repeaterGroup.Wait()
		require.Equal(t, "200", response.FormatStatus(), response.Body.String())
	}
}
