package sequencer

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/statemachine"
)

func addJobs(t *testing.T, q *queue, jobCount int, template Job) (jobs []*Job) {
	t.Helper()
	for range jobCount {
		job := new(template)
		require.NoError(t, q.addJob(job))
		jobs = append(jobs, job)
	}
	return jobs
}

func requireBatch(t *testing.T, q *queue, expected ...*Job) {
	t.Helper()
	batch := q.takeBatch()
	require.Len(t, batch, len(expected))
	for i := range batch {
		require.Same(t, expected[i], batch[i], "job %d", i)
	}
}

func TestP7LargeJobsDelayNeitherAFreezeNorAnotherAgent(t *testing.T) {
	q := newQueue()
	largeJobs := addJobs(t, q, 100, Job{Agent: "large", SizeBytes: 1_000_000})
	smallJobs := addJobs(t, q, 2, Job{Agent: "small", SizeBytes: 1000})
	freezeJob := addJobs(t, q, 1, Job{IsUrgent: true})[0]
	requireBatch(t, q, freezeJob, largeJobs[0], smallJobs[0], smallJobs[1], largeJobs[1])
	requireBatch(t, q, largeJobs[2], largeJobs[3])
}

func TestP7AFullQueueHasRoomForAnotherAgent(t *testing.T) {
	q := newQueue()
	addJobs(t, q, maxQueueLength, Job{Agent: "flood", IsSheddable: true})
	require.ErrorIs(t, q.addJob(&Job{Agent: "flood", IsSheddable: true}), ErrOverloaded)
	otherJob := addJobs(t, q, 1, Job{Agent: "other", IsSheddable: true})[0]
	batch := q.takeBatch()
	assert.Len(t, batch, maxBatchSize)
	assert.Same(t, otherJob, batch[1])
}

func TestAJobAboveTheByteLimitIsCommittedOnceItIsTheOldest(t *testing.T) {
	q := newQueue()
	proposalJob := addJobs(t, q, 1, Job{SizeBytes: 2 * maxBatchBytes})[0]
	smallJobs := addJobs(t, q, 1, Job{Agent: "small"})
	requireBatch(t, q, proposalJob)
	requireBatch(t, q, smallJobs...)
}

func TestUrgentJobsLeaveRoomForDecisions(t *testing.T) {
	q := newQueue()
	addJobs(t, q, 2*maxBatchSize, Job{IsUrgent: true})
	decisionJob := addJobs(t, q, 1, Job{Agent: "payer"})[0]
	assert.Same(t, decisionJob, q.takeBatch()[maxUrgentJobs+1])
}

func TestAStalePreparationIsRejectedTheThirdTime(t *testing.T) {
	var retryFlags []bool
	_, err := RetryWhileStale(func(isRetry bool) (*statemachine.WriteSet, error) {
		retryFlags = append(retryFlags, isRetry)
		return nil, statemachine.ErrStale
	})
	require.ErrorIs(t, err, ErrTooManyAttempts)
	assert.Equal(t, []bool{false, true, true}, retryFlags)
}
