package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// writerSettingsSQL overrides, for one transaction, the defaults of the server, the database, the role and the DSN.
// With a higher client_min_messages, the server would not send the warning that recordReplicationWarning detects.
// The idle timeout ends a stalled session that evictStalledWriterSQL cannot terminate because it uses another role.
const writerSettingsSQL = `SELECT set_config('synchronous_commit', 'on', true), set_config('client_min_messages', 'warning', true),
	set_config('lock_timeout', '1s', true), set_config('idle_in_transaction_session_timeout', '8s', true)`

// evictStalledWriterSQL terminates a lock owner that has been blocked on its client for 3 seconds, even in the middle
// of a message, where no server timeout applies. It does not terminate one that is blocked on the disk or a standby.
const evictStalledWriterSQL = `ROLLBACK;
	SELECT pg_terminate_backend(pid) FROM pg_locks l JOIN pg_stat_activity a USING (pid)
	WHERE l.relation = 'parmana_version'::regclass AND l.mode = 'ExclusiveLock' AND l.granted
	AND a.datname = current_database() AND a.usename = session_user
	AND a.wait_event_type = 'Client' AND a.state_change < clock_timestamp() - interval '3s'`

// acquireWriterLock begins a transaction on conn, acquires the exclusive writer lock, and returns the schema version.
// It runs reads under that lock, in the same round trip.
func acquireWriterLock(ctx context.Context, conn *pgx.Conn, reads ...*pgx.QueuedQuery) (version int, err error) {
	ctx, cancel := context.WithTimeout(ctx, roundTripTimeout)
	defer cancel()
	var rowCount int
	var isFsyncOn bool
	for {
		var batch pgx.Batch
		batch.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
		batch.Queue(writerSettingsSQL)
		// With a table lock, waiters queue in order and each schema has a separate lock.
		batch.Queue("LOCK TABLE parmana_version IN EXCLUSIVE MODE")
		batch.Queue("SELECT count(*), coalesce(max(version), 0), current_setting('fsync')::boolean FROM parmana_version").QueryRow(func(row pgx.Row) error {
			return row.Scan(&rowCount, &version, &isFsyncOn)
		})
		// A query cannot be sent twice, because pgx deallocates its statement when a batch fails.
		for _, read := range reads {
			batch.Queue(read.SQL, read.Arguments...).Fn = read.Fn
		}
		if err = conn.SendBatch(ctx, &batch).Close(); !hasCode(err, codeLockNotAvailable) {
			break
		}
		if _, err := conn.PgConn().Exec(ctx, evictStalledWriterSQL).ReadAll(); err != nil {
			return 0, err
		}
	}
	switch {
	case err != nil:
		return 0, err
	case rowCount != 1:
		return 0, errors.New("the table parmana_version is corrupt; it must have exactly one row")
	case !isFsyncOn:
		return 0, errNoFsync
	}
	return version, nil
}

const warningKey = "warning"

// recordReplicationWarning saves notice for confirmReplication. If the wait for a standby is canceled, COMMIT
// succeeds, and only a warning indicates that a failover may lose the transaction.
func recordReplicationWarning(conn *pgconn.PgConn, notice *pgconn.Notice) {
	if data := conn.CustomData(); data != nil && notice.SeverityUnlocalized == "WARNING" && notice.Routine == "SyncRepWaitForLSN" {
		data[warningKey] = notice.Message
	}
}

// confirmReplication calls commit, which commits on conn, and returns an error if the server stopped waiting
// for a synchronous standby.
func confirmReplication(conn *pgx.Conn, commit func() error) error {
	customData := conn.PgConn().CustomData()
	delete(customData, warningKey)
	if err := commit(); err != nil {
		return err
	}
	if warning, hasWarning := customData[warningKey]; hasWarning {
		return fmt.Errorf("the commit may not have reached a standby: %s", warning)
	}
	return nil
}
