package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/local"
	"github.com/parmana/parmana/store/postgres"
	"github.com/parmana/parmana/wire"
)

// A store with a migration marker cannot be served. A migration has three steps, ordered so that the source and
// the target can never both be served:
//
//  1. Populate the database, with a marker that contains the migration ID.
//  2. Write the same marker to the source file, permanently.
//  3. Delete the database's marker.
var (
	migrationTable = store.Table{Name: "move"}
	migrationIDKey = []byte("id")

	errMigrationIncomplete = errors.New("a migration into this database did not finish; run parmanad migrate again")
)

func (c StorageConfig) newMigratedError() error {
	return fmt.Errorf("the ledger in %s has moved to PostgreSQL, and serving it from this directory would allow reuse of consumed approvals; pass --postgres", c.DataDir)
}

// readMigrationMarker returns the migration ID in s, or "" if s has no marker.
func readMigrationMarker(ctx context.Context, s store.Store) (id string, err error) {
	err = s.View(ctx, func(reader store.Reader) error {
		markerBytes, err := reader.Get(migrationTable, migrationIDKey)
		id = string(markerBytes)
		return err
	})
	return id, err
}

// writeMigrationMarker sets the migration ID in s. A nil id deletes the marker.
func writeMigrationMarker(ctx context.Context, s store.Store, id []byte) error {
	return s.Update(ctx, func(writer store.Writer) error {
		return store.ApplyWrites(writer, []store.Write{{Table: migrationTable, Key: migrationIDKey, Value: id}})
	})
}

// MigrateLedger moves a stopped deployment's ledger from storage.DataDir to the database at storage.PostgresDSN.
// Calling it again resumes an interrupted migration.
func MigrateLedger(ctx context.Context, storage StorageConfig, options audit.Options) error {
	if storage.isMigrated() && !fileExists(storage.getStorePath()) {
		return fmt.Errorf("the ledger in %s is already migrated; serve it with --postgres", storage.DataDir)
	}
	source, err := storage.openDiskStore()
	if err != nil {
		return err
	}
	defer source.Close()
	id, err := readMigrationMarker(ctx, source)
	if err != nil {
		return err
	}
	if id == "" {
		id = wire.NewID().String()
		if err := storage.populateDatabase(ctx, source, []byte(id), options); err != nil {
			return err
		}
		if err := writeMigrationMarker(ctx, source, []byte(id)); err != nil {
			return err
		}
	}
	target, err := postgres.Open(ctx, storage.PostgresDSN)
	if errors.Is(err, postgres.ErrEmpty) {
		return errOtherDatabase
	} else if err != nil {
		return err
	}
	defer target.Close()
	if err := finishMigration(ctx, source, target, id); err != nil {
		return err
	}
	if err := source.Close(); err != nil {
		return err
	}
	return files.Rename(storage.getStorePath(), storage.getStorePath()+MigratedSuffix)
}

func finishMigration(ctx context.Context, source, target store.Store, id string) error {
	var deploymentIDs [2]jsonvalue.Digest
	for i, s := range []store.Store{source, target} {
		err := s.View(ctx, func(reader store.Reader) (err error) {
			deploymentIDs[i], _, err = (&ledger.Log{Reader: reader}).ReadGenesis()
			return err
		})
		if err != nil {
			return err
		}
	}
	switch targetMarker, err := readMigrationMarker(ctx, target); {
	case err != nil:
		return err
	case targetMarker == id:
		return writeMigrationMarker(ctx, target, nil)
	case targetMarker != "" || deploymentIDs[0] != deploymentIDs[1]:
		return errOtherDatabase
	}
	return nil
}

var errOtherDatabase = errors.New("the ledger was already migrated to another database; pass that database as --postgres")

func (c StorageConfig) populateDatabase(ctx context.Context, source diskStore, id []byte, options audit.Options) error {
	if err := c.checkDatabaseEmpty(ctx); errors.Is(err, postgres.ErrExists) {
		if s, openErr := c.Open(ctx); errors.Is(openErr, errMigrationIncomplete) {
			return errors.New("the database contains a copy from a migration that did not finish, and was never served; drop the tables parmana_rows and parmana_version, and run parmanad migrate again")
		} else if openErr == nil {
			_ = s.Close()
		}
		return err
	} else if err != nil {
		return err
	}
	return c.runWithStagingStore(func(stagingStore *local.Store, _ string) error {
		if err := c.copyStore(ctx, source, stagingStore, options); err != nil {
			return err
		}
		if err := writeMigrationMarker(ctx, stagingStore, id); err != nil {
			return err
		}
		return postgres.Create(ctx, c.PostgresDSN, stagingStore.IterateRows)
	})
}
