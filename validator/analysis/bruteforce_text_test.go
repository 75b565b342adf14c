package analysis_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/testutil/policytest"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

// textDomain is the operators and operands that random documents use on one string signal, and the values that
// requests assign to it: the operands, their near misses, and unparsable text.
type textDomain struct {
	name, operators  string
	operands, values []string
	// maxUndecidedPercent bounds the share of comparisons whose verdict is "cannot tell".
	maxUndecidedPercent int
}

var textDomains = []textDomain{
	{
		name: "names", operators: "eq neq in not_in", maxUndecidedPercent: 10,
		operands: []string{"Shady GmbH", "shady gmbh", "Acme", "n", "v"},
		values:   []string{"Shady GmbH ", "SHADY GMBH", "Sh\u0430dy GmbH", "Sha\u200bdy GmbH", "acme", " Acme", "N", "V ", "\u03bd", "Zenith", ""},
	},
	{
		name: "paths", operators: "path_within", maxUndecidedPercent: 10,
		operands: []string{"/", "/a", "/a/", "/a/b", "/a/b/c", "/A/b", "/ab", "/d"},
		values:   []string{"/a/x", "/a//b/x", "/a/./b", "/a/B", "/a/B/c", "/A", "/A/B/C", "/a/b/C/x", "/a/b.", "/\u0430/b", "/D", "/AB", "/z", "a/b", "/a/../d", "/a/%2e%2e/d", ""},
	},
	{
		name: "URLs", operators: "url_within", maxUndecidedPercent: 10,
		operands: []string{"https://a.test", "https://A.test:443/", "https://a.test/b", "https://a.test/b/c", "https://a.test:8443", "http://a.test/b", "https://d.test"},
		values: []string{
			"https://a.test/x?q", "https://a.test/B", "https://a.test/b/C", "https://a.test./b", "https://a.test./b/c", "https://a.test/%62/c", "https://a.test.d.test/",
			"http://a.test/B", "https://d.test./", "https://z.test", "https://u@a.test/b", "https://a.test/b/../x", "a.test/b", "",
		},
	},
	{
		name: "commands", operators: "command_in", maxUndecidedPercent: 10,
		operands: []string{"git", "git status", "git 'status'", "git push", "ls", "rm -rf"},
		values: []string{
			"git log", "git status -s", "git STATUS", "GIT push", "/usr/bin/git push", "LS", "rm -RF x", "rm x", "git status && ls", "git status; git push", "git log | ls",
			"ls; rm -rf x", "ls; /bin/rm -rf x", "git status; git PUSH", "ls; git status; git push", "ls; cat", "cat", "ls > x", "git $x", "",
		},
	},
	{
		name: "mixed", operators: "path_within command_in eq neq in not_in starts_with ends_with matches length_gt", maxUndecidedPercent: 30,
		operands: []string{"/a", "/a/b", "/A", "b", "/d"},
		values:   []string{"/a/x", "/a/B", "/a//b", "/a/b ", "/a/b/x", "./b", "B", "a/b", "/D", "/d/../a", "/z", "/a; /d", "$x", ""},
	},
}

func (d *textDomain) listValues() []jsonvalue.Value {
	values := []jsonvalue.Value{jsonvalue.Null()}
	for _, text := range slices.Concat(d.operands, d.values) {
		values = append(values, jsonvalue.String(text))
	}
	return values
}

func (d *textDomain) generateTest(random *rand.Rand, signalName string) engine.Condition {
	operators := parseOperators(d.operators)
	for {
		generateOperand := func() jsonvalue.Value { return jsonvalue.String(d.operands[random.IntN(len(d.operands))]) }
		operands := []jsonvalue.Value{generateOperand(), jsonvalue.Array(generateOperand()), jsonvalue.Array(generateOperand(), generateOperand()), jsonvalue.NewInteger(2).Value()}
		test := engine.Condition{Fact: signalName, Operator: operators[random.IntN(len(operators))], Value: operands[random.IntN(len(operands))]}
		if test.Operator.CheckValue("string", test.Value) == nil {
			return test
		}
	}
}

