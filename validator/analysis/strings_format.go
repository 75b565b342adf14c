package analysis

import (
	"maps"
	"slices"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
	"github.com/parmana/parmana/wire"
)

// classSummary is a set of string cells, grouped by their classKind.
type classSummary struct {
	literals, compounds     []jsonvalue.Value
	nearMisses              []solver.Cell
	nodes                   solver.Set
	hasOther, hasUnparsable bool
}

func (input *inputVariable) summarizeClasses(cells solver.Set) (summary classSummary) {
	for startCell, endCell := range cells.Subtract(input.residualCells).IterateRanges() {
		for cell := startCell; cell < endCell; cell++ {
			switch class := input.classes[cell]; class.kind {
			case literalClass:
				summary.literals = append(summary.literals, input.values[cell])
			case otherClass:
				summary.hasOther = true
			case locationClass:
				summary.nodes = summary.nodes.Union(solver.NewSingleton(class.node))
			case nearMissClass:
				summary.nearMisses = append(summary.nearMisses, cell)
			case unparsableClass:
				summary.hasUnparsable = true
			case compoundClass:
				// The phrase for either of its commands covers a compound.
				if !cells.Has(class.parts[0]) && !cells.Has(class.parts[1]) {
					summary.compounds = append(summary.compounds, input.values[cell])
				}
			}
		}
	}
	return summary
}

// formatClasses describes string cells of an input variable that is not sampled, as a phrase that follows "SIGNAL is".
func (input *inputVariable) formatClasses(cells solver.Set) string {
	includedSummary := input.summarizeClasses(cells)
	excludedSummary := input.summarizeClasses(input.cellsByKind[jsonvalue.KindString].Subtract(cells))
	if includedSummary.hasOther {
		return "any string except " + strings.Join(input.appendNearMisses(formatLiterals(excludedSummary.literals), excludedSummary.literals, excludedSummary.nearMisses), " or ")
	}
	phrases := formatLiterals(includedSummary.literals)
	mentionedValues := includedSummary.literals
	var unparsablePhrases []string
	for _, tree := range input.trees { // at most one
		locationPhrases, operands := tree.formatNodes(includedSummary.nodes, excludedSummary.literals)
		phrases = append(phrases, locationPhrases...)
		mentionedValues = append(mentionedValues, operands...)
		includedSummary.nearMisses = slices.DeleteFunc(includedSummary.nearMisses, func(cell solver.Cell) bool { return includedSummary.nodes.Has(tree.findNode(input.values[cell])) })
		if includedSummary.hasUnparsable {
			unparsablePhrases = []string{structureSyntaxes[tree.operator].unparsablePhrase}
		}
	}
	phrases = input.appendNearMisses(phrases, mentionedValues, includedSummary.nearMisses)
	if len(includedSummary.compounds) > 0 {
		phrases = append(phrases, "a command line such as "+joinNames(formatValues(includedSummary.compounds), "or"))
	}
	phrases = append(phrases, unparsablePhrases...)
	if len(phrases) == 0 {
		return "a non-canonical spelling of a listed value"
	}
	return strings.Join(phrases, ", or ")
}

func formatLiterals(values []jsonvalue.Value) []string {
	if len(values) == 0 {
		return nil
	}
	return []string{joinNames(formatValues(values), "or")}
}

// appendNearMisses appends the phrase for the nearMissClass cells. mentionedValues contains the values already in
// phrases.
func (input *inputVariable) appendNearMisses(phrases []string, mentionedValues []jsonvalue.Value, cells []solver.Cell) []string {
	var operands []jsonvalue.Value
	for _, cell := range cells {
		operands = append(operands, input.classes[cell].operand)
	}
	operands = slices.Compact(operands)
	switch {
	case len(operands) == 0:
		return phrases
	case !slices.Equal(mentionedValues, operands):
		return append(phrases, "a near miss of "+joinNames(formatValues(operands), "or"))
	case len(operands) == 1:
		return append(phrases, "a near miss of it")
	default:
		return append(phrases, "a near miss of one")
	}
}

// formatNodes describes the strings that belong to nodes, other than excludedLiterals. It also returns the
// operands of the topmost nodes.
func (t *locationTree) formatNodes(nodes solver.Set, excludedLiterals []jsonvalue.Value) (phrases []string, operands []jsonvalue.Value) {
	findTopmostNode := func(node solver.Cell) solver.Cell {
		for node != rootNode && nodes.Has(t.nodes[node].parent) {
			node = t.nodes[node].parent
		}
		return node
	}
	exceptions := map[solver.Cell][]string{}
	for index, node := range t.nodes[1:] {
		if !nodes.Has(solver.Cell(index+1)) && nodes.Has(node.parent) {
			topmostNode := findTopmostNode(node.parent)
			exceptions[topmostNode] = append(exceptions[topmostNode], terminal.FormatAmount(node.operand))
		}
	}
	for _, literal := range excludedLiterals {
		if node := t.findNode(literal); literal.Text() != "" && nodes.Has(node) && t.isParsable(literal) {
			topmostNode := findTopmostNode(node)
			exceptions[topmostNode] = append(exceptions[topmostNode], "exactly "+terminal.FormatAmount(literal))
		}
	}
	syntax := structureSyntaxes[t.operator]
	var operandsWithoutExceptions []jsonvalue.Value
	for startCell, endCell := range nodes.IterateRanges() {
		for node := startCell; node < endCell; node++ {
			operand := t.nodes[node].operand
			switch {
			case findTopmostNode(node) != node:
			case node == rootNode && exceptions[node] == nil:
				phrases = append(phrases, syntax.anyPhrase)
			case node == rootNode:
				phrases = append(phrases, syntax.outsidePhrase+" "+joinNames(exceptions[node], "or"))
			case exceptions[node] == nil:
				operands = append(operands, operand)
				operandsWithoutExceptions = append(operandsWithoutExceptions, operand)
			default:
				operands = append(operands, operand)
				phrases = append(phrases, syntax.withinPhrase+" "+terminal.FormatAmount(operand)+" (except "+joinNames(exceptions[node], "and")+")")
			}
		}
	}
	if len(operandsWithoutExceptions) > 0 {
		phrases = append(phrases, syntax.withinPhrase+" "+joinNames(formatValues(operandsWithoutExceptions), "or"))
	}
	return phrases, operands
}

// formatAmbiguity returns the sentence on the values that the tests of one signal can deny as ambiguous_value, or "".
func formatAmbiguity(tests, foldingTests []engine.Condition) string {
	causes := map[string]bool{}
	for _, test := range tests {
		if test.Operator.IsStructured() {
			causes[structureSyntaxes[test.Operator].unparsablePhrase] = true
		}
	}
	if len(foldingTests) > 0 {
		causes["a near miss of a value that the rules deny"] = true
	}
	if len(causes) == 0 {
		return ""
	}
	return "Denied as " + string(wire.CodeAmbiguousValue) + " if a rule depends on the value and the value is " + strings.Join(slices.Sorted(maps.Keys(causes)), ", or ") + "."
}
