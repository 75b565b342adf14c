package approvals

import (
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha512"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/oasisprotocol/curve25519-voi/curve"
	"github.com/oasisprotocol/curve25519-voi/curve/scalar"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
)

// Ed25519 implementations disagree on keys and signatures with a small-order component, which only a malicious
// signer produces. isValidSignature must match the standard library on each such input.
func TestEd25519VerificationMatchesStandardLibrary(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	message := []byte("statement")
	generatePointWithTorsion := func(torsion *curve.EdwardsPoint) (*scalar.Scalar, []byte) {
		secret, err := scalar.New().SetRandom(random)
		require.NoError(t, err)
		point := curve.NewEdwardsPoint().MulBasepoint(curve.ED25519_BASEPOINT_TABLE, secret)
		encodedBytes, err := point.Add(point, torsion).MarshalBinary()
		require.NoError(t, err)
		return secret, encodedBytes
	}
	resultCounts := map[bool]int{}
	for i := range 4 * 64 {
		secret, publicKey := generatePointWithTorsion(curve.EIGHT_TORSION[i%8])
		nonce, commitment := generatePointWithTorsion(curve.EIGHT_TORSION[i/8%8])
		digest := sha512.Sum512(slices.Concat(commitment, publicKey, message))
		response, err := scalar.NewFromBytesModOrderWide(digest[:])
		require.NoError(t, err)
		encodedBytes, err := response.Add(response.Mul(response, secret), nonce).MarshalBinary()
		require.NoError(t, err)
		signature := slices.Concat(commitment, encodedBytes)

		key, err := ssh.NewPublicKey(ed25519.PublicKey(publicKey))
		require.NoError(t, err)
		verifier, err := getVerifyingKey(key.Marshal())
		require.NoError(t, err)
		isAccepted := verifier.isValidSignature(message, &ssh.Signature{Format: ssh.KeyAlgoED25519, Blob: signature})
		require.Equal(t, ed25519.Verify(publicKey, message, signature), isAccepted, "case %d", i)
		resultCounts[isAccepted]++
	}
	require.Len(t, resultCounts, 2)
}

func TestRSAWithSHA1AndTrailingBytesAreRejected(t *testing.T) {
	privateKey, err := rsa.GenerateKey(nil, 2048)
	require.NoError(t, err)
	signer, err := ssh.NewSignerFromKey(privateKey)
	require.NoError(t, err)
	key, err := getVerifyingKey(signer.PublicKey().Marshal())
	require.NoError(t, err)
	for algorithm, isAccepted := range map[string]bool{ssh.KeyAlgoRSA: false, ssh.KeyAlgoRSASHA512: true} {
		signature, err := signer.(ssh.AlgorithmSigner).SignWithAlgorithm(nil, []byte("statement"), algorithm)
		require.NoError(t, err)
		require.Equal(t, isAccepted, key.isValidSignature([]byte("statement"), signature))
		signature.Rest = []byte{0}
		require.False(t, key.isValidSignature([]byte("statement"), signature))
	}
}
