package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/wire"
)

const (
	// maxResidentMiB is the limit on the daemon's resident memory under every hostile load.
	maxResidentMiB = 1024
	// loadRampDuration is how long a hostile load runs before the measurement starts.
	loadRampDuration = 2 * time.Second
)

func (b *benchmark) benchmarkIsolation(ctx context.Context) error {
	fmt.Println("\nAnother agent's decisions and a person's freezes, while one client is hostile")
	fmt.Printf("  %-50s %10s %12s %10s %9s %9s\n", "", "p99", "100 KB, max", "freeze, max", "failures", "peak RSS")
	for _, load := range hostileLoads {
		if err := b.measureIsolation(ctx, load); err != nil {
			return fmt.Errorf("%s: %w", load.title, err)
		}
	}
	return nil
}

func (b *benchmark) measureIsolation(ctx context.Context, load hostileLoad) error {
	p, err := b.startDaemon(ctx)
	if err != nil {
		return err
	}
	defer p.destroy()
	otherToken := client.NewToken()
	err = activateDocument(ctx, p, wire.KindAgent, "other", wire.Agent{Name: "other", Actions: []string{action}, Tokens: []wire.Token{{Hash: wire.HashToken(otherToken)}}})
	if err != nil {
		return err
	}
	loadContext, stopLoad := context.WithCancel(ctx)
	runner := &loadRunner{daemon: p, ctx: loadContext, http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024}}}
	defer runner.workers.Wait()
	defer stopLoad()
	if err := load.start(runner); err != nil {
		return err
	}
	time.Sleep(loadRampDuration)

	// The requests are sent without the Go client, whose retries would hide a failure.
	sendDeniedClaim := func(memoBytes int) func() bool {
		return func() bool {
			claim := newClaim(memoBytes)
			claim.Signals = mustParse(`{"receiptAttached": false}`)
			return sendRequest(ctx, http.DefaultClient, http.MethodPost, p.url+"/v1/decisions", otherToken, claim.AppendJSON(nil)) == http.StatusForbidden
		}
	}
	freezeAction := func() bool {
		_, err := p.checker.FreezeScope(ctx, wire.Scope{Person: "checker"}, rand.Text())
		return err == nil
	}
	var small, large, freezes probeResult
	var probes sync.WaitGroup
	probes.Go(func() { small = runProbe(b.duration, 10*time.Millisecond, sendDeniedClaim(defaultMemoBytes)) })
	probes.Go(func() { large = runProbe(b.duration, 200*time.Millisecond, sendDeniedClaim(100_000)) })
	probes.Go(func() { freezes = runProbe(b.duration, 500*time.Millisecond, freezeAction) })
	probes.Wait()

	peakMiB := p.readMemoryMiB("VmHWM")
	fmt.Printf("  %-50s %7.0f ms %9.0f ms %8.0f ms %9d %5d MiB\n", load.title, small.getPercentileMillis(99), large.getPercentileMillis(100), freezes.getPercentileMillis(100),
		small.failureCount+large.failureCount+freezes.failureCount, peakMiB)
	if peakMiB == 0 || peakMiB > maxResidentMiB {
		printResult("the daemon exited, or exceeded %d MiB of resident memory", maxResidentMiB)
	}
	return nil
}

// probeResult contains the sorted latencies of one kind of request.
type probeResult struct {
	latencies    []time.Duration
	failureCount int
}

// runProbe calls send once per interval for duration. A slow response does not delay the next request.
func runProbe(duration, interval time.Duration, send func() (isSuccess bool)) (result probeResult) {
	var mutex sync.Mutex
	var requests sync.WaitGroup
	for ticks, endTime := time.Tick(interval), time.Now().Add(duration); time.Now().Before(endTime); <-ticks {
		requests.Go(func() {
			startTime := time.Now()
			isSuccess := send()
			latency := time.Since(startTime)
			mutex.Lock()
			defer mutex.Unlock()
			result.latencies = append(result.latencies, latency)
			if !isSuccess {
				result.failureCount++
			}
		})
	}
	requests.Wait()
	slices.Sort(result.latencies)
	return result
}

func (r probeResult) getPercentileMillis(percentile int) float64 {
	return r.latencies[(len(r.latencies)*percentile+99)/100-1].Seconds() * 1000
}

// sendRequest returns the response's status, or 0 if there is none.
func sendRequest(ctx context.Context, httpClient *http.Client, method, url, token string, body []byte) (status int) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return 0
	}
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := httpClient.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode
}

// readMemoryMiB returns a field of the daemon's /proc/PID/status, or 0 if the process has ended.
func (p *daemon) readMemoryMiB(field string) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.command.Process.Pid))
	_, value, isFound := strings.Cut(string(status), field+":")
	if !isFound {
		return 0
	}
	kibibytes, _ := strconv.Atoi(strings.Fields(value)[0])
	return kibibytes >> 10
}
