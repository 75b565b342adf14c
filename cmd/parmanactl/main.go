// Parmanactl is the command-line client for administering a Parmana deployment, signing its requests and auditing its
// ledger.
package main

import (
	"bufio"
	"cmp"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// app contains the global flag values and the standard streams.
type app struct {
	config           client.Config
	keyPath          string
	token            string
	deploymentID     string
	passphrasePath   string
	useSSHAgent      bool
	skipConfirmation bool
	isJSONOutput     bool

	stdin          *bufio.Reader
	stdout, stderr terminal.Printer
	// textOutput receives human-readable output. It is stdout, or stderr when stdout is reserved for JSON.
	textOutput terminal.Printer
}

func main() {
	a := &app{stdin: bufio.NewReader(os.Stdin), stdout: terminal.Printer{Writer: os.Stdout}, stderr: terminal.Printer{Writer: os.Stderr}}
	os.Exit(cli.Run(a.newRootCommand(), a.handleError))
}

func (a *app) newRootCommand() *cobra.Command {
	rootCommand := &cobra.Command{
		Use:   "parmanactl",
		Short: "Administer a Parmana deployment, and sign its agents' requests",
		Long: `Administer a Parmana deployment, and sign its agents' requests.

Exit status: 0 permit or success, 1 denied or invalid, 2 usage or connection error,
3 still pending.`,
		Example: `  export PARMANA_KEY=~/.ssh/parmana
  parmanactl status
  parmanactl inbox`,
		PersistentPreRun: func(*cobra.Command, []string) { a.readEnvironment() },
	}
	flags := rootCommand.PersistentFlags()
	flags.StringVar(&a.config.URL, "url", "", "the daemon's `URL` (PARMANA_URL; default http://127.0.0.1:8750)")
	flags.StringVar(&a.keyPath, "key", "", "your private key `file` (PARMANA_KEY)")
	flags.StringVar(&a.token, "token", "", "an agent's `token` (PARMANA_TOKEN)")
	flags.StringVar(&a.deploymentID, "deployment", "", "the deployment `id` to trust (PARMANA_DEPLOYMENT; default: the ID pinned on the first connection to the URL)")
	flags.StringVar(&a.passphrasePath, "passphrase-file", "", "read the key's passphrase from a `file`, not the terminal")
	flags.BoolVar(&a.useSSHAgent, "ssh-agent", false, "sign through ssh-agent, which any program running as you can use too")
	flags.BoolVar(&a.config.AllowPlainHTTP, "allow-plain-http", false, "allow http:// to a non-loopback host")
	flags.BoolVarP(&a.skipConfirmation, "yes", "y", false, "do not prompt for confirmation")
	flags.BoolVar(&a.isJSONOutput, "json", false, "print one JSON value on standard output")

	cobra.EnableCommandSorting = false
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{title: "Start", commands: []*cobra.Command{a.newKeygenCommand(), a.newStatusCommand()}},
		{title: "Requests", commands: []*cobra.Command{a.newInboxCommand(), a.newApproveCommand(), a.newDeclineCommand(), a.newRevokeApprovalCommand(), a.newSubmitCommand(), a.newMCPCommand()}},
		{title: "Governance", commands: append(a.newKindCommands(), a.newDecisionCommand(), a.newProposalCommand(), a.newKeyCommand())},
		{title: "Audit", commands: []*cobra.Command{a.newAuditCommand()}},
	} {
		rootCommand.AddGroup(&cobra.Group{ID: group.title, Title: group.title + ":"})
		for _, c := range group.commands {
			c.GroupID = group.title
			rootCommand.AddCommand(c)
		}
	}
	return rootCommand
}

// readEnvironment sets omitted flags from environment variables. The variables are not used as flag defaults, because
// --help would print them, including the token.
func (a *app) readEnvironment() {
	a.config.URL = cmp.Or(a.config.URL, os.Getenv("PARMANA_URL"), "http://127.0.0.1:8750")
	a.keyPath = cmp.Or(a.keyPath, os.Getenv("PARMANA_KEY"))
	a.token = cmp.Or(a.token, os.Getenv("PARMANA_TOKEN"))
	a.deploymentID = strings.ToLower(strings.TrimSpace(cmp.Or(a.deploymentID, os.Getenv("PARMANA_DEPLOYMENT"))))
	a.textOutput = a.stdout
	if a.isJSONOutput {
		a.textOutput = a.stderr
	}
}

var errNotConfirmed = errors.New("not confirmed, so nothing was signed")

// handleError returns the exit status for a command that failed with err. With --json, it also prints err as the
// command's JSON value.
func (a *app) handleError(err error, _ bool) int {
	status := cli.ExitUsage
	problem := &wire.Problem{Code: "error", Detail: err.Error()}
	failure, isFailure := errors.AsType[*audit.Failure](err)
	if diagnostic, ok := errors.AsType[*jsonvalue.Diagnostic](err); ok {
		status = cli.ExitRejected
		problem.Code = diagnostic.Code
		problem.Diagnostics = []jsonvalue.Diagnostic{*diagnostic}
	} else if isFailure {
		status = cli.ExitRejected
		problem.Code = "audit_failed"
	} else if rejection, ok := errors.AsType[*wire.Problem](err); ok {
		problem = rejection
		if problem.StatusCode < 500 {
			status = cli.ExitRejected
		}
	} else if errors.Is(err, errNotConfirmed) || errors.Is(err, client.ErrExpired) || errors.Is(err, approvals.ErrWrongPassphrase) {
		status = cli.ExitRejected
	} else if _, ok := errors.AsType[*client.UnreachableError](err); ok {
		a.stderr.Linef("Is parmanad serving at %s? Set --url or PARMANA_URL. The command is safe to retry.", a.config.URL)
	}
	if a.isJSONOutput {
		_ = terminal.PrintJSON(a.stdout, struct {
			Code        jsonvalue.Code         `json:"code"`
			Detail      string                 `json:"detail"`
			Diagnostics []jsonvalue.Diagnostic `json:"faults,omitempty"`
			Failure     *audit.Failure         `json:"failure,omitzero"`
		}{Code: problem.Code, Detail: problem.Detail, Diagnostics: problem.Diagnostics, Failure: failure})
	}
	return status
}

// printResult prints value as JSON if --json is set, and otherwise calls printText.
func printResult[T any](a *app, value T, printText func()) error {
	if a.isJSONOutput {
		return terminal.PrintJSON(a.stdout, value)
	}
	printText()
	return nil
}

func newGroupCommand(usage, shortDescription string, commands ...*cobra.Command) *cobra.Command {
	c := &cobra.Command{Use: usage, Short: shortDescription}
	c.AddCommand(commands...)
	return c
}

func registerCompletions(c *cobra.Command, flagName string, choices ...string) {
	cobra.CheckErr(c.RegisterFlagCompletionFunc(flagName, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
}
