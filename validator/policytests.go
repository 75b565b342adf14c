package validator

import (
	_ "embed"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// testsSchema is the JSON Schema of a policy's tests.json, which is not a document kind.
//
//go:embed schemas/tests.schema.json
var testsSchema []byte

// Result is the expected or the actual result of a test case. An empty field of an expected result matches any value.
type Result struct {
	Outcome           wire.Outcome   `json:"outcome"`
	Code              jsonvalue.Code `json:"code,omitzero"`
	Rule              string         `json:"rule,omitzero"`
	RequiredApprovals []string       `json:"needs,omitzero"`
}

// NewResult converts evaluation, a result of policy, and resolves its missing approval signals to names.
func NewResult(policy *engine.Policy, evaluation *engine.Result) Result {
	return Result{Outcome: evaluation.Outcome(), Code: evaluation.Code, Rule: evaluation.Rule, RequiredApprovals: policy.ListSignalNames(evaluation.MissingSignals)}
}

func (r Result) String() string {
	text := string(r.Outcome)
	if r.Code != "" {
		text += " (" + string(r.Code) + ")"
	}
	if r.Rule != "" {
		text += " by rule " + r.Rule
	}
	if len(r.RequiredApprovals) > 0 {
		text += ", needing " + strings.Join(r.RequiredApprovals, " and ")
	}
	return text
}

func (r Result) isSatisfiedBy(actual Result) bool {
	return r.Outcome == actual.Outcome && (r.Code == "" || r.Code == actual.Code) && (r.Rule == "" || r.Rule == actual.Rule) &&
		(r.RequiredApprovals == nil || slices.Equal(slices.Sorted(slices.Values(r.RequiredApprovals)), actual.RequiredApprovals))
}

// Case is the result of running one test case.
type Case struct {
	Name           string `json:"name"`
	Line           int    `json:"line"`
	HasPassed      bool   `json:"passed"`
	ExpectedResult Result `json:"expected"`
	ActualResult   Result `json:"got"`
	Reason         string `json:"reason,omitzero"`
}

// FormatFailure formats the expected and the actual result of a failed case.
func (c Case) FormatFailure() string {
	return strings.TrimSuffix(fmt.Sprintf("expected %s; got %s: %s", c.ExpectedResult, c.ActualResult, c.Reason), ": ")
}

// TestRun is the result of running a policy's test cases.
type TestRun struct {
	Cases []Case `json:"cases"`
	// RuleCount is the number of rules in the policy.
	RuleCount int `json:"rules"`
	// UncoveredRuleIDs lists the IDs of the rules that decided no passing case.
	UncoveredRuleIDs []string `json:"uncovered"`
}

// RunTests runs the cases in data, the content of the tests.json at path, against policy.
// The run is nil if the report has errors.
func RunTests(policy *engine.Policy, path string, data []byte) (*TestRun, Report) {
	var report Report
	file := report.parseJSON(data)
	if len(report.Errors) == 0 {
		report.checkSchema("tests", testsSchema, file)
	}
	run := &TestRun{RuleCount: len(policy.Spec.Rules)}
	if len(report.Errors) == 0 {
		run.Cases = report.runCases(policy, file)
	}
	report.setPositions(path, data)
	if len(report.Errors) > 0 {
		return nil, report
	}
	positions := make([]*jsonvalue.Diagnostic, len(run.Cases))
	for i := range positions {
		positions[i] = &jsonvalue.Diagnostic{Pointer: string(appendIndex("/cases", i))}
	}
	LocateDiagnostics(path, data, positions...)
	coveredRules := map[string]bool{}
	for i, testCase := range run.Cases {
		run.Cases[i].Line = positions[i].Line
		if testCase.HasPassed && (testCase.ActualResult.Code == wire.CodeApproved || testCase.ActualResult.Code == wire.CodeRuleRejected) {
			coveredRules[testCase.ActualResult.Rule] = true
		}
	}
	for _, rule := range policy.Spec.Rules {
		if !coveredRules[rule.ID] {
			run.UncoveredRuleIDs = append(run.UncoveredRuleIDs, rule.ID)
		}
	}
	return run, report
}

// runCases runs every case in file, or none if the file's base request is invalid.
func (r *Report) runCases(policy *engine.Policy, file jsonvalue.Value) (cases []Case) {
	defaults := jsonvalue.Object(jsonvalue.NewMember("action", jsonvalue.String(policy.Actions[0])))
	baseRequest := applyMergePatch(defaults, file.Get("request"))
	r.parseRequest("/request", baseRequest)
	if len(r.Errors) > 0 {
		return nil
	}
	for i, spec := range file.Get("cases").Items() {
		cases = append(cases, r.runCase(policy, appendIndex("/cases", i), baseRequest, spec))
	}
	return cases
}

func (r *Report) runCase(policy *engine.Policy, pointer jsontext.Pointer, baseRequest, spec jsonvalue.Value) Case {
	var fields struct {
		Name     string   `json:"name"`
		Approved []string `json:"approved"`
		Expect   Result   `json:"expect"`
	}
	_ = json.Unmarshal(spec.AppendCanonical(nil), &fields) // spec conforms to testsSchema, so decoding cannot fail.
	testCase := Case{Name: fields.Name, ExpectedResult: fields.Expect}
	approvedSignals, err := policy.ParseSignalNames(fields.Approved)
	if err != nil {
		r.AddError(jsonvalue.CodeInvalidField, pointer+"/approved", "%v", err)
	}
	request := r.parseRequest(pointer+"/request", applyMergePatch(baseRequest, spec.Get("request")))
	if request == nil {
		return testCase
	}
	evaluation := policy.DryRun(request, approvedSignals)
	testCase.ActualResult = NewResult(policy, evaluation)
	testCase.Reason = evaluation.Reason
	testCase.HasPassed = testCase.ExpectedResult.isSatisfiedBy(testCase.ActualResult)
	// A case that expects a rejection by a rule must not pass because its own request is malformed.
	isUnevaluated := evaluation.IsMalformed() || evaluation.Code == wire.CodeSourceUnavailable || evaluation.Code == wire.CodeNoPolicy
	if isUnevaluated && testCase.HasPassed && testCase.ExpectedResult.Code == "" {
		testCase.HasPassed = false
		testCase.Reason += ` No rule was evaluated; if that is intended, add the "code" to "expect".`
	}
	return testCase
}

func (r *Report) parseRequest(pointer jsontext.Pointer, value jsonvalue.Value) *wire.Request {
	request, err := wire.ParseRequest(value.AppendCanonical(nil))
	if err != nil {
		diagnostic := jsonvalue.ToDiagnostic(err)
		r.AddError(diagnostic.Code, pointer, "%s", diagnostic.Message)
	} else if len(request.Approvals) > 0 {
		r.AddError(jsonvalue.CodeInvalidField, pointer, `a test checks no signatures; remove "approvals", and list the signals in the case's "approved"`)
	}
	return request
}

// applyMergePatch applies the RFC 7386 merge patch patch to base: objects merge, null removes, and any other value replaces.
func applyMergePatch(base, patch jsonvalue.Value) jsonvalue.Value {
	if patch.IsZero() {
		return base
	}
	if patch.Kind() != jsonvalue.KindObject {
		return patch
	}
	members := slices.DeleteFunc(slices.Clone(base.Members()), func(m jsonvalue.Member) bool { return !patch.Get(m.Name).IsZero() })
	for _, member := range patch.Members() {
		if member.Value.IsPresent() {
			members = append(members, jsonvalue.NewMember(member.Name, applyMergePatch(base.Get(member.Name), member.Value)))
		}
	}
	return jsonvalue.Object(members...)
}
