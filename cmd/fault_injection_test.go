//go:build unix

package cmd_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/testutil/pgtest"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

var failureRoundCount = flag.Int("failures", 1, "the number of times that TestThreeDaemonsAreLinearizableUnderFaults kills each daemon and crashes PostgreSQL")

// daemonCluster is a set of daemon processes that share one PostgreSQL database.
type daemonCluster struct {
	t          *testing.T
	deployment *testserver.Deployment
	startTime  time.Time
	daemons    [3]atomic.Pointer[testserver.Process]
}

// sendToRandomDaemon posts body to path on a random daemon, like a load balancer. It returns status 0 if the result is
// indeterminate.
func (cluster *daemonCluster) sendToRandomDaemon(random *rand.Rand, path string, body []byte) (status int, responseBody []byte) {
	if status, responseBody = sendPost(cluster.t, cluster.daemons[random.IntN(len(cluster.daemons))].Load().URL+path, cluster.deployment.Token, body); status == 0 || status >= 500 {
		time.Sleep(10 * time.Millisecond)
		return 0, nil
	}
	return status, responseBody
}

func (cluster *daemonCluster) getElapsedNanos() int64 { return int64(time.Since(cluster.startTime)) }

// runPartition runs concurrent callers that race to consume each approval of partition partitionIndex, while the
// approver's key is revoked.
func (cluster *daemonCluster) runPartition(partitionIndex int) *partitionHistory {
	d := cluster.deployment
	key := fmt.Sprint("approver-", partitionIndex)
	h := &partitionHistory{indeterminateCallTimes: map[operation]int64{}}
	var requests [requestsPerPartition]*wire.Request
	for i := range requests {
		requests[i] = testserver.NewExpenseRequest(cluster.t, "C-1042", fmt.Sprint("C-", partitionIndex, "-", i), "E-17", key, "4800", fmt.Sprint(computeAmount(i)))
		requests[i].Approvals = []wire.Envelope{d.PresignApproval(key, requests[i])}
	}
	revocation := d.SignStatement(key+"/spare", approvals.Statement{Type: approvals.TypeKeyRevocation, RevokedKeyFingerprint: d.GetFingerprint(key)})
	attemptOperation := func(random *rand.Rand, op operation) bool {
		callTime := cluster.getElapsedNanos()
		result := resultIndeterminate
		if op.isRevocation {
			if status, responseBody := cluster.sendToRandomDaemon(random, "/v1/statements", testserver.EncodeJSON(cluster.t, wire.Submission{Envelope: revocation}).AppendCanonical(nil)); status != 0 {
				assert.Equal(cluster.t, http.StatusOK, status, string(responseBody))
				result = resultRevoked
			}
		} else if status, responseBody := cluster.sendToRandomDaemon(random, "/v1/decisions", requests[op.requestIndex].AppendJSON(nil)); status != 0 {
			clientResponse := observedResponse{digest: requests[op.requestIndex].Digest()}
			assert.NoError(cluster.t, jsonvalue.Decode(responseBody, &clientResponse.DecisionResponse), string(responseBody))
			h.mutex.Lock()
			h.responses = append(h.responses, clientResponse)
			result = clientResponse.Code
			h.mutex.Unlock()
		}
		h.recordOperation(op, callTime, cluster.getElapsedNanos(), result)
		return result != resultIndeterminate
	}
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(uint64(partitionIndex), uint64(caller)))
			for iteration := range requestsPerPartition {
				// Adjacent requests are reordered, so that they also race for the remaining budget.
				op := operation{requestIndex: iteration ^ random.IntN(4)}
				if caller == 0 && iteration == 20+partitionIndex*13%40 {
					op = operation{isRevocation: true}
				}
				for !attemptOperation(random, op) && cluster.t.Context().Err() == nil { //nolint:revive // The loop condition sends the operation.
				}
			}
		})
	}
	callers.Wait()
	return h
}

