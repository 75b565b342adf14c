// Package postgres implements store.Store in a PostgreSQL database, which several daemons can share.
//
// The database provides ordered key-value rows and one lock, and contains no application logic. A writer acquires the
// lock, reads the state that it depends on, and sends all of its writes with the commit. A reader uses a snapshot, and
// acquires no lock.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/parmana/parmana/store"
)

const (
	connectTimeout = 3 * time.Second
	// roundTripTimeout bounds each round trip, so that an unreachable server causes an error.
	roundTripTimeout = 10 * time.Second
)

// Store implements store.Store.
type Store struct {
	// The writer has a dedicated connection, so that readers that exhaust their pool cannot delay a revocation.
	readerPool, writerPool *pgxpool.Pool
	migrations             []string
}

// Open connects to the database at dsn, which Create must have initialized, and applies any pending migrations.
func Open(ctx context.Context, dsn string) (*Store, error) {
	s, err := connectStore(ctx, dsn)
	if err != nil {
		return nil, err
	}
	if err := s.upgradeSchema(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func connectStore(ctx context.Context, dsn string) (s *Store, err error) {
	config, err := pgxpool.ParseConfig(dsn)
	// An @ in the host or database name means that part of the password was parsed as that name, which errors quote.
	if err != nil || strings.Contains(config.ConnConfig.Host+config.ConnConfig.Database, "@") {
		// err is not wrapped, because it quotes dsn and cannot always redact the password.
		return nil, errors.New("--postgres is not a valid DSN; write it as postgres://USER:PASSWORD@HOST/DATABASE?sslmode=verify-full, with any @ : / # % in the password percent-encoded, and check that the files which it names exist")
	}
	config.AfterConnect = prepareConnection
	config.PingTimeout = time.Second
	conn := config.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, connectTimeout)
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "parmanad")
	// A standby may lag behind a revocation. If dsn lists several hosts, this also selects the primary after a failover.
	conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	conn.OnNotice = recordReplicationWarning
	s = new(Store)
	if s.migrations, err = fs.Glob(migrations, "migrations/*.sql"); err != nil {
		return nil, err
	}
	writerConfig := config.Copy()
	writerConfig.MaxConns = 1
	writerConfig.MinConns = 0
	writerConfig.MinIdleConns = 0
	if s.writerPool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), writerConfig); err != nil {
		return nil, err
	}
	if s.readerPool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config); err != nil {
		s.writerPool.Close()
		return nil, err
	}
	if err := s.writerPool.Ping(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("connecting to PostgreSQL failed: %s", strings.Join(strings.Fields(err.Error()), " ")), s.Close())
	}
	return s, nil
}

var errNoFsync = errors.New("the server has fsync off, so a crash could make consumed approvals reusable; set fsync = on")

// prepareConnection checks that the server has fsync on, and sets the planner options of conn.
func prepareConnection(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var isFsyncOn bool
	if err := conn.QueryRow(ctx, `SELECT current_setting('fsync')::boolean`).Scan(&isFsyncOn); err != nil {
		return err
	}
	if !isFsyncOn {
		return errNoFsync
	}
	// Every read uses the primary key. These settings prevent caching a sequential scan plan while the table is small.
	_, err := conn.Exec(ctx, `SET enable_seqscan = off; SET enable_bitmapscan = off; SET plan_cache_mode = force_generic_plan; SET jit = off`)
	return err
}

// View implements store.Store.
func (s *Store) View(ctx context.Context, readFunc func(store.Reader) error) error {
	return runTransaction(ctx, s.readerPool, func(t *transaction) error {
		// BEGIN is sent in the same round trip as the first read.
		t.batch.Queue("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
		return readFunc(t)
	})
}

// Update implements store.Store. It acquires the writer lock in the round trip of the first read.
func (s *Store) Update(ctx context.Context, writeFunc func(store.Writer) error) error {
	return runTransaction(ctx, s.writerPool, func(t *transaction) error {
		t.acquireLock = func(reads []*pgx.QueuedQuery) error {
			version, err := acquireWriterLock(ctx, t.conn, reads...)
			if err == nil && version != len(s.migrations) {
				return s.newVersionMismatchError(version)
			}
			return err
		}
		if err := writeFunc(t); err != nil {
			return err
		}
		return t.commit()
	})
}

// runTransaction calls run with a connection from pool, and rolls back the transaction unless run committed it.
func runTransaction(ctx context.Context, pool *pgxpool.Pool, run func(*transaction) error) (err error) {
	acquireCtx, cancel := context.WithTimeout(ctx, roundTripTimeout)
	pooledConn, err := pool.Acquire(acquireCtx)
	cancel()
	if err != nil {
		return err
	}
	defer func() {
		if pooledConn.Conn().PgConn().TxStatus() != 'I' {
			rollbackCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			_, _ = pooledConn.Exec(rollbackCtx, "ROLLBACK") // If ROLLBACK fails, the pool discards the connection.
		}
		// The pool's other connections go to the same server, and a session that started read-only remains read-only.
		if pooledConn.Conn().IsClosed() && ctx.Err() == nil || hasCode(err, codeReadOnlyTransaction) {
			pool.Reset()
		}
		pooledConn.Release()
	}()
	return run(&transaction{ctx: ctx, conn: pooledConn.Conn(), pages: map[keySpan]page{}, writes: map[string]map[string][]byte{}})
}

// GetFreeBytes implements store.Store. PostgreSQL does not report free disk space to clients.
func (s *Store) GetFreeBytes() (uint64, error) { return math.MaxUint64, nil }

// Close implements store.Store.
func (s *Store) Close() error {
	s.readerPool.Close()
	s.writerPool.Close()
	return nil
}
