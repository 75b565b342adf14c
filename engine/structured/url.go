package structured

import (
	"errors"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/internal/text/ucd"
)

// URL is an absolute URL without its query and fragment.
type URL struct {
	// Scheme and Host are in lower case. Port is empty for the scheme's default port.
	Scheme, Host, Port string
	// Path is as written, and starts with a slash.
	Path string
}

// String returns the URL's canonical text.
func (u URL) String() string {
	if u.Port == "" {
		return u.Scheme + "://" + u.Host + u.Path
	}
	return u.Scheme + "://" + u.Host + ":" + u.Port + u.Path
}

// Resolve returns the URL without a trailing dot in its host, and with ResolvePath applied to its path.
func (u URL) Resolve() URL {
	u.Host = strings.TrimSuffix(u.Host, ".")
	u.Path = ResolvePath(u.Path)
	return u
}

// The grammar is stricter than package net/url's, whose accepted inputs change between Go releases.
var (
	urlSyntax       = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://([^/?#]*)([^?#]*)`)
	authoritySyntax = regexp.MustCompile(`^((?:[A-Za-z0-9_-]+\.)*[A-Za-z0-9_-]+\.?|\[[0-9A-Fa-f:]+\])(?::([0-9]+))?$`)
	numericHost     = regexp.MustCompile(`(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)\.?$`)
	invalidEscape   = regexp.MustCompile(`%[0-9A-Fa-f]?(?:[^0-9A-Fa-f]|$)`)
)

var defaultPorts = map[string]uint64{"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21}

// ParseURL parses an absolute URL that has a host.
func ParseURL(text string) (URL, error) {
	switch {
	case len(text) > MaxBytes:
		return URL{}, errTooLong
	case strings.ContainsFunc(text, isControl):
		return URL{}, errControlCharacter
	case strings.ContainsFunc(text, ucd.IsSpace):
		return URL{}, errors.New("has white space, which a URL must percent-encode")
	case strings.Contains(text, `\`):
		return URL{}, errors.New("has a backslash")
	}
	parts := urlSyntax.FindStringSubmatch(text)
	if parts == nil {
		return URL{}, errors.New("is not an absolute URL such as https://example.com/docs")
	}
	parsedURL := URL{Scheme: fold.FoldCase(parts[1]), Path: parts[3]}
	if parsedURL.Scheme == "file" {
		return URL{}, errors.New("is a file: URL, which names a local path")
	}
	if err := parsedURL.setAuthority(parts[2]); err != nil {
		return URL{}, err
	}
	if parsedURL.Path == "" {
		parsedURL.Path = "/"
	}
	if invalidEscape.MatchString(parsedURL.Path) || !utf8.ValidString(decodePercent(parsedURL.Path)) {
		return URL{}, errors.New("has a path that is not percent-encoded UTF-8")
	}
	if err := checkSegments(parsedURL.Path, len(".")); err != nil {
		return URL{}, err
	}
	return parsedURL, nil
}

func (u *URL) setAuthority(authority string) (err error) {
	parts := authoritySyntax.FindStringSubmatch(authority)
	switch {
	case strings.Contains(authority, "@"):
		return errors.New("has a user name or password before its host")
	case !ucd.IsASCII(authority):
		return errors.New("has a host that is not ASCII; an internationalized name must be in its xn-- form")
	case parts == nil:
		return errors.New("has no valid host and port; a host has only letters, digits, dots, - and _")
	}
	u.Host, err = canonicalizeHost(fold.FoldCase(parts[1]))
	if err != nil || parts[2] == "" {
		return err
	}
	port, err := strconv.ParseUint(parts[2], 10, 16)
	if err != nil || port == 0 {
		return errors.New("has a port outside 1 to 65535")
	}
	if port != defaultPorts[u.Scheme] {
		u.Port = strconv.FormatUint(port, 10)
	}
	return nil
}

// canonicalizeHost rejects the alternative spellings of an IPv4 address, such as 0x7f.1 and [::ffff:7f00:1].
func canonicalizeHost(host string) (string, error) {
	isIPv6 := host[0] == '['
	if !isIPv6 && !numericHost.MatchString(host) {
		return host, nil
	}
	address, err := netip.ParseAddr(strings.Trim(host, "[]"))
	switch {
	case err != nil || address.Is4In6():
		return "", errors.New("has a numeric host that is neither four decimal numbers nor a plain IPv6 address")
	case isIPv6:
		return "[" + address.String() + "]", nil
	}
	return host, nil
}
