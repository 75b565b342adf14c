package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/wire"
)

func (a *app) newApproveCommand() *cobra.Command {
	var filter wire.InboxFilter
	var presignOptions presignFlags
	var shouldApproveAll bool
	c := &cobra.Command{
		Use:   "approve {ID... | --all | --request FILE --agent NAME | --agent NAME --action A --resource R --value N}",
		Short: "Sign requests",
		Long: `Sign requests. Each signature authorizes one execution of one request, exactly
as shown.

With --all, sign every request that the inbox lists under the same filters,
except flagged requests, which you must approve by ID.

With --request, pre-sign a request from a file before the agent sends it, and
print it with its approvals. A co-signer runs the same command on that output.

If a policy allows openParameters, pass an agent, an action, a resource and a
value to print an approval that leaves the other parameters unconstrained.`,
		Example: `  parmanactl approve 01a2d6b0-5c00-7a31-9c4e-3f1b7d20e6a5
  parmanactl approve --all --action 'expense:*' --max 5000
  parmanactl approve --request claim.json --agent expense-agent > signed.json`,
		Args: func(c *cobra.Command, args []string) error {
			return checkApproveUsage(c, len(args) > 0, shouldApproveAll, filter, presignOptions)
		},
		RunE: func(c *cobra.Command, args []string) error {
			if presignOptions.path != "" {
				return a.presignRequestFile(c.Context(), presignOptions, filter.Agent, filter.Signal)
			}
			if len(args) == 0 && !shouldApproveAll {
				return a.presignOpenApproval(c.Context(), presignOptions, filter)
			}
			return a.newIDHandler(func(ctx context.Context, caller *admin.Person, ids []wire.ID) error {
				return a.approveRequests(ctx, caller, ids, filter)
			})(c, args)
		},
	}
	addInboxFilterFlags(c, &filter)
	c.Flags().BoolVar(&shouldApproveAll, "all", false, "sign every open request that matches the filters")
	presignOptions.addFlags(c)
	return c
}

// checkApproveUsage rejects a flag that would be ignored, because the signer may rely on that flag.
func checkApproveUsage(c *cobra.Command, hasIDs, shouldApproveAll bool, filter wire.InboxFilter, presignOptions presignFlags) error {
	hasRequestFile := presignOptions.path != ""
	if !hasIDs && !shouldApproveAll && !hasRequestFile && filter.Agent != "" && filter.Action != "" && filter.Resource != "" && filter.MinAmount == nil && filter.MaxAmount == nil {
		return nil
	}
	filter.Signal = ""
	if hasRequestFile {
		if filter.Agent == "" {
			return errors.New("--request requires --agent NAME, because an approval is valid for one agent only")
		}
		filter.Agent = ""
	}
	selectedModes := slices.DeleteFunc([]bool{hasIDs, shouldApproveAll, hasRequestFile}, func(isSelected bool) bool { return !isSelected })
	switch {
	case len(selectedModes) != 1:
		return errors.New("usage: " + c.UseLine())
	case !shouldApproveAll && filter != wire.InboxFilter{}:
		return errors.New("filter flags require --all")
	case presignOptions.value != "":
		return errors.New("--value is valid only with --agent, --action and --resource, and no other filter or mode")
	case !hasRequestFile && presignOptions != presignFlags{}:
		return errors.New("--nonce and --valid-for require --request")
	}
	return nil
}

func (a *app) approveRequests(ctx context.Context, caller *admin.Person, ids []wire.ID, filter wire.InboxFilter) error {
	if err := requireApprover(caller); err != nil {
		return err
	}
	b := a.newSigningBatch()
	addApproval := func(request *wire.PendingRequest) {
		if request.Denial != nil {
			b.recordError(request.ID, newDeniedError(request.Denial))
		} else if filter.Signal == "" && len(request.Requirements) > 0 && isSignedBy(caller, &request.ApprovalView) {
			b.recordError(request.ID, newAlreadySignedError(caller))
		} else if subject, err := selectSubject(caller, &request.ApprovalView, filter.Signal); !b.recordError(request.ID, err) {
			b.addRequest(requestView{PendingRequest: request, subject: subject}, admin.PrepareApproval(request, subject))
		}
	}
	if len(ids) > 0 {
		b.visitSignableRequests(ctx, caller, ids, addApproval)
	} else if err := a.visitUnflaggedRequests(ctx, caller, filter, addApproval); err != nil {
		return err
	}
	return b.signRequests(ctx, caller, approveVerb)
}

// requireApprover returns an error if caller is not eligible to sign any request.
func requireApprover(caller *admin.Person) error {
	if err := engine.CheckSigner(engine.SignerQuery{Person: convertToPerson(caller)}); err != nil {
		return wire.Problemf(wire.CodeNotAuthorized, "%v", err)
	}
	return nil
}

func convertToPerson(caller *admin.Person) *wire.Person {
	return &wire.Person{Name: caller.Name, Roles: caller.Roles, Aliases: caller.Aliases}
}

// selectSubject returns the subject to sign for signal. If signal is empty, it selects a missing signal that caller is
// authorized to sign.
func selectSubject(caller *admin.Person, view *wire.ApprovalView, signal string) (admin.Subject, error) {
	if signal == "" {
		return admin.SelectEligibleSubject(view, convertToPerson(caller))
	}
	return admin.ExtractSubject(view, signal)
}

func isSignedBy(caller *admin.Person, view *wire.ApprovalView) bool {
	return slices.ContainsFunc(view.Signatures, func(s wire.Signature) bool { return s.Signer == caller.Name })
}

