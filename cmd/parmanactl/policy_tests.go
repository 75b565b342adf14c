package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// policyTestResult is the result of running one policy's tests. If the policy or its tests fail validation, it has
// diagnostics and no cases.
type policyTestResult struct {
	FilePath    string                 `json:"file"`
	Policy      wire.PolicyRef         `json:"policy,omitzero"`
	HasPassed   bool                   `json:"passed"`
	Diagnostics []jsonvalue.Diagnostic `json:"faults"`
	validator.TestRun
}

func (a *app) newPolicyTestCommand() *cobra.Command {
	var isStrict bool
	var junitPath string
	c := &cobra.Command{
		Use:     "test PATH...",
		Short:   "Run the test cases in each policy's tests.json, and report uncovered rules",
		Example: "  parmanactl policy test policies --strict --junit results.xml",
		Args:    cli.RequireArgs(1, -1),
		RunE: func(_ *cobra.Command, args []string) error {
			paths, err := findDocumentFiles(wire.KindPolicy, args...)
			if err != nil {
				return err
			}
			results := make([]policyTestResult, len(paths))
			hasPassed := true
			for i, path := range paths {
				if results[i], err = runPolicyTests(path, isStrict); err != nil {
					return err
				}
				hasPassed = hasPassed && results[i].HasPassed
			}
			if junitPath != "" {
				if err := writeJUnit(junitPath, results, isStrict); err != nil {
					return err
				}
			}
			err = printResult(a, struct {
				Passed bool               `json:"passed"`
				Files  []policyTestResult `json:"files"`
			}{Passed: hasPassed, Files: results}, func() { a.showTestResults(results) })
			if err == nil && !hasPassed {
				return cli.Exit(cli.ExitRejected)
			}
			return err
		},
	}
	c.Flags().BoolVar(&isStrict, "strict", false, "fail if a rule is not covered by a test case")
	c.Flags().StringVar(&junitPath, "junit", "", "also write the results to this JUnit XML `file`")
	return c
}

// runPolicyTests runs the tests of one policy. path is the policy file or its tests.json.
func runPolicyTests(path string, isStrict bool) (policyTestResult, error) {
	if path == "-" {
		return policyTestResult{}, errors.New("the policy cannot be read from standard input, because tests.json is read from its directory; pass a file or directory path")
	}
	testResult := policyTestResult{FilePath: filepath.Join(filepath.Dir(path), "tests.json")}
	if filepath.Base(path) == "tests.json" {
		path = filepath.Join(filepath.Dir(path), "policy.json")
	}
	document, report, err := loadFile(wire.KindPolicy, path)
	testResult.Diagnostics = report.Errors
	if document == nil {
		return testResult, err
	}
	testResult.Policy = document.Policy.Ref
	data, err := files.Read(testResult.FilePath, wire.MaxDocumentBytes)
	if errors.Is(err, fs.ErrNotExist) {
		testResult.Diagnostics = []jsonvalue.Diagnostic{{File: path, Code: "tests_missing", Message: "there is no tests.json in the policy's directory; parmanactl policy init generates an example"}}
		return testResult, nil
	}
	if err != nil {
		return testResult, err
	}
	run, report := validator.RunTests(document.Policy, testResult.FilePath, data)
	testResult.Diagnostics = report.Errors
	if run != nil {
		testResult.TestRun = *run
		testResult.HasPassed = len(testResult.listFailures()) == 0 && (!isStrict || len(run.UncoveredRuleIDs) == 0)
	}
	return testResult, nil
}

func (f *policyTestResult) listFailures() []validator.Case {
	return slices.DeleteFunc(slices.Clone(f.Cases), func(c validator.Case) bool { return c.HasPassed })
}

func (f *policyTestResult) formatCoverage() string {
	text := fmt.Sprintf("%s of %s covered", terminal.FormatInteger(f.RuleCount-len(f.UncoveredRuleIDs)), terminal.FormatCount(f.RuleCount, "rule", "rules"))
	if len(f.UncoveredRuleIDs) > 0 {
		text += "; no passing case is decided by " + strings.Join(f.UncoveredRuleIDs, ", ")
	}
	return text
}

func (a *app) showTestResults(results []policyTestResult) {
	for _, testResult := range results {
		showReport(a.textOutput, validator.Report{Errors: testResult.Diagnostics})
		if len(testResult.Diagnostics) > 0 {
			a.textOutput.Linef("FAIL  %s: not run", testResult.FilePath)
			continue
		}
		failures := testResult.listFailures()
		status := "FAIL"
		for _, failedCase := range failures {
			a.textOutput.Linef("%s:%s: %s: %s", testResult.FilePath, failedCase.Line, failedCase.Name, failedCase.FormatFailure())
		}
		if testResult.HasPassed {
			status = "ok  "
		}
		a.textOutput.Linef("%s  %s: %s of %s passed; %s", status, testResult.FilePath, terminal.FormatInteger(len(testResult.Cases)-len(failures)), terminal.FormatCount(len(testResult.Cases), "case", "cases"), testResult.formatCoverage())
	}
}
