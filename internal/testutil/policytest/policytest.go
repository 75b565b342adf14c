// Package policytest generates random policies and requests for property tests. Values come from small sets, so
// that conditions are often true and often test a boundary value.
package policytest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// ApprovalSignals are the approval signals of every policy.
var ApprovalSignals = []string{"cfo", "lead", "owner"}

var arrayItems = []string{`"a"`, `"ab"`, `"1"`, "1", "true"}

// Source generates policies and requests.
type Source struct {
	*rand.Rand
	// Operators lists the operators that conditions may use.
	Operators []engine.Operator
	// BoundSignals are read from the request parameters of the same name, and UnboundSignals from Request.Signals.
	BoundSignals, UnboundSignals map[string]engine.Type
	// CandidateValues lists the candidate values of each type, as JSON.
	CandidateValues map[engine.Type][]string
}

// New returns a source that uses every operator.
func New(seed uint64) *Source {
	return &Source{
		Rand: rand.New(rand.NewPCG(seed, 0)), Operators: engine.ListOperators(),
		BoundSignals:   map[string]engine.Type{"amount": "number", "vendor": "string", "urgent": "boolean"},
		UnboundSignals: map[string]engine.Type{"score": "number", "region": "string", "tags": "array", "receipt": "boolean"},
		CandidateValues: map[engine.Type][]string{
			"boolean": {"true", "false"},
			"number":  {"-1e3", "-0.5", "0", "0.1", "1", "100", "100.0000000000000000001", "9007199254740992", "9007199254740993"},
			"string":  {`""`, `"a"`, `"ab"`, `"ba"`, `"é😀"`, `"1"`},
			"array":   {`[]`, `["a"]`, `["a", "a"]`, `["ab", "a", 1]`, `[1.0, true, null, ["a"]]`},
		},
	}
}

func pickRandom[T any](s *Source, choices []T) T { return choices[s.IntN(len(choices))] }

func parseLiteral(format string, args ...any) jsonvalue.Value {
	value, err := jsonvalue.Parse(fmt.Appendf(nil, format, args...))
	if err != nil {
		panic(err)
	}
	return value
}

// GeneratePolicy returns a random valid policy.
func (s *Source) GeneratePolicy() *engine.PolicySpec {
	document := &engine.PolicySpec{
		PolicyID: "random", PolicyVersion: "1.0.0", SchemaVersion: "1.0.0", SignalsSchema: map[string]engine.Type{},
		BoundSignals: map[string]string{}, ApprovalSignals: map[string]engine.ApprovalSignal{}, UnboundSignalReasons: map[string]string{},
	}
	for signal, signalType := range s.BoundSignals {
		document.SignalsSchema[signal] = signalType
		document.BoundSignals[signal] = "parameters." + signal
	}
	for signal, signalType := range s.UnboundSignals {
		document.SignalsSchema[signal] = signalType
		document.UnboundSignalReasons[signal] = "Self-asserted."
	}
	for _, signal := range ApprovalSignals {
		document.SignalsSchema[signal] = "boolean"
		document.ApprovalSignals[signal] = engine.ApprovalSignal{ResourceID: "target"}
	}
	for i := range 1 + s.IntN(6) {
		rule := engine.Rule{ID: fmt.Sprint("r", i), Condition: s.generateCondition(document, 3), Outcome: engine.Outcome{Action: wire.Reject, Reason: "Generated."}}
		if s.IntN(2) == 0 {
			rule.Outcome.Action = wire.Approve
			rule.Condition = engine.Condition{All: []engine.Condition{rule.Condition}}
			for range 1 + s.IntN(2) {
				rule.Condition.All = append(rule.Condition.All, engine.Condition{Fact: pickRandom(s, ApprovalSignals), Operator: engine.IsTrue})
			}
		}
		document.Rules = append(document.Rules, rule)
	}
	return document
}

func (s *Source) generateCondition(document *engine.PolicySpec, depth int) engine.Condition {
	switch variant := s.IntN(30); {
	case variant == 0:
		return engine.Condition{Always: true}
	case variant < 12 && depth > 0:
		children := make([]engine.Condition, 1+s.IntN(3))
		for i := range children {
			children[i] = s.generateCondition(document, depth-1)
		}
		if variant%2 == 0 {
			return engine.Condition{All: children}
		}
		return engine.Condition{Any: children}
	}
	signalNames := slices.Sorted(maps.Keys(document.SignalsSchema))
	for {
		signal := pickRandom(s, signalNames)
		operator := pickRandom(s, s.Operators)
		signalType := document.SignalsSchema[signal]
		values := s.CandidateValues[signalType]
		candidateOperands := []jsonvalue.Value{
			{}, parseLiteral("%s", pickRandom(s, values)), parseLiteral("[%s, %s]", pickRandom(s, values), pickRandom(s, values)),
			parseLiteral("%s", pickRandom(s, arrayItems)), parseLiteral("[%s, %s]", pickRandom(s, arrayItems), pickRandom(s, arrayItems)),
			parseLiteral("%d", s.IntN(4)), jsonvalue.String(pickRandom(s, []string{"null", "number", "string", "array", "boolean", "^a", "a$"})),
		}
		if validOperands := slices.DeleteFunc(candidateOperands, func(v jsonvalue.Value) bool { return operator.CheckValue(signalType, v) != nil }); len(validOperands) > 0 {
			return engine.Condition{Fact: signal, Operator: operator, Value: pickRandom(s, validOperands)}
		}
	}
}

// GenerateRequest returns a well-typed request and its signal values, some absent or null. The request also asserts one random approval signal.
func (s *Source) GenerateRequest() (*wire.Request, map[string]jsonvalue.Value) {
	signalValues := map[string]jsonvalue.Value{}
	generateMembers := func(types map[string]engine.Type) (members []jsonvalue.Member) {
		for _, signal := range slices.Sorted(maps.Keys(types)) {
			switch s.IntN(10) {
			case 0:
				continue
			case 1:
				signalValues[signal] = jsonvalue.Null()
			default:
				signalValues[signal] = parseLiteral("%s", pickRandom(s, s.CandidateValues[types[signal]]))
			}
			members = append(members, jsonvalue.NewMember(signal, signalValues[signal]))
		}
		return members
	}
	return &wire.Request{
		Action: "random", Target: "thing", Parameters: jsonvalue.Object(generateMembers(s.BoundSignals)...),
		Signals: jsonvalue.Object(append(generateMembers(s.UnboundSignals), jsonvalue.NewMember(pickRandom(s, ApprovalSignals), jsonvalue.Bool(true)))...),
	}, signalValues
}
