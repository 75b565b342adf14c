package server_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// startWithTextTool starts a deployment whose catalog lists one write tool of server.
func startWithTextTool(t *testing.T, server, tool string) *testserver.Deployment {
	d := testserver.Start(t)
	d.ProposeAndApprove(wire.KindTool, d.ParseJSON(`{"server": "`+server+`", "tools": {"`+tool+`": {"effect": "write"}}}`))
	return d
}

func decideText(d *testserver.Deployment, action, parameter, text string) testserver.Response {
	return d.RequestDecision(&wire.Request{Action: action, Parameters: jsonvalue.Object(jsonvalue.NewMember(parameter, jsonvalue.String(text)))})
}

func TestAnAllowGuardPermitsNothingOutsideItsOperand(t *testing.T) {
	for _, c := range []struct{ example, server, tool, parameter, prefix, inside, outside string }{
		{"allow-drafts", "files", "write_file", "path", "/share/drafts/", "/share/drafts/a.txt", "/share/drafts/../private/pay.txt"},
		{"allow-commands", "shell", "run", "command", "git status", "git status --short && ls", "git status && touch x"},
		{"allow-docs", "web", "fetch", "url", "https://docs.example.test", "https://docs.example.test/guide", "https://docs.example.test.other.test/"},
	} {
		t.Run(c.example, func(t *testing.T) {
			d := startWithTextTool(t, c.server, c.tool)
			prefixGuard := d.ParseJSON(`{"code": "PREFIX", "reason": "The prefix matches.", "effect": "allow",
				"conditions": [{"fact": "parameters.` + c.parameter + `", "operator": "starts_with", "value": "` + c.prefix + `"}]}`)
			denial := d.RequireStatus("422 document_invalid", d.ProposeDocument("asha", wire.KindGuard, prefixGuard).Response)
			assert.Equal(t, "unsafe_allow", denial.Body.ResolvePointer("/faults/0/code").Text())

			d.ActivateExample(wire.KindGuard, "guards/"+c.example+".json")
			d.RequireStatus("200 allowed", decideText(d, c.server+"."+c.tool, c.parameter, c.inside))
			d.RequireStatus("428 approval_required", decideText(d, c.server+"."+c.tool, c.parameter, c.outside))
		})
	}
}

func TestADenyGuardOnAPathPrefixCoversOtherSpellings(t *testing.T) {
	d := startWithTextTool(t, "files", "write_file")
	d.ActivateGuard("PRIVATE", `"effect": "deny", "conditions": [{"fact": "parameters.path", "operator": "starts_with", "value": "/share/private/"}]`)
	for _, path := range []string{"/share/private/a", "/share//private/a", "/share/x/../private/a", "private/a"} {
		d.RequireStatus("403 guard_denied", decideText(d, "files.write_file", "path", path))
	}
	d.RequireStatus("428 approval_required", decideText(d, "files.write_file", "path", "/share/drafts/a"))
}

func TestNearMatchOfARejectedValueIsAmbiguous(t *testing.T) {
	d := testserver.Start(t)
	d.ActivateExpensePolicy("1.1.0", "", "", `"signalsSchema": {`, `"signalsSchema": {"vendor": "string",`, `"boundSignals": {`, `"boundSignals": {"vendor": "parameters.memo",`,
		`"rules": [`, `"rules": [{"id": "blocked", "condition": {"fact": "vendor", "operator": "in", "value": ["Shady GmbH"]}, "outcome": {"action": "reject", "reason": "Blocked."}},`)
	d.RequireStatus("403 rule_rejected", d.RequestDecision(testserver.NewExpenseRequest(t, "Taxi", "Shady GmbH")))
	nearMatch := testserver.NewExpenseRequest(t, "Taxi", "Shady GmbH ")
	denial := d.RequireStatus("403 ambiguous_value", d.RequestDecision(nearMatch))
	assert.Equal(t, "blocked", denial.GetString("rule"))
	assert.Contains(t, denial.GetString("reason"), `vendor (parameters.memo), "Shady GmbH "`)
	d.RequireStatus("403 ambiguous_value", d.RequestDecision(nearMatch, d.PresignApproval("asha", nearMatch)))
	d.SubmitPending(testserver.NewExpenseRequest(t, "Taxi", "Sunny GmbH"))
}

func TestHomoglyphOfAPaidClaimIDIsNotPaidAgain(t *testing.T) {
	d := testserver.Start(t)
	d.ActivateExpensePolicy("1.1.0", "", `"id": "paid-once", "per": "parameters.claimId", "max": 1, "reason": "Already paid."`)
	for _, claimID := range []string{"2-A", "inv-2"} {
		request := testserver.NewExpenseRequest(t, "C-1042", claimID)
		d.RequireStatus("200 approved", d.RequestDecision(request, d.PresignApproval("asha", request)))
	}
	d.RequireStatus("403 budget_exceeded", d.RequestDecision(testserver.NewExpenseRequest(t, "C-1042", "2-\u0410")))
	d.RequireStatus("403 ambiguous_value", d.RequestDecision(testserver.NewExpenseRequest(t, "C-1042", "in\u03bd-2")))
	// A key whose letters are all in one script has its own bucket.
	d.SubmitPending(testserver.NewExpenseRequest(t, "C-1042", "\u03bd-2"))
	d.SubmitPending(testserver.NewExpenseRequest(t, "C-1042", "2-\u0414"))
}

// U+0378 is unassigned in Unicode 17.0, and must stay invisible under a toolchain that assigns it.
func TestUnassignedCodePointIsIgnoredInNames(t *testing.T) {
	d := testserver.Start(t)
	d.ActivateExpensePolicy("1.1.0", `"notBy": "parameters.employeeId"`, "")
	d.RequireStatus("403 signal_missing", d.RequestDecision(testserver.NewExpenseRequest(t, "E-17", "\u0378")))
	request := testserver.NewExpenseRequest(t, "E-17", "\u0430sha\u0378")
	d.RequireStatus("403 approval_invalid", d.RequestDecision(request, d.PresignApproval("asha", request)))
}
