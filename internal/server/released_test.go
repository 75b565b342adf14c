package server_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// storageLoader converts a fixture to storage that a daemon can serve.
type storageLoader func(releasedFixture, *testing.T) admin.StorageConfig

func verifyExportFile(t *testing.T, path string, options audit.Options) *audit.Report {
	t.Helper()
	export, err := audit.OpenExport(path)
	require.NoError(t, err)
	defer export.Close()
	report, err := audit.VerifyLog(t.Context(), export, options)
	require.NoError(t, err)
	return report
}

func TestReleasedExportsVerify(t *testing.T) {
	t.Parallel()
	for _, fixture := range releasedFixtures {
		t.Run(fixture.directory, func(t *testing.T) {
			report := verifyExportFile(t, fixture.getPath("ledger.jsonl"), audit.Options{Deployment: fixture.readDeploymentID(t)})
			assert.Equal(t, fixture.entryCount, report.EntryCount)
		})
	}
}

func TestReleasedExportExtendsItsTrustedCheckpoint(t *testing.T) {
	t.Parallel()
	options := audit.Options{Deployment: completeFixture.readDeploymentID(t), TrustedCheckpoints: []string{string(completeFixture.readFile(t, "kept.checkpoint"))}}
	report := verifyExportFile(t, completeFixture.getPath("ledger.jsonl"), options)
	counts := map[string]int64{
		"approved": report.ApprovedCount, "allowed": report.AllowedCount, "pending": report.PendingCount, "rejected": report.RejectedCount,
		"openParameters": report.OpenParametersCount, "changes": report.ChangeCount, "freezes": report.FreezeCount,
	}
	assert.Equal(t, map[string]int64{"approved": 35, "allowed": 11, "pending": 20, "rejected": 48, "openParameters": 1, "changes": 33, "freezes": 2}, counts)
	assert.Equal(t, []int64{94}, report.RestoreIndexes)
	assert.Len(t, report.Rotations, 2)
}

func TestReleasedEvidenceVerifies(t *testing.T) {
	t.Parallel()
	var evidence wire.Evidence
	require.NoError(t, jsonvalue.Decode(completeFixture.readFile(t, "evidence.json.gz"), &evidence))
	verified, err := audit.VerifyEvidence(t.Context(), &evidence, completeFixture.readDeploymentID(t))
	require.NoError(t, err)
	assert.Equal(t, completeFixture.entryCount, verified.LogSize)
	assert.Len(t, verified.SampleIndexes, 43)
}

// The token keys are derived from the log keys, so this pins the derivation's domain separator.
func TestReleasedTokenKeysAreUnchanged(t *testing.T) {
	t.Parallel()
	d := completeFixture.startDaemonAfterRecording(t, completeFixture.unpackDataDirectory(t))
	lastRotation := completeFixture.readEntries(t)[99].Rotation
	keys := d.RequireStatus("200", d.SendRequest("GET /.well-known/jwks.json", "", "")).Body.Get("keys").Items()
	require.Len(t, keys, 1)
	assert.Equal(t, lastRotation.TokenKey, keys[0].Get("x").Text())
}

func TestReleasedStoresPassTheCheckBeforeTheyAreServed(t *testing.T) {
	t.Parallel()
	for name, testCase := range map[string]struct {
		fixture     releasedFixture
		loadStorage storageLoader
	}{
		"basic data directory":    {basicFixture, releasedFixture.unpackDataDirectory},
		"complete data directory": {completeFixture, releasedFixture.unpackDataDirectory},
		"complete dump":           {completeFixture, releasedFixture.loadDump},
	} {
		t.Run(name, func(t *testing.T) {
			fixture := testCase.fixture
			report, err := admin.CheckConsistency(t.Context(), testCase.loadStorage(fixture, t), audit.Options{Deployment: fixture.readDeploymentID(t)})
			require.NoError(t, err)
			assert.Equal(t, fixture.entryCount, report.EntryCount)
		})
	}
}

// TestReleasedDeploymentsContinue makes the same assertions on completeFixture, which has keys.
func TestReleasedApprovalOfTheBasicFixtureStaysConsumed(t *testing.T) {
	t.Parallel()
	for name, loadStorage := range map[string]storageLoader{
		"data directory": releasedFixture.unpackDataDirectory,
		"migration":      releasedFixture.migrateDataDirectory,
		"restore":        releasedFixture.restoreExport,
	} {
		t.Run(name, func(t *testing.T) {
			assertApprovalConsumed(t, basicFixture, basicFixture.startDaemon(t, loadStorage(basicFixture, t)))
		})
	}
}

func TestReleasedDeploymentsContinue(t *testing.T) {
	t.Parallel()
	for name, loadStorage := range map[string]storageLoader{
		"data directory": releasedFixture.unpackDataDirectory,
		"dump":           releasedFixture.loadDump,
		"migration":      releasedFixture.migrateDataDirectory,
	} {
		t.Run(name, func(t *testing.T) {
			assertDeploymentContinues(t, completeFixture.startDaemon(t, loadStorage(completeFixture, t)))
		})
	}
}

