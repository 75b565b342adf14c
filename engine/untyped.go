package engine

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/parmana/parmana/jsonvalue"
)

// typeConstraint is the inferred type of a signal in a guard or playbook, which declare no types.
type typeConstraint struct {
	// signalKinds are the kinds of signal that a test accepts, and itemKinds those of an array's items. Nil accepts
	// every kind.
	signalKinds, itemKinds []jsonvalue.Kind
}

func (s *typeConstraint) acceptsValue(signalValue jsonvalue.Value) bool {
	hasUnexpectedKind := func(item jsonvalue.Value) bool { return !slices.Contains(s.itemKinds, item.Kind()) }
	return (s.signalKinds == nil || slices.Contains(s.signalKinds, signalValue.Kind())) && (s.itemKinds == nil || !slices.ContainsFunc(signalValue.Items(), hasUnexpectedKind))
}

// compileUntypedCondition compiles condition, and infers the signal's type from the operator and value unless isText is
// set.
func compileUntypedCondition(condition Condition, isText bool) (n node, s typeConstraint, err error) {
	kind := jsonvalue.KindString
	s.signalKinds = inferSignalKinds(condition)
	if !isText && s.signalKinds != nil {
		kind = s.signalKinds[0]
	}
	if !condition.Operator.AppliesTo(Type(kind.String())) {
		return n, s, fmt.Errorf("%s with this value does not apply to %s", condition.Operator, describeKind(kind))
	}
	n, err = condition.Operator.compileNode(Type(kind.String()), condition.Value)
	if n.test == testContainsAny || n.test == testContainsAll {
		for item := range n.operandIndexes {
			s.itemKinds = append(s.itemKinds, item.Kind())
		}
		slices.Sort(s.itemKinds)
		s.itemKinds = slices.Compact(s.itemKinds)
	}
	return n, s, err
}

func inferSignalKinds(condition Condition) []jsonvalue.Kind {
	// The other tests derive their kinds from the operator, not from the operand.
	//exhaustive:ignore
	switch spec := operators[condition.Operator]; spec.test {
	case testEqual:
		return []jsonvalue.Kind{cmp.Or(condition.Value.Kind(), jsonvalue.KindString)}
	case testIn:
		return []jsonvalue.Kind{cmp.Or(cmp.Or(condition.Value.Items()...).Kind(), jsonvalue.KindString)}
	default:
		return spec.signalKinds
	}
}

// Conditions is a list of compiled conditions over signals that have no declared type. The caller resolves each
// signal's name to a value.
type Conditions struct {
	// SignalNames lists the names that the conditions read, once for each distinct type constraint.
	SignalNames []string
	constraints []typeConstraint
	// patternCounts has, for each of SignalNames, the number of regular expressions that search its value.
	patternCounts []int
	slots         map[string]int
	nodes         []node
}

// Add compiles condition and appends it. textSignal is the name of a signal that is always a string.
func (c *Conditions) Add(condition Condition, textSignalName string) error {
	compiledNode, err := compileTree(condition, func(leafCondition Condition) (node, error) {
		if leafCondition.Operator.IsStructured() {
			return node{}, fmt.Errorf("%s is supported only in policies and guards, which reject text that does not parse; a playbook can use matches", leafCondition.Operator)
		}
		n, s, err := compileUntypedCondition(leafCondition, leafCondition.Fact == textSignalName)
		key := fmt.Sprint(s, leafCondition.Fact)
		if c.slots == nil {
			c.slots = map[string]int{}
		}
		if _, hasSlot := c.slots[key]; !hasSlot {
			c.slots[key] = len(c.SignalNames)
			c.SignalNames = append(c.SignalNames, leafCondition.Fact)
			c.constraints = append(c.constraints, s)
			c.patternCounts = append(c.patternCounts, 0)
		}
		n.slotIndex = c.slots[key]
		if n.test == testPattern {
			c.patternCounts[n.slotIndex]++
		}
		return n, err
	})
	c.nodes = append(c.nodes, compiledNode)
	return err
}

// maxSearchedBytes limits the regular expression searches of one evaluation to about half a second.
const maxSearchedBytes = 8 << 20

// Evaluate returns each condition's result. values has one item for each of c.SignalNames, and may be overwritten. A
// value is unknown if it violates its type constraint or is too long to search. indeterminateCause describes
// such a value if one made a condition Unknown.
func (c *Conditions) Evaluate(values []jsonvalue.Value) (results []Truth, indeterminateCause string) {
	var causesBySlot map[int]string
	searchedBytes := 0
	for slotIndex, value := range values {
		searchBytes := c.patternCounts[slotIndex] * len(value.Text())
		var cause string
		switch {
		case value.IsPresent() && !c.constraints[slotIndex].acceptsValue(value):
			cause = " has a type that differs from that of the value with which a rule compares it"
		case searchedBytes+searchBytes > maxSearchedBytes:
			cause = " is too long to search with this number of patterns"
		default:
			searchedBytes += searchBytes
			continue
		}
		if causesBySlot == nil {
			causesBySlot = map[int]string{}
		}
		values[slotIndex] = jsonvalue.Value{}
		causesBySlot[slotIndex] = c.SignalNames[slotIndex] + cause
	}
	results = make([]Truth, len(c.nodes))
	for i := range c.nodes {
		results[i] = c.nodes[i].evaluateCondition(values, 0)
		if results[i] == Unknown && causesBySlot != nil && indeterminateCause == "" {
			indeterminateCause = c.nodes[i].findFirstCause(causesBySlot)
		}
	}
	return results, indeterminateCause
}

// findFirstCause returns the entry of causesBySlot for the first slot that n reads and that has an entry.
func (n *node) findFirstCause(causesBySlot map[int]string) (text string) {
	if n.test > testAny {
		return causesBySlot[n.slotIndex]
	}
	for i := 0; i < len(n.children) && text == ""; i++ {
		text = n.children[i].findFirstCause(causesBySlot)
	}
	return text
}
