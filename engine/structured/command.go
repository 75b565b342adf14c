package structured

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Command is the words of a simple command, after quote removal. It has at least one.
type Command []string

// MaxCommands is the number of simple commands above which a command line is indeterminate.
const MaxCommands = 256

// maxBracketCount bounds the nesting that reaches the recursive shell parser. It counts quoted brackets too.
const maxBracketCount = 500

var (
	errExpansion   = errors.New("has an expansion or a substitution")
	errControlFlow = errors.New("has control flow, a subshell or a declaration")
	errRedirection = errors.New("has a redirection")
)

// ParseCommands returns the simple commands of a shell command line. They may be joined by ;, &&, ||, | and
// line breaks, and every word must be a literal.
func ParseCommands(text string) ([]Command, error) {
	switch {
	case len(text) > MaxBytes:
		return nil, errTooLong
	case strings.ContainsFunc(text, func(r rune) bool { return isControl(r) && r != '\n' && r != '\t' }):
		return nil, errControlCharacter
	case strings.Count(text, "(")+strings.Count(text, "[")+strings.Count(text, "{") > maxBracketCount:
		return nil, fmt.Errorf("has more than %d opening brackets", maxBracketCount)
	case strings.Contains(text, "\\\n"):
		return nil, errors.New("has a line continuation")
	}
	file, err := syntax.NewParser(syntax.Variant(syntax.LangBash), syntax.KeepComments(true)).Parse(strings.NewReader(text), "")
	if err != nil {
		return nil, errors.New("is not valid shell syntax")
	}
	var commands []Command
	syntax.Walk(file, func(node syntax.Node) bool {
		if err != nil {
			return false
		}
		call, isCall := node.(*syntax.CallExpr)
		if !isCall {
			err = checkNode(node)
			return err == nil
		}
		var command Command
		command, err = parseCall(call)
		commands = append(commands, command)
		return false
	})
	if err != nil {
		return nil, err
	}
	if len(commands) > MaxCommands {
		return nil, fmt.Errorf("has more than %d commands", MaxCommands)
	}
	return commands, nil
}

// checkNode returns an error unless node only joins simple commands.
func checkNode(node syntax.Node) error {
	switch node := node.(type) {
	case nil, *syntax.File:
	case *syntax.Comment:
		// An interactive zsh runs the text after #.
		return errors.New("has a comment")
	case *syntax.BinaryCmd:
		if node.Op == syntax.PipeAll {
			return errRedirection
		}
	case *syntax.Stmt:
		switch {
		case len(node.Redirs) > 0:
			return errRedirection
		case node.Background:
			return errors.New("runs a command in the background")
		case node.Negated:
			return errControlFlow
		}
	default:
		return errControlFlow
	}
	return nil
}

func parseCall(call *syntax.CallExpr) (Command, error) {
	if len(call.Assigns) > 0 {
		return nil, errors.New("has a variable assignment")
	}
	command := make(Command, len(call.Args))
	for i, word := range call.Args {
		var err error
		if command[i], err = unquoteWord(word); err != nil {
			return nil, err
		}
	}
	return command, nil
}

// wordBuilder accumulates the value of a word, and in unquotedText, the same text with each quoted part as "_".
type wordBuilder struct{ value, unquotedText strings.Builder }

func unquoteWord(word *syntax.Word) (string, error) {
	var builder wordBuilder
	for _, part := range word.Parts {
		if err := builder.appendPart(part); err != nil {
			return "", err
		}
	}
	return builder.value.String(), checkUnquoted(builder.unquotedText.String())
}

func (b *wordBuilder) appendPart(part syntax.WordPart) error {
	switch part := part.(type) {
	case *syntax.Lit:
		return b.appendUnquoted(part.Value)
	case *syntax.SglQuoted:
		if !part.Dollar {
			b.appendQuoted(part.Value)
			return nil
		}
	case *syntax.DblQuoted:
		if !part.Dollar {
			return b.appendDoubleQuoted(part.Parts)
		}
	}
	return errExpansion
}

func (b *wordBuilder) appendQuoted(text string) {
	b.value.WriteString(text)
	b.unquotedText.WriteByte('_')
}

func (b *wordBuilder) appendUnquoted(literal string) error {
	for {
		plainText, escapedText, hasEscape := strings.Cut(literal, `\`)
		b.value.WriteString(plainText)
		b.unquotedText.WriteString(plainText)
		if !hasEscape {
			return nil
		}
		if escapedText == "" {
			return errors.New("ends in a backslash")
		}
		b.appendQuoted(escapedText[:1])
		literal = escapedText[1:]
	}
}

var (
	doubleQuoteEscapes = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\$`, `$`, "\\`", "`")
	// dollarEscapes leaves only the dollar signs that are not escaped.
	dollarEscapes = strings.NewReplacer(`\\`, "_", `\$`, "_")
)

func (b *wordBuilder) appendDoubleQuoted(parts []syntax.WordPart) error {
	b.appendQuoted("")
	for _, part := range parts {
		literal, isLiteral := part.(*syntax.Lit)
		// Shells differ in what may follow $, so only a final one is certain to be literal.
		if !isLiteral || strings.Contains(strings.TrimSuffix(dollarEscapes.Replace(literal.Value), "$"), "$") {
			return errExpansion
		}
		b.appendQuoted(doubleQuoteEscapes.Replace(literal.Value))
	}
	return nil
}

// checkUnquoted returns an error if sh, bash or zsh would expand the unquoted characters of a word.
func checkUnquoted(unquotedText string) error {
	switch {
	case strings.ContainsAny(unquotedText, "*?["):
		return errors.New("has a glob")
	case hasBraceExpansion(unquotedText):
		return errors.New("has a brace expansion")
	case strings.HasPrefix(unquotedText, "~"), strings.Contains(unquotedText, "=~"), strings.Contains(unquotedText, ":~"):
		return errors.New("has a tilde expansion")
	case strings.Contains(unquotedText, "$"), len(unquotedText) > 1 && unquotedText[0] == '=':
		return errExpansion
	}
	return nil
}

// literalBraces matches a pair of braces that contains no brace, comma or "..", such as the {u} in git's @{u}.
var literalBraces = regexp.MustCompile(`\{(?:\.?[^{},.])*\.?\}`)

// hasBraceExpansion reports whether a shell could find a brace expansion in the unquoted characters of a word.
// A comma or ".." outside the braces is literal only if every brace is paired, because bash expands {a},b}.
func hasBraceExpansion(unquotedText string) bool {
	_, textAfterBrace, _ := strings.Cut(unquotedText, "{")
	if !strings.Contains(textAfterBrace, ",") && !strings.Contains(textAfterBrace, "..") {
		return false
	}
	return strings.ContainsAny(literalBraces.ReplaceAllString(unquotedText, ""), "{}")
}
