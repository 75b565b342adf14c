package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// requestView is a request to display, with the subject that a signature would cover. A request read from a file has
// no ID.
type requestView struct {
	*wire.PendingRequest
	subject admin.Subject
}

// maxBufferedTableBytes is the size of the buffered rows at which a requestTable prints them.
const maxBufferedTableBytes = 1 << 20

// requestTable prints a sequence of requests as a table, and retains no request. It aligns the columns of each block
// of maxBufferedTableBytes separately, under its own header.
type requestTable struct {
	app *app
	// isDetailed follows each row with every field that a signature would cover.
	isDetailed    bool
	bufferedRows  []requestRow
	bufferedBytes int
	// resources has an element for each request added. budgetViews has only the fields that budget warnings use.
	resources   []wire.ResourceRef
	budgetViews []*wire.ApprovalView
}

// requestRow is the text of one request: its cells, and the table of details that follows them.
type requestRow struct {
	cells      []string
	detailRows [][]string
}

func (t *requestTable) addRequest(r requestView) {
	id := "-"
	if !r.ID.IsZero() {
		id = r.ID.String()
	}
	resource := r.subject.ToResourceRef()
	row := requestRow{
		cells:      []string{terminal.QuoteIfNeeded(r.Request.Action), render.FormatResourceAmount(resource), formatCell(resource.ResourceID), r.Agent, formatCell(r.subject.Signal), id},
		detailRows: slices.Concat(formatWarningRows(r), formatDetailRows(r, t.isDetailed)),
	}
	t.bufferedRows = append(t.bufferedRows, row)
	t.resources = append(t.resources, resource)
	t.budgetViews = append(t.budgetViews, &wire.ApprovalView{Policy: r.Policy, Budgets: r.Budgets, Denial: r.Denial})
	for _, cell := range slices.Concat(row.cells, slices.Concat(row.detailRows...)) {
		t.bufferedBytes += len(cell)
	}
	if t.bufferedBytes >= maxBufferedTableBytes {
		t.flushRows()
	}
}

func (t *requestTable) flushRows() {
	if len(t.bufferedRows) == 0 {
		return
	}
	rows := [][]string{{"ACTION", "AMOUNT", "RESOURCE", "AGENT", "SIGNAL", "ID"}}
	for _, row := range t.bufferedRows {
		rows = append(rows, row.cells)
	}
	lines := terminal.AlignColumns(rows)
	t.app.textOutput.Linef("%s", lines[0])
	for rowIndex, row := range t.bufferedRows {
		t.app.textOutput.Linef("%s", lines[rowIndex+1])
		t.app.textOutput.PrintTable("    ", row.detailRows)
	}
	t.bufferedRows = nil
	t.bufferedBytes = 0
}

// finishOutput prints the buffered rows, and then the totals and budget warnings for all requests.
func (t *requestTable) finishOutput() {
	t.flushRows()
	if len(t.resources) > 1 {
		t.app.textOutput.Linef("\n%s. Total: %s", terminal.FormatCount(len(t.resources), "request", "requests"), formatTotals(t.resources))
	}
	t.app.showWarnings(render.ListBudgetOverruns(t.budgetViews))
}

func formatWarningRows(r requestView) (rows [][]string) {
	for _, warning := range render.ListDuplicateWarnings(&r.ApprovalView) {
		rows = append(rows, []string{"DUPLICATE?", warning.Text})
		if warning.URL != "" {
			rows = append(rows, []string{"", warning.URL})
		}
	}
	for _, flag := range render.ListFlags(&r.ApprovalView, r.subject.ToResourceRef()) {
		rows = append(rows, []string{"WARNING", flag})
	}
	if r.Declined != nil {
		rows = append(rows, []string{"status", "declined by " + r.Declined.By + ": " + r.Declined.Reason})
	} else if r.Status != "" && r.Status != wire.StatusOpen {
		rows = append(rows, []string{"status", string(r.Status)})
	}
	if r.Denial != nil {
		rows = append(rows, []string{"DENIED", r.Denial.Reason})
	}
	return rows
}

