package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client/internal/transport"
	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// ListPendingRequests lists the pending requests that match filter, oldest first. It loads all of them into memory,
// so use IteratePendingRequests if they may be large.
func (p *Person) ListPendingRequests(ctx context.Context, filter wire.InboxFilter) ([]*wire.PendingRequest, error) {
	return collectItems(p.IteratePendingRequests(ctx, filter))
}

// IteratePendingRequests yields the pending requests that match filter, oldest first. It fetches one page at a
// time. An error ends the sequence.
func (p *Person) IteratePendingRequests(ctx context.Context, filter wire.InboxFilter) iter.Seq2[*wire.PendingRequest, error] {
	query := transport.BuildQuery(map[string]string{
		"status": string(filter.Status), "agent": filter.Agent, "action": filter.Action, "resource": filter.Resource, "signal": filter.Signal,
	})
	for name, amountBound := range map[string]*jsonvalue.Number{"min": filter.MinAmount, "max": filter.MaxAmount} {
		if amountBound != nil {
			query.Set(name, amountBound.String())
		}
	}
	return iteratePages[*wire.PendingRequest](ctx, p, "/v1/pending", query)
}

// GetPendingRequest returns a pending request.
func (p *Person) GetPendingRequest(ctx context.Context, id wire.ID) (*wire.PendingRequest, error) {
	pending, err := getJSON[wire.PendingRequest](ctx, p, "/v1/pending/"+id.String())
	if err == nil && pending.ID != id {
		return nil, errors.New("the daemon returned a pending request with a different id")
	}
	return pending, err
}

// PreviewRequest evaluates request as if agent had submitted it now. Nothing is recorded.
func (p *Person) PreviewRequest(ctx context.Context, agent string, request *wire.Request) (*wire.ApprovalView, error) {
	view, err := postJSON[wire.ApprovalView](ctx, p, "/v1/previews", wire.Preview{Agent: agent, Request: *request})
	if err != nil {
		return nil, err
	}
	// The signature must cover the caller's values, not the daemon's copy.
	view.Agent = agent
	view.Request = *request
	return view, nil
}

// Subject contains the values that one signature approves. They are extracted from the request on the client.
type Subject struct {
	wire.ApprovalRequirement
	Currency       string
	ValidityPeriod time.Duration
}

// ToResourceRef returns the resource id, the amount and the currency of s.
func (s Subject) ToResourceRef() wire.ResourceRef {
	return wire.ResourceRef{ResourceID: s.ResourceID, Value: s.Value, Currency: s.Currency}
}

// ExtractSubject returns the values that an approval of view for signal would sign. If signal is empty, it selects the
// first missing signal, or else one that is already signed. The selected signal has no name if a guard or a tool
// requires the approval.
func ExtractSubject(view *wire.ApprovalView, signal string) (Subject, error) {
	switch {
	case signal != "":
	case len(view.Requirements) > 0:
		signal = view.Requirements[0].Signal
	case len(view.Signatures) > 0:
		signal = view.Signatures[0].Signal
	case len(view.Specs) > 0:
		signal = view.Specs[0].Signal
	}
	return extractSubject(view, signal)
}

func extractSubject(view *wire.ApprovalView, signal string) (Subject, error) {
	var signalNames []string
	for _, spec := range view.Specs {
		signalNames = append(signalNames, spec.Signal)
	}
	index := slices.Index(signalNames, signal)
	if index < 0 {
		suggestion := hint.SuggestName(signal, signalNames, "the valid signals are: "+cmp.Or(strings.Join(signalNames, ", "), "none"))
		return Subject{}, wire.Problemf(wire.CodeApprovalMismatch, "the request has no approval signal %s; %s", hint.QuoteText(signal), suggestion)
	}
	// An approval for a guard signs no amount, but the policy's amount is still displayed.
	displayedSpec := view.Specs[index]
	if signal == "" {
		displayedSpec = view.Specs[0]
	}
	compiledSignal, err := engine.NewSignal(displayedSpec)
	if err != nil {
		return Subject{}, err
	}
	requirement, denial := compiledSignal.GetRequirement(&view.Request)
	requirement.Signal = signal
	if denial != nil {
		return Subject{}, wire.Problemf(denial.Code, "%s", denial.Reason)
	}
	return Subject{ApprovalRequirement: requirement, Currency: compiledSignal.GetCurrency(&view.Request), ValidityPeriod: time.Duration(view.Specs[index].ValidFor)}, nil
}

