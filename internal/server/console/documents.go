package console

import (
	"cmp"
	"maps"
	"slices"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// emptyListHints optionally adds advice to the empty list of a kind. A new kind needs no entry.
var emptyListHints = map[wire.DocumentKind]string{
	wire.KindPolicy:  "A request for an action that has no policy is denied. Create a policy with parmanactl policy init.",
	wire.KindGuard:   "Every cataloged tool therefore requires one signature. Propose a guard from a file.",
	wire.KindTool:    "Propose a server's tools with parmanactl tool import.",
	wire.KindAgent:   "Propose an agent with parmanactl agent add.",
	wire.KindWebhook: "No notifications are sent for pending requests. Propose a webhook with parmanactl webhook add.",
}

// getRequestedKind returns the registered kind that the URL path names.
func (rc *requestContext) getRequestedKind() (*validator.Kind, error) {
	name := rc.r.PathValue("kind")
	kind := validator.FindKind(wire.DocumentKind(name))
	if kind == nil || kind.IsAppliedOnce {
		return nil, wire.Problemf(wire.CodeNotFound, "there is no list of documents of kind %s", hint.QuoteText(name))
	}
	return kind, nil
}

type documentsPage struct {
	Kind          *validator.Kind
	Tabs          []*validator.Kind
	ColumnTitles  []string
	Rows          []documentRow
	EmptyListHint string
	// Agents are the options of the freeze form.
	Agents      []wire.DocumentRecord
	NextPageURL string
}

type documentRow struct {
	*wire.DocumentRecord
	Cells []string
}

const (
	documentsPerPage = 200
	// keysColumnTitle identifies the column of a person that the console formats itself.
	keysColumnTitle = "Keys"
)

func (rc *requestContext) showDocuments() error {
	kind, err := rc.getRequestedKind()
	if err != nil {
		return err
	}
	state, err := rc.service.Governance.GetSnapshot(rc.r.Context(), rc.caller, kind.Name)
	if err != nil {
		return err
	}
	body := documentsPage{
		Kind:          kind,
		Tabs:          validator.ListKinds(),
		ColumnTitles:  render.ListColumnTitles(kind.Name),
		EmptyListHint: emptyListHints[kind.Name],
	}
	if kind.Name == wire.KindFreeze {
		body.Agents = state.ListDocuments(wire.KindAgent)
	}
	cursor := fold.FoldCase(rc.r.URL.Query().Get("after"))
	for _, record := range state.ListDocuments(kind.Name) {
		if fold.FoldCase(record.Name) <= cursor {
			continue
		}
		if len(body.Rows) == documentsPerPage {
			body.NextPageURL = encodeQueryWith(rc.r.URL.Query(), "after", body.Rows[documentsPerPage-1].Name)
			break
		}
		loadedDocument := state.GetLoadedDocument(kind.Name, record.Name)
		row := documentRow{DocumentRecord: &record, Cells: render.FormatRow(loadedDocument)}
		if i := slices.Index(body.ColumnTitles, keysColumnTitle); i >= 0 && loadedDocument.Person != nil {
			row.Cells[i] = formatKeyCounts(render.ParseKeys(loadedDocument.Person))
		}
		body.Rows = append(body.Rows, row)
	}
	return rc.showPage("documents", page{Title: kind.PluralTitle, Section: "documents", Body: body})
}

func formatKeyCounts(keys []approvals.Key) string {
	passkeyCount := len(slices.DeleteFunc(slices.Clone(keys), func(key approvals.Key) bool { return key.Passkey == nil }))
	countLabels := []string{terminal.FormatCount(passkeyCount, "passkey", "passkeys"), terminal.FormatCount(len(keys)-passkeyCount, "SSH key", "SSH keys")}
	return cmp.Or(render.JoinNames(slices.DeleteFunc(countLabels, func(countLabel string) bool { return countLabel[0] == '0' })), "none")
}

type documentPage struct {
	*wire.DocumentRecord
	ListTitle string
	Summary   []field
	Keys      []approvals.Key
	Analysis  *changeAnalysis
	// History lists the proposals for the document, newest first. It is nil unless the user may read proposals.
	History []wire.Proposal
}

func (rc *requestContext) showDocument() error {
	kind, err := rc.getRequestedKind()
	if err != nil {
		return err
	}
	state, err := rc.service.Governance.GetSnapshot(rc.r.Context(), rc.caller, kind.Name)
	if err != nil {
		return err
	}
	record, err := state.GetDocument(kind.Name, rc.r.PathValue("name"))
	if err != nil {
		return err
	}
	body := documentPage{DocumentRecord: record, ListTitle: kind.PluralTitle}
	columnTitles := render.ListColumnTitles(kind.Name)
	loadedDocument := state.GetLoadedDocument(kind.Name, record.Name)
	for i, cell := range render.FormatRow(loadedDocument) {
		body.Summary = append(body.Summary, field{Name: columnTitles[i], Value: cell})
	}
	if loadedDocument.Person != nil {
		body.Summary = slices.DeleteFunc(body.Summary, func(summaryField field) bool { return summaryField.Name == keysColumnTitle })
		body.Keys = render.ParseKeys(loadedDocument.Person)
	}
	if loadedDocument.Catalog != nil {
		for _, name := range slices.Sorted(maps.Keys(loadedDocument.Catalog.Tools)) {
			body.Summary = append(body.Summary, field{Name: name, Value: string(loadedDocument.Catalog.Tools[name].Effect)})
		}
	}
	if loadedDocument.Policy != nil {
		// The active policy is analyzed as a change that creates it.
		creation := wire.Change{Kind: kind.Name, Name: record.Name, Digest: record.Digest}
		if body.Analysis, err = rc.waitForAnalysis(creation, admin.Draft{Kind: kind.Name, Name: record.Name, Document: record.Document}, pageAnalysisTimeout); err != nil {
			return err
		}
	}
	if rc.hasRole(wire.Maker, wire.Checker, wire.Auditor) {
		if body.History, err = rc.service.Governance.ListAllProposals(rc.r.Context(), rc.caller); err != nil {
			return err
		}
		body.History = slices.DeleteFunc(body.History, func(p wire.Proposal) bool { return p.Kind != kind.Name || p.Name != record.Name })
		slices.Reverse(body.History)
	}
	return rc.showPage("document", page{Title: record.Name, Section: "documents", AutoRefresh: loadedDocument.Policy != nil && body.Analysis == nil, Body: body})
}
