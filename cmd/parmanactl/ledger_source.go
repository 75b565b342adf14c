package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/search"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

var digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// ledgerReader is the read interface that a daemon client and an export file both implement.
type ledgerReader interface {
	FetchCheckpoint(context.Context) (string, error)
	ListEvents(ctx context.Context, filter wire.EventFilter, startIndex int64) (*wire.Page[wire.Event], error)
	GetEvidence(ctx context.Context, sampleIndexes []int64) (*wire.Evidence, error)
}

type ledgerSource struct {
	ledgerReader
	deploymentID jsonvalue.Digest
	founders     []wire.Person
	description  string
}

type exportReader struct{ log audit.Log }

func (e exportReader) FetchCheckpoint(context.Context) (string, error) {
	return e.log.Checkpoint(), nil
}

func (e exportReader) ListEvents(ctx context.Context, filter wire.EventFilter, startIndex int64) (*wire.Page[wire.Event], error) {
	page, err := search.FindEvents(e.log, filter, startIndex)
	return page, errors.Join(err, ctx.Err())
}

func (e exportReader) GetEvidence(_ context.Context, sampleIndexes []int64) (*wire.Evidence, error) {
	return audit.GatherEvidence(e.log, sampleIndexes)
}

func addExportFlag(c *cobra.Command, path *string) {
	c.Flags().StringVar(path, "export", "", "read the export file or backup directory at this `path`, instead of the daemon")
}

// setLedgerHandler sets the handler of c to call runCommand with the daemon's ledger or, with --export, with an export
// file or a backup directory.
func (a *app) setLedgerHandler(c *cobra.Command, runCommand func(context.Context, *ledgerSource, []string) error) *cobra.Command {
	var path string
	addExportFlag(c, &path)
	c.RunE = func(c *cobra.Command, args []string) error {
		if !c.Flags().Changed("export") {
			caller, err := a.login(c.Context())
			if err != nil {
				return err
			}
			description := "From the daemon at " + a.config.URL + ", without independent verification."
			return runCommand(c.Context(), &ledgerSource{ledgerReader: caller, deploymentID: caller.DeploymentID, founders: caller.Founders, description: description}, args)
		}
		export, err := audit.OpenExport(path)
		if err != nil {
			return err
		}
		defer export.Close()
		if err := audit.CheckCheckpoint(c.Context(), export, jsonvalue.Digest(a.deploymentID)); err != nil {
			return err
		}
		genesisText, err := export.ReadEntry(0)
		if err != nil {
			return err
		}
		genesis, err := ledger.DecodeSummary(genesisText)
		if err != nil {
			return err
		}
		if genesis.Genesis == nil {
			return fmt.Errorf("entry 0 of the export %s is not a genesis entry", path)
		}
		description := fmt.Sprintf("From the export %s, whose %d entries match its checkpoint. parmanactl audit verify verifies the entries.", path, export.Size())
		return runCommand(c.Context(), &ledgerSource{
			ledgerReader: exportReader{log: export},
			deploymentID: jsonvalue.ComputeDigest(genesisText),
			founders:     genesis.Genesis.Founders,
			description:  description,
		}, args)
	}
	return c
}

// searchEvents yields every event that matches filter, starting at the entry startIndex. An error ends the sequence.
func (l *ledgerSource) searchEvents(ctx context.Context, filter wire.EventFilter, startIndex int64) iter.Seq2[*wire.Event, error] {
	return func(yield func(*wire.Event, error) bool) {
		for {
			page, err := l.ListEvents(ctx, filter, startIndex)
			if err != nil {
				yield(nil, err)
				return
			}
			for i := range page.Items {
				if !yield(&page.Items[i], nil) {
					return
				}
			}
			if page.NextCursor == "" {
				return
			}
			lastEntryIndex, err := strconv.ParseInt(page.NextCursor, 10, 64)
			if err != nil || lastEntryIndex < startIndex {
				yield(nil, fmt.Errorf("the daemon returned the page cursor %s, which does not advance past entry %d", hint.QuoteText(page.NextCursor), startIndex))
				return
			}
			startIndex = lastEntryIndex + 1
		}
	}
}

// fetchVerifiedEvidence fetches and verifies the evidence for the entry indexes in args.
func (l *ledgerSource) fetchVerifiedEvidence(ctx context.Context, args []string) (*wire.Evidence, *audit.VerifiedEvidence, error) {
	sampleIndexes := make([]int64, len(args))
	for i, arg := range args {
		var err error
		if sampleIndexes[i], err = strconv.ParseInt(arg, 10, 64); err != nil {
			return nil, nil, fmt.Errorf("%s is not an entry number; parmanactl audit log lists them", hint.QuoteText(arg))
		}
	}
	evidence, err := l.GetEvidence(ctx, sampleIndexes)
	if err != nil {
		return nil, nil, err
	}
	evidence.SampleIndexes = sampleIndexes // VerifyEvidence then requires every requested entry to be present.
	verified, err := audit.VerifyEvidence(ctx, evidence, l.deploymentID)
	return evidence, verified, err
}
