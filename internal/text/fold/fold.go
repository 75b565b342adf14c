// Package fold maps texts that count as equal to one text, with Unicode tables that are pinned for replay.
package fold

import (
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/parmana/parmana/internal/text/ucd"
)

// FoldCase maps texts that differ only in case to one text. It equates every pair that a case-insensitive parser
// might, such as k and the Kelvin sign, or i and the dotless ı.
func FoldCase(text string) string { return strings.Map(ucd.FoldCase, text) }

// NormalizeName returns the form in which two names count as the same: trimmed, folded, in NFKC, with no
// invisible characters, and with typographic dashes and apostrophes mapped to ASCII.
func NormalizeName(name string) string {
	visibleText := strings.Map(mapTypography, ucd.NormalizeText(norm.NFKC, name))
	return FoldCase(ucd.TrimSpace(visibleText))
}

// mapTypography deletes r if it is invisible, and maps dashes and curly apostrophes to ASCII.
func mapTypography(r rune) rune {
	switch {
	case ' ' <= r && r <= '~':
	case ucd.IsInvisible(r):
		return -1
	case ucd.IsDash(r):
		return '-'
	case r == '‘' || r == '’':
		return '\''
	}
	return r
}

// FoldName maps names that count as equal under semantics 2 to one string. It applies NormalizeName, deletes
// all white space and blank glyphs, and replaces other scripts' look-alikes of ASCII letters and digits. Other
// ASCII characters that differ in more than case stay distinct.
//
// FoldName is idempotent, and FoldName(NormalizeName(name)) equals FoldName(name), on which the budget upgrade
// depends. NormalizeName deletes tabs, so a tab can equal a space only if spaces are deleted too.
func FoldName(name string) string {
	if ucd.IsASCII(name) {
		return strings.ReplaceAll(NormalizeName(name), " ", "")
	}
	// NormalizeName is not idempotent: deleting an invisible character can let its neighbors compose.
	return findFixedPoint(findFixedPoint(name, NormalizeName), func(text string) string {
		return NormalizeName(mapDecomposed(ucd.MapCaselessLookalike, strings.Map(deleteBlank, text)))
	})
}

func deleteBlank(r rune) rune {
	if ucd.IsBlank(r) {
		return -1
	}
	return r
}

// SplitWords splits text at white space and blank glyphs, and omits the words that are entirely invisible.
func SplitWords(text string) (words []string) {
	isVisible := func(r rune) bool { return !ucd.IsInvisible(r) }
	for word := range strings.FieldsFuncSeq(text, ucd.IsBlank) {
		if strings.ContainsFunc(word, isVisible) {
			words = append(words, word)
		}
	}
	return words
}

// maxFoldPasses bounds the work of findFixedPoint. NormalizeName and FoldName converge well within it.
const maxFoldPasses = 8

func findFixedPoint(text string, transform func(string) string) string {
	for range maxFoldPasses {
		transformedText := transform(text)
		if transformedText == text {
			break
		}
		text = transformedText
	}
	return text
}

// mapDecomposed applies mapRune to the canonical decomposition of text, so that it reaches accented letters.
// It returns text itself if mapRune changes nothing.
func mapDecomposed(mapRune func(rune) rune, text string) string {
	decomposedText := ucd.NormalizeText(norm.NFD, text)
	if mappedText := strings.Map(mapRune, decomposedText); mappedText != decomposedText {
		return mappedText
	}
	return text
}

// CleanText is NormalizeName without case folding. It also deletes blank glyphs, and preserves the tabs and line
// breaks inside text.
func CleanText(text string) string {
	visibleText := strings.Map(func(r rune) rune {
		if r == '\t' || r == '\n' || r == '\r' {
			return r
		}
		if ucd.IsBlankGlyph(r) {
			return -1
		}
		return mapTypography(r)
	}, ucd.NormalizeText(norm.NFKC, text))
	return ucd.TrimSpace(visibleText)
}

// ReplaceLookalikes is CleanText after each look-alike has been replaced with the ASCII letter or digit that
// it resembles in its own case. FoldName ignores case first, and so reads the Greek ν as its capital Ν, or n.
// ReplaceLookalikes reads it as v.
func ReplaceLookalikes(text string) string { return CleanText(mapDecomposed(ucd.MapLookalike, text)) }

// ImitatesASCII reports whether name mixes ASCII letters or digits with look-alikes so that it resembles an
// ASCII name that FoldName does not map it to, as "inνoice" with a Greek ν does. It returns false for a name in
// one script, such as the Greek "αν-8".
func ImitatesASCII(name string) bool {
	isASCIIAlphanumeric := func(r rune) bool { return r < utf8.RuneSelf && ucd.IsWordCharacter(r) }
	if ucd.IsASCII(name) || !strings.ContainsFunc(NormalizeName(name), isASCIIAlphanumeric) {
		return false
	}
	skeleton := FoldName(ReplaceLookalikes(name))
	return ucd.IsASCII(skeleton) && skeleton != FoldName(name) && !isInOneScript(name)
}

// loadLookalikeScripts returns the code points of each script in current use that has look-alikes of ASCII letters.
var loadLookalikeScripts = sync.OnceValue(func() (scripts []ucd.Set) {
	for name := range strings.FieldsSeq("Arabic Armenian Canadian_Aboriginal Cherokee Coptic Cyrillic Ethiopic Georgian Greek Hebrew Lao Lisu Malayalam Myanmar Nko Oriya Thai Tifinagh") {
		scripts = append(scripts, ucd.LookupClass(name, false))
	}
	return scripts
})

// isInOneScript reports whether all letters and look-alikes in name belong to one non-Latin script, and none is
// a compatibility variant such as the lunate sigma ϲ. ASCII digits belong to every script.
func isInOneScript(name string) bool {
	return slices.ContainsFunc(loadLookalikeScripts(), func(script ucd.Set) bool {
		return !strings.ContainsFunc(name, func(r rune) bool {
			isNeutral := '0' <= r && r <= '9' || ucd.IsInvisible(r) || !ucd.IsWordCharacter(r) && ucd.MapLookalike(r) == r && isNormalized(r)
			return !isNeutral && !ucd.IsBlank(r) && (!script.Contains(r) || !isNormalized(r))
		})
	})
}

func isNormalized(r rune) bool { return ucd.NormalizeText(norm.NFKC, string(r)) == string(r) }
