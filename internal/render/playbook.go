package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/engine/playbook"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

// FormatSession describes the state of the conversation that a request refers to. It returns "" if session is nil.
func FormatSession(session *wire.SessionSummary) string {
	if session == nil {
		return ""
	}
	text := terminal.QuoteIfNeeded(session.ID)
	if len(session.Labels) > 0 {
		text += ", labeled " + FormatList(session.Labels)
	}
	switch {
	case session.TurnEntryIndex == 0:
		return text + ": the session has no turn or has expired, so no playbook has evaluated this conversation"
	case session.IsDegraded:
		return text + ": the playbook " + session.Playbook.ID + " could not evaluate the conversation, and so requires human approval"
	case session.RequiresApproval:
		return text + ": the playbook " + session.Playbook.ID + " requires human approval"
	}
	return text
}

// FormatPlaybookRule describes the condition and the effects of rule in one sentence.
func FormatPlaybookRule(rule *playbook.Rule) string {
	return fmt.Sprintf("When %s: %s.", formatRuleCondition(rule), cmp.Or(strings.Join(listRuleEffects(rule), "; "), "record the match"))
}

func formatRuleCondition(rule *playbook.Rule) string {
	text := "a model finds it relevant"
	if !rule.IsModelEvaluated() {
		condition, _ := rule.ParseCondition()
		text = analysis.FormatCondition(engine.ToolDefault, condition) // ToolDefault is a policy with no signals.
	} else if rule.Condition.IsPresent() {
		text = "a model finds that " + strconv.Quote(rule.Condition.Text())
	}
	appendClauses := func(format string, ruleIDs []string) {
		for _, id := range ruleIDs {
			text += fmt.Sprintf(format, id)
		}
	}
	appendClauses(", once %s has matched", rule.Requires)
	appendClauses(", unless %s has matched", rule.Unless)
	appendClauses(", reevaluated after %s", rule.ReevaluateAfter)
	return text
}

func listRuleEffects(rule *playbook.Rule) (effects []string) {
	if rule.Content != "" {
		effects = append(effects, "add a guideline of "+cmp.Or(rule.Weight, playbook.WeightMedium)+" weight")
	}
	appendEffect := func(format, argument string) {
		if argument != "" {
			effects = append(effects, fmt.Sprintf(format, argument))
		}
	}
	appendEffect("raise the effort to %s", string(rule.Effort))
	appendEffect("require %s review", strings.ReplaceAll(JoinNames(rule.Reviews), ", ", " and "))
	appendEffect("label it %s", FormatList(rule.Labels))
	appendEffect("offer %s", FormatList(rule.Tools))
	appendEffect("notify the webhook %s", rule.Webhook)
	appendEffect("also apply %s", FormatList(rule.Entails))
	appendEffect("override %s", FormatList(rule.Overrides))
	if responseCount := len(rule.CannedResponses); responseCount > 0 {
		effects = append(effects, "supply "+terminal.FormatCount(responseCount, "canned response", "canned responses"))
	}
	return effects
}

func getPlaybookRules(compiledPlaybook *playbook.Playbook) []playbook.Rule {
	if compiledPlaybook == nil {
		return nil
	}
	return compiledPlaybook.Spec.Rules
}

// analyzePlaybookChange describes each added, changed and removed rule, and each rule whose webhook is not active.
func analyzePlaybookChange(change *Change, input *changeInput) error {
	addCaution := func(format string, args ...any) {
		change.Cautions = append(change.Cautions, fmt.Sprintf(format, args...))
	}
	oldRules := getPlaybookRules(input.oldDocument.Playbook)
	oldDescriptions := map[string]string{}
	for _, rule := range oldRules {
		oldDescriptions[rule.ID] = FormatPlaybookRule(&rule)
	}
	for _, rule := range getPlaybookRules(input.newDocument.Playbook) {
		oldDescription := oldDescriptions[rule.ID]
		newDescription := FormatPlaybookRule(&rule)
		switch {
		case input.oldDocument.Playbook == nil:
			addCaution("%s: %s", rule.ID, newDescription)
		case oldDescription == "":
			addCaution("New rule %s. %s", rule.ID, newDescription)
		case oldDescription != newDescription:
			addCaution("The rule %s changes. It was: %s It becomes: %s", rule.ID, oldDescription, newDescription)
		}
		delete(oldDescriptions, rule.ID)
		isSubscribed := func(webhook *validator.LoadedDocument) bool {
			return webhook.Name == rule.Webhook && slices.Contains(webhook.Webhook.EventTypes, wire.WebhookMatched)
		}
		if rule.Webhook != "" && !slices.ContainsFunc(input.activeDocuments[wire.KindWebhook], isSubscribed) {
			addCaution("The rule %s sends no notification: no webhook named %s with the event matched is active.", rule.ID, rule.Webhook)
		}
	}
	for _, rule := range oldRules {
		if oldDescription, isRemoved := oldDescriptions[rule.ID]; isRemoved {
			addCaution("The rule %s is removed. It was: %s", rule.ID, oldDescription)
		}
	}
	return nil
}
