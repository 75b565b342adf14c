// Package issuer manages a daemon's signing keys across rotations, and issues and verifies execution tokens.
package issuer

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/mod/sumdb/note"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/internal/token"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Issuer is safe for concurrent use.
type Issuer struct {
	readKeyring   func() (ledger.Keyring, error)
	currentKeySet atomic.Pointer[keySet]
}

// keySet is the keys of a log that has had rotationCount rotations.
type keySet struct {
	rotationCount int
	signingKey    *ledger.Key
	// retiredKeys lists the earlier keys that the keyring still has.
	retiredKeys []retiredKey
}

type retiredKey struct {
	publicKey token.Key
	// rotationIndex and rotationTime are those of the entry that retired the key.
	rotationIndex int64
	rotationTime  time.Time
}

// New returns an Issuer that calls readKeyring at first use and after each rotation.
func New(readKeyring func() (ledger.Keyring, error)) *Issuer {
	return &Issuer{readKeyring: readKeyring}
}

// GetSigner returns the key that signs the checkpoints of log. It reloads the keys if log has a new rotation.
// It must have succeeded once before any other method is called.
func (i *Issuer) GetSigner(log *ledger.Log) (note.Signer, error) {
	cachedKeySet := i.currentKeySet.Load()
	if cachedKeySet != nil && cachedKeySet.rotationCount >= len(log.Head.Rotations) {
		return cachedKeySet.signingKey, nil
	}
	keys, err := i.loadKeySet(log)
	if err != nil {
		return nil, err
	}
	i.currentKeySet.CompareAndSwap(cachedKeySet, keys)
	return keys.signingKey, nil
}

func (i *Issuer) loadKeySet(log *ledger.Log) (*keySet, error) {
	_, publicKey, err := log.ReadGenesis()
	if err != nil {
		return nil, err
	}
	keyring, err := i.readKeyring()
	if err != nil {
		return nil, err
	}
	keys := &keySet{rotationCount: len(log.Head.Rotations)}
	if keys.signingKey, err = keyring.FindCurrentKey(publicKey, log.Head.Rotations); err != nil {
		return nil, err
	}
	for _, rotation := range log.Head.Rotations {
		rotationTime, err := statemachine.NewRecordsView(log).GetEntryTime(rotation.EntryIndex)
		if err != nil {
			return nil, err
		}
		if key := keyring.FindKey(publicKey); key != nil {
			keys.retiredKeys = append(keys.retiredKeys, retiredKey{publicKey: token.NewPublicKey(key.TokenSigningKey), rotationIndex: rotation.EntryIndex, rotationTime: rotationTime})
		}
		publicKey = rotation.LogKey
	}
	return keys, nil
}

// ListPublicKeys returns the keys that executors verify tokens with at the time now. A retired key is listed
// until its last token has expired, unless it was retired by or before the restore at restoreIndex.
func (i *Issuer) ListPublicKeys(now time.Time, restoreIndex int64) token.KeySet {
	keys := i.currentKeySet.Load()
	publicKeys := []token.Key{token.NewPublicKey(keys.signingKey.TokenSigningKey)}
	for _, retired := range keys.retiredKeys {
		if now.Sub(retired.rotationTime) < wire.TokenLifetime && (restoreIndex == 0 || retired.rotationIndex > restoreIndex+1) {
			publicKeys = append(publicKeys, retired.publicKey)
		}
	}
	return token.KeySet{Keys: publicKeys}
}

// IssueToken returns the token of permit, which was decided at decidedAt. The decision is the permit's own, or
// that of a repeat of the same request.
func (i *Issuer) IssueToken(deploymentID jsonvalue.Digest, decision *ledger.Decision, permit *wire.DecisionResponse, decidedAt time.Time) (string, error) {
	request := decision.Request
	return token.SignToken(i.currentKeySet.Load().signingKey.TokenSigningKey, deploymentID, decision.Agent, request.Audience, permit.DecisionID, wire.TokenPayload{
		Entry: permit.Entry, DecidedAt: decidedAt.UTC(), Outcome: permit.Outcome, Request: decision.Digest,
		Action: request.Action, Target: request.Target, Parameters: cmp.Or(request.Parameters, jsonvalue.Object()),
	})
}

// VerifyToken verifies tokenText. It accepts a retired key only for a permit that precedes the key's rotation.
func (i *Issuer) VerifyToken(tokenText string, deploymentID jsonvalue.Digest, options ...jwt.ParserOption) (*token.Claims, error) {
	verifyWithKey := func(key token.Key) (*token.Claims, error) {
		return token.KeySet{Keys: []token.Key{key}}.VerifyToken(tokenText, deploymentID, options...)
	}
	keys := i.currentKeySet.Load()
	claims, err := verifyWithKey(token.NewPublicKey(keys.signingKey.TokenSigningKey))
	for _, retired := range keys.retiredKeys {
		if !errors.Is(err, token.ErrUnknownKey) {
			break
		}
		claims, err = verifyWithKey(retired.publicKey)
		if err == nil && claims.Entry > retired.rotationIndex {
			return nil, token.ErrUnknownKey
		}
	}
	return claims, err
}
