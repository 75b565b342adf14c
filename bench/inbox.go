package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/client/admin"
)

func (b *benchmark) benchmarkInbox(ctx context.Context) error {
	fmt.Println("\nThe inbox cycle through the Go client: submit, read, sign, repeat (three durable entries)")
	for _, concurrency := range []int{64, 1} {
		d, err := b.startDaemon(ctx)
		if err != nil {
			return err
		}
		rate, medianLatency, err := b.measureThroughput(concurrency, func() error { return d.runInboxCycle(ctx) })
		d.destroy()
		if err != nil {
			return err
		}
		fmt.Printf("  concurrency %2d: %5.0f cycles per second, median %.1f ms\n", concurrency, rate, medianLatency.Seconds()*1000)
	}
	return nil
}

// measureThroughput calls operation repeatedly from concurrency goroutines for b.duration, and returns the calls
// per second and the median latency.
func (b *benchmark) measureThroughput(concurrency int, operation func() error) (rate float64, medianLatency time.Duration, err error) {
	var mutex sync.Mutex
	var latencies []time.Duration
	startTime := time.Now()
	err = runConcurrently(concurrency, func() error {
		for callStartTime := startTime; callStartTime.Sub(startTime) < b.duration; callStartTime = time.Now() {
			if err := operation(); err != nil {
				return err
			}
			mutex.Lock()
			latencies = append(latencies, time.Since(callStartTime))
			mutex.Unlock()
		}
		return nil
	})
	if err != nil {
		return 0, 0, err
	}
	return float64(len(latencies)) / time.Since(startTime).Seconds(), computeMedian(latencies), nil
}

func (d *daemon) runInboxCycle(ctx context.Context) error {
	claim := newClaim(defaultMemoBytes)
	_, err := d.agent.Submit(ctx, claim)
	pendingErr, ok := errors.AsType[*client.NotApprovedError](err)
	if !ok || pendingErr.Answer.Pending == nil {
		return fmt.Errorf("a new claim was not pending: %w", err)
	}
	pending, err := d.maker.GetPendingRequest(ctx, pendingErr.Answer.Pending.ID)
	if err != nil {
		return err
	}
	resource, err := admin.ExtractSubject(&pending.ApprovalView, "")
	if err != nil {
		return err
	}
	if _, err := d.maker.ApproveRequest(ctx, pending, resource); err != nil {
		return err
	}
	_, err = d.agent.Submit(ctx, claim)
	return err
}
