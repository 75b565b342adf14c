package analysis

import (
	"path"
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/engine/structured"
	"github.com/parmana/parmana/internal/text/ucd"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
)

// rootNode is the node of a locationTree for the values that no operand contains.
const rootNode solver.Cell = 0

// locationTree orders the operands of one structured operator on one signal by containment. A path, a URL or a
// simple command belongs to the node of the deepest operand that contains it.
type locationTree struct {
	*operandIndex
	nodes []locationNode
	// nodeByOperand maps each spelling of an operand to its node.
	nodeByOperand map[jsonvalue.Value]solver.Cell
}

type locationNode struct {
	operand jsonvalue.Value
	parent  solver.Cell
	depth   int
	// descendants are the nodes that the operand contains as written, and foldedDescendants those that it
	// contains after folding. Both include the node itself.
	descendants, foldedDescendants solver.Set
	// foldedAncestors are the nodes whose foldedDescendants include this node.
	foldedAncestors solver.Set
	// subsumedNodes are the nodes whose near misses are all near misses of this node too.
	subsumedNodes solver.Set
}

func newLocationTree(operator engine.Operator, operands []jsonvalue.Value) *locationTree {
	tree := &locationTree{operandIndex: newOperandIndex(operator, operands), nodes: make([]locationNode, 1), nodeByOperand: map[jsonvalue.Value]solver.Cell{}}
	var matchesByNode [][]int
	for _, operand := range tree.operands {
		matchIndexes := tree.findMatches(operand)
		ownIndex := matchIndexes[slices.IndexFunc(matchIndexes, func(index int) bool { return tree.operands[index] == operand })]
		ancestorIndexes := slices.DeleteFunc(slices.Clone(matchIndexes), func(index int) bool { return !tree.matchesExactly(index, operand) })
		firstSpellingIndex := ancestorIndexes[slices.IndexFunc(ancestorIndexes, func(index int) bool { return tree.matchesExactly(ownIndex, tree.operands[index]) })]
		if firstSpellingIndex != ownIndex {
			tree.nodeByOperand[operand] = tree.nodeByOperand[tree.operands[firstSpellingIndex]]
			continue
		}
		tree.nodeByOperand[operand] = solver.Cell(len(tree.nodes))
		tree.nodes = append(tree.nodes, locationNode{operand: operand, depth: len(ancestorIndexes)})
		matchesByNode = append(matchesByNode, matchIndexes)
	}
	for offset, matchIndexes := range matchesByNode {
		for _, index := range matchIndexes {
			tree.linkNodes(solver.Cell(offset+1), index)
		}
	}
	return tree
}

// linkNodes records that the operand at operandIndex contains the node child, exactly or after folding.
func (t *locationTree) linkNodes(child solver.Cell, operandIndex int) {
	ancestor := t.nodeByOperand[t.operands[operandIndex]]
	node := &t.nodes[child]
	ancestorNode := &t.nodes[ancestor]
	node.foldedAncestors = node.foldedAncestors.Union(solver.NewSingleton(ancestor))
	ancestorNode.foldedDescendants = ancestorNode.foldedDescendants.Union(solver.NewSingleton(child))
	isExact := t.matchesExactly(operandIndex, node.operand)
	if isExact || t.hasOneFoldedForm(node.operand) && t.hasOneFoldedForm(ancestorNode.operand) {
		ancestorNode.subsumedNodes = ancestorNode.subsumedNodes.Union(solver.NewSingleton(child))
	}
	if !isExact {
		return
	}
	ancestorNode.descendants = ancestorNode.descendants.Union(solver.NewSingleton(child))
	if ancestor != child && ancestorNode.depth > t.nodes[node.parent].depth {
		node.parent = ancestor
	}
}

// hasOneFoldedForm reports whether every folding that the engine applies to operand yields the same location.
func (t *locationTree) hasOneFoldedForm(operand jsonvalue.Value) bool {
	text := operand.Text()
	return ucd.IsASCII(text) && (t.operator != engine.PathWithin || structured.ResolvePath(text) == path.Clean(text))
}

// findNode returns the deepest node whose operand value matches as written.
func (t *locationTree) findNode(value jsonvalue.Value) solver.Cell {
	deepestNode := rootNode
	for _, index := range t.findMatches(value) {
		if node := t.nodeByOperand[t.operands[index]]; t.nodes[node].depth > t.nodes[deepestNode].depth && t.matchesExactly(index, value) {
			deepestNode = node
		}
	}
	return deepestNode
}

