package validator_test

import (
	"fmt"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/policies"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

func ExampleLoadDocument() {
	data := []byte(`{"server": "crm", "tools": {"find": {"effect": "read"}}}`)
	document, _ := validator.LoadDocument(wire.KindTool, "crm.json", data)
	fmt.Println(document.Name, document.Catalog.Tools["find"].Effect)
	// Output: crm read
}

func ExampleLoadDocument_invalid() {
	_, report := validator.LoadDocument(wire.KindAgent, "bot.json", []byte(`{"name": "bot", "action": ["*"]}`))
	for _, diagnostic := range report.Errors {
		fmt.Println(&diagnostic)
	}
	// Output:
	// bot.json:1:1: "tokens" is missing; add an array of 1 to 4 tokens
	// bot.json:1:17: "action" is not a field here; did you mean actions?
}

func ExampleCheckDocument() {
	value, err := jsonvalue.Parse([]byte(`{"server": "crm", "tools": {"find": {"effect": "raed"}}}`))
	if err != nil {
		panic(err)
	}
	_, report := validator.CheckDocument(wire.KindTool, value)
	fmt.Println(report.Errors[0].Code, report.Errors[0].Pointer)
	// Output: invalid_field /tools/find/effect
}

func ExampleRunTests() {
	const policyPath = "expense-reimbursement/1.0.0/policy.json"
	data, err := policies.Files.ReadFile(policyPath)
	if err != nil {
		panic(err)
	}
	document, _ := validator.LoadDocument(wire.KindPolicy, policyPath, data)
	run, _ := validator.RunTests(document.Policy, "tests.json", []byte(`{
		"request": {
			"parameters": {"claimId": "C-1", "employeeId": "E-1", "amount": 4800, "currency": "INR"},
			"signals": {"receiptAttached": true}
		},
		"cases": [
			{"name": "unsigned", "expect": {"outcome": "pending"}},
			{"name": "too large", "request": {"parameters": {"amount": 90000}}, "expect": {"outcome": "reject"}}
		]
	}`))
	for _, testCase := range run.Cases {
		fmt.Printf("%s: passed=%t, outcome=%s\n", testCase.Name, testCase.HasPassed, testCase.ActualResult.Outcome)
	}
	// Output:
	// unsigned: passed=true, outcome=pending
	// too large: passed=true, outcome=reject
}

func ExampleFindKind() {
	kind := validator.FindKind(wire.KindPolicy)
	fmt.Println(kind.PluralTitle, kind.NameField, kind.VersionField)
	// Output: Policies policyId policyVersion
}
