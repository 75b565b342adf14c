// Package patterns compiles the regular expressions of policies, guards and playbooks.
//
// Package regexp reads the toolchain's Unicode tables for \p classes and for (?i). This package rewrites both
// into explicit character classes from package ucd, so a pattern matches the same text under every toolchain.
package patterns

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/parmana/parmana/internal/text/ucd"
)

// Compile is regexp.Compile under the pinned Unicode version.
func Compile(expression string) (*regexp.Regexp, error) {
	if !strings.Contains(expression, `\p`) && !strings.Contains(expression, `\P`) && !strings.Contains(expression, "(?") {
		return regexp.Compile(expression)
	}
	if _, err := syntax.Parse(expression, syntax.Perl); err != nil {
		return nil, err
	}
	return (&rewriter{remainingInput: expression}).compileExpression()
}

// rewriter copies a valid regular expression, and expands each token that depends on Unicode tables.
type rewriter struct {
	remainingInput string
	output         strings.Builder
	err            error

	// ignoreCase is the flag i, and ignoreCaseStack stores its value outside each open group.
	ignoreCase      bool
	ignoreCaseStack []bool

	// alwaysIgnoreCase overrides the flag i. addLookalikes makes literals match their ASCII look-alikes, and
	// negated classes exclude those of their members.
	alwaysIgnoreCase, addLookalikes bool
	// hasCasedLiteral is set once a literal outside a class has had a case variant.
	hasCasedLiteral bool
}

// Tokens of RE2 syntax, each at the start of the input.
var (
	flagsToken        = regexp.MustCompile(`^\(\?([imsU]*)(?:-([imsU]+))?([:)])`)
	groupToken        = regexp.MustCompile(`^\((?:\?P?<\w+>)?`)
	operatorToken     = regexp.MustCompile(`^(?:[|^$.*+?]|\\[AbBz]|\{(?:0|[1-9]\d*)(?:,(?:0|[1-9]\d*)?)?\})`)
	quotationToken    = regexp.MustCompile(`^(?s)\\Q(.*?)(?:\\E|$)`)
	unicodeClassToken = regexp.MustCompile(`^\\([pP])(?:\{(\^?)([^}]*)\}|(.))`)
	perlClassToken    = regexp.MustCompile(`^\\[dswDSW]`)
	posixClassToken   = regexp.MustCompile(`^\[:(\^?)([a-z]+):\]`)
	escapeToken       = regexp.MustCompile(`^(?s)(?:\\x\{[0-9A-Fa-f]+\}|\\x..|\\[0-7]{1,3}|\\.)`)
)

func (w *rewriter) compileExpression() (*regexp.Regexp, error) {
	for w.remainingInput != "" {
		w.rewriteToken()
	}
	if w.err != nil {
		return nil, w.err
	}
	return regexp.Compile(w.output.String())
}

// consumeToken returns the submatches of token and advances past it, or returns nil.
func (w *rewriter) consumeToken(token *regexp.Regexp) []string {
	submatches := token.FindStringSubmatch(w.remainingInput)
	if submatches != nil {
		w.remainingInput = w.remainingInput[len(submatches[0]):]
	}
	return submatches
}

func (w *rewriter) consumePrefix(prefix string) (isFound bool) {
	w.remainingInput, isFound = strings.CutPrefix(w.remainingInput, prefix)
	return isFound
}

func (w *rewriter) rewriteToken() {
	if !strings.ContainsAny(w.remainingInput[:1], `\()[{|^$.*+?`) {
		w.writeLiteral(w.consumeCharacter())
	} else if flags := w.consumeToken(flagsToken); flags != nil {
		w.rewriteFlags(flags[1], flags[2], flags[3])
	} else if group := w.consumeToken(groupToken); group != nil {
		w.ignoreCaseStack = append(w.ignoreCaseStack, w.ignoreCase)
		w.output.WriteString(group[0])
	} else if w.consumePrefix(")") {
		last := len(w.ignoreCaseStack) - 1
		w.ignoreCase = w.ignoreCaseStack[last]
		w.ignoreCaseStack = w.ignoreCaseStack[:last]
		w.output.WriteString(")")
	} else if operator := w.consumeToken(operatorToken); operator != nil {
		w.output.WriteString(operator[0])
	} else if quotation := w.consumeToken(quotationToken); quotation != nil {
		w.output.WriteString(`\Q\E`) // separates the operators on both sides of an empty quotation
		for _, r := range quotation[1] {
			w.writeLiteral(r)
		}
	} else if w.consumePrefix("[") {
		w.writeClass(w.consumeBracketClass())
	} else if class, isFound := w.consumeEscapedClass(); isFound {
		w.writeClass(class)
	} else {
		w.writeLiteral(w.consumeCharacter())
	}
}

