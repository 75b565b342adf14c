package engine

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/parmana/parmana/jsonvalue"
)

// Truth is the result of a condition.
type Truth uint8

// The three results. A condition is Unknown when it depends on a signal that is absent or null, or that a
// structured operator cannot parse.
const (
	False Truth = iota
	Unknown
	True
)

func (t Truth) String() string { return [...]string{"false", "unknown", "true"}[t] }

// MarshalText returns the result of String.
func (t Truth) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// node is a compiled condition.
type node struct {
	test           test
	isNegated      bool
	ordering       ordering
	kind           jsonvalue.Kind
	polarity       Polarity
	constant       Truth     // for testConstant
	signal         SignalSet // for testSigned
	slotIndex      int       // index of the signal
	value          jsonvalue.Value
	length         int
	operandIndexes map[jsonvalue.Value]int // index of each distinct operand
	pattern        *regexp.Regexp
	children       []node

	// parents contains the operands of a structured test, and parsedSlotIndex is the slot of its parsed signal.
	parents         *locationSet
	parsedSlotIndex int
	// foldedTest is nil unless a near miss changes the test's result.
	foldedTest *foldedTest
	// resultSlotIndex, if not 0, caches the result when the signal values come from Policy.addResultSlots.
	resultSlotIndex int
}

func (n *node) evaluateCondition(signalValues []jsonvalue.Value, signedSignalMask SignalSet) Truth {
	if n.test > testAny {
		return n.evaluateTest(signalValues, signedSignalMask)
	}
	result, shortCircuitValue := True, False
	if n.test == testAny {
		result, shortCircuitValue = False, True
	}
	for i := range n.children {
		var child Truth
		if c := &n.children[i]; c.test > testAny {
			child = c.evaluateTest(signalValues, signedSignalMask)
		} else {
			child = c.evaluateCondition(signalValues, signedSignalMask)
		}
		if child == shortCircuitValue {
			return shortCircuitValue
		}
		if child == Unknown {
			result = Unknown
		}
	}
	return result
}

// evaluateTest evaluates the leaf n. bindSignals must have checked that its signal has the declared type.
func (n *node) evaluateTest(signalValues []jsonvalue.Value, signedSignalMask SignalSet) Truth {
	var isTrue bool
	switch signalValue := &signalValues[n.slotIndex]; {
	case n.test == testSigned:
		isTrue = signedSignalMask&n.signal != 0
	case n.test == testConstant:
		return n.constant
	case n.test == testKnown:
		isTrue = signalValue.IsPresent()
	case n.test == testKind:
		isTrue = signalValue.Kind() == n.kind
	case !signalValue.IsPresent():
		return Unknown
	case n.test == testOrder:
		isTrue = n.ordering.accepts(signalValue.Number().Compare(n.value.Number()))
	case n.resultSlotIndex != 0 && n.resultSlotIndex < len(signalValues):
		return n.evaluateCached(signalValues)
	case n.test == testEqual && n.value.Kind() != jsonvalue.KindArray:
		isTrue = *signalValue == n.value
	case n.parents != nil:
		return n.evaluateParsedValue(signalValues[n.parsedSlotIndex])
	default:
		isTrue = n.matchesValue(*signalValue)
	}
	if isTrue != n.isNegated {
		return True
	}
	return False
}

// evaluateStandalone evaluates the leaf n on signalValue, outside a policy.
func (n *node) evaluateStandalone(signalValue jsonvalue.Value) Truth {
	if n.parents == nil {
		return n.evaluateTest([]jsonvalue.Value{signalValue}, 0)
	}
	parsedValue, _ := n.parseSignal(signalValue)
	return n.evaluateParsedValue(parsedValue)
}

// maxLinearSearchLength is the list length up to which a linear search is faster than a map lookup.
const maxLinearSearchLength = 4

// matchesValue evaluates, before negation, the less frequent tests that evaluateTest does not inline.
func (n *node) matchesValue(signalValue jsonvalue.Value) bool {
	// The caller evaluates the other tests.
	//exhaustive:ignore
	switch n.test {
	case testTrue:
		return signalValue.IsTrue()
	case testEqual:
		return signalValue.Equal(n.value)
	case testBetween:
		bounds := n.value.Items()
		return signalValue.Number().Compare(bounds[0].Number()) >= 0 && signalValue.Number().Compare(bounds[1].Number()) <= 0
	case testIn:
		if items := n.value.Items(); len(items) <= maxLinearSearchLength {
			return slices.Contains(items, signalValue)
		}
		_, isListed := n.operandIndexes[signalValue]
		return isListed
	case testContainsAny:
		return n.containsAtLeast(signalValue, 1)
	case testContainsAll:
		return n.containsAtLeast(signalValue, len(n.operandIndexes))
	case testPrefix:
		return strings.HasPrefix(signalValue.Text(), n.value.Text())
	case testSuffix:
		return strings.HasSuffix(signalValue.Text(), n.value.Text())
	case testPattern:
		return n.pattern.MatchString(signalValue.Text())
	case testLength:
		return n.ordering.accepts(cmp.Compare(len(signalValue.Items())+utf8.RuneCountInString(signalValue.Text()), n.length))
	default:
		panic("engine: a condition was compiled with no test")
	}
}

// containsAtLeast reports whether array contains at least requiredCount distinct values of n.set.
func (n *node) containsAtLeast(array jsonvalue.Value, requiredCount int) bool {
	if len(array.Items()) > maxUnindexedItems {
		for operand := range n.operandIndexes {
			if array.HasScalarItem(operand) {
				requiredCount--
			}
		}
		return requiredCount <= 0
	}
	matchedBitset := make([]uint64, (len(n.operandIndexes)+63)/64)
	for _, item := range array.Items() {
		index, isListed := n.operandIndexes[item]
		wordIndex := index / 64
		bitMask := uint64(1) << (index % 64)
		if isListed && matchedBitset[wordIndex]&bitMask == 0 {
			matchedBitset[wordIndex] |= bitMask
			requiredCount--
			if requiredCount == 0 {
				return true
			}
		}
	}
	return false
}

// findMissingSlot returns the slot of a signal that makes the condition n Unknown.
func (n *node) findMissingSlot(signalValues []jsonvalue.Value, signedSignalMask SignalSet) int {
	for i := range n.children {
		if child := &n.children[i]; child.evaluateCondition(signalValues, signedSignalMask) == Unknown {
			return child.findMissingSlot(signalValues, signedSignalMask)
		}
	}
	return n.slotIndex
}

// maxUnindexedItems is the length above which an array is indexed once, and each test looks up its operands instead
// of reading every item.
const maxUnindexedItems = 64
