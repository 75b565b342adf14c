package backtest

import (
	"cmp"
	"slices"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// policyDependentCodes are the response codes that a different policy can change.
var policyDependentCodes = []jsonvalue.Code{
	wire.CodeApproved, wire.CodeAllowed, wire.CodeApprovalRequired, wire.CodeRuleRejected, wire.CodeNoRuleMatched, wire.CodeNoPolicy,
	wire.CodeSignalType, wire.CodeSignalMismatch, wire.CodeSignalMissing, wire.CodeAmbiguousKey, wire.CodeAmbiguousValue, wire.CodeEvaluationLimit,
}

func (b *Backtest) policyCovers(action string) bool {
	return b.policy != nil && slices.Contains(b.policy.Actions, action)
}

// evaluatePolicy evaluates the draft policy against the decision in entry, and adds any difference to result.
// hasApprovals is true if the request included pre-signed approvals.
func (b *Backtest) evaluatePolicy(entry *ledger.Entry, hasApprovals bool, result *chunkResult) {
	decision := entry.Decision
	recordedResponse := &decision.Response
	isCovered := b.policyCovers(decision.Action)
	predictedResult := &engine.Result{Code: wire.CodeNoPolicy}
	input := engine.Input{Request: decision.Request}
	var requiredSignals []string
	if isCovered {
		result.AreBudgetsIgnored = len(b.policy.Spec.Budgets) > 0
		input.SourceValues = b.collectSourcedSignals(decision)
		predictedResult = b.policy.DryRunInput(input, b.collectSignedSignals(decision))
		requiredSignals = b.policy.ListSignalNames(predictedResult.MissingSignals)
	} else if decision.Effect != "" {
		predictedResult = predictToolDefault(recordedResponse)
	}
	if predictedResult.Outcome() == wire.Approve && recordedResponse.Outcome == wire.Pending {
		return // The request was pending only on a guard.
	}
	awaitedSignals := listAwaitedSignals(recordedResponse)
	// Only the first response to a request lists all of its approval requirements.
	isFirstPending := recordedResponse.Outcome == wire.Pending && decision.OpenedAtIndex == 0 && !hasApprovals
	requiresOtherSignals := isFirstPending && !slices.Equal(awaitedSignals, requiredSignals)
	isSignalNewlyMissing := (predictedResult.Code == wire.CodeSignalMissing || predictedResult.Code == wire.CodeSourceUnavailable) && recordedResponse.Code != predictedResult.Code
	if predictedResult.Outcome() == recordedResponse.Outcome && !requiresOtherSignals && !isSignalNewlyMissing {
		return
	}
	sample := wire.Sample{
		Entry: entry.Index, Time: entry.Time, Agent: decision.Agent, ResourceRef: b.selectResource(decision),
		RecordedCause: formatCause(recordedResponse.Code, recordedResponse.Rule, awaitedSignals),
		DraftCause:    formatCause(predictedResult.Code, predictedResult.Rule, requiredSignals),
	}
	if isCovered && predictedResult.Outcome() == wire.Reject && predictedResult.Code != wire.CodeAmbiguousValue {
		if signal := b.policy.FindMissingSignal(input, recordedResponse.Rule); signal != "" {
			missingSignal := result.GetMissingSignal(signal)
			missingSignal.Count++
			missingSignal.Samples = wire.SelectLargestSamples(missingSignal.Samples, sample)
			return
		}
	}
	if predictedResult.Outcome() == wire.Reject && recordedResponse.Outcome == wire.Reject {
		return
	}
	b.recordChange(entry, predictedResult.Outcome(), sample, result)
}

// predictToolDefault returns the default result for a cataloged tool that has no policy, ignoring guards.
func predictToolDefault(recordedResponse *wire.DecisionResponse) *engine.Result {
	if recordedResponse.Outcome == wire.Approve {
		return &engine.Result{Code: wire.CodeApproved}
	}
	return &engine.Result{Code: wire.CodeApprovalRequired}
}

// formatCause describes the cause of an outcome by awaitedSignals if there are any, else by ruleID, else by code.
func formatCause(code jsonvalue.Code, ruleID string, awaitedSignals []string) string {
	if code == wire.CodeAmbiguousValue {
		return string(code) // With this code, ruleID names a rule that did not match.
	}
	if len(awaitedSignals) > 0 {
		return "waiting for " + strings.Join(awaitedSignals, " and ")
	}
	return cmp.Or(ruleID, string(code))
}

// collectSignedSignals returns the draft's approval signals whose quorum the recorded signatures reach. It does
// not check roles, because the decision does not record the signers' roles.
func (b *Backtest) collectSignedSignals(decision *ledger.Decision) (signedSignalMask engine.SignalSet) {
	var signatureCounts [engine.MaxApprovalSignals]int
	for _, signature := range decision.SignedBy {
		index := b.policy.FindSignalIndex(signature.Signal)
		if index < 0 {
			continue
		}
		signatureCounts[index]++
		if signatureCounts[index] >= b.policy.Signals[index].GetQuorum() {
			signedSignalMask |= engine.NewSignalSet(index)
		}
	}
	return signedSignalMask
}

// collectSourcedSignals returns the values of the draft's sourced signals that decision recorded.
func (b *Backtest) collectSourcedSignals(decision *ledger.Decision) jsonvalue.Value {
	if len(b.policy.SourcedSignals) == 0 {
		return jsonvalue.Value{}
	}
	var members []jsonvalue.Member
	for _, signal := range b.policy.SourcedSignals {
		if value := signal.FindRecordedValue(decision.Sources, decision.Request); value.IsPresent() {
			members = append(members, jsonvalue.NewMember(signal.Fact, value))
		}
	}
	return jsonvalue.Object(members...)
}
