package calls

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"time"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

const (
	// sweepInterval is the time between sweeps of callTable, by the daemon's clock.
	sweepInterval = time.Hour
	// clockPollInterval is the delay between reads of that clock. A timer would miss a suspension or a clock step.
	clockPollInterval = time.Second
	// A transaction of a sweep ends once it has read maxSweepRows rows or maxSweepBytes bytes.
	maxSweepRows  = 256
	maxSweepBytes = 4 << 20
)

// RunReplySweeper removes the stored replies that are older than dedupRetention, immediately and then every
// sweepInterval, until ctx is done. Several daemons may run it on one store.
func (t *Tracker) RunReplySweeper(ctx context.Context) {
	var lastSweepTime time.Time
	for ticks := time.Tick(clockPollInterval); ; {
		if now := t.service.Now().Round(0); now.Sub(lastSweepTime).Abs() >= sweepInterval {
			lastSweepTime = now
			if err := t.removeExpiredReplies(ctx); err != nil && ctx.Err() == nil {
				t.logger.Error("failed to remove expired tool replies; the next sweep will retry", "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

// sweepPage is the result of scanning a range of callTable in one transaction.
type sweepPage struct {
	// expiredEntryIndexes maps the key of each call that has an expired reply to the call's EntryIndex.
	expiredEntryIndexes map[string]int64
	// nextKey is the inclusive start of the next range, or nil at the end of the table.
	nextKey []byte
}

func (t *Tracker) removeExpiredReplies(ctx context.Context) error {
	for startKey := []byte(nil); ctx.Err() == nil; {
		page, err := t.service.Sequencer.Read(ctx, func(view *statemachine.View, _ *ledger.Log) (*sweepPage, error) {
			return findExpiredReplies(view, startKey)
		})
		if err == nil && len(page.expiredEntryIndexes) > 0 {
			err = t.store.Update(ctx, page.removeReplies)
		}
		if err != nil || page.nextKey == nil {
			return err
		}
		startKey = page.nextKey
	}
	return ctx.Err()
}

// findExpiredReplies scans callTable from startKey, within maxSweepRows and maxSweepBytes.
func findExpiredReplies(view *statemachine.View, startKey []byte) (*sweepPage, error) {
	page := &sweepPage{expiredEntryIndexes: map[string]int64{}}
	var rowCount, byteCount int
	err := view.Records.Scan(callTable, startKey, nil, func(key, encodedCall []byte) error {
		var call Call
		if err := json.Unmarshal(encodedCall, &call); err != nil {
			return err
		}
		if len(call.Reply) > 0 && !call.isBlocking(view) {
			page.expiredEntryIndexes[string(key)] = call.EntryIndex
		}
		rowCount++
		byteCount += len(encodedCall)
		if rowCount < maxSweepRows && byteCount < maxSweepBytes {
			return nil
		}
		page.nextKey = append(bytes.Clone(key), 0)
		return store.ErrStop
	})
	return page, err
}

// removeReplies removes the reply of each expired call that no newer call has replaced. The row remains with its
// Generation, and is not completed: if the clock was ahead and is corrected, it blocks identical calls again.
func (p *sweepPage) removeReplies(writer store.Writer) error {
	for key, entryIndex := range p.expiredEntryIndexes {
		call, err := readCall(writer, []byte(key))
		if err != nil {
			return err
		}
		if call.EntryIndex != entryIndex || len(call.Reply) == 0 {
			continue
		}
		call.Reply = nil
		call.Status = wire.Unknown
		if err := store.ApplyWrites(writer, []store.Write{buildWrite(callTable, []byte(key), call)}); err != nil {
			return err
		}
	}
	return nil
}
