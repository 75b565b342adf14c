package testserver

import (
	"runtime"
	"strings"
	"sync/atomic"
)

// probedOperationCount counts the parses and evaluations of this process.
var probedOperationCount atomic.Int64

// checkOperation is the probe's observer in every test that starts a daemon in its own process. It checks
// invariant P7, and panics if the sequencer's writer parses a request or evaluates a policy.
func checkOperation(operation string) {
	probedOperationCount.Add(1)
	if isServingWriter() {
		panic("the sequencer's writer started to " + operation)
	}
}

// CountProbedOperations returns the number of parses and evaluations that have been checked so far.
func CountProbedOperations() int64 { return probedOperationCount.Load() }

// isServingWriter reports whether the caller runs in a job of the sequencer. An upgrade does not count, because it
// completes before the daemon serves.
func isServingWriter() bool {
	var programCounters [64]uintptr
	frames := runtime.CallersFrames(programCounters[:runtime.Callers(2, programCounters[:])])
	for {
		frame, hasNext := frames.Next()
		if strings.Contains(frame.Function, "/internal/sequencer.(*Sequencer).applyBatch") {
			return true
		}
		if !hasNext || strings.HasSuffix(frame.Function, ".ApplyUpgrade") {
			return false
		}
	}
}
