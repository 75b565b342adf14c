package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/wire"
)

func (a *app) newFreezeCommand() *cobra.Command {
	var scope wire.Scope
	var reason string
	c := &cobra.Command{
		Use:   "freeze [--agent NAME] [--action PATTERN] [--person NAME]",
		Short: "Immediately block all requests, an agent, an action or one person's approvals",
		Long: `Immediately block all requests, an agent, an action or one person's approvals.

A freeze requires one checker's or approver's signature, and never blocks governance.
Each flag narrows its scope. Lifting it requires a maker and a checker.`,
		Example: `  parmanactl freeze --agent expense-agent --reason "Token leaked"
  parmanactl freeze list
  parmanactl freeze lift 1042`,
		Args: cli.RequireArgs(0, 0),
		RunE: a.newLoginHandler(func(ctx context.Context, caller *admin.Person, _ []string) error {
			if err := a.requireConfirmation(ctx, "Freeze %s as %s? Lifting the freeze requires two people.", scope, caller.Name); err != nil {
				return err
			}
			receipt, err := caller.FreezeScope(ctx, scope, reason)
			if err != nil {
				return err
			}
			return printResult(a, receipt, func() {
				a.textOutput.Linef("Frozen: %s. To propose lifting it:\n  parmanactl freeze lift %s", scope, statemachine.FormatFreezeName(receipt.EntryIndex))
			})
		}),
	}
	c.Flags().StringVar(&scope.Agent, "agent", "", "freeze only the agent with this `name`")
	c.Flags().StringVar(&scope.Action, "action", "", "freeze only this action, or a `pattern` with *")
	c.Flags().StringVar(&scope.Person, "person", "", "freeze only the approvals of the person with this `name`")
	addReasonFlag(c, &reason)
	for _, subcommand := range a.newDocumentCommands(wire.KindFreeze) {
		if subcommand.Name() == "retire" {
			subcommand.Use = "lift NAME"
			subcommand.Aliases = []string{"retire"}
			subcommand.Short = "Propose to lift a freeze"
		}
		c.AddCommand(subcommand)
	}
	return c
}

func (a *app) showFreezes(freezes []wire.Freeze) {
	for _, freeze := range freezes {
		a.textOutput.Linef("FROZEN: %s (freeze %s). %s", freeze.Scope, freeze.Name, freeze.Reason)
	}
}
