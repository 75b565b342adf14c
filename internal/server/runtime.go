package server

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// minSoftLimitBytes leaves a quarter of 1 GiB for the program's code and the mapped pages of the index.
const minSoftLimitBytes = 768 << 20

// TuneRuntime raises GOMAXPROCS by 2 and sets a soft memory limit. The environment variables GOMAXPROCS and
// GOMEMLIMIT take precedence.
func TuneRuntime() {
	// The sequencer's goroutine is blocked in fsync half of the time. Without a spare P it would be scheduled behind
	// every queued signature check after each fsync, leaving the disk and the CPUs alternately idle.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 2)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		go maintainSoftLimit()
	}
}

// maintainSoftLimit keeps the soft limit at minSoftLimitBytes, or at 1.5 times the live memory if that is more. With a
// fixed limit, a deployment whose documents and indexes exceed that limit would collect garbage continuously.
func maintainSoftLimit() {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	for {
		metrics.Read(samples)
		liveBytes := int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
		debug.SetMemoryLimit(max(minSoftLimitBytes, liveBytes*3/2))
		time.Sleep(time.Second)
	}
}
