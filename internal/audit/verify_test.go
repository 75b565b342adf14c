package audit_test

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// testLedger is a valid ledger and the indexes of selected entries.
type testLedger struct {
	*testserver.Deployment
	t                                                                                              *testing.T
	export                                                                                         []byte
	revocationIndex, denialIndex, presignedPermitIndex, duplicateIndex, approvalIndex, permitIndex int64
	// signingKey, if set, signs forged checkpoints, which list claimedRotations before the entries' rotations.
	signingKey       *ledger.Key
	claimedRotations []ledger.Rotation
}

func newTestLedger(t *testing.T) *testLedger {
	t.Helper()
	t.Parallel()
	d := testserver.Start(t)
	h := &testLedger{Deployment: d, t: t}
	h.revocationIndex = d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeKeyRevocation, RevokedKeyFingerprint: d.GetFingerprint("asha/spare")}).GetEntryIndex()
	h.denialIndex = d.RequireStatus("403 rule_rejected", d.RequestDecision(testserver.NewExpenseRequest(t, "4800", "90000", "C-1042", "C-1"))).GetEntryIndex()
	request := testserver.NewExpenseRequest(t, "C-1042", "C-2", "Taxi", "carried")
	presignedApproval := d.PresignApproval("meera", request)
	h.presignedPermitIndex = d.RequireStatus("200 approved", d.RequestDecision(request, presignedApproval)).GetEntryIndex()
	h.duplicateIndex = d.RequireStatus("409 approval_used", d.RequestDecision(request, presignedApproval)).GetEntryIndex()
	request = testserver.NewExpenseRequest(t)
	statement := testserver.NewApproval(request, d.SubmitPending(request))
	statement.Checkpoint = d.GetCheckpoint()
	h.approvalIndex = d.RequireStatus("200", d.SignAndSubmit("asha", statement)).GetEntryIndex()
	h.permitIndex = d.RequireStatus("200 approved", d.RequestDecision(request)).GetEntryIndex()
	var err error
	h.export, err = os.ReadFile(d.ExportLedger())
	require.NoError(t, err)
	return h
}

func (h *testLedger) openExport(export []byte) (*audit.Export, error) {
	path := filepath.Join(h.t.TempDir(), "export")
	require.NoError(h.t, os.WriteFile(path, export, 0o600))
	exportLog, err := audit.OpenExport(path)
	if err == nil {
		h.t.Cleanup(func() { _ = exportLog.Close() })
	}
	return exportLog, err
}

func (h *testLedger) verifyExport(export []byte, trustedCheckpoints ...string) (*audit.Report, error) {
	exportLog, err := h.openExport(export)
	if err != nil {
		return nil, err
	}
	return audit.VerifyLog(h.t.Context(), exportLog, audit.Options{Deployment: h.ID, TrustedCheckpoints: trustedCheckpoints})
}

// forgeExport simulates a malicious operator: it applies edit to the entries, renumbers them, and signs a
// consistent checkpoint.
func (h *testLedger) forgeExport(edit func([]*ledger.Entry) []*ledger.Entry) (export []byte) {
	var entries []*ledger.Entry
	lines := bytes.Split(h.export, []byte("\n"))
	for _, line := range lines[:len(lines)-2] {
		entry, err := ledger.DecodeEntry(line)
		require.NoError(h.t, err)
		entries = append(entries, entry)
	}
	var tree ledger.Tree
	rotations := slices.Clone(h.claimedRotations)
	for _, entry := range edit(entries) {
		entry.Index = tree.Size
		if entry.Decision != nil {
			entry.Decision.Response.Entry = entry.Index
		}
		if rotation := entry.GetRotation(); rotation != nil && h.signingKey != nil {
			rotations = append(rotations, *rotation)
		}
		text, err := entry.AppendJSON(nil)
		require.NoError(h.t, err)
		_, err = tree.Append(nil, text)
		require.NoError(h.t, err)
		export = append(append(export, text...), '\n')
	}
	keys, err := h.ReadKeys()
	require.NoError(h.t, err)
	checkpoint, err := ledger.SignCheckpoint(&tree, rotations, cmp.Or(h.signingKey, keys[0]))
	require.NoError(h.t, err)
	return testserver.EncodeJSON(h.t, ledger.ExportTrailer{Checkpoint: string(checkpoint)}).AppendCanonical(export)
}

func TestP6ValidLedgerVerifies(t *testing.T) {
	h := newTestLedger(t)
	crlfExport := "\ufeff" + strings.ReplaceAll(string(h.export), "\n", "\r\n") + "\r\n"
	for _, export := range [][]byte{h.export, []byte(crlfExport), h.forgeExport(slices.Clone)} {
		report, err := h.verifyExport(export)
		require.NoError(t, err)
		assert.Equal(t, []int64{h.permitIndex + 1, 3, 2, 1, 2}, []int64{report.EntryCount, report.ChangeCount, report.ApprovedCount, report.PendingCount, report.RejectedCount})
		assert.Equal(t, h.approvalIndex, report.WitnessedSize)
		assert.Equal(t, "asha", report.Witness)
	}
	report, err := h.verifyExport(h.export, h.SendGet("/v1/session").GetString("checkpoint"))
	require.NoError(t, err)
	assert.Equal(t, report.EntryCount, report.WitnessedSize)
}

