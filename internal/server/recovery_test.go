package server_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	adminclient "github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/server"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

func newFreeze(scope wire.Scope) approvals.Statement {
	return approvals.Statement{Type: approvals.TypeFreeze, Scope: scope}
}

func TestOnePersonFreezesAndTwoPeopleLiftTheFreeze(t *testing.T) {
	d := startDeployment(t)
	for i, c := range []struct {
		scope                      wire.Scope
		claimStatus, paymentStatus int // expected HTTP statuses of meera's claim and of an unsigned payment
	}{
		{wire.Scope{}, 403, 403}, {wire.Scope{Agent: testserver.Agent}, 403, 403},
		{wire.Scope{Action: "expense:*"}, 403, 428}, {wire.Scope{Person: "meera"}, 403, 428},
	} {
		request := newClaim(t, "C-1042", fmt.Sprint("C-", i))
		envelope := d.PresignApproval("meera", request)
		name := statemachine.FormatFreezeName(d.RequireStatus("200", d.SignAndSubmit("ravi", newFreeze(c.scope))).GetEntryIndex())
		d.Restart()
		d.RequireStatus("403 frozen", d.RequestDecision(request, envelope))
		assert.Equal(t, c.paymentStatus, d.RequestDecision(testserver.NewPaymentRequest(t)).StatusCode, c.scope)

		unfreezeProposal := d.ProposeRetirement("asha", wire.KindFreeze, name)
		d.RequireStatus("403 self_check", d.SignAndSubmit("asha", unfreezeProposal.NewStepUp()))
		laterFreezeName := statemachine.FormatFreezeName(d.SignAndSubmit("meera", newFreeze(c.scope)).GetEntryIndex())
		d.ApproveProposal(unfreezeProposal)
		assert.Equal(t, c.claimStatus, d.RequestDecision(request, envelope).StatusCode, "lifting one freeze lifted another")
		d.ApproveProposal(d.ProposeRetirement("asha", wire.KindFreeze, laterFreezeName))
		d.RequireStatus("200 approved", d.RequestDecision(request, envelope))
	}

	id := d.SubmitPending(newClaim(t))
	d.RequireStatus("200", d.SignAndSubmit("meera", newApproval(newClaim(t), id)))
	d.RequireStatus("200", d.SignAndSubmit("ravi", newFreeze(wire.Scope{Person: "meera"})))
	assert.Equal(t, id, d.SubmitPending(newClaim(t)))
	d.RequireStatus("404 not_found", d.SignAndSubmit("ravi", newFreeze(wire.Scope{Agent: "expense-agnet"})))
	d.RequireStatus("404 not_found", d.SignAndSubmit("ravi", newFreeze(wire.Scope{Action: "expenses:*"})))
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, d.NewPerson("ira", []wire.Role{wire.Maker, wire.Auditor}, "ira")))
	d.RequireStatus("403 not_entitled", d.SignAndSubmit("ira", newFreeze(wire.Scope{})))
}

