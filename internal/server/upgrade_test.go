package server_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/bolt"
	"github.com/parmana/parmana/wire"
)

// writeExport writes the first keepCount entries of the fixture and then appendedEntries, under a checkpoint that
// the fixture's log key signs, as its operator could. It returns the file's path.
func (f releasedFixture) writeExport(t *testing.T, keepCount int64, appendedEntries ...*ledger.Entry) string {
	t.Helper()
	entries := f.readEntries(t)[:keepCount]
	lastTime := entries[keepCount-1].Time
	var tree ledger.Tree
	var rotations []ledger.Rotation
	var export []byte
	for _, entry := range slices.Concat(entries, appendedEntries) {
		entry.Index = tree.Size
		if entry.Time.IsZero() {
			entry.Time = lastTime
		}
		if entry.Rotation != nil {
			rotations = append(rotations, *entry.Rotation)
		}
		text, err := entry.AppendJSON(nil)
		require.NoError(t, err)
		_, err = tree.Append(nil, text)
		require.NoError(t, err)
		export = append(append(export, text...), '\n')
	}
	keys, err := ledger.ParseKeyring(string(f.readFile(t, "log.key")))
	require.NoError(t, err)
	key, err := keys.FindCurrentKey(entries[0].Genesis.LogKey, rotations)
	require.NoError(t, err)
	checkpoint, err := ledger.SignCheckpoint(&tree, rotations, key)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "ledger.jsonl")
	require.NoError(t, os.WriteFile(path, testserver.EncodeJSON(t, ledger.ExportTrailer{Checkpoint: string(checkpoint)}).AppendCanonical(export), 0o600))
	return path
}

func newUpgradeEntry(version int) *ledger.Entry {
	return &ledger.Entry{Upgrade: &ledger.Upgrade{FormatVersion: version, SemanticsVersion: version}}
}

func TestUpgradeIsAppendedOnceAndLocksOutFormat1(t *testing.T) {
	t.Parallel()
	d := completeFixture.startDaemon(t, completeFixture.unpackDataDirectory(t))
	d.Restart()
	report := verifyExport(t, d)
	assert.Equal(t, []int64{completeFixture.entryCount}, report.UpgradeIndexes)
	assert.Equal(t, completeFixture.entryCount+1, report.EntryCount)
	d.Stop()

	// A format 1 program reads the version from this row, and rejects any value other than 1.
	s, err := d.Open(t.Context())
	require.NoError(t, err)
	defer s.Close()
	require.NoError(t, s.View(t.Context(), func(reader store.Reader) error {
		row, err := reader.Get(store.Table{Name: "log"}, ledger.EncodeInt64(0))
		assert.JSONEq(t, `{"genesis": {"format": 2, "semantics": 2}}`, string(row[32:]))
		return err
	}))
}

func TestUpgradeMergesBucketsAndLowersNone(t *testing.T) {
	t.Parallel()
	d := completeFixture.startDaemon(t, completeFixture.unpackDataDirectory(t))
	// Only the spelling with the Cyrillic letter U+0421 was paid.
	d.RequireStatus("403 budget_exceeded", submitSignedClaim(d, "3-C"))

	// Entries 100 and 101 paid two spellings of 2-A, so their merged bucket has a count of 2.
	d.ApproveProposal(d.ProposeVoid(101, ""))
	d.RequireStatus("403 budget_exceeded", submitSignedClaim(d, "2-A"))
	d.ApproveProposal(d.ProposeVoid(100, ""))
	permitIndex := d.RequireStatus("200 approved", submitSignedClaim(d, "2-A")).GetEntryIndex()
	verifyEvidence(t, d, 100, 101, permitIndex)

	assert.JSONEq(t, `{"entry":106,"result":"failed"}`, d.RequireStatus("403 budget_exceeded", submitSignedClaim(d, "AGENT-failed")).Body.Get("filledBy").String())

	// The bucket of the fund "mixed" contains 900 JPY, from entry 143, and 50 EUR.
	payGrant := func(currency string) testserver.Response {
		return submitSignedRequest(d, d.NewToolCall("grant:pay", `{"claimId": "G-9", "fund": "mixed", "amount": 1, "currency": "`+currency+`"}`))
	}
	d.RequireStatus("403 currency_mismatch", payGrant("JPY"))
	d.RequireStatus("403 currency_mismatch", payGrant("EUR"))
	d.ApproveProposal(d.ProposeVoid(143, ""))
	d.RequireStatus("200 approved", payGrant("EUR"))
}

