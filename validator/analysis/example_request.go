package analysis

import (
	"maps"
	"slices"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
	"github.com/parmana/parmana/wire"
)

// Example is a request that demonstrates a finding, with the approval signals that are assumed to be signed.
type Example struct {
	Request  *wire.Request `json:"request"`
	Approved []string      `json:"approved"`
}

// reasonAliasedPaths is reported when request paths violate the assumption that input variables are independent.
const reasonAliasedPaths = "some request paths that the policy reads are nested in one another, or differ only in case"

func hasAliasedPaths(policy *engine.Policy) bool {
	paths := slices.AppendSeq(listIdentifierPaths(policy), maps.Values(policy.Spec.BoundSignals))
	for signalName := range policy.Spec.SignalsSchema {
		paths = append(paths, agentSignalPrefix+strings.ReplaceAll(signalName, ".", "\x00"))
	}
	for _, signal := range policy.Signals {
		paths = append(paths, signal.Spec.ResourceID, signal.Spec.Value, signal.Spec.Currency, signal.Spec.NotBy)
	}
	for _, budget := range policy.Spec.Budgets {
		paths = append(paths, budget.Sum)
	}
	// Each case-folded prefix must have one spelling, and must be either a leaf or an object, not both.
	spellings := map[string]string{}
	for _, path := range paths {
		for offset := range path + "." {
			if offset < len(path) && path[offset] != '.' {
				continue
			}
			spelling := path[:min(offset+1, len(path))]
			if previousSpelling, isVisited := spellings[fold.FoldCase(path[:offset])]; isVisited && previousSpelling != spelling {
				return true
			}
			spellings[fold.FoldCase(path[:offset])] = spelling
		}
	}
	return false
}

// buildExample returns the request at point, with the signatures that the policy of m reads.
func (m *model) buildExample(point solver.Point) *Example {
	return &Example{Request: m.buildRequest(point, point), Approved: m.policy.ListSignalNames(m.getSignedSignals(point))}
}

func (m *model) getSignedSignals(point solver.Point) (signedSignals engine.SignalSet) {
	for i := range m.policy.Signals {
		if m.IsSatisfied(m.translateSignedSignal(i), point) {
			signedSignals |= engine.NewSignalSet(i)
		}
	}
	return signedSignals
}

// evaluateExample evaluates example with the engine.
func (m *model) evaluateExample(example *Example) *engine.Result {
	if m.policy == nil {
		return &engine.Result{Code: wire.CodeNoPolicy}
	}
	return m.policy.DryRun(example.Request, m.parseApprovedSignals(example))
}

// parseApprovedSignals returns the approved signals of example that the policy of m declares.
func (m *model) parseApprovedSignals(example *Example) (signedSignals engine.SignalSet) {
	for _, name := range example.Approved {
		if index := m.policy.FindSignalIndex(name); index >= 0 {
			signedSignals |= engine.NewSignalSet(index)
		}
	}
	return signedSignals
}

// findApprovedExample returns request with a minimal set of signatures that approves it, or nil if there is none.
func (m *model) findApprovedExample(request *wire.Request) *Example {
	result := m.evaluateExample(&Example{Request: request})
	if result.Outcome() != wire.Pending {
		return nil
	}
	return &Example{Request: request, Approved: m.policy.ListSignalNames(result.MissingSignals)}
}

// buildRequest returns the request at actualPoint, with the agent-supplied signals read from claimedPoint.
func (space *inputSpace) buildRequest(actualPoint, claimedPoint solver.Point) *wire.Request {
	root := objectBuilder{}
	for _, input := range space.inputs {
		if !input.isSignature() && !strings.HasPrefix(input.path, agentSignalPrefix) {
			root.setValue(strings.Split(input.path, "."), input.values[actualPoint[input.variable]])
		}
	}
	for _, policy := range space.policies {
		for _, unverifiedSignal := range policy.UnverifiedSignals {
			input := space.inputsByPath[space.resolvePath(policy, unverifiedSignal.Fact)]
			root.setValue([]string{"signals", unverifiedSignal.Fact}, input.values[claimedPoint[input.variable]])
		}
		for _, sourcedSignal := range policy.SourcedSignals {
			input := space.inputsByPath[agentSignalPrefix+sourcedSignal.Fact]
			root.setValue([]string{"signals", sourcedSignal.Fact}, input.values[claimedPoint[input.variable]])
		}
		paths := listIdentifierPaths(policy)
		for _, signal := range policy.Signals {
			paths = append(paths, signal.Spec.ResourceID, signal.Spec.Value, signal.Spec.NotBy)
		}
		for _, path := range paths {
			if path != "" && space.inputsByPath[path] == nil {
				root.setValue(strings.Split(path, "."), jsonvalue.String("X-1"))
			}
		}
	}
	space.RemainingSteps -= 200 * len(space.inputs)
	object := root.buildObject()
	return &wire.Request{Action: object.Get("action").Text(), Target: object.Get("target").Text(), Parameters: object.Get("parameters"), Signals: object.Get("signals")}
}

// objectBuilder is a JSON object under construction.
type objectBuilder map[string]*objectNode

type objectNode struct {
	value    jsonvalue.Value
	children objectBuilder
}

func (builder objectBuilder) setValue(keys []string, value jsonvalue.Value) {
	if !value.IsPresent() {
		return
	}
	if builder[keys[0]] == nil {
		builder[keys[0]] = &objectNode{children: objectBuilder{}}
	}
	if len(keys) == 1 {
		builder[keys[0]].value = value
	} else {
		builder[keys[0]].children.setValue(keys[1:], value)
	}
}

func (builder objectBuilder) buildObject() jsonvalue.Value {
	var members []jsonvalue.Member
	for key, node := range builder {
		if len(node.children) > 0 {
			node.value = node.children.buildObject()
		}
		members = append(members, jsonvalue.NewMember(key, node.value))
	}
	return jsonvalue.Object(members...)
}
