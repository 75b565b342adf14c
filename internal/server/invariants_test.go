package server_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

var (
	newClaim    = testserver.NewExpenseRequest
	newApproval = testserver.NewApproval
)

func startDeployment(t *testing.T, options ...func(*service.Config)) *testserver.Deployment {
	t.Helper()
	t.Parallel()
	return testserver.Start(t, options...)
}

func startDeploymentOnDisk(t *testing.T, options ...func(*service.Config)) *testserver.Deployment {
	t.Helper()
	t.Parallel()
	return testserver.StartOnDisk(t, options...)
}

func runConcurrently(callerCount int, call func(i int) testserver.Response) []testserver.Response {
	responses := make([]testserver.Response, callerCount)
	var group sync.WaitGroup
	for i := range responses {
		group.Go(func() { responses[i] = call(i) })
	}
	group.Wait()
	return responses
}

func countResults(responses []testserver.Response) map[string]int {
	counts := map[string]int{}
	for _, response := range responses {
		counts[response.FormatStatus()]++
	}
	return counts
}

func TestP1ApproveRequiresAnAuthorizedSignatureOverTheRequest(t *testing.T) {
	d := startDeployment(t)
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, d.NewPerson("ira", []wire.Role{wire.Maker, wire.Checker, wire.Auditor}, "ira")))
	d.RequireStatus("200", d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeKeyRevocation, RevokedKeyFingerprint: d.GetFingerprint("asha/spare")}))
	d.RequireStatus("428 approval_required", d.RequestDecision(newClaim(t, "true", `true, "financeApproved": true`)))

	request := newClaim(t)
	id := d.SubmitPending(request)
	type statement = approvals.Statement
	for _, c := range []struct {
		name, key, code string
		edit            func(*statement)
	}{
		{"an unknown key", "asha/forged", "invalid", func(*statement) {}},
		{"a revoked key", "asha/spare", "invalid", func(*statement) {}},
		{"no approver", "ira", "invalid", func(*statement) {}},
		{"mismatched signer", "ravi", "invalid", func(s *statement) { s.Signer = "asha" }},
		{"another deployment", "asha", "invalid", func(s *statement) { s.DeploymentID = jsonvalue.ComputeDigest(nil) }},
		{"a forked checkpoint", "asha", "invalid", func(s *statement) { s.Checkpoint.Size = 3 }},
		{"a checkpoint beyond the log size", "asha", "invalid", func(s *statement) { s.Checkpoint.Size = 1 << 40 }},
		{"issued in the future", "asha", "invalid", func(s *statement) { s.IssuedAt = d.Now().Add(time.Hour) }},
		{"valid for a year", "asha", "invalid", func(s *statement) { s.ExpiresAt = d.Now().AddDate(1, 0, 0) }},
		{"expired", "asha", "expired", func(s *statement) { s.IssuedAt = d.Now().Add(-time.Hour) }},
		{"another agent", "asha", "mismatch", func(s *statement) { s.Agent = "other" }},
		{"another action", "asha", "mismatch", func(s *statement) { s.Action = "payment:send" }},
		{"another signal", "asha", "mismatch", func(s *statement) { s.Signal = "receiptAttached" }},
		{"another resource", "asha", "mismatch", func(s *statement) { s.ResourceID = "C-1" }},
		{"another value", "asha", "mismatch", func(s *statement) { s.Value = jsonvalue.NewInteger(48).Value() }},
		{"another request", "asha", "mismatch", func(s *statement) { s.RequestDigest = newClaim(t, "Taxi", "Yacht").Digest() }},
		{"no request", "asha", "mismatch", func(s *statement) { s.RequestDigest = "" }},
	} {
		presignedApproval := newApproval(request, wire.ID{})
		recordedApproval := newApproval(request, id)
		c.edit(&presignedApproval)
		c.edit(&recordedApproval)
		assert.Equal(t, "403 approval_"+c.code, d.RequestDecision(request, d.SignStatement(c.key, presignedApproval)).FormatStatus(), c.name)
		assert.Equal(t, 403, d.SignAndSubmit(c.key, recordedApproval).StatusCode, c.name)
	}
	tamperedEnvelope := d.PresignApproval("asha", newClaim(t, "4800", "48"))
	tamperedEnvelope.Statement = d.PresignApproval("asha", request).Statement
	d.RequireStatus("403 approval_invalid", d.RequestDecision(request, tamperedEnvelope))
	d.RequireStatus("403 approval_invalid", d.RequestDecision(request, d.PresignApproval("asha", request), tamperedEnvelope))
	d.RequireStatus("403 approval_invalid", d.RequestDecision(request, d.SignStatement("asha", testserver.NewDecline(request, id, ""))))
	assert.Equal(t, id, d.SubmitPending(request))

	envelope := d.PresignApproval("asha", request)
	d.RequireStatus("403 approval_mismatch", d.RequestDecision(newClaim(t, "E-17", "E-99"), envelope))
	d.RequireStatus("200 approved", d.RequestDecision(request, envelope))
}

