package analysis

import (
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/engine/structured"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
)

// classKind is the kind of set that a string cell represents.
type classKind uint8

const (
	// literalClass is the cell's own value.
	literalClass classKind = iota
	// otherClass is every string that is neither an operand nor a near miss of one.
	otherClass
	// locationClass is the strings that belong to one node of a locationTree.
	locationClass
	nearMissClass
	unparsableClass
	// compoundClass is the command lines that have commands of two nodes.
	compoundClass
)

// stringClass is the set of strings that a cell represents.
type stringClass struct {
	kind classKind
	// node is set for locationClass, and operand for nearMissClass.
	node    solver.Cell
	operand jsonvalue.Value
	// parts are the cells of the two commands of a compoundClass.
	parts [2]solver.Cell
}

// operandKey identifies an operand of a structured operator, or with the operator "in", of any comparison.
type operandKey struct {
	operator engine.Operator
	operand  jsonvalue.Value
}

// stringCells contains the metadata of an input variable's string cells.
type stringCells struct {
	classes map[solver.Cell]stringClass
	trees   map[engine.Operator]*locationTree
	// isSampled is set if the concrete strings are arbitrary samples, and do not represent classes.
	isSampled bool
	// operandGroups is the result of groupOperands.
	operandGroups map[jsonvalue.Value]jsonvalue.Value
	// matchingCells lists the cells that match each operand, exactly or as a near miss.
	matchingCells   map[operandKey][]solver.Cell
	unparsableCells map[engine.Operator][]solver.Cell
}

// structureSyntax contains the samples and the wording for a structured operator.
type structureSyntax struct {
	// unlistedSample belongs to rootNode, and separator extends a value within its node.
	unlistedSample, unparsableSample, separator string
	// anyPhrase, withinPhrase, outsidePhrase and unparsablePhrase follow "SIGNAL is".
	anyPhrase, withinPhrase, outsidePhrase, unparsablePhrase string
}

var structureSyntaxes = map[engine.Operator]structureSyntax{
	engine.PathWithin: {
		unlistedSample: "/other", unparsableSample: "../other", separator: "/",
		anyPhrase: "any plain absolute path", withinPhrase: "a path within", outsidePhrase: "a path outside", unparsablePhrase: "not a plain absolute path",
	},
	engine.URLWithin: {
		unlistedSample: "https://other.example", unparsableSample: "https://user@other.example", separator: "/",
		anyPhrase: "any plain absolute URL", withinPhrase: "a URL within", outsidePhrase: "a URL outside", unparsablePhrase: "not a plain absolute URL",
	},
	engine.CommandIn: {
		unlistedSample: "other", unparsableSample: "$other", separator: " ",
		anyPhrase: "any plain command", withinPhrase: "a command that starts with", outsidePhrase: "a command that does not start with", unparsablePhrase: "not a plain command line",
	},
}

