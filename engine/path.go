package engine

import (
	"fmt"
	"slices"
	"strings"

	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Path addresses a value in a request: action, target, or parameters followed by keys. FindValue returns the absent
// value for the zero Path.
type Path struct {
	text string
	keys []jsonvalue.Key
}

// ParsePath parses the dotted path text.
func ParsePath(text string) (Path, error) {
	if text == "action" || text == "target" {
		return Path{text: text}, nil
	}
	names := strings.Split(text, ".")
	if len(names) < 2 || names[0] != "parameters" || slices.Contains(names, "") {
		return Path{}, fmt.Errorf("%s is not a request path; write action, target, or a parameter path such as parameters.amount", hint.QuoteText(text))
	}
	path := Path{text: text}
	for _, name := range names[1:] {
		path.keys = append(path.keys, jsonvalue.NewKey(name))
	}
	return path, nil
}

func (p *Path) String() string { return p.text }

// FindValue returns the value at the path in request. lookalikeKey is a key in request that differs only in case from a
// key of the path, and that a case-insensitive executor might read instead.
func (p *Path) FindValue(request *wire.Request) (value jsonvalue.Value, lookalikeKey string) {
	switch {
	case len(p.keys) > 0:
		value = request.Parameters
		for _, key := range p.keys {
			if value, lookalikeKey = value.Find(key); lookalikeKey != "" {
				break
			}
		}
	case p.text == "action":
		value = jsonvalue.String(request.Action)
	case p.text == "target" && request.Target != "":
		// An empty target has the digest of an absent one, so it must produce the same decision.
		value = jsonvalue.String(request.Target)
	}
	return value, lookalikeKey
}

// MatchPattern reports whether name matches pattern, in which * matches any sequence of characters.
func MatchPattern(pattern, name string) bool {
	prefix, remainder, hasWildcard := strings.Cut(pattern, "*")
	if !hasWildcard {
		return pattern == name
	}
	name, isMatch := strings.CutPrefix(name, prefix)
	for isMatch {
		var part string
		part, remainder, hasWildcard = strings.Cut(remainder, "*")
		if !hasWildcard {
			return strings.HasSuffix(name, part)
		}
		_, name, isMatch = strings.Cut(name, part)
	}
	return false
}
