package postgres

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"iter"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/parmana/parmana/store"
)

//go:embed migrations/*.sql
var embeddedMigrations embed.FS

// migrations are applied in lexical order. The schema version is the number of applied migrations.
var migrations fs.FS = embeddedMigrations

// Create returns ErrExists if the schema has Parmana's tables, and Open returns ErrEmpty if it does not.
var (
	ErrExists = errors.New("the database already contains a deployment, which is never overwritten; serve that deployment, or choose another database or schema")
	ErrEmpty  = errors.New("the database contains no deployment; check --postgres, or create a deployment with parmanad init")
)

// Create creates the tables in the database at dsn and inserts rows, in one transaction. It returns ErrExists if the tables exist.
func Create(ctx context.Context, dsn string, rows iter.Seq2[store.Write, error]) error {
	s, err := connectStore(ctx, dsn)
	if err != nil {
		return err
	}
	defer s.Close()
	pullNextRow, stop := iter.Pull2(rows)
	defer stop()
	createTables := func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, writerSettingsSQL+`; CREATE TABLE parmana_version (version integer NOT NULL); INSERT INTO parmana_version VALUES (0)`)
		if hasCode(err, codeDuplicateTable) {
			return ErrExists
		}
		if err != nil {
			return fmt.Errorf("creating tables, which requires the CREATE privilege on the schema: %w", err)
		}
		if err := s.applyMigrations(ctx, tx.Conn(), 0); err != nil {
			return err
		}
		_, err = tx.CopyFrom(ctx, pgx.Identifier{"parmana_rows"}, []string{"key", "value"}, pgx.CopyFromFunc(func() ([]any, error) {
			write, err, hasMore := pullNextRow()
			if err != nil || !hasMore {
				return nil, err
			}
			return []any{[]byte(encodeKey(write.Table, write.Key)), write.Value}, nil
		}))
		return err
	}
	return s.writerPool.AcquireFunc(ctx, func(pooledConn *pgxpool.Conn) error {
		return confirmReplication(pooledConn.Conn(), func() error { return pgx.BeginFunc(ctx, pooledConn, createTables) })
	})
}

// upgradeSchema applies the pending migrations under the writer lock.
func (s *Store) upgradeSchema(ctx context.Context) error {
	return s.writerPool.AcquireFunc(ctx, func(pooledConn *pgxpool.Conn) error {
		version, err := acquireWriterLock(ctx, pooledConn.Conn())
		switch {
		case hasCode(err, codeUndefinedTable):
			return ErrEmpty
		case err != nil:
			return err
		case version > len(s.migrations):
			return s.newVersionMismatchError(version)
		}
		if err := s.applyMigrations(ctx, pooledConn.Conn(), version); err != nil {
			return err
		}
		_, err = pooledConn.Exec(ctx, "COMMIT")
		return err
	})
}

func (s *Store) applyMigrations(ctx context.Context, conn *pgx.Conn, currentVersion int) error {
	for i, name := range s.migrations[currentVersion:] {
		script, err := fs.ReadFile(migrations, name)
		if err == nil {
			_, err = conn.Exec(ctx, fmt.Sprintf("%s;\nUPDATE parmana_version SET version = %d", script, currentVersion+i+1))
		}
		if err != nil {
			return fmt.Errorf("applying %s: %w", name, err)
		}
	}
	return nil
}

func (s *Store) newVersionMismatchError(version int) error {
	return fmt.Errorf("the database has schema version %d, but this program supports version %d; upgrade Parmana", version, len(s.migrations))
}

// SQLSTATE codes.
const (
	codeDuplicateTable      = "42P07"
	codeUndefinedTable      = "42P01"
	codeReadOnlyTransaction = "25006"
	codeLockNotAvailable    = "55P03"
)

func hasCode(err error, code string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == code
}
