package analysis

import (
	"slices"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/jsonvalue"
)

// operandIndex finds the operands of a list operator that a string matches, exactly or as a near miss. It
// bisects the operands with the engine's own predicates, so it does not duplicate the folding rules.
type operandIndex struct {
	operator engine.Operator
	operands []jsonvalue.Value
	// padding is added to every sublist of operands.
	padding    []jsonvalue.Value
	predicates map[[2]int]engine.Predicates
}

// newOperandIndex indexes the distinct values in operands. operator is "in" or a structured operator.
func newOperandIndex(operator engine.Operator, operands []jsonvalue.Value) *operandIndex {
	index := &operandIndex{operator: operator, predicates: map[[2]int]engine.Predicates{}}
	isDuplicate := map[jsonvalue.Value]bool{}
	for _, operand := range operands {
		if !isDuplicate[operand] {
			isDuplicate[operand] = true
			index.operands = append(index.operands, operand)
		}
	}
	// One absolute path in a list makes the engine read the value as a path against every member.
	if !operator.IsStructured() && slices.ContainsFunc(operands, isPathOperand) {
		index.padding = []jsonvalue.Value{jsonvalue.String("/operand-index-padding")}
	}
	return index
}

func isPathOperand(operand jsonvalue.Value) bool {
	return strings.HasPrefix(fold.FoldName(operand.Text()), "/")
}

// getPredicates returns the predicates of operands[startIndex:endIndex] for a deny condition.
func (x *operandIndex) getPredicates(startIndex, endIndex int) engine.Predicates {
	predicates, isCached := x.predicates[[2]int{startIndex, endIndex}]
	if !isCached {
		list := jsonvalue.Array(slices.Concat(x.operands[startIndex:endIndex], x.padding)...)
		predicates, _ = x.operator.CompilePredicates(engine.PolarityDeny, "string", list) // each operand was validated when the document was compiled
		x.predicates[[2]int{startIndex, endIndex}] = predicates
	}
	return predicates
}

// isParsable reports whether the operator can parse value.
func (x *operandIndex) isParsable(value jsonvalue.Value) bool {
	return !x.operator.IsStructured() || x.getPredicates(0, 1).EvaluateExact(value) != engine.Unknown
}

// findMatches returns the index of each operand that value matches exactly or as a near miss, in order.
func (x *operandIndex) findMatches(value jsonvalue.Value) (indexes []int) {
	var searchRange func(startIndex, endIndex int)
	searchRange = func(startIndex, endIndex int) {
		switch {
		case startIndex == endIndex || x.getPredicates(startIndex, endIndex).EvaluateFolded(value) != engine.True:
		case endIndex-startIndex == 1:
			indexes = append(indexes, startIndex)
		default:
			searchRange(startIndex, (startIndex+endIndex)/2)
			searchRange((startIndex+endIndex)/2, endIndex)
		}
	}
	searchRange(0, len(x.operands))
	return indexes
}

// matchesExactly reports whether value, as written, matches the operand at index.
func (x *operandIndex) matchesExactly(index int, value jsonvalue.Value) bool {
	return x.getPredicates(index, index+1).EvaluateExact(value) == engine.True
}
