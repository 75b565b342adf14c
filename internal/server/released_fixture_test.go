package server_test

import (
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/testutil/pgtest"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// releasedFixture is a deployment that a released version recorded in testdata. It is never regenerated.
type releasedFixture struct {
	directory string
	// tokenFile contains the bearer token of the agent that sent spent.json.
	tokenFile  string
	entryCount int64
	// consumingEntryIndex is the index of the permit that consumed the approval in spent.json.
	consumingEntryIndex int64
}

var (
	// basicFixture includes no private keys of people, so a test cannot sign statements for it.
	basicFixture = releasedFixture{directory: "format-1", tokenFile: "token", entryCount: 31, consumingEntryIndex: 22}
	// completeFixture is described in its README.md.
	completeFixture = releasedFixture{directory: "format-1-complete", tokenFile: "tokens/expense-agent", entryCount: 235, consumingEntryIndex: 88}

	releasedFixtures = []releasedFixture{basicFixture, completeFixture}
)

func (f releasedFixture) getPath(name string) string {
	return filepath.Join(testserver.GetModuleRoot(), "testdata", f.directory, name)
}

// readFile returns the content of the file name, decompressed if name ends in ".gz".
func (f releasedFixture) readFile(t *testing.T, name string) []byte {
	t.Helper()
	file, err := os.Open(f.getPath(name))
	require.NoError(t, err)
	defer file.Close()
	var reader io.Reader = file
	if strings.HasSuffix(name, ".gz") {
		reader, err = gzip.NewReader(file)
		require.NoError(t, err)
	}
	content, err := io.ReadAll(reader)
	require.NoError(t, err)
	return content
}

func (f releasedFixture) readLine(t *testing.T, name string) string {
	t.Helper()
	return strings.TrimSpace(string(f.readFile(t, name)))
}

func (f releasedFixture) readDeploymentID(t *testing.T) jsonvalue.Digest {
	t.Helper()
	return jsonvalue.Digest(f.readLine(t, "deployment"))
}

func (f releasedFixture) readRequest(t *testing.T, name string) *wire.Request {
	t.Helper()
	request, err := wire.ParseRequest(f.readFile(t, name))
	require.NoError(t, err)
	return request
}

// readKeys returns the private keys by name. The file keys/asha.spare contains the key "asha/spare".
func (f releasedFixture) readKeys(t *testing.T) map[string]ssh.Signer {
	t.Helper()
	paths, err := filepath.Glob(f.getPath("keys/*"))
	require.NoError(t, err)
	keys := map[string]ssh.Signer{}
	for _, path := range paths {
		fileName := filepath.Base(path)
		key, err := approvals.ParsePrivateKey(f.readFile(t, "keys/"+fileName), nil)
		require.NoError(t, err)
		keys[strings.ReplaceAll(fileName, ".", "/")] = key
	}
	return keys
}

// readEntries returns the entries of the export, in log order.
func (f releasedFixture) readEntries(t *testing.T) []*ledger.Entry {
	t.Helper()
	export, err := audit.OpenExport(f.getPath("ledger.jsonl"))
	require.NoError(t, err)
	defer export.Close()
	var entries []*ledger.Entry
	for index := range export.Size() {
		text, err := export.ReadEntry(index)
		require.NoError(t, err)
		entry, err := ledger.DecodeEntry(text)
		require.NoError(t, err)
		entries = append(entries, entry)
	}
	return entries
}

// copyLogKey returns a temporary data directory that contains only the log key.
func (f releasedFixture) copyLogKey(t *testing.T) string {
	t.Helper()
	directory := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(directory, admin.LogKeyFile), f.readFile(t, "log.key"), 0o600))
	return directory
}

// unpackDataDirectory returns a temporary copy of the recorded data directory.
func (f releasedFixture) unpackDataDirectory(t *testing.T) admin.StorageConfig {
	t.Helper()
	directory := f.copyLogKey(t)
	require.NoError(t, os.WriteFile(filepath.Join(directory, admin.Format1File), f.readFile(t, "ledger.db.gz"), 0o600))
	return admin.StorageConfig{DataDir: directory}
}

// loadDump loads the recorded dump into a new PostgreSQL server.
func (f releasedFixture) loadDump(t *testing.T) admin.StorageConfig {
	t.Helper()
	dsn := createSchema(t)
	require.NoError(t, pgtest.ExecSQL(t.Context(), dsn, string(f.readFile(t, "postgres.sql.gz"))))
	return admin.StorageConfig{DataDir: f.copyLogKey(t), PostgresDSN: dsn}
}

// migrateDataDirectory migrates a copy of the recorded data directory to a new PostgreSQL server.
func (f releasedFixture) migrateDataDirectory(t *testing.T) admin.StorageConfig {
	t.Helper()
	storage := f.unpackDataDirectory(t)
	storage.PostgresDSN = createSchema(t)
	require.NoError(t, admin.MigrateLedger(t.Context(), storage, audit.Options{Deployment: f.readDeploymentID(t)}))
	return storage
}

// restoreExport restores the recorded export into a temporary data directory. The result is frozen.
func (f releasedFixture) restoreExport(t *testing.T) admin.StorageConfig {
	t.Helper()
	storage := admin.StorageConfig{DataDir: t.TempDir()}
	_, err := admin.RestoreExport(t.Context(), storage, f.getPath("ledger.jsonl"), f.getPath("log.key"), audit.Options{Deployment: f.readDeploymentID(t)})
	require.NoError(t, err)
	return storage
}

// startDaemon serves storage at the current time, with the fixture's token and keys.
func (f releasedFixture) startDaemon(t *testing.T, storage admin.StorageConfig) *testserver.Deployment {
	t.Helper()
	return f.startDaemonWithClock(t, storage, time.Now())
}

// startDaemonAfterRecording serves storage one hour after the last recorded entry, when no recorded
// request, proposal, session or budget window has expired. Deployment.ExportLedger does not work at that
// time, because it logs in by the system clock.
func (f releasedFixture) startDaemonAfterRecording(t *testing.T, storage admin.StorageConfig) *testserver.Deployment {
	t.Helper()
	lastEntry := f.readEntries(t)[f.entryCount-1]
	return f.startDaemonWithClock(t, storage, lastEntry.Time.Add(time.Hour))
}

func (f releasedFixture) startDaemonWithClock(t *testing.T, storage admin.StorageConfig, startTime time.Time) *testserver.Deployment {
	t.Helper()
	return testserver.ResumeDeployment(t, testserver.ResumeConfig{
		ID: f.readDeploymentID(t), Storage: storage, Token: f.readLine(t, f.tokenFile), Keys: f.readKeys(t), StartTime: startTime,
	})
}

// createSchema starts a PostgreSQL server for the test, and returns the DSN of an empty schema in it.
func createSchema(t *testing.T) string {
	t.Helper()
	dsn, err := pgtest.NewSchema(t.Context(), pgtest.StartForTest(t).DSN)
	require.NoError(t, err)
	return dsn
}
