package admin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/local"
	"github.com/parmana/parmana/store/postgres"
	"github.com/parmana/parmana/wire"
)

// createDeployment calls populateStore on a staging store, and then installs the store and keys, so that a crash cannot
// leave a partial deployment that a daemon would serve.
func (c StorageConfig) createDeployment(ctx context.Context, keys ledger.Keyring, populateStore func(store.Store) error) error {
	for _, file := range []string{LedgerDirectory, Format1File, LogKeyFile} {
		if fileExists(c.GetPath(file)) {
			return fmt.Errorf("%s already exists, and a deployment is never overwritten; choose a new data directory", c.GetPath(file))
		}
	}
	if c.PostgresDSN != "" {
		if err := c.checkDatabaseEmpty(ctx); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(c.DataDir, 0o700); err != nil {
		return err
	}
	return c.runWithStagingStore(func(stagingStore *local.Store, path string) error {
		if err := populateStore(stagingStore); err != nil {
			return err
		}
		if err := files.Create(c.GetPath(LogKeyFile), keys.Encode(), 0o600); err != nil {
			return err
		}
		if c.PostgresDSN == "" {
			if err := stagingStore.Close(); err != nil {
				return err
			}
			return files.Rename(path, c.GetPath(LedgerDirectory))
		}
		err := postgres.Create(ctx, c.PostgresDSN, stagingStore.IterateRows)
		// If the commit's outcome is unknown, the database may contain the deployment, so the key must be retained.
		if err != nil && (errors.Is(err, postgres.ErrExists) || c.checkDatabaseEmpty(context.WithoutCancel(ctx)) == nil) {
			return errors.Join(err, os.Remove(c.GetPath(LogKeyFile)))
		}
		return err
	})
}

// checkDatabaseEmpty returns postgres.ErrExists if the database contains a deployment.
func (c StorageConfig) checkDatabaseEmpty(ctx context.Context) error {
	s, err := postgres.Open(ctx, c.PostgresDSN)
	if err == nil {
		return errors.Join(postgres.ErrExists, s.Close())
	}
	if errors.Is(err, postgres.ErrEmpty) {
		return nil
	}
	return err
}

// listStagingStores returns the paths of staging stores that are in use, or that a killed process did not delete.
func (c StorageConfig) listStagingStores() (paths []string) {
	entries, _ := os.ReadDir(c.DataDir)
	for _, entry := range entries {
		if id, hasPrefix := strings.CutPrefix(entry.Name(), LedgerDirectory+"."); hasPrefix && new(wire.ID).UnmarshalText([]byte(id)) == nil {
			paths = append(paths, c.GetPath(entry.Name()))
		}
	}
	return paths
}

// runWithStagingStore calls callback with an empty temporary store in the data directory. It first deletes stale
// staging stores.
func (c StorageConfig) runWithStagingStore(callback func(stagingStore *local.Store, path string) error) error {
	for _, stalePath := range c.listStagingStores() {
		_ = local.Remove(stalePath) // Remove fails if another process is using stalePath.
	}
	path := c.GetPath(LedgerDirectory + "." + wire.NewID().String())
	stagingStore, err := local.Create(path)
	if err != nil {
		return err
	}
	defer os.RemoveAll(path)
	return errors.Join(callback(stagingStore, path), stagingStore.Close())
}
