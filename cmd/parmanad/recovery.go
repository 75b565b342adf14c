package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render/terminal"
)

func newBackupCommand() *cobra.Command {
	var storage admin.StorageConfig
	c := &cobra.Command{
		Use:   "backup BACKUP --data DIR",
		Short: "Add the ledger's new entries to a backup directory",
		Long: `Add the ledger's new entries to a backup directory.

The daemon can continue serving, and no key is needed. Each run adds files with the
new entries and their checkpoint, and changes no earlier file. restore and
parmanactl audit verify accept the directory in place of an export. The backup does
not contain log.key, which a restore needs.`,
		Example: "  parmanad backup /backup/parmana --data ./data",
		Args:    cli.RequireArgs(1, 1),
		RunE: func(c *cobra.Command, args []string) error {
			result, err := admin.ExtendBackup(c.Context(), storage, args[0])
			if addedCount := result.EntryCount - result.PreviousCount; err == nil || addedCount > 0 {
				stdout.Linef("Added %s. The backup in %s has %s.", terminal.FormatCount(int(addedCount), "entry", "entries"), args[0], terminal.FormatCount(int(result.EntryCount), "entry", "entries"))
			}
			return err
		},
	}
	addStorageFlags(c, &storage, "the data `directory`")
	return c
}

func newRestoreCommand() *cobra.Command {
	var storage admin.StorageConfig
	var keyPath, signedPath string
	options := audit.Options{ReportProgress: terminal.NewProgressReporter("Restoring")}
	c := &cobra.Command{
		Use:   "restore EXPORT --data DIR --log-key FILE",
		Short: "Verify an export or a backup, and build a new data directory from it",
		Long: `Verify an export or a backup, and build a new data directory from it.

Approvals consumed and keys revoked after the export are unknown. A restore is
therefore recorded in the ledger, invalidates every earlier signature, closes
pending requests and proposals, and freezes all requests until two people lift
the freeze.`,
		Example: "  parmanad restore ledger.jsonl --data ./restored --log-key /safe/log.key",
		Args:    cli.RequireArgs(1, 1),
		RunE: func(c *cobra.Command, args []string) (err error) {
			var replacement *approvals.ReplacementRequest
			if signedPath != "" {
				if replacement, err = cli.ReadReplacementRequest(signedPath); err != nil {
					return err
				}
			}
			report, err := admin.RestoreWithReplacement(c.Context(), storage, args[0], keyPath, replacement, options)
			if err != nil {
				return err
			}
			restoreIndex := report.RestoreIndexes[len(report.RestoreIndexes)-1]
			stdout.Linef("Restored the deployment %s as it was on %s.", report.Deployment, terminal.FormatTime(report.EndTime))
			stdout.Linef("Entry %s records the restore, and all requests are frozen. Next:", restoreIndex)
			stdout.Linef("  1. Stop the old daemon permanently, and then run: %s", formatServeCommand(storage))
			stdout.Linef("  2. Repeat every revocation, change and freeze made after the export.")
			stdout.Linef("  3. Reconcile with the executors the actions executed after the export. Entry numbers from %s will be reused.", report.EntryCount)
			stdout.Linef("  4. parmanactl freeze lift %s", restoreIndex)
			return nil
		},
	}
	addStorageFlags(c, &storage, "a new `directory` in which to store the log key and the ledger")
	c.Flags().StringVar(&keyPath, "log-key", "", "the log.key `file` of the deployment")
	c.Flags().StringVar((*string)(&options.Deployment), "deployment", "", "the deployment `id` that the export must have")
	c.Flags().StringVar(&signedPath, "signed", "", "if the key is lost, the signed request `file` from rotate-key --lost --export")
	cli.RequireFlags(c, "log-key")
	return c
}

func newResetClockCommand() *cobra.Command {
	var storage admin.StorageConfig
	c := &cobra.Command{
		Use:   "reset-clock --data DIR",
		Short: "Set the ledger's time back to this machine's clock",
		Long: `Set the ledger's time back to this machine's clock, after an incorrect clock dated entries in the future.

Check this machine's clock first. Stop the daemon, unless the ledger is in PostgreSQL.
The reset is recorded in the ledger. Like a restore, it invalidates earlier signatures,
closes pending requests and proposals, and freezes all requests until two people lift the freeze.`,
		Args: cli.RequireArgs(0, 0),
		RunE: func(c *cobra.Command, _ []string) error {
			entry, err := admin.ResetClock(c.Context(), storage, time.Now())
			if err != nil {
				return err
			}
			stdout.Linef("Entry %s sets the ledger's time back from %s to %s, and all requests are frozen. Next:", entry.Index, terminal.FormatTime(entry.ClockReset.FromTime), terminal.FormatTime(entry.Time))
			stdout.Linef("  1. If the daemon is stopped: %s", formatServeCommand(storage))
			stdout.Linef("  2. parmanactl freeze lift %s", entry.Index)
			return nil
		},
	}
	addStorageFlags(c, &storage, "the data `directory`")
	return c
}

func newCheckCommand() *cobra.Command {
	var storage admin.StorageConfig
	c := &cobra.Command{
		Use:   "check --data DIR",
		Short: "Verify the log, and check every table against it",
		Args:  cli.RequireArgs(0, 0),
		RunE: func(c *cobra.Command, _ []string) error {
			report, err := admin.CheckConsistency(c.Context(), storage, audit.Options{ReportProgress: terminal.NewProgressReporter("Checking")})
			if err == nil {
				stdout.Linef("The store is valid: its log of %s passes verification, and every table matches the log.", terminal.FormatCount(int(report.EntryCount), "entry", "entries"))
			}
			return err
		},
	}
	addStorageFlags(c, &storage, "the data `directory`")
	return c
}
