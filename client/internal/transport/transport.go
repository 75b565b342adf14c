// Package transport makes the HTTP calls of packages client and admin.
package transport

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/parmana/parmana/internal/outbound"
	"github.com/parmana/parmana/wire"
)

// Paths whose responses differ from the usual 200 with JSON.
const (
	DecisionsPath = "/v1/decisions"
	LedgerPath    = "/v1/ledger"
)

// Config has the fields of client.Config.
type Config struct {
	URL            string
	AllowPlainHTTP bool
	Transport      http.RoundTripper
}

// UnreachableError means that no response was received, so the call may or may not have been recorded. Retrying
// the same call is safe.
type UnreachableError struct{ Err error }

func (e *UnreachableError) Error() string { return "no response from the daemon: " + e.Err.Error() }
func (e *UnreachableError) Unwrap() error { return e.Err }

const (
	maxResponseBytes = 64 << 20
	callTimeout      = 90 * time.Second
	maxAttempts      = 5
)

// Connection sends requests to one daemon.
type Connection struct {
	BaseURL string
	Client  *http.Client
}

// Connect validates config and returns its connection. It sends nothing.
func Connect(config Config) (*Connection, error) {
	parsedURL, err := url.Parse(config.URL)
	if err != nil || parsedURL.Host == "" || parsedURL.User != nil || parsedURL.Scheme != "http" && parsedURL.Scheme != "https" {
		return nil, errors.New("the daemon's URL must have the form https://parmana.example.com or http://127.0.0.1:8750")
	}
	if outbound.IsUnencrypted(parsedURL) && !config.AllowPlainHTTP {
		return nil, fmt.Errorf("%s would send credentials unencrypted; use https, or allow plain HTTP explicitly", config.URL)
	}
	return &Connection{BaseURL: strings.TrimRight(config.URL, "/"), Client: &http.Client{
		Transport: config.Transport,
		Timeout:   callTimeout,
		// Redirects are not followed, so that only the configured URL can respond.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Call is one HTTP request: a POST if it has a body.
type Call struct {
	Path          string
	Query         url.Values
	Authorization string
	Body          []byte
}

// Response is the status and body of a response.
type Response struct {
	StatusCode int
	Body       []byte
}

// ExchangeJSON sends request and decodes the JSON response. It ignores unknown fields, which a later daemon may add.
func ExchangeJSON[T any](ctx context.Context, c *Connection, request Call) (result *T, status int, err error) {
	response, err := c.SendRequest(ctx, request)
	if err != nil {
		return nil, 0, err
	}
	result = new(T)
	if err := json.Unmarshal(response.Body, result); err != nil {
		return nil, 0, fmt.Errorf("%s did not return a Parmana API response: %s", c.BaseURL, err.Error())
	}
	return result, response.StatusCode, nil
}

// SendRequest sends request, with up to maxAttempts attempts if the error is transient.
func (c *Connection) SendRequest(ctx context.Context, request Call) (Response, error) {
	retryPolicy := backoff.NewExponentialBackOff()
	retryPolicy.InitialInterval = 100 * time.Millisecond
	retryPolicy.Multiplier = 2
	response, err := backoff.Retry(ctx, func() (Response, error) {
		response, err := c.sendOnce(ctx, request)
		if err != nil && !IsTransient(err) {
			err = backoff.Permanent(err)
		}
		return response, err
	}, backoff.WithBackOff(retryPolicy), backoff.WithMaxTries(maxAttempts))
	if retryErr := backoff.AsRetryError(err); retryErr != nil {
		err = cmp.Or(context.Cause(ctx), retryErr.LastErr)
	}
	return response, err
}

// BuildQuery returns the non-empty elements of values as query parameters.
func BuildQuery(values map[string]string) url.Values {
	query := url.Values{}
	for name, value := range values {
		if value != "" {
			query.Set(name, value)
		}
	}
	return query
}

// IsTransient reports whether the same call may succeed later.
func IsTransient(err error) bool {
	if problem, ok := errors.AsType[*wire.Problem](err); ok {
		return problem.Code == wire.CodeUnavailable || problem.Code == wire.CodeRateLimited
	}
	_, isUnreachable := errors.AsType[*UnreachableError](err)
	return isUnreachable
}

func (c *Connection) sendOnce(ctx context.Context, request Call) (Response, error) {
	method := http.MethodGet
	requestURL := c.BaseURL + request.Path
	if request.Body != nil {
		method = http.MethodPost
	}
	if len(request.Query) > 0 {
		requestURL += "?" + request.Query.Encode()
	}
	httpRequest, err := http.NewRequestWithContext(ctx, method, requestURL, bytes.NewReader(request.Body))
	if err != nil {
		return Response{}, err
	}
	httpRequest.Header.Set("Content-Type", "application/json")
	if request.Authorization != "" {
		httpRequest.Header.Set("Authorization", request.Authorization)
	}
	response, err := c.Client.Do(httpRequest)
	if _, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err); isUntrusted {
		return Response{}, fmt.Errorf("%w; if a private CA issued the certificate, add that CA to this machine's trust store, or set SSL_CERT_FILE on Linux", err)
	}
	if err != nil {
		return Response{}, &UnreachableError{Err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	if err != nil {
		return Response{}, &UnreachableError{Err: err}
	}
	problem := new(wire.Problem)
	switch contentType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")); {
	case contentType == "application/problem+json" && json.Unmarshal(body, problem) == nil:
		return Response{}, problem
	case response.StatusCode >= http.StatusInternalServerError:
		return Response{}, &UnreachableError{Err: fmt.Errorf("%s responded with status %d", c.BaseURL, response.StatusCode)}
	case contentType != "application/json" && request.Path != LedgerPath || response.StatusCode != http.StatusOK && request.Path != DecisionsPath:
		return Response{}, fmt.Errorf("%s responded with status %d and no Parmana API response; check the URL", c.BaseURL, response.StatusCode)
	}
	return Response{StatusCode: response.StatusCode, Body: body}, nil
}
