package render

import (
	"fmt"

	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/wire"
)

// DuplicateWarning describes another request for the same resource.
type DuplicateWarning struct {
	Text string
	// URL is the other request's page. It is empty if that request was never pending.
	URL string
}

// ListDuplicateWarnings describes the other requests for the resource of the request in view.
func ListDuplicateWarnings(view *wire.ApprovalView) (warnings []DuplicateWarning) {
	for _, duplicate := range view.Duplicates {
		text := fmt.Sprintf("another request for %s is %s: %s", terminal.QuoteIfNeeded(duplicate.ResourceID), describeDuplicateStatus(duplicate), terminal.QuoteIfNeeded(duplicate.Action))
		if !duplicate.Value.IsZero() {
			text += " of " + FormatMoney(duplicate.Value)
		}
		text += fmt.Sprintf(" by %s, %s, entry %d", duplicate.Agent, terminal.FormatTime(duplicate.Time), duplicate.EntryIndex)
		if len(duplicate.Signers) > 0 {
			text += ". Signed by " + FormatList(duplicate.Signers)
		}
		warnings = append(warnings, DuplicateWarning{Text: text, URL: duplicate.URL})
	}
	if view.UnexaminedCount > 0 {
		warnings = append(warnings, DuplicateWarning{Text: terminal.FormatCount(view.UnexaminedCount, "older request", "older requests") + " for this resource, not shown"})
	}
	return warnings
}

func describeDuplicateStatus(duplicate wire.Duplicate) string {
	switch {
	case duplicate.IsVoided:
		return "approved and then voided"
	case duplicate.Status == wire.StatusUsed:
		return "already approved"
	case duplicate.IsInterrupted:
		return "possibly approved in entries lost in a restore"
	case duplicate.Status == wire.StatusSigned:
		return "signed and can run at any time"
	case len(duplicate.Signers) > 0:
		return "partly signed"
	}
	return string(duplicate.Status)
}

// ListRepeatedResourceWarnings returns a warning for each resource that appears more than once in resourceIDs,
// which contains one ID, or "", for each request of a batch.
func ListRepeatedResourceWarnings(resourceIDs []string) []string {
	counts := map[string]int{}
	for _, resourceID := range resourceIDs {
		counts[fold.FoldName(resourceID)]++
	}
	var warnings []string
	for _, resourceID := range resourceIDs {
		key := fold.FoldName(resourceID)
		if resourceID != "" && counts[key] > 1 {
			warnings = append(warnings, fmt.Sprintf("%d of these requests are for the same resource, %s, and each one that is approved can run.", counts[key], terminal.QuoteIfNeeded(resourceID)))
		}
		delete(counts, key)
	}
	return warnings
}
