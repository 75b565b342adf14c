package main

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

const analysisRuleCount = 1000

// policyShapes generate the rules of large policies: two realistic structures, and a random one as the worst case.
var policyShapes = []struct {
	name         string
	generateRule func(r *rand.Rand, i int) (wire.Outcome, []engine.Condition)
}{
	{"a limit for each vendor", func(r *rand.Rand, i int) (wire.Outcome, []engine.Condition) {
		vendor := newCondition("vendor", "eq", fmt.Sprint("vendor-", i/2))
		if i%2 == 0 {
			return wire.Reject, []engine.Condition{vendor, newCondition("amount", "gt", 1+r.IntN(100_000))}
		}
		return wire.Approve, []engine.Condition{vendor, newCondition("amount", "gt", 0)}
	}},
	{"ranges of amounts, by category and region", func(r *rand.Rand, i int) (wire.Outcome, []engine.Condition) {
		rangeCondition := newCondition("amount", "between", []int{100*i + 1, 100*i + 100})
		if i%2 == 0 {
			return wire.Reject, []engine.Condition{rangeCondition, newCondition("region", "neq", generateText(r))}
		}
		return wire.Approve, []engine.Condition{rangeCondition, newCondition("category", "in", []string{generateText(r), generateText(r)})}
	}},
	{"random nested conditions over six signals", func(r *rand.Rand, _ int) (wire.Outcome, []engine.Condition) {
		conditions := []engine.Condition{generateCondition(r), generateCondition(r), generateCondition(r)}
		if r.IntN(2) == 0 {
			conditions = append(conditions, engine.Condition{Any: []engine.Condition{generateCondition(r), {All: []engine.Condition{generateCondition(r), generateCondition(r)}}}})
		}
		return []wire.Outcome{wire.Approve, wire.Reject}[r.IntN(2)], conditions
	}},
}

func newCondition[T any](signalName string, operator engine.Operator, value T) engine.Condition {
	encodedValue, _ := jsonvalue.Encode(value)
	return engine.Condition{Fact: signalName, Operator: operator, Value: encodedValue}
}

func generateText(r *rand.Rand) string { return fmt.Sprint("text-", r.IntN(30)) }

func generateCondition(r *rand.Rand) engine.Condition {
	numberSignal := []string{"amount", "days", "quantity"}[r.IntN(3)]
	textSignal := []string{"vendor", "category", "region"}[r.IntN(3)]
	limit := r.IntN(100_000)
	return []engine.Condition{
		newCondition(numberSignal, "gt", limit), newCondition(numberSignal, "lte", limit), newCondition(numberSignal, "between", []int{limit, limit + r.IntN(10_000)}),
		newCondition(textSignal, "eq", generateText(r)), newCondition(textSignal, "in", []string{generateText(r), generateText(r), generateText(r)}), newCondition(textSignal, "neq", generateText(r)),
	}[r.IntN(6)]
}

// writePolicyVersions writes a policy of policyShapes[shapeIndex], and a second version in which 1% of the rules are
// regenerated.
func (b *benchmark) writePolicyVersions(shapeIndex int, seed uint64) (paths [2]string, err error) {
	policy := engine.PolicySpec{
		PolicyID: "large", PolicyVersion: "1.0.0", SchemaVersion: "1.0.0",
		SignalsSchema:        map[string]engine.Type{"finance": "boolean", "cfo": "boolean", "region": "string"},
		BoundSignals:         map[string]string{},
		UnboundSignalReasons: map[string]string{"region": "No source provides the region."},
		ApprovalSignals:      map[string]engine.ApprovalSignal{},
	}
	for signalName, signalType := range map[string]engine.Type{"amount": "number", "days": "number", "quantity": "number", "vendor": "string", "category": "string"} {
		policy.SignalsSchema[signalName] = signalType
		policy.BoundSignals[signalName] = "parameters." + signalName
	}
	signals := []string{"finance", "cfo"}
	r := rand.New(rand.NewPCG(seed, 0))
	for _, signal := range signals {
		policy.ApprovalSignals[signal] = engine.ApprovalSignal{ResourceID: "target", Value: "parameters.amount"}
	}
	policy.Rules = make([]engine.Rule, analysisRuleCount)
	policy.Rules[analysisRuleCount-1] = engine.Rule{ID: "otherwise", Condition: engine.Condition{Always: true}, Outcome: engine.Outcome{Action: wire.Reject, Reason: "Rejected."}}
	for version, stride := range []int{1, 100} {
		for i := 0; i < analysisRuleCount-1; i += stride {
			outcome, conditions := policyShapes[shapeIndex].generateRule(r, i)
			if outcome == wire.Approve {
				conditions = append(conditions, engine.Condition{Fact: signals[r.IntN(2)], Operator: engine.IsTrue})
			}
			policy.Rules[i] = engine.Rule{ID: fmt.Sprint("rule-", i), Condition: engine.Condition{All: conditions}, Outcome: engine.Outcome{Action: outcome, Reason: "Generated rule."}}
		}
		paths[version] = filepath.Join(b.directory, fmt.Sprintf("large-%d.json", version))
		text, err := json.Marshal(policy)
		if err == nil {
			err = os.WriteFile(paths[version], text, 0o600)
		}
		if err != nil {
			return paths, err
		}
	}
	return paths, nil
}

// benchmarkAnalysis times the policy commands end to end. Each round generates a new policy from a random seed.
func (b *benchmark) benchmarkAnalysis(ctx context.Context) error {
	seed := rand.Uint64N(1_000_000)
	fmt.Printf("\nPolicies of %d rules over numbers and strings, from seed %d\n", analysisRuleCount, seed)
	for shapeIndex := range policyShapes {
		durationsByCommand := map[string][]time.Duration{}
		var undecidedCount int
		var warningCounts []int64
		for round := range uint64(b.roundCount) {
			paths, err := b.writePolicyVersions(shapeIndex, seed+round)
			if err != nil {
				return err
			}
			for _, args := range [][]string{{"validate", paths[0]}, {"explain", paths[0]}, {"diff", paths[0], paths[1]}} {
				startTime := time.Now()
				output, err := exec.CommandContext(ctx, filepath.Join(b.directory, "parmanactl"), append([]string{"policy"}, args...)...).CombinedOutput()
				if err != nil {
					return fmt.Errorf("%s: %w\n%s", args[0], err, output)
				}
				durationsByCommand[args[0]] = append(durationsByCommand[args[0]], time.Since(startTime))
				if args[0] == "validate" {
					undecidedCount += strings.Count(string(output), string(analysis.CodeCannotTell))
					warningCounts = append(warningCounts, int64(strings.Count(string(output), "warning:")))
				}
			}
		}
		printResult("%s: validate %d ms, %d warnings, %d undecided checks; explain %d ms; diff %d ms",
			policyShapes[shapeIndex].name, computeMedian(durationsByCommand["validate"]).Milliseconds(), computeMedian(warningCounts), undecidedCount, computeMedian(durationsByCommand["explain"]).Milliseconds(), computeMedian(durationsByCommand["diff"]).Milliseconds())
	}
	return nil
}
