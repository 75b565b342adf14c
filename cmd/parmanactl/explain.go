package main

import (
	"strconv"
	"strings"

	"github.com/parmana/parmana/wire"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/validator/analysis"
)

func (a *app) newExplainCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "explain PATH",
		Short:   "Describe a policy's rules, signal provenance and limits",
		Example: "  parmanactl policy explain policies/expense-reimbursement/1.0.0\n  parmanactl policy show expense-reimbursement | parmanactl policy explain -",
		Args:    cli.RequireArgs(1, 1),
		RunE: func(_ *cobra.Command, args []string) error {
			document, err := a.loadValidDocument(wire.KindPolicy, args[0])
			if err != nil {
				return err
			}
			explanation := analysis.ExplainPolicy(document.Policy)
			return printResult(a, explanation, func() { a.showExplanation(explanation) })
		},
	}
}

func (a *app) showExplanation(e *analysis.Explanation) {
	a.textOutput.Linef("%s %s governs %s.", e.Policy.ID, e.Policy.Version, strings.Join(e.Actions, ", "))
	if e.Description != "" {
		a.textOutput.Linef("Author's description: %s", e.Description)
	}
	a.textOutput.Linef("\nThe first matching rule decides. A reject rule also matches if a signal that it reads is missing.")
	numberWidth := len(strconv.Itoa(len(e.Rules)))
	for i, rule := range e.Rules {
		ruleNumber := strconv.Itoa(i + 1)
		a.textOutput.Linef("  %s. %s: %s", strings.Repeat(" ", numberWidth-len(ruleNumber))+ruleNumber, terminal.QuoteIfNeeded(rule.Rule), rule.Text)
	}
	if len(e.Budgets) > 0 {
		a.textOutput.Linef("\nA permit must also be within each budget:")
	}
	for _, budget := range e.Budgets {
		a.textOutput.Linef("  %s: %s", budget.Rule, budget.Text)
	}
	a.textOutput.Linef("\nProvenance of each signal:")
	for _, signal := range e.Facts {
		a.textOutput.Linef("  %s: %s", terminal.QuoteIfNeeded(signal.Fact), signal.Text)
	}
	if len(e.Ranges) > 0 {
		a.textOutput.Linef("\nApprovable ranges:")
	}
	for _, r := range e.Ranges {
		if r.Without == "" {
			a.textOutput.Linef("  %s: %s", r.Fact, r.Text)
		} else {
			a.textOutput.Linef("  %s, without %s: %s", r.Fact, terminal.QuoteIfNeeded(r.Without), r.Text)
		}
	}
}

func (a *app) showExample(indent string, example *analysis.Example) {
	if example == nil {
		return
	}
	signedSuffix := ""
	if len(example.Approved) > 0 {
		signedSuffix = ", with " + strings.Join(example.Approved, " and ") + " signed"
	}
	a.textOutput.Linef("%sfor example%s: %s", indent, signedSuffix, string(example.Request.AppendJSON(nil)))
}

func (a *app) newDiffCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "diff OLD NEW",
		Short:   "Report where a new policy version is looser or stricter, with examples",
		Example: "  parmanactl policy diff policies/travel-claims/1.0.0 policies/travel-claims/1.1.0\n  parmanactl policy show travel-claims | parmanactl policy diff - policies/travel-claims/1.1.0",
		Args:    cli.RequireArgs(2, 2),
		RunE: func(_ *cobra.Command, args []string) error {
			oldDocument, err := a.loadValidDocument(wire.KindPolicy, args[0])
			if err != nil {
				return err
			}
			newDocument, err := a.loadValidDocument(wire.KindPolicy, args[1])
			if err != nil {
				return err
			}
			comparison := analysis.ComparePolicies(oldDocument.Policy, newDocument.Policy)
			return printResult(a, comparison, func() { a.showComparison(comparison) })
		},
	}
}

func (a *app) showComparison(c *analysis.Comparison) {
	a.textOutput.Linef("Verdict: %s. %s", c.Verdict, c.Summary())
	for _, note := range c.Notes {
		a.textOutput.Linef("  note: %s", note)
	}
	for _, change := range c.Changes {
		a.textOutput.Linef("  %s: %s", change.Effect, change.Text)
		a.showExample("      ", change.Example)
	}
}
