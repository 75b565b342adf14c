package engine

import (
	"cmp"
	"path"
	"strings"

	"github.com/parmana/parmana/engine/structured"
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/internal/text/ucd"
	"github.com/parmana/parmana/jsonvalue"
)

// foldFunctions are the two mappings under which texts count as near misses. Two are required because the upper and
// lower case of some letters resemble different ASCII letters.
var foldFunctions = [...]func(string) string{
	fold.FoldName,
	func(text string) string { return fold.FoldName(fold.ReplaceLookalikes(text)) },
}

// foldedText is a text with its folded forms, each computed on first use.
type foldedText struct {
	exactText string
	// isPlain is set if exactText is printable ASCII without repeated inner spaces. Its forms are then a substring
	// of exactText, so that folding allocates nothing. Comparisons therefore skip the spaces in a key, and ignore
	// the case of its ASCII letters.
	isPlain                   bool
	hasKeys, hasSearchable    bool
	keys                      [len(foldFunctions)]string
	cleanedText, replacedText string
	// spacedKeys and collapsedText cache the results of getSpacedKeys and getCollapsedText.
	spacedKeys    *[len(foldFunctions)]string
	collapsedText *foldedText
}

// isPlainText reports whether text is printable ASCII without repeated inner spaces.
func isPlainText(text string) bool {
	for i := range len(text) {
		if text[i] < ' ' || text[i] > '~' {
			return false
		}
	}
	return !strings.Contains(strings.Trim(text, " "), "  ")
}

func newFoldedText(text string) foldedText {
	if !isPlainText(text) {
		return foldedText{exactText: text}
	}
	trimmedText := strings.Trim(text, " ")
	return foldedText{exactText: text, isPlain: true, hasKeys: true, hasSearchable: true, keys: [...]string{trimmedText, trimmedText}, cleanedText: trimmedText, replacedText: trimmedText}
}

// getSpacedKeys is getKeys with one space between words.
func (t *foldedText) getSpacedKeys() [len(foldFunctions)]string {
	if t.isPlain {
		return t.keys
	}
	if t.spacedKeys == nil {
		t.spacedKeys = new([len(foldFunctions)]string)
		for i, foldWord := range foldFunctions {
			words := fold.SplitWords(abbreviateText(t.exactText))
			for j := range words {
				words[j] = foldWord(words[j])
			}
			t.spacedKeys[i] = strings.Join(words, " ")
		}
	}
	return *t.spacedKeys
}

// getCollapsedText returns the text with each run of white space and blank glyphs replaced by one space.
func (t *foldedText) getCollapsedText() *foldedText {
	if t.collapsedText == nil {
		t.collapsedText = new(newFoldedText(strings.Join(fold.SplitWords(t.exactText), " ")))
	}
	return t.collapsedText
}

// getKeys returns the text under each of foldFunctions.
func (t *foldedText) getKeys() [len(foldFunctions)]string {
	if !t.hasKeys {
		abbreviatedText := abbreviateText(t.exactText)
		for i, fold := range foldFunctions {
			t.keys[i] = fold(abbreviatedText)
		}
		t.hasKeys = true
	}
	return t.keys
}

// maxComparedRunes is the number of visible characters at each end of a text that its keys cover.
const maxComparedRunes = 4096

// omittedText replaces a part of a text that is not folded. No character composes with it.
const omittedText = "|"

// abbreviateText replaces all but the ends of a long text with omittedText.
func abbreviateText(text string) string {
	visibleCount := 0
	isPastLimit := func(r rune) bool {
		if !ucd.IsInvisible(r) && !ucd.IsBlank(r) {
			visibleCount++
		}
		return visibleCount > maxComparedRunes
	}
	headEndOffset := strings.IndexFunc(text, isPastLimit)
	if headEndOffset < 0 {
		return text
	}
	visibleCount = 0
	if tailStartOffset := strings.LastIndexFunc(text, isPastLimit); tailStartOffset > headEndOffset {
		return text[:headEndOffset] + omittedText + text[tailStartOffset:]
	}
	return text
}

// getSearchableText returns the forms that patterns search: fold.CleanText and fold.ReplaceLookalikes.
func (t *foldedText) getSearchableText() (cleanedText, replacedText string) {
	if !t.hasSearchable {
		t.cleanedText = fold.CleanText(t.exactText)
		t.replacedText = fold.ReplaceLookalikes(t.exactText)
		t.hasSearchable = true
	}
	return t.cleanedText, t.replacedText
}

