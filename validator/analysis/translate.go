package analysis

import (
	"slices"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
)

// outcomes contains the formulas under which a condition is true and false. Where neither is satisfied, the condition is
// unknown.
type outcomes struct{ whenTrue, whenFalse *solver.Formula }

// conditionResult is the outcomes of a condition for the values as written, and after folding.
type conditionResult struct {
	outcomes
	foldedOutcomes outcomes
	// unparsableFormula is true if a value that a structured operator cannot parse leaves the condition unknown.
	unparsableFormula *solver.Formula
}

type testKey struct {
	variable   solver.Variable
	signalType engine.Type
	operator   engine.Operator
	value      string
	polarity   engine.Polarity
}

// Operators whose result can change only at one of their operands.
var (
	comparisonOperators = []engine.Operator{"eq", "neq", "gt", "gte", "lt", "lte", "between", "in", "not_in"}
	unaryOperators      = []engine.Operator{"is_true", "is_false", "exists", "not_exists", "is_null", "is_not_null", "type_is"}
)

func isExact(test engine.Condition, kind jsonvalue.Kind) bool {
	return slices.Contains(unaryOperators, test.Operator) || isTautology(test) || kind != jsonvalue.KindArray && slices.Contains(comparisonOperators, test.Operator)
}

// listConstants returns the operands of the comparisons in tests.
func listConstants(tests ...engine.Condition) (values []jsonvalue.Value) {
	for _, test := range tests {
		if slices.Contains(comparisonOperators, test.Operator) {
			values = append(values, listItems(test.Value)...)
		}
	}
	return values
}

// listElements returns the array elements that a contains test searches for.
func listElements(test engine.Condition) []jsonvalue.Value {
	if !strings.Contains(string(test.Operator), "contains") {
		return nil
	}
	return listItems(test.Value)
}

func listItems(value jsonvalue.Value) []jsonvalue.Value {
	if value.Kind() == jsonvalue.KindArray {
		return value.Items()
	}
	return []jsonvalue.Value{value}
}

// parseLengthTest returns the numeric comparison of a length test, and whether test is one.
func parseLengthTest(test engine.Condition) (engine.Condition, bool) {
	comparison, isLength := strings.CutPrefix(string(test.Operator), "length_")
	return engine.Condition{Operator: engine.Operator(comparison), Value: test.Value}, isLength
}

// translateExactTest returns the outcomes of a test that has no near misses.
func (space *inputSpace) translateExactTest(input *inputVariable, signalType engine.Type, test engine.Condition) outcomes {
	return space.translateTest(input, signalType, test, engine.PolarityPermit).outcomes
}

// translateTest evaluates test with the engine on one value from each range of cells that test does not distinguish.
func (space *inputSpace) translateTest(input *inputVariable, signalType engine.Type, test engine.Condition, polarity engine.Polarity) conditionResult {
	key := testKey{variable: input.variable, signalType: signalType, operator: test.Operator, value: test.Value.String(), polarity: polarity}
	if cachedResult, isCached := space.tests[key]; isCached {
		return cachedResult
	}
	kind := signalType.Kind()
	canFold := hasNearMisses(test, polarity)
	predicates, _ := test.Operator.CompilePredicates(polarity, signalType, test.Value) // validated when the policy was compiled
	var exactCells, foldedCells cellsByTruth
	boundaries := space.listBoundaries(input, kind, test)
	for i := 1; i < len(boundaries); i++ {
		if value := input.values[boundaries[i-1]]; value.Kind() == kind || !value.IsPresent() {
			truth := predicates.EvaluateExact(value)
			exactCells[truth] = exactCells[truth].AppendRange(boundaries[i-1], boundaries[i])
			if canFold {
				truth = predicates.EvaluateFolded(value)
				foldedCells[truth] = foldedCells[truth].AppendRange(boundaries[i-1], boundaries[i])
			}
		}
	}
	residualCells := input.residualCells.Intersect(input.cellsByKind[kind])
	ifResidual := outcomes{whenTrue: space.getConstant(residualCells.Intersects(exactCells[engine.True])), whenFalse: space.getConstant(residualCells.Intersects(exactCells[engine.False]))}
	if len(residualCells) > 0 && !isExact(test, kind) {
		ifResidual = space.translateResidual(input, key, test)
	}
	exactOutcomes := space.mergeOutcomes(input, exactCells, residualCells, ifResidual)
	result := conditionResult{outcomes: exactOutcomes, foldedOutcomes: exactOutcomes, unparsableFormula: space.False}
	if test.Operator.IsStructured() {
		result.unparsableFormula = space.mergeCells(input, exactCells[engine.Unknown].Subtract(input.getAbsentCells()), residualCells, space.And(ifResidual.whenTrue.Not(), ifResidual.whenFalse.Not()))
	}
	if canFold {
		if len(residualCells) > 0 {
			ifResidual = space.applyNearMiss(ifResidual, space.translateResidualMatch(input, key, test), polarity)
		}
		result.foldedOutcomes = space.mergeOutcomes(input, foldedCells, residualCells, ifResidual)
	}
	space.tests[key] = result
	return result
}

