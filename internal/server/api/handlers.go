package api

import (
	"context"
	_ "embed"
	"errors"
	"net/http"
	"time"

	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/internal/server/httpserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// maxPollDuration limits a long poll on a pending request. A larger wait parameter is clamped to it.
const maxPollDuration = time.Minute

func (s *server) decideRequest(w http.ResponseWriter, r *http.Request) error {
	caller, reservation, err := s.authenticateAndReserveMemory(r)
	if err != nil {
		return err
	}
	defer reservation.Release()
	request, err := parseBody(w, r, &reservation, requestLimit, wire.ParseRequest)
	if err != nil {
		return err
	}
	response, err := s.service.Decisions.Decide(caller, request)
	if err != nil {
		return err
	}
	return writeResult(w, &reservation, response.HTTPStatus(), response)
}

func (s *server) recordStatement(w http.ResponseWriter, r *http.Request) error {
	// The statement's signature is the credential, so the Authorization header is optional.
	var caller authn.Caller
	if r.Header.Get("Authorization") != "" {
		var err error
		caller, err = s.authenticateCaller(r)
		if err != nil {
			return err
		}
	}
	reservation, err := s.service.Memory.Reserve(caller.GetClient())
	if err != nil {
		return err
	}
	defer reservation.Release()
	submission, err := parseBody(w, r, &reservation, getDocumentLimit(caller), parseJSON[wire.Submission])
	if err != nil {
		return err
	}
	receipt, err := s.service.Statements.RecordStatement(r.Context(), submission)
	if err != nil {
		return err
	}
	return writeResult(w, &reservation, http.StatusOK, receipt)
}

func (s *server) previewRequest(w http.ResponseWriter, r *http.Request) error {
	caller, reservation, err := s.authenticateAndReserveMemory(r)
	if err != nil {
		return err
	}
	defer reservation.Release()
	preview, err := parseBody(w, r, &reservation, previewLimit, parseJSON[wire.Preview])
	if err != nil {
		return err
	}
	view, err := s.service.Inbox.PreviewRequest(r.Context(), caller, preview)
	if err != nil {
		return err
	}
	return writeResult(w, &reservation, http.StatusOK, view)
}

// readFunc is a read-only service call whose parameters are already bound.
type readFunc[T any] func(context.Context, authn.Caller) (T, error)

// newReadHandler returns a handler that authenticates the caller, validates the parameters that bindParameters reads, and
// then calls the readFunc that bindParameters returns.
func newReadHandler[T any](s *server, bindParameters func(*parameterReader) readFunc[T]) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		caller, reservation, err := s.authenticateAndReserveMemory(r)
		if err != nil {
			return err
		}
		defer reservation.Release()
		params := newParameterReader(r)
		params.reservation = &reservation
		readResult := bindParameters(params)
		if err := params.checkParameters(); err != nil {
			return err
		}
		if err := startPageRead(r, caller, &reservation); err != nil {
			return err
		}
		result, err := readResult(r.Context(), caller)
		if err != nil {
			return err
		}
		return writeResult(w, &reservation, http.StatusOK, result)
	}
}

// startPageRead resizes reservation for a read of unknown size. The response can be large only if caller is a person.
func startPageRead(r *http.Request, caller authn.Caller, reservation *memory.Reservation) error {
	if !caller.IsPerson() {
		return nil
	}
	return reservation.StartWork(httpserver.GetCancelableContext(r), memory.PageBytes, memory.QueueTimeout)
}

func (s *server) getCallerInfo(*parameterReader) readFunc[*wire.CallerInfo] {
	return s.service.Governance.GetCallerInfo
}

func (s *server) getStatus(*parameterReader) readFunc[*wire.Status] {
	return s.service.Governance.GetStatus
}

