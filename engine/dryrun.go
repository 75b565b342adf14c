package engine

import (
	"cmp"
	"slices"
	"strings"

	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// DryRun is Evaluate for the assumed signals, without real signatures. It adds the checks that real signatures
// would have passed: the policy applies to the action, and request has the fields that each signature covers. The
// request's own signals are used as the values of sourced signals.
func (p *Policy) DryRun(request *wire.Request, assumedSignalMask SignalSet) *Result {
	return p.DryRunInput(Input{Request: request}, assumedSignalMask)
}

// DryRunInput is DryRun that uses input.SourceValues, if present, for the sourced signals.
func (p *Policy) DryRunInput(input Input, assumedSignalMask SignalSet) *Result {
	request := input.Request
	if !slices.Contains(p.Actions, request.Action) {
		return newDenial(wire.CodeNoPolicy, "The policy does not apply to the action %s. Its actions are %s.", hint.QuoteText(request.Action), strings.Join(p.Actions, ", "))
	}
	return p.EvaluateInput(assumeSourceValues(input), p.filterSignable(request, assumedSignalMask))
}

func (p *Policy) filterSignable(request *wire.Request, signalMask SignalSet) (signableSignalMask SignalSet) {
	for i := range p.Signals {
		if signalMask.Has(i) && p.checkSignable(request, NewSignalSet(i)) == nil {
			signableSignalMask |= NewSignalSet(i)
		}
	}
	return signableSignalMask
}

// RuleTrace is the evaluation of one rule for one request.
type RuleTrace struct {
	Rule    string       `json:"rule"`
	Outcome wire.Outcome `json:"outcome"`
	ConditionTrace
}

// ConditionTrace is the evaluation of a condition for one request: a test of one signal, or a group with its
// children.
type ConditionTrace struct {
	Result   Truth           `json:"result"`
	Fact     string          `json:"fact,omitzero"`
	Operator Operator        `json:"operator,omitzero"`
	Value    jsonvalue.Value `json:"value,omitzero"`
	// ActualValue is the signal's value in the request.
	ActualValue jsonvalue.Value `json:"found,omitzero"`
	// IsNearMiss is set if Result is for the folded form of ActualValue, and differs from the result for ActualValue itself.
	IsNearMiss bool `json:"nearMiss,omitzero"`
	// ParseError is why a structured operator cannot parse ActualValue.
	ParseError string `json:"unparsable,omitzero"`
	// IsAssumed is set if ActualValue, for an approval signal, is not what the caller of TraceRules assumed.
	IsAssumed bool             `json:"assumed,omitzero"`
	All       []ConditionTrace `json:"all,omitempty"`
	Any       []ConditionTrace `json:"any,omitempty"`
}

// TraceRules returns the rules that DryRun evaluates, up to the deciding one. It returns nil for a request that is
// denied before any rule. For ambiguous_value it shows the evaluation that causes the denial, which may assume
// other signatures, and it ends at the rule that the denial names.
func (p *Policy) TraceRules(request *wire.Request, assumedSignalMask SignalSet) (trace []RuleTrace) {
	signalValues := make([]jsonvalue.Value, len(p.inputSignals)+1)
	signedSignalMask := p.filterSignable(request, assumedSignalMask)
	if !slices.Contains(p.Actions, request.Action) || p.bindAllSignals(assumeSourceValues(Input{Request: request}), signalValues) != nil {
		return nil
	}
	t := tracer{policy: p, signalValues: signalValues, assumed: signedSignalMask, signedSignalMask: signedSignalMask}
	foundAmbiguity := p.findAmbiguity(signalValues, p.evaluateRules(request, signedSignalMask, signalValues))
	if foundAmbiguity != nil {
		t.signedSignalMask = foundAmbiguity.signedSignalMask
		t.nearMisses = foundAmbiguity.nearMisses
	}
	for i, ruleSpec := range p.Spec.Rules {
		condition := t.traceCondition(&p.rules[i].condition, ruleSpec.Condition)
		trace = append(trace, RuleTrace{Rule: ruleSpec.ID, Outcome: ruleSpec.Outcome.Action, ConditionTrace: condition})
		if p.rules[i].isDecidedBy(trace[i].Result) || foundAmbiguity != nil && foundAmbiguity.Rule == ruleSpec.ID {
			break
		}
	}
	return trace
}

// tracer evaluates conditions under the signals in signedSignalMask. assumed is the set that the caller of TraceRules
// passed.
type tracer struct {
	policy                    *Policy
	signalValues              []jsonvalue.Value
	assumed, signedSignalMask SignalSet
	nearMisses                map[*node]bool
}

func (t *tracer) traceCondition(n *node, condition Condition) ConditionTrace {
	substitutedNode := n.substituteSignalValues(t.signalValues, t.nearMisses)
	trace := ConditionTrace{Result: substitutedNode.evaluateCondition(t.signalValues, t.signedSignalMask), Fact: condition.Fact, Operator: condition.Operator, Value: condition.Value, IsNearMiss: t.nearMisses[n]}
	if index := t.policy.FindSignalIndex(condition.Fact); index >= 0 {
		trace.ActualValue = jsonvalue.Bool(t.signedSignalMask.Has(index))
		trace.IsAssumed = t.signedSignalMask.Has(index) != t.assumed.Has(index)
	} else if condition.Fact != "" {
		trace.ActualValue = t.signalValues[n.slotIndex]
	}
	if n.isUnparsable(t.signalValues) {
		_, cause := n.parseSignal(t.signalValues[n.slotIndex])
		trace.ParseError = cause.Error()
	}
	for i, childCondition := range condition.All {
		trace.All = append(trace.All, t.traceCondition(&n.children[i], childCondition))
	}
	for i, childCondition := range condition.Any {
		trace.Any = append(trace.Any, t.traceCondition(&n.children[i], childCondition))
	}
	return trace
}

// FindMissingSignal returns the name of a signal or path whose absence from input makes a denial inconclusive, or
// "" if there is none. It considers the signals that a reject rule or a signature requires, and those that the
// rule approvingRuleID, which approved the request earlier, now requires. If that rule was removed, it considers every
// approve rule, unless a conditional reject rule matches.
func (p *Policy) FindMissingSignal(input Input, approvingRuleID string) (missingSignal string) {
	input = assumeSourceValues(input)
	request := input.Request
	signalValues := make([]jsonvalue.Value, len(p.inputSignals)+1)
	if denial := p.bindAllSignals(input, signalValues); denial != nil {
		return p.findMissingInput(input)
	}
	if p.findAmbiguity(signalValues, p.evaluateRules(request, AllSignals, signalValues)) != nil {
		return ""
	}
	isRuleRemoved := func() bool {
		return !slices.ContainsFunc(p.Spec.Rules, func(r Rule) bool { return r.ID == approvingRuleID })
	}
	for i := range p.rules {
		switch r := &p.rules[i]; r.condition.evaluateCondition(signalValues, AllSignals) {
		case Unknown:
			signalName := p.inputSignals[r.condition.findMissingSlot(signalValues, AllSignals)].key.Name
			if !r.isApproveRule() || r.result.Rule == approvingRuleID {
				return signalName
			}
			missingSignal = cmp.Or(missingSignal, signalName)
		case True:
			if r.isApproveRule() {
				return p.findMissingInput(input)
			}
			if !p.Spec.Rules[i].Condition.Always {
				return ""
			}
		case False:
		}
	}
	if missingSignal != "" && !isRuleRemoved() {
		return ""
	}
	return missingSignal
}

// findMissingInput returns the first path or signal that a signature, a budget or a source requires and input
// omits.
func (p *Policy) findMissingInput(input Input) string {
	var paths []Path
	for _, s := range p.Signals {
		paths = append(paths, s.resourceIDPath, s.valuePath, s.notByPath)
	}
	for _, b := range p.budgets {
		paths = append(paths, b.sumPath, b.groupPath)
	}
	for _, s := range p.SourcedSignals {
		paths = append(paths, s.subjectPath)
		if !input.SourceValues.Get(s.Fact).IsPresent() {
			return s.Fact
		}
	}
	for _, path := range paths {
		if value, _ := path.FindValue(input.Request); path.text != "" && !value.IsPresent() {
			return path.text
		}
	}
	return ""
}
