package analysis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/wire"
)

// FormatGuard describes guard in one English sentence.
func FormatGuard(guard *engine.Guard) string {
	scopeText := "every action"
	if guard.Effect == wire.GuardAllow {
		scopeText = "every read or write tool that has no policy"
	}
	if actions := guard.Scope.Actions; len(actions) > 0 {
		scopeText += " that matches " + strings.Join(actions, " or ")
	}
	if effects := guard.Scope.Effects; len(effects) > 0 {
		var names []string
		for _, effect := range effects {
			names = append(names, string(effect))
		}
		if guard.Effect != wire.GuardAllow {
			names = append(names, "not cataloged")
		}
		scopeText += " whose effect is " + joinNames(names, "or")
	}
	if agents := guard.Scope.Agents; len(agents) > 0 {
		scopeText += ", requested by " + strings.Join(agents, " or ")
	}
	var tests []string
	for _, condition := range guard.Conditions {
		tests = append(tests, formatGuardTest(condition, guard.GetPolarity()))
	}
	if len(tests) > 0 {
		scopeText += ", when " + strings.Join(tests, " and ")
	}
	verb := map[wire.GuardEffect]string{
		wire.GuardDeny: "Deny", wire.GuardAllow: "Permit, without a signature,",
		wire.GuardEscalate: fmt.Sprintf("Require the signature of %s with the role %s for", terminal.FormatCount(guard.GetQuorum(), "person", "different people"), cmp.Or(guard.Role, wire.Approver)),
	}[guard.Effect]
	if reason := guard.GetDisabledReason(); reason != nil {
		return fmt.Sprintf("DISABLED, and allows nothing: %v. As written: %s %s.", reason, verb, scopeText)
	}
	if guard.IsMonitor() {
		return fmt.Sprintf("Monitor only (records matches, changes no decision): %s %s.", verb, scopeText)
	}
	return verb + " " + scopeText + "." + formatUnparsableEffect(guard)
}

// formatUnparsableEffect returns the sentences, each after a space, on what guard does with a value that its
// structured operators cannot parse.
func formatUnparsableEffect(guard *engine.Guard) string {
	var sentences []string
	for _, test := range guard.Conditions {
		if !test.Operator.IsStructured() {
			continue
		}
		clause := terminal.QuoteIfNeeded(test.Fact) + " is " + structureSyntaxes[test.Operator].unparsablePhrase
		sentence := " It also applies if " + clause + ", or is a near miss."
		if guard.Effect == wire.GuardAllow {
			sentence = " It does not apply if " + clause + "."
		}
		if !slices.Contains(sentences, sentence) {
			sentences = append(sentences, sentence)
		}
	}
	return strings.Join(sentences, "")
}

func formatGuardTest(test engine.Condition, polarity engine.Polarity) string {
	if test.Fact != engine.TimeSignal {
		return formatTest(engine.ToolDefault, test, polarity)
	}
	hours, _ := engine.ParseHours(test.Value) // validated when the guard was compiled
	return fmt.Sprintf("the time is %s %s to %s, %s, %s", test.Operator, hours.From, hours.To, cmp.Or(strings.Join(hours.Days, " "), "every day"), hours.Zone)
}

// CompareGuards returns the effect of replacing oldGuard with newGuard. Either may be nil.
func CompareGuards(oldGuard, newGuard *engine.Guard) *Comparison {
	c := &Comparison{Verdict: Same}
	if oldGuard != nil && oldGuard.GetDisabledReason() != nil {
		c.Notes = []string{fmt.Sprintf("the active guard is DISABLED, and allows nothing: %v", oldGuard.GetDisabledReason())}
	}
	if oldGuard != nil && newGuard != nil && oldGuard.IsMonitor() == newGuard.IsMonitor() && FormatGuard(oldGuard) == FormatGuard(newGuard) {
		return c
	}
	if comparison := compareGuardConditions(oldGuard, newGuard); comparison != nil {
		return comparison
	}
	addGuardChange := func(guard *engine.Guard, clause string, relationIfAllows, relationOtherwise Relation) {
		switch {
		case !isEnforced(guard):
		case guard.Effect == wire.GuardAllow:
			c.addChange(relationIfAllows, clause+FormatGuard(guard))
		default:
			c.addChange(relationOtherwise, clause+FormatGuard(guard))
		}
	}
	addGuardChange(oldGuard, "removed: ", Stricter, Looser)
	addGuardChange(newGuard, "added: ", Looser, Stricter)
	if c.Verdict == Both {
		// Either guard may subsume the other, so the relation is unknown.
		c.Verdict = CannotTell
		for i := range c.Changes {
			c.Changes[i].Effect = CannotTell
		}
	}
	return c
}

// ApplyToolDefaults corrects c for removedActions, which no longer have a policy. An action in effects is a cataloged
// tool, which gets the default tool policy instead of a denial.
func (c *Comparison) ApplyToolDefaults(removedActions []string, effects map[string]wire.ToolEffect) {
	tools := slices.DeleteFunc(slices.Clone(removedActions), func(action string) bool { return effects[action] == "" })
	if len(tools) == 0 {
		return
	}
	c.Changes = slices.DeleteFunc(c.Changes, func(change Change) bool { return strings.HasSuffix(change.Text, noPolicySuffix) })
	if c.Verdict == Stricter && len(c.Changes) == 0 {
		c.Verdict = Same
	}
	if deniedActions := slices.DeleteFunc(slices.Clone(removedActions), func(action string) bool { return effects[action] != "" }); len(deniedActions) > 0 {
		c.addChange(Stricter, joinNames(quoteNames(deniedActions), "and")+noPolicySuffix)
	}
	for _, action := range tools {
		text := action + " falls back to the default tool policy: any one approver's signature, with no limit, role or budget"
		if effects[action].IsAllowable() {
			text += "; or no signature, under an allow guard"
		}
		c.addChange(Looser, text)
	}
}

const noPolicySuffix = " no longer has a policy, and is always denied"

func (c *Comparison) addChange(effect Relation, text string) {
	index := len(c.Changes)
	if effect == Looser {
		index = 0
	}
	c.Changes = slices.Insert(c.Changes, index, Change{Effect: effect, Text: text})
	switch c.Verdict {
	case effect:
	case Same:
		c.Verdict = effect
	case CannotTell:
	case Looser, Stricter, Both:
		c.Verdict = Both
	}
}
