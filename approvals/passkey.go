package approvals

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base32"
	"encoding/base64"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/url"
	"strings"

	"github.com/go-webauthn/webauthn/protocol/webauthncose"
	"golang.org/x/crypto/ssh"
)

const (
	passkeyPrefix        = "passkey"
	maxCredentialIDBytes = 1023
)

var base64URL = base64.RawURLEncoding.Strict()

// RelyingParty is a WebAuthn relying party: an exact origin and an RP ID.
type RelyingParty struct{ Origin, RPID string }

// ParseRelyingParty returns the relying party for consoleURL, or an error if browsers do not support passkeys at that URL.
func ParseRelyingParty(consoleURL *url.URL) (RelyingParty, error) {
	host := strings.ToLower(consoleURL.Hostname())
	port := consoleURL.Port()
	switch isLocalhost := host == "localhost" || strings.HasSuffix(host, ".localhost"); {
	case net.ParseIP(host) != nil:
		return RelyingParty{}, errors.New("a passkey is bound to a host name, and never to an IP address; use a name, such as localhost")
	case host == "" || strings.HasSuffix(host, ".") || strings.Trim(host, "abcdefghijklmnopqrstuvwxyz0123456789.-") != "":
		return RelyingParty{}, errors.New("a passkey's host name may contain only letters, digits, dots and hyphens; write an internationalized name in its xn-- form")
	case consoleURL.Scheme != "https" && (consoleURL.Scheme != "http" || !isLocalhost):
		return RelyingParty{}, errors.New("browsers support passkeys only over https, or on localhost")
	case port == "" || port == map[string]string{"http": "80", "https": "443"}[consoleURL.Scheme]:
		return RelyingParty{Origin: consoleURL.Scheme + "://" + host, RPID: host}, nil
	}
	return RelyingParty{Origin: consoleURL.Scheme + "://" + host + ":" + port, RPID: host}, nil
}

// Passkey is the public key of a WebAuthn credential. In wire.Person.Keys it is encoded as one line:
//
//	passkey ORIGIN RP-ID CREDENTIAL-ID COSE-KEY
type Passkey struct {
	RelyingParty
	// CredentialID is encoded in base64url, as in an assertion.
	CredentialID string
	// Fingerprint is the SSH fingerprint of the same public key, so that a key has one owner regardless of its
	// encoding.
	Fingerprint string
	coseKey     []byte
}

// IsPasskey reports whether line, an element of wire.Person.Keys, has the passkey prefix.
func IsPasskey(line string) bool {
	lineFields := strings.Fields(line)
	return len(lineFields) > 1 && lineFields[0] == passkeyPrefix
}

// ParsePasskey parses the line encoding of a passkey, and rejects a key that may not be enrolled.
func ParsePasskey(line string) (*Passkey, error) {
	lineFields := strings.Fields(line)
	if len(lineFields) != 5 || lineFields[0] != passkeyPrefix {
		return nil, errors.New("a passkey line must have five fields, of which the first is \"passkey\"; copy the whole line from the page that created it")
	}
	id, idErr := base64URL.DecodeString(lineFields[3])
	cose, keyErr := base64URL.DecodeString(lineFields[4])
	origin, originErr := url.Parse(lineFields[1])
	if errors.Join(idErr, keyErr, originErr) != nil {
		return nil, errors.New("the passkey line is corrupt; copy the whole line again from the page that created it")
	}
	relyingParty, err := ParseRelyingParty(origin)
	if err != nil {
		return nil, err
	}
	if relyingParty != (RelyingParty{Origin: lineFields[1], RPID: lineFields[2]}) {
		return nil, fmt.Errorf("a passkey for this URL must have the origin %s and the RP ID %s", relyingParty.Origin, relyingParty.RPID)
	}
	return NewPasskey(relyingParty, id, cose)
}

