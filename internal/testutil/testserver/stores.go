package testserver

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/store"
)

// RequirePostgres skips the test unless the ledger is in PostgreSQL, which multiple daemons require.
func (d *Deployment) RequirePostgres() {
	if d.PostgresDSN == "" {
		d.t.Skip("PARMANA_TEST_POSTGRES is not set")
	}
}

// FaultInjectingStore wraps a store and makes writes fail on demand.
type FaultInjectingStore struct {
	store.Store
	// ShouldFailAfterCommit, if true, makes the next write that appends an entry commit and then return an error.
	ShouldFailAfterCommit *atomic.Bool
	// IsUnavailable, if non-nil and true, makes every write fail.
	IsUnavailable *atomic.Bool
}

// Update implements store.Store.
func (s FaultInjectingStore) Update(ctx context.Context, writeFunc func(store.Writer) error) error {
	if s.IsUnavailable != nil && s.IsUnavailable.Load() {
		return errors.New("injected fault: the store is unavailable")
	}
	var logBefore, logAfter *ledger.Log
	err := s.Store.Update(ctx, func(writer store.Writer) (err error) {
		if logBefore, err = ledger.OpenLog(writer); err == nil {
			err = writeFunc(writer)
		}
		if err == nil {
			logAfter, err = ledger.OpenLog(writer)
		}
		return err
	})
	if err == nil && logAfter.Head.Size > logBefore.Head.Size && s.ShouldFailAfterCommit.Swap(false) {
		return errors.New("injected fault: the connection was lost after the commit")
	}
	return err
}
