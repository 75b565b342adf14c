package main

import (
	"context"
	"errors"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/parmana/parmana/internal/files"
)

// requireConfirmation prints a prompt, and returns an error unless the user confirms it or --yes is set.
func (a *app) requireConfirmation(ctx context.Context, format string, args ...any) error {
	if a.skipConfirmation {
		return nil
	}
	a.stderr.Promptf("\n"+format+" [y/N] ", args...)
	line, err := readWithContext(ctx, func() (string, error) { return a.stdin.ReadString('\n') })
	response := strings.ToLower(strings.TrimSpace(line))
	switch {
	case response == "y" || response == "yes":
		return nil
	case err != nil && ctx.Err() == nil && response == "":
		a.stderr.Linef("")
		return errors.New("nothing was signed, because standard input ended before confirmation; run the command in a terminal, or pass --yes")
	}
	return errNotConfirmed
}

// readPassphrase reads a passphrase from --passphrase-file, or from the terminal with echo disabled.
func (a *app) readPassphrase(ctx context.Context, prompt string) ([]byte, error) {
	if a.passphrasePath != "" {
		text, err := files.ReadText(a.passphrasePath)
		line, _, _ := strings.Cut(text, "\n")
		return []byte(strings.TrimSuffix(line, "\r")), err
	}
	input := os.Stdin
	if tty, err := os.Open("/dev/tty"); err == nil {
		defer tty.Close()
		input = tty
	}
	fileDescriptor := int(input.Fd())
	terminalState, err := term.GetState(fileDescriptor)
	if err != nil {
		return nil, errors.New("a passphrase is required, but no terminal is available; use --passphrase-file")
	}
	defer term.Restore(fileDescriptor, terminalState) // An interrupt would otherwise leave echo disabled.
	a.stderr.Promptf("%s: ", prompt)
	defer a.stderr.Linef("")
	return readWithContext(ctx, func() ([]byte, error) { return term.ReadPassword(fileDescriptor) })
}

// readWithContext returns the result of readValue, or returns early when ctx is canceled. The blocked goroutine then
// leaks until the process exits.
func readWithContext[T any](ctx context.Context, readValue func() (T, error)) (T, error) {
	type readResult struct {
		value T
		err   error
	}
	resultChannel := make(chan readResult, 1)
	go func() {
		value, err := readValue()
		resultChannel <- readResult{value: value, err: err}
	}()
	select {
	case receivedResult := <-resultChannel:
		return receivedResult.value, receivedResult.err
	case <-ctx.Done():
		var zeroValue T
		return zeroValue, context.Cause(ctx)
	}
}
