package terminal

import (
	"encoding/json/jsontext"
	"io"
	"strings"
)

// NewJSONEncoder returns an encoder that prints indented JSON to p as it is encoded, with invisible characters escaped.
func NewJSONEncoder(p Printer) *jsontext.Encoder {
	return jsontext.NewEncoder(escapingWriter{output: p.Writer}, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
}

// escapingWriter escapes invisible characters other than newlines. Each write must end at a character boundary,
// which is true for a jsontext.Encoder because it writes whole tokens.
type escapingWriter struct{ output io.Writer }

func (w escapingWriter) Write(text []byte) (int, error) {
	var escapedText strings.Builder
	escapedText.Grow(len(text))
	for line := range strings.Lines(string(text)) {
		content, hasNewline := strings.CutSuffix(line, "\n")
		escapedText.WriteString(EscapeInvisible(content))
		if hasNewline {
			escapedText.WriteByte('\n')
		}
	}
	if _, err := io.WriteString(w.output, escapedText.String()); err != nil {
		return 0, err
	}
	return len(text), nil
}
