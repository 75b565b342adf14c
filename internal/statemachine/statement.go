package statemachine

import (
	"errors"
	"slices"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// VerifiedStatement is a submitted statement that has not been applied yet.
type VerifiedStatement struct {
	// Statement is set by VerifyStatement or, for a passkey signature, by PrepareStatement.
	Statement *approvals.Signed
	// verifiedState is the State whose passkey verified the statement.
	verifiedState *State
	submission    *wire.Submission
	// submittedDigest is the digest of submission.Document.
	submittedDigest jsonvalue.Digest
	// text is the document that the statement's digest identifies, and document is its compiled form.
	text     jsonvalue.Value
	document *validator.LoadedDocument
}

// getSignerRoles returns the roles of which the signer of a statementType statement needs one. isRecorded is
// false for a type that a statement entry cannot contain.
func getSignerRoles(statementType approvals.Type) (roles []wire.Role, isRecorded bool) {
	switch statementType {
	case approvals.TypeApproval, approvals.TypeBatch, approvals.TypeDecline, approvals.TypeApprovalRevocation:
		return []wire.Role{wire.Approver}, true
	case approvals.TypeProposal:
		return []wire.Role{wire.Maker}, true
	case approvals.TypeStepUp, approvals.TypeRejection:
		return []wire.Role{wire.Checker}, true
	case approvals.TypeFreeze:
		return []wire.Role{wire.Checker, wire.Approver}, true
	case approvals.TypeWithdrawal, approvals.TypeKeyRevocation:
		return nil, true
	case approvals.TypeLogin, approvals.TypeKeyReplacement:
	}
	return nil, false
}

// VerifyStatement checks a submission's SSH signature.
func VerifyStatement(submission *wire.Submission) (*VerifiedStatement, error) {
	verified := &VerifiedStatement{submission: submission, submittedDigest: submission.Document.Digest(), text: submission.Document}
	if submission.IsPasskey() {
		return verified, nil
	}
	return verified, verified.verifyEnvelope(approvals.VerifyEnvelope)
}

func (s *VerifiedStatement) verifyEnvelope(verify func(wire.Envelope) (*approvals.Signed, error)) error {
	statement, err := verify(s.submission.Envelope)
	if err != nil {
		return wire.Problemf(wire.CodeStatementInvalid, "the statement is rejected: %v", err)
	}
	if statement.Type == approvals.TypeKeyReplacement {
		return wire.Problemf(wire.CodeStatementInvalid, "a key-replacement statement is not sent to the daemon; pass it to parmanad rotate-key --lost")
	}
	if _, isRecorded := getSignerRoles(statement.Type); !isRecorded {
		return wire.Problemf(wire.CodeStatementInvalid, "a %s statement is read-only, and is not recorded", statement.Type)
	}
	var signedDigest jsonvalue.Digest
	if statement.Type == approvals.TypeProposal {
		signedDigest = statement.Digest
	}
	if s.submittedDigest != signedDigest {
		return wire.Problemf(wire.CodeStatementInvalid, "the submitted document does not match the digest in the signed proposal")
	}
	s.Statement = statement
	return nil
}

// PrepareStatement rejects an unauthorized signer, and fetches the document that a step-up identifies. It only
// reads. The daemon calls Validate next, and replay calls Compile.
func (v *View) PrepareStatement(verified *VerifiedStatement) error {
	err := v.checkSigner(verified)
	if err == nil && verified.Statement.Type == approvals.TypeStepUp {
		var proposal *wire.Proposal
		if proposal, err = v.loadProposal(verified.Statement.ProposalID); err == nil {
			verified.text = v.getDocumentText(proposal.Digest)
		}
	}
	_, err = v.finishRead(verified, err)
	return err
}

// Validate checks a new statement with the current validator, and compiles its document, if any. Validation can be
// slow, so it needs no transaction.
func (s *VerifiedStatement) Validate() error {
	if s.Statement.Type == approvals.TypeFreeze {
		return validateFreeze(s.Statement)
	}
	if s.text.IsZero() {
		return nil
	}
	document, report := validator.CheckDocument(s.Statement.Kind, s.text)
	if document == nil {
		problem := wire.Problemf(wire.CodeDocumentInvalid, "the document fails validation: %s", report.Errors[0].Message)
		problem.Diagnostics = report.Errors[:min(len(report.Errors), 100)]
		return problem
	}
	s.document = document
	return nil
}

// Compile builds a recorded statement's document under rules. It does not run the validator, which may have become
// stricter since the statement was recorded.
func (s *VerifiedStatement) Compile(rules *semantics.Rules) (err error) {
	if s.text.IsZero() {
		return nil
	}
	if s.document, err = validator.ReloadWithRules(rules, s.Statement.Kind, s.text); err != nil {
		return wire.Problemf(wire.CodeDocumentInvalid, "the document does not compile under semantics %d: %v", rules.Version, err)
	}
	if policy := s.document.Policy; policy != nil {
		for _, rule := range policy.Spec.Rules {
			if rule.Outcome.Action == wire.Approve && policy.GetRequiredSignals(rule) == 0 {
				return wire.Problemf(wire.CodeDocumentInvalid, "the rule %s could approve with no signature", hint.QuoteText(rule.ID))
			}
		}
	}
	return nil
}

// getDocument returns the compiled document that the statement identifies, or nil for a retirement.
func (s *VerifiedStatement) getDocument() (*validator.LoadedDocument, error) {
	var expected wire.Change
	if s.document == nil {
		expected = wire.Change{Kind: s.Statement.Kind, Name: s.Statement.Name}
	} else {
		expected = wire.Change{Kind: s.document.Kind, Name: s.document.Name, Digest: s.document.Digest}
	}
	expected.Replaces = s.Statement.ReplacedDigest
	if expected != s.Statement.GetChange() || !slices.Contains(validator.ListProposalKinds(), expected.Kind) {
		return nil, wire.Problemf(wire.CodeStatementInvalid, "the statement's kind, name and digest do not match its document")
	}
	return s.document, nil
}

// AlreadyRecordedError is the error for a statement or result that the ledger already contains. Resubmission is
// idempotent, so that a client can retry after a lost receipt.
type AlreadyRecordedError struct{ Receipt wire.Receipt }

func (*AlreadyRecordedError) Error() string { return "the statement is already recorded" }

// ApplyStatement applies a person's signed statement.
func (t *Txn) ApplyStatement(verified *VerifiedStatement) (*WriteSet, error) {
	return t.finishEntry(ledger.Entry{Statement: verified.submission, ClockTime: t.InvalidClockTime}, t.dispatchStatement(verified))
}

func (t *Txn) dispatchStatement(verified *VerifiedStatement) error {
	if err := t.checkSigner(verified); err != nil {
		return err
	}
	statement := verified.Statement
	if err := t.checkReplayProtection(verified); err != nil {
		return err
	}
	switch statement.Type {
	case approvals.TypeApproval:
		return t.signPending(statement)
	case approvals.TypeBatch:
		return t.signBatch(statement)
	case approvals.TypeDecline:
		return t.declinePending(statement)
	case approvals.TypeApprovalRevocation:
		return t.revokeApproval(statement)
	case approvals.TypeProposal:
		return t.openProposal(verified)
	case approvals.TypeStepUp:
		return t.closeProposal(verified, wire.ProposalApproved)
	case approvals.TypeRejection:
		return t.closeProposal(verified, wire.ProposalRejected)
	case approvals.TypeWithdrawal:
		return t.closeProposal(verified, wire.ProposalWithdrawn)
	case approvals.TypeFreeze:
		return t.applyFreeze(statement)
	case approvals.TypeKeyRevocation:
		return t.revokeOwnKey(statement)
	case approvals.TypeLogin, approvals.TypeKeyReplacement:
	}
	return wire.Problemf(wire.CodeStatementInvalid, "a statement entry cannot contain a %s statement", statement.Type)
}

// checkReplayProtection checks the statement's validity period and witnessed checkpoint, and consumes its nonce.
func (t *Txn) checkReplayProtection(verified *VerifiedStatement) error {
	statement := verified.Statement
	if statement.Type == approvals.TypeApproval {
		return nil // signPending checks an approval against the validFor of its signal
	}
	if err := errors.Join(statement.CheckTime(t.GetClock(), approvals.MaxLifetime), t.checkHistory(statement)); err != nil {
		code := wire.CodeStatementInvalid
		if errors.Is(err, approvals.ErrExpired) {
			code = wire.CodeStatementExpired
		}
		return wire.Problemf(code, "the statement is rejected: %v", err)
	}
	if statement.Type == approvals.TypeDecline || statement.Type == approvals.TypeApprovalRevocation {
		return nil // the nonce identifies the pending request or approval to close
	}
	return t.consumeStatementNonce(verified)
}

func (v *View) checkSigner(verified *VerifiedStatement) error {
	if verified.submission.IsPasskey() && verified.verifiedState != v.State {
		if err := verified.verifyEnvelope(v.State.VerifyEnvelope); err != nil {
			return err
		}
		verified.verifiedState = v.State
	}
	statement := verified.Statement
	if statement.DeploymentID != v.State.Deployment {
		return wire.Problemf(wire.CodeStatementInvalid, "the statement is rejected: %v", errOtherDeployment)
	}
	roleTime := v.GetLatestTime()
	if isRestriction(statement.Type) {
		roleTime = v.GetClock()
	} else if err := v.CheckClock(); err != nil {
		return err
	}
	roles, _ := getSignerRoles(statement.Type)
	if err := v.authorizeSignerAtTime(roleTime, statement.Signer, statement.KeyFingerprint, v.State.isRecoveryStatement(statement), roles...); err != nil {
		return wire.Problemf(wire.CodeNotAuthorized, "%v", err)
	}
	return nil
}

// isRestriction reports whether statements of statementType must be accepted at any time: they only restrict, and
// depend on no earlier state.
func isRestriction(statementType approvals.Type) bool {
	return statementType == approvals.TypeFreeze || statementType == approvals.TypeKeyRevocation
}

func (t *Txn) consumeStatementNonce(verified *VerifiedStatement) error {
	nonce := verified.Statement.Nonce
	digest := jsonvalue.ComputeDigest([]byte(verified.submission.Statement))
	table := statementTable
	if verified.Statement.Type == approvals.TypeBatch {
		table = batchTable
	}
	switch rowValue := t.getRow(table, nonce[:]); {
	case rowValue == nil:
		t.putRow(table, nonce[:], append(ledger.EncodeInt64(t.Index), digest...))
		return nil
	case jsonvalue.Digest(rowValue[8:]) == digest:
		return &AlreadyRecordedError{Receipt: wire.Receipt{EntryIndex: ledger.DecodeInt64(rowValue)}}
	default:
		return wire.Problemf(wire.CodeStatementUsed, "another statement has used this nonce; sign again with a new nonce")
	}
}

// revokeOwnKey needs one signer, because a revocation only restricts. It accepts even a person's last key, so that
// a stolen key can always be revoked.
func (t *Txn) revokeOwnKey(statement *approvals.Signed) error {
	if _, err := t.State.authorizeSigner(statement.Signer, statement.RevokedKeyFingerprint); err != nil {
		return wire.Problemf(wire.CodeChangeRejected, "a person can revoke only one of their own active keys: %v", err)
	}
	document, err := t.removeKeys(t.State.GetLoadedDocument(wire.KindPerson, statement.Signer), func(key string) bool { return key == statement.RevokedKeyFingerprint })
	if err != nil {
		return err
	}
	t.replaceDocument(wire.KindPerson, statement.Signer, document, statement.Signer, "")
	if t.State.Rules.AllowsRecovery {
		t.setProvisional(t.writeSet.State, statement.RevokedKeyFingerprint, true)
	}
	return nil
}
