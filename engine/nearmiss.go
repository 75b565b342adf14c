package engine

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/internal/text/patterns"
	"github.com/parmana/parmana/internal/text/ucd"
	"github.com/parmana/parmana/jsonvalue"
)

// foldedTest is the folded form of a text test's operand.
//
// A near miss is a signal value that fails a comparison as written and passes it when both sides are folded. It counts
// only where passing would deny: in a positive test under PolarityDeny, or a negated test under PolarityPermit. No
// other test has a foldedTest, so folding cannot produce a permit.
type foldedTest struct {
	// members contains the operands of an equality or membership test.
	members [len(foldFunctions)]foldedSet
	// affixes is the operand of starts_with or ends_with, or empty if it has no visible character.
	affixes [len(foldFunctions)]string
	// requiresWordBoundary is set if the affix has white space at its inner end, as the prefix "rm " does.
	requiresWordBoundary bool
	// pathPrefixes is the operand of starts_with as an absolute path, followed by its relative forms.
	pathPrefixes [len(foldFunctions)][]string
	// isPath is set if an operand is an absolute path, so that the signal is read as a path too.
	isPath bool

	pattern patterns.Folded
	// patternHasSpace is set if the pattern names white space, so that the signal is also searched in collapsed form.
	patternHasSpace bool
	// patternBases are the directories against which a relative path is resolved for the pattern.
	patternBases []string

	parents [len(foldFunctions)]locationSet
}

// foldedSet maps each folded operand to the indexes in node.set of the operands that have that form.
type foldedSet struct {
	indexes   map[string][]int
	maxLength int
}

func (s *foldedSet) addKey(key string, index int) {
	if s.indexes == nil {
		s.indexes = map[string][]int{}
	}
	s.indexes[key] = append(s.indexes[key], index)
	s.maxLength = max(s.maxLength, len(key))
}

func (s *foldedSet) findIndexes(key string) []int {
	return s.indexes[string(appendLookupKey(make([]byte, 0, 256), key, s.maxLength))]
}

// appendLookupKey appends key in lower case and without spaces. It stops once the result is longer than maxLength.
func appendLookupKey(out []byte, key string, maxLength int) []byte {
	for i := 0; i < len(key) && len(out) <= maxLength; i++ {
		if key[i] != ' ' {
			out = append(out, lowerASCII(key[i]))
		}
	}
	return out
}

// setPolarity completes the compiled test n for a condition of the given polarity, under semantics that fold.
func (n *node) setPolarity(polarity Polarity) (err error) {
	n.polarity = polarity
	if n.isNegated != (polarity == PolarityPermit) {
		return nil
	}
	foldedForm := &foldedTest{}
	// Only the tests that compare text have a folded form.
	//exhaustive:ignore
	switch n.test {
	case testEqual, testIn, testContainsAny, testContainsAll:
		if !slices.ContainsFunc(listOperands(n.value), func(operand jsonvalue.Value) bool { return operand.Kind() >= jsonvalue.KindString }) {
			return nil
		}
		if n.test == testEqual && n.value.Kind() == jsonvalue.KindArray {
			break
		}
		for _, operand := range listOperands(n.value) {
			foldedForm.addMember(operand, n.operandIndexes[operand])
		}
	case testPrefix:
		foldedForm.setPrefix(n.value.Text())
	case testSuffix:
		foldedForm.setSuffix(n.value.Text())
	case testPattern:
		err = foldedForm.setPattern(n.value.Text(), patterns.GetLiteralPrefix(n.pattern))
	case testPathWithin, testURLWithin, testCommandIn:
		foldedForm.setParents(n.test, n.value)
	default:
		return nil
	}
	n.foldedTest = foldedForm
	return err
}

func (f *foldedTest) addMember(operand jsonvalue.Value, index int) {
	if operand.Kind() != jsonvalue.KindString {
		return
	}
	for i, fold := range foldFunctions {
		key := fold(operand.Text())
		f.members[i].addKey(key, index)
		if strings.HasPrefix(key, "/") {
			f.isPath = true
			for _, form := range listPathForms(path.Clean(key)) {
				f.members[i].addKey(form, index)
			}
		}
	}
}

