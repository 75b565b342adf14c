package jsonvalue

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"slices"
	"strconv"
	"unicode/utf8"
)

// Digest is the content hash of a JSON value: "sha256:" and the hex SHA-256 of its canonical form.
type Digest string

// ComputeDigest returns the digest of bytes that are already canonical.
func ComputeDigest(canonicalJSON []byte) Digest {
	sum := sha256.Sum256(canonicalJSON)
	return Digest(hex.AppendEncode(append(make([]byte, 0, 71), "sha256:"...), sum[:]))
}

// Digest returns the value's digest, or "" for an absent value.
func (v Value) Digest() Digest {
	if v.IsZero() {
		return ""
	}
	return ComputeDigest(v.AppendCanonical(make([]byte, 0, 512)))
}

// AppendCanonical appends the value's canonical JSON. An absent value is written as null.
func (v Value) AppendCanonical(buffer []byte) []byte {
	switch v.kind {
	case KindBoolean:
		return strconv.AppendBool(buffer, v.IsTrue())
	case KindNumber:
		return v.Number().appendCanonical(buffer)
	case KindString:
		return AppendQuoted(buffer, v.text)
	case KindArray:
		buffer = append(buffer, '[')
		for i, item := range v.Items() {
			if i > 0 {
				buffer = append(buffer, ',')
			}
			buffer = item.AppendCanonical(buffer)
		}
		return append(buffer, ']')
	case KindObject:
		buffer = append(buffer, '{')
		for i, member := range v.Members() {
			if i > 0 {
				buffer = append(buffer, ',')
			}
			buffer = member.Value.AppendCanonical(append(AppendQuoted(buffer, member.Name), ':'))
		}
		return append(buffer, '}')
	case KindAbsent, KindNull:
	}
	return append(buffer, "null"...)
}

// AppendQuoted appends text as a canonical JSON string.
func AppendQuoted(buffer []byte, text string) []byte {
	// The only error is for invalid UTF-8, which is written as U+FFFD. A parsed value never contains invalid UTF-8,
	// and MarshalJSONTo rejects a constructed value that does.
	buffer, _ = jsontext.AppendQuote(buffer, text)
	return buffer
}

// ErrInvalidUTF8 is returned when encoding a string would be lossy, which could give two requests the same digest.
var ErrInvalidUTF8 = errors.New("a string is not valid UTF-8; convert it to UTF-8 first")

// HasInvalidUTF8 reports whether any string or member name in v is not valid UTF-8.
func (v Value) HasInvalidUTF8() bool {
	return !utf8.ValidString(v.Text()) || slices.ContainsFunc(v.Items(), Value.HasInvalidUTF8) ||
		slices.ContainsFunc(v.Members(), func(m Member) bool { return !utf8.ValidString(m.Name) || m.Value.HasInvalidUTF8() })
}

// MarshalJSONTo writes the canonical JSON.
func (v Value) MarshalJSONTo(encoder *jsontext.Encoder) error {
	if v.HasInvalidUTF8() {
		return ErrInvalidUTF8
	}
	return encoder.WriteValue(v.AppendCanonical(encoder.AvailableBuffer()))
}

// MarshalJSON implements the Marshaler interface of encoding/json. It returns the canonical JSON.
func (v Value) MarshalJSON() ([]byte, error) { return json.Marshal(v) }

// Encode converts a Go value that has a JSON form, such as a struct with json tags.
func Encode[T any](source T) (Value, error) {
	text, err := json.Marshal(source)
	if err != nil {
		return Value{}, err
	}
	return Parse(text)
}
