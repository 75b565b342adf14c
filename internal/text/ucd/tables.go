package ucd

import (
	_ "embed"
	"slices"
	"strconv"
	"strings"
	"sync"
)

//go:generate go run generate.go

//go:embed tables.txt
var tables string

// Each table is parsed on first use, so a process that reads only ASCII parses none.
var (
	loadLines = sync.OnceValue(func() map[string]string {
		lines := map[string]string{}
		for line := range strings.Lines(tables) {
			key, fields, _ := strings.Cut(strings.TrimRight(line, "\r\n"), " ")
			lines[key] = fields
		}
		return lines
	})
	loadUnassigned         = sync.OnceValue(func() *bitmap { return newBitmap(parseSet("unassigned")) })
	loadInvisible          = sync.OnceValue(func() *bitmap { return newBitmap(parseSet("invisible")) })
	loadDashes             = sync.OnceValue(func() *bitmap { return newBitmap(parseSet("dash")) })
	loadSpaces             = sync.OnceValue(func() *bitmap { return newBitmap(parseSet("space")) })
	loadWordCharacters     = sync.OnceValue(func() *bitmap { return newBitmap(parseSet("word")) })
	loadCases              = sync.OnceValue(func() *mapping { return parseMapping("case") })
	loadOrbits             = sync.OnceValue(func() *mapping { return parseMapping("orbit") })
	loadLookalikes         = sync.OnceValue(func() *mapping { return parseMapping("lookalike") })
	loadCaselessLookalikes = sync.OnceValue(func() *mapping { return parseMapping("caseless-lookalike") })
)

func parseSet(key string) (set Set) {
	fields := loadLines()[key]
	if target, isAlias := strings.CutPrefix(fields, "="); isAlias {
		return parseSet(target)
	}
	for field := range strings.SplitSeq(fields, " ") {
		firstHex, lastHex, isRange := strings.Cut(field, "-")
		if !isRange {
			lastHex = firstHex
		}
		set = append(set, Range{First: parseCodePoint(firstHex), Last: parseCodePoint(lastHex)})
	}
	return set
}

// mapping maps sources[i] to targets[i], and every other code point to itself. sources is sorted.
type mapping struct {
	sources, targets []rune
	domain           *bitmap
}

func parseMapping(key string) *mapping {
	var m mapping
	var domain Set
	for field := range strings.SplitSeq(loadLines()[key], " ") {
		source, target, _ := strings.Cut(field, ":")
		m.sources = append(m.sources, parseCodePoint(source))
		m.targets = append(m.targets, parseCodePoint(target))
		domain = append(domain, Range{First: parseCodePoint(source), Last: parseCodePoint(source)})
	}
	m.domain = newBitmap(NewSet(domain...))
	return &m
}

func (m *mapping) mapRune(r rune) rune {
	if !m.domain.Contains(r) {
		return r
	}
	index, _ := slices.BinarySearch(m.sources, r)
	return m.targets[index]
}

// visitMembers calls visit for each source that is in set.
func (m *mapping) visitMembers(set Set, visit func(source, target rune)) {
	for _, runeRange := range set {
		index, _ := slices.BinarySearch(m.sources, runeRange.First)
		for ; index < len(m.sources) && m.sources[index] <= runeRange.Last; index++ {
			visit(m.sources[index], m.targets[index])
		}
	}
}

func parseCodePoint(hexText string) rune {
	codePoint, err := strconv.ParseInt(hexText, 16, 32)
	if err != nil {
		panic("ucd: tables.txt is malformed: " + err.Error())
	}
	return rune(codePoint)
}
