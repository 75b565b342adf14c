package patterns

import (
	"regexp"
	"regexp/syntax"
	"slices"

	"github.com/parmana/parmana/internal/text/ucd"
)

// Folded is the variant of a pattern that finds near misses in folded text.
type Folded struct {
	*regexp.Regexp
	// IgnoresCase is set if the pattern has a literal letter. A pattern without one, such as [a-z], tests
	// which kind of character the text has, and would match valid text if it ignored case.
	IgnoresCase bool
}

// CompileFolded compiles the Folded variant of expression, which Compile must have accepted.
func CompileFolded(expression string) (Folded, error) {
	caselessRewriter := &rewriter{remainingInput: expression, alwaysIgnoreCase: true, addLookalikes: true}
	compiledPattern, err := caselessRewriter.compileExpression()
	if err == nil && !caselessRewriter.hasCasedLiteral {
		compiledPattern, err = (&rewriter{remainingInput: expression, addLookalikes: true}).compileExpression()
	}
	return Folded{Regexp: compiledPattern, IgnoresCase: caselessRewriter.hasCasedLiteral}, err
}

// GetLiteralPrefix returns the literal text that every match of compiledPattern starts with, after any anchor
// and apart from case.
func GetLiteralPrefix(compiledPattern *regexp.Regexp) string {
	tree, err := syntax.Parse(compiledPattern.String(), syntax.Perl)
	if err != nil {
		return ""
	}
	prefix, _ := extractLiteralPrefix(tree)
	return prefix
}

// extractLiteralPrefix also reports whether the prefix is all that tree matches.
func extractLiteralPrefix(tree *syntax.Regexp) (prefix string, isComplete bool) {
	switch tree.Op {
	case syntax.OpBeginText, syntax.OpBeginLine, syntax.OpEmptyMatch:
		return "", true
	case syntax.OpLiteral:
		return string(tree.Rune), true
	case syntax.OpCharClass:
		// Compile writes a letter under (?i) as the class of its case variants.
		class := convertClass(tree.Rune)
		if len(class) > 0 && slices.Equal(class, ucd.Set{{First: class[0].First, Last: class[0].First}}.AddCaseVariants()) {
			return string(class[0].First), true
		}
		return "", false
	case syntax.OpConcat, syntax.OpCapture:
		for _, child := range tree.Sub {
			childPrefix, isComplete := extractLiteralPrefix(child)
			prefix += childPrefix
			if !isComplete {
				return prefix, false
			}
		}
		return prefix, true
	default:
		return "", false
	}
}
