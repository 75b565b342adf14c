package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/store"
)

// PrepareKey appends a new key to LogKeyFile, unless the last key in the file is unused. It returns the unused key.
func PrepareKey(ctx context.Context, storage StorageConfig) (*ledger.Key, error) {
	s, err := storage.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	keys, err := storage.prepareKey(ctx, s)
	if err != nil {
		return nil, err
	}
	return keys[len(keys)-1], nil
}

// prepareKey implements PrepareKey on the open store s, and returns the keyring, whose last key is the unused one.
func (c StorageConfig) prepareKey(ctx context.Context, s store.Store) (ledger.Keyring, error) {
	keys, err := c.ReadKeys()
	if err != nil {
		return nil, err
	}
	var usedPublicKeys []string
	var currentKey *ledger.Key
	err = s.View(ctx, func(reader store.Reader) error {
		log, err := ledger.OpenLog(reader)
		if err != nil {
			return err
		}
		_, firstKey, err := log.ReadGenesis()
		if err != nil {
			return err
		}
		usedPublicKeys = []string{firstKey}
		for _, rotation := range log.Head.Rotations {
			usedPublicKeys = append(usedPublicKeys, rotation.LogKey)
		}
		currentKey, err = keys.FindCurrentKey(firstKey, log.Head.Rotations)
		return err
	})
	if lastKey := keys[len(keys)-1]; err != nil || lastKey.Name() == currentKey.Name() && !slices.Contains(usedPublicKeys, lastKey.VerifierKey) {
		return keys, err
	}
	nextKey, err := ledger.GenerateKey(currentKey.Name())
	if err != nil {
		return nil, err
	}
	if err := files.Append(c.GetPath(LogKeyFile), append([]byte("\n"), ledger.Keyring{nextKey}.Encode()...)); err != nil {
		return nil, err
	}
	// Read the file back, to verify that a daemon will find the new key.
	if keys, err = c.ReadKeys(); err == nil && keys.FindKey(nextKey.VerifierKey) == nil {
		err = fmt.Errorf("the key appended to %s cannot be read back, so the key was not rotated; save the file as UTF-8", c.GetPath(LogKeyFile))
	}
	return keys, err
}

// RotateKey rotates the log key to the key that PrepareKey added, or to a new key. The key is written to disk
// before the rotation entry is committed.
func RotateKey(ctx context.Context, storage StorageConfig) (*ledger.Rotation, error) {
	s, err := storage.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	keys, err := storage.prepareKey(ctx, s)
	if err != nil {
		return nil, err
	}
	return rotateToLastKey(ctx, s, keys)
}

var errNoNewerKey = errors.New("the key file contains no key newer than the current log key")

// rotateToLastKey appends a rotation to the last key in keys, or returns errNoNewerKey.
func rotateToLastKey(ctx context.Context, s store.Store, keys ledger.Keyring) (*ledger.Rotation, error) {
	writeSet, err := appendEntries(ctx, s, keys, func(txn *statemachine.Txn, log *ledger.Log) (*statemachine.WriteSet, error) {
		currentKey, err := findCurrentKey(log, keys)
		if err != nil {
			return nil, err
		}
		nextKey := keys[len(keys)-1]
		if nextKey.VerifierKey == currentKey.VerifierKey || nextKey.Name() != currentKey.Name() {
			return nil, errNoNewerKey
		}
		rotation, err := ledger.SignRotation(txn.Index, currentKey, nextKey)
		if err != nil {
			return nil, err
		}
		return txn.ApplyRotation(rotation)
	})
	if err != nil {
		return nil, err
	}
	return writeSet.Entry.Rotation, nil
}
