package engine

import (
	"cmp"
	"strings"

	"github.com/parmana/parmana/internal/text/patterns"
	"github.com/parmana/parmana/internal/text/ucd"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// MaxEvaluationCost limits the cost of evaluating one request under a policy and, separately, under the guards.
// A cost is computed from the conditions and the sizes of the values that they read. A unit is at most about a
// nanosecond. Recorded decisions depend on every constant and formula in this file.
const MaxEvaluationCost = 1_000_000_000

const (
	// A pattern's cost per byte is searchCost, plus threadCost for each of patterns.EstimateThreads.
	searchCost = 20
	threadCost = 16
	// itemKindCost is the cost of checking the kind of an array's item, which each guard does.
	itemKindCost = 4
	// itemIndexingCost is the cost of indexing an array's item. All tests of an array share that work.
	itemIndexingCost = 800
	// commandCost is the cost per byte of looking up a command line's commands in a set.
	commandCost = 5
	// preparationCost is the cost per byte of parsing or folding a value.
	preparationCost = 100
	// itemFoldingCost is the cost of folding an item that is not plain. All tests of an array share that work.
	itemFoldingCost = 12_000
	// pathFormCount and relativeFormCount are the numbers of further texts that matchesPattern searches for an
	// absolute and a relative path.
	pathFormCount     = 4
	relativeFormCount = pathFormCount * maxPatternBases
)

// costWeights is the cost of one or more tests per unit of each field of valueSize.
type costWeights struct {
	costPerByte, costPerItem, perUnindexedByte, costPerFoldedByte, costPerPathByte int64
}

func (w *costWeights) addWeights(otherWeights costWeights) {
	w.costPerByte += otherWeights.costPerByte
	w.costPerItem += otherWeights.costPerItem
	w.perUnindexedByte += otherWeights.perUnindexedByte
	w.costPerFoldedByte += otherWeights.costPerFoldedByte
	w.costPerPathByte += otherWeights.costPerPathByte
}

// computeWeights returns the cost of evaluating the test n once as written, and once folded. It is zero if the
// cost is bounded by the size of the operand.
func (n *node) computeWeights() (weights costWeights) {
	passCount := int64(1)
	if n.foldedTest != nil {
		passCount = 3
		if n.foldedTest.isPath {
			passCount = 7
		}
	}
	// The cost of the other tests does not depend on the signal.
	//exhaustive:ignore
	switch n.test {
	case testLength, testIn:
		weights.costPerByte = 1
	case testContainsAny, testContainsAll:
		// A long array is indexed. In a short one, each test reads every item's text.
		weights = costWeights{costPerItem: itemKindCost, perUnindexedByte: passCount}
	case testCommandIn:
		weights.costPerByte = passCount * commandCost
	case testEqual:
		if n.foldedTest != nil && n.value.Kind() == jsonvalue.KindArray {
			weights.costPerByte = preparationCost
		}
	case testPattern:
		weights = n.computePatternWeights()
	}
	return weights
}

func (n *node) computePatternWeights() costWeights {
	weights := costWeights{costPerByte: searchCost + threadCost*int64(patterns.EstimateThreads(n.value.Text()))}
	if n.foldedTest == nil {
		return weights
	}
	foldedCost := weights.costPerByte
	if n.foldedTest.patternHasSpace {
		foldedCost *= 2
	}
	if n.foldedTest.isPath {
		weights.costPerPathByte = foldedCost
	} else {
		weights.costPerFoldedByte = foldedCost
	}
	return weights
}

// valueSize is the size of a string, or of an array and its strings.
type valueSize struct {
	byteCount, itemCount int64
	// foldedItemCount is the number of items that are not plain, as text or as a percent-decoded path.
	foldedItemCount int64
	// foldedByteCount is the length of all folded forms that a pattern searches, and pathByteCount is the same for
	// a pattern that starts with a slash.
	foldedByteCount, pathByteCount int64
}

func (s valueSize) countUnindexedBytes() int64 {
	if s.itemCount > maxUnindexedItems {
		return 0
	}
	return s.byteCount
}

// computeItemCost returns the cost of indexing and folding an array's items, which all of its tests share.
func (s valueSize) computeItemCost() int64 {
	return s.itemCount*itemIndexingCost + s.foldedItemCount*itemFoldingCost
}

func measureValue(value jsonvalue.Value) valueSize {
	text := value.Text()
	size := valueSize{byteCount: int64(len(text)), itemCount: int64(len(value.Items()))}
	for _, item := range value.Items() {
		size.byteCount += int64(len(item.Text()))
		if !isPlainText(item.Text()) || strings.Contains(item.Text(), "%") {
			size.foldedItemCount++
		}
	}
	formByteCount := int64(len(text))
	if !ucd.IsASCII(text) {
		formByteCount = 2 * int64(max(len(text), min(ucd.MeasureDecomposed(text), 2*len(text)+maxExpansionBytes)))
	}
	size.foldedByteCount = formByteCount
	if mayBeAbsolutePath(text) {
		size.foldedByteCount += pathFormCount * formByteCount
	}
	size.pathByteCount = (1+pathFormCount)*formByteCount + relativeFormCount*min(formByteCount, 2*maxRelativePathBytes)
	return size
}

// mayBeAbsolutePath reports whether text could start with a slash or a backslash after folding.
func mayBeAbsolutePath(text string) bool {
	text = strings.TrimLeft(text, " \t\r\n")
	return text != "" && (text[0] == '/' || text[0] == '\\' || text[0] < ' ' || text[0] > '~')
}

// computeCost saturates just above MaxEvaluationCost, so that a sum of costs cannot overflow.
func (w costWeights) computeCost(size valueSize) (cost int64) {
	for _, term := range [...][2]int64{{w.costPerByte, size.byteCount}, {w.costPerItem, size.itemCount}, {w.perUnindexedByte, size.countUnindexedBytes()}, {w.costPerFoldedByte, size.foldedByteCount}, {w.costPerPathByte, size.pathByteCount}} {
		cost += min(term[0], MaxEvaluationCost+1) * term[1]
	}
	return min(cost, MaxEvaluationCost+1)
}

func newCostDenial(valueDescription, evaluatorDescription string) *Result {
	return newDenial(wire.CodeEvaluationLimit, "%s is too large for the conditions of %s: evaluating them could exceed the cost limit. Send a shorter value, or have a maker reduce or combine the conditions that read it.", valueDescription, evaluatorDescription)
}

// signalCost is the cost of all of a policy's tests of the signal at slotIndex.
type signalCost struct {
	costWeights
	slotIndex int
}

// indexCosts fills Policy.costs, and assigns a result slot to each test whose cost depends on its signal.
func (c *compiler) indexCosts() error {
	p := c.policy
	if !p.semantics.HasEvaluationLimit {
		return nil
	}
	weightsBySlot := make([]costWeights, len(p.inputSignals))
	p.slotCount = max(len(p.inputSignals)+1, maxStackSignals)
	for i := range p.rules {
		p.rules[i].condition.visitTests(func(n *node) {
			if weights := n.computeWeights(); weights != (costWeights{}) {
				weightsBySlot[n.slotIndex].addWeights(weights)
				n.resultSlotIndex = p.slotCount
				p.slotCount++
			}
		})
	}
	for i := range p.parsers {
		weightsBySlot[p.parsers[i].slotIndex].costPerByte += preparationCost
	}
	for _, text := range p.textSignals {
		weightsBySlot[text.slotIndex].costPerByte += preparationCost
	}
	for slot, weights := range weightsBySlot {
		if weights != (costWeights{}) {
			p.costs = append(p.costs, signalCost{costWeights: weights, slotIndex: slot})
		}
	}
	return nil
}

// computeCost returns the cost of evaluating p on signalValues, and the slot of the signal that contributes most.
func (p *Policy) computeCost(signalValues []jsonvalue.Value) (totalCost int64, costliestSlotIndex int) {
	var maxCost int64
	for i := 0; i < len(p.costs) && totalCost <= MaxEvaluationCost; i++ {
		slot := p.costs[i].slotIndex
		size := measureValue(signalValues[slot])
		cost := p.costs[i].computeCost(size) + size.computeItemCost()
		if len(p.SourcedSignals) > 0 {
			cost *= 2 // reachesSources evaluates the rules too
		}
		totalCost += cost
		if cost > maxCost {
			maxCost = cost
			costliestSlotIndex = slot
		}
	}
	return totalCost, costliestSlotIndex
}

// checkCost returns a denial if the cost of evaluating p on signalValues exceeds MaxEvaluationCost.
func (p *Policy) checkCost(signalValues []jsonvalue.Value) *Result {
	if cost, slot := p.computeCost(signalValues); cost > MaxEvaluationCost {
		return newCostDenial(p.describeSignal(slot), "the policy")
	}
	return nil
}

// maxUncachedCost is the cost up to which repeating tests is cheaper than allocating their result slots.
const maxUncachedCost = 200_000

// addResultSlots returns signalValues with the result slots of p's tests, if the tests are costly. The search for missing
// signatures evaluates a rule many times, and a test with a result slot is computed only once.
func (p *Policy) addResultSlots(signalValues []jsonvalue.Value) []jsonvalue.Value {
	if cost, _ := p.computeCost(signalValues); cost <= maxUncachedCost {
		return signalValues
	}
	extendedValues := make([]jsonvalue.Value, p.slotCount)
	copy(extendedValues, signalValues)
	return extendedValues
}

// evaluateCached is evaluateTest for signalValues that include n.resultSlotIndex.
func (n *node) evaluateCached(signalValues []jsonvalue.Value) Truth {
	if result := signalValues[n.resultSlotIndex]; result.IsPresent() {
		return convertBool(result.IsTrue())
	}
	truth := n.evaluateTest(signalValues[:n.resultSlotIndex], 0)
	if truth != Unknown {
		signalValues[n.resultSlotIndex] = jsonvalue.Bool(truth == True)
	}
	return truth
}

// guardCost is the cost of matching a request against some guards.
type guardCost struct {
	totalCost int64
	// costliestPath is the path of the test with the highest cost, which is maxCost.
	costliestPath string
	maxCost       int64
	// sizesByPath has the sizes of the large values that have been measured.
	sizesByPath map[string]valueSize
}

// computeGuardCosts returns the costs of the enforced guards and of those in monitor mode. They are the same for
// every order of guards.
func computeGuardCosts(guards []*Guard, agent string, request *wire.Request) (enforcedCost, monitoredCost guardCost) {
	for _, guard := range guards {
		if !guard.hasCost || guard.disabledReason != nil || !guard.CoversAgent(agent) {
			continue
		}
		cost := &enforcedCost
		if guard.IsMonitor() {
			cost = &monitoredCost
		}
		for i := range guard.tests {
			if test := &guard.tests[i]; test.weights != (costWeights{}) {
				cost.addTest(test, request)
			}
		}
	}
	return enforcedCost, monitoredCost
}

func (c *guardCost) addTest(test *guardTest, request *wire.Request) {
	cost := test.weights.computeCost(c.measurePath(&test.path, request))
	c.totalCost += cost
	if cmp.Or(cmp.Compare(cost, c.maxCost), strings.Compare(c.costliestPath, test.path.text)) > 0 {
		c.maxCost = cost
		c.costliestPath = test.path.text
	}
}

// measurePath returns the size of the value at path. It measures a large value once, and adds the cost of folding
// its items.
func (c *guardCost) measurePath(path *Path, request *wire.Request) valueSize {
	const maxUncachedLength = 256
	if size, isCached := c.sizesByPath[path.text]; isCached {
		return size
	}
	value, _ := path.FindValue(request)
	size := measureValue(value)
	if size.byteCount+size.itemCount > maxUncachedLength {
		if c.sizesByPath == nil {
			c.sizesByPath = map[string]valueSize{}
		}
		c.sizesByPath[path.text] = size
		c.totalCost += size.computeItemCost()
	}
	return size
}
