package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// newLoginHandler returns a command handler that logs in and then calls runCommand.
func (a *app) newLoginHandler(runCommand func(ctx context.Context, caller *admin.Person, args []string) error) func(*cobra.Command, []string) error {
	return func(c *cobra.Command, args []string) error {
		caller, err := a.login(c.Context())
		if err != nil {
			return err
		}
		return runCommand(c.Context(), caller, args)
	}
}

var errNoKey = errors.New("this command requires your private key: pass --key FILE or set PARMANA_KEY (parmanactl keygen generates a key)")

// login verifies that the daemon serves the deployment pinned for its URL, decrypts the key once, and authenticates.
// The first connection to a URL pins its deployment.
func (a *app) login(ctx context.Context) (*admin.Person, error) {
	if a.keyPath == "" {
		return nil, errNoKey
	}
	servedDeploymentID, err := admin.FetchDeploymentID(ctx, a.config)
	if err != nil {
		return nil, err
	}
	pinPath, pinErr := a.getPinPath()
	pinnedDeploymentID := a.readPinnedDeployment()
	if trustedDeploymentID := cmp.Or(jsonvalue.Digest(a.deploymentID), pinnedDeploymentID, servedDeploymentID); trustedDeploymentID != servedDeploymentID {
		return nil, wire.Problemf("deployment_changed", "%s serves the deployment %s, and you trust %s. If a founder confirms the new ID, pass it once as --deployment", a.config.URL, servedDeploymentID, trustedDeploymentID)
	}
	key, err := a.loadSigner(ctx)
	if err != nil {
		return nil, err
	}
	caller, err := admin.Login(ctx, a.config, servedDeploymentID, key)
	if err != nil || pinnedDeploymentID == servedDeploymentID {
		return caller, err
	}
	if pinErr == nil {
		pinErr = errors.Join(os.MkdirAll(filepath.Dir(pinPath), 0o700), os.WriteFile(pinPath, []byte(servedDeploymentID+"\n"), 0o600))
	}
	if a.deploymentID != "" {
		return caller, nil
	}
	if pinErr != nil {
		return nil, fmt.Errorf("the deployment cannot be pinned (%w); set HOME, or pass --deployment %s", pinErr, servedDeploymentID)
	}
	a.stderr.Linef("First connection to %s. The URL is now pinned to the deployment\n  %s\nwhose founders are", a.config.URL, servedDeploymentID)
	a.stderr.PrintPeople(caller.Founders)
	a.stderr.Linef("Confirm the ID and fingerprints with a founder before you sign anything.\n")
	return caller, nil
}

// readPinnedDeployment returns the deployment ID that is pinned for the daemon's URL, or "" if there is none.
func (a *app) readPinnedDeployment() jsonvalue.Digest {
	path, _ := a.getPinPath()
	text, _ := os.ReadFile(path)
	return jsonvalue.Digest(strings.TrimSpace(string(text)))
}

func (a *app) getPinPath() (string, error) {
	directory, err := os.UserConfigDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(directory, "parmana", "deployments", url.QueryEscape(strings.ToLower(strings.TrimRight(a.config.URL, "/")))), nil
}

func (a *app) loadSigner(ctx context.Context) (ssh.Signer, error) {
	if a.useSSHAgent {
		return a.getSSHAgentSigner(ctx)
	}
	text, err := files.ReadText(a.keyPath)
	if err != nil {
		return nil, err
	}
	if _, err := approvals.ParsePublicKey(text); err == nil {
		return nil, fmt.Errorf("%s is a public key; pass the corresponding private key, or add --ssh-agent", a.keyPath)
	}
	key, err := approvals.ParsePrivateKey([]byte(text), func() ([]byte, error) { return a.readPassphrase(ctx, "Passphrase for "+a.keyPath) })
	if err != nil {
		return nil, fmt.Errorf("%s: %w", a.keyPath, err)
	}
	return key, nil
}

func (a *app) getSSHAgentSigner(ctx context.Context) (ssh.Signer, error) {
	line, err := files.ReadPublicKey(strings.TrimSuffix(a.keyPath, ".pub") + ".pub")
	if err != nil {
		return nil, fmt.Errorf("--ssh-agent finds the key by its .pub file: %w", err)
	}
	publicKey, err := approvals.ParsePublicKey(line)
	if err != nil {
		return nil, err
	}
	connection, err := new(net.Dialer).DialContext(ctx, "unix", os.Getenv("SSH_AUTH_SOCK"))
	if err != nil {
		return nil, fmt.Errorf("cannot connect to ssh-agent at SSH_AUTH_SOCK: %w", err)
	}
	return approvals.GetAgentSigner(connection, publicKey)
}
