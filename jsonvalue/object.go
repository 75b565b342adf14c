package jsonvalue

import (
	"cmp"
	"slices"
	"unicode/utf8"

	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/internal/text/ucd"
)

// Key is a member name with a precomputed case-insensitive hash, so that Find detects case variants at no extra
// cost.
type Key struct {
	Name       string
	foldedHash uint32
}

// NewKey returns the Key for name.
func NewKey(name string) Key {
	hash := uint32(0)
	for _, r := range name {
		hash = hash*31 + uint32(ucd.FoldCase(r))
	}
	return Key{Name: name, foldedHash: hash}
}

// Member is one name and value of an object.
type Member struct {
	Key
	Value Value
}

// NewMember returns a member for Object.
func NewMember(name string, value Value) Member { return Member{Key: NewKey(name), Value: value} }

// maxLinearScanSize is the largest member count for which a linear scan is faster than a map lookup.
const maxLinearScanSize = 32

// Object returns an object that takes ownership of members, whose names must be unique.
func Object(members ...Member) Value {
	slices.SortFunc(members, func(a, b Member) int { return compareUTF16(a.Name, b.Name) })
	objectContainer := &container{members: members}
	if len(members) > maxLinearScanSize {
		objectContainer.membersByHash = make(map[uint32][]Member, len(members))
		for _, member := range members {
			objectContainer.membersByHash[member.foldedHash] = append(objectContainer.membersByHash[member.foldedHash], member)
		}
	}
	return Value{kind: KindObject, container: objectContainer}
}

// Get returns the value of the member whose name equals name, or an absent Value.
func (v Value) Get(name string) Value {
	value, _ := v.Find(NewKey(name))
	return value
}

// Find returns the value of the member whose name equals key.Name. If another member's name differs from key.Name
// only in case, that name is returned as caseVariant.
func (v Value) Find(key Key) (value Value, caseVariant string) {
	if v.container == nil {
		return Value{}, ""
	}
	members := v.container.members
	if len(members) > maxLinearScanSize {
		members = v.container.membersByHash[key.foldedHash]
	}
	for i := range members {
		switch member := &members[i]; {
		case member.foldedHash != key.foldedHash:
		case member.Name == key.Name:
			value = member.Value
		case fold.FoldCase(member.Name) == fold.FoldCase(key.Name):
			caseVariant = member.Name
		}
	}
	return value, caseVariant
}

// compareUTF16 orders names by UTF-16 code unit, as RFC 8785 requires.
func compareUTF16(a, b string) int {
	for a != "" && b != "" {
		x, runeSize := utf8.DecodeRuneInString(a)
		y, _ := utf8.DecodeRuneInString(b)
		if x != y {
			return cmp.Compare(getUTF16SortKey(x), getUTF16SortKey(y))
		}
		a, b = a[runeSize:], b[runeSize:]
	}
	return cmp.Compare(len(a), len(b))
}

// getUTF16SortKey sorts U+E000 to U+FFFF after the code points that UTF-16 encodes as surrogate pairs.
func getUTF16SortKey(r rune) rune {
	if 0xE000 <= r && r <= 0xFFFF {
		return r + utf8.MaxRune
	}
	return r
}
