package engine

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/internal/text/ucd"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/wire"
)

// SignalSet is a set of a policy's approval signals: bit i represents Policy.Signals[i].
type SignalSet uint8

// AllSignals contains all of a policy's approval signals.
const AllSignals = ^SignalSet(0)

// NewSignalSet returns the set that contains only Policy.Signals[index].
func NewSignalSet(index int) SignalSet { return 1 << index }

// Has reports whether the set contains Policy.Signals[index].
func (s SignalSet) Has(index int) bool { return s&NewSignalSet(index) != 0 }

// Len returns the number of signals in the set.
func (s SignalSet) Len() int { return bits.OnesCount8(uint8(s)) }

// Signal is a compiled approval signal.
type Signal struct {
	Spec                                    wire.ApprovalSpec
	resourceIDPath, valuePath, currencyPath Path
	notByPath                               Path
	effectiveCurrencyPath                   Path
	semantics                               *semantics.Rules
}

// NewSignal compiles the request paths in spec, under the current semantics.
func NewSignal(spec wire.ApprovalSpec) (signal Signal, err error) {
	signal = Signal{Spec: spec, semantics: semantics.Current}
	if spec.Signal == "" {
		return signal, nil
	}
	signal.resourceIDPath, err = ParsePath(spec.ResourceID)
	if err == nil && spec.Value != "" {
		signal.valuePath, err = ParsePath(spec.Value)
	}
	if err == nil && spec.Currency != "" {
		signal.currencyPath, err = ParsePath(spec.Currency)
	}
	if err == nil && spec.NotBy != "" {
		signal.notByPath, err = ParsePath(spec.NotBy)
	}
	signal.effectiveCurrencyPath = signal.currencyPath
	if err == nil && spec.Currency == "" && len(signal.valuePath.keys) > 0 {
		signal.effectiveCurrencyPath, err = ParsePath(spec.Value[:strings.LastIndex(spec.Value, ".")] + ".currency")
	}
	return signal, err
}

// FindSignalIndex returns the index in p.Signals of the signal with the given name, or -1.
func (p *Policy) FindSignalIndex(name string) int {
	return slices.IndexFunc(p.Signals, func(s Signal) bool { return s.Spec.Signal == name })
}

// ParseSignalNames returns the set of approval signals with these names.
func (p *Policy) ParseSignalNames(names []string) (signalSet SignalSet, err error) {
	for _, name := range names {
		index := p.FindSignalIndex(name)
		if index < 0 {
			signalNames := p.ListSignalNames(AllSignals)
			return 0, fmt.Errorf("no rule reads an approval signal named %s; %s", hint.QuoteText(name), hint.SuggestName(name, signalNames, "the rules read "+cmp.Or(strings.Join(signalNames, ", "), "none")))
		}
		signalSet |= NewSignalSet(index)
	}
	return signalSet, nil
}

// ListSignalNames lists the approval signals in a set.
func (p *Policy) ListSignalNames(signalSet SignalSet) (names []string) {
	for i := range p.Signals {
		if signalSet.Has(i) {
			names = append(names, p.Signals[i].Spec.Signal)
		}
	}
	return names
}

