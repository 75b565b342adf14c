// Package cmd_test tests the parmanad and parmanactl binaries end to end, mostly with the testscript files in
// testdata.
package cmd_test

import (
	"bufio"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/testutil/pgtest"
	"github.com/parmana/parmana/internal/testutil/testserver"
)

func TestScripts(t *testing.T) { runScripts(t, "testdata") }

func TestExamplesForNodeAndPython(t *testing.T) {
	testserver.RequireNodeExamples(t)
	testserver.RequireProgram(t, "python3")
	runScripts(t, "testdata/examples", "MODEL_URL", testserver.StartFakeLLM(t).URL)
}

func TestScriptsOnPostgreSQL(t *testing.T) {
	c := pgtest.StartForTest(t)
	secondDSN, err := pgtest.NewSchema(t.Context(), c.DSN)
	require.NoError(t, err)
	runScripts(t, "testdata/postgres", "DSN", c.DSN, "SECOND_DSN", secondDSN)
}

// copyExamples copies the example guards, playbooks and JSON files to destination. The Node examples run from the
// source tree and are not copied.
func copyExamples(destination string) error {
	requestPaths, _ := filepath.Glob("../examples/*.json")
	err := errors.Join(os.CopyFS(filepath.Join(destination, "guards"), os.DirFS("../examples/guards")), os.CopyFS(filepath.Join(destination, "playbooks"), os.DirFS("../examples/playbooks")))
	for _, path := range requestPaths {
		text, readErr := os.ReadFile(path)
		err = errors.Join(err, readErr, os.WriteFile(filepath.Join(destination, filepath.Base(path)), text, 0o600))
	}
	return err
}

func runScripts(t *testing.T, directory string, variables ...string) {
	binaryDirectory := testserver.BuildBinaries(t)
	testscript.Run(t, testscript.Params{
		Dir: directory,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", binaryDirectory+string(os.PathListSeparator)+env.Getenv("PATH"))
			env.Setenv("HOME", env.WorkDir)
			env.Setenv("BINARIES", binaryDirectory)
			env.Setenv("ROOT", testserver.GetModuleRoot())
			for pair := range slices.Chunk(variables, 2) {
				env.Setenv(pair[0], pair[1])
			}
			return errors.Join(
				os.CopyFS(filepath.Join(env.WorkDir, "policies"), os.DirFS("../policies")),
				copyExamples(filepath.Join(env.WorkDir, "examples")))
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"serve": startScriptDaemon, "deploy": createDeployment, "exits": requireExitStatus, "capture": captureVariable, "replace": copyWithReplacements, "enact": proposeAndApprove, "launch": startBackgroundProcess, "halt": stopDaemon,
			"check": approveLastProposal, "with": setPlaceholders, "next": runNextCommands, "done": requireAllCommandsRun,
		},
	})
}

// startScriptDaemon implements the script command "serve DATA [FLAG...]", which starts the daemon. The script fails unless the
// daemon shuts down cleanly at its end.
func startScriptDaemon(ts *testscript.TestScript, _ bool, args []string) {
	process, err := testserver.StartProcess(context.Background(), ts.Getenv("BINARIES"), admin.StorageConfig{DataDir: ts.MkAbs(args[0]), PostgresDSN: ts.Getenv("PARMANA_POSTGRES")}, args[1:]...)
	ts.Check(err)
	ts.Setenv("PARMANA_URL", process.URL)
	stop := sync.OnceFunc(func() { ts.Check(process.Stop(syscall.SIGTERM)) })
	ts.Defer(stop)
	stopFuncsByURL.Store(process.URL, stop)
}

var stopFuncsByURL sync.Map

// stopDaemon implements the script command "halt", which stops the daemon at PARMANA_URL.
func stopDaemon(ts *testscript.TestScript, _ bool, _ []string) {
	stop, _ := stopFuncsByURL.Load(ts.Getenv("PARMANA_URL"))
	stop.(func())()
}