func newAlreadySignedError(caller *admin.Person) error {
	return wire.Problemf(wire.CodeAlreadySigned, "%s has already signed this request, and only one signature per person counts toward a quorum", caller.Name)
}

func newDeniedError(denial *wire.Denial) error {
	return wire.Problemf(denial.Code, "the request would be denied even when signed (%s): %s", denial.Code, denial.Reason)
}

// visitUnflaggedRequests calls visit for each request that matches filter, that caller can sign, and that is not flagged.
func (a *app) visitUnflaggedRequests(ctx context.Context, caller *admin.Person, filter wire.InboxFilter, visit func(*wire.PendingRequest)) error {
	visitedCount := 0
	for r, err := range caller.IteratePendingRequests(ctx, filter) {
		if err != nil {
			return err
		}
		if _, signerErr := selectSubject(caller, &r.ApprovalView, ""); signerErr != nil || isSignedBy(caller, &r.ApprovalView) {
			continue
		}
		if len(r.Duplicates)+r.UnexaminedCount > 0 {
			a.textOutput.Linef("Skipped as a likely duplicate: %s. Inspect it with parmanactl inbox %s", r.ID, r.ID)
			continue
		}
		if flags := render.ListFlags(&r.ApprovalView, admin.GetDisplaySubject(r, "").ToResourceRef()); len(flags) > 0 {
			a.textOutput.Linef("Skipped: %s. %s Inspect it with parmanactl inbox %s", r.ID, strings.Join(flags, " "), r.ID)
			continue
		}
		visit(r)
		visitedCount++
	}
	if visitedCount == 0 {
		a.textOutput.Linef("No requests remain to be signed.")
	}
	return nil
}

// signingBatch prints requests in full, and retains only the verdict to sign for each.
type signingBatch struct {
	batch
	table    requestTable
	verdicts []requestVerdict
}

type requestVerdict struct {
	id      wire.ID
	verdict admin.Verdict
}

func (a *app) newSigningBatch() *signingBatch {
	return &signingBatch{app: a, table: requestTable{app: a, isDetailed: true}}
}

func (b *signingBatch) addRequest(request requestView, verdict admin.Verdict) {
	b.table.addRequest(request)
	b.verdicts = append(b.verdicts, requestVerdict{id: request.ID, verdict: verdict})
}

// visitSignableRequests calls visit for each request in ids that can still be signed or declined, and records an error
// for each other ID. If a fetch aborts the batch, nothing is signed.
func (b *signingBatch) visitSignableRequests(ctx context.Context, caller *admin.Person, ids []wire.ID, visit func(*wire.PendingRequest)) {
	for _, id := range ids {
		request, err := caller.GetPendingRequest(ctx, id)
		if err == nil && request.Status != wire.StatusOpen && request.Status != wire.StatusSigned {
			err = statemachine.NewClosedProblem(id, request.Status)
		}
		if !b.recordError(id, err) {
			visit(request)
		} else if b.isAborted() {
			b.verdicts = nil
			return
		}
	}
}

const approveVerb = "Approve"

// signRequests finishes the table, prompts once with verb, and signs each verdict.
func (b *signingBatch) signRequests(ctx context.Context, caller *admin.Person, verb string) error {
	if len(b.verdicts) == 0 {
		return b.reportResults()
	}
	b.table.finishOutput()
	if verb == approveVerb {
		resourceIDs := make([]string, len(b.table.resources))
		for index, resource := range b.table.resources {
			resourceIDs[index] = resource.ResourceID
		}
		b.showWarnings(render.ListRepeatedResourceWarnings(resourceIDs))
	}
	if err := b.requireConfirmation(ctx, "%s %s as %s?", verb, terminal.FormatCount(len(b.verdicts), "request", "requests"), caller.Name); err != nil {
		return err
	}
	for i := 0; i < len(b.verdicts) && !b.isAborted(); i++ {
		id := b.verdicts[i].id
		receipt, err := caller.SubmitVerdict(ctx, b.verdicts[i].verdict)
		if !b.recordResult(id, receipt, err) {
			continue
		}
		if receipt.Status == wire.StatusOpen {
			b.textOutput.Linef("%s has your signature, at entry %s, and still requires another person's signature.", id, receipt.EntryIndex)
		} else {
			b.textOutput.Linef("%s is %s, at entry %s.", id, receipt.Status, receipt.EntryIndex)
		}
	}
	return b.reportResults()
}

func (a *app) newDeclineCommand() *cobra.Command {
	var reason string
	c := &cobra.Command{
		Use:     "decline ID...",
		Short:   "Decline requests, including signed requests that have not executed",
		Example: `  parmanactl decline 01a2d6b0-5c00-7a31-9c4e-3f1b7d20e6a5 --reason "A personal trip"`,
		Args:    cli.RequireArgs(1, -1),
		RunE: a.newIDHandler(func(ctx context.Context, caller *admin.Person, ids []wire.ID) error {
			b := a.newSigningBatch()
			b.visitSignableRequests(ctx, caller, ids, func(request *wire.PendingRequest) {
				b.addRequest(requestView{PendingRequest: request, subject: admin.GetDisplaySubject(request, "")}, admin.PrepareDecline(request, reason))
			})
			return b.signRequests(ctx, caller, "Decline")
		}),
	}
	c.Flags().StringVar(&reason, "reason", "", "the reason, which is returned to the agent")
	return c
}
