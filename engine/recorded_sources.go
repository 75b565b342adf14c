package engine

import (
	"slices"
	"strings"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// FindRecordedValue returns the value of s in the source responses that were recorded for request, perhaps under
// another policy. It returns the zero Value unless exactly one recorded URL has the subject of s.
//
// The source's URL template at the time of the decision is not recorded, so the subject's position is inferred.
func (s *SourcedSignal) FindRecordedValue(responses []wire.SourceResponse, request *wire.Request) jsonvalue.Value {
	subjectValue, _ := s.subjectPath.FindValue(request)
	subject, isName := ParseName(subjectValue)
	if !isName {
		return jsonvalue.Value{}
	}
	var requestURIs []string
	var claims []jsonvalue.Value
	for _, response := range responses {
		// Format 1 records one copy of a response per signal, and the decision used the first copy.
		if uri := trimOrigin(response.URL); response.Source == s.Source && !slices.Contains(requestURIs, uri) {
			requestURIs = append(requestURIs, uri)
			claims = append(claims, response.Claims)
		}
	}
	var matchingClaims []jsonvalue.Value
	for index, uri := range requestURIs {
		if canBeSubject(escapeURLComponent(subject), uri, requestURIs) && !hasLongerName(request, subject, uri) {
			matchingClaims = append(matchingClaims, claims[index])
		}
	}
	if len(matchingClaims) != 1 {
		return jsonvalue.Value{}
	}
	return matchingClaims[0].Get(s.Claim)
}

// trimOrigin returns the path and query of sourceURL. A template has no placeholder before them.
func trimOrigin(sourceURL string) string {
	_, urlWithoutScheme, _ := strings.Cut(sourceURL, "://")
	if pathOffset := strings.IndexAny(urlWithoutScheme, "/?"); pathOffset >= 0 {
		return urlWithoutScheme[pathOffset:]
	}
	return ""
}

// canBeSubject reports whether escapedSubject can be the subject in uri. One request's siblingURIs for a
// source differ only in their subjects, so they share the text before the first placeholder and after the last.
func canBeSubject(escapedSubject, uri string, siblingURIs []string) bool {
	hasSharedPrefix, hasSharedSuffix := false, false
	for offset := range len(uri) {
		suffix, isOccurrence := strings.CutPrefix(uri[offset:], escapedSubject)
		if !isOccurrence {
			continue
		}
		hasSharedPrefix = hasSharedPrefix || !slices.ContainsFunc(siblingURIs, func(siblingURI string) bool { return !strings.HasPrefix(siblingURI, uri[:offset]) })
		hasSharedSuffix = hasSharedSuffix || !slices.ContainsFunc(siblingURIs, func(siblingURI string) bool { return !strings.HasSuffix(siblingURI, suffix) })
		if !hasSharedPrefix {
			return false
		}
	}
	return hasSharedSuffix
}

// hasLongerName reports whether subject occurs in uri only as part of another value of request, as C-1 does in C-12.
func hasLongerName(request *wire.Request, subject, uri string) bool {
	var coversSubject func(jsonvalue.Value) bool
	coversSubject = func(value jsonvalue.Value) bool {
		if name, isName := ParseName(value); isName && name != subject && strings.Contains(name, subject) {
			return !strings.Contains(strings.ReplaceAll(uri, escapeURLComponent(name), " "), escapeURLComponent(subject))
		}
		return slices.ContainsFunc(value.Items(), coversSubject) ||
			slices.ContainsFunc(value.Members(), func(member jsonvalue.Member) bool { return coversSubject(member.Value) })
	}
	return coversSubject(jsonvalue.String(request.Target)) || coversSubject(request.Parameters)
}
