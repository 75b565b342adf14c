// Bench measures Parmana and comparable engines in one run on one machine. docs/performance.md describes the
// method and the results. Run it from this directory, on an otherwise idle machine:
//
//	go run . [flags] [part...]
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"time"
)

// benchmark contains the settings and the temporary directory of one run.
type benchmark struct {
	directory  string
	opaPath    string
	duration   time.Duration
	roundCount int
	entryCount int
	// postgresDSN is the PostgreSQL server for new daemons, or empty for the file store.
	postgresDSN string
}

var benchmarkParts = []struct {
	name string
	run  func(*benchmark, context.Context) error
}{
	{"server", (*benchmark).benchmarkServer},
	{"allowed", (*benchmark).benchmarkAllowedCalls},
	{"postgres", (*benchmark).benchmarkPostgres},
	{"inbox", (*benchmark).benchmarkInbox},
	{"engine", (*benchmark).benchmarkEngine},
	{"analysis", (*benchmark).benchmarkAnalysis},
	{"budgets", (*benchmark).benchmarkBudgets},
	{"guards", (*benchmark).benchmarkGuards},
	{"gateway", (*benchmark).benchmarkGateway},
	{"playbooks", (*benchmark).benchmarkPlaybooks},
	{"crowds", (*benchmark).benchmarkConnections},
	{"isolation", (*benchmark).benchmarkIsolation},
	{"commands", (*benchmark).benchmarkCommands},
	{"history", (*benchmark).benchmarkLargeLedger},
}

func main() {
	b := new(benchmark)
	flag.DurationVar(&b.duration, "duration", 4*time.Second, "the duration of each load test")
	flag.IntVar(&b.roundCount, "rounds", 9, "the number of measurements of each server")
	flag.IntVar(&b.entryCount, "entries", 1_000_000, "the number of entries in the large ledger")
	flag.StringVar(&b.opaPath, "opa", "", "the path of an OPA binary (default: build "+opaModule+")")
	flag.StringVar(&b.directory, "dir", "", "the parent directory for data, which must be on a disk, not in memory (default: the user's cache directory)")
	flag.Func("echo", "run only the MCP echo server of the gateway part, on this `address` or on stdio", serveEcho)
	flag.Parse()
	if err := b.run(flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *benchmark) run(selectedParts []string) (err error) {
	var partNames []string
	for _, part := range benchmarkParts {
		partNames = append(partNames, part.name)
	}
	for _, name := range selectedParts {
		if !slices.Contains(partNames, name) {
			return fmt.Errorf("unknown part %q; the parts are %v", name, partNames)
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	// The default is not os.TempDir, which is often a memory file system where fsync does nothing.
	if b.directory == "" {
		if b.directory, err = createCacheDirectory(); err != nil {
			return err
		}
	}
	if b.directory, err = os.MkdirTemp(b.directory, "run-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.directory)
	if err := runCommand(exec.CommandContext(ctx, "go", "build", "-C", "..", "-o", b.directory, "./cmd/...")); err != nil {
		return err
	}
	fmt.Printf("%s/%s, %d cores, %s\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version())
	for _, part := range benchmarkParts {
		if len(selectedParts) == 0 || slices.Contains(selectedParts, part.name) {
			if err := part.run(b, ctx); err != nil {
				return fmt.Errorf("%s: %w", part.name, err)
			}
		}
	}
	return nil
}

func createCacheDirectory() (string, error) {
	cacheDirectory, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	directory := filepath.Join(cacheDirectory, "parmana-bench")
	return directory, os.MkdirAll(directory, 0o700)
}

func runCommand(command *exec.Cmd) error {
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command, err, output)
	}
	return nil
}

// printResult prints one indented result line.
func printResult(format string, args ...any) {
	fmt.Printf("  %s\n", fmt.Sprintf(format, args...))
}

func computeMedian[T int64 | float64 | time.Duration](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
