package server_test

import (
	"log/slog"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/wire"
)

func convertStore(t *testing.T, storage admin.StorageConfig) error {
	s, err := storage.ConvertAndOpen(t.Context(), slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	return s.Close()
}

func TestConversionCompletesAfterAnInterruptionAtEachStep(t *testing.T) {
	t.Parallel()
	convertedStorage := completeFixture.unpackDataDirectory(t)
	expectedReport, err := admin.CheckConsistency(t.Context(), convertedStorage, audit.Options{})
	require.NoError(t, err)
	require.NoError(t, convertStore(t, convertedStorage))

	stagingName := admin.LedgerDirectory + "." + wire.NewID().String()
	for name, interruption := range map[string]struct{ fileName, directoryName string }{
		"during the replay":       {fileName: "ledger.db", directoryName: stagingName},
		"after the first rename":  {fileName: "ledger.db.converted", directoryName: stagingName},
		"after the second rename": {fileName: "ledger.db.converted", directoryName: admin.LedgerDirectory},
	} {
		storage := completeFixture.unpackDataDirectory(t)
		require.NoError(t, os.Rename(storage.GetPath(admin.Format1File), storage.GetPath(interruption.fileName)))
		require.NoError(t, os.CopyFS(storage.GetPath(interruption.directoryName), os.DirFS(convertedStorage.GetPath(admin.LedgerDirectory))))
		require.NoError(t, convertStore(t, storage), name)
		report, err := admin.CheckConsistency(t.Context(), storage, audit.Options{})
		require.NoError(t, err, name)
		assert.Equal(t, expectedReport.EntryCount, report.EntryCount, name)
		files, err := os.ReadDir(storage.DataDir)
		require.NoError(t, err)
		assert.Len(t, files, 2, "%s: only the ledger directory and the log key remain", name)
	}
}

func TestP2OlderFileBesideTheLedgerDirectoryIsNotServed(t *testing.T) {
	t.Parallel()
	storage := completeFixture.unpackDataDirectory(t)
	require.NoError(t, convertStore(t, storage))
	require.NoError(t, os.Rename(completeFixture.unpackDataDirectory(t).GetPath(admin.Format1File), storage.GetPath(admin.Format1File)))
	assert.ErrorContains(t, convertStore(t, storage), "would allow reuse of consumed approvals")
}
