package admin

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// ListDocuments lists the active documents of kind.
func (p *Person) ListDocuments(ctx context.Context, kind wire.DocumentKind) ([]wire.DocumentRecord, error) {
	return listAllPages[wire.DocumentRecord](ctx, p, "/v1/documents/"+string(kind), url.Values{})
}

// GetDocument returns the active document with kind and name, after verifying its digest.
func (p *Person) GetDocument(ctx context.Context, kind wire.DocumentKind, name string) (*wire.DocumentRecord, error) {
	if name == "" || name == "." || name == ".." {
		return nil, wire.Problemf(wire.CodeNotFound, "%s is not the name of a %s", hint.QuoteText(name), kind)
	}
	document, err := getJSON[wire.DocumentRecord](ctx, p, "/v1/documents/"+string(kind)+"/"+url.PathEscape(name))
	if err == nil && document.Document.Digest() != document.Digest {
		return nil, fmt.Errorf("the daemon sent a %s that does not match its digest", kind)
	}
	return document, err
}

// Draft is a change that has not been proposed yet.
type Draft struct {
	Kind wire.DocumentKind
	Name string
	// Document is absent for a retirement, and ReplacedDocument for a new document.
	Document, ReplacedDocument jsonvalue.Value
}

// ComputeChange returns the digests that the maker and the checker sign.
func (d Draft) ComputeChange() wire.Change {
	return wire.Change{Kind: d.Kind, Name: d.Name, Digest: d.Document.Digest(), Replaces: d.ReplacedDocument.Digest()}
}

// CreateDraft returns the change that replaces the active document with kind and name, if any, with document.
func (p *Person) CreateDraft(ctx context.Context, kind wire.DocumentKind, name string, document jsonvalue.Value) (Draft, error) {
	draft := Draft{Kind: kind, Name: name, Document: document}
	activeRecord, err := p.GetDocument(ctx, kind, name)
	if problem, ok := errors.AsType[*wire.Problem](err); ok && problem.Code == wire.CodeNotFound && !document.IsZero() {
		return draft, nil
	}
	if err != nil {
		return Draft{}, err
	}
	draft.ReplacedDocument = activeRecord.Document
	return draft, nil
}

// ProposeDraft signs a draft as its maker, and returns the proposal's id.
func (p *Person) ProposeDraft(ctx context.Context, draft Draft, reason string) (wire.ID, error) {
	statement := approvals.NewChangeStatement(approvals.TypeProposal, draft.ComputeChange())
	statement.Nonce = wire.NewID()
	statement.Reason = reason
	if _, err := p.submitStatement(ctx, statement, approvals.MaxLifetime, draft.Document); err != nil {
		return wire.ID{}, err
	}
	return statement.Nonce, nil
}

// ListProposals lists the open proposals, and the closed ones if includeClosed is true. Documents are omitted.
func (p *Person) ListProposals(ctx context.Context, includeClosed bool) ([]wire.Proposal, error) {
	query := url.Values{}
	if includeClosed {
		query.Set("status", "all")
	}
	return listAllPages[wire.Proposal](ctx, p, "/v1/proposals", query)
}

// GetProposal returns a proposal with its documents.
func (p *Person) GetProposal(ctx context.Context, id wire.ID) (*wire.Proposal, error) {
	proposal, err := getJSON[wire.Proposal](ctx, p, "/v1/proposals/"+id.String())
	if err == nil && (proposal.ID != id || NewDraftFromProposal(proposal).ComputeChange() != proposal.Change) {
		return nil, errors.New("the daemon sent a proposal whose documents do not match its digests")
	}
	return proposal, err
}

// NewDraftFromProposal returns the change in a proposal from Person.GetProposal.
func NewDraftFromProposal(proposal *wire.Proposal) Draft {
	return Draft{Kind: proposal.Kind, Name: proposal.Name, Document: proposal.Document, ReplacedDocument: proposal.ReplacedDocument}
}

// StepUpProposal approves proposal as its checker. It signs digests recomputed from the documents in proposal, so the
// signature covers the displayed documents.
func (p *Person) StepUpProposal(ctx context.Context, proposal *wire.Proposal) (*wire.Receipt, error) {
	statement := approvals.NewChangeStatement(approvals.TypeStepUp, NewDraftFromProposal(proposal).ComputeChange())
	statement.ProposalID = proposal.ID
	return p.submitStatement(ctx, statement, approvals.MaxLifetime, jsonvalue.Value{})
}

// RejectProposal closes a proposal, as a checker.
func (p *Person) RejectProposal(ctx context.Context, id wire.ID, reason string) (*wire.Receipt, error) {
	return p.submitStatement(ctx, approvals.Statement{Type: approvals.TypeRejection, ProposalID: id, Reason: reason}, approvals.MaxLifetime, jsonvalue.Value{})
}

// WithdrawProposal closes a proposal, as its maker.
func (p *Person) WithdrawProposal(ctx context.Context, id wire.ID, reason string) (*wire.Receipt, error) {
	return p.submitStatement(ctx, approvals.Statement{Type: approvals.TypeWithdrawal, ProposalID: id, Reason: reason}, approvals.MaxLifetime, jsonvalue.Value{})
}

// RevokeKey immediately revokes the person's own key with fingerprint.
func (p *Person) RevokeKey(ctx context.Context, fingerprint, reason string) (*wire.Receipt, error) {
	return p.submitStatement(ctx, approvals.Statement{Type: approvals.TypeKeyRevocation, RevokedKeyFingerprint: fingerprint, Reason: reason}, approvals.MaxLifetime, jsonvalue.Value{})
}

// GetPermit returns the current state of the permit at a ledger entry. To void it, propose a Draft of the
// kind wire.KindVoid whose document is the result of its NewVoid.
func (p *Person) GetPermit(ctx context.Context, entryIndex int64) (*wire.Permit, error) {
	return getJSON[wire.Permit](ctx, p, fmt.Sprintf("/v1/permits/%d", entryIndex))
}

// FreezeScope immediately blocks the requests in scope. The freeze document is named after the receipt's entry index,
// and retiring that document lifts the freeze.
func (p *Person) FreezeScope(ctx context.Context, scope wire.Scope, reason string) (*wire.Receipt, error) {
	return p.submitStatement(ctx, approvals.Statement{Type: approvals.TypeFreeze, Scope: scope, Reason: reason}, approvals.MaxLifetime, jsonvalue.Value{})
}

// RunBacktest backtests the draft in query against recorded decisions. onProgress, which may be nil, is called with
// the current entry index and the entry count.
func (p *Person) RunBacktest(ctx context.Context, query wire.BacktestQuery, onProgress func(completedCount, totalCount int64)) (*wire.BacktestResult, error) {
	login, _, err := p.createLogin(ctx)
	if err != nil {
		return nil, err
	}
	result := new(wire.BacktestResult)
	for {
		page, err := postJSON[wire.BacktestResult](ctx, p, "/v1/history", query)
		if err != nil {
			return nil, err
		}
		result.MergePage(page)
		if page.Next <= query.StartEntryIndex {
			return result, nil
		}
		query.StartEntryIndex = page.Next
		if onProgress != nil {
			onProgress(min(page.Next, login.checkpoint.Size), login.checkpoint.Size)
		}
	}
}

// ListUpstreams returns the current tool lists of the MCP gateway's upstream servers.
func (p *Person) ListUpstreams(ctx context.Context) ([]wire.Upstream, error) {
	return listAllPages[wire.Upstream](ctx, p, "/v1/upstreams", url.Values{})
}
