package cmd_test

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

var (
	tableRowPattern     = regexp.MustCompile("(?m)^\\| `([^`]+)` \\|([^|]*)\\|")
	codeSpanPattern     = regexp.MustCompile("`([^`]+)`")
	codeConstantPattern = regexp.MustCompile(`\bCode = "(\w+)"`)
	kindListPattern     = regexp.MustCompile(`KIND is one of .*`)
	subcommandPattern   = regexp.MustCompile(`(?m)^([a-z][a-z-]*)\t`)
	flagSectionPattern  = regexp.MustCompile(`(?m)^Flags:\n(?:.+\n)+`)
	flagNamePattern     = regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[a-z-]+)`)
)

// readReferenceSection returns the text under the second-level heading of docs/reference.md.
func readReferenceSection(t *testing.T, heading string) string {
	t.Helper()
	_, remainder, isFound := strings.Cut(readTextFile(t, "../docs/reference.md"), "\n## "+heading+"\n")
	require.True(t, isFound, "docs/reference.md has no heading %q", heading)
	section, _, _ := strings.Cut(remainder, "\n## ")
	return section
}

// parseTableRows maps the code span in the first column of each table row in markdown to the row's second column.
func parseTableRows(markdown string) map[string]string {
	rows := map[string]string{}
	for _, match := range tableRowPattern.FindAllStringSubmatch(markdown, -1) {
		rows[match[1]] = strings.TrimSpace(match[2])
	}
	return rows
}

// findSubmatches returns the first group of each match of pattern in text.
func findSubmatches(pattern *regexp.Regexp, text string) []string {
	var groups []string
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	return groups
}

// formatSignature joins name and its sorted options, which are query parameters or flags, into one comparable string.
func formatSignature(name string, options []string) string {
	return name + " " + strings.Join(slices.Sorted(slices.Values(options)), " ")
}

// TestReferenceListsEveryEndpoint compares the reference with the file that the daemon serves as /openapi.json.
func TestReferenceListsEveryEndpoint(t *testing.T) {
	var description struct {
		Paths map[string]map[string]struct {
			Parameters []struct {
				Name string `json:"name"`
				In   string `json:"in"`
			} `json:"parameters"`
		} `json:"paths"`
	}
	require.NoError(t, json.Unmarshal([]byte(readTextFile(t, "../internal/server/api/openapi.json")), &description))
	var expected []string
	for path, operations := range description.Paths {
		for method, operation := range operations {
			var queryParameters []string
			for _, parameter := range operation.Parameters {
				if parameter.In == "query" {
					queryParameters = append(queryParameters, parameter.Name)
				}
			}
			expected = append(expected, formatSignature(strings.ToUpper(method)+" "+path, queryParameters))
		}
	}
	var documentedEntries []string
	for endpoint, queryParameters := range parseTableRows(readReferenceSection(t, "Endpoints")) {
		documentedEntries = append(documentedEntries, formatSignature(endpoint, findSubmatches(codeSpanPattern, queryParameters)))
	}
	require.NotEmpty(t, expected)
	assert.ElementsMatch(t, expected, documentedEntries)
}

func TestReferenceListsEveryCodeWithItsStatus(t *testing.T) {
	var documentedEntries []string
	for code, status := range parseTableRows(readReferenceSection(t, "Problem codes")) {
		documentedEntries = append(documentedEntries, code)
		assert.Equal(t, strconv.Itoa(wire.Problemf(jsonvalue.Code(code), "").StatusCode), status, code)
	}
	nonDenialOutcomes := map[jsonvalue.Code]wire.Outcome{
		wire.CodeApproved:         wire.Approve,
		wire.CodeAllowed:          wire.Allow,
		wire.CodeApprovalRequired: wire.Pending,
	}
	for code, status := range parseTableRows(readReferenceSection(t, "Decision codes")) {
		documentedEntries = append(documentedEntries, code)
		response := wire.DecisionResponse{Outcome: wire.Reject, Code: jsonvalue.Code(code)}
		if outcome, isFound := nonDenialOutcomes[response.Code]; isFound {
			response.Outcome = outcome
		}
		assert.Equal(t, strconv.Itoa(response.HTTPStatus()), status, code)
	}
	var declaredCodes []string
	for _, path := range slices.Concat(listFiles(t, "../wire/*.go"), listFiles(t, "../jsonvalue/*.go")) {
		declaredCodes = append(declaredCodes, findSubmatches(codeConstantPattern, readTextFile(t, path))...)
	}
	require.NotEmpty(t, declaredCodes)
	assert.ElementsMatch(t, declaredCodes, documentedEntries)
}

// listCommandSignatures returns the signature of the command that words name, and of every command below it. It omits
// cobra's built-in commands, and command groups without flags.
func listCommandSignatures(t *testing.T, binaryDirectory string, words []string) []string {
	t.Helper()
	runProgram := func(args ...string) string {
		output, err := exec.CommandContext(t.Context(), filepath.Join(binaryDirectory, words[0]), args...).Output()
		require.NoError(t, err, "%s %v", words[0], args)
		return string(output)
	}
	help := runProgram(slices.Concat(words[1:], []string{"--help"})...)
	flags := findSubmatches(flagNamePattern, flagSectionPattern.FindString(help))
	flags = slices.DeleteFunc(flags, func(flag string) bool { return flag == "--help" })
	subcommands := findSubmatches(subcommandPattern, runProgram(slices.Concat([]string{"__complete"}, words[1:], []string{""})...))

	var signatures []string
	if len(subcommands) == 0 || len(flags) > 0 {
		signatures = append(signatures, formatSignature(strings.Join(words, " "), flags))
	}
	for _, subcommand := range subcommands {
		if subcommand != "help" && subcommand != "completion" {
			signatures = append(signatures, listCommandSignatures(t, binaryDirectory, slices.Concat(words, []string{subcommand}))...)
		}
	}
	return signatures
}

func TestReferenceListsEveryCommandAndFlag(t *testing.T) {
	section := readReferenceSection(t, "Commands")
	kinds := findSubmatches(codeSpanPattern, kindListPattern.FindString(section))
	var documentedEntries []string
	for command, flags := range parseTableRows(section) {
		signature := formatSignature(command, findSubmatches(codeSpanPattern, flags))
		if !strings.Contains(command, "KIND") {
			documentedEntries = append(documentedEntries, signature)
			continue
		}
		for _, kind := range kinds {
			expandedSignature := strings.Replace(signature, "KIND", kind, 1)
			documentedEntries = append(documentedEntries, strings.Replace(expandedSignature, "freeze retire", "freeze lift", 1))
		}
	}
	binaryDirectory := testserver.BuildBinaries(t)
	expected := slices.Concat(
		listCommandSignatures(t, binaryDirectory, []string{"parmanad"}),
		listCommandSignatures(t, binaryDirectory, []string{"parmanactl"}),
	)
	assert.ElementsMatch(t, expected, documentedEntries)
}
