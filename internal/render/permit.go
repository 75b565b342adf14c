package render

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/wire"
)

// FormatPermit returns a permit's current state as rows of a label and a value.
func FormatPermit(permit *wire.Permit) [][]string {
	rows := [][]string{
		{"Permit", fmt.Sprintf("entry %d, on %s", permit.EntryIndex, terminal.FormatTime(permit.Time))},
		{"Agent", permit.Agent},
		{"Action", permit.Action},
	}
	for _, resource := range permit.Resources {
		rows = append(rows, []string{"Resource", strings.TrimSpace(terminal.QuoteIfNeeded(resource.ResourceID) + " " + FormatResourceAmount(resource))})
	}
	return append(rows, FormatPermitState(permit)...)
}

// FormatPermitState returns the rows of FormatPermit for permit's decision ID and for the state that later entries recorded.
func FormatPermitState(permit *wire.Permit) [][]string {
	rows := [][]string{{"Decision ID", permit.DecisionID}, {"Result", formatResult(permit.Result)}}
	for _, charge := range permit.Charges {
		rows = append(rows, []string{"Budget charge", fmt.Sprintf("%s in %s", terminal.FormatAmount(charge.Amount), charge.BudgetID)})
	}
	if permit.RechargeEntryIndex != 0 {
		rows = append(rows, []string{"Done after a void", fmt.Sprintf("reported at entry %d, which charged the budgets again", permit.RechargeEntryIndex)})
	}
	if permit.VoidEntryIndex != 0 {
		rows = append(rows, []string{"Voided", fmt.Sprintf("at entry %d, which released the budget charges", permit.VoidEntryIndex)})
	}
	return rows
}

func formatResult(result wire.Result) string {
	if result.Status == "" {
		return "none reported"
	}
	text := string(result.Status)
	if result.Reference != "" {
		text += ", reference " + terminal.QuoteIfNeeded(result.Reference)
	}
	if result.Detail != "" {
		text += ": " + terminal.QuoteIfNeeded(result.Detail)
	}
	return text
}

func listVoidCautions(void *wire.Void) []string {
	cautions := []string{"The maker's reason is " + terminal.QuoteIfNeeded(void.Reason) + "."}
	if void.RefundReference != "" {
		cautions = append(cautions, "The maker states that the payment was returned, with the reference "+terminal.QuoteIfNeeded(void.RefundReference)+".")
	}
	return append(cautions, "The permit's budget charges are released, so the same resource can be paid again. Parmana cannot verify the bank's records: confirm that the payment was not made, or was returned.")
}

func analyzeVoidChange(change *Change, input *changeInput) error {
	change.Cautions = listVoidCautions(cmp.Or(input.newDocument.Void, new(wire.Void)))
	return nil
}
