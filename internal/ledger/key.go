package ledger

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	voi "github.com/oasisprotocol/curve25519-voi/primitives/ed25519"
	"golang.org/x/mod/sumdb/note"
)

// Key contains a daemon's signing keys, for checkpoints and for execution tokens.
type Key struct {
	note.Signer
	// VerifierKey is the note verifier key, and privateKey is the note signer key.
	VerifierKey, privateKey string
	signingKey              voi.PrivateKey
	// TokenSigningKey signs execution tokens. It is derived from the log key, so that only one key file needs a backup.
	TokenSigningKey ed25519.PrivateKey
}

// Sign implements note.Signer. Every commit waits for it, and curve25519-voi computes the same signature as the
// standard library in two thirds of the time.
func (k *Key) Sign(message []byte) ([]byte, error) { return voi.Sign(k.signingKey, message), nil }

// FormatTokenKey returns the public token key, as the x of its JWK.
func (k *Key) FormatTokenKey() string {
	return base64.RawURLEncoding.EncodeToString(k.TokenSigningKey.Public().(ed25519.PublicKey))
}

// NewOrigin returns a random name for a new log. The name is the first line of each checkpoint and the name of
// each log key.
func NewOrigin() string { return "parmana/" + strings.ToLower(rand.Text()) }

// GenerateKey returns a new key for the log named origin.
func GenerateKey(origin string) (*Key, error) {
	privateKey, _, err := note.GenerateKey(rand.Reader, origin)
	if err != nil {
		return nil, err
	}
	return parseKey(privateKey)
}

func parseKey(privateKey string) (*Key, error) {
	signer, err := note.NewSigner(privateKey)
	if err != nil {
		return nil, err
	}
	// NewSigner has checked the format PRIVATE+KEY+name+hash+base64. The base64 part is an algorithm byte and a seed.
	secret, _ := base64.StdEncoding.DecodeString(strings.SplitN(privateKey, "+", 5)[4])
	signingKey := ed25519.NewKeyFromSeed(secret[1:])
	publicKey, err := note.NewEd25519VerifierKey(signer.Name(), signingKey.Public().(ed25519.PublicKey))
	if err != nil {
		return nil, err
	}
	seed, err := hkdf.Key(sha256.New, []byte(privateKey), nil, "parmana tokens", ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	return &Key{Signer: signer, signingKey: voi.PrivateKey(signingKey), VerifierKey: publicKey, privateKey: privateKey, TokenSigningKey: ed25519.NewKeyFromSeed(seed)}, nil
}

// Keyring lists a log's keys, oldest first. Retired keys are needed to restore older backups.
type Keyring []*Key

// ParseKeyring parses the output of Keyring.Encode.
func ParseKeyring(text string) (keyring Keyring, err error) {
	for privateKey := range strings.FieldsSeq(text) {
		key, err := parseKey(privateKey)
		if err != nil {
			return nil, err
		}
		keyring = append(keyring, key)
	}
	if len(keyring) == 0 {
		return nil, errors.New("the keyring contains no key")
	}
	return keyring, nil
}

// Encode returns the private keys, one per line.
func (r Keyring) Encode() (text []byte) {
	for _, key := range r {
		text = fmt.Appendln(text, key.privateKey)
	}
	return text
}

// FindKey returns the key whose verifier key is publicKey, or nil.
func (r Keyring) FindKey(publicKey string) *Key {
	if i := slices.IndexFunc(r, func(key *Key) bool { return key.VerifierKey == publicKey }); i >= 0 {
		return r[i]
	}
	return nil
}

// FindCurrentKey returns the signing key of the log that started with firstKey, after rotations.
func (r Keyring) FindCurrentKey(firstKey string, rotations []Rotation) (*Key, error) {
	if len(rotations) == 0 || !slices.ContainsFunc(r, func(key *Key) bool { return strings.HasPrefix(firstKey, key.Name()+"+") }) {
		if key := r.FindKey(firstKey); key != nil {
			return key, nil
		}
		return nil, errors.New("the log key does not belong to this ledger; use the key that init wrote, or if that key is lost, run parmanad rotate-key --lost")
	}
	lastRotation := rotations[len(rotations)-1]
	if key := r.FindKey(lastRotation.LogKey); key != nil {
		return key, nil
	}
	return nil, fmt.Errorf("the log key was rotated at entry %d, and the keyring lacks the new key; copy log.key from the host where rotate-key ran, or if that file is lost, run parmanad rotate-key --lost", lastRotation.EntryIndex)
}
