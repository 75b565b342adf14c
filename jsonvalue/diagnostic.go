package jsonvalue

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/parmana/parmana/internal/text/hint"
)

// Code is a stable, machine-readable identifier of a result or an error.
type Code string

// Codes of JSON that cannot be decoded.
const (
	CodeInvalidJSON   Code = "invalid_json"
	CodeDuplicateKey  Code = "duplicate_key"
	CodeUnknownField  Code = "unknown_field"
	CodeInvalidField  Code = "invalid_field"
	CodeLimitExceeded Code = "limit_exceeded"
)

// Diagnostic is an error or a warning about a JSON text, with its location.
type Diagnostic struct {
	File    string `json:"file,omitzero"`
	Line    int    `json:"line,omitzero"`
	Column  int    `json:"column,omitzero"` // in characters
	Pointer string `json:"pointer,omitzero"`
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

func (d *Diagnostic) Error() string {
	switch {
	case d.File != "" && d.Line > 0:
		return fmt.Sprintf("%s:%d:%d: %s", d.File, d.Line, d.Column, d.Message)
	case d.File != "":
		return d.File + ": " + d.Message
	case d.Line > 0:
		return fmt.Sprintf("line %d, column %d: %s", d.Line, d.Column, d.Message)
	}
	return d.Message
}

// Position is a 1-based line and column.
type Position struct{ Line, Column int }

// Advance returns the position after text.
func (p Position) Advance(text []byte) Position {
	if lastNewlineIndex := bytes.LastIndexByte(text, '\n'); lastNewlineIndex >= 0 {
		p = Position{Line: p.Line + bytes.Count(text, []byte{'\n'}), Column: 1}
		text = text[lastNewlineIndex+1:]
	}
	p.Column += utf8.RuneCount(text)
	return p
}

// diagnoseError converts err, from decoding text, to a Diagnostic with a position and a cause.
func diagnoseError(text []byte, err error) *Diagnostic {
	var (
		diagnostic  *Diagnostic
		limitErr    *limitError
		syntaxErr   *jsontext.SyntacticError
		semanticErr *json.SemanticError
		offset      int64
	)
	switch {
	case errors.As(err, &diagnostic):
		return diagnostic
	case errors.As(err, &limitErr):
		diagnostic = &Diagnostic{Code: CodeLimitExceeded, Message: limitErr.Error()}
		offset = limitErr.offset
	case errors.As(err, &syntaxErr):
		offset = min(syntaxErr.ByteOffset, int64(len(text)))
		diagnostic = diagnoseSyntaxError(syntaxErr, text[:offset], text[offset:])
	case errors.As(err, &semanticErr):
		diagnostic = diagnoseSemanticError(semanticErr)
		offset = semanticErr.ByteOffset
	default:
		diagnostic = ToDiagnostic(err)
	}
	position := Position{Line: 1, Column: 1}.Advance(text[:min(offset, int64(len(text)))])
	diagnostic.Line = position.Line
	diagnostic.Column = position.Column
	return diagnostic
}

// Patterns for the text before a syntax error that was caused by a curly quote or a thousands separator.
var (
	closingCurlyQuotePattern  = regexp.MustCompile(`[“”]( *[:,}\]][^"\n]*"?)?$`)
	thousandsSeparatorPattern = regexp.MustCompile(`\d,0?$`)
)

func diagnoseSyntaxError(err *jsontext.SyntacticError, textBefore, textAfter []byte) *Diagnostic {
	diagnostic := &Diagnostic{Code: CodeInvalidJSON, Pointer: string(err.JSONPointer)}
	nextRune, runeSize := utf8.DecodeRune(textAfter)
	textBefore = bytes.TrimSpace(textBefore)
	remainingText := bytes.TrimSpace(bytes.TrimPrefix(textAfter, []byte(",")))
	tail := textBefore[max(0, len(textBefore)-200):]
	switch {
	case errors.Is(err, jsontext.ErrDuplicateName):
		diagnostic.Code = CodeDuplicateKey
		diagnostic.Message = fmt.Sprintf("the key %s appears twice in one object; remove the duplicate", hint.QuoteText(err.JSONPointer.LastToken()))
	case len(textBefore)+len(remainingText) == 0:
		diagnostic.Message = "the text is empty; a JSON value is expected"
	case errors.Is(err, io.ErrUnexpectedEOF):
		diagnostic.Message = "the JSON ends unexpectedly; check for a missing quote, } or ]"
	case nextRune == utf8.RuneError && runeSize == 1, nextRune == 0:
		diagnostic.Message = "the text is not UTF-8; save it as UTF-8"
	case nextRune == '/' || nextRune == '#':
		diagnostic.Message = "JSON has no comments; remove the comment"
	case strings.ContainsRune("“”‘’'", nextRune):
		diagnostic.Message = fmt.Sprintf(`%c is not a JSON quote; use a straight double quote (")`, nextRune)
	case closingCurlyQuotePattern.Match(tail):
		diagnostic.Message = `a curly quote before this position does not end a JSON string; use a straight double quote (")`
	case unicode.Is(unicode.Sc, nextRune), unicode.IsDigit(nextRune) && thousandsSeparatorPattern.Match(tail):
		diagnostic.Message = "a JSON number has no thousands separators or currency sign; write digits only, such as 25000"
	case (nextRune == ',' || bytes.HasSuffix(textBefore, []byte(","))) && bytes.IndexAny(remainingText, "]}") == 0:
		diagnostic.Message = "JSON allows no comma after the last item; remove it"
	default:
		diagnostic.Message = "not valid JSON: " + err.Err.Error()
	}
	return diagnostic
}

func diagnoseSemanticError(err *json.SemanticError) *Diagnostic {
	diagnostic := &Diagnostic{Code: CodeInvalidField, Pointer: string(err.JSONPointer)}
	name := hint.QuoteText(err.JSONPointer.LastToken())
	switch {
	case errors.Is(err, json.ErrUnknownName):
		diagnostic.Code = CodeUnknownField
		diagnostic.Message = name + " is not a known field; remove it"
	case err.JSONPointer == "":
		diagnostic.Message = "a JSON object is expected"
	case err.Err != nil:
		diagnostic.Message = fmt.Sprintf("%s is not valid: %v", name, err.Err)
	default:
		diagnostic.Message = name + " has the wrong type"
	}
	return diagnostic
}

// ToDiagnostic returns the Diagnostic in err, an error from DecodeBOM, Parse, Decode or wire.ParseRequest. It
// converts any other error to a Diagnostic with CodeInvalidJSON.
func ToDiagnostic(err error) *Diagnostic {
	if diagnostic, ok := errors.AsType[*Diagnostic](err); ok {
		return diagnostic
	}
	return &Diagnostic{Code: CodeInvalidJSON, Message: err.Error()}
}
