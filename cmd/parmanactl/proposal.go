package main

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/wire"
)

func (a *app) newProposalCommand() *cobra.Command {
	var includeClosed bool
	listCommand := &cobra.Command{
		Use:   "list",
		Short: "List the open proposals",
		Args:  cli.RequireArgs(0, 0),
		RunE: a.newLoginHandler(func(ctx context.Context, caller *admin.Person, _ []string) error {
			return a.listProposals(ctx, caller, includeClosed)
		}),
	}
	listCommand.Flags().BoolVar(&includeClosed, "all", false, "include closed proposals")
	period := wire.EventFilter{Since: addToNow(-wire.Duration(render.DefaultBacktestPeriod))}
	showCommand := &cobra.Command{
		Use:   "show ID",
		Short: "Show a proposal and what it changes",
		Long: `Show a proposal and what it changes.

For a policy, the output includes its explanation, its warnings, a backtest over
the last 90 days, and a comparison with the active version.`,
		Args: cli.RequireArgs(1, 1),
		RunE: a.newIDHandler(func(ctx context.Context, caller *admin.Person, ids []wire.ID) error {
			proposal, err := caller.GetProposal(ctx, ids[0])
			if err != nil {
				return err
			}
			run := a.backtestProposal(ctx, caller, proposal, period)
			if !a.isJSONOutput {
				return a.showProposal(ctx, caller, proposal, run)
			}
			change, err := describeChange(ctx, caller, admin.NewDraftFromProposal(proposal))
			if err != nil {
				return err
			}
			return terminal.PrintJSON(a.stdout, struct {
				*wire.Proposal
				*render.Change
				History *backtestRun `json:"history,omitzero"`
			}{Proposal: proposal, Change: change, History: run})
		}),
	}
	addPeriodFlags(showCommand, &period)
	var reason string
	newCloseCommand := func(usage, shortDescription, verb, pastTenseVerb string, statementType approvals.Type, signProposal func(context.Context, *admin.Person, *wire.Proposal) (*wire.Receipt, error)) *cobra.Command {
		c := &cobra.Command{Use: usage, Short: shortDescription, Args: cli.RequireArgs(1, -1)}
		c.RunE = a.newIDHandler(func(ctx context.Context, caller *admin.Person, ids []wire.ID) error {
			return a.closeProposals(ctx, caller, ids, closeOperation{statementType: statementType, verb: verb, pastTenseVerb: pastTenseVerb, signProposal: signProposal, period: period})
		})
		if statementType == approvals.TypeStepUp {
			addPeriodFlags(c, &period)
		} else {
			addReasonFlag(c, &reason)
		}
		return c
	}
	c := newGroupCommand("proposal", "Review proposed changes, which require a second person", listCommand, showCommand,
		newCloseCommand("approve ID...", "Approve and activate another person's proposal", "Approve", "Approved", approvals.TypeStepUp,
			func(ctx context.Context, caller *admin.Person, p *wire.Proposal) (*wire.Receipt, error) {
				return caller.StepUpProposal(ctx, p)
			}),
		newCloseCommand("reject ID...", "Reject another person's proposal", "Reject", "Rejected", approvals.TypeRejection,
			func(ctx context.Context, caller *admin.Person, p *wire.Proposal) (*wire.Receipt, error) {
				return caller.RejectProposal(ctx, p.ID, reason)
			}),
		newCloseCommand("withdraw ID...", "Withdraw your own proposal", "Withdraw", "Withdrew", approvals.TypeWithdrawal,
			func(ctx context.Context, caller *admin.Person, p *wire.Proposal) (*wire.Receipt, error) {
				return caller.WithdrawProposal(ctx, p.ID, reason)
			}))
	c.Example = `  parmanactl proposal list
  parmanactl proposal approve 01a2d6b0-5c00-7a31-9c4e-3f1b7d20e6a5`
	return c
}

// newIDHandler returns a command handler whose arguments are IDs. It parses them before prompting for a passphrase.
func (a *app) newIDHandler(run func(context.Context, *admin.Person, []wire.ID) error) func(*cobra.Command, []string) error {
	return func(c *cobra.Command, args []string) error {
		ids, err := parseIDs(args)
		if err != nil {
			return err
		}
		return a.newLoginHandler(func(ctx context.Context, caller *admin.Person, _ []string) error { return run(ctx, caller, ids) })(c, args)
	}
}

