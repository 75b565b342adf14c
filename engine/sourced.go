package engine

import (
	"maps"
	"slices"
	"strings"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// SignalSource declares the source that supplies a signal's value, and the subject to query.
type SignalSource struct {
	Source        string `json:"source"`
	Claim         string `json:"claim"`
	Subject       string `json:"subject"`
	MaxAgeSeconds int    `json:"maxAgeSeconds,omitzero"`
	// Parameters lists the request parameters, besides Subject, that may be sent to the source. The prefix
	// "parameters." is optional.
	Parameters []string `json:"parameters,omitempty"`
}

// SourcedSignal is a signal that a rule reads and a source supplies.
type SourcedSignal struct {
	Fact string
	SignalSource
	subjectPath    Path
	parameterPaths []Path
	slotIndex      int
}

// SubjectPlaceholder is the placeholder for the subject in a source's URL template.
const SubjectPlaceholder = "subject"

// BuildParameterPath returns the request path of parameter, an item of SignalSource.Parameters.
func BuildParameterPath(parameter string) string {
	return "parameters." + strings.TrimPrefix(parameter, "parameters.")
}

func (c *compiler) compileSources() (err error) {
	for _, signalName := range slices.Sorted(maps.Keys(c.spec.SignalSources)) {
		if !c.isRead[signalName] {
			continue
		}
		s := SourcedSignal{Fact: signalName, SignalSource: c.spec.SignalSources[signalName], slotIndex: c.slotIndexes[signalName]}
		if s.subjectPath, err = ParsePath(s.Subject); err != nil {
			return err
		}
		for _, parameter := range s.Parameters {
			path, err := ParsePath(BuildParameterPath(parameter))
			if err != nil {
				return err
			}
			s.parameterPaths = append(s.parameterPaths, path)
		}
		c.addUnboundPaths(append(slices.Clone(s.parameterPaths), s.subjectPath)...)
		c.policy.SourcedSignals = append(c.policy.SourcedSignals, s)
	}
	return nil
}

// BuildURL fills a source's URL template from request. A parameter that the policy does not list is never sent.
func (s *SourcedSignal) BuildURL(template Template, request *wire.Request) (string, error) {
	return template.ExpandPlaceholders(func(name string) (value jsonvalue.Value) {
		if name == SubjectPlaceholder {
			value, _ = s.subjectPath.FindValue(request)
		} else if index := slices.IndexFunc(s.parameterPaths, func(p Path) bool { return p.text == name }); index >= 0 {
			value, _ = s.parameterPaths[index].FindValue(request)
		}
		return value
	})
}

// RequiresSources reports whether request is well-formed and its evaluation reaches a rule that reads a sourced
// signal.
func (p *Policy) RequiresSources(request *wire.Request) bool {
	if len(p.SourcedSignals) == 0 {
		return false
	}
	signalValues := make([]jsonvalue.Value, len(p.inputSignals))
	return p.bindSignals(request, signalValues) == nil && p.reachesSources(signalValues) && p.checkSubjects(request) == nil
}

func (p *Policy) reachesSources(signalValues []jsonvalue.Value) bool {
	for i := range p.rules {
		if r := &p.rules[i]; r.readsSources || !r.readsSignals && r.isDecidedBy(r.condition.evaluateCondition(signalValues, 0)) {
			return r.readsSources
		}
	}
	return false
}

func (p *Policy) checkSubjects(request *wire.Request) *Result {
	for i := range p.SourcedSignals {
		if _, denial := readRequiredName(&p.SourcedSignals[i].subjectPath, request, "the source "+p.SourcedSignals[i].Source); denial != nil {
			return denial
		}
	}
	return nil
}

// bindSourcedSignals stores each source's value in signalValues. It returns a denial if the agent sent a different value.
func (p *Policy) bindSourcedSignals(input Input, signalValues []jsonvalue.Value) *Result {
	if !p.reachesSources(signalValues) {
		return nil
	}
	if denial := p.checkSubjects(input.Request); denial != nil {
		return denial
	}
	for i := range p.SourcedSignals {
		s := &p.SourcedSignals[i]
		sourceValue := input.SourceValues.Get(s.Fact)
		kind := p.inputSignals[s.slotIndex].kind
		switch {
		case sourceValue.Kind() != kind:
			return newDenial(wire.CodeSourceUnavailable, "The source %s did not return %s as %s.", s.Source, s.Fact, describeKind(kind))
		case signalValues[s.slotIndex].IsPresent() && !signalValues[s.slotIndex].Equal(sourceValue):
			return newDenial(wire.CodeSignalMismatch, "signals.%s differs from the value that the source %s returned. Omit the signal.", s.Fact, s.Source)
		default:
			signalValues[s.slotIndex] = sourceValue
		}
	}
	return nil
}

func (p *Policy) readsSources(n node) bool {
	return n.test > testSigned && slices.ContainsFunc(p.SourcedSignals, func(s SourcedSignal) bool { return s.slotIndex == n.slotIndex }) || slices.ContainsFunc(n.children, p.readsSources)
}

// assumeSourceValues returns input, with the request's own signals as its source values if it has none.
func assumeSourceValues(input Input) Input {
	if !input.SourceValues.IsPresent() {
		input.SourceValues = input.Request.Signals
	}
	return input
}
