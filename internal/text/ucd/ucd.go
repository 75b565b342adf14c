// Package ucd is the part of the Unicode Character Database that decisions depend on, pinned at version 17.0.0.
//
// The tables of package unicode change with the toolchain. A decision that read them could replay differently
// after an upgrade, so code that replay runs uses this package instead.
package ucd

import (
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// Version is the Unicode version of the tables.
const Version = "17.0.0"

// FoldCase returns the simple lower-case mapping of the simple upper-case mapping of r.
func FoldCase(r rune) rune {
	switch {
	case r >= utf8.RuneSelf:
		return loadCases().mapRune(r)
	case 'A' <= r && r <= 'Z':
		return r + 'a' - 'A'
	}
	return r
}

// IsInvisible reports whether r is a control, format, private-use, unassigned or default-ignorable code point.
func IsInvisible(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' || r > '~'
	}
	return loadInvisible().Contains(r)
}

// IsDash reports whether r has the property Dash.
func IsDash(r rune) bool { return r == '-' || r >= utf8.RuneSelf && loadDashes().Contains(r) }

// IsSpace reports whether r has the property White_Space.
func IsSpace(r rune) bool {
	return r == ' ' || '\t' <= r && r <= '\r' || r >= utf8.RuneSelf && loadSpaces().Contains(r)
}

// IsBlankGlyph reports whether r is displayed as empty space although it lacks the property White_Space.
// Unicode has no property for these code points.
func IsBlankGlyph(r rune) bool {
	switch r {
	case 0x115f, 0x1160, 0x3164, 0xffa0: // Hangul fillers
		return true
	case 0x2800, 0x303f, 0xfffc: // Braille blank, ideographic half fill space, object replacement character
		return true
	case 0x13441, 0x13442, 0x16fe4, 0x1d159: // hieroglyph blanks, Khitan filler, musical null notehead
		return true
	}
	return false
}

// IsBlank reports whether r is white space or a blank glyph.
func IsBlank(r rune) bool { return IsSpace(r) || IsBlankGlyph(r) }

// IsWordCharacter reports whether r is a letter, a decimal digit or a mark.
func IsWordCharacter(r rune) bool { return loadWordCharacters().Contains(r) }

// TrimSpace returns text without leading and trailing white space.
func TrimSpace(text string) string { return strings.TrimFunc(text, IsSpace) }

// IsASCII reports whether every byte of text is ASCII.
func IsASCII(text string) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// MapLookalike returns the ASCII letter or digit that r resembles, in the same case, or r if there is none.
func MapLookalike(r rune) rune {
	if r < utf8.RuneSelf {
		return r
	}
	return loadLookalikes().mapRune(r)
}

// MapCaselessLookalike is MapLookalike for a result of FoldCase. It returns lower-case ASCII if either case of
// r resembles it, and upper case takes precedence. It never maps two letters of one script other than Latin to
// the same result.
func MapCaselessLookalike(r rune) rune {
	if r < utf8.RuneSelf {
		return r
	}
	return loadCaselessLookalikes().mapRune(r)
}

// NormalizeText returns text in the given normalization form. Unicode's stability policy fixes the result for
// assigned code points. An unassigned one, which a later version may decompose, is copied unchanged.
func NormalizeText(form norm.Form, text string) string {
	if IsASCII(text) {
		return text
	}
	unassignedBitmap := loadUnassigned()
	var normalizedText strings.Builder
	startOffset := 0
	for offset, r := range text {
		if r >= utf8.RuneSelf && unassignedBitmap.Contains(r) {
			normalizedText.WriteString(form.String(text[startOffset:offset]))
			normalizedText.WriteRune(r)
			startOffset = offset + utf8.RuneLen(r)
		}
	}
	if startOffset == 0 {
		return form.String(text)
	}
	normalizedText.WriteString(form.String(text[startOffset:]))
	return normalizedText.String()
}

// MeasureDecomposed returns the length in bytes of text once each code point, other than a Hangul syllable,
// is replaced with its compatibility decomposition.
func MeasureDecomposed(text string) int {
	length := len(text)
	for offset, r := range text {
		if r < utf8.RuneSelf || loadUnassigned().Contains(r) {
			continue
		}
		if decomposition := norm.NFKD.PropertiesString(text[offset:]).Decomposition(); decomposition != nil {
			length += len(decomposition) - utf8.RuneLen(r)
		}
	}
	return length
}

var classNameSeparators = strings.NewReplacer("_", "", "-", "", " ", "")

// LookupClass returns the code points that the regular expression \p{name} matches, or (?i)\p{name} if
// ignoreCase is set. It returns nil if name is no category or script.
func LookupClass(name string, ignoreCase bool) Set {
	key := strings.Map(FoldCase, classNameSeparators.Replace(name))
	switch lines := loadLines(); {
	case lines["p:"+key] == "":
		return nil
	case ignoreCase && lines["i:"+key] != "":
		return parseSet("i:" + key)
	default:
		return parseSet("p:" + key)
	}
}
