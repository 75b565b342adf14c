package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/internal/server/mcp/calls"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

const (
	// callTimeout is how long an upstream server has to respond. After it, the call's result is unknown.
	callTimeout = 10 * time.Minute
	// pollInterval is the delay between reads of an in-flight call's status.
	pollInterval = 50 * time.Millisecond
)

var resumeTool = &mcp.Tool{
	Name:        "parmana_resume",
	Description: "Resume an earlier call that required a person's approval or was still running. The gateway runs exactly the signed call, at most once.",
	InputSchema: json.RawMessage(`{"type":"object","required":["id"],"properties":{"id":{"type":"string","description":"The id that the earlier call returned."}}}`),
}

// handleCall reports every failure as a tool result, because clients do not show protocol errors to the model.
// In handleCall and its callees, ctx limits waiting and never cancels a write.
func (c *agentRequest) handleCall(ctx context.Context, name string, arguments []byte) *toolResult {
	ctx, cancel := context.WithDeadline(ctx, c.startTime.Add(clientWaitTimeout))
	defer cancel()
	reservation, err := c.service.Memory.Reserve(c.caller.GetClient())
	if err != nil {
		return c.describeError(err)
	}
	defer reservation.Release()
	if err := reservation.StartWork(ctx, memory.EstimateJSON(arguments), memory.QueueTimeout); err != nil {
		return c.describeError(err)
	}
	serverName, toolName, _ := strings.Cut(name, toolNameSeparator)
	action := jsonvalue.String(wire.FormatToolAction(serverName, toolName))
	request, err := wire.ParseRequest(fmt.Appendf(nil, `{"action":%s,"parameters":%s}`, action, cmp.Or(string(arguments), "null")))
	if err != nil {
		return newNotRunResult("the arguments are invalid: %s", jsonvalue.ToDiagnostic(err).Message)
	}
	var result *toolResult
	if name == resumeTool.Name {
		id := request.Parameters.Get("id")
		result, err = c.resumeCall(ctx, &reservation, strings.TrimSpace(cmp.Or(id.Text(), id.String())))
	} else {
		result, err = c.runCall(ctx, &reservation, *request, false)
	}
	if err != nil {
		return c.describeError(err)
	}
	return result
}

// describeError returns the result of a call that err prevented. If err is not a *wire.Problem, it is only logged.
func (g *Gateway) describeError(err error) *toolResult {
	if problem, ok := errors.AsType[*wire.Problem](err); ok {
		return newNotRunResult("%s (%s)", problem.Detail, problem.Code)
	}
	g.logger.Error("a tool call failed", "error", err)
	return newNotRunResult("the daemon failed to process the call and logged the cause; retry the call")
}

// resumeCall accepts as id a pending request's ID or a permit's entry index. An entry index only fetches a
// result, and never starts a call.
func (c *agentRequest) resumeCall(ctx context.Context, reservation *memory.Reservation, id string) (*toolResult, error) {
	entryIndex, err := strconv.ParseInt(id, 10, 64)
	isEntryIndex := err == nil
	if !isEntryIndex {
		pendingID, err := wire.ParseID(id)
		if err != nil {
			return newNotRunResult(`"id" must be the id that an earlier call returned`), nil //nolint:nilerr // The result reports the agent's input error.
		}
		pending, err := c.service.Inbox.GetPendingRequest(context.WithoutCancel(ctx), c.caller, reservation, pendingID, 0)
		if err != nil {
			return nil, err
		}
		entryIndex = pending.EntryIndex
	} else if err := c.reserveEntry(ctx, reservation, entryIndex); err != nil {
		return nil, err
	}
	request, err := c.tracker.GetRequest(context.WithoutCancel(ctx), c.agentName, entryIndex)
	if err != nil {
		return nil, err
	}
	if isEntryIndex {
		return c.fetchResult(ctx, *request, newAlreadyDeliveredResult(entryIndex))
	}
	return c.runCall(ctx, reservation, *request, true)
}

// reserveEntry resizes reservation for parsing the entry at entryIndex.
func (c *agentRequest) reserveEntry(ctx context.Context, reservation *memory.Reservation, entryIndex int64) error {
	estimatedBytes, err := c.service.Inbox.EstimateEntry(context.WithoutCancel(ctx), entryIndex)
	if err != nil {
		return err
	}
	return reservation.StartWork(ctx, estimatedBytes, memory.QueueTimeout)
}

// runCall requests a decision on request, and forwards the call if the decision is a permit.
func (c *agentRequest) runCall(ctx context.Context, reservation *memory.Reservation, request wire.Request, isResumed bool) (*toolResult, error) {
	serverName, toolName, _ := strings.Cut(request.Action, ".")
	u := c.upstreams[serverName]
	if u == nil {
		return c.fetchResult(ctx, request, newToolNotFoundResult())
	}
	// Every precondition is checked before the decision, which consumes the approval.
	list := u.getToolList(ctx, toolListTTL)
	tool, exists := list.tools[toolName]
	switch {
	case list.err != nil:
		return c.fetchResult(ctx, request, newNotRunResult("the server %s is busy or unreachable; retry the call later", serverName))
	case !exists:
		return c.fetchResult(ctx, request, newToolNotFoundResult())
	case !c.state.GetTool(request.Action).Matches(tool.Tool):
		return c.fetchResult(ctx, request, newNotRunResult("the tool's definition has changed since it was approved, so the tool is blocked until the new definition is approved"))
	}
	select {
	case u.semaphore <- struct{}{}:
	default:
		return newNotRunResult("the server %s has %d calls in flight; retry the call later", serverName, maxInFlightCalls), nil
	}
	response, permit, err := c.tracker.StartCall(context.WithoutCancel(ctx), c.caller, request, isResumed)
	if permit != nil {
		return c.dispatchCall(ctx, reservation, permit, func() calls.Result {
			defer func() { <-u.semaphore }()
			return u.sendCall(list.connection, toolName, cmp.Or(request.Parameters, jsonvalue.Object()))
		}), nil
	}
	<-u.semaphore
	if blockingCall, ok := errors.AsType[*calls.Call](err); ok {
		return c.fetchResult(ctx, request, newAlreadyDeliveredResult(blockingCall.EntryIndex))
	}
	if err != nil {
		return nil, err
	}
	return newNotPermittedResult(response), nil
}

