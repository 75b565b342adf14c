package approvals_test

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/pem"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hiddeco/sshsig"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func newLoginStatement() approvals.Statement {
	now := time.Now().UTC()
	return approvals.Statement{Type: approvals.TypeLogin, DeploymentID: "sha256:00", Signer: "asha", Nonce: wire.NewID(), IssuedAt: now, ExpiresAt: now.Add(time.Minute)}
}

func signLoginStatement(t *testing.T) (wire.Envelope, ssh.Signer) {
	t.Helper()
	key, _, err := approvals.GenerateKey(nil)
	require.NoError(t, err)
	envelope, err := approvals.SignStatement(newLoginStatement(), key)
	require.NoError(t, err)
	return envelope, key
}

func signText(t *testing.T, key ssh.Signer, text string) wire.Envelope {
	t.Helper()
	signature, err := sshsig.Sign(strings.NewReader(text), key, sshsig.HashSHA512, approvals.Namespace)
	require.NoError(t, err)
	return wire.Envelope{Statement: text, SSHSig: string(sshsig.Armor(signature))}
}

func TestEveryCorruptedByteIsRejected(t *testing.T) {
	envelope, _ := signLoginStatement(t)
	for i := range envelope.Statement {
		text := []byte(envelope.Statement)
		text[i] ^= 1
		_, err := approvals.VerifyEnvelope(wire.Envelope{Statement: string(text), SSHSig: envelope.SSHSig})
		require.Error(t, err, "statement byte %d", i)
	}
	block, _ := pem.Decode([]byte(envelope.SSHSig))
	for i := range block.Bytes {
		block.Bytes[i] ^= 1
		_, err := approvals.VerifyEnvelope(wire.Envelope{Statement: envelope.Statement, SSHSig: string(pem.EncodeToMemory(block))})
		require.Error(t, err, "signature byte %d", i)
		block.Bytes[i] ^= 1
	}
}

func TestMalformedStatementWithValidSignatureIsRejected(t *testing.T) {
	envelope, key := signLoginStatement(t)
	for extraMember, expectedError := range map[string]string{
		`"signer": "ravi"`:   "appears twice",
		`"quorum": 1`:        "not a known field",
		`"Signer": "ravi"`:   "not a known field",
		`"resourceId": "C1"`: "no further fields",
		`"reason": "` + strings.Repeat("x", approvals.MaxStatementBytes) + `"`: "at most 64 KiB",
	} {
		_, err := approvals.VerifyEnvelope(signText(t, key, "{"+extraMember+","+envelope.Statement[1:]))
		assert.ErrorContains(t, err, expectedError)
	}
}

// securityKey signs as a FIDO authenticator does.
type securityKey struct {
	privateKey ed25519.PrivateKey
	flags      byte
}

func (k securityKey) PublicKey() ssh.PublicKey {
	key, _ := ssh.ParsePublicKey(ssh.Marshal(struct{ Type, Key, Application string }{ssh.KeyAlgoSKED25519, string(k.privateKey[32:]), "ssh:"}))
	return key
}

func (k securityKey) Sign(_ io.Reader, message []byte) (*ssh.Signature, error) {
	applicationHash := sha256.Sum256([]byte("ssh:"))
	digest := sha256.Sum256(message)
	flagsAndCounter := []byte{k.flags, 0, 0, 0, 7}
	return &ssh.Signature{Format: ssh.KeyAlgoSKED25519, Blob: ed25519.Sign(k.privateKey, append(append(applicationHash[:], flagsAndCounter...), digest[:]...)), Rest: flagsAndCounter}, nil
}

func TestSecurityKeyRequiresUserPresence(t *testing.T) {
	private := ed25519.NewKeyFromSeed(make([]byte, 32))
	for flags, isAccepted := range map[byte]bool{0x01: true, 0x00: false} {
		envelope, err := approvals.SignStatement(newLoginStatement(), securityKey{privateKey: private, flags: flags})
		require.NoError(t, err)
		_, err = approvals.VerifyEnvelope(envelope)
		assert.Equal(t, isAccepted, err == nil, "flags %#x: %v", flags, err)
	}
}

