package main

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"iter"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func addInboxFilterFlags(c *cobra.Command, filter *wire.InboxFilter) {
	flags := c.Flags()
	flags.StringVar(&filter.Agent, "agent", "", "only this agent's `name`, which may contain *")
	flags.StringVar(&filter.Action, "action", "", "only this action, or a `pattern` with *")
	flags.StringVar(&filter.Resource, "resource", "", "only this resource `id`, which may contain *")
	flags.StringVar(&filter.Signal, "signal", "", "the approval signal's `name`")
	newBoundParser := func(target **jsonvalue.Number) func(string) error {
		return func(text string) error {
			number, err := jsonvalue.ParseNumber(text)
			*target = &number
			return err
		}
	}
	flags.Func("min", "the minimum `amount`, inclusive", newBoundParser(&filter.MinAmount))
	flags.Func("max", "the maximum `amount`, inclusive", newBoundParser(&filter.MaxAmount))
}

func (a *app) newInboxCommand() *cobra.Command {
	var filter wire.InboxFilter
	var isDetailed bool
	c := &cobra.Command{
		Use:   "inbox [ID...]",
		Short: "List pending requests",
		Long: `List pending requests, oldest first. With IDs, show those requests in full,
regardless of their status.

"unverified" marks signals that only the agent asserts. "DUPLICATE?" marks
another request for the same resource that is open, signed, approved or declined.`,
		Example: `  parmanactl inbox
  parmanactl inbox --action 'expense:*' --min 10000 --full`,
		RunE: a.newIDHandler(func(ctx context.Context, caller *admin.Person, ids []wire.ID) error {
			if a.isJSONOutput {
				return a.printInboxJSON(ctx, caller, filter, ids)
			}
			return a.printInboxTable(ctx, caller, filter, ids, isDetailed || len(ids) > 0)
		}),
	}
	addInboxFilterFlags(c, &filter)
	addChoiceFlag(c, (*string)(&filter.Status), "status", "only this `status` (default open; signed means not yet consumed)", string(wire.StatusOpen), string(wire.StatusSigned))
	c.Flags().BoolVar(&isDetailed, "full", false, "show every parameter")
	c.Args = cli.RequireArgs(0, -1)
	return c
}

// iterateRequests yields the requests ids or, if ids is empty, the requests that match filter.
func iterateRequests(ctx context.Context, caller *admin.Person, filter wire.InboxFilter, ids []wire.ID) iter.Seq2[*wire.PendingRequest, error] {
	if len(ids) == 0 {
		return caller.IteratePendingRequests(ctx, filter)
	}
	return func(yield func(*wire.PendingRequest, error) bool) {
		for _, id := range ids {
			if request, err := caller.GetPendingRequest(ctx, id); !yield(request, err) || err != nil {
				return
			}
		}
	}
}

// visitInbox calls visit for each request of iterateRequests, and then explains a result that may be incomplete.
func (a *app) visitInbox(ctx context.Context, caller *admin.Person, filter wire.InboxFilter, ids []wire.ID, visit func(*wire.PendingRequest) error) error {
	isEmpty := true
	for request, err := range iterateRequests(ctx, caller, filter, ids) {
		if err == nil {
			err = visit(request)
		}
		if err != nil {
			return err
		}
		isEmpty = false
	}
	if isEmpty && filter.Agent != "" && !strings.Contains(filter.Agent, "*") {
		if _, err := caller.GetDocument(ctx, wire.KindAgent, filter.Agent); err != nil {
			return err
		}
	}
	freezes, err := caller.ListDocuments(ctx, wire.KindFreeze)
	if len(freezes) > 0 {
		a.stderr.Linef("Frozen requests are omitted. See parmanactl freeze list.")
	}
	return err
}

func (a *app) printInboxJSON(ctx context.Context, caller *admin.Person, filter wire.InboxFilter, ids []wire.ID) error {
	encoder := terminal.NewJSONEncoder(a.stdout)
	if err := encoder.WriteToken(jsontext.BeginArray); err != nil {
		return err
	}
	err := a.visitInbox(ctx, caller, filter, ids, func(request *wire.PendingRequest) error { return json.MarshalEncode(encoder, request) })
	if err != nil {
		return err
	}
	return encoder.WriteToken(jsontext.EndArray)
}

func (a *app) printInboxTable(ctx context.Context, caller *admin.Person, filter wire.InboxFilter, ids []wire.ID, isDetailed bool) error {
	table := requestTable{app: a, isDetailed: isDetailed}
	err := a.visitInbox(ctx, caller, filter, ids, func(request *wire.PendingRequest) error {
		table.addRequest(requestView{PendingRequest: request, subject: admin.GetDisplaySubject(request, filter.Signal)})
		return nil
	})
	switch {
	case err != nil:
	case len(table.resources) > 0:
		table.finishOutput()
	case filter == wire.InboxFilter{}:
		a.textOutput.Linef("No requests are pending.")
	default:
		a.textOutput.Linef("No pending request matches the filters.")
	}
	return err
}
