package statemachine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/wire"
)

// signature is a verified approval, either presented with a request or stored with a pending request.
type signature struct {
	*approvals.Signed
	// EntryIndex is the index of the entry that contains the envelope, or 0 if the envelope is in the request being
	// decided.
	EntryIndex       int64 `json:"entry"`
	SourceFactsIndex int64 `json:"factsFrom,omitzero"`
}

func (s signature) getSummary() wire.Signature {
	return wire.Signature{Signer: s.Signer, Signal: s.Signal, Nonce: s.Nonce}
}

func newInvalidDenial(approvalSignature signature, cause error) *wire.Denial {
	code := wire.CodeApprovalInvalid
	if errors.Is(cause, approvals.ErrExpired) {
		code = wire.CodeApprovalExpired
	}
	return wire.Denyf(code, "The approval by %s is not valid: %v.", hint.QuoteText(approvalSignature.Signer), cause)
}

func newMismatchDenial(approvalSignature signature, cause string) *wire.Denial {
	return wire.Denyf(wire.CodeApprovalMismatch, "The approval by %s was signed for %s. It has not been consumed.", approvalSignature.Signer, cause)
}

// isAuthentic reports whether a currently or formerly enrolled person signed approvalSignature for p's agent and
// deployment.
func (p *PreparedDecision) isAuthentic(approvalSignature signature) bool {
	return approvalSignature.Type == approvals.TypeApproval && approvalSignature.DeploymentID == p.state.Deployment &&
		approvalSignature.Agent == p.agent && p.state.isKeyOwner(approvalSignature.Signer, approvalSignature.KeyFingerprint)
}

// checkSignature returns a denial unless approvalSignature is an eligible person's approval of exactly this request.
func (p *PreparedDecision) checkSignature(approvalSignature signature) *wire.Denial {
	person, err := p.state.authorizeSigner(approvalSignature.Signer, approvalSignature.KeyFingerprint, wire.Approver)
	signal := p.findSignal(approvalSignature.Signal)
	switch {
	case approvalSignature.Type != approvals.TypeApproval:
		return newInvalidDenial(approvalSignature, errors.New("the statement is not an approval"))
	case approvalSignature.DeploymentID != p.state.Deployment:
		return newInvalidDenial(approvalSignature, errOtherDeployment)
	case err != nil:
		return newInvalidDenial(approvalSignature, err)
	case approvalSignature.Agent != p.agent:
		return newMismatchDenial(approvalSignature, "another agent")
	case approvalSignature.Action != p.request.Action:
		return newMismatchDenial(approvalSignature, "another action")
	case signal == nil:
		return newMismatchDenial(approvalSignature, "a signal that the policy does not read")
	}
	switch requirement, requirementDenial := p.getRequirement(signal); {
	case requirementDenial != nil && approvalSignature.RequestDigest == p.digest:
		return requirementDenial
	case approvalSignature.ResourceID != requirement.ResourceID:
		return newMismatchDenial(approvalSignature, "another resource")
	case !approvalSignature.Value.Equal(requirement.Value):
		return newMismatchDenial(approvalSignature, "another value")
	case approvalSignature.RequestDigest != p.digest && (approvalSignature.RequestDigest != "" || !signal.Spec.AllowsOpenParameters):
		return newMismatchDenial(approvalSignature, "a request that differs from this one")
	case requirementDenial != nil:
		return requirementDenial
	}
	query := engine.SignerQuery{
		Person: person, Signals: p.policy.Signals, SignalName: approvalSignature.Signal, NotByNames: &p.notByNames,
		KeyAssurance: engine.NewKeyAssurance(approvalSignature.IsPasskey || approvalSignature.IsUserVerified),
	}
	if err := engine.CheckSigner(query); err != nil {
		return newInvalidDenial(approvalSignature, err)
	}
	return p.state.checkFreezes(p.agent, p.request.Action, approvalSignature.Signer)
}

