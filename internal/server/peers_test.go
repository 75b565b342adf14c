package server_test

import (
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/server"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/testutil/pgtest"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

func startOnPostgres(t *testing.T) (*pgtest.Cluster, *testserver.Deployment) {
	t.Helper()
	t.Parallel()
	cluster := pgtest.StartForTest(t)
	return cluster, testserver.StartWithStorage(t, testserver.NewStorage(t, cluster.DSN))
}

func TestCommitOnOneDaemonAppliesToTheNextDecisionOnAnother(t *testing.T) {
	_, a := startOnPostgres(t)
	b := a.StartPeer()
	envelope := a.PresignApproval("asha", newClaim(t))
	responses := runConcurrently(50, func(i int) testserver.Response {
		return []*testserver.Deployment{a, b}[i%2].RequestDecision(newClaim(t), envelope)
	})
	assert.Equal(t, map[string]int{"200 approved": 1, "409 approval_used": 49}, countResults(responses))

	spareKeyApproval := a.PresignApproval("asha/spare", newClaim(t))
	a.RequireStatus("200", a.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeKeyRevocation, RevokedKeyFingerprint: a.GetFingerprint("asha/spare")}))
	b.RequireStatus("403 approval_invalid", b.RequestDecision(newClaim(t), spareKeyApproval))

	receiptDirectory := t.TempDir()
	a.ProposeAndApprove(wire.KindSource, a.StartReceiptService(receiptDirectory))
	a.ProposeAndApprove(wire.KindPolicy, testserver.LoadPolicy(t, "travel-reimbursement"))
	b.RequireStatus("403 rule_rejected", b.RequestDecision(b.NewTravelRequest())) // a rule's denial proves that b queried the source

	b.RequireStatus("200", b.SignAndSubmit("ravi", approvals.Statement{Type: approvals.TypeFreeze, Reason: "An incident."}))
	a.RequireStatus("403 frozen", a.RequestDecision(newClaim(t), a.PresignApproval("asha", newClaim(t))))
}

func TestLongPollOnOneDaemonIsNotifiedOfACommitOnAnother(t *testing.T) {
	_, a := startOnPostgres(t)
	b := a.StartPeer()
	id := a.SubmitPending(newClaim(t))
	status := make(chan string)
	go func() {
		status <- a.SendRequest("GET /v1/pending/"+id.String()+"?wait=50s", "Bearer "+a.Token, "").GetString("status")
	}()
	time.Sleep(300 * time.Millisecond)
	b.RequireStatus("200", b.SignAndSubmit("asha", newApproval(newClaim(t), id)))
	select {
	case actual := <-status:
		assert.Equal(t, "signed", actual)
	case <-time.After(20 * time.Second):
		t.Fatal("the long poll did not return within 20s")
	}
}

func waitUntilReady(t *testing.T, d *testserver.Deployment) {
	t.Helper()
	require.Eventually(t, func() bool { return d.SendRequest("GET /readyz", "", "").StatusCode == http.StatusOK }, 30*time.Second, 20*time.Millisecond)
}

func TestDecisionsFailClosedWhileTheDatabaseIsUnavailable(t *testing.T) {
	cluster, d := startOnPostgres(t)
	envelope := d.PresignApproval("asha", newClaim(t))
	require.NoError(t, cluster.Crash(t.Context()))
	assert.NotEmpty(t, d.RequireStatus("503 unavailable", d.RequestDecision(newClaim(t), envelope)).Header.Get("Retry-After"))
	d.RequireStatus("503 unavailable", d.RequestDecision(newClaim(t, "4800", "99999")))
	d.RequireStatus("503 unavailable", d.SendRequest("GET /readyz", "", ""))
	d.RequireStatus("200", d.SendRequest("GET /healthz", "", ""))
	d.RequireStatus("200", d.SendRequest("GET /.well-known/jwks.json", "", ""))
	require.NoError(t, cluster.Resume(t.Context()))
	waitUntilReady(t, d)
	d.RequireStatus("200 approved", d.RequestDecision(newClaim(t), envelope))
}

func TestIndeterminateCommitReturnsUnavailable(t *testing.T) {
	var failAfterCommit atomic.Bool
	d := startDeployment(t, func(config *service.Config) {
		config.Store = testserver.FaultInjectingStore{Store: config.Store, ShouldFailAfterCommit: &failAfterCommit}
	})
	envelope := d.PresignApproval("asha", newClaim(t))
	failAfterCommit.Store(true)
	d.RequireStatus("503 unavailable", d.RequestDecision(newClaim(t, "4800", "99999")))
	failAfterCommit.Store(true)
	d.RequireStatus("503 unavailable", d.RequestDecision(newClaim(t), envelope))
	assert.Equal(t, "approve", d.RequireStatus("409 approval_used", d.RequestDecision(newClaim(t), envelope)).Body.ResolvePointer("/original/outcome").Text())
}

func TestDatabaseRollbackFreezesTheDeployment(t *testing.T) {
	_, d := startOnPostgres(t)
	envelope := d.PresignApproval("asha", newClaim(t))
	d.Stop()
	require.NoError(t, pgtest.ExecSQL(t.Context(), d.PostgresDSN, `CREATE TABLE lagging AS TABLE parmana_rows`))
	config := server.Config{StorageConfig: d.StorageConfig, ListenAddress: d.URL[len("http://"):], Service: service.NewDefaultConfig(slog.New(slog.DiscardHandler))}
	err := server.Serve(t.Context(), config, func(string) {
		d.RequireStatus("200 approved", d.RequestDecision(newClaim(t), envelope))
		require.NoError(t, pgtest.ExecSQL(t.Context(), d.PostgresDSN, `LOCK parmana_version; DELETE FROM parmana_rows; INSERT INTO parmana_rows TABLE lagging`))
		d.RequireStatus("503 unavailable", d.RequestDecision(newClaim(t), envelope))
	})
	require.ErrorContains(t, err, "has lost entry 7")
	d.StartServer()
	d.RequireStatus("403 frozen", d.RequestDecision(newClaim(t), envelope))
}

func TestNoReceiptIsReturnedUntilAStandbyConfirmsTheCommit(t *testing.T) {
	cluster, d := startOnPostgres(t)
	freeze := wire.Submission{Envelope: d.SignStatement("ravi", approvals.Statement{Type: approvals.TypeFreeze})}
	setStandbyNames := func(names string) {
		require.NoError(t, pgtest.ExecSQL(t.Context(), cluster.DSN, "ALTER SYSTEM SET synchronous_standby_names = '"+names+"'"))
		require.NoError(t, pgtest.ExecSQL(t.Context(), cluster.DSN, "SELECT pg_reload_conf()"))
	}
	setStandbyNames("absent")
	// A daemon cancels its commit in the same way after a timeout.
	cancelCommit := func() bool {
		return pgtest.ExecSQL(t.Context(), cluster.DSN, `SELECT 1 / count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`) == nil
	}
	require.Eventually(t, cancelCommit, 20*time.Second, 20*time.Millisecond)
	for range 2 {
		response := make(chan testserver.Response, 1)
		go func() { response <- d.SubmitStatement(freeze) }()
		require.Eventually(t, func() bool { cancelCommit(); return len(response) > 0 }, 20*time.Second, 20*time.Millisecond)
		d.RequireStatus("503 unavailable", <-response)
	}
	setStandbyNames("")
	d.RequireStatus("200", d.SubmitStatement(freeze))
}
