package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/internal/text/textlist"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func (a *app) newAgentCommand() *cobra.Command {
	return a.newKindCommand(wire.KindAgent, a.newAgentAddCommand(), a.newAgentEditCommand(), a.newAgentRotateCommand())
}

// agentEdit contains the flag values of the commands that add or change an agent.
type agentEdit struct {
	actionsToAdd, actionsToRemove []string
	rateLimit                     *int
	requireSession                *bool
	expiryText, reason            string
}

func (e *agentEdit) addFlags(c *cobra.Command) {
	c.Flags().Func("rate", "the agent's rate limit, as a `number` of requests per second (default 1000)", func(text string) error {
		rateLimit, err := strconv.Atoi(text)
		e.rateLimit = &rateLimit
		if err != nil || rateLimit < 1 {
			return fmt.Errorf("expected a positive integer, such as %d", wire.DefaultRate)
		}
		return nil
	})
	c.Flags().StringVar(&e.expiryText, "expires", "", "the agent's expiry `time`: a duration such as 90d, the start of a date such as 2030-04-01, an RFC 3339 time, or never")
	c.Flags().BoolFunc("require-session", "deny the agent's requests that have no session; disable with =false", func(text string) error {
		isRequired, err := strconv.ParseBool(text)
		e.requireSession = &isRequired
		return err
	})
	addReasonFlag(c, &e.reason)
}

func (e *agentEdit) buildDraft(a *app, agent wire.Agent, baseDocument jsonvalue.Value) (draft admin.Draft, err error) {
	if agent.Actions, err = editList(agent.Actions, textlist.SplitWords(e.actionsToAdd...), textlist.SplitWords(e.actionsToRemove...)); err != nil {
		return draft, err
	}
	if e.rateLimit != nil {
		agent.RequestsPerSecond = *e.rateLimit
	}
	if e.requireSession != nil {
		agent.RequiresSession = *e.requireSession
	}
	if e.expiryText != "" {
		if agent.ExpiresAt, err = parseExpiry("--expires", e.expiryText); err != nil {
			return draft, err
		}
	}
	return buildValidDraft(a, wire.KindAgent, &agent, baseDocument)
}

func parseExpiry(flagName, text string) (time.Time, error) {
	if text == "never" {
		return time.Time{}, nil
	}
	if duration, err := wire.ParseDuration(text); err == nil {
		return addToNow(duration), nil
	}
	expiry, err := parseTime(text)
	if err != nil || expiry.Before(time.Now()) {
		return time.Time{}, fmt.Errorf("%s %s is not a future time; use a value such as 90d, 2030-04-01 or 2030-03-31T18:30:00Z", flagName, hint.QuoteText(text))
	}
	return expiry.UTC(), nil
}

// parseTime parses text as an RFC 3339 time, or as a date, which means the start of that day in the local time zone.
func parseTime(text string) (time.Time, error) {
	if len(text) == len(time.DateOnly) {
		return time.ParseInLocation(time.DateOnly, text, time.Local)
	}
	return time.Parse(time.RFC3339, text)
}

func addToNow(duration wire.Duration) time.Time {
	return time.Now().Add(time.Duration(duration)).UTC().Truncate(time.Second)
}

func (a *app) newAgentAddCommand() *cobra.Command {
	var edit agentEdit
	c := &cobra.Command{
		Use:     "add NAME --action PATTERN...",
		Short:   "Propose a new agent, and print its token once",
		Example: "  parmanactl agent add expense-agent --action 'expense:*' --expires 90d",
		Args:    cli.RequireArgs(1, 1),
		RunE: func(c *cobra.Command, args []string) error {
			token := client.NewToken()
			draft, err := edit.buildDraft(a, wire.Agent{Name: args[0], Tokens: []wire.Token{{Hash: wire.HashToken(token)}}}, jsonvalue.Value{})
			if err != nil {
				return err
			}
			return a.proposeNewDocument(c.Context(), draft, edit.reason, token)
		},
	}
	c.Flags().StringArrayVar(&edit.actionsToAdd, "action", nil, "an action that the agent may request, or a `pattern` with *; repeat the flag, or separate values with commas")
	edit.addFlags(c)
	cli.RequireFlags(c, "action")
	return c
}

// newAgentChangeHandler returns a command handler that proposes edit for an active agent. updateTokens may change the agent's
// tokens, and returns the new token, or "" if there is none.
func (a *app) newAgentChangeHandler(edit *agentEdit, updateTokens func(*wire.Agent) (token string)) func(*cobra.Command, []string) error {
	return a.newLoginHandler(func(ctx context.Context, caller *admin.Person, args []string) error {
		activeDocument, err := fetchActiveDocument(ctx, caller, wire.KindAgent, args[0])
		if err != nil {
			return err
		}
		token := updateTokens(activeDocument.Agent)
		draft, err := edit.buildDraft(a, *activeDocument.Agent, activeDocument.Value)
		if err != nil {
			return err
		}
		return a.proposeDraft(ctx, caller, draft, edit.reason, token)
	})
}

func (a *app) newAgentEditCommand() *cobra.Command {
	var edit agentEdit
	c := &cobra.Command{
		Use:     "edit NAME",
		Short:   "Propose a change to an agent's actions, rate or expiry",
		Example: "  parmanactl agent edit expense-agent --add-action customer:refund --expires 180d",
		Args:    cli.RequireArgs(1, 1),
		RunE:    a.newAgentChangeHandler(&edit, func(*wire.Agent) string { return "" }),
	}
	c.Flags().StringArrayVar(&edit.actionsToAdd, "add-action", nil, "an action or `pattern` to grant")
	c.Flags().StringArrayVar(&edit.actionsToRemove, "remove-action", nil, "an action or `pattern` to remove")
	edit.addFlags(c)
	c.MarkFlagsOneRequired("add-action", "remove-action", "rate", "expires", "require-session")
	return c
}

func (a *app) newAgentRotateCommand() *cobra.Command {
	var edit agentEdit
	var gracePeriod wire.Duration
	c := &cobra.Command{
		Use:   "rotate NAME",
		Short: "Propose a new token for an agent, and print it once",
		Long: `Propose a new token for an agent, and print it once. The old token expires
when a checker approves the proposal or, with --grace, after that duration
from now.`,
		Example: "  parmanactl agent rotate expense-agent --grace 24h",
		Args:    cli.RequireArgs(1, 1),
		RunE: a.newAgentChangeHandler(&edit, func(agent *wire.Agent) string {
			token := client.NewToken()
			oldTokens := agent.Tokens
			agent.Tokens = []wire.Token{{Hash: wire.HashToken(token)}}
			for _, oldToken := range oldTokens {
				if graceEndTime := addToNow(gracePeriod); oldToken.ExpiresAt.IsZero() || oldToken.ExpiresAt.After(graceEndTime) {
					oldToken.ExpiresAt = graceEndTime
				}
				if oldToken.ExpiresAt.After(time.Now()) {
					agent.Tokens = append(agent.Tokens, oldToken)
				}
			}
			return token
		}),
	}
	addDurationFlag(c, &gracePeriod, "grace", "the `duration` for which the old token remains valid, such as 24h")
	edit.addFlags(c)
	return c
}

func addDurationFlag(c *cobra.Command, duration *wire.Duration, name, usage string) {
	c.Flags().Func(name, usage, func(text string) error { return duration.UnmarshalText([]byte(text)) })
}
