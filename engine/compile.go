package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/wire"
)

// Policy is a compiled policy. It is immutable and safe for concurrent use.
type Policy struct {
	Ref     wire.PolicyRef
	Actions []string
	// Signals are the approval signals that rules read, sorted by name. A SignalSet indexes them.
	Signals []Signal
	// UnverifiedSignals lists the signals that rules read and that only the agent asserts.
	UnverifiedSignals []wire.UnverifiedSignal
	// SourcedSignals lists the signals that rules read and that a source supplies.
	SourcedSignals []SourcedSignal
	// Spec is the document from which the policy was compiled.
	Spec *PolicySpec

	semantics    *semantics.Rules
	inputSignals []inputSignal
	// unboundPaths are read for approvals, budgets or sources but bound to no signal. bindSignals checks them separately
	// for keys that differ only in case.
	unboundPaths []Path
	rules        []rule
	budgets      []budget
	// parsers has one structured test for each derived slot in Policy.inputSignals.
	parsers     []node
	textSignals []textSignal
	// namePaths locate the budget keys and notByPath names, under semantics that fold look-alikes.
	namePaths []Path
	// costs is empty under semantics with no cost limit. slotCount includes the result slots.
	costs     []signalCost
	slotCount int
}

type inputSignal struct {
	key     jsonvalue.Key
	kind    jsonvalue.Kind // KindAbsent if no type is declared
	isBound bool
	path    Path
	// isDerived marks a slot that contains another signal in parsed form, and is not read from the request.
	isDerived bool
}

type rule struct {
	condition    node
	result       Result
	readsSignals bool
	readsSources bool
}

// Compile prepares a policy for evaluation under the current semantics.
func Compile(spec *PolicySpec) (*Policy, error) { return CompileUnder(semantics.Current, spec) }

// CompileUnder prepares a policy for evaluation under the semantics that rules defines.
func CompileUnder(rules *semantics.Rules, spec *PolicySpec) (*Policy, error) {
	c := compiler{
		spec:        spec,
		policy:      &Policy{Ref: wire.PolicyRef{ID: spec.PolicyID, Version: spec.PolicyVersion}, Actions: spec.Actions, Spec: spec, semantics: rules},
		isRead:      map[string]bool{},
		slotIndexes: map[string]int{},
		signalMasks: map[string]SignalSet{},
	}
	if len(spec.Actions) == 0 {
		c.policy.Actions = []string{spec.PolicyID}
	}
	for _, ruleSpec := range spec.Rules {
		c.markSignalsRead(ruleSpec.Condition)
	}
	for _, compileStage := range []func() error{c.compileInputSignals, c.compileSignals, c.compileSources, c.compileBudgets, c.compileRules, c.indexTextTests, c.indexCosts} {
		if err := compileStage(); err != nil {
			return nil, fmt.Errorf("policy %s: %w", spec.PolicyID, err)
		}
	}
	return c.policy, nil
}

type compiler struct {
	spec        *PolicySpec
	policy      *Policy
	isRead      map[string]bool
	slotIndexes map[string]int
	signalMasks map[string]SignalSet
}

func (c *compiler) markSignalsRead(condition Condition) {
	c.isRead[condition.Fact] = true
	for _, child := range slices.Concat(condition.All, condition.Any) {
		c.markSignalsRead(child)
	}
}

func (c *compiler) compileInputSignals() (err error) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(c.spec.SignalsSchema)), maps.Keys(c.spec.BoundSignals))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if _, isApproval := c.spec.ApprovalSignals[name]; isApproval {
			continue
		}
		f := inputSignal{key: jsonvalue.NewKey(name), kind: c.spec.SignalsSchema[name].Kind()}
		if path, isBound := c.spec.BoundSignals[name]; isBound {
			f.isBound = true
			if f.path, err = ParsePath(path); err != nil {
				return err
			}
		} else if _, isSourced := c.spec.SignalSources[name]; c.isRead[name] && !isSourced {
			c.policy.UnverifiedSignals = append(c.policy.UnverifiedSignals, wire.UnverifiedSignal{Fact: name, Reason: c.spec.UnboundSignalReasons[name]})
		}
		c.slotIndexes[name] = len(c.policy.inputSignals)
		c.policy.inputSignals = append(c.policy.inputSignals, f)
	}
	return nil
}

func (c *compiler) addUnboundPaths(paths ...Path) {
	for _, path := range paths {
		isBound := slices.ContainsFunc(c.policy.inputSignals, func(f inputSignal) bool { return f.path.text == path.text })
		if path.text != "" && !isBound && !slices.ContainsFunc(c.policy.unboundPaths, func(existingPath Path) bool { return existingPath.text == path.text }) {
			c.policy.unboundPaths = append(c.policy.unboundPaths, path)
		}
	}
}

