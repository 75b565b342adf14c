package approvals

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// ReplacementRequest is the file that authorizes replacing a lost log key. The operator creates it, and a maker
// and a checker each add one statement of type key-replacement.
type ReplacementRequest struct {
	DeploymentID jsonvalue.Digest `json:"deployment"`
	LogKey       string           `json:"logKey"`
	TokenKey     string           `json:"tokenKey"`
	// Checkpoint is the size and root of the log that the new key continues.
	Checkpoint WitnessedCheckpoint `json:"seen"`
	Statements []wire.Envelope     `json:"statements"`
}

// ParseReplacementRequest parses text as a ReplacementRequest and checks its required fields.
func ParseReplacementRequest(text []byte) (*ReplacementRequest, error) {
	request := new(ReplacementRequest)
	if err := jsonvalue.Decode(text, request); err != nil {
		return nil, err
	}
	if request.DeploymentID == "" || request.LogKey == "" || request.TokenKey == "" || request.Checkpoint.Size < 1 {
		return nil, errors.New("the file lacks deployment, logKey, tokenKey or seen; use the file that parmanad rotate-key --lost wrote")
	}
	return request, nil
}

// AddSignature signs the request with key at the time now, and drops any earlier statement by that key.
// The statement names its signer by fingerprint, because no daemon is available to look up the name.
func (r *ReplacementRequest) AddSignature(key ssh.Signer, now time.Time) error {
	fingerprint := ssh.FingerprintSHA256(key.PublicKey())
	statement := Statement{Type: TypeKeyReplacement, LogKey: r.LogKey, TokenKey: r.TokenKey, Checkpoint: r.Checkpoint}
	statement.SetHeaderFields(r.DeploymentID, fingerprint, now, KeyReplacementLifetime)
	envelope, err := SignStatement(statement, key)
	if err != nil {
		return err
	}
	r.Statements = slices.DeleteFunc(r.Statements, func(existingEnvelope wire.Envelope) bool {
		signedStatement, err := VerifyEnvelope(existingEnvelope)
		return err == nil && signedStatement.KeyFingerprint == fingerprint
	})
	r.Statements = append(r.Statements, envelope)
	return nil
}
