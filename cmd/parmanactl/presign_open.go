package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// presignOpenApproval pre-signs an approval for an action, a resource and an amount, leaving the other request parameters
// unconstrained.
func (a *app) presignOpenApproval(ctx context.Context, flags presignFlags, filter wire.InboxFilter) error {
	a.textOutput = a.stderr // Standard output is reserved for the approval.
	caller, err := a.login(ctx)
	if err != nil {
		return err
	}
	if _, err := caller.GetDocument(ctx, wire.KindAgent, filter.Agent); err != nil {
		return err
	}
	approvalSpec, err := caller.FindOpenSpec(ctx, filter.Action, filter.Signal)
	if err != nil {
		return err
	}
	subject := admin.Subject{Signal: approvalSpec.Signal, ResourceID: filter.Resource, ValidityPeriod: time.Duration(approvalSpec.ValidFor)}
	if _, isName := engine.ParseName(jsonvalue.String(filter.Resource)); !isName || (approvalSpec.Value == "") != (flags.value == "") {
		return errors.New("--resource must be a valid resource ID, and --value is required if and only if the policy's approval signal has a value")
	}
	rows := [][]string{{"agent", filter.Agent}, {"action", filter.Action}, {approvalSpec.ResourceID, terminal.QuoteIfNeeded(filter.Resource)}}
	if flags.value != "" {
		amount, err := jsonvalue.ParseNumber(flags.value)
		if err != nil {
			return err
		}
		subject.Value = amount.Value()
		rows = append(rows, []string{approvalSpec.Value, terminal.FormatAmount(amount.Value())})
	}
	a.textOutput.PrintTable("", append(rows, []string{"signal", terminal.QuoteIfNeeded(approvalSpec.Signal)}, []string{"LEFT OPEN", "every other parameter, such as the currency and the payee: the agent chooses, within the policy's rules"}))
	if err := a.requireConfirmation(ctx, "Approve one such request as %s?", caller.Name); err != nil {
		return err
	}
	approval, err := caller.PresignOpenApproval(ctx, filter.Agent, filter.Action, subject, admin.PresignOptions{Nonce: flags.nonce, ValidFor: time.Duration(flags.validityPeriod)})
	if err != nil {
		return err
	}
	a.textOutput.Linef(`Signed with the nonce %s. The agent must add this approval to its request's "approvals".`, events.ParseStatement(approval).Nonce)
	return terminal.PrintJSON(a.stdout, approval)
}

func (a *app) newRevokeApprovalCommand() *cobra.Command {
	var reason string
	c := &cobra.Command{
		Use:   "take-back {NONCE | FILE}",
		Short: "Revoke an unconsumed approval",
		Long: `Revoke an unconsumed approval. Identify it by the nonce that approve printed, a
pending request's ID, or the file that approve wrote. Co-signers' approvals with
the same nonce are also revoked.`,
		Example: `  parmanactl take-back signed.json --reason "The trip is canceled"`,
		Args:    cli.RequireArgs(1, 1),
		RunE: a.newLoginHandler(func(ctx context.Context, caller *admin.Person, args []string) error {
			nonce, err := resolveNonce(args[0], caller.Name)
			if err != nil {
				return err
			}
			if err := a.requireConfirmation(ctx, "Revoke every approval with the nonce %s, as %s?", nonce, caller.Name); err != nil {
				return err
			}
			receipt, err := caller.RevokeApproval(ctx, nonce, reason)
			if err != nil {
				return err
			}
			return printResult(a, receipt, func() {
				a.textOutput.Linef("No approval with the nonce %s can be used, from entry %s.", nonce, receipt.EntryIndex)
			})
		}),
	}
	c.Flags().StringVar(&reason, "reason", "", "the reason, which is returned to the agent")
	return c
}

// resolveNonce parses text as a nonce or, if that fails, returns the nonce of the approvals in the file at the path
// text. The file contains an approval or a request. If person signed any of its approvals, only those are considered.
func resolveNonce(text, person string) (wire.ID, error) {
	if nonce, err := wire.ParseID(text); err == nil {
		return nonce, nil
	}
	data, err := files.Read(text, wire.MaxRequestBytes)
	if err == nil {
		data, err = jsonvalue.DecodeBOM(data)
	}
	if err != nil {
		return wire.ID{}, err
	}
	file, _ := jsonvalue.Parse(data)
	var nonces, ownNonces []string
	for _, envelope := range slices.Concat([]jsonvalue.Value{file}, file.Get("approvals").Items()) {
		statement := events.ParseStatement(wire.Envelope{Statement: envelope.Get("statement").Text()})
		if statement.Type != approvals.TypeApproval {
			continue
		}
		nonces = append(nonces, statement.Nonce.String())
		if statement.Signer == person {
			ownNonces = append(ownNonces, statement.Nonce.String())
		}
	}
	if len(ownNonces) > 0 {
		nonces = ownNonces
	}
	slices.Sort(nonces)
	nonces = slices.Compact(nonces)
	switch len(nonces) {
	case 0:
		return wire.ID{}, errors.New(text + " contains no approval; pass the file that approve wrote, or the nonce")
	case 1:
		return wire.ParseID(nonces[0])
	default:
		return wire.ID{}, fmt.Errorf("%s contains approvals with the nonces %s; run take-back with each", text, strings.Join(nonces, ", "))
	}
}
