// Package softkey is a software WebAuthn authenticator, for tests and benchmarks that run without a browser.
package softkey

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"net/url"
	"slices"

	"github.com/go-webauthn/webauthn/protocol"
	"github.com/go-webauthn/webauthn/protocol/webauthncbor"
	"github.com/go-webauthn/webauthn/protocol/webauthncose"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/wire"
)

// Key is an ES256 passkey. RelyingParty, Flags and SignatureCounter determine the contents of its next assertion.
type Key struct {
	PublicKey        *approvals.Passkey
	RelyingParty     approvals.RelyingParty
	Flags            protocol.AuthenticatorFlags
	SignatureCounter uint32
	privateKey       *ecdsa.PrivateKey
}

func mustSucceed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// New generates a passkey for the console at consoleURL.
func New(consoleURL string) *Key {
	privateKey := mustSucceed(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	relyingParty := mustSucceed(approvals.ParseRelyingParty(mustSucceed(url.Parse(consoleURL))))
	point := mustSucceed(privateKey.PublicKey.Bytes())
	coseKey := mustSucceed(webauthncbor.Marshal(webauthncose.EC2PublicKeyData{
		KeyType: int64(webauthncose.EllipticKey), Algorithm: int64(webauthncose.AlgES256),
		Curve: int64(webauthncose.P256), XCoord: point[1:33], YCoord: point[33:],
	}))
	return &Key{
		PublicKey:    mustSucceed(approvals.NewPasskey(relyingParty, []byte(rand.Text()), coseKey)),
		RelyingParty: relyingParty,
		Flags:        protocol.FlagUserPresent | protocol.FlagUserVerified,
		privateKey:   privateKey,
	}
}

// SignStatement returns an envelope with a WebAuthn assertion whose challenge is the SHA-256 hash of statement.
func (k *Key) SignStatement(statement string) wire.Envelope {
	encodeBase64 := base64.RawURLEncoding.EncodeToString
	challenge := sha256.Sum256([]byte(statement))
	rpIDHash := sha256.Sum256([]byte(k.RelyingParty.RPID))
	clientData := fmt.Appendf(nil, `{"type":"webauthn.get","challenge":%q,"origin":%q}`, encodeBase64(challenge[:]), k.RelyingParty.Origin)
	authenticatorData := binary.BigEndian.AppendUint32(append(rpIDHash[:], byte(k.Flags)), k.SignatureCounter)
	clientDataHash := sha256.Sum256(clientData)
	digest := sha256.Sum256(slices.Concat(authenticatorData, clientDataHash[:]))
	return wire.Envelope{Statement: statement, WebAuthn: wire.Assertion{
		CredentialID: k.PublicKey.CredentialID, AuthenticatorData: encodeBase64(authenticatorData), ClientDataJSON: encodeBase64(clientData),
		Signature: encodeBase64(mustSucceed(ecdsa.SignASN1(rand.Reader, k.privateKey, digest[:]))),
	}}
}

// EncodeForm encodes envelope as the form values that the console's script posts.
func EncodeForm(envelope wire.Envelope) url.Values {
	assertion := envelope.WebAuthn
	return url.Values{
		"statement": {envelope.Statement}, "credentialId": {assertion.CredentialID}, "authenticatorData": {assertion.AuthenticatorData},
		"clientDataJSON": {assertion.ClientDataJSON}, "signature": {assertion.Signature},
	}
}
