package client

import (
	"context"
	"encoding/json/v2"

	"github.com/parmana/parmana/client/internal/transport"
	"github.com/parmana/parmana/wire"
)

// SubmitTurn evaluates a playbook against the conversation in request. Call it again after each tool result.
func (a *Agent) SubmitTurn(ctx context.Context, request *wire.TurnRequest) (*wire.Guidance, error) {
	return postJSON[wire.Guidance](ctx, a.connection, a.authorization, "/v1/turns", request)
}

// ReviewDraft checks the draft in request against the session's latest turn. A failed review is not an error: check the
// result's Outcome.
func (a *Agent) ReviewDraft(ctx context.Context, request *wire.DraftReviewRequest) (*wire.DraftReviewResult, error) {
	return postJSON[wire.DraftReviewResult](ctx, a.connection, a.authorization, "/v1/reviews", request)
}

func postJSON[Response, Request any](ctx context.Context, connection *transport.Connection, authorization, path string, request Request) (*Response, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	response, _, err := transport.ExchangeJSON[Response](ctx, connection, transport.Call{Path: path, Authorization: authorization, Body: body})
	return response, err
}