func (c *compiler) compileSignals() error {
	if len(c.spec.ApprovalSignals) > MaxApprovalSignals {
		return fmt.Errorf("approvalSignals has %d entries, and the limit is %d", len(c.spec.ApprovalSignals), MaxApprovalSignals)
	}
	for _, name := range slices.Sorted(maps.Keys(c.spec.ApprovalSignals)) {
		if !c.isRead[name] {
			continue
		}
		declaredSignal := c.spec.ApprovalSignals[name]
		signal, err := NewSignal(wire.ApprovalSpec{
			Signal: name, ResourceID: declaredSignal.ResourceID, Value: declaredSignal.Value, Currency: declaredSignal.Currency,
			ValidFor: cmp.Or(declaredSignal.ValidFor, wire.Duration(DefaultValidFor)),
			Role:     declaredSignal.Role, Quorum: declaredSignal.Quorum, NotBy: declaredSignal.NotBy, Link: declaredSignal.Link, RequiresPasskey: declaredSignal.Passkey, AllowsOpenParameters: declaredSignal.OpenParameters,
		})
		if err != nil {
			return err
		}
		signal.semantics = c.policy.semantics
		c.addUnboundPaths(signal.resourceIDPath, signal.valuePath, signal.currencyPath, signal.notByPath)
		c.signalMasks[name] = NewSignalSet(len(c.policy.Signals))
		c.policy.Signals = append(c.policy.Signals, signal)
	}
	return nil
}

func (c *compiler) compileRules() error {
	for _, ruleSpec := range c.spec.Rules {
		condition, err := compileTree(ruleSpec.Condition, func(test Condition) (node, error) { return c.compileTest(test, ruleSpec.GetPolarity()) })
		if err != nil {
			return fmt.Errorf("rule %s: %w", ruleSpec.ID, err)
		}
		result := Result{Code: wire.CodeRuleRejected, Rule: ruleSpec.ID, Reason: ruleSpec.Outcome.Reason}
		if ruleSpec.Outcome.Action == wire.Approve {
			result.Code = wire.CodeApproved
		}
		c.policy.rules = append(c.policy.rules, rule{
			condition: condition, result: result, readsSignals: readsSignals(condition), readsSources: c.policy.readsSources(condition),
		})
	}
	return nil
}

// compileTree compiles the all, any and always nodes of condition, and calls compileTest for each leaf.
func compileTree(condition Condition, compileTest func(Condition) (node, error)) (group node, err error) {
	members := condition.All
	group.test = testAll
	switch {
	case condition.Always:
	case len(condition.Any) > 0:
		group.test = testAny
		members = condition.Any
	case len(members) == 0:
		return compileTest(condition)
	}
	group.children = make([]node, len(members))
	for i, member := range members {
		if group.children[i], err = compileTree(member, compileTest); err != nil {
			return node{}, err
		}
	}
	return group, nil
}

func (c *compiler) compileTest(condition Condition, polarity Polarity) (node, error) {
	n, err := condition.Operator.compileNode(c.spec.SignalsSchema[condition.Fact], condition.Value)
	if err == nil {
		err = n.applySemantics(c.policy.semantics, condition.Operator, polarity)
	}
	if err != nil {
		return node{}, fmt.Errorf("fact %q: %w", condition.Fact, err)
	}
	if signal, isApproval := c.signalMasks[condition.Fact]; isApproval {
		return reduceToSignalTest(n, signal), nil
	}
	n.slotIndex = c.slotIndexes[condition.Fact]
	if n.parents != nil {
		c.policy.assignParsedSlot(&n)
	}
	return n, nil
}

// reduceToSignalTest reduces the test n of an approval signal, which is always true or false, to a test of one
// bit. The result has no signal slot, so a value that the agent sends for the signal is never read.
func reduceToSignalTest(n node, signal SignalSet) node {
	isTrueIfSigned := n.evaluateCondition([]jsonvalue.Value{jsonvalue.Bool(true)}, 0) == True
	isTrueIfUnsigned := n.evaluateCondition([]jsonvalue.Value{jsonvalue.Bool(false)}, 0) == True
	if isTrueIfSigned == isTrueIfUnsigned {
		return newConstantNode(isTrueIfSigned)
	}
	return node{test: testSigned, signal: signal, isNegated: isTrueIfUnsigned}
}

func newConstantNode(isTrue bool) node {
	if isTrue {
		return node{test: testAll}
	}
	return node{test: testAny}
}

func readsSignals(n node) bool {
	return n.test == testSigned || slices.ContainsFunc(n.children, readsSignals)
}
