package approvals

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rsa"
	"errors"
	"fmt"
	"strings"

	"github.com/oasisprotocol/curve25519-voi/curve"
	"golang.org/x/crypto/ssh"
)

const (
	minRSABits = 2048
	maxRSABits = 8192
)

// ParsePublicKey parses one line of a .pub file, and rejects a key that may not be enrolled.
func ParsePublicKey(line string) (ssh.PublicKey, error) {
	if strings.Contains(line, "PRIVATE KEY") {
		return nil, errors.New("the input is a private key, which must not be shared; provide the corresponding .pub file")
	}
	line = strings.TrimSpace(line)
	if strings.ContainsAny(line, "\r\n") {
		return nil, errors.New("a public key must be one line, such as \"ssh-ed25519 AAAA…\"; pass each key separately")
	}
	key, _, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
	if err != nil || len(options) > 0 {
		return nil, errors.New("the input is not an OpenSSH public key; the expected format is \"ssh-ed25519 AAAA…\"")
	}
	if err := checkKeyType(key); err != nil {
		return nil, err
	}
	if point, isEd25519 := getCryptoKey[ed25519.PublicKey](key); isEd25519 && !isValidPoint(point) {
		return nil, errors.New("the Ed25519 key is invalid or has small order, so its signatures can be forged; generate a new key")
	}
	return key, nil
}

// FormatPublicKey returns the key as a line of a .pub file, with no comment.
func FormatPublicKey(key ssh.PublicKey) string {
	return string(bytes.TrimSpace(ssh.MarshalAuthorizedKey(key)))
}

// ComputeFingerprints returns the SHA-256 fingerprint of each key in lines, in the format of "ssh-keygen -l", or
// "" for a line that ParseKey rejects.
func ComputeFingerprints(lines []string) []string {
	fingerprints := make([]string, len(lines))
	for i, line := range lines {
		key, _ := ParseKey(line)
		fingerprints[i] = key.Fingerprint
	}
	return fingerprints
}

// checkKeyType allows plain keys only. A certificate would add a second fingerprint for the same key.
func checkKeyType(key ssh.PublicKey) error {
	switch key.Type() {
	case ssh.KeyAlgoED25519, ssh.KeyAlgoSKED25519, ssh.KeyAlgoSKECDSA256,
		ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521:
		return nil
	case ssh.KeyAlgoRSA:
		if publicKey, ok := getCryptoKey[*rsa.PublicKey](key); ok && minRSABits <= publicKey.N.BitLen() && publicKey.N.BitLen() <= maxRSABits {
			return nil
		}
		return fmt.Errorf("an RSA key must have %d to %d bits; generate an Ed25519 key instead", minRSABits, maxRSABits)
	default:
		return fmt.Errorf("keys of type %s are not accepted; use a plain Ed25519, ECDSA, RSA or FIDO key", key.Type())
	}
}

func getCryptoKey[T any](key ssh.PublicKey) (publicKey T, ok bool) {
	if cryptoKey, isCryptoKey := key.(ssh.CryptoPublicKey); isCryptoKey {
		publicKey, ok = cryptoKey.CryptoPublicKey().(T)
	}
	return publicKey, ok
}

// isValidPoint returns false for a malformed point, and for a small-order point, whose signatures can be forged.
func isValidPoint(publicKey ed25519.PublicKey) bool {
	point := curve.NewEdwardsPoint()
	return point.UnmarshalBinary(publicKey) == nil && !point.IsSmallOrder()
}
