package api

import (
	"context"
	"net/http"

	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/internal/server/httpserver"
	"github.com/parmana/parmana/wire"
)

var conversationBodyLimit = memory.BodyLimit{MaxBytes: wire.MaxRequestBytes, Message: "a conversation may be at most 1 MiB; omit its oldest messages"}

// estimateToolResults returns the memory for the tool results in turn. They are strings in the body, and a playbook
// parses the latest result of each tool as JSON.
func estimateToolResults(turn *wire.TurnRequest) (estimatedBytes int64) {
	latestResults := map[string]string{}
	for _, message := range turn.Messages {
		if message.Role == wire.RoleTool {
			latestResults[message.Name] = message.Content
		}
	}
	for _, result := range latestResults {
		estimatedBytes += memory.EstimateJSON(result) - memory.EstimateText(len(result))
	}
	return estimatedBytes
}

// newConversationHandler returns a handler for a call that may wait for a model.
func newConversationHandler[Request, Response any](s *server, checkRequest func(*Request) error, evaluate func(context.Context, authn.Caller, *Request) (Response, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		caller, reservation, err := s.authenticateAndReserveMemory(r)
		if err != nil {
			return err
		}
		defer reservation.Release()
		request, err := parseBody(w, r, &reservation, conversationBodyLimit, parseJSON[Request])
		if err != nil {
			return err
		}
		if err := checkRequest(request); err != nil {
			return newInputProblem(err)
		}
		if turn, isTurn := any(request).(*wire.TurnRequest); isTurn {
			if err := reservation.AddWork(httpserver.GetCancelableContext(r), estimateToolResults(turn), memory.QueueTimeout); err != nil {
				return err
			}
		}
		reservation.EndWork()
		result, err := evaluate(r.Context(), caller, request)
		if err != nil {
			return err
		}
		return writeResult(w, &reservation, http.StatusOK, result)
	}
}
