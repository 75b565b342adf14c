package service

import (
	"context"
	"fmt"
	"time"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// leaseTable maps the id of a pending request to the time, in Unix milliseconds, at which a daemon leased it. It can
// prevent a decision that is not a permit, and never changes one.
var leaseTable = store.Table{Name: "signing-leases"}

// leaseDuration bounds the effect of a lease whose daemon has stopped.
const leaseDuration = time.Minute

var errRequestLeased = wire.Problemf(wire.CodeUnavailable, "a person is signing this pending request; send the same request again")

// signingLeases extends requestLocks to the other daemons of a shared store. A lease costs two commits, so a
// signature acquires one only after its preparation has become stale.
type signingLeases struct {
	store    store.Store
	isShared bool
	clock    func() time.Time
}

// acquireLeases leases the requests ids, and returns the function that releases them.
func (l signingLeases) acquireLeases(ctx context.Context, ids []wire.ID) (release func(), err error) {
	if !l.isShared {
		return func() {}, nil
	}
	release = func() {
		_ = l.writeLeases(context.WithoutCancel(ctx), ids, nil) // a lease that is not deleted expires
	}
	return release, l.writeLeases(ctx, ids, ledger.EncodeInt64(l.clock().UnixMilli()))
}

func (l signingLeases) writeLeases(ctx context.Context, ids []wire.ID, value []byte) error {
	writes := make([]store.Write, len(ids))
	for i, id := range ids {
		writes[i] = store.Write{Table: leaseTable, Key: id[:], Value: value}
	}
	return l.store.Update(ctx, func(writer store.Writer) error { return store.ApplyWrites(writer, writes) })
}

// checkNotLeased returns errRequestLeased if the request id has an unexpired lease.
func (l signingLeases) checkNotLeased(view *statemachine.View, id wire.ID) error {
	if !l.isShared {
		return nil
	}
	stored, err := view.Records.Get(leaseTable, id[:])
	if err != nil {
		return fmt.Errorf("%w: %w", statemachine.ErrStore, err)
	}
	if stored != nil && l.clock().Sub(time.UnixMilli(ledger.DecodeInt64(stored))).Abs() < leaseDuration {
		return errRequestLeased
	}
	return nil
}
