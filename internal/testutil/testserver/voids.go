package testserver

import (
	"fmt"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// ReportResult reports, as Agent, the result of the permit at entryIndex.
func (d *Deployment) ReportResult(entryIndex int64, status wire.ResultStatus, reference string) Response {
	return d.SendRequest(fmt.Sprintf("POST /v1/decisions/%d/result", entryIndex), "Bearer "+d.Token, EncodeJSON(d.t, wire.Result{Status: status, Reference: reference}).String())
}

// GetPermit returns the state of the permit at entryIndex.
func (d *Deployment) GetPermit(entryIndex int64) *wire.Permit {
	d.t.Helper()
	permit := new(wire.Permit)
	require.NoError(d.t, jsonvalue.Decode(d.RequireStatus("200", d.SendGet(fmt.Sprint("/v1/permits/", entryIndex))).Body.AppendCanonical(nil), permit))
	return permit
}

// ProposeVoid has asha propose to void the permit at entryIndex. returnReference may be empty.
func (d *Deployment) ProposeVoid(entryIndex int64, returnReference string) Proposal {
	d.t.Helper()
	return d.ProposeDocument("asha", wire.KindVoid, EncodeJSON(d.t, d.GetPermit(entryIndex).NewVoid("The bank rejected it.", returnReference)))
}
