package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"

	"github.com/parmana/parmana/client/internal/transport"
	"github.com/parmana/parmana/wire"
)

// NewToken returns a random bearer token for an agent. Only its hash is ever enrolled.
func NewToken() string { return "pmn_" + rand.Text() + rand.Text() }

// Agent is the client with which an agent requests decisions. It is safe for concurrent use.
type Agent struct {
	connection    *transport.Connection
	authorization string
}

// NewAgent returns a client that authenticates with the bearer token. It sends no request.
func NewAgent(config Config, token string) (*Agent, error) {
	token = strings.TrimSpace(token)
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r >= unicode.MaxASCII }) {
		return nil, errors.New("the agent's token is missing or malformed; use the token that was printed when the agent was added")
	}
	connection, err := transport.Connect(transport.Config(config))
	if err != nil {
		return nil, err
	}
	return &Agent{connection: connection, authorization: "Bearer " + token}, nil
}

// Format implements fmt.Formatter. It omits the bearer token, so that logs never contain it.
func (a *Agent) Format(state fmt.State, _ rune) {
	_, _ = fmt.Fprint(state, "agent of ", a.connection.BaseURL)
}

// NotApprovedError is the error for any decision other than a permit. Answer.Outcome is pending or reject.
//
// With the code approval_used, Answer.Original is the permit issued to an earlier attempt, whose response may have
// been lost. Submit never returns it as a permit. An executor that uses Original.DecisionID as its idempotency key
// can safely resume from it.
type NotApprovedError struct{ Answer *wire.DecisionResponse }

func (e *NotApprovedError) Error() string {
	return fmt.Sprintf("not approved (%s): %s", e.Answer.Code, e.Answer.Reason)
}

// Submit requests a decision without waiting for approvals. The error is nil only for a permit, so checking the
// error is sufficient. Any other decision is returned as a *NotApprovedError.
func (a *Agent) Submit(ctx context.Context, request *wire.Request) (*wire.DecisionResponse, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	response, status, err := transport.ExchangeJSON[wire.DecisionResponse](ctx, a.connection, transport.Call{Path: transport.DecisionsPath, Authorization: a.authorization, Body: body})
	switch {
	case err != nil:
		return nil, err
	case response.Code == "" || status != response.HTTPStatus():
		return nil, fmt.Errorf("%s responded with status %d and no valid decision; check the URL", a.connection.BaseURL, status)
	case !response.IsPermit():
		return nil, &NotApprovedError{Answer: response}
	}
	return response, nil
}

// ErrExpired is returned by Await if the pending request expires unsigned. Submitting again opens a new pending
// request.
var ErrExpired = errors.New("the pending request expired before it was signed")

// Await is like Submit, but blocks until the request is permitted, is denied or expires, or until ctx is done. It
// retries across daemon restarts. If onPending is not nil, it is called with each pending response. Canceling ctx
// leaves the pending request open, and a later Await with the same request resumes waiting.
func (a *Agent) Await(ctx context.Context, request *wire.Request, onPending func(*wire.DecisionResponse)) (*wire.DecisionResponse, error) {
	for hasWaited := false; ; hasWaited = true {
		response, err := a.Submit(ctx, request)
		notApprovedErr, isDecision := errors.AsType[*NotApprovedError](err)
		switch {
		case isDecision && notApprovedErr.Answer.Pending != nil:
			if onPending != nil {
				onPending(notApprovedErr.Answer)
			}
			if err := a.waitForStatusChange(ctx, notApprovedErr.Answer.Pending.ID); err != nil {
				return nil, err
			}
		case !hasWaited || !transport.IsTransient(err):
			return response, err
		}
	}
}

// waitForStatusChange long-polls the pending request id, and returns nil when the request should be resubmitted.
func (a *Agent) waitForStatusChange(ctx context.Context, id wire.ID) error {
	for {
		pending, err := a.GetPendingRequest(ctx, id, 30*time.Second)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case transport.IsTransient(err):
		case err != nil:
			return err
		case pending.Status == wire.StatusExpired:
			return ErrExpired
		case pending.Status != wire.StatusOpen || pending.Denial != nil:
			return nil
		}
	}
}

// GetPendingRequest returns the agent's pending request id. If the request is open, the daemon long-polls for up to
// waitTimeout, with a maximum of one minute.
func (a *Agent) GetPendingRequest(ctx context.Context, id wire.ID, waitTimeout time.Duration) (*wire.PendingRequest, error) {
	pending, _, err := transport.ExchangeJSON[wire.PendingRequest](ctx, a.connection, transport.Call{
		Path: "/v1/pending/" + id.String(), Query: url.Values{"wait": {waitTimeout.String()}}, Authorization: a.authorization,
	})
	return pending, err
}

// NewGatewayClient returns the URL of the daemon's MCP gateway, and an HTTP client that authenticates as a.
func (a *Agent) NewGatewayClient() (endpoint string, httpClient *http.Client) {
	authorizedClient := *a.connection.Client
	authorizedClient.Timeout = 0
	authorizedClient.Transport = authorizingTransport{next: cmp.Or(authorizedClient.Transport, http.DefaultTransport), authorization: a.authorization}
	return a.connection.BaseURL + "/mcp", &authorizedClient
}

type authorizingTransport struct {
	next          http.RoundTripper
	authorization string
}

func (t authorizingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", t.authorization)
	return t.next.RoundTrip(request)
}
