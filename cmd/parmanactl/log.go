package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/render/report"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func addPeriodFlags(c *cobra.Command, filter *wire.EventFilter) {
	newTimeParser := func(target *time.Time, dayOffset int) func(string) error {
		return func(text string) (err error) {
			if duration, err := wire.ParseDuration(text); err == nil {
				*target = addToNow(-duration)
			} else if *target, err = parseTime(text); err != nil {
				return errors.New("expected a date such as 2030-04-01, an RFC 3339 time, or a duration before now, such as 30d")
			} else if len(text) == len(time.DateOnly) {
				*target = target.AddDate(0, 0, dayOffset)
			}
			if !filter.Until.IsZero() && !filter.Until.After(filter.Since) {
				return errors.New("--until is before --since")
			}
			return nil
		}
	}
	c.Flags().Func("since", "from this `time`: a date, an RFC 3339 time, or a duration before now, such as 30d", newTimeParser(&filter.Since, 0))
	c.Flags().Func("until", "before this `time`; a date includes that day", newTimeParser(&filter.Until, 1))
}

func addChoiceFlag(c *cobra.Command, target *string, name, usage string, choices ...string) {
	c.Flags().Func(name, usage+": "+strings.Join(choices, ", "), func(text string) error {
		*target = text
		if !slices.Contains(choices, text) {
			return errors.New("use one of " + strings.Join(choices, ", "))
		}
		return nil
	})
	registerCompletions(c, name, choices...)
}

func (a *app) newLogCommand() *cobra.Command {
	var filter wire.EventFilter
	var format string
	var cursorIndex int64
	var maxEventCount uint
	c := a.setLedgerHandler(&cobra.Command{
		Use:     "log",
		Short:   "Search the ledger, oldest first",
		Example: "  parmanactl audit log --outcome approve --since 2030-04-01 --until 2030-06-30 --format csv > spring.csv",
		Args:    cli.RequireArgs(0, 0),
	}, func(ctx context.Context, l *ledgerSource, _ []string) error {
		if a.isJSONOutput && format != "" {
			return errors.New("--json and --format are mutually exclusive")
		}
		if format != "csv" && format != "jsonl" {
			maxEventCount = cmp.Or(maxEventCount, 100)
		}
		output, err := a.newEventWriter(format)
		if err != nil {
			return err
		}
		var eventCount uint
		var nextCursor string
		for event, err := range l.searchEvents(ctx, filter, min(max(cursorIndex, -1), 1<<61)+1) {
			if err != nil {
				return err
			}
			if maxEventCount > 0 && eventCount == maxEventCount {
				nextCursor = strconv.FormatInt(cursorIndex, 10)
				defer a.stderr.Linef("More entries match. Add --after %s, or raise --limit.", nextCursor)
				break
			}
			if err := output.writeEvent(event); err != nil {
				return err
			}
			eventCount++
			cursorIndex = event.Entry
		}
		if eventCount == 0 {
			if err := a.warnOfUnknownNames(ctx, l, filter); err != nil {
				return err
			}
		}
		return output.finishOutput(nextCursor)
	})
	addPeriodFlags(c, &filter)
	flags := c.Flags()
	flags.StringVar(&filter.Agent, "agent", "", "only this agent's `name`, which may contain *")
	flags.StringVar(&filter.Action, "action", "", "only this action, or a `pattern` with *")
	flags.StringVar(&filter.Resource, "resource", "", "only this resource `id`, which may contain *")
	flags.StringVar(&filter.Signer, "signer", "", "only entries signed by the person with this `name`")
	flags.StringVar(&filter.Guard, "guard", "", "only entries in which the guard with this `code` matched, even in monitor mode")
	addChoiceFlag(c, (*string)(&filter.Outcome), "outcome", "only this `outcome`", string(wire.Approve), string(wire.Allow), string(wire.Pending), string(wire.Reject))
	addChoiceFlag(c, &filter.Type, "type", "only this `type`", wire.EventTypes...)
	addChoiceFlag(c, &format, "format", "the output `format`", "table", "jsonl", "csv")
	flags.Int64Var(&cursorIndex, "after", -1, "start after this `entry`")
	flags.UintVar(&maxEventCount, "limit", 0, "the maximum number of `rows` (default: 100, or all as jsonl or csv)")
	return c
}