func TestP2ApprovalYieldsExactlyOnePermit(t *testing.T) {
	d := startDeployment(t)
	presignedRequest := newClaim(t)
	pendingRequest := newClaim(t, "C-1042", "C-2")
	envelope := d.PresignApproval("asha", presignedRequest)
	id := d.SubmitPending(pendingRequest)
	d.RequireStatus("200", d.SignAndSubmit("asha", newApproval(pendingRequest, id)))
	secondEnvelope := d.SignStatement("ravi", newApproval(pendingRequest, id))
	d.RequireStatus("200", d.SubmitStatement(wire.Submission{Envelope: secondEnvelope}))

	for _, redeemApproval := range []func(int) testserver.Response{
		func(int) testserver.Response { return d.RequestDecision(presignedRequest, envelope) },
		func(int) testserver.Response { return d.RequestDecision(pendingRequest) },
	} {
		responses := runConcurrently(50, redeemApproval)
		assert.Equal(t, map[string]int{"200 approved": 1, "409 approval_used": 49}, countResults(responses))
		d.Restart()
		originalDecision := d.RequireStatus("409 approval_used", redeemApproval(0)).Body.Get("original")
		for _, response := range responses {
			assert.True(t, originalDecision.Equal(response.Body) || originalDecision.Equal(response.Body.Get("original")), response.Body.String())
		}
	}
	d.RequireStatus("409 approval_used", d.RequestDecision(pendingRequest, secondEnvelope))
	d.RequireStatus("409 approval_used", d.RequestDecision(presignedRequest, wire.Envelope{Statement: envelope.Statement, SSHSig: "\n" + envelope.SSHSig + "junk"}))
	assert.True(t, d.RequireStatus("409 approval_used", d.RequestDecision(newClaim(t, "E-17", "E-99"), envelope)).Body.Get("original").IsZero())

	d.AdvanceClock(100 * time.Hour)
	assert.Equal(t, "approve", d.RequireStatus("409 approval_used", d.RequestDecision(presignedRequest, envelope)).Body.Get("original").Get("outcome").Text())
	d.RequireStatus("409 approval_used", d.RequestDecision(pendingRequest))
}

func TestP3ChangeRequiresTwoDistinctPeople(t *testing.T) {
	d := startDeployment(t)
	largeClaim := newClaim(t, "4800", "90000")
	proposal := d.ProposeDocument("asha", wire.KindPolicy, testserver.LoadPolicy(t, "expense-reimbursement", "25000", "99000", `"policyVersion": "1.0.0"`, `"policyVersion": "2.0.0"`))
	d.RequireStatus("200", proposal.Response)
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, d.NewPerson("ira", []wire.Role{wire.Approver}, "ira")))
	wrongSignerStepUp := proposal.NewStepUp()
	otherDigestStepUp := proposal.NewStepUp()
	futureDatedStepUp := proposal.NewStepUp()
	wrongSignerStepUp.Signer = "ravi"
	otherDigestStepUp.Digest = jsonvalue.ComputeDigest(nil)
	futureDatedStepUp.IssuedAt = d.Now().Add(time.Hour)

	d.RequireStatus("403 self_check", d.SignAndSubmit("asha", proposal.NewStepUp()))
	d.RequireStatus("403 self_check", d.SignAndSubmit("asha/spare", proposal.NewStepUp()))
	d.RequireStatus("403 not_entitled", d.SignAndSubmit("asha/spare", wrongSignerStepUp))
	d.RequireStatus("403 not_entitled", d.SignAndSubmit("ira", proposal.NewStepUp()))
	d.RequireStatus("403 statement_invalid", d.SignAndSubmit("ravi", otherDigestStepUp))
	d.RequireStatus("403 statement_invalid", d.SignAndSubmit("ravi", futureDatedStepUp))
	d.RequireStatus("403 not_entitled", d.ProposeRetirement("ira", wire.KindPerson, "ravi").Response)
	d.RequireStatus("409 change_refused", d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeKeyRevocation, RevokedKeyFingerprint: d.GetFingerprint("ravi")}))
	d.RequireStatus("403 statement_invalid", d.SubmitStatement(wire.Submission{
		Envelope: d.SignStatement("asha", approvals.NewChangeStatement(approvals.TypeProposal, proposal.Change)), Document: testserver.LoadPolicy(t, "expense-reimbursement", "25000", "1e9"),
	}))
	d.RequireStatus("403 rule_rejected", d.RequestDecision(largeClaim))

	d.ApproveProposal(proposal)
	d.SubmitPending(largeClaim)
}

// hookedStore runs a hook at the end of each write, before the commit.
type hookedStore struct {
	store.Store
	hook        atomic.Pointer[func() error]
	commitCount atomic.Int64
	// committedSize is the number of log entries that have been committed.
	committedSize atomic.Int64
}

