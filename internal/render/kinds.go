package render

import (
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// kindRenderer customizes the rendering of one document kind. Every field is optional.
type kindRenderer struct {
	// columns replaces validator.Kind.Columns, for cells that need this package's formatting.
	columns []validator.Column
	// dependencies are the kinds whose active documents analyzeChange reads.
	dependencies []wire.DocumentKind
	// analyzeChange adds cautions and analysis results to change.
	analyzeChange func(change *Change, input *changeInput) error
}

// kindRenderers lists only the kinds with custom rendering. Any other registered kind is listed with the
// columns of its validator.Kind, and a change to it is shown as a unified diff with no cautions.
var kindRenderers = map[wire.DocumentKind]kindRenderer{
	wire.KindPolicy:   {dependencies: []wire.DocumentKind{wire.KindPerson, wire.KindSource, wire.KindTool}, analyzeChange: analyzePolicyChange},
	wire.KindGuard:    {columns: guardColumns, dependencies: []wire.DocumentKind{wire.KindPerson, wire.KindAgent, wire.KindTool, wire.KindPolicy}, analyzeChange: analyzeGuardChange},
	wire.KindTool:     {dependencies: []wire.DocumentKind{wire.KindGuard, wire.KindPolicy}, analyzeChange: analyzeCatalogChange},
	wire.KindPlaybook: {dependencies: []wire.DocumentKind{wire.KindWebhook}, analyzeChange: analyzePlaybookChange},
	wire.KindPerson:   {columns: personColumns, analyzeChange: analyzePersonChange},
	wire.KindAgent:    {columns: agentColumns, analyzeChange: analyzeAgentChange},
	wire.KindSource:   {columns: sourceColumns, analyzeChange: analyzeSourceChange},
	wire.KindVoid:     {analyzeChange: analyzeVoidChange},
}

// defaultColumns apply to a kind that declares no columns.
var defaultColumns = []validator.Column{
	{Title: "Description", FormatCell: func(d *validator.LoadedDocument) string { return d.Value.Get("description").Text() }},
}

func getColumns(kind wire.DocumentKind) []validator.Column {
	if columns := kindRenderers[kind].columns; len(columns) > 0 {
		return columns
	}
	if descriptor := validator.FindKind(kind); descriptor != nil && len(descriptor.Columns) > 0 {
		return descriptor.Columns
	}
	return defaultColumns
}

// ListColumnTitles returns the title of each cell that FormatRow returns for a document of kind.
func ListColumnTitles(kind wire.DocumentKind) []string {
	var titles []string
	for _, column := range getColumns(kind) {
		titles = append(titles, column.Title)
	}
	return titles
}

// FormatRow returns the cells that summarize document in a list, after its name.
func FormatRow(document *validator.LoadedDocument) []string {
	var cells []string
	for _, column := range getColumns(document.Kind) {
		cells = append(cells, column.FormatCell(document))
	}
	return cells
}
