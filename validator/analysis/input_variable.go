package analysis

import (
	"maps"
	"slices"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
)

// Path prefixes of the input variables that boundSignals cannot refer to.
const (
	agentSignalPrefix = "signals."
	approvalPrefix    = "approvals."
)

// inputVariable is a request path that a policy reads, or an approval signal.
type inputVariable struct {
	path string
	// name is the name of a signal that is read from path, or else path.
	name     string
	variable solver.Variable
	// values contains one representative per cell, grouped by kind, with numbers in ascending order.
	values      []jsonvalue.Value
	cellsByKind map[jsonvalue.Kind]solver.Set
	// cellByValue maps each operand of a rule to its cell, and singletonCells is the set of those cells.
	cellByValue    map[jsonvalue.Value]solver.Cell
	singletonCells solver.Set
	// residualCells contains the cells that represent every string or array that has no dedicated cell.
	residualCells solver.Set
	// lengthInput is the input variable for the length of the residual value.
	lengthInput *inputVariable
	// irregularCells includes every cell that is a near miss for a test, or that a test cannot parse.
	irregularCells solver.Set
	stringCells
}

// usage contains the tests that policies apply to one path.
type usage struct {
	name  string
	tests map[jsonvalue.Kind][]engine.Condition
	// foldingTests are the tests that have near misses.
	foldingTests map[jsonvalue.Kind][]engine.Condition
}

// usageMap contains the usage of each path.
type usageMap map[string]*usage

// addTests records that path is read as kind, and returns its usage. name applies only if path is new.
func (u usageMap) addTests(path, name string, kind jsonvalue.Kind, tests ...engine.Condition) *usage {
	if u[path] == nil {
		u[path] = &usage{name: name, tests: map[jsonvalue.Kind][]engine.Condition{}, foldingTests: map[jsonvalue.Kind][]engine.Condition{}}
	}
	u[path].tests[kind] = append(u[path].tests[kind], tests...)
	return u[path]
}

func newInputVariable(space *solver.Space, path string, pathUsage *usage, includeNearMisses bool) *inputVariable {
	input := &inputVariable{path: path, name: pathUsage.name, cellsByKind: map[jsonvalue.Kind]solver.Set{}, cellByValue: map[jsonvalue.Value]solver.Cell{}}
	if !input.isSignature() {
		input.addCell(jsonvalue.Value{})
	}
	for _, kind := range slices.Sorted(maps.Keys(pathUsage.tests)) {
		tests := pathUsage.tests[kind]
		switch {
		case kind == jsonvalue.KindString:
			input.addStrings(pathUsage, includeNearMisses)
		case path == "action" || path == "target": // action and target are always strings
		case kind == jsonvalue.KindBoolean:
			input.addCell(jsonvalue.Bool(false))
			input.addCell(jsonvalue.Bool(true))
		case kind == jsonvalue.KindNumber:
			input.addNumbers(tests)
		default:
			input.addArrays(tests)
		}
	}
	if len(input.residualCells.Subtract(input.getClassifiedResidue())) > 0 {
		var lengthTests []engine.Condition
		for _, test := range slices.Concat(pathUsage.tests[jsonvalue.KindString], pathUsage.tests[jsonvalue.KindArray]) {
			if comparison, isLength := parseLengthTest(test); isLength {
				lengthTests = append(lengthTests, comparison)
			}
		}
		input.lengthInput = newInputVariable(space, "", &usage{tests: map[jsonvalue.Kind][]engine.Condition{jsonvalue.KindNumber: lengthTests}}, false)
	}
	input.variable = space.AddVariable(len(input.values))
	return input
}

func (input *inputVariable) addCell(value jsonvalue.Value) solver.Cell {
	cell := solver.Cell(len(input.values))
	input.values = append(input.values, value)
	input.cellsByKind[value.Kind()] = input.cellsByKind[value.Kind()].AppendRange(cell, cell+1)
	return cell
}