// SelectEligibleSubject is like ExtractSubject, for the first missing signature that person is eligible to provide. If person is
// eligible for none, it returns the first eligibility error.
func SelectEligibleSubject(view *wire.ApprovalView, person *wire.Person) (Subject, error) {
	var firstErr error
	for _, requirement := range view.Requirements {
		err := checkEligibility(view, requirement, person)
		if err == nil {
			return extractSubject(view, requirement.Signal)
		}
		firstErr = cmp.Or(firstErr, error(wire.Problemf(wire.CodeNotAuthorized, "%v", err)))
	}
	if firstErr != nil {
		return Subject{}, firstErr
	}
	return ExtractSubject(view, "")
}

// checkEligibility returns an error if person cannot provide the signature that requirement describes.
func checkEligibility(view *wire.ApprovalView, requirement wire.ApprovalRequirement, person *wire.Person) error {
	hasSigned := slices.ContainsFunc(view.Signatures, func(s wire.Signature) bool { return s.Signer == person.Name })
	signals, err := engine.CompileSignals(view.Specs)
	if err != nil {
		return err
	}
	err = engine.CheckSigner(engine.SignerQuery{
		Person:     person,
		Signals:    signals,
		SignalName: requirement.Signal,
		GuardCode:  requirement.Guard,
		GuardRole:  requirement.Role,
		Request:    &view.Request,
	})
	if err == nil && requirement.Signal == "" && hasSigned {
		return fmt.Errorf("%s has already signed; the quorum requires distinct signers", person.Name)
	}
	return err
}

// GetDisplaySubject is like ExtractSubject, but for display. For a closed request it returns the resource with which the
// request was opened. It returns the zero value if the request's policy was retired.
func GetDisplaySubject(pending *wire.PendingRequest, signal string) Subject {
	subject, _ := ExtractSubject(&pending.ApprovalView, signal)
	if len(pending.Resources) > 0 && pending.OpeningPolicy != pending.Policy {
		originalResource := pending.Resources[0]
		subject = Subject{ResourceID: originalResource.ResourceID, Value: originalResource.Value, Currency: originalResource.Currency}
	}
	return subject
}

func newRequestStatement(statementType approvals.Type, view *wire.ApprovalView, nonce wire.ID) approvals.Statement {
	return approvals.Statement{Type: statementType, Nonce: nonce, Agent: view.Agent, Action: view.Request.Action, RequestDigest: view.Request.Digest()}
}

func newApprovalStatement(view *wire.ApprovalView, subject Subject, nonce wire.ID) approvals.Statement {
	statement := newRequestStatement(approvals.TypeApproval, view, nonce)
	if subject.Signal != "" {
		statement.Signal = subject.Signal
		statement.ResourceID = subject.ResourceID
		statement.Value = subject.Value
	}
	return statement
}

// NewApproval returns an approval of pending that expires when pending does. The caller sets the header fields.
func NewApproval(pending *wire.PendingRequest, subject Subject) approvals.Statement {
	statement := newApprovalStatement(&pending.ApprovalView, subject, pending.ID)
	statement.ExpiresAt = pending.ExpiresAt
	return statement
}

// NewDecline returns a statement that declines pending. The caller sets the header fields.
func NewDecline(pending *wire.PendingRequest, reason string) approvals.Statement {
	statement := newRequestStatement(approvals.TypeDecline, &pending.ApprovalView, pending.ID)
	statement.Reason = reason
	return statement
}

// Verdict is an unsigned approval or decline. It contains the request's digest and not the request, so a caller
// can retain many verdicts while it waits for a confirmation.
type Verdict struct {
	statement approvals.Statement
	lifetime  time.Duration
}

// PrepareApproval returns the verdict that ApproveRequest signs.
func PrepareApproval(pending *wire.PendingRequest, subject Subject) Verdict {
	return Verdict{statement: NewApproval(pending, subject), lifetime: subject.ValidityPeriod}
}