func TestReleasedExportRestoresAndContinues(t *testing.T) {
	t.Parallel()
	d := completeFixture.startDaemon(t, completeFixture.restoreExport(t))
	d.RequireStatus("403 frozen", submitSignedClaim(d, "AFTER-RESTORE"))
	freezes := d.RequireStatus("200", d.SendGet("/v1/documents/freeze")).Body.Get("items").Items()
	require.Len(t, freezes, 1)
	unfreezeChange := wire.Change{Kind: wire.KindFreeze, Name: freezes[0].Get("name").Text(), Replaces: jsonvalue.Digest(freezes[0].Get("digest").Text())}
	applyWitnessedChange(d, unfreezeChange, jsonvalue.Value{})
	assertDeploymentContinues(t, d)
}

func TestReleasedOpenRequestAndProposalCanBeCompleted(t *testing.T) {
	t.Parallel()
	for name, loadStorage := range map[string]storageLoader{
		"data directory": releasedFixture.unpackDataDirectory,
		"dump":           releasedFixture.loadDump,
	} {
		t.Run(name, func(t *testing.T) {
			d := completeFixture.startDaemonAfterRecording(t, loadStorage(completeFixture, t))

			// The quorum is 2, and asha's signature is in the fixture.
			request := completeFixture.readRequest(t, "pending.json")
			pendingID := d.SubmitPending(request)
			require.Equal(t, "01a2f1f0-4d8e-77cf-8d04-91b8a600c630", pendingID.String())
			d.RequireStatus("200", d.SignAndSubmit("ravi", testserver.NewApproval(request, pendingID)))
			d.RequireStatus("200 approved", d.RequestDecision(request))

			proposal := events.ParseStatement(completeFixture.readEntries(t)[234].Statement.Envelope)
			stepUp := approvals.NewChangeStatement(approvals.TypeStepUp, proposal.GetChange())
			stepUp.ProposalID = proposal.Nonce
			d.RequireStatus("200", d.SignAndSubmit("ravi", stepUp))
			d.RequireStatus("403 guard_denied", d.RequestDecision(d.NewToolCall("files.delete", `{"path": "/share/a"}`)))
		})
	}
}

func assertApprovalConsumed(t *testing.T, fixture releasedFixture, d *testserver.Deployment) {
	t.Helper()
	request := fixture.readRequest(t, "spent.json")
	originalResponse := d.RequireStatus("409 approval_used", d.RequestDecision(request, request.Approvals...)).Body.Get("original")
	assert.Equal(t, "approved", originalResponse.Get("code").Text())
	assert.Equal(t, fmt.Sprint(fixture.consumingEntryIndex), originalResponse.Get("entry").String())
}

// assertDeploymentContinues checks that the recorded state of completeFixture still denies the requests that it
// denied, that d accepts new changes and approvals, and that the extended log verifies.
func assertDeploymentContinues(t *testing.T, d *testserver.Deployment) {
	t.Helper()
	assertApprovalConsumed(t, completeFixture, d)
	revokedRequest := completeFixture.readRequest(t, "taken-back.json")
	d.RequireStatus("403 approval_declined", d.RequestDecision(revokedRequest, revokedRequest.Approvals...))

	// U+0410 and U+0421 are the Cyrillic letters that look like A and C.
	for _, claimID := range []string{"1-A", "2-A", "2-\u0410", "3-\u0421", "6-K", "6-K\u1c89", "AGENT-failed", "EXECUTOR-failed", "NO-RESULT"} {
		assert.Equal(t, "403 budget_exceeded", submitSignedClaim(d, claimID).FormatStatus(), "claim %+q", claimID)
	}
	// The bucket's total is 600.5, and its limit is 1,000.
	d.RequireStatus("403 budget_exceeded", submitSignedRequest(d, d.NewToolCall("grant:pay", `{"claimId": "G-5", "fund": "euro", "amount": 399.51, "currency": "EUR"}`)))
	d.RequireStatus("200 approved", submitSignedRequest(d, d.NewToolCall("grant:pay", `{"claimId": "G-5", "fund": "euro", "amount": 399.5, "currency": "EUR"}`)))

	d.RequireStatus("200 approved", submitSignedClaim(d, "NEW-1"))
	d.RequireStatus("403 budget_exceeded", submitSignedClaim(d, "NEW-1"))
	guard := d.ParseJSON(`{"code": "NO-CLAIMS", "reason": "Claims are suspended.", "effect": "deny", "scope": {"actions": ["claim:pay"]}}`)
	applyWitnessedChange(d, wire.Change{Kind: wire.KindGuard, Name: "NO-CLAIMS", Digest: guard.Digest()}, guard)
	d.RequireStatus("403 guard_denied", submitSignedClaim(d, "NEW-2"))

	// The recorded export's checkpoint proves that the new log extends the recorded one.
	recordedExport, err := audit.OpenExport(completeFixture.getPath("ledger.jsonl"))
	require.NoError(t, err)
	defer recordedExport.Close()
	checkpoints := []string{string(completeFixture.readFile(t, "kept.checkpoint")), recordedExport.Checkpoint()}
	report := verifyExportFile(t, d.ExportLedger(), audit.Options{Deployment: d.ID, TrustedCheckpoints: checkpoints})
	assert.Greater(t, report.EntryCount, completeFixture.entryCount)
}

