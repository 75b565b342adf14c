package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// newKindCommands returns one command for each document kind in the registry of package validator.
// A kind needs an entry in constructors only if it has subcommands beyond newDocumentCommands.
func (a *app) newKindCommands() []*cobra.Command {
	constructors := map[wire.DocumentKind]func() *cobra.Command{
		wire.KindAgent:    a.newAgentCommand,
		wire.KindFreeze:   a.newFreezeCommand,
		wire.KindGuard:    a.newGuardCommand,
		wire.KindPerson:   a.newPersonCommand,
		wire.KindPlaybook: a.newPlaybookCommand,
		wire.KindPolicy:   a.newPolicyCommand,
		wire.KindTool:     a.newToolCommand,
		wire.KindWebhook:  a.newWebhookCommand,
	}
	var commands []*cobra.Command
	for _, kind := range validator.ListDocumentKinds() {
		if newCommand, ok := constructors[kind]; ok {
			commands = append(commands, newCommand())
		} else {
			commands = append(commands, a.newKindCommand(kind))
		}
	}
	return commands
}

// newKindCommand returns the command for kind, with extraCommands followed by the common document subcommands.
func (a *app) newKindCommand(kind wire.DocumentKind, extraCommands ...*cobra.Command) *cobra.Command {
	c := newGroupCommand(string(kind), validator.FindKind(kind).Description, extraCommands...)
	c.AddCommand(a.newDocumentCommands(kind)...)
	return c
}

// newDocumentCommands returns the subcommands that every document kind has: list, show, propose, retire and schema.
func (a *app) newDocumentCommands(kind wire.DocumentKind) []*cobra.Command {
	var reason string
	proposeCommand := &cobra.Command{
		Use:   "propose PATH",
		Short: fmt.Sprintf("Propose a new or changed %s from a JSON file", kind),
		Args:  cli.RequireArgs(1, 1),
		RunE:  func(c *cobra.Command, args []string) error { return a.proposeFile(c.Context(), kind, args[0], reason) },
	}
	retireCommand := &cobra.Command{
		Use:   "retire NAME",
		Short: fmt.Sprintf("Propose to retire the %s", kind),
		Args:  cli.RequireArgs(1, 1),
		RunE: a.newLoginHandler(func(ctx context.Context, caller *admin.Person, args []string) error {
			draft, err := caller.CreateDraft(ctx, kind, args[0], jsonvalue.Value{})
			if err != nil {
				return err
			}
			return a.proposeDraft(ctx, caller, draft, reason, "")
		}),
	}
	addReasonFlag(proposeCommand, &reason)
	addReasonFlag(retireCommand, &reason)
	return []*cobra.Command{{
		Use:   "list",
		Short: fmt.Sprintf("List each active %s", kind),
		Args:  cli.RequireArgs(0, 0),
		RunE: a.newLoginHandler(func(ctx context.Context, caller *admin.Person, _ []string) error {
			return a.listDocuments(ctx, caller, kind)
		}),
	}, {
		Use:   "show NAME",
		Short: fmt.Sprintf("Print the active %s in the file format of the propose command", kind),
		Args:  cli.RequireArgs(1, 1),
		RunE: a.newLoginHandler(func(ctx context.Context, caller *admin.Person, args []string) error {
			return a.showDocument(ctx, caller, kind, args[0])
		}),
	}, proposeCommand, retireCommand, {
		Use:   "schema",
		Short: fmt.Sprintf("Print the JSON Schema of %s files, for an editor", kind),
		Args:  cli.RequireArgs(0, 0),
		RunE: func(*cobra.Command, []string) error {
			_, err := a.stdout.Writer.Write(validator.GetSchema(kind))
			return err
		},
	}}
}
