package server_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/internal/testutil/softkey"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

func TestQuorumCountsPeopleNotKeys(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", `"quorum": 2`, "")
	request := newClaim(t)
	id := d.SubmitPending(request)
	d.RequireStatus("200", d.SignAndSubmit("asha", newApproval(request, id)))
	assert.Equal(t, "open", d.SignAndSubmit("asha/spare", newApproval(request, id)).GetString("status"))
	response := d.RequireStatus("428 approval_required", d.RequestDecision(request, d.PresignApproval("asha/spare", request)))
	assert.Equal(t, "1", response.Body.ResolvePointer("/pending/needs/0/people").String())
	assert.Equal(t, "signed", d.SignAndSubmit("ravi", newApproval(request, id)).GetString("status"))
	d.RequireStatus("200 approved", d.RequestDecision(request))
	d.RequireStatus("409 approval_used", d.RequestDecision(request))
}

func TestRoleIsValidUntilItExpires(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", `"role": "cfo"`, "")
	temporaryApprover := d.NewPerson("dev", []wire.Role{wire.Approver, "cfo"}, "dev")
	temporaryApprover.RoleExpiry = map[wire.Role]time.Time{"cfo": d.Now().Add(time.Hour)}
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, temporaryApprover))
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, d.NewPerson("titled", []wire.Role{"cfo"}, "titled")))
	requestBeforeExpiry := newClaim(t)
	requestAfterExpiry := newClaim(t, "C-1042", "C-2")
	d.RequireStatus("403 approval_invalid", d.RequestDecision(requestBeforeExpiry, d.PresignApproval("asha", requestBeforeExpiry)))
	d.RequireStatus("403 approval_invalid", d.RequestDecision(requestBeforeExpiry, d.PresignApproval("titled", requestBeforeExpiry)))
	d.RequireStatus("200 approved", d.RequestDecision(requestBeforeExpiry, d.PresignApproval("dev", requestBeforeExpiry)))

	signedApproval := newApproval(requestAfterExpiry, d.SubmitPending(requestAfterExpiry))
	signedApproval.ExpiresAt = d.Now().Add(24 * time.Hour)
	assert.Equal(t, "signed", d.SignAndSubmit("dev", signedApproval).GetString("status"))
	d.AdvanceClock(time.Hour)
	assert.Equal(t, "open", d.GetPendingStatus(signedApproval.Nonce))
	d.RequireStatus("428 approval_required", d.RequestDecision(requestAfterExpiry))
	d.RequireStatus("403 approval_invalid", d.SignAndSubmit("dev", newApproval(requestAfterExpiry, signedApproval.Nonce)))
}

func TestSelfApprovalIsRejected(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", `"notBy": "parameters.employeeId"`, "")
	meera := d.NewPerson("meera", wire.BuiltInRoles, "meera")
	meera.Aliases = []string{"E-17", "17"}
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, meera))
	for _, name := range []string{`"E-17"`, `" e-17\t"`, `"E-\u200b17"`, `"Ｅ-17"`, `"MEERA"`, `17`} {
		request := newClaim(t, `"E-17"`, name)
		d.RequireStatus("403 approval_invalid", d.RequestDecision(request, d.PresignApproval("meera", request)))
		d.RequireStatus("403 approval_invalid", d.SignAndSubmit("meera", newApproval(request, d.SubmitPending(request))))
		d.RequireStatus("200 approved", d.RequestDecision(request, d.PresignApproval("ravi", request)))
	}
	for name, expectedStatus := range map[string]string{`null`: "403 signal_missing", `" "`: "403 signal_missing", `["E-17"]`: "403 signal_type"} {
		request := newClaim(t, `"E-17"`, name)
		d.RequireStatus(expectedStatus, d.RequestDecision(request))
		d.RequireStatus(expectedStatus, d.RequestDecision(request, d.PresignApproval("meera", request)))
	}
}

func TestSignalCanRequireAPasskey(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", `"passkey": true`, "")
	passkey := softkey.New(d.ConsoleURL)
	meera := d.NewPerson("meera", wire.BuiltInRoles, "meera")
	meera.Keys = append(meera.Keys, passkey.PublicKey.String())
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, meera))
	request := newClaim(t)
	sshApproval := d.PresignApproval("meera", request)
	assert.Contains(t, d.RequireStatus("403 approval_invalid", d.RequestDecision(request, sshApproval)).GetString("reason"), "requires a passkey")
	d.RequireStatus("200 approved", d.RequestDecision(request, passkey.SignStatement(sshApproval.Statement)))
}

func TestOpenParametersApprovalStillBindsResourceAndValue(t *testing.T) {
	d := startDeployment(t)
	statement := newApproval(newClaim(t), wire.ID{})
	statement.RequestDigest = ""
	openApproval := d.SignStatement("asha", statement)
	d.RequireStatus("403 approval_mismatch", d.RequestDecision(newClaim(t), openApproval))
	d.ActivateExpensePolicy("1.1.0", `"openParameters": true`, "")
	d.RequireStatus("403 approval_mismatch", d.RequestDecision(newClaim(t, "4800", "4801"), openApproval))
	d.RequireStatus("403 approval_mismatch", d.RequestDecision(newClaim(t, "C-1042", "C-2"), openApproval))
	d.RequireStatus("403 rule_rejected", d.RequestDecision(newClaim(t, "INR", "USD"), openApproval))
	d.RequireStatus("200 approved", d.RequestDecision(newClaim(t, "Taxi", "Train"), openApproval))
	assert.True(t, d.RequireStatus("409 approval_used", d.RequestDecision(newClaim(t), openApproval)).Body.Get("original").IsZero())
	d.RequireStatus("200 approved", d.RequestDecision(newClaim(t), d.PresignApproval("asha", newClaim(t))))

	d.Stop()
	report, err := admin.CheckConsistency(t.Context(), d.StorageConfig, audit.Options{})
	require.NoError(t, err)
	assert.Equal(t, []int64{2, 1}, []int64{report.ApprovedCount, report.OpenParametersCount})
}

func TestApprovalCanBeRevokedUntilConsumed(t *testing.T) {
	d := startDeployment(t)
	revokeApproval := func(envelope wire.Envelope) testserver.Response {
		return d.SignAndSubmit("asha", approvals.Statement{Type: approvals.TypeApprovalRevocation, Nonce: events.ParseStatement(envelope).Nonce, Reason: "Cancelled"})
	}
	request := newClaim(t)
	presignedApproval := d.PresignApproval("asha", request)
	d.RequireStatus("200", revokeApproval(presignedApproval))
	assert.Contains(t, d.RequireStatus("403 approval_declined", d.RequestDecision(request, presignedApproval)).GetString("reason"), "Cancelled")
	presignedApproval = d.PresignApproval("asha", request)
	d.RequireStatus("200 approved", d.RequestDecision(request, presignedApproval))
	d.RequireStatus("409 request_closed", revokeApproval(presignedApproval))

	// A revoked approval that a pending request has stored no longer counts toward its quorum.
	d.ActivateExpensePolicy("1.1.0", `"quorum": 2`, "")
	presignedApproval = d.PresignApproval("asha", request)
	d.RequireStatus("428 approval_required", d.RequestDecision(request, presignedApproval))
	d.RequireStatus("200", revokeApproval(presignedApproval))
	d.RequireStatus("428 approval_required", d.RequestDecision(request, d.PresignApproval("ravi", request)))
}