func formatDetailRows(r requestView, isDetailed bool) (rows [][]string) {
	addRow := func(label string, parts ...string) {
		if text := strings.Join(parts, "  "); text != "" {
			rows = append(rows, []string{label, text})
		}
	}
	request := &r.Request
	var unverifiedSignals, unusedSignals, signatureLabels, missingRequirements []string
	for _, signal := range request.Signals.Members() {
		if !slices.ContainsFunc(r.UnverifiedSignals, func(u wire.UnverifiedSignal) bool { return u.Fact == signal.Name }) {
			unusedSignals = append(unusedSignals, formatMember(signal.Name, signal.Value))
		}
	}
	for _, unverifiedSignal := range r.UnverifiedSignals {
		if value := request.Signals.Get(unverifiedSignal.Fact); value.IsPresent() && isDetailed {
			unverifiedSignals = append(unverifiedSignals, formatMember(unverifiedSignal.Fact, value)+" ("+unverifiedSignal.Reason+")")
		} else if value.IsPresent() {
			unverifiedSignals = append(unverifiedSignals, formatMember(unverifiedSignal.Fact, value))
		} else {
			unverifiedSignals = append(unverifiedSignals, terminal.QuoteIfNeeded(unverifiedSignal.Fact)+" missing")
		}
	}
	for _, signature := range r.Signatures {
		signatureLabels = append(signatureLabels, signature.Signer+" for "+render.FormatSignal(signature.Signal))
	}
	for _, requirement := range r.Requirements {
		missingRequirements = append(missingRequirements, render.FormatRequirement(&r.ApprovalView, requirement))
	}
	if isDetailed {
		for _, field := range [][2]string{{"target", request.Target}, {"requestId", request.RequestID}, {"audience", request.Audience}} {
			if field[1] != "" {
				addRow(field[0], terminal.QuoteIfNeeded(field[1]))
			}
		}
	}
	// A tool call has no resource ID, so only its parameters identify it.
	if isDetailed || r.subject.ResourceID == "" {
		addRow("parameters", formatMembers(request.Parameters)...)
	}
	if r.Session != nil && !r.Session.RequiresApproval {
		addRow("session", render.FormatSession(r.Session))
	}
	addRow("effect", string(r.Effect))
	for _, guard := range r.Guards {
		addRow("guard "+guard.Code, guard.Reason)
	}
	addRow("unverified", unverifiedSignals...)
	addRow("signed by", signatureLabels...)
	switch {
	case len(missingRequirements) > 1 && r.Requirements[len(missingRequirements)-1].Signal == "":
		addRow("needs", strings.Join(missingRequirements, "; and "))
	case len(missingRequirements) > 1:
		addRow("needs", strings.Join(missingRequirements, " and ")+", from different people")
	case len(missingRequirements) == 1 && missingRequirements[0] != render.FormatSignal(r.Requirements[0].Signal):
		addRow("needs", missingRequirements...)
	}
	for _, sourcedSignal := range r.SourcedSignals {
		addRow("from "+sourcedSignal.Source, formatMember(sourcedSignal.Fact, sourcedSignal.Value), "as of "+terminal.FormatTime(sourcedSignal.RequestedAt))
	}
	for _, budget := range r.Budgets {
		addRow("budget "+budget.ID, render.FormatBudget(budget))
	}
	addRow("link", render.ListLinks(&r.ApprovalView)...)
	if isDetailed {
		addRow("unused signals", unusedSignals...)
		policy := cmp.Or(strings.TrimSpace(r.Policy.ID+" "+r.Policy.Version), "none")
		if !r.ExpiresAt.IsZero() {
			policy += "; the request expires " + terminal.FormatTime(r.ExpiresAt)
		}
		addRow("policy", policy)
	}
	return rows
}

func formatMembers(object jsonvalue.Value) (formattedMembers []string) {
	for _, member := range object.Members() {
		formattedMembers = append(formattedMembers, formatMember(member.Name, member.Value))
	}
	return formattedMembers
}

// formatMember formats name=value. It quotes a name that contains "=", so that one parameter cannot be read as two.
func formatMember(name string, value jsonvalue.Value) string {
	if strings.Contains(name, "=") {
		return jsonvalue.String(name).String() + "=" + value.String()
	}
	return terminal.QuoteIfNeeded(name) + "=" + value.String()
}

// formatTotals formats the sum of the amounts in resources for each currency.
func formatTotals(resources []wire.ResourceRef) string {
	sumsByCurrency := map[string]jsonvalue.Number{}
	noAmountCount := 0
	for _, resource := range resources {
		if !resource.HasAmount() {
			noAmountCount++
			continue
		}
		sumsByCurrency[resource.GetTotalLabel()] = sumsByCurrency[resource.GetTotalLabel()].Add(resource.Value.Number())
	}
	var parts []string
	for _, currency := range slices.Sorted(maps.Keys(sumsByCurrency)) {
		parts = append(parts, render.FormatMoney(sumsByCurrency[currency].Value())+" "+currency)
	}
	if noAmountCount > 0 {
		parts = append(parts, fmt.Sprintf("%d with no amount", noAmountCount))
	}
	return strings.Join(parts, "; ")
}