func (s *server) getPendingRequest(w http.ResponseWriter, r *http.Request) error {
	caller, reservation, err := s.authenticateAndReserveMemory(r)
	if err != nil {
		return err
	}
	defer reservation.Release()
	params := newParameterReader(r)
	id := params.readPathID()
	waitTimeout := readParameter(params, "wait", func(text string) (time.Duration, error) {
		if waitTimeout, err := time.ParseDuration(text); err == nil && waitTimeout >= 0 {
			return min(waitTimeout, maxPollDuration), nil
		}
		return 0, errors.New("expected a duration with a unit, such as 30s")
	})
	if err := params.checkParameters(); err != nil {
		return err
	}
	var pending *wire.PendingRequest
	if waitTimeout == 0 {
		pending, err = s.service.Inbox.GetPendingRequest(r.Context(), caller, &reservation, id, 0)
	} else {
		pending, err = readUntilDisconnect(r, func(ctx context.Context) (*wire.PendingRequest, error) {
			return s.service.Inbox.GetPendingRequest(ctx, caller, &reservation, id, waitTimeout)
		})
	}
	if err != nil {
		return err
	}
	return writeResult(w, &reservation, http.StatusOK, pending)
}

func (s *server) listPendingRequests(params *parameterReader) readFunc[*wire.Page[*wire.PendingRequest]] {
	parseAmount := func(text string) (*jsonvalue.Number, error) {
		number, err := jsonvalue.ParseNumber(text)
		return &number, err
	}
	filter := wire.InboxFilter{
		Status:    wire.RequestStatus(params.readEnum("status", string(wire.StatusOpen), string(wire.StatusSigned))),
		Agent:     params.readString("agent"),
		Action:    params.readString("action"),
		Resource:  params.readString("resource"),
		Signal:    params.readString("signal"),
		MinAmount: readParameter(params, "min", parseAmount),
		MaxAmount: readParameter(params, "max", parseAmount),
	}
	cursor := readParameter(params, "after", parseEntryIndex)
	return func(ctx context.Context, caller authn.Caller) (*wire.Page[*wire.PendingRequest], error) {
		return s.service.Inbox.ListRequests(ctx, caller, filter, cursor)
	}
}

func (s *server) listDocuments(params *parameterReader) readFunc[*wire.Page[wire.DocumentRecord]] {
	kind := params.readPathKind()
	cursor := params.readString("after")
	return func(ctx context.Context, caller authn.Caller) (*wire.Page[wire.DocumentRecord], error) {
		return s.service.Governance.ListDocuments(ctx, caller, kind, cursor)
	}
}

func (s *server) getDocument(params *parameterReader) readFunc[*wire.DocumentRecord] {
	kind := params.readPathKind()
	name := params.request.PathValue("name")
	return func(ctx context.Context, caller authn.Caller) (*wire.DocumentRecord, error) {
		return s.service.Governance.GetDocument(ctx, caller, kind, name)
	}
}

func (s *server) listProposals(params *parameterReader) readFunc[*wire.Page[wire.Proposal]] {
	includeClosed := params.readEnum("status", "open", "all") == "all"
	cursor := readParameter(params, "after", wire.ParseID)
	return func(ctx context.Context, caller authn.Caller) (*wire.Page[wire.Proposal], error) {
		return s.service.Governance.ListProposals(ctx, caller, includeClosed, cursor)
	}
}

func (s *server) getProposal(params *parameterReader) readFunc[*wire.Proposal] {
	id := params.readPathID()
	return func(ctx context.Context, caller authn.Caller) (*wire.Proposal, error) {
		return s.service.Governance.GetProposal(ctx, caller, id)
	}
}

func (s *server) getDeployment(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, http.StatusOK, wire.Deployment{ID: s.service.GetDeploymentID()})
}

func getSchema(w http.ResponseWriter, r *http.Request) error {
	params := newParameterReader(r)
	kind := params.readPathKind()
	if params.err == nil {
		writeResponse(w, http.StatusOK, jsonContentType, validator.GetSchema(kind))
	}
	return params.err
}

// OpenAPI is the OpenAPI document that specifies the API.
//
//go:embed openapi.json
var OpenAPI []byte

func getOpenAPI(w http.ResponseWriter, _ *http.Request) error {
	writeResponse(w, http.StatusOK, jsonContentType, OpenAPI)
	return nil
}

func checkHealth(w http.ResponseWriter, _ *http.Request) error {
	writeResponse(w, http.StatusOK, jsonContentType, []byte(`{"status":"ok"}`+"\n"))
	return nil
}

func (s *server) checkReadiness(w http.ResponseWriter, r *http.Request) error {
	if err := s.service.CheckReady(r.Context()); err != nil {
		return err
	}
	return checkHealth(w, r)
}