func (d *textDomain) generatePolicy(source *policytest.Source) *engine.PolicySpec {
	document := source.GeneratePolicy()
	generateTest := func() engine.Condition {
		if source.IntN(4) == 0 {
			return engine.Condition{Fact: "urgent", Operator: engine.IsTrue}
		}
		return d.generateTest(source.Rand, "vendor")
	}
	document.Rules = nil
	for index := range 2 + source.IntN(3) {
		conditions := []engine.Condition{generateTest(), generateTest(), {All: []engine.Condition{generateTest(), generateTest()}}, {Any: []engine.Condition{generateTest(), generateTest()}}}
		rule := engine.Rule{ID: fmt.Sprint("r", index), Condition: conditions[source.IntN(len(conditions))], Outcome: engine.Outcome{Action: wire.Reject}}
		if source.IntN(5) < 2+index {
			signature := engine.Condition{Fact: policytest.ApprovalSignals[source.IntN(2)], Operator: engine.IsTrue}
			parts := []engine.Condition{signature, rule.Condition}
			rule.Outcome.Action = wire.Approve
			rule.Condition = engine.Condition{All: parts[:1+min(1, source.IntN(4))]}
		}
		document.Rules = append(document.Rules, rule)
	}
	return document
}

// requireSoundVerdict checks that comparison.Verdict includes every direction of change in observedRelation.
func requireSoundVerdict(t *testing.T, observedRelation analysis.Relation, comparison *analysis.Comparison, seed uint64) {
	if observedRelation != analysis.Same {
		require.Contains(t, []analysis.Relation{observedRelation, analysis.Both, analysis.CannotTell}, comparison.Verdict, "seed %d: %v", seed, comparison.Changes)
	}
}

// requireSoundWarnings checks that no request contradicts a warning about policy, and that the engine denies
// an example as ambiguous_value only if the warning's message contains that code.
func requireSoundWarnings(t *testing.T, policy *engine.Policy, requests []*wire.Request, seed uint64) {
	findings := analysis.InspectPolicy(policy)
	for _, warning := range findings.Warnings {
		if policy.DryRun(warning.Example.Request, 0).Code == wire.CodeAmbiguousValue {
			require.Equal(t, analysis.CodeRuleNeverDecides, warning.Code, "seed %d: %s", seed, warning.Message)
			require.Contains(t, warning.Message, "ambiguous_value", "seed %d", seed)
		}
	}
	hasWarning := func(code jsonvalue.Code, pointer string) bool {
		return slices.ContainsFunc(findings.Warnings, func(w analysis.Warning) bool { return w.Code == code && (pointer == "" || w.Pointer == pointer) })
	}
	for _, request := range requests {
		for signalMask := range 4 {
			result := policy.DryRun(request, decodeSignalSet(policy, signalMask))
			if result.Code == wire.CodeApproved || result.Code == wire.CodeRuleRejected {
				index := slices.IndexFunc(policy.Spec.Rules, func(rule engine.Rule) bool { return rule.ID == result.Rule })
				require.False(t, hasWarning(analysis.CodeRuleNeverDecides, fmt.Sprint("/rules/", index)), "seed %d: %s", seed, request.AppendJSON(nil))
			}
			if result.Code == wire.CodeNoRuleMatched && len(findings.CannotTell) == 0 {
				require.True(t, hasWarning(analysis.CodeNoClosingReject, ""), "seed %d: %s", seed, request.AppendJSON(nil))
			}
		}
	}
}

