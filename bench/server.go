package main

import (
	"context"
	"errors"
	"fmt"
	"os"
)

func (b *benchmark) benchmarkServer(ctx context.Context) error {
	fmt.Printf("\nSigned, logged decisions: wrk -t1 for %s, a new approval in each request, every response checked to be approve\n", b.duration)
	return b.compareSignedDecisions(ctx)
}

func (b *benchmark) compareSignedDecisions(ctx context.Context) error {
	if err := b.compareWithOPA(ctx, "64 connections", b.roundCount, 64, newSignedWorkload(defaultMemoBytes)); err != nil {
		return err
	}
	if err := b.compareWithOPA(ctx, "1 connection", b.countShortRounds(), 1, newSignedWorkload(defaultMemoBytes)); err != nil {
		return err
	}
	return b.compareWithOPA(ctx, "64 connections, 16 KiB", b.countShortRounds(), 64, newSignedWorkload(16<<10))
}

func (b *benchmark) benchmarkAllowedCalls(ctx context.Context) error {
	fmt.Println("\nLogged calls that a guard allows, with no signature")
	return b.compareWithOPA(ctx, "64 connections", b.countShortRounds(), 64, allowedCallWorkload)
}

// countShortRounds returns the number of rounds of a secondary comparison.
func (b *benchmark) countShortRounds() int { return (b.roundCount + 1) / 2 }

// compareWithOPA prints both servers' results for each of roundCount alternating rounds, and the medians of their ratios.
func (b *benchmark) compareWithOPA(ctx context.Context, title string, roundCount, connectionCount int, load workload) error {
	if err := b.findOPA(ctx); err != nil {
		return err
	}
	fmt.Printf("  %-26s %-8s %12s %9s %9s\n", title, "", "per second", "median", "p99")
	var speedups, p50Ratios, p99Ratios []float64
	for round := range roundCount {
		parmanaResult, opaResult, err := b.measureBothServers(ctx, fmt.Sprint("round ", round+1), connectionCount, load)
		if err != nil {
			return err
		}
		speedups = append(speedups, parmanaResult.computeRate()/opaResult.computeRate())
		p50Ratios = append(p50Ratios, float64(parmanaResult.P50)/float64(opaResult.P50))
		p99Ratios = append(p99Ratios, float64(parmanaResult.P99)/float64(opaResult.P99))
	}
	printResult("%.2fx OPA's throughput; rounds: %.2f", computeMedian(speedups), speedups)
	printResult("%.2f of OPA's median latency; rounds: %.2f", computeMedian(p50Ratios), p50Ratios)
	printResult("%.2f of OPA's p99 latency; rounds: %.2f", computeMedian(p99Ratios), p99Ratios)
	return nil
}

// measureBothServers measures a new Parmana daemon, and then a new OPA server.
func (b *benchmark) measureBothServers(ctx context.Context, title string, connectionCount int, load workload) (parmanaResult, opaResult measurement, err error) {
	d, err := b.startDaemon(ctx)
	if err != nil {
		return parmanaResult, opaResult, err
	}
	daemonTarget, err := load.newDaemonTarget(ctx, d)
	if err == nil {
		parmanaResult, err = b.measureLoad(ctx, daemonTarget, connectionCount)
	}
	d.destroy()
	if err != nil {
		return parmanaResult, opaResult, err
	}
	opa, target, err := b.startOPA(ctx, load)
	if err != nil {
		return parmanaResult, opaResult, err
	}
	opaResult, err = b.measureLoad(ctx, target, connectionCount)
	opa.stop()
	if err = errors.Join(err, os.Remove(b.getOPALogPath())); err != nil {
		return parmanaResult, opaResult, err
	}
	printRow(title, "Parmana", parmanaResult)
	printRow(fmt.Sprintf("  %.2fx", parmanaResult.computeRate()/opaResult.computeRate()), "OPA", opaResult)
	return parmanaResult, opaResult, nil
}

func (b *benchmark) measureDaemon(ctx context.Context, d *daemon, connectionCount, memoBytes int) (measurement, error) {
	target, err := d.newLoadTarget(ctx, memoBytes)
	if err != nil {
		return measurement{}, err
	}
	return b.measureLoad(ctx, target, connectionCount)
}

func printRow(title, server string, m measurement) {
	fmt.Printf("  %-26s %-8s %12.0f %6.2f ms %6.1f ms\n", title, server, m.computeRate(), float64(m.P50)/1000, float64(m.P99)/1000)
}