// warnOfUnknownNames prints a warning for each signer, agent or guard in filter that never existed in the ledger, so
// that a misspelled name is not mistaken for an empty result.
func (a *app) warnOfUnknownNames(ctx context.Context, l *ledgerSource, filter wire.EventFilter) error {
	if filter.Signer+filter.Agent+filter.Guard == "" {
		return nil
	}
	namesByKind := map[wire.DocumentKind][]string{}
	for _, founder := range l.founders {
		namesByKind[wire.KindPerson] = append(namesByKind[wire.KindPerson], founder.Name)
	}
	for event, err := range l.searchEvents(ctx, wire.EventFilter{Type: wire.EventGovernance}, 0) {
		if err != nil {
			return err
		}
		namesByKind[event.Change.Kind] = append(namesByKind[event.Change.Kind], event.Change.Name)
	}
	for kind, name := range map[wire.DocumentKind]string{wire.KindPerson: filter.Signer, wire.KindAgent: filter.Agent, wire.KindGuard: filter.Guard} {
		if name != "" && !slices.ContainsFunc(namesByKind[kind], func(knownName string) bool { return engine.MatchPattern(name, knownName) }) {
			a.stderr.Linef("This ledger has never had the %s %s; %s", kind, hint.QuoteText(name), hint.SuggestName(name, namesByKind[kind], "check the spelling."))
		}
	}
	return nil
}

func formatCell(text string) string {
	if text == "" {
		return "-"
	}
	return terminal.QuoteIfNeeded(text)
}

func (a *app) newReportCommand() *cobra.Command {
	var filter wire.EventFilter
	c := a.setLedgerHandler(&cobra.Command{
		Use:     "report FILE",
		Short:   "Write an HTML report for a period: totals, amounts per approver, and governance changes",
		Example: "  parmanactl audit report spring.html --since 2030-04-01 --until 2030-06-30",
		Args:    cli.RequireArgs(1, 1),
	}, func(ctx context.Context, l *ledgerSource, args []string) error {
		periodReport := report.NewPeriodReport(l.deploymentID, filter.Since, filter.Until, l.description)
		err := files.Write(args[0], func(output io.Writer) error {
			if err := populatePeriodReport(ctx, l, periodReport); err != nil {
				return err
			}
			return periodReport.WriteHTML(output)
		})
		if err != nil {
			return err
		}
		return printResult(a, map[string]string{"file": args[0]}, func() { a.textOutput.Linef("Wrote %s.", args[0]) })
	})
	addPeriodFlags(c, &filter)
	return c
}

// populatePeriodReport adds the ledger's events to periodReport, in the order that PeriodReport requires.
func populatePeriodReport(ctx context.Context, l *ledgerSource, periodReport *report.PeriodReport) error {
	addEvents := func(filter wire.EventFilter, startIndex int64, addEvent func(*wire.Event)) error {
		for event, err := range l.searchEvents(ctx, filter, startIndex) {
			if err != nil {
				return err
			}
			event.Parameters = jsonvalue.Value{} // The report may retain event, and prints no parameters.
			addEvent(event)
		}
		return nil
	}
	if err := addEvents(wire.EventFilter{Type: wire.EventGovernance}, 0, periodReport.AddGovernance); err != nil {
		return err
	}
	if firstVoidIndex := periodReport.FindFirstVoid(); firstVoidIndex != 0 {
		if err := addEvents(wire.EventFilter{Type: wire.EventResult}, firstVoidIndex, periodReport.AddResult); err != nil {
			return err
		}
	}
	return addEvents(wire.EventFilter{Type: wire.EventDecision, Since: periodReport.Since, Until: periodReport.Until}, 0, periodReport.AddDecision)
}
