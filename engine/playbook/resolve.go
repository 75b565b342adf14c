package playbook

import (
	"slices"

	"github.com/parmana/parmana/wire"
)

// ConversationState is the stored state of a conversation. The zero value is a new conversation.
type ConversationState struct {
	// Verdicts and Resolution describe the latest turn.
	Verdicts   Verdicts   `json:"verdicts"`
	Resolution Resolution `json:"resolution"`
	// PreviouslyMatchedIDs lists the ID of every rule that has matched in the conversation.
	PreviouslyMatchedIDs []string `json:"seen"`
	// FailureCount counts the drafts that have failed review in this turn.
	FailureCount int `json:"failures,omitzero"`
}

// Resolution is the result of applying the rules' relationships to a turn's verdicts.
type Resolution struct {
	AppliedRuleIDs []string `json:"matched"`
	// OverriddenIDs lists the IDs in AppliedRuleIDs that another matching rule overrides.
	OverriddenIDs []string          `json:"setAside,omitempty"`
	Effort        wire.Effort       `json:"effort"`
	Labels        []string          `json:"labels,omitempty"`
	Reviews       []wire.ReviewKind `json:"reviews,omitempty"`
	// Alerts has an entry for each matching rule that has a webhook and did not match in the previous turn.
	Alerts []Alert `json:"alerts,omitempty"`
}

// Alert names a webhook to notify, and the rule that triggered it.
type Alert struct {
	Rule    string `json:"rule"`
	Webhook string `json:"webhook"`
}

// Equal reports whether two resolutions are the same.
func (r *Resolution) Equal(otherResolution *Resolution) bool {
	return slices.Equal(r.AppliedRuleIDs, otherResolution.AppliedRuleIDs) && slices.Equal(r.OverriddenIDs, otherResolution.OverriddenIDs) && r.Effort == otherResolution.Effort &&
		slices.Equal(r.Labels, otherResolution.Labels) && slices.Equal(r.Reviews, otherResolution.Reviews) && slices.Equal(r.Alerts, otherResolution.Alerts)
}

// markRules returns, for each rule index, whether the rule's ID is in ids.
func (p *Playbook) markRules(ids []string) []bool {
	ruleFlags := make([]bool, len(p.rules))
	for _, id := range ids {
		if index, isDefined := p.indexesByID[id]; isDefined {
			ruleFlags[index] = true
		}
	}
	return ruleFlags
}

// AdvanceState returns the state that follows previousState after a turn with verdicts. It does not modify previousState.
func (p *Playbook) AdvanceState(previousState *ConversationState, verdicts Verdicts) *ConversationState {
	matched := p.markRules(verdicts.MatchedIDs)
	cumulativeMatchFlags := p.markRules(previousState.PreviouslyMatchedIDs)
	previousMatchFlags := p.markRules(previousState.Resolution.AppliedRuleIDs)
	for _, i := range p.entailmentOrder {
		if matched[i] {
			for _, entailedIndex := range p.rules[i].entails {
				matched[entailedIndex] = true
			}
		}
	}
	hasMatched := func(i int) bool { return cumulativeMatchFlags[i] || matched[i] }
	for _, i := range p.dependencyOrder {
		r := &p.rules[i]
		matched[i] = matched[i] && !slices.ContainsFunc(r.unless, hasMatched) && !slices.ContainsFunc(r.requires, func(j int) bool { return !hasMatched(j) })
	}
	nextState := &ConversationState{Verdicts: verdicts, Resolution: Resolution{Effort: p.BaselineEffort}, PreviouslyMatchedIDs: slices.Clip(previousState.PreviouslyMatchedIDs)}
	resolution := &nextState.Resolution
	overriderIDs := p.findOverrides(matched)
	resolution.AppliedRuleIDs = make([]string, 0, len(verdicts.MatchedIDs))
	// FailureCount is reset when a turn whose model call failed is evaluated successfully, because the model error caused
	// those review failures.
	if verdicts.ContinuesTurn && (verdicts.HasModelError || !previousState.Verdicts.HasModelError) {
		nextState.FailureCount = previousState.FailureCount
	}
	if verdicts.DegradedReason != "" {
		resolution.Effort = p.MaxEffort
		resolution.Reviews = []wire.ReviewKind{wire.MessageReview, wire.ToolReview}
	}
	if verdicts.IsOutOfOrder {
		resolution.Effort = selectHigherEffort(resolution.Effort, previousState.Resolution.Effort)
		resolution.Labels = slices.Clone(previousState.Resolution.Labels)
		resolution.Reviews = append(resolution.Reviews, previousState.Resolution.Reviews...)
	}
	for i := range p.rules {
		r := &p.rules[i]
		if !matched[i] {
			continue
		}
		resolution.addMatch(r, overriderIDs[i] != "")
		if !cumulativeMatchFlags[i] {
			nextState.PreviouslyMatchedIDs = append(nextState.PreviouslyMatchedIDs, r.ID)
		}
		if r.Webhook != "" && !previousMatchFlags[i] {
			resolution.Alerts = append(resolution.Alerts, Alert{Rule: r.ID, Webhook: r.Webhook})
		}
	}
	resolution.Labels = sortUnique(resolution.Labels)
	resolution.Reviews = sortUnique(resolution.Reviews)
	return nextState
}

// addMatch records the rule matched. Its effort, labels and reviews apply even if isOverridden is true.
func (r *Resolution) addMatch(matched *rule, isOverridden bool) {
	r.AppliedRuleIDs = append(r.AppliedRuleIDs, matched.ID)
	r.Effort = selectHigherEffort(r.Effort, matched.Effort)
	r.Labels = append(r.Labels, matched.Labels...)
	r.Reviews = append(r.Reviews, matched.Reviews...)
	if isOverridden {
		r.OverriddenIDs = append(r.OverriddenIDs, matched.ID)
	}
}

// findOverrides maps the index of each overridden rule to the ID of the first matching rule that overrides it.
func (p *Playbook) findOverrides(matched []bool) map[int]string {
	overriderIDs := map[int]string{}
	for i := range slices.Backward(p.rules) {
		if matched[i] {
			for _, overriddenIndex := range p.rules[i].overrides {
				overriderIDs[overriddenIndex] = p.rules[i].ID
			}
		}
	}
	return overriderIDs
}

func sortUnique[T ~string](names []T) []T {
	slices.Sort(names)
	return slices.Compact(names)
}

// CountRemainingAttempts returns the number of drafts that may still fail review in this turn. The limit ranges from 1 at
// the lowest effort to 5 at the highest.
func (s *ConversationState) CountRemainingAttempts() int {
	return max(0, s.Resolution.Effort.GetRank()+1-s.FailureCount)
}