// cellsByTruth contains the cells at which a test has each result.
type cellsByTruth [engine.True + 1]solver.Set

func (space *inputSpace) mergeOutcomes(input *inputVariable, cells cellsByTruth, residualCells solver.Set, ifResidual outcomes) outcomes {
	return outcomes{whenTrue: space.mergeCells(input, cells[engine.True], residualCells, ifResidual.whenTrue), whenFalse: space.mergeCells(input, cells[engine.False], residualCells, ifResidual.whenFalse)}
}

// mergeCells returns the formula that input is in residualCells and ifResidual is true, or is in another of cells. It
// is a conjunction with a test of input, which a solver.Prefilter can use.
func (space *inputSpace) mergeCells(input *inputVariable, cells, residualCells solver.Set, ifResidual *solver.Formula) *solver.Formula {
	if len(residualCells) == 0 {
		return space.restrictInput(input, cells)
	}
	return space.And(space.restrictInput(input, cells.Union(residualCells)), space.Or(space.restrictInput(input, residualCells).Not(), ifResidual))
}

// listBoundaries returns, in order, the cells of input at which the result of test can change.
func (space *inputSpace) listBoundaries(input *inputVariable, kind jsonvalue.Kind, test engine.Condition) []solver.Cell {
	cells := input.cellsByKind[kind]
	boundaries := slices.Concat(input.getAbsentCells(), cells)
	if kind != jsonvalue.KindBoolean && isExact(test, kind) || test.Operator.IsStructured() {
		for _, cell := range input.listDistinguishedCells(test) {
			boundaries = append(boundaries, cell, cell+1)
		}
	} else {
		for startCell, endCell := range cells.IterateRanges() {
			for cell := startCell; cell < endCell && space.RemainingSteps >= 0; cell++ {
				boundaries = append(boundaries, cell)
				space.RemainingSteps -= 10 + len(input.values[cell].Text()) + len(input.values[cell].Items())
			}
		}
		if space.RemainingSteps < 0 {
			space.unsupportedReason = reasonStepLimit
		}
	}
	slices.Sort(boundaries)
	return slices.Compact(boundaries)
}

func (space *inputSpace) translateResidual(input *inputVariable, key testKey, test engine.Condition) outcomes {
	if test.Operator.IsStructured() {
		return space.translateResidualLocation(input, test, key.polarity)
	}
	whenTrue := space.translateResidualResult(input, key, test)
	return outcomes{whenTrue: whenTrue, whenFalse: whenTrue.Not()}
}

// getUnknownFormula returns the boolean variable for operator and value on the residual value of the input variable in key.
func (space *inputSpace) getUnknownFormula(key testKey, operator engine.Operator, value jsonvalue.Value) *solver.Formula {
	key = testKey{variable: key.variable, signalType: key.signalType, operator: operator, value: value.String()}
	if space.unknownFormulas[key] == nil {
		space.unknownFormulas[key] = space.addBoolean()
	}
	return space.unknownFormulas[key]
}

func (space *inputSpace) addBoolean() *solver.Formula {
	return space.In(space.AddVariable(2), solver.NewSingleton(1))
}

// translateResidualResult returns the result of test on the residual value of input. Equivalent tests share one boolean
// variable.
func (space *inputSpace) translateResidualResult(input *inputVariable, key testKey, test engine.Condition) *solver.Formula {
	getUnknown := func(operator engine.Operator, value jsonvalue.Value) *solver.Formula {
		return space.getUnknownFormula(key, operator, value)
	}
	if comparison, isLength := parseLengthTest(test); isLength && input.lengthInput != nil {
		return space.translateExactTest(input.lengthInput, "number", comparison).whenTrue
	}
	var containsFormulas []*solver.Formula
	for _, element := range listElements(test) {
		containsFormulas = append(containsFormulas, getUnknown("contains", element))
	}
	// These operators share variables, and every other operator has a separate one.
	//exhaustive:ignore
	switch test.Operator {
	case "contains", "contains_all":
		return space.And(containsFormulas...)
	case "contains_any":
		return space.Or(containsFormulas...)
	case "not_contains":
		return containsFormulas[0].Not()
	case "neq":
		return getUnknown("eq", test.Value).Not()
	default:
		return getUnknown(test.Operator, test.Value)
	}
}