func (s *hookedStore) wrapStore(config *service.Config) { s.Store, config.Store = config.Store, s }

func (s *hookedStore) setHook(hook func() error) { s.hook.Store(&hook) }

func (s *hookedStore) Update(ctx context.Context, write func(store.Writer) error) error {
	var ledgerLog *ledger.Log
	err := s.Store.Update(ctx, func(writer store.Writer) (err error) {
		if err := write(writer); err != nil {
			return err
		}
		if ledgerLog, err = ledger.OpenLog(writer); err == nil && s.hook.Load() != nil {
			err = (*s.hook.Load())()
		}
		return err
	})
	if err == nil {
		s.commitCount.Add(1)
		s.committedSize.Store(ledgerLog.Head.Size)
	}
	return err
}

func TestP4InvalidInputAndStoreErrorsFailClosed(t *testing.T) {
	testStore := new(hookedStore)
	d := startDeployment(t, testStore.wrapStore)
	for _, c := range []struct{ old, new, code, expectedMessage string }{
		{"4800", `"4800"`, "signal_type", "claimAmount must be a number"},
		{`"receiptAttached": true`, ``, "signal_missing", "receiptAttached"},
		{"true", "null", "signal_missing", "receiptAttached"},
		{"receiptAttached", "recieptAttached", "signal_missing", "receiptAttached"},
		{`"currency": "INR",`, ``, "signal_missing", "parameters.currency"},
		{"4800", `1, "Amount": 99999`, "ambiguous_key", "Amount"},
		{"true", `true, "claimAmount": 1`, "signal_mismatch", "claimAmount"},
		{"4800", "25000.0000000000000001", "rule_rejected", "above ₹25,000"},
		{"expense:reimburse", "expense:Reimburse", "no_policy", "expense:Reimburse"},
	} {
		request := newClaim(t, c.old, c.new)
		assert.Contains(t, d.RequireStatus("403 "+c.code, d.RequestDecision(request)).GetString("reason"), c.expectedMessage)
		d.RequireStatus("403 "+c.code, d.RequestDecision(request, d.PresignApproval("asha", request)))
	}

	request := newClaim(t)
	envelope := d.PresignApproval("asha", request)
	retirement := d.ProposeRetirement("asha", wire.KindAgent, testserver.Agent)
	testStore.setHook(func() error { return errors.New("injected disk failure") })
	assert.Equal(t, map[string]int{"503 unavailable": 10}, countResults(runConcurrently(10, func(int) testserver.Response { return d.RequestDecision(request, envelope) })))
	d.RequireStatus("503 unavailable", d.SignAndSubmit("ravi", retirement.NewStepUp()))
	assert.Contains(t, d.ReadLog(), "injected disk failure")
	testStore.hook.Store(nil)
	d.RequireStatus("200 approved", d.RequestDecision(request, envelope))
}

func TestP5NoResponseIsSentBeforeItsEntryIsDurable(t *testing.T) {
	testStore := new(hookedStore)
	d := startDeployment(t, testStore.wrapStore)
	requests := make([]*wire.Request, 64)
	for i := range requests {
		requests[i] = newClaim(t, "C-1042", fmt.Sprint("C-", i), "INR", []string{"INR", "INR", "USD"}[i%3])
		if i%3 == 0 {
			requests[i].Approvals = []wire.Envelope{d.PresignApproval("asha", requests[i])}
		}
	}
	testStore.setHook(func() error { time.Sleep(100 * time.Millisecond); return nil })
	initialCommitCount := testStore.commitCount.Load()
	responses := runConcurrently(len(requests), func(i int) testserver.Response {
		response := d.RequestDecision(requests[i], requests[i].Approvals...)
		assert.Less(t, response.GetEntryIndex(), testStore.committedSize.Load())
		return response
	})
	assert.Equal(t, map[string]int{"200 approved": 22, "428 approval_required": 21, "403 rule_rejected": 21}, countResults(responses))
	assert.Less(t, testStore.commitCount.Load()-initialCommitCount, int64(len(requests)/2), "commits were not grouped")
}

func TestDaemonLogContainsNoSecretsOrParameters(t *testing.T) {
	d := startDeployment(t)
	request := newClaim(t, "Taxi", "private memo")
	loginHeader := d.NewLoginHeader("asha")
	d.RequireStatus("200 approved", d.RequestDecision(request, d.PresignApproval("asha", request)))
	d.RequireStatus("401 unauthenticated", d.SendRequest("POST /v1/decisions", "Bearer "+d.Token+"x", testserver.ExpenseRequestJSON))
	d.RequireStatus("200", d.SendRequest("GET /v1/status", loginHeader, ""))
	d.Stop()
	assert.Contains(t, d.ReadLog(), `"msg":"governance"`)
	for _, secret := range []string{d.Token, strings.Fields(loginHeader)[1], "private memo", "PRIVATE"} {
		assert.NotContains(t, d.ReadLog(), secret)
	}
}
