package main

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/mod/semver"

	"github.com/parmana/parmana/cmd/parmanactl/internal/scaffold"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func (a *app) newInitCommand() *cobra.Command {
	var version, action, limit, currency string
	c := &cobra.Command{
		Use:   "init NAME",
		Short: "Create a policy and its tests, or the next version of a policy",
		Long: `Create a policy and its tests in policies/NAME/1.0.0. If the policy exists, copy
its latest version to the next version. NAME may also be the path of a policy
directory, of the version to copy, or of the version to create. Existing files
are never overwritten.`,
		Example: "  parmanactl policy init travel-claims --action travel:claim --limit 2500\n  parmanactl policy init travel-claims",
		Args:    cli.RequireArgs(1, 1),
		RunE: func(c *cobra.Command, args []string) error {
			directory := args[0]
			if filepath.Base(directory) == directory && scaffold.FindLatestVersion(directory) == "" {
				directory = filepath.Join("policies", directory)
			}
			if semver.IsValid("v"+filepath.Base(directory)) && strings.Count(filepath.Base(directory), ".") >= 2 && scaffold.FindLatestVersion(directory) == "" {
				version = cmp.Or(version, filepath.Base(directory))
				directory = filepath.Dir(directory)
			}
			var draft *scaffold.Draft
			var err error
			if sourceDirectory := scaffold.FindLatestVersion(directory); sourceDirectory == "" {
				draft, err = draftFirstVersion(directory, cmp.Or(version, "1.0.0"), action, limit, currency)
			} else if c.Flags().Changed("action") || c.Flags().Changed("limit") || c.Flags().Changed("currency") {
				err = errors.New(sourceDirectory + " exists, and --action, --limit and --currency apply only to a new policy; omit them, and edit the copy")
			} else {
				draft, err = scaffold.CopyVersion(sourceDirectory, version)
			}
			if err != nil {
				return err
			}
			if err := a.requireValid(wire.KindPolicy, draft.ValidateFiles()); err != nil {
				return err
			}
			if err := draft.WriteFiles(); errors.Is(err, os.ErrExist) {
				return errors.New(draft.Directory + " already exists and is never overwritten; pass a different --version")
			} else if err != nil {
				return err
			}
			return printResult(a, draft, func() { a.showDraft(draft) })
		},
	}
	flags := c.Flags()
	flags.StringVar(&version, "version", "", "the `version` to create (default: 1.0.0, or the next minor version)")
	flags.StringVar(&action, "action", "", "the `action` that the policy governs (default: NAME)")
	flags.StringVar(&limit, "limit", "1000", "the maximum `amount` that can be approved")
	flags.StringVar(&currency, "currency", "INR", "the `currency` that the policy accepts")
	return c
}

func draftFirstVersion(directory, version, action, limit, currency string) (*scaffold.Draft, error) {
	amount, err := jsonvalue.ParseNumber(limit)
	if err != nil || amount.Compare(jsonvalue.Number{}) <= 0 {
		return nil, errors.New("--limit must be a positive number, with no separators or currency sign, such as 2500")
	}
	return scaffold.NewDraft(directory, scaffold.Parameters{Version: version, Action: action, Limit: amount, Currency: strings.TrimSpace(currency)})
}

func (a *app) showDraft(draft *scaffold.Draft) {
	if draft.SourceDirectory == "" {
		a.textOutput.Linef("Wrote a policy and its tests in %s. Edit them, then:", draft.Directory)
		a.textOutput.Linef("  parmanactl policy explain %s", draft.Directory)
	} else {
		a.textOutput.Linef("Copied %s to %s. Edit the copy, then:", draft.SourceDirectory, draft.Directory)
		a.textOutput.Linef("  parmanactl policy diff %s %s", draft.SourceDirectory, draft.Directory)
	}
	for _, subcommand := range []string{"validate", "test", "propose"} {
		a.textOutput.Linef("  parmanactl policy %s %s", subcommand, draft.Directory)
	}
}
