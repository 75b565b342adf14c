package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/wire"
)

// ToolDefault is the policy of a cataloged tool that has none of its own. It approves every request, so that
// only the guards determine the required signers.
var ToolDefault = &Policy{rules: []rule{{
	condition: newConstantNode(true),
	result:    Result{Code: wire.CodeApproved, Reason: semantics.V1ToolApprovedReason},
}}}

// WholeRequest is the signal that a person signs for a guard or for ToolDefault. It has no name, resource or
// value.
var WholeRequest = &Signal{Spec: wire.ApprovalSpec{ValidFor: wire.Duration(DefaultValidFor)}}

// GetWholeRequest returns WholeRequest for requests under this policy. Its validFor is the longest of the
// default and the policy's own, so that a guard never shortens how long a request waits.
func (p *Policy) GetWholeRequest() *Signal {
	signal := WholeRequest
	for i := range p.Signals {
		if validityPeriod := p.Signals[i].Spec.ValidFor; p.semantics.GuardsInheritValidFor && validityPeriod > signal.Spec.ValidFor {
			signal = &Signal{Spec: wire.ApprovalSpec{ValidFor: validityPeriod}}
		}
	}
	return signal
}

// defaultEscalation requires one approver. It applies under ToolDefault when no guard matches.
var defaultEscalation = &Guard{Effect: wire.GuardEscalate}

// MatchGuards returns the guards in coveringGuards whose conditions, other than the time, match request, sorted by
// code. It also returns a denial if an enforced guard reads a path for which request has a key that differs only
// in case, or if the enforced guards exceed MaxEvaluationCost. Guards in monitor mode are skipped if the total
// would exceed it.
func MatchGuards(coveringGuards []*Guard, agent string, request *wire.Request) (matchingGuards []*Guard, denial *Result) {
	enforcedCost, monitoredCost := computeGuardCosts(coveringGuards, agent, request)
	if enforcedCost.totalCost > MaxEvaluationCost {
		return nil, newCostDenial(enforcedCost.costliestPath, "the guards")
	}
	skipsMonitors := enforcedCost.totalCost+monitoredCost.totalCost > MaxEvaluationCost
	var cache signalCache
	for _, guard := range coveringGuards {
		if skipsMonitors && guard.IsMonitor() {
			continue
		}
		matches, ambiguousKeyDenial := guard.matchRequest(agent, request, &cache)
		if matches {
			matchingGuards = append(matchingGuards, guard)
		}
		if ambiguousKeyDenial != nil && !guard.IsMonitor() && (denial == nil || ambiguousKeyDenial.Reason < denial.Reason) {
			denial = ambiguousKeyDenial
		}
	}
	slices.SortFunc(matchingGuards, func(a, b *Guard) int { return cmp.Compare(a.Code, b.Code) })
	return matchingGuards, denial
}

// GuardResult is the combined result of the guards for one request at one time.
type GuardResult struct {
	// Effect has the highest precedence among the matching guards, or is empty. Guards are the matches with that
	// effect, and MonitoredGuards are the matches in monitor mode.
	Effect          wire.GuardEffect
	Guards          []*Guard
	MonitoredGuards []*Guard
	isToolDefault   bool
}

var effectPrecedence = map[wire.GuardEffect]int{wire.GuardAllow: 1, wire.GuardEscalate: 2, wire.GuardDeny: 3}

// CombineEffects returns the effect that takes precedence: deny, then escalate, then allow. An empty
// effect means that no guard matched, and has the lowest precedence.
func CombineEffects(a, b wire.GuardEffect) wire.GuardEffect {
	if effectPrecedence[b] > effectPrecedence[a] {
		return b
	}
	return a
}

// CombineGuards applies the time conditions and the precedence of effects to matchingGuards, a result of MatchGuards.
// isToolDefault is true if the action is a tool with no policy; allow guards are ignored otherwise. getLocalTime
// returns the current wall-clock time in a zone.
func CombineGuards(matchingGuards []*Guard, isToolDefault bool, getLocalTime func(zone string) time.Time) GuardResult {
	r := GuardResult{isToolDefault: isToolDefault}
	for _, guard := range matchingGuards {
		switch {
		case guard.Effect == wire.GuardAllow && !isToolDefault:
		case slices.ContainsFunc(guard.timeTests, func(t timeTest) bool { return t.containsTime(getLocalTime(t.Zone)) == t.isNegated }):
		case guard.IsMonitor():
			r.MonitoredGuards = append(r.MonitoredGuards, guard)
		case guard.Effect == r.Effect:
			r.Guards = append(r.Guards, guard)
		case CombineEffects(r.Effect, guard.Effect) != r.Effect:
			r.Effect = guard.Effect
			r.Guards = []*Guard{guard}
		}
	}
	return r
}

// RemoveAllowEffect returns r as if no allow guard had matched.
func (r GuardResult) RemoveAllowEffect() GuardResult {
	if r.Effect == wire.GuardAllow {
		r.Effect = ""
		r.Guards = nil
	}
	return r
}

// GetFinalResult returns the denial or permit of a deny or allow guard, or nil if the policy and the signers
// decide.
func (r GuardResult) GetFinalResult() *Result {
	switch r.Effect {
	case wire.GuardDeny:
		return &Result{Code: wire.CodeGuardDenied, Rule: r.Guards[0].Code, Reason: r.Guards[0].Reason}
	case wire.GuardAllow:
		return &Result{Code: wire.CodeAllowed, Rule: r.Guards[0].Code, Reason: r.Guards[0].Reason}
	case wire.GuardEscalate:
	}
	return nil
}

// GetIndeterminateCause returns a sentence that names the value and the cause if the deny or escalate guards in
// r.Guards match request only because a value is missing, has another type or does not parse. It returns "" if
// any of them matches on determinate values. The text is generated, so it must not be added to a reason that
// replay compares.
func (r GuardResult) GetIndeterminateCause(request *wire.Request) (firstCause string) {
	for _, guard := range r.Guards {
		cause := guard.findIndeterminateCause(request)
		if cause == "" {
			return ""
		}
		firstCause = cmp.Or(firstCause, cause)
	}
	return firstCause
}

// GetRequiredEscalations returns the escalate guards whose quorums must each be met, in addition to the policy.
func (r GuardResult) GetRequiredEscalations() []*Guard {
	switch {
	case r.Effect == wire.GuardEscalate:
		return r.Guards
	case r.Effect == "" && r.isToolDefault:
		return []*Guard{defaultEscalation}
	}
	return nil
}

// maxReportedGuards limits the number of guards that ListMatches returns, which bounds a ledger entry's size.
const maxReportedGuards = 16

// ListMatches returns the guards that determined r.Effect, with their reasons.
func (r GuardResult) ListMatches() (matches []wire.GuardMatch) {
	for _, guard := range r.Guards[:min(len(r.Guards), maxReportedGuards)] {
		matches = append(matches, wire.GuardMatch{Code: guard.Code, Effect: guard.Effect, Reason: guard.Reason})
	}
	return matches
}

// ListMonitorMatches returns the guards that matched in monitor mode.
func (r GuardResult) ListMonitorMatches() (matches []wire.GuardMatch) {
	for _, guard := range r.MonitoredGuards {
		matches = append(matches, wire.GuardMatch{Code: guard.Code, Effect: guard.Effect})
	}
	return matches
}
