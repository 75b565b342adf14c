// Package client is the Go SDK for Parmana. An Agent requests permission to run an action. An Executor verifies
// the execution token of a permit. Package admin is the API for human users.
//
// Calls are retried if the daemon is temporarily unavailable or rate-limits them. Retrying is safe, because an
// approval yields at most one permit regardless of how often its request is sent.
package client

import (
	"net/http"

	"github.com/parmana/parmana/client/internal/transport"
)

// Config contains the settings for connecting to the daemon.
type Config struct {
	// URL is the daemon's address, such as https://parmana.example.com.
	URL string
	// AllowPlainHTTP permits http:// for hosts other than loopback, for a network that provides its own encryption.
	AllowPlainHTTP bool
	// Transport replaces http.DefaultTransport.
	Transport http.RoundTripper
}

// UnreachableError means that no response was received, so the call may or may not have been recorded. Retrying
// the same call is safe.
type UnreachableError = transport.UnreachableError
