package testserver

import (
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// ParseJSON returns the value of a JSON text.
func (d *Deployment) ParseJSON(text string) jsonvalue.Value {
	d.t.Helper()
	value, err := jsonvalue.Parse([]byte(text))
	require.NoError(d.t, err)
	return value
}

// ActivateExample activates the document at path, which is relative to the examples directory.
func (d *Deployment) ActivateExample(kind wire.DocumentKind, path string) {
	d.t.Helper()
	text, err := os.ReadFile(filepath.Join(GetModuleRoot(), "examples", path))
	require.NoError(d.t, err)
	d.ProposeAndApprove(kind, d.ParseJSON(string(text)))
}

// ActivateGuard activates a guard with the given code. fields contains its other JSON members.
func (d *Deployment) ActivateGuard(code, fields string) {
	d.t.Helper()
	d.ProposeAndApprove(wire.KindGuard, d.ParseJSON(`{"code": "`+code+`", "reason": "Says `+code+`.", `+fields+`}`))
}

// NewToolCall returns a request for action. parameters is a JSON object.
func (d *Deployment) NewToolCall(action, parameters string) *wire.Request {
	d.t.Helper()
	return &wire.Request{Action: action, Parameters: d.ParseJSON(parameters)}
}

// NewWholeRequestApproval returns an approval for a guard or a tool's default. nonce is a pending request's ID, or zero.
func NewWholeRequestApproval(request *wire.Request, nonce wire.ID) approvals.Statement {
	return approvals.Statement{Type: approvals.TypeApproval, Nonce: nonce, Agent: Agent, Action: request.Action, RequestDigest: request.Digest()}
}
