// Package terminal formats and prints human-readable output. It escapes untrusted text, so that the text cannot
// move the cursor, start a line, reorder adjacent text or be invisible.
package terminal

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/text/textlist"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// EscapeInvisible escapes control, invisible and bidirectional characters in text, with JSON escape sequences.
func EscapeInvisible(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, isInvisible) {
		return text
	}
	var output strings.Builder
	for _, r := range text {
		escapeIndex := strings.IndexRune("\n\r\t", r)
		switch {
		case escapeIndex >= 0:
			output.WriteString([]string{`\n`, `\r`, `\t`}[escapeIndex])
		case isInvisible(r):
			for _, codeUnit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&output, `\u%04x`, codeUnit)
			}
		default:
			output.WriteRune(r)
		}
	}
	return output.String()
}

func isInvisible(r rune) bool {
	const brailleBlank = 0x2800
	if r < unicode.MaxASCII {
		return r < ' '
	}
	return !unicode.IsPrint(r) || r == brailleBlank || unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

// QuoteIfNeeded quotes text unless it is one plain word, so that it cannot be mistaken for several cells of a table or
// items of a list, and an escape cannot be confused with a typed backslash. It also quotes right-to-left
// text, because quotes are the boundaries at which such text is isolated.
func QuoteIfNeeded(text string) string {
	requiresQuoting := func(r rune) bool {
		return isInvisible(r) || strings.ContainsRune(` "\`, r) || textlist.IsSeparator(r) || isRightToLeft(r)
	}
	if text != "" && !strings.ContainsFunc(text, requiresQuoting) {
		return text
	}
	return jsonvalue.String(text).String()
}

// Printer writes lines to Writer. Format strings are trusted, and arguments are escaped.
type Printer struct{ Writer io.Writer }

// Linef prints one line, and applies EscapeInvisible to each of args. format may use only %s and %v. Where a terminal could
// swap a right-to-left string with the next value, the line continues on a new one.
func (p Printer) Linef(format string, args ...any) {
	const continuationPrefix = "\n        ... "
	var formattedText strings.Builder
	Printer{Writer: &formattedText}.Promptf(format+"\n", args...)
	_, _ = io.WriteString(p.Writer, strings.Join(splitBidiLine(formattedText.String()), continuationPrefix))
}

// Promptf is Linef with no newline and no continuation lines.
func (p Printer) Promptf(format string, args ...any) {
	escapedArgs := make([]any, len(args))
	for i, arg := range args {
		escapedArgs[i] = EscapeInvisible(fmt.Sprint(arg))
	}
	_, _ = fmt.Fprintf(p.Writer, format, escapedArgs...)
}

// PrintLines prints each line of preformatted text after indent, with invisible characters escaped.
func (p Printer) PrintLines(indent, text string) {
	for line := range strings.Lines(text) {
		p.Linef("%s%s", indent, strings.TrimSuffix(line, "\n"))
	}
}

// PrintTable prints rows in aligned columns.
func (p Printer) PrintTable(indent string, rows [][]string) {
	for _, line := range AlignColumns(rows) {
		p.Linef("%s%s", indent, line)
	}
}

// PrintPeople prints each person with their key fingerprints, for manual comparison.
func (p Printer) PrintPeople(people []wire.Person) {
	for _, person := range people {
		p.Linef("  %s  %s", person.Name, strings.Join(approvals.ComputeFingerprints(person.Keys), "  "))
	}
}

// AlignColumns returns one line for each row, in aligned columns. No cell is truncated.
func AlignColumns(rows [][]string) []string {
	var alignedText strings.Builder
	columnWriter := tabwriter.NewWriter(&alignedText, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = EscapeInvisible(cell)
			// Without a closing quote, a right-to-left cell could be displayed after the next one.
			if i < len(row)-1 && HasRightToLeft(cell) && !strings.HasSuffix(cell, `"`) {
				cells[i] = EscapeInvisible(QuoteIfNeeded(cell))
			}
		}
		_, _ = io.WriteString(columnWriter, strings.Join(cells, "\t")+"\n")
	}
	_ = columnWriter.Flush()
	var lines []string
	for line := range strings.Lines(alignedText.String()) {
		lines = append(lines, strings.TrimRight(line, " \n"))
	}
	return lines
}

// IndentJSON returns value as indented JSON.
func IndentJSON[T any](value T) (string, error) {
	text, err := json.Marshal(value, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
	return string(text) + "\n", err
}

// PrintJSON prints value as indented JSON. It uses only JSON escape sequences, so the output decodes to value.
func PrintJSON[T any](p Printer, value T) error {
	return json.MarshalEncode(NewJSONEncoder(p), value)
}

// FormatAmount formats a numeric value with thousands separators, and any other value as JSON.
func FormatAmount(value jsonvalue.Value) string {
	text := value.String()
	if value.Kind() != jsonvalue.KindNumber || strings.Contains(text, "e") {
		return text
	}
	integerPart, _, _ := strings.Cut(text, ".")
	for index := len(integerPart) - 3; index > 0 && text[index-1] != '-'; index -= 3 {
		text = text[:index] + "," + text[index:]
	}
	return text
}

// FormatTime formats t in the local time zone, to the minute.
func FormatTime(t time.Time) string { return t.Local().Format("2006-01-02 15:04 MST") }

// FormatCount formats n followed by the noun singular or plural.
func FormatCount(n int, singular, plural string) string {
	if n == 1 {
		return "1 " + singular
	}
	return FormatInteger(n) + " " + plural
}

// FormatInteger formats n with thousands separators.
func FormatInteger(n int) string { return FormatAmount(jsonvalue.NewInteger(n).Value()) }