// GetRequirement returns the resource ID and value in request that a signature for the signal must cover, or a
// denial if either is missing or invalid.
func (s *Signal) GetRequirement(request *wire.Request) (wire.ApprovalRequirement, *wire.Denial) {
	requirement := wire.ApprovalRequirement{Signal: s.Spec.Signal}
	if requirement.Signal == "" {
		return requirement, nil
	}
	resource, _ := s.resourceIDPath.FindValue(request)
	requirement.Value, _ = s.valuePath.FindValue(request)
	switch {
	case resource.Kind() == jsonvalue.KindNumber:
		requirement.ResourceID = resource.String()
	case resource.IsPresent() && resource.Kind() != jsonvalue.KindString:
		return requirement, wire.Denyf(wire.CodeSignalType, "%s identifies the resource to approve, so it must be a string or a number, not %s.", s.Spec.ResourceID, describeKind(resource.Kind()))
	default:
		requirement.ResourceID = resource.Text()
	}
	switch {
	case ucd.TrimSpace(requirement.ResourceID) == "":
		return requirement, wire.Denyf(wire.CodeSignalMissing, "%s is missing, and a signature for %s must cover that field.", s.Spec.ResourceID, requirement.Signal)
	case s.Spec.Value != "" && !requirement.Value.IsPresent():
		return requirement, wire.Denyf(wire.CodeSignalMissing, "%s is missing, and a signature for %s must cover that field.", s.Spec.Value, requirement.Signal)
	case len(requirement.ResourceID) > MaxSignedBytes, requirement.Value.Kind() > jsonvalue.KindNumber && len(requirement.Value.String()) > MaxSignedBytes:
		return requirement, wire.Denyf(wire.CodeSignalType, "The resource ID and value of the signal %s may each be at most %d bytes.", requirement.Signal, MaxSignedBytes)
	case s.Spec.NotBy != "":
		if _, denial := readRequiredName(&s.notByPath, request, "the signal "+requirement.Signal); denial != nil {
			return requirement, &wire.Denial{Code: denial.Code, Reason: denial.Reason}
		}
	}
	return requirement, nil
}

// ListRequirements returns the result of GetRequirement for each of signals that can be signed for request.
func (p *Policy) ListRequirements(request *wire.Request, signals SignalSet) (requirements []wire.ApprovalRequirement) {
	for i := range p.Signals {
		if !signals.Has(i) {
			continue
		}
		if requirement, denial := p.Signals[i].GetRequirement(request); denial == nil {
			requirements = append(requirements, requirement)
		}
	}
	return requirements
}

// ListResources returns the distinct resources in request that signals refer to.
func (p *Policy) ListResources(request *wire.Request, signals SignalSet) (resources []wire.ResourceRef) {
	for _, requirement := range p.ListRequirements(request, signals) {
		resource := wire.ResourceRef{ResourceID: requirement.ResourceID, Value: requirement.Value}
		if currency := p.Signals[p.FindSignalIndex(requirement.Signal)].GetCurrency(request); len(currency) <= MaxSignedBytes {
			resource.Currency = currency
		}
		if !slices.Contains(resources, resource) {
			resources = append(resources, resource)
		}
	}
	return resources
}

// GetCurrencyPath returns the request path of the signal's currency. If the policy declares none, it is the key
// "currency" in the value's object, so that totals never add different currencies.
func (s *Signal) GetCurrencyPath() string { return s.effectiveCurrencyPath.text }

// GetCurrency returns the currency of the signal's value in request, or "".
func (s *Signal) GetCurrency(request *wire.Request) string {
	currency, _ := s.effectiveCurrencyPath.FindValue(request)
	if currency.Kind() == jsonvalue.KindNumber {
		return currency.String()
	}
	return currency.Text()
}

// GetQuorum returns the number of distinct people who must sign.
func (s *Signal) GetQuorum() int { return max(1, s.Spec.Quorum) }

// BuildLink returns the URL of the signal's link template filled from request, or "" if it cannot be filled.
func (s *Signal) BuildLink(request *wire.Request) string {
	template := Template(s.Spec.Link)
	if template.CheckSyntax() != nil {
		return ""
	}
	link, _ := template.ExpandPlaceholders(func(name string) jsonvalue.Value {
		path, _ := ParsePath(name)
		value, _ := path.FindValue(request)
		return value
	})
	return link
}

// GetRequiredSignals returns the signals without which a rule cannot approve. A reject rule has none.
func (p *Policy) GetRequiredSignals(rule Rule) (requiredSignals SignalSet) {
	addRequiredSignal := func(condition Condition) {
		if index := p.FindSignalIndex(condition.Fact); index >= 0 && condition.Operator == IsTrue && rule.Outcome.Action == wire.Approve {
			requiredSignals |= NewSignalSet(index)
		}
	}
	addRequiredSignal(rule.Condition)
	for _, part := range rule.Condition.All {
		addRequiredSignal(part)
	}
	return requiredSignals
}
