// Package approvals builds, signs and verifies statements. Every operation by a person is a signed statement.
//
// A statement is a JSON text whose exact bytes are signed. An SSH key signs in OpenSSH's SSHSIG format with the
// namespace "parmana", which is compatible with "ssh-keygen -Y sign" and "ssh-keygen -Y verify". A passkey signs
// with user verification, and its challenge is the SHA-256 of the text. VerifyEnvelope proves only that some key
// signed a well-formed statement. The ledger determines the key's owner and the owner's permissions.
package approvals

import (
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Limits on a statement.
const (
	// MaxLifetime is the maximum validity period of a statement other than an approval or a key replacement.
	MaxLifetime = 5 * time.Minute
	// KeyReplacementLifetime is the maximum validity period of a key replacement, which is signed offline.
	KeyReplacementLifetime = 72 * time.Hour
	// MaxClockSkew is how far ahead of the server a signer's clock may be.
	MaxClockSkew = time.Minute
	// maxNonceAge is the maximum lifetime of a pending request plus clock skew, because approvals use the request's id
	// as their nonce.
	maxNonceAge = 14*wire.Day + MaxClockSkew

	MaxStatementBytes = 64 << 10
	MaxReasonBytes    = 2000
)

// Type identifies the operation that a statement performs.
type Type string

// The types of statement.
const (
	TypeApproval           Type = "approval"   // approves one request
	TypeBatch              Type = "batch"      // approves several pending requests, independently
	TypeDecline            Type = "decline"    // declines a pending request
	TypeApprovalRevocation Type = "take-back"  // revokes an unused approval by consuming its nonce
	TypeProposal           Type = "proposal"   // a maker proposes a change
	TypeStepUp             Type = "step-up"    // a checker approves a proposal
	TypeRejection          Type = "rejection"  // a checker rejects a proposal
	TypeWithdrawal         Type = "withdrawal" // the maker withdraws a proposal
	TypeKeyRevocation      Type = "revocation" // a person revokes one of their own keys
	TypeFreeze             Type = "freeze"     // a checker or an approver blocks requests
	TypeLogin              Type = "login"      // authenticates read calls, and is never recorded

	TypeKeyReplacement Type = "key-replacement" // a maker or a checker authorizes a new log key to replace a lost one
)

// Statement is an operation that a person signs. Type determines which of the fields after Checkpoint are set.
type Statement struct {
	Type         Type                `json:"type"`
	DeploymentID jsonvalue.Digest    `json:"deployment"`
	Signer       string              `json:"signer"`
	Nonce        wire.ID             `json:"nonce"`
	IssuedAt     time.Time           `json:"issuedAt"`
	ExpiresAt    time.Time           `json:"expiresAt"`
	Checkpoint   WitnessedCheckpoint `json:"seen,omitzero"`

	Agent         string           `json:"agent,omitzero"`
	Action        string           `json:"action,omitzero"`
	RequestDigest jsonvalue.Digest `json:"request,omitzero"`
	Signal        string           `json:"signal,omitzero"`
	ResourceID    string           `json:"resourceId,omitzero"`
	Value         jsonvalue.Value  `json:"value,omitzero"`
	Items         []BatchItem      `json:"items,omitzero"`

	ProposalID     wire.ID           `json:"proposal,omitzero"`
	Kind           wire.DocumentKind `json:"kind,omitzero"`
	Name           string            `json:"name,omitzero"`
	Digest         jsonvalue.Digest  `json:"digest,omitzero"`
	ReplacedDigest jsonvalue.Digest  `json:"replaces,omitzero"`

	Scope                 wire.Scope `json:"scope,omitzero"`
	RevokedKeyFingerprint string     `json:"key,omitzero"` // a fingerprint
	Reason                string     `json:"reason,omitzero"`

	LogKey   string `json:"logKey,omitzero"`
	TokenKey string `json:"tokenKey,omitzero"`
}

// WitnessedCheckpoint is the latest checkpoint known to a signer. The signature attests to the log up to Size.
type WitnessedCheckpoint struct {
	Size int64     `json:"size"`
	Root tlog.Hash `json:"root"`
}

// GetChange returns the change that a proposal or a step-up names.
func (s *Statement) GetChange() wire.Change {
	return wire.Change{Kind: s.Kind, Name: s.Name, Digest: s.Digest, Replaces: s.ReplacedDigest}
}

// SetHeaderFields sets the fields common to all statement types. It preserves a nonzero Nonce, and an ExpiresAt
// that is earlier than now plus lifetime.
func (s *Statement) SetHeaderFields(deployment jsonvalue.Digest, signer string, now time.Time, lifetime time.Duration) {
	s.DeploymentID = deployment
	s.Signer = signer
	s.IssuedAt = now.UTC().Truncate(time.Millisecond)
	if maxExpiry := s.IssuedAt.Add(lifetime); s.ExpiresAt.IsZero() || s.ExpiresAt.After(maxExpiry) {
		s.ExpiresAt = maxExpiry
	}
	if s.Nonce.IsZero() {
		var randomBytes [10]byte
		_, _ = rand.Read(randomBytes[:]) // rand.Read never fails
		s.Nonce = wire.DeriveID(now, randomBytes)
	}
}

// IsRequestScoped reports whether statements of type t apply to requests, as opposed to documents.
func (t Type) IsRequestScoped() bool {
	return t == TypeApproval || t == TypeBatch || t == TypeDecline || t == TypeApprovalRevocation
}

// NewChangeStatement returns a statement of the given type that names a change.
func NewChangeStatement(statementType Type, change wire.Change) Statement {
	return Statement{Type: statementType, Kind: change.Kind, Name: change.Name, Digest: change.Digest, ReplacedDigest: change.Replaces}
}

// fieldSet is a bit set of the type-specific fields of a statement.
type fieldSet uint16

const (
	requestFields fieldSet = 1 << iota
	signalFields
	proposalField
	changeFields
	scopeField
	keyField
	reasonField
	itemsField
	logKeyFields
)

// typeSchema lists the type-specific fields of one statement type.
type typeSchema struct {
	requiredFields, optionalFields fieldSet
	description                    string
}

var schemasByType = map[Type]typeSchema{
	TypeApproval:           {requiredFields: requestFields, optionalFields: signalFields, description: "agent, action and request, and may have signal, resourceId and value"},
	TypeBatch:              {requiredFields: itemsField, description: "items"},
	TypeDecline:            {requiredFields: requestFields, optionalFields: reasonField, description: "agent, action and request, and may have reason"},
	TypeApprovalRevocation: {optionalFields: reasonField, description: "no further fields except reason, and its nonce is the approval's nonce"},
	TypeProposal:           {requiredFields: changeFields, optionalFields: reasonField, description: "kind, name, and digest or replaces or both, and may have reason"},
	TypeStepUp:             {requiredFields: proposalField | changeFields, description: "proposal, kind, name, and digest or replaces or both"},
	TypeRejection:          {requiredFields: proposalField, optionalFields: reasonField, description: "proposal, and may have reason"},
	TypeWithdrawal:         {requiredFields: proposalField, optionalFields: reasonField, description: "proposal, and may have reason"},
	TypeKeyRevocation:      {requiredFields: keyField, optionalFields: reasonField, description: "key, and may have reason"},
	TypeFreeze:             {optionalFields: scopeField | reasonField, description: "no further fields except scope and reason"},
	TypeLogin:              {description: "no further fields"},

	TypeKeyReplacement: {requiredFields: logKeyFields, description: "logKey and tokenKey"},
}

// checkFields rejects missing fields, and fields of another statement type, so that a signer is never shown a
// field that the server ignores.
func (s *Statement) checkFields() error {
	schema, isKnownType := schemasByType[s.Type]
	switch {
	case !isKnownType:
		return fmt.Errorf("%s is not a type of statement", hint.QuoteText(string(s.Type)))
	case s.DeploymentID == "" || s.Signer == "" || s.Nonce.IsZero() || s.IssuedAt.IsZero() || s.ExpiresAt.IsZero():
		return errors.New("every statement requires type, deployment, signer, nonce, issuedAt and expiresAt")
	case (s.Checkpoint != WitnessedCheckpoint{} || s.Type == TypeKeyReplacement) && s.Checkpoint.Size < 1:
		return errors.New("the field seen requires the size and root of a checkpoint")
	case len(s.Reason) > MaxReasonBytes:
		return fmt.Errorf("a reason may be at most %d bytes", MaxReasonBytes)
	}
	var presentFields fieldSet
	for i, isSet := range [...]bool{
		s.Agent != "" || s.Action != "" || s.RequestDigest != "",
		s.Signal != "" || s.ResourceID != "" || !s.Value.IsZero(),
		!s.ProposalID.IsZero(),
		s.GetChange() != wire.Change{},
		s.Scope != wire.Scope{},
		s.RevokedKeyFingerprint != "",
		s.Reason != "",
		s.Items != nil,
		s.LogKey != "" || s.TokenKey != "",
	} {
		if isSet {
			presentFields |= 1 << i
		}
	}
	if presentFields&^schema.optionalFields != schema.requiredFields {
		return fmt.Errorf("a statement of type %s has %s", s.Type, schema.description)
	}
	if s.Items == nil {
		return nil
	}
	return checkItems(s.Items)
}

// ErrExpired is wrapped by the error of CheckTime if now is at or after the statement's ExpiresAt.
var ErrExpired = errors.New("expired")

// CheckTime returns an error if s is not valid at now, or if its validity period exceeds lifetime.
func (s *Statement) CheckTime(now time.Time, lifetime time.Duration) error {
	switch nonceTime := s.Nonce.Time(); {
	case s.IssuedAt.After(now.Add(MaxClockSkew)):
		return fmt.Errorf("the statement's issuedAt, %s, is in the future; correct the signer's clock", formatTime(s.IssuedAt))
	case !s.ExpiresAt.After(s.IssuedAt):
		return errors.New("the statement's expiresAt is not after its issuedAt")
	case s.ExpiresAt.Sub(s.IssuedAt) > lifetime:
		return fmt.Errorf("the statement's validity period exceeds the %s allowed", wire.Duration(lifetime))
	case !now.Before(s.ExpiresAt):
		return fmt.Errorf("the statement %w at %s; sign again", ErrExpired, formatTime(s.ExpiresAt))
	case nonceTime.After(now.Add(MaxClockSkew)) || nonceTime.Before(s.IssuedAt.Add(-maxNonceAge)) && s.Type != TypeApprovalRevocation:
		return errors.New("the statement's nonce is not a recent UUIDv7")
	}
	return nil
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }
