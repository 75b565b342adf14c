package engine

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/internal/text/patterns"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/semantics"
)

// Operator is the name of a test.
type Operator string

// IsTrue is the operator by which an approve rule requires a signature for an approval signal.
const IsTrue Operator = "is_true"

// test is the operation of a compiled condition. Several operators share one test, negated or with an ordering.
type test uint8

const (
	testAll test = iota
	testAny
	testSigned
	testKnown
	testKind
	testTrue
	testEqual
	testOrder
	testBetween
	testIn
	testContainsAny
	testContainsAll
	testPrefix
	testSuffix
	testPattern
	testLength
	testPathWithin
	testURLWithin
	testCommandIn
	testConstant
)

// ordering is the set of comparison results that a test accepts.
type ordering uint8

const (
	orderLess ordering = 1 << iota
	orderEqual
	orderGreater
)

func (o ordering) accepts(comparison int) bool { return o&(1<<uint(comparison+1)) != 0 }

// operandCompiler checks an operator's value against the signal's kind, and stores the value in n.
type operandCompiler func(n *node, signal jsonvalue.Kind, value jsonvalue.Value) error

type operatorSpec struct {
	test           test
	isNegated      bool
	ordering       ordering
	signalKinds    []jsonvalue.Kind // nil for every kind
	compileOperand operandCompiler
}

var (
	booleanKinds = []jsonvalue.Kind{jsonvalue.KindBoolean}
	numberKinds  = []jsonvalue.Kind{jsonvalue.KindNumber}
	stringKinds  = []jsonvalue.Kind{jsonvalue.KindString}
	arrayKinds   = []jsonvalue.Kind{jsonvalue.KindArray}
	scalarKinds  = []jsonvalue.Kind{jsonvalue.KindBoolean, jsonvalue.KindNumber, jsonvalue.KindString}
	sizedKinds   = []jsonvalue.Kind{jsonvalue.KindString, jsonvalue.KindArray}
)

var operators = map[Operator]operatorSpec{
	"eq":           {test: testEqual, compileOperand: compileSameTypeOperand},
	"neq":          {test: testEqual, isNegated: true, compileOperand: compileSameTypeOperand},
	"gt":           {test: testOrder, ordering: orderGreater, signalKinds: numberKinds, compileOperand: compileSameTypeOperand},
	"gte":          {test: testOrder, ordering: orderGreater | orderEqual, signalKinds: numberKinds, compileOperand: compileSameTypeOperand},
	"lt":           {test: testOrder, ordering: orderLess, signalKinds: numberKinds, compileOperand: compileSameTypeOperand},
	"lte":          {test: testOrder, ordering: orderLess | orderEqual, signalKinds: numberKinds, compileOperand: compileSameTypeOperand},
	"between":      {test: testBetween, signalKinds: numberKinds, compileOperand: compileRangeOperand},
	"in":           {test: testIn, signalKinds: scalarKinds, compileOperand: compileListOperand},
	"not_in":       {test: testIn, isNegated: true, signalKinds: scalarKinds, compileOperand: compileListOperand},
	"contains":     {test: testContainsAny, signalKinds: arrayKinds, compileOperand: compileItemOperand},
	"not_contains": {test: testContainsAny, isNegated: true, signalKinds: arrayKinds, compileOperand: compileItemOperand},
	"contains_any": {test: testContainsAny, signalKinds: arrayKinds, compileOperand: compileListOperand},
	"contains_all": {test: testContainsAll, signalKinds: arrayKinds, compileOperand: compileListOperand},
	"starts_with":  {test: testPrefix, signalKinds: stringKinds, compileOperand: compileSameTypeOperand},
	"ends_with":    {test: testSuffix, signalKinds: stringKinds, compileOperand: compileSameTypeOperand},
	"matches":      {test: testPattern, signalKinds: stringKinds, compileOperand: compilePatternOperand},
	PathWithin:     {test: testPathWithin, signalKinds: stringKinds, compileOperand: compileStructuredOperands},
	URLWithin:      {test: testURLWithin, signalKinds: stringKinds, compileOperand: compileStructuredOperands},
	CommandIn:      {test: testCommandIn, signalKinds: stringKinds, compileOperand: compileStructuredOperands},
	IsTrue:         {test: testTrue, signalKinds: booleanKinds, compileOperand: compileNoOperand},
	"is_false":     {test: testTrue, isNegated: true, signalKinds: booleanKinds, compileOperand: compileNoOperand},
	"exists":       {test: testKnown, compileOperand: compileNoOperand},
	"not_exists":   {test: testKnown, isNegated: true, compileOperand: compileNoOperand},
	"is_not_null":  {test: testKnown, compileOperand: compileNoOperand},
	"is_null":      {test: testKnown, isNegated: true, compileOperand: compileNoOperand},
	"type_is":      {test: testKind, compileOperand: compileTypeOperand},
	"length_eq":    {test: testLength, ordering: orderEqual, signalKinds: sizedKinds, compileOperand: compileLengthOperand},
	"length_gt":    {test: testLength, ordering: orderGreater, signalKinds: sizedKinds, compileOperand: compileLengthOperand},
	"length_gte":   {test: testLength, ordering: orderGreater | orderEqual, signalKinds: sizedKinds, compileOperand: compileLengthOperand},
	"length_lt":    {test: testLength, ordering: orderLess, signalKinds: sizedKinds, compileOperand: compileLengthOperand},
	"length_lte":   {test: testLength, ordering: orderLess | orderEqual, signalKinds: sizedKinds, compileOperand: compileLengthOperand},
}

// ListOperators lists every operator, sorted.
func ListOperators() []Operator { return slices.Sorted(maps.Keys(operators)) }

// AppliesTo reports whether the operator exists and applies to a signal of this type.
func (o Operator) AppliesTo(signal Type) bool {
	spec, isKnown := operators[o]
	return isKnown && signal.Kind() != jsonvalue.KindAbsent && (spec.signalKinds == nil || slices.Contains(spec.signalKinds, signal.Kind()))
}

// CheckValue returns an error unless the operator and value are valid for a signal of the given type.
func (o Operator) CheckValue(signal Type, value jsonvalue.Value) error {
	_, err := o.compileNode(signal, value)
	return err
}

// CompilePredicate compiles the operator and value into a function of a signal value, which must be unknown or of the
// given type. The function equals Predicates.EvaluateExact under PolarityDeny.
func (o Operator) CompilePredicate(signal Type, value jsonvalue.Value) (func(jsonvalue.Value) Truth, error) {
	n, err := o.compileNode(signal, value)
	return n.evaluateStandalone, err
}

// Predicates are the results of one test for a signal that is unknown or of the declared type.
type Predicates struct {
	// EvaluateExact is the result for the signal value as written. It is Unknown for text that a structured operator
	// cannot parse.
	EvaluateExact func(jsonvalue.Value) Truth
	// EvaluateFolded equals EvaluateExact, except for a near miss: then it is True under PolarityDeny, and False under
	// PolarityPermit. A guard matches by EvaluateFolded. A policy decides by EvaluateExact, and denies with
	// wire.CodeAmbiguousValue if some set of signatures approves by EvaluateExact and not by EvaluateFolded.
	EvaluateFolded func(jsonvalue.Value) Truth
}

// CompilePredicates compiles the operator and value for a condition of the given polarity, under the current
// semantics.
func (o Operator) CompilePredicates(polarity Polarity, signal Type, value jsonvalue.Value) (Predicates, error) {
	n, err := o.compileNode(signal, value)
	if err == nil {
		err = n.setPolarity(polarity)
	}
	evaluateFolded := func(signal jsonvalue.Value) Truth {
		foldedSignalValue := newFoldedValue(signal)
		return n.applyNearMiss(n.evaluateStandalone(signal), &foldedSignalValue)
	}
	return Predicates{EvaluateExact: n.evaluateStandalone, EvaluateFolded: evaluateFolded}, err
}

// applySemantics completes the test n, compiled from operator, for a condition of the given polarity.
func (n *node) applySemantics(rules *semantics.Rules, operator Operator, polarity Polarity) error {
	switch {
	case rules.HasStructuredText:
		return n.setPolarity(polarity)
	case operator.IsStructured():
		return fmt.Errorf("%s is not an operator of semantics %d", operator, rules.Version)
	}
	return nil
}

