package approvals

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

// GenerateKey returns a new Ed25519 key and its file in OpenSSH's format, which is encrypted unless
// the passphrase is empty.
func GenerateKey(passphrase []byte) (key ssh.Signer, file []byte, err error) {
	_, privateKey, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, nil, err
	}
	var block *pem.Block
	if len(passphrase) == 0 {
		block, err = ssh.MarshalPrivateKey(privateKey, "")
	} else {
		block, err = ssh.MarshalPrivateKeyWithPassphrase(privateKey, "", passphrase)
	}
	if err != nil {
		return nil, nil, err
	}
	key, err = ssh.NewSignerFromKey(privateKey)
	return key, pem.EncodeToMemory(block), err
}

// ErrWrongPassphrase is returned by ParsePrivateKey.
var ErrWrongPassphrase = errors.New("the passphrase is wrong")

// ParsePrivateKey reads a private key file, and calls passphrase only if the key is encrypted.
func ParsePrivateKey(file []byte, passphrase func() ([]byte, error)) (ssh.Signer, error) {
	key, err := ssh.ParsePrivateKey(file)
	if _, isEncrypted := errors.AsType[*ssh.PassphraseMissingError](err); isEncrypted {
		var secret []byte
		if secret, err = passphrase(); err != nil {
			return nil, err
		}
		if len(secret) == 0 {
			return nil, ErrWrongPassphrase
		}
		key, err = ssh.ParsePrivateKeyWithPassphrase(file, secret)
	}
	switch {
	case errors.Is(err, x509.IncorrectPasswordError):
		return nil, ErrWrongPassphrase
	case err != nil:
		return nil, fmt.Errorf("the file is not a private key that can sign directly (%w); a FIDO key signs through ssh-agent", err)
	}
	return key, checkKeyType(key.PublicKey())
}

// GetAgentSigner returns a signer for publicKey that delegates to the ssh-agent on connection.
func GetAgentSigner(connection io.ReadWriter, publicKey ssh.PublicKey) (ssh.Signer, error) {
	keys, err := agent.NewClient(connection).Signers()
	if err != nil {
		return nil, fmt.Errorf("listing the keys of ssh-agent: %w", err)
	}
	for _, key := range keys {
		if bytes.Equal(key.PublicKey().Marshal(), publicKey.Marshal()) {
			return key, nil
		}
	}
	return nil, fmt.Errorf("ssh-agent does not have the key %s; add it with ssh-add -c", ssh.FingerprintSHA256(publicKey))
}
