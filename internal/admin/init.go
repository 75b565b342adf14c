package admin

import (
	"context"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// InitDeployment creates a deployment with founders in storage, which must not contain one. On failure it creates no deployment.
func InitDeployment(ctx context.Context, storage StorageConfig, founders []wire.Person) (state *statemachine.State, err error) {
	if err := statemachine.ValidateFounders(founders); err != nil {
		return nil, err
	}
	key, err := ledger.GenerateKey(ledger.NewOrigin())
	if err != nil {
		return nil, err
	}
	genesis := &ledger.Genesis{FormatVersion: ledger.Format, SemanticsVersion: ledger.Semantics, LogKey: key.VerifierKey, Founders: founders}
	keys := ledger.Keyring{key}
	err = storage.createDeployment(ctx, keys, func(s store.Store) error {
		writeSet, err := appendEntries(ctx, s, keys, func(txn *statemachine.Txn, _ *ledger.Log) (*statemachine.WriteSet, error) {
			return txn.ApplyGenesis(genesis)
		})
		if err == nil {
			state = writeSet.State
		}
		return err
	})
	return state, err
}
