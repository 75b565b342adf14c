package server_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/server"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/testutil/testserver"
)

func TestServeSupportsTLSAndHTTP2(t *testing.T) {
	d := startDeployment(t)
	d.Stop()
	// Only this server's client is used: it trusts the certificate of package httptest.
	tlsServer := httptest.NewTLSServer(http.NotFoundHandler())
	defer tlsServer.Close()
	keyPairPath := testserver.WriteTLSKeyPair(t)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	config := server.Config{StorageConfig: d.StorageConfig, ListenAddress: "127.0.0.1:0", TLSCertPath: keyPairPath, TLSKeyPath: keyPairPath, Service: service.NewDefaultConfig(slog.New(slog.DiscardHandler))}
	require.NoError(t, server.Serve(ctx, config, func(url string) {
		defer stop()
		assert.Contains(t, url, "https://")
		id, err := admin.FetchDeploymentID(ctx, client.Config{URL: url, Transport: tlsServer.Client().Transport})
		require.NoError(t, err)
		assert.Equal(t, d.ID, id)

		transport := tlsServer.Client().Transport.(*http.Transport).Clone()
		transport.ForceAttemptHTTP2 = true
		defer transport.CloseIdleConnections()
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/readyz", nil)
		require.NoError(t, err)
		response, err := transport.RoundTrip(request)
		require.NoError(t, err)
		defer response.Body.Close()
		assert.Equal(t, "HTTP/2.0 200 OK", response.Proto+" "+response.Status)
	}))
}

func TestDisconnectReleasesALongPoll(t *testing.T) {
	const maxLongPollsPerToken = 2000
	// On PostgreSQL, this many simultaneous first reads can time out in the connection pool.
	d := testserver.StartOnDisk(t)
	path := "/v1/pending/" + d.SubmitPending(newClaim(t)).String()
	ctx, disconnect := context.WithCancel(t.Context())
	defer disconnect()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, d.URL+path+"?wait=60s", nil)
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+d.Token)
	statuses := make(chan int, maxLongPollsPerToken+1)
	for range cap(statuses) {
		go func() {
			response, err := http.DefaultClient.Do(request.Clone(ctx))
			if err != nil {
				statuses <- 0
				return
			}
			defer response.Body.Close()
			statuses <- response.StatusCode
		}()
	}
	require.Equal(t, http.StatusTooManyRequests, <-statuses)

	disconnect()
	require.Eventually(t, func() bool {
		return d.SendRequest("GET "+path+"?wait=1ms", "Bearer "+d.Token, "").StatusCode == http.StatusOK
	}, 20*time.Second, 50*time.Millisecond)
	d.Stop()
	assert.NotContains(t, d.ReadLog(), "ERROR")
}