func TestUpgradeDisablesUnsafeAllowGuardsAndListsThem(t *testing.T) {
	t.Parallel()
	d := completeFixture.startDaemon(t, completeFixture.unpackDataDirectory(t))
	warnings := d.SendGet("/v1/status").Body.Get("warnings").String()
	assert.Regexp(t, `DRAFTS allows nothing.*path_within.*GIT allows nothing`, warnings)
	d.SubmitPending(d.NewToolCall("files.write", `{"path": "/share/drafts/../private/pay.txt"}`))
	d.RequireStatus("403 guard_denied", d.RequestDecision(d.NewToolCall("files.read", `{"path": "/share//private/a"}`)))
}

func TestUpgradeKeepsTheTokenIDOfAnEarlierPermit(t *testing.T) {
	t.Parallel()
	d := completeFixture.startDaemon(t, completeFixture.unpackDataDirectory(t))
	request := completeFixture.readRequest(t, "spent.json")
	permit := completeFixture.readEntries(t)[completeFixture.consumingEntryIndex]
	originalResponse := d.RequireStatus("409 approval_used", d.RequestDecision(request, request.Approvals...)).Body.Get("original")
	assert.Equal(t, fmt.Sprintf("%d-%d", permit.Index, permit.Time.UnixMilli()), originalResponse.Get("decisionId").Text())
}

func TestP6SkippedOrReversedUpgradeFailsVerification(t *testing.T) {
	t.Parallel()
	d := completeFixture.startDaemonAfterRecording(t, completeFixture.unpackDataDirectory(t))
	permitIndex := d.RequireStatus("200 allowed", d.RequestDecision(d.NewToolCall("notes.add", `{"text": "a"}`))).GetEntryIndex()
	export, err := audit.OpenExport(d.ExportWithDaemonClock())
	require.NoError(t, err)
	defer export.Close()
	text, err := export.ReadEntry(permitIndex)
	require.NoError(t, err)
	permit, err := ledger.DecodeEntry(text)
	require.NoError(t, err)
	permit.Decision.Response.Entry-- // as if no upgrade entry preceded it

	// Entry 183 is a permit that only semantics 1 issues.
	entryCount := completeFixture.entryCount
	unsafePermit := completeFixture.readEntries(t)[183]
	unsafePermit.Time = time.Time{}
	unsafePermit.Decision.Response.Entry = entryCount + 1
	lastTime := completeFixture.readEntries(t)[entryCount-1].Time
	for name, testCase := range map[string]struct {
		appended []*ledger.Entry
		detail   string
	}{
		"a version is skipped":      {[]*ledger.Entry{newUpgradeEntry(3)}, "by exactly one"},
		"the upgrade is reversed":   {[]*ledger.Entry{newUpgradeEntry(2), newUpgradeEntry(1)}, "by exactly one"},
		"the upgrade is repeated":   {[]*ledger.Entry{newUpgradeEntry(2), newUpgradeEntry(2)}, "by exactly one"},
		"only the format is raised": {[]*ledger.Entry{{Upgrade: &ledger.Upgrade{FormatVersion: 2, SemanticsVersion: 1}}}, "by exactly one"},
		"a new permit precedes it":  {[]*ledger.Entry{permit}, "differs in detail"},
		"a clock reset precedes it": {[]*ledger.Entry{{Time: lastTime.Add(-time.Hour), ClockReset: &ledger.ClockReset{FromTime: lastTime}}}, "an upgrade entry must come first"},
		"an old permit follows it":  {[]*ledger.Entry{newUpgradeEntry(2), unsafePermit}, "should have been approval_required"},
		"a replacement precedes it": {[]*ledger.Entry{{KeyReplacement: &ledger.KeyReplacement{}}}, "an upgrade entry must come first"},
		"a valid upgrade (control)": {[]*ledger.Entry{newUpgradeEntry(2)}, ""},
	} {
		forgedExport, err := audit.OpenExport(completeFixture.writeExport(t, entryCount, testCase.appended...))
		require.NoError(t, err)
		_, err = audit.VerifyLog(t.Context(), forgedExport, audit.Options{Deployment: d.ID})
		require.NoError(t, forgedExport.Close())
		if testCase.detail == "" {
			assert.NoError(t, err, name)
		} else if assert.ErrorAs(t, err, new(*audit.Failure), name) {
			assert.ErrorContains(t, err, testCase.detail, name)
		}
	}
}

