package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// presignFlags contains the flag values for pre-signing an approval, before the agent sends the request.
type presignFlags struct {
	path           string
	value          string
	nonce          wire.ID
	validityPeriod wire.Duration
}

func (f *presignFlags) addFlags(c *cobra.Command) {
	c.Flags().StringVar(&f.path, "request", "", "a request `file` to pre-sign")
	c.Flags().StringVar(&f.value, "value", "", "with --agent, --action and --resource, the `amount` to pre-sign")
	c.Flags().Func("nonce", "when pre-signing, a co-signer's `nonce` (default: the nonce of an approval in the file, or a new nonce)",
		func(text string) error { return f.nonce.UnmarshalText([]byte(text)) })
	addDurationFlag(c, &f.validityPeriod, "valid-for", "when pre-signing, the `duration` for which the approval is valid (default 1h)")
}

func readRequest(path string) (*wire.Request, error) {
	data, err := files.Read(path, wire.MaxRequestBytes)
	if err != nil {
		return nil, err
	}
	request, err := wire.ParseRequest(data)
	if err != nil {
		diagnostic := jsonvalue.ToDiagnostic(err)
		diagnostic.File = path
		return nil, diagnostic
	}
	return request, nil
}

func (a *app) presignRequestFile(ctx context.Context, flags presignFlags, agent, signal string) error {
	a.textOutput = a.stderr // Standard output is reserved for the signed request.
	request, err := readRequest(flags.path)
	if err != nil {
		return err
	}
	caller, err := a.login(ctx)
	if err != nil {
		return err
	}
	if err := requireApprover(caller); err != nil {
		return err
	}
	view, err := caller.PreviewRequest(ctx, agent, request)
	if err != nil {
		return err
	}
	if view.Denial != nil {
		return newDeniedError(view.Denial)
	}
	if isSignedBy(caller, view) {
		return newAlreadySignedError(caller)
	}
	subject, err := selectSubject(caller, view, signal)
	if err != nil {
		return err
	}
	// Co-signers share one nonce, so that their two signatures cannot authorize two executions.
	options := admin.PresignOptions{Nonce: flags.nonce, ValidFor: time.Duration(flags.validityPeriod)}
	if options.Nonce.IsZero() && len(view.Signatures) > 0 {
		options.Nonce = view.Signatures[0].Nonce
	} else if options.Nonce.IsZero() {
		options.Nonce = wire.NewID()
	}
	table := requestTable{app: a, isDetailed: true}
	table.addRequest(requestView{PendingRequest: &wire.PendingRequest{ApprovalView: *view}, subject: subject})
	table.finishOutput()
	if err := a.requireConfirmation(ctx, "Approve this request as %s?", caller.Name); err != nil {
		return err
	}
	approval, err := caller.PresignApproval(ctx, view, subject, options)
	if err != nil {
		return err
	}
	request.Approvals = append(request.Approvals, approval)
	a.textOutput.Linef("Signed with the nonce %s. The approval is single-use, and valid only for the agent %s.", options.Nonce, agent)
	if indentedJSON, _ := terminal.IndentJSON(request); len(indentedJSON) > wire.MaxRequestBytes/2 {
		a.stdout.Linef("%s", string(request.AppendJSON(nil))) // The indented form could exceed MaxRequestBytes.
		return nil
	}
	return terminal.PrintJSON(a.stdout, request)
}
