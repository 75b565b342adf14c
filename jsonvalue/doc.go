// Package jsonvalue provides exact, immutable JSON values, with their canonical form and digest.
//
// Parsing is strict. Duplicate keys, invalid UTF-8 and unknown fields are errors, because a parser differential
// could let the executed request differ from the approved request. Numbers are exact decimals and are never
// converted to floating point.
//
// Canonical JSON is RFC 8785, except that a number keeps all its significant digits. A digest is
// "sha256:" and the hexadecimal SHA-256 of canonical JSON.
package jsonvalue

// Limits on input.
const (
	MaxNesting  = 64
	MaxDigits   = 100
	MaxExponent = 400
)
