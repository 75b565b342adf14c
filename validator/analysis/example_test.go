package analysis_test

import (
	"fmt"
	"log"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

const refundPolicyTemplate = `{
	"policyId": "refund", "policyVersion": "1.0.0", "schemaVersion": "1.0.0", "actions": ["refund"],
	"signalsSchema": {"amount": "number", "managerApproved": "boolean"},
	"boundSignals": {"amount": "parameters.amount"},
	"approvalSignals": {"managerApproved": {"resourceId": "target", "value": "parameters.amount"}},
	"rules": [
		{"id": "limit", "condition": {"fact": "amount", "operator": "gt", "value": %d},
			"outcome": {"action": "reject", "reason": "The amount exceeds the limit."}},
		{"id": "signed", "condition": {"fact": "managerApproved", "operator": "is_true"},
			"outcome": {"action": "approve", "reason": "A manager signed."}}
	]
}`

func loadRefundPolicy(limit int) *engine.Policy {
	document, report := validator.LoadDocument(wire.KindPolicy, "", fmt.Appendf(nil, refundPolicyTemplate, limit))
	if len(report.Errors) > 0 {
		log.Fatal(report.Errors)
	}
	return document.Policy
}

func ExampleCompare() {
	comparison := analysis.ComparePolicies(loadRefundPolicy(2500), loadRefundPolicy(25000))
	fmt.Println(comparison.Verdict)
	for _, change := range comparison.Changes {
		fmt.Println(change.Text)
	}
	// Output:
	// looser
	// amount up to 25,000, was 2,500
}
