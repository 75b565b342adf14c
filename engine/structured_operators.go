package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/parmana/parmana/engine/structured"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// The operators that parse text. Package structured has their parsers. The value of each is a string or an
// array of strings, and a signal that does not parse makes the condition Unknown.
const (
	// PathWithin is true if the signal is an absolute path in one of the directories.
	PathWithin Operator = "path_within"
	// URLWithin is true if the signal is a URL with the scheme, host and port of one prefix, and within its path.
	URLWithin Operator = "url_within"
	// CommandIn is true, under PolarityPermit, if the signal has a simple command and each starts with the words of one
	// listed command. Under PolarityDeny it is true if any simple command does.
	CommandIn Operator = "command_in"
)

// IsStructured reports whether the operator is PathWithin, URLWithin or CommandIn.
func (o Operator) IsStructured() bool { return structuredSyntaxes[operators[o].test] != nil }

// Polarity is the effect of a condition that is true.
type Polarity uint8

const (
	// PolarityDeny is the polarity of reject rules, and of deny and escalate guards.
	PolarityDeny Polarity = iota
	// PolarityPermit is the polarity of approve rules and allow guards.
	PolarityPermit
)

// GetPolarity returns the polarity of the rule's condition.
func (r *Rule) GetPolarity() Polarity {
	if r.Outcome.Action == wire.Approve {
		return PolarityPermit
	}
	return PolarityDeny
}

// GetPolarity returns the polarity of the guard's conditions.
func (g *GuardSpec) GetPolarity() Polarity {
	if g.Effect == wire.GuardAllow {
		return PolarityPermit
	}
	return PolarityDeny
}

// structuredSyntax is the syntax of a structured operator's signal and operands.
//
// A parsed text is a list of locations: strings in which slashes separate components, so that
// locationSet compares them. A path or URL has one location. A command line has one for each simple
// command, with the words as components.
type structuredSyntax struct {
	// operandSyntax completes the sentence "OPERATOR requires".
	operandSyntax string
	// parseText returns a single location as a string, and a command line's as an array.
	parseText func(text string) (jsonvalue.Value, error)
	// checkOperand is called with a text that parseText has accepted.
	checkOperand func(text string) error
	// resolveLocations returns the locations of a text that parseText has accepted, as the most permissive interpreter would
	// read them. foldText is applied to each component.
	resolveLocations func(text string, foldText func(string) string) []string
}

var structuredSyntaxes = map[test]*structuredSyntax{
	testPathWithin: {
		operandSyntax: `absolute directories, such as ["/share/drafts"]`,
		parseText: func(text string) (jsonvalue.Value, error) {
			normalizedPath, err := structured.ParsePath(text)
			return jsonvalue.String(normalizedPath), err
		},
		checkOperand: checkNoWildcard,
		resolveLocations: func(text string, foldText func(string) string) []string {
			normalizedPath, _ := structured.ParsePath(text)
			return []string{foldText(normalizedPath), foldText(structured.ResolvePath(text))}
		},
	},
	testURLWithin: {
		operandSyntax: `URL prefixes, such as ["https://docs.example.com/guide"]`,
		parseText: func(text string) (jsonvalue.Value, error) {
			url, err := structured.ParseURL(text)
			return jsonvalue.String(url.String()), err
		},
		checkOperand: func(text string) error {
			if strings.ContainsAny(text, "?#") {
				return errors.New("has a query or a fragment, which is never compared; remove it")
			}
			return checkNoWildcard(text)
		},
		resolveLocations: func(text string, foldText func(string) string) []string {
			url, _ := structured.ParseURL(text)
			return []string{foldText(url.Resolve().String())}
		},
	},
	testCommandIn: {
		operandSyntax: `commands, such as ["git status", "ls"]`,
		parseText: func(text string) (jsonvalue.Value, error) {
			commands, err := structured.ParseCommands(text)
			locations := make([]jsonvalue.Value, len(commands))
			for i, command := range commands {
				locations[i] = jsonvalue.String(joinWords(command))
			}
			return jsonvalue.Array(locations...), err
		},
		checkOperand: func(text string) error {
			if commands, _ := structured.ParseCommands(text); len(commands) != 1 || commands[0][0] == "" {
				return errors.New("is not exactly one command; list each command as its own string")
			}
			return nil
		},
		resolveLocations: resolveCommands,
	},
}

