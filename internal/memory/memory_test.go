package memory

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

var firstAgent = Client{Kind: Agent, Name: "first"}

func newTestBudget() *Budget { return NewBudget(func(error) {}) }

func mustReserve(t *testing.T, budget *Budget, client Client) *Reservation {
	t.Helper()
	reservation, err := budget.Reserve(client)
	require.NoError(t, err)
	return &reservation
}

// fillShare reserves values for client, from the largest to the smallest, until the budget rejects each size.
func fillShare(t *testing.T, budget *Budget, client Client) {
	for estimatedBytes := int64(maxReservationBytes); estimatedBytes > 0; {
		reservation, err := budget.Reserve(client)
		if err != nil {
			return
		}
		if reservation.StartWork(t.Context(), estimatedBytes, 0) != nil {
			reservation.Release()
			estimatedBytes /= 2
		}
		reservation.EndWork()
	}
}

func TestP7FullSharesLeaveMemoryForOthers(t *testing.T) {
	budget := newTestBudget()
	fillShare(t, budget, firstAgent)
	_, err := budget.Reserve(firstAgent)
	require.ErrorIs(t, err, errShareExceeded)
	largest := mustReserve(t, budget, Client{Kind: Agent, Name: "second"})
	require.NoError(t, largest.StartWork(t.Context(), EstimateWorstCaseJSON(wire.MaxRequestBytes), 0))

	for agentIndex := range 100 {
		fillShare(t, budget, Client{Kind: Agent, Name: fmt.Sprint(agentIndex)})
	}
	assert.LessOrEqual(t, budget.GetUsage()[Agent], int64(BudgetBytes-governanceBytes))
	mustReserve(t, budget, Client{Kind: Person, Name: "asha"})
	mustReserve(t, budget, Client{})
}

func TestIdleBudgetAdmitsAnyEstimate(t *testing.T) {
	for _, kind := range []ClientKind{Anonymous, Agent, Executor, Person} {
		assert.NoError(t, mustReserve(t, newTestBudget(), Client{Kind: kind}).StartWork(t.Context(), 1<<40, 0), kind)
	}
}

func TestP7UnreadResponsesBlockOnlyTheClientsLargeRequests(t *testing.T) {
	budget := newTestBudget()
	person := Client{Kind: Person, Name: "asha"}
	response := mustReserve(t, budget, person)
	response.ResizeForResponse(largeShareBytes + 1)
	request := mustReserve(t, budget, person)
	require.NoError(t, request.StartWork(t.Context(), maxSmallBytes, 0))
	require.ErrorIs(t, request.StartWork(t.Context(), PageBytes, 0), errShareExceeded)
	response.Release()
	require.NoError(t, request.StartWork(t.Context(), PageBytes, 0))
}

func TestP7LargeValuesOfOneClientAreProcessedInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newTestBudget()
		running := mustReserve(t, budget, firstAgent)
		require.NoError(t, running.StartWork(t.Context(), maxConcurrentWorkBytes, QueueTimeout))
		require.NoError(t, mustReserve(t, budget, firstAgent).StartWork(t.Context(), maxUnqueuedWorkBytes, QueueTimeout))
		queued := mustReserve(t, budget, firstAgent)
		require.ErrorIs(t, queued.StartWork(t.Context(), PageBytes, QueueTimeout), errShareExceeded)

		results := make(chan error, 1)
		ctx, disconnect := context.WithCancel(t.Context())
		go func() { results <- queued.StartWork(ctx, PageBytes, QueueTimeout) }()
		disconnect()
		synctest.Wait()
		require.Len(t, results, 1)
		require.Error(t, <-results)

		go func() { results <- queued.StartWork(t.Context(), PageBytes, QueueTimeout) }()
		synctest.Wait()
		require.Empty(t, results)
		running.DiscardValue()
		require.NoError(t, <-results)
	})
}

// interruptibleWriter fails the read of a request's body when its read deadline is set.
type interruptibleWriter struct {
	http.ResponseWriter
	body *io.PipeReader
}

func (w interruptibleWriter) SetReadDeadline(time.Time) error { return w.body.Close() }

func TestP7AnonymousRequestEvictsTheOldestUpload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newTestBudget()
		const uploadCount = smallShareBytes / minReservationBytes
		evictedIndexes := make(chan int, uploadCount)
		for uploadIndex := range uploadCount {
			reservation := mustReserve(t, budget, Client{})
			body, _ := io.Pipe()
			defer body.Close()
			go func() {
				defer reservation.Release()
				_, err := reservation.ReadBody(interruptibleWriter{body: body}, &http.Request{Body: body, ContentLength: 100}, BodyLimit{MaxBytes: 100}, nil)
				if err == errBudgetFull { //nolint:errorlint // ReadBody does not wrap it.
					evictedIndexes <- uploadIndex
				}
			}()
			synctest.Wait()
		}
		request := mustReserve(t, budget, Client{})
		assert.Equal(t, 0, <-evictedIndexes)
		require.ErrorIs(t, request.StartWork(t.Context(), maxUnqueuedWorkBytes, 0), errBudgetFull)
		time.Sleep(evictionGracePeriod)
		require.NoError(t, request.StartWork(t.Context(), maxUnqueuedWorkBytes, 0))
		synctest.Wait()
		assert.Len(t, evictedIndexes, maxUnqueuedWorkBytes/minReservationBytes-1)
		assert.EqualValues(t, smallShareBytes, budget.GetUsage()[Anonymous])
	})
}

