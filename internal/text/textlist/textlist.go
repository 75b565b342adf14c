// Package textlist parses lists that people type or paste into one form field or command-line flag.
package textlist

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// separators contains the ASCII, CJK and Arabic commas and semicolons, the tab and every line break.
const separators = ",;，、；،؛\t\n\v\f\r\u0085\u2028\u2029"

// IsSeparator reports whether r separates two list items.
func IsSeparator(r rune) bool { return strings.ContainsRune(separators, r) }

func isSeparatorOrSpace(r rune) bool { return IsSeparator(r) || unicode.IsSpace(r) }

// SplitWords returns the items of inputs, for a list whose items never contain whitespace.
func SplitWords(inputs ...string) []string {
	return strings.FieldsFunc(strings.Join(inputs, ","), isSeparatorOrSpace)
}

// ParseNames returns the items of inputs, for a list whose items may contain spaces. An item in double
// quotes is taken literally, with backslash escapes. An unquoted item has its whitespace normalized, and
// is an error if it could also be read as several items.
func ParseNames(inputs ...string) ([]string, error) {
	var names []string
	for _, remainingInput := range inputs {
		for {
			remainingInput = strings.TrimLeftFunc(remainingInput, isSeparatorOrSpace)
			if remainingInput == "" {
				break
			}
			name, length, err := parseFirstName(remainingInput)
			if err != nil {
				return nil, err
			}
			names = append(names, name)
			remainingInput = remainingInput[length:]
		}
	}
	return names, nil
}

// parseFirstName returns the item at the start of input, and its length there in bytes.
func parseFirstName(input string) (name string, length int, err error) {
	if quotedName, err := strconv.QuotedPrefix(input); err == nil && input[0] == '"' {
		name, err = strconv.Unquote(quotedName)
		return name, len(quotedName), err
	}
	length = strings.IndexFunc(input, IsSeparator)
	if length < 0 {
		length = len(input)
	}
	words := strings.Fields(input[:length])
	name = strings.Join(words, " ")
	if strings.ContainsAny(name, `"“”`) {
		return "", 0, fmt.Errorf(`the item %.80q has a misplaced quotation mark; enclose a whole item in straight double quotes, such as "Rao, Asha"`, name)
	}
	if areSeparateIdentifiers(words) {
		return "", 0, fmt.Errorf("the item %.80q could be one name or several; separate names with commas, or enclose one name in double quotes", name)
	}
	return name, length, nil
}

// areSeparateIdentifiers reports whether words are an e-mail address with other text, or several numbered
// ids, as opposed to one name such as "Asha Rao" or "EMP 17".
func areSeparateIdentifiers(words []string) bool {
	numberedCount := 0
	for _, word := range words {
		if strings.Contains(word, "@") {
			return len(words) > 1
		}
		if strings.ContainsFunc(word, unicode.IsDigit) {
			numberedCount++
		}
	}
	return numberedCount > 1
}
