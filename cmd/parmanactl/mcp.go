package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/internal/cli"
)

func (a *app) newMCPCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "mcp",
		Short: "Serve the daemon's MCP gateway on standard input and output, as an agent",
		Long: `Serve the daemon's MCP gateway on standard input and output, for a client that
supports only the stdio transport. The process has the agent's token, but no
upstream server's credentials.`,
		Example: `  {"mcpServers": {"parmana": {"command": "parmanactl", "args": ["mcp"],
    "env": {"PARMANA_URL": "https://parmana.example.com", "PARMANA_TOKEN": "pmn_…"}}}}`,
		Args: cli.RequireArgs(0, 0),
		RunE: func(c *cobra.Command, _ []string) error {
			agent, err := client.NewAgent(a.config, a.token)
			if err != nil {
				return fmt.Errorf("%w; see --url and --token, or PARMANA_URL and PARMANA_TOKEN", err)
			}
			return serveStdioProxy(c.Context(), agent)
		},
	}
}

func serveStdioProxy(ctx context.Context, agent *client.Agent) error {
	localConnection, err := new(mcp.StdioTransport).Connect(ctx)
	if err != nil {
		return err
	}
	var inFlightRequests sync.WaitGroup
	defer inFlightRequests.Wait()
	for {
		message, err := localConnection.Read(ctx)
		if errors.Is(err, io.EOF) || ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		if request, ok := message.(*jsonrpc.Request); ok {
			inFlightRequests.Go(func() {
				response, err := forwardRequest(ctx, agent, request)
				if err != nil {
					response = &jsonrpc.Response{ID: request.ID, Error: &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "parmanactl mcp: " + err.Error()}}
				}
				if request.IsCall() {
					_ = localConnection.Write(ctx, response) // After a write error, the next read fails and ends the loop.
				}
			})
		}
	}
}

// forwardRequest forwards request to the gateway over a new connection. The gateway is stateless, and a shared connection would
// fail permanently when the daemon restarts.
func forwardRequest(ctx context.Context, agent *client.Agent, request *jsonrpc.Request) (jsonrpc.Message, error) {
	endpoint, httpClient := agent.NewGatewayClient()
	remoteConnection, err := (&mcp.StreamableClientTransport{Endpoint: endpoint, HTTPClient: httpClient}).Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer remoteConnection.Close()
	if err := remoteConnection.Write(ctx, request); err != nil || !request.IsCall() {
		return nil, err
	}
	return remoteConnection.Read(ctx)
}
