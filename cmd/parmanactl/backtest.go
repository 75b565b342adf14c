package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/backtest"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// backtestRun is the result of backtesting a draft over a period, or the reason that the backtest failed.
type backtestRun struct {
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	*wire.BacktestResult
	Failure string `json:"failure,omitzero"`
}

const backtestProgressLabel = "Backtesting"

func (a *app) newBacktestCommand(kind wire.DocumentKind, examplePath string) *cobra.Command {
	var period wire.EventFilter
	var exportPath string
	c := &cobra.Command{
		Use:     "history PATH",
		Short:   "Backtest a draft against recorded decisions, and report the changed outcomes",
		Example: fmt.Sprintf("  parmanactl %s history %s --since 90d\n  parmanactl %[1]s history %[2]s --export ledger.jsonl", kind, examplePath),
		Args:    cli.RequireArgs(1, 1),
		RunE: func(c *cobra.Command, args []string) error {
			document, err := a.loadValidDocument(kind, args[0])
			if err != nil {
				return err
			}
			query := wire.NewBacktestQuery(kind, document.Name, document.Value)
			query.Since = period.Since
			query.Until = period.Until
			run := &backtestRun{Since: period.Since, Until: period.Until}
			if c.Flags().Changed("export") {
				run.BacktestResult, err = backtest.RunOnExport(c.Context(), exportPath, jsonvalue.Digest(a.deploymentID), query, document)
			} else if caller, loginErr := a.login(c.Context()); loginErr != nil {
				return loginErr
			} else {
				run.BacktestResult, err = caller.RunBacktest(c.Context(), query, terminal.NewProgressReporter(backtestProgressLabel))
			}
			if err != nil {
				return err
			}
			return printResult(a, run, func() { a.showBacktest(run) })
		},
	}
	addPeriodFlags(c, &period)
	addExportFlag(c, &exportPath)
	return c
}

// backtestProposal backtests proposal over period. It returns nil unless the proposal is for a policy or a guard. A
// backtest failure is reported in the result and does not block the checker, because the change may be urgent.
func (a *app) backtestProposal(ctx context.Context, caller *admin.Person, proposal *wire.Proposal, period wire.EventFilter) *backtestRun {
	if proposal.Kind != wire.KindPolicy && proposal.Kind != wire.KindGuard {
		return nil
	}
	query := wire.NewBacktestQuery(proposal.Kind, proposal.Name, proposal.Document)
	query.Since = period.Since
	query.Until = period.Until
	backtestResult, err := caller.RunBacktest(ctx, query, terminal.NewProgressReporter(backtestProgressLabel))
	run := &backtestRun{Since: period.Since, Until: period.Until, BacktestResult: backtestResult}
	if err != nil {
		run.Failure = err.Error()
	}
	return run
}

func (a *app) showBacktest(run *backtestRun) {
	heading := "Backtest"
	if !run.Since.IsZero() {
		heading += " since " + terminal.FormatTime(run.Since)
	}
	if !run.Until.IsZero() {
		heading += " until " + terminal.FormatTime(run.Until)
	}
	if run.BacktestResult == nil {
		a.textOutput.Linef("%s failed: %s", heading, run.Failure)
		return
	}
	a.textOutput.Linef("%s: %s.", heading, render.FormatChangedCount(run.BacktestResult))
	for _, change := range run.OutcomeChanges {
		a.textOutput.Linef("  %s", render.FormatOutcomeChange(change))
		a.showSamples(change.Samples)
	}
	for _, missingSignal := range run.MissingSignals {
		a.textOutput.Linef("  %s", render.FormatMissingSignal(missingSignal))
		a.showSamples(missingSignal.Samples)
	}
	if run.NotApplicableCount > 0 {
		a.textOutput.Linef("  The draft does not apply to %s, such as a declined request or a consumed approval.", terminal.FormatInteger(run.NotApplicableCount))
	}
}

func (a *app) showSamples(samples []wire.Sample) {
	var rows [][]string
	for _, s := range samples {
		resource := "-"
		if name := cmp.Or(s.ResourceID, s.Action); name != "" {
			resource = terminal.QuoteIfNeeded(name)
		}
		rows = append(rows, []string{
			"entry " + strconv.FormatInt(s.Entry, 10), terminal.FormatTime(s.Time), s.Agent, render.FormatResourceAmount(s.ResourceRef), resource,
			fmt.Sprintf("was %s; would be %s", s.RecordedCause, s.DraftCause),
		})
	}
	a.textOutput.PrintTable("      ", rows)
}
