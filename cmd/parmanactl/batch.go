package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// parseIDs parses args as IDs and removes duplicates.
func parseIDs(args []string) ([]wire.ID, error) {
	var ids []wire.ID
	for _, arg := range args {
		id, err := wire.ParseID(strings.TrimSpace(arg))
		if err != nil {
			return nil, fmt.Errorf("%s is not a valid ID; copy the complete ID from a list command: %w", hint.QuoteText(arg), err)
		}
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// batch collects the per-item results of a command that accepts several IDs. The rejection of one item does not abort
// the others.
type batch struct {
	*app
	items      []batchItem
	exitStatus int
}

type batchItem struct {
	ID wire.ID `json:"id"`
	*wire.Receipt
	Code   jsonvalue.Code `json:"code,omitzero"`
	Detail string         `json:"detail,omitzero"`
}

// recordError records and prints err for the item id, and reports whether err is non-nil.
func (b *batch) recordError(id wire.ID, err error) bool {
	if err == nil {
		return false
	}
	item := batchItem{ID: id, Code: "error", Detail: err.Error()}
	status := cli.ExitUsage
	if problem, ok := errors.AsType[*wire.Problem](err); ok {
		item.Code = problem.Code
		if problem.StatusCode < 500 {
			status = cli.ExitRejected
		}
	}
	b.items = append(b.items, item)
	b.exitStatus = max(b.exitStatus, status)
	b.stderr.Linef("parmanactl: %s: %s", id, err)
	return true
}

// isAborted reports whether an item failed with a connection, server or usage error, which aborts the batch.
func (b *batch) isAborted() bool { return b.exitStatus == cli.ExitUsage }

// recordResult stores the result of signing the item id, and reports whether err is nil.
func (b *batch) recordResult(id wire.ID, receipt *wire.Receipt, err error) bool {
	if b.recordError(id, err) {
		return false
	}
	b.items = append(b.items, batchItem{ID: id, Receipt: receipt})
	return true
}

func (b *batch) reportResults() error {
	if b.isJSONOutput {
		if err := terminal.PrintJSON(b.stdout, b.items); err != nil {
			return err
		}
	}
	return cli.Exit(b.exitStatus)
}
