package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render/terminal"
)

func newMigrateCommand() *cobra.Command {
	var storage admin.StorageConfig
	c := &cobra.Command{
		Use:   "migrate --data DIR --postgres DSN",
		Short: "Move a stopped deployment's ledger to PostgreSQL",
		Long: `Move a stopped deployment's ledger to PostgreSQL.

The log is verified during the migration. The deployment ID, entries, signatures
and pending requests are unchanged. The source is renamed, and cannot be
served again.`,
		Args: cli.RequireArgs(0, 0),
		RunE: func(c *cobra.Command, _ []string) error {
			if err := admin.MigrateLedger(c.Context(), storage, audit.Options{ReportProgress: terminal.NewProgressReporter("Verifying")}); err != nil {
				return err
			}
			stdout.Linef("The ledger is migrated. The name of its old copy in the data directory now ends in %s, and you may delete that copy; retain %s.", admin.MigratedSuffix, admin.LogKeyFile)
			stdout.Linef("Next: %s", formatServeCommand(storage))
			return nil
		},
	}
	addStorageFlags(c, &storage, "the data `directory`")
	cli.RequireFlags(c, "postgres")
	return c
}

func newRepairCommand() *cobra.Command {
	var storage admin.StorageConfig
	c := &cobra.Command{
		Use:   "repair --data DIR",
		Short: "Rebuild a stopped deployment's index from its log",
		Long: `Rebuild a stopped deployment's index from its log.

Run it when the daemon reports that index.db or the manifest is corrupt. It is not a
restore: it appends no entry, and every approval, pending request and login is
unchanged. It fails if the log itself is corrupt.

The command does not apply to a ledger in PostgreSQL: run parmanad check, and if
the check fails, restore from an export.`,
		Args: cli.RequireArgs(0, 0),
		RunE: func(c *cobra.Command, _ []string) error {
			entryCount, err := admin.RepairIndex(c.Context(), storage)
			if err != nil {
				return err
			}
			stdout.Linef("The index is rebuilt from the log's %s.", terminal.FormatCount(int(entryCount), "entry", "entries"))
			stdout.Linef("Next: %s", formatServeCommand(storage))
			return nil
		},
	}
	addStorageFlags(c, &storage, "the data `directory`")
	return c
}

func newRotateKeyCommand() *cobra.Command {
	var storage admin.StorageConfig
	var shouldPrepare, isLost bool
	var signedPath, exportPath string
	c := &cobra.Command{
		Use:   "rotate-key --data DIR",
		Short: "Replace the keys that sign checkpoints and tokens",
		Long: `Replace the keys that sign checkpoints and tokens, and record the rotation in the ledger.

On PostgreSQL the daemons can continue serving: run the command with --prepare,
copy log.key to each daemon, and run it again without --prepare. With the file
store, stop the daemon first.

If log.key is lost, --lost generates a new key and prints a request for a maker and a
different checker to sign. To finish, run the command again with --signed FILE.`,
		Args: cli.RequireArgs(0, 0),
		RunE: func(c *cobra.Command, _ []string) error {
			switch {
			case !isLost && (signedPath != "" || exportPath != ""):
				return errors.New("--signed and --export require --lost")
			case signedPath != "":
				return replaceKey(c.Context(), storage, signedPath)
			case isLost:
				return requestKeyReplacement(c.Context(), storage, exportPath)
			case shouldPrepare:
				nextKey, err := admin.PrepareKey(c.Context(), storage)
				if err == nil {
					stdout.Linef("The next key is %s", nextKey.VerifierKey)
					stdout.Linef("Copy %s to every daemon, and then run rotate-key again without --prepare.", admin.LogKeyFile)
				}
				return err
			}
			rotation, err := admin.RotateKey(c.Context(), storage)
			if err == nil {
				stdout.Linef("From entry %s the log key is %s", rotation.EntryIndex, rotation.LogKey)
				stdout.Linef("Back up %s now: earlier copies cannot restore later exports.", admin.LogKeyFile)
			}
			return err
		},
	}
	addStorageFlags(c, &storage, "the data `directory`")
	c.Flags().BoolVar(&shouldPrepare, "prepare", false, "only add the next key to log.key")
	c.Flags().BoolVar(&isLost, "lost", false, "replace a lost key, on the signatures of a maker and a checker")
	c.Flags().StringVar(&signedPath, "signed", "", "with --lost, the request `file` that the maker and the checker signed")
	c.Flags().StringVar(&exportPath, "export", "", "with --lost, the `path` of the export file or backup directory to restore, if the ledger is lost too")
	c.MarkFlagsMutuallyExclusive("prepare", "lost")
	c.MarkFlagsMutuallyExclusive("signed", "export")
	return c
}
