package cmd_test

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

var crashCount = flag.Int("crashes", 5, "the number of times that TestCrashesLoseNoAcknowledgedEntry kills the daemon")

// crashClient submits requests sequentially, each until it is permitted, and resumes after a daemon crash.
type crashClient struct {
	deployment   *testserver.Deployment
	t            *testing.T
	index        int
	requestCount int
	request      *wire.Request
	pendingID    wire.ID
	isSigned     bool
	responses    []observedResponse
}

type observedResponse struct {
	wire.DecisionResponse
	digest jsonvalue.Digest
}

func sendPost(t *testing.T, url, token string, body []byte) (status int, responseBody []byte) {
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url, bytes.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, nil
	}
	defer response.Body.Close()
	if responseBody, err = io.ReadAll(response.Body); err != nil {
		return 0, nil
	}
	return response.StatusCode, responseBody
}

// sendNextMessage sends the next signature or request to the daemon at url, and reports whether it received a valid response.
func (c *crashClient) sendNextMessage(url string) bool {
	if c.request == nil {
		c.requestCount++
		c.request = testserver.NewExpenseRequest(c.t, "C-1042", fmt.Sprint("C-", c.index, "-", c.requestCount))
		c.pendingID = wire.ID{}
		c.isSigned = c.index%2 == 0
		if c.isSigned {
			c.request.Approvals = []wire.Envelope{c.deployment.PresignApproval("asha", c.request)}
		}
	}
	if !c.isSigned && !c.pendingID.IsZero() {
		status, responseBody := sendPost(c.t, url+"/v1/statements", c.deployment.Token, testserver.EncodeJSON(c.t, c.deployment.SignStatement("asha", testserver.NewApproval(c.request, c.pendingID))).AppendCanonical(nil))
		c.isSigned = status == http.StatusOK
		if !c.isSigned && status != 0 {
			c.t.Errorf("a pending request was lost in a crash; response body: %s", responseBody)
		}
		return c.isSigned
	}
	status, responseBody := sendPost(c.t, url+"/v1/decisions", c.deployment.Token, c.request.AppendJSON(nil))
	clientResponse := observedResponse{digest: c.request.Digest()}
	_ = jsonvalue.Decode(responseBody, &clientResponse.DecisionResponse)
	switch {
	case status == 0:
		return false
	case c.isSigned && (clientResponse.IsPermit() || clientResponse.Original.IsPermit()):
		c.request = nil
	case !c.isSigned && clientResponse.Pending != nil:
		c.pendingID = clientResponse.Pending.ID
	default:
		c.t.Errorf("unexpected response with isSigned=%v: %s", c.isSigned, responseBody)
		return false
	}
	c.responses = append(c.responses, clientResponse)
	return true
}

func TestCrashesLoseNoAcknowledgedEntry(t *testing.T) {
	binaryDirectory := testserver.BuildBinaries(t)
	d := testserver.StartOnDisk(t)
	d.Stop()
	clients := make([]crashClient, 16)
	random := rand.New(rand.NewPCG(4, 4))
	for i := range clients {
		clients[i] = crashClient{deployment: d, t: t, index: i}
	}
	runDaemon := func(signal os.Signal, work func(url string)) {
		process, err := testserver.StartProcess(t.Context(), binaryDirectory, d.StorageConfig)
		require.NoError(t, err)
		work(process.URL)
		require.Equal(t, signal == os.Kill, process.Stop(signal) != nil)
	}
	// The daemon is killed while one request is pending, and again after that request is signed.
	for range 2 {
		runDaemon(os.Kill, func(url string) { require.True(t, clients[1].sendNextMessage(url)) })
	}
	for range *crashCount {
		var loadWorkers sync.WaitGroup
		runDaemon(os.Kill, func(url string) {
			for i := range clients {
				loadWorkers.Go(func() {
					for clients[i].sendNextMessage(url) { //nolint:revive // The loop condition sends the request.
					}
				})
			}
			time.Sleep(time.Duration(20+random.IntN(150)) * time.Millisecond)
		})
		loadWorkers.Wait()
	}
	runDaemon(syscall.SIGTERM, func(url string) {
		for i := range clients {
			for clients[i].request != nil {
				require.True(t, clients[i].sendNextMessage(url))
			}
		}
	})

	d.StartServer()
	export, report := exportAndVerify(t, d)
	var requestCount, responseCount int
	isPermitted := map[jsonvalue.Digest]bool{}
	for _, c := range clients {
		requestCount += c.requestCount
		responseCount += len(c.responses)
		for _, clientResponse := range c.responses {
			requireRecorded(t, export, clientResponse)
			require.False(t, isPermitted[clientResponse.digest], "a response was received after the request's permit")
			isPermitted[clientResponse.digest] = clientResponse.IsPermit()
		}
	}
	require.EqualValues(t, requestCount, report.ApprovedCount, "each request must have exactly one permit in the log")
	t.Logf("%d kills, %d requests, %d responses, %d entries", *crashCount+2, requestCount, responseCount, report.EntryCount)
}

func exportAndVerify(t *testing.T, d *testserver.Deployment) (*audit.Export, *audit.Report) {
	export, err := audit.OpenExport(d.ExportLedger())
	require.NoError(t, err)
	t.Cleanup(func() { _ = export.Close() })
	report, err := audit.VerifyLog(t.Context(), export, audit.Options{Deployment: d.ID})
	require.NoError(t, err)
	return export, report
}

func requireRecorded(t *testing.T, export *audit.Export, clientResponse observedResponse) {
	text, err := export.ReadEntry(clientResponse.Entry)
	require.NoError(t, err)
	entry, err := ledger.DecodeSummary(text)
	require.NoError(t, err)
	require.NotNil(t, entry.Decision)
	require.Equal(t, clientResponse.digest, entry.Decision.Digest)
	require.Equal(t, clientResponse.Code, entry.Decision.Response.Code)
}
