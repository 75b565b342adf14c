package client

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/parmana/parmana/client/internal/transport"
	"github.com/parmana/parmana/internal/token"
	"github.com/parmana/parmana/wire"
)

const (
	// minKeyFetchInterval limits fetches, because anyone can send a token that names an unknown key.
	minKeyFetchInterval = time.Second
	keyFetchTimeout     = 10 * time.Second
)

// keyCache caches the daemon's token verification keys. Reads never block on a fetch.
type keyCache struct {
	connection               *transport.Connection
	fetches                  singleflight.Group
	lastAttempt, lastSuccess atomic.Pointer[keyFetch]
}

// keyFetch is the outcome of one fetch.
type keyFetch struct {
	keys       token.KeySet
	err        error
	finishedAt time.Time
}

// getKeys returns the cached keys, or no keys if the cache is so old that a key may have been rotated out.
func (c *keyCache) getKeys() token.KeySet {
	if lastFetch := c.lastSuccess.Load(); lastFetch != nil && time.Since(lastFetch.finishedAt) <= wire.TokenLifetime {
		return lastFetch.keys
	}
	return token.KeySet{}
}

// refreshKeys returns the daemon's current keys. Concurrent callers share one fetch, which outlives ctx.
func (c *keyCache) refreshKeys(ctx context.Context) (token.KeySet, error) {
	results := c.fetches.DoChan("", func() (any, error) { return c.fetchKeys(context.WithoutCancel(ctx)), nil })
	select {
	case result := <-results:
		fetch := result.Val.(*keyFetch)
		return fetch.keys, fetch.err
	case <-ctx.Done():
		return token.KeySet{}, context.Cause(ctx)
	}
}

// fetchKeys requests the JWKS. Within minKeyFetchInterval of the last attempt, it returns that attempt's outcome.
func (c *keyCache) fetchKeys(ctx context.Context) *keyFetch {
	if lastFetch := c.lastAttempt.Load(); lastFetch != nil && time.Since(lastFetch.finishedAt) < minKeyFetchInterval {
		return lastFetch
	}
	ctx, cancel := context.WithTimeout(ctx, keyFetchTimeout)
	defer cancel()
	keys, _, err := transport.ExchangeJSON[token.KeySet](ctx, c.connection, transport.Call{Path: "/.well-known/jwks.json"})
	fetch := &keyFetch{err: err, finishedAt: time.Now()}
	if err == nil {
		fetch.keys = *keys
		c.lastSuccess.Store(fetch)
	}
	c.lastAttempt.Store(fetch)
	return fetch
}
