// Package admin opens a deployment's storage, and implements the operator's maintenance operations on it:
// initialization, consistency check, repair, restore, migration to PostgreSQL, key rotation and replacement, and clock reset.
package admin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/bolt"
	"github.com/parmana/parmana/store/local"
	"github.com/parmana/parmana/store/postgres"
)

// File and directory names in the data directory.
const (
	// LedgerDirectory contains the store, unless the store is in PostgreSQL.
	LedgerDirectory = "ledger"
	// Format1File is the single-file store that the release with format 1 wrote. ConvertAndOpen replaces it.
	Format1File = "ledger.db"
	LogKeyFile  = "log.key"
	// MigratedSuffix is appended to the store's name after a migration to PostgreSQL.
	MigratedSuffix = ".moved"
)

// StorageConfig specifies the storage location of a deployment.
type StorageConfig struct {
	// DataDir is the data directory. The log key is always stored there, never in the database, because read
	// access to the key allows forging tokens.
	DataDir string
	// PostgresDSN, if set, is the DSN of the database that stores the ledger. Otherwise the ledger is in DataDir.
	PostgresDSN string
}

// GetPath returns the path of file in the data directory.
func (c StorageConfig) GetPath(file string) string { return filepath.Join(c.DataDir, file) }

// GetReplacementKeyPath returns the path of ReplacementKeyFile.
func (c StorageConfig) GetReplacementKeyPath() string { return c.GetPath(ReplacementKeyFile) }

// ReadKeys reads the keyring in LogKeyFile.
func (c StorageConfig) ReadKeys() (ledger.Keyring, error) { return readKeys(c.GetPath(LogKeyFile)) }

func readKeys(path string) (ledger.Keyring, error) {
	text, err := files.ReadText(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the log key: %w; restore the file from a backup, or if none exists, run parmanad rotate-key --lost", err)
	}
	keys, err := ledger.ParseKeyring(text)
	if err == nil {
		return keys, nil
	}
	if lines := strings.Fields(text); len(lines) > 1 {
		if _, err := ledger.ParseKeyring(strings.Join(lines[:len(lines)-1], "\n")); err == nil {
			return nil, fmt.Errorf("the last line of %s is incomplete; copy the file, and then delete only that line, because an older file may lack the current key", path)
		}
	}
	return nil, fmt.Errorf("%s is not a log key; copy the file, and restore it from a backup made after the latest rotate-key, or if none exists, run parmanad rotate-key --lost", path)
}

// Open opens the store. It fails if the store is the source of a migration, or the target of an incomplete one.
func (c StorageConfig) Open(ctx context.Context) (store.Store, error) {
	openStore := c.openDatabase
	migrationErr := errMigrationIncomplete
	if c.PostgresDSN == "" {
		openStore = func(context.Context) (store.Store, error) { return c.openDiskStore() }
		migrationErr = c.newMigratedError()
	}
	s, err := openStore(ctx)
	if err != nil {
		return nil, err
	}
	migrationID, err := readMigrationMarker(ctx, s)
	if migrationID != "" {
		err = migrationErr
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (c StorageConfig) openDatabase(ctx context.Context) (store.Store, error) {
	return postgres.Open(ctx, c.PostgresDSN)
}

// diskStore is a store in the data directory.
type diskStore interface {
	store.Store
	IterateRows(yield func(store.Write, error) bool)
}

// getStorePath returns the path of the store in the data directory, which may not exist.
func (c StorageConfig) getStorePath() string {
	if fileExists(c.GetPath(Format1File)) {
		return c.GetPath(Format1File)
	}
	return c.GetPath(LedgerDirectory)
}

func (c StorageConfig) openDiskStore() (diskStore, error) {
	switch hasDirectory, hasFile := fileExists(c.GetPath(LedgerDirectory)), fileExists(c.GetPath(Format1File)); {
	case hasDirectory && hasFile:
		return nil, fmt.Errorf("%s has replaced %s, and serving that older copy would allow reuse of consumed approvals; move the older copy out of the data directory", c.GetPath(LedgerDirectory), c.GetPath(Format1File))
	case hasDirectory:
		return local.Open(c.GetPath(LedgerDirectory))
	case hasFile:
		return bolt.Open(c.GetPath(Format1File))
	}
	return nil, c.newMissingStoreError()
}

func (c StorageConfig) isMigrated() bool {
	return fileExists(c.GetPath(LedgerDirectory+MigratedSuffix)) || fileExists(c.GetPath(Format1File+MigratedSuffix))
}

func (c StorageConfig) newMissingStoreError() error {
	switch {
	case c.isMigrated():
		return c.newMigratedError()
	case fileExists(c.GetPath(convertedFile)):
		return fmt.Errorf("the conversion of %s did not finish; run parmanad serve, which completes it", c.GetPath(Format1File))
	case len(c.listStagingStores()) > 0:
		return fmt.Errorf("an init or a restore into %s did not finish; run the command again with a new data directory", c.DataDir)
	case fileExists(c.GetPath(LogKeyFile)):
		return fmt.Errorf("%s contains a log key but no ledger; if the ledger is in PostgreSQL, pass --postgres", c.DataDir)
	}
	return fmt.Errorf("%s contains no deployment; check --data, or create a deployment with parmanad init", c.DataDir)
}

func fileExists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
