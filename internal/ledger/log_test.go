package ledger_test

import (
	"crypto/sha256"
	"fmt"
	"math/bits"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/bolt"
	"github.com/parmana/parmana/wire"
)

// computeReferenceRoot implements the definition in RFC 6962, section 2.1.
func computeReferenceRoot(leaves [][]byte) tlog.Hash {
	if len(leaves) == 1 {
		return sha256.Sum256(slices.Concat([]byte{0}, leaves[0]))
	}
	splitIndex := 1 << (bits.Len(uint(len(leaves)-1)) - 1)
	leftRoot := computeReferenceRoot(leaves[:splitIndex])
	rightRoot := computeReferenceRoot(leaves[splitIndex:])
	return sha256.Sum256(slices.Concat([]byte{1}, leftRoot[:], rightRoot[:]))
}

func generateLogKey(t *testing.T) (*ledger.Key, string) {
	t.Helper()
	key, err := ledger.GenerateKey("origin")
	require.NoError(t, err)
	return key, key.VerifierKey
}

func TestLogIsRFC6962Tree(t *testing.T) {
	s, err := bolt.Create(filepath.Join(t.TempDir(), "db"))
	require.NoError(t, err)
	defer s.Close()
	key, publicKey := generateLogKey(t)
	var leaves [][]byte
	for commitNumber := 1; commitNumber <= 12; commitNumber++ {
		require.NoError(t, s.Update(t.Context(), func(writer store.Writer) error {
			log, err := ledger.OpenLog(writer)
			require.NoError(t, err)
			for range commitNumber {
				leaves = append(leaves, fmt.Append(nil, "entry ", len(leaves)))
				require.NoError(t, log.Append(writer, time.Now(), leaves[len(leaves)-1]))
			}
			return log.WriteSignedHead(writer, key)
		}))
	}
	require.NoError(t, s.View(t.Context(), func(reader store.Reader) error {
		log, err := ledger.OpenLog(reader)
		require.NoError(t, err)
		tree, err := ledger.VerifyCheckpoint([]byte(log.Head.Checkpoint), publicKey)
		require.NoError(t, err)
		assert.Equal(t, tlog.Tree{N: 78, Hash: computeReferenceRoot(leaves)}, tree.Tree)
		for i, leaf := range leaves {
			storedEntry, err := log.ReadEntry(int64(i))
			require.NoError(t, err)
			assert.Equal(t, leaf, storedEntry)
			root, err := log.ComputeRoot(int64(i + 1))
			require.NoError(t, err)
			assert.Equal(t, computeReferenceRoot(leaves[:i+1]), root)
		}
		assert.Equal(t, log.Head.Time, log.GetNextTime(time.Now().Add(-time.Hour)), "the entry time decreased")
		return nil
	}))
}

func TestCheckpointRejectsModificationAndWrongKey(t *testing.T) {
	key, publicKey := generateLogKey(t)
	_, otherPublicKey := generateLogKey(t)
	var tree ledger.Tree
	_, err := tree.Append(nil, []byte("entry"))
	require.NoError(t, err)
	checkpoint, err := ledger.SignCheckpoint(&tree, nil, key)
	require.NoError(t, err)
	_, err = ledger.VerifyCheckpoint(checkpoint, otherPublicKey)
	require.Error(t, err)
	_, err = ledger.VerifyCheckpoint([]byte(strings.Replace(string(checkpoint), "\n1\n", "\n2\n", 1)), publicKey)
	require.Error(t, err)
}

