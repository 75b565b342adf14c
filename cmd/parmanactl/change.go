package main

import (
	"context"
	"time"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// confirmDraft prints draft and prompts the maker for confirmation. It rejects a new person whose name differs only in
// case from an existing name.
func (a *app) confirmDraft(ctx context.Context, caller *admin.Person, draft admin.Draft) error {
	if draft.Kind == wire.KindPerson && draft.ReplacedDocument.IsZero() {
		if err := requireUnusedName(ctx, caller, draft.Name); err != nil {
			return err
		}
	}
	if err := a.printChange(ctx, caller, draft, nil); err != nil {
		return err
	}
	keyAddition, err := render.FindKeyAddition(draft)
	if err != nil {
		return err
	}
	if keyAddition != nil {
		return a.requireConfirmation(ctx, "%s. Propose this as %s?", keyAddition, caller.Name)
	}
	return a.requireConfirmation(ctx, "Propose this as %s?", caller.Name)
}

// printChange prints the analysis of draft that a maker and a checker review before signing. The comparison is printed
// last, directly above the prompt. run may be nil.
func (a *app) printChange(ctx context.Context, caller *admin.Person, draft admin.Draft, run *backtestRun) error {
	change, err := describeChange(ctx, caller, draft)
	if err != nil {
		return err
	}
	a.textOutput.Linef("%s\n", draft.ComputeChange().FormatTitle())
	a.textOutput.PrintLines("  ", change.Text)
	if draft.Kind == wire.KindVoid {
		permit, err := caller.GetPermit(ctx, (&wire.Void{Name: draft.Name}).GetEntryIndex())
		if err != nil {
			return err
		}
		a.textOutput.PrintTable("", render.FormatPermit(permit))
	}
	for _, caution := range change.Cautions {
		a.textOutput.Linef("%s", caution)
	}
	if change.Explanation != nil {
		a.textOutput.Linef("")
		a.showExplanation(change.Explanation)
		a.textOutput.Linef("\nWarnings: %s", terminal.FormatInteger(len(change.Warnings)))
		a.showFindings("  ", *change.Findings)
	}
	for _, caution := range change.UnmetRequirements {
		a.textOutput.Linef("  note: %s", caution)
	}
	if run != nil {
		a.textOutput.Linef("")
		a.showBacktest(run)
	}
	if change.Diff != nil {
		a.textOutput.Linef("")
		a.showComparison(change.Diff)
	}
	return nil
}

func describeChange(ctx context.Context, caller *admin.Person, draft admin.Draft) (*render.Change, error) {
	return render.DescribeChange(draft, func(kind wire.DocumentKind) (documents []*validator.LoadedDocument, err error) {
		records, err := caller.ListDocuments(ctx, kind)
		for _, record := range records {
			document, err := validator.ReloadDocument(kind, record.Document)
			if err != nil {
				return nil, err
			}
			documents = append(documents, document)
		}
		return documents, err
	}, time.Now())
}
