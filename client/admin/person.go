// Package admin is the Go API for human users: it reads a deployment and signs statements with one person's key.
package admin

import (
	"context"
	"encoding/base64"
	"encoding/json/v2"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/url"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/client/internal/transport"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Person is an authenticated client that reads and signs with one person's key. It is safe for concurrent use.
type Person struct {
	Name         string
	Roles        []wire.Role
	Aliases      []string
	DeploymentID jsonvalue.Digest
	// IsRecovering is true if the key is revoked, and can only revoke the person's other keys or sign for a new one.
	IsRecovering bool
	// Founders is read from the genesis entry, whose digest is the deployment id, so the daemon cannot forge it.
	Founders []wire.Person

	connection *transport.Connection
	key        ssh.Signer

	mutex sync.Mutex
	login loginSession
}

// loginSession contains a signed login statement, which authorizes reads, and the checkpoint returned for it.
type loginSession struct {
	authorization string
	renewAt       time.Time
	caller        *wire.CallerInfo
	checkpoint    approvals.WitnessedCheckpoint
}

// FetchDeploymentID returns the deployment id that the daemon at config.URL reports. The id is not verified.
func FetchDeploymentID(ctx context.Context, config client.Config) (jsonvalue.Digest, error) {
	connection, err := transport.Connect(transport.Config(config))
	if err != nil {
		return "", err
	}
	deployment, _, err := transport.ExchangeJSON[wire.Deployment](ctx, connection, transport.Call{Path: "/v1/deployment"})
	if problem, ok := errors.AsType[*wire.Problem](err); ok && problem.Code == wire.CodeNotFound {
		return "", fmt.Errorf("no deployment is served at %s; check the URL's path", connection.BaseURL)
	}
	if err != nil {
		return "", err
	}
	return deployment.ID, nil
}

// Login authenticates the owner of key. Every statement that the returned Person signs contains deployment, and is
// invalid in any other deployment.
func Login(ctx context.Context, config client.Config, deployment jsonvalue.Digest, key ssh.Signer) (*Person, error) {
	connection, err := transport.Connect(transport.Config(config))
	if err != nil {
		return nil, err
	}
	p := &Person{DeploymentID: deployment, connection: connection, key: key}
	if p.login, p.Founders, err = p.createLogin(ctx); err != nil {
		return nil, err
	}
	p.Name = p.login.caller.Name
	p.Roles = p.login.caller.Roles
	p.Aliases = p.login.caller.Aliases
	p.IsRecovering = p.login.caller.IsRecovering
	return p, nil
}

// Fingerprint returns the SHA-256 fingerprint of the person's key.
func (p *Person) Fingerprint() string { return ssh.FingerprintSHA256(p.key.PublicKey()) }

func (p *Person) createLogin(ctx context.Context) (login loginSession, founders []wire.Person, err error) {
	statement := approvals.Statement{Type: approvals.TypeLogin}
	statement.SetHeaderFields(p.DeploymentID, p.Fingerprint(), time.Now(), approvals.MaxLifetime)
	envelope, err := approvals.SignStatement(statement, p.key)
	if err != nil {
		return loginSession{}, nil, err
	}
	text, err := json.Marshal(envelope)
	if err != nil {
		return loginSession{}, nil, err
	}
	login.authorization = "Parmana " + base64.StdEncoding.EncodeToString(text)
	login.renewAt = statement.IssuedAt.Add(approvals.MaxLifetime / 2)
	if login.caller, _, err = transport.ExchangeJSON[wire.CallerInfo](ctx, p.connection, transport.Call{Path: "/v1/session", Authorization: login.authorization}); err != nil {
		return loginSession{}, nil, err
	}
	if jsonvalue.ComputeDigest([]byte(login.caller.Genesis)) != p.DeploymentID {
		return loginSession{}, nil, errors.New("the digest of the daemon's genesis entry does not match the deployment id")
	}
	genesisEntry, err := ledger.DecodeGenesis([]byte(login.caller.Genesis))
	if err != nil {
		return loginSession{}, nil, err
	}
	tree, err := ledger.VerifyCheckpoint([]byte(login.caller.Checkpoint), genesisEntry.Genesis.LogKey)
	login.checkpoint = approvals.WitnessedCheckpoint{Size: tree.N, Root: tree.Hash}
	return login, genesisEntry.Genesis.Founders, err
}

// getLogin returns the login session, and renews it once half of its lifetime has elapsed.
func (p *Person) getLogin(ctx context.Context) (loginSession, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if time.Now().After(p.login.renewAt) {
		login, _, err := p.createLogin(ctx)
		if err != nil {
			return loginSession{}, err
		}
		p.login = login
	}
	return p.login, nil
}

func (p *Person) signStatement(ctx context.Context, statement approvals.Statement, lifetime time.Duration) (wire.Envelope, error) {
	login, err := p.getLogin(ctx)
	if err != nil {
		return wire.Envelope{}, err
	}
	statement.Checkpoint = login.checkpoint
	statement.SetHeaderFields(p.DeploymentID, p.Name, time.Now(), lifetime)
	return approvals.SignStatement(statement, p.key)
}

func (p *Person) submitStatement(ctx context.Context, statement approvals.Statement, lifetime time.Duration, document jsonvalue.Value) (*wire.Receipt, error) {
	envelope, err := p.signStatement(ctx, statement, lifetime)
	if err != nil {
		return nil, err
	}
	return postJSON[wire.Receipt](ctx, p, "/v1/statements", wire.Submission{Envelope: envelope, Document: document})
}

func sendRequest[T any](ctx context.Context, p *Person, request transport.Call) (*T, error) {
	login, err := p.getLogin(ctx)
	if err != nil {
		return nil, err
	}
	request.Authorization = login.authorization
	result, _, err := transport.ExchangeJSON[T](ctx, p.connection, request)
	return result, err
}

func getJSON[T any](ctx context.Context, p *Person, path string) (*T, error) {
	return sendRequest[T](ctx, p, transport.Call{Path: path})
}

func postJSON[T, Body any](ctx context.Context, p *Person, path string, body Body) (*T, error) {
	text, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	return sendRequest[T](ctx, p, transport.Call{Path: path, Body: text})
}

// listAllPages returns the items of every page at path.
func listAllPages[T any](ctx context.Context, p *Person, path string, query url.Values) ([]T, error) {
	return collectItems(iteratePages[T](ctx, p, path, query))
}

func collectItems[T any](sequence iter.Seq2[T, error]) ([]T, error) {
	var items []T
	for item, err := range sequence {
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

// iteratePages yields the items of every page at path, and retains one page at a time. An error ends the sequence.
func iteratePages[T any](ctx context.Context, p *Person, path string, query url.Values) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var zeroItem T
		pageQuery := url.Values{}
		maps.Copy(pageQuery, query)
		for {
			page, err := sendRequest[wire.Page[T]](ctx, p, transport.Call{Path: path, Query: pageQuery})
			if err != nil {
				yield(zeroItem, err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			if page.NextCursor == "" {
				return
			}
			if page.NextCursor == pageQuery.Get("after") {
				yield(zeroItem, fmt.Errorf("the pagination cursor of %s does not advance", path))
				return
			}
			pageQuery.Set("after", page.NextCursor)
		}
	}
}

// GetStatus returns an overview of the deployment.
func (p *Person) GetStatus(ctx context.Context) (*wire.Status, error) {
	return getJSON[wire.Status](ctx, p, "/v1/status")
}
