package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

const evidenceFileName = "evidence.json"

func (a *app) newEvidenceCommand() *cobra.Command {
	return a.setLedgerHandler(&cobra.Command{
		Use:   "evidence DIR ENTRY...",
		Short: "Write the evidence for a sample of entries, excluding all other requests",
		Args:  cli.RequireArgs(2, -1),
	}, func(ctx context.Context, l *ledgerSource, args []string) error {
		if strings.Trim(args[0], "0123456789, ") == "" {
			return fmt.Errorf("%s is numeric, like an entry number; pass the output directory first, or write it as ./%[1]s", args[0])
		}
		evidence, verifiedEvidence, err := l.fetchVerifiedEvidence(ctx, args[1:])
		if err != nil {
			return err
		}
		directory := args[0]
		contentsByFileName := verifiedEvidence.BuildFiles()
		if contentsByFileName[evidenceFileName], err = terminal.IndentJSON(evidence); err != nil {
			return err
		}
		if directoryEntries, _ := os.ReadDir(directory); len(directoryEntries) > 0 {
			return fmt.Errorf("the output directory %s is not empty; pass a new directory", directory)
		}
		err = os.MkdirAll(directory, 0o700)
		for name, content := range contentsByFileName {
			err = errors.Join(err, os.WriteFile(filepath.Join(directory, name), []byte(content), 0o600))
		}
		if err != nil {
			return err
		}
		return printResult(a, verifiedEvidence, func() {
			a.textOutput.Linef("Wrote %s. Verify them with:\n  parmanactl audit verify %s --deployment %s", terminal.FormatCount(len(contentsByFileName), "file", "files"), terminal.QuoteIfNeeded(directory), l.deploymentID)
			a.textOutput.Linef("or verify a single statement with OpenSSH:\n  ssh-keygen -Y verify -f allowed_signers -n parmana -I SIGNER -s NAME.json.sig < NAME.json")
		})
	})
}

func (a *app) verifyEvidence(ctx context.Context, directory string) error {
	data, err := files.Read(filepath.Join(directory, evidenceFileName), 128<<20)
	if err != nil {
		return err
	}
	var evidence wire.Evidence
	if data, err = jsonvalue.DecodeBOM(data); err == nil {
		err = jsonvalue.Decode(data, &evidence)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", evidenceFileName, err)
	}
	verifiedEvidence, err := audit.VerifyEvidence(ctx, &evidence, jsonvalue.Digest(a.deploymentID))
	if err != nil {
		return err
	}
	contentsByFileName := verifiedEvidence.BuildFiles()
	directoryEntries, err := os.ReadDir(directory)
	if err != nil {
		return err
	}
	for _, file := range directoryEntries {
		if name := file.Name(); contentsByFileName[name] == "" && name != evidenceFileName && !strings.HasPrefix(name, ".") {
			return &jsonvalue.Diagnostic{File: filepath.Join(directory, name), Code: jsonvalue.CodeInvalidField, Message: "the file is not part of this evidence; remove it from the directory"}
		}
	}
	for name, expected := range contentsByFileName {
		if actual, err := files.Read(filepath.Join(directory, name), int64(len(expected))); err != nil || string(actual) != expected {
			return &jsonvalue.Diagnostic{File: filepath.Join(directory, name), Code: jsonvalue.CodeInvalidField, Message: "the file is missing, or its content differs from the ledger"}
		}
	}
	return printResult(a, verifiedEvidence, func() {
		a.showFounders(verifiedEvidence.Deployment, verifiedEvidence.Founders)
		var rows [][]string
		for _, index := range verifiedEvidence.SampleIndexes {
			rows = append(rows, formatEventRow(new(events.DescribeEntry(verifiedEvidence.Entries[index]))))
			detail := verifiedEvidence.DescribeEntry(index)
			for _, laterEvent := range []*wire.Event{detail.LatestVoid, detail.LatestResult} {
				if laterEvent != nil && detail.LatestVoid != nil {
					rows = append(rows, formatEventRow(laterEvent))
				}
			}
		}
		a.showEventRows(rows)
		a.textOutput.Linef("\nVerified: these entries are included in the deployment's log of %s, and each permit follows from its signatures and policy.", terminal.FormatCount(int(verifiedEvidence.LogSize), "entry", "entries"))
		a.textOutput.Linef("Evidence does not cover omitted entries, such as a reuse of an approval or a revocation. Verify an export to check those.")
	})
}