func TestForgedLedgerFailsVerification(t *testing.T) {
	h := newTestLedger(t)
	type entries = []*ledger.Entry
	editEntry := func(index int64, edit func(*ledger.Entry, entries)) func(entries) entries {
		return func(allEntries entries) entries {
			edit(allEntries[index], allEntries)
			return allEntries
		}
	}
	replaceSigner := func(key string) func(*ledger.Entry, entries) {
		return func(e *ledger.Entry, _ entries) {
			e.Decision.Request.Approvals[0] = h.PresignApproval(key, e.Decision.Request)
		}
	}
	copyPermitResponse := func(e *ledger.Entry, allEntries entries) {
		e.Decision.Response = allEntries[h.presignedPermitIndex].Decision.Response
		e.Decision.SignedBy = allEntries[h.presignedPermitIndex].Decision.SignedBy
	}
	for name, c := range map[string]struct {
		entry          int64
		invariant      audit.Invariant
		expectedDetail string
		edit           func(entries) entries
	}{
		"a forged approve":          {h.denialIndex, audit.Authorization, "rule_rejected", editEntry(h.denialIndex, copyPermitResponse)},
		"a reused approval":         {h.duplicateIndex, audit.SingleUse, "already approved", editEntry(h.duplicateIndex, copyPermitResponse)},
		"a revoked key's signature": {h.presignedPermitIndex, audit.Authorization, "revoked", editEntry(h.presignedPermitIndex, replaceSigner("asha/spare"))},
		"the operator's own key":    {h.presignedPermitIndex, audit.Authorization, "not enrolled", editEntry(h.presignedPermitIndex, replaceSigner("meera/forged"))},
		"another signer named":      {h.presignedPermitIndex, audit.Authorization, "other signatures", editEntry(h.presignedPermitIndex, func(e *ledger.Entry, _ entries) { e.Decision.SignedBy[0].Signer = "ravi" })},
		"a changed request": {h.presignedPermitIndex, audit.Authorization, "approval_mismatch", editEntry(h.presignedPermitIndex, func(e *ledger.Entry, _ entries) {
			e.Decision.Request.Target = "elsewhere"
		})},
		"an amount understated": {h.presignedPermitIndex, audit.Determinism, "summary", editEntry(h.presignedPermitIndex, func(e *ledger.Entry, _ entries) {
			e.Decision.Subjects[0].Value = jsonvalue.NewInteger(1).Value()
		})},
		"an expired approval": {h.permitIndex, audit.Authorization, "approval_required", editEntry(h.permitIndex, func(e *ledger.Entry, _ entries) { e.Time = e.Time.Add(time.Hour) })},
		"a permit recorded as a denial": {h.presignedPermitIndex, audit.Determinism, "should have been approved", editEntry(h.presignedPermitIndex, func(e *ledger.Entry, allEntries entries) {
			e.Decision.Response = allEntries[h.denialIndex].Decision.Response
		})},
		"an unknown agent": {h.denialIndex, audit.Determinism, "not enrolled", editEntry(h.denialIndex, func(e *ledger.Entry, _ entries) { e.Decision.Agent = "unknown-agent" })},
		"a policy approved by its maker": {2, audit.DualControl, "a different person", editEntry(2, func(e *ledger.Entry, _ entries) {
			statement := events.ParseStatement(e.Statement.Envelope)
			statement.Signer = "asha"
			e.Statement.Envelope = h.SignStatement("asha/spare", statement)
		})},
		"a policy replaced after signing": {1, audit.DualControl, "does not match the digest", editEntry(1, func(e *ledger.Entry, _ entries) {
			e.Statement.Document = testserver.LoadPolicy(t, "expense-reimbursement", "25000", "99000")
		})},
		"another founder": {0, audit.Integrity, "identifies the deployment", editEntry(0, func(e *ledger.Entry, _ entries) {
			e.Genesis.Founders[2] = h.NewPerson("meera", wire.BuiltInRoles, "meera/forged")
		})},
		"a decreasing time": {h.presignedPermitIndex, audit.Integrity, "time decreases", editEntry(h.presignedPermitIndex, func(e *ledger.Entry, _ entries) { e.Time = e.Time.Add(-time.Minute) })},
		"an entry removed before a later signature": {h.approvalIndex, audit.Integrity, "witnessed checkpoint", editEntry(h.denialIndex, func(e *ledger.Entry, _ entries) {
			// The entry is replaced with another valid denial, so that every later entry keeps its index.
			e.Decision.Request.Session = "filler"
		})},
		"an entry removed, and the rest renumbered": {h.approvalIndex - 2, audit.Determinism, "differs", func(allEntries entries) entries {
			return slices.Delete(allEntries, int(h.duplicateIndex), int(h.duplicateIndex)+1)
		}},
		"a restore that freezes nothing": {h.denialIndex + 1, audit.Determinism, "frozen", func(allEntries entries) entries {
			return slices.Insert(allEntries, int(h.denialIndex), &ledger.Entry{Time: allEntries[h.denialIndex].Time, Restore: &ledger.Restore{}})
		}},
	} {
		_, err := h.verifyExport(h.forgeExport(c.edit))
		var failure *audit.Failure
		if assert.ErrorAs(t, err, &failure, name) {
			assert.Equal(t, c.entry, failure.EntryIndex, name)
			assert.Equal(t, c.invariant, failure.Invariant, name)
			assert.Contains(t, failure.Detail, c.expectedDetail, name)
		}
	}
}

