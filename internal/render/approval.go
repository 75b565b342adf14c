package render

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/wire"
)

// FormatBudget returns the remaining amount in usage's bucket, and the request's charge.
func FormatBudget(usage wire.BudgetUsage) string {
	text := fmt.Sprintf("%s of %s left", FormatMoney(usage.RemainingAmount), FormatMoney(usage.MaxAmount))
	if usage.IsRequestCount {
		text = fmt.Sprintf("%s of %s approvals left", FormatMoney(usage.RemainingAmount), FormatMoney(usage.MaxAmount))
	}
	if usage.Bucket != "" {
		text += " for " + terminal.QuoteIfNeeded(usage.Bucket)
	}
	if usage.Window != 0 {
		text += " in " + usage.Window.String()
	}
	return text + "; this request charges " + FormatMoney(usage.Charge)
}

// FormatSignal returns the display form of an approval signal's name, or "approval" if name is empty.
func FormatSignal(name string) string {
	if name == "" {
		return "approval"
	}
	return terminal.QuoteIfNeeded(name)
}

// FormatRequirement describes the signatures that requirement still needs.
func FormatRequirement(view *wire.ApprovalView, requirement wire.ApprovalRequirement) string {
	text := FormatSignal(cmp.Or(requirement.Signal, requirement.Guard))
	spec := view.GetSpec(requirement.Signal)
	if requirement.SignerCount > 0 {
		text += " from " + terminal.FormatCount(requirement.SignerCount, "more person", "people")
	}
	if role := cmp.Or(spec.Role, requirement.Role); role != "" {
		text += ", as " + string(role)
	}
	if spec.RequiresPasskey {
		text += ", by passkey"
	}
	return text
}

// ListLinks returns the distinct URLs that the approval signals in view define for the request.
func ListLinks(view *wire.ApprovalView) (links []string) {
	for _, spec := range view.Specs {
		if signal, err := engine.NewSignal(spec); err == nil {
			if link := signal.BuildLink(&view.Request); link != "" && !slices.Contains(links, link) {
				links = append(links, link)
			}
		}
	}
	return links
}
