package console

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// requestView is the template data for a pending request, as displayed to one user.
type requestView struct {
	*wire.PendingRequest
	Subject wire.ResourceRef
	// Signal is the approval signal that the user would sign.
	Signal        string
	signedSubject admin.Subject
	// Flags are the warnings other than DuplicateWarnings.
	Flags             []string
	DuplicateWarnings []render.DuplicateWarning
	// A signature also covers Parameters, OtherFields and AgentSignals.
	Parameters   []field
	OtherFields  []field
	AgentSignals []agentSignal
	Links        []string
	// IneligibleMessage explains why the user, although an approver, cannot sign.
	IneligibleMessage string
	// IsOutdated is true if the request is closed and its policy has changed since.
	IsOutdated     bool
	IsSignedByUser bool
	CanSign        bool
	CanDecline     bool
}

type field struct{ Name, Value string }

// agentSignal is a signal that the agent sent, or that the policy expects from the agent.
type agentSignal struct {
	Name, Value string
	// IsTrusted is true if the policy uses the value without verification. Reason is the policy's justification.
	IsTrusted bool
	Reason    string
}

// FormatDecimalAmount returns the amount for console.js to sum, or "" if it is not a number without an exponent.
func (r *requestView) FormatDecimalAmount() string {
	text := r.Subject.Value.String()
	if r.Subject.Value.Kind() != jsonvalue.KindNumber || strings.Contains(text, "e") {
		return ""
	}
	return text
}

// GetDisplayName returns the resource ID, or the action if the request has no resource, as for a tool call.
func (r *requestView) GetDisplayName() string { return cmp.Or(r.Subject.ResourceID, r.Request.Action) }

// IsFlagged reports whether the request has a warning, in which case "select all" skips it.
func (r *requestView) IsFlagged() bool { return len(r.Flags)+len(r.DuplicateWarnings) > 0 }

// FoldResourceID returns the key by which console.js detects two selected requests for one resource.
func (r *requestView) FoldResourceID() string { return fold.FoldName(r.Subject.ResourceID) }

// FormatRequirement describes the signatures that requirement still lacks.
func (r *requestView) FormatRequirement(requirement wire.ApprovalRequirement) string {
	return render.FormatRequirement(&r.ApprovalView, requirement)
}

// EncodeSelection returns the form value that approves the request as displayed: its ID and a digest. The digest
// changes with the policy, the subject or the required signal, and when a duplicate is signed or approved.
func (r *requestView) EncodeSelection() string {
	var signedDuplicateIndexes []int64
	for _, duplicate := range r.Duplicates {
		if len(duplicate.Signers) > 0 || duplicate.Status == wire.StatusUsed {
			signedDuplicateIndexes = append(signedDuplicateIndexes, duplicate.EntryIndex)
		}
	}
	digest := jsonvalue.ComputeDigest(fmt.Appendf(nil, "%q %q %s %q %v %v", r.Signal, r.Subject.ResourceID, r.Subject.Value, r.Subject.Currency, r.Policy, signedDuplicateIndexes))
	return r.ID.String() + " " + string(digest[len(digest)-32:])
}

// hasRequiredSignature reports whether a quorum of pending depends on a signature by signerName. If two people
// sign a signal concurrently and exceed its quorum, it is false for both, so either can sign the next signal.
func hasRequiredSignature(pending *wire.PendingRequest, signerName string) bool {
	return slices.ContainsFunc(pending.Signatures, func(signature wire.Signature) bool {
		otherSignatures := slices.DeleteFunc(slices.Clone(pending.Signatures), func(other wire.Signature) bool {
			return other.Signer == signerName || other.Signal != signature.Signal
		})
		return signature.Signer == signerName && len(otherSignatures) < max(1, pending.GetSpec(signature.Signal).Quorum)
	})
}

// isAwaitingExecution reports whether pending is open, or is signed and not yet consumed.
func isAwaitingExecution(pending *wire.PendingRequest) bool {
	return pending.Status == wire.StatusOpen || pending.Status == wire.StatusSigned
}

