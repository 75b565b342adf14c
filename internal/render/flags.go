package render

import (
	"strconv"
	"strings"
	"unicode"

	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// ListFlags returns the reasons, other than duplicates, to review the request in view individually. The console
// and the CLI exclude a flagged request from batch signing unless the approver selects it.
func ListFlags(view *wire.ApprovalView, resource wire.ResourceRef) (flags []string) {
	request := &view.Request
	if session := view.Session; session != nil && session.RequiresApproval {
		flags = append(flags, "Session "+FormatSession(session)+".")
	}
	if text := string(request.AppendJSON(nil)); terminal.EscapeInvisible(text) != text || strings.Contains(strings.ReplaceAll(text, `\\`, ""), `\u00`) {
		flags = append(flags, `The request contains invisible characters, which are shown as \u escapes.`)
	}
	if hasMixedScripts(resource.ResourceID) {
		flags = append(flags, "The resource ID mixes alphabets, so it may be a lookalike of another ID: "+strconv.QuoteToASCII(resource.ResourceID)+".")
	}
	for _, parameter := range request.Parameters.Members() {
		if text := parameter.Value.Text(); len(text) <= maxIdentifierLength && strings.TrimSpace(text) != text {
			flags = append(flags, "The parameter "+terminal.QuoteIfNeeded(parameter.Name)+" starts or ends with a space, so a rule that lists such values would not match it.")
		}
	}
	if resource.Value.Number().Compare(jsonvalue.Number{}) < 0 {
		flags = append(flags, "The amount is negative.")
	}
	if view.Effect != "" && !view.Effect.IsAllowable() && view.Policy.ID == "" {
		flags = append(flags, "This tool is "+string(view.Effect)+", and no policy limits it.")
	}
	return flags
}

// maxIdentifierLength is the length in bytes above which a parameter is treated as prose, not an identifier.
const maxIdentifierLength = 80

// hasMixedScripts reports whether text mixes Latin with Cyrillic or Greek, which have many Latin homoglyphs.
func hasMixedScripts(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return unicode.Is(unicode.Latin, r) }) &&
		strings.ContainsFunc(text, func(r rune) bool { return unicode.In(r, unicode.Cyrillic, unicode.Greek) })
}

// ListBudgetOverruns returns a warning for each budget bucket that can cover each request in views
// individually, but not their total.
func ListBudgetOverruns(views []*wire.ApprovalView) (warnings []string) {
	type bucketKey struct{ policyID, budgetID, bucket string }
	totalCharges := map[bucketKey]jsonvalue.Number{}
	isReported := map[bucketKey]bool{}
	for _, view := range views {
		for _, budget := range view.Budgets {
			key := bucketKey{policyID: view.Policy.ID, budgetID: budget.ID, bucket: budget.Bucket}
			totalCharges[key] = totalCharges[key].Add(budget.Charge.Number())
			if isReported[key] || view.Denial != nil || totalCharges[key].Compare(budget.RemainingAmount.Number()) <= 0 {
				continue
			}
			isReported[key] = true
			name := budget.ID
			if budget.Bucket != "" {
				name += " for " + terminal.QuoteIfNeeded(budget.Bucket)
			}
			warnings = append(warnings, "The total of these requests exceeds the remaining amount of the budget "+name+", so some would be denied even when signed.")
		}
	}
	return warnings
}