// createDeployment implements the script command "deploy [FLAG...]". It initializes and serves a deployment with the founders
// asha and ravi, and activates an agent and two policies, as in end-to-end.txtar. It sets PARMANA_KEY to asha's key
// and PARMANA_TOKEN to the agent's token.
func createDeployment(ts *testscript.TestScript, _ bool, flags []string) {
	runCommandLine := func(line string) {
		words := strings.Fields(line)
		ts.Check(ts.Exec(words[0], words[1:]...))
	}
	runCommandLine("parmanactl keygen --no-passphrase asha")
	runCommandLine("parmanactl keygen --no-passphrase ravi")
	runCommandLine("parmanad init --data data --founder asha=asha.pub --founder ravi=ravi.pub")
	captureVariable(ts, false, []string{"DEPLOYMENT", `Deployment (\S+)`})
	startScriptDaemon(ts, false, append([]string{"data"}, flags...))
	ts.Setenv("PARMANA_KEY", "asha")
	for _, proposal := range []string{"policy propose policies/expense-reimbursement", "policy propose policies/high-value-payment", "agent add bot --action *"} {
		runCommandLine("parmanactl --yes " + proposal)
		captureVariable(ts, false, []string{"PROPOSAL", `proposal approve (\S+)`})
		if strings.HasPrefix(proposal, "agent") {
			captureVariable(ts, false, []string{"PARMANA_TOKEN", `(pmn_\w+)`})
		}
		runCommandLine("parmanactl --yes --key ravi proposal approve " + ts.Getenv("PROPOSAL"))
	}
}

// proposeAndApprove implements the script command "enact ARG...", which runs parmanactl ARG... to propose as asha, and then
// approves as ravi. The script's stdout is the output of the approval.
func proposeAndApprove(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(ts.Exec("parmanactl", append([]string{"--yes"}, args...)...))
	approveLastProposal(ts, false, nil)
}

// approveLastProposal implements the script command "check", which approves as ravi the proposal whose ID is in the last standard
// output.
func approveLastProposal(ts *testscript.TestScript, _ bool, _ []string) {
	captureVariable(ts, false, []string{"PROPOSAL", `proposal approve (\S+)`})
	ts.Check(ts.Exec("parmanactl", "--yes", "--key", "ravi", "proposal", "approve", ts.Getenv("PROPOSAL")))
}

// startBackgroundProcess implements the script command "launch NAME COMMAND...", which starts a background process and sets the
// variable NAME to its first line of output.
func startBackgroundProcess(ts *testscript.TestScript, _ bool, args []string) {
	ctx, stop := context.WithCancel(context.Background())
	service := exec.CommandContext(ctx, args[1], args[2:]...)
	service.Dir = ts.MkAbs(".")
	service.Env = []string{"PARMANA_URL=" + ts.Getenv("PARMANA_URL"), "PARMANA_DEPLOYMENT=" + ts.Getenv("DEPLOYMENT")}
	stdout, err := service.StdoutPipe()
	ts.Defer(func() {
		stop()
		_ = service.Wait()
	})
	ts.Check(errors.Join(err, service.Start()))
	line, err := bufio.NewReader(stdout).ReadString('\n')
	ts.Check(err)
	ts.Setenv(args[0], strings.TrimSpace(line))
}

// requireExitStatus implements the script command "exits STATUS COMMAND...", which runs COMMAND and requires the exit status
// STATUS.
func requireExitStatus(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	if err := ts.Exec(args[1], args[2:]...); err != nil {
		exitErr, isExitError := errors.AsType[*exec.ExitError](err)
		if !isExitError {
			ts.Fatalf("%v", err)
		}
		status = exitErr.ExitCode()
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, expected %s", status, args[0])
	}
}

// captureVariable implements the script command "capture NAME PATTERN", which sets the variable NAME to the first group of
// PATTERN in the last standard output.
func captureVariable(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile(args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if match == nil {
		ts.Fatalf("no match for %s", args[1])
	}
	ts.Setenv(args[0], match[1])
}

// copyWithReplacements implements the script command "replace FROM TO OLD NEW...", which copies the file FROM to TO, replacing each
// OLD with its NEW.
func copyWithReplacements(ts *testscript.TestScript, _ bool, args []string) {
	originalText := ts.ReadFile(args[0])
	replacedText := strings.NewReplacer(args[2:]...).Replace(originalText)
	if replacedText == originalText {
		ts.Fatalf("%s contains none of the strings to replace", args[0])
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[1]), []byte(replacedText), 0o600))
}
