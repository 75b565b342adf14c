package server_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

func startWithTools(t *testing.T, guards ...string) *testserver.Deployment {
	d := startDeployment(t)
	d.ActivateExample(wire.KindTool, "crm-tools.json")
	for _, name := range guards {
		d.ActivateExample(wire.KindGuard, "guards/"+name+".json")
	}
	return d
}

func TestP1ToolWithoutPolicyRequiresOneApproval(t *testing.T) {
	d := startWithTools(t)
	call := d.NewToolCall("crm.find", `{"name": "Acme"}`)
	d.RequireStatus("403 no_policy", d.RequestDecision(d.NewToolCall("crm.export", `{}`)))
	d.RequireStatus("403 approval_mismatch", d.RequestDecision(call, d.SignStatement("asha", testserver.NewWholeRequestApproval(d.NewToolCall("crm.find", `{}`), wire.ID{}))))
	openApproval := testserver.NewWholeRequestApproval(call, wire.ID{})
	openApproval.RequestDigest = ""
	d.RequireStatus("403 approval_mismatch", d.RequestDecision(call, d.SignStatement("asha", openApproval)))
	d.RequireStatus("200", d.SignAndSubmit("asha", testserver.NewWholeRequestApproval(call, d.SubmitPending(call))))
	assert.Equal(t, map[string]int{"200 approved": 1, "409 approval_used": 19}, countResults(runConcurrently(20, func(int) testserver.Response { return d.RequestDecision(call) })))
}

func TestAllowGuardOverridesOnlyReadAndWriteDefaults(t *testing.T) {
	d := startWithTools(t)
	pendingRequest := d.NewToolCall("crm.update", `{"id": 1}`)
	id := d.SubmitPending(pendingRequest)
	d.ActivateGuard("ALL", `"effect": "allow"`)
	assert.Equal(t, "signed", d.GetPendingStatus(id))
	assert.Equal(t, "allow", d.RequireStatus("200 allowed", d.RequestDecision(pendingRequest)).GetString("outcome"))
	assert.Equal(t, "used", d.GetPendingStatus(id))
	for range 2 {
		assert.Equal(t, "ALL", d.RequireStatus("200 allowed", d.RequestDecision(d.NewToolCall("crm.find", `{}`))).GetString("rule"))
	}
	d.SubmitPending(d.NewToolCall("crm.delete", `{}`))
	d.SubmitPending(d.NewToolCall("crm.refund", `{}`))
	d.RequireStatus("403 no_policy", d.RequestDecision(d.NewToolCall("crm.export", `{}`)))
	d.ActivateExpensePolicy("1.1.0", "", "", "expense:reimburse", "crm.update")
	d.SubmitPending(newClaim(t, "expense:reimburse", "crm.update"))
	d.RequireStatus("200", d.SignAndSubmit("asha", newFreeze(wire.Scope{Action: "crm.find"})))
	d.RequireStatus("403 frozen", d.RequestDecision(d.NewToolCall("crm.find", `{}`)))
}

func TestDenyGuardOverridesApprovalsWithoutConsumingThem(t *testing.T) {
	d := startWithTools(t, "allow-reads")
	request := newClaim(t)
	approval := d.PresignApproval("asha", request)
	d.ActivateGuard("POL-7", `"effect": "deny", "scope": {"effects": ["read"]}, "conditions": [{"fact": "parameters.memo", "operator": "neq", "value": "Hotel"}]`)
	denialResponse := d.RequireStatus("403 guard_denied", d.RequestDecision(request, approval))
	assert.Equal(t, "POL-7 Says POL-7.", denialResponse.GetString("rule")+" "+denialResponse.GetString("reason"), "an action with no known effect matches every scope.effects list")
	d.RequireStatus("403 guard_denied", d.RequestDecision(d.NewToolCall("crm.find", `{}`)))
	d.RequireStatus("200 allowed", d.RequestDecision(d.NewToolCall("crm.find", `{"memo": "Hotel"}`)))
	d.RequireStatus("403 ambiguous_key", d.RequestDecision(d.NewToolCall("crm.find", `{"memo": "Hotel", "Memo": "Taxi"}`)))
	d.ActivateGuard("POL-7", `"effect": "deny", "mode": "monitor", "conditions": [{"fact": "parameters.MEMO", "operator": "exists"}]`)
	permit := d.RequireStatus("200 approved", d.RequestDecision(request, approval))
	assert.NotContains(t, permit.Body.String(), "POL-7")
	assert.Equal(t, "POL-7", d.SendGet(fmt.Sprint("/v1/events?guard=POL-7&after=", permit.GetEntryIndex()-1)).Body.ResolvePointer("/items/0/monitored/0/code").Text())
}

