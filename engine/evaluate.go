package engine

import (
	"cmp"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Result is the decision of a policy or guard on a request. Results are shared and must not be modified.
type Result struct {
	Code   jsonvalue.Code
	Rule   string
	Reason string
	// MissingSignals is, for approval_required, the smallest set of additional signals under which the policy approves.
	MissingSignals SignalSet
}

// Outcome returns the outcome that corresponds to r.Code. The zero Result is a rejection.
func (r *Result) Outcome() wire.Outcome {
	switch r.Code {
	case wire.CodeApproved:
		return wire.Approve
	case wire.CodeAllowed:
		return wire.Allow
	case wire.CodeApprovalRequired:
		return wire.Pending
	default:
		return wire.Reject
	}
}

// IsMalformed reports whether the request was denied before any rule, because of its types, keys or size.
func (r *Result) IsMalformed() bool {
	return r.Code == wire.CodeSignalType || r.Code == wire.CodeSignalMismatch || r.Code == wire.CodeAmbiguousKey || r.Code == wire.CodeEvaluationLimit
}

var noRuleMatchedResult = &Result{Code: wire.CodeNoRuleMatched, Reason: "No rule of the policy matches this request."}

// Evaluate decides request, given signedSignalMask, the set of signed approval signals. If additional signatures would
// make the policy approve, the code is approval_required. Every budget bucket is assumed to be empty.
//
// Returning a rule's own Result allocates nothing for a policy of up to 64 signals and no budget, unless it parses
// or folds an array, a URL, a command, or text that has repeated spaces or is not printable ASCII, or
// searches a long text.
func (p *Policy) Evaluate(request *wire.Request, signedSignalMask SignalSet) *Result {
	return p.EvaluateInput(Input{Request: request}, signedSignalMask)
}

// Input is a request together with the signal values that sources supplied for it.
type Input struct {
	Request *wire.Request
	// SourceValues is an object that maps each sourced signal to its value.
	SourceValues jsonvalue.Value
}

// maxStackSignals is the number of signals up to which an evaluation does not allocate their slots.
const maxStackSignals = 64

// EvaluateInput is Evaluate for a policy that reads signals from sources.
func (p *Policy) EvaluateInput(input Input, signedSignalMask SignalSet) (result *Result) {
	switch signalCount := len(p.inputSignals); {
	case signalCount <= 8:
		result = p.evaluateWithBuffer(input, signedSignalMask, make([]jsonvalue.Value, 8))
	case signalCount <= maxStackSignals:
		result = p.evaluateWithBuffer(input, signedSignalMask, make([]jsonvalue.Value, maxStackSignals))
	default:
		result = p.evaluateWithBuffer(input, signedSignalMask, make([]jsonvalue.Value, signalCount))
	}
	for i := 0; i < len(p.budgets) && result.Outcome() != wire.Reject; i++ {
		if _, denial := p.budgets[i].computeCharge(input.Request, ""); denial != nil {
			return denial
		}
	}
	return result
}

// bindAllSignals calls bindSignals, and then binds the signals that sources supply.
func (p *Policy) bindAllSignals(input Input, signalValues []jsonvalue.Value) *Result {
	if denial := p.bindSignals(input.Request, signalValues); denial != nil || len(p.SourcedSignals) == 0 {
		return denial
	}
	denial := cmp.Or(p.bindSourcedSignals(input, signalValues), p.checkCost(signalValues))
	p.parseSignalValues(signalValues)
	return denial
}

func (p *Policy) evaluateWithBuffer(input Input, signedSignalMask SignalSet, signalValues []jsonvalue.Value) *Result {
	if denial := p.bindAllSignals(input, signalValues); denial != nil {
		return denial
	}
	request := input.Request
	signalValues = p.addResultSlots(signalValues)
	result := p.evaluateRules(request, signedSignalMask, signalValues)
	if foundAmbiguity := p.findAmbiguity(signalValues, result); foundAmbiguity != nil {
		return foundAmbiguity.Result
	}
	if result.Outcome() == wire.Reject {
		return result
	}
	return cmp.Or(p.checkNames(request), result)
}

// evaluateRules evaluates the rules on the signal values as written.
func (p *Policy) evaluateRules(request *wire.Request, signedSignalMask SignalSet, signalValues []jsonvalue.Value) *Result {
	hasReadSignals := false
	for i := range p.rules {
		r := &p.rules[i]
		hasReadSignals = hasReadSignals || r.readsSignals
		result := r.condition.evaluateCondition(signalValues, signedSignalMask)
		if !r.isDecidedBy(result) {
			continue
		}
		if hasReadSignals && !r.isApproveRule() {
			if pending := p.findRequiredSignatures(request, signalValues, signedSignalMask); pending != nil {
				return pending
			}
		}
		if result == Unknown {
			return p.inputSignals[r.condition.findMissingSlot(signalValues, signedSignalMask)].newMissingDenial(r.result.Rule)
		}
		return &r.result
	}
	return cmp.Or(p.findRequiredSignatures(request, signalValues, signedSignalMask), noRuleMatchedResult)
}

func (r *rule) isApproveRule() bool { return r.result.Code == wire.CodeApproved }

// isDecidedBy reports whether result ends the evaluation at rule r. It fails closed: an Unknown reject rule is
// treated as a match.
func (r *rule) isDecidedBy(result Truth) bool {
	return result == True || result == Unknown && !r.isApproveRule()
}

// findRequiredSignatures searches the sets of unsigned signals, smallest first, for one under which the policy
// approves. It returns nil if there is none.
func (p *Policy) findRequiredSignatures(request *wire.Request, signalValues []jsonvalue.Value, signedSignalMask SignalSet) *Result {
	candidateRules := p.appendCandidateRules(signalValues, make([]*rule, 0, 16))
	var unsignableDenial *Result
	for subsetSize := 1; subsetSize <= len(p.Signals); subsetSize++ {
		for maskBits := range 1 << len(p.Signals) {
			extraSignalMask := SignalSet(maskBits)
			if extraSignalMask.Len() != subsetSize || extraSignalMask&signedSignalMask != 0 {
				continue
			}
			r := findApprovingRule(candidateRules, signalValues, signedSignalMask|extraSignalMask)
			if r == nil {
				continue
			}
			if denial := p.checkSignable(request, extraSignalMask); denial != nil {
				unsignableDenial = cmp.Or(unsignableDenial, denial)
				continue
			}
			return &Result{Code: wire.CodeApprovalRequired, Rule: r.result.Rule, MissingSignals: extraSignalMask}
		}
	}
	return unsignableDenial
}

// appendCandidateRules appends to rules those that could decide under some set of signatures, so that the other
// rules are evaluated once instead of once per set.
func (p *Policy) appendCandidateRules(signalValues []jsonvalue.Value, rules []*rule) []*rule {
	for i := range p.rules {
		if r := &p.rules[i]; r.readsSignals {
			rules = append(rules, r)
		} else if r.isDecidedBy(r.condition.evaluateCondition(signalValues, 0)) {
			return append(rules, r)
		}
	}
	return rules
}

func findApprovingRule(rules []*rule, signalValues []jsonvalue.Value, signedSignalMask SignalSet) *rule {
	for _, r := range rules {
		if r.isDecidedBy(r.condition.evaluateCondition(signalValues, signedSignalMask)) {
			if r.isApproveRule() {
				return r
			}
			break
		}
	}
	return nil
}

func (p *Policy) checkSignable(request *wire.Request, signalMask SignalSet) *Result {
	for i := range p.Signals {
		if !signalMask.Has(i) {
			continue
		}
		if _, denial := p.Signals[i].GetRequirement(request); denial != nil {
			return &Result{Code: denial.Code, Reason: denial.Reason}
		}
	}
	return nil
}
