package testserver

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/ledger"
)

// ExportWithDaemonClock is ExportLedger for a small ledger whose daemon's clock has been offset. ExportLedger fails in
// that case, because package client dates its logins by the system clock.
func (d *Deployment) ExportWithDaemonClock() string {
	d.t.Helper()
	checkpoint := d.SendGet("/v1/session").GetString("checkpoint")
	entryCount := d.CountEntries()
	request, err := http.NewRequestWithContext(d.t.Context(), http.MethodGet, fmt.Sprintf("%s/v1/ledger?from=0&to=%d", d.URL, entryCount), nil)
	require.NoError(d.t, err)
	request.Header.Set("Authorization", d.NewLoginHeader("asha"))
	response, err := d.httpClient.Do(request)
	require.NoError(d.t, err)
	defer response.Body.Close()
	lines, err := io.ReadAll(response.Body)
	require.NoError(d.t, err)
	require.Equal(d.t, entryCount, bytes.Count(lines, []byte("\n")), "the ledger must fit in one page")
	path := filepath.Join(d.t.TempDir(), "ledger.jsonl")
	require.NoError(d.t, os.WriteFile(path, EncodeJSON(d.t, ledger.ExportTrailer{Checkpoint: checkpoint}).AppendCanonical(lines), 0o600))
	return path
}
