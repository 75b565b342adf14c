package audit

import (
	"slices"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/wire"
)

// This file contains every switch on the entry type in this package.

// isGovernance reports whether entry concerns the deployment and not a single request or session.
func isGovernance(entry *ledger.Entry) bool {
	switch entry.GetType() {
	case ledger.EntryGenesis, ledger.EntryUpgrade, ledger.EntryClockReset, ledger.EntryKeyReplacement, ledger.EntryRestore, ledger.EntryRotation:
		return true
	case ledger.EntryStatement:
		return !parseStatementType(entry).IsRequestScoped()
	case ledger.EntryResult, ledger.EntryTurn, ledger.EntryReview, ledger.EntryDecision, ledger.EntryInvalid:
	}
	return false
}

// isStandaloneChange reports whether entry changes the state, or replaces a lost log key, without a proposal.
// Evidence includes and replays every such entry.
func isStandaloneChange(entry *ledger.Entry) bool {
	switch entry.GetType() {
	case ledger.EntryUpgrade, ledger.EntryClockReset, ledger.EntryKeyReplacement, ledger.EntryRestore:
		return true
	case ledger.EntryStatement:
		statementType := parseStatementType(entry)
		return statementType == approvals.TypeKeyRevocation || statementType == approvals.TypeFreeze
	case ledger.EntryGenesis, ledger.EntryRotation, ledger.EntryResult, ledger.EntryTurn, ledger.EntryReview, ledger.EntryDecision, ledger.EntryInvalid:
	}
	return false
}

// getInvariant returns the invariant that entry violates if the state machine rejects it.
func getInvariant(entry *ledger.Entry) Invariant {
	switch entry.GetType() {
	case ledger.EntryGenesis, ledger.EntryKeyReplacement:
		return DualControl
	case ledger.EntryStatement:
		if statementType := parseStatementType(entry); statementType == approvals.TypeApproval || statementType == approvals.TypeBatch {
			return Authorization
		}
		return DualControl
	case ledger.EntryUpgrade, ledger.EntryClockReset, ledger.EntryRestore, ledger.EntryRotation, ledger.EntryResult, ledger.EntryTurn, ledger.EntryReview, ledger.EntryDecision:
		return Determinism
	case ledger.EntryInvalid:
	}
	return Integrity
}

// ListEnvelopes returns the signed statements in entry.
func ListEnvelopes(entry *ledger.Entry) []wire.Envelope {
	switch entry.GetType() {
	case ledger.EntryStatement:
		return []wire.Envelope{entry.Statement.Envelope}
	case ledger.EntryKeyReplacement:
		return entry.KeyReplacement.Statements
	case ledger.EntryDecision:
		return entry.Decision.Request.Approvals
	case ledger.EntryGenesis, ledger.EntryUpgrade, ledger.EntryClockReset, ledger.EntryRestore, ledger.EntryRotation, ledger.EntryResult, ledger.EntryTurn, ledger.EntryReview, ledger.EntryInvalid:
	}
	return nil
}

func parseStatementType(entry *ledger.Entry) approvals.Type {
	return events.ParseStatement(entry.Statement.Envelope).Type
}

// countEntry adds a replayed entry to the report's totals.
func (r *Report) countEntry(preparedEntry *statemachine.PreparedEntry, witness statemachine.Witness) {
	entry := preparedEntry.Entry
	r.EntryCount++
	r.EndTime = entry.Time
	if witness.Size > r.WitnessedSize {
		r.WitnessedSize = witness.Size
		r.Witness = witness.Signer
		r.WitnessEntryIndex = entry.Index
	}
	switch entry.GetType() {
	case ledger.EntryGenesis:
		r.StartTime = entry.Time
	case ledger.EntryRestore:
		r.RestoreIndexes = append(r.RestoreIndexes, entry.Index)
	case ledger.EntryRotation, ledger.EntryKeyReplacement:
		r.Rotations = append(r.Rotations, *entry.GetRotation())
	case ledger.EntryUpgrade:
		r.UpgradeIndexes = append(r.UpgradeIndexes, entry.Index)
	case ledger.EntryClockReset:
		r.ClockResetIndexes = append(r.ClockResetIndexes, entry.Index)
	case ledger.EntryResult:
		if entry.Result.VoidIndex != 0 {
			r.DoneAfterVoidIndexes = append(r.DoneAfterVoidIndexes, entry.Index)
		}
	case ledger.EntryStatement:
		r.countStatement(preparedEntry.Statement.Statement)
	case ledger.EntryDecision:
		r.countDecision(entry.Decision)
	case ledger.EntryTurn, ledger.EntryReview, ledger.EntryInvalid:
	}
}

func (r *Report) countStatement(statement *approvals.Signed) {
	switch statement.Type {
	case approvals.TypeStepUp:
		if statement.Kind == wire.KindVoid {
			r.VoidCount++
		} else {
			r.ChangeCount++
		}
	case approvals.TypeFreeze:
		r.FreezeCount++
	case approvals.TypeApproval, approvals.TypeBatch, approvals.TypeDecline, approvals.TypeApprovalRevocation, approvals.TypeProposal,
		approvals.TypeRejection, approvals.TypeWithdrawal, approvals.TypeKeyRevocation, approvals.TypeLogin, approvals.TypeKeyReplacement:
	}
}

func (r *Report) countDecision(decision *ledger.Decision) {
	switch decision.Response.Outcome {
	case wire.Allow:
		r.AllowedCount++
	case wire.Approve:
		r.ApprovedCount++
		if slices.ContainsFunc(decision.SignedBy, func(s ledger.Signature) bool { return s.HasOpenParameters }) {
			r.OpenParametersCount++
		}
	case wire.Pending:
		r.PendingCount++
	case wire.Reject:
		r.RejectedCount++
	}
}
