package report

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// CSVHeader contains the column names for the cells that FormatCSVRow returns.
var CSVHeader = []string{
	"entry", "time", "type", "outcome", "code", "agent", "action", "resource", "amount", "currency", "signers", "policy", "rule", "detail", "reason", "parameters",
}

// FormatCSVRow returns the cells for event. A spreadsheet reads every cell except entry, time and amount as text.
func FormatCSVRow(event *wire.Event) []string {
	resource := event.Subject()
	amount := escapeCell(formatOptionalJSON(resource.Value))
	if resource.Value.Kind() == jsonvalue.KindNumber {
		amount = resource.Value.String()
	}
	return []string{
		strconv.FormatInt(event.Entry, 10), event.Time.UTC().Format(time.RFC3339), escapeCell(event.Type), escapeCell(string(event.Outcome)), escapeCell(string(event.Code)),
		escapeCell(event.Agent), escapeCell(event.Action), escapeCell(resource.ResourceID), amount, escapeCell(resource.Currency), escapeCell(strings.Join(event.Signers, " ")),
		escapeCell(strings.TrimSpace(event.Policy.ID + " " + event.Policy.Version)), escapeCell(event.Rule), escapeCell(event.Detail), escapeCell(event.Reason), escapeCell(formatOptionalJSON(event.Parameters)),
	}
}

func formatOptionalJSON(value jsonvalue.Value) string {
	if value.IsZero() {
		return ""
	}
	return value.String()
}

var (
	safePrefixPattern = regexp.MustCompile(`^($|[\pL{])`)
	// Where the list separator is a semicolon, a spreadsheet starts a new cell after each semicolon.
	formulaAfterSemicolonPattern = regexp.MustCompile(`;([\s"]*[-+=@])`)
)

// escapeCell inserts an apostrophe before any part of cell that a spreadsheet would evaluate as a formula or a number.
func escapeCell(cell string) string {
	cell = formulaAfterSemicolonPattern.ReplaceAllString(terminal.EscapeInvisible(cell), ";'$1")
	if !safePrefixPattern.MatchString(cell) {
		return "'" + cell
	}
	return cell
}