func TestRotationRequiresCurrentKeySignature(t *testing.T) {
	firstKey, publicKey := generateLogKey(t)
	secondKey, _ := generateLogKey(t)
	thirdKey, _ := generateLogKey(t)
	var tree ledger.Tree
	_, err := tree.Append(nil, []byte("entry"))
	require.NoError(t, err)
	signRotation := func(oldKey, newKey *ledger.Key) ledger.Rotation {
		rotation, err := ledger.SignRotation(1, oldKey, newKey)
		require.NoError(t, err)
		return *rotation
	}
	isVerified := func(signer *ledger.Key, rotations ...ledger.Rotation) bool {
		signedCheckpoint, err := ledger.SignCheckpoint(&tree, rotations, signer)
		require.NoError(t, err)
		_, err = ledger.VerifyCheckpoint(signedCheckpoint, publicKey)
		return err == nil
	}
	assert.True(t, isVerified(thirdKey, signRotation(firstKey, secondKey), signRotation(secondKey, thirdKey)))
	assert.False(t, isVerified(secondKey), "no rotation")
	assert.False(t, isVerified(secondKey, signRotation(secondKey, secondKey)), "self-signed rotation")
	assert.False(t, isVerified(firstKey, signRotation(firstKey, secondKey)), "signed by the key that was replaced")
	assert.False(t, isVerified(thirdKey, signRotation(firstKey, secondKey), signRotation(firstKey, thirdKey)), "rotation signed by the key that was replaced")
	for _, editRotation := range []func(*ledger.Rotation){
		func(r *ledger.Rotation) { r.EntryIndex++ }, func(r *ledger.Rotation) { r.TokenKey += "A" }, func(r *ledger.Rotation) { r.LogKey = thirdKey.VerifierKey },
	} {
		editedRotation := signRotation(firstKey, secondKey)
		editRotation(&editedRotation)
		assert.False(t, isVerified(secondKey, editedRotation) || isVerified(thirdKey, editedRotation))
	}
}

func TestPreencodedRequestProducesSameEntry(t *testing.T) {
	request, err := wire.ParseRequest([]byte(`{"action": "a", "parameters": {"memo": "<\u2028\n₹", "n": 1e30}, "approvals": [{"statement": "\"", "sshsig": "\n"}]}`))
	require.NoError(t, err)
	entry := ledger.Entry{Index: 7, Time: time.Unix(1, 0).UTC(), Decision: &ledger.Decision{Agent: "bot", Request: request}}
	directEncoding, err := entry.AppendJSON(nil)
	require.NoError(t, err)
	entry.Decision.RequestJSON = request.AppendJSON(nil)
	preencodedEntry, err := entry.AppendJSON(nil)
	require.NoError(t, err)
	assert.Equal(t, string(directEncoding), string(preencodedEntry))
	assert.NotContains(t, string(preencodedEntry), "\n")
}

func TestNewerLedgerVersionIsRejected(t *testing.T) {
	for _, versions := range []string{`"format": 99, "semantics": 1, "novel": true`, `"format": 1, "semantics": 99`} {
		_, err := ledger.DecodeGenesis([]byte(`{"genesis": {` + versions + `}}`))
		assert.ErrorContains(t, err, "upgrade Parmana")
	}
}

// FuzzPartialParsersMatchFullParser checks the functions that parse one field against the full parser.
func FuzzPartialParsersMatchFullParser(f *testing.F) {
	f.Add(`,"request":{}}}`, []byte(`{"action": "a", "parameters": {"approvals": "\\\\", "request": {"x": ",\"approvals\":"}}, "approvals": [{"statement": "}", "sshsig": ""}]}`))
	f.Fuzz(func(t *testing.T, reason string, requestJSON []byte) {
		request, err := wire.ParseRequest(requestJSON)
		if err != nil || !utf8.ValidString(reason) {
			return
		}
		at := time.Unix(1, 0).UTC()
		text, err := (&ledger.Entry{Time: at, Decision: &ledger.Decision{Agent: reason, Response: wire.DecisionResponse{Reason: reason}, RequestJSON: request.AppendJSON(nil)}}).AppendJSON(nil)
		require.NoError(t, err)
		entry, rawRequest, err := ledger.SplitEntry(text)
		require.NoError(t, err)
		unsignedRequest, hasApprovals, err := rawRequest.DecodeWithoutApprovals()
		require.NoError(t, err)
		parsedTime, err := ledger.ParseTime(text)
		require.NoError(t, err)
		require.Equal(t, reason, entry.Decision.Response.Reason)
		require.Equal(t, request.Digest(), unsignedRequest.Digest())
		require.Equal(t, len(request.Approvals) > 0, hasApprovals)
		require.True(t, parsedTime.Equal(at) && ledger.IsDecisionText(text) && !ledger.IsConversationText(text) && ledger.ParseResultPermitIndex(text) == 0)
	})
}
