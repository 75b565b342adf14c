package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/internal/text/patterns"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/wire"
)

// AgentSignal is the signal whose value is the requesting agent's name.
const AgentSignal = "agent"

// MonitorMode is the mode in which a guard's matches are recorded and do not affect the decision.
const MonitorMode = "monitor"

// GuardSpec is the JSON form of a guard.
type GuardSpec struct {
	Code        string           `json:"code"`
	Reason      string           `json:"reason"`
	Description string           `json:"description,omitzero"`
	Scope       GuardScope       `json:"scope,omitzero"`
	Conditions  []Condition      `json:"conditions,omitempty"`
	Effect      wire.GuardEffect `json:"effect"`
	Mode        string           `json:"mode,omitzero"`
	Role        wire.Role        `json:"role,omitzero"`
	Quorum      int              `json:"quorum,omitzero"`
}

// GuardScope selects the requests to which a guard applies. An empty field matches every value.
type GuardScope struct {
	Actions []string          `json:"actions,omitempty"`
	Effects []wire.ToolEffect `json:"effects,omitempty"`
	Agents  []string          `json:"agents,omitempty"`
}

// Guard is a compiled guard. It is immutable and safe for concurrent use.
type Guard struct {
	GuardSpec
	semantics      *semantics.Rules
	tests          []guardTest
	timeTests      []timeTest
	disabledReason error
	// hasCost is true if a test has weights.
	hasCost bool
}

type guardTest struct {
	node
	typeConstraint
	path       Path
	readsAgent bool
	// weights is zero under semantics with no cost limit.
	weights costWeights
}

type timeTest struct {
	Hours
	isNegated bool
}

// CompileGuard prepares a guard for evaluation under the current semantics.
func CompileGuard(spec GuardSpec) (*Guard, error) {
	return CompileGuardUnder(semantics.Current, spec)
}

// CompileGuardUnder prepares a guard for evaluation under the semantics that rules defines.
func CompileGuardUnder(rules *semantics.Rules, spec GuardSpec) (*Guard, error) {
	g := &Guard{GuardSpec: spec, semantics: rules}
	for _, condition := range spec.Conditions {
		if err := g.addCondition(condition); err != nil {
			return nil, err
		}
	}
	return g, nil
}

func (g *Guard) addCondition(condition Condition) (err error) {
	if condition.Fact == TimeSignal {
		hours, err := ParseHours(condition.Value)
		g.timeTests = append(g.timeTests, timeTest{Hours: hours, isNegated: condition.Operator == Outside})
		return err
	}
	test := guardTest{readsAgent: condition.Fact == AgentSignal}
	if !test.readsAgent {
		if test.path, err = ParsePath(condition.Fact); err != nil {
			return err
		}
	}
	test.node, test.typeConstraint, err = compileUntypedCondition(condition, len(test.path.keys) == 0)
	if err == nil {
		err = test.applySemantics(g.semantics, condition.Operator, g.GetPolarity())
	}
	if err != nil {
		return err
	}
	if g.semantics.HasStructuredText && g.Effect == wire.GuardAllow && g.disabledReason == nil {
		g.disabledReason = test.checkAllowable(condition)
	}
	if g.semantics.HasEvaluationLimit {
		test.weights = test.computeWeights()
		g.hasCost = g.hasCost || test.weights != costWeights{}
	}
	g.tests = append(g.tests, test)
	return nil
}

// checkAllowable returns why an allow guard may not have the test t, compiled from condition, or nil.
func (t *guardTest) checkAllowable(condition Condition) error {
	replacement := "path_within for a path, url_within for a URL, command_in for a command, or eq, in or an anchored matches such as ^[a-z0-9-]+$ for other text"
	switch condition.Fact {
	case AgentSignal:
		replacement = "a pattern in scope.agents"
	case "action":
		replacement = "a pattern in scope.actions"
	}
	// The other tests cannot match open-ended text.
	//exhaustive:ignore
	switch t.test {
	case testPrefix, testSuffix:
		return fmt.Errorf("an allow guard cannot test %s with %s, because the rest of the text could be anything; use %s", hint.QuoteText(condition.Fact), condition.Operator, replacement)
	case testPattern:
		if err := patterns.CheckClosed(t.pattern); err != nil {
			return fmt.Errorf("an allow guard cannot test %s with a pattern that %w; use %s", hint.QuoteText(condition.Fact), err, replacement)
		}
	default:
	}
	return nil
}