// foldedValue caches the forms that the tests of one request derive from one signal.
type foldedValue struct {
	exact jsonvalue.Value
	text  foldedText
	// paths is the text read as a path: lexically cleaned, and as structured.ResolvePath returns it.
	paths    [2]foldedText
	hasPaths bool
	// isOversized is set if normalization would enlarge the value past maxExpansionBytes. It is then not
	// folded, and is a near miss of every test.
	isOversized bool
	// itemKeys caches the keys of an array's items that are not plain, and itemPathKeys those of all items as paths.
	itemKeys, itemPathKeys [][len(foldFunctions)]string
	// keySets caches the results of getKeySets, without and with paths.
	keySets   [2]*[len(foldFunctions)]map[string]bool
	locations map[test][len(foldFunctions)][]string
}

// maxExpansionBytes is how far normalization may enlarge a value beyond twice its length. One character can
// decompose into 18.
const maxExpansionBytes = 64 << 10

func newFoldedValue(value jsonvalue.Value) foldedValue {
	length := len(value.Text())
	decomposedLength := ucd.MeasureDecomposed(value.Text())
	for _, item := range value.Items() {
		length += len(item.Text())
		decomposedLength += ucd.MeasureDecomposed(item.Text())
	}
	return foldedValue{exact: value, text: newFoldedText(value.Text()), isOversized: decomposedLength > 2*length+maxExpansionBytes}
}

// getPaths returns the interpretations of the text as a path. A relative path has no leading "..", or "~" segment.
func (v *foldedValue) getPaths() *[2]foldedText {
	if !v.hasPaths {
		v.paths = readPaths(v.text.exactText)
		v.hasPaths = true
	}
	return &v.paths
}

func readPaths(text string) [2]foldedText {
	cleanedText := trimUnknownBase(path.Clean(ucd.TrimSpace(text)))
	resolvedPath := trimUnknownBase(structured.ResolvePath(text))
	return [2]foldedText{newFoldedText(cleanedText), newFoldedText(resolvedPath)}
}

// trimUnknownBase removes the leading segments of a cleaned path that name a directory unknown to Parmana.
func trimUnknownBase(cleanedText string) string {
	for strings.HasPrefix(cleanedText, "../") || strings.HasPrefix(cleanedText, "~") && strings.Contains(cleanedText, "/") {
		_, cleanedText, _ = strings.Cut(cleanedText, "/")
	}
	return cleanedText
}

