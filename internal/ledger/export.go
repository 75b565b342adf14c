package ledger

import (
	"bytes"
	"strconv"
	"time"
)

// ExportTrailer is the last line of an export. Each line before it is an entry's exact bytes.
type ExportTrailer struct {
	Checkpoint string `json:"checkpoint"`
}

// IsDecisionText reports, without parsing, whether the entry in text is a decision.
func IsDecisionText(text []byte) bool { return hasPayloadField(text, `,"decision":`) }

// IsConversationText reports, without parsing, whether the entry in text is a turn or a review.
func IsConversationText(text []byte) bool {
	return hasPayloadField(text, `,"turn":`) || hasPayloadField(text, `,"review":`)
}

func hasPayloadField(text []byte, memberPrefix string) bool {
	return bytes.HasSuffix(text[:1+bytes.IndexByte(text[1:], '{')], []byte(memberPrefix))
}

// ParseTime parses only the time of the entry in text. time is the second field, except in entry 0, whose fields
// are sorted.
func ParseTime(text []byte) (time.Time, error) {
	_, remainingText, _ := bytes.Cut(text, []byte(`,"time":"`))
	timestamp, _, _ := bytes.Cut(remainingText, []byte(`"`))
	return time.Parse(time.RFC3339, string(timestamp))
}

// AppendLines appends the entries with indexes in [startIndex, endIndex) to out, each with a newline, until out has at least
// targetBytes bytes. nextIndex is the index of the first entry that was not appended.
func (l *Log) AppendLines(out []byte, startIndex, endIndex int64, targetBytes int) (lines []byte, nextIndex int64, err error) {
	for ; startIndex < min(endIndex, l.Head.Size) && len(out) < targetBytes; startIndex++ {
		text, err := l.ReadEntry(startIndex)
		if err != nil {
			return nil, startIndex, err
		}
		out = append(append(out, text...), '\n')
	}
	return out, startIndex, nil
}

// ParseResultPermitIndex returns the permit's entry index if text is a result entry, and otherwise 0. It parses no
// other field.
func ParseResultPermitIndex(text []byte) (permitIndex int64) {
	payloadOffset := 1 + bytes.IndexByte(text[1:], '{')
	if remainingText, hasPrefix := bytes.CutPrefix(text[payloadOffset:], []byte(`{"decision":`)); hasPrefix && bytes.HasSuffix(text[:payloadOffset], []byte(`,"result":`)) {
		indexText, _, _ := bytes.Cut(remainingText, []byte(","))
		permitIndex, _ = strconv.ParseInt(string(indexText), 10, 64)
	}
	return permitIndex
}
