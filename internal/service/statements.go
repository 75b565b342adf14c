package service

import (
	"context"
	"errors"
	"log/slog"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/sequencer"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/wire"
)

// Statements records people's signed statements.
type Statements struct {
	sequencer *sequencer.Sequencer
	locks     *requestLocks
	leases    signingLeases
	logger    *slog.Logger
}

// maxReservedDocumentBytes is the size of the largest document, of any kind, that can be proposed while free
// disk space is below its threshold. Larger documents would exhaust the space that is reserved for freezes.
const maxReservedDocumentBytes = 64 << 10

// RecordStatement appends submission to the ledger. Its signature is the only credential that it needs.
func (s *Statements) RecordStatement(ctx context.Context, submission *wire.Submission) (*wire.Receipt, error) {
	verifiedStatement, err := statemachine.VerifyStatement(submission)
	if err != nil {
		return nil, err
	}
	if err := s.sequencer.Query(ctx, func(view *statemachine.View, _ *ledger.Log) error { return view.PrepareStatement(verifiedStatement) }); err != nil {
		return nil, err
	}
	if err := verifiedStatement.Validate(); err != nil {
		return nil, err
	}
	statement := verifiedStatement.Statement
	writeSet, err := s.submitStatement(ctx, verifiedStatement, len(submission.Statement), len(submission.Document.AppendCanonical(nil)))
	if duplicateErr, isDuplicate := errors.AsType[*statemachine.AlreadyRecordedError](err); isDuplicate {
		return &duplicateErr.Receipt, nil
	}
	if err != nil {
		return nil, err
	}
	if !statement.Type.IsRequestScoped() {
		s.logger.Info("governance", "entry", writeSet.Entry.Index, "type", statement.Type, "signer", statement.Signer, "kind", statement.Kind, "name", statement.Name)
	}
	return &wire.Receipt{EntryIndex: writeSet.Entry.Index, Status: writeSet.Status, Items: writeSet.Items}, nil
}

func (s *Statements) submitStatement(ctx context.Context, verifiedStatement *statemachine.VerifiedStatement, statementBytes, documentBytes int) (*statemachine.WriteSet, error) {
	job := sequencer.Job{
		IsSheddable: documentBytes > maxReservedDocumentBytes,
		SizeBytes:   statementBytes + documentBytes,
		Apply: func(txn *statemachine.Txn) (*statemachine.WriteSet, error) {
			writeSet, err := txn.ApplyStatement(verifiedStatement)
			if err != nil {
				return nil, err
			}
			counterWrites, err := authn.CheckPasskeyCounter(txn.Records, verifiedStatement.Statement)
			writeSet.Writes = append(writeSet.Writes, counterWrites...)
			return writeSet, err
		},
	}
	switch statement := verifiedStatement.Statement; statement.Type {
	case approvals.TypeFreeze, approvals.TypeKeyRevocation, approvals.TypeApprovalRevocation:
		// These statement types need no Memo, so they are never stale.
		job.IsUrgent = true
		return s.sequencer.Submit(&job)
	case approvals.TypeDecline:
		job.IsUrgent = true
	case approvals.TypeApproval, approvals.TypeBatch:
		job.IsSheddable = true
		return s.submitSignature(ctx, job, listSignedRequests(statement))
	case approvals.TypeProposal, approvals.TypeStepUp, approvals.TypeRejection, approvals.TypeWithdrawal, approvals.TypeLogin, approvals.TypeKeyReplacement:
	}
	return s.sequencer.SubmitAfterDryRun(ctx, job, nil)
}

// submitSignature submits job, which signs the pending requests ids, while nothing else can make it stale by
// changing those requests.
func (s *Statements) submitSignature(ctx context.Context, job sequencer.Job, ids []wire.ID) (*statemachine.WriteSet, error) {
	unlock, err := s.locks.lockRequests(ctx, ids)
	if err != nil {
		return nil, err
	}
	defer unlock()
	releaseLeases := func() {}
	defer func() { releaseLeases() }()
	return s.sequencer.SubmitAfterDryRun(ctx, job, func() (err error) {
		releaseLeases, err = s.leases.acquireLeases(ctx, ids)
		return err
	})
}

// listSignedRequests returns the ids of the pending requests that an approval or a batch signs.
func listSignedRequests(statement *approvals.Signed) (ids []wire.ID) {
	if statement.Type == approvals.TypeApproval {
		return []wire.ID{statement.Nonce}
	}
	for _, approval := range statement.SplitBatch() {
		ids = append(ids, approval.Nonce)
	}
	return ids
}

// SetHeaderFields sets the deployment, signer, times and checkpoint of a statement that caller will sign with a passkey.
func (s *Statements) SetHeaderFields(ctx context.Context, caller authn.Caller, statement *approvals.Statement) error {
	return s.sequencer.Query(ctx, func(view *statemachine.View, log *ledger.Log) error {
		person, err := caller.IdentifyPerson(view)
		if err != nil {
			return err
		}
		statement.SetHeaderFields(view.State.Deployment, person.Name, view.GetClock(), approvals.MaxLifetime)
		statement.Checkpoint.Size = log.Head.Size
		statement.Checkpoint.Root, err = log.Head.ComputeRoot()
		return err
	})
}
