package render

import (
	"fmt"
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

func analyzePolicyChange(change *Change, input *changeInput) error {
	oldPolicy := input.oldDocument.Policy
	newPolicy := input.newDocument.Policy
	effects := indexToolEffects(input.activeDocuments[wire.KindTool])
	change.Diff = analysis.ComparePolicies(oldPolicy, newPolicy)
	var newActions []string
	if newPolicy != nil {
		newActions = newPolicy.Actions
		change.Explanation = analysis.ExplainPolicy(newPolicy)
		change.Findings = new(analysis.InspectPolicy(newPolicy))
	}
	if oldPolicy != nil {
		change.Diff.ApplyToolDefaults(subtractItems(oldPolicy.Actions, newActions), effects)
	}
	if newPolicy == nil {
		return nil
	}
	for _, action := range newPolicy.Actions {
		if effects[action] != "" && len(newPolicy.UnverifiedSignals) > 0 {
			change.UnmetRequirements = append(change.UnmetRequirements, describeUnavailableSignals(newPolicy, action))
		}
	}
	if oldPolicy == nil && len(newPolicy.Spec.Budgets) > 0 {
		change.UnmetRequirements = append(change.UnmetRequirements, "The budgets count only approvals under this policy ID, so a resource paid under another policy could be paid again.")
	}
	change.UnmetRequirements = slices.Concat(change.UnmetRequirements, listQuorumCautions(newPolicy, input.listPeople()), listSourceCautions(newPolicy, input.activeDocuments[wire.KindSource]))
	return nil
}

// describeUnavailableSignals warns that policy reads agent-supplied signals, which an MCP call of action cannot include.
func describeUnavailableSignals(policy *engine.Policy, action string) string {
	var signalNames []string
	for _, unverifiedSignal := range policy.UnverifiedSignals {
		signalNames = append(signalNames, unverifiedSignal.Fact)
	}
	return fmt.Sprintf("The policy %s reads %s from the agent's own signals, and a call of %s through the MCP gateway has none. Bind them to arguments.", policy.Ref.ID, FormatList(signalNames), action)
}

// listSourceCautions returns a caution for each signal of policy that activeSources cannot supply.
func listSourceCautions(policy *engine.Policy, activeSources []*validator.LoadedDocument) (cautions []string) {
	sourceByName := map[string]*wire.Source{}
	for _, document := range activeSources {
		sourceByName[document.Name] = document.Source
	}
	for _, signal := range policy.SourcedSignals {
		if reason := describeSourceMismatch(signal, sourceByName[signal.Source]); reason != "" {
			cautions = append(cautions, fmt.Sprintf("Every request that requires %s will be denied: %s.", terminal.QuoteIfNeeded(signal.Fact), reason))
		}
	}
	return cautions
}

// describeSourceMismatch returns the reason why source, which may be nil, cannot supply signal, or "" if it can.
func describeSourceMismatch(signal engine.SourcedSignal, source *wire.Source) string {
	if source == nil {
		return "no source named " + signal.Source + " is active"
	}
	if _, ok := source.Claims[signal.Claim]; !ok {
		return "the source " + signal.Source + " has no claim " + terminal.QuoteIfNeeded(signal.Claim)
	}
	for _, placeholder := range engine.Template(source.URL).ListPlaceholders() {
		isListed := slices.ContainsFunc(signal.Parameters, func(parameter string) bool { return engine.BuildParameterPath(parameter) == placeholder })
		if placeholder != engine.SubjectPlaceholder && !isListed {
			return "the source's URL requires " + terminal.QuoteIfNeeded(placeholder) + ", which the policy does not list"
		}
	}
	return ""
}
