package engine

import (
	"slices"

	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// textSignal is a signal with the tests that can find a near miss in it.
type textSignal struct {
	slotIndex int
	tests     []*node
	// members maps the folded operands of the equality and membership tests to indexes in tests, so that a string
	// is compared only with the tests that it can match. unindexedTests lists the other tests.
	members        [len(foldFunctions)]foldedSet
	unindexedTests []*node
}

func newTextSignal(slotIndex int, tests []*node) textSignal {
	text := textSignal{slotIndex: slotIndex, tests: tests}
	for testIndex, n := range tests {
		if n.test != testEqual && n.test != testIn || n.foldedTest.isPath {
			text.unindexedTests = append(text.unindexedTests, n)
			continue
		}
		for i := range text.members {
			for key := range n.foldedTest.members[i].indexes {
				text.members[i].addKey(key, testIndex)
			}
		}
	}
	return text
}

// visitCandidateTests calls visit at least once for each test that can match signalValue after folding.
func (t *textSignal) visitCandidateTests(signalValue *foldedValue, visit func(*node)) {
	tests := t.tests
	if signalValue.exact.Kind() == jsonvalue.KindString && !signalValue.isOversized {
		tests = t.unindexedTests
		for i, key := range signalValue.text.getKeys() {
			for _, testIndex := range t.members[i].findIndexes(key) {
				visit(t.tests[testIndex])
			}
		}
	}
	for _, n := range tests {
		visit(n)
	}
}

// indexTextTests fills Policy.textSignals and Policy.namePaths from the compiled rules.
func (c *compiler) indexTextTests() error {
	p := c.policy
	if !p.semantics.HasStructuredText {
		return nil
	}
	testsBySlot := make([][]*node, len(p.inputSignals))
	for i := range p.rules {
		p.rules[i].condition.visitTests(func(n *node) {
			if n.foldedTest != nil {
				testsBySlot[n.slotIndex] = append(testsBySlot[n.slotIndex], n)
			}
		})
	}
	for slotIndex, tests := range testsBySlot {
		if tests != nil {
			p.textSignals = append(p.textSignals, newTextSignal(slotIndex, tests))
		}
	}
	for i := range p.Signals {
		p.namePaths = append(p.namePaths, p.Signals[i].notByPath)
	}
	for i := range p.budgets {
		p.namePaths = append(p.namePaths, p.budgets[i].groupPath)
	}
	p.namePaths = slices.DeleteFunc(p.namePaths, func(path Path) bool { return path.text == "" })
	return nil
}

func (n *node) visitTests(visitTest func(*node)) {
	if n.test > testAny {
		visitTest(n)
	}
	for i := range n.children {
		n.children[i].visitTests(visitTest)
	}
}

// assignParsedSlot assigns to the structured test n the slot that stores its parsed signal. Tests of one signal with
// one operator share the slot, so the signal is parsed once.
func (p *Policy) assignParsedSlot(n *node) {
	for _, existingParser := range p.parsers {
		if existingParser.slotIndex == n.slotIndex && existingParser.test == n.test {
			n.parsedSlotIndex = existingParser.parsedSlotIndex
			return
		}
	}
	n.parsedSlotIndex = len(p.inputSignals)
	p.inputSignals = append(p.inputSignals, inputSignal{isDerived: true})
	p.parsers = append(p.parsers, node{test: n.test, slotIndex: n.slotIndex, parsedSlotIndex: n.parsedSlotIndex})
}

// parseSignalValues fills the slots that assignParsedSlot added.
func (p *Policy) parseSignalValues(signalValues []jsonvalue.Value) {
	for i := range p.parsers {
		parser := &p.parsers[i]
		signalValues[parser.parsedSlotIndex], _ = parser.parseSignal(signalValues[parser.slotIndex])
	}
}

// isUnparsable reports whether n is a structured test whose signal is present and does not parse.
func (n *node) isUnparsable(signalValues []jsonvalue.Value) bool {
	return n.parents != nil && signalValues[n.slotIndex].IsPresent() && !signalValues[n.parsedSlotIndex].IsPresent()
}

// ambiguity is a denial with wire.CodeAmbiguousValue, and the evaluation that shows its cause.
type ambiguity struct {
	*Result
	// signedSignalMask is a set of signals under which the rule of the Result is affected.
	signedSignalMask SignalSet
	// nearMisses contains the tests whose result folding inverts.
	nearMisses map[*node]bool
}

// findAmbiguity returns a denial that applies under every set of signatures, or nil. exactResult is the result for the
// unfolded signalValues. The denial does not depend on the signed set, so no request is denied as ambiguous after it
// was signed.
func (p *Policy) findAmbiguity(signalValues []jsonvalue.Value, exactResult *Result) *ambiguity {
	for i := range p.parsers {
		if parser := &p.parsers[i]; signalValues[parser.slotIndex].IsPresent() && !signalValues[parser.parsedSlotIndex].IsPresent() {
			if foundAmbiguity := p.findUndecidedRule(signalValues); foundAmbiguity != nil {
				return foundAmbiguity
			}
			break
		}
	}
	if exactResult.Outcome() == wire.Reject {
		return nil
	}
	if nearMisses := p.findNearMisses(signalValues); nearMisses != nil {
		return p.findBypassedRule(signalValues, nearMisses)
	}
	return nil
}

// findUndecidedRule finds a rule that some set of signatures reaches and an unparsable signal leaves Unknown.
func (p *Policy) findUndecidedRule(signalValues []jsonvalue.Value) *ambiguity {
	candidateRules := p.appendCandidateRules(signalValues, nil)
	for maskBits := range 1 << len(p.Signals) {
		signedSignalMask := SignalSet(maskBits)
		for _, r := range candidateRules {
			if test := r.condition.findUnparsableTest(signalValues, signedSignalMask); test != nil {
				_, cause := test.parseSignal(signalValues[test.slotIndex])
				result := newDenial(wire.CodeAmbiguousValue, "Rule %s cannot be checked, because %s %v.", r.result.Rule, p.describeSignal(test.slotIndex), cause)
				result.Rule = r.result.Rule
				return &ambiguity{Result: result, signedSignalMask: signedSignalMask}
			}
			if r.isDecidedBy(r.condition.evaluateCondition(signalValues, signedSignalMask)) {
				break
			}
		}
	}
	return nil
}

// findUnparsableTest returns an unparsable test that leaves n Unknown, or nil.
func (n *node) findUnparsableTest(signalValues []jsonvalue.Value, signedSignalMask SignalSet) *node {
	switch {
	case n.evaluateCondition(signalValues, signedSignalMask) != Unknown:
		return nil
	case n.isUnparsable(signalValues):
		return n
	}
	for i := range n.children {
		if test := n.children[i].findUnparsableTest(signalValues, signedSignalMask); test != nil {
			return test
		}
	}
	return nil
}

// findNearMisses returns the tests of which a signal value is a near miss, or nil. It folds each value once.
func (p *Policy) findNearMisses(signalValues []jsonvalue.Value) (nearMisses map[*node]bool) {
	for i := range p.textSignals {
		text := &p.textSignals[i]
		if !signalValues[text.slotIndex].IsPresent() {
			continue
		}
		foldedSignalValue := newFoldedValue(signalValues[text.slotIndex])
		text.visitCandidateTests(&foldedSignalValue, func(n *node) {
			if n.isUnparsable(signalValues) || !n.matchesFolded(&foldedSignalValue) || n.evaluateTest(signalValues, 0) != convertBool(n.isNegated) {
				return
			}
			if nearMisses == nil {
				nearMisses = map[*node]bool{}
			}
			nearMisses[n] = true
		})
	}
	return nearMisses
}

// findBypassedRule finds a set of signatures that approves signalValues as written and not their near misses.
func (p *Policy) findBypassedRule(signalValues []jsonvalue.Value, nearMisses map[*node]bool) *ambiguity {
	// A test of a signal has the same result under every set, so each is evaluated once instead of once per set.
	exactRules := make([]*rule, len(p.rules))
	foldedRules := make([]*rule, len(p.rules))
	for i := range p.rules {
		r := &p.rules[i]
		exactRules[i] = &rule{condition: r.condition.substituteSignalValues(signalValues, nil), result: r.result}
		foldedRules[i] = &rule{condition: r.condition.substituteSignalValues(signalValues, nearMisses), result: r.result}
	}
	for maskBits := range 1 << len(p.Signals) {
		signedSignalMask := SignalSet(maskBits)
		if findApprovingRule(exactRules, signalValues, signedSignalMask) == nil || findApprovingRule(foldedRules, signalValues, signedSignalMask) != nil {
			continue
		}
		for i, r := range exactRules {
			if r.isDecidedBy(r.condition.evaluateCondition(signalValues, signedSignalMask)) != r.isDecidedBy(foldedRules[i].condition.evaluateCondition(signalValues, signedSignalMask)) {
				return &ambiguity{Result: p.newNearMissDenial(&p.rules[i], signalValues, nearMisses), signedSignalMask: signedSignalMask, nearMisses: nearMisses}
			}
		}
	}
	return nil
}

// substituteSignalValues returns a copy of n in which each test of a signal is a constant: its result, inverted if the
// test is in nearMisses.
func (n *node) substituteSignalValues(signalValues []jsonvalue.Value, nearMisses map[*node]bool) node {
	switch {
	case nearMisses[n]:
		return node{test: testConstant, constant: convertBool(!n.isNegated)}
	case n.test > testSigned:
		return node{test: testConstant, constant: n.evaluateTest(signalValues, 0)}
	}
	substitutedNode := *n
	substitutedNode.children = make([]node, len(n.children))
	for i := range n.children {
		substitutedNode.children[i] = n.children[i].substituteSignalValues(signalValues, nearMisses)
	}
	return substitutedNode
}

func (p *Policy) newNearMissDenial(r *rule, signalValues []jsonvalue.Value, nearMisses map[*node]bool) *Result {
	var tests []*node
	r.condition.visitTests(func(n *node) {
		if nearMisses[n] {
			tests = append(tests, n)
		}
	})
	signalDescription := p.describeSignal(tests[0].slotIndex)
	if value := signalValues[tests[0].slotIndex]; value.Kind() == jsonvalue.KindString && !p.readsSources(*tests[0]) {
		signalDescription += ", " + hint.QuoteText(value.Text()) + ","
	}
	if newFoldedValue(signalValues[tests[0].slotIndex]).isOversized {
		return &Result{Code: wire.CodeAmbiguousValue, Rule: r.result.Rule, Reason: signalDescription + " has too many compatibility characters to compare. Send it in Unicode form NFKC."}
	}
	result := newDenial(wire.CodeAmbiguousValue, "%s differs only in case, spacing, look-alike characters or path spelling from a value that rule %s tests for. Send the value exactly as its system of record spells it.", signalDescription, r.result.Rule)
	result.Rule = r.result.Rule
	return result
}

// describeSignal returns the name of the signal at slotIndex, with its path if it is bound.
func (p *Policy) describeSignal(slotIndex int) string {
	f := &p.inputSignals[slotIndex]
	if f.isBound {
		return f.key.Name + " (" + f.path.text + ")"
	}
	return f.key.Name
}

// checkNames denies a request whose budget key or notByPath name resembles an ASCII name but does not fold to it.
func (p *Policy) checkNames(request *wire.Request) *Result {
	for i := range p.namePaths {
		value, _ := p.namePaths[i].FindValue(request)
		if len(value.Text()) <= MaxSignedBytes && fold.ImitatesASCII(value.Text()) {
			return newDenial(wire.CodeAmbiguousValue, "%s, %s, contains look-alike characters, and could be mistaken for %s. Write it in one script, without variant letter forms.",
				p.namePaths[i].text, hint.QuoteText(value.Text()), hint.QuoteText(fold.ReplaceLookalikes(value.Text())))
		}
	}
	return nil
}