// addStrings adds a cell for each operand and for each class of other strings that the tests in pathUsage separate.
// With includeNearMisses, the near misses of each operand are a class too.
func (input *inputVariable) addStrings(pathUsage *usage, includeNearMisses bool) {
	tests := pathUsage.tests[jsonvalue.KindString]
	foldingTests := pathUsage.foldingTests[jsonvalue.KindString]
	for _, value := range listConstants(tests...) {
		input.addSingleton(value)
	}
	var sampledTests []engine.Condition
	structuredOperands := map[engine.Operator][]jsonvalue.Value{}
	for _, test := range tests {
		if test.Operator.IsStructured() {
			structuredOperands[test.Operator] = append(structuredOperands[test.Operator], listItems(test.Value)...)
		} else if !isExact(test, jsonvalue.KindString) {
			sampledTests = append(sampledTests, test)
		}
	}
	input.stringCells = stringCells{
		classes: map[solver.Cell]stringClass{}, trees: map[engine.Operator]*locationTree{}, isSampled: len(sampledTests) > 0 || len(structuredOperands) > 1,
		matchingCells: map[operandKey][]solver.Cell{}, unparsableCells: map[engine.Operator][]solver.Cell{},
	}
	for _, operator := range slices.Sorted(maps.Keys(structuredOperands)) {
		input.trees[operator] = newLocationTree(operator, structuredOperands[operator])
		input.addLocations(input.trees[operator], includeNearMisses)
		if len(sampledTests) > 0 {
			sampledTests = append(sampledTests, listPrefixTests(input.trees[operator])...)
		}
	}
	for _, text := range generateStringSamples(sampledTests) {
		input.addSingleton(jsonvalue.String(text))
	}

	memberIndex := newOperandIndex("in", listConstants(foldingTests...))
	otherValue := jsonvalue.String("other")
	for input.hasCell(otherValue) || len(memberIndex.findMatches(otherValue)) > 0 {
		otherValue = jsonvalue.String("an" + otherValue.Text())
	}
	if len(input.trees) == 0 {
		input.addClass(otherValue, stringClass{kind: otherClass})
	}
	needsNearMisses := includeNearMisses && len(memberIndex.operands) > 0
	if needsNearMisses {
		input.operandGroups = groupOperands(foldingTests)
		for _, operand := range memberIndex.operands {
			input.addClass(input.findUnusedValue(operand.Text()+" ", " "), stringClass{kind: nearMissClass, operand: operand})
		}
	}
	// The nodes of one tree partition all paths or URLs, and within a node, the operand is a near miss for the fewest tests.
	isPartitioned := !includeNearMisses && input.trees[engine.CommandIn] == nil && len(listConstants(tests...)) == 0
	if input.isSampled || needsNearMisses || len(input.trees) > 0 && !isPartitioned {
		input.addResidual(otherValue)
	}
	input.indexCells(memberIndex)
	for _, tree := range input.trees {
		input.indexCells(tree.operandIndex)
	}
	if input.isSampled {
		input.irregularCells = input.cellsByKind[jsonvalue.KindString]
	}
}

// listPrefixTests returns tests that make generateStringSamples start its samples with the operands of tree.
func listPrefixTests(tree *locationTree) (tests []engine.Condition) {
	for _, operand := range tree.operands {
		tests = append(tests, engine.Condition{Operator: "starts_with", Value: jsonvalue.String(extendLocation(tree, operand.Text()))})
	}
	return tests
}

// extendLocation returns text with the separator that precedes a further component.
func extendLocation(tree *locationTree, text string) string {
	separator := structureSyntaxes[tree.operator].separator
	return strings.TrimSuffix(text, separator) + separator
}

func (input *inputVariable) hasCell(value jsonvalue.Value) bool {
	_, exists := input.cellByValue[value]
	return exists
}

// findUnusedValue appends suffix to text until no cell has that value.
func (input *inputVariable) findUnusedValue(text, suffix string) jsonvalue.Value {
	for input.hasCell(jsonvalue.String(text)) {
		text += suffix
	}
	return jsonvalue.String(text)
}

// addClass adds a cell in which value, a non-empty string, represents class, unless value has a cell.
func (input *inputVariable) addClass(value jsonvalue.Value, class stringClass) {
	if input.hasCell(value) {
		return
	}
	input.addSingleton(value)
	input.classes[input.cellByValue[value]] = class
}

// addLocations adds the classes of strings that the operands in tree separate.
func (input *inputVariable) addLocations(tree *locationTree, includeNearMisses bool) {
	syntax := structureSyntaxes[tree.operator]
	var samples []string
	for index, node := range tree.nodes[1:] {
		sample := node.operand
		if input.hasCell(sample) {
			sample = input.findUnusedValue(extendLocation(tree, sample.Text())+"other", "x")
		}
		input.addClass(sample, stringClass{kind: locationClass, node: solver.Cell(index + 1)})
		samples = append(samples, sample.Text())
	}
	if tree.listOccupiedNodes().Has(rootNode) {
		sample := jsonvalue.String(syntax.unlistedSample)
		for input.hasCell(sample) || len(tree.findMatches(sample)) > 0 {
			sample = jsonvalue.String(sample.Text() + "x")
		}
		input.addClass(sample, stringClass{kind: locationClass, node: rootNode})
		samples = append(samples, sample.Text())
	}
	input.addClass(input.findUnusedValue(syntax.unparsableSample, "x"), stringClass{kind: unparsableClass})
	for node := 1; includeNearMisses && node < len(tree.nodes); node++ {
		samples = append(samples, input.addLocationNearMisses(tree, solver.Cell(node))...)
	}
	if tree.operator != engine.CommandIn {
		return
	}
	input.addSingleton(jsonvalue.String(""))
	for firstIndex := 0; firstIndex < len(samples) && len(samples)*len(samples) <= 2*maxCombinations; firstIndex++ {
		for _, secondSample := range samples[firstIndex+1:] {
			parts := [2]solver.Cell{input.cellByValue[jsonvalue.String(samples[firstIndex])], input.cellByValue[jsonvalue.String(secondSample)]}
			input.addClass(jsonvalue.String(samples[firstIndex]+"; "+secondSample), stringClass{kind: compoundClass, parts: parts})
		}
	}
}

