package engine

import (
	"fmt"

	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// bindSignals copies each signal's value from request into signalValues. It returns a denial if a signal has the wrong
// type, an ambiguous key, or a value that differs from its bound parameter, or if the values exceed the cost limit.
func (p *Policy) bindSignals(request *wire.Request, signalValues []jsonvalue.Value) *Result {
	for slotIndex := range p.inputSignals {
		f := &p.inputSignals[slotIndex]
		if f.isDerived {
			continue
		}
		signalValue, lookalikeKey := request.Signals.Find(f.key)
		if lookalikeKey != "" && !signalValue.IsZero() {
			return newAmbiguousKeyDenial(lookalikeKey, "signals."+f.key.Name)
		}
		if !f.acceptsValue(signalValue) {
			return f.newTypeDenial("signals."+f.key.Name, signalValue)
		}
		signalValues[slotIndex] = signalValue
		if !f.isBound {
			continue
		}
		actual, lookalikeKey := f.path.FindValue(request)
		switch {
		case lookalikeKey != "":
			return newAmbiguousKeyDenial(lookalikeKey, f.path.text)
		case !f.acceptsValue(actual):
			return f.newTypeDenial(f.path.text, actual)
		case signalValue.IsPresent() && !signalValue.Equal(actual):
			return newDenial(wire.CodeSignalMismatch, "signals.%s differs from %s, to which it is bound. Send the same value, or omit the signal.", f.key.Name, f.path.text)
		}
		signalValues[slotIndex] = actual
	}
	for i := range p.unboundPaths {
		if _, lookalikeKey := p.unboundPaths[i].FindValue(request); lookalikeKey != "" {
			return newAmbiguousKeyDenial(lookalikeKey, p.unboundPaths[i].text)
		}
	}
	if denial := p.checkCost(signalValues); denial != nil {
		return denial
	}
	p.parseSignalValues(signalValues)
	return nil
}

func (f *inputSignal) acceptsValue(value jsonvalue.Value) bool {
	return value.Kind() == f.kind || !value.IsPresent() || f.kind == jsonvalue.KindAbsent
}

func (f *inputSignal) newTypeDenial(path string, value jsonvalue.Value) *Result {
	return newDenial(wire.CodeSignalType, "%s must be %s, and %s is %s.", f.key.Name, describeKind(f.kind), path, describeKind(value.Kind()))
}

func (f *inputSignal) newMissingDenial(rule string) *Result {
	path := "signals." + f.key.Name
	if f.isBound {
		path = f.path.text
	}
	result := newDenial(wire.CodeSignalMissing, "Rule %s cannot be checked without %s. Send %s.", rule, f.key.Name, path)
	result.Rule = rule
	return result
}

func newAmbiguousKeyDenial(lookalikeKey, path string) *Result {
	return newDenial(wire.CodeAmbiguousKey, "The key %s differs only in case from a key in the path %s, which the policy reads. Remove or rename the key.", hint.QuoteText(lookalikeKey), path)
}

func newDenial(code jsonvalue.Code, format string, args ...any) *Result {
	return &Result{Code: code, Reason: fmt.Sprintf(format, args...)}
}

func describeKind(kind jsonvalue.Kind) string {
	if kind == jsonvalue.KindArray || kind == jsonvalue.KindObject {
		return "an " + kind.String()
	}
	return "a " + kind.String()
}
