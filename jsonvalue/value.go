package jsonvalue

import (
	"encoding/json/jsontext"
	"slices"
	"strconv"
	"sync/atomic"
)

// Kind is the type of a Value.
type Kind uint8

// The kinds of Value. KindAbsent represents a missing value, such as a missing object member.
const (
	KindAbsent Kind = iota
	KindNull
	KindBoolean
	KindNumber
	KindString
	KindArray
	KindObject
)

func (k Kind) String() string {
	return [...]string{"absent", "null", "boolean", "number", "string", "array", "object"}[k]
}

// Value is an immutable JSON value. The zero Value is absent. Scalars compare with ==, so they can
// key a map; arrays and objects need Equal. An accessor of the wrong kind returns its zero value.
type Value struct {
	kind      Kind
	scale     int32  // Number.scale, or 1 for true
	text      string // a string, or a number's digits
	container *container
}

type container struct {
	items         []Value
	members       []Member            // in canonical order
	membersByHash map[uint32][]Member // only in large objects
	// scalarItems is the set of the items that are neither arrays nor objects, once HasScalarItem has built it.
	scalarItems atomic.Pointer[map[Value]struct{}]
}

// Null is the JSON null.
func Null() Value { return Value{kind: KindNull} }

// Bool returns b as a Value.
func Bool(b bool) Value {
	if b {
		return Value{kind: KindBoolean, scale: 1}
	}
	return Value{kind: KindBoolean}
}

// String returns s as a Value.
func String(s string) Value { return Value{kind: KindString, text: s} }

// Value returns n as a Value.
func (n Number) Value() Value { return Value{kind: KindNumber, scale: n.scale, text: n.digits} }

// Array returns an array that takes ownership of items.
func Array(items ...Value) Value { return Value{kind: KindArray, container: &container{items: items}} }

// HasScalarItem reports whether the array v has the item scalar, which is neither an array nor an object. The first
// call indexes the array, so that each later one takes constant time.
func (v Value) HasScalarItem(scalar Value) bool {
	if v.kind != KindArray {
		return false
	}
	scalarItems := v.container.scalarItems.Load()
	if scalarItems == nil {
		scalarItems = &map[Value]struct{}{}
		for _, item := range v.container.items {
			if item.container == nil {
				(*scalarItems)[item] = struct{}{}
			}
		}
		v.container.scalarItems.Store(scalarItems)
	}
	_, isFound := (*scalarItems)[scalar]
	return isFound
}

// Kind returns the value's type.
func (v Value) Kind() Kind { return v.kind }

// IsZero reports whether the value is absent.
func (v Value) IsZero() bool { return v.kind == KindAbsent }

// IsPresent reports whether the value is neither absent nor null.
func (v Value) IsPresent() bool { return v.kind > KindNull }

// IsTrue reports whether the value is the boolean true.
func (v Value) IsTrue() bool { return v.kind == KindBoolean && v.scale == 1 }

// Text returns a string's content.
func (v Value) Text() string {
	if v.kind != KindString {
		return ""
	}
	return v.text
}

// Number returns a number's content.
func (v Value) Number() Number {
	if v.kind != KindNumber {
		return Number{}
	}
	return Number{scale: v.scale, digits: v.text}
}

// Items returns an array's elements. The caller must not modify the slice.
func (v Value) Items() []Value {
	if v.container == nil {
		return nil
	}
	return v.container.items
}

// Members returns an object's members in canonical order. The caller must not modify the slice.
func (v Value) Members() []Member {
	if v.container == nil {
		return nil
	}
	return v.container.members
}

// Equal reports whether two values have the same canonical form.
func (v Value) Equal(otherValue Value) bool {
	if v.kind < KindArray || v.kind != otherValue.kind {
		return v == otherValue
	}
	return slices.EqualFunc(v.Items(), otherValue.Items(), Value.Equal) &&
		slices.EqualFunc(v.Members(), otherValue.Members(), func(a, b Member) bool {
			return a.Name == b.Name && a.Value.Equal(b.Value)
		})
}

// String returns the canonical JSON.
func (v Value) String() string { return string(v.AppendCanonical(nil)) }

// ResolvePointer returns the value that the JSON Pointer pointer references in v, or an absent Value.
func (v Value) ResolvePointer(pointer string) Value {
	for token := range jsontext.Pointer(pointer).Tokens() {
		if i, err := strconv.Atoi(token); err == nil && 0 <= i && i < len(v.Items()) {
			v = v.Items()[i]
		} else {
			v = v.Get(token)
		}
	}
	return v
}
