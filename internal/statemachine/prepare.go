package statemachine

import (
	"slices"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// VerifiedRequest is a request whose signatures have been checked.
type VerifiedRequest struct {
	request *wire.Request
	digest  jsonvalue.Digest
	// presentedSignatures lists the approvals with valid signatures. signatureDenial describes the first invalid signature.
	presentedSignatures []signature
	signatureDenial     *wire.Denial
	// hasPasskeyApproval defers signature verification to Prepare, because only a State has the passkeys' public keys.
	hasPasskeyApproval bool
	sourceResponses    []wire.SourceResponse
	offsets            []ledger.ZoneOffset
}

// VerifyRequest is stage 1 of a decision. It verifies the signatures of request's approvals.
func VerifyRequest(request *wire.Request) *VerifiedRequest {
	verified := &VerifiedRequest{request: request, digest: request.Digest()}
	verified.hasPasskeyApproval = slices.ContainsFunc(request.Approvals, func(e wire.Envelope) bool { return e.IsPasskey() })
	if !verified.hasPasskeyApproval {
		verified.verifyApprovals(approvals.VerifyEnvelope)
	}
	return verified
}

func (r *VerifiedRequest) verifyApprovals(verify func(wire.Envelope) (*approvals.Signed, error)) {
	for i, envelope := range r.request.Approvals {
		signed, err := verify(envelope)
		if err == nil {
			r.presentedSignatures = append(r.presentedSignatures, signature{Signed: signed})
		} else if r.signatureDenial == nil {
			r.signatureDenial = wire.Denyf(wire.CodeApprovalInvalid, "Approval %d is not valid: %v.", i+1, err)
		}
	}
}

// PreparedDecision is the part of a decision that does not depend on its log index.
type PreparedDecision struct {
	*VerifiedRequest
	state *State
	agent string
	// denial, if set, is final unless a nonce of the request is already consumed.
	denial *wire.Denial
	policy *engine.Policy
	effect wire.ToolEffect
	// guards lists the guards that the request matches, ignoring time conditions.
	guards []*engine.Guard
	// policyResult is the policy's result for signedSignalMask, the signals that the presented approvals satisfy.
	policyResult     *engine.Result
	signedSignalMask engine.SignalSet
	resourceRefs     []wire.ResourceRef
	// otherResults are the policy's results for other sets of signals.
	otherResults []signedResult
	// buckets are the request's charges, without their usage.
	buckets    []bucket
	notByNames engine.NotByNames
	// requirements is indexed by signal name, and is nil until releaseRequest.
	requirements map[string]signalRequirement

	sourceRequests []SourceRequest
	// policyInput is the request with its source signals. sourceFailure is the denial for the first unavailable
	// signal.
	policyInput    engine.Input
	sourcedSignals []wire.SourcedSignal
	sourceFailure  *engine.Result
}

// Prepare is stage 2 of a decision. It evaluates agent's request against s.
func (s *State) Prepare(agent string, verified *VerifiedRequest) *PreparedDecision {
	reportOperation("evaluate guards and a policy")
	if verified.hasPasskeyApproval {
		verified = &VerifiedRequest{request: verified.request, digest: verified.digest, hasPasskeyApproval: true, sourceResponses: verified.sourceResponses, offsets: verified.offsets}
		verified.verifyApprovals(s.VerifyEnvelope)
	}
	prepared := &PreparedDecision{VerifiedRequest: verified, state: s, agent: agent}
	prepared.denial = prepared.evaluateRules()
	return prepared
}

func (p *PreparedDecision) evaluateRules() *wire.Denial {
	action := p.request.Action
	if !p.state.isActionGranted(p.agent, action) {
		return wire.Denyf(wire.CodeActionNotGranted, "The agent %s has not been granted the action %s.", p.agent, hint.QuoteText(action))
	}
	p.policy = p.state.findPolicy(action)
	if p.policy != nil {
		p.effect = p.state.GetTool(action).Effect
		p.resourceRefs = p.policy.ListResources(p.request, engine.AllSignals)
	}
	if freezeDenial := p.state.checkFreezes(p.agent, action, ""); freezeDenial != nil {
		return freezeDenial
	}
	if p.request.Session == "" && p.state.requiresSession(p.agent) {
		return wire.Denyf(wire.CodeSessionRequired, `The agent %s requires a session. Set "session" to the id that the agent sends with its turns.`, p.agent)
	}
	if p.policy == nil {
		return wire.Denyf(wire.CodeNoPolicy, "No active policy governs the action %s, and no catalog lists it. A maker must propose one, and a checker approve it.", hint.QuoteText(action))
	}
	var indeterminateResult *engine.Result
	if p.guards, indeterminateResult = engine.MatchGuards(p.state.listCoveringGuards(action, p.effect), p.agent, p.request); indeterminateResult != nil {
		return &wire.Denial{Code: indeterminateResult.Code, Reason: indeterminateResult.Reason}
	}
	p.notByNames = engine.FoldNotByNames(p.policy.Signals, p.request)
	signatureDenial := p.signatureDenial
	for i := 0; signatureDenial == nil && i < len(p.presentedSignatures); i++ {
		signatureDenial = p.checkSignature(p.presentedSignatures[i])
	}
	if signatureDenial == nil {
		p.signedSignalMask, _ = assignSignatures(p.policy, p.presentedSignatures)
	}
	p.policyInput = p.readSources()
	p.policyResult = p.policy.EvaluateInput(p.policyInput, p.signedSignalMask)
	if p.policyResult.IsMalformed() {
		return &wire.Denial{Code: p.policyResult.Code, Reason: p.policyResult.Reason}
	}
	charges, _ := p.policy.ComputeCharges(p.request, p.agent) // policyResult is a denial if the charges are invalid
	p.buckets = newBuckets(p.state.Rules, p.policy.Ref.ID, charges)
	return signatureDenial
}

// isCurrent reports whether Prepare would return an equivalent of p under state. A change to another agent, to
// another action's policy or to a playbook does not make p stale.
func (p *PreparedDecision) isCurrent(state *State) bool {
	if p.state == state {
		return true
	}
	action := p.request.Action
	return p.state.sharedRevision == state.sharedRevision && p.state.policiesByAction[action] == state.policiesByAction[action] &&
		p.state.findDocument(wire.KindAgent, p.agent) == state.findDocument(wire.KindAgent, p.agent)
}

type signedResult struct {
	signedSignalMask engine.SignalSet
	result           *engine.Result
}

// findPolicyResult returns the policy's result for the signal set signed, or nil if it has not been computed.
func (p *PreparedDecision) findPolicyResult(signed engine.SignalSet) *engine.Result {
	if signed == p.signedSignalMask {
		return p.policyResult
	}
	if index := slices.IndexFunc(p.otherResults, func(otherResult signedResult) bool { return otherResult.signedSignalMask == signed }); index >= 0 {
		return p.otherResults[index].result
	}
	return nil
}

func (p *PreparedDecision) addPolicyResult(signed engine.SignalSet) *engine.Result {
	reportOperation("evaluate a policy")
	result := p.policy.EvaluateInput(p.policyInput, signed)
	p.otherResults = append(p.otherResults, signedResult{signedSignalMask: signed, result: result})
	return result
}

// PrepareForStoredSignatures also evaluates the policy as if the missing signals were signed. The repeat of a
// pending request that people have signed then needs no dry run.
func (p *PreparedDecision) PrepareForStoredSignatures() {
	if p.denial == nil && p.policyResult.MissingSignals != 0 {
		p.addPolicyResult(p.signedSignalMask | p.policyResult.MissingSignals)
	}
}

// findSignal returns the approval signal name, the whole-request signal if name is empty, or nil if a signature
// for name cannot count.
func (p *PreparedDecision) findSignal(name string) *engine.Signal {
	if index := p.policy.FindSignalIndex(name); index >= 0 {
		return &p.policy.Signals[index]
	}
	if name == "" && p.acceptsWholeRequestSignature() {
		return p.policy.GetWholeRequest()
	}
	return nil
}

// foldResources returns the folded, distinct resource ids in resourceRefs, as keys for the resource index.
func (v *View) foldResources(resourceRefs []wire.ResourceRef) (resourceIDs []string) {
	for i, resourceRef := range resourceRefs {
		if !slices.ContainsFunc(resourceRefs[:i], func(previousResource wire.ResourceRef) bool {
			return previousResource.ResourceID == resourceRef.ResourceID
		}) {
			resourceIDs = append(resourceIDs, v.State.Rules.FoldName(resourceRef.ResourceID))
		}
	}
	return resourceIDs
}