func TestUpgradeRestoresAnEscalationThatALaterTurnHadCleared(t *testing.T) {
	t.Parallel()
	// Entry 217 is a request that a playbook escalated. Entry 218 is the turn that cleared the escalation under semantics 1.
	export, err := audit.OpenExport(completeFixture.writeExport(t, 219))
	require.NoError(t, err)
	defer export.Close()
	d := completeFixture.startDaemonAfterRecording(t, rebuildWithoutRestore(t, export))
	id := completeFixture.readEntries(t)[217].Decision.Response.Pending.ID
	assert.Equal(t, "open", d.SendGet("/v1/pending/"+id.String()).GetString("status"))
}

func TestP8UpgradeReopensADeploymentThatRevocationsHadLocked(t *testing.T) {
	t.Parallel()
	entries := completeFixture.readEntries(t)
	keys := completeFixture.readKeys(t)
	lastTime := entries[len(entries)-1].Time
	export, err := audit.OpenExport(completeFixture.getPath("ledger.jsonl"))
	require.NoError(t, err)
	defer export.Close()
	report, err := audit.VerifyLog(t.Context(), export, audit.Options{})
	require.NoError(t, err)
	var revocations []*ledger.Entry
	for _, name := range []string{"ravi", "meera"} {
		// Each person's SSH key revokes their other keys, and then itself.
		ownKey := ssh.FingerprintSHA256(keys[name].PublicKey())
		fingerprints := approvals.ComputeFingerprints(report.State.GetLoadedDocument(wire.KindPerson, name).Person.Keys)
		for _, fingerprint := range append(slices.DeleteFunc(fingerprints, func(key string) bool { return key == ownKey }), ownKey) {
			statement := approvals.Statement{Type: approvals.TypeKeyRevocation, RevokedKeyFingerprint: fingerprint}
			statement.SetHeaderFields(report.Deployment, name, lastTime, approvals.MaxLifetime)
			envelope, err := approvals.SignStatement(statement, keys[name])
			require.NoError(t, err)
			revocations = append(revocations, &ledger.Entry{Statement: &wire.Submission{Envelope: envelope}})
		}
	}
	lockedOutExport, err := audit.OpenExport(completeFixture.writeExport(t, completeFixture.entryCount, revocations...))
	require.NoError(t, err)
	defer lockedOutExport.Close()
	d := completeFixture.startDaemonAfterRecording(t, rebuildWithoutRestore(t, lockedOutExport))
	ravi := *report.State.GetLoadedDocument(wire.KindPerson, "ravi").Person
	ravi.Keys = d.NewPerson("ravi", nil, "ravi/new").Keys
	d.ApproveProposal(d.ProposeDocument("asha", wire.KindPerson, testserver.EncodeJSON(t, ravi)))
	d.RequireStatus("200", d.SendRequest("GET /v1/status", d.NewLoginHeader("ravi/new"), ""))
}

func TestRevocationsBeforeTheUpgradeStayFinalWhileGovernanceIsPossible(t *testing.T) {
	t.Parallel()
	d := completeFixture.startDaemon(t, completeFixture.unpackDataDirectory(t))
	d.ApproveProposal(d.ProposeRetirement("asha", wire.KindPerson, "meera"))
	d.RequireStatus("403 not_entitled", revokeKey(d, "asha/revoked", "asha"))
}

// rebuildWithoutRestore returns the data directory that a daemon of format 1 would have left after writing export.
func rebuildWithoutRestore(t *testing.T, export *audit.Export) admin.StorageConfig {
	t.Helper()
	storage := admin.StorageConfig{DataDir: completeFixture.copyLogKey(t)}
	keys, err := storage.ReadKeys()
	require.NoError(t, err)
	s, err := bolt.Create(filepath.Join(storage.DataDir, admin.Format1File))
	require.NoError(t, err)
	_, err = audit.RebuildStore(t.Context(), export, audit.Options{}, s, keys[len(keys)-1])
	require.NoError(t, err)
	require.NoError(t, s.Close())
	return storage
}
