package mcp_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestP7InFlightCallsRetainTheirReservationUntilCompletion(t *testing.T) {
	f := newFixture(t)
	// The estimate of these arguments exceeds a share, and the allowance for large values has capacity for one such call.
	items := strings.Repeat("[],", 345_000)
	assert.Contains(t, f.callToolForText("bank__missing", `{"items": [`+items+`0]}`), "the tool does not exist")
	results := make(chan string, 1)
	go func() { results <- f.callToolForText("bank__balance", `{"mode": "slow", "items": [`+items+`0]}`) }()
	select {
	case <-f.receivedCalls:
	case text := <-results:
		t.Fatal("the call was not forwarded: ", text)
	}
	assert.Contains(t, f.callToolForText("bank__missing", `{"items": [`+items+`0]}`), "rate_limited")
	assert.Equal(t, "ran", f.callToolForText("bank__balance", `{}`))
	close(f.unblockSignal)
	assert.Equal(t, "ran", <-results)
}

func TestBatchWithTheLargestArrayRunsOnAnIdleDaemon(t *testing.T) {
	f := newFixture(t)
	body := `[{"jsonrpc": "2.0", ` + formatCallFields("bank__missing", `{"items": [`+strings.Repeat("[],", 345_000)+`0]}`) + `}]`
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, f.URL+"/mcp", strings.NewReader(body))
	require.NoError(t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + f.Token}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Contains(t, string(text), "the tool does not exist")
}
