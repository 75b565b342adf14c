package main

import (
	"context"
	"crypto/ed25519"
	"crypto/x509"
	_ "embed"
	"encoding/json/v2"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/parmana/parmana/jsonvalue"
)

const opaModule = "github.com/open-policy-agent/opa@v1.24.0"

//go:embed expense.rego
var regoPolicy string

func (b *benchmark) findOPA(ctx context.Context) error {
	if b.opaPath != "" {
		return nil
	}
	cacheDirectory, err := createCacheDirectory()
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "building", opaModule)
	installCommand := exec.CommandContext(ctx, "go", "install", opaModule)
	installCommand.Env = append(os.Environ(), "GOBIN="+cacheDirectory)
	b.opaPath = filepath.Join(cacheDirectory, "opa")
	return runCommand(installCommand)
}

// startOPA starts OPA with its decision log in a file, and returns the process and its loadTarget.
func (b *benchmark) startOPA(ctx context.Context, load workload) (*process, loadTarget, error) {
	publicKey, privateKey, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, loadTarget{}, err
	}
	der, err := x509.MarshalPKIXPublicKey(publicKey)
	if err != nil {
		return nil, loadTarget{}, err
	}
	key := jsonvalue.String(string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))).String()
	policy := filepath.Join(b.directory, "expense.rego")
	if err := os.WriteFile(policy, []byte(strings.Replace(regoPolicy, "APPROVER_KEY", key, 1)), 0o600); err != nil {
		return nil, loadTarget{}, err
	}
	server, err := startProcess(ctx, b.getOPALogPath(), "/health", func(address string) *exec.Cmd {
		return exec.CommandContext(ctx, b.opaPath, "run", "--server", "--addr", address, "--skip-version-check",
			"--log-level", "error", "--set", "decision_logs.console=true", policy)
	})
	if err != nil {
		return nil, loadTarget{}, err
	}
	return server, loadTarget{urls: []string{server.url + "/v1/data/expense/" + load.opaRule}, token: "unused", outcome: load.outcome, newBody: func() ([]byte, error) {
		input, err := load.newOPAInput(privateKey)
		if err != nil {
			return nil, err
		}
		return json.Marshal(jsonvalue.Object(jsonvalue.NewMember("input", input)))
	}}, nil
}

func (b *benchmark) getOPALogPath() string { return filepath.Join(b.directory, "opa-decisions.log") }
