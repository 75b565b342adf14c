package render

import (
	"fmt"
	"maps"
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

var guardColumns = []validator.Column{{Title: "Behavior", FormatCell: formatGuardSummary}}

func formatGuardSummary(document *validator.LoadedDocument) string {
	summary := analysis.FormatGuard(document.Guard)
	if document.Guard.GetDisabledReason() != nil {
		return "DISABLED, and allows nothing. As written: " + summary
	}
	return summary
}

func analyzeGuardChange(change *Change, input *changeInput) error {
	guard := input.newDocument.Guard
	change.Diff = analysis.CompareGuards(input.oldDocument.Guard, guard)
	if guard == nil {
		return nil
	}
	change.UnmetRequirements = listGuardCautions(guard, input)
	if guard.IsMonitor() {
		change.Cautions = []string{analysis.FormatGuard(guard)}
	}
	return nil
}

// listGuardCautions describes the scope of guard, and each way in which it may not behave as its author expects.
func listGuardCautions(guard *engine.Guard, input *changeInput) (cautions []string) {
	if reason := guard.GetDisabledReason(); reason != nil {
		return []string{fmt.Sprintf("The guard is DISABLED, and allows nothing: %v.", reason)}
	}
	isCommandList := func(condition engine.Condition) bool { return condition.Operator == engine.CommandIn }
	if guard.Effect != wire.GuardAllow && slices.ContainsFunc(guard.Conditions, isCommandList) {
		cautions = append(cautions, analysis.CommandDenyListCaution)
	}
	effects := indexToolEffects(input.activeDocuments[wire.KindTool])
	isCovered := map[string]bool{}
	for action, effect := range effects {
		isCovered[action] = guard.CoversAction(action, effect)
	}
	for _, document := range input.activeDocuments[wire.KindPolicy] {
		for _, action := range document.Policy.Actions {
			isCovered[action] = guard.Effect != wire.GuardAllow && guard.CoversAction(action, effects[action])
		}
	}
	activeActions := slices.Sorted(maps.Keys(isCovered))
	for _, pattern := range guard.Scope.Actions {
		if !slices.ContainsFunc(activeActions, func(action string) bool { return engine.MatchPattern(pattern, action) }) {
			suggestion := hint.SuggestName(pattern, activeActions, "a tool's action is SERVER.TOOL, with a dot.")
			cautions = append(cautions, fmt.Sprintf("No active action matches %s; %s", hint.QuoteText(pattern), suggestion))
		}
	}
	for _, pattern := range guard.Scope.Agents {
		if !slices.ContainsFunc(input.activeDocuments[wire.KindAgent], func(agent *validator.LoadedDocument) bool { return engine.MatchPattern(pattern, agent.Name) }) {
			cautions = append(cautions, fmt.Sprintf("No active agent matches %s.", hint.QuoteText(pattern)))
		}
	}
	coveredActions := slices.DeleteFunc(activeActions, func(action string) bool { return !isCovered[action] })
	cautions = append(cautions, describeCoveredActions(coveredActions))
	if guard.Effect != wire.GuardEscalate {
		return cautions
	}
	signers := listEligibleSigners(input.listPeople(), engine.SignerQuery{GuardCode: guard.Code, GuardRole: guard.Role})
	if len(signers) < guard.GetQuorum() {
		cautions = append(cautions, fmt.Sprintf("The people enrolled cannot satisfy the guard's quorum: %s could sign.", terminal.FormatCount(len(signers), "approver", "approvers")))
	}
	return cautions
}

func describeCoveredActions(actions []string) string {
	const maxListedActions = 20
	text := "The guard covers " + terminal.FormatCount(len(actions), "action", "actions") + " today"
	if len(actions) > 0 {
		text += ": " + JoinNames(actions[:min(len(actions), maxListedActions)])
	}
	if len(actions) > maxListedActions {
		text += ", …"
	}
	return text + "."
}
