package audit_test

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// appendForged returns the history's export with entries appended. An entry with no time is dated now.
func (h *testLedger) appendForged(entries ...*ledger.Entry) []byte {
	return h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry {
		for _, entry := range entries {
			if entry.Time.IsZero() {
				entry.Time = ledger.RoundTime(h.Now())
			}
		}
		return append(allEntries, entries...)
	})
}

func (h *testLedger) requireFailure(export []byte, invariant audit.Invariant, detail string) {
	h.t.Helper()
	_, err := h.verifyExport(export)
	var failure *audit.Failure
	require.ErrorAs(h.t, err, &failure, detail)
	assert.Equal(h.t, invariant, failure.Invariant, detail)
	assert.Contains(h.t, failure.Detail, detail)
}

func TestP3VoidByOnePersonFailsVerification(t *testing.T) {
	h := newTestLedger(t)
	proposal := h.ProposeVoid(h.permitIndex, "")
	h.export = mustSucceed(os.ReadFile(h.ExportLedger()))
	newStepUp := func(key string) *ledger.Entry {
		return &ledger.Entry{Statement: &wire.Submission{Envelope: h.SignStatement(key, proposal.NewStepUp())}}
	}
	report, err := h.verifyExport(h.appendForged(newStepUp("ravi")))
	require.NoError(t, err)
	assert.EqualValues(t, 1, report.VoidCount)
	h.requireFailure(h.appendForged(newStepUp("asha")), audit.DualControl, "a different person must check it")

	// The operator also cannot respond as if an unapproved void were active, or hide a done result after a void.
	h.ApproveProposal(proposal)
	h.RequireStatus("403 voided", h.RequestDecision(testserver.NewExpenseRequest(t)))
	resultIndex := h.RequireStatus("200", h.ReportResult(h.permitIndex, wire.Done, "")).GetEntryIndex()
	h.export = mustSucceed(os.ReadFile(h.ExportLedger()))
	h.requireFailure(h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry {
		return slices.Delete(allEntries[:resultIndex], int(resultIndex-2), int(resultIndex-1))
	}), audit.Determinism, `records "voided"`)
	h.requireFailure(h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry {
		allEntries[resultIndex].Result.VoidIndex = 0
		return allEntries
	}), audit.Determinism, "afterVoid")
}

