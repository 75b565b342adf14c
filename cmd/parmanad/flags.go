package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render/terminal"
)

// readEnvironment sets each omitted flag from its PARMANA_ environment variable. The variables are not used as flag
// defaults, because --help would print them, including a database password.
func readEnvironment(c *cobra.Command, _ []string) (err error) {
	c.Flags().VisitAll(func(flag *pflag.Flag) {
		name := "PARMANA_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		values := []string{strings.TrimSpace(os.Getenv(name))}
		// An unset shell variable produces an empty value, which would otherwise silently select the file store.
		if flag.Changed && flag.Name == "postgres" && strings.TrimSpace(flag.Value.String()) == "" {
			err = errors.Join(err, errors.New("--postgres is empty; pass a DSN, or omit the flag"))
		}
		if flag.Changed || values[0] == "" {
			return
		}
		if _, isRepeatable := flag.Value.(pflag.SliceValue); isRepeatable {
			values = strings.Split(values[0], ",")
		}
		for _, value := range values {
			if setErr := c.Flags().Set(flag.Name, strings.TrimSpace(value)); setErr != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", name, setErr))
			}
		}
	})
	return err
}

func addStorageFlags(c *cobra.Command, storage *admin.StorageConfig, dataUsage string) {
	c.Flags().StringVar(&storage.DataDir, "data", "", dataUsage)
	c.Flags().StringVar(&storage.PostgresDSN, "postgres", "", "the `DSN` of a PostgreSQL database that stores the ledger; the data directory then contains only the log key")
	cli.RequireFlags(c, "data")
}

// formatServeCommand returns the serve command for storage. It omits the DSN, which may contain a password.
func formatServeCommand(storage admin.StorageConfig) string {
	line := "parmanad serve --data " + terminal.QuoteIfNeeded(storage.DataDir)
	if storage.PostgresDSN != "" {
		line += " --postgres DSN"
	}
	return line
}
