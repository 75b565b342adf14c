package console

import (
	"cmp"
	"io"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/internal/text/textlist"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

type proposalFormPage struct {
	// Query contains the initial values of the form fields.
	Query url.Values
	// UploadKinds are the document kinds that the file upload form offers.
	UploadKinds []wire.DocumentKind
}

func (rc *requestContext) showProposalForm() error {
	if err := statemachine.RequireRole(rc.user, wire.Maker); err != nil {
		return err
	}
	body := proposalFormPage{Query: rc.r.URL.Query(), UploadKinds: validator.ListProposalKinds()}
	return rc.showPage("propose", page{Title: "Propose a change", Section: "proposals", Body: body})
}

type draftPage struct {
	wire.Change
	Document jsonvalue.Value
	Analysis *changeAnalysis
	// PermitRows contains the rows that describe the permit of a void.
	PermitRows [][]string
}

// draftAnalysisTimeout is how long reviewDraft waits for an analysis. A POST response cannot poll for it.
const draftAnalysisTimeout = 50 * time.Second

// reviewDraft shows a maker the change to sign: an edit to a person, an uploaded file, a void or a retirement.
func (rc *requestContext) reviewDraft() error {
	if err := statemachine.RequireRole(rc.user, wire.Maker); err != nil {
		return err
	}
	if err := rc.parseForm(); err != nil {
		return err
	}
	draft := admin.Draft{Kind: wire.DocumentKind(rc.getField("kind")), Name: rc.getField("name")}
	state, err := rc.service.Governance.GetSnapshot(rc.r.Context(), rc.caller, draft.Kind)
	if err != nil {
		return err
	}
	if rc.getField("retire") == "" {
		document, err := rc.loadDraftDocument(state, draft)
		if err != nil {
			return err
		}
		draft.Name = document.Name
		draft.Document = document.Value
	}
	if currentDocument, _ := state.GetDocument(draft.Kind, draft.Name); currentDocument != nil {
		draft.ReplacedDocument = currentDocument.Document
	}
	change := draft.ComputeChange()
	if change.Digest == change.Replaces {
		return wire.Problemf(wire.CodeChangeRejected, "the draft is identical to the active %s %s", draft.Kind, draft.Name)
	}
	analysis, err := rc.waitForAnalysis(change, draft, draftAnalysisTimeout)
	if analysis == nil {
		return cmp.Or(err, error(wire.Problemf(wire.CodeUnavailable, "the draft is still being analyzed; submit it again in a minute")))
	}
	permitRows, err := rc.formatVoidedPermit(change)
	if err != nil {
		return err
	}
	body := draftPage{Change: change, Document: draft.Document, Analysis: analysis, PermitRows: permitRows}
	return rc.showPage("draft", page{Title: "Review your proposal", Section: "proposals", Body: body})
}

// loadDraftDocument validates the uploaded file, or the void or the person that the form describes.
func (rc *requestContext) loadDraftDocument(state *statemachine.State, draft admin.Draft) (*validator.LoadedDocument, error) {
	var document *validator.LoadedDocument
	var report validator.Report
	if file, header, err := rc.r.FormFile("file"); err == nil {
		defer file.Close()
		data, err := io.ReadAll(file)
		if err != nil {
			return nil, err
		}
		document, report = validator.LoadDocument(draft.Kind, "uploaded "+header.Filename, data)
		if document != nil && document.Person != nil {
			if existingPerson := render.FindPerson(state.ListPeople(), document.Name); existingPerson != nil && existingPerson.Name != document.Name {
				return nil, wire.Problemf(wire.CodeChangeRejected, "%s, or write the name as %s to add a key to the existing person", render.DescribeNameConflict(existingPerson, document.Name), existingPerson.Name)
			}
		}
	} else if draft.Kind == wire.KindVoid {
		voidDocument, err := rc.buildVoid()
		if err != nil {
			return nil, err
		}
		document, report = validator.CheckDocument(draft.Kind, voidDocument)
	} else {
		if existingPerson := render.FindPerson(state.ListPeople(), draft.Name); existingPerson != nil {
			draft.Name = existingPerson.Name
		}
		person, err := rc.buildPerson(state.GetLoadedDocument(wire.KindPerson, draft.Name), draft.Name)
		if err != nil {
			return nil, err
		}
		document, report = validator.CheckDocument(draft.Kind, person)
	}
	if document == nil {
		problem := wire.Problemf(wire.CodeDocumentInvalid, "the %s failed validation, so nothing was proposed", draft.Kind)
		problem.Diagnostics = report.Errors
		return nil, problem
	}
	return document, nil
}

// buildPerson returns currentDocument, which is nil for a new person, with the form's key, roles and aliases added.
// It never removes a value, so enrolling a second device preserves the first key.
func (rc *requestContext) buildPerson(currentDocument *validator.LoadedDocument, name string) (jsonvalue.Value, error) {
	person := wire.Person{Name: name}
	if currentDocument != nil {
		person = *currentDocument.Person
	}
	if line := rc.getField("key"); line != "" {
		key, err := approvals.ParseKey(line)
		if err != nil {
			return jsonvalue.Value{}, wire.Problemf(jsonvalue.CodeInvalidField, "%v", err)
		}
		person.Keys = append(slices.Clone(person.Keys), key.Line)
	}
	roleExpiry, err := parseDate(rc.r.PostForm.Get("through"), 1)
	if err != nil {
		return jsonvalue.Value{}, err
	}
	existingExpiries := person.RoleExpiry
	person.RoleExpiry = map[wire.Role]time.Time{}
	maps.Copy(person.RoleExpiry, existingExpiries)
	for _, role := range textlist.SplitWords(rc.r.PostForm["role"]...) {
		if !slices.Contains(person.Roles, wire.Role(role)) {
			person.Roles = append(slices.Clone(person.Roles), wire.Role(role))
			if !roleExpiry.IsZero() {
				person.RoleExpiry[wire.Role(role)] = roleExpiry.UTC()
			}
		}
	}
	aliases, err := textlist.ParseNames(rc.r.PostForm["alias"]...)
	if err != nil {
		return jsonvalue.Value{}, wire.Problemf(jsonvalue.CodeInvalidField, "the aliases cannot be parsed: %v", err)
	}
	for _, alias := range aliases {
		if !slices.Contains(person.Aliases, alias) {
			person.Aliases = append(slices.Clone(person.Aliases), alias)
		}
	}
	if len(person.Roles) == 0 || len(person.Keys) == 0 {
		return jsonvalue.Value{}, wire.Problemf(jsonvalue.CodeInvalidField, "the person %s is not enrolled yet; enter a key and select at least one role", hint.QuoteText(name))
	}
	return jsonvalue.Encode(person)
}

// parseDocumentField returns the form's document, or the zero Value if there is none. The document is
// sent as text, because JavaScript would round its numbers.
func (rc *requestContext) parseDocumentField() (jsonvalue.Value, error) {
	if rc.getField("document") == "" {
		return jsonvalue.Value{}, nil
	}
	value, err := jsonvalue.Parse([]byte(rc.getField("document")))
	if err != nil {
		return value, wire.Problemf(jsonvalue.CodeInvalidJSON, "%v", err)
	}
	return value, nil
}

func (rc *requestContext) buildProposal() (approvals.Statement, error) {
	document, err := rc.parseDocumentField()
	if err != nil {
		return approvals.Statement{}, err
	}
	state, err := rc.service.Governance.GetSnapshot(rc.r.Context(), rc.caller, wire.DocumentKind(rc.getField("kind")))
	if err != nil {
		return approvals.Statement{}, err
	}
	draft := admin.Draft{Kind: wire.DocumentKind(rc.getField("kind")), Name: rc.getField("name"), Document: document}
	if currentDocument, _ := state.GetDocument(draft.Kind, draft.Name); currentDocument != nil {
		draft.ReplacedDocument = currentDocument.Document
	}
	if err := rc.requireKeyAdditionChoice(draft); err != nil {
		return approvals.Statement{}, err
	}
	statement := approvals.NewChangeStatement(approvals.TypeProposal, wire.Change{
		Kind:     draft.Kind,
		Name:     draft.Name,
		Digest:   document.Digest(),
		Replaces: jsonvalue.Digest(rc.getField("replaces")),
	})
	statement.Reason = rc.getField("reason")
	return rc.addHeaderFields(statement)
}