// maxPathForms bounds the work for an operand with very many segments.
const maxPathForms = 32

// listPathForms returns absolutePath, and then absolutePath relative to each of its ancestors.
func listPathForms(absolutePath string) []string {
	forms := []string{absolutePath}
	for remainder := absolutePath; len(forms) < maxPathForms; {
		_, remainder, _ = strings.Cut(remainder, "/")
		if remainder == "" {
			break
		}
		forms = append(forms, remainder)
	}
	return forms
}

func (f *foldedTest) setPrefix(operand string) {
	f.requiresWordBoundary = len(fold.SplitWords(operand+omittedText)) > len(fold.SplitWords(operand))
	for i, foldText := range foldFunctions {
		f.affixes[i] = foldText(operand)
		// A prefix such as "//" or "/../" tests a path's spelling, which cleaning would remove.
		extendedPrefix := f.affixes[i] + omittedText
		if strings.HasPrefix(extendedPrefix, "/") && path.Clean(extendedPrefix) == extendedPrefix {
			f.isPath = true
			f.pathPrefixes[i] = listPathForms(f.affixes[i])
		}
	}
}

func (f *foldedTest) setSuffix(operand string) {
	f.requiresWordBoundary = len(fold.SplitWords(omittedText+operand)) > len(fold.SplitWords(operand))
	for i, foldText := range foldFunctions {
		f.affixes[i] = foldText(operand)
		f.isPath = f.isPath || !f.requiresWordBoundary && strings.HasPrefix(f.affixes[i], "/")
	}
}

// getAffixKeys returns the keys of text with which the affix is compared.
func (f *foldedTest) getAffixKeys(text *foldedText) [len(foldFunctions)]string {
	if f.requiresWordBoundary {
		return text.getSpacedKeys()
	}
	return text.getKeys()
}

// hasPrefix reports whether key, from getAffixKeys, starts with the folded prefix.
func (f *foldedTest) hasPrefix(key, prefix string) bool {
	remainder, found := cutFoldedPrefix(key, prefix)
	return found && prefix != "" && (!f.requiresWordBoundary || remainder == "" || remainder[0] == ' ')
}

// hasSuffix reports whether key, from getAffixKeys, ends with the folded suffix.
func (f *foldedTest) hasSuffix(key, suffix string) bool {
	remainder, found := cutFoldedSuffix(key, suffix)
	return found && suffix != "" && (!f.requiresWordBoundary || remainder == "" || remainder[len(remainder)-1] == ' ')
}

// spaceSyntax matches the ways in which a regular expression names a space.
var spaceSyntax = regexp.MustCompile(` |\\s|\\x20|\\x\{0*20\}|\\040|\[:(?:space|blank):\]|\\p\{?Z`)

// maxPatternBases and maxRelativePathBytes bound the searches for one relative path.
const (
	maxPatternBases      = 8
	maxRelativePathBytes = 4096
)

// setPattern compiles expression, whose matches all start with prefix.
func (f *foldedTest) setPattern(expression, prefix string) (err error) {
	if f.pattern, err = patterns.CompileFolded(expression); err != nil {
		return err
	}
	f.patternHasSpace = spaceSyntax.MatchString(expression)
	f.isPath = strings.HasPrefix(prefix, "/")
	if !f.isPath {
		return nil
	}
	for endOffset := 0; endOffset < len(prefix) && len(f.patternBases) < maxPatternBases; endOffset++ {
		// Beneath a directory in which the pattern matches arbitrary names, every word would be a near miss.
		matchesName := func(name string) bool { return f.pattern.MatchString(prefix[:endOffset+1] + name) }
		if prefix[endOffset] == '/' && !slices.ContainsFunc([]string{"qzx", "qzx/qzx", "907"}, matchesName) {
			f.patternBases = append(f.patternBases, prefix[:endOffset+1])
		}
	}
	return nil
}

