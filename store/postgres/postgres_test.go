package postgres

import (
	"context"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/testutil/pgtest"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/storetest"
)

var table = store.Table{Name: "test"}

func yieldNoRows(func(store.Write, error) bool) {}

func createDatabase(t *testing.T, c *pgtest.Cluster) string {
	dsn, err := pgtest.NewSchema(t.Context(), c.DSN)
	require.NoError(t, err)
	require.NoError(t, Create(t.Context(), dsn, yieldNoRows))
	return dsn
}

func openStore(t *testing.T, dsn string) *Store {
	s, err := Open(t.Context(), dsn)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func putValue(ctx context.Context, s *Store, value string) error {
	return s.Update(ctx, func(w store.Writer) error { return w.Put(table, []byte("a"), []byte(value)) })
}

func getValue(t *testing.T, s *Store) (value string) {
	require.NoError(t, s.View(t.Context(), func(r store.Reader) error {
		storedValue, err := r.Get(table, []byte("a"))
		value = string(storedValue)
		return err
	}))
	return value
}

func TestConformance(t *testing.T) {
	t.Parallel()
	c := pgtest.StartForTest(t)
	storetest.RunConformanceTests(t, func(t *testing.T) storetest.Backend {
		dsn := createDatabase(t, c)
		return storetest.Backend{IsShared: true, OpenStore: func() (store.Store, error) { return Open(t.Context(), dsn) }}
	})
}

func TestSchemaVersions(t *testing.T) {
	c := pgtest.StartForTest(t)
	_, err := Open(t.Context(), c.DSN)
	require.ErrorIs(t, err, ErrEmpty)
	yieldError := func(yield func(store.Write, error) bool) { yield(store.Write{}, fs.ErrClosed) }
	require.Error(t, Create(t.Context(), c.DSN, yieldError))
	require.NoError(t, Create(t.Context(), c.DSN, yieldNoRows), "the failed Create must leave no tables")
	require.ErrorIs(t, Create(t.Context(), c.DSN, yieldNoRows), ErrExists)
	olderStore := openStore(t, c.DSN)
	require.NoError(t, putValue(t.Context(), olderStore, "1"))

	newerMigrations := fstest.MapFS{"migrations/999-later.sql": {Data: []byte(`UPDATE parmana_rows SET value = value || '+'::bytea`)}}
	for _, name := range olderStore.migrations {
		newerMigrations[name] = &fstest.MapFile{Data: []byte("invalid SQL: an applied migration must not run again")}
	}
	migrations = newerMigrations
	t.Cleanup(func() { migrations = embeddedMigrations })
	openStore(t, c.DSN)
	require.Equal(t, "1+", getValue(t, openStore(t, c.DSN)))

	migrations = embeddedMigrations
	require.ErrorContains(t, putValue(t.Context(), olderStore, "2"), "upgrade Parmana")
	_, err = Open(t.Context(), c.DSN)
	require.ErrorContains(t, err, "upgrade Parmana")
}

func TestCommitsAreDurableWithSynchronousCommitOff(t *testing.T) {
	t.Parallel()
	c := pgtest.StartForTest(t)
	dsn := createDatabase(t, c)
	require.NoError(t, c.Crash(t.Context()))
	require.NoError(t, c.Resume(t.Context(), "synchronous_commit=off", "wal_writer_delay=10s"))
	s := openStore(t, dsn+"&synchronous_commit=off")
	for i := range 5 {
		require.NoError(t, putValue(t.Context(), s, fmt.Sprint(i)))
	}
	require.NoError(t, c.Crash(t.Context()))
	require.Error(t, putValue(t.Context(), s, "lost"))
	require.NoError(t, c.Resume(t.Context()))
	require.Equal(t, "4", getValue(t, s))

	require.NoError(t, c.Crash(t.Context()))
	require.NoError(t, c.Resume(t.Context(), "fsync=off"))
	_, err := Open(t.Context(), dsn)
	require.ErrorContains(t, err, "fsync off")
}

func TestStalledWriterIsEvicted(t *testing.T) {
	t.Parallel()
	c := pgtest.StartForTest(t)
	t.Run("between statements", func(t *testing.T) {
		t.Parallel()
		dsn := createDatabase(t, c)
		stalledStore := openStore(t, dsn)
		otherStore := openStore(t, dsn)
		require.Error(t, stalledStore.Update(t.Context(), func(w store.Writer) error {
			_, err := w.Get(table, []byte("a"))
			require.NoError(t, err)
			require.NoError(t, putValue(t.Context(), otherStore, "other"))
			return w.Put(table, []byte("a"), []byte("stalled"))
		}))
		require.Equal(t, "other", getValue(t, stalledStore))
		require.NoError(t, putValue(t.Context(), stalledStore, "recovered"))
	})
	t.Run("with an unread response", func(t *testing.T) {
		t.Parallel()
		dsn := createDatabase(t, c)
		otherStore := openStore(t, dsn)
		conn, err := pgx.Connect(t.Context(), dsn)
		require.NoError(t, err)
		defer conn.PgConn().Conn().Close()
		_, err = acquireWriterLock(t.Context(), conn)
		require.NoError(t, err)
		conn.PgConn().Exec(context.Background(), `SELECT repeat('x', 1000000) FROM generate_series(1, 1000)`)
		require.NoError(t, putValue(t.Context(), otherStore, "other"))
	})
}

func TestErrorsOmitPassword(t *testing.T) {
	t.Parallel()
	c := pgtest.StartForTest(t)
	for _, dsn := range []string{
		"postgres://parmana:hunter2@127.0.0.1:%d/postgres", "postgres://parmana:hun@ter2@127.0.0.1:%d/postgres", "postgres://parmana:hun%%ter2@127.0.0.1:%d/postgres", "host=127.0.0.1 port=%d password='hunter2",
	} {
		_, err := Open(t.Context(), fmt.Sprintf(dsn, c.Port))
		require.Error(t, err)
		require.NotContains(t, err.Error(), "ter2")
	}
}

func TestUpdateDetectsServerSettingChanges(t *testing.T) {
	t.Parallel()
	c := pgtest.StartForTest(t)
	s := openStore(t, createDatabase(t, c))
	waitForWriteResult := func(expectedText string) {
		t.Helper()
		require.Eventually(t, func() bool { return strings.Contains(fmt.Sprint(putValue(t.Context(), s, "1")), expectedText) }, 10*time.Second, 10*time.Millisecond, expectedText)
	}
	execStatements := func(statements ...string) {
		for _, statement := range statements {
			require.NoError(t, pgtest.ExecSQL(t.Context(), c.DSN+"&default_transaction_read_only=off", statement))
		}
	}
	execStatements("ALTER DATABASE postgres SET default_transaction_read_only = on", "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'parmanad'")
	waitForWriteResult("read-only")
	execStatements("ALTER DATABASE postgres RESET ALL")
	waitForWriteResult("<nil>")
	execStatements("ALTER SYSTEM SET fsync = off", "SELECT pg_reload_conf()")
	waitForWriteResult("fsync off")
}

func TestReadingWriterRetriesAfterLockTimeout(t *testing.T) {
	t.Parallel()
	dsn := createDatabase(t, pgtest.StartForTest(t))
	lockOwner := openStore(t, dsn)
	waiter := openStore(t, dsn)
	readRow := func(w store.Writer) error { _, err := w.Get(table, []byte("a")); return err }
	require.NoError(t, waiter.Update(t.Context(), readRow))
	waiterErrors := make(chan error, 1)
	require.NoError(t, lockOwner.Update(t.Context(), func(w store.Writer) error {
		err := readRow(w)
		go func() { waiterErrors <- waiter.Update(t.Context(), readRow) }()
		time.Sleep(1500 * time.Millisecond)
		return err
	}))
	require.NoError(t, <-waiterErrors)
}
