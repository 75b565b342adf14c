package backtest

import (
	"context"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// RunOnExport backtests draft against the export at path. It returns an error if the entries do not match the export's checkpoint.
func RunOnExport(ctx context.Context, path string, deployment jsonvalue.Digest, query wire.BacktestQuery, draft *validator.LoadedDocument) (*wire.BacktestResult, error) {
	var resets ledger.ResetPoints
	result, err := runExportPass(ctx, path, deployment, query, draft, nil, &resets)
	if err != nil || len(resets) == 0 {
		return result, err
	}
	// A clock reset changes which entries are in the period, and is only found after those entries.
	return runExportPass(ctx, path, deployment, query, draft, resets, new(ledger.ResetPoints))
}

// runExportPass makes one pass over the export at path. It corrects times with knownResets, and appends the
// clock resets that it reads to foundResets.
func runExportPass(ctx context.Context, path string, deployment jsonvalue.Digest, query wire.BacktestQuery, draft *validator.LoadedDocument, knownResets ledger.ResetPoints, foundResets *ledger.ResetPoints) (*wire.BacktestResult, error) {
	var backtestRun *Backtest
	var chunk []byte
	isPastPeriod := false
	err := audit.StreamExport(ctx, path, deployment, func(index int64, line []byte) error {
		*foundResets = audit.TrackClockResets(*foundResets, line)
		// Corrected times never decrease, so the period is one contiguous index range.
		if !isPastPeriod && (backtestRun == nil || !query.Until.IsZero()) {
			entryTime, err := ledger.ParseTime(line)
			if err != nil {
				return audit.NewFailuref(index, audit.Integrity, "the entry's time cannot be parsed: %v", err)
			}
			entryTime = knownResets.CorrectTime(index, entryTime)
			isPastPeriod = !query.Until.IsZero() && !entryTime.Before(query.Until)
			if backtestRun == nil && !entryTime.Before(query.Since) {
				backtestRun = Start(&query, draft, index, index)
			}
		}
		if backtestRun != nil && !isPastPeriod {
			chunk = append(append(chunk, line...), '\n')
		}
		if len(chunk) < ChunkBytes {
			return ctx.Err()
		}
		err := backtestRun.AddLines(chunk)
		chunk = backtestRun.AcquireBuffer()
		return err
	})
	if err != nil || backtestRun == nil {
		return new(wire.BacktestResult), err
	}
	if err := backtestRun.AddLines(chunk); err != nil {
		return nil, err
	}
	return backtestRun.Finish()
}
