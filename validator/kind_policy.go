package validator

import (
	_ "embed"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

//go:embed schemas/policy.schema.json
var policySchema []byte

var policyKind = &Kind{
	Name:            wire.KindPolicy,
	PluralTitle:     "Policies",
	Description:     "Rules that decide the requests for an action",
	NameField:       "policyId",
	VersionField:    "policyVersion",
	Schema:          policySchema,
	CheckLimits:     (*Report).checkPolicyLimits,
	CheckDocument:   (*Report).checkPolicy,
	CompileDocument: compilePolicy,
	Columns: []Column{
		versionColumn,
		{Title: "Actions", FormatCell: func(d *LoadedDocument) string { return strings.Join(d.Policy.Actions, " ") }},
	},
}

func compilePolicy(document *LoadedDocument, canonicalJSON []byte) (err error) {
	var spec engine.PolicySpec
	if err := json.Unmarshal(canonicalJSON, &spec); err != nil {
		return err
	}
	document.Policy, err = engine.CompileUnder(document.Rules, &spec)
	return err
}

func (r *Report) checkPolicyLimits(policy jsonvalue.Value) {
	if len(policy.Get("rules").Items()) > engine.MaxRules {
		r.AddError(jsonvalue.CodeLimitExceeded, "/rules", `a policy may have at most 10,000 rules; split it by action, or join rules with "in"`)
	}
}

// provenanceFields are the policy fields that declare where a signal's value comes from.
var provenanceFields = []string{"boundSignals", "approvalSignals", "signalSources", "unboundSignalReasons"}

// policyChecker runs the semantic checks of one policy.
type policyChecker struct {
	*Report
	policy          jsonvalue.Value
	declaredSignals []string
	// checkedSignals contains the signals that checkProvenance has visited, so that each is reported once.
	checkedSignals map[string]bool
}

func (r *Report) checkPolicy(policy jsonvalue.Value) {
	p := policyChecker{Report: r, policy: policy, declaredSignals: listMemberNames(policy.Get("signalsSchema")), checkedSignals: map[string]bool{}}
	r.checkDistinct("/actions", policy.Get("actions").Items())
	r.checkBudgets(policy.Get("budgets"))
	if !policy.Get("requireAuthorityGrant").IsZero() {
		r.AddNote(CodeFieldIgnored, "/requireAuthorityGrant", "requireAuthorityGrant is ignored: an agent always requires a grant")
	}
	for _, signal := range policy.Get("approvalSignals").Members() {
		p.checkApprovalSignal(signal.Name, signal.Value)
	}
	declaredIDs := map[string]bool{}
	for i, rule := range policy.Get("rules").Items() {
		pointer := appendIndex("/rules", i)
		id := rule.Get("id").Text()
		if id != "" && declaredIDs[id] {
			r.AddError(CodeRepeated, pointer+"/id", "two rules have the id %s; rename one, because a response identifies its rule by id", hint.QuoteText(id))
		}
		declaredIDs[id] = true
		outcome := engine.Outcome{Action: wire.Outcome(rule.Get("outcome").Get("action").Text())}
		ruleSpec := engine.Rule{Outcome: outcome}
		p.checkCondition(pointer+"/condition", rule.Get("condition"), ruleSpec.GetPolarity())
		if ruleSpec.GetPolarity() == engine.PolarityPermit {
			p.checkRequiresSignature(pointer, id, rule.Get("condition"))
		}
	}
}

func (p *policyChecker) getSignalType(signalName string) engine.Type {
	return engine.Type(p.policy.Get("signalsSchema").Get(signalName).Text())
}

func (p *policyChecker) checkApprovalSignal(signalName string, spec jsonvalue.Value) {
	pointer := jsontext.Pointer("/approvalSignals").AppendToken(signalName)
	p.checkTemplate(pointer+"/link", spec.Get("link"))
	if !spec.Get("artifact").IsZero() {
		p.AddNote(CodeFieldIgnored, pointer+"/artifact", "artifact is ignored: an approval is always a signed statement")
	}
	if validFor := spec.Get("validFor"); validFor.Kind() == jsonvalue.KindString {
		if duration, err := wire.ParseDuration(validFor.Text()); err != nil {
			p.AddError(jsonvalue.CodeInvalidField, pointer+"/validFor", "%v", err)
		} else if time.Duration(duration) > engine.MaxValidFor {
			p.AddError(jsonvalue.CodeLimitExceeded, pointer+"/validFor", "validFor may be at most 14 days; write 14d or less")
		}
	}
	if kind := p.getSignalType(signalName).Kind(); kind != jsonvalue.KindAbsent && kind != jsonvalue.KindBoolean {
		p.AddError(CodeValueType, jsontext.Pointer("/signalsSchema").AppendToken(signalName), `%s is an approval signal, so its type must be "boolean"`, hint.QuoteText(signalName))
	}
}

func (p *policyChecker) checkCondition(pointer jsontext.Pointer, condition jsonvalue.Value, polarity engine.Polarity) {
	for _, group := range []string{"all", "any"} {
		for i, child := range condition.Get(group).Items() {
			p.checkCondition(appendIndex(pointer.AppendToken(group), i), child, polarity)
		}
	}
	signalName := condition.Get("fact").Text()
	if signalName == "" {
		return
	}
	if p.policy.Get("signalsSchema").Get(signalName).IsZero() {
		suggestion := p.suggestSpelling(signalName, p.declaredSignals, "declare its type in signalsSchema")
		p.AddError(CodeSignalUndeclared, pointer+"/fact", "%s is not declared; %s", formatSignalName(signalName), suggestion)
		return
	}
	p.checkProvenance(pointer+"/fact", signalName)

	signalType := p.getSignalType(signalName)
	operator := engine.Operator(condition.Get("operator").Text())
	if signalType.Kind() == jsonvalue.KindAbsent || !slices.Contains(allOperators, operator) {
		return // checkSchema has reported the invalid type or operator.
	}
	if !operator.AppliesTo(signalType) {
		p.AddError(CodeOperatorType, pointer+"/operator", "%s does not apply to %s, whose type is %s; use one of %s", operator, formatSignalName(signalName), signalType, formatApplicableOperators(signalType))
		return
	}
	p.checkDenyList(pointer, operator, polarity)
	operand := condition.Get("value")
	if err := operator.CheckValue(signalType, operand); err != nil {
		if !operand.IsZero() {
			pointer += "/value"
		}
		p.AddError(CodeValueType, pointer, "%s: %v", formatSignalName(signalName), err)
	}
}

// checkProvenance checks that exactly one of provenanceFields lists signalName.
func (p *policyChecker) checkProvenance(pointer jsontext.Pointer, signalName string) {
	if p.checkedSignals[signalName] {
		return
	}
	p.checkedSignals[signalName] = true
	fields := slices.DeleteFunc(slices.Clone(provenanceFields), func(field string) bool { return p.policy.Get(field).Get(signalName).IsZero() })
	switch {
	case len(fields) == 0:
		p.AddError(CodeSignalUncovered, pointer, "the signal %s has no declared origin; bind it to the request in boundSignals, require a signature in approvalSignals, fetch it from a source in signalSources, or state in unboundSignalReasons why the agent is trusted to supply it", formatSignalName(signalName))
	case len(fields) > 1:
		duplicatePointer := jsontext.Pointer("/" + fields[1]).AppendToken(signalName)
		p.AddError(CodeSignalCoveredTwice, duplicatePointer, "%s is in %s; list it in only one", formatSignalName(signalName), strings.Join(fields, " and "))
	}
}

// checkRequiresSignature checks that the condition of the approve rule ruleID requires an approval signal.
// It guarantees that signals supplied by the agent can never cause an approval on their own.
func (p *policyChecker) checkRequiresSignature(pointer jsontext.Pointer, ruleID string, condition jsonvalue.Value) {
	approvalSignals := p.policy.Get("approvalSignals")
	isSignatureTest := func(test jsonvalue.Value) bool {
		return test.Get("operator").Text() == string(engine.IsTrue) && !approvalSignals.Get(test.Get("fact").Text()).IsZero()
	}
	if isSignatureTest(condition) || slices.ContainsFunc(condition.Get("all").Items(), isSignatureTest) {
		return
	}
	exampleSignal := "approved"
	suggestion := ", and declare that signal in approvalSignals"
	if members := approvalSignals.Members(); len(members) > 0 {
		exampleSignal = members[0].Name
		suggestion = ""
	}
	p.AddError(CodeApproveNeedsPerson, pointer, `rule %s could approve with no signature; put {"fact": %s, "operator": "is_true"} directly in its top-level "all"%s`, hint.QuoteText(ruleID), hint.QuoteText(exampleSignal), suggestion)
}

var allOperators = engine.ListOperators()

func formatApplicableOperators(signalType engine.Type) string {
	var names []string
	for _, operator := range allOperators {
		if operator.AppliesTo(signalType) {
			names = append(names, string(operator))
		}
	}
	return strings.Join(names, ", ")
}

var identifierPattern = regexp.MustCompile(`^\w{1,80}$`)

// formatSignalName quotes name unless it matches identifierPattern.
func formatSignalName(name string) string {
	if identifierPattern.MatchString(name) {
		return name
	}
	return hint.QuoteText(name)
}

func (r *Report) checkBudgets(budgets jsonvalue.Value) {
	var ids []jsonvalue.Value
	for i, budget := range budgets.Items() {
		pointer := appendIndex("/budgets", i)
		ids = append(ids, budget.Get("id"))
		if window := budget.Get("window"); window.Kind() == jsonvalue.KindString {
			if _, err := wire.ParseDuration(window.Text()); err != nil {
				r.AddError(jsonvalue.CodeInvalidField, pointer+"/window", "%v", err)
			}
		}
		limit := budget.Get("max").Number()
		if _, isInteger := limit.Int(); budget.Get("sum").IsZero() && !isInteger {
			r.AddError(jsonvalue.CodeInvalidField, pointer+"/max", `with no "sum" a budget counts requests, so its max must be a whole number; add "sum" to total amounts`)
		} else if limit.CountDecimals() > engine.MaxBudgetDecimals {
			r.AddError(jsonvalue.CodeLimitExceeded, pointer+"/max", "a budget's max may have at most %d fractional digits", engine.MaxBudgetDecimals)
		}
	}
	r.checkDistinct("/budgets", ids)
}

// checkTemplate validates the URL template in value, which may also use extraPlaceholders. It reports whether
// value is a valid template.
func (r *Report) checkTemplate(pointer jsontext.Pointer, value jsonvalue.Value, extraPlaceholders ...string) bool {
	if value.Kind() != jsonvalue.KindString {
		return false
	}
	err := engine.Template(value.Text()).CheckSyntax(extraPlaceholders...)
	if err != nil {
		r.AddError(jsonvalue.CodeInvalidField, pointer, "%v", err)
	}
	return err == nil
}