func TestParsePublicKeyRejectsInvalidKeys(t *testing.T) {
	key, file, err := approvals.GenerateKey(nil)
	require.NoError(t, err)
	line := approvals.FormatPublicKey(key.PublicKey())
	identity, err := ssh.NewPublicKey(ed25519.PublicKey(append([]byte{1}, make([]byte, 31)...)))
	require.NoError(t, err)
	for text, expectedError := range map[string]string{
		string(file): "private key", line + "\n" + line: "one line", "cert-authority " + line: "not an OpenSSH public key",
		approvals.FormatPublicKey(identity): "can be forged",
	} {
		_, err := approvals.ParsePublicKey(text)
		require.ErrorContains(t, err, expectedError)
		assert.NotContains(t, err.Error(), strings.Fields(string(file))[4], "a secret is in the error")
	}
}

func TestCheckTime(t *testing.T) {
	now := time.Now()
	for _, c := range []struct {
		issued, expires, nonce time.Duration
		expectedError          string
	}{
		{time.Minute, 6 * time.Minute, 0, ""},
		{time.Minute + time.Second, 2 * time.Minute, 0, "in the future"},
		{0, 5*time.Minute + time.Second, 0, "validity period exceeds"},
		{-time.Minute, 0, 0, "expired"},
		{time.Minute, time.Second, 0, "not after"},
		{0, time.Minute, time.Hour, "not a recent UUIDv7"},
		{0, time.Minute, -15 * wire.Day, "not a recent UUIDv7"},
	} {
		statement := approvals.Statement{IssuedAt: now.Add(c.issued), ExpiresAt: now.Add(c.expires), Nonce: wire.DeriveID(now.Add(c.nonce), [10]byte{})}
		if err := statement.CheckTime(now, approvals.MaxLifetime); c.expectedError == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, c.expectedError)
		}
	}
}

func TestStatementRequiresHeaderFieldsAndOneSignature(t *testing.T) {
	envelope, key := signLoginStatement(t)
	statement, err := jsonvalue.Parse([]byte(envelope.Statement))
	require.NoError(t, err)
	for i, member := range statement.Members() {
		_, err := approvals.VerifyEnvelope(signText(t, key, jsonvalue.Object(slices.Delete(slices.Clone(statement.Members()), i, i+1)...).String()))
		assert.Error(t, err, "without %s", member.Name)
	}
	block, _ := pem.Decode([]byte(envelope.SSHSig))
	buildEnvelope := func(kind string, content []byte) wire.Envelope {
		return wire.Envelope{Statement: envelope.Statement, SSHSig: string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content}))}
	}
	for name, invalidEnvelope := range map[string]wire.Envelope{
		"an empty checkpoint": signText(t, key, `{"seen": {"size": -1},`+envelope.Statement[1:]),
		"a long reason":       signText(t, key, strings.Replace(envelope.Statement, `"login"`, `"freeze", "reason": "`+strings.Repeat("x", approvals.MaxReasonBytes+1)+`"`, 1)),
		"two signatures":      {Statement: envelope.Statement, SSHSig: envelope.SSHSig, WebAuthn: wire.Assertion{Signature: "AA"}},
		"other armor":         buildEnvelope("SIGNATURE", block.Bytes),
		"trailing bytes":      buildEnvelope(block.Type, append(block.Bytes, 0)),
		"padding":             {Statement: envelope.Statement, SSHSig: envelope.SSHSig + strings.Repeat("\n", 8<<10)},
	} {
		_, err := approvals.VerifyEnvelope(invalidEnvelope)
		assert.Error(t, err, name)
		assert.NotErrorIs(t, err, approvals.ErrUnknownPasskey, name)
	}
}
