// Package mcp is the gateway for MCP clients. It stores the credentials of upstream MCP servers, serves their
// tools, and forwards a call only if the service permits it. It contains no authorization rules.
//
// A server's annotations on its own tools never affect a decision. A call is forwarded at most once, as the
// canonical JSON that approvers were shown.
package mcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/internal/server/mcp/calls"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/wire"
)

const (
	// toolNameSeparator joins a server name to a tool name. It is not a dot, which some clients reject.
	toolNameSeparator = "__"
	// clientWaitTimeout limits how long a client waits for any call except a read. Some clients time out after 5 seconds.
	clientWaitTimeout = 4 * time.Second
	// listUpstreamsTimeout limits how long ListUpstreams waits for the servers' tool lists.
	listUpstreamsTimeout = 30 * time.Second
)

var implementation = &mcp.Implementation{Name: "parmana", Version: "1"}

// Gateway proxies agents' tool calls to upstream servers. It is safe for concurrent use.
type Gateway struct {
	service    *service.Service
	tracker    *calls.Tracker
	logger     *slog.Logger
	upstreams  map[string]*upstream
	sdkHandler http.Handler
	// activeCalls maps each *agentRequest that is a tool call to its agent name and JSON-RPC ID. Clients that
	// share a token also share IDs, so a cancellation from one of them applies to all.
	activeCalls   sync.Map
	inFlightCalls sync.WaitGroup
	cancel        context.CancelFunc
}

// Start returns a gateway, which connects to servers in the background.
func Start(svc *service.Service, tracker *calls.Tracker, servers map[string]Server, logger *slog.Logger) *Gateway {
	gatewayContext, cancel := context.WithCancel(context.Background())
	gateway := &Gateway{service: svc, tracker: tracker, logger: logger, upstreams: map[string]*upstream{}, cancel: cancel}
	for name, server := range servers {
		u := &upstream{name: name, server: server, logger: logger, gatewayContext: gatewayContext, semaphore: make(chan struct{}, maxInFlightCalls)}
		gateway.upstreams[name] = u
		u.refreshGroup.DoChan("", u.refreshToolList)
	}
	server := mcp.NewServer(implementation, &mcp.ServerOptions{
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
		Instructions: "Some calls require a person's signature. The result of such a call states that the call has not run, and how to resume it.",
	})
	server.AddReceivingMiddleware(gateway.interceptToolRequests)
	// Every request requires a token, so DNS rebinding to a loopback address grants a web page no access.
	gateway.sdkHandler = mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server },
		&mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true, DisableLocalhostProtection: true})
	return gateway
}

// Close waits for in-flight calls until ctx is done. The results of the remaining calls are recorded as unknown.
func (g *Gateway) Close(ctx context.Context) {
	defer context.AfterFunc(ctx, g.cancel)()
	g.inFlightCalls.Wait()
	g.cancel()
	for _, u := range g.upstreams {
		u.close()
	}
}

// agentRequest is the state of one HTTP request from an agent.
type agentRequest struct {
	*Gateway
	caller    authn.Caller
	agentName string
	state     *statemachine.State
	startTime time.Time
	// isCanceled is set when the client sends a cancellation notification.
	isCanceled atomic.Bool
	// requestContext is canceled when the client disconnects.
	requestContext context.Context
}

type agentRequestKey struct{}

// rpcMessage has the members of a JSON-RPC message that the gateway reads without the SDK.
type rpcMessage struct {
	ID     jsontext.Value `json:"id"`
	Method string         `json:"method"`
	Params struct {
		Name      string         `json:"name"`
		Arguments jsontext.Value `json:"arguments"`
		RequestID jsontext.Value `json:"requestId"`
	} `json:"params"`
}

// Serve handles body, which is one JSON-RPC message or batch from the authenticated caller. reservation accounts for
// the memory of body.
func (g *Gateway) Serve(w http.ResponseWriter, r *http.Request, caller authn.Caller, reservation *memory.Reservation, body []byte) error {
	startTime := time.Now()
	agentName, state, err := g.tracker.GetAgentState(context.WithoutCancel(r.Context()), caller)
	if err != nil {
		return err
	}
	if err := reservation.StartWork(r.Context(), memory.EstimateText(len(body)), memory.QueueTimeout); err != nil {
		return err
	}
	request := &agentRequest{Gateway: g, caller: caller, agentName: agentName, state: state, startTime: startTime, requestContext: r.Context()}
	var message rpcMessage
	parseErr := json.Unmarshal(body, &message, lenientOptions)
	reservation.EndWork()
	hasValidID := message.ID.Kind() == '"' || message.ID.Kind() == '0'
	// A tool call bypasses the SDK, which would open a session and parse the message four times. That uses as much CPU
	// time as the decision.
	if parseErr == nil && message.Method == "tools/call" && hasValidID {
		g.activeCalls.Store(request, agentName+" "+string(message.ID))
		defer g.activeCalls.Delete(request)
		result := request.handleCall(r.Context(), message.Params.Name, message.Params.Arguments)
		return writeResponse(w, reservation, message.ID, result)
	}
	// In stateless mode, the SDK cannot match a cancellation to its call.
	if message.Method == "notifications/cancelled" {
		for activeCall, key := range g.activeCalls.Range {
			if key == agentName+" "+string(message.Params.RequestID) {
				activeCall.(*agentRequest).isCanceled.Store(true)
			}
		}
	}
	if err := reservation.StartWork(r.Context(), estimateSDKMemory(body), memory.QueueTimeout); err != nil {
		return err
	}
	// The calls in a batch have their own reservations, which must not queue behind this one.
	reservation.EndWork()
	w = reservingWriter{ResponseWriter: w, budget: g.service.Memory, client: caller.GetClient()}
	r.Body = io.NopCloser(bytes.NewReader(body))
	g.sdkHandler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), agentRequestKey{}, request)))
	return nil
}

