package main

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/render/terminal"
)

type junitReport struct {
	XMLName xml.Name     `xml:"testsuites"`
	Suites  []junitSuite `xml:"testsuite"`
}

type junitSuite struct {
	Name         string      `xml:"name,attr"`
	Tests        int         `xml:"tests,attr"`
	FailureCount int         `xml:"failures,attr"`
	ErrorCount   int         `xml:"errors,attr"`
	Cases        []junitCase `xml:"testcase"`
	Output       string      `xml:"system-out,omitempty"`
}

type junitCase struct {
	Name       string        `xml:"name,attr"`
	ClassName  string        `xml:"classname,attr"`
	FilePath   string        `xml:"file,attr"`
	LineNumber int           `xml:"line,attr,omitempty"`
	Failure    *junitProblem `xml:"failure"`
	Error      *junitProblem `xml:"error"`
}

type junitProblem struct {
	Message string `xml:"message,attr"`
}

// writeJUnit writes results to path as JUnit XML. It overwrites an existing JUnit report, as CI systems expect, but no
// other file.
func writeJUnit(path string, results []policyTestResult, isStrict bool) error {
	if path == "-" {
		return errors.New("--junit requires a file path; for results on standard output, use --json")
	}
	if fileHeader, _ := files.Read(path, 1000); len(fileHeader) > 0 && !bytes.Contains(fileHeader, []byte("<testsuite")) {
		return fmt.Errorf("%s is not a JUnit report, so it is not overwritten; pass a different path", path)
	}
	var report junitReport
	for _, testResult := range results {
		report.Suites = append(report.Suites, buildJUnitSuite(testResult, isStrict))
	}
	text, err := xml.MarshalIndent(report, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, fmt.Appendf(nil, "%s%s\n", xml.Header, text), 0o644)
}

func buildJUnitSuite(testResult policyTestResult, isStrict bool) junitSuite {
	suite := junitSuite{Name: cmp.Or(strings.TrimSpace(testResult.Policy.ID+" "+testResult.Policy.Version), testResult.FilePath)}
	addTestCase := func(name string, lineNumber int) *junitCase {
		suite.Tests++
		suite.Cases = append(suite.Cases, junitCase{Name: terminal.EscapeInvisible(name), ClassName: suite.Name, FilePath: testResult.FilePath, LineNumber: lineNumber})
		return &suite.Cases[len(suite.Cases)-1]
	}
	for _, diagnostic := range testResult.Diagnostics {
		suite.ErrorCount++
		addTestCase("the files are valid", 0).Error = &junitProblem{Message: terminal.EscapeInvisible(diagnostic.Error())}
	}
	for _, testCase := range testResult.Cases {
		if addedCase := addTestCase(testCase.Name, testCase.Line); !testCase.HasPassed {
			suite.FailureCount++
			addedCase.Failure = &junitProblem{Message: terminal.EscapeInvisible(testCase.FormatFailure())}
		}
	}
	if len(testResult.Diagnostics) == 0 {
		suite.Output = terminal.EscapeInvisible(testResult.formatCoverage())
	}
	if isStrict && len(testResult.UncoveredRuleIDs) > 0 {
		suite.FailureCount++
		addTestCase("every rule is covered", 0).Failure = &junitProblem{Message: suite.Output}
	}
	return suite
}
