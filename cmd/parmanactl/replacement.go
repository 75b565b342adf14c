package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func (a *app) newSignReplacementCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "sign-replacement FILE",
		Short: "Authorize the replacement of a lost log key offline",
		Long: `Authorize the replacement of a lost log key offline.

FILE is the request from parmanad rotate-key --lost, or a copy that another person has
signed. The request is printed again with your signature added. It requires a maker and a
different checker, and each signature is valid for 72 hours.`,
		Example: "  parmanactl key sign-replacement request.json > signed-once.json",
		Args:    cli.RequireArgs(1, 1),
		RunE: func(c *cobra.Command, args []string) error {
			request, err := cli.ReadReplacementRequest(args[0])
			if err != nil {
				return err
			}
			if err := a.checkTrustedOffline(request.DeploymentID); err != nil {
				return err
			}
			if a.keyPath == "" {
				return errNoKey
			}
			a.showReplacementRequest(request)
			if err := a.requireConfirmation(c.Context(), "Has the operator confirmed this log key to you, and do you authorize it?"); err != nil {
				return err
			}
			key, err := a.loadSigner(c.Context())
			if err != nil {
				return err
			}
			if err := request.AddSignature(key, time.Now()); err != nil {
				return err
			}
			if len(request.Statements) == 1 {
				a.stderr.Linef("The request has 1 signature. It requires a second signature, by a different person.")
			}
			return terminal.PrintJSON(a.stdout, request)
		},
	}
}

// checkTrustedOffline requires deploymentID to equal --deployment, or else the ID pinned for the daemon's URL.
func (a *app) checkTrustedOffline(deploymentID jsonvalue.Digest) error {
	trustedDeploymentID := jsonvalue.Digest(a.deploymentID)
	if trustedDeploymentID == "" {
		trustedDeploymentID = a.readPinnedDeployment()
	}
	switch trustedDeploymentID {
	case deploymentID:
		return nil
	case "":
		return errors.New("no deployment is pinned for this URL; pass the deployment ID that you trust as --deployment")
	default:
		return wire.Problemf("deployment_changed", "the request is for the deployment %s, and you trust %s; ask the operator for the correct file", hint.QuoteText(string(deploymentID)), trustedDeploymentID)
	}
}

// showReplacementRequest writes to standard error, because standard output is reserved for the signed file.
func (a *app) showReplacementRequest(request *approvals.ReplacementRequest) {
	rows := [][]string{
		{"Deployment", string(request.DeploymentID)},
		{"New log key", request.LogKey},
		{"New token key", request.TokenKey},
		{"Log", fmt.Sprintf("%d entries, with the root %s", request.Checkpoint.Size, request.Checkpoint.Root)},
	}
	for _, envelope := range request.Statements {
		if signedStatement, err := approvals.VerifyEnvelope(envelope); err == nil {
			rows = append(rows, []string{"Signed with", signedStatement.KeyFingerprint + ", on " + terminal.FormatTime(signedStatement.IssuedAt)})
		}
	}
	a.stderr.Linef("Replace the deployment's lost log key\n")
	a.stderr.PrintTable("  ", rows)
	a.stderr.Linef("\nThe new key signs checkpoints and execution tokens. If you have a checkpoint that is larger than")
	a.stderr.Linef("this log, entries have been lost: do not sign until the operator explains why.")
}
