package solver

import (
	"iter"
	"slices"
)

// Cell is one of a variable's values, numbered from 0.
type Cell = int32

// Set is an immutable set of cells, stored as the sorted endpoints of half-open intervals: {2, 5, 7, 8}
// contains 2, 3, 4 and 7.
type Set []Cell

// NewRange returns the cells in the half-open interval [startCell, endCell).
func NewRange(startCell, endCell Cell) Set { return Set(nil).AppendRange(startCell, endCell) }

// NewSingleton returns the set of one cell.
func NewSingleton(cell Cell) Set { return Set{cell, cell + 1} }

// AppendRange appends the interval [startCell, endCell), which must follow every cell of s. Like append, it may modify s.
func (s Set) AppendRange(startCell, endCell Cell) Set {
	switch {
	case startCell >= endCell:
		return s
	case len(s) > 0 && s[len(s)-1] == startCell:
		s[len(s)-1] = endCell
		return s
	}
	return append(s, startCell, endCell)
}

// IterateRanges yields the half-open intervals of s in ascending order.
func (s Set) IterateRanges() iter.Seq2[Cell, Cell] {
	return func(yield func(Cell, Cell) bool) {
		for i := 0; i < len(s); i += 2 {
			if !yield(s[i], s[i+1]) {
				return
			}
		}
	}
}

// Len returns the number of cells in s.
func (s Set) Len() (cellCount int) {
	for startCell, endCell := range s.IterateRanges() {
		cellCount += int(endCell - startCell)
	}
	return cellCount
}

// GetFirstCell returns the lowest cell of s, which must not be empty.
func (s Set) GetFirstCell() Cell { return s[0] }

// GetLastCell returns the highest cell of s, which must not be empty.
func (s Set) GetLastCell() Cell { return s[len(s)-1] - 1 }

// countEndpoints counts the interval endpoints at or before cell. The count is odd if s contains cell.
func (s Set) countEndpoints(cell Cell) int {
	lowIndex := 0
	highIndex := len(s)
	for lowIndex < highIndex {
		if middleIndex := (lowIndex + highIndex) / 2; s[middleIndex] <= cell {
			lowIndex = middleIndex + 1
		} else {
			highIndex = middleIndex
		}
	}
	return lowIndex
}

// Has reports whether s contains cell.
func (s Set) Has(cell Cell) bool { return s.countEndpoints(cell)%2 == 1 }

// Intersects reports whether s and otherSet have a common cell.
func (s Set) Intersects(otherSet Set) bool {
	if len(s) > len(otherSet) {
		s, otherSet = otherSet, s
	}
	for i := 0; i < len(s); i += 2 {
		if index := otherSet.countEndpoints(s[i]); index%2 == 1 || index < len(otherSet) && otherSet[index] < s[i+1] {
			return true
		}
	}
	return false
}

// classifyMembership reports whether all, none or some of the cells of s are in members, whose complement is nonMembers.
func (s Set) classifyMembership(members, nonMembers Set) status {
	if len(s) == 2 {
		// Fast path: a single interval requires one binary search.
		switch index := members.countEndpoints(s[0]); {
		case index < len(members) && members[index] < s[1]:
			return undetermined
		case index%2 == 1:
			return alwaysTrue
		}
		return alwaysFalse
	}
	switch {
	case !s.Intersects(members):
		return alwaysFalse
	case !s.Intersects(nonMembers):
		return alwaysTrue
	}
	return undetermined
}

// Intersect returns the cells that are in both s and otherSet.
func (s Set) Intersect(otherSet Set) (intersection Set) {
	if len(s) > len(otherSet) {
		s, otherSet = otherSet, s
	}
	for startCell, endCell := range s.IterateRanges() {
		startIndex := otherSet.countEndpoints(startCell)
		endIndex := otherSet.countEndpoints(endCell - 1)
		if startIndex%2 == 1 {
			intersection = append(intersection, startCell)
		}
		intersection = append(intersection, otherSet[startIndex:endIndex]...)
		if endIndex%2 == 1 {
			intersection = append(intersection, endCell)
		}
	}
	return intersection
}

// Subtract returns the cells of s that are not in otherSet.
func (s Set) Subtract(otherSet Set) Set { return s.Intersect(otherSet.complement()) }

// Union returns the cells that are in s or otherSet.
func (s Set) Union(otherSet Set) Set { return s.complement().Subtract(otherSet).complement() }

// complement returns all cells that are not in s, including negative ones, so that no interval is empty.
func (s Set) complement() Set {
	const sentinel = 1 << 30
	if len(s) > 0 && s[0] == -sentinel {
		return s[1 : len(s)-1]
	}
	return slices.Concat(Set{-sentinel}, s, Set{sentinel})
}
