package ledger

import (
	"encoding/base64"
	"errors"
	"fmt"

	"golang.org/x/mod/sumdb/note"
)

// Rotation changes the log key, starting at EntryIndex. Every later checkpoint repeats the rotation, so that
// a checkpoint can be verified from entry 0 alone, unless a key was lost.
type Rotation struct {
	EntryIndex int64  `json:"entry"`
	LogKey     string `json:"logKey"`
	// TokenKey is the new public key of executors' tokens, as the x of its JWK.
	TokenKey string `json:"tokenKey"`
	// Signature is made with the previous log key, unless IsReplacement is true.
	Signature string `json:"signature"`
}

// SignRotation returns the rotation to newKey at entryIndex, signed with oldKey.
func SignRotation(entryIndex int64, oldKey, newKey *Key) (*Rotation, error) {
	r := &Rotation{EntryIndex: entryIndex, LogKey: newKey.VerifierKey, TokenKey: newKey.FormatTokenKey()}
	signature, err := oldKey.Sign(r.buildSignedMessage())
	r.Signature = base64.StdEncoding.EncodeToString(signature)
	return r, err
}

// buildSignedMessage returns the bytes that Signature covers. They cannot be parsed as a checkpoint, whose first
// line has no spaces.
func (r *Rotation) buildSignedMessage() []byte {
	return fmt.Appendf(nil, "parmana key rotation\n%d\n%s\n%s\n", r.EntryIndex, r.LogKey, r.TokenKey)
}

const rotationLineFormat = "rotation %d %s %s %s\n"

func (r *Rotation) formatLine() string {
	return fmt.Sprintf(rotationLineFormat, r.EntryIndex, r.LogKey, r.TokenKey, r.Signature)
}

// verifyRotationLine verifies a checkpoint's rotation line with previousVerifier, and returns the rotation and the new
// key's verifier.
func verifyRotationLine(line string, previousVerifier note.Verifier) (r Rotation, nextVerifier note.Verifier, err error) {
	_, err = fmt.Sscanf(line, rotationLineFormat, &r.EntryIndex, &r.LogKey, &r.TokenKey, &r.Signature)
	signature, _ := base64.StdEncoding.DecodeString(r.Signature)
	if err == nil && r.formatLine() == line && (r.IsReplacement() || previousVerifier.Verify(r.buildSignedMessage(), signature)) {
		if nextVerifier, err = note.NewVerifier(r.LogKey); err == nil && nextVerifier.Name() == previousVerifier.Name() {
			return r, nextVerifier, nil
		}
	}
	return Rotation{}, nil, errors.New("the checkpoint contains a key rotation that the previous log key did not sign")
}