// evaluateValue evaluates the test on signalValue. cache must belong to the request that contains signalValue.
func (t *guardTest) evaluateValue(signalValue jsonvalue.Value, cache *signalCache) Truth {
	switch {
	case !t.acceptsValue(signalValue):
		return Unknown
	case t.parents != nil:
		entry := cache.getEntry(t.path.text, signalValue)
		return t.applyNearMiss(t.evaluateParsedValue(entry.getParsedValue(&t.node)), &entry.foldedValue)
	case t.foldedTest != nil:
		return t.applyNearMiss(t.evaluateStandalone(signalValue), &cache.getEntry(t.path.text, signalValue).foldedValue)
	}
	return t.evaluateStandalone(signalValue)
}

// GetDisabledReason returns why an allow guard never matches under its semantics, with the replacement
// for the invalid condition. It returns nil for every other guard.
func (g *Guard) GetDisabledReason() error { return g.disabledReason }

// IsMonitor reports whether the guard is in monitor mode.
func (g *Guard) IsMonitor() bool { return g.Mode == MonitorMode }

// GetQuorum returns the number of distinct signers that an escalate guard requires.
func (g *Guard) GetQuorum() int { return max(1, g.Quorum) }

// CoversAction reports whether action is in the guard's scope. An empty effect is unknown, and is in the scope of
// every deny and escalate guard.
func (g *Guard) CoversAction(action string, effect wire.ToolEffect) bool {
	if g.Effect == wire.GuardAllow && !effect.IsAllowable() {
		return false
	}
	return matchesAnyPattern(g.Scope.Actions, action) && (len(g.Scope.Effects) == 0 || effect == "" || slices.Contains(g.Scope.Effects, effect))
}

// CoversAgent reports whether agent is in the guard's scope.
func (g *Guard) CoversAgent(agent string) bool { return matchesAnyPattern(g.Scope.Agents, agent) }

func matchesAnyPattern(patterns []string, name string) bool {
	return len(patterns) == 0 || slices.ContainsFunc(patterns, func(pattern string) bool { return MatchPattern(pattern, name) })
}

// matchRequest reports whether request meets the guard's conditions other than the time. An indeterminate
// condition is met for deny and escalate, and not for allow. ambiguousKeyDenial is a denial if a key's case made a
// condition indeterminate. All guards share cache for one request.
func (g *Guard) matchRequest(agent string, request *wire.Request, cache *signalCache) (isMatch bool, ambiguousKeyDenial *Result) {
	if g.disabledReason != nil || !g.CoversAgent(agent) {
		return false, nil
	}
	for i := range g.tests {
		test := &g.tests[i]
		signalValue, lookalikeKey := test.path.FindValue(request)
		if test.readsAgent {
			signalValue = jsonvalue.String(agent)
		}
		truth := Unknown
		if lookalikeKey == "" {
			truth = test.evaluateValue(signalValue, cache)
		} else if ambiguousKeyDenial == nil {
			ambiguousKeyDenial = newDenial(wire.CodeAmbiguousKey, "The key %s differs only in case from a key in the path %s, which the guard %s reads. Remove or rename the key.", hint.QuoteText(lookalikeKey), test.path.text, g.Code)
		}
		if truth == False || truth == Unknown && g.Effect == wire.GuardAllow {
			return false, nil
		}
	}
	return true, ambiguousKeyDenial
}

// findIndeterminateCause describes the first condition of the guard that is indeterminate for request, or
// returns "" if there is none.
func (g *Guard) findIndeterminateCause(request *wire.Request) string {
	for i := range g.tests {
		test := &g.tests[i]
		if err := test.checkDeterminate(request); err != nil {
			return fmt.Sprintf("The guard %s matched because its condition cannot be evaluated: %s %v.", g.Code, test.path.text, err)
		}
	}
	return ""
}

// checkDeterminate returns why the test is Unknown for request, as a phrase that can follow its path, or nil.
func (t *guardTest) checkDeterminate(request *wire.Request) error {
	if t.readsAgent {
		return nil
	}
	signalValue, lookalikeKey := t.path.FindValue(request)
	switch {
	case lookalikeKey != "":
		return fmt.Errorf("differs only in case from the key %s", hint.QuoteText(lookalikeKey))
	case t.acceptsValue(signalValue) && t.evaluateStandalone(signalValue) != Unknown:
		return nil
	case !signalValue.IsPresent():
		return errors.New("is missing")
	case t.acceptsValue(signalValue):
		_, err := t.parseSignal(signalValue)
		return err
	case slices.Contains(t.signalKinds, signalValue.Kind()):
		return errors.New("has an item whose type differs from that of the condition's value")
	}
	return fmt.Errorf("is %s, and the condition compares %s", describeKind(signalValue.Kind()), describeKind(t.signalKinds[0]))
}