func (f *foldedTest) setParents(structuredTest test, operands jsonvalue.Value) {
	for _, operand := range listOperands(operands) {
		value := newFoldedValue(operand)
		for i, locations := range value.getLocations(structuredTest) {
			for _, location := range locations {
				f.parents[i].addLocation(location)
			}
		}
	}
}

// matchesFolded reports whether the comparison of n is true, before negation, for the folded signal value. n must have a
// foldedTest, and must not be Unknown for that value.
func (n *node) matchesFolded(signalValue *foldedValue) bool {
	if signalValue.isOversized {
		return true
	}
	// Only the tests that compare text have a folded form.
	//exhaustive:ignore
	switch f := n.foldedTest; n.test {
	case testEqual, testIn:
		if signalValue.exact.Kind() == jsonvalue.KindArray {
			return isEqualFolded(signalValue, n.value)
		}
		return f.findMembers(signalValue, nil)
	case testContainsAny:
		return f.findMembers(signalValue, nil)
	case testContainsAll:
		return n.containsAllFolded(signalValue)
	case testPrefix:
		return f.matchesPrefix(signalValue)
	case testSuffix:
		return f.matchesSuffix(signalValue)
	case testPattern:
		return f.matchesPattern(signalValue)
	case testPathWithin, testURLWithin, testCommandIn:
		for i, locations := range signalValue.getLocations(n.test) {
			if slices.ContainsFunc(locations, f.parents[i].containsAncestor) {
				return true
			}
		}
		return false
	default:
		panic("engine: matchesFolded was called for a test that does not compare text")
	}
}

// findMembers reports whether signalValue, or an item of it, folds to an operand. Unless found is nil, it marks each
// such operand in found.
func (f *foldedTest) findMembers(signalValue *foldedValue, found []bool) (hasMember bool) {
	markOperands := func(operandIndexes []int) {
		for _, index := range operandIndexes {
			hasMember = true
			if found != nil {
				found[index] = true
			}
		}
	}
	if len(signalValue.exact.Items()) <= maxUnindexedItems {
		signalValue.visitKeys(f.isPath, func(keys [len(foldFunctions)]string) {
			for i, key := range keys {
				markOperands(f.members[i].findIndexes(key))
			}
		})
		return hasMember
	}
	for i, keySet := range signalValue.getKeySets(f.isPath) {
		for key, operandIndexes := range f.members[i].indexes {
			if keySet[key] {
				markOperands(operandIndexes)
			}
		}
	}
	return hasMember
}

func (n *node) containsAllFolded(array *foldedValue) bool {
	found := make([]bool, len(n.operandIndexes))
	n.foldedTest.findMembers(array, found)
	for operand, index := range n.operandIndexes {
		if !found[index] && !array.exact.HasScalarItem(operand) {
			return false
		}
	}
	return true
}

// isEqualFolded compares arrays item by item.
func isEqualFolded(signalValue *foldedValue, operand jsonvalue.Value) bool {
	switch {
	case signalValue.exact.Kind() == jsonvalue.KindString && operand.Kind() == jsonvalue.KindString:
		var item foldedTest
		item.addMember(operand, 0)
		return item.findMembers(signalValue, nil)
	case signalValue.exact.Kind() != jsonvalue.KindArray || len(signalValue.exact.Items()) != len(operand.Items()) || len(operand.Items()) == 0:
		return signalValue.exact.Equal(operand)
	}
	for i, item := range operand.Items() {
		foldedForm := newFoldedValue(signalValue.exact.Items()[i])
		if foldedForm.isOversized {
			continue
		}
		if !isEqualFolded(&foldedForm, item) {
			return false
		}
	}
	return true
}

