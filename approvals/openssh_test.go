package approvals_test

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func runSSHKeygen(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath("ssh-keygen"); err != nil {
		t.Skip("ssh-keygen is not installed")
	}
	command := exec.CommandContext(t.Context(), "ssh-keygen", args...)
	var stderr strings.Builder
	command.Stdin = strings.NewReader(stdin)
	command.Stderr = &stderr
	output, err := command.Output()
	require.NoError(t, err, stderr.String())
	return string(output)
}

func generateOpenSSHKey(t *testing.T, args ...string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "key")
	runSSHKeygen(t, "", append([]string{"-q", "-N", "", "-f", path}, args...)...)
	return path
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}

func requireOpenSSHVerifies(t *testing.T, key ssh.Signer) wire.Envelope {
	t.Helper()
	envelope, err := approvals.SignStatement(newLoginStatement(), key)
	require.NoError(t, err)
	signersPath := filepath.Join(t.TempDir(), "signers")
	signaturePath := filepath.Join(t.TempDir(), "sig")
	require.NoError(t, os.WriteFile(signersPath, []byte("asha "+approvals.FormatPublicKey(key.PublicKey())), 0o600))
	require.NoError(t, os.WriteFile(signaturePath, []byte(envelope.SSHSig), 0o600))
	require.Contains(t, runSSHKeygen(t, envelope.Statement, "-Y", "verify", "-f", signersPath, "-I", "asha", "-n", "parmana", "-s", signaturePath), "Good")
	return envelope
}

func TestSignaturesInteroperateWithOpenSSH(t *testing.T) {
	for _, kind := range []string{"ed25519 256", "ecdsa 256", "ecdsa 384", "ecdsa 521", "rsa 2048"} {
		t.Run(kind, func(t *testing.T) {
			name, bits, _ := strings.Cut(kind, " ")
			path := generateOpenSSHKey(t, "-t", name, "-b", bits)
			key, err := approvals.ParsePrivateKey(readFile(t, path), nil)
			require.NoError(t, err)
			text := requireOpenSSHVerifies(t, key).Statement + "\n"
			signedStatement, err := approvals.VerifyEnvelope(wire.Envelope{Statement: text, SSHSig: runSSHKeygen(t, text, "-Y", "sign", "-f", path, "-n", "parmana", "-O", "hashalg=sha256")})
			require.NoError(t, err)
			assert.Contains(t, runSSHKeygen(t, "", "-l", "-f", path), signedStatement.KeyFingerprint)

			_, err = approvals.VerifyEnvelope(wire.Envelope{Statement: text, SSHSig: runSSHKeygen(t, text, "-Y", "sign", "-f", path, "-n", "git")})
			assert.ErrorContains(t, err, "another namespace")
		})
	}
}

func TestWeakKeysAndCertificatesAreRejected(t *testing.T) {
	weakKeyPath := generateOpenSSHKey(t, "-t", "rsa", "-b", "1024")
	certifiedKeyPath := generateOpenSSHKey(t, "-t", "ed25519")
	runSSHKeygen(t, "", "-q", "-s", certifiedKeyPath, "-I", "asha", certifiedKeyPath+".pub")
	for publicKey, expectedError := range map[string]string{weakKeyPath + ".pub": "2048", certifiedKeyPath + "-cert.pub": "not accepted"} {
		_, err := approvals.ParsePublicKey(string(readFile(t, publicKey)))
		assert.ErrorContains(t, err, expectedError)
		_, err = approvals.VerifyEnvelope(wire.Envelope{Statement: "{}", SSHSig: runSSHKeygen(t, "{}", "-Y", "sign", "-f", publicKey, "-n", "parmana")})
		assert.ErrorContains(t, err, expectedError)
	}
}

func TestEncryptedKeysInteroperateWithOpenSSH(t *testing.T) {
	key, file, err := approvals.GenerateKey([]byte("open sesame"))
	require.NoError(t, err)
	generatedKeyPath := filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(generatedKeyPath, file, 0o600))
	assert.Equal(t, approvals.FormatPublicKey(key.PublicKey()), strings.TrimSpace(runSSHKeygen(t, "", "-y", "-P", "open sesame", "-f", generatedKeyPath)))

	openSSHKeyFile := readFile(t, generateOpenSSHKey(t, "-t", "ed25519", "-a", "1", "-N", "open sesame"))
	for passphrase, expected := range map[string]error{"open sesame": nil, "guess": approvals.ErrWrongPassphrase, "": approvals.ErrWrongPassphrase} {
		_, err := approvals.ParsePrivateKey(openSSHKeyFile, func() ([]byte, error) { return []byte(passphrase), nil })
		assert.Equal(t, expected, err)
	}
}

func TestSignWithSSHAgent(t *testing.T) {
	path := generateOpenSSHKey(t, "-t", "rsa", "-b", "2048")
	socketPath := filepath.Join(t.TempDir(), "s")
	agent := exec.CommandContext(t.Context(), "ssh-agent", "-D", "-a", socketPath)
	require.NoError(t, agent.Start())
	t.Cleanup(func() { _ = agent.Wait() })
	var connection net.Conn
	require.Eventually(t, func() bool {
		connection, _ = new(net.Dialer).DialContext(context.Background(), "unix", socketPath)
		return connection != nil
	}, 10*time.Second, 5*time.Millisecond)
	defer connection.Close()
	publicKey, err := approvals.ParsePublicKey(string(readFile(t, path+".pub")))
	require.NoError(t, err)

	addCommand := exec.CommandContext(t.Context(), "ssh-add", path)
	addCommand.Env = []string{"SSH_AUTH_SOCK=" + socketPath}
	require.NoError(t, addCommand.Run())
	key, err := approvals.GetAgentSigner(connection, publicKey)
	require.NoError(t, err)
	requireOpenSSHVerifies(t, key)
}

func TestWorkedExampleEnvelopeVerifies(t *testing.T) {
	var envelope wire.Envelope
	require.NoError(t, jsonvalue.Decode(readFile(t, "../testdata/worked-example/approval.json"), &envelope))
	signedStatement, err := approvals.VerifyEnvelope(envelope)
	require.NoError(t, err)
	assert.Equal(t, "finance-lead C-1042 4800", signedStatement.Signer+" "+signedStatement.ResourceID+" "+signedStatement.Value.String())
	_, key, _ := strings.Cut(string(readFile(t, "../testdata/worked-example/allowed_signers")), " ")
	assert.Contains(t, approvals.ComputeFingerprints([]string{key}), signedStatement.KeyFingerprint)
}
