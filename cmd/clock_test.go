package cmd_test

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// The binary's clock cannot be mocked, so an in-process daemon writes the entry dated one year in the future.
func TestResetClockRecoversFromFutureTimestamps(t *testing.T) {
	binaryDirectory := testserver.BuildBinaries(t)
	d := testserver.StartOnDisk(t)
	d.AdvanceClock(365 * wire.Day)
	d.SubmitPending(testserver.NewExpenseRequest(t))
	d.AdvanceClock(-365 * wire.Day)
	d.Stop()
	startDaemon := func() *testserver.Process {
		process, err := testserver.StartProcess(t.Context(), binaryDirectory, d.StorageConfig)
		require.NoError(t, err)
		d.URL = process.URL
		return process
	}

	process := startDaemon()
	d.RequireStatus("503 clock_wrong", d.RequestDecision(testserver.NewExpenseRequest(t)))
	d.RequireStatus("503 clock_wrong", d.SendRequest("GET /readyz", "", ""))
	d.RequireStatus("200", d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeFreeze, Scope: wire.Scope{Person: "meera"}}))
	d.ExportLedger()
	require.NoError(t, process.Stop(syscall.SIGTERM))

	output, err := exec.CommandContext(t.Context(), filepath.Join(binaryDirectory, "parmanad"), "reset-clock", "--data", d.DataDir).CombinedOutput()
	require.NoError(t, err, string(output))
	freezeName := regexp.MustCompile(`freeze lift (\d+)`).FindStringSubmatch(string(output))[1]

	process = startDaemon()
	d.RequireStatus("403 frozen", d.RequestDecision(testserver.NewExpenseRequest(t)))
	recordWitnessedStatement := func(key string, statement approvals.Statement) {
		statement.Checkpoint = d.GetCheckpoint()
		d.RequireStatus("200", d.SignAndSubmit(key, statement))
	}
	liftProposal := testserver.Proposal{ID: d.NewNonce(), Change: wire.Change{Kind: wire.KindFreeze, Name: freezeName, Replaces: jsonvalue.Digest(d.SendGet("/v1/documents/freeze/" + freezeName).GetString("digest"))}}
	proposal := approvals.NewChangeStatement(approvals.TypeProposal, liftProposal.Change)
	proposal.Nonce = liftProposal.ID
	recordWitnessedStatement("asha", proposal)
	recordWitnessedStatement("ravi", liftProposal.NewStepUp())
	recordWitnessedStatement("asha", testserver.NewApproval(testserver.NewExpenseRequest(t), d.SubmitPending(testserver.NewExpenseRequest(t))))
	assert.Equal(t, "200 approved", d.RequestDecision(testserver.NewExpenseRequest(t)).FormatStatus())
	require.NoError(t, process.Stop(syscall.SIGTERM))
}
