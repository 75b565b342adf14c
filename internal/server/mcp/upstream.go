package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sync/singleflight"

	"github.com/parmana/parmana/internal/outbound"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

const (
	// upstreamProtocolVersion is the latest MCP version in which a call is one request, with no caching or header mirroring.
	upstreamProtocolVersion = "2025-11-25"
	connectTimeout          = time.Minute
	// toolListTTL is how long a server's tool list is cached, unless the server notifies the gateway of a change.
	toolListTTL = 10 * time.Second
	// reconnectDelay prevents every call from restarting a server that fails to start.
	reconnectDelay   = time.Second
	maxTools         = 5000
	maxInFlightCalls = 256
)

// inheritedVariables are the only environment variables of the daemon that a server's process receives. The
// others may contain secrets.
var inheritedVariables = []string{
	"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TZ", "TMPDIR",
	"APPDATA", "LOCALAPPDATA", "PATHEXT", "PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "USERPROFILE",
}

// upstream is the client of one MCP server. It reconnects on demand if the connection has closed.
type upstream struct {
	name   string
	server Server
	logger *slog.Logger
	// gatewayContext is canceled when the gateway closes.
	gatewayContext context.Context //nolint:containedctx // A connection outlives the call that opened it.
	cachedList     atomic.Pointer[toolList]
	// isStale invalidates cachedList.
	isStale      atomic.Bool
	refreshGroup singleflight.Group
	// semaphore limits the calls in flight to maxInFlightCalls.
	semaphore chan struct{}
}

// connection is one MCP session with an upstream server.
type connection struct {
	*mcp.ClientSession
	transport *interceptingTransport
	isClosed  atomic.Bool
}

// toolList is a server's tools at fetchTime, or the error from fetching them.
type toolList struct {
	connection *connection
	tools      map[string]upstreamTool
	fetchTime  time.Time
	err        error
}

// upstreamTool is a tool's MCP definition, and the catalog entry that is derived from that definition.
type upstreamTool struct {
	wire.Tool
	definition *mcp.Tool
}

var errListTimeout = errors.New("timed out waiting for the server's tool list")

// getToolList returns a tool list that is no older than maxAge.
func (u *upstream) getToolList(ctx context.Context, maxAge time.Duration) *toolList {
	if list := u.cachedList.Load(); list != nil && u.isFresh(list, maxAge) {
		return list
	}
	select {
	case <-u.refreshGroup.DoChan("", u.refreshToolList):
		return u.cachedList.Load()
	case <-ctx.Done():
		return &toolList{err: errListTimeout}
	}
}

func (u *upstream) isFresh(list *toolList, maxAge time.Duration) bool {
	age := time.Since(list.fetchTime)
	if list.err != nil {
		return age < reconnectDelay
	}
	return age < maxAge && !u.isStale.Load() && !list.connection.isClosed.Load()
}

// refreshToolList replaces cachedList, and reconnects if necessary. singleflight dictates its signature.
func (u *upstream) refreshToolList() (any, error) {
	ctx, cancel := context.WithTimeout(u.gatewayContext, connectTimeout)
	defer cancel()
	u.isStale.Store(false)
	previousList := u.cachedList.Load()
	refreshedList := new(toolList)
	if previousList != nil && previousList.connection != nil {
		refreshedList.tools, refreshedList.err = previousList.connection.fetchTools(ctx)
		if refreshedList.err == nil {
			refreshedList.connection = previousList.connection
		} else {
			go previousList.connection.Close() // Close blocks until the connection's calls return.
		}
	}
	if refreshedList.connection == nil {
		refreshedList.connection, refreshedList.err = u.openConnection(ctx)
		if refreshedList.err == nil {
			refreshedList.tools, refreshedList.err = refreshedList.connection.fetchTools(ctx)
		}
	}
	refreshedList.fetchTime = time.Now()
	if refreshedList.err != nil {
		refreshedList.err = redactURLs(refreshedList.err)
		if previousList == nil || previousList.err == nil {
			u.logger.Warn("an MCP server is unreachable", "server", u.name, "error", refreshedList.err)
		}
	}
	u.cachedList.Store(refreshedList)
	return refreshedList, nil
}

var urlPattern = regexp.MustCompile(`(?i)https?://\S+`)

// redactURLs removes URLs from the message of err, because a URL may contain a credential.
func redactURLs(err error) error {
	return errors.New(urlPattern.ReplaceAllString(err.Error(), "[redacted URL]"))
}

