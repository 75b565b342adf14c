package analysis_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/testutil/policytest"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

// The generated policies use few operands, so these values cover every equivalence class of requests.
var (
	amounts  = []string{"null", "-7", "0", "0.5", "1", "5", "10", "15", "20", "25"}
	vendors  = []string{"null", `""`, `"a"`, `"b"`, `"z"`}
	receipts = []string{"null", "true", "false"}
	scores   = []string{"null", "-7", "0", "0.5", "1", "5", "10", "15", "20", "25"}
)

// agentSignalCombinationCount is the number of consecutive requests that differ only in agent-supplied signals.
var agentSignalCombinationCount = len(receipts) * len(scores)

func enumerateRequests(t *testing.T, extraVendors ...string) (requests []*wire.Request) {
	for _, amount := range amounts {
		for _, vendor := range slices.Concat(vendors, extraVendors) {
			for _, receipt := range receipts {
				for _, score := range scores {
					requests = append(requests, parseRequest(t, `{"action": "random", "target": "t", "parameters": {"amount": %s, "vendor": %s}, "signals": {"receipt": %s, "score": %s}}`, amount, vendor, receipt, score))
				}
			}
		}
	}
	return requests
}

func parseRequest(t *testing.T, format string, args ...any) *wire.Request {
	parsedRequest, err := wire.ParseRequest(fmt.Appendf(nil, format, args...))
	require.NoError(t, err)
	return parsedRequest
}

func newExactSource(seed uint64) *policytest.Source {
	source := policytest.New(seed)
	source.Operators = parseOperators("eq neq gt gte lt lte between in not_in is_true is_false exists not_exists")
	source.BoundSignals = map[string]engine.Type{"amount": "number", "vendor": "string"}
	source.UnboundSignals = map[string]engine.Type{"receipt": "boolean", "score": "number"}
	source.CandidateValues["number"] = []string{"0", "1", "10", "20"}
	source.CandidateValues["string"] = []string{`"a"`, `"b"`, `""`}
	return source
}

func parseOperators(names string) (operators []engine.Operator) {
	for name := range strings.FieldsSeq(names) {
		operators = append(operators, engine.Operator(name))
	}
	return operators
}

// generatePolicy returns a random policy whose operands all come from source.CandidateValues. Some of its signals bind the
// amount.
func generatePolicy(source *policytest.Source) *engine.PolicySpec {
	for {
		document := source.GeneratePolicy()
		text, _ := jsonvalue.Encode(document.Rules)
		if slices.ContainsFunc([]string{`"value":2`, `"value":3`, `"ab"`, `"1"`, `"null"`, `"number"`, `"string"`, `"array"`, `"boolean"`, `"^a"`, `"a$"`}, func(literal string) bool {
			return strings.Contains(strings.ReplaceAll(text.String(), `"value":20`, ""), literal)
		}) {
			continue
		}
		for _, name := range policytest.ApprovalSignals {
			if source.IntN(2) == 0 {
				document.ApprovalSignals[name] = engine.ApprovalSignal{ResourceID: "target", Value: "parameters.amount"}
			}
		}
		return document
	}
}

func compilePolicy(t *testing.T, document *engine.PolicySpec) *engine.Policy {
	policy, err := engine.Compile(document)
	require.NoError(t, err)
	return policy
}

// approvalTable contains, for each request, one bit for each subset of policytest.Signals that approves it.
type approvalTable []uint8

func decodeSignalSet(policy *engine.Policy, signalMask int) (signedSignals engine.SignalSet) {
	for i, name := range policytest.ApprovalSignals {
		if index := policy.FindSignalIndex(name); signalMask>>i&1 == 1 && index >= 0 {
			signedSignals |= engine.NewSignalSet(index)
		}
	}
	return signedSignals
}

func buildApprovalTable(policy *engine.Policy, requests []*wire.Request) approvalTable {
	approvals := make(approvalTable, len(requests))
	for i, request := range requests {
		if policy.DryRun(request, 0).Outcome() == wire.Reject {
			continue
		}
		for signalMask := range 8 {
			if policy.DryRun(request, decodeSignalSet(policy, signalMask)).Outcome() == wire.Approve {
				approvals[i] |= 1 << signalMask
			}
		}
	}
	return approvals
}

// addSupersets adds every superset of an approving set, because an agent can withhold signatures.
func addSupersets(approvals uint8) (supersetMask uint8) {
	for signalMask := range 8 {
		for subset := range 8 {
			if subset&^signalMask == 0 && approvals>>subset&1 == 1 {
				supersetMask |= 1 << signalMask
			}
		}
	}
	return supersetMask
}