func TestDeniedRequestQueriesNoSource(t *testing.T) {
	d := startWithSource(t, wire.Source{}, func(http.ResponseWriter, *http.Request) { t.Error("the source received a request") })
	d.ActivateGuard("NO", `"effect": "deny"`)
	d.RequireStatus("403 guard_denied", d.RequestDecision(d.NewTravelRequest()))
}

func TestEscalationQuorumCountsApproversWithTheRequiredRole(t *testing.T) {
	d := startDeployment(t)
	for _, name := range []string{"dev", "uma", "own"} {
		person := d.NewPerson(name, []wire.Role{wire.Approver, "cfo"}, name, name+"/spare")
		if name == "own" {
			person.Aliases = []string{"E-17"}
		}
		d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, person))
	}
	d.ActivateExpensePolicy("1.1.0", `"notBy": "parameters.employeeId", "openParameters": true`, "")
	request := newClaim(t)
	d.RequireStatus("403 approval_mismatch", d.RequestDecision(request, d.SignStatement("dev", testserver.NewWholeRequestApproval(request, wire.ID{}))))
	d.ActivateGuard("POL-2", `"effect": "escalate", "role": "cfo", "quorum": 2`)
	d.RequireStatus("403 rule_rejected", d.RequestDecision(newClaim(t, "4800", "90000")))

	id := d.SubmitPending(request)
	d.RequireStatus("403 not_entitled", d.SignAndSubmit("asha", testserver.NewWholeRequestApproval(request, id)))
	d.RequireStatus("403 approval_invalid", d.SignAndSubmit("own", testserver.NewWholeRequestApproval(request, id)))
	d.RequireStatus("200", d.SignAndSubmit("dev", testserver.NewApproval(request, id)))
	d.RequireStatus("409 already_signed", d.SignAndSubmit("dev/spare", testserver.NewWholeRequestApproval(request, id)))
	requirements := d.RequireStatus("428 approval_required", d.RequestDecision(request)).Body.ResolvePointer("/pending/needs")
	assert.JSONEq(t, `[{"signal": "", "resourceId": "", "guard": "POL-2", "role": "cfo", "people": 1}]`, requirements.String())
	d.RequireStatus("200", d.SignAndSubmit("uma", testserver.NewWholeRequestApproval(request, id)))
	d.RequireStatus("200 approved", d.RequestDecision(request))

	secondRequest := newClaim(t, "C-1042", "C-2")
	d.RequireStatus("428 approval_required", d.RequestDecision(secondRequest, d.SignStatement("dev", testserver.NewWholeRequestApproval(secondRequest, wire.ID{})), d.SignStatement("uma", testserver.NewWholeRequestApproval(secondRequest, wire.ID{}))))
	thirdRequest := newClaim(t, "C-1042", "C-3")
	openApproval := testserver.NewApproval(thirdRequest, wire.ID{})
	openApproval.RequestDigest = ""
	d.RequireStatus("428 approval_required", d.RequestDecision(thirdRequest, d.SignStatement("dev", openApproval), d.SignStatement("uma", testserver.NewWholeRequestApproval(thirdRequest, wire.ID{}))))
}

func TestWritesRequireApprovalOutsideBusinessHours(t *testing.T) {
	d := startWithTools(t, "allow-writes", "business-hours")
	// Truncating to a week yields Monday 00:00 UTC. 03:00 UTC is 08:30 in Kolkata.
	week := 7 * wire.Day
	d.AdvanceClock(d.Now().Truncate(week).Add(week + 3*time.Hour).Sub(d.Now()))
	morningCall := d.NewToolCall("crm.update", `{"id": 1}`)
	assert.Equal(t, "POL-301", d.RequireStatus("428 approval_required", d.RequestDecision(morningCall)).Body.ResolvePointer("/guards/0/code").Text())
	d.AdvanceClock(31 * time.Minute)
	d.RequireStatus("200 allowed", d.RequestDecision(morningCall))
	d.AdvanceClock(9 * time.Hour)
	eveningCall := d.NewToolCall("crm.update", `{"id": 2}`)
	d.RequireStatus("200", d.SignAndSubmit("asha", testserver.NewWholeRequestApproval(eveningCall, d.SubmitPending(eveningCall))))
	d.RequireStatus("200 approved", d.RequestDecision(eveningCall))
}
