// Package outbound validates the URLs in configuration documents, and provides the HTTP client that calls them.
package outbound

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"syscall"
	"time"
)

// CheckURL returns an error if the daemon must not call the URL in text. The error omits the URL, which may be
// secret.
func CheckURL(text string) error {
	parsedURL, err := url.Parse(text)
	if err != nil || parsedURL.Hostname() == "" || parsedURL.Scheme != "https" && parsedURL.Scheme != "http" {
		return errors.New("the value is not a URL such as https://erp.example.com/hooks/parmana")
	}
	address, parseErr := netip.ParseAddr(parsedURL.Hostname())
	switch {
	case parsedURL.User != nil:
		return errors.New("a URL must not contain a user name or password")
	case IsUnencrypted(parsedURL):
		return errors.New("plain http to a remote host is unencrypted; use https")
	case parseErr == nil:
		return CheckAddress(address)
	}
	return nil
}

// IsUnencrypted reports whether address uses plain HTTP with a host other than loopback.
func IsUnencrypted(address *url.URL) bool {
	return address.Scheme == "http" && address.Hostname() != "localhost" && !net.ParseIP(address.Hostname()).IsLoopback()
}

// metadataIPv6Address is the address of the EC2 metadata service, which is outside the link-local range.
var metadataIPv6Address = netip.MustParseAddr("fd00:ec2::254")

// CheckAddress rejects link-local and cloud metadata addresses, which can expose credentials, and multicast and
// unspecified addresses. Private addresses are allowed, because internal systems use them.
func CheckAddress(address netip.Addr) error {
	address = address.Unmap().WithZone("")
	if address.IsLinkLocalUnicast() || address.IsMulticast() || address.IsUnspecified() || address == metadataIPv6Address {
		return errors.New("link-local, multicast and unspecified addresses are not allowed")
	}
	return nil
}

// NewClient returns an HTTP client with timeout that follows no redirects and applies CheckAddress after DNS
// resolution.
func NewClient(timeout time.Duration) *http.Client {
	dialer := &net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		resolvedAddress, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return CheckAddress(resolvedAddress.Addr())
	}}
	return &http.Client{
		Timeout:       timeout,
		Transport:     &http.Transport{DialContext: dialer.DialContext, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}
