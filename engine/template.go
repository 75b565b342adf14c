package engine

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Template is a URL with placeholders such as {parameters.claimId}. A placeholder's value cannot change the
// host, or extend beyond its own path segment or query value.
type Template string

var placeholderSyntax = regexp.MustCompile(`\{[^{}]*\}`)

// ListPlaceholders returns the names of the template's placeholders.
func (t Template) ListPlaceholders() (names []string) {
	for _, placeholder := range placeholderSyntax.FindAllString(string(t), -1) {
		names = append(names, placeholder[1:len(placeholder)-1])
	}
	return names
}

// CheckSyntax returns an error unless the template is an HTTP or HTTPS URL with a fixed host, and each placeholder is
// a request path or one of extraNames.
func (t Template) CheckSyntax(extraNames ...string) error {
	for _, name := range t.ListPlaceholders() {
		if _, err := ParsePath(name); err != nil && !slices.Contains(extraNames, name) {
			return err
		}
	}
	prefix, _, _ := strings.Cut(string(t), "{")
	prefixURL, prefixErr := url.Parse(prefix)
	expandedURL := placeholderSyntax.ReplaceAllString(string(t), "x")
	_, expandedURLErr := url.Parse(expandedURL)
	switch {
	case prefixErr != nil || expandedURLErr != nil || prefixURL.Host == "" || prefixURL.User != nil || prefixURL.Scheme != "https" && prefixURL.Scheme != "http" || strings.ContainsAny(expandedURL, "{} "):
		return errors.New("the template is not a URL such as https://erp.example.com/claims/{parameters.claimId}")
	case prefix != string(t) && prefixURL.Path == "" && !strings.Contains(prefix, "?"):
		return errors.New("the template has a placeholder in its host; put a / before the first {")
	}
	return nil
}

// ExpandPlaceholders replaces each placeholder with the escaped string or number that lookUpValue returns for its name.
func (t Template) ExpandPlaceholders(lookUpValue func(name string) jsonvalue.Value) (expandedURL string, err error) {
	expandedURL = placeholderSyntax.ReplaceAllStringFunc(string(t), func(placeholder string) string {
		text, isName := ParseName(lookUpValue(placeholder[1 : len(placeholder)-1]))
		// Some servers unescape the path before routing, and would treat ./C-1 or C-1/ as C-1.
		parts := strings.Split(strings.NewReplacer(`\`, "/", ";", "/").Replace(text), "/")
		if !isName || slices.ContainsFunc(parts, func(part string) bool { return part == "" || part == "." || part == ".." }) {
			err = fmt.Errorf("the value of %s is missing, too long, or not valid as a URL path segment", placeholder)
		}
		return escapeURLComponent(text)
	})
	path, _, _ := strings.Cut(expandedURL, "?")
	if segments := strings.Split(path, "/"); err == nil && (slices.Contains(segments, ".") || slices.Contains(segments, "..")) {
		err = errors.New("the placeholder values form a . or .. segment, which would change the URL's path")
	}
	if err != nil {
		return "", err
	}
	return expandedURL, nil
}

func escapeURLComponent(name string) string {
	return strings.ReplaceAll(url.QueryEscape(name), "+", "%20")
}

// ParseName returns the text of a string or number. ok is false if the text is blank or longer than
// MaxSignedBytes.
func ParseName(value jsonvalue.Value) (name string, ok bool) {
	name = value.Text()
	if value.Kind() == jsonvalue.KindNumber {
		name = value.String()
	}
	return name, len(name) <= MaxSignedBytes && fold.NormalizeName(name) != ""
}

// readRequiredName applies ParseName to the value at path in request. consumer describes, for the denial, the
// signal, budget or source that requires the value.
func readRequiredName(path *Path, request *wire.Request, consumer string) (string, *Result) {
	value, _ := path.FindValue(request)
	name, ok := ParseName(value)
	switch {
	case ok:
		return name, nil
	case !value.IsPresent() || value.Kind() == jsonvalue.KindString && len(name) <= MaxSignedBytes:
		return "", newDenial(wire.CodeSignalMissing, "%s is missing, and %s requires a value at that path.", path.text, consumer)
	}
	return "", newDenial(wire.CodeSignalType, "%s must be a string or a number of at most %d bytes, because %s reads it.", path.text, MaxSignedBytes, consumer)
}
