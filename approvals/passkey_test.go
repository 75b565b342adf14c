package approvals_test

import (
	"encoding/base64"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/testutil/softkey"
	"github.com/parmana/parmana/wire"
)

func TestModifiedAssertionIsRejected(t *testing.T) {
	key := softkey.New("https://parmana.example.com")
	statement := approvals.Statement{Type: approvals.TypeLogin}
	statement.SetHeaderFields("sha256:00", "asha", time.Now(), time.Minute)
	text, err := statement.Encode()
	require.NoError(t, err)
	findPasskeys := func(string) []*approvals.Passkey { return []*approvals.Passkey{key.PublicKey} }
	envelope := key.SignStatement(text)
	signedStatement, err := approvals.VerifyEnvelopeWithPasskeys(envelope, findPasskeys)
	require.NoError(t, err)
	assert.Equal(t, key.PublicKey.Fingerprint, signedStatement.KeyFingerprint)
	_, err = approvals.VerifyEnvelope(envelope)
	assert.ErrorIs(t, err, approvals.ErrUnknownPasskey)

	for _, field := range []*string{&envelope.WebAuthn.AuthenticatorData, &envelope.WebAuthn.ClientDataJSON, &envelope.WebAuthn.Signature} {
		originalValue := *field
		decodedBytes, _ := base64.RawURLEncoding.DecodeString(originalValue)
		for i := range decodedBytes {
			decodedBytes[i] ^= 0x41
			*field = base64.RawURLEncoding.EncodeToString(decodedBytes)
			_, err := approvals.VerifyEnvelopeWithPasskeys(envelope, findPasskeys)
			require.Error(t, err, i)
			decodedBytes[i] ^= 0x41
		}
		*field = originalValue
	}
	_, err = approvals.VerifyEnvelopeWithPasskeys(wire.Envelope{Statement: text + " ", WebAuthn: envelope.WebAuthn}, findPasskeys)
	assert.Error(t, err)
}

func TestParseKeyValidatesPasskeyLine(t *testing.T) {
	line := softkey.New("https://Parmana.example.com:443/gate").PublicKey.String()
	key, err := approvals.ParseKey("\t" + strings.ReplaceAll(line, " ", "\r\n ") + "\n")
	require.NoError(t, err)
	assert.Equal(t, line, key.Line)
	for invalidLine, expectedError := range map[string]string{
		line[:len(line)-8]:                          "corrupt",
		line + " comment":                           "five fields",
		strings.Replace(line, "https:", "http:", 1): "only over https",
		strings.Replace(line, " parmana.example.com", " example.com", 1):   "the RP ID parmana.example.com",
		strings.ReplaceAll(line, "parmana.example.com", "203.0.113.9"):     "never to an IP address",
		strings.ReplaceAll(line, "parmana.example.com", "pаrmana.example"): "xn--",
	} {
		_, err := approvals.ParseKey(invalidLine)
		assert.ErrorContains(t, err, expectedError)
	}
}
