package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

type dryRun struct {
	validator.Result
	Reason string         `json:"reason,omitzero"`
	Policy wire.PolicyRef `json:"policy"`
	// Trace is the evaluation of each rule. For a pending request, it assumes that the required signatures are present.
	Trace []engine.RuleTrace `json:"trace"`
}

func (a *app) newEvalCommand() *cobra.Command {
	var approvedSignalNames []string
	c := &cobra.Command{
		Use:   "eval POLICY REQUEST",
		Short: "Evaluate a request against a policy, and print the rule trace",
		Long: `Evaluate a request against a policy, and print the rule trace. Nothing is sent or recorded.
REQUEST may be - for standard input.

The exit status is 0 for approve, 1 for reject and 3 for pending.`,
		Example: "  parmanactl policy eval policies/expense-reimbursement/1.0.0 claim.json --approved financeApproved",
		Args:    cli.RequireArgs(2, 2),
		RunE: func(_ *cobra.Command, args []string) error {
			document, err := a.loadValidDocument(wire.KindPolicy, args[0])
			if err != nil {
				return err
			}
			policy := document.Policy
			signedSignalMask, err := policy.ParseSignalNames(approvedSignalNames)
			if err != nil {
				return err
			}
			request, err := readRequest(args[1])
			if err != nil {
				return err
			}
			if len(request.Approvals) > 0 {
				a.stderr.Linef("The approvals in %s are ignored, because only a daemon can authorize signers. Use --approved.", args[1])
			}
			for i := range policy.Signals {
				if _, denial := policy.Signals[i].GetRequirement(request); signedSignalMask.Has(i) && denial != nil {
					a.stderr.Linef("--approved is ignored, because the request cannot be signed: %s", denial.Reason)
				}
			}
			evaluation := policy.DryRun(request, signedSignalMask)
			run := dryRun{
				Result: validator.NewResult(policy, evaluation),
				Reason: evaluation.Reason,
				Policy: policy.Ref,
				Trace:  policy.TraceRules(request, signedSignalMask|evaluation.MissingSignals),
			}
			if err := printResult(a, run, func() { a.showDryRun(policy, run) }); err != nil {
				return err
			}
			return convertOutcomeToExit(run.Outcome)
		},
	}
	c.Flags().StringSliceVar(&approvedSignalNames, "approved", nil, "assume that a person has signed for this approval `signal`")
	return c
}

func (a *app) showDryRun(policy *engine.Policy, run dryRun) {
	for i, ruleTrace := range run.Trace {
		status := map[engine.Truth]string{engine.False: "does not match", engine.Unknown: "has a missing signal", engine.True: "matches"}[ruleTrace.Result]
		isLast := i == len(run.Trace)-1
		switch {
		case isLast && run.Outcome == wire.Pending:
			status = "matches once signed"
		case isLast && run.Code == wire.CodeAmbiguousValue && run.Rule == ruleTrace.Rule:
			status = "has an ambiguous value"
		}
		a.textOutput.Linef("%s. %s (%s): %s", i+1, terminal.QuoteIfNeeded(ruleTrace.Rule), ruleTrace.Outcome, status)
		a.showConditionTrace(policy, run.RequiredApprovals, "     ", ruleTrace.ConditionTrace)
	}
	if remainingCount := len(policy.Spec.Rules) - len(run.Trace); remainingCount > 0 {
		a.textOutput.Linef("%s not reached.", terminal.FormatCount(remainingCount, "rule is", "rules are"))
	}
	if run.Reason == "" {
		a.textOutput.Linef("\n%s", run.Result)
	} else {
		a.textOutput.Linef("\n%s: %s", run.Result, run.Reason)
	}
}

func (a *app) showConditionTrace(policy *engine.Policy, requiredSignals []string, indent string, trace engine.ConditionTrace) {
	resultLabel := map[engine.Truth]string{engine.False: "no ", engine.Unknown: "?  ", engine.True: "yes"}[trace.Result]
	leafCondition := engine.Condition{Fact: trace.Fact, Operator: trace.Operator, Value: trace.Value}
	switch {
	case len(trace.All) > 0:
		a.textOutput.Linef("%s%s  all of:", indent, resultLabel)
	case len(trace.Any) > 0:
		a.textOutput.Linef("%s%s  any of:", indent, resultLabel)
	case trace.Fact == "":
		a.textOutput.Linef("%s%s  always", indent, resultLabel)
	case slices.Contains(requiredSignals, trace.Fact), trace.IsAssumed && trace.ActualValue.IsTrue():
		a.textOutput.Linef("%s%s  %s (once signed)", indent, resultLabel, analysis.FormatCondition(policy, leafCondition))
	case trace.IsAssumed:
		a.textOutput.Linef("%s%s  %s (if unsigned)", indent, resultLabel, analysis.FormatCondition(policy, leafCondition))
	case trace.IsNearMiss:
		a.textOutput.Linef("%s%s  %s (value is %s, a near miss)", indent, resultLabel, analysis.FormatCondition(policy, leafCondition), terminal.FormatAmount(trace.ActualValue))
	case trace.ParseError != "":
		a.textOutput.Linef("%s%s  %s (value is %s, which %s)", indent, resultLabel, analysis.FormatCondition(policy, leafCondition), terminal.FormatAmount(trace.ActualValue), trace.ParseError)
	case policy.FindSignalIndex(trace.Fact) >= 0:
		a.textOutput.Linef("%s%s  %s", indent, resultLabel, analysis.FormatCondition(policy, leafCondition))
	case trace.ActualValue.IsPresent():
		a.textOutput.Linef("%s%s  %s (value is %s)", indent, resultLabel, analysis.FormatCondition(policy, leafCondition), terminal.FormatAmount(trace.ActualValue))
	default:
		a.textOutput.Linef("%s%s  %s (value is missing)", indent, resultLabel, analysis.FormatCondition(policy, leafCondition))
	}
	for _, childTrace := range slices.Concat(trace.All, trace.Any) {
		a.showConditionTrace(policy, requiredSignals, indent+"     ", childTrace)
	}
}