// interceptToolRequests is SDK middleware for tools/list and tools/call. Only a call in a batch reaches it.
func (g *Gateway) interceptToolRequests(nextHandler mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		c := ctx.Value(agentRequestKey{}).(*agentRequest)
		ctx, cancel := context.WithDeadline(ctx, c.startTime.Add(clientWaitTimeout))
		defer cancel()
		switch request := request.(type) {
		case *mcp.ListToolsRequest:
			return c.listTools(ctx), nil
		case *mcp.CallToolRequest:
			return c.handleCall(ctx, request.Params.Name, request.Params.Arguments), nil
		}
		return nextHandler(ctx, method, request)
	}
}

// fetchToolLists queries every server concurrently. toolLists[i] corresponds to serverNames[i].
func (g *Gateway) fetchToolLists(ctx context.Context) (serverNames []string, toolLists []*toolList) {
	serverNames = slices.Sorted(maps.Keys(g.upstreams))
	toolLists = make([]*toolList, len(serverNames))
	var group sync.WaitGroup
	for i, name := range serverNames {
		group.Go(func() {
			toolLists[i] = g.upstreams[name].getToolList(ctx, 0)
			// Clients cache the result, so a server that is only slow contributes its previous tool list.
			if errors.Is(toolLists[i].err, errListTimeout) {
				toolLists[i] = cmp.Or(g.upstreams[name].cachedList.Load(), toolLists[i])
			}
		})
	}
	group.Wait()
	return serverNames, toolLists
}

// listTools returns the tools for which the agent could receive a permit, and whose definitions match the approved ones.
func (c *agentRequest) listTools(ctx context.Context) *mcp.ListToolsResult {
	result := &mcp.ListToolsResult{CacheScope: "private"}
	serverNames, toolLists := c.fetchToolLists(ctx)
	for i, serverName := range serverNames {
		for _, toolName := range slices.Sorted(maps.Keys(toolLists[i].tools)) {
			action := wire.FormatToolAction(serverName, toolName)
			tool := toolLists[i].tools[toolName]
			if c.state.IsActionAvailable(c.agentName, action) && c.state.GetTool(action).Matches(tool.Tool) {
				definition := *tool.definition
				definition.Name = serverName + toolNameSeparator + toolName
				result.Tools = append(result.Tools, &definition)
			}
		}
	}
	result.Tools = append(result.Tools, resumeTool)
	return result
}

// ListUpstreams returns each server's current tools as a catalog that a maker can propose.
func (g *Gateway) ListUpstreams(ctx context.Context) []wire.Upstream {
	ctx, cancel := context.WithTimeout(ctx, listUpstreamsTimeout)
	defer cancel()
	serverNames, toolLists := g.fetchToolLists(ctx)
	upstreams := make([]wire.Upstream, len(serverNames))
	for i, serverName := range serverNames {
		upstreams[i].Catalog = wire.Catalog{Server: serverName, Tools: map[string]wire.Tool{}}
		for toolName, tool := range toolLists[i].tools {
			upstreams[i].Tools[toolName] = tool.Tool
		}
		if toolLists[i].err != nil {
			upstreams[i].Failure = toolLists[i].err.Error()
		}
	}
	return upstreams
}

// ListWarnings returns a warning for each server that was unreachable at its last refresh or has no catalog in
// state, and for each tool whose definition has changed.
func (g *Gateway) ListWarnings(state *statemachine.State) (warnings []string) {
	for _, serverName := range slices.Sorted(maps.Keys(g.upstreams)) {
		list := g.upstreams[serverName].cachedList.Load()
		switch {
		case list == nil:
			continue
		case list.err != nil:
			warnings = append(warnings, fmt.Sprintf("The MCP server %s is unreachable: %v.", serverName, list.err))
		case state.GetLoadedDocument(wire.KindTool, serverName) == nil:
			warnings = append(warnings, fmt.Sprintf("The MCP server %s has no catalog. Propose one with: parmanactl tool import %s", serverName, serverName))
		}
		for _, toolName := range slices.Sorted(maps.Keys(list.tools)) {
			action := wire.FormatToolAction(serverName, toolName)
			if !state.GetTool(action).Matches(list.tools[toolName].Tool) {
				warnings = append(warnings, fmt.Sprintf("The tool %s has changed, and is blocked. Review it with: parmanactl tool import %s", action, serverName))
			}
		}
	}
	return warnings
}
