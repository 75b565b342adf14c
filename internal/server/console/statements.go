package console

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// statementBuilder builds an unsigned statement from the request's form.
type statementBuilder func(*requestContext) (approvals.Statement, error)

// statementBuilders maps each operation in /sign/{operation} to its builder. A statement always matches the
// displayed page: a proposal is immutable, and a request's form value includes a digest of the displayed fields.
var statementBuilders = map[string]statementBuilder{
	"approve":  (*requestContext).buildApproval,
	"decline":  (*requestContext).buildDecline,
	"propose":  (*requestContext).buildProposal,
	"step-up":  newProposalClosureBuilder(approvals.TypeStepUp),
	"reject":   newProposalClosureBuilder(approvals.TypeRejection),
	"withdraw": newProposalClosureBuilder(approvals.TypeWithdrawal),
	"revoke": func(rc *requestContext) (approvals.Statement, error) {
		return rc.addHeaderFields(approvals.Statement{Type: approvals.TypeKeyRevocation, RevokedKeyFingerprint: rc.getField("key")})
	},
	"freeze": func(rc *requestContext) (approvals.Statement, error) {
		return rc.addHeaderFields(approvals.Statement{Type: approvals.TypeFreeze, Scope: wire.Scope{Agent: rc.getField("agent")}, Reason: rc.getField("reason")})
	},
}

func (rc *requestContext) addHeaderFields(statement approvals.Statement) (approvals.Statement, error) {
	err := rc.service.Statements.SetHeaderFields(rc.r.Context(), rc.caller, &statement)
	return statement, err
}

// prepareStatement responds with the statement text for the user's passkey to sign. It has no side effects.
func (rc *requestContext) prepareStatement() error {
	buildStatement := statementBuilders[rc.r.PathValue("operation")]
	if buildStatement == nil {
		return wire.Problemf(wire.CodeNotFound, "there is no signing operation at this URL")
	}
	if err := rc.parseForm(); err != nil {
		return err
	}
	statement, err := buildStatement(rc)
	if err != nil {
		return err
	}
	response := scriptResponse{Message: rc.skippedMessage}
	if response.Statement, err = statement.Encode(); err != nil {
		return wire.Problemf(jsonvalue.CodeInvalidField, "%v", err)
	}
	for _, key := range render.ParseKeys(rc.user) {
		if key.Passkey != nil && key.Passkey.RelyingParty == rc.site {
			response.CredentialIDs = append(response.CredentialIDs, key.Passkey.CredentialID)
		}
	}
	return rc.writeJSON(http.StatusOK, response)
}

// buildApproval returns an approval for one selected request, or a batch for several. It skips each request
// that changed after the page was rendered, and records the reason in rc.skippedMessage.
func (rc *requestContext) buildApproval() (approvals.Statement, error) {
	selections := rc.r.PostForm["request"]
	if len(selections) == 0 || len(selections) > approvals.MaxBatchItems {
		return approvals.Statement{}, wire.Problemf(jsonvalue.CodeInvalidField, "select 1 to %d requests", approvals.MaxBatchItems)
	}
	batch, err := rc.addHeaderFields(approvals.Statement{Type: approvals.TypeBatch})
	if err != nil {
		return batch, err
	}
	var approval approvals.Statement
	for _, selection := range selections {
		id, _, _ := strings.Cut(selection, " ")
		pending, err := rc.getPendingRequest(id)
		if err != nil {
			return batch, err
		}
		view := rc.buildRequestView(pending)
		if !view.CanSign || view.EncodeSelection() != selection {
			rc.skippedMessage += formatSkipReason(view)
			continue
		}
		approval = admin.NewApproval(pending, view.signedSubject)
		approval.SetHeaderFields(batch.DeploymentID, batch.Signer, batch.IssuedAt, view.signedSubject.ValidityPeriod)
		approval.Checkpoint = batch.Checkpoint
		batch.Items = append(batch.Items, approval.ToBatchItem())
	}
	switch len(batch.Items) {
	case 0:
		return batch, wire.Problemf(wire.CodeRequestClosed, "nothing was signed.%s", rc.skippedMessage)
	case 1:
		return approval, nil
	}
	if _, err := batch.Encode(); err != nil {
		return batch, wire.Problemf(wire.CodeTooLarge, "the batch is too large for one signature; select fewer requests")
	}
	return batch, nil
}

func formatSkipReason(r *requestView) string {
	reason := "the request changed after the page loaded, so review it again"
	switch {
	case r.Status != wire.StatusOpen:
		reason = "the request is already " + string(r.Status)
	case r.Denial != nil:
		reason = "the request would be denied even with a signature"
	case !r.CanSign:
		reason = "the request requires a different signer"
	}
	return fmt.Sprintf(" %s was skipped: %s.", terminal.QuoteIfNeeded(r.GetDisplayName()), reason)
}

