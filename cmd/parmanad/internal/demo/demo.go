// Package demo runs an end-to-end scenario against a real daemon, using only the public API. Each step checks its
// result, so the demo fails if the daemon's behavior differs from the printed description.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/internal/server"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/wire"
)

// RunDemo runs the scenario in a temporary directory, which it then removes. If keepServing is set, the directory is
// retained, and the daemon serves until ctx is canceled.
func RunDemo(ctx context.Context, in io.Reader, out terminal.Printer, keepServing bool) error {
	directory, err := os.MkdirTemp("", "parmana-demo-")
	if err != nil {
		return err
	}
	if !keepServing {
		defer os.RemoveAll(directory)
	}
	keys, founders, err := generateFounders(directory, "finance-lead", "controller")
	if err != nil {
		return err
	}
	dataDirectory := filepath.Join(directory, "data")
	state, err := admin.InitDeployment(ctx, admin.StorageConfig{DataDir: dataDirectory}, founders)
	if err != nil {
		return err
	}
	serveCtx, stop := context.WithCancel(ctx)
	defer stop()
	scenarioResult := make(chan error, 1)
	config := server.Config{DataDir: dataDirectory, ListenAddress: "127.0.0.1:0", Service: service.NewDefaultConfig(slog.New(slog.DiscardHandler))}
	err = server.Serve(serveCtx, config, func(url string) {
		defer stop()
		out.Linef("A real daemon is serving %s, with its ledger in %s.", url, dataDirectory)
		s := &scenario{out: out, directory: directory, config: client.Config{URL: url}, token: client.NewToken()}
		err := s.runSteps(ctx, state.Deployment, keys)
		if err == nil && keepServing {
			err = s.serveInteractively(ctx, in)
		}
		scenarioResult <- err
	})
	if err == nil {
		err = <-scenarioResult
	}
	return err
}

func generateFounders(directory string, names ...string) (keys []ssh.Signer, founders []wire.Person, err error) {
	for _, name := range names {
		key, file, err := approvals.GenerateKey(nil)
		if err != nil {
			return nil, nil, err
		}
		publicKeyLine := approvals.FormatPublicKey(key.PublicKey())
		path := filepath.Join(directory, name)
		if err := errors.Join(files.Create(path, file, 0o600), files.Create(path+".pub", []byte(publicKeyLine+"\n"), 0o644)); err != nil {
			return nil, nil, fmt.Errorf("cannot save the key %s: %w", path, err)
		}
		keys = append(keys, key)
		founders = append(founders, wire.Person{Name: name, Roles: wire.BuiltInRoles, Keys: []string{publicKeyLine}})
	}
	return keys, founders, nil
}
