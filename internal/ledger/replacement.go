package ledger

import "github.com/parmana/parmana/wire"

// KeyReplacement changes the log key when the current key is lost. The signatures of a maker and a different
// checker replace the lost key's signature.
type KeyReplacement struct {
	LogKey   string `json:"logKey"`
	TokenKey string `json:"tokenKey"`
	// Signers contains the name of each statement's signer. A statement may contain only a fingerprint.
	Signers [2]string `json:"signers"`
	// Statements contains the two key-replacement statements.
	Statements []wire.Envelope `json:"statements"`
}

// lostKeySignature is the Signature of a Rotation that represents a KeyReplacement. It is not valid base64.
const lostKeySignature = "(lost)"

// IsReplacement reports whether r represents a KeyReplacement entry. A checkpoint alone cannot prove such a
// rotation: the caller must verify the statements in the entry at r.EntryIndex.
func (r *Rotation) IsReplacement() bool { return r.Signature == lostKeySignature }

// GetRotation returns the change of key that the entry makes, as checkpoints repeat it, or nil.
func (e *Entry) GetRotation() *Rotation {
	if e.KeyReplacement == nil {
		return e.Rotation
	}
	return &Rotation{EntryIndex: e.Index, LogKey: e.KeyReplacement.LogKey, TokenKey: e.KeyReplacement.TokenKey, Signature: lostKeySignature}
}