func (rc *requestContext) buildDecline() (approvals.Statement, error) {
	pending, err := rc.getPendingRequest(rc.getField("id"))
	if err == nil && !isAwaitingExecution(pending) {
		err = statemachine.NewClosedProblem(pending.ID, pending.Status)
	}
	if err != nil {
		return approvals.Statement{}, err
	}
	return rc.addHeaderFields(admin.NewDecline(pending, rc.getField("reason")))
}

// newProposalClosureBuilder returns the builder of a statement of statementType that closes a proposal.
func newProposalClosureBuilder(statementType approvals.Type) statementBuilder {
	return func(rc *requestContext) (approvals.Statement, error) {
		proposal, err := rc.getProposal(rc.getField("id"))
		if err == nil {
			err = statemachine.CheckCanClose(proposal, statementType, rc.user.Name)
		}
		if err == nil && statementType == approvals.TypeStepUp {
			err = rc.requireKeyAdditionChoice(admin.NewDraftFromProposal(proposal))
		}
		if err != nil {
			return approvals.Statement{}, err
		}
		statement := approvals.Statement{Type: statementType, Reason: rc.getField("reason")}
		if statementType == approvals.TypeStepUp {
			statement = approvals.NewChangeStatement(statementType, proposal.Change)
		}
		statement.ProposalID = proposal.ID
		return rc.addHeaderFields(statement)
	}
}

// recordStatement submits a signed statement to the service, which authorizes it by its signature and not by the session.
func (rc *requestContext) recordStatement() error {
	if err := rc.parseForm(); err != nil {
		return err
	}
	document, err := rc.parseDocumentField()
	if err != nil {
		return err
	}
	submission := &wire.Submission{Envelope: rc.readEnvelope(), Document: document}
	receipt, err := rc.service.Statements.RecordStatement(rc.r.Context(), submission)
	if err != nil {
		return err
	}
	return rc.writeJSON(http.StatusOK, describeReceipt(events.ParseStatement(submission.Envelope), receipt))
}

// describeReceipt returns the confirmation message for a recorded statement, and the page to open next.
func describeReceipt(statement approvals.Statement, receipt *wire.Receipt) scriptResponse {
	switch statement.Type {
	case approvals.TypeApproval:
		if receipt.Status == wire.StatusOpen {
			return scriptResponse{NextPath: "/inbox", Message: "Signed. The request still requires another person's signature."}
		}
		return scriptResponse{NextPath: "/inbox", Message: "Approved " + terminal.QuoteIfNeeded(cmp.Or(statement.ResourceID, statement.Action)) + ". The agent may now run it, once."}
	case approvals.TypeBatch:
		return scriptResponse{NextPath: "/inbox", Message: formatBatchResult(statement.Items, receipt.Items)}
	case approvals.TypeDecline:
		return scriptResponse{NextPath: "/inbox", Message: "Declined. The agent receives your reason."}
	case approvals.TypeProposal:
		return scriptResponse{NextPath: "/proposals/" + statement.Nonce.String(), Message: "Proposed. Nothing changes until a different person approves it."}
	case approvals.TypeStepUp:
		if statement.Kind == wire.KindVoid {
			return scriptResponse{NextPath: "/proposals", Message: "Approved. The permit at entry " + statement.Name + " is voided."}
		}
		return scriptResponse{NextPath: "/proposals", Message: fmt.Sprintf("Approved. The change to the %s %s is active.", statement.Kind, statement.Name)}
	case approvals.TypeFreeze:
		return scriptResponse{NextPath: "/documents/freeze", Message: fmt.Sprintf("Frozen: %s.", statement.Scope)}
	case approvals.TypeKeyRevocation:
		return scriptResponse{NextPath: "/documents/person/" + statement.Signer, Message: "The key is revoked. The revocation becomes final when a new key is approved."}
	case approvals.TypeRejection, approvals.TypeWithdrawal:
		return scriptResponse{NextPath: "/proposals", Message: "The proposal is closed, and no document changed."}
	case approvals.TypeApprovalRevocation, approvals.TypeLogin, approvals.TypeKeyReplacement:
	}
	return scriptResponse{NextPath: "/", Message: "The statement is recorded."}
}

func formatBatchResult(items []approvals.BatchItem, receipts []wire.ItemReceipt) string {
	signedCount := len(items)
	openCount := 0
	details := ""
	for i, receipt := range receipts {
		if receipt.Denial != nil {
			signedCount--
			details += " " + terminal.QuoteIfNeeded(cmp.Or(items[i].ResourceID, items[i].Action)) + " was skipped: " + strings.TrimSuffix(receipt.Denial.Reason, ".") + "."
		} else if receipt.Status == wire.StatusOpen {
			openCount++
		}
	}
	if openCount > 0 {
		details = " " + terminal.FormatCount(openCount, "of them still requires", "of them still require") + " another person's signature." + details
	}
	return "Signed " + terminal.FormatCount(signedCount, "request", "requests") + "." + details
}