func (u *upstream) openConnection(ctx context.Context) (*connection, error) {
	httpClient := outbound.NewClient(0)
	roundTripper := &headerRoundTripper{baseTransport: httpClient.Transport, headers: u.server.Headers}
	httpClient.Transport = roundTripper
	transport := &interceptingTransport{baseTransport: &mcp.StreamableClientTransport{Endpoint: u.server.URL, HTTPClient: httpClient}}
	if u.server.Command != "" {
		transport.baseTransport = &mcp.CommandTransport{Command: u.buildCommand(), TerminateDuration: time.Second}
	}
	client := mcp.NewClient(implementation, &mcp.ClientOptions{
		Capabilities:           &mcp.ClientCapabilities{},
		MultiRoundTrip:         &mcp.MultiRoundTripOptions{Disabled: true},
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { u.isStale.Store(true) },
	})
	session, err := client.Connect(ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: upstreamProtocolVersion})
	if err != nil {
		return nil, err
	}
	roundTripper.protocolVersion.Store(&session.InitializeResult().ProtocolVersion)
	conn := &connection{ClientSession: session, transport: transport}
	go func() {
		_ = conn.Wait()
		conn.isClosed.Store(true)
	}()
	return conn, nil
}

func (u *upstream) buildCommand() *exec.Cmd {
	command := exec.CommandContext(u.gatewayContext, u.server.Command, u.server.Args...)
	command.Dir = u.server.Cwd
	command.Env = formatEnvironment(u.server.buildEnvironment())
	return command
}

// buildEnvironment returns the environment variables of the server's process.
func (s *Server) buildEnvironment() map[string]string {
	environment := map[string]string{}
	for _, name := range inheritedVariables {
		if value, isSet := os.LookupEnv(name); isSet {
			environment[name] = value
		}
	}
	maps.Copy(environment, s.Env)
	return environment
}

// formatEnvironment returns NAME=VALUE pairs. It never returns nil, which would make exec.Cmd inherit the
// daemon's environment.
func formatEnvironment(environment map[string]string) []string {
	pairs := make([]string, 0, len(environment))
	for name, value := range environment {
		pairs = append(pairs, name+"="+value)
	}
	return pairs
}

// fetchTools reads every page of the server's tool list, and skips invalid definitions.
func (c *connection) fetchTools(ctx context.Context) (map[string]upstreamTool, error) {
	tools := map[string]upstreamTool{}
	cursor := ""
	for pageCount := 0; pageCount == 0 || cursor != ""; pageCount++ {
		response, err := c.transport.captureResponse(ctx, func(ctx context.Context) error {
			_, err := c.ListTools(ctx, &mcp.ListToolsParams{Cursor: cursor})
			return err
		})
		if err != nil {
			return nil, err
		}
		var page struct {
			Tools      []json.RawMessage `json:"tools"`
			NextCursor string            `json:"nextCursor"`
		}
		if response.Error != nil || json.Unmarshal(response.Result, &page) != nil || max(pageCount, len(tools)+len(page.Tools)) > maxTools {
			return nil, errors.Join(errors.New("the server did not return a valid list of at most 5,000 tools"), response.Error)
		}
		for _, data := range page.Tools {
			if tool, isValid := parseTool(data); isValid {
				tools[tool.definition.Name] = tool
			}
		}
		cursor = page.NextCursor
	}
	return tools, nil
}

// parseTool decodes the canonical form of data, so that the served definition is the one that the digest pins.
func parseTool(data []byte) (tool upstreamTool, isValid bool) {
	value, err := jsonvalue.Parse(data)
	if err != nil || json.Unmarshal(value.AppendCanonical(nil), &tool.definition) != nil || value.Get("inputSchema").Kind() != jsonvalue.KindObject {
		return tool, false
	}
	definition := tool.definition
	definition.InputSchema = value.Get("inputSchema")
	if definition.OutputSchema != nil {
		definition.OutputSchema = value.Get("outputSchema")
	}
	tool.Tool = wire.Tool{Effect: wire.Destructive, Digest: value.Digest(), Description: definition.Description}
	switch annotations := definition.Annotations; {
	case annotations != nil && annotations.ReadOnlyHint:
		tool.Effect = wire.Read
	case annotations != nil && annotations.DestructiveHint != nil && !*annotations.DestructiveHint:
		tool.Effect = wire.Write
	}
	return tool, validator.CheckToolName(definition.Name) == nil
}

// close waits for any refresh in progress, and then closes the connection.
func (u *upstream) close() {
	<-u.refreshGroup.DoChan("", func() (any, error) { return nil, nil })
	if list := u.cachedList.Load(); list != nil && list.connection != nil {
		_ = list.connection.Close()
	}
}