func TestP3KeyReplacementRequiresMakerAndChecker(t *testing.T) {
	h := newTestLedger(t)
	h.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, h.NewPerson("clerk", []wire.Role{wire.Approver}, "clerk")))
	h.export = mustSucceed(os.ReadFile(h.ExportLedger()))
	key := mustSucceed(ledger.GenerateKey(mustSucceed(h.ReadKeys())[0].Name()))
	witnessedCheckpoint := h.GetCheckpoint()
	newReplacement := func(edit func(*approvals.Statement), signers ...string) *ledger.Entry {
		replacement := &ledger.KeyReplacement{LogKey: key.VerifierKey, TokenKey: key.FormatTokenKey(), Signers: [2]string{"asha", "ravi"}}
		for _, signer := range signers {
			statement := approvals.Statement{Type: approvals.TypeKeyReplacement, LogKey: key.VerifierKey, TokenKey: key.FormatTokenKey(), Checkpoint: witnessedCheckpoint}
			edit(&statement)
			replacement.Statements = append(replacement.Statements, h.SignStatement(signer, statement))
		}
		return &ledger.Entry{KeyReplacement: replacement}
	}
	skipEdit := func(*approvals.Statement) {}
	h.signingKey = key
	validEntry := newReplacement(skipEdit, "asha", "ravi")
	report, err := h.verifyExport(h.appendForged(validEntry))
	require.NoError(t, err)
	assert.True(t, report.Rotations[0].IsReplacement())
	require.NoError(t, audit.CheckCheckpoint(t.Context(), mustSucceed(h.openExport(h.appendForged(validEntry))), h.ID))

	for detail, forgedEntry := range map[string]*ledger.Entry{
		"but has 1":                 newReplacement(skipEdit, "asha"),
		"not the people who signed": newReplacement(skipEdit, "asha", "meera"),
		"made both signatures":      newReplacement(skipEdit, "asha", "asha"),
		"has been revoked":          newReplacement(skipEdit, "asha/spare", "ravi"),
		"is not enrolled":           newReplacement(skipEdit, "asha", "operator"),
		"do not have those roles":   newReplacement(skipEdit, "asha", "clerk"),
		"does not authorize":        newReplacement(func(s *approvals.Statement) { s.TokenKey = "other" }, "asha", "ravi"),
		"another deployment":        newReplacement(func(s *approvals.Statement) { s.DeploymentID = jsonvalue.ComputeDigest(nil) }, "asha", "ravi"),
		"expired":                   newReplacement(func(s *approvals.Statement) { s.IssuedAt = h.Now().Add(-time.Hour) }, "asha", "ravi"),
	} {
		export := h.appendForged(forgedEntry)
		h.requireFailure(export, audit.DualControl, detail)
		// Searches and evidence rely on the checkpoint, so they must not accept it either.
		assert.ErrorContains(t, audit.CheckCheckpoint(t.Context(), mustSucceed(h.openExport(export)), h.ID), detail)
	}
	h.requireFailure(h.appendForged(newReplacement(func(s *approvals.Statement) { s.Checkpoint.Root[0]++ }, "asha", "ravi")), audit.Integrity, "witnessed checkpoint")
	h.requireFailure(h.appendForged(validEntry, newReplacement(skipEdit, "asha", "ravi")), audit.DualControl, "the log key has changed")

	// The checkpoint claims a replacement that no entry contains, or that only a rotation entry repeats.
	claimedRotation := *(&ledger.Entry{Index: 1, KeyReplacement: validEntry.KeyReplacement}).GetRotation()
	h.claimedRotations = []ledger.Rotation{claimedRotation}
	h.requireFailure(h.appendForged(), audit.Integrity, "not signed by the key of the last recorded rotation")
	assert.ErrorContains(t, audit.CheckCheckpoint(t.Context(), mustSucceed(h.openExport(h.appendForged())), h.ID), "does not record that key replacement")
	h.claimedRotations = nil
	claimedRotation.EntryIndex = witnessedCheckpoint.Size
	h.requireFailure(h.appendForged(&ledger.Entry{Rotation: &claimedRotation}), audit.Determinism, "not signed by the previous log key")
}

func TestP6OnlyAClockResetLowersTheTime(t *testing.T) {
	h := newTestLedger(t)
	var lastTime time.Time
	h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry {
		lastTime = allEntries[len(allEntries)-1].Time
		return allEntries
	})
	earlierTime := lastTime.Add(-time.Hour)
	report, err := h.verifyExport(h.appendForged(&ledger.Entry{Time: earlierTime, ClockReset: &ledger.ClockReset{FromTime: lastTime}}))
	require.NoError(t, err)
	assert.Len(t, report.State.ListFreezes(), 1)

	h.requireFailure(h.appendForged(&ledger.Entry{Time: earlierTime, Restore: &ledger.Restore{}}), audit.Integrity, "time decreases")
	h.requireFailure(h.appendForged(&ledger.Entry{Time: earlierTime, ClockReset: &ledger.ClockReset{FromTime: lastTime.Add(time.Hour)}}), audit.Integrity, "not the time of the previous entry")
	h.requireFailure(h.appendForged(&ledger.Entry{Time: lastTime, ClockReset: &ledger.ClockReset{FromTime: lastTime}}), audit.Determinism, "needs no reset")
	h.requireFailure(h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry {
		permit := allEntries[h.permitIndex]
		return append(allEntries[:h.permitIndex], &ledger.Entry{Time: earlierTime, ClockReset: &ledger.ClockReset{FromTime: allEntries[h.approvalIndex].Time}}, permit)
	}), audit.Authorization, "frozen")

	// The field clock must not make an expired statement valid, unless the statement only restricts.
	expiredStatement := approvals.NewChangeStatement(approvals.TypeProposal, wire.Change{Kind: wire.KindAgent, Name: testserver.Agent, Replaces: testserver.EncodeJSON(t, h.NewAgentDocument()).Digest()})
	expiredStatement.IssuedAt = earlierTime
	expiredStatement.Nonce = wire.DeriveID(earlierTime, [10]byte{1})
	h.requireFailure(h.appendForged(&ledger.Entry{Time: lastTime, ClockTime: earlierTime, Statement: &wire.Submission{Envelope: h.SignStatement("asha", expiredStatement)}}), audit.DualControl, "clock reads")
	h.requireFailure(h.appendForged(&ledger.Entry{Time: lastTime, ClockTime: earlierTime, Restore: &ledger.Restore{}}), audit.Integrity, "can have the field clock")
	freeze := &wire.Submission{Envelope: h.SignStatement("asha", approvals.Statement{Type: approvals.TypeFreeze})}
	h.requireFailure(h.appendForged(&ledger.Entry{Time: lastTime, ClockTime: lastTime, Statement: freeze}), audit.Integrity, "over a minute behind")
}

