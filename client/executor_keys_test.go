package client_test

import (
	"context"
	"crypto/ed25519"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func signWithUnknownKey(t *testing.T) string {
	token := jwt.New(jwt.SigningMethodEdDSA)
	token.Header["kid"] = "unknown"
	signedToken, err := token.SignedString(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	require.NoError(t, err)
	return signedToken
}

func TestBlockedKeyFetchDoesNotDelayValidToken(t *testing.T) {
	d := testserver.Start(t)
	var isDown atomic.Bool
	var failedRequestCount atomic.Int64
	unblock := make(chan struct{})
	config := d.NewClientConfig()
	config.Transport = roundTripFunc(func(request *http.Request) (*http.Response, error) {
		if !isDown.Load() {
			return d.NewClientConfig().Transport.RoundTrip(request)
		}
		failedRequestCount.Add(1)
		<-unblock
		return nil, errors.New("connection refused")
	})
	executor, err := client.NewExecutor(config, d.ID, "payments")
	require.NoError(t, err)
	request, firstPermit := obtainPermit(t, d, "payments")
	_, secondPermit := obtainPermit(t, d, "payments")
	acceptToken := func(ctx context.Context, token string) error {
		_, err := executor.AcceptToken(ctx, request.Action, token)
		return err
	}
	require.NoError(t, acceptToken(t.Context(), firstPermit.GetString("token")))
	time.Sleep(time.Second) // the minimum interval between fetches
	isDown.Store(true)

	// Canceling the caller that started the fetch must not cancel the fetch for the other callers.
	unknownToken := signWithUnknownKey(t)
	cancelableCtx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var callers sync.WaitGroup
	callers.Go(func() { assert.ErrorIs(t, acceptToken(cancelableCtx, unknownToken), context.Canceled) })
	require.Eventually(t, func() bool { return failedRequestCount.Load() == 1 }, 5*time.Second, time.Millisecond)
	for range 20 {
		callers.Go(func() { assert.ErrorContains(t, acceptToken(t.Context(), unknownToken), "connection refused") })
	}
	cancel()
	acceptErrors := make(chan error, 1)
	go func() { acceptErrors <- acceptToken(t.Context(), secondPermit.GetString("token")) }()
	select {
	case err := <-acceptErrors:
		require.NoError(t, err)
	case <-time.After(5 * time.Second):
		require.Fail(t, "a valid token waited for the key fetch")
	}

	close(unblock)
	callers.Wait()
	for range 20 {
		err := acceptToken(t.Context(), unknownToken)
		assert.ErrorContains(t, err, "connection refused")
		assert.NotErrorIs(t, err, client.ErrTokenInvalid)
	}
	assert.EqualValues(t, 5, failedRequestCount.Load(), "one fetch, with its retries")

	isDown.Store(false)
	time.Sleep(time.Second)
	assert.ErrorIs(t, acceptToken(t.Context(), unknownToken), client.ErrTokenInvalid)
}

func TestExecutorRejectsTokenIssuedInFuture(t *testing.T) {
	d := testserver.Start(t)
	executor, err := client.NewExecutor(d.NewClientConfig(), d.ID, "payments")
	require.NoError(t, err)

	d.AdvanceClock(50 * time.Second)
	request, permit := obtainPermit(t, d, "payments")
	grant, err := executor.AcceptToken(t.Context(), request.Action, permit.GetString("token"))
	require.NoError(t, err, "within the allowed clock skew")
	var claims jwt.RegisteredClaims
	_, _, err = jwt.NewParser().ParseUnverified(permit.GetString("token"), &claims)
	require.NoError(t, err)
	assert.Equal(t, claims.ID, grant.DecisionID)
	_, err = executor.Report(t.Context(), grant, wire.Result{Status: wire.Done})
	require.NoError(t, err)

	d.AdvanceClock(40 * time.Second)
	_, permit = obtainPermit(t, d, "payments")
	_, err = executor.AcceptToken(t.Context(), request.Action, permit.GetString("token"))
	assert.ErrorIs(t, err, client.ErrTokenInvalid)
	assert.ErrorContains(t, err, "clock")
}
