package main

import (
	"context"
	"encoding/json/v2"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/testutil/pgtest"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

const agentName = "bench-agent"

// daemon is a parmanad process with default settings, the expense policy and one agent.
type daemon struct {
	*process
	binaryDirectory, directory string
	postgresDSN                string
	deployment                 jsonvalue.Digest
	keys                       [2]ssh.Signer
	maker, checker             *admin.Person
	agent                      *client.Agent
	token                      string
	peakMiB                    int
	flags                      []string
}

func (b *benchmark) startDaemon(ctx context.Context, flags ...string) (d *daemon, err error) {
	d = &daemon{binaryDirectory: b.directory, token: client.NewToken(), flags: flags}
	if d.directory, err = os.MkdirTemp(b.directory, "parmana-"); err != nil {
		return nil, err
	}
	if b.postgresDSN != "" {
		if d.postgresDSN, err = pgtest.NewSchema(ctx, b.postgresDSN); err != nil {
			return nil, err
		}
	}
	args := []string{"init", "--data", d.directory}
	for i, name := range []string{"maker", "checker"} {
		var privateKey []byte
		if d.keys[i], privateKey, err = approvals.GenerateKey(nil); err != nil {
			return nil, err
		}
		path := filepath.Join(d.directory, name+".pub")
		if err := errors.Join(os.WriteFile(filepath.Join(d.directory, name), privateKey, 0o600),
			os.WriteFile(path, ssh.MarshalAuthorizedKey(d.keys[i].PublicKey()), 0o600)); err != nil {
			return nil, err
		}
		args = append(args, "--founder", name+"="+path)
	}
	if err := runCommand(d.newCommand(ctx, "parmanad", args...)); err != nil {
		return nil, err
	}
	if err := d.startServer(ctx); err != nil {
		return nil, err
	}
	if err := d.configureDeployment(ctx); err != nil {
		d.stop()
		return nil, err
	}
	return d, nil
}

func (d *daemon) newCommand(ctx context.Context, name string, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, filepath.Join(d.binaryDirectory, name), args...)
	command.Env = append(os.Environ(), "PARMANA_POSTGRES="+d.postgresDSN)
	return command
}

func (d *daemon) startServer(ctx context.Context) (err error) {
	d.process, err = startProcess(ctx, filepath.Join(d.directory, "log"), "/readyz", func(address string) *exec.Cmd {
		return d.newCommand(ctx, "parmanad", append([]string{"serve", "--data", d.directory, "--listen", address}, d.flags...)...)
	})
	if err != nil {
		return err
	}
	config := client.Config{URL: d.url, Transport: &http.Transport{MaxIdleConnsPerHost: 128}}
	if d.deployment, err = admin.FetchDeploymentID(ctx, config); err != nil {
		return err
	}
	if d.maker, err = admin.Login(ctx, config, d.deployment, d.keys[0]); err != nil {
		return err
	}
	if d.checker, err = admin.Login(ctx, config, d.deployment, d.keys[1]); err != nil {
		return err
	}
	d.agent, err = client.NewAgent(config, d.token)
	return err
}

// readExpensePolicy returns the five-rule policy, without a budget, that the OPA and Cedar policies reproduce.
func readExpensePolicy() []byte {
	text, err := os.ReadFile("../testdata/worked-example/policy.json")
	if err != nil {
		panic(err)
	}
	return text
}

func (d *daemon) configureDeployment(ctx context.Context) error {
	policy, err := jsonvalue.Parse(readExpensePolicy())
	if err != nil {
		return err
	}
	if err := activateDocument(ctx, d, wire.KindPolicy, policy.Get("policyId").Text(), policy); err != nil {
		return err
	}
	return activateDocument(ctx, d, wire.KindAgent, agentName, wire.Agent{Name: agentName, Actions: []string{action, "stdio.*", "http.*"}, RequestsPerSecond: 1_000_000, Tokens: []wire.Token{{Hash: wire.HashToken(d.token)}}})
}

// activateDocument proposes document as the maker, and approves the proposal as the checker.
func activateDocument[T any](ctx context.Context, d *daemon, kind wire.DocumentKind, name string, document T) error {
	value, err := jsonvalue.Encode(document)
	if err != nil {
		return err
	}
	draft, err := d.maker.CreateDraft(ctx, kind, name, value)
	if err != nil {
		return err
	}
	id, err := d.maker.ProposeDraft(ctx, draft, "")
	if err != nil {
		return err
	}
	proposal, err := d.checker.GetProposal(ctx, id)
	if err == nil {
		_, err = d.checker.StepUpProposal(ctx, proposal)
	}
	return err
}

// newLoadTarget returns a loadTarget whose bodies are new claims, each with a pre-signed approval.
func (d *daemon) newLoadTarget(ctx context.Context, memoBytes int) (loadTarget, error) {
	template, err := d.maker.PreviewRequest(ctx, agentName, newClaim(memoBytes))
	return loadTarget{urls: []string{d.url + "/v1/decisions"}, token: d.token, newBody: func() ([]byte, error) {
		view := *template
		view.Request = *newClaim(memoBytes)
		resource, err := admin.ExtractSubject(&view, "")
		if err != nil {
			return nil, err
		}
		approval, err := d.maker.PresignApproval(ctx, &view, resource, admin.PresignOptions{})
		if err != nil {
			return nil, err
		}
		view.Request.Approvals = []wire.Envelope{approval}
		return json.Marshal(&view.Request)
	}}, err
}

// destroy stops the daemon and deletes its data.
func (d *daemon) destroy() {
	d.stop()
	_ = os.RemoveAll(d.directory)
	if d.postgresDSN != "" {
		_ = pgtest.ExecSQL(context.Background(), d.postgresDSN, "DROP TABLE parmana_rows; CHECKPOINT")
	}
}