func TestP6GeneratedReasonsAreNotComparedUnderSemantics2(t *testing.T) {
	h := newTestLedger(t)
	h.ActivateExample(wire.KindTool, "crm-tools.json")
	call := h.NewToolCall("crm.find", `{}`)
	permitIndex := h.RequireStatus("200 approved", h.RequestDecision(call, h.SignStatement("asha", testserver.NewWholeRequestApproval(call, wire.ID{})))).GetEntryIndex()
	request := testserver.NewExpenseRequest(t, "Taxi", "taken back")
	h.RequireStatus("200", h.SignAndSubmit("ravi", approvals.Statement{Type: approvals.TypeApprovalRevocation, Nonce: h.SubmitPending(request)}))
	declinedIndex := h.RequireStatus("403 approval_declined", h.RequestDecision(request)).GetEntryIndex()
	h.export = mustSucceed(os.ReadFile(h.ExportLedger()))

	_, err := h.verifyExport(h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry {
		allEntries[permitIndex].Decision.Response.Reason = "Reworded."
		allEntries[declinedIndex].Decision.Response.Reason = "Reworded."
		return allEntries
	}))
	require.NoError(t, err)
	h.requireFailure(h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry {
		allEntries[declinedIndex].Decision.Response.Declined.By = "meera"
		return allEntries
	}), audit.Determinism, "differs in detail")
}

func TestP3ExpiredRolesCannotReplaceLogKeyWithEarlierClock(t *testing.T) {
	h := newTestLedger(t)
	earlierTime := ledger.RoundTime(h.Now().Add(-48 * time.Hour))
	formerChecker := h.NewPerson("lata", []wire.Role{wire.Checker}, "lata")
	formerChecker.RoleExpiry = map[wire.Role]time.Time{wire.Checker: earlierTime.Add(time.Hour)}
	h.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, formerChecker))
	h.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, h.NewPerson("kiran", []wire.Role{wire.Maker}, "kiran")))
	h.export = mustSucceed(os.ReadFile(h.ExportLedger()))
	h.signingKey = mustSucceed(ledger.GenerateKey(mustSucceed(h.ReadKeys())[0].Name()))
	statement := approvals.Statement{Type: approvals.TypeKeyReplacement, LogKey: h.signingKey.VerifierKey, TokenKey: h.signingKey.FormatTokenKey(), IssuedAt: earlierTime, Nonce: wire.DeriveID(earlierTime, [10]byte{1})}
	h.requireFailure(h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry {
		statement.Checkpoint = events.ParseStatement(allEntries[h.approvalIndex].Statement.Envelope).Checkpoint
		return append(allEntries, &ledger.Entry{Time: allEntries[len(allEntries)-1].Time, ClockTime: earlierTime, KeyReplacement: &ledger.KeyReplacement{
			LogKey: statement.LogKey, TokenKey: statement.TokenKey, Signers: [2]string{"lata", "kiran"},
			Statements: []wire.Envelope{h.SignStatement("lata", statement), h.SignStatement("kiran", statement)},
		}})
	}), audit.DualControl, "do not have those roles")
}

func TestP6ADocumentThatDoesNotCompileFailsTheAudit(t *testing.T) {
	h := newTestLedger(t)
	playbook := h.ParseJSON(`{"name": "support", "version": "1.0.0", "rules": [{"id": ""}]}`)
	proposal := approvals.NewChangeStatement(approvals.TypeProposal, wire.Change{Kind: wire.KindPlaybook, Name: "support", Digest: playbook.Digest()})
	h.requireFailure(h.appendForged(&ledger.Entry{Statement: &wire.Submission{Envelope: h.SignStatement("asha", proposal), Document: playbook}}), audit.DualControl, "does not compile")
}