// rewriteFlags writes (?enabledFlags-disabledFlags followed by terminator, ")" or ":", with the flag i always disabled.
func (w *rewriter) rewriteFlags(enabledFlags, disabledFlags, terminator string) {
	if terminator == ":" {
		w.ignoreCaseStack = append(w.ignoreCaseStack, w.ignoreCase)
	}
	w.ignoreCase = (w.ignoreCase || strings.Contains(enabledFlags, "i")) && !strings.Contains(disabledFlags, "i")
	fmt.Fprintf(&w.output, "(?%s-%si%s", enabledFlags, disabledFlags, terminator)
}

func (w *rewriter) consumeCharacter() rune {
	if w.remainingInput[0] == '\\' {
		return w.parseToken(w.consumeToken(escapeToken)[0]).Rune[0]
	}
	r, runeSize := utf8.DecodeRuneInString(w.remainingInput)
	w.remainingInput = w.remainingInput[runeSize:]
	return r
}

// parseToken parses an escape or an ASCII class, which no Unicode table affects.
func (w *rewriter) parseToken(token string) *syntax.Regexp {
	tree, err := syntax.Parse(token, syntax.Perl)
	if err != nil {
		w.err = err
		return &syntax.Regexp{Rune: []rune{0, 0}}
	}
	return tree
}

// consumeBracketClass reads a class after its opening bracket.
func (w *rewriter) consumeBracketClass() ucd.Set {
	isNegated := w.consumePrefix("^")
	var ranges []ucd.Range
	for isFirst := true; isFirst || !w.consumePrefix("]"); isFirst = false {
		if posixMatch := w.consumeToken(posixClassToken); posixMatch != nil {
			ranges = append(ranges, w.expandASCIIClass("[[:"+posixMatch[2]+":]]", posixMatch[1] == "^")...)
			continue
		}
		if class, isFound := w.consumeEscapedClass(); isFound {
			ranges = append(ranges, class...)
			continue
		}
		first := w.consumeCharacter()
		last := first
		if !strings.HasPrefix(w.remainingInput, "-]") && w.consumePrefix("-") {
			last = w.consumeCharacter()
		}
		ranges = append(ranges, w.applyCaseFlag(ucd.Set{{First: first, Last: last}})...)
	}
	return w.applyNegation(ucd.NewSet(ranges...), isNegated)
}

func (w *rewriter) consumeEscapedClass() (class ucd.Set, isFound bool) {
	if perlMatch := w.consumeToken(perlClassToken); perlMatch != nil {
		positiveToken := strings.Map(ucd.FoldCase, perlMatch[0])
		return w.expandASCIIClass(positiveToken, positiveToken != perlMatch[0]), true
	}
	token := w.consumeToken(unicodeClassToken)
	if token == nil {
		return nil, false
	}
	class = ucd.LookupClass(token[3]+token[4], w.ignoreCase || w.alwaysIgnoreCase)
	if class == nil {
		w.err = fmt.Errorf("%s is not a category or script of Unicode %s", token[0], ucd.Version)
	}
	return w.applyNegation(class, (token[1] == "P") != (token[2] == "^")), true
}

func (w *rewriter) expandASCIIClass(token string, isNegated bool) ucd.Set {
	return w.applyNegation(w.applyCaseFlag(convertClass(w.parseToken(token).Rune)), isNegated)
}

// convertClass converts the bounds of a syntax.OpCharClass.
func convertClass(bounds []rune) (class ucd.Set) {
	for pair := range slices.Chunk(bounds, 2) {
		class = append(class, ucd.Range{First: pair[0], Last: pair[1]})
	}
	return class
}

func (w *rewriter) applyCaseFlag(class ucd.Set) ucd.Set {
	if w.ignoreCase || w.alwaysIgnoreCase {
		return class.AddCaseVariants()
	}
	return class
}

func (w *rewriter) applyNegation(class ucd.Set, isNegated bool) ucd.Set {
	if !isNegated {
		return class
	}
	if w.addLookalikes {
		class = class.AddLookalikes()
	}
	return class.Complement()
}

func (w *rewriter) writeLiteral(r rune) {
	class := ucd.Set{{First: r, Last: r}}
	w.hasCasedLiteral = w.hasCasedLiteral || !slices.Equal(class, class.AddCaseVariants())
	class = w.applyCaseFlag(class)
	if w.addLookalikes && r >= utf8.RuneSelf {
		class = w.applyCaseFlag(class.AddLookalikes())
	}
	w.writeClass(class)
}

func (w *rewriter) writeClass(class ucd.Set) {
	if len(class) == 0 {
		w.output.WriteString(`[^\x00-\x{10ffff}]`)
		return
	}
	w.output.WriteByte('[')
	for _, runeRange := range class {
		w.writeCodePoint(runeRange.First)
		if runeRange.Last != runeRange.First {
			w.output.WriteByte('-')
			w.writeCodePoint(runeRange.Last)
		}
	}
	w.output.WriteByte(']')
}

func (w *rewriter) writeCodePoint(r rune) {
	if r < utf8.RuneSelf || !utf8.ValidRune(r) {
		fmt.Fprintf(&w.output, `\x{%x}`, r)
	} else {
		w.output.WriteRune(r)
	}
}
