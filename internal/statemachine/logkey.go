package statemachine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// ApplyRotation changes the log key. It permits no action, so no person signs it. rotation.Signature is verified
// with the checkpoints, which repeat the rotation.
func (t *Txn) ApplyRotation(rotation *ledger.Rotation) (*WriteSet, error) {
	switch {
	case rotation.EntryIndex != t.Index:
		return nil, wire.Problemf(jsonvalue.CodeInvalidField, "the rotation was signed for entry %d", rotation.EntryIndex)
	case rotation.IsReplacement():
		return nil, wire.Problemf(jsonvalue.CodeInvalidField, "the rotation is not signed by the previous log key")
	}
	t.putRow(rotationTable, ledger.EncodeInt64(t.Index), ledger.EncodeInt64(t.Index))
	return t.finishEntry(ledger.Entry{Rotation: rotation}, nil)
}

// ApplyKeyReplacement replaces a lost log key, authorized by the signatures of a maker and a different checker. It
// derives the entry's Signers.
func (t *Txn) ApplyKeyReplacement(replacement ledger.KeyReplacement) (*WriteSet, error) {
	err := t.verifyReplacement(&replacement)
	t.putRow(rotationTable, ledger.EncodeInt64(t.Index), ledger.EncodeInt64(t.Index))
	return t.finishEntry(ledger.Entry{KeyReplacement: &replacement, ClockTime: t.InvalidClockTime}, err)
}

// verifyReplacement checks both statements, and sets replacement.Signers.
func (v *View) verifyReplacement(replacement *ledger.KeyReplacement) error {
	if err := v.checkRecovery("key replacement"); err != nil {
		return err
	}
	if statementCount := len(replacement.Statements); statementCount != 2 {
		return wire.Problemf(wire.CodeStatementInvalid, "a key replacement requires 2 signatures, by a maker and a different checker, but has %d", statementCount)
	}
	var signers [2]*wire.Person
	for i, envelope := range replacement.Statements {
		var err error
		if signers[i], err = v.verifyReplacementStatement(replacement, envelope); err != nil {
			return wire.Problemf(wire.CodeStatementInvalid, "signature %d of the key replacement is invalid: %v", i+1, err)
		}
		replacement.Signers[i] = signers[i].Name
	}
	isMakerAndChecker := func(maker, checker *wire.Person) bool {
		return slices.Contains(maker.Roles, wire.Maker) && slices.Contains(checker.Roles, wire.Checker)
	}
	switch {
	case signers[0].Name == signers[1].Name:
		return wire.Problemf(wire.CodeSelfCheck, "%s made both signatures of the key replacement; a different person must make the second", signers[0].Name)
	case !isMakerAndChecker(signers[0], signers[1]) && !isMakerAndChecker(signers[1], signers[0]):
		return wire.Problemf(wire.CodeNotAuthorized, "a key replacement requires a maker and a checker, and %s and %s do not have those roles", signers[0].Name, signers[1].Name)
	}
	return nil
}

// verifyReplacementStatement verifies envelope for replacement, and returns its signer with their unexpired roles.
func (v *View) verifyReplacementStatement(replacement *ledger.KeyReplacement, envelope wire.Envelope) (*wire.Person, error) {
	statement, err := v.State.VerifyEnvelope(envelope)
	switch {
	case err != nil:
		return nil, err
	case statement.Type != approvals.TypeKeyReplacement || statement.LogKey != replacement.LogKey || statement.TokenKey != replacement.TokenKey:
		return nil, errors.New("the statement does not authorize this log key and token key")
	case statement.DeploymentID != v.State.Deployment:
		return nil, errOtherDeployment
	case !v.findRotationAfter(statement.Checkpoint.Size - 1).IsZero():
		return nil, fmt.Errorf("the log key has changed since the statement's checkpoint at size %d; start again with parmanad rotate-key --lost", statement.Checkpoint.Size)
	}
	// The signers work offline, so they may specify their key's fingerprint instead of their name.
	name := v.State.resolveSigner(statement)
	person, err := v.State.authorizeSigner(name, statement.KeyFingerprint)
	if err != nil {
		return nil, err
	}
	statement.Signer = name
	return person.FilterExpiredRoles(v.GetLatestTime()), cmp.Or(statement.CheckTime(v.GetClock(), approvals.KeyReplacementLifetime), v.checkHistory(statement))
}

// findRotationAfter returns the time of the first change of the log key after the entry at index, or the zero time.
func (v *View) findRotationAfter(index int64) (rotationTime time.Time) {
	v.scanRows(rotationTable, ledger.EncodeInt64(index+1), nil, func(key, _ []byte) error {
		rotationTime = v.readEntry(ledger.DecodeInt64(key), ledger.DecodeSummary).Time
		return store.ErrStop
	})
	return rotationTime
}
