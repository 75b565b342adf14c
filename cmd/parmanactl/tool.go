package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func (a *app) newToolCommand() *cobra.Command {
	var effects map[string]string
	var reason string
	var printOnly bool
	importCommand := &cobra.Command{
		Use:   "import [SERVER]",
		Short: "Propose the catalog of a server behind the MCP gateway",
		Long: `Propose the catalog of a server behind the MCP gateway, with each tool pinned
to its definition. An existing tool retains its effect. The effect of a new tool
is inferred from the server's unverified hints: review it, and override it with
--effect.`,
		Example: "  parmanactl tool import bank --effect send_payment=financial",
		Args:    cli.RequireArgs(0, 1),
		RunE: a.newLoginHandler(func(ctx context.Context, caller *admin.Person, args []string) error {
			catalog, err := fetchUpstreamCatalog(ctx, caller, cmp.Or(args...))
			if err != nil {
				return err
			}
			activeCatalog, err := caller.CreateDraft(ctx, wire.KindTool, catalog.Server, jsonvalue.Object())
			if err != nil {
				return err
			}
			hintedToolNames, err := resolveEffects(catalog, activeCatalog.ReplacedDocument, effects)
			if err != nil {
				return err
			}
			draft, err := buildValidDraft(a, wire.KindTool, catalog, activeCatalog.ReplacedDocument)
			if err != nil {
				return err
			}
			if len(hintedToolNames) > 0 {
				a.stderr.Linef("Effects inferred only from the server's unverified hints: %s. Override an effect with --effect TOOL=EFFECT.", strings.Join(hintedToolNames, ", "))
			}
			if printOnly {
				return terminal.PrintJSON(a.stdout, draft.Document)
			}
			return a.proposeDraft(ctx, caller, draft, reason, "")
		}),
	}
	importCommand.Flags().StringToStringVar(&effects, "effect", nil, "a tool's effect, as `TOOL=EFFECT`: read, write, destructive or financial")
	importCommand.Flags().BoolVar(&printOnly, "print", false, "print the catalog for editing instead of proposing it")
	addReasonFlag(importCommand, &reason)
	return a.newKindCommand(wire.KindTool, importCommand)
}

// fetchUpstreamCatalog returns the tool catalog of the upstream MCP server. serverName may be empty if the daemon has
// exactly one upstream.
func fetchUpstreamCatalog(ctx context.Context, caller *admin.Person, serverName string) (*wire.Catalog, error) {
	upstreams, err := caller.ListUpstreams(ctx)
	if err != nil {
		return nil, err
	}
	var serverNames []string
	for _, upstream := range upstreams {
		serverNames = append(serverNames, upstream.Server)
		switch {
		case upstream.Server != serverName && (serverName != "" || len(upstreams) > 1):
		case upstream.Failure != "":
			return nil, fmt.Errorf("the daemon cannot reach the server %s: %s", upstream.Server, upstream.Failure)
		default:
			return &upstream.Catalog, nil
		}
	}
	if len(serverNames) == 0 {
		return nil, errors.New("the daemon has no MCP server; start it with --mcp FILE, or write a catalog for tool propose")
	}
	return nil, fmt.Errorf("specify one of the daemon's MCP servers: %s", strings.Join(serverNames, ", "))
}

// resolveEffects sets each tool's effect in catalog from overrides, or else from activeCatalog. It returns
// the tools whose effect comes only from a server hint.
func resolveEffects(catalog *wire.Catalog, activeCatalog jsonvalue.Value, overrides map[string]string) (hintedToolNames []string, err error) {
	serverNames := slices.Sorted(maps.Keys(catalog.Tools))
	for name := range overrides {
		if !slices.Contains(serverNames, name) {
			return nil, fmt.Errorf("%s has no tool %s; %s", catalog.Server, hint.QuoteText(name), hint.SuggestName(name, serverNames, "--print lists them"))
		}
	}
	catalog.Description = activeCatalog.Get("description").Text()
	for _, name := range serverNames {
		tool := catalog.Tools[name]
		effect := cmp.Or(overrides[name], activeCatalog.Get("tools").Get(name).Get("effect").Text())
		if effect == "" {
			hintedToolNames = append(hintedToolNames, name)
			continue
		}
		tool.Effect = wire.ToolEffect(effect)
		catalog.Tools[name] = tool
	}
	return hintedToolNames, nil
}