// computeExpectedWarnings returns the warning codes that exhaustive evaluation finds, with the rule pointer where one
// applies.
func computeExpectedWarnings(policy *engine.Policy, requests []*wire.Request, approvals approvalTable) map[string]bool {
	rules := policy.Spec.Rules
	expected := map[string]bool{}
	isFirstMatch := make([]bool, len(rules))
	for i, request := range requests {
		amount := request.Parameters.Get("amount")
		for signalMask := range 8 {
			trace := policy.TraceRules(request, decodeSignalSet(policy, signalMask))
			switch lastStep := trace[len(trace)-1]; {
			case lastStep.Result == engine.True:
				isFirstMatch[len(trace)-1] = true
			case lastStep.Result == engine.False || lastStep.Outcome == wire.Approve:
				expected["no_closing_reject"] = true
			}
			bindsAmount := func(name string) bool { return policy.Spec.ApprovalSignals[name].Value != "" }
			if approvals[i]>>signalMask&1 == 1 && amount.IsPresent() && !slices.ContainsFunc(policy.ListSignalNames(decodeSignalSet(policy, signalMask)), bindsAmount) {
				expected["amount_not_named"] = true
			}
		}
		if approvals[i] != 0 && amount.String() == "25" {
			expected["amount_unlimited"] = true
		}
		if approvals[i] != 0 && amount.String() == "-7" {
			expected["amount_negative"] = true
		}
		if addSupersets(approvals[i]) != approvals[i] {
			expected["refusal_dodgeable"] = true
		}
		for _, other := range approvals[i/agentSignalCombinationCount*agentSignalCombinationCount:][:agentSignalCombinationCount] {
			if approvals[i] != 0 && other&^addSupersets(approvals[i]) != 0 {
				expected["agent_chooses_approvers"] = true
			}
		}
	}
	catchAllIndex := slices.IndexFunc(rules, func(rule engine.Rule) bool { return rule.Condition.Always })
	for i := range rules {
		if isFinalCatchAll := i == len(rules)-1 && i == catchAllIndex; !isFirstMatch[i] && !isFinalCatchAll {
			expected[fmt.Sprint("rule_never_decides /rules/", i)] = true
		}
	}
	return expected
}

func TestWarningsAndRangesMatchExhaustiveEvaluation(t *testing.T) {
	t.Parallel()
	requests := enumerateRequests(t)
	counts := map[jsonvalue.Code]int{}
	for seed := range uint64(100) {
		policy := compilePolicy(t, generatePolicy(newExactSource(seed)))
		approvals := buildApprovalTable(policy, requests)
		findings := analysis.InspectPolicy(policy)
		actual := map[string]bool{}
		require.Empty(t, findings.CannotTell, "seed %d", seed)
		for _, warning := range findings.Warnings {
			counts[warning.Code]++
			switch warning.Code {
			case analysis.CodeRuleNeverDecides:
				actual[string(warning.Code)+" "+warning.Pointer] = true
			case analysis.CodeRulesOverlap:
				requireOverlap(t, policy, warning)
			default:
				actual[string(warning.Code)] = true
			}
		}
		require.Equal(t, slices.Sorted(maps.Keys(computeExpectedWarnings(policy, requests, approvals))), slices.Sorted(maps.Keys(actual)), "seed %d", seed)

		ranges := analysis.ExplainPolicy(policy).Ranges
		var approvableAmounts []jsonvalue.Value
		for i, request := range requests {
			if amount := request.Parameters.Get("amount"); approvals[i] != 0 && amount.IsPresent() {
				approvableAmounts = append(approvableAmounts, amount)
			}
		}
		require.True(t, ranges[0].IsExact && ranges[0].Fact == "amount", "seed %d", seed)
		if len(approvableAmounts) == 0 {
			require.Contains(t, []string{"no value can be approved", "only if omitted"}, ranges[0].Text, "seed %d", seed)
			continue
		}
		require.Equal(t, computeExpectedLimit(approvableAmounts[0], -1), ranges[0].LowerLimit, "seed %d", seed)
		require.Equal(t, computeExpectedLimit(approvableAmounts[len(approvableAmounts)-1], +1), ranges[0].UpperLimit, "seed %d", seed)
	}
	for code, count := range counts {
		assert.Greater(t, count, 1, "%s occurs in too few seeds", code)
	}
	assert.Len(t, counts, 8)
}

