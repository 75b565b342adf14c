package terminal

import (
	"encoding/json/jsontext"
	"iter"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/bidi"
)

// isRightToLeft reports whether the Unicode bidirectional algorithm can reverse the punctuation next to r.
// Arabic-Indic digits have that effect too.
func isRightToLeft(r rune) bool {
	if r < utf8.RuneSelf {
		return false
	}
	properties, _ := bidi.LookupRune(r)
	class := properties.Class()
	return class == bidi.R || class == bidi.AL || class == bidi.AN
}

// HasRightToLeft reports whether text contains a character that can reorder the text around it.
func HasRightToLeft(text string) bool { return strings.ContainsFunc(text, isRightToLeft) }

// splitAtQuotes yields each segment of text with the unescaped double quote that ends it, or with "" for the
// last segment. The content of a JSON string is always one whole segment, even after an unbalanced quote.
func splitAtQuotes(text string) iter.Seq2[string, string] {
	return func(yield func(segment, quote string) bool) {
		startOffset := 0
		for index := 0; index < len(text); index++ {
			switch text[index] {
			case '\\':
				index++
			case '"':
				if !yield(text[startOffset:index], `"`) {
					return
				}
				startOffset = index + 1
			}
		}
		yield(text[startOffset:], "")
	}
}

// IsolateStrings inserts prefix and suffix around each quoted string in text that has right-to-left characters,
// and around any such text between two strings. All of text passes through escape; prefix and suffix do not.
func IsolateStrings(text, prefix, suffix string, escape func(string) string) string {
	var isolatedText strings.Builder
	for segment, quote := range splitAtQuotes(text) {
		if HasRightToLeft(segment) {
			isolatedText.WriteString(prefix + escape(segment) + suffix)
		} else {
			isolatedText.WriteString(escape(segment))
		}
		isolatedText.WriteString(escape(quote))
	}
	return isolatedText.String()
}

// splitBidiLine splits line after each right-to-left string that a terminal could swap with the next value.
// Line breaks work in every terminal, whereas many ignore Unicode's isolate characters. A line that is
// one whole JSON value is output for a program, and is never split.
func splitBidiLine(line string) []string {
	if !HasRightToLeft(line) || jsontext.Value(line).IsValid() {
		return []string{line}
	}
	var lines []string
	var startOffset, endOffset int
	for segment, quote := range splitAtQuotes(line) {
		endOffset += len(segment) + len(quote)
		if !HasRightToLeft(segment) {
			continue
		}
		remainingText := strings.TrimLeft(line[endOffset:], " ,;:=]}")
		boundaryOffset := len(line) - len(remainingText)
		if boundaryOffset > endOffset && isRightToLeftContinuation(remainingText) {
			lines = append(lines, strings.TrimRight(line[startOffset:boundaryOffset], " "))
			startOffset = boundaryOffset
		}
	}
	return append(lines, line[startOffset:])
}

// isRightToLeftContinuation reports whether the first letter or digit of text would join a right-to-left run before it.
func isRightToLeftContinuation(text string) bool {
	for _, r := range text {
		properties, _ := bidi.LookupRune(r)
		if properties.Class() == bidi.L {
			return false
		}
		if properties.Class() == bidi.EN || isRightToLeft(r) {
			return true
		}
	}
	return false
}
