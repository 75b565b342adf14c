package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/server/httpserver"
)

// openListener listens on config.ListenAddress, with TLS if configured, and returns the listener and its URL.
func openListener(config Config) (net.Listener, string, error) {
	address, err := net.ResolveTCPAddr("tcp", config.ListenAddress)
	if err != nil {
		return nil, "", fmt.Errorf("--listen must be a host and port, such as 127.0.0.1:8750: %w", err)
	}
	var tlsConfig *tls.Config
	switch {
	case (config.TLSCertPath == "") != (config.TLSKeyPath == ""):
		return nil, "", errors.New("--tls-cert and --tls-key must be set together, even if they name the same file")
	case config.TLSCertPath != "":
		loader := &certificateLoader{config: config, reloadLimiter: rate.Sometimes{Interval: 10 * time.Second}}
		if err := loader.loadKeyPair(); err != nil {
			return nil, "", fmt.Errorf("--tls-cert and --tls-key must both name PEM files: %w", err)
		}
		tlsConfig = &tls.Config{GetCertificate: loader.getCertificate, MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}}
	case !address.IP.IsLoopback() && !config.IsBehindProxy:
		return nil, "", fmt.Errorf("%s is not a loopback address, so tokens would be sent unencrypted; pass --tls-cert and --tls-key, or --behind-proxy if a proxy serves TLS", config.ListenAddress)
	}
	listener, err := httpserver.Listen(address)
	switch {
	case err != nil:
		return nil, "", err
	case tlsConfig != nil:
		return tls.NewListener(listener, tlsConfig), "https://" + listener.Addr().String(), nil
	}
	return listener, "http://" + listener.Addr().String(), nil
}

// resolvePublicURL returns the daemon's public URL, which is the base of every link and the origin of every
// passkey. The URL comes from config or localURL, never from a request's headers.
func resolvePublicURL(config Config, localURL string) (*url.URL, error) {
	parsedLocalURL, _ := url.Parse(localURL)
	if config.PublicURL == "" && !config.IsBehindProxy && net.ParseIP(parsedLocalURL.Hostname()).IsLoopback() {
		parsedLocalURL.Host = "localhost:" + parsedLocalURL.Port()
		return parsedLocalURL, nil
	}
	publicURL, err := url.Parse(config.PublicURL)
	if err != nil || publicURL.Host == "" || publicURL.User != nil || publicURL.RawQuery+publicURL.Fragment != "" || publicURL.Scheme != "https" && (config.IsBehindProxy || config.TLSCertPath != "") {
		return nil, errors.New("--public-url must be the URL that users open, such as https://parmana.example.com; an https URL is required with a non-loopback --listen address or --behind-proxy")
	}
	if _, err := approvals.ParseRelyingParty(publicURL); err != nil {
		return nil, fmt.Errorf("--public-url %s cannot be used: %w", config.PublicURL, err)
	}
	return publicURL, nil
}

// serveMetrics serves handler at address, unless address is empty. Metrics use a separate listener because they
// require no authentication.
func serveMetrics(ctx context.Context, address string, handler http.Handler) (url string, stop func(), err error) {
	if address == "" {
		return "", func() {}, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return "", nil, fmt.Errorf("--metrics-listen must be an unused host and port, such as 127.0.0.1:9750: %w", err)
	}
	server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second}
	go func() { _ = server.Serve(listener) }()
	return "http://" + listener.Addr().String() + "/metrics", func() { _ = server.Close() }, nil
}

// certificateLoader reloads the TLS key pair during handshakes, at most once per reload.Interval, so that a
// certificate renewal requires no restart.
type certificateLoader struct {
	config             Config
	currentCertificate atomic.Pointer[tls.Certificate]
	reloadLimiter      rate.Sometimes
}

func (c *certificateLoader) loadKeyPair() error {
	keyPair, err := tls.LoadX509KeyPair(c.config.TLSCertPath, c.config.TLSKeyPath)
	if err == nil {
		c.currentCertificate.Store(&keyPair)
	}
	return err
}

func (c *certificateLoader) getCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.reloadLimiter.Do(func() {
		if err := c.loadKeyPair(); err != nil {
			c.config.Service.Log.Warn("cannot reload --tls-cert and --tls-key; continuing with the previous certificate", "error", err)
		}
	})
	return c.currentCertificate.Load(), nil
}