// listOccupiedNodes returns the nodes that a value can belong to. No path is outside the directory "/".
func (t *locationTree) listOccupiedNodes() solver.Set {
	isRootDirectory := func(operand jsonvalue.Value) bool { return path.Clean(operand.Text()) == "/" }
	if t.operator == engine.PathWithin && slices.ContainsFunc(t.operands, isRootDirectory) {
		return solver.NewRange(rootNode+1, solver.Cell(len(t.nodes)))
	}
	return solver.NewRange(rootNode, solver.Cell(len(t.nodes)))
}

// collectNodes returns the union of the results of selectNodes for the node of each operand of test.
func (t *locationTree) collectNodes(test engine.Condition, selectNodes func(*locationNode) solver.Set) (nodes solver.Set) {
	for _, operand := range listItems(test.Value) {
		nodes = nodes.Union(selectNodes(&t.nodes[t.nodeByOperand[operand]]))
	}
	return nodes
}

// symbolicLocation is an arbitrary string as one structured operator parses it.
type symbolicLocation struct {
	unparsableFormula *solver.Formula
	// hasPartIn returns the formula that the string parses, and that it or one of its simple commands belongs to one of nodes.
	hasPartIn func(nodes solver.Set) *solver.Formula
}

// getSymbolicLocation returns the location of the residual string of input, whose variables it adds on first use.
func (space *inputSpace) getSymbolicLocation(input *inputVariable, tree *locationTree) *symbolicLocation {
	key := testKey{variable: input.variable, operator: tree.operator}
	if space.locations[key] != nil {
		return space.locations[key]
	}
	location := &symbolicLocation{}
	space.locations[key] = location
	if tree.operator != engine.CommandIn {
		variable := space.AddVariable(len(tree.nodes) + 1)
		occupiedNodes := tree.listOccupiedNodes()
		location.unparsableFormula = space.In(variable, occupiedNodes).Not()
		location.hasPartIn = func(nodes solver.Set) *solver.Formula { return space.In(variable, nodes.Intersect(occupiedNodes)) }
		return location
	}
	location.unparsableFormula = space.addBoolean()
	hasCommand := make([]*solver.Formula, len(tree.nodes))
	for node := range hasCommand {
		hasCommand[node] = space.addBoolean()
	}
	location.hasPartIn = func(nodes solver.Set) *solver.Formula {
		var parts []*solver.Formula
		for startCell, endCell := range nodes.IterateRanges() {
			parts = append(parts, hasCommand[startCell:endCell]...)
		}
		return space.And(location.unparsableFormula.Not(), space.Or(parts...))
	}
	return location
}

// translateResidualLocation returns the outcomes of a structured test for the residual string of input.
func (space *inputSpace) translateResidualLocation(input *inputVariable, test engine.Condition, polarity engine.Polarity) outcomes {
	tree := input.trees[test.Operator]
	location := space.getSymbolicLocation(input, tree)
	listedNodes := tree.collectNodes(test, func(node *locationNode) solver.Set { return node.descendants })
	whenTrue := location.hasPartIn(listedNodes)
	if polarity == engine.PolarityPermit {
		whenTrue = space.And(whenTrue, location.hasPartIn(tree.listOccupiedNodes().Subtract(listedNodes)).Not())
	}
	return outcomes{whenTrue: whenTrue, whenFalse: space.And(whenTrue.Not(), location.unparsableFormula.Not())}
}

// translateResidualLocationMatch returns the formula that the residual string of input matches a structured test after
// folding.
func (space *inputSpace) translateResidualLocationMatch(input *inputVariable, key testKey, test engine.Condition) *solver.Formula {
	tree := input.trees[test.Operator]
	location := space.getSymbolicLocation(input, tree)
	parts := []*solver.Formula{location.hasPartIn(tree.collectNodes(test, func(node *locationNode) solver.Set { return node.foldedDescendants }))}
	if !space.isComparison {
		return parts[0]
	}
	// As written, a near miss of a node is a descendant of no operand that is unrelated to that node after folding.
	for startCell, endCell := range tree.collectNodes(test, func(node *locationNode) solver.Set { return node.subsumedNodes }).IterateRanges() {
		for _, node := range tree.nodes[startCell:endCell] {
			isNearMiss := space.getUnknownFormula(key, nearMissPrefix+test.Operator, node.operand)
			parts = append(parts, space.And(isNearMiss, location.hasPartIn(node.foldedAncestors.Union(node.foldedDescendants).Union(solver.NewSingleton(rootNode)))))
		}
	}
	return space.Or(parts...)
}
