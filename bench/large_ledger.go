package main

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// benchmarkLargeLedger fills a ledger through the API, and times the operations that its size could slow down.
func (b *benchmark) benchmarkLargeLedger(ctx context.Context) error {
	fmt.Printf("\nA ledger of %d signed decisions, with random resource IDs\n", b.entryCount)
	fullDaemon, err := b.startDaemon(ctx)
	if err != nil {
		return err
	}
	defer func() { fullDaemon.destroy() }()
	if err := b.fillLedger(ctx, fullDaemon, b.entryCount); err != nil {
		return err
	}
	fullDaemon.stop()
	if err := fullDaemon.startServer(ctx); err != nil {
		return err
	}
	printResult("startup time: %d ms", fullDaemon.startupDuration.Milliseconds())
	if err := b.benchmarkAuditCommands(ctx, fullDaemon); err != nil {
		return err
	}
	var throughputRatios []float64
	for range b.roundCount {
		emptyDaemon, err := b.startDaemon(ctx)
		if err != nil {
			return err
		}
		emptyResult, err := b.measureDaemon(ctx, emptyDaemon, 64, defaultMemoBytes)
		emptyDaemon.destroy()
		fullResult, fullErr := b.measureDaemon(ctx, fullDaemon, 64, defaultMemoBytes)
		if err = errors.Join(err, fullErr); err != nil {
			return err
		}
		throughputRatios = append(throughputRatios, fullResult.computeRate()/emptyResult.computeRate())
	}
	printResult("%.2f of an empty store's throughput; rounds: %.2f", computeMedian(throughputRatios), throughputRatios)
	return b.benchmarkConsolePages(ctx, fullDaemon)
}

func (b *benchmark) benchmarkAuditCommands(ctx context.Context, d *daemon) error {
	exportPath := filepath.Join(d.directory, "ledger.jsonl")
	status, err := d.maker.GetStatus(ctx)
	if err != nil {
		return err
	}
	timeAuditCommand := func(args ...string) (elapsed time.Duration, peakMiB int64, err error) {
		command := d.newCLICommand(ctx, append([]string{"audit"}, args...)...)
		startTime := time.Now()
		if err := runCommand(command); err != nil {
			return 0, 0, err
		}
		return time.Since(startTime), getPeakMiB(command.ProcessState), nil
	}
	for _, args := range [][]string{{"export", exportPath}, {"show", "500"}, {"show", "500", "--export", exportPath}, {"log", "--resource", "none"}} {
		elapsed, _, err := timeAuditCommand(args...)
		if err != nil {
			return err
		}
		fmt.Printf("  %6.2f s  audit %s\n", elapsed.Seconds(), strings.ReplaceAll(strings.Join(args, " "), exportPath, "FILE"))
	}
	if err := b.benchmarkBacktest(ctx, d, exportPath); err != nil {
		return err
	}
	initialEd25519Rate := measureEd25519Rate()
	elapsed, verifyPeakMiB, err := timeAuditCommand("verify", exportPath)
	if err != nil {
		return err
	}
	rate := float64(status.EntryCount) / elapsed.Seconds()
	ed25519Rate := (initialEd25519Rate + measureEd25519Rate()) / 2
	printResult("verify: %.0f entries per second, %.2f of the %.0f raw Ed25519 verifications per second on all cores", rate, rate/ed25519Rate, ed25519Rate)
	printResult("verify: peak memory %d MiB", verifyPeakMiB)
	return nil
}

// newCLICommand returns a parmanactl command with args that authenticates with the maker's key.
func (d *daemon) newCLICommand(ctx context.Context, args ...string) *exec.Cmd {
	command := d.newCommand(ctx, "parmanactl", args...)
	command.Env = append(os.Environ(), "HOME="+d.directory, "XDG_CONFIG_HOME="+d.directory,
		"PARMANA_URL="+d.url, "PARMANA_KEY="+filepath.Join(d.directory, "maker"), "PARMANA_DEPLOYMENT="+string(d.deployment))
	return command
}

// getPeakMiB returns the maximum resident set size in state. Linux reports KiB, and a child inherits the peak of
// this process, so the result is an upper bound.
func getPeakMiB(state *os.ProcessState) int64 { return state.SysUsage().(*syscall.Rusage).Maxrss >> 10 }

// measureEd25519Rate returns the standard library's Ed25519 verifications per second on all cores.
func measureEd25519Rate() float64 {
	const window = 4 * time.Second
	publicKey, privateKey, _ := ed25519.GenerateKey(nil)
	message := make([]byte, 100)
	signature := ed25519.Sign(privateKey, message)
	var verified atomic.Int64
	startTime := time.Now()
	_ = runConcurrently(runtime.NumCPU(), func() error {
		for time.Since(startTime) < window && ed25519.Verify(publicKey, message, signature) {
			verified.Add(1)
		}
		return nil
	})
	return float64(verified.Load()) / window.Seconds()
}
