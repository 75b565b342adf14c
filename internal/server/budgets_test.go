package server_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

const sumBudgetFields = `"id": "total", "sum": "parameters.amount", "reason": "The budget is exhausted.", `

func submitApprovedClaim(t *testing.T, d *testserver.Deployment, edits ...string) testserver.Response {
	request := newClaim(t, edits...)
	return d.RequestDecision(request, d.PresignApproval("asha", request))
}

func TestConcurrentClaimsNeverExceedABudget(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", "", sumBudgetFields+`"max": 10000`)
	approvedPaise := make([]int, 200)
	var group sync.WaitGroup
	for i := range approvedPaise {
		amount := 9_901 + 7*i
		request := newClaim(t, "4800", fmt.Sprintf("%d.%02d", amount/100, amount%100))
		envelope := d.PresignApproval("asha", request)
		group.Go(func() {
			if result := d.RequestDecision(request, envelope).FormatStatus(); result == "200 approved" {
				approvedPaise[i] = amount
			} else {
				assert.Equal(t, "403 budget_exceeded", result)
			}
		})
	}
	group.Wait()
	remainingPaise := 1_000_000
	for _, paidPaise := range approvedPaise {
		remainingPaise -= paidPaise
	}
	assert.True(t, 0 <= remainingPaise && remainingPaise < 11_300, "%d paise remain in the budget", remainingPaise)
	d.RequireStatus("403 budget_exceeded", submitApprovedClaim(t, d, "4800", fmt.Sprintf("%de-2", remainingPaise+1)))
	if remainingPaise > 0 {
		d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", fmt.Sprintf("%de-2", remainingPaise)))
	}
}

func TestBudgetSumsAreExactAndPersistAcrossRestartsAndVersions(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", "", sumBudgetFields+`"max": 0.3`)
	d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "0.1"))
	d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "0.2"))
	d.Restart()
	assert.Regexp(t, `^The budget is exhausted\. `, d.RequireStatus("403 budget_exceeded", submitApprovedClaim(t, d, "4800", "1e-18")).GetString("reason"))
	d.ActivateExpensePolicy("1.2.0", "", sumBudgetFields+`"max": 0.4, "window": "7d"`)
	d.RequireStatus("403 budget_exceeded", submitApprovedClaim(t, d, "4800", "0.2"))
	d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "0.1"))
}

func TestBudgetWindowSlides(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", "", sumBudgetFields+`"max": 100, "window": "24h"`)
	d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "60"))
	d.AdvanceClock(23 * time.Hour)
	d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "40"))
	request := newClaim(t, "4800", "60")
	d.AdvanceClock(59 * time.Minute)
	envelope := d.PresignApproval("asha", request)
	d.RequireStatus("403 budget_exceeded", d.RequestDecision(request))
	d.RequireStatus("403 budget_exceeded", d.RequestDecision(request, envelope))
	d.AdvanceClock(time.Minute)
	d.RequireStatus("403 budget_exceeded", submitApprovedClaim(t, d, "4800", "61"))
	d.RequireStatus("200 approved", d.RequestDecision(request, envelope))
}

func TestMalformedValuesCannotReduceOrBypassABudget(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", "", `"id": "tips", "sum": "parameters.tip", "per": "parameters.employeeId", "max": 10, "reason": "The tip budget is exhausted."`)
	submitTip := func(amount, employee string) testserver.Response {
		return submitApprovedClaim(t, d, `"memo"`, `"tip": `+amount+`, "memo"`, `"E-17"`, employee)
	}
	d.RequireStatus("200 approved", submitTip("10", `"E-17"`))
	for _, c := range [][3]string{
		{"-5", `"E-17"`, "403 signal_type"}, {`"5"`, `"E-17"`, "403 signal_type"}, {"1e-30", `"E-18"`, "403 signal_type"},
		{"null", `"E-17"`, "403 signal_missing"}, {"1", "null", "403 signal_missing"}, {"1", `" "`, "403 signal_missing"},
		{"1", `" e-17 "`, "403 budget_exceeded"}, {"1", `"E-1\u200b7"`, "403 budget_exceeded"}, {`0, "Tip": 9`, `"E-17"`, "403 ambiguous_key"},
		{"10", `"E-18"`, "200 approved"},
	} {
		d.RequireStatus(c[2], submitTip(c[0], c[1]))
	}
}

func TestRemainingBudgetIsVisibleToApproversButNotAgents(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", "", sumBudgetFields+`"max": 9000, "per": "agent"`)
	firstRequest := newClaim(t)
	secondRequest := newClaim(t, "C-1042", "C-2")
	ids := []wire.ID{d.SubmitPending(firstRequest), d.SubmitPending(secondRequest)}
	d.RequireStatus("200", d.SignAndSubmit("asha", newApproval(firstRequest, ids[0])))
	d.RequireStatus("200 approved", d.RequestDecision(firstRequest))
	path := "/v1/pending/" + ids[1].String()
	view := d.SendGet(path).Body
	assert.Equal(t, "4200", view.ResolvePointer("/budgets/0/left").String())
	assert.Equal(t, "budget_exceeded", view.ResolvePointer("/refusal/code").Text())
	assert.True(t, d.SendRequest("GET "+path, "Bearer "+d.Token, "").Body.Get("budgets").IsZero())
	d.RequireStatus("409 request_refused", d.SignAndSubmit("asha", newApproval(secondRequest, ids[1])))
}