func (rc *requestContext) buildRequestView(pending *wire.PendingRequest) *requestView {
	isApprover := engine.CheckSigner(engine.SignerQuery{Person: rc.user}) == nil
	// admin.SelectEligibleSubject calls engine.CheckSigner for each missing signature.
	subject, eligibilityErr := admin.SelectEligibleSubject(&pending.ApprovalView, rc.user)
	if len(pending.Requirements) == 0 || eligibilityErr != nil {
		subject = admin.GetDisplaySubject(pending, "")
	}
	isSignable := pending.Status == wire.StatusOpen && pending.Denial == nil
	view := &requestView{
		PendingRequest: pending,
		Subject:        subject.ToResourceRef(),
		Signal:         subject.Signal,
		signedSubject:  subject,
		Links:          render.ListLinks(&pending.ApprovalView),
		IsOutdated:     pending.OpeningPolicy.ID != "" && pending.OpeningPolicy != pending.Policy,
		IsSignedByUser: slices.ContainsFunc(pending.Signatures, func(s wire.Signature) bool { return s.Signer == rc.user.Name }),
		CanSign:        isApprover && isSignable && eligibilityErr == nil && !hasRequiredSignature(pending, rc.user.Name),
		CanDecline:     isApprover && isAwaitingExecution(pending),
	}
	if isApprover && eligibilityErr != nil && len(pending.Requirements) > 0 && !view.IsSignedByUser {
		view.IneligibleMessage = "You cannot sign this request: " + eligibilityErr.Error() + "."
	}
	if view.IsOutdated {
		pending.Policy = pending.OpeningPolicy
		pending.UnverifiedSignals = nil
	}
	view.DuplicateWarnings = render.ListDuplicateWarnings(&pending.ApprovalView)
	view.Flags = render.ListFlags(&pending.ApprovalView, view.Subject)
	if view.Subject.Value.Kind() == jsonvalue.KindNumber && view.FormatDecimalAmount() == "" {
		view.Flags = append(view.Flags, "The amount has an unusual magnitude.")
	}
	request := &pending.Request
	for _, parameter := range request.Parameters.Members() {
		view.Parameters = append(view.Parameters, field{Name: terminal.QuoteIfNeeded(parameter.Name), Value: terminal.FormatAmount(parameter.Value)})
	}
	for _, other := range []field{{Name: "Target", Value: request.Target}, {Name: "Request ID", Value: request.RequestID}, {Name: "Audience", Value: request.Audience}} {
		if other.Value != "" {
			view.OtherFields = append(view.OtherFields, field{Name: other.Name, Value: jsonvalue.String(other.Value).String()})
		}
	}
	view.AgentSignals = listAgentSignals(pending)
	return view
}

// listAgentSignals returns the signals that the policy trusts without verification, then the agent's other signals.
func listAgentSignals(pending *wire.PendingRequest) []agentSignal {
	var signals []agentSignal
	for _, unverifiedSignal := range pending.UnverifiedSignals {
		value := cmp.Or(pending.Request.Signals.Get(unverifiedSignal.Fact), jsonvalue.Null())
		signals = append(signals, agentSignal{
			Name:      terminal.QuoteIfNeeded(unverifiedSignal.Fact),
			Value:     terminal.FormatAmount(value),
			IsTrusted: true,
			Reason:    unverifiedSignal.Reason,
		})
	}
	for _, signal := range pending.Request.Signals.Members() {
		if !slices.ContainsFunc(pending.UnverifiedSignals, func(u wire.UnverifiedSignal) bool { return u.Fact == signal.Name }) {
			signals = append(signals, agentSignal{Name: terminal.QuoteIfNeeded(signal.Name), Value: terminal.FormatAmount(signal.Value)})
		}
	}
	return signals
}

type inboxPage struct {
	Query       url.Values
	Requests    []*requestView
	IsFiltered  bool
	NextPageURL string
}

// HasSignableRequest reports whether the user can sign at least one of p.Requests.
func (p inboxPage) HasSignableRequest() bool {
	return slices.ContainsFunc(p.Requests, func(r *requestView) bool { return r.CanSign })
}

func (rc *requestContext) showInbox() error {
	query := rc.r.URL.Query()
	minAmount, minErr := parseAmount(query.Get("min"))
	maxAmount, maxErr := parseAmount(query.Get("max"))
	if err := cmp.Or(minErr, maxErr); err != nil {
		return err
	}
	filter := wire.InboxFilter{
		Agent:     rc.getParameter("agent"),
		Action:    rc.getParameter("action"),
		Resource:  rc.getParameter("resource"),
		MinAmount: minAmount,
		MaxAmount: maxAmount,
	}
	if rc.getParameter("status") == string(wire.StatusSigned) {
		filter.Status = wire.StatusSigned
	}
	cursor, _ := strconv.ParseInt(rc.getParameter("after"), 10, 64)
	result, err := rc.service.Inbox.ListRequests(rc.r.Context(), rc.caller, filter, cursor)
	if err != nil {
		return err
	}
	body := inboxPage{Query: query, IsFiltered: filter != wire.InboxFilter{}}
	for _, pending := range result.Items {
		body.Requests = append(body.Requests, rc.buildRequestView(pending))
	}
	if result.NextCursor != "" {
		body.NextPageURL = encodeQueryWith(query, "after", result.NextCursor)
	}
	return rc.showPage("inbox", page{Title: "Inbox", Section: "inbox", AutoRefresh: true, Body: body})
}

func (rc *requestContext) getPendingRequest(idText string) (*wire.PendingRequest, error) {
	id, err := parseID(idText)
	if err != nil {
		return nil, err
	}
	return rc.service.Inbox.GetPendingRequest(rc.r.Context(), rc.caller, &rc.reservation, id, 0)
}

type requestPage struct {
	*requestView
	// BoundSignals maps each signal that the policy reads from the request to its path.
	BoundSignals map[string]string
}

func (rc *requestContext) showRequest() error {
	pending, err := rc.getPendingRequest(rc.r.PathValue("id"))
	if err != nil {
		return err
	}
	state, err := rc.service.Governance.GetSnapshot(rc.r.Context(), rc.caller, wire.KindPolicy)
	if err != nil {
		return err
	}
	body := requestPage{requestView: rc.buildRequestView(pending)}
	if document := state.GetLoadedDocument(wire.KindPolicy, pending.Policy.ID); document != nil && !body.IsOutdated {
		body.BoundSignals = document.Policy.Spec.BoundSignals
	}
	return rc.showPage("request", page{Title: "Request " + body.GetDisplayName(), Section: "inbox", AutoRefresh: isAwaitingExecution(pending), Body: body})
}