func (a *app) newShowEntryCommand() *cobra.Command {
	return a.setLedgerHandler(&cobra.Command{
		Use:   "show ENTRY",
		Short: "Show the details of one entry",
		Args:  cli.RequireArgs(1, 1),
	}, func(ctx context.Context, l *ledgerSource, args []string) error {
		_, verifiedEvidence, err := l.fetchVerifiedEvidence(ctx, args)
		if err != nil {
			return err
		}
		detail := verifiedEvidence.DescribeEntry(verifiedEvidence.SampleIndexes[0])
		return printResult(a, detail, func() { a.showEntryDetail(detail) })
	})
}

func (a *app) showEntryDetail(s *audit.EntryDetail) {
	rows := [][]string{{"Entry", fmt.Sprintf("%d, %s, on %s", s.Entry, s.Type, terminal.FormatTime(s.Time))}}
	addRow := func(label string, parts ...string) {
		if text := strings.TrimSpace(strings.Join(parts, " ")); text != "" {
			rows = append(rows, []string{label, text})
		}
	}
	if s.Outcome != "" {
		addRow("Outcome", fmt.Sprintf("%s (%s)", s.Outcome, s.Code))
	}
	addRow("Decision ID", s.DecisionID)
	addRow("Detail", s.Detail)
	if s.IsReasonVerified {
		addRow("Reason", s.Reason)
	} else {
		addRow("Unverified reason", s.Reason)
	}
	addRow("Agent", s.Agent)
	addRow("Action", s.Action)
	for _, subject := range s.Subjects {
		addRow("Resource", terminal.QuoteIfNeeded(subject.ResourceID), render.FormatResourceAmount(subject))
	}
	if r := s.Request; r != nil {
		addRow("Target", r.Target)
		addRow("Request ID", r.RequestID)
		addRow("Audience", r.Audience)
		addRow("Parameters", formatMembers(r.Parameters)...)
		addRow("Agent's signals", formatMembers(r.Signals)...)
	}
	if p := s.PolicyApproval; p != nil {
		addRow("Policy", fmt.Sprintf("%s %s: proposed by %s in entry %d, approved by %s in entry %d on %s", s.Policy.ID, s.Policy.Version, p.Maker, p.ProposedAtIndex, p.Checker, p.ApprovedAtIndex, terminal.FormatTime(p.Since)))
	}
	addRow("Session", render.FormatSession(s.Session))
	for _, guard := range s.Guards {
		addRow("Guard", guard.Code, "("+string(guard.Effect)+"):", guard.Reason)
	}
	if s.Condition.IsPresent() {
		addRow("Rule", s.Rule+":", s.Condition.String())
	}
	if s.OpenedAtIndex > 0 {
		addRow("First requested", fmt.Sprint("in entry ", s.OpenedAtIndex))
	}
	for _, response := range s.Sources {
		addRow("Source", fmt.Sprintf("%s, fetched from %s on %s: %s", response.Source, response.URL, terminal.FormatTime(response.RequestedAt), cmp.Or(response.Failure, response.Claims.String())))
	}
	for _, signature := range s.Signatures {
		label := render.FormatSignal(signature.Signal)
		if signature.RequestDigest == "" {
			label += ", other parameters left open"
		}
		if signature.Type != approvals.TypeApproval {
			label = string(signature.Type)
		}
		addRow("Signed", fmt.Sprintf("by %s (%s) on %s, in entry %d, with %s", signature.Signer, label, terminal.FormatTime(signature.IssuedAt), signature.EntryIndex, signature.KeyFingerprint))
	}
	if r := s.LatestResult; r != nil {
		addRow("Result", fmt.Sprintf("in entry %d on %s, of %s.", r.Entry, terminal.FormatTime(r.Time), r.Detail), r.Reason)
	}
	if v := s.LatestVoid; v != nil {
		addRow("Voided", fmt.Sprintf("in entry %d on %s, checked by %s", v.Entry, terminal.FormatTime(v.Time), v.Signers[0]))
	}
	a.textOutput.PrintTable("", rows)
}
