package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// serveEcho runs the upstream MCP server at address, in a separate process as in production. It returns only with an error.
func serveEcho(address string) error {
	server := mcp.NewServer(&mcp.Implementation{Name: "echo"}, nil)
	for _, name := range []string{"read", "write"} {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(`{"type": "object"}`)}, func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: string(call.Params.Arguments)}}}, nil
		})
	}
	if address == "stdio" {
		return errors.Join(errors.New("the MCP client disconnected"), server.Run(context.Background(), new(mcp.StdioTransport)))
	}
	http.Handle("/{$}", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	http.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	return http.ListenAndServe(address, nil)
}

// benchmarkGateway times identical calls to one MCP server, directly and through the gateway.
func (b *benchmark) benchmarkGateway(ctx context.Context) error {
	fmt.Println("\nOne MCP client and one server, directly and through the gateway")
	newEchoCommand := func(address string) *exec.Cmd { return exec.CommandContext(ctx, os.Args[0], "-echo", address) }
	upstream, err := startProcess(ctx, filepath.Join(b.directory, "echo.log"), "/healthz", newEchoCommand)
	if err != nil {
		return err
	}
	defer upstream.stop()
	configPath := filepath.Join(b.directory, "mcp.json")
	text := fmt.Appendf(nil, `{"mcpServers": {"http": {"url": %q}, "stdio": {"command": %q, "args": ["-echo", "stdio"]}}}`, upstream.url, os.Args[0])
	if err := os.WriteFile(configPath, text, 0o600); err != nil {
		return err
	}
	d, err := b.startDaemon(ctx, "--mcp", configPath)
	if err != nil {
		return err
	}
	defer d.destroy()
	if err := activateDocumentText(ctx, d, wire.KindGuard, "all", `{"code": "all", "reason": "All tools are allowed.", "effect": "allow"}`); err != nil {
		return err
	}
	return errors.Join(b.timeCalls(ctx, d, "stdio", &mcp.CommandTransport{Command: newEchoCommand("stdio")}), b.timeCalls(ctx, d, "http", &mcp.StreamableClientTransport{Endpoint: upstream.url}))
}

// timeCalls alternates between direct calls, calls through the gateway, and decisions without a call.
func (b *benchmark) timeCalls(ctx context.Context, d *daemon, server string, directTransport mcp.Transport) (err error) {
	if err := activateDocumentText(ctx, d, wire.KindTool, server, `{"server": "`+server+`", "tools": {"read": {"effect": "read"}, "write": {"effect": "write"}}}`); err != nil {
		return err
	}
	endpoint, httpClient := d.agent.NewGatewayClient()
	var sessions [2]*mcp.ClientSession
	for i, transport := range []mcp.Transport{directTransport, &mcp.StreamableClientTransport{Endpoint: endpoint, HTTPClient: httpClient}} {
		if sessions[i], err = mcp.NewClient(&mcp.Implementation{Name: "bench"}, nil).Connect(ctx, transport, nil); err != nil {
			return err
		}
		defer sessions[i].Close()
	}
	for _, load := range []struct {
		tool                    string
		payloadBytes, callCount int
	}{{"read", 100, 100}, {"write", 100, 100}, {"write", 64 << 10, 20}} {
		var durations [3][]time.Duration
		for call := range load.callCount * len(durations) * b.roundCount {
			routeIndex := call / load.callCount % len(durations)
			text := fmt.Sprint(call, strings.Repeat("x", load.payloadBytes))
			startTime := time.Now()
			result := new(mcp.CallToolResult)
			if routeIndex < len(sessions) {
				result, err = sessions[routeIndex].CallTool(ctx, &mcp.CallToolParams{Name: []string{"", server + "__"}[routeIndex] + load.tool, Arguments: map[string]string{"text": text}})
			} else {
				_, err = d.agent.Submit(ctx, &wire.Request{Action: wire.FormatToolAction(server, load.tool), Parameters: jsonvalue.Object(jsonvalue.NewMember("text", jsonvalue.String(text)))})
			}
			if err != nil || result.IsError {
				return fmt.Errorf("calling tool %s of server %s failed (%w): %v", load.tool, server, err, result)
			}
			durations[routeIndex] = append(durations[routeIndex], time.Since(startTime))
		}
		getMedianMillis := func(routeIndex int) float64 { return computeMedian(durations[routeIndex]).Seconds() * 1000 }
		printResult("%s, %s of %d bytes: direct %.2f ms, gateway %.2f ms, overhead %.2f ms; decision only %.2f ms", server, load.tool, load.payloadBytes, getMedianMillis(0), getMedianMillis(1), getMedianMillis(1)-getMedianMillis(0), getMedianMillis(2))
	}
	return nil
}
