package service

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/membership"
	"github.com/parmana/parmana/internal/sequencer"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/wire"
)

// Governance reads the active documents, the proposals and the status.
type Governance struct {
	sequencer *sequencer.Sequencer
	members   *membership.Group
}

// GetCallerInfo returns the caller's identity and the latest checkpoint.
func (g *Governance) GetCallerInfo(ctx context.Context, caller authn.Caller) (*wire.CallerInfo, error) {
	return g.sequencer.Read(ctx, func(view *statemachine.View, log *ledger.Log) (*wire.CallerInfo, error) {
		person, err := caller.IdentifyPerson(view)
		if err != nil {
			return nil, err
		}
		return &wire.CallerInfo{
			Name: person.Name, Roles: person.Roles, Aliases: person.Aliases, IsRecovering: caller.IsRecovering(view.State),
			Genesis: g.sequencer.GetGenesisText(), Checkpoint: log.Head.Checkpoint,
		}, nil
	})
}

// GetStatus returns an overview of the deployment. For a recovery key it lists only people.
func (g *Governance) GetStatus(ctx context.Context, caller authn.Caller) (*wire.Status, error) {
	return g.sequencer.Read(ctx, func(view *statemachine.View, log *ledger.Log) (*wire.Status, error) {
		state := view.State
		status := &wire.Status{Deployment: state.Deployment, EntryCount: log.Head.Size, People: state.ListPeople()}
		_, err := caller.RequirePerson(view)
		if errors.Is(err, authn.ErrRecoveryKey) {
			status.Warnings = []string{"Only people are listed, because " + err.Error() + "."}
			return status, nil
		}
		if err != nil {
			return nil, err
		}
		proposals, err := view.ListProposals(false, wire.ID{}, math.MaxInt)
		if err != nil {
			return nil, err
		}
		openRequests, err := view.ListOpenRequests("*")
		if err != nil {
			return nil, err
		}
		status.AgentCount = state.CountDocuments(wire.KindAgent)
		status.PolicyCount = state.CountDocuments(wire.KindPolicy)
		status.OpenProposals = len(proposals.Items)
		status.PendingRequestCount = len(openRequests)
		status.Freezes = state.ListFreezes()
		status.Warnings = append(state.ListWarnings(), g.members.ListWarnings()...)
		if clockErr := view.CheckClock(); clockErr != nil {
			status.Warnings = append(status.Warnings, "Decisions have stopped: "+clockErr.Error()+".")
		}
		return status, nil
	})
}

// GetSnapshot returns the configuration snapshot, if caller may read the documents of kind. A recovery key reads only people.
func (g *Governance) GetSnapshot(ctx context.Context, caller authn.Caller, kind wire.DocumentKind) (*statemachine.State, error) {
	return g.sequencer.Read(ctx, func(view *statemachine.View, _ *ledger.Log) (*statemachine.State, error) {
		_, err := caller.RequirePerson(view)
		if err != nil && (kind != wire.KindPerson || !errors.Is(err, authn.ErrRecoveryKey)) {
			return nil, err
		}
		return view.State, nil
	})
}

// ListDocuments returns a page of the active documents of kind whose names sort after afterName.
func (g *Governance) ListDocuments(ctx context.Context, caller authn.Caller, kind wire.DocumentKind, afterName string) (*wire.Page[wire.DocumentRecord], error) {
	state, err := g.GetSnapshot(ctx, caller, kind)
	if err != nil {
		return nil, err
	}
	page := new(wire.Page[wire.DocumentRecord])
	pageBytes := 0
	for _, record := range state.ListDocuments(kind) {
		if fold.FoldCase(record.Name) <= fold.FoldCase(afterName) {
			continue
		}
		if len(page.Items) == maxPageItems || pageBytes > maxPageBytes {
			page.NextCursor = page.Items[len(page.Items)-1].Name
			break
		}
		document, err := state.GetDocument(kind, record.Name)
		if err != nil {
			return nil, err
		}
		page.Items = append(page.Items, *document)
		pageBytes += len(document.Document.AppendCanonical(nil))
	}
	return page, nil
}

// GetDocument returns the active document of kind that has name.
func (g *Governance) GetDocument(ctx context.Context, caller authn.Caller, kind wire.DocumentKind, name string) (*wire.DocumentRecord, error) {
	state, err := g.GetSnapshot(ctx, caller, kind)
	if err != nil {
		return nil, err
	}
	return state.GetDocument(kind, name)
}

// ListProposals returns a page of the proposals after afterID. It omits closed ones unless includeClosed is true.
func (g *Governance) ListProposals(ctx context.Context, caller authn.Caller, includeClosed bool, afterID wire.ID) (*wire.Page[wire.Proposal], error) {
	return g.readProposalPage(ctx, caller, includeClosed, afterID, maxPageItems)
}

// ListAllProposals returns every proposal, oldest first.
func (g *Governance) ListAllProposals(ctx context.Context, caller authn.Caller) ([]wire.Proposal, error) {
	page, err := g.readProposalPage(ctx, caller, true, wire.ID{}, math.MaxInt)
	if err != nil {
		return nil, err
	}
	return page.Items, nil
}

func (g *Governance) readProposalPage(ctx context.Context, caller authn.Caller, includeClosed bool, afterID wire.ID, limit int) (*wire.Page[wire.Proposal], error) {
	return g.sequencer.Read(ctx, func(view *statemachine.View, _ *ledger.Log) (*wire.Page[wire.Proposal], error) {
		isReadable, err := authorizeProposalReader(view, caller)
		if err != nil {
			return nil, err
		}
		page, err := view.ListProposals(includeClosed, afterID, limit)
		if err != nil {
			return nil, err
		}
		page.Items = slices.DeleteFunc(page.Items, func(proposal wire.Proposal) bool { return !isReadable(&proposal) })
		return page, nil
	})
}

// GetProposal returns the proposal id with its documents.
func (g *Governance) GetProposal(ctx context.Context, caller authn.Caller, id wire.ID) (*wire.Proposal, error) {
	return g.sequencer.Read(ctx, func(view *statemachine.View, _ *ledger.Log) (*wire.Proposal, error) {
		isReadable, err := authorizeProposalReader(view, caller)
		if err != nil {
			return nil, err
		}
		proposal, err := view.GetProposal(id)
		if err == nil && !isReadable(proposal) {
			return nil, authn.ErrRecoveryKey
		}
		return proposal, err
	})
}

// authorizeProposalReader returns the predicate for the proposals that caller may read. A recovery key reads
// only those about its owner.
func authorizeProposalReader(view *statemachine.View, caller authn.Caller) (isReadable func(*wire.Proposal) bool, err error) {
	person, err := caller.IdentifyPerson(view)
	if err != nil {
		return nil, err
	}
	isRecovering := caller.IsRecovering(view.State)
	isReadable = func(proposal *wire.Proposal) bool {
		return !isRecovering || proposal.Kind == wire.KindPerson && proposal.Name == person.Name
	}
	return isReadable, statemachine.RequireRole(person, proposalReaderRoles...)
}
