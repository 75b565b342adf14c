package testserver

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/jsonvalue"
)

// ResumeConfig identifies a deployment that already exists, and contains its credentials.
type ResumeConfig struct {
	ID      jsonvalue.Digest
	Storage admin.StorageConfig
	// Token is the bearer token that Deployment.RequestDecision sends.
	Token string
	// Keys contains enrolled private keys, by the names that Deployment.GetKey accepts.
	Keys map[string]ssh.Signer
	// StartTime is the initial time of the daemon's clock. The zero value selects the current time.
	StartTime time.Time
}

// ResumeDeployment serves the deployment in config.Storage. When the test ends, it stops the daemon and checks
// the store against its log.
func ResumeDeployment(t *testing.T, config ResumeConfig) *Deployment {
	t.Helper()
	d := &Deployment{ID: config.ID, StorageConfig: config.Storage, Token: config.Token, t: t, keys: new(sync.Map), clockOffset: new(atomic.Int64)}
	d.httpClient = &http.Client{Transport: validatingTransport{t: t, Transport: &http.Transport{}}, Timeout: time.Minute}
	for name, key := range config.Keys {
		d.keys.Store(name, key)
	}
	if !config.StartTime.IsZero() {
		d.AdvanceClock(time.Until(config.StartTime))
	}
	d.StartServer()
	t.Cleanup(func() {
		d.Stop()
		_, err := admin.CheckConsistency(context.Background(), d.StorageConfig, audit.Options{Deployment: d.ID})
		require.NoError(t, err, "the store of the resumed deployment does not match its log")
	})
	return d
}
