package main

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cedar-policy/cedar-go"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// cedarRules is the expense policy in Cedar. Cedar's default deny replaces the last rule.
const cedarRules = `
forbid (principal, action, resource) when { context.currency != "INR" };
forbid (principal, action, resource) when { context.amount > 25000 };
forbid (principal, action, resource) when { !context.receiptAttached };
permit (principal, action, resource) when { context.financeApproved && context.amount > 0 };
`

func (b *benchmark) benchmarkEngine(context.Context) error {
	fmt.Println("\nOne parsed request in process, approved by the second-to-last rule, over 256 different claims")
	for _, extraRuleCount := range []int{0, 995} {
		policy, policies, err := buildPolicies(extraRuleCount)
		if err != nil {
			return err
		}
		parmanaRequests, cedarRequests, err := generateRequests()
		if err != nil {
			return err
		}
		failureCount := 0
		entities := cedar.EntityMap{}
		parmanaResult, cedarResult := benchmarkAlternately(func(i int) {
			if policy.Evaluate(parmanaRequests[i%256], engine.NewSignalSet(0)).Outcome() != wire.Approve {
				failureCount++
			}
		}, func(i int) {
			if decision, _ := cedar.Authorize(policies, entities, cedarRequests[i%256]); decision != cedar.Allow {
				failureCount++
			}
		})
		if failureCount > 0 {
			return fmt.Errorf("%d evaluations did not approve", failureCount)
		}
		speedup := computeNanosecondsPerOp(cedarResult) / computeNanosecondsPerOp(parmanaResult)
		printResult("%4d rules: %.1fx cedar-go: %.0f ns and %d allocations, against %.0f ns and %d",
			5+extraRuleCount, speedup, computeNanosecondsPerOp(parmanaResult), parmanaResult.AllocsPerOp(), computeNanosecondsPerOp(cedarResult), cedarResult.AllocsPerOp())
	}
	return nil
}

// benchmarkAlternately benchmarks runParmana and runCedar alternately three times, and returns the round with the median ratio.
func benchmarkAlternately(runParmana, runCedar func(i int)) (testing.BenchmarkResult, testing.BenchmarkResult) {
	var rounds [3][2]testing.BenchmarkResult
	for round := range rounds {
		for engineIndex, call := range []func(int){runParmana, runCedar} {
			rounds[round][engineIndex] = testing.Benchmark(func(t *testing.B) {
				for i := 0; t.Loop(); i++ {
					call(i)
				}
			})
		}
	}
	slices.SortFunc(rounds[:], func(a, b [2]testing.BenchmarkResult) int {
		return cmp.Compare(computeNanosecondsPerOp(a[1])/computeNanosecondsPerOp(a[0]), computeNanosecondsPerOp(b[1])/computeNanosecondsPerOp(b[0]))
	})
	return rounds[1][0], rounds[1][1]
}

func computeNanosecondsPerOp(result testing.BenchmarkResult) float64 {
	return float64(result.T) / float64(result.N)
}

// buildPolicies returns the expense policy for both engines, preceded by extraRuleCount reject rules that no claim matches.
func buildPolicies(extraRuleCount int) (*engine.Policy, *cedar.PolicySet, error) {
	var parmanaRules, cedarExtraRules strings.Builder
	for i := range extraRuleCount {
		fmt.Fprintf(&parmanaRules, `{"id": "r%d", "outcome": {"action": "reject", "reason": "Rejected."}, "condition": {"all": [
			{"fact": "claimAmount", "operator": "gt", "value": %d}, {"fact": "currency", "operator": "eq", "value": "C%d"}]}},`, i, 25*i, i)
		fmt.Fprintf(&cedarExtraRules, `forbid (principal, action, resource) when { context.amount > %d && context.currency == "C%d" };`, 25*i, i)
	}
	document, report := validator.LoadDocument(wire.KindPolicy, "", []byte(strings.Replace(string(readExpensePolicy()), `"rules": [`, `"rules": [`+parmanaRules.String(), 1)))
	if document == nil {
		return nil, nil, &report.Errors[0]
	}
	policies, err := cedar.NewPolicySetFromBytes("expense.cedar", []byte(cedarExtraRules.String()+cedarRules))
	return document.Policy, policies, err
}

func generateRequests() (parmanaRequests [256]*wire.Request, cedarRequests [256]cedar.Request, err error) {
	for i := range parmanaRequests {
		text, err := json.Marshal(newClaim(defaultMemoBytes))
		if err != nil {
			return parmanaRequests, cedarRequests, err
		}
		if parmanaRequests[i], err = wire.ParseRequest(text); err != nil {
			return parmanaRequests, cedarRequests, err
		}
		attributes := cedar.RecordMap{"receiptAttached": cedar.True, "financeApproved": cedar.True}
		for _, parameter := range parmanaRequests[i].Parameters.Members() {
			attributes[cedar.String(parameter.Name)] = cedar.String(parameter.Value.Text())
			if amount, isInteger := parameter.Value.Number().Int(); isInteger && parameter.Value.Kind() == jsonvalue.KindNumber {
				attributes[cedar.String(parameter.Name)] = cedar.Long(amount)
			}
		}
		cedarRequests[i] = cedar.Request{
			Principal: cedar.NewEntityUID("Agent", agentName), Action: cedar.NewEntityUID("Action", action),
			Resource: cedar.NewEntityUID("Claim", cedar.String(parmanaRequests[i].Target)), Context: cedar.NewRecord(attributes),
		}
	}
	return parmanaRequests, cedarRequests, nil
}
