// Package structured parses paths, URLs and shell commands for the operators path_within, url_within and
// command_in.
//
// Parmana does not know which program will interpret a value, so each parser accepts only the text on which
// common interpreters agree. Its error states why other text is indeterminate, as a phrase that can follow the
// name of the value. Replay depends on the set of accepted texts, so it must not change within a semantics version.
package structured

import (
	"encoding/hex"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/internal/text/ucd"
)

// MaxBytes is the length above which a path, URL or command is indeterminate. It also bounds the time
// and the stack that the shell parser uses.
const MaxBytes = 16 << 10

var (
	errTooLong          = fmt.Errorf("is longer than %d bytes", MaxBytes)
	errControlCharacter = errors.New("has a control character")
)

func isControl(r rune) bool { return r < ' ' || 0x7f <= r && r <= 0x9f }

// ParsePath returns the lexically cleaned form of the absolute path text.
func ParsePath(text string) (string, error) {
	switch {
	case len(text) > MaxBytes:
		return "", errTooLong
	case !strings.HasPrefix(text, "/"):
		return "", errors.New("is not an absolute path that starts with /")
	case strings.ContainsFunc(text, isControl):
		return "", errControlCharacter
	}
	if err := checkSegments(text, len("..")); err != nil {
		return "", err
	}
	return path.Clean(text), nil
}

// checkSegments returns an error if an interpreter could read a segment of text as minDots or more dots.
func checkSegments(text string, minDots int) error {
	decodedText, err := decodePath(text)
	if err != nil {
		return err
	}
	for segment := range strings.SplitSeq(decodedText, "/") {
		name := trimParameters(segment)
		if strings.Trim(name, ". ") == "" && strings.Count(name, ".") >= minDots {
			return fmt.Errorf("has the segment %s, plain or encoded", hint.QuoteText(name))
		}
	}
	return nil
}

// maxDecodingPasses is the number of layers of encoding that decodePath removes.
const maxDecodingPasses = 3

// decodePath removes the encodings that some interpreter removes: percent-encoding, compatibility and
// invisible characters, and backslash as a separator. It also returns an error if an encoding remains, or if
// interpreters disagree about one. decodedText is then a best-effort result.
func decodePath(text string) (decodedText string, err error) {
	for range maxDecodingPasses + 1 {
		decodedText = decodePercent(text)
		if strings.Contains(text, "%") && (unicodeEscape.MatchString(decodedText) || hasOverlongLeadByte(decodedText)) {
			err = errors.New("has a %u escape or a percent-encoded overlong UTF-8 sequence")
			decodedText = loadOverlongDecoder().Replace(unicodeEscape.ReplaceAllStringFunc(decodedText, decodeUnicodeEscape))
		}
		decodedText = strings.ReplaceAll(fold.CleanText(decodedText), `\`, "/")
		if decodedText == text || !strings.Contains(decodedText, "%") {
			return decodedText, err
		}
		text = decodedText
	}
	return decodedText, errors.New("is percent-encoded too many times")
}

// unicodeEscape matches the nonstandard escape that IIS and JavaScript's unescape decode.
var unicodeEscape = regexp.MustCompile(`%[uU][0-9A-Fa-f]{4}`)

func decodeUnicodeEscape(escape string) string {
	codePoint, _ := strconv.ParseUint(escape[len("%u"):], 16, 16)
	return string(rune(codePoint))
}

// hasOverlongLeadByte reports whether text has an invalid UTF-8 sequence whose first byte can start an overlong
// encoding. Lenient decoders do not check the continuation bytes, so neither does this function.
func hasOverlongLeadByte(text string) bool {
	for offset, r := range text {
		if r == utf8.RuneError && strings.IndexByte("\xc0\xc1\xe0\xf0\xf8\xfc", text[offset]) >= 0 {
			return true
		}
	}
	return false
}

// newOverlongDecoder returns a replacer of the overlong encodings of printable ASCII, in 2 to 4 bytes.
func newOverlongDecoder() *strings.Replacer {
	var pairs []string
	for character := byte(' '); character <= '~'; character++ {
		for _, prefix := range []string{"\xc0", "\xe0\x80", "\xf0\x80\x80"} {
			overlongSequence := append([]byte(prefix), 0x80|character&0x3f)
			overlongSequence[len(prefix)-1] |= character >> 6
			pairs = append(pairs, string(overlongSequence), string(character))
		}
	}
	return strings.NewReplacer(pairs...)
}

var loadOverlongDecoder = sync.OnceValue(newOverlongDecoder)

// decodePercent decodes each valid percent escape in text. A decoded control character becomes a semicolon,
// because it too ends a segment's name for some interpreters.
func decodePercent(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	decodedText := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		character := text[i]
		if decodedByte, isEscape := decodeEscape(text[i:]); isEscape {
			character = decodedByte
			i += len("XX")
		}
		if character < ' ' {
			character = ';'
		}
		decodedText = append(decodedText, character)
	}
	return string(decodedText)
}

// decodeEscape decodes the percent escape at the start of text.
func decodeEscape(text string) (character byte, isEscape bool) {
	if len(text) < len("%XX") || text[0] != '%' {
		return 0, false
	}
	var decodedText [1]byte
	_, err := hex.Decode(decodedText[:], []byte(text[1:3]))
	return decodedText[0], err == nil
}

// trimParameters removes what servlet containers, and interpreters that reparse a decoded URL, treat as following
// a segment's name.
func trimParameters(segment string) string {
	if endOffset := strings.IndexAny(segment, ";?#"); endOffset >= 0 {
		return segment[:endOffset]
	}
	return segment
}

// ResolvePath returns the path that the most permissive interpreter would read in text, which may be relative.
// It decodes text, removes a file: scheme, drops each segment's parameters and trailing dots and spaces, and
// resolves dot segments. The result is used only to find near misses, never to permit.
func ResolvePath(text string) string {
	decodedText, _ := decodePath(text)
	if scheme, textAfterScheme, hasScheme := strings.Cut(decodedText, ":/"); hasScheme && len(scheme) == len("file") && fold.FoldCase(scheme) == "file" {
		decodedText = "/" + strings.TrimPrefix(textAfterScheme, "/localhost/")
	}
	if !strings.ContainsAny(decodedText, ";?#") && !strings.Contains(decodedText, "./") && !strings.Contains(decodedText, " /") && !strings.HasSuffix(decodedText, ".") {
		return path.Clean(decodedText)
	}
	var trimmedPath strings.Builder
	for segment := range strings.SplitSeq(decodedText, "/") {
		name := strings.TrimRightFunc(trimParameters(segment), ucd.IsSpace)
		if name != "." && name != ".." {
			name = strings.TrimRight(name, ". ")
		}
		trimmedPath.WriteString(name)
		trimmedPath.WriteByte('/')
	}
	return path.Clean(trimmedPath.String())
}
