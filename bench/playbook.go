package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/parmana/parmana/engine/playbook"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// generatePlaybook returns a playbook of ruleCount rules over 200 signals. Each kind of relationship appears in
// 20% of the rules, and 10% have a condition that a model evaluates.
func generatePlaybook(ruleCount int) string {
	random := rand.New(rand.NewPCG(uint64(time.Now().UnixNano()), 0))
	ruleTexts := make([]string, ruleCount)
	for i := range ruleTexts {
		condition := fmt.Sprintf(`{"all": [{"fact": "facts.f%d", "operator": "gt", "value": %d}, {"fact": "facts.tier", "operator": "in", "value": ["t%d", "t%d"]}]}`,
			random.IntN(200), random.IntN(100), random.IntN(10), random.IntN(10))
		if i%10 == 0 {
			condition = fmt.Sprintf(`"the customer asks about topic %d"`, i)
		}
		ruleTexts[i] = fmt.Sprintf(`{"id": "rule-%d", "condition": %s, "content": "Deal with this as section %d of the handbook says.", "labels": ["l%d"], "tools": ["tool%d"], "effort": %q`,
			i, condition, i, i%30, i%50, wire.Efforts[random.IntN(4)])
		for _, relationship := range []string{"entails", "requires", "overrides"} {
			if i > 0 && random.IntN(5) == 0 {
				ruleTexts[i] += fmt.Sprintf(`, %q: ["rule-%d"]`, relationship, random.IntN(i))
			}
		}
		ruleTexts[i] += "}"
	}
	return `{"name": "large", "version": "1.0.0", "fallback": "Later.", "rules": [` + strings.Join(ruleTexts, ",") + `]}`
}

func (b *benchmark) benchmarkPlaybooks(ctx context.Context) error {
	fmt.Println("\nOne turn of a playbook of 1,000 rules, regenerated each round, with fixed model verdicts")
	signals := []jsonvalue.Member{jsonvalue.NewMember("tier", jsonvalue.String("t3"))}
	for i := range 200 {
		value, _ := jsonvalue.Parse(fmt.Append(nil, i*37%100))
		signals = append(signals, jsonvalue.NewMember(fmt.Sprint("f", i), value))
	}
	request := &wire.TurnRequest{PlaybookID: "large", SessionID: "s", Signals: jsonvalue.Object(signals...), Messages: []wire.Message{{Role: "user", Content: "Where is my parcel?"}}}
	getVerdicts := func([]playbook.Question) ([]string, error) { return []string{"rule-10", "rule-500", "rule-990"}, nil }
	var durationsMicros []float64
	var matchCounts []int
	for range b.roundCount {
		document, report := validator.LoadDocument(wire.KindPlaybook, "large.json", []byte(generatePlaybook(1000)))
		if document == nil {
			return &report.Errors[0]
		}
		loadedPlaybook := document.Playbook
		previousState := new(playbook.ConversationState)
		previousState = loadedPlaybook.AdvanceState(previousState, loadedPlaybook.EvaluateConditions(request, previousState, getVerdicts))
		previousState.Verdicts.MessageCount = 0 // Each iteration is then a new turn of an existing session.
		var guidance *wire.Guidance
		result := testing.Benchmark(func(b *testing.B) {
			for b.Loop() {
				guidance = loadedPlaybook.BuildGuidance(loadedPlaybook.AdvanceState(previousState, loadedPlaybook.EvaluateConditions(request, previousState, getVerdicts)), request.Messages)
			}
		})
		durationsMicros = append(durationsMicros, float64(result.NsPerOp())/1000)
		matchCounts = append(matchCounts, len(guidance.MatchedRules))
	}
	printResult("%.0f µs from request to prompt; rounds: %.0f, in which %d rules matched", computeMedian(durationsMicros), durationsMicros, matchCounts)
	return b.benchmarkHTTPTurns(ctx, request)
}

func (b *benchmark) benchmarkHTTPTurns(ctx context.Context, request *wire.TurnRequest) error {
	p, err := b.startDaemon(ctx)
	if err != nil {
		return err
	}
	defer p.destroy()
	modelFreePlaybook := regexp.MustCompile(`"the customer [^"]*"`).ReplaceAllString(generatePlaybook(1000), `{"fact": "facts.absent", "operator": "exists"}`)
	if err := activateDocumentText(ctx, p, wire.KindPlaybook, "large", modelFreePlaybook); err != nil {
		return err
	}
	for _, concurrency := range []int{1, 64} {
		rate, medianLatency, err := b.measureThroughput(concurrency, func() error {
			turn := *request
			turn.SessionID = wire.NewID().String()
			_, err := p.agent.SubmitTurn(ctx, &turn)
			return err
		})
		if err != nil {
			return err
		}
		fmt.Printf("  through the Go client, concurrency %2d: %5.0f durable turns per second, median %.1f ms\n", concurrency, rate, medianLatency.Seconds()*1000)
	}
	return nil
}
