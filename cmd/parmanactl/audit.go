package main

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/backup"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func (a *app) newAuditCommand() *cobra.Command {
	c := newGroupCommand("audit", "Export, verify and search the ledger",
		a.newExportCommand(), a.newVerifyCommand(), a.newCheckpointCommand(), a.newLogCommand(), a.newShowEntryCommand(), a.newEvidenceCommand(), a.newReportCommand())
	c.Example = `  parmanactl audit export ledger.jsonl
  parmanactl audit verify ledger.jsonl --deployment sha256:…
  parmanactl audit log --export ledger.jsonl --outcome approve --since 2030-04-01`
	return c
}

func (a *app) newExportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "export FILE",
		Short: "Export the ledger to a new file while the daemon is running",
		Args:  cli.RequireArgs(1, 1),
		RunE: a.newLoginHandler(func(ctx context.Context, caller *admin.Person, args []string) error {
			var entryCount int64
			err := files.Write(args[0], func(output io.Writer) (err error) {
				entryCount, err = caller.ExportLedger(ctx, output, terminal.NewProgressReporter("Exporting"))
				return err
			})
			if err != nil {
				return err
			}
			return printResult(a, map[string]int64{"entries": entryCount}, func() {
				a.textOutput.Linef("Wrote %s. Verify the export with:\n  parmanactl audit verify %s --deployment %s", terminal.FormatCount(int(entryCount), "entry", "entries"), terminal.QuoteIfNeeded(args[0]), caller.DeploymentID)
			})
		}),
	}
}

func (a *app) newCheckpointCommand() *cobra.Command {
	return a.setLedgerHandler(&cobra.Command{
		Use:     "checkpoint",
		Short:   "Print the latest checkpoint, against which later exports can be verified",
		Example: "  parmanactl audit checkpoint > march.checkpoint",
		Args:    cli.RequireArgs(0, 0),
	}, func(ctx context.Context, l *ledgerSource, _ []string) error {
		checkpoint, err := l.FetchCheckpoint(ctx)
		if err != nil {
			return err
		}
		return printResult(a, map[string]string{"checkpoint": checkpoint}, func() { a.textOutput.PrintLines("", checkpoint) })
	})
}

func (a *app) newVerifyCommand() *cobra.Command {
	var checkpointPaths []string
	c := &cobra.Command{
		Use:   "verify FILE|DIR --deployment ID",
		Short: "Verify an export, a backup directory or an evidence directory offline",
		Long: `Verify an export, a backup directory or an evidence directory offline.

Every signature is verified and every decision is replayed. A failure reports the
entry and the violated invariant, and exits with status 1. Obtain the deployment
ID from a founder, not from the person who supplied the file.`,
		Args: cli.RequireArgs(1, 1),
		RunE: func(c *cobra.Command, args []string) error {
			if !digestPattern.MatchString(a.deploymentID) {
				return errors.New("--deployment must be the deployment ID that you trust: sha256: and 64 hex digits, as printed by parmanad init")
			}
			if fileInfo, _ := os.Stat(args[0]); fileInfo == nil || !fileInfo.IsDir() || backup.ContainsBackup(args[0]) {
				return a.verifyExport(c.Context(), args[0], checkpointPaths)
			}
			if len(checkpointPaths) > 0 {
				return errors.New("--checkpoint is valid for an export or a backup directory, not for an evidence directory")
			}
			return a.verifyEvidence(c.Context(), args[0])
		},
	}
	c.Flags().StringArrayVar(&checkpointPaths, "checkpoint", nil, "a trusted checkpoint `file`; the flag can be repeated")
	return c
}

func (a *app) verifyExport(ctx context.Context, path string, checkpointPaths []string) error {
	options := audit.Options{Deployment: jsonvalue.Digest(a.deploymentID), ReportProgress: terminal.NewProgressReporter("Verifying")}
	for _, path := range checkpointPaths {
		text, err := files.ReadText(path)
		if err != nil {
			return err
		}
		var checkpointNote strings.Builder
		for line := range strings.Lines(strings.TrimSpace(text)) {
			checkpointNote.WriteString(strings.TrimSpace(line) + "\n")
		}
		options.TrustedCheckpoints = append(options.TrustedCheckpoints, checkpointNote.String())
	}
	export, err := audit.OpenExport(path)
	if err != nil {
		return err
	}
	defer export.Close()
	report, err := audit.VerifyLog(ctx, export, options)
	if err != nil {
		return err
	}
	return printResult(a, report, func() { a.showAuditReport(report) })
}

