package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/text/textlist"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func (a *app) newWebhookCommand() *cobra.Command {
	var webhook wire.Webhook
	var events []string
	var reason string
	addCommand := &cobra.Command{
		Use:   "add NAME --event EVENT... {--to URL | --to-from VARIABLE}",
		Short: "Propose a new webhook",
		Long: `Propose a new webhook. The ledger stores no secrets, so a signing key or a chat
URL stays in the daemon's environment, in a variable named PARMANA_SECRET_….`,
		Example: `  parmanactl webhook add chat --format slack --to-from PARMANA_SECRET_CHAT --event pending,expiring,proposed
  parmanactl webhook add erp --to https://erp.example.com/hook --secret-from PARMANA_SECRET_ERP --event decided`,
		Args: cli.RequireArgs(1, 1),
		RunE: func(c *cobra.Command, args []string) (err error) {
			webhook.Name = args[0]
			if webhook.EventTypes, err = editList(webhook.EventTypes, textlist.SplitWords(events...), nil); err != nil {
				return err
			}
			draft, err := buildValidDraft(a, wire.KindWebhook, &webhook, jsonvalue.Value{})
			if err != nil {
				return err
			}
			return a.proposeNewDocument(c.Context(), draft, reason, "")
		},
	}
	flags := addCommand.Flags()
	eventTypes := render.JoinNames(wire.WebhookEventTypes)
	flags.StringVar(&webhook.URL, "to", "", "the receiver's `URL`")
	flags.StringVar(&webhook.URLVariable, "to-from", "", "the `variable` that contains the receiver's URL, if the URL is secret")
	flags.StringVar(&webhook.SecretVariable, "secret-from", "", "the `variable` that contains the signing key")
	flags.StringArrayVar(&events, "event", nil, "an `event`: "+eventTypes)
	addChoiceFlag(addCommand, &webhook.Format, "format", "the body's `format` (default standard)", wire.FormatStandard, wire.FormatSlack)
	addReasonFlag(addCommand, &reason)
	cli.RequireFlags(addCommand, "event")
	registerCompletions(addCommand, "event", strings.Split(eventTypes, ", ")...)
	return a.newKindCommand(wire.KindWebhook, addCommand)
}
