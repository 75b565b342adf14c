package engine_test

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/engine/structured"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// These tests compare the structured operators with programs that share no code with them.

// generateSpellings returns up to spellingCount distinct texts. Each is one of seeds with 1 to 4 fragments inserted.
func generateSpellings(spellingCount int, seeds, fragments []string) []string {
	random := rand.New(rand.NewPCG(14, 14))
	spellings := make([]string, spellingCount)
	for i := range spellings {
		text := []rune(pickRandom(random, seeds...))
		for range 1 + random.IntN(4) {
			offset := pickRandom(random, len(text), len(text), random.IntN(len(text)+1))
			text = slices.Insert(text, offset, []rune(pickRandom(random, fragments...))...)
		}
		spellings[i] = string(text)
	}
	slices.Sort(spellings)
	return slices.Compact(spellings)
}

var pathParameters = regexp.MustCompile(`;[^/]*`)

// listInterpretations returns text as it is, and as a server that decodes it up to twice, or that treats backslashes as
// separators and drops path parameters, would forward it.
func listInterpretations(text string) []string {
	interpretations := []string{text}
	for range 2 {
		if decodedText, err := url.PathUnescape(interpretations[len(interpretations)-1]); err == nil {
			interpretations = append(interpretations, decodedText)
		}
	}
	for _, interpretation := range interpretations {
		interpretations = append(interpretations, pathParameters.ReplaceAllString(strings.ReplaceAll(interpretation, `\`, "/"), ""))
	}
	return interpretations
}

func TestNoSpellingOfAPathOutsideTheDirectoryIsAllowed(t *testing.T) {
	rootDirectory, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	for _, directory := range []string{"drafts/a/a", "drafts2/a", "private/a", "a"} {
		require.NoError(t, os.MkdirAll(filepath.Join(rootDirectory, directory), 0o700))
	}
	draftsOperand := jsonvalue.String(rootDirectory + "/drafts/").String()
	allowGuard := compileTextGuard(t, 2, wire.GuardAllow, engine.PathWithin, draftsOperand)
	denyGuards := []*engine.Guard{compileTextGuard(t, 2, wire.GuardDeny, engine.PathWithin, draftsOperand), compileTextGuard(t, 2, wire.GuardDeny, "starts_with", draftsOperand)}
	fragments := []string{"/", "/", "/a", "/..", "/..", "/.", ".", "/private", "/drafts", "2", `\`, `\..`, "%2e", "/%2e%2e", "%2f", "/%252e%252E", ";", "/..;", " ", "\x00"}
	outcomeCounts := map[string]int{}
	for _, spelling := range generateSpellings(10_000, []string{"/drafts", "/drafts/a", "/private", "/a/../drafts"}, fragments) {
		text := rootDirectory + spelling
		isAllowed := matchesText(allowGuard, text)
		for _, interpretation := range listInterpretations(text) {
			resolvedPath, err := filepath.EvalSymlinks(interpretation)
			if err != nil {
				continue
			}
			relativePath, err := filepath.Rel(rootDirectory+"/drafts", resolvedPath)
			require.NoError(t, err)
			isInside := filepath.IsLocal(relativePath)
			require.True(t, isInside || !isAllowed, "%q is allowed, and resolves to %s", text, resolvedPath)
			for _, denyGuard := range denyGuards {
				require.True(t, !isInside || matchesText(denyGuard, text), "%q is not denied by %s", text, denyGuard.Conditions[0].Operator)
			}
			outcomeCounts[fmt.Sprint("inside ", isInside, ", allowed ", isAllowed)]++
		}
	}
	assert.Greater(t, outcomeCounts["inside true, allowed true"], 100)
	assert.Greater(t, outcomeCounts["inside false, allowed false"], 100)
}

const parseURLsScript = `
const texts = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
const describe = (url) => url ? { Origin: url.protocol + "//" + url.host, User: url.username + url.password, Path: url.pathname } : {};
console.log(JSON.stringify(texts.map((text) => describe(URL.parse(text)))));`

func TestNoSpellingOfAURLOutsideThePrefixIsAllowed(t *testing.T) {
	const origin = "https://docs.example.test"
	operand := `"` + origin + `/guide"`
	allowGuard, denyGuard := compileTextGuard(t, 2, wire.GuardAllow, engine.URLWithin, operand), compileTextGuard(t, 2, wire.GuardDeny, engine.URLWithin, operand)
	fragments := []string{
		"/", "/", "/a", "/..", "/.", ".", "/guide", "s", `\`, "%2e", "/%2e%2E", "%2f", "%5c", "/%252e%252e", "/..;", "@", "@other.test", ".other.test", ":443", ":8443", ":",
		"?", "#", " ", "\t", "\n", "\x00", "。", "ｅ", "\u00ad", "%", "[", "]",
	}
	spellings := generateSpellings(30_000, []string{origin, origin + "/guide", origin + "/guide/a", "HTTPS://DOCS.example.test:443/guide/", "https://other.test"}, fragments)
	input, err := json.Marshal(spellings)
	require.NoError(t, err)
	nodeCommand := exec.CommandContext(t.Context(), testserver.RequireProgram(t, "node"), "-e", parseURLsScript)
	nodeCommand.Stdin = bytes.NewReader(input)
	output, err := nodeCommand.Output()
	require.NoError(t, err)
	var parsedURLs []struct{ Origin, User, Path string }
	require.NoError(t, json.Unmarshal(output, &parsedURLs))

	isInGuide := func(urlPath string) bool { return strings.HasPrefix(urlPath+"/", "/guide/") }
	allowedCount := 0
	for i, text := range spellings {
		isInside := parsedURLs[i].Origin == origin && isInGuide(parsedURLs[i].Path)
		require.True(t, !isInside || matchesText(denyGuard, text), "%q is not denied, and Node reads it as %+v", text, parsedURLs[i])
		if !matchesText(allowGuard, text) {
			continue
		}
		allowedCount++
		require.True(t, isInside && parsedURLs[i].User == "", "%q is allowed, and Node reads it as %+v", text, parsedURLs[i])
		for _, interpretation := range listInterpretations(parsedURLs[i].Path) {
			require.True(t, isInGuide(filepath.ToSlash(filepath.Clean(interpretation))), "%q is allowed, and a server could read %s", text, interpretation)
		}
	}
	assert.Greater(t, allowedCount, 500)
}

// runRecordingShell runs each command line in shell, with a PATH that has only stubs named safe and other. It
// returns the words of the stubs that each line ran, and fails if a line creates a file.
func runRecordingShell(t *testing.T, shell string, lines []string) [][]structured.Command {
	t.Helper()
	stubDirectory, workDirectory := t.TempDir(), t.TempDir()
	logPath := filepath.Join(t.TempDir(), "log")
	for _, name := range []string{"safe", "other"} {
		stub := "#!/bin/sh\nrecord=" + name + "\nfor word; do record=$record\x1f$word; done\nprintf '%s\x1e' \"$record\" >>\"$LOG\"\n"
		require.NoError(t, os.WriteFile(filepath.Join(stubDirectory, name), []byte(stub), 0o700))
	}
	require.NoError(t, os.WriteFile(filepath.Join(workDirectory, "a"), nil, 0o600)) // for globs to match
	const script = `for line; do (eval "$line"; wait); printf '` + "\x1d" + `' >>"$LOG"; done`
	command := exec.CommandContext(t.Context(), testserver.RequireProgram(t, shell), append([]string{"-c", script, shell}, lines...)...)
	command.Dir, command.Env = workDirectory, []string{"PATH=" + stubDirectory, "LOG=" + logPath, "HOME=" + workDirectory}
	require.NoError(t, command.Run())
	files, err := os.ReadDir(workDirectory)
	require.NoError(t, err)
	require.Len(t, files, 1, "an allowed line created a file")
	log, err := os.ReadFile(logPath)
	require.NoError(t, err)
	executedCommands := make([][]structured.Command, len(lines))
	for i, records := range strings.Split(string(log), "\x1d")[:len(lines)] {
		for record := range strings.FieldsFuncSeq(records, func(r rune) bool { return r == '\x1e' }) {
			executedCommands[i] = append(executedCommands[i], strings.Split(record, "\x1f"))
		}
	}
	return executedCommands
}

func TestNoSpellingOfACommandOutsideTheListIsAllowed(t *testing.T) {
	allowGuard := compileTextGuard(t, 2, wire.GuardAllow, engine.CommandIn, `["safe status"]`)
	fragments := []string{
		" ", " a", " other", "; other", " && other", " | other", "\nother", " & other", "; safe status", " | safe status", " && safe status", ";", "&", "\n", "\t", "\r",
		"'", "''", `"`, `""`, `\`, `\\`, "\\\n", `\'`, `\"`, " '; other'", ` "; other"`, "#", " #", "$", "$(other)", "`other`", `$'\x20'`, "${a}", "$a", " <(other)", ">b", "<a",
		"*", "?", "[a]", "{a,b}", "{", "}", "~", " ~", "=", "a=b ", "(", ")", "!", "\u00a0",
	}
	var allowedLines []string
	for _, text := range generateSpellings(8000, []string{"safe status", "safe status a", `safe status "a"`, "safe status 'a'", "safe", "other"}, fragments) {
		if matchesText(allowGuard, text) {
			allowedLines = append(allowedLines, text)
		}
	}
	require.Greater(t, len(allowedLines), 300)
	for _, shell := range []string{"sh", "bash"} {
		for i, executedCommands := range runRecordingShell(t, shell, allowedLines) {
			for _, command := range executedCommands {
				require.True(t, len(command) >= 2 && command[0] == "safe" && command[1] == "status", "%q is allowed, and %s runs %q", allowedLines[i], shell, command)
			}
			expected, err := structured.ParseCommands(allowedLines[i])
			require.NoError(t, err)
			require.ElementsMatch(t, expected, executedCommands, "%s expands %q", shell, allowedLines[i])
		}
	}
}

func TestAcceptedBracesAreLiteralInEveryShell(t *testing.T) {
	var acceptedLines []string
	var expected [][]structured.Command
	for _, word := range generateSpellings(1500, []string{"@{u}..a", "{1}..{2}", "{a},{b}", "a{},"}, []string{"{", "}", "{}", "{1}", ",", "..", ".", "1", `\}`, "'{'"}) {
		if commands, err := structured.ParseCommands("safe " + word); err == nil {
			acceptedLines = append(acceptedLines, "safe "+word)
			expected = append(expected, commands)
		}
	}
	require.Greater(t, len(acceptedLines), 100)
	for _, shell := range []string{"sh", "bash"} {
		assert.Equal(t, expected, runRecordingShell(t, shell, acceptedLines), shell)
	}
}
