package main

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func (a *app) newStatusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the deployment, its people, and the next step",
		Args:  cli.RequireArgs(0, 0),
		RunE: func(c *cobra.Command, args []string) error {
			if a.keyPath != "" {
				return a.newLoginHandler(a.showStatus)(c, args)
			}
			deploymentID, err := admin.FetchDeploymentID(c.Context(), a.config)
			if err != nil {
				return err
			}
			return printResult(a, map[string]jsonvalue.Digest{"deployment": deploymentID}, func() {
				a.textOutput.Linef("Deployment  %s\n\nNext: pass --key FILE or set PARMANA_KEY to list the deployment's people.", deploymentID)
			})
		},
	}
}

func (a *app) showStatus(ctx context.Context, caller *admin.Person, _ []string) error {
	status, err := caller.GetStatus(ctx)
	if err != nil {
		return err
	}
	nextAction := suggestNextAction(status, caller.Roles)
	return printResult(a, struct {
		Caller string `json:"you"`
		Next   string `json:"next"`
		*wire.Status
	}{Caller: caller.Name, Next: nextAction, Status: status}, func() {
		a.textOutput.PrintTable("", [][]string{
			{"Deployment", string(status.Deployment)},
			{"You", caller.Name + " (" + render.JoinNames(caller.Roles) + ")"},
			{"Ledger", terminal.FormatCount(int(status.EntryCount), "entry", "entries")},
			{"Active", terminal.FormatCount(status.PolicyCount, "policy", "policies") + ", " + terminal.FormatCount(status.AgentCount, "agent", "agents")},
			{"Pending", terminal.FormatCount(status.OpenProposals, "proposal", "proposals") + ", " + terminal.FormatCount(status.PendingRequestCount, "request", "requests")},
		})
		rows := [][]string{{"PERSON", "ROLES", "KEYS"}}
		for _, person := range status.People {
			rows = append(rows, []string{person.Name, render.FormatRoles(&person, person.Roles), strings.Join(approvals.ComputeFingerprints(person.Keys), " ")})
		}
		a.textOutput.Linef("")
		a.textOutput.PrintTable("", rows)
		a.textOutput.Linef("")
		a.showFreezes(status.Freezes)
		a.showWarnings(status.Warnings)
		a.textOutput.Linef("Next: %s", nextAction)
	})
}

func suggestNextAction(status *wire.Status, roles []wire.Role) string {
	switch {
	case len(slices.DeleteFunc(slices.Clone(status.People), func(p wire.Person) bool { return len(p.Keys) == 0 })) < 2:
		return "a maker and a checker need keys; follow the warning above."
	case status.OpenProposals > 0 && slices.Contains(roles, wire.Checker):
		return "a checker reviews the open proposals: parmanactl proposal list"
	case status.PendingRequestCount > 0 && slices.Contains(roles, wire.Approver):
		return "review the pending requests: parmanactl inbox"
	case status.PolicyCount == 0:
		return "a maker proposes a policy: parmanactl policy propose PATH"
	case status.AgentCount == 0:
		return "a maker proposes an agent: parmanactl agent add NAME --action PATTERN"
	}
	return "no action is required."
}
