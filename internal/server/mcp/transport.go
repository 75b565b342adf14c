package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// interceptingTransport captures raw responses before the SDK decodes them. The SDK would round large
// numbers, and would resend a call whose result requests more input.
type interceptingTransport struct {
	baseTransport mcp.Transport
	mcp.Connection
	mutex           sync.Mutex
	pendingCaptures map[jsonrpc.ID]*responseCapture
}

// responseCapture receives the response to one request.
type responseCapture struct {
	id       jsonrpc.ID
	response atomic.Pointer[jsonrpc.Response]
	isPosted atomic.Bool
	// isRejected is set if a dial error or the HTTP status proves that the server did not process the request.
	isRejected atomic.Bool
}

type captureKey struct{}

var errNotAccepted = errors.New("the server did not accept the request")

func (t *interceptingTransport) Connect(ctx context.Context) (_ mcp.Connection, err error) {
	t.pendingCaptures = map[jsonrpc.ID]*responseCapture{}
	t.Connection, err = t.baseTransport.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (t *interceptingTransport) Write(ctx context.Context, message jsonrpc.Message) error {
	request, isRequest := message.(*jsonrpc.Request)
	capture, hasCapture := ctx.Value(captureKey{}).(*responseCapture)
	if hasCapture && isRequest && request.IsCall() {
		t.mutex.Lock()
		capture.id = request.ID
		t.pendingCaptures[request.ID] = capture
		t.mutex.Unlock()
	}
	return t.Connection.Write(ctx, message)
}

// Read returns an empty result to the SDK instead of a captured response.
func (t *interceptingTransport) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := t.Connection.Read(ctx)
	if response, isResponse := message.(*jsonrpc.Response); isResponse {
		t.mutex.Lock()
		defer t.mutex.Unlock()
		if capture := t.pendingCaptures[response.ID]; capture != nil {
			capture.response.CompareAndSwap(nil, response)
			return &jsonrpc.Response{ID: response.ID, Result: json.RawMessage("{}")}, nil
		}
	}
	return message, err
}

// captureResponse calls sendRequest, which must send one request. It returns the raw response, or an error if
// none arrived.
func (t *interceptingTransport) captureResponse(ctx context.Context, sendRequest func(context.Context) error) (*jsonrpc.Response, error) {
	capture := new(responseCapture)
	err := sendRequest(context.WithValue(ctx, captureKey{}, capture))
	t.mutex.Lock()
	defer t.mutex.Unlock()
	delete(t.pendingCaptures, capture.id)
	if response := capture.response.Load(); response != nil {
		return response, nil
	}
	if capture.isRejected.Load() {
		return nil, fmt.Errorf("%w: %w", errNotAccepted, err)
	}
	return nil, err
}

// headerRoundTripper adds a server's configured headers to each request. It also sets Mcp-Protocol-Version,
// which the SDK omits when its connection is wrapped.
type headerRoundTripper struct {
	baseTransport   http.RoundTripper
	headers         map[string]string
	protocolVersion atomic.Pointer[string]
}

func (h *headerRoundTripper) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	for name, value := range h.headers {
		request.Header.Set(name, value)
	}
	if version := h.protocolVersion.Load(); version != nil {
		request.Header.Set("Mcp-Protocol-Version", *version)
	}
	response, err := h.baseTransport.RoundTrip(request)
	// Only the first POST carries the JSON-RPC request. Later HTTP requests resume its stream or cancel it.
	capture, hasCapture := request.Context().Value(captureKey{}).(*responseCapture)
	if hasCapture && !capture.isPosted.Swap(true) {
		networkError, isNetworkError := errors.AsType[*net.OpError](err)
		isDialError := isNetworkError && networkError.Op == "dial"
		capture.isRejected.Store(isDialError || err == nil && slices.Contains(rejectionStatuses, response.StatusCode))
	}
	return response, err
}

// rejectionStatuses are the HTTP statuses that a server returns before it processes a call. 404 means that the
// session has expired.
var rejectionStatuses = []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusRequestEntityTooLarge, http.StatusTooManyRequests}
