// Package render formats requests, documents and proposed changes as text for the CLI and the console.
package render

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// FormatResourceAmount returns resource.Value with its currency, or "-" if there is no value.
func FormatResourceAmount(resource wire.ResourceRef) string {
	if resource.Value.IsZero() {
		return "-"
	}
	if resource.Currency == "" {
		return terminal.FormatAmount(resource.Value)
	}
	return FormatMoney(resource.Value) + " " + terminal.QuoteIfNeeded(resource.Currency)
}

var oneDecimalPattern = regexp.MustCompile(`^[-\d,]+\.\d$`)

// FormatMoney formats value with thousands separators and pads one decimal to two (2,450.10). It never rounds.
func FormatMoney(value jsonvalue.Value) string {
	return oneDecimalPattern.ReplaceAllString(terminal.FormatAmount(value), "${0}0")
}

// FormatTotals formats aggregate.Totals as ", worth …". It lists the most frequent currencies, so that arbitrary
// currency codes sent by an agent cannot displace them.
func FormatTotals(aggregate wire.Aggregate) string {
	const maxCurrencies = 6
	var sums []string
	otherCount := aggregate.OmittedCount
	for i, total := range slices.SortedStableFunc(slices.Values(aggregate.Totals), func(a, b wire.Total) int { return b.Count - a.Count }) {
		if i < maxCurrencies {
			sums = append(sums, FormatMoney(total.Sum)+" "+total.Currency)
		} else {
			otherCount += total.Count
		}
	}
	if otherCount > 0 {
		sums = append(sums, terminal.FormatCount(otherCount, "other amount", "other amounts"))
	}
	if len(sums) == 0 {
		return ""
	}
	return ", worth " + strings.Join(sums, " and ")
}

// FormatChangedCount summarizes how many decisions changed in backtest.
func FormatChangedCount(backtest *wire.BacktestResult) string {
	if backtest.DecisionCount == 0 {
		return "no decision is recorded for the actions that it covers"
	}
	text := fmt.Sprintf("%s of %s would change%s", terminal.FormatInteger(backtest.ChangedDecisions.Count), terminal.FormatCount(backtest.DecisionCount, "decision", "decisions"), FormatTotals(backtest.ChangedDecisions))
	if backtest.AreBudgetsIgnored {
		text += ", ignoring budget limits"
	}
	if backtest.AreRolesIgnored {
		text += ", assuming that no past signer had the required role"
	}
	return text
}

// FormatOutcomeChange describes a group of decisions with the same old and new outcome.
func FormatOutcomeChange(change wire.OutcomeChange) string {
	newOutcome := string(change.To)
	if change.To == wire.Undecided {
		newOutcome = "the outcome of the other rules"
	}
	if change.To == change.From {
		newOutcome += ", for other signatures"
	}
	return fmt.Sprintf("%s from %s to %s%s", terminal.FormatInteger(change.Count), change.From, newOutcome, FormatTotals(change.Aggregate))
}

// FormatMissingSignal describes the decisions that lack a signal which the draft reads.
func FormatMissingSignal(missingSignal wire.MissingSignal) string {
	return fmt.Sprintf("Counted separately: %s %s, which the draft requires", terminal.FormatCount(missingSignal.Count, "decision lacks", "decisions lack"), terminal.QuoteIfNeeded(missingSignal.Fact))
}

// FormatProvenance names the maker and the checker who activated document.
func FormatProvenance(document *wire.DocumentRecord) string {
	switch {
	case document.Kind == wire.KindFreeze && document.Checker == "":
		return cmp.Or(document.Maker, "a restore")
	case document.Maker == "":
		return "founder"
	case document.Checker == "":
		return "revoked a key of their own"
	}
	return "made by " + document.Maker + ", checked by " + document.Checker
}

// FormatList joins user-supplied items with commas, and quotes each item that could be mistaken for several.
func FormatList(items []string) string {
	quotedItems := make([]string, len(items))
	for index, item := range items {
		quotedItems[index] = terminal.QuoteIfNeeded(item)
	}
	return JoinNames(quotedItems)
}

// JoinNames joins names with commas. Use FormatList for items that can contain a comma.
func JoinNames[T ~string](names []T) string {
	texts := make([]string, len(names))
	for i, name := range names {
		texts[i] = string(name)
	}
	return strings.Join(texts, ", ")
}

// FormatRoles lists roles, each with its expiry time in person.Until, if any.
func FormatRoles(person *wire.Person, roles []wire.Role) string {
	texts := make([]string, len(roles))
	for i, role := range roles {
		texts[i] = string(role)
		if !person.RoleExpiry[role].IsZero() {
			texts[i] += " until " + terminal.FormatTime(person.RoleExpiry[role])
		}
	}
	return JoinNames(texts)
}