func checkNoWildcard(text string) error {
	if strings.Contains(text, "*") {
		return errors.New("has a wildcard; remove it, because the prefix already matches all of its descendants")
	}
	if text != strings.TrimRight(text, " ") {
		return errors.New("ends in a space; remove it")
	}
	return nil
}

// joinWords returns the location of command. NUL, which no word can contain, replaces each slash in a word.
func joinWords(command structured.Command) string {
	var location strings.Builder
	for _, word := range command {
		location.WriteString(strings.ReplaceAll(word, "/", "\x00"))
		location.WriteByte('/')
	}
	return location.String()
}

// resolveCommands removes each program's directory and .exe suffix, and cleans each absolute path argument.
func resolveCommands(text string, foldText func(string) string) (locations []string) {
	commands, _ := structured.ParseCommands(text)
	for _, command := range commands {
		for i, word := range command {
			if i == 0 || strings.HasPrefix(word, "/") {
				word = structured.ResolvePath(word)
			}
			command[i] = foldText(word)
		}
		program := command[0][strings.LastIndex(command[0], "/")+1:]
		command[0] = strings.TrimSuffix(program, ".exe")
		locations = append(locations, joinWords(command))
	}
	return locations
}

// listOperands returns the items of an array, or else value alone.
func listOperands(value jsonvalue.Value) []jsonvalue.Value {
	if value.Kind() == jsonvalue.KindArray {
		return value.Items()
	}
	return []jsonvalue.Value{value}
}

func compileStructuredOperands(n *node, _ jsonvalue.Kind, value jsonvalue.Value) error {
	syntax := structuredSyntaxes[n.test]
	operands := listOperands(value)
	if len(operands) == 0 || slices.ContainsFunc(operands, func(operand jsonvalue.Value) bool { return operand.Kind() != jsonvalue.KindString }) {
		return fmt.Errorf("requires one or more %s", syntax.operandSyntax)
	}
	n.value = value
	n.parents = &locationSet{}
	for _, operand := range operands {
		parsedValue, err := syntax.parseText(operand.Text())
		if err == nil {
			err = syntax.checkOperand(operand.Text())
		}
		if err != nil {
			return fmt.Errorf("requires %s, and %s %w", syntax.operandSyntax, hint.QuoteText(operand.Text()), err)
		}
		n.parents.addLocation(listOperands(parsedValue)[0].Text())
	}
	return nil
}

// parseSignal returns signalValue as the structured test n reads it, or the absent value and the cause.
func (n *node) parseSignal(signalValue jsonvalue.Value) (jsonvalue.Value, error) {
	if !signalValue.IsPresent() {
		return jsonvalue.Value{}, nil
	}
	parsedValue, err := structuredSyntaxes[n.test].parseText(signalValue.Text())
	if err != nil {
		return jsonvalue.Value{}, err
	}
	return parsedValue, nil
}

// evaluateParsedValue evaluates a structured test on a result of parseSignal.
func (n *node) evaluateParsedValue(parsedValue jsonvalue.Value) Truth {
	isListed := func(location jsonvalue.Value) bool { return n.parents.containsAncestor(location.Text()) }
	isUnlisted := func(location jsonvalue.Value) bool { return !isListed(location) }
	switch locations := parsedValue.Items(); {
	case !parsedValue.IsPresent():
		return Unknown
	case parsedValue.Kind() == jsonvalue.KindString:
		return convertBool(isListed(parsedValue))
	case n.polarity == PolarityPermit:
		return convertBool(len(locations) > 0 && !slices.ContainsFunc(locations, isUnlisted))
	default:
		return convertBool(slices.ContainsFunc(locations, isListed))
	}
}

func convertBool(isTrue bool) Truth {
	if isTrue {
		return True
	}
	return False
}

// locationSet stores locations without their trailing slashes.
type locationSet struct {
	members   map[string]bool
	maxLength int
}

func (s *locationSet) addLocation(location string) {
	if s.members == nil {
		s.members = map[string]bool{}
	}
	s.members[strings.TrimSuffix(location, "/")] = true
	s.maxLength = max(s.maxLength, len(location))
}

// containsAncestor reports whether location is a member or is beneath one.
func (s *locationSet) containsAncestor(location string) bool {
	for endOffset := range min(len(location), s.maxLength) + 1 {
		if (endOffset == len(location) || location[endOffset] == '/') && s.members[location[:endOffset]] {
			return true
		}
	}
	return false
}
