package jsonvalue

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errNestingTooDeep = fmt.Errorf("arrays and objects may be nested at most %d levels deep", MaxNesting)

// DecodeBOM converts data to UTF-8 according to its byte-order mark, if any. Invalid UTF-8 is preserved, so that
// the parser rejects it.
func DecodeBOM(data []byte) ([]byte, error) {
	if bytes.HasPrefix(data, []byte(`{"`)) {
		return data, nil // fast path for the common case, with no copy
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}

// Parse parses text as exactly one JSON value. Its error is a *Diagnostic.
func Parse(text []byte) (Value, error) {
	var value Value
	err := Decode(text, &value)
	return value, err
}

// Decode parses text as exactly one JSON value into target, and rejects unknown fields. Its error is a
// *Diagnostic.
func Decode[T any](text []byte, target *T) error {
	if err := json.Unmarshal(text, target, json.RejectUnknownMembers(true)); err != nil {
		return diagnoseError(text, err)
	}
	return nil
}

// UnmarshalJSON implements the Unmarshaler interface of encoding/json.
func (v *Value) UnmarshalJSON(text []byte) error { return Decode(text, v) }

// UnmarshalJSONFrom decodes one value. MaxNesting is measured from the decoder's current depth.
func (v *Value) UnmarshalJSONFrom(decoder *jsontext.Decoder) (err error) {
	*v, err = readValue(decoder, MaxNesting)
	return err
}

func readValue(decoder *jsontext.Decoder, remainingDepth int) (Value, error) {
	token, err := decoder.ReadToken()
	if err != nil {
		return Value{}, err
	}
	switch kind := token.Kind(); kind {
	case '"':
		return String(token.String()), nil
	case '0':
		literal := token.String()
		number, err := parseNumberLiteral(literal)
		if err != nil {
			return Value{}, &limitError{error: err, offset: decoder.InputOffset() - int64(len(literal))}
		}
		return number.Value(), nil
	case 't', 'f':
		return Bool(kind == 't'), nil
	case '[', '{':
		if remainingDepth == 0 {
			return Value{}, &limitError{error: errNestingTooDeep, offset: decoder.InputOffset() - 1}
		}
		if kind == '[' {
			return readArray(decoder, remainingDepth-1)
		}
		return readObject(decoder, remainingDepth-1)
	default:
		return Null(), nil
	}
}

func readArray(decoder *jsontext.Decoder, remainingDepth int) (Value, error) {
	var items []Value
	for decoder.PeekKind() != ']' {
		item, err := readValue(decoder, remainingDepth)
		if err != nil {
			return Value{}, err
		}
		items = append(items, item)
	}
	_, err := decoder.ReadToken()
	return Array(items...), err
}

func readObject(decoder *jsontext.Decoder, remainingDepth int) (Value, error) {
	members := make([]Member, 0, 8) // on the stack; only the members read are copied to the heap
	for decoder.PeekKind() != '}' {
		token, err := decoder.ReadToken()
		if err != nil {
			return Value{}, err
		}
		name := token.String()
		value, err := readValue(decoder, remainingDepth)
		if err != nil {
			return Value{}, err
		}
		members = append(members, NewMember(name, value))
	}
	_, err := decoder.ReadToken()
	return Object(append([]Member(nil), members...)...), err
}

type limitError struct {
	error
	offset int64
}
