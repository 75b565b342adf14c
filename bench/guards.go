package main

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func activateDocumentText(ctx context.Context, d *daemon, kind wire.DocumentKind, name, text string) error {
	document, err := jsonvalue.Parse([]byte(text))
	if err != nil {
		return err
	}
	return activateDocument(ctx, d, kind, name, document)
}

// guardConditions make each guard in scope evaluate all of its conditions, because only the last is false.
var guardConditions = []string{
	`{"fact": "parameters.currency", "operator": "eq", "value": "INR"}, {"fact": "parameters.amount", "operator": "gt", "value": 1e6}`,
	`{"fact": "agent", "operator": "starts_with", "value": "bench"}, {"fact": "parameters.employeeId", "operator": "in", "value": ["X-1", "X-2"]}`,
	`{"fact": "parameters.amount", "operator": "gt", "value": 0}, {"fact": "parameters.claimId", "operator": "matches", "value": "^TEST-[0-9]+$"}`,
	`{"fact": "time", "operator": "outside", "value": {"zone": "Asia/Kolkata"}}`,
}

func (b *benchmark) benchmarkGuards(ctx context.Context) error {
	const (
		policyCount  = 10_000
		guardCount   = 1000
		inScopeCount = 20
	)
	fmt.Printf("\n%d policies and %d guards, %d of them in scope\n", policyCount, guardCount, inScopeCount)
	return b.compareVariants(ctx, 20_000, variant{title: "with the policies and guards", configure: func(ctx context.Context, d *daemon) error {
		var nextIndex atomic.Int64
		return runConcurrently(16, func() (err error) {
			for i := nextIndex.Add(1); err == nil && i < policyCount+guardCount; i = nextIndex.Add(1) {
				name := fmt.Sprint("other-", i)
				if i < policyCount {
					err = activateDocumentText(ctx, d, wire.KindPolicy, name, strings.NewReplacer("expense-reimbursement", name, action, name).Replace(string(readExpensePolicy())))
					continue
				}
				scope := fmt.Sprint("other-", i%policyCount, "*")
				if i%policyCount < inScopeCount {
					scope = "expense:*"
				}
				err = activateDocumentText(ctx, d, wire.KindGuard, name, fmt.Sprintf(`{"code": %q, "reason": "Rejected.", "effect": %q, "scope": {"actions": [%q]}, "conditions": [%s]}`,
					name, []string{"deny", "deny", "escalate"}[i%3], scope, guardConditions[i%4]))
			}
			return err
		})
	}})
}
