package admin

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/search/resources"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/bolt"
	"github.com/parmana/parmana/store/local"
)

// CheckConsistency verifies the log in storage and replays it into a temporary store. It returns an error if a derived table
// differs between the two stores.
func CheckConsistency(ctx context.Context, storage StorageConfig, options audit.Options) (report *audit.Report, err error) {
	s, err := storage.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	keys, err := storage.ReadKeys()
	if err != nil {
		return nil, err
	}
	err = s.View(ctx, func(storedReader store.Reader) error {
		log, err := ledger.OpenLog(storedReader)
		if err != nil {
			return err
		}
		return audit.RunWithTemporaryStore(func(temporaryStore store.Store) error {
			if report, err = rebuildStore(ctx, audit.NewStoredLog(log), keys, options, temporaryStore); err != nil {
				return err
			}
			return temporaryStore.View(ctx, func(rebuiltReader store.Reader) error { return compareTables(storedReader, rebuiltReader) })
		})
	})
	if err != nil {
		return nil, err
	}
	switch s := s.(type) {
	case *local.Store:
		err = s.Verify(ctx)
	case *bolt.Store:
		err = s.CheckIntegrity()
	}
	return report, err
}

func compareTables(storedReader, rebuiltReader store.Reader) error {
	checksumFuncs := map[string]func(store.Reader) (string, error){"resources": resources.ComputeChecksum}
	for _, table := range slices.Concat(ledger.ListTables(), statemachine.Tables) {
		checksumFuncs[table.Name] = func(reader store.Reader) (string, error) {
			hasher := sha256.New()
			err := reader.Scan(table, nil, nil, func(key, value []byte) error {
				_, err := fmt.Fprintf(hasher, "%d %d %s%s", len(key), len(value), key, value)
				return err
			})
			return string(hasher.Sum(nil)), err
		}
	}
	for tableName, computeChecksum := range checksumFuncs {
		actual, err := computeChecksum(storedReader)
		if err != nil {
			return err
		}
		expected, err := computeChecksum(rebuiltReader)
		if err != nil {
			return err
		}
		if actual != expected {
			return fmt.Errorf("the log is valid, but the table %q differs from the result of replaying the log; export the ledger, and restore from the export", tableName)
		}
	}
	return nil
}
