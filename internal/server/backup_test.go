package server_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/testutil/testserver"
)

func permitClaim(t *testing.T, d *testserver.Deployment, claimID string) {
	request := newClaim(t, "C-1042", claimID)
	d.RequireStatus("200 approved", d.RequestDecision(request, d.PresignApproval("asha", request)))
}

func verifyBackup(t *testing.T, d *testserver.Deployment, directory string) (entryCount int64) {
	t.Helper()
	export, err := audit.OpenExport(directory)
	require.NoError(t, err)
	defer export.Close()
	report, err := audit.VerifyLog(t.Context(), export, audit.Options{Deployment: d.ID})
	require.NoError(t, err)
	return report.EntryCount
}

func TestBackupOfAServingDaemonAddsOnlyNewEntries(t *testing.T) {
	d := startDeployment(t)
	directory := filepath.Join(t.TempDir(), "backup")
	var previousEntryCount int64
	for iteration := range 20 {
		var loadGroup sync.WaitGroup
		loadGroup.Go(func() {
			for i := range iteration % 4 {
				permitClaim(t, d, fmt.Sprint("C-", iteration, "-", i))
			}
		})
		result, err := admin.ExtendBackup(t.Context(), d.StorageConfig, directory)
		loadGroup.Wait()
		require.NoError(t, err)
		require.Equal(t, previousEntryCount, result.PreviousCount)
		previousEntryCount = result.EntryCount
	}
	_, err := admin.ExtendBackup(t.Context(), d.StorageConfig, directory)
	require.NoError(t, err)
	assert.EqualValues(t, d.CountEntries(), verifyBackup(t, d, directory))

	// A killed backup process leaves a checkpoint with no part.
	require.NoError(t, os.WriteFile(filepath.Join(directory, fmt.Sprintf("%012d.checkpoint", d.CountEntries()+1)), []byte(`{"check`), 0o600))
	verifyBackup(t, d, directory)
	permitClaim(t, d, "C-last")
	_, err = admin.ExtendBackup(t.Context(), d.StorageConfig, directory)
	require.NoError(t, err)
	report, err := admin.RestoreExport(t.Context(), testserver.NewStorage(t, ""), directory, d.GetPath(admin.LogKeyFile), audit.Options{})
	require.NoError(t, err)
	assert.EqualValues(t, d.CountEntries(), report.EntryCount)

	partPaths, err := filepath.Glob(filepath.Join(directory, "*.jsonl"))
	require.NoError(t, err)
	part, err := os.ReadFile(partPaths[0])
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(partPaths[0], bytes.TrimSpace(bytes.ReplaceAll(part, []byte("\n"), []byte("\r\n"))), 0o600))
	verifyBackup(t, d, directory)
	require.NoError(t, os.Remove(partPaths[1]))
	_, err = admin.ExtendBackup(t.Context(), d.StorageConfig, directory)
	assert.ErrorContains(t, err, "has no part that starts at entry")
}

func TestBackupRejectsAnotherHistory(t *testing.T) {
	d := startDeployment(t)
	exportPath := d.ExportLedger()
	permitClaim(t, d, "C-1")
	directory := t.TempDir()
	_, err := admin.ExtendBackup(t.Context(), d.StorageConfig, directory)
	require.NoError(t, err)

	restoredStorage := testserver.NewStorage(t, "")
	_, err = admin.RestoreExport(t.Context(), restoredStorage, exportPath, d.GetPath(admin.LogKeyFile), audit.Options{})
	require.NoError(t, err)
	_, err = admin.ExtendBackup(t.Context(), restoredStorage, directory)
	assert.ErrorContains(t, err, "as after a restore")
	_, err = admin.ExtendBackup(t.Context(), testserver.Start(t).StorageConfig, directory)
	assert.ErrorContains(t, err, "belongs to another deployment")
	assert.EqualValues(t, d.CountEntries(), verifyBackup(t, d, directory))
}

func TestBackupSavesTheEntriesBeforeADamagedOne(t *testing.T) {
	d := startDeploymentOnDisk(t)
	permitClaim(t, d, "C-1")
	permitClaim(t, d, "C-2")
	permitClaim(t, d, "C-3")
	intactEntryCount := d.CountEntries()
	permitClaim(t, d, "C-damaged")
	permitClaim(t, d, "C-5")
	d.Stop()
	corruptStorage := admin.StorageConfig{DataDir: t.TempDir()}
	require.NoError(t, os.CopyFS(corruptStorage.DataDir, os.DirFS(d.DataDir)))
	segmentPath := filepath.Join(corruptStorage.GetPath(admin.LedgerDirectory), "00000001.log")
	segment, err := os.ReadFile(segmentPath)
	require.NoError(t, err)
	segment[bytes.Index(segment, []byte("C-damaged"))] ^= 1
	require.NoError(t, os.WriteFile(segmentPath, segment, 0o600))

	directory := t.TempDir()
	_, err = admin.ExtendBackup(t.Context(), corruptStorage, directory)
	assert.ErrorContains(t, err, "00000001.log is corrupt")
	assert.EqualValues(t, intactEntryCount, verifyBackup(t, d, directory))

	// Corruption of a transaction that the backup already contains does not cause the loss of later transactions.
	intactSegment, err := os.ReadFile(filepath.Join(d.GetPath(admin.LedgerDirectory), "00000001.log"))
	require.NoError(t, err)
	intactSegment[bytes.Index(intactSegment, []byte("\x05spent"))] ^= 1
	require.NoError(t, os.WriteFile(segmentPath, intactSegment, 0o600))
	_, err = admin.ExtendBackup(t.Context(), corruptStorage, directory)
	assert.ErrorContains(t, err, "00000001.log is corrupt")
	assert.EqualValues(t, intactEntryCount+2, verifyBackup(t, d, directory))
}