// addLocationNearMisses adds a near miss of the operand of node for each other node that one can belong to, and
// returns them.
func (input *inputVariable) addLocationNearMisses(tree *locationTree, node solver.Cell) (samples []string) {
	operand := tree.nodes[node].operand
	text := operand.Text()
	var candidates []string
	for offset := range len(text) {
		if offset == 0 || text[offset-1] == '/' || text[offset-1] == ' ' {
			candidates = append(candidates, text[:offset]+strings.Map(swapCase, text[offset:]))
		}
	}
	candidates = append(candidates, strings.TrimSuffix(text, "/")+".", "/bin/"+text)
	if url, err := structured.ParseURL(text); err == nil {
		url.Host += "."
		candidates = append(candidates, url.String())
	}
	coveredNodes := tree.nodes[node].descendants
	for _, candidate := range candidates {
		value := jsonvalue.String(candidate)
		isNearMiss := slices.ContainsFunc(tree.findMatches(value), func(index int) bool { return tree.operands[index] == operand })
		if exactNode := tree.findNode(value); isNearMiss && !coveredNodes.Has(exactNode) && !input.hasCell(value) {
			coveredNodes = coveredNodes.Union(solver.NewSingleton(exactNode))
			input.addClass(value, stringClass{kind: nearMissClass, operand: operand})
			samples = append(samples, candidate)
		}
	}
	return samples
}

func swapCase(r rune) rune {
	if r > unicode.MaxASCII {
		return r
	}
	if unicode.IsUpper(r) {
		return unicode.ToLower(r)
	}
	return unicode.ToUpper(r)
}

// indexCells fills matchingCells, unparsableCells and irregularCells for the operands in index.
func (input *inputVariable) indexCells(index *operandIndex) {
	var irregularCells solver.Set
	for startCell, endCell := range input.cellsByKind[jsonvalue.KindString].IterateRanges() {
		for cell := startCell; cell < endCell; cell++ {
			value := input.values[cell]
			isIrregular := !index.isParsable(value)
			if isIrregular {
				input.unparsableCells[index.operator] = append(input.unparsableCells[index.operator], cell)
			}
			for _, matchIndex := range index.findMatches(value) {
				key := operandKey{operator: index.operator, operand: index.operands[matchIndex]}
				input.matchingCells[key] = append(input.matchingCells[key], cell)
				isIrregular = isIrregular || key.operand != value && !index.matchesExactly(matchIndex, value)
			}
			if isIrregular {
				irregularCells = irregularCells.AppendRange(cell, cell+1)
			}
		}
	}
	input.irregularCells = input.irregularCells.Union(irregularCells).Union(input.residualCells)
}

// listDistinguishedCells returns the cells on which a comparison or a structured test can differ from its
// result for an unrelated value.
func (input *inputVariable) listDistinguishedCells(test engine.Condition) []solver.Cell {
	operator := engine.Operator("in")
	if test.Operator.IsStructured() {
		operator = test.Operator
	}
	cells := slices.Clone(input.unparsableCells[operator])
	for _, operand := range listItems(test.Value) {
		cells = append(cells, input.matchingCells[operandKey{operator: operator, operand: operand}]...)
		if cell, hasCell := input.cellByValue[operand]; hasCell {
			cells = append(cells, cell)
		}
	}
	return cells
}

// getClassifiedResidue returns the residual string cell of an input variable whose other cells represent classes. It
// represents their combinations, such as a near miss of two operands, and is omitted from descriptions.
func (input *inputVariable) getClassifiedResidue() solver.Set {
	if input.isSampled {
		return nil
	}
	return input.residualCells.Intersect(input.cellsByKind[jsonvalue.KindString])
}