func TestRestoreInvalidatesEarlierSignatures(t *testing.T) {
	d := startDeployment(t)
	presignedRequest := newClaim(t)
	pendingRequest := newClaim(t, "C-1042", "C-2")
	id := d.SubmitPending(pendingRequest)
	proposal := d.ProposeRetirement("asha", wire.KindPerson, "meera")
	d.RequireStatus("200", d.SignAndSubmit("asha", newApproval(pendingRequest, id)))
	futureDatedApproval := newApproval(presignedRequest, wire.ID{})
	futureDatedApproval.IssuedAt = d.Now().Add(55 * time.Second)
	futureDatedApproval.Checkpoint = d.GetCheckpoint()
	envelope := d.SignStatement("asha", futureDatedApproval)
	backupPath := d.ExportLedger()
	d.RequireStatus("200 approved", d.RequestDecision(presignedRequest, envelope))
	d.RequireStatus("200 approved", d.RequestDecision(pendingRequest))
	backupCheckpoint := futureDatedApproval.Checkpoint
	d.Stop()

	keyPath := filepath.Join(d.DataDir, admin.LogKeyFile)
	restoredStorage := testserver.NewStorage(t, os.Getenv("PARMANA_TEST_POSTGRES"))
	_, err := admin.RestoreExport(t.Context(), d.StorageConfig, backupPath, keyPath, audit.Options{})
	require.ErrorContains(t, err, "never overwritten")
	report, err := admin.RestoreExport(t.Context(), restoredStorage, backupPath, keyPath, audit.Options{Deployment: d.ID})
	require.NoError(t, err)
	d.StorageConfig = restoredStorage
	d.StartServer()
	d.RequireStatus("403 frozen", d.RequestDecision(presignedRequest, envelope))
	// Restricting statements (revocations and freezes) are accepted immediately after a restore.
	d.RequireStatus("200", d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeKeyRevocation, RevokedKeyFingerprint: d.GetFingerprint("asha/spare")}))
	d.RequireStatus("200", d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeFreeze, Scope: wire.Scope{Person: "meera"}}))
	d.AdvanceClock(2 * time.Minute)
	// The original daemon may have continued serving, and consumed these approvals.
	witnessedApproval := newApproval(presignedRequest, wire.ID{})
	witnessedApproval.Checkpoint = backupCheckpoint
	interimApprovals := []wire.Envelope{d.SignStatement("asha", witnessedApproval), d.PresignApproval("asha", presignedRequest)}
	d.ApproveProposal(d.ProposeRetirement("asha", wire.KindFreeze, statemachine.FormatFreezeName(report.EntryCount)))

	d.Restart()
	d.AdvanceClock(61 * time.Second)
	for _, invalidatedApproval := range append(interimApprovals, envelope) {
		assert.Contains(t, d.RequireStatus("403 approval_invalid", d.RequestDecision(presignedRequest, invalidatedApproval)).GetString("reason"), "before the restore")
	}
	d.RequireStatus("409 proposal_closed", d.SignAndSubmit("ravi", proposal.NewStepUp()))
	newID := d.SubmitPending(pendingRequest)
	assert.NotEqual(t, id, newID)
	assert.Contains(t, d.SendGet("/v1/pending/"+newID.String()).Body.Get("duplicates").String(), `"interrupted":true`)
	d.RequireStatus("200 approved", d.RequestDecision(presignedRequest, d.PresignApproval("asha", presignedRequest)))
}

func TestCorruptStoreIsRejectedWithTheCause(t *testing.T) {
	d := startDeploymentOnDisk(t)
	d.RequireStatus("200 approved", d.RequestDecision(newClaim(t), d.PresignApproval("asha", newClaim(t))))
	_, err := admin.StorageConfig{DataDir: d.DataDir}.Open(t.Context())
	require.ErrorContains(t, err, "in use by another process")
	d.Stop()
	copyDataDirectory := func() string {
		directory := t.TempDir()
		require.NoError(t, os.CopyFS(directory, os.DirFS(d.DataDir)))
		require.NoError(t, os.Chmod(filepath.Join(directory, admin.LogKeyFile), 0o600))
		return directory
	}
	// replaceInEntry stores the edited entry with valid checksums, as an operator could.
	replaceInEntry := func(entryIndex int64, oldText, newText string) admin.StorageConfig {
		storage := admin.StorageConfig{DataDir: copyDataDirectory()}
		s, err := storage.Open(t.Context())
		require.NoError(t, err)
		require.NoError(t, s.Update(t.Context(), func(writer store.Writer) error {
			entryRange := ledger.GetEntryRange(entryIndex)
			row, err := writer.Get(entryRange.Table, entryRange.StartKey)
			require.NoError(t, err)
			return writer.Put(entryRange.Table, entryRange.StartKey, bytes.ReplaceAll(row, []byte(oldText), []byte(newText)))
		}))
		require.NoError(t, s.Close())
		return storage
	}
	err = server.Serve(t.Context(), server.Config{StorageConfig: replaceInEntry(0, `"format":2`, `"format":9`), ListenAddress: "127.0.0.1:0", Service: service.NewDefaultConfig(nil)}, nil)
	assert.ErrorContains(t, err, "upgrade Parmana")
	_, err = admin.CheckConsistency(t.Context(), replaceInEntry(7, "E-17", "E-99"), audit.Options{})
	require.ErrorContains(t, err, "entry 7")
	_, err = admin.CheckConsistency(t.Context(), replaceInEntry(7, `"time":"2`, `"time":"3`), audit.Options{})
	require.ErrorContains(t, err, "does not match its hash")

	missingNonceDirectory := copyDataDirectory()
	s, err := admin.StorageConfig{DataDir: missingNonceDirectory}.Open(t.Context())
	require.NoError(t, err)
	require.NoError(t, s.Update(t.Context(), func(writer store.Writer) error {
		ledgerLog, err := ledger.OpenLog(writer)
		require.NoError(t, err)
		text, err := ledgerLog.ReadEntry(7)
		require.NoError(t, err)
		entry, err := ledger.DecodeEntry(text)
		require.NoError(t, err)
		return writer.Delete(store.Table{Name: "spent"}, entry.Decision.SignedBy[0].Nonce[:])
	}))
	require.NoError(t, s.Close())
	_, err = admin.CheckConsistency(t.Context(), admin.StorageConfig{DataDir: missingNonceDirectory}, audit.Options{})
	require.ErrorContains(t, err, `the table "spent"`)
}

