package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func (a *app) newDecisionCommand() *cobra.Command {
	showCommand := &cobra.Command{
		Use:   "show ENTRY|DECISION_ID",
		Short: "Show a permit's result, budget charges and void",
		Args:  cli.RequireArgs(1, 1),
		RunE: a.newPermitHandler(func(_ context.Context, _ *admin.Person, permit *wire.Permit) error {
			return printResult(a, permit, func() { a.textOutput.PrintTable("", render.FormatPermit(permit)) })
		}),
	}
	var reason, reversalReference string
	voidCommand := &cobra.Command{
		Use:   "void ENTRY --reason TEXT",
		Short: "Propose to release a permit's budget charges, because the payment was not executed",
		Long: `Propose to release a permit's budget charges, because the payment was not executed.

A different person must approve the proposal, once no token of the permit can be valid.
The approval stays consumed: the agent must resubmit with a new requestId.`,
		Example: `  parmanactl decision void 1042 --reason "The bank rejected the transfer"
  parmanactl decision void 1042 --reason "Wrong account" --returned RET-2291`,
		Args: cli.RequireArgs(1, 1),
		RunE: a.newPermitHandler(func(ctx context.Context, caller *admin.Person, permit *wire.Permit) error {
			if err := permit.CheckVoidable(reversalReference); err != nil {
				return err
			}
			draft, err := buildValidDraft(a, wire.KindVoid, new(permit.NewVoid(reason, reversalReference)), jsonvalue.Value{})
			if err != nil {
				return err
			}
			return a.proposeDraft(ctx, caller, draft, reason, "")
		}),
	}
	addReasonFlag(voidCommand, &reason)
	voidCommand.Flags().StringVar(&reversalReference, "returned", "", "the `reference` of the refund or reversal, if the permit was reported as done")
	cli.RequireFlags(voidCommand, "reason")
	return newGroupCommand("decision", "Inspect and void issued permits", showCommand, voidCommand)
}

// newPermitHandler returns a command handler whose argument is a permit's entry index or decisionId. It parses the argument
// before prompting for a passphrase.
func (a *app) newPermitHandler(runCommand func(context.Context, *admin.Person, *wire.Permit) error) func(*cobra.Command, []string) error {
	return func(c *cobra.Command, args []string) error {
		// A decisionId starts with its entry index, except for an allow decision with a requestId.
		entryText, _, isDecisionID := strings.Cut(args[0], "-")
		entry, err := strconv.ParseInt(entryText, 10, 64)
		if err != nil || entry < 0 {
			return fmt.Errorf("%s is not an entry number or a decisionId; pass the entry number of the response that had status 200, such as 1042", hint.QuoteText(args[0]))
		}
		caller, err := a.login(c.Context())
		if err != nil {
			return err
		}
		permit, err := caller.GetPermit(c.Context(), entry)
		if err != nil {
			return err
		}
		if isDecisionID && permit.DecisionID != args[0] {
			return wire.Problemf(wire.CodeNotFound, "the permit at entry %d has the decisionId %s, and not %s; a restore may have lost that permit", entry, permit.DecisionID, hint.QuoteText(args[0]))
		}
		return runCommand(c.Context(), caller, permit)
	}
}
