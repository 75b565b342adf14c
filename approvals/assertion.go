package approvals

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/go-webauthn/webauthn/protocol"

	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/wire"
)

// PasskeyLookup looks up the enrolled passkeys with credentialID. Unlike an SSH signature, an assertion does not
// include its public key.
type PasskeyLookup func(credentialID string) []*Passkey

// ErrUnknownPasskey is wrapped by the error for an assertion whose credential id is not enrolled.
var ErrUnknownPasskey = errors.New("the passkey is not enrolled; a maker and a checker must add it")

// verifyAssertion verifies a WebAuthn assertion whose challenge is the SHA-256 of message. It is stateless, so an
// audit reproduces its result: changes to the backup flags are ignored, and the caller that first receives the
// assertion checks Signed.Counter.
func verifyAssertion(assertion wire.Assertion, message []byte, passkeys PasskeyLookup) (*Signed, error) {
	var candidates []*Passkey
	if passkeys != nil {
		candidates = passkeys(assertion.CredentialID)
	}
	if len(candidates) == 0 {
		return nil, ErrUnknownPasskey
	}
	parsedAssertion, err := parseAssertion(assertion)
	if err != nil {
		return nil, errors.New("the field webauthn is not a base64url-encoded WebAuthn assertion")
	}
	sum := sha256.Sum256(message)
	for _, key := range candidates {
		const (
			verifyUser     = true
			verifyPresence = true
			crossOrigin    = false
		)
		err := parsedAssertion.Verify(base64URL.EncodeToString(sum[:]), key.RPID, "", []string{key.Origin}, nil, nil,
			protocol.TopOriginExplicitVerificationMode, crossOrigin, verifyUser, verifyPresence, key.coseKey, protocol.SignaturePolicy{})
		if err == nil {
			return &Signed{KeyFingerprint: key.Fingerprint, IsPasskey: true, Counter: parsedAssertion.Response.AuthenticatorData.Counter}, nil
		}
	}
	switch origin := parsedAssertion.Response.CollectedClientData.Origin; {
	case origin != candidates[0].Origin:
		return nil, fmt.Errorf("the passkey is enrolled for %s, and was used at %s", candidates[0].Origin, hint.QuoteText(origin))
	case !parsedAssertion.Response.AuthenticatorData.Flags.UserVerified():
		return nil, errors.New("the passkey did not perform user verification; use a passkey that requires a PIN or a biometric")
	}
	return nil, errSignatureMismatch
}

func parseAssertion(assertion wire.Assertion) (*protocol.ParsedCredentialAssertionData, error) {
	var response protocol.CredentialAssertionResponse
	response.ID = assertion.CredentialID
	response.Type = string(protocol.PublicKeyCredentialType)
	for target, text := range map[*protocol.URLEncodedBase64]string{
		&response.RawID: assertion.CredentialID, &response.AssertionResponse.ClientDataJSON: assertion.ClientDataJSON,
		&response.AssertionResponse.AuthenticatorData: assertion.AuthenticatorData, &response.AssertionResponse.Signature: assertion.Signature,
	} {
		var err error
		if *target, err = base64URL.DecodeString(text); err != nil || len(text) > maxSignatureBytes {
			return nil, errors.Join(err, errSignatureMismatch)
		}
	}
	return response.Parse()
}
