package validator

import (
	_ "embed"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"strings"
	"time"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/internal/zones"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

//go:embed schemas/guard.schema.json
var guardSchema []byte

var guardKind = &Kind{
	Name:            wire.KindGuard,
	PluralTitle:     "Guards",
	Description:     "Rules that allow, deny or escalate requests across actions",
	NameField:       "code",
	Schema:          guardSchema,
	CheckDocument:   (*Report).checkGuard,
	CompileDocument: compileGuard,
}

func compileGuard(document *LoadedDocument, canonicalJSON []byte) (err error) {
	var spec engine.GuardSpec
	if err := json.Unmarshal(canonicalJSON, &spec); err != nil {
		return err
	}
	document.Guard, err = engine.CompileGuardUnder(document.Rules, spec)
	return err
}

// Diagnostic codes for conditions on strings.
const (
	// CodeUnsafeAllow is the error for an allow guard that matches a string by prefix, suffix or unbounded pattern.
	CodeUnsafeAllow jsonvalue.Code = "unsafe_allow"
	// CodeCommandDenyList is the note for command_in in a reject rule, or in a deny or escalate guard.
	CodeCommandDenyList jsonvalue.Code = "command_deny_list"
	// CodeURLDenyList is the note for url_within in a reject rule, or in a deny or escalate guard.
	CodeURLDenyList jsonvalue.Code = "url_deny_list"
)

func (r *Report) checkGuard(guard jsonvalue.Value) {
	effect := wire.GuardEffect(guard.Get("effect").Text())
	for _, field := range []string{"role", "quorum"} {
		if !guard.Get(field).IsZero() && effect != wire.GuardEscalate {
			r.AddError(jsonvalue.CodeInvalidField, jsontext.Pointer("/"+field), "only an escalate guard requires signatures; remove %q", field)
		}
	}
	for i, item := range guard.Get("scope").Get("effects").Items() {
		toolEffect := wire.ToolEffect(item.Text())
		if effect == wire.GuardAllow && slices.Contains(wire.ToolEffects, toolEffect) && !toolEffect.IsAllowable() {
			r.AddError(jsonvalue.CodeInvalidField, appendIndex("/scope/effects", i), "a %s tool always requires a person's signature, so no guard can allow it; remove this effect", toolEffect)
		}
	}
	for i, condition := range guard.Get("conditions").Items() {
		r.checkGuardCondition(appendIndex("/conditions", i), effect, decodeComparison(condition))
	}
}

// decodeComparison reads the JSON fields "fact", "operator" and "value" from condition, which may violate its schema.
func decodeComparison(condition jsonvalue.Value) engine.Condition {
	return engine.Condition{Fact: condition.Get("fact").Text(), Operator: engine.Operator(condition.Get("operator").Text()), Value: condition.Get("value")}
}

func (r *Report) checkGuardCondition(pointer jsontext.Pointer, effect wire.GuardEffect, condition engine.Condition) {
	isTimeOperator := condition.Operator == engine.Within || condition.Operator == engine.Outside
	_, pathErr := engine.ParsePath(condition.Fact)
	zone := condition.Value.Get("zone")
	switch {
	case pathErr != nil && condition.Fact != engine.AgentSignal && condition.Fact != engine.TimeSignal:
		candidates := []string{"action", "target", engine.AgentSignal, engine.TimeSignal}
		if _, suffix, _ := strings.Cut(condition.Fact, "."); suffix != "" {
			candidates = []string{"parameters." + suffix}
		}
		suggestion := r.suggestSpelling(condition.Fact, candidates, "use action, target, agent, time, or a path such as parameters.amount")
		r.AddError(CodeSignalUndeclared, pointer+"/fact", "%s is not a signal that a guard can read; %s", hint.QuoteText(condition.Fact), suggestion)
	case !isTimeOperator && !slices.Contains(allOperators, condition.Operator):
		// checkSchema has reported the unknown operator.
	case isTimeOperator != (condition.Fact == engine.TimeSignal):
		r.AddError(CodeOperatorType, pointer+"/operator", "the signal time requires the operator within or outside, which apply to no other signal")
	case isTimeOperator && zone.Kind() == jsonvalue.KindString && !isTimeZone(zone.Text()):
		r.AddError(CodeValueType, pointer+"/value/zone", "%s is not a time zone; write its IANA name, such as Asia/Kolkata, America/New_York or UTC", hint.QuoteText(zone.Text()))
	case isTimeOperator && len(r.Errors) > 0:
		// checkSchema reports a malformed time range, and compiling it would report the error twice.
	default:
		spec := engine.GuardSpec{Effect: effect, Conditions: []engine.Condition{condition}}
		guard, err := engine.CompileGuard(spec)
		switch {
		case err != nil:
			r.AddError(CodeValueType, pointer, "%s: %v", hint.QuoteText(condition.Fact), err)
		case guard.GetDisabledReason() != nil:
			r.AddError(CodeUnsafeAllow, pointer+"/operator", "%v", guard.GetDisabledReason())
		default:
			r.checkDenyList(pointer, condition.Operator, spec.GetPolarity())
		}
	}
}

// checkDenyList adds a note if the condition at pointer is a deny list of commands or URLs.
func (r *Report) checkDenyList(pointer jsontext.Pointer, operator engine.Operator, polarity engine.Polarity) {
	if polarity != engine.PolarityDeny {
		return
	}
	if operator == engine.CommandIn {
		r.AddNote(CodeCommandDenyList, pointer+"/operator", "a deny list of commands is never complete: it does not cover another argument order, global options (git -C . push), sudo, sh -c, a script or another program; list the permitted commands in an allow guard or an approve rule")
	}
	if operator == engine.URLWithin {
		r.AddNote(CodeURLDenyList, pointer+"/operator", "a deny list of URLs is never complete: it does not cover other schemes, ports or subdomains; list the permitted URLs in an allow guard or an approve rule")
	}
}

func isTimeZone(name string) bool {
	_, ok := zones.GetOffset(name, time.Time{})
	return ok
}