func TestStringAnalysisMatchesEngine(t *testing.T) {
	t.Parallel()
	const seedCount = 100
	for _, domain := range textDomains {
		t.Run(domain.name, func(t *testing.T) {
			t.Parallel()
			var requests []*wire.Request
			for _, value := range domain.listValues() {
				for _, urgentLiteral := range receipts {
					requests = append(requests, parseRequest(t, `{"action": "random", "target": "t", "parameters": {"vendor": %s, "urgent": %s}}`, value, urgentLiteral))
				}
			}
			verdictCounts := map[analysis.Relation]int{}
			ambiguousCount := 0
			for seed := range uint64(seedCount) {
				source := policytest.New(seed)
				source.BoundSignals = map[string]engine.Type{"vendor": "string", "urgent": "boolean"}
				source.UnboundSignals = nil
				spec := domain.generatePolicy(source)
				oldPolicy := compilePolicy(t, spec)
				newPolicy := compilePolicy(t, mutatePolicy(source, spec, domain.generatePolicy(source)))
				comparison := analysis.ComparePolicies(oldPolicy, newPolicy)
				verdictCounts[comparison.Verdict]++
				requireSoundVerdict(t, computeRelation(buildApprovalTable(oldPolicy, requests), buildApprovalTable(newPolicy, requests)), comparison, seed)
				requireValidExamples(t, oldPolicy, newPolicy, comparison, seed)
				requireSoundWarnings(t, oldPolicy, requests, seed)
				if slices.ContainsFunc(requests, func(r *wire.Request) bool { return oldPolicy.DryRun(r, 0).Code == wire.CodeAmbiguousValue }) {
					ambiguousCount++
				}
			}
			t.Log(verdictCounts)
			assert.Greater(t, ambiguousCount, seedCount/5)
			assert.Positive(t, min(verdictCounts[analysis.Same], verdictCounts[analysis.Looser], verdictCounts[analysis.Stricter], verdictCounts[analysis.Both]))
			assert.LessOrEqual(t, verdictCounts[analysis.CannotTell], seedCount*domain.maxUndecidedPercent/100)
		})
	}
}

func TestGuardComparisonsMatchEngine(t *testing.T) {
	t.Parallel()
	const seedCount = 100
	for _, domain := range textDomains {
		t.Run(domain.name, func(t *testing.T) {
			t.Parallel()
			values := append(domain.listValues(), jsonvalue.Bool(true), jsonvalue.Array(jsonvalue.String("a"), jsonvalue.String("b"), jsonvalue.String("c")))
			verdictCounts := map[analysis.Relation]int{}
			for seed := range uint64(seedCount) {
				random := rand.New(rand.NewPCG(seed, 0))
				effect := []wire.GuardEffect{wire.GuardAllow, wire.GuardDeny, wire.GuardEscalate}[random.IntN(3)]
				sharedConditions := []engine.Condition{domain.generateTest(random, "parameters.text")}[:random.IntN(3)/2]
				var guards [2]*engine.Guard
				for index := range guards {
					var err error
					guards[index], err = engine.CompileGuard(engine.GuardSpec{Effect: effect, Conditions: append(slices.Clone(sharedConditions), domain.generateTest(random, "parameters.text"))})
					require.NoError(t, err)
				}
				// getPermissiveness returns 1 if guard is an allow guard that matches request, or another guard that does not.
				getPermissiveness := func(guard *engine.Guard, request *wire.Request) uint8 {
					if matchingGuards, _ := engine.MatchGuards([]*engine.Guard{guard}, "bot", request); (len(matchingGuards) > 0) == (effect == wire.GuardAllow) {
						return 1
					}
					return 0
				}
				var previousApprovals, currentApprovals approvalTable
				for _, value := range values {
					call := parseRequest(t, `{"action": "a", "parameters": {"text": %s}}`, value)
					previousApprovals = append(previousApprovals, getPermissiveness(guards[0], call))
					currentApprovals = append(currentApprovals, getPermissiveness(guards[1], call))
				}
				comparison := analysis.CompareGuards(guards[0], guards[1])
				verdictCounts[comparison.Verdict]++
				requireSoundVerdict(t, computeRelation(previousApprovals, currentApprovals), comparison, seed)
				for _, change := range comparison.Changes {
					if change.Example != nil {
						permissivenessDelta := int(getPermissiveness(guards[1], change.Example.Request)) - int(getPermissiveness(guards[0], change.Example.Request))
						require.Equal(t, map[analysis.Relation]int{analysis.Looser: 1, analysis.Stricter: -1}[change.Effect], permissivenessDelta, "seed %d: %s", seed, change.Text)
					}
				}
			}
			t.Log(verdictCounts)
			assert.Positive(t, min(verdictCounts[analysis.Same], verdictCounts[analysis.Looser], verdictCounts[analysis.Stricter], verdictCounts[analysis.Both]))
			assert.LessOrEqual(t, verdictCounts[analysis.CannotTell], seedCount*domain.maxUndecidedPercent/100)
		})
	}
}