func TestFullDiskFailsClosedAndRecovers(t *testing.T) {
	mountPoint := t.TempDir()
	if exec.CommandContext(t.Context(), "mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", mountPoint).Run() != nil {
		t.Skip("mounting a tmpfs requires privileges")
	}
	t.Cleanup(func() { require.NoError(t, exec.Command("umount", mountPoint).Run()) }) //nolint:noctx // the test's context has ended
	d := startDeploymentOnDisk(t, func(config *service.Config) { config.MinFreeBytes = 0 })
	backupPath := d.ExportLedger()
	d.Stop()
	report, err := admin.RestoreExport(t.Context(), admin.StorageConfig{DataDir: mountPoint}, backupPath, filepath.Join(d.DataDir, admin.LogKeyFile), audit.Options{})
	require.NoError(t, err)
	d.DataDir = mountPoint
	d.StartServer()
	d.AdvanceClock(2 * time.Minute)
	d.ApproveProposal(d.ProposeRetirement("asha", wire.KindFreeze, statemachine.FormatFreezeName(report.EntryCount)))

	fillerPath := filepath.Join(mountPoint, "filler")
	require.Error(t, os.WriteFile(fillerPath, make([]byte, 5<<20), 0o600))
	d.AdvanceClock(2 * time.Minute)
	// The store's file has about 1 MiB of preallocated space.
	var request *wire.Request
	var envelope wire.Envelope
	for response := (testserver.Response{}); response.FormatStatus() != "503 unavailable"; {
		request = newClaim(t, "Taxi", strings.Repeat("x", 500<<10))
		envelope = d.PresignApproval("asha", request)
		response = d.RequestDecision(request, envelope)
		require.Contains(t, []string{"200 approved", "503 unavailable"}, response.FormatStatus())
	}
	require.NoError(t, os.Remove(fillerPath))
	d.RequireStatus("200 approved", d.RequestDecision(request, envelope))
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

func TestStalledExportDoesNotBlockWritesOrGrowTheStore(t *testing.T) {
	d := startDeploymentOnDisk(t)
	for i := range 6 {
		d.RequestDecision(newClaim(t, "INR", fmt.Sprint(i), "Taxi", strings.Repeat("x", 900<<10)))
	}
	measureUsedBytes := func() int {
		content, err := os.ReadFile(filepath.Join(d.DataDir, admin.LedgerDirectory, "index.db"))
		require.NoError(t, err)
		return len(bytes.TrimRight(content, "\x00"))
	}
	auditor, err := adminclient.Login(t.Context(), d.NewClientConfig(), d.ID, d.GetKey("asha"))
	require.NoError(t, err)
	entryCount := d.CountEntries()
	pageCount := 0
	exportedCount, err := auditor.ExportLedger(t.Context(), writerFunc(func(page []byte) (int, error) {
		pageCount++
		if pageCount == 1 {
			for range 10 {
				d.SubmitPending(newClaim(t))
			}
			initialUsedBytes := measureUsedBytes()
			for range 200 {
				d.SubmitPending(newClaim(t))
			}
			// Each commit frees about 20 KiB of pages, which an open read transaction would pin.
			assert.Less(t, measureUsedBytes()-initialUsedBytes, 1<<20)
		}
		return io.Discard.Write(page)
	}), nil)
	require.NoError(t, err)
	assert.EqualValues(t, entryCount, exportedCount)
	assert.Greater(t, pageCount, 2)
}
