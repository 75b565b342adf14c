package validator

import (
	_ "embed"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/engine/playbook"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

//go:embed schemas/playbook.schema.json
var playbookSchema []byte

var playbookKind = &Kind{
	Name:            wire.KindPlaybook,
	PluralTitle:     "Playbooks",
	Description:     "Rules that guide an agent's conversations",
	NameField:       "name",
	VersionField:    "version",
	Schema:          playbookSchema,
	CheckLimits:     (*Report).checkPlaybookLimits,
	CheckDocument:   (*Report).checkPlaybook,
	CompileDocument: compilePlaybook,
	Columns: []Column{
		versionColumn,
		{Title: "Rules", FormatCell: func(d *LoadedDocument) string { return strconv.Itoa(len(d.Playbook.Spec.Rules)) }},
	},
}

func compilePlaybook(document *LoadedDocument, canonicalJSON []byte) (err error) {
	var spec playbook.Spec
	if err := json.Unmarshal(canonicalJSON, &spec); err != nil {
		return err
	}
	document.Playbook, err = playbook.Compile(&spec)
	if cycleErr, ok := errors.AsType[*playbook.RuleError](err); ok {
		return &compileError{code: CodeCycle, pointer: appendIndex("/rules", cycleErr.RuleIndex), cause: cycleErr}
	}
	return err
}

func (r *Report) checkPlaybookLimits(document jsonvalue.Value) {
	if len(document.Get("rules").Items()) > playbook.MaxRules {
		r.AddError(jsonvalue.CodeLimitExceeded, "/rules", "a playbook may have at most 2,000 rules; split it by the kind of conversation")
	}
}

func (r *Report) checkPlaybook(document jsonvalue.Value) {
	if lifetime := document.Get("sessionLifetime"); lifetime.Kind() == jsonvalue.KindString {
		if duration, err := wire.ParseDuration(lifetime.Text()); err != nil {
			r.AddError(jsonvalue.CodeInvalidField, "/sessionLifetime", "%v", err)
		} else if time.Duration(duration) > playbook.MaxSessionLifetime {
			r.AddError(jsonvalue.CodeLimitExceeded, "/sessionLifetime", "sessionLifetime may be at most 14 days; write 14d or less")
		}
	}
	rules := document.Get("rules").Items()
	declaredIDs := map[string]bool{}
	modelRuleCount := 0
	var ids []string
	for i, rule := range rules {
		id := rule.Get("id").Text()
		if id != "" && declaredIDs[id] {
			r.AddError(CodeRepeated, appendIndex("/rules", i)+"/id", "two rules have the id %s; rename one", hint.QuoteText(id))
		}
		ids = append(ids, id)
		declaredIDs[id] = true
		if rule.Get("condition").Kind() != jsonvalue.KindObject {
			modelRuleCount++
		}
	}
	if modelRuleCount > playbook.MaxQuestions {
		r.AddError(jsonvalue.CodeLimitExceeded, "/rules", "at most 200 rules may be evaluated by a model; use a structured condition in the other rules")
	}
	for i, rule := range rules {
		pointer := appendIndex("/rules", i)
		r.checkPlaybookRule(pointer, rule)
		for _, field := range []string{"entails", "requires", "unless", "overrides"} {
			for j, id := range rule.Get(field).Items() {
				if id.Kind() == jsonvalue.KindString && !declaredIDs[id.Text()] {
					r.AddError(CodeUnknownRule, appendIndex(pointer.AppendToken(field), j), "no rule has the id %s; %s", hint.QuoteText(id.Text()), r.suggestSpelling(id.Text(), ids, "add the rule, or remove this reference"))
				}
			}
		}
	}
}

func (r *Report) checkPlaybookRule(pointer jsontext.Pointer, rule jsonvalue.Value) {
	if rule.Kind() == jsonvalue.KindObject && rule.Get("content").IsZero() {
		if rule.Get("condition").IsZero() {
			r.AddError(CodeMissingField, pointer, `a rule requires a "condition", or "content" whose relevance a model can evaluate`)
		}
		for _, field := range []string{"title", "weight"} {
			if !rule.Get(field).IsZero() {
				r.AddError(jsonvalue.CodeInvalidField, pointer.AppendToken(field), `only a guideline has a %s; add "content", or remove it`, field)
			}
		}
	}
	for i, id := range rule.Get("unless").Items() {
		if slices.Contains(rule.Get("requires").Items(), id) {
			r.AddError(jsonvalue.CodeInvalidField, appendIndex(pointer+"/unless", i), `%s is in "requires" too, so this rule can never match; remove one`, id)
		}
	}
	r.checkTurnCondition(pointer+"/condition", rule.Get("condition"))
}

func (r *Report) checkTurnCondition(pointer jsontext.Pointer, condition jsonvalue.Value) {
	for _, group := range []string{"all", "any"} {
		for i, member := range condition.Get(group).Items() {
			r.checkTurnCondition(appendIndex(pointer.AppendToken(group), i), member)
		}
	}
	comparison := decodeComparison(condition)
	path := strings.Split(comparison.Fact, ".")
	isPath := len(path) > 1 && !slices.Contains(path, "") && (path[0] == playbook.FactsRoot || path[0] == playbook.ToolsRoot)
	switch {
	case comparison.Fact == "" || !slices.Contains(allOperators, comparison.Operator):
		// condition is not a comparison, or checkSchema has reported the unknown operator.
	case comparison.Fact != playbook.MessageSignal && !isPath:
		suggestion := r.suggestSpelling(comparison.Fact, []string{playbook.MessageSignal}, "use message, or a path such as facts.tier or tools.find_order.status")
		r.AddError(CodeSignalUndeclared, pointer+"/fact", "%s is not a signal that a playbook can read; %s", hint.QuoteText(comparison.Fact), suggestion)
	case comparison.Fact == playbook.MessageSignal && strings.Contains(string(comparison.Operator), "contains"):
		r.AddError(CodeOperatorType, pointer+"/operator", `%s applies only to arrays; to find words in the message, use matches, with a value such as "(?i)refund|money back"`, comparison.Operator)
	default:
		if err := new(engine.Conditions).Add(comparison, playbook.MessageSignal); err != nil {
			r.AddError(CodeValueType, pointer, "%s: %v", hint.QuoteText(comparison.Fact), err)
		}
	}
}
