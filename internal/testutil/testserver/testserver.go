// Package testserver runs the real daemon for a test: its HTTP server, service and data directory, with a
// clock that the test controls. Every response is validated against the OpenAPI document, and when the test
// ends the store is verified by replaying its log.
package testserver

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/server"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/internal/testutil/pgtest"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store/local"
	"github.com/parmana/parmana/wire"
)

// Agent is the name of the agent that Start enrolls.
const Agent = "expense-agent"

// Deployment is a running daemon. Its founders are asha, who also owns the key "asha/spare", ravi
// and meera.
type Deployment struct {
	ID  jsonvalue.Digest
	URL string
	// ConsoleURL is the daemon's URL with the origin that passkeys are registered for.
	ConsoleURL string
	admin.StorageConfig
	// Token is the bearer token of Agent.
	Token string
	// PublicURL, if set, is the URL of a reverse proxy. It applies from the next call to StartServer.
	PublicURL string
	// MCPServersPath, if set, is the path of the mcpServers file. It applies from the next call to StartServer.
	MCPServersPath string
	// MetricsListenAddress, if set, is the metrics listener's address. It applies from the next call to StartServer.
	MetricsListenAddress string

	t           *testing.T
	options     []func(*service.Config)
	clockOffset *atomic.Int64
	keys        *sync.Map
	httpClient  *http.Client
	stop        func()
}

// Start initializes and serves a deployment in which Agent may request any action, and the expense and
// payment policies are active. The options modify the service configuration on every start.
// The ledger is in the PostgreSQL server at the URL in PARMANA_TEST_POSTGRES, if that is set.
func Start(t *testing.T, options ...func(*service.Config)) *Deployment {
	t.Helper()
	return StartWithStorage(t, NewStorage(t, os.Getenv("PARMANA_TEST_POSTGRES")), options...)
}

// StartOnDisk is Start with the ledger always in the data directory, never in PostgreSQL.
func StartOnDisk(t *testing.T, options ...func(*service.Config)) *Deployment {
	t.Helper()
	return StartWithStorage(t, NewStorage(t, ""), options...)
}

// NewStorage returns an empty data directory and, if serverDSN is set, a new schema in that PostgreSQL server.
func NewStorage(t *testing.T, serverDSN string) admin.StorageConfig {
	t.Helper()
	storage := admin.StorageConfig{DataDir: t.TempDir()}
	if serverDSN != "" {
		var err error
		storage.PostgresDSN, err = pgtest.NewSchema(t.Context(), serverDSN)
		require.NoError(t, err)
	}
	return storage
}

// StartWithStorage is Start with the given storage.
func StartWithStorage(t *testing.T, storage admin.StorageConfig, options ...func(*service.Config)) *Deployment {
	t.Helper()
	d := &Deployment{StorageConfig: storage, Token: client.NewToken(), t: t, options: options, keys: new(sync.Map), clockOffset: new(atomic.Int64)}
	d.httpClient = &http.Client{Transport: validatingTransport{t: t, Transport: &http.Transport{MaxIdleConnsPerHost: 64}}, Timeout: time.Minute}
	state, err := admin.InitDeployment(t.Context(), d.StorageConfig, []wire.Person{
		d.NewPerson("asha", wire.BuiltInRoles, "asha", "asha/spare"), d.NewPerson("ravi", wire.BuiltInRoles, "ravi"), d.NewPerson("meera", wire.BuiltInRoles, "meera"),
	})
	require.NoError(t, err)
	d.ID = state.Deployment
	d.StartServer()
	t.Cleanup(func() {
		d.Stop()
		_, err := admin.CheckConsistency(context.Background(), d.StorageConfig, audit.Options{Deployment: d.ID})
		require.NoError(t, err, "the log that this test wrote fails verification")
	})
	d.ProposeAndApprove(wire.KindPolicy, LoadPolicy(t, "expense-reimbursement"))
	d.ProposeAndApprove(wire.KindPolicy, LoadPolicy(t, "high-value-payment"))
	d.ProposeAndApprove(wire.KindAgent, EncodeJSON(t, d.NewAgentDocument()))
	return d
}

// NewAgentDocument returns the document with which Start enrolls Agent.
func (d *Deployment) NewAgentDocument() wire.Agent {
	return wire.Agent{Name: Agent, Actions: []string{"*"}, RequestsPerSecond: 100_000, Tokens: []wire.Token{{Hash: wire.HashToken(d.Token)}}}
}

