package main

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json/v2"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// workload is one kind of request, in the equivalent forms that Parmana and OPA decide.
type workload struct {
	outcome wire.Outcome
	// newDaemonTarget configures a new daemon for the workload.
	newDaemonTarget func(context.Context, *daemon) (loadTarget, error)
	// opaRule is the rule of expense.rego that decides the input from newOPAInput.
	opaRule     string
	newOPAInput func(approverKey ed25519.PrivateKey) (jsonvalue.Value, error)
}

// newSignedWorkload returns expense claims with a memo of memoBytes, each with its own approval.
func newSignedWorkload(memoBytes int) workload {
	return workload{
		outcome:         wire.Approve,
		newDaemonTarget: func(ctx context.Context, p *daemon) (loadTarget, error) { return p.newLoadTarget(ctx, memoBytes) },
		opaRule:         "decision",
		newOPAInput: func(approverKey ed25519.PrivateKey) (jsonvalue.Value, error) {
			claim := newClaim(memoBytes)
			approval, err := jwt.NewWithClaims(jwt.SigningMethodEdDSA, jwt.MapClaims{
				"action": claim.Action, "resourceId": claim.Parameters.Get("claimId"), "value": claim.Parameters.Get("amount"),
				"exp": time.Now().Add(time.Hour).Unix(),
			}).SignedString(approverKey)
			return jsonvalue.Object(
				jsonvalue.NewMember("action", jsonvalue.String(claim.Action)), jsonvalue.NewMember("target", jsonvalue.String(claim.Target)),
				jsonvalue.NewMember("parameters", claim.Parameters), jsonvalue.NewMember("signals", claim.Signals),
				jsonvalue.NewMember("approval", jsonvalue.String(approval))), err
		},
	}
}

// allowedCallWorkload is tool calls that write a file in a directory that a guard allows.
var allowedCallWorkload = workload{
	outcome: wire.Allow,
	newDaemonTarget: func(ctx context.Context, p *daemon) (loadTarget, error) {
		if err := activateDocumentText(ctx, p, wire.KindTool, "stdio", `{"server": "stdio", "tools": {"write": {"effect": "write"}}}`); err != nil {
			return loadTarget{}, err
		}
		err := activateDocumentText(ctx, p, wire.KindGuard, "drafts", `{"code": "drafts", "reason": "Drafts need no approval.", "effect": "allow",
			"conditions": [{"fact": "parameters.path", "operator": "path_within", "value": ["/share/drafts"]}]}`)
		newBody := func() ([]byte, error) { return json.Marshal(newFileWriteCall()) }
		return loadTarget{urls: []string{p.url + "/v1/decisions"}, token: p.token, outcome: wire.Allow, newBody: newBody}, err
	},
	opaRule:     "call",
	newOPAInput: func(ed25519.PrivateKey) (jsonvalue.Value, error) { return newFileWriteCall(), nil },
}

func newFileWriteCall() jsonvalue.Value {
	parameters := jsonvalue.Object(
		jsonvalue.NewMember("path", jsonvalue.String("/share/drafts/"+rand.Text()+".txt")),
		jsonvalue.NewMember("content", jsonvalue.String("Draft "+rand.Text())))
	return jsonvalue.Object(jsonvalue.NewMember("action", jsonvalue.String("stdio.write")), jsonvalue.NewMember("parameters", parameters))
}
