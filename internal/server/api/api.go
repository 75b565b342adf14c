// Package api serves the HTTP API. It converts requests to service calls and results to responses, and contains
// no authorization rules. openapi.json specifies the API, and tests check the handlers against it.
package api

import (
	"context"
	"encoding/json/v2"
	"errors"
	"net/http"
	"strings"

	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/internal/server/httpserver"
	"github.com/parmana/parmana/internal/server/mcp"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

type server struct {
	service *service.Service
	gateway *mcp.Gateway
}

// handler writes a response, or returns an error for writeProblem to report.
type handler func(http.ResponseWriter, *http.Request) error

// listRoutes maps each "METHOD path" pattern to its handler. Each path has exactly one method.
func (s *server) listRoutes() map[string]handler {
	return map[string]handler{
		"POST /v1/decisions":                s.decideRequest,
		"POST /v1/decisions/{entry}/result": s.reportResult,
		"GET /v1/permits/{entry}":           newReadHandler(s, s.getPermit),
		"POST /v1/turns":                    newConversationHandler(s, (*wire.TurnRequest).Check, s.service.Conversations.EvaluateTurn),
		"POST /v1/reviews":                  newConversationHandler(s, (*wire.DraftReviewRequest).Check, s.service.Conversations.ReviewDraft),
		"GET /.well-known/jwks.json":        s.listTokenKeys,
		"POST /mcp":                         s.serveMCP,
		"GET /v1/upstreams":                 newReadHandler(s, s.listUpstreams),
		"GET /v1/pending":                   newReadHandler(s, s.listPendingRequests),
		"GET /v1/pending/{id}":              s.getPendingRequest,
		"POST /v1/previews":                 s.previewRequest,
		"POST /v1/statements":               s.recordStatement,
		"GET /v1/session":                   newReadHandler(s, s.getCallerInfo),
		"GET /v1/status":                    newReadHandler(s, s.getStatus),
		"GET /v1/documents/{kind}":          newReadHandler(s, s.listDocuments),
		"GET /v1/documents/{kind}/{name}":   newReadHandler(s, s.getDocument),
		"GET /v1/proposals":                 newReadHandler(s, s.listProposals),
		"GET /v1/proposals/{id}":            newReadHandler(s, s.getProposal),
		"POST /v1/history":                  s.runBacktest,
		"GET /v1/ledger":                    s.exportLedger,
		"GET /v1/events":                    newReadHandler(s, s.listEvents),
		"GET /v1/evidence/{entries}":        newReadHandler(s, s.getEvidence),
		"GET /v1/deployment":                s.getDeployment,
		"GET /v1/schemas/{kind}":            getSchema,
		"GET /openapi.json":                 getOpenAPI,
		"GET /healthz":                      checkHealth,
		"GET /readyz":                       s.checkReadiness,
	}
}

// New returns the API's handler.
func New(svc *service.Service, gateway *mcp.Gateway) http.Handler {
	s := &server{service: svc, gateway: gateway}
	mux := http.NewServeMux()
	for pattern, handle := range s.listRoutes() {
		method, path, _ := strings.Cut(pattern, " ")
		mux.Handle(path, s.wrapHandler(method, handle))
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.writeProblem(w, r, wire.Problemf(wire.CodeNotFound, "no endpoint matches the request path; /openapi.json lists the endpoints"))
	})
	return mux
}

func (s *server) wrapHandler(method string, handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != method && (r.Method != http.MethodHead || method != http.MethodGet) {
			w.Header().Set("Allow", method)
			s.writeProblem(w, r, wire.Problemf(wire.CodeMethodNotAllowed, "the endpoint accepts only the %s method", method))
		} else if err := handle(w, r); err != nil {
			s.writeProblem(w, r, err)
		}
	}
}

// writeProblem writes err as problem details. If err is not a *wire.Problem, its message is logged and not sent.
func (s *server) writeProblem(w http.ResponseWriter, r *http.Request, err error) {
	problem, isProblem := errors.AsType[*wire.Problem](err)
	if !isProblem {
		s.service.LogError("a request to "+r.Pattern+" failed", err)
		problem = wire.Problemf(wire.CodeUnavailable, "the daemon failed to process the request and logged the cause; retry the same request")
	}
	switch problem.StatusCode {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer, Parmana")
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		httpserver.SetRetryAfter(w, r, getRetryAfterSeconds(problem.Code))
	}
	body, _ := json.Marshal(problem, allowInvalidUTF8Option)
	writeResponse(w, problem.StatusCode, problemContentType, body)
}

// readUntilDisconnect calls read with a context that is canceled when the client of r disconnects. It replaces
// the error of a canceled read, which need not wrap context.Canceled, with a problem, so that it is not logged.
func readUntilDisconnect[T any](r *http.Request, read func(context.Context) (T, error)) (T, error) {
	ctx := httpserver.GetCancelableContext(r)
	result, err := read(ctx)
	if err != nil && ctx.Err() != nil {
		return result, wire.Problemf(wire.CodeUnavailable, "the client closed the connection; keep it open until the response arrives")
	}
	return result, err
}

func getRetryAfterSeconds(code jsonvalue.Code) string {
	if code == wire.CodeRateLimited || code == wire.CodeUnavailable {
		return "1"
	}
	return "60"
}

// These header values are shared to avoid allocations in every response.
var (
	jsonContentType    = []string{"application/json"}
	problemContentType = []string{"application/problem+json"}
	noStoreHeaderValue = []string{"no-store"}
	noSniffHeaderValue = []string{"nosniff"}
)

func writeJSON[T any](w http.ResponseWriter, status int, value T) error {
	body, err := json.Marshal(value)
	if err == nil {
		writeResponse(w, status, jsonContentType, append(body, '\n'))
	}
	return err
}

// writeResult is writeJSON for a request that has a reservation, which accounts for the response's memory until the
// response is written.
func writeResult[T any](w http.ResponseWriter, reservation *memory.Reservation, status int, value T) error {
	body, err := json.Marshal(value)
	if err == nil {
		body = append(body, '\n')
		reservation.ResizeForResponse(cap(body))
		writeResponse(w, status, jsonContentType, body)
	}
	return err
}

func writeResponse(w http.ResponseWriter, status int, contentType []string, body []byte) {
	header := w.Header()
	header["Content-Type"] = contentType
	header["Cache-Control"] = noStoreHeaderValue
	header["X-Content-Type-Options"] = noSniffHeaderValue
	w.WriteHeader(status)
	_, _ = w.Write(body) // A client that has disconnected can retry the request.
}
