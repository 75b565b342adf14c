package api

import (
	"context"
	"net/http"
	"strings"

	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/internal/server/httpserver"
	"github.com/parmana/parmana/wire"
)

var resultBodyLimit = memory.BodyLimit{MaxBytes: 16 << 10, Message: "a result may be at most 16 KiB"}

// authenticateReporter also accepts an execution token, which, unlike an agent's token, is a three-part JWT.
func (s *server) authenticateReporter(r *http.Request) (authn.Caller, error) {
	_, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if strings.Count(token, ".") == 2 {
		return s.service.Authn.AuthenticateExecutor(r.Context(), strings.TrimSpace(token))
	}
	return s.authenticateCaller(r)
}

func (s *server) reportResult(w http.ResponseWriter, r *http.Request) error {
	caller, err := s.authenticateReporter(r)
	if err != nil {
		return err
	}
	entryIndex, err := parseEntryIndex(r.PathValue("entry"))
	if err != nil {
		return wire.Problemf(wire.CodeNotFound, "the path must contain the entry index from the decision response, such as /v1/decisions/42/result")
	}
	reservation, err := s.service.Memory.Reserve(caller.GetClient())
	if err != nil {
		return err
	}
	defer reservation.Release()
	result, err := parseBody(w, r, &reservation, resultBodyLimit, parseJSON[wire.Result])
	if err != nil {
		return err
	}
	receipt, err := s.service.Results.ReportResult(caller, entryIndex, *result)
	if err != nil {
		return err
	}
	return writeResult(w, &reservation, http.StatusOK, receipt)
}

func (s *server) getPermit(params *parameterReader) readFunc[*wire.Permit] {
	entryIndex, err := parseEntryIndex(params.request.PathValue("entry"))
	if err != nil {
		params.err = wire.Problemf(wire.CodeNotFound, "the path must contain the entry index from the permit's response, such as /v1/permits/42")
	}
	return func(ctx context.Context, caller authn.Caller) (*wire.Permit, error) {
		return s.service.Results.GetPermit(ctx, caller, entryIndex)
	}
}

func (s *server) listTokenKeys(w http.ResponseWriter, r *http.Request) error {
	return writeJSON(w, http.StatusOK, s.service.ListTokenKeys(r.Context()))
}

func (s *server) serveMCP(w http.ResponseWriter, r *http.Request) error {
	caller, reservation, err := s.authenticateAndReserveMemory(r)
	if err != nil {
		return err
	}
	defer reservation.Release()
	message, err := reservation.ReadBody(w, r, requestLimit, nil)
	if err != nil {
		return err
	}
	return s.gateway.Serve(w, r.WithContext(httpserver.GetCancelableContext(r)), caller, &reservation, message)
}

func (s *server) listUpstreams(params *parameterReader) readFunc[*wire.Page[wire.Upstream]] {
	return func(ctx context.Context, caller authn.Caller) (*wire.Page[wire.Upstream], error) {
		if _, err := s.service.Governance.GetSnapshot(ctx, caller, wire.KindTool); err != nil {
			return nil, err
		}
		params.reservation.EndWork()
		return &wire.Page[wire.Upstream]{Items: s.gateway.ListUpstreams(ctx)}, nil
	}
}
