package api

import (
	"encoding/base64"
	"encoding/json/jsontext"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/internal/server/httpserver"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// allowInvalidUTF8Option is required because a problem may quote invalid UTF-8 from the request.
var allowInvalidUTF8Option = jsontext.AllowInvalidUTF8(true)

// authenticateCaller verifies the Authorization header, which contains an agent's token, or a person's login statement.
func (s *server) authenticateCaller(r *http.Request) (authn.Caller, error) {
	scheme, credential, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	credential = strings.TrimSpace(credential)
	switch {
	case strings.EqualFold(scheme, "Bearer"):
		return s.service.Authn.AuthenticateAgent(r.Context(), credential)
	case strings.EqualFold(scheme, "Parmana"):
		var login wire.Envelope
		if text, err := base64.StdEncoding.DecodeString(credential); err == nil && jsonvalue.Decode(text, &login) == nil {
			return s.service.Authn.AuthenticatePerson(r.Context(), login)
		}
		return authn.Caller{}, wire.Problemf(wire.CodeUnauthenticated, "the Parmana credential must be a base64-encoded envelope that contains a login statement")
	}
	return authn.Caller{}, wire.Problemf(wire.CodeUnauthenticated, "send an agent's token as Authorization: Bearer, or a person's login as Authorization: Parmana")
}

// authenticateAndReserveMemory authenticates the caller of r, and reserves memory for r. The handler must release the reservation.
func (s *server) authenticateAndReserveMemory(r *http.Request) (authn.Caller, memory.Reservation, error) {
	caller, err := s.authenticateCaller(r)
	if err != nil {
		return caller, memory.Reservation{}, err
	}
	reservation, err := s.service.Memory.Reserve(caller.GetClient())
	return caller, reservation, err
}

// maxEnvelopeBytes is the allowance for the signed statement or other fields around a request or document.
const maxEnvelopeBytes = 256 << 10

var (
	requestLimit       = memory.BodyLimit{MaxBytes: wire.MaxRequestBytes, Message: "a request may be at most 1 MiB; send a reference to large content"}
	previewLimit       = memory.BodyLimit{MaxBytes: wire.MaxRequestBytes + maxEnvelopeBytes, Message: requestLimit.Message}
	documentLimit      = memory.BodyLimit{MaxBytes: wire.MaxDocumentBytes + maxEnvelopeBytes, Message: "a document may be at most 4 MiB; split it into smaller documents"}
	anonymousBodyLimit = memory.BodyLimit{MaxBytes: maxEnvelopeBytes, Message: "a statement and its document may be at most 256 KiB without a login, and 4 MiB with one"}
)

// getDocumentLimit returns the larger limit only if caller is an authenticated person.
func getDocumentLimit(caller authn.Caller) memory.BodyLimit {
	if caller.IsPerson() {
		return documentLimit
	}
	return anonymousBodyLimit
}

// bufferPool reuses the buffers of small bodies, which is safe because parsing copies the bytes that it retains.
var bufferPool = sync.Pool{New: func() any { return new([memory.InitialBufferBytes]byte) }}

// parseBody reads the body of r up to limit, resizes reservation for the parsed value, and returns that value.
func parseBody[T any](w http.ResponseWriter, r *http.Request, reservation *memory.Reservation, limit memory.BodyLimit, parse func([]byte) (*T, error)) (*T, error) {
	buffer := bufferPool.Get().(*[memory.InitialBufferBytes]byte)
	defer bufferPool.Put(buffer)
	body, err := reservation.ReadBody(w, r, limit, buffer[:])
	if err != nil {
		return nil, err
	}
	if err := reservation.StartWork(httpserver.GetCancelableContext(r), memory.EstimateJSON(body), memory.QueueTimeout); err != nil {
		return nil, err
	}
	value, err := parse(body)
	if err != nil {
		return nil, newInputProblem(err)
	}
	return value, nil
}

func parseJSON[T any](data []byte) (*T, error) {
	text, err := jsonvalue.DecodeBOM(data)
	if err != nil {
		return nil, err
	}
	value := new(T)
	return value, jsonvalue.Decode(text, value)
}

// maxDiagnosticBytes limits the parts of a diagnostic that quote the request, because no memory reservation accounts
// for a problem response.
const maxDiagnosticBytes = 1 << 10

func newInputProblem(err error) error {
	diagnostic := new(*jsonvalue.ToDiagnostic(err))
	if len(diagnostic.Pointer) > maxDiagnosticBytes {
		diagnostic.Pointer = "" // The line and column still locate the error.
	}
	if len(diagnostic.Message) > maxDiagnosticBytes {
		diagnostic.Message = diagnostic.Message[:maxDiagnosticBytes] + "…"
	}
	problem := wire.Problemf(diagnostic.Code, "%v", diagnostic)
	problem.Diagnostics = []jsonvalue.Diagnostic{*diagnostic}
	return problem
}

// parameterReader reads a request's path and query parameters, and records the first error. An unknown parameter
// is an error, because ignoring a misspelled filter would return more results than the approver requested.
type parameterReader struct {
	request *http.Request
	// reservation is set only by newReadHandler.
	reservation  *memory.Reservation
	unreadValues url.Values
	knownNames   []string
	err          error
}

func newParameterReader(r *http.Request) *parameterReader {
	values, err := url.ParseQuery(r.URL.RawQuery)
	p := &parameterReader{request: r, unreadValues: values}
	p.recordError("the query string", err)
	return p
}

func (p *parameterReader) recordError(name string, err error) {
	if err != nil && p.err == nil {
		p.err = wire.Problemf(jsonvalue.CodeInvalidField, "%s: %v", name, err)
	}
}

func (p *parameterReader) readString(name string) string {
	if len(p.unreadValues[name]) > 1 {
		p.recordError(name, errors.New("the parameter is repeated; specify it once"))
	}
	value := p.unreadValues.Get(name)
	p.knownNames = append(p.knownNames, name)
	delete(p.unreadValues, name)
	return value
}

func (p *parameterReader) readEnum(name string, allowedValues ...string) string {
	value := p.readString(name)
	if value != "" && !slices.Contains(allowedValues, value) {
		p.recordError(name, errors.New("expected "+strings.Join(allowedValues, " or ")))
	}
	return value
}

// readParameter parses the query parameter name. It returns the zero value if the parameter is absent or empty.
func readParameter[T any](p *parameterReader, name string, parse func(string) (T, error)) (value T) {
	if text := p.readString(name); text != "" {
		var err error
		value, err = parse(text)
		p.recordError(name, err)
	}
	return value
}

func (p *parameterReader) readPathID() wire.ID {
	id, err := wire.ParseID(p.request.PathValue("id"))
	if err != nil {
		p.err = wire.Problemf(wire.CodeNotFound, "the id in the path is invalid: %v", err)
	}
	return id
}

func (p *parameterReader) readPathKind() wire.DocumentKind {
	kind := wire.DocumentKind(p.request.PathValue("kind"))
	if !slices.Contains(validator.ListProposalKinds(), kind) {
		p.err = wire.Problemf(wire.CodeNotFound, "the document kind in the path must be one of %v", validator.ListProposalKinds())
	}
	return kind
}

// checkParameters returns the first error, or an error for an unknown parameter. Call it after reading every parameter.
func (p *parameterReader) checkParameters() error {
	if names := slices.Sorted(maps.Keys(p.unreadValues)); len(names) > 0 && p.err == nil {
		return wire.Problemf(jsonvalue.CodeUnknownField, "%s is not a parameter of this endpoint; %s", hint.QuoteText(names[0]), hint.SuggestName(names[0], p.knownNames, "remove it"))
	}
	return p.err
}
