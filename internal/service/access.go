package service

import (
	"context"

	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/sequencer"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/wire"
)

// The roles that may read each kind of data. Every enrolled person may read the active documents.
var (
	requestReaderRoles  = []wire.Role{wire.Approver, wire.Auditor}
	proposalReaderRoles = []wire.Role{wire.Maker, wire.Checker, wire.Auditor}
	ledgerReaderRoles   = []wire.Role{wire.Auditor}
)

// A page of results ends at whichever of these limits it reaches first.
const (
	maxPageItems = 500
	maxPageBytes = 4 << 20
)

// readAsPerson runs query if caller is a person who has one of roles.
func readAsPerson[T any](ctx context.Context, s *sequencer.Sequencer, caller authn.Caller, roles []wire.Role, query func(*statemachine.View, *ledger.Log) (T, error)) (T, error) {
	return s.Read(ctx, func(view *statemachine.View, log *ledger.Log) (result T, err error) {
		if _, err = caller.RequirePerson(view, roles...); err != nil {
			return result, err
		}
		return query(view, log)
	})
}

// requireAgent wraps apply so that it runs only if caller is still an enrolled agent when the writer reaches it.
func requireAgent(caller authn.Caller, apply sequencer.ApplyFunc) sequencer.ApplyFunc {
	return func(txn *statemachine.Txn) (*statemachine.WriteSet, error) {
		if _, err := caller.RequireAgent(txn.View); err != nil {
			return nil, err
		}
		return apply(txn)
	}
}
