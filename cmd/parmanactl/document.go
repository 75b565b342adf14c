package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

func (a *app) listDocuments(ctx context.Context, caller *admin.Person, kind wire.DocumentKind) error {
	documents, err := caller.ListDocuments(ctx, kind)
	if err != nil {
		return err
	}
	header := slices.Concat([]string{"Name"}, render.ListColumnTitles(kind), []string{"Since", "By"})
	for i, title := range header {
		header[i] = strings.ToUpper(title)
	}
	rows := [][]string{header}
	for _, record := range documents {
		document, err := validator.ReloadDocument(kind, record.Document)
		if err != nil {
			return err
		}
		rows = append(rows, slices.Concat([]string{record.Name}, render.FormatRow(document), []string{terminal.FormatTime(record.Since), render.FormatProvenance(&record)}))
	}
	return printResult(a, documents, func() {
		a.printTable(rows, fmt.Sprintf("No %s is active.", kind))
	})
}

// printTable prints rows, of which the first is the header. If there are no data rows, it prints emptyMessage.
func (a *app) printTable(rows [][]string, emptyMessage string) {
	if len(rows) == 1 {
		a.textOutput.Linef("%s", emptyMessage)
	} else {
		a.textOutput.PrintTable("", rows)
	}
}

func loadFile(kind wire.DocumentKind, path string) (*validator.LoadedDocument, validator.Report, error) {
	data, err := files.Read(path, wire.MaxDocumentBytes)
	if err != nil {
		return nil, validator.Report{}, err
	}
	document, report := validator.LoadDocument(kind, path, data)
	return document, report, nil
}

func showReport(output terminal.Printer, report validator.Report) {
	for _, diagnostic := range report.Errors {
		output.Linef("%s [%s]", &diagnostic, diagnostic.Code)
	}
	for _, warning := range report.Notes {
		warning.Message = "note: " + warning.Message
		output.Linef("%s [%s]", &warning, warning.Code)
	}
}

// showDocument prints an active document.
func (a *app) showDocument(ctx context.Context, caller *admin.Person, kind wire.DocumentKind, name string) error {
	record, err := caller.GetDocument(ctx, kind, name)
	if err != nil {
		return err
	}
	if a.isJSONOutput {
		return terminal.PrintJSON(a.stdout, record)
	}
	a.stderr.Linef("Active since %s (entry %s): %s. Digest %s", terminal.FormatTime(record.Since), record.EntryIndex, render.FormatProvenance(record), record.Digest)
	return terminal.PrintJSON(a.stdout, record.Document)
}

// requireValid prints report, and returns an error if the document failed validation.
func (a *app) requireValid(kind wire.DocumentKind, report validator.Report) error {
	showReport(a.stderr, report)
	if len(report.Errors) == 0 {
		return nil
	}
	problem := wire.Problemf(wire.CodeDocumentInvalid, "the %s failed validation with %s", kind, terminal.FormatCount(len(report.Errors), "error", "errors"))
	problem.Diagnostics = report.Errors
	return problem
}

// loadValidDocument loads the one document of kind at path, and prints its diagnostics.
func (a *app) loadValidDocument(kind wire.DocumentKind, path string) (document *validator.LoadedDocument, err error) {
	if path, err = findSingleDocumentFile(kind, path); err != nil {
		return nil, err
	}
	document, report, err := loadFile(kind, path)
	if err != nil {
		return nil, err
	}
	return document, a.requireValid(kind, report)
}

func (a *app) proposeFile(ctx context.Context, kind wire.DocumentKind, path, reason string) error {
	document, err := a.loadValidDocument(kind, path)
	if err != nil {
		return err
	}
	caller, err := a.login(ctx)
	if err != nil {
		return err
	}
	draft, err := caller.CreateDraft(ctx, kind, document.Name, document.Value)
	if err != nil {
		return err
	}
	return a.proposeDraft(ctx, caller, draft, reason, "")
}

// buildValidDraft validates spec, which a command built from its flags, and returns it as a draft. baseDocument is the
// document that the draft replaces, if any.
func buildValidDraft[T wire.Person | wire.Agent | wire.Webhook | wire.Catalog | wire.Void](a *app, kind wire.DocumentKind, spec *T, baseDocument jsonvalue.Value) (admin.Draft, error) {
	value, err := jsonvalue.Encode(spec)
	if err != nil {
		return admin.Draft{}, err
	}
	document, report := validator.CheckDocument(kind, value)
	if err := a.requireValid(kind, report); err != nil {
		return admin.Draft{}, err
	}
	return admin.Draft{Kind: kind, Name: document.Name, Document: value, ReplacedDocument: baseDocument}, nil
}

// proposeNewDocument proposes draft, and fails if an active document has the same kind and name.
func (a *app) proposeNewDocument(ctx context.Context, draft admin.Draft, reason, token string) error {
	caller, err := a.login(ctx)
	if err != nil {
		return err
	}
	if draft, err = caller.CreateDraft(ctx, draft.Kind, draft.Name, draft.Document); err != nil {
		return err
	}
	if !draft.ReplacedDocument.IsZero() {
		return wire.Problemf(wire.CodeChangeRejected, "the %s %s already exists; change it with parmanactl %s edit", draft.Kind, draft.Name, draft.Kind)
	}
	return a.proposeDraft(ctx, caller, draft, reason, token)
}

// fetchActiveDocument fetches and loads the active document with the given kind and name.
func fetchActiveDocument(ctx context.Context, caller *admin.Person, kind wire.DocumentKind, name string) (*validator.LoadedDocument, error) {
	record, err := caller.GetDocument(ctx, kind, name)
	if err != nil {
		return nil, err
	}
	return validator.ReloadDocument(kind, record.Document)
}

// proposeDraft prints draft, signs it after confirmation, and prints the proposal ID. A non-empty token is a new agent
// token, which is printed only here.
func (a *app) proposeDraft(ctx context.Context, caller *admin.Person, draft admin.Draft, reason, token string) error {
	if change := draft.ComputeChange(); change.Digest == change.Replaces {
		return wire.Problemf(wire.CodeChangeRejected, "the proposal changes nothing: it is identical to the active %s %s", draft.Kind, draft.Name)
	}
	if err := a.confirmDraft(ctx, caller, draft); err != nil {
		return err
	}
	id, err := caller.ProposeDraft(ctx, draft, reason)
	if err != nil {
		return err
	}
	return printResult(a, struct {
		Proposal wire.ID `json:"proposal"`
		Token    string  `json:"token,omitzero"`
	}{Proposal: id, Token: token}, func() {
		a.textOutput.Linef("\nProposed. Nothing changes until a different person runs:\n  parmanactl proposal approve %s", id)
		if token != "" {
			a.textOutput.Linef("\nThe agent's token is printed only once, and becomes valid when the proposal is approved:\n  %s", token)
		}
	})
}

// editList returns a copy of list with itemsToRemove deleted and itemsToAdd appended. Removing an absent
// item is an error, because the user would otherwise assume that it was revoked.
func editList[T ~string](list []T, itemsToAdd, itemsToRemove []string) ([]T, error) {
	list = slices.Clone(list)
	for _, item := range itemsToRemove {
		index := slices.Index(list, T(item))
		if index < 0 {
			return nil, wire.Problemf(wire.CodeChangeRejected, "cannot remove %s: the current values are %v", hint.QuoteText(item), list)
		}
		list = slices.Delete(list, index, index+1)
	}
	for _, item := range itemsToAdd {
		if !slices.Contains(list, T(item)) {
			list = append(list, T(item))
		}
	}
	return list, nil
}
