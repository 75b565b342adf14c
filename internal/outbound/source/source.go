// Package source fetches signal values from external HTTP sources, and caches the responses.
package source

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/parmana/parmana/internal/outbound"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Limits on one request to a source.
const (
	RequestTimeout   = 3 * time.Second
	MaxResponseBytes = 64 << 10
)

const (
	// maxCacheBytes is the estimated size at which the response cache is cleared.
	maxCacheBytes = 32 << 20
	// cacheEntryOverheadBytes estimates the size of a cache entry, excluding its URL and body.
	cacheEntryOverheadBytes = 512
)

var httpClient = outbound.NewClient(RequestTimeout)

// Fetcher sends requests to sources. It is safe for concurrent use.
type Fetcher struct {
	Clock  func() time.Time
	Getenv func(name string) string
	Log    *slog.Logger

	mutex      sync.Mutex
	cache      map[cacheKey]wire.SourceResponse
	cacheBytes int
}

// cacheKey includes the digest of the source document, so that updating the document invalidates its responses.
type cacheKey struct {
	sourceDigest jsonvalue.Digest
	url          string
}

// FetchResponses sends requests concurrently, and returns the responses in the same order. The response to a failed
// request has Failure set.
func (f *Fetcher) FetchResponses(ctx context.Context, requests []statemachine.SourceRequest) []wire.SourceResponse {
	responses := make([]wire.SourceResponse, len(requests))
	var waitGroup sync.WaitGroup
	for i, request := range requests {
		waitGroup.Go(func() { responses[i] = f.getResponse(ctx, request) })
	}
	waitGroup.Wait()
	return responses
}

// getResponse returns a cached response whose age is less than request.MaxAge, or fetches and verifies a new one.
func (f *Fetcher) getResponse(ctx context.Context, request statemachine.SourceRequest) wire.SourceResponse {
	key := cacheKey{sourceDigest: request.Source.Digest, url: request.URL}
	now := f.Clock().UTC().Truncate(time.Millisecond)
	f.mutex.Lock()
	cachedResponse, isCached := f.cache[key]
	f.mutex.Unlock()
	if age := now.Sub(cachedResponse.RequestedAt); isCached && 0 <= age && age < request.MaxAge {
		return cachedResponse
	}
	response := wire.SourceResponse{Source: request.Source.Name, URL: request.URL, RequestedAt: now}
	bodyBytes, err := f.fetchClaims(ctx, request.Source.Source, &response)
	if err == nil {
		err = statemachine.VerifySourceResponse(request.Source.Source, &response)
	}
	if err != nil {
		return wire.SourceResponse{Source: response.Source, URL: response.URL, RequestedAt: now, Failure: err.Error()}
	}
	if request.MaxAge > 0 {
		f.cacheResponse(key, response, bodyBytes)
	}
	return response
}

func (f *Fetcher) cacheResponse(key cacheKey, response wire.SourceResponse, bodyBytes int) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.cacheBytes += bodyBytes + len(key.url) + cacheEntryOverheadBytes
	if f.cache == nil || f.cacheBytes > maxCacheBytes {
		f.cache = map[cacheKey]wire.SourceResponse{}
		f.cacheBytes = 0
	}
	f.cache[key] = response
}

// fetchClaims requests result.URL and sets result.Claims, and also result.Body and result.Signature if source has a
// public key. The returned error is sent to the agent and stored in the ledger, so network details are only logged.
func (f *Fetcher) fetchClaims(ctx context.Context, source *wire.Source, result *wire.SourceResponse) (bodyBytes int, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, result.URL, nil)
	if err != nil {
		return 0, errors.New("the source URL is invalid")
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set(wire.RequestLineHeader, result.FormatRequestLine())
	if source.TokenVariable != "" {
		token := strings.TrimSpace(f.Getenv(source.TokenVariable))
		if token == "" {
			return 0, fmt.Errorf("%s is not set in the daemon's environment", source.TokenVariable)
		}
		request.Header.Set("Authorization", "Bearer "+token)
	}
	var body []byte
	response, err := httpClient.Do(request)
	if err == nil {
		defer response.Body.Close()
		body, err = io.ReadAll(io.LimitReader(response.Body, MaxResponseBytes+1))
	}
	switch {
	case err != nil:
		f.Log.Warn("source request failed", "source", source.Name, "error", errors.Unwrap(err))
		return 0, fmt.Errorf("the connection failed, or the request timed out after %s", RequestTimeout)
	case response.StatusCode != http.StatusOK:
		return 0, fmt.Errorf("the response has HTTP status %d", response.StatusCode)
	case len(body) > MaxResponseBytes:
		return 0, fmt.Errorf("the response body exceeds %d KiB", MaxResponseBytes>>10)
	}
	// The claims are nested in a ledger entry, so their encoding must itself be within the parser's limits.
	result.Claims, err = source.ExtractClaims(body)
	if err == nil {
		encodedClaims := result.Claims.AppendCanonical(nil)
		if len(encodedClaims) > MaxResponseBytes {
			return 0, fmt.Errorf("the extracted claims exceed %d KiB", MaxResponseBytes>>10)
		}
		_, err = jsonvalue.Parse(encodedClaims)
	}
	if err != nil || !utf8.Valid(body) {
		return 0, errors.New("the response body is not strict JSON in UTF-8")
	}
	if source.PublicKey != nil {
		result.Body = string(body)
		result.Signature, _ = base64.StdEncoding.DecodeString(response.Header.Get(wire.SignatureHeader))
	}
	return len(body), nil
}