// NewPasskey validates the credentialID and the COSE public key that an authenticator returned for relyingParty.
func NewPasskey(relyingParty RelyingParty, credentialID, cose []byte) (*Passkey, error) {
	if len(credentialID) == 0 || len(credentialID) > maxCredentialIDBytes {
		return nil, fmt.Errorf("a passkey's credential id must be 1 to %d bytes", maxCredentialIDBytes)
	}
	publicKey, err := parseCOSEKey(cose)
	if err != nil {
		return nil, errors.New("the passkey's public key is corrupt, or is not ES256, EdDSA or RS256; copy the whole line again, or create another passkey")
	}
	key, err := ssh.NewPublicKey(publicKey)
	if err == nil {
		key, err = ParsePublicKey(FormatPublicKey(key))
	}
	if err != nil {
		return nil, err
	}
	return &Passkey{RelyingParty: relyingParty, CredentialID: base64URL.EncodeToString(credentialID), Fingerprint: ssh.FingerprintSHA256(key), coseKey: cose}, nil
}

// PasskeyAlgorithms lists the supported algorithms in order of preference.
var PasskeyAlgorithms = []webauthncose.COSEAlgorithmIdentifier{webauthncose.AlgEdDSA, webauthncose.AlgES256, webauthncose.AlgRS256}

func parseCOSEKey(cose []byte) (crypto.PublicKey, error) {
	parsedKey, err := webauthncose.ParsePublicKey(cose)
	switch key := parsedKey.(type) {
	case webauthncose.OKPPublicKeyData:
		if key.Algorithm == int64(webauthncose.AlgEdDSA) {
			return ed25519.PublicKey(key.XCoord), err
		}
	case webauthncose.EC2PublicKeyData:
		if err == nil && key.Algorithm == int64(webauthncose.AlgES256) {
			return key.ToECDSA()
		}
	case webauthncose.RSAPublicKeyData:
		if err == nil && key.Algorithm == int64(webauthncose.AlgRS256) {
			exponent, err := webauthncose.ParseRSAPublicKeyDataExponent(&key)
			return &rsa.PublicKey{N: new(big.Int).SetBytes(key.Modulus), E: exponent}, err
		}
	}
	return nil, errors.Join(err, errors.ErrUnsupported)
}

func (p *Passkey) String() string {
	return strings.Join([]string{passkeyPrefix, p.Origin, p.RPID, p.CredentialID, base64URL.EncodeToString(p.coseKey)}, " ")
}

// MarshalText returns the line encoding of p.
func (p *Passkey) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText parses the line encoding of a passkey.
func (p *Passkey) UnmarshalText(line []byte) error {
	parsedKey, err := ParsePasskey(string(line))
	if err == nil {
		*p = *parsedKey
	}
	return err
}

// ShortenFingerprint returns an 80-bit hash of fingerprint in Crockford base32, for manual comparison.
func ShortenFingerprint(fingerprint string) string {
	sum := sha256.Sum256([]byte(fingerprint))
	base32Text := base32.NewEncoding("0123456789ABCDEFGHJKMNPQRSTVWXYZ").EncodeToString(sum[:10])
	return base32Text[:4] + "-" + base32Text[4:8] + "-" + base32Text[8:12] + "-" + base32Text[12:]
}

// Key is a parsed element of wire.Person.Keys: an SSH key or a passkey.
type Key struct {
	// Line is the normalized encoding, with no comment or extra white space.
	Line        string
	Fingerprint string
	// Passkey is nil for an SSH key.
	Passkey *Passkey
}

// ParseKey parses line as a passkey or an OpenSSH public key.
func ParseKey(line string) (Key, error) {
	if IsPasskey(line) {
		passkey, err := ParsePasskey(line)
		if err != nil {
			return Key{}, err
		}
		return Key{Line: passkey.String(), Fingerprint: passkey.Fingerprint, Passkey: passkey}, nil
	}
	key, err := ParsePublicKey(line)
	if err != nil {
		return Key{}, err
	}
	return Key{Line: FormatPublicKey(key), Fingerprint: ssh.FingerprintSHA256(key)}, nil
}