// submitSignedClaim requests payment of claimID under the paid-once budget of completeFixture.
func submitSignedClaim(d *testserver.Deployment, claimID string) testserver.Response {
	parameters := fmt.Sprintf(`{"claimId": %s, "amount": 100, "currency": "EUR", "employeeId": "E-1", "payee": "Acme"}`, jsonvalue.String(claimID))
	return submitSignedRequest(d, d.NewToolCall("claim:pay", parameters))
}

// submitSignedRequest sends request with a new approval by asha. The approval names the latest
// checkpoint, so it is valid immediately after a restore.
func submitSignedRequest(d *testserver.Deployment, request *wire.Request) testserver.Response {
	statement := testserver.NewApproval(request, wire.ID{})
	statement.Checkpoint = d.GetCheckpoint()
	return d.RequestDecision(request, d.SignStatement("asha", statement))
}

// applyWitnessedChange has asha propose change and ravi approve it. Both name the latest checkpoint,
// so their statements are valid immediately after a restore.
func applyWitnessedChange(d *testserver.Deployment, change wire.Change, document jsonvalue.Value) {
	proposal := approvals.NewChangeStatement(approvals.TypeProposal, change)
	proposal.Nonce = d.NewNonce()
	proposal.Checkpoint = d.GetCheckpoint()
	d.RequireStatus("200", d.SubmitStatement(wire.Submission{Envelope: d.SignStatement("asha", proposal), Document: document}))
	stepUp := approvals.NewChangeStatement(approvals.TypeStepUp, change)
	stepUp.ProposalID = proposal.Nonce
	stepUp.Checkpoint = d.GetCheckpoint()
	d.RequireStatus("200", d.SignAndSubmit("ravi", stepUp))
}

// The expected values are literals, because the fixture does not change when the code gains a value.
func TestReleasedFixtureCoversFormat1(t *testing.T) {
	t.Parallel()
	var entryTypes, results, sshStatements, passkeyStatements, documentKinds, codes, reasons []string
	var replacedDigests []jsonvalue.Digest
	for _, entry := range completeFixture.readEntries(t) {
		for _, member := range testserver.EncodeJSON(t, entry).Members() {
			entryTypes = append(entryTypes, member.Name)
		}
		switch {
		case entry.Result != nil:
			results = append(results, fmt.Sprintf("%s %s", entry.Result.Reporter, entry.Result.Status))
		case entry.Decision != nil:
			codes = append(codes, string(entry.Decision.Response.Code))
			reasons = append(reasons, entry.Decision.Response.Reason)
		case entry.Statement != nil:
			statement := events.ParseStatement(entry.Statement.Envelope)
			if entry.Statement.IsPasskey() {
				passkeyStatements = append(passkeyStatements, string(statement.Type))
			} else {
				sshStatements = append(sshStatements, string(statement.Type))
			}
			if statement.Type == approvals.TypeStepUp {
				documentKinds = append(documentKinds, string(statement.Kind))
				replacedDigests = append(replacedDigests, statement.ReplacedDigest)
			}
		}
	}
	assert.Subset(t, entryTypes, []string{"genesis", "restore", "rotation", "act", "result", "turn", "review", "decision"})
	assert.Subset(t, results, []string{
		"agent done", "agent failed", "agent unknown", "executor done", "executor failed", "executor unknown",
		"gateway done", "gateway failed", "gateway unknown",
	})
	statementTypes := []string{"approval", "batch", "decline", "take-back", "proposal", "step-up", "rejection", "withdrawal", "revocation", "freeze"}
	assert.Subset(t, sshStatements, statementTypes)
	assert.Subset(t, passkeyStatements, statementTypes)
	assert.Subset(t, documentKinds, []string{"person", "agent", "policy", "freeze", "webhook", "source", "tool", "guard", "playbook"})
	assert.Subset(t, codes, []string{
		"approved", "allowed", "guard_denied", "approval_required", "approval_used", "approval_declined", "action_not_granted",
		"frozen", "no_policy", "signal_type", "signal_mismatch", "signal_missing", "ambiguous_key", "approval_invalid",
		"approval_mismatch", "approval_expired", "rule_rejected", "source_unavailable", "budget_exceeded", "session_required",
		"no_rule_matched",
	})
	assert.Subset(t, reasons, []string{
		"A person has signed for this call.",
		"Declined by ravi: Not a business expense.",
		"Declined by ravi: no reason was given.",
		"Declined by asha: Signed by mistake.",
		"Declined by asha: the approval was taken back.",
	})
	// The text of a restore's freeze is not in the log. The statements that lift the freeze sign its digest.
	restoreFreeze := `{"name":"94","reason":"Restored from a backup. Repeat every revocation and freeze made since it, before you lift this."}`
	assert.Contains(t, replacedDigests, jsonvalue.ComputeDigest([]byte(restoreFreeze)))
}
