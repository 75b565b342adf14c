// Package cli contains the command-line code that parmanad and parmanactl share: signal handling, argument validation,
// common flags, error reporting and exit statuses.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/internal/render/terminal"
)

// Exit statuses.
const (
	ExitOK       = 0
	ExitRejected = 1 // A denial, a rejection or invalid input.
	ExitUsage    = 2 // A usage or connection error.
	ExitPending  = 3
)

// Exit is an error that sets the exit status of a command that has already printed its result. Run prints no message
// for it.
type Exit int

func (e Exit) Error() string { return fmt.Sprint("exit status ", int(e)) }

// heapBallast is never read or written, so it uses address space but no resident memory.
var heapBallast []byte //nolint:unused // The allocation only has to remain reachable.

// RaiseGCThreshold allocates a heap ballast for workloads with a high allocation rate and a live heap of a few
// megabytes, which would otherwise trigger about a hundred collections per second. It does nothing if GOGC or
// GOMEMLIMIT is set.
func RaiseGCThreshold() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		heapBallast = make([]byte, 48<<20)
	}
}

// Run executes root until it returns or is interrupted, and returns the exit status. It prints any error other than
// Exit, and calls classifyError for its status. hasRun is false if the error occurred before the command's handler
// started.
func Run(root *cobra.Command, classifyError func(err error, hasRun bool) int) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second interrupt then terminates the process.

	root.SilenceErrors = true
	root.SilenceUsage = true
	if buildInfo, ok := debug.ReadBuildInfo(); ok {
		root.Version = buildInfo.Main.Version
	}
	hasRun := false
	wrapHandlers(root, &hasRun)
	executedCommand, err := root.ExecuteContextC(ctx)
	if exit, isExit := errors.AsType[Exit](err); isExit || err == nil {
		return int(exit)
	}
	stderr := terminal.Printer{Writer: os.Stderr}
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	if hasRun {
		stderr.Linef("%s: %s", root.Name(), err)
	} else {
		stderr.PrintLines("", root.Name()+": "+strings.ReplaceAll(err.Error(), "\t", "  "))
		stderr.Linef("See %s --help.", executedCommand.CommandPath())
	}
	return classifyError(err, hasRun)
}

// wrapHandlers wraps the handlers of c and its descendants to set *hasRun, which distinguishes usage errors from handler
// errors. It also makes an unknown subcommand an error, for which cobra would print help and exit with status 0.
func wrapHandlers(c *cobra.Command, hasRun *bool) {
	for _, child := range c.Commands() {
		wrapHandlers(child, hasRun)
	}
	if runCommand := c.RunE; runCommand != nil {
		c.RunE = func(c *cobra.Command, args []string) error {
			*hasRun = true
			return runCommand(c, args)
		}
	} else if c.HasParent() {
		c.SuggestionsMinimumDistance = 2
		c.RunE = func(c *cobra.Command, args []string) error {
			if len(args) == 0 {
				return c.Help()
			}
			if suggestions := c.SuggestionsFor(args[0]); len(suggestions) > 0 {
				return fmt.Errorf("unknown command %q; did you mean %s?", args[0], suggestions[0])
			}
			return fmt.Errorf("unknown command %q", args[0])
		}
	}
}

// RequireArgs returns a validator that requires between minCount and maxCount arguments, and otherwise returns the
// usage line as an error. A negative maxCount means no maximum.
func RequireArgs(minCount, maxCount int) cobra.PositionalArgs {
	return func(c *cobra.Command, args []string) error {
		if len(args) < minCount || maxCount >= 0 && len(args) > maxCount {
			return fmt.Errorf("usage: %s", c.UseLine())
		}
		return nil
	}
}

// RequireFlags marks flags as required.
func RequireFlags(c *cobra.Command, flags ...string) {
	for _, flag := range flags {
		cobra.CheckErr(c.MarkFlagRequired(flag))
	}
}