// StartServer starts the daemon, reusing its previous address if it had one.
func (d *Deployment) StartServer() {
	d.t.Helper()
	statemachine.SetProbe(checkOperation)
	log, err := os.OpenFile(filepath.Join(d.DataDir, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	require.NoError(d.t, err)
	config := server.Config{StorageConfig: d.StorageConfig, ListenAddress: "127.0.0.1:0", MCPServersFile: d.MCPServersPath, MetricsListenAddress: d.MetricsListenAddress, Service: service.NewDefaultConfig(slog.New(slog.NewJSONHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})))}
	if d.URL != "" {
		config.ListenAddress = d.URL[len("http://"):]
	}
	config.Service.Clock = d.Now
	config.PublicURL = d.PublicURL
	config.IsBehindProxy = d.PublicURL != ""
	config.Service.Store, err = d.ConvertAndOpen(d.t.Context(), config.Service.Log)
	require.NoError(d.t, err)
	for _, applyOption := range d.options {
		applyOption(&config.Service)
	}
	ctx, cancel := context.WithCancel(context.Background())
	readyURLs := make(chan string)
	serveErrors := make(chan error, 1)
	go func() { serveErrors <- server.ServeStore(ctx, config, func(url string) { readyURLs <- url }) }()
	d.stop = sync.OnceFunc(func() {
		d.httpClient.CloseIdleConnections()
		cancel()
		require.NoError(d.t, <-serveErrors)
		// The audit at the end of the test fails if a corrupt store is not repaired.
		closeErr := config.Service.Store.Close()
		if _, isCorrupt := errors.AsType[*local.CorruptionError](closeErr); !isCorrupt {
			require.NoError(d.t, closeErr)
		}
		require.NoError(d.t, log.Close())
	})
	select {
	case d.URL = <-readyURLs:
		d.ConsoleURL = cmp.Or(d.PublicURL, strings.Replace(d.URL, "127.0.0.1", "localhost", 1))
	case err := <-serveErrors:
		serveErrors <- nil // Stop would otherwise block on serveErrors.
		d.t.Fatal(err)
	}
}

// StartPeer starts another daemon on the same database, with the same public URL, clock and people.
func (d *Deployment) StartPeer() *Deployment {
	d.t.Helper()
	peer := *d
	peer.URL = ""
	peer.StartServer()
	d.t.Cleanup(peer.Stop)
	return &peer
}

// Stop shuts the daemon down.
func (d *Deployment) Stop() { d.stop() }

// Restart stops the daemon and starts it again.
func (d *Deployment) Restart() {
	d.Stop()
	d.StartServer()
}

// ReadLog returns the content of the daemon's log file.
func (d *Deployment) ReadLog() string {
	text, err := os.ReadFile(filepath.Join(d.DataDir, "log"))
	require.NoError(d.t, err)
	return string(text)
}

// Now returns the time by the daemon's clock.
func (d *Deployment) Now() time.Time {
	return time.Now().UTC().Add(time.Duration(d.clockOffset.Load()))
}

// AdvanceClock adds offset, which may be negative, to the daemon's clock.
func (d *Deployment) AdvanceClock(offset time.Duration) { d.clockOffset.Add(int64(offset)) }

// GetKey returns the named key, and generates it on first use. name is a person's name, optionally
// followed by a slash and a label.
func (d *Deployment) GetKey(name string) ssh.Signer {
	key, exists := d.keys.Load(name)
	if !exists {
		generatedKey, _, err := approvals.GenerateKey(nil)
		require.NoError(d.t, err)
		key, _ = d.keys.LoadOrStore(name, generatedKey)
	}
	return key.(ssh.Signer)
}

// GetFingerprint returns the SHA-256 fingerprint of the named key.
func (d *Deployment) GetFingerprint(key string) string {
	return ssh.FingerprintSHA256(d.GetKey(key).PublicKey())
}

// NewPerson returns a person's document, with named keys.
func (d *Deployment) NewPerson(name string, roles []wire.Role, keys ...string) wire.Person {
	person := wire.Person{Name: name, Roles: roles}
	for _, key := range keys {
		person.Keys = append(person.Keys, approvals.FormatPublicKey(d.GetKey(key).PublicKey()))
	}
	return person
}

// NewClientConfig returns the client configuration for connecting to the daemon.
func (d *Deployment) NewClientConfig() client.Config {
	return client.Config{URL: d.URL, Transport: d.httpClient.Transport}
}
