package approvals

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/hiddeco/sshsig"
	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Namespace is the SSHSIG namespace. It provides domain separation from other uses of the same key.
const Namespace = "parmana"

const maxSignatureBytes = 8 << 10

// Signed is a statement whose signature has been verified.
type Signed struct {
	Statement
	// KeyFingerprint is the fingerprint of the key that signed the statement.
	KeyFingerprint string `json:"signedWith"`
	IsPasskey      bool   `json:"byPasskey,omitzero"`
	// IsUserVerified is true if a FIDO SSH key performed user verification, which is mandatory for a passkey.
	IsUserVerified bool `json:"holderVerified,omitzero"`
	// Counter is the passkey's signature counter, or 0 if the authenticator does not implement one.
	Counter uint32 `json:"-"`
}

// Encode returns the statement as canonical JSON, to be signed.
func (s *Statement) Encode() (string, error) {
	if err := s.checkFields(); err != nil {
		return "", err
	}
	value, err := jsonvalue.Encode(s)
	text := value.String()
	return text, cmp.Or(err, s.checkSize(text))
}

// SignStatement encodes statement and signs it with the SSH key.
func SignStatement(statement Statement, key ssh.Signer) (wire.Envelope, error) {
	text, err := statement.Encode()
	if err != nil {
		return wire.Envelope{}, err
	}
	signature, err := sshsig.Sign(strings.NewReader(text), key, sshsig.HashSHA512, Namespace)
	if err != nil {
		return wire.Envelope{}, fmt.Errorf("signing the statement: %w", err)
	}
	return wire.Envelope{Statement: text, SSHSig: string(sshsig.Armor(signature))}, nil
}

// VerifyEnvelope verifies an envelope's SSH signature and returns its statement.
func VerifyEnvelope(envelope wire.Envelope) (*Signed, error) {
	return VerifyEnvelopeWithPasskeys(envelope, nil)
}

// VerifyEnvelopeWithPasskeys is like VerifyEnvelope, but also accepts an assertion by a key that passkeys returns.
func VerifyEnvelopeWithPasskeys(envelope wire.Envelope, passkeys PasskeyLookup) (signedStatement *Signed, err error) {
	if len(envelope.Statement) > MaxBatchBytes || len(envelope.SSHSig) > maxSignatureBytes {
		return nil, errTooLarge
	}
	text := []byte(envelope.Statement)
	switch {
	case envelope.IsPasskey() && envelope.SSHSig != "":
		err = errors.New("an envelope must have sshsig or webauthn, not both")
	case envelope.IsPasskey():
		signedStatement, err = verifyAssertion(envelope.WebAuthn, text, passkeys)
	default:
		signedStatement = new(Signed)
		signedStatement.KeyFingerprint, signedStatement.IsUserVerified, err = verifySSHSig(envelope.SSHSig, text)
	}
	if err != nil {
		return nil, err
	}
	if err := jsonvalue.Decode(text, &signedStatement.Statement); err != nil {
		return nil, fmt.Errorf("the statement cannot be decoded: %w", err)
	}
	if err := cmp.Or(signedStatement.checkSize(envelope.Statement), signedStatement.checkFields()); err != nil {
		return nil, err
	}
	return signedStatement, nil
}

var errTooLarge = fmt.Errorf("a statement may be at most %d KiB, a batch %d KiB, and a signature %d KiB", MaxStatementBytes>>10, MaxBatchBytes>>10, maxSignatureBytes>>10)

func (s *Statement) checkSize(text string) error {
	if len(text) > MaxBatchBytes || len(text) > MaxStatementBytes && s.Type != TypeBatch {
		return errTooLarge
	}
	return nil
}