func (a *app) listProposals(ctx context.Context, caller *admin.Person, includeClosed bool) error {
	proposals, err := caller.ListProposals(ctx, includeClosed)
	if err != nil {
		return err
	}
	rows := [][]string{{"ID", "STATUS", "CHANGE", "MAKER", "CREATED", "REASON"}}
	for _, p := range proposals {
		status := string(p.Status)
		if p.BlockedReason != "" {
			status += ", blocked"
		}
		rows = append(rows, []string{p.ID.String(), status, p.FormatTitle(), p.Maker, terminal.FormatTime(p.CreatedAt), p.Reason})
	}
	return printResult(a, proposals, func() { a.printTable(rows, "No proposal is open.") })
}

func (a *app) showProposal(ctx context.Context, caller *admin.Person, p *wire.Proposal, run *backtestRun) error {
	rows := [][]string{
		{"Proposal", p.ID.String()},
		{"Maker", p.Maker + ", on " + terminal.FormatTime(p.CreatedAt)},
		{"Reason", cmp.Or(p.Reason, "(none given)")},
	}
	switch {
	case p.Status == wire.ProposalOpen:
		rows = append(rows, []string{"Status", "open until " + terminal.FormatTime(p.ExpiresAt)})
	case p.ClosedBy != "":
		rows = append(rows, []string{"Status", string(p.Status) + " by " + p.ClosedBy, p.CloseReason})
	default:
		rows = append(rows, []string{"Status", string(p.Status)})
	}
	if p.BlockedReason != "" {
		rows = append(rows, []string{"Blocked", p.BlockedReason})
	}
	if warning := render.FormatRevokedKeyWarning(p); warning != "" {
		rows = append(rows, []string{"WARNING", warning})
	}
	a.textOutput.PrintTable("", rows)
	a.textOutput.Linef("")
	return a.printChange(ctx, caller, admin.NewDraftFromProposal(p), run)
}

// closeOperation describes an operation that closes a proposal: approval, rejection or withdrawal.
type closeOperation struct {
	statementType       approvals.Type
	verb, pastTenseVerb string
	signProposal        func(context.Context, *admin.Person, *wire.Proposal) (*wire.Receipt, error)
	period              wire.EventFilter
}

func (a *app) closeProposals(ctx context.Context, caller *admin.Person, ids []wire.ID, operation closeOperation) error {
	b := &batch{app: a}
	var displayedProposals []*wire.Proposal
	var keyAdditions strings.Builder
	for _, id := range ids {
		proposal, err := caller.GetProposal(ctx, id)
		if err == nil {
			err = statemachine.CheckCanClose(proposal, operation.statementType, caller.Name)
		}
		if b.recordError(id, err) {
			if b.isAborted() {
				return b.reportResults()
			}
			continue
		}
		if len(displayedProposals) > 0 {
			a.textOutput.Linef("")
		}
		var run *backtestRun
		if operation.statementType == approvals.TypeStepUp {
			run = a.backtestProposal(ctx, caller, proposal, operation.period)
			keyAddition, err := render.FindKeyAddition(admin.NewDraftFromProposal(proposal))
			if err != nil {
				return err
			}
			if keyAddition != nil {
				keyAdditions.WriteString(keyAddition.String() + ". ")
			}
		}
		if err := a.showProposal(ctx, caller, proposal, run); err != nil {
			return err
		}
		displayedProposals = append(displayedProposals, proposal)
	}
	if len(displayedProposals) == 0 {
		return b.reportResults()
	}
	if err := a.requireConfirmation(ctx, "%s%s %s as %s?", keyAdditions.String(), operation.verb, terminal.FormatCount(len(displayedProposals), "proposal", "proposals"), caller.Name); err != nil {
		return err
	}
	for i := 0; i < len(displayedProposals) && !b.isAborted(); i++ {
		receipt, err := operation.signProposal(ctx, caller, displayedProposals[i])
		if b.recordResult(displayedProposals[i].ID, receipt, err) {
			a.textOutput.Linef("%s %s, at entry %s.", operation.pastTenseVerb, displayedProposals[i].ID, receipt.EntryIndex)
		}
	}
	return b.reportResults()
}
