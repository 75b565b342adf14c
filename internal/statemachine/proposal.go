package statemachine

import (
	"cmp"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

const proposalLifetime = 14 * wire.Day

func (t *Txn) openProposal(verified *VerifiedStatement) error {
	statement := verified.Statement
	document, err := verified.getDocument()
	if err != nil {
		return err
	}
	if err := t.checkChange(statement.GetChange(), document); err != nil {
		return err
	}
	if err := t.State.checkKeysOnly(document, statement.KeyFingerprint); err != nil {
		return err
	}
	if document != nil {
		t.storeDocumentText(document)
	}
	t.saveProposal(&wire.Proposal{
		ID: statement.Nonce, Status: wire.ProposalOpen, Change: statement.GetChange(),
		Maker: statement.Signer, MakerKey: statement.KeyFingerprint, Reason: statement.Reason,
		EntryIndex: t.Index, CreatedAt: t.Now, ExpiresAt: t.Now.Add(proposalLifetime),
	})
	return nil
}

func (t *Txn) closeProposal(verified *VerifiedStatement, status wire.ProposalStatus) error {
	statement := verified.Statement
	proposal, err := t.loadProposal(statement.ProposalID)
	if err != nil {
		return err
	}
	if err := CheckCanClose(proposal, statement.Type, statement.Signer); err != nil {
		return err
	}
	proposal.Status = status
	if status == wire.ProposalApproved {
		if err := t.activateProposal(proposal, verified); err != nil {
			return err
		}
	}
	proposal.ClosedBy = statement.Signer
	proposal.CloseReason = statement.Reason
	t.saveProposal(proposal)
	return nil
}

// CheckCanClose returns a problem if person cannot close proposal with a statement of statementType. It
// compares people and not keys, so a maker cannot check their own proposal with a second key.
func CheckCanClose(proposal *wire.Proposal, statementType approvals.Type, person string) error {
	switch {
	case proposal.Status != wire.ProposalOpen:
		return wire.Problemf(wire.CodeProposalClosed, "proposal %s is already %s; propose the change again if it is still required", proposal.ID, proposal.Status)
	case statementType == approvals.TypeWithdrawal && person != proposal.Maker:
		return wire.Problemf(wire.CodeNotAuthorized, "only %s, who made this proposal, can withdraw it; a checker can reject it", proposal.Maker)
	case statementType != approvals.TypeWithdrawal && person == proposal.Maker:
		return wire.Problemf(wire.CodeSelfCheck, "%s made this proposal, so a different person must check it; its maker can only withdraw it", person)
	case statementType == approvals.TypeRejection && proposal.Kind == wire.KindPerson && proposal.Name == person:
		return wire.Problemf(wire.CodeSelfCheck, "a checker cannot reject a proposal about themselves; another checker must decide")
	}
	return nil
}

func (t *Txn) activateProposal(proposal *wire.Proposal, verified *VerifiedStatement) error {
	if verified.Statement.GetChange() != proposal.Change {
		return wire.Problemf(wire.CodeStatementInvalid, "the step-up names another change than proposal %s does", proposal.ID)
	}
	document, err := verified.getDocument()
	if err != nil {
		return err
	}
	if err := t.checkMaker(proposal); err != nil {
		return err
	}
	if document != nil && document.Person != nil {
		isRevokedSinceProposal := func(key string) bool {
			return t.State.isKeyOwner(document.Name, key) && t.State.credentials[key].IsRevoked
		}
		if document, err = t.removeKeys(document, isRevokedSinceProposal); err != nil {
			return err
		}
	}
	if err := t.checkChange(proposal.Change, document); err != nil {
		return err
	}
	if err := t.State.checkKeysOnly(document, proposal.MakerKey, verified.Statement.KeyFingerprint); err != nil {
		return err
	}
	if proposal.Kind == wire.KindVoid {
		return t.applyVoid(document.Void)
	}
	t.replaceDocument(proposal.Kind, proposal.Name, document, proposal.Maker, verified.Statement.Signer)
	if proposal.Kind == wire.KindPerson {
		t.finalizeRevocations(proposal.Name, verified.document)
	}
	return nil
}

func (v *View) checkMaker(proposal *wire.Proposal) error {
	isRecovery := v.State.isRecoveryChange(proposal.Maker, proposal.MakerKey, proposal.Change)
	if err := v.authorizeSignerAtTime(v.GetLatestTime(), proposal.Maker, proposal.MakerKey, isRecovery, wire.Maker); err != nil {
		return wire.Problemf(wire.CodeProposalStale, "the proposal's maker is no longer authorized (%v); another maker must propose the change again", err)
	}
	return nil
}

func (t *Txn) saveProposal(proposal *wire.Proposal) {
	t.putRow(proposalTable, proposal.ID[:], t.encodeRecord(proposal))
}

func (v *View) loadProposal(id wire.ID) (*wire.Proposal, error) {
	if proposal := v.decodeProposal(v.getRow(proposalTable, id[:])); proposal != nil {
		return proposal, nil
	}
	return nil, wire.Problemf(wire.CodeNotFound, "there is no proposal %s", id)
}

func (v *View) decodeProposal(rowValue []byte) *wire.Proposal {
	proposal := v.decodeRecord[wire.Proposal](rowValue)
	if proposal != nil && proposal.Status == wire.ProposalOpen && !v.Now.Before(proposal.ExpiresAt) {
		proposal.Status = wire.ProposalExpired
	}
	return proposal
}

// GetProposal returns the proposal id, with its proposed and replaced documents.
func (v *View) GetProposal(id wire.ID) (*wire.Proposal, error) {
	proposal, err := v.loadProposal(id)
	if err == nil {
		proposal.Document = v.getDocumentText(proposal.Digest)
		proposal.ReplacedDocument = v.getDocumentText(proposal.Replaces)
		v.setBlockedReason(proposal)
	}
	return v.finishRead(proposal, err)
}

// ListProposals returns up to limit proposals whose ids follow afterID, oldest first. Closed proposals are included
// only if includeClosed is true.
func (v *View) ListProposals(includeClosed bool, afterID wire.ID, limit int) (*wire.Page[wire.Proposal], error) {
	page := new(wire.Page[wire.Proposal])
	v.scanRows(proposalTable, append(afterID[:], 0), nil, func(_, rowValue []byte) error {
		proposal := v.decodeProposal(rowValue)
		if proposal == nil || !includeClosed && proposal.Status != wire.ProposalOpen {
			return nil
		}
		if len(page.Items) == limit {
			page.NextCursor = page.Items[limit-1].ID.String()
			return store.ErrStop
		}
		v.setBlockedReason(proposal)
		page.Items = append(page.Items, *proposal)
		return nil
	})
	return v.finishRead(page, nil)
}

func (v *View) setBlockedReason(proposal *wire.Proposal) {
	if proposal.Status != wire.ProposalOpen {
		return
	}
	err := cmp.Or(v.checkMaker(proposal), v.State.checkBase(proposal.Change))
	if err == nil && proposal.Kind == wire.KindVoid {
		if void := v.decodeRecord[wire.Void](v.getRow(textTable, []byte(proposal.Digest))); void != nil {
			_, err = v.checkVoidNow(void)
		}
	}
	if err != nil {
		proposal.BlockedReason = err.Error()
	}
	proposal.IsMakerKeyRevoked = v.State.isRecoveryChange(proposal.Maker, proposal.MakerKey, proposal.Change)
}