func (a *app) showFounders(deploymentID jsonvalue.Digest, founders []wire.Person) {
	a.textOutput.Linef("Founders")
	a.textOutput.PrintPeople(founders)
	a.textOutput.Linef("Deployment %s\n", deploymentID)
}

func (a *app) showAuditReport(r *audit.Report) {
	formatCount := func(n int64, singularNoun, pluralNoun string) string {
		return terminal.FormatCount(int(n), singularNoun, pluralNoun)
	}
	a.showFounders(r.Deployment, r.Founders)
	a.textOutput.Linef("Verified %s, from %s to %s.", formatCount(r.EntryCount, "entry", "entries"), terminal.FormatTime(r.StartTime), terminal.FormatTime(r.EndTime))
	a.textOutput.Linef("  %s, each by a maker and a different checker; %s", formatCount(r.ChangeCount, "change", "changes"), formatCount(r.FreezeCount, "freeze", "freezes"))
	a.textOutput.Linef("  %s, each on signatures that were authorized, unexpired and consumed once", formatCount(r.ApprovedCount, "permit", "permits"))
	if r.OpenParametersCount > 0 {
		a.textOutput.Linef("  %s of those on a signature that left parameters open, as a policy allowed", terminal.FormatInteger(int(r.OpenParametersCount)))
	}
	if r.AllowedCount > 0 {
		a.textOutput.Linef("  %s with no signature, each by an allow guard on a tool that has no policy", formatCount(r.AllowedCount, "further permit", "further permits"))
	}
	if r.VoidCount > 0 {
		a.textOutput.Linef("  %s, each by a maker and a different checker", formatCount(r.VoidCount, "void of a permit", "voids of permits"))
	}
	a.textOutput.Linef("  %s and %s, each reproduced by replay\n", formatCount(r.RejectedCount, "denial", "denials"), formatCount(r.PendingCount, "pending response", "pending responses"))
	if r.Witness != "" {
		a.textOutput.Linef("Proven complete up to entry %s, which %s witnessed when signing entry %s.", r.WitnessedSize-1, r.Witness, r.WitnessEntryIndex)
	} else {
		a.textOutput.Linef("Proven complete up to entry %s, by the deployment ID and any --checkpoint.", r.WitnessedSize-1)
	}
	if r.WitnessedSize < r.EntryCount {
		a.textOutput.Linef("The completeness of the %s after that entry depends on trusting the operator.", formatCount(r.EntryCount-r.WitnessedSize, "entry", "entries"))
	}
	a.textOutput.Linef("Only a newer checkpoint can show whether the log has entries after the end of this export.")
	if len(r.ForkIndexes) > 0 {
		a.textOutput.Linef("FORK? Entries %s contain approvals whose signers witnessed a checkpoint of a different log. Confirm them with the signers.", r.ForkIndexes)
	}
	if len(r.ZoneMismatchIndexes) > 0 {
		a.textOutput.Linef("ZONE? Entries %s used a UTC offset that differs from this machine's time zone database. One of the two databases is outdated.", r.ZoneMismatchIndexes)
	}
	for _, entry := range r.DoneAfterVoidIndexes {
		a.textOutput.Linef("DONE AFTER VOID: entry %s reports that a voided permit was executed. Check whether its resource was paid twice.", entry)
	}
	for _, entry := range r.UpgradeIndexes {
		a.textOutput.Linef("Entry %s upgraded the ledger's version. Each decision was replayed under the version that was active at its entry.", entry)
	}
	for _, rotation := range r.Rotations {
		if rotation.IsReplacement() {
			a.textOutput.Linef("Entry %s replaced a lost log key, on the signatures of a maker and a different checker, with %s", rotation.EntryIndex, rotation.LogKey)
			a.textOutput.Linef("  Any two formerly valid keys could sign such an entry on a fork. Confirm the entry with its signers, or pass a later trusted --checkpoint.")
		} else {
			a.textOutput.Linef("Entry %s rotated the log key to %s", rotation.EntryIndex, rotation.LogKey)
		}
	}
	for _, entry := range r.ClockResetIndexes {
		a.textOutput.Linef("CLOCK: at entry %s the operator set the ledger's time back. Earlier entries with a later time are misdated.", entry)
	}
	for _, entry := range r.RestoreIndexes {
		a.textOutput.Linef("BREAK: entry %s is a restore from a backup. Events between the backup and the restore are missing from this log.", entry)
	}
}
