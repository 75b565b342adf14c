package engine_test

import (
	"fmt"
	"log"
	"time"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

func ExamplePolicy_Evaluate() {
	document, report := validator.LoadDocument(wire.KindPolicy, "", []byte(`{
		"policyId": "refund", "policyVersion": "1.0.0", "schemaVersion": "1.0.0",
		"signalsSchema": {"amount": "number", "managerApproved": "boolean"},
		"boundSignals": {"amount": "parameters.amount"},
		"approvalSignals": {"managerApproved": {"resourceId": "parameters.orderId", "value": "parameters.amount"}},
		"rules": [{
			"id": "over-limit",
			"condition": {"fact": "amount", "operator": "gt", "value": 1000},
			"outcome": {"action": "reject", "reason": "The amount exceeds 1000."}
		}, {
			"id": "signed",
			"condition": {"fact": "managerApproved", "operator": "is_true"},
			"outcome": {"action": "approve", "reason": "A manager signed the refund."}
		}]
	}`))
	if document == nil {
		log.Fatal(report.Errors)
	}
	request, err := wire.ParseRequest([]byte(`{"action": "refund", "parameters": {"orderId": "O-7", "amount": 250}}`))
	if err != nil {
		log.Fatal(err)
	}

	unsignedResult := document.Policy.Evaluate(request, 0)
	fmt.Println(unsignedResult.Code, document.Policy.ListSignalNames(unsignedResult.MissingSignals))

	signedResult := document.Policy.Evaluate(request, unsignedResult.MissingSignals)
	fmt.Println(signedResult.Code, signedResult.Reason)
	// Output:
	// approval_required [managerApproved]
	// approved A manager signed the refund.
}

func ExampleCombineGuards() {
	document, report := validator.LoadDocument(wire.KindGuard, "", []byte(`{
		"code": "NO_PRIVATE_FILES", "effect": "deny", "reason": "Private files are not accessible.",
		"conditions": [{"fact": "parameters.path", "operator": "path_within", "value": ["/share/private"]}]
	}`))
	if document == nil {
		log.Fatal(report.Errors)
	}
	request, err := wire.ParseRequest([]byte(`{"action": "files.read", "parameters": {"path": "README.md"}}`))
	if err != nil {
		log.Fatal(err)
	}

	matchingGuards, denial := engine.MatchGuards([]*engine.Guard{document.Guard}, "assistant", request)
	if denial != nil {
		log.Fatal(denial.Reason)
	}
	getLocalTime := func(string) time.Time { return time.Time{} } // the guard has no time condition
	result := engine.CombineGuards(matchingGuards, true, getLocalTime)
	fmt.Println(result.Effect)
	fmt.Println(result.GetIndeterminateCause(request))
	// Output:
	// deny
	// The guard NO_PRIVATE_FILES matched because its condition cannot be evaluated: parameters.path is not an absolute path that starts with /.
}

func ExampleCheckSigner() {
	signals, err := engine.CompileSignals([]wire.ApprovalSpec{{Signal: "financeApproved", ResourceID: "target", Role: "finance"}})
	if err != nil {
		log.Fatal(err)
	}
	for _, person := range []wire.Person{
		{Name: "asha", Roles: []wire.Role{wire.Approver, "finance"}},
		{Name: "ravi", Roles: []wire.Role{wire.Approver}},
	} {
		fmt.Println(engine.CheckSigner(engine.SignerQuery{Person: &person, Signals: signals, SignalName: "financeApproved"}))
	}
	// Output:
	// <nil>
	// the signal financeApproved requires the role finance, which ravi does not have
}

func ExampleMatchPattern() {
	for _, action := range []string{"expense:reimburse", "expense", "my-expense:reimburse"} {
		fmt.Println(engine.MatchPattern("expense:*", action))
	}
	fmt.Println(engine.MatchPattern("a*ab*b", "aab"), engine.MatchPattern("a*ab*b", "aabb"))
	// Output:
	// true
	// false
	// false
	// false true
}
