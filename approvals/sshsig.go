package approvals

import (
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"sync"

	"github.com/hiddeco/sshsig"
	voi "github.com/oasisprotocol/curve25519-voi/primitives/ed25519"
	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/ssh"
)

const sshsigMagic = "SSHSIG"

var (
	errNotSSHSig         = errors.New("sshsig is not an armored SSH signature")
	errSignatureMismatch = errors.New("the signature does not match the statement's exact text")
)

// verifySSHSig verifies armoredSignature, a signature over message in the format of OpenSSH's PROTOCOL.sshsig, and returns
// the key's fingerprint. It does not use package sshsig, which parses and hashes the key three times per call.
func verifySSHSig(armoredSignature string, message []byte) (fingerprint string, isUserVerified bool, err error) {
	block, _ := pem.Decode([]byte(armoredSignature))
	if block == nil || block.Type != sshsig.PEMType {
		return "", false, errNotSSHSig
	}
	var magic, publicKey, namespace, reservedField, hash, signatureBytes, format, blob []byte
	var version uint32
	blobReader := cryptobyte.String(block.Bytes)
	if !blobReader.ReadBytes(&magic, len(sshsigMagic)) || string(magic) != sshsigMagic || !blobReader.ReadUint32(&version) || version != 1 ||
		!readStrings(&blobReader, &publicKey, &namespace, &reservedField, &hash, &signatureBytes) || !blobReader.Empty() || len(reservedField) > 0 ||
		!readStrings((*cryptobyte.String)(&signatureBytes), &format, &blob) {
		return "", false, errNotSSHSig
	}
	key, err := getVerifyingKey(publicKey)
	if err != nil {
		return "", false, err
	}
	if string(namespace) != Namespace {
		return "", false, fmt.Errorf("the statement was signed for another namespace; sign with -n %s", Namespace)
	}
	var digest []byte
	switch string(hash) {
	case "sha512":
		sum := sha512.Sum512(message)
		digest = sum[:]
	case "sha256":
		sum := sha256.Sum256(message)
		digest = sum[:]
	default:
		return "", false, errNotSSHSig
	}
	signedData := append(make([]byte, 0, 128), sshsigMagic...)
	for _, field := range [...][]byte{namespace, reservedField, hash, digest} {
		signedData = append(binary.BigEndian.AppendUint32(signedData, uint32(len(field))), field...)
	}
	if !key.isValidSignature(signedData, &ssh.Signature{Format: string(format), Blob: blob, Rest: signatureBytes}) {
		return "", false, errSignatureMismatch
	}
	// Only a FIDO signature has trailing bytes. The first of them contains the signed authenticator flags.
	const userVerifiedFlag = 0x04
	return key.fingerprint, len(signatureBytes) > 0 && signatureBytes[0]&userVerifiedFlag != 0, nil
}

func readStrings(input *cryptobyte.String, targets ...*[]byte) bool {
	for _, field := range targets {
		var length uint32
		if !input.ReadUint32(&length) || !input.ReadBytes(field, int(length)) {
			return false
		}
	}
	return true
}

type verifyingKey struct {
	publicKey   ssh.PublicKey
	fingerprint string
	// expandedKey is set for a plain Ed25519 key.
	expandedKey *voi.ExpandedPublicKey
}

// Ed25519 verification is the largest cost of a decision. curve25519-voi needs 33% less time than the standard
// library, using vector instructions and a precomputed table per key. These options accept exactly the signatures
// that the standard library accepts. Batch verification is faster, but accepts signatures that ssh-keygen rejects,
// which would let a signer repudiate an approval.
var standardLibraryOptions = &voi.Options{Verify: voi.VerifyOptionsStdLib}

func (k *verifyingKey) isValidSignature(message []byte, signature *ssh.Signature) bool {
	isSecurityKey := k.publicKey.Type() == ssh.KeyAlgoSKED25519 || k.publicKey.Type() == ssh.KeyAlgoSKECDSA256
	switch {
	case signature.Format == ssh.KeyAlgoRSA: // which is SHA-1
		return false
	case len(signature.Rest) > 0 && !isSecurityKey:
		return false
	case k.expandedKey != nil:
		return signature.Format == ssh.KeyAlgoED25519 && voi.VerifyExpandedWithOptions(k.expandedKey, message, signature.Blob, standardLibraryOptions)
	}
	return k.publicKey.Verify(message, signature) == nil
}

const maxCachedKeys = 1024

var (
	keysMutex  sync.Mutex
	cachedKeys = map[string]*verifyingKey{}
)

func getVerifyingKey(encodedKey []byte) (*verifyingKey, error) {
	keysMutex.Lock()
	key := cachedKeys[string(encodedKey)]
	keysMutex.Unlock()
	if key != nil {
		return key, nil
	}
	publicKey, err := ssh.ParsePublicKey(encodedKey)
	if err != nil {
		return nil, errNotSSHSig
	}
	if err := checkKeyType(publicKey); err != nil {
		return nil, err
	}
	key = &verifyingKey{publicKey: publicKey, fingerprint: ssh.FingerprintSHA256(publicKey)}
	if point, _ := getCryptoKey[ed25519.PublicKey](publicKey); publicKey.Type() == ssh.KeyAlgoED25519 {
		if key.expandedKey, err = voi.NewExpandedPublicKey(voi.PublicKey(point)); err != nil {
			return nil, errSignatureMismatch
		}
	}
	keysMutex.Lock()
	defer keysMutex.Unlock()
	if len(cachedKeys) >= maxCachedKeys {
		clear(cachedKeys)
	}
	cachedKeys[string(encodedKey)] = key
	return key, nil
}
