package cmd_test

import (
	"bufio"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/internal/testutil/testserver"
)

func TestNodeExecutorRejectsTokenIssuedInTheFuture(t *testing.T) {
	scriptPath := filepath.Join(testserver.RequireNodeExamples(t), "executor.mjs")
	d := testserver.Start(t)
	paymentDirectory := t.TempDir()
	executor := exec.CommandContext(t.Context(), "node", scriptPath, paymentDirectory, "0")
	executor.Env = []string{"PARMANA_URL=" + d.URL, "PARMANA_DEPLOYMENT=" + string(d.ID)}
	stdout, err := executor.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, executor.Start())
	t.Cleanup(func() { _ = executor.Wait() })
	url, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)

	payClaim := func(claimID string) int {
		claim := testserver.NewExpenseRequest(t, "C-1042", claimID)
		claim.Audience = "payments"
		permit := d.RequireStatus("200 approved", d.RequestDecision(claim, d.PresignApproval("asha", claim)))
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, strings.TrimSpace(url), nil)
		require.NoError(t, err)
		request.Header.Set(client.TokenHeader, permit.GetString("token"))
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
	d.AdvanceClock(50 * time.Second)
	assert.Equal(t, http.StatusOK, payClaim("C-1"))
	d.AdvanceClock(40 * time.Second)
	assert.Equal(t, http.StatusForbidden, payClaim("C-2"))
	payments, err := os.ReadDir(paymentDirectory)
	require.NoError(t, err)
	assert.Len(t, payments, 1)
}
