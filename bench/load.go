package main

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json/v2"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/parmana/parmana/wire"
	"golang.org/x/sync/errgroup"
)

//go:embed load.lua
var loadScript []byte

// loadTarget contains the endpoints of one service, and a generator of request bodies that the service must permit.
type loadTarget struct {
	urls  []string
	token string
	// outcome is the outcome of every response. The default is approve.
	outcome wire.Outcome
	newBody func() ([]byte, error)
}

type measurement struct {
	ApprovedCount  int   `json:"approved"`
	OtherCount     int   `json:"other"`
	ExhaustedCount int   `json:"exhausted"`
	DurationMicros int64 `json:"micros"`
	P50            int64 `json:"p50"`
	P99            int64 `json:"p99"`
}

func (m measurement) computeRate() float64 {
	return float64(m.ApprovedCount) / float64(m.DurationMicros) * 1e6
}

// measureLoad runs a one-second warm-up against target, which also estimates the body count, and then measures it.
func (b *benchmark) measureLoad(ctx context.Context, target loadTarget, connectionCount int) (measurement, error) {
	warmUpResult, err := b.runLoadWithRetry(ctx, target, connectionCount, time.Second, 5000*runtime.NumCPU())
	if err != nil {
		return measurement{}, err
	}
	return b.runLoadWithRetry(ctx, target, connectionCount, b.duration, int(1.5*warmUpResult.computeRate()*b.duration.Seconds()))
}

// runLoadWithRetry calls sendBodies, and retries with three times bodyCount if the bodies are exhausted before duration.
func (b *benchmark) runLoadWithRetry(ctx context.Context, target loadTarget, connectionCount int, duration time.Duration, bodyCount int) (measurement, error) {
	m, err := b.sendBodies(ctx, target, connectionCount, duration, bodyCount)
	if m.ExhaustedCount > 0 {
		return b.runLoadWithRetry(ctx, target, connectionCount, duration, 3*bodyCount)
	}
	return m, err
}

// sendBodies runs wrk against all of target.urls concurrently, sending each body once. The latencies in the result
// are those of the slowest endpoint.
func (b *benchmark) sendBodies(ctx context.Context, target loadTarget, connectionCount int, duration time.Duration, bodyCount int) (total measurement, err error) {
	scriptPath := filepath.Join(b.directory, "load.lua")
	endpointCount := len(target.urls)
	if err := os.WriteFile(scriptPath, loadScript, 0o600); err != nil {
		return total, err
	}
	getBodiesPath := func(i int) string { return filepath.Join(b.directory, fmt.Sprint("bodies", i)) }
	for i := range endpointCount {
		if err := writeLines(getBodiesPath(i), bodyCount/endpointCount, target.newBody); err != nil {
			return total, err
		}
	}
	var group errgroup.Group
	measurements := make([]measurement, endpointCount)
	for i, url := range target.urls {
		group.Go(func() (err error) {
			measurements[i], err = runWrk(ctx, url, connectionCount/endpointCount, duration, scriptPath, getBodiesPath(i), target)
			return err
		})
	}
	err = group.Wait()
	for _, m := range measurements {
		total.ApprovedCount += m.ApprovedCount
		total.OtherCount += m.OtherCount
		total.ExhaustedCount += m.ExhaustedCount
		total.DurationMicros = max(total.DurationMicros, m.DurationMicros)
		total.P50 = max(total.P50, m.P50)
		total.P99 = max(total.P99, m.P99)
	}
	return total, err
}

// runWrk runs wrk against url. It returns an error unless every response has the outcome of target.
func runWrk(ctx context.Context, url string, connectionCount int, duration time.Duration, scriptPath, bodiesPath string, target loadTarget) (m measurement, err error) {
	output, err := exec.CommandContext(ctx, "wrk", "-t1", "-c"+strconv.Itoa(connectionCount), fmt.Sprintf("-d%.0fs", duration.Seconds()),
		"--timeout", "10s", "-s", scriptPath, url, "--", bodiesPath, target.token, string(cmp.Or(target.outcome, wire.Approve))).CombinedOutput()
	_, result, isFound := strings.Cut(string(output), "RESULT ")
	if err != nil || !isFound {
		return m, fmt.Errorf("running wrk failed; check that it is installed: %w\n%s", err, output)
	}
	switch err := json.Unmarshal([]byte(result), &m); {
	case err != nil:
		return m, err
	case m.OtherCount > m.ExhaustedCount*connectionCount || // After exhaustion, each connection may repeat the last body.
		m.ApprovedCount == 0:
		return m, fmt.Errorf("%s returned %d permits and %d other responses", url, m.ApprovedCount, m.OtherCount)
	}
	return m, nil
}
