package cmd_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/testutil/pgtest"
	"github.com/parmana/parmana/internal/testutil/testserver"
)

// shellCommandPattern matches the shell commands in a page's indented code blocks. It does not match commands that
// need root, a container engine or the Go toolchain, because the tests do not run those.
var shellCommandPattern = regexp.MustCompile(`(?m)^    ((?:PARMANA_\w+=\S+ )?(?:parmanactl|parmanad|export|curl|jq|ssh-keygen) (?:.*[\\|]\n)*.*)`)

// extractCommands returns the shell commands in markdown, in order.
func extractCommands(markdown string) []string {
	var commands []string
	for _, match := range shellCommandPattern.FindAllStringSubmatch(markdown, -1) {
		commands = append(commands, match[1])
	}
	return commands
}

// TestManualCommands runs the commands of each page in docs through the script with the same name in testdata/manual.
func TestManualCommands(t *testing.T) {
	for _, path := range listFiles(t, "../docs/*.md") {
		if len(extractCommands(readTextFile(t, path))) > 0 {
			assert.FileExists(t, "testdata/manual/"+strings.TrimSuffix(filepath.Base(path), ".md")+".txtar")
		}
	}
	for _, program := range []string{"bash", "curl", "jq", "ssh-keygen"} {
		testserver.RequireProgram(t, program)
	}
	cluster := pgtest.StartForTest(t)
	secondDSN, err := pgtest.NewSchema(t.Context(), cluster.DSN)
	require.NoError(t, err)
	runScripts(t, "testdata/manual", "DSN", cluster.DSN, "SECOND_DSN", secondDSN, "NODE_EXAMPLES", testserver.RequireNodeExamples(t))
}

// pageCursor tracks a script's position in the commands of its page.
type pageCursor struct {
	remainingCommands []string
	// replacements alternates placeholders and their values, as strings.NewReplacer expects.
	replacements []string
}

// pageCursors maps each *testscript.TestScript to its *pageCursor.
var pageCursors sync.Map

func getPageCursor(ts *testscript.TestScript) *pageCursor {
	if cursor, isFound := pageCursors.Load(ts); isFound {
		return cursor.(*pageCursor)
	}
	markdown, err := os.ReadFile(filepath.Join(testserver.GetModuleRoot(), "docs", ts.Name()+".md"))
	ts.Check(err)
	cursor := &pageCursor{remainingCommands: extractCommands(string(markdown))}
	pageCursors.Store(ts, cursor)
	return cursor
}

// setPlaceholders implements the script command "with PLACEHOLDER VALUE...", which replaces each PLACEHOLDER by its VALUE in the
// page's remaining commands.
func setPlaceholders(ts *testscript.TestScript, _ bool, args []string) {
	cursor := getPageCursor(ts)
	cursor.replacements = slices.Concat(args, cursor.replacements)
}

// runNextCommands implements the script command "next [COUNT [STATUS]]", which runs the page's next COUNT commands (default 1),
// confirms their prompts, and requires the exit status STATUS (default 0).
func runNextCommands(ts *testscript.TestScript, _ bool, args []string) {
	args = append(args, []string{"1", "0"}[len(args):]...)
	count, err := strconv.Atoi(args[0])
	ts.Check(err)
	expectedStatus := args[1]
	cursor := getPageCursor(ts)
	for range count {
		if len(cursor.remainingCommands) == 0 {
			ts.Fatalf("docs/%s.md has no more commands", ts.Name())
		}
		command := strings.NewReplacer(cursor.replacements...).Replace(cursor.remainingCommands[0])
		cursor.remainingCommands = cursor.remainingCommands[1:]
		ts.Logf("$ %s", command)
		if assignment, isExport := strings.CutPrefix(command, "export "); isExport {
			name, value, _ := strings.Cut(assignment, "=")
			ts.Setenv(name, strings.Trim(value, "'"))
		} else if _, flags, isServe := strings.Cut(command, "parmanad serve --data "); isServe {
			startScriptDaemon(ts, false, strings.Fields(flags))
		} else {
			requireExitStatus(ts, false, []string{expectedStatus, "bash", "-c", "exec < <(yes); set -o pipefail; " + command})
		}
	}
}

// requireAllCommandsRun implements the script command "done", which fails unless every command of the page has been run.
func requireAllCommandsRun(ts *testscript.TestScript, _ bool, _ []string) {
	if commands := getPageCursor(ts).remainingCommands; len(commands) > 0 {
		ts.Fatalf("the script did not run this command of docs/%s.md: %s", ts.Name(), commands[0])
	}
}

var (
	codePattern          = regexp.MustCompile("(?s)```.*?```|``.*?``|`[^`]*`")
	linkTargetPattern    = regexp.MustCompile(`\]\(([^)]+)\)`)
	headingPattern       = regexp.MustCompile(`(?m)^#+ (.+)$`)
	nonAnchorCharPattern = regexp.MustCompile(`[^\pL\pN _-]`)
)

// extractAnchors returns the fragment identifier that GitHub generates for each heading in markdown.
func extractAnchors(markdown string) []string {
	var anchors []string
	for _, match := range headingPattern.FindAllStringSubmatch(markdown, -1) {
		heading := nonAnchorCharPattern.ReplaceAllString(strings.ToLower(match[1]), "")
		anchors = append(anchors, strings.ReplaceAll(heading, " ", "-"))
	}
	return anchors
}

func TestManualLinksResolve(t *testing.T) {
	linkCount := 0
	for _, path := range slices.Concat(listFiles(t, "../*.md"), listFiles(t, "../docs/*.md")) {
		prose := codePattern.ReplaceAllString(readTextFile(t, path), "")
		for _, match := range linkTargetPattern.FindAllStringSubmatch(prose, -1) {
			link := match[1]
			if strings.Contains(link, "://") {
				continue
			}
			linkCount++
			relativePath, anchor, hasAnchor := strings.Cut(link, "#")
			targetPath := path
			if relativePath != "" {
				targetPath = filepath.Join(filepath.Dir(path), relativePath)
			}
			_, err := os.Stat(targetPath)
			if assert.NoError(t, err, "%s links to %s", path, link) && hasAnchor {
				assert.Contains(t, extractAnchors(readTextFile(t, targetPath)), anchor, "%s links to %s", path, link)
			}
		}
	}
	assert.Positive(t, linkCount)
}

func TestReadmeLinksToEveryPage(t *testing.T) {
	readme := readTextFile(t, "../README.md")
	for _, path := range listFiles(t, "../docs/*.md") {
		link := "(docs/" + filepath.Base(path) + ")"
		assert.Contains(t, readme, link)
	}
}

// listFiles returns the paths that match pattern, and fails the test if there are none.
func listFiles(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	require.NotEmpty(t, paths, pattern)
	return paths
}

func readTextFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}
