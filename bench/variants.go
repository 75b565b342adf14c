package main

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// variant is a deployment configuration whose throughput is compared with the baseline's.
type variant struct {
	title     string
	configure func(context.Context, *daemon) error
}

// sampleDuration is short, so that variations in the machine's speed affect all daemons equally.
const sampleDuration = 2 * time.Second

// compareVariants prefills a baseline daemon and one daemon per variant with decisionCount decisions, and measures them in rotation.
func (b *benchmark) compareVariants(ctx context.Context, decisionCount int, variants ...variant) error {
	variants = append([]variant{{configure: func(context.Context, *daemon) error { return nil }}}, variants...)
	daemons := make([]*daemon, len(variants))
	rates := make([][]float64, len(variants))
	for i, v := range variants {
		d, err := b.startDaemon(ctx)
		if err != nil {
			return err
		}
		defer d.destroy()
		if err := v.configure(ctx, d); err != nil {
			return err
		}
		if err := b.fillLedger(ctx, d, decisionCount); err != nil {
			return err
		}
		daemons[i] = d
	}
	bodyCount := 20_000 * runtime.NumCPU()
	for round := range 2*b.roundCount - 1 {
		for offset := range daemons {
			i := (round + offset) % len(daemons)
			target, err := daemons[i].newLoadTarget(ctx, defaultMemoBytes)
			if err != nil {
				return err
			}
			m, err := b.runLoadWithRetry(ctx, target, 64, sampleDuration, bodyCount)
			if err != nil {
				return err
			}
			rates[i] = append(rates[i], m.computeRate())
			bodyCount = 2 * m.ApprovedCount
		}
	}
	fmt.Printf("  baseline: %.0f decisions per second\n", computeMedian(rates[0]))
	for i := 1; i < len(variants); i++ {
		for round := range rates[i] {
			rates[i][round] /= rates[0][round]
		}
		printResult("%s: %.2f of the baseline; rounds: %.2f", variants[i].title, computeMedian(rates[i]), rates[i])
	}
	return nil
}

// fillLedger sends claims to the daemon d until it has approved at least decisionCount of them.
func (b *benchmark) fillLedger(ctx context.Context, d *daemon, decisionCount int) error {
	estimatedRate := 5000 * float64(runtime.NumCPU())
	for approvedCount := 0; approvedCount < decisionCount; {
		target, err := d.newLoadTarget(ctx, defaultMemoBytes)
		if err != nil {
			return err
		}
		bodyCount := min(100_000, decisionCount-approvedCount+2000)
		m, err := b.sendBodies(ctx, target, 64, time.Duration(float64(bodyCount)/estimatedRate+1)*time.Second, bodyCount)
		if err != nil {
			return err
		}
		approvedCount += m.ApprovedCount
	}
	return nil
}

func (b *benchmark) benchmarkBudgets(ctx context.Context) error {
	fmt.Printf("\nA budget over 24 hours, with %d charges already in its window\n", b.entryCount/2)
	configureBudget := func(perField string) func(context.Context, *daemon) error {
		return func(ctx context.Context, d *daemon) error {
			policy, err := jsonvalue.Parse([]byte(strings.NewReplacer(`"policyVersion": "1.0.0"`, `"policyVersion": "1.1.0"`, `"rules"`,
				`"budgets": [{"id": "daily", "sum": "parameters.amount", `+perField+`"window": "24h", "max": 1e12, "reason": "The daily budget is exhausted."}], "rules"`).Replace(string(readExpensePolicy()))))
			if err != nil {
				return err
			}
			return activateDocument(ctx, d, wire.KindPolicy, policy.Get("policyId").Text(), policy)
		}
	}
	return b.compareVariants(ctx, b.entryCount/2,
		variant{title: "one bucket", configure: configureBudget("")},
		variant{title: "100,000 buckets", configure: configureBudget(`"per": "parameters.employeeId", `)})
}
