package main

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/parmana/parmana/wire"
)

// benchmarkBacktest backtests the expense policy with a tenth of its limit, through the daemon and from exportPath.
func (b *benchmark) benchmarkBacktest(ctx context.Context, d *daemon, exportPath string) error {
	draftPath := filepath.Join(d.directory, "draft.json")
	if err := os.WriteFile(draftPath, bytes.Replace(readExpensePolicy(), []byte("25000"), []byte("2500"), 1), 0o600); err != nil {
		return err
	}
	for _, source := range []struct {
		name string
		args []string
	}{{"the daemon", nil}, {"an export", []string{"--export", exportPath}}} {
		var rates []float64
		var result wire.BacktestResult
		var peakMiB int64
		for range 3 {
			command := d.newCLICommand(ctx, append([]string{"policy", "history", draftPath, "--json"}, source.args...)...)
			startTime := time.Now()
			output, err := command.Output()
			if err == nil {
				err = json.Unmarshal(output, &result)
			}
			if err != nil || result.ChangedDecisions.Count == 0 {
				return fmt.Errorf("policy history found no change: %w\n%s", err, output)
			}
			rates = append(rates, float64(result.DecisionCount)/time.Since(startTime).Seconds())
			peakMiB = max(peakMiB, getPeakMiB(command.ProcessState))
		}
		printResult("policy history, from %s: %.0f decisions per second; %d of %d change; peak memory %d MiB; rounds: %.0f",
			source.name, computeMedian(rates), result.ChangedDecisions.Count, result.DecisionCount, peakMiB, rates)
	}
	return nil
}