func TestTruncatedOrOutdatedExportFails(t *testing.T) {
	h := newTestLedger(t)
	lines := bytes.SplitAfter(h.export, []byte("\n"))
	trailerIndex := len(lines) - 2
	olderExport := h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry { return allEntries[:len(allEntries)-3] })
	_, err := h.verifyExport(olderExport)
	require.NoError(t, err)
	for expectedDetail, export := range map[string][]byte{
		"the log's own checkpoint covers": slices.Concat(slices.Concat(lines[:trailerIndex-3]...), lines[trailerIndex]),
		"the trusted checkpoint covers":   olderExport,
		"truncated":                       h.export[:len(h.export)/2],
		"has the index field 2":           slices.Concat(lines[0], lines[2], lines[1], slices.Concat(lines[3:]...)),
		"follows the checkpoint":          slices.Concat(h.export, lines[1]),
		"does not start with entry 0":     []byte("\xff\xfe{\x00"),
	} {
		_, err := h.verifyExport(export, h.SendGet("/v1/session").GetString("checkpoint"))
		assert.ErrorAs(t, err, new(*audit.Failure))
		assert.ErrorContains(t, err, expectedDetail)
	}
	for offset := 0; offset < len(h.export)-20; offset += 149 {
		corruptExport := bytes.Clone(h.export)
		corruptExport[offset] ^= 2
		_, err := h.verifyExport(corruptExport)
		require.Error(t, err, "byte %d", offset)
	}
}

func TestRetiredKeyCannotSignLaterCheckpoint(t *testing.T) {
	h := newTestLedger(t)
	olderExport := h.export
	checkpointBefore := h.SendGet("/v1/session").GetString("checkpoint")
	h.Stop()
	_, err := admin.RotateKey(t.Context(), h.StorageConfig)
	require.NoError(t, err)
	h.StartServer()
	h.export, err = os.ReadFile(h.ExportLedger())
	require.NoError(t, err)
	checkpointAfter := h.SendGet("/v1/session").GetString("checkpoint")

	_, err = h.verifyExport(olderExport, checkpointBefore)
	require.NoError(t, err)
	report, err := h.verifyExport(h.export, checkpointBefore, checkpointAfter)
	require.NoError(t, err)
	assert.Len(t, report.Rotations, 1)
	_, err = h.verifyExport(olderExport, checkpointAfter)
	require.ErrorContains(t, err, "the trusted checkpoint covers")
	_, err = h.verifyExport(h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry { return allEntries }))
	require.ErrorContains(t, err, "not signed by the key of the last recorded rotation")
}

func TestTurnsAndReviewsAreReplayed(t *testing.T) {
	h := newTestLedger(t)
	h.ActivateExample(wire.KindPlaybook, "playbooks/support/1.0.0/playbook.json")
	turn := h.SendRequest("POST /v1/turns", "Bearer "+h.Token, `{"playbook": "support", "session": "s", "messages": [{"role": "user", "content": "Hello"}]}`).GetEntryIndex()
	h.RequireStatus("200", h.SendRequest("POST /v1/reviews", "Bearer "+h.Token, `{"session": "s", "reply": "Hello"}`))
	request := testserver.NewExpenseRequest(t, "C-1042", "C-in-session")
	request.Session = "s"
	h.SubmitPending(request)
	var err error
	h.export, err = os.ReadFile(h.ExportLedger())
	require.NoError(t, err)
	for expectedDetail, edit := range map[string]func(allEntries []*ledger.Entry){
		"does not follow from its verdicts": func(allEntries []*ledger.Entry) { allEntries[turn].Turn.Reviews = nil },
		"could not have passed":             func(allEntries []*ledger.Entry) { allEntries[turn+1].Review.Verdict = wire.Pass },
		"differs in detail":                 func(allEntries []*ledger.Entry) { allEntries[turn+2].Decision.Response.Session = nil },
	} {
		_, err := h.verifyExport(h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry {
			edit(allEntries)
			return allEntries
		}))
		assert.ErrorContains(t, err, expectedDetail)
	}
}