// PrepareDecline returns the verdict that DeclineRequest signs.
func PrepareDecline(pending *wire.PendingRequest, reason string) Verdict {
	return Verdict{statement: NewDecline(pending, reason), lifetime: approvals.MaxLifetime}
}

// SubmitVerdict signs and records verdict.
func (p *Person) SubmitVerdict(ctx context.Context, verdict Verdict) (*wire.Receipt, error) {
	return p.submitStatement(ctx, verdict.statement, verdict.lifetime, jsonvalue.Value{})
}

// ApproveRequest signs and records an approval of pending, which expires no later than the request.
func (p *Person) ApproveRequest(ctx context.Context, pending *wire.PendingRequest, subject Subject) (*wire.Receipt, error) {
	return p.SubmitVerdict(ctx, PrepareApproval(pending, subject))
}

// DeclineRequest signs and records a decline of pending. The agent receives reason.
func (p *Person) DeclineRequest(ctx context.Context, pending *wire.PendingRequest, reason string) (*wire.Receipt, error) {
	return p.SubmitVerdict(ctx, PrepareDecline(pending, reason))
}

// PresignOptions contains the options of a pre-signed approval.
type PresignOptions struct {
	// Nonce must be the same for all co-signers. By default it is random.
	Nonce wire.ID
	// ValidityPeriod is an hour by default, or the policy's limit if that is shorter.
	ValidFor time.Duration
}

// PresignApproval returns a pre-signed approval for the agent to include in its request. Nothing is recorded until the
// agent submits it.
func (p *Person) PresignApproval(ctx context.Context, view *wire.ApprovalView, subject Subject, options PresignOptions) (wire.Envelope, error) {
	return p.presignStatement(ctx, newApprovalStatement(view, subject, options.Nonce), subject, options)
}

func (p *Person) presignStatement(ctx context.Context, statement approvals.Statement, subject Subject, options PresignOptions) (wire.Envelope, error) {
	if options.ValidFor > subject.ValidityPeriod {
		return wire.Envelope{}, wire.Problemf(wire.CodeApprovalInvalid, "the policy limits the validity of an approval for %s to at most %s", subject.Signal, wire.Duration(subject.ValidityPeriod))
	}
	return p.signStatement(ctx, statement, cmp.Or(options.ValidFor, min(time.Hour, subject.ValidityPeriod)))
}

// FindOpenSpec returns the specification of signal in the policy for action, if the signal has openParameters set. If
// signal is empty, it returns the first such specification.
func (p *Person) FindOpenSpec(ctx context.Context, action, signal string) (wire.ApprovalSpec, error) {
	policies, err := p.ListDocuments(ctx, wire.KindPolicy)
	for _, policyRecord := range policies {
		document, err := validator.ReloadDocument(wire.KindPolicy, policyRecord.Document)
		if err != nil {
			return wire.ApprovalSpec{}, err
		}
		for _, candidateSignal := range document.Policy.Signals {
			if slices.Contains(document.Policy.Actions, action) && candidateSignal.Spec.AllowsOpenParameters && cmp.Or(signal, candidateSignal.Spec.Signal) == candidateSignal.Spec.Signal {
				return candidateSignal.Spec, nil
			}
		}
	}
	return wire.ApprovalSpec{}, cmp.Or(err, error(wire.Problemf(wire.CodeApprovalMismatch, "no policy for %s has a matching approval signal with openParameters; sign the whole request instead", hint.QuoteText(action))))
}

// PresignOpenApproval is like PresignApproval, but the approval matches any one request by agent with action and the resource and
// value of subject.
func (p *Person) PresignOpenApproval(ctx context.Context, agent, action string, subject Subject, options PresignOptions) (wire.Envelope, error) {
	statement := newApprovalStatement(&wire.ApprovalView{Agent: agent, Request: wire.Request{Action: action}}, subject, options.Nonce)
	statement.RequestDigest = ""
	return p.presignStatement(ctx, statement, subject, options)
}

// RevokeApproval revokes the approvals with nonce by consuming the nonce.
func (p *Person) RevokeApproval(ctx context.Context, nonce wire.ID, reason string) (*wire.Receipt, error) {
	return p.submitStatement(ctx, approvals.Statement{Type: approvals.TypeApprovalRevocation, Nonce: nonce, Reason: reason}, approvals.MaxLifetime, jsonvalue.Value{})
}
