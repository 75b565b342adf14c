package approvals_test

import (
	"crypto/ed25519"
	"encoding/pem"
	"strings"
	"testing"
	"time"

	"github.com/hiddeco/sshsig"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// FuzzOnlySignedTextVerifies mutates an envelope's statement and its decoded signature.
func FuzzOnlySignedTextVerifies(f *testing.F) {
	key, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	require.NoError(f, err)
	issuedAt := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	statement := approvals.Statement{Type: approvals.TypeLogin, Nonce: wire.DeriveID(issuedAt, [10]byte{})}
	statement.SetHeaderFields(jsonvalue.ComputeDigest(nil), "asha", issuedAt, approvals.MaxLifetime)
	envelope, err := approvals.SignStatement(statement, key)
	require.NoError(f, err)
	block, _ := pem.Decode([]byte(envelope.SSHSig))
	f.Add(envelope.Statement, block.Bytes)
	f.Fuzz(func(t *testing.T, text string, signature []byte) {
		signedStatement, err := approvals.VerifyEnvelope(wire.Envelope{Statement: text, SSHSig: string(pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: signature}))})
		if err == nil && signedStatement.KeyFingerprint == ssh.FingerprintSHA256(key.PublicKey()) {
			require.Equal(t, envelope.Statement, text)
		}
	})
}

// FuzzSignedStatementRoundTrip signs arbitrary text, and checks that re-encoding preserves the statement.
func FuzzSignedStatementRoundTrip(f *testing.F) {
	key, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	require.NoError(f, err)
	const digest = `"sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"`
	const id = `"01a2d6b0-5c00-7a31-9c4e-3f1b7d20e6a5"`
	const expiryAndNonce = `"expiresAt":"2030-01-01T00:01:00Z","nonce":` + id
	const approvalFields = `"agent":"a","action":"b","request":` + digest + `,"signal":"c","resourceId":"d","value":1.50`
	for _, fields := range []string{`"approval",` + approvalFields, `"batch","items":[{` + expiryAndNonce + `,` + approvalFields + `}]`, `"freeze","scope":{"agent":"a"},"reason":"b"`, `"step-up","kind":"agent","name":"a","digest":` + digest + `,"proposal":` + id} {
		f.Add(`{"deployment":` + digest + `,"signer":"a","issuedAt":"2030-01-01T00:00:00Z",` + expiryAndNonce + `,"type":` + fields + `}`)
	}
	signAndVerify := func(text string) (*approvals.Signed, error) {
		signature, err := sshsig.Sign(strings.NewReader(text), key, sshsig.HashSHA512, approvals.Namespace)
		if err != nil {
			return nil, err
		}
		return approvals.VerifyEnvelope(wire.Envelope{Statement: text, SSHSig: string(sshsig.Armor(signature))})
	}
	f.Fuzz(func(t *testing.T, text string) {
		signedStatement, err := signAndVerify(text)
		if err != nil {
			return
		}
		canonicalText, err := signedStatement.Encode()
		require.NoError(t, err)
		reparsedStatement, err := signAndVerify(canonicalText)
		require.NoError(t, err)
		require.Equal(t, testserver.EncodeJSON(t, signedStatement.SplitBatch()).String(), testserver.EncodeJSON(t, reparsedStatement.SplitBatch()).String())
	})
}