func TestThreeDaemonsAreLinearizableUnderFaults(t *testing.T) {
	binaryDirectory := testserver.BuildBinaries(t)
	c := pgtest.StartForTest(t)
	d := testserver.StartWithStorage(t, testserver.NewStorage(t, c.DSN))
	d.ActivateExpensePolicy("1.1.0", "", fmt.Sprintf(`"id": "each", "sum": "parameters.amount", "per": "parameters.employeeId", "window": "24h", "max": %d, "reason": "Budget exceeded."`, partitionBudget))
	histories := make([]*partitionHistory, 150**failureRoundCount)
	for partitionIndex := range histories {
		name := fmt.Sprint("approver-", partitionIndex)
		d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, d.NewPerson(name, []wire.Role{wire.Approver}, name, name+"/spare")))
	}
	d.Stop()
	cluster := &daemonCluster{t: t, deployment: d, startTime: time.Now()}
	startDaemon := func(i int) {
		process, err := testserver.StartProcess(t.Context(), binaryDirectory, d.StorageConfig)
		require.NoError(t, err)
		cluster.daemons[i].Store(process)
	}
	for i := range cluster.daemons {
		startDaemon(i)
	}

	var loadWorkers sync.WaitGroup
	var nextPartition, completedCount atomic.Int64
	var isStopping atomic.Bool
	for range 4 {
		loadWorkers.Go(func() {
			for partitionIndex := int(nextPartition.Add(1)) - 1; partitionIndex < len(histories) && !isStopping.Load(); partitionIndex = int(nextPartition.Add(1)) - 1 {
				histories[partitionIndex] = cluster.runPartition(partitionIndex)
				completedCount.Add(1)
			}
		})
	}
	// Each fault is injected after further progress, so that it occurs under load and proves recovery from the previous
	// fault.
	waitForProgress := func() {
		initialCount := completedCount.Load()
		require.Eventually(t, func() bool { return completedCount.Load() >= initialCount+3 }, time.Minute, time.Millisecond)
	}
	for range *failureRoundCount {
		for i := range cluster.daemons {
			waitForProgress()
			require.Error(t, cluster.daemons[i].Load().Stop(os.Kill))
			startDaemon(i)
		}
		waitForProgress()
		require.NoError(t, errors.Join(c.Crash(t.Context()), c.Resume(t.Context())))
		waitForProgress()
		require.NoError(t, cluster.daemons[0].Load().Signal(syscall.SIGSTOP))
		// The other daemons continue serving, even if the suspended daemon owns the database lock.
		require.Eventually(t, func() bool {
			status, _ := sendPost(t, cluster.daemons[1].Load().URL+"/v1/decisions", d.Token, []byte(`{"action": "probe"}`))
			return status == http.StatusForbidden
		}, time.Minute, time.Millisecond)
		require.NoError(t, cluster.daemons[0].Load().Signal(syscall.SIGCONT))
	}
	waitForProgress()
	isStopping.Store(true)
	loadWorkers.Wait()
	for i := range cluster.daemons {
		require.NoError(t, cluster.daemons[i].Load().Stop(syscall.SIGTERM))
	}

	d.StartServer()
	export, report := exportAndVerify(t, d)
	resultCounts := map[jsonvalue.Code]int{}
	indeterminateCount := 0
	for partitionIndex, h := range histories[:completedCount.Load()] {
		require.Equal(t, porcupine.Ok, h.checkLinearizability(), "partition %d", partitionIndex)
		for _, clientResponse := range h.responses {
			requireRecorded(t, export, clientResponse)
			resultCounts[clientResponse.Code]++
		}
		indeterminateCount += len(h.indeterminateCallTimes)
	}
	assert.Len(t, resultCounts, 4, "each of the four response codes must occur")
	assert.Positive(t, indeterminateCount)
	assert.Empty(t, report.RestoreIndexes)
	t.Logf("%d partitions, %d entries, %d indeterminate operations, response codes: %v", completedCount.Load(), report.EntryCount, indeterminateCount, resultCounts)
}
