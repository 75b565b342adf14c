package server_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/testutil/pgtest"
	"github.com/parmana/parmana/internal/testutil/testserver"
)

func TestNoPermitIsReturnedUntilAStandbyConfirmsIt(t *testing.T) {
	t.Parallel()
	cluster := pgtest.StartForTest(t)
	d := testserver.StartWithStorage(t, testserver.NewStorage(t, cluster.DSN+"&client_min_messages=error"))
	approval := d.PresignApproval("asha", newClaim(t))
	executeSQL := func(statement string) { require.NoError(t, pgtest.ExecSQL(t.Context(), cluster.DSN, statement)) }
	executeSQL("ALTER SYSTEM SET synchronous_standby_names = absent")
	require.NoError(t, cluster.Crash(t.Context()))
	require.NoError(t, cluster.Resume(t.Context()))
	require.Eventually(t, func() bool { return d.SendRequest("GET /.well-known/jwks.json", "", "").FormatStatus() == "200" }, 10*time.Second, 20*time.Millisecond)

	// The repeated request must not reveal the unconfirmed permit in the field "original".
	for range 2 {
		responses := make(chan testserver.Response, 1)
		go func() { responses <- d.RequestDecision(newClaim(t), approval) }()
		for len(responses) == 0 {
			executeSQL(`SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)
			time.Sleep(20 * time.Millisecond)
		}
		assert.Equal(t, "503 unavailable", (<-responses).FormatStatus())
	}

	executeSQL("ALTER SYSTEM RESET synchronous_standby_names")
	executeSQL("SELECT pg_reload_conf()")
	assert.NotEmpty(t, d.RequireStatus("409 approval_used", d.RequestDecision(newClaim(t), approval)).Body.ResolvePointer("/original").Members())
}
