package server_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/wire"
)

// anyCurrencyEdits edits the expense policy so that its rule on currencies never matches.
var anyCurrencyEdits = []string{`"operator": "neq", "value": "INR"`, `"operator": "type_is", "value": "number"`}

func TestBudgetNeverAddsTwoCurrencies(t *testing.T) {
	d := startDeployment(t)
	d.ActivateExpensePolicy("1.1.0", "", sumBudgetFields+`"max": 1000, "window": "24h"`, anyCurrencyEdits...)
	d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "900", "INR", "JPY"))
	denial := d.RequireStatus("403 currency_mismatch", submitApprovedClaim(t, d, "4800", "50", "INR", "EUR"))
	assert.Equal(t, "total", denial.GetString("rule"))
	assert.Contains(t, denial.GetString("reason"), `in "JPY", and this request is in "EUR"`)
	d.RequireStatus("403 currency_mismatch", submitApprovedClaim(t, d, "4800", "50", `"currency": "INR",`, ""))
	d.RequireStatus("403 currency_mismatch", d.RequestDecision(newClaim(t, "4800", "50", "INR", "EUR")))
	d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "50", "INR", "jpy "))
	d.RequireStatus("403 budget_exceeded", submitApprovedClaim(t, d, "4800", "51", "INR", "JPY"))
	d.AdvanceClock(24 * time.Hour)
	d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "1000", "INR", "EUR"))

	d.ActivateExpensePolicy("1.2.0", "", sumBudgetFields+`"max": 1000, "per": "parameters.currency"`, anyCurrencyEdits...)
	d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "900", "INR", "JPY"))
	d.RequireStatus("200 approved", submitApprovedClaim(t, d, "4800", "200", "INR", "EUR"))
}

// The reference model is a list of charges. The daemon must match it after payments, voids, late results and clock advances.
func TestBudgetMatchesReferenceModel(t *testing.T) {
	type modelCharge struct {
		permitIndex int64
		hour        int
		amount      int
		currency    string
		isVoided    bool
	}
	const windowHours, maxAmount = 10, 100
	d := startDeployment(t)
	random := rand.New(rand.NewPCG(14, 2))
	d.ActivateExpensePolicy("1.1.0", "", sumBudgetFields+fmt.Sprintf(`"max": %d, "window": "%dh"`, maxAmount, windowHours), anyCurrencyEdits...)
	var charges []*modelCharge
	hour := 0
	resultCounts := map[string]int{}
	for i := range 150 {
		switch operation := random.IntN(10); {
		case operation < 2:
			elapsedHours := 1 + random.IntN(5)
			d.AdvanceClock(time.Duration(elapsedHours) * time.Hour)
			hour += elapsedHours
		case operation < 4 && len(charges) > 0:
			charge := charges[len(charges)-1-random.IntN(min(len(charges), 4))]
			if charge.isVoided {
				d.RequireStatus("200", d.ReportResult(charge.permitIndex, wire.Done, fmt.Sprint("PAY-", i)))
				charge.hour = hour
			} else {
				d.ApproveProposal(d.ProposeVoid(charge.permitIndex, "RET"))
			}
			charge.isVoided = !charge.isVoided
		default:
			nextCharge := &modelCharge{hour: hour, amount: 1 + random.IntN(50), currency: []string{"EUR", "EUR", "JPY"}[random.IntN(3)]}
			totalAmount := nextCharge.amount
			hasOtherCurrency := false
			for _, charge := range charges {
				if !charge.isVoided && hour-charge.hour < windowHours {
					totalAmount += charge.amount
					hasOtherCurrency = hasOtherCurrency || charge.currency != nextCharge.currency
				}
			}
			expected := "200 approved"
			if hasOtherCurrency {
				expected = "403 currency_mismatch"
			} else if totalAmount > maxAmount {
				expected = "403 budget_exceeded"
			}
			nextCharge.permitIndex = d.RequireStatus(expected, submitApprovedClaim(t, d, "4800", fmt.Sprint(nextCharge.amount), "INR", nextCharge.currency)).GetEntryIndex()
			resultCounts[expected]++
			if expected == "200 approved" {
				charges = append(charges, nextCharge)
			}
		}
	}
	assert.Len(t, resultCounts, 3, "the seed must reach every outcome")
}
