package server_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/testutil/pgtest"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/local"
)

func TestMigrationPreservesStateAndDisablesTheSourceFile(t *testing.T) {
	t.Parallel()
	cluster := pgtest.StartForTest(t)
	d := testserver.StartOnDisk(t)
	d.ActivateExpensePolicy("1.1.0", "", `"id": "two", "max": 2, "reason": "Two at most."`)
	pendingRequest := newClaim(t, "C-1042", "C-2")
	consumedApproval := d.PresignApproval("asha", newClaim(t))
	id := d.SubmitPending(pendingRequest)
	unusedApproval := d.PresignApproval("asha", newClaim(t))
	d.RequireStatus("200", d.SignAndSubmit("asha", newApproval(pendingRequest, id)))
	d.RequireStatus("200 approved", d.RequestDecision(newClaim(t), consumedApproval))
	exportBeforeMigration, err := os.ReadFile(d.ExportLedger())
	require.NoError(t, err)
	diskStorage := d.StorageConfig
	migratedStorage := admin.StorageConfig{DataDir: d.DataDir, PostgresDSN: testserver.NewStorage(t, cluster.DSN).PostgresDSN}
	require.ErrorContains(t, admin.MigrateLedger(t.Context(), migratedStorage, audit.Options{}), "in use by another process")
	d.Stop()
	require.NoError(t, admin.MigrateLedger(t.Context(), migratedStorage, audit.Options{}))

	_, err = diskStorage.Open(t.Context())
	require.ErrorContains(t, err, "has moved to PostgreSQL")
	// Restoring the file's original name must not allow it to be opened or migrated again.
	require.NoError(t, os.Rename(filepath.Join(d.DataDir, admin.LedgerDirectory+admin.MigratedSuffix), filepath.Join(d.DataDir, admin.LedgerDirectory)))
	_, err = diskStorage.Open(t.Context())
	require.ErrorContains(t, err, "has moved to PostgreSQL")
	otherStorage := admin.StorageConfig{DataDir: d.DataDir, PostgresDSN: testserver.NewStorage(t, cluster.DSN).PostgresDSN}
	require.ErrorContains(t, admin.MigrateLedger(t.Context(), otherStorage, audit.Options{}), "already migrated to another database")

	// Simulate a migration that was interrupted before its final step.
	file, err := local.Open(filepath.Join(d.DataDir, admin.LedgerDirectory))
	require.NoError(t, err)
	database, err := migratedStorage.Open(t.Context())
	require.NoError(t, err)
	for row, err := range file.IterateRows {
		require.NoError(t, err)
		if row.Table.Name == "move" {
			require.NoError(t, database.Update(t.Context(), func(w store.Writer) error { return w.Put(row.Table, row.Key, row.Value) }))
		}
	}
	require.NoError(t, errors.Join(file.Close(), database.Close()))
	_, err = migratedStorage.Open(t.Context())
	require.ErrorContains(t, err, "did not finish")
	require.NoError(t, admin.MigrateLedger(t.Context(), migratedStorage, audit.Options{}))

	d.StorageConfig = migratedStorage
	d.StartServer()
	exportAfterMigration, err := os.ReadFile(d.ExportLedger())
	require.NoError(t, err)
	assert.Equal(t, string(exportBeforeMigration), string(exportAfterMigration))
	d.RequireStatus("409 approval_used", d.RequestDecision(newClaim(t), consumedApproval))
	d.RequireStatus("200 approved", d.RequestDecision(pendingRequest))
	d.RequireStatus("403 budget_exceeded", d.RequestDecision(newClaim(t), unusedApproval))
}