// checkValidityPeriod returns a denial if approvalSignature, which has passed checkSignature, or its signer's role is not
// valid at v.Now. pending is the request whose id is the approval's nonce, or nil.
func (v *View) checkValidityPeriod(prepared *PreparedDecision, approvalSignature signature, pending *pendingRecord) *wire.Denial {
	signal := prepared.findSignal(approvalSignature.Signal)
	if person := prepared.state.findDocument(wire.KindPerson, approvalSignature.Signer).Person; len(person.RoleExpiry) > 0 {
		query := engine.SignerQuery{Person: person, Now: v.Now, Signals: prepared.policy.Signals, SignalName: approvalSignature.Signal, NotByNames: &prepared.notByNames}
		if err := engine.CheckSigner(query); err != nil {
			return newInvalidDenial(approvalSignature, err)
		}
	}
	lifetime := time.Duration(signal.Spec.ValidFor)
	if pending != nil {
		if pending.Agent != prepared.agent || pending.Digest != approvalSignature.RequestDigest || pending.Digest != prepared.digest {
			return newMismatchDenial(approvalSignature, "another pending request")
		}
		if !v.Now.Before(pending.ExpiresAt) {
			return newInvalidDenial(approvalSignature, fmt.Errorf("the signed pending request has %w", approvals.ErrExpired))
		}
		// pending.ExpiresAt uses the server's clock, and IssuedAt uses the signer's clock.
		if !approvalSignature.ExpiresAt.After(pending.ExpiresAt) {
			lifetime += approvals.MaxClockSkew
		}
	}
	if err := approvalSignature.CheckTime(v.Now, lifetime); err != nil {
		return newInvalidDenial(approvalSignature, err)
	}
	return nil
}

// checkNewSignature runs the order-dependent checks on approvalSignature, an approval that the ledger does not contain yet.
func (v *View) checkNewSignature(prepared *PreparedDecision, approvalSignature signature) *wire.Denial {
	if denial := v.checkValidityPeriod(prepared, approvalSignature, v.loadPending(approvalSignature.Nonce)); denial != nil {
		return denial
	}
	if err := v.checkHistory(approvalSignature.Signed); err != nil {
		return newInvalidDenial(approvalSignature, err)
	}
	return nil
}

// listValidSignatures returns the signatures of pending that are valid now. It omits a signature whose signer is
// no longer authorized, or that no longer matches the policy.
func (v *View) listValidSignatures(prepared *PreparedDecision, pending *pendingRecord) []signature {
	return slices.DeleteFunc(slices.Clone(pending.Signatures), func(approvalSignature signature) bool {
		signedPending := pending
		if approvalSignature.Nonce != pending.ID {
			signedPending = v.loadPending(approvalSignature.Nonce)
		}
		return prepared.checkSignature(approvalSignature) != nil || v.checkValidityPeriod(prepared, approvalSignature, signedPending) != nil || v.loadConsumedRecord(approvalSignature.Nonce) != nil
	})
}

// assignSignatures assigns validSignatures to the quorum slots of policy's signals, with at most one slot
// per person. It computes a maximum bipartite matching by augmenting paths, and returns the signals whose slots
// are all filled and the assigned signatures.
func assignSignatures(policy *engine.Policy, validSignatures []signature) (signals engine.SignalSet, assignedSignatures []signature) {
	var slots [engine.MaxApprovalSignals][]*signature
	var visitedSignals engine.SignalSet
	var assignSigner func(person string) bool
	assignSigner = func(person string) bool {
		for i := range validSignatures {
			index := policy.FindSignalIndex(validSignatures[i].Signal)
			if validSignatures[i].Signer != person || index < 0 || visitedSignals.Has(index) {
				continue
			}
			visitedSignals |= engine.NewSignalSet(index)
			if len(slots[index]) < policy.Signals[index].GetQuorum() {
				slots[index] = append(slots[index], &validSignatures[i])
				return true
			}
			for slotIndex, slotSignature := range slots[index] {
				if assignSigner(slotSignature.Signer) {
					slots[index][slotIndex] = &validSignatures[i]
					return true
				}
			}
		}
		return false
	}
	for i, approvalSignature := range validSignatures {
		if !slices.ContainsFunc(validSignatures[:i], func(previousSignature signature) bool { return previousSignature.Signer == approvalSignature.Signer }) {
			visitedSignals = 0
			assignSigner(approvalSignature.Signer)
		}
	}
	for index := range policy.Signals {
		if len(slots[index]) == policy.Signals[index].GetQuorum() {
			signals |= engine.NewSignalSet(index)
		}
		for _, slotSignature := range slots[index] {
			assignedSignatures = append(assignedSignatures, *slotSignature)
		}
	}
	return signals, assignedSignatures
}
