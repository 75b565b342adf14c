package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// ReplacementKeyFile stores the new log key from RequestKeyReplacement until two people have authorized it.
const ReplacementKeyFile = "replacement.key"

// RequestKeyReplacement generates a key to replace the lost log key of the ledger in storage, and returns
// the request that a maker and a checker must sign. It appends nothing to the ledger.
func RequestKeyReplacement(ctx context.Context, storage StorageConfig) (request *approvals.ReplacementRequest, err error) {
	s, err := storage.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	err = s.View(ctx, func(reader store.Reader) error {
		log, err := ledger.OpenLog(reader)
		if err != nil {
			return err
		}
		if keys, err := storage.ReadKeys(); err == nil {
			if _, err := findCurrentKey(log, keys); err == nil {
				return fmt.Errorf("%s contains the ledger's current key, so the key is not lost; run rotate-key without --lost", storage.GetPath(LogKeyFile))
			}
		}
		request, err = storage.buildReplacementRequest(ctx, audit.NewStoredLog(log))
		return err
	})
	return request, err
}

// RequestKeyReplacementForExport is RequestKeyReplacement for a deployment whose only remaining data is the export
// at exportPath. It writes the new key in dataDirectory.
func RequestKeyReplacementForExport(ctx context.Context, dataDirectory, exportPath string) (*approvals.ReplacementRequest, error) {
	export, err := audit.OpenExport(exportPath)
	if err != nil {
		return nil, err
	}
	defer export.Close()
	if err := os.MkdirAll(dataDirectory, 0o700); err != nil {
		return nil, err
	}
	return StorageConfig{DataDir: dataDirectory}.buildReplacementRequest(ctx, export)
}

func (c StorageConfig) buildReplacementRequest(ctx context.Context, log audit.Log) (*approvals.ReplacementRequest, error) {
	// The signers attest to this Merkle tree, so it must match the checkpoint that the lost key signed.
	if err := audit.CheckCheckpoint(ctx, log, ""); err != nil {
		return nil, err
	}
	genesisText, err := log.ReadEntry(0)
	if err != nil {
		return nil, err
	}
	genesisEntry, err := ledger.DecodeGenesis(genesisText)
	if err != nil {
		return nil, err
	}
	checkpoint, err := ledger.VerifyCheckpoint([]byte(log.Checkpoint()), genesisEntry.Genesis.LogKey)
	if err != nil {
		return nil, err
	}
	origin, _, _ := strings.Cut(genesisEntry.Genesis.LogKey, "+")
	key, err := c.prepareReplacementKey(origin, checkpoint.Rotations)
	if err != nil {
		return nil, err
	}
	return &approvals.ReplacementRequest{
		DeploymentID: jsonvalue.ComputeDigest(genesisText), LogKey: key.VerifierKey, TokenKey: key.FormatTokenKey(),
		Checkpoint: approvals.WitnessedCheckpoint{Size: checkpoint.N, Root: checkpoint.Hash},
	}, nil
}

// prepareReplacementKey returns the key in ReplacementKeyFile, which it generates if there is no such file.
// Running the command twice therefore does not invalidate a request that is being signed.
func (c StorageConfig) prepareReplacementKey(origin string, rotations []ledger.Rotation) (*ledger.Key, error) {
	path := c.GetReplacementKeyPath()
	if !fileExists(path) {
		key, err := ledger.GenerateKey(origin)
		if err != nil {
			return nil, err
		}
		return key, files.Create(path, ledger.Keyring{key}.Encode(), 0o600)
	}
	keys, err := readKeys(path)
	if err != nil {
		return nil, err
	}
	rotationIndex := slices.IndexFunc(rotations, func(rotation ledger.Rotation) bool { return rotation.LogKey == keys[0].VerifierKey })
	switch {
	case rotationIndex >= 0 && rotationIndex == len(rotations)-1:
		return nil, fmt.Errorf("%s contains the ledger's current key, so the key is not lost; rename it to %s", path, LogKeyFile)
	case rotationIndex >= 0 || keys[0].Name() != origin:
		return nil, fmt.Errorf("%s contains a retired key or another deployment's key; rename or delete the file, and run the command again", path)
	}
	return keys[0], nil
}

// findRequestedKey returns the key in keys that request names. path is the file that keys was read from.
func findRequestedKey(keys ledger.Keyring, path string, request *approvals.ReplacementRequest) (*ledger.Key, error) {
	key := keys.FindKey(request.LogKey)
	if key == nil || key.FormatTokenKey() != request.TokenKey {
		return nil, fmt.Errorf("the signed file names a key that is not in %s; use the key that rotate-key --lost generated with that file", path)
	}
	return key, nil
}

func newReplacementBuilder(request *approvals.ReplacementRequest) entryBuilder {
	return func(txn *statemachine.Txn, _ *ledger.Log) (*statemachine.WriteSet, error) {
		return txn.ApplyKeyReplacement(ledger.KeyReplacement{LogKey: request.LogKey, TokenKey: request.TokenKey, Statements: request.Statements})
	}
}

// ReplaceKey replaces the log key with the key in ReplacementKeyFile, as authorized by the signatures in request.
// If the signatures are rejected, it changes no file.
func ReplaceKey(ctx context.Context, storage StorageConfig, request *approvals.ReplacementRequest) (*ledger.Rotation, error) {
	s, err := storage.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	path := storage.GetReplacementKeyPath()
	if installedKeys, _ := storage.ReadKeys(); !fileExists(path) && installedKeys.FindKey(request.LogKey) != nil {
		return nil, fmt.Errorf("the signed file's key is already installed in %s; start the daemon", storage.GetPath(LogKeyFile))
	}
	keys, err := readKeys(path)
	if err != nil {
		return nil, err
	}
	key, err := findRequestedKey(keys, path, request)
	if err != nil {
		return nil, err
	}
	// The key is installed after the signatures are accepted, and before the transaction commits.
	installKey := func(*statemachine.Txn, *ledger.Log) (*statemachine.WriteSet, error) {
		return nil, storage.installKey(key)
	}
	writeSet, err := appendEntries(ctx, s, keys, upgradeIfNeeded, newReplacementBuilder(request), installKey)
	if err != nil {
		return nil, err
	}
	return writeSet.Entry.GetRotation(), os.Remove(path)
}

// installKey adds key to the key file. A file that cannot be parsed is renamed, never overwritten.
func (c StorageConfig) installKey(key *ledger.Key) error {
	path := c.GetPath(LogKeyFile)
	encodedKey := ledger.Keyring{key}.Encode()
	keys, err := c.ReadKeys()
	switch {
	case err == nil && keys.FindKey(key.VerifierKey) != nil:
		return nil
	case err == nil:
		return files.Append(path, append([]byte("\n"), encodedKey...))
	case !errors.Is(err, fs.ErrNotExist):
		if err := files.Rename(path, path+".unreadable-"+wire.NewID().String()); err != nil {
			return err
		}
	}
	return files.Create(path, encodedKey, 0o600)
}