// computeExpectedLimit returns the limit that the outermost approvable amount represents. Even indexes of amounts
// contain operands.
func computeExpectedLimit(outermostAmount jsonvalue.Value, sign int) *analysis.Limit {
	index := slices.Index(amounts, outermostAmount.String())
	switch {
	case index%2 == 0:
		return &analysis.Limit{Value: outermostAmount, IsInclusive: true}
	case index+sign == 0 || index+sign == len(amounts):
		return nil
	}
	neighbor, _ := jsonvalue.ParseNumber(amounts[index+sign])
	return &analysis.Limit{Value: neighbor.Value()}
}

// requireOverlap checks that the example matches an approve rule and a reject rule, each evaluated in isolation.
func requireOverlap(t *testing.T, policy *engine.Policy, warning analysis.Warning) {
	satisfiedOutcomes := map[wire.Outcome]bool{}
	for _, rule := range policy.Spec.Rules {
		singleRuleSpec := *policy.Spec
		singleRuleSpec.Rules = []engine.Rule{rule}
		singleRulePolicy := compilePolicy(t, &singleRuleSpec)
		signedSignals, _ := singleRulePolicy.ParseSignalNames(slices.DeleteFunc(slices.Clone(warning.Example.Approved), func(name string) bool { return singleRulePolicy.FindSignalIndex(name) < 0 }))
		if strings.Contains(warning.Message, "rule "+rule.ID+" ") && singleRulePolicy.TraceRules(warning.Example.Request, signedSignals)[0].Result == engine.True {
			satisfiedOutcomes[rule.Outcome.Action] = true
		}
	}
	require.Len(t, satisfiedOutcomes, 2, warning.Message)
}

// mutatePolicy returns a copy of oldVersion with one random change to its rules.
func mutatePolicy(source *policytest.Source, oldVersion *engine.PolicySpec, other *engine.PolicySpec) *engine.PolicySpec {
	newVersion := *oldVersion
	newVersion.Rules = slices.Clone(oldVersion.Rules)
	other.Rules[0].ID = "new"
	index := source.IntN(len(newVersion.Rules))
	otherIndex := source.IntN(len(newVersion.Rules))
	switch source.IntN(4) {
	case 0:
		newVersion.Rules[index], newVersion.Rules[otherIndex] = newVersion.Rules[otherIndex], newVersion.Rules[index]
	case 1:
		newVersion.Rules[index] = other.Rules[0]
	case 2:
		newVersion.Rules = slices.Insert(newVersion.Rules, index, other.Rules[0])
	case 3:
		newVersion.Rules = other.Rules
	}
	return &newVersion
}

func computeRelation(oldVersion, newVersion approvalTable) analysis.Relation {
	var isLooser, isStricter bool
	for i := range oldVersion {
		previousApprovals := addSupersets(oldVersion[i])
		currentApprovals := addSupersets(newVersion[i])
		isLooser = isLooser || currentApprovals&^previousApprovals != 0
		isStricter = isStricter || previousApprovals&^currentApprovals != 0
	}
	return map[[2]bool]analysis.Relation{{}: analysis.Same, {true}: analysis.Looser, {false, true}: analysis.Stricter, {true, true}: analysis.Both}[[2]bool{isLooser, isStricter}]
}

// requireValidExamples checks that the signatures of each example approve it under exactly one of the policies.
func requireValidExamples(t *testing.T, oldVersion, newVersion *engine.Policy, comparison *analysis.Comparison, seed uint64) {
	for _, change := range comparison.Changes {
		if change.Effect == analysis.CannotTell {
			continue
		}
		signalMask := 0
		requests := []*wire.Request{change.Example.Request}
		for _, name := range change.Example.Approved {
			signalMask |= 1 << slices.Index(policytest.ApprovalSignals, name)
		}
		previousApprovals := addSupersets(buildApprovalTable(oldVersion, requests)[0])>>signalMask&1 == 1
		currentApprovals := addSupersets(buildApprovalTable(newVersion, requests)[0])>>signalMask&1 == 1
		require.Equal(t, [2]bool{change.Effect == analysis.Stricter, change.Effect == analysis.Looser}, [2]bool{previousApprovals, currentApprovals}, "seed %d: %s", seed, change.Text)
	}
}

