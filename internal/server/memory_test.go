package server_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

// rawClient sends requests that a well-behaved HTTP client cannot, each on its own connection.
type rawClient struct {
	t           *testing.T
	address     string
	connections []net.Conn
	readers     sync.WaitGroup
	// rejectionCount counts the responses with status 429 or 503 and a Retry-After header.
	rejectionCount atomic.Int64
	successCount   atomic.Int64
}

func newRawClient(t *testing.T, d *testserver.Deployment) *rawClient {
	c := &rawClient{t: t, address: strings.TrimPrefix(d.URL, "http://")}
	t.Cleanup(c.closeConnections)
	return c
}

// sendText opens connectionCount connections, writes text to each, and counts the responses in the background.
func (c *rawClient) sendText(connectionCount int, text string) {
	for range connectionCount {
		connection, err := new(net.Dialer).DialContext(c.t.Context(), "tcp", c.address)
		require.NoError(c.t, err)
		c.connections = append(c.connections, connection)
		c.readers.Go(func() { c.countResponse(connection) })
		_, _ = io.WriteString(connection, text) // The daemon may reject the request and close the connection.
	}
}

func (c *rawClient) countResponse(connection net.Conn) {
	response, err := http.ReadResponse(bufio.NewReader(connection), nil)
	if err != nil {
		return
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		c.successCount.Add(1)
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		if assert.Equal(c.t, "1", response.Header.Get("Retry-After")) {
			c.rejectionCount.Add(1)
		}
	}
}

func (c *rawClient) requireRejections(minCount int64) {
	c.t.Helper()
	require.EventuallyWithT(c.t, func(collect *assert.CollectT) {
		assert.GreaterOrEqual(collect, c.rejectionCount.Load(), minCount)
	}, 20*time.Second, 10*time.Millisecond)
}

func (c *rawClient) closeConnections() {
	for _, connection := range c.connections {
		_ = connection.Close()
	}
	c.readers.Wait()
}

func formatRawRequest(route, header, body string) string {
	return fmt.Sprintf("%s HTTP/1.1\r\nHost: x\r\n%s\r\nContent-Length: %d\r\n\r\n%s", route, header, len(body), body)
}

// formatUnfinishedRequest returns a request whose body has bodyBytes bytes, without the last one.
func formatUnfinishedRequest(route, header string, bodyBytes int) string {
	return strings.TrimSuffix(formatRawRequest(route, header, strings.Repeat(" ", bodyBytes)), " ")
}

// newClaimWithArray returns a claim with an array of about byteCount bytes, which is dense in parsed values.
func newClaimWithArray(t *testing.T, byteCount int) *wire.Request {
	return newClaim(t, `"claimId"`, `"items": [`+strings.Repeat("[],", byteCount/3)+`[]], "claimId"`)
}

// newOtherAgentCheck enrolls a second agent, and returns a function that requires its large request to be decided.
func newOtherAgentCheck(t *testing.T, d *testserver.Deployment) (requireDecision func()) {
	decide := enrollOtherAgent(t, d)
	request := newClaim(t, "Taxi", strings.Repeat("x", 200_000))
	return func() {
		t.Helper()
		d.RequireStatus("428 approval_required", decide(request))
	}
}

func startDeploymentWithMetrics(t *testing.T) *testserver.Deployment {
	d := testserver.Start(t)
	d.MetricsListenAddress = "127.0.0.1:0"
	d.Restart()
	return d
}

// waitForReservedBytes waits until the metric of the clients of clientKind equals expectedBytes.
func waitForReservedBytes(t *testing.T, d *testserver.Deployment, clientKind string, expectedBytes float64) {
	t.Helper()
	address := regexp.MustCompile(`http://[\d.:]+/metrics`).FindString(d.ReadLog())
	pattern := regexp.MustCompile(`parmana_request_memory_bytes{client="` + clientKind + `"} (\S+)`)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
		response, err := http.DefaultClient.Do(request)
		require.NoError(c, err)
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		match := pattern.FindSubmatch(text)
		require.NotNil(c, match)
		reservedBytes, _ := strconv.ParseFloat(string(match[1]), 64)
		assert.InDelta(c, expectedBytes, reservedBytes, 0)
	}, 30*time.Second, 50*time.Millisecond)
}

func measureLiveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// measurePeakHeap returns the largest live heap that it samples while run runs.
func measurePeakHeap(run func()) (peakBytes int64) {
	var isDone atomic.Bool
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for !isDone.Load() {
			peakBytes = max(peakBytes, measureLiveHeap())
			time.Sleep(10 * time.Millisecond)
		}
	})
	defer isDone.Store(true) // run may fail the test.
	run()
	isDone.Store(true)
	sampler.Wait()
	return peakBytes
}

