package ucd

import (
	"cmp"
	"slices"
	"unicode/utf8"
)

// Range is the code points from First to Last, inclusive.
type Range struct{ First, Last rune }

// Set is a set of code points, as sorted ranges that neither overlap nor are adjacent.
type Set []Range

// NewSet returns the union of ranges.
func NewSet(ranges ...Range) Set {
	var set Set
	for _, next := range slices.SortedFunc(slices.Values(ranges), func(a, b Range) int { return cmp.Compare(a.First, b.First) }) {
		if lastIndex := len(set) - 1; lastIndex >= 0 && next.First <= set[lastIndex].Last+1 {
			set[lastIndex].Last = max(set[lastIndex].Last, next.Last)
		} else {
			set = append(set, next)
		}
	}
	return set
}

// Contains reports whether r is in the set.
func (s Set) Contains(r rune) bool {
	lowIndex, highIndex := 0, len(s)
	for lowIndex < highIndex {
		if middleIndex := (lowIndex + highIndex) / 2; s[middleIndex].Last < r {
			lowIndex = middleIndex + 1
		} else {
			highIndex = middleIndex
		}
	}
	return lowIndex < len(s) && s[lowIndex].First <= r
}

// Complement returns the code points that are not in the set.
func (s Set) Complement() Set {
	var complement Set
	next := rune(0)
	for _, includedRange := range s {
		if next < includedRange.First {
			complement = append(complement, Range{First: next, Last: includedRange.First - 1})
		}
		next = includedRange.Last + 1
	}
	if next <= utf8.MaxRune {
		complement = append(complement, Range{First: next, Last: utf8.MaxRune})
	}
	return complement
}

// AddCaseVariants returns the set with every code point that equals a member under simple case folding.
func (s Set) AddCaseVariants() Set {
	orbits := loadOrbits()
	ranges := slices.Clone(s)
	orbits.visitMembers(s, func(member, next rune) {
		for ; next != member; next = orbits.mapRune(next) {
			ranges = append(ranges, Range{First: next, Last: next})
		}
	})
	return NewSet(ranges...)
}

// AddLookalikes returns the set with the ASCII letters and digits that its members resemble.
func (s Set) AddLookalikes() Set {
	ranges := slices.Clone(s)
	loadLookalikes().visitMembers(s, func(_, lookalike rune) { ranges = append(ranges, Range{First: lookalike, Last: lookalike}) })
	return NewSet(ranges...)
}

// bitmap is a Set with constant-time lookup in the Basic Multilingual Plane.
type bitmap struct {
	set  Set
	bits [planeSize / 64]uint64
}

const planeSize = 1 << 16

func newBitmap(set Set) *bitmap {
	b := &bitmap{set: set}
	for _, runeRange := range set {
		for r := runeRange.First; r <= min(runeRange.Last, planeSize-1); r++ {
			b.bits[r/64] |= 1 << (r % 64)
		}
	}
	return b
}

// Contains reports whether r is in the set.
func (b *bitmap) Contains(r rune) bool {
	if uint32(r) < planeSize {
		return b.bits[r/64]&(1<<(r%64)) != 0
	}
	return b.set.Contains(r)
}
