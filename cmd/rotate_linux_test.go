package cmd_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/testutil/testserver"
)

func TestFailedWriteDuringRotationLeavesTheKeyFileUnchanged(t *testing.T) {
	prlimitPath := testserver.RequireProgram(t, "prlimit")
	parmanadPath := filepath.Join(testserver.BuildBinaries(t), "parmanad")
	d := testserver.StartOnDisk(t)
	d.Stop()
	keyPath := filepath.Join(d.DataDir, admin.LogKeyFile)
	expectedKeys, err := os.ReadFile(keyPath)
	require.NoError(t, err)
	expectedEntries, err := os.ReadDir(d.DataDir)
	require.NoError(t, err)

	// The write fails at its first byte, inside the old key, inside the new key, and at its last byte.
	for _, maxFileBytes := range []int{0, len(expectedKeys) / 2, len(expectedKeys) + 40, 2 * len(expectedKeys)} {
		output, err := exec.CommandContext(t.Context(), prlimitPath, fmt.Sprint("--fsize=", maxFileBytes), parmanadPath, "rotate-key", "--data", d.DataDir).CombinedOutput()
		require.Error(t, err)
		actualKeys, err := os.ReadFile(keyPath)
		require.NoError(t, err)
		require.Equal(t, string(expectedKeys), string(actualKeys), "with a limit of %d bytes", maxFileBytes)
		assert.Contains(t, string(output), "file too large")
		actualEntries, err := os.ReadDir(d.DataDir)
		require.NoError(t, err)
		assert.Len(t, actualEntries, len(expectedEntries))
	}

	output, err := exec.CommandContext(t.Context(), parmanadPath, "rotate-key", "--data", d.DataDir).CombinedOutput()
	require.NoError(t, err, string(output))
	d.StartServer()
	d.RequireStatus("428 approval_required", d.RequestDecision(testserver.NewExpenseRequest(t)))
}
