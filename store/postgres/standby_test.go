package postgres

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/testutil/pgtest"
)

// cancelStandbyWaits calls write, cancels each wait for a standby until write returns, and returns the error of write.
func cancelStandbyWaits(t *testing.T, dsn string, write func() error) error {
	result := make(chan error, 1)
	go func() { result <- write() }()
	for {
		select {
		case err := <-result:
			return err
		case <-time.After(20 * time.Millisecond):
			require.NoError(t, pgtest.ExecSQL(t.Context(), dsn, `SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`))
		}
	}
}

func TestUnreplicatedCommitReturnsError(t *testing.T) {
	t.Parallel()
	c := pgtest.StartForTest(t)
	dsn := createDatabase(t, c)
	require.NoError(t, c.Crash(t.Context()))
	require.NoError(t, c.Resume(t.Context(), "synchronous_standby_names=absent"))
	adminDSN := c.DSN + "&synchronous_commit=local"

	// Each scope suppresses the warning that is the only indication of a canceled wait.
	for _, testCase := range []struct {
		scope, dsnSuffix string
		statements       []string
	}{
		{scope: "default"},
		{scope: "DSN", dsnSuffix: "&client_min_messages=error"},
		{scope: "DSN options", dsnSuffix: "&options=-cclient_min_messages%3Derror"},
		{scope: "role", statements: []string{"ALTER ROLE parmana SET client_min_messages = error"}},
		{scope: "database", statements: []string{"ALTER ROLE parmana RESET ALL", "ALTER DATABASE postgres SET client_min_messages = error"}},
		{scope: "server", statements: []string{"ALTER DATABASE postgres RESET ALL", "ALTER SYSTEM SET client_min_messages = error", "SELECT pg_reload_conf()"}},
	} {
		t.Run(testCase.scope, func(t *testing.T) {
			for _, statement := range testCase.statements {
				require.NoError(t, pgtest.ExecSQL(t.Context(), adminDSN, statement))
			}
			s := openStore(t, dsn+testCase.dsnSuffix)
			err := cancelStandbyWaits(t, adminDSN, func() error { return putValue(t.Context(), s, testCase.scope) })
			require.ErrorContains(t, err, "may not have reached a standby")
			require.Equal(t, testCase.scope, getValue(t, s), "the commit is visible on the primary")
		})
	}

	t.Run("Create", func(t *testing.T) {
		require.NoError(t, pgtest.ExecSQL(t.Context(), adminDSN, "CREATE SCHEMA empty"))
		err := cancelStandbyWaits(t, adminDSN, func() error { return Create(t.Context(), c.DSN+"&search_path=empty", yieldNoRows) })
		require.ErrorContains(t, err, "may not have reached a standby")
	})
}