// dispatchCall runs sendCall in a goroutine and waits for its result until ctx is done. Exactly one of the two
// goroutines records the result.
func (c *agentRequest) dispatchCall(ctx context.Context, reservation *memory.Reservation, permit *calls.DispatchPermit, sendCall func() calls.Result) *toolResult {
	results := make(chan calls.Result)
	detachSignal := make(chan struct{})
	// The call retains its arguments until the server responds, which can be after the client's request has ended.
	callReservation := reservation.Move()
	c.inFlightCalls.Go(func() {
		defer callReservation.Release()
		result := sendCall()
		select {
		case results <- result:
		case <-detachSignal:
			c.tracker.RecordResult(permit, result)
		}
	})
	timeoutSignal := ctx.Done()
	if permit.Repeatable {
		timeoutSignal = nil // The result of a read is not stored, so the client could not fetch it later.
	}
	select {
	case <-timeoutSignal:
		close(detachSignal)
		return newInFlightResult(permit.EntryIndex)
	case result := <-results:
		result.Delivered = c.isClientWaiting()
		c.tracker.RecordResult(permit, result)
		if result.Status == wire.Unknown {
			return newUnknownResult(permit.EntryIndex)
		}
		return parseToolResult(result.Reply)
	}
}

func (c *agentRequest) isClientWaiting() bool {
	return !c.isCanceled.Load() && c.requestContext.Err() == nil
}

// fetchResult returns the status or result of the incomplete call that is identical to request, or fallbackResult if
// there is none. It never starts a call.
func (c *agentRequest) fetchResult(ctx context.Context, request wire.Request, fallbackResult *toolResult) (*toolResult, error) {
	for {
		call, err := c.tracker.FindBlockingCall(context.WithoutCancel(ctx), c.agentName, request)
		switch {
		case call == nil:
			return fallbackResult, err
		case call.Status == wire.Unknown:
			return newUnknownResult(call.EntryIndex), nil
		case call.Status != "":
			if c.isClientWaiting() {
				if err := c.tracker.MarkDelivered(context.WithoutCancel(ctx), c.agentName, request, call.EntryIndex); err != nil {
					c.logger.Warn("failed to mark a call's result as delivered", "entry", call.EntryIndex, "error", err)
				}
			}
			return parseToolResult(call.Reply), nil
		}
		select {
		case <-ctx.Done():
			return newInFlightResult(call.EntryIndex), nil
		case <-time.After(pollInterval):
		}
	}
}

// sendCall sends the call once, with no retry. If the server may have accepted the call and no valid response
// arrives, the result is unknown.
func (u *upstream) sendCall(conn *connection, toolName string, arguments jsonvalue.Value) calls.Result {
	ctx, cancel := context.WithTimeout(u.gatewayContext, callTimeout)
	defer cancel()
	response, err := conn.transport.captureResponse(ctx, func(ctx context.Context) error {
		_, err := conn.CallTool(ctx, &mcp.CallToolParams{Name: toolName, Arguments: json.RawMessage(arguments.AppendCanonical(nil))})
		return err
	})
	var result *toolResult
	if err == nil {
		// The SDK also converts a broken stream to an error response, but its error has another type.
		if serverError, ok := response.Error.(*jsonrpc.Error); ok { //nolint:errorlint // A wrapped error comes from the SDK, not the server.
			reply, _ := newErrorResult("The server %s rejected this call: %s", u.name, serverError.Message).MarshalJSON()
			return calls.Result{Status: wire.Failed, Reply: reply}
		}
		result = parseToolResult(response.Result)
		err = response.Error
		if err == nil && result.members == nil {
			err = errors.New("the tool result is not a JSON object")
		}
	}
	if err != nil {
		u.isStale.Store(true)
		u.logger.Warn("an MCP server did not respond to a call", "server", u.name, "tool", toolName, "error", redactURLs(err))
	}
	switch {
	case errors.Is(err, errNotAccepted):
		reply, _ := newNotRunResult("the server %s was unreachable or did not accept the request; a new call requires a new decision", u.name).MarshalJSON()
		return calls.Result{Status: wire.Failed, Detail: errNotAccepted.Error(), Reply: reply}
	case err != nil:
		return calls.Result{Status: wire.Unknown, Detail: "the server did not respond"}
	case string(result.members["isError"]) == "true":
		return calls.Result{Status: wire.Failed, Reply: response.Result}
	}
	return calls.Result{Status: wire.Done, Reply: response.Result}
}
