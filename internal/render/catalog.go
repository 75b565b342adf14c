package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// indexToolEffects maps the action of each tool in catalogs to its effect.
func indexToolEffects(catalogs []*validator.LoadedDocument) map[string]wire.ToolEffect {
	effects := map[string]wire.ToolEffect{}
	for _, document := range catalogs {
		for name, tool := range document.Catalog.Tools {
			effects[wire.FormatToolAction(document.Name, name)] = tool.Effect
		}
	}
	return effects
}

func analyzeCatalogChange(change *Change, input *changeInput) error {
	oldCatalog := cmp.Or(input.oldDocument.Catalog, new(wire.Catalog))
	newCatalog := cmp.Or(input.newDocument.Catalog, new(wire.Catalog))
	change.Cautions = listCatalogCautions(input.draft.Name, oldCatalog.Tools, newCatalog.Tools, input.activeDocuments[wire.KindGuard], input.activeDocuments[wire.KindPolicy])
	return nil
}

// listCatalogCautions describes how each changed tool of server would be authorized under guards and policies.
// Tools with the same caution are grouped on one line.
func listCatalogCautions(server string, oldCatalog, newCatalog map[string]wire.Tool, guards, policies []*validator.LoadedDocument) (cautions []string) {
	policyByAction := map[string]*engine.Policy{}
	for _, document := range policies {
		for _, action := range document.Policy.Actions {
			policyByAction[action] = document.Policy
		}
	}
	var headings, unpinnedTools []string
	toolsByHeading := map[string][]string{}
	addToGroup := func(toolName, format string, args ...any) {
		heading := fmt.Sprintf(format, args...)
		if toolsByHeading[heading] == nil {
			headings = append(headings, heading)
		}
		toolsByHeading[heading] = append(toolsByHeading[heading], toolName)
	}
	for _, name := range slices.Sorted(maps.Keys(newCatalog)) {
		oldTool := oldCatalog[name]
		newTool := newCatalog[name]
		if newTool.Digest == "" {
			unpinnedTools = append(unpinnedTools, name)
		}
		if oldTool.Digest != "" && newTool.Digest != "" && newTool.Digest != oldTool.Digest {
			addToGroup(name, "Changed by the server, so review the definition that a model will receive")
		}
		if newTool.Effect == oldTool.Effect {
			continue
		}
		action := wire.FormatToolAction(server, name)
		policy := policyByAction[action]
		effectChange := "New, as " + string(newTool.Effect)
		if oldTool.Effect != "" {
			effectChange = fmt.Sprintf("Now %s, and was %s", newTool.Effect, oldTool.Effect)
		}
		addToGroup(name, "%s; %s", effectChange, describeAuthorization(action, newTool.Effect, policy, guards))
		wasDenied := oldTool.Effect == "" && policy == nil
		for _, document := range guards {
			guard := document.Guard
			if !wasDenied && guard.Effect != wire.GuardAllow && guard.CoversAction(action, oldTool.Effect) && !guard.CoversAction(action, newTool.Effect) {
				addToGroup(name, "NO LONGER under the guard %s", guard.Code)
			}
		}
		if policy != nil && len(policy.UnverifiedSignals) > 0 {
			cautions = append(cautions, describeUnavailableSignals(policy, action))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(oldCatalog)) {
		if newCatalog[name].Effect != "" {
			continue
		}
		if policy := policyByAction[wire.FormatToolAction(server, name)]; policy != nil {
			addToGroup(name, "Removed, but STILL SERVED under the policy %s, with NO PIN on its definition", policy.Ref.ID)
		} else {
			addToGroup(name, "Removed, and denied")
		}
	}
	for _, heading := range headings {
		cautions = append(cautions, heading+": "+JoinNames(toolsByHeading[heading])+".")
	}
	if len(unpinnedTools) > 0 {
		cautions = append(cautions, "With no digest, so the gateway serves any definition that the server returns: "+JoinNames(unpinnedTools)+".")
	}
	return cautions
}

// describeAuthorization states what a call of action requires. policy is nil if no policy governs action.
func describeAuthorization(action string, effect wire.ToolEffect, policy *engine.Policy, guards []*validator.LoadedDocument) string {
	if policy != nil {
		return "under the policy " + policy.Ref.ID
	}
	for _, document := range guards {
		guard := document.Guard
		if guard.Effect == wire.GuardAllow && !guard.IsMonitor() && guard.GetDisabledReason() == nil && guard.CoversAction(action, effect) {
			return "CAN RUN WITH NO SIGNATURE, under the guard " + guard.Code
		}
	}
	if effect.IsAllowable() {
		return "one approver's signature, or none once a guard allows it"
	}
	return "always a person's signature"
}