func (f *foldedTest) matchesPrefix(signalValue *foldedValue) bool {
	for i, key := range f.getAffixKeys(&signalValue.text) {
		if f.hasPrefix(key, f.affixes[i]) {
			return true
		}
	}
	if !f.isPath {
		return false
	}
	for interpretation := range signalValue.getPaths() {
		for i, key := range f.getAffixKeys(&signalValue.paths[interpretation]) {
			for _, prefix := range f.pathPrefixes[i] {
				// The directory itself is a near miss of a prefix that ends in a slash.
				if f.hasPrefix(key, prefix) || key != "" && equalsFolded(key, strings.TrimSuffix(prefix, "/")) {
					return true
				}
			}
		}
	}
	return false
}

func (f *foldedTest) matchesSuffix(signalValue *foldedValue) bool {
	hasSuffix := func(text *foldedText) bool {
		for i, key := range f.getAffixKeys(text) {
			// A relative path is a near miss of the same segments after a slash.
			relativePath, isPath := strings.CutPrefix(f.affixes[i], "/")
			if f.hasSuffix(key, f.affixes[i]) || isPath && !f.requiresWordBoundary && relativePath != "" && equalsFolded(key, relativePath) {
				return true
			}
		}
		return false
	}
	if hasSuffix(&signalValue.text) {
		return true
	}
	return (f.isPath || signalValue.isAbsolutePath()) && (hasSuffix(&signalValue.getPaths()[0]) || hasSuffix(&signalValue.getPaths()[1]))
}

func (f *foldedTest) matchesPattern(signalValue *foldedValue) bool {
	if f.searchText("", &signalValue.text) {
		return true
	}
	if !f.isPath && !signalValue.isAbsolutePath() {
		return false
	}
	for i := range signalValue.getPaths() {
		interpretation := &signalValue.paths[i]
		switch {
		case i > 0 && interpretation.exactText == signalValue.paths[0].exactText:
		case strings.HasPrefix(interpretation.exactText, "/"):
			if interpretation.exactText != signalValue.text.exactText && f.searchPath("", interpretation, signalValue.text.exactText) {
				return true
			}
		case len(interpretation.exactText) <= maxRelativePathBytes:
			for _, basePath := range f.patternBases {
				if f.searchPath(basePath, interpretation, signalValue.text.exactText) {
					return true
				}
			}
		}
	}
	return false
}

// searchPath searches basePath + interpretation, and also with the trailing slash of originalPath, which cleaning
// removed.
func (f *foldedTest) searchPath(basePath string, interpretation *foldedText, originalPath string) bool {
	if f.searchText(basePath, interpretation) {
		return true
	}
	if !strings.HasSuffix(originalPath, "/") && !strings.HasSuffix(originalPath, "/.") {
		return false
	}
	directory := newFoldedText(strings.TrimSuffix(interpretation.exactText, "/") + "/")
	return f.searchText(basePath, &directory)
}

func (f *foldedTest) searchText(prefix string, text *foldedText) bool {
	if f.searchForms(prefix, text) {
		return true
	}
	return f.patternHasSpace && !text.isPlain && text.getCollapsedText().exactText != text.exactText && f.searchForms(prefix, text.getCollapsedText())
}

// searchForms searches prefix followed by each searchable form of text.
func (f *foldedTest) searchForms(prefix string, text *foldedText) bool {
	cleanedText, replacedText := text.getSearchableText()
	if f.pattern.MatchString(prefix + cleanedText) {
		return true
	}
	// Most words of Greek or Cyrillic have some look-alike. To a pattern of classes, such as [A-Za-z], they are
	// a near miss only if the whole text reads as ASCII.
	return replacedText != cleanedText && (f.pattern.IgnoresCase || ucd.IsASCII(replacedText)) && f.pattern.MatchString(prefix+replacedText)
}

// applyNearMiss returns exactTruth, the result of the test n for signalValue as written, inverted if signalValue is a
// near miss.
func (n *node) applyNearMiss(exactTruth Truth, signalValue *foldedValue) Truth {
	if n.foldedTest != nil && exactTruth == convertBool(n.isNegated) && n.matchesFolded(signalValue) {
		return convertBool(!n.isNegated)
	}
	return exactTruth
}