// The test is not parallel, because it measures the heap of the process.
func TestP7WaitsParseTheirRequestInTurnAndDoNotHoldIt(t *testing.T) {
	const waitCount = 16
	d := startDeploymentWithMetrics(t)
	request := newClaimWithArray(t, 200_000) // The parsed request occupies over 6 MiB.
	id := d.SubmitPending(request)
	initialBytes := measureLiveHeap()
	waitText := formatRawRequest("GET /v1/pending/"+id.String()+"?wait=60s", "Authorization: Bearer "+d.Token, "")
	waiters := newRawClient(t, d)
	waiters.sendText(waitCount, waitText)
	waitForReservedBytes(t, d, "agent", waitCount*16<<10)
	assert.Less(t, measureLiveHeap()-initialBytes, int64(16<<20))

	disconnecting := newRawClient(t, d)
	disconnecting.sendText(1, waitText)
	waitForReservedBytes(t, d, "agent", (waitCount+1)*16<<10)
	disconnecting.closeConnections()
	waitForReservedBytes(t, d, "agent", waitCount*16<<10)

	peakBytes := measurePeakHeap(func() {
		d.RequireStatus("200", d.SignAndSubmit("asha", testserver.NewDecline(request, id, "")))
		waiters.readers.Wait()
	})
	assert.Less(t, peakBytes-initialBytes, int64(48<<20))
	assert.EqualValues(t, waitCount, waiters.successCount.Load())
}

func TestP7UnfinishedBodiesAreLimitedToTheAgentsShare(t *testing.T) {
	t.Parallel()
	d := startDeploymentWithMetrics(t)
	requireOtherDecision := newOtherAgentCheck(t, d)
	for _, route := range []string{"POST /v1/decisions", "POST /mcp"} {
		sender := newRawClient(t, d)
		sender.sendText(100, formatUnfinishedRequest(route, "Authorization: Bearer "+d.Token, 1<<20))
		sender.requireRejections(20)
		requireOtherDecision()
		d.SubmitPending(newClaim(t))
		sender.closeConnections()
		waitForReservedBytes(t, d, "agent", 0)
	}
}

func TestP7UnfinishedAnonymousBodiesDoNotBlockAFreeze(t *testing.T) {
	t.Parallel()
	d := startDeploymentWithMetrics(t)
	for _, c := range []struct {
		route                      string
		bodyBytes, connectionCount int
	}{{"POST /v1/statements", 256 << 10, 64}, {"POST /login", 64 << 10, 256}} {
		// connectionCount bodies fill the share.
		sender := newRawClient(t, d)
		sender.sendText(c.connectionCount+20, formatUnfinishedRequest(c.route, "Origin: "+d.ConsoleURL, c.bodyBytes))
		sender.requireRejections(20)
		d.RequireStatus("200", d.SignAndSubmit("meera", newFreeze(wire.Scope{})))
		sender.closeConnections()
		waitForReservedBytes(t, d, "anonymous", 0)
	}
}

// startWithBlockedSource starts a deployment whose source responds once release is called.
func startWithBlockedSource(t *testing.T) (d *testserver.Deployment, callCount *atomic.Int64, release func()) {
	callCount = new(atomic.Int64)
	released := make(chan struct{})
	d = startWithSource(t, wire.Source{}, func(w http.ResponseWriter, r *http.Request) {
		callCount.Add(1)
		select {
		case <-released:
			fmt.Fprint(w, receiptResponse)
		case <-r.Context().Done():
		}
	})
	return d, callCount, func() { close(released) }
}

func TestP7ConcurrentArraysAreQueuedAndThenRejected(t *testing.T) {
	d, _, release := startWithBlockedSource(t)
	defer release()
	requireOtherDecision := newOtherAgentCheck(t, d)
	// The source keeps each admitted request parsed for 3 seconds.
	request := d.NewTravelRequest(`"claimId"`, `"items": [`+strings.Repeat("[],", 20_000)+`[]], "claimId"`)
	sender := newRawClient(t, d)
	sender.sendText(32, formatRawRequest("POST /v1/decisions", "Authorization: Bearer "+d.Token, string(request.AppendJSON(nil))))
	sender.requireRejections(24)
	requireOtherDecision()
}

func TestP7SlowSourceDoesNotBlockAnotherAgentsLargeRequest(t *testing.T) {
	const requestCount = 12
	d, callCount, release := startWithBlockedSource(t)
	requireOtherDecision := newOtherAgentCheck(t, d)
	memo := strings.Repeat("x", 70_000)
	responses := make(chan []testserver.Response, 1)
	go func() {
		responses <- runConcurrently(requestCount, func(i int) testserver.Response {
			return d.RequestDecision(d.NewTravelRequest("Taxi", memo, "C-1042", fmt.Sprint("C-", i)))
		})
	}()
	assert.Eventually(t, func() bool { return callCount.Load() == requestCount }, 20*time.Second, time.Millisecond)
	requireOtherDecision()
	release()
	// A request that had to wait for one of the twelve requests would have made the source time out.
	assert.Equal(t, map[string]int{"428 approval_required": requestCount}, countResults(<-responses))
}

func TestP7ProblemDoesNotRepeatALargeKey(t *testing.T) {
	d := startDeployment(t)
	response := d.RequireStatus("400 unknown_field", d.SendRequest("POST /v1/statements", "", `{"`+strings.Repeat("k", 200_000)+`": 1}`))
	assert.Less(t, len(response.Body.String()), 4<<10)
}