// isAbsolutePath reports whether the text starts with a slash, or a backslash, after folding.
func (v *foldedValue) isAbsolutePath() bool {
	key := v.text.getKeys()[0]
	return strings.HasPrefix(key, "/") || strings.HasPrefix(key, `\`)
}

// visitKeys calls visitKeySet with the keys of a string, or of each string in an array. If includePaths is set, it
// also visits the keys of their interpretations as paths.
func (v *foldedValue) visitKeys(includePaths bool, visitKeySet func(keys [len(foldFunctions)]string)) {
	if v.exact.Kind() == jsonvalue.KindString {
		visitKeySet(v.text.getKeys())
		if includePaths {
			visitKeySet(v.getPaths()[0].getKeys())
			visitKeySet(v.getPaths()[1].getKeys())
		}
		return
	}
	foldsTexts := v.itemKeys == nil
	foldsPaths := includePaths && v.itemPathKeys == nil
	for _, item := range v.exact.Items() {
		if item.Kind() != jsonvalue.KindString {
			continue
		}
		if text := newFoldedText(item.Text()); text.isPlain {
			visitKeySet(text.keys)
		} else if foldsTexts {
			v.itemKeys = append(v.itemKeys, text.getKeys())
		}
		if foldsPaths {
			paths := readPaths(item.Text())
			v.itemPathKeys = append(v.itemPathKeys, paths[0].getKeys(), paths[1].getKeys())
		}
	}
	for _, keys := range v.itemKeys {
		visitKeySet(keys)
	}
	for i := 0; includePaths && i < len(v.itemPathKeys); i++ {
		visitKeySet(v.itemPathKeys[i])
	}
}

// getLocations returns the resolved locations of the text under each of foldFunctions. The text must parse.
func (v *foldedValue) getLocations(structuredTest test) [len(foldFunctions)][]string {
	locations, isCached := v.locations[structuredTest]
	if isCached {
		return locations
	}
	for i, fold := range foldFunctions {
		locations[i] = locations[0]
		if i == 0 || !v.text.isPlain || strings.Contains(v.text.exactText, "%") {
			locations[i] = structuredSyntaxes[structuredTest].resolveLocations(v.text.exactText, fold)
		}
	}
	if v.locations == nil {
		v.locations = map[test][len(foldFunctions)][]string{}
	}
	v.locations[structuredTest] = locations
	return locations
}

// equalsFolded reports whether key, from getKeys, equals the folded operand.
func equalsFolded(key, operand string) bool {
	remainder, isFound := cutFoldedPrefix(key, operand)
	return isFound && remainder == ""
}

// cutFoldedPrefix is strings.CutPrefix that skips the spaces in key and ignores the case of its ASCII letters.
func cutFoldedPrefix(key, prefix string) (remainder string, isFound bool) {
	for i := range len(prefix) {
		key = strings.TrimLeft(key, " ")
		if key == "" || lowerASCII(key[0]) != prefix[i] {
			return "", false
		}
		key = key[1:]
	}
	return key, true
}

// cutFoldedSuffix is cutFoldedPrefix for the end of key.
func cutFoldedSuffix(key, suffix string) (remainder string, isFound bool) {
	for i := len(suffix) - 1; i >= 0; i-- {
		key = strings.TrimRight(key, " ")
		if key == "" || lowerASCII(key[len(key)-1]) != suffix[i] {
			return "", false
		}
		key = key[:len(key)-1]
	}
	return key, true
}

func lowerASCII(character byte) byte {
	if 'A' <= character && character <= 'Z' {
		return character + 'a' - 'A'
	}
	return character
}

// signalCache stores the parsed and folded forms of one request's values. Its zero value is empty.
type signalCache struct {
	// The first entries are inline, so that a typical request allocates none.
	inlineEntries   [4]cachedSignal
	inlineCount     int
	overflowEntries map[string]*cachedSignal
}

type cachedSignal struct {
	name string
	foldedValue
	// parsedValues is indexed by a structured test's offset from testPathWithin. A zero entry is not yet computed.
	parsedValues [testCommandIn - testPathWithin + 1]jsonvalue.Value
}

// getEntry returns the entry for signalValue, whose path is name.
func (c *signalCache) getEntry(name string, signalValue jsonvalue.Value) *cachedSignal {
	for i := range c.inlineCount {
		if c.inlineEntries[i].name == name {
			return &c.inlineEntries[i]
		}
	}
	if c.inlineCount < len(c.inlineEntries) {
		c.inlineEntries[c.inlineCount] = cachedSignal{name: name, foldedValue: newFoldedValue(signalValue)}
		c.inlineCount++
		return &c.inlineEntries[c.inlineCount-1]
	}
	if c.overflowEntries == nil {
		c.overflowEntries = map[string]*cachedSignal{}
	}
	if c.overflowEntries[name] == nil {
		c.overflowEntries[name] = &cachedSignal{foldedValue: newFoldedValue(signalValue)}
	}
	return c.overflowEntries[name]
}

// getParsedValue returns the signal value as the structured test n reads it, or null if it does not parse.
func (f *cachedSignal) getParsedValue(n *node) jsonvalue.Value {
	parsed := &f.parsedValues[n.test-testPathWithin]
	if parsed.IsZero() {
		value, _ := n.parseSignal(f.exact)
		*parsed = cmp.Or(value, jsonvalue.Null())
	}
	return *parsed
}

// getKeySets returns, for each fold, the set of the keys of visitKeys in the form in which foldedSet stores them.
func (v *foldedValue) getKeySets(includePaths bool) *[len(foldFunctions)]map[string]bool {
	cached := &v.keySets[0]
	if includePaths {
		cached = &v.keySets[1]
	}
	if *cached != nil {
		return *cached
	}
	sets := new([len(foldFunctions)]map[string]bool)
	for i := range sets {
		sets[i] = map[string]bool{}
	}
	var buffer []byte
	v.visitKeys(includePaths, func(keys [len(foldFunctions)]string) {
		for i, key := range keys {
			if buffer = appendLookupKey(buffer[:0], key, len(key)); !sets[i][string(buffer)] {
				sets[i][string(buffer)] = true
			}
		}
	})
	*cached = sets
	return sets
}
