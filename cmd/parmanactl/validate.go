package main

import (
	"github.com/spf13/cobra"

	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

type validationResult struct {
	FilePath string           `json:"file"`
	IsValid  bool             `json:"valid"`
	Policy   wire.PolicyRef   `json:"policy,omitzero"`
	Digest   jsonvalue.Digest `json:"digest,omitzero"`
	validator.Report
	analysis.Findings
}

func (a *app) newValidateCommand() *cobra.Command {
	var isStrict bool
	c := &cobra.Command{
		Use:     "validate PATH...",
		Short:   "Validate a policy file or a directory tree, and warn about likely mistakes",
		Example: "  parmanactl policy validate --strict policies",
		Args:    cli.RequireArgs(1, -1),
		RunE: func(_ *cobra.Command, args []string) error {
			paths, err := findDocumentFiles(wire.KindPolicy, args...)
			if err != nil {
				return err
			}
			results := make([]validationResult, len(paths))
			isValid := true
			hasWarnings := false
			for i, path := range paths {
				if results[i], err = validateFile(path); err != nil {
					return err
				}
				isValid = isValid && results[i].IsValid
				hasWarnings = hasWarnings || len(results[i].Warnings) > 0
			}
			err = printResult(a, struct {
				Valid bool               `json:"valid"`
				Files []validationResult `json:"files"`
			}{Valid: isValid, Files: results}, func() { a.showValidationResults(results) })
			if err == nil && (!isValid || isStrict && hasWarnings) {
				return cli.Exit(cli.ExitRejected)
			}
			return err
		},
	}
	c.Flags().BoolVar(&isStrict, "strict", false, "treat warnings as errors")
	return c
}

func validateFile(path string) (validationResult, error) {
	data, err := files.Read(path, wire.MaxDocumentBytes)
	if err != nil {
		return validationResult{}, err
	}
	document, report := validator.LoadDocument(wire.KindPolicy, path, data)
	fileResult := validationResult{FilePath: path, IsValid: document != nil, Report: report}
	if !fileResult.IsValid {
		return fileResult, nil
	}
	fileResult.Policy = document.Policy.Ref
	fileResult.Digest = document.Digest
	fileResult.Findings = analysis.InspectPolicy(document.Policy)
	var diagnostics []*jsonvalue.Diagnostic
	for i := range fileResult.Warnings {
		diagnostics = append(diagnostics, &fileResult.Warnings[i].Diagnostic)
	}
	for i := range fileResult.CannotTell {
		diagnostics = append(diagnostics, &fileResult.CannotTell[i])
	}
	validator.LocateDiagnostics(path, data, diagnostics...)
	return fileResult, nil
}

func (a *app) showValidationResults(results []validationResult) {
	for _, fileResult := range results {
		showReport(a.textOutput, fileResult.Report)
		a.showFindings("", fileResult.Findings)
		warningCount := len(fileResult.Warnings)
		switch {
		case !fileResult.IsValid:
			a.textOutput.Linef("%s: invalid: %s", fileResult.FilePath, terminal.FormatCount(len(fileResult.Errors), "error", "errors"))
		case warningCount > 0:
			a.textOutput.Linef("%s: valid: %s %s, %s, with %s", fileResult.FilePath, fileResult.Policy.ID, fileResult.Policy.Version, fileResult.Digest, terminal.FormatCount(warningCount, "warning", "warnings"))
		default:
			a.textOutput.Linef("%s: valid: %s %s, %s", fileResult.FilePath, fileResult.Policy.ID, fileResult.Policy.Version, fileResult.Digest)
		}
	}
}

func (a *app) showFindings(indent string, findings analysis.Findings) {
	for _, warning := range findings.Warnings {
		warning.Message = "warning: " + warning.Message
		a.textOutput.Linef("%s%s [%s]", indent, &warning.Diagnostic, warning.Code)
		a.showExample(indent+"    ", warning.Example)
	}
	for _, indeterminateFinding := range findings.CannotTell {
		a.textOutput.Linef("%s%s [%s]", indent, &indeterminateFinding, indeterminateFinding.Code)
	}
}
