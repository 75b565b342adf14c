package sequencer

import (
	"cmp"
	"slices"
)

const (
	maxBatchSize = 512
	// maxBatchBytes bounds the sum of Job.SizeBytes in a batch. A single larger job is a batch by itself.
	maxBatchBytes = 2 << 20
	// maxUrgentJobs is the number of urgent jobs that precede all other jobs in one batch, so that urgent jobs cannot
	// starve decisions.
	maxUrgentJobs = maxBatchSize / 2
)

// splitBatch returns the next batch, and the rest of jobs in their order of arrival. It may overwrite jobs.
//
// Urgent jobs come first. If the others exceed the batch limits, each agent gets an equal share of the batch. The jobs of
// one agent are never reordered.
func splitBatch(jobs []*Job) (batch, remainingJobs []*Job) {
	if countFittingJobs(jobs) == len(jobs) && !slices.ContainsFunc(jobs, func(job *Job) bool { return job.IsUrgent }) {
		batch = append(batch, jobs...)
		clear(jobs)
		return batch, jobs[:0]
	}
	batch = sortByPriority(jobs)
	batch = batch[:countFittingJobs(batch)]
	for _, job := range batch {
		job.isTaken = true
	}
	return batch, slices.DeleteFunc(jobs, func(job *Job) bool { return job.isTaken })
}

// countFittingJobs returns the length of the longest prefix of jobs that is a valid batch.
func countFittingJobs(jobs []*Job) int {
	totalBytes := 0
	for jobCount, job := range jobs {
		totalBytes += job.SizeBytes
		if jobCount == maxBatchSize || jobCount > 0 && totalBytes > maxBatchBytes {
			return jobCount
		}
	}
	return len(jobs)
}

// sortByPriority returns a copy of jobs, sorted by the share of a batch that each job's agent has used once the
// job is added. The oldest job follows the urgent ones regardless of its share, so that a large job cannot starve.
func sortByPriority(jobs []*Job) []*Job {
	const urgentRank, oldestRank = -2, -1
	usedBytesByAgent := map[string]int{}
	urgentCount := 0
	for _, job := range jobs {
		if job.IsUrgent && urgentCount < maxUrgentJobs {
			urgentCount++
			job.priorityRank = urgentRank
			continue
		}
		isOldest := len(usedBytesByAgent) == 0
		usedBytesByAgent[job.Agent] += max(job.SizeBytes, maxBatchBytes/maxBatchSize)
		job.priorityRank = usedBytesByAgent[job.Agent]
		if isOldest {
			job.priorityRank = oldestRank
		}
	}
	return slices.SortedStableFunc(slices.Values(jobs), func(a, b *Job) int { return cmp.Compare(a.priorityRank, b.priorityRank) })
}