func (input *inputVariable) addSingleton(value jsonvalue.Value) {
	// An empty target is equivalent to an absent target.
	if _, isDuplicate := input.cellByValue[value]; !isDuplicate && (input.path != "target" || value.Text() != "") {
		input.cellByValue[value] = input.addCell(value)
		input.singletonCells = input.singletonCells.AppendRange(input.cellByValue[value], input.cellByValue[value]+1)
	}
}

func (input *inputVariable) addResidual(value jsonvalue.Value) {
	cell := input.addCell(value)
	input.residualCells = input.residualCells.AppendRange(cell, cell+1)
}

func (input *inputVariable) addNumbers(tests []engine.Condition) {
	var limits []jsonvalue.Number
	for _, value := range listConstants(tests...) {
		limits = append(limits, value.Number())
	}
	slices.SortFunc(limits, jsonvalue.Number.Compare)
	var lowerBound *jsonvalue.Number
	for _, limit := range slices.Compact(limits) {
		input.addInterval(lowerBound, &limit)
		input.addSingleton(limit.Value())
		lowerBound = &limit
	}
	input.addInterval(lowerBound, nil)
}

func (input *inputVariable) addInterval(low, high *jsonvalue.Number) {
	if number, exists := findNumberBetween(low, high); exists {
		input.addCell(number.Value())
	}
}

func (input *inputVariable) addArrays(tests []engine.Condition) {
	inexactTests := slices.DeleteFunc(slices.Clone(tests), func(test engine.Condition) bool { return isExact(test, jsonvalue.KindArray) })
	for _, array := range generateArraySamples(inexactTests) {
		input.addCell(array)
	}
	if len(inexactTests) > 0 {
		input.addResidual(jsonvalue.Array())
		input.irregularCells = input.irregularCells.Union(input.cellsByKind[jsonvalue.KindArray])
	}
}

// clone returns an independent input variable with the same cells as input.
func (input *inputVariable) clone(space *solver.Space) *inputVariable {
	clone := *input
	clone.variable = space.AddVariable(len(input.values))
	if input.lengthInput != nil {
		clone.lengthInput = input.lengthInput.clone(space)
	}
	return &clone
}

func (input *inputVariable) getAllCells() solver.Set {
	return solver.NewRange(0, solver.Cell(len(input.values)))
}
func (input *inputVariable) getAbsentCells() solver.Set {
	return input.cellsByKind[jsonvalue.KindAbsent]
}
func (input *inputVariable) getNumberCells() solver.Set {
	return input.cellsByKind[jsonvalue.KindNumber]
}
func (input *inputVariable) isSignature() bool {
	return strings.HasPrefix(input.path, approvalPrefix)
}

// findPositiveCells returns the cells of numbers above zero.
func (input *inputVariable) findPositiveCells() solver.Set {
	if len(input.getNumberCells()) == 0 {
		return nil
	}
	startCell := input.getNumberCells().GetFirstCell()
	endCell := input.getNumberCells().GetLastCell() + 1
	index, _ := slices.BinarySearchFunc(input.values[startCell:endCell], jsonvalue.Number{}, func(value jsonvalue.Value, zero jsonvalue.Number) int {
		return 2*value.Number().Compare(zero) - 1
	})
	return solver.NewRange(startCell+solver.Cell(index), endCell)
}

// chooseExampleCell returns the highest limit in cells, or else a cell with a concrete value.
func (input *inputVariable) chooseExampleCell(cells solver.Set) solver.Cell {
	if numberCells := cells.Intersect(input.getNumberCells()); len(numberCells) > 0 {
		if highestCell := numberCells.GetLastCell(); !input.singletonCells.Has(highestCell) && numberCells.Has(highestCell-1) && input.findPositiveCells().Has(highestCell-1) {
			return highestCell - 1
		}
		return numberCells.GetLastCell()
	}
	if concreteCells := cells.Subtract(input.getAbsentCells()).Subtract(input.residualCells); len(concreteCells) > 0 {
		return concreteCells.GetFirstCell()
	}
	return cells.GetFirstCell()
}
