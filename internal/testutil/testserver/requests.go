package testserver

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Response is an HTTP response with its body parsed as JSON.
type Response struct {
	StatusCode int
	Header     http.Header
	Body       jsonvalue.Value
}

// FormatStatus returns the status and code, such as "409 approval_used", or the status alone.
func (r Response) FormatStatus() string {
	return strings.TrimSpace(fmt.Sprint(r.StatusCode, " ", r.Body.Get("code").Text()))
}

// GetString returns the string value of field in the body.
func (r Response) GetString(field string) string { return r.Body.Get(field).Text() }

// GetEntryIndex returns the log index in the body's "entry" field.
func (r Response) GetEntryIndex() int64 {
	entry, _ := r.Body.Get("entry").Number().Int()
	return int64(entry)
}

// RequireStatus fails the test immediately unless response.FormatStatus() equals expectedStatus. It returns response.
func (d *Deployment) RequireStatus(expectedStatus string, response Response) Response {
	d.t.Helper()
	require.Equal(d.t, expectedStatus, response.FormatStatus(), response.Body.String())
	return response
}

// SendRequest sends one HTTP request. route is a method and a path, such as "GET /readyz". SendRequest is safe for
// concurrent use.
func (d *Deployment) SendRequest(route, authorization, body string) Response {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(d.t.Context(), method, d.URL+path, strings.NewReader(body))
	if !assert.NoError(d.t, err) {
		return Response{}
	}
	if authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	response, err := d.httpClient.Do(request)
	if !assert.NoError(d.t, err) {
		return Response{}
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	value, _ := jsonvalue.Parse(text)
	return Response{StatusCode: response.StatusCode, Header: response.Header, Body: value}
}

// RequestDecision sends request as Agent, with its Approvals set to presentedApprovals.
func (d *Deployment) RequestDecision(request *wire.Request, presentedApprovals ...wire.Envelope) Response {
	outgoingRequest := *request
	outgoingRequest.Approvals = presentedApprovals
	return d.SendRequest("POST /v1/decisions", "Bearer "+d.Token, string(outgoingRequest.AppendJSON(nil)))
}

// SubmitPending sends a request that must be pending, and returns its pending ID.
func (d *Deployment) SubmitPending(request *wire.Request) wire.ID {
	d.t.Helper()
	id, err := wire.ParseID(d.RequireStatus("428 approval_required", d.RequestDecision(request)).Body.Get("pending").Get("id").Text())
	require.NoError(d.t, err)
	return id
}

// GetPendingStatus returns a pending request's status, as reported to Agent.
func (d *Deployment) GetPendingStatus(id wire.ID) string {
	return d.SendRequest("GET /v1/pending/"+id.String(), "Bearer "+d.Token, "").GetString("status")
}

// NewLoginHeader returns an Authorization header signed with the named key.
func (d *Deployment) NewLoginHeader(key string) string {
	return "Parmana " + base64.StdEncoding.EncodeToString(EncodeJSON(d.t, d.SignStatement(key, approvals.Statement{Type: approvals.TypeLogin})).AppendCanonical(nil))
}

// SendGet sends a GET request for path, authenticated as asha.
func (d *Deployment) SendGet(path string) Response {
	return d.SendRequest("GET "+path, d.NewLoginHeader("asha"), "")
}

// CountEntries returns the ledger's size.
func (d *Deployment) CountEntries() int {
	d.t.Helper()
	entryCount, _ := d.RequireStatus("200", d.SendGet("/v1/status")).Body.Get("entries").Number().Int()
	return entryCount
}

// SignAndSubmit signs a statement and sends it.
func (d *Deployment) SignAndSubmit(key string, statement approvals.Statement) Response {
	return d.SubmitStatement(wire.Submission{Envelope: d.SignStatement(key, statement)})
}

// SubmitStatement sends a signed statement.
func (d *Deployment) SubmitStatement(submission wire.Submission) Response {
	return d.SendRequest("POST /v1/statements", "", EncodeJSON(d.t, submission).String())
}

// ExportLedger writes the ledger to a new file, and returns its path.
func (d *Deployment) ExportLedger() string {
	d.t.Helper()
	auditor, err := admin.Login(d.t.Context(), d.NewClientConfig(), d.ID, d.GetKey("asha"))
	require.NoError(d.t, err)
	path := filepath.Join(d.t.TempDir(), "ledger.jsonl")
	require.NoError(d.t, files.Write(path, func(writer io.Writer) error {
		_, err := auditor.ExportLedger(d.t.Context(), writer, nil)
		return err
	}))
	return path
}

// GetCheckpoint returns the latest checkpoint, for a statement to witness.
func (d *Deployment) GetCheckpoint() approvals.WitnessedCheckpoint {
	d.t.Helper()
	session := d.SendGet("/v1/session")
	genesisEntry, err := ledger.DecodeGenesis([]byte(session.GetString("genesis")))
	require.NoError(d.t, err)
	tree, err := ledger.VerifyCheckpoint([]byte(session.GetString("checkpoint")), genesisEntry.Genesis.LogKey)
	require.NoError(d.t, err)
	return approvals.WitnessedCheckpoint{Size: tree.N, Root: tree.Hash}
}