func (o Operator) compileNode(signal Type, value jsonvalue.Value) (node, error) {
	if !o.AppliesTo(signal) {
		return node{}, fmt.Errorf("%s does not apply to a signal of type %q", o, signal)
	}
	spec := operators[o]
	n := node{test: spec.test, isNegated: spec.isNegated, ordering: spec.ordering}
	if err := spec.compileOperand(&n, signal.Kind(), value); err != nil {
		return node{}, fmt.Errorf("%s %w", o, err)
	}
	return n, nil
}

func compileNoOperand(_ *node, _ jsonvalue.Kind, value jsonvalue.Value) error {
	if !value.IsZero() {
		return errors.New(`accepts no value; remove "value"`)
	}
	return nil
}

func compileSameTypeOperand(n *node, signal jsonvalue.Kind, value jsonvalue.Value) error {
	switch {
	case signal == jsonvalue.KindNumber && value.Kind() == jsonvalue.KindString:
		return fmt.Errorf("requires a number, and %s is text; write it without quotes, separators or a currency sign", hint.QuoteText(value.Text()))
	case value.Kind() != signal:
		return fmt.Errorf("requires a value of the signal's type, %s, and the value has the type %s", signal, value.Kind())
	}
	n.value = value
	return nil
}

func compileRangeOperand(n *node, _ jsonvalue.Kind, value jsonvalue.Value) error {
	bounds := value.Items()
	if len(bounds) != 2 || bounds[0].Kind() != jsonvalue.KindNumber || bounds[1].Kind() != jsonvalue.KindNumber {
		return errors.New("requires two numbers, such as [1, 25000], without quotes or separators")
	}
	if bounds[0].Number().Compare(bounds[1].Number()) > 0 {
		return errors.New("is never true with the larger bound first; swap the bounds")
	}
	n.value = value
	return nil
}

func compileListOperand(n *node, signal jsonvalue.Kind, value jsonvalue.Value) error {
	if len(value.Items()) == 0 {
		return errors.New("requires an array of one or more values")
	}
	n.value = value
	n.operandIndexes = make(map[jsonvalue.Value]int, len(value.Items()))
	for _, item := range value.Items() {
		if signal != jsonvalue.KindArray {
			if err := compileSameTypeOperand(new(node), signal, item); err != nil {
				return err
			}
		} else if !slices.Contains(scalarKinds, item.Kind()) {
			return fmt.Errorf("requires strings, numbers or booleans, and an item has the type %s", item.Kind())
		}
		if _, isDuplicate := n.operandIndexes[item]; !isDuplicate {
			n.operandIndexes[item] = len(n.operandIndexes)
		}
	}
	return nil
}

func compileItemOperand(n *node, signal jsonvalue.Kind, value jsonvalue.Value) error {
	return compileListOperand(n, signal, jsonvalue.Array(value))
}

func compilePatternOperand(n *node, _ jsonvalue.Kind, value jsonvalue.Value) (err error) {
	if value.Kind() != jsonvalue.KindString || len(value.Text()) > MaxPatternBytes {
		return fmt.Errorf("requires a regular expression of at most %d bytes, as a string", MaxPatternBytes)
	}
	if n.pattern, err = patterns.Compile(value.Text()); err != nil {
		return fmt.Errorf("requires RE2 syntax: %w", err)
	}
	n.value = value
	return nil
}

func compileTypeOperand(n *node, _ jsonvalue.Kind, value jsonvalue.Value) error {
	if value.Text() == "null" {
		n.test = testKnown
		n.isNegated = true
		return nil
	}
	n.kind = Type(value.Text()).Kind()
	if n.kind == jsonvalue.KindAbsent {
		return errors.New(`requires "boolean", "number", "string", "array" or "null"`)
	}
	return nil
}

func compileLengthOperand(n *node, _ jsonvalue.Kind, value jsonvalue.Value) error {
	length, isInteger := value.Number().Int()
	if value.Kind() != jsonvalue.KindNumber || !isInteger || length < 0 {
		return errors.New("requires a non-negative integer")
	}
	n.length = length
	return nil
}
