// Parmanad is the daemon that decides whether an agent's action may run.
package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/cmd/parmanad/internal/demo"
	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/internal/server"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

var stdout = terminal.Printer{Writer: os.Stdout}

func main() {
	root := &cobra.Command{Use: "parmanad", Short: "Decide whether an agent's action may run", Long: `Decide whether an agent's action may run.

Every flag can also be set with an environment variable: --public-url as PARMANA_PUBLIC_URL.`}
	root.AddCommand(newInitCommand(), newServeCommand(), newCheckCommand(), newRepairCommand(), newBackupCommand(), newRestoreCommand(), newMigrateCommand(), newRotateKeyCommand(), newResetClockCommand(), newDemoCommand())
	root.PersistentPreRunE = readEnvironment
	os.Exit(cli.Run(root, func(_ error, hasRun bool) int {
		if hasRun {
			return cli.ExitRejected
		}
		return cli.ExitUsage
	}))
}

func newInitCommand() *cobra.Command {
	var storage admin.StorageConfig
	var founderFlags []string
	var asJSON bool
	c := &cobra.Command{
		Use:   "init --data DIR --founder NAME=KEY.pub --founder NAME=KEY.pub",
		Short: "Initialize a deployment",
		Long: `Initialize a deployment in a new data directory.

At least two founders are required. Each has the roles maker, checker, approver
and auditor. Repeat a founder's name to add a backup key: the operator cannot
recover a founder's lost key.`,
		Example: "  parmanad init --data ./data --founder asha=asha.pub --founder ravi=ravi.pub",
		Args:    cli.RequireArgs(0, 0),
		RunE: func(c *cobra.Command, _ []string) error {
			founders, err := readFounders(founderFlags)
			if err != nil {
				return err
			}
			state, err := admin.InitDeployment(c.Context(), storage, founders)
			if err != nil {
				return err
			}
			if asJSON {
				return terminal.PrintJSON(stdout, struct {
					Deployment jsonvalue.Digest `json:"deployment"`
					Warnings   []string         `json:"warnings"`
				}{Deployment: state.Deployment, Warnings: state.ListWarnings()})
			}
			stdout.Linef("Deployment %s\n\nFounders", state.Deployment)
			stdout.PrintPeople(founders)
			stdout.Linef("")
			for _, warning := range state.ListWarnings() {
				stdout.Linef("Warning: %s", warning)
			}
			stdout.Linef("Send the deployment ID to each signer and auditor directly: it is their trust anchor.")
			stdout.Linef("Next: %s", formatServeCommand(storage))
			return nil
		},
	}
	addStorageFlags(c, &storage, "the `directory` in which to store the log key and the ledger")
	c.Flags().StringArrayVar(&founderFlags, "founder", nil, "a founder and their public key, as `NAME=KEY.pub`")
	c.Flags().BoolVar(&asJSON, "json", false, "print one JSON value")
	cli.RequireFlags(c, "founder")
	return c
}

func readFounders(founderFlags []string) ([]wire.Person, error) {
	var founders []wire.Person
	for _, pair := range founderFlags {
		name, path, hasSeparator := strings.Cut(pair, "=")
		if !hasSeparator {
			return nil, fmt.Errorf("--founder %s must have the form NAME=KEY.pub, such as asha=asha.pub", pair)
		}
		key, err := files.ReadPublicKey(path)
		if err != nil {
			return nil, err
		}
		if index := slices.IndexFunc(founders, func(p wire.Person) bool { return p.Name == name }); index >= 0 {
			founders[index].Keys = append(founders[index].Keys, key)
		} else {
			founders = append(founders, wire.Person{Name: name, Roles: wire.BuiltInRoles, Keys: []string{key}})
		}
	}
	return founders, nil
}

func newServeCommand() *cobra.Command {
	config := server.Config{Service: service.NewDefaultConfig(slog.New(slog.NewJSONHandler(os.Stderr, nil)))}
	var minFreeMiB, allowQuotaMiB uint32
	c := &cobra.Command{
		Use:   "serve --data DIR",
		Short: "Serve a deployment's API and console",
		Long: `Serve a deployment until interrupted, logging JSON lines to standard error.

On a non-loopback address, pass --tls-cert and --tls-key, or --behind-proxy with
the proxy's https URL as --public-url.`,
		Example: `  parmanad serve --data ./data
  parmanad serve --data ./data --listen :8750 --tls-cert cert.pem --tls-key key.pem --public-url https://parmana.example.com:8750`,
		Args: cli.RequireArgs(0, 0),
		RunE: func(c *cobra.Command, _ []string) error {
			config.Service.MinFreeBytes = uint64(minFreeMiB) << 20
			if allowQuotaMiB == 0 {
				return errors.New("--allow-quota-mib must be at least 1; the quota can be raised, but not disabled")
			}
			config.Service.AllowQuota = int64(allowQuotaMiB) << 20
			signal.Ignore(syscall.SIGHUP) // Certificate renewal hooks send SIGHUP.
			cli.RaiseGCThreshold()
			server.TuneRuntime()
			return server.Serve(c.Context(), config, func(string) {})
		},
	}
	flags := c.Flags()
	addStorageFlags(c, &config.StorageConfig, "the data `directory` that init created")
	flags.StringVar(&config.ListenAddress, "listen", "127.0.0.1:8750", "the `address` to listen on")
	flags.StringVar(&config.PublicURL, "public-url", "", "the external base `URL`, for links and passkeys (default on loopback: http://localhost:PORT)")
	flags.StringVar(&config.TLSCertPath, "tls-cert", "", "a PEM certificate chain `file`, to serve TLS")
	flags.StringVar(&config.TLSKeyPath, "tls-key", "", "the PEM private key `file` of --tls-cert")
	flags.StringVar(&config.MetricsListenAddress, "metrics-listen", "", "an `address` at which to serve /metrics, over plain HTTP without authentication")
	flags.StringVar(&config.MCPServersFile, "mcp", "", "an mcpServers JSON `file`, whose servers' tools are served at /mcp")
	cli.AddModelFlags(c, &config.Service.Model)
	flags.BoolVar(&config.IsBehindProxy, "behind-proxy", false, "a reverse proxy terminates TLS")
	flags.Uint32Var(&minFreeMiB, "min-free-mib", uint32(config.Service.MinFreeBytes>>20), "the minimum free disk space, in `MiB`, below which no decisions are made")
	flags.Uint32Var(&allowQuotaMiB, "allow-quota-mib", uint32(config.Service.AllowQuota>>20), "the ledger space, in `MiB`, that each agent can use in a UTC day for calls that a guard allows")
	return c
}

func newDemoCommand() *cobra.Command {
	var keepServing bool
	c := &cobra.Command{
		Use:   "demo",
		Short: "Run an end-to-end demo against a real daemon in a temporary directory",
		Args:  cli.RequireArgs(0, 0),
		RunE: func(c *cobra.Command, _ []string) error {
			return demo.RunDemo(c.Context(), os.Stdin, stdout, keepServing)
		},
	}
	c.Flags().BoolVar(&keepServing, "keep", false, "continue serving after the demo, with pending requests to approve in a browser, until interrupted")
	return c
}
