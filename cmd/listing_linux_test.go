package cmd_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

const (
	listedRequestCount = 6
	// maxListingMiB is more than a listing needs for one parsed request, and less than it needs for all parsed requests.
	maxListingMiB = 230
)

// readPeakResidentMiB returns the peak resident set size of the process processID, or 0 if it has exited. The size
// in a child's resource usage is unusable, because it includes the peak of the parent.
func readPeakResidentMiB(processID int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", processID))
	_, field, _ := strings.Cut(string(status), "VmHWM:")
	var peakKiB int
	_, _ = fmt.Sscan(field, &peakKiB)
	return peakKiB >> 10
}

// runAndMeasure runs command, and returns its output and the last sample of its peak resident set size.
func runAndMeasure(t *testing.T, command *exec.Cmd) (output []byte, peakMiB int) {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command.Stdout = &stdout
	command.Stderr = &stderr
	require.NoError(t, command.Start())
	exitErrors := make(chan error)
	go func() { exitErrors <- command.Wait() }()
	for ticks := time.Tick(2 * time.Millisecond); ; {
		select {
		case <-ticks:
			peakMiB = max(peakMiB, readPeakResidentMiB(command.Process.Pid))
		case err := <-exitErrors:
			require.NoError(t, err, stderr.String())
			return stdout.Bytes(), peakMiB
		}
	}
}

func TestP7ListingMemoryIsIndependentOfTheRequestCount(t *testing.T) {
	binaryDirectory := testserver.BuildBinaries(t)
	d := testserver.StartOnDisk(t)
	homeDirectory := t.TempDir()
	keyPath := filepath.Join(homeDirectory, "key")
	key, keyFile, err := approvals.GenerateKey(nil)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(keyPath, keyFile, 0o600))
	publicKey := strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key.PublicKey())))
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, wire.Person{Name: "lister", Roles: wire.BuiltInRoles, Keys: []string{publicKey}}))
	d.Stop()
	process, err := testserver.StartProcess(t.Context(), binaryDirectory, d.StorageConfig)
	require.NoError(t, err)
	defer func() { assert.NoError(t, process.Stop(syscall.SIGTERM)) }()
	d.URL = process.URL
	smallItems := "[" + strings.Repeat("[0],", wire.MaxRequestBytes/4-256) + "0]"
	for requestIndex := range listedRequestCount {
		body := strings.NewReplacer("C-1042", fmt.Sprint("CLAIM-", requestIndex), `"Taxi"`, smallItems).Replace(testserver.ExpenseRequestJSON)
		d.RequireStatus("428 approval_required", d.SendRequest("POST /v1/decisions", "Bearer "+d.Token, body))
	}

	runCommand := func(t *testing.T, arguments string) ([]byte, int) {
		command := exec.CommandContext(t.Context(), filepath.Join(binaryDirectory, "parmanactl"), strings.Fields(arguments)...)
		command.Dir = homeDirectory
		command.Env = []string{"HOME=" + homeDirectory, "PARMANA_URL=" + d.URL, "PARMANA_KEY=" + keyPath, "PARMANA_DEPLOYMENT=" + string(d.ID)}
		return runAndMeasure(t, command)
	}
	runCommand(t, "audit export export.jsonl")
	for _, arguments := range []string{
		"inbox",
		"inbox --json",
		"audit log --type decision",
		"audit log --type decision --json --export export.jsonl",
		"approve --all --yes",
	} {
		t.Run(arguments, func(t *testing.T) {
			output, peakMiB := runCommand(t, arguments)
			t.Logf("parmanactl: %d MiB; parmanad: %d MiB", peakMiB, readPeakResidentMiB(process.ID()))
			assert.Positive(t, peakMiB)
			assert.Less(t, peakMiB, maxListingMiB)
			for requestIndex := range listedRequestCount {
				assert.True(t, bytes.Contains(output, fmt.Append(nil, "CLAIM-", requestIndex)), "the output omits request %d", requestIndex)
			}
		})
	}
	assert.Empty(t, d.RequireStatus("200", d.SendGet("/v1/pending")).Body.Get("items").Items(), "approve --all signs every request")
}