func TestReadBodyEnforcesTheLimitAndTheContentLength(t *testing.T) {
	const maxBytes = 100_000
	for _, c := range []struct {
		sentBytes, contentLength int
		expectedError            string
	}{
		{0, 0, ""}, {InitialBufferBytes, InitialBufferBytes, ""}, {maxBytes, maxBytes, ""}, {maxBytes, -1, ""},
		{maxBytes + 1, -1, "too large"}, {0, maxBytes + 1, "too large"}, {10, 11, "truncated"},
	} {
		text := strings.Repeat("x", c.sentBytes)
		request := &http.Request{Body: io.NopCloser(iotest.HalfReader(strings.NewReader(text))), ContentLength: int64(c.contentLength)}
		body, err := mustReserve(t, newTestBudget(), firstAgent).ReadBody(httptest.NewRecorder(), request, BodyLimit{MaxBytes: maxBytes, Message: "too large"}, nil)
		if c.expectedError != "" {
			require.ErrorContains(t, err, c.expectedError, c)
			continue
		}
		require.NoError(t, err, c)
		assert.Equal(t, text, string(body), c)
	}
}

func TestRandomOperationsStayWithinTheBudgetAndLeakNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(16, 1))
	budget := newTestBudget()
	reservations := make([]Reservation, 200)
	for range 20_000 {
		reservation := &reservations[random.IntN(len(reservations))]
		switch operation := random.IntN(6); {
		case reservation.charge.byteCount == 0:
			*reservation, _ = budget.Reserve(Client{Kind: ClientKind(random.IntN(4)), Name: fmt.Sprint(random.IntN(3))})
		case operation == 0:
			reservation.Release()
		case operation == 1:
			*reservation = reservation.Move()
		default:
			_ = reservation.StartWork(t.Context(), 1<<random.IntN(29), 0)
		}
		require.LessOrEqual(t, budget.usedBytes, int64(BudgetBytes))
	}
	for index := range reservations {
		reservations[index].Release()
	}
	assert.Zero(t, budget.usedBytes)
	for client, a := range budget.accounts {
		assert.Zero(t, a.bytesByClass, client)
		assert.True(t, a.workSemaphore.TryAcquire(maxConcurrentWorkBytes), client)
	}
}

func TestSmallRequestAllocatesNothing(t *testing.T) {
	budget := newTestBudget()
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		reservation, _ := budget.Reserve(firstAgent)
		defer reservation.Release()
		_ = reservation.StartWork(t.Context(), 20<<10, QueueTimeout)
		reservation.ResizeForResponse(500)
	}))
}

func measureLiveHeap() int64 {
	runtime.GC()
	runtime.GC() // The second cycle empties the pools of the JSON decoder.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestEstimateExceedsTheParsedSize(t *testing.T) {
	var members strings.Builder
	for memberIndex := range 33 {
		fmt.Fprintf(&members, `"%c":0,`, '0'+memberIndex)
	}
	for _, element := range []string{
		"0", "[]", "{}", `""`, "1e20", `"\\"`, `["\"",[]]`, `{"":0}`, "{" + strings.TrimSuffix(members.String(), ",") + "}",
		strings.Repeat("[", 60) + strings.Repeat("]", 60),
	} {
		text := []byte("[" + strings.Repeat(element+",", 200_000/(len(element)+1)) + "0]")
		initialBytes := measureLiveHeap()
		value, err := jsonvalue.Parse(text)
		require.NoError(t, err)
		parsedBytes := measureLiveHeap() - initialBytes
		assert.Greater(t, EstimateJSON(text), parsedBytes+EstimateText(len(value.String()))/2, element)
	}
}

func TestEstimateIgnoresPunctuationOnlyInUTF8Strings(t *testing.T) {
	text := `"` + strings.Repeat(`[{,:\"`, 1000) + `"`
	assert.Equal(t, EstimateText(len(text)), EstimateJSON(text))
	assert.Equal(t, EstimateWorstCaseJSON(len(text)+2), EstimateJSON("\xff\xfe"+text))
}

func TestP7EvictionInterruptsAnHTTP2Upload(t *testing.T) {
	budget := newTestBudget()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reservation, _ := budget.Reserve(Client{})
		defer reservation.Release()
		_, err := reservation.ReadBody(w, r, BodyLimit{MaxBytes: 100}, nil)
		fmt.Fprint(w, r.Proto, " ", err)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	body, _ := io.Pipe()
	defer body.Close()
	var competitor sync.WaitGroup
	defer competitor.Wait()
	competitor.Go(func() {
		assert.Eventually(t, func() bool {
			budget.mutex.Lock()
			defer budget.mutex.Unlock()
			return budget.anonymousUploads.Len() == 1
		}, 20*time.Second, time.Millisecond)
		fillShare(t, budget, Client{})
	})
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, body)
	require.NoError(t, err)
	response, err := server.Client().Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Equal(t, "HTTP/2.0 "+errBudgetFull.Error(), string(text))
}