// requireAccurateText checks the text of change against every request that has the example's value for each signal in
// the text. It returns 1 if it recognized the form of the text, and otherwise 0.
func requireAccurateText(t *testing.T, change analysis.Change, previousApprovals, currentApprovals approvalTable, requests []*wire.Request, seed uint64) int {
	isWaived := strings.Contains(change.Text, "no longer required")
	signalMask := 0
	if !isWaived && !strings.HasPrefix(change.Text, "can now be approved") {
		return 0
	}
	for _, name := range change.Example.Approved {
		signalMask |= 1 << slices.Index(policytest.ApprovalSignals, name)
	}
	getValue := func(r *wire.Request, signalName string) string {
		return cmp.Or(r.Parameters.Get(signalName), r.Signals.Get(signalName), jsonvalue.Null()).String()
	}
	for i, request := range requests {
		if currentApprovals[i] == 0 || slices.ContainsFunc([]string{"amount", "vendor", "receipt", "score"}, func(signalName string) bool {
			return strings.Contains(change.Text, signalName+" is ") && getValue(request, signalName) != getValue(change.Example.Request, signalName)
		}) {
			continue
		}
		if !isWaived && previousApprovals[i] != 0 || isWaived && previousApprovals[i] != 0 && (currentApprovals[i]>>signalMask&1 == 0 || addSupersets(previousApprovals[i])>>signalMask&1 == 1) {
			require.Fail(t, "change text is false for a request", "seed %d: text %q, request %s", seed, change.Text, request.AppendJSON(nil))
		}
	}
	return 1
}

func TestComparisonsMatchExhaustiveEvaluation(t *testing.T) {
	t.Parallel()
	requests := enumerateRequests(t, `" "`, `"A"`, `"B"`)
	counts := map[analysis.Relation]int{}
	checkedCount := 0
	for seed := range uint64(200) {
		source := newExactSource(seed)
		spec := generatePolicy(source)
		oldVersion := compilePolicy(t, spec)
		newVersion := compilePolicy(t, mutatePolicy(source, spec, generatePolicy(source)))
		comparison := analysis.ComparePolicies(oldVersion, newVersion)
		counts[comparison.Verdict]++
		previousApprovals := buildApprovalTable(oldVersion, requests)
		currentApprovals := buildApprovalTable(newVersion, requests)
		require.Equal(t, computeRelation(previousApprovals, currentApprovals), comparison.Verdict, "seed %d: %v", seed, comparison.Changes)
		requireValidExamples(t, oldVersion, newVersion, comparison, seed)
		for _, change := range comparison.Changes {
			if change.Effect == analysis.Looser {
				checkedCount += requireAccurateText(t, change, previousApprovals, currentApprovals, requests, seed)
			}
		}
	}
	assert.Greater(t, checkedCount, 50)
	assert.Greater(t, min(counts[analysis.Same], counts[analysis.Looser], counts[analysis.Stricter], counts[analysis.Both]), 10)
}

func TestAnalysisOfPatternsLengthsAndArraysIsSound(t *testing.T) {
	t.Parallel()
	undecidedCount := 0
	for seed := range uint64(100) {
		source := policytest.New(seed)
		spec := source.GeneratePolicy()
		oldVersion := compilePolicy(t, spec)
		newVersion := compilePolicy(t, mutatePolicy(source, spec, source.GeneratePolicy()))
		requests := make([]*wire.Request, 300)
		for i := range requests {
			requests[i], _ = source.GenerateRequest()
		}
		comparison := analysis.ComparePolicies(oldVersion, newVersion)
		findings := analysis.InspectPolicy(oldVersion)
		requireValidExamples(t, oldVersion, newVersion, comparison, seed)
		undecidedCount += len(findings.CannotTell)
		if observedRelation := computeRelation(buildApprovalTable(oldVersion, requests), buildApprovalTable(newVersion, requests)); observedRelation != analysis.Same {
			require.Contains(t, []analysis.Relation{observedRelation, analysis.Both, analysis.CannotTell}, comparison.Verdict, "seed %d", seed)
		}
		for _, warning := range findings.Warnings {
			for i := 0; warning.Code == analysis.CodeRuleNeverDecides && i < len(requests); i++ {
				trace := oldVersion.TraceRules(requests[i], decodeSignalSet(oldVersion, i%8))
				require.False(t, trace[len(trace)-1].Result == engine.True && warning.Pointer == fmt.Sprint("/rules/", len(trace)-1), "seed %d", seed)
			}
		}
	}
	assert.Positive(t, undecidedCount)
}
