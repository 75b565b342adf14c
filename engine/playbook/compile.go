package playbook

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Playbook is a compiled playbook. It is immutable and safe for concurrent use.
type Playbook struct {
	Spec *Spec
	Ref  wire.PolicyRef
	// BaselineEffort is the effort of a turn that no rule raises. MaxEffort is the maximum effort of any rule.
	BaselineEffort, MaxEffort wire.Effort
	SessionLifetime           time.Duration

	rules       []rule
	indexesByID map[string]int
	// Each order is a topological order of rule indexes: a rule follows the rules that its result depends on.
	entailmentOrder, dependencyOrder []int
	// structuredRuleIndexes indexes the rules that have an entry in conditions, and modelRuleIndexes the others.
	// signalPaths has the parsed path of each of conditions.SignalNames.
	structuredRuleIndexes, modelRuleIndexes []int
	conditions                              engine.Conditions
	signalPaths                             [][]jsonvalue.Key
}

type rule struct {
	*Rule
	matchedRule                          wire.MatchedRule
	entails, requires, unless, overrides []int
	// exampleWords has the words of each example, for each canned response.
	exampleWords [][]wordSet
}

// RuleError is an error in the rule whose index in Spec.Rules is Rule.
type RuleError struct {
	RuleIndex int
	Message   string
}

func (e *RuleError) Error() string { return e.Message }

// Compile prepares a playbook for evaluation. The error is a *RuleError if the rules' relationships form a
// cycle.
func Compile(spec *Spec) (*Playbook, error) {
	p := &Playbook{
		Spec: spec, Ref: wire.PolicyRef{ID: spec.Name, Version: spec.Version}, BaselineEffort: cmp.Or(spec.Effort, "low"),
		SessionLifetime: cmp.Or(time.Duration(spec.SessionLifetime), DefaultSessionLifetime), indexesByID: map[string]int{},
	}
	p.MaxEffort = p.BaselineEffort
	for i := range spec.Rules {
		if spec.Rules[i].ID == "" {
			return nil, fmt.Errorf("rule %d has no id", i)
		}
		p.indexesByID[spec.Rules[i].ID] = i
	}
	for i := range spec.Rules {
		if err := p.addRule(&spec.Rules[i]); err != nil {
			return nil, err
		}
	}
	for _, signalName := range p.conditions.SignalNames {
		var path []jsonvalue.Key
		for name := range strings.SplitSeq(signalName, ".") {
			path = append(path, jsonvalue.NewKey(name))
		}
		p.signalPaths = append(p.signalPaths, path)
	}
	var errs [3]error
	p.entailmentOrder, errs[0] = p.sortTopologically(func(r *rule) []int { return r.entails })
	slices.Reverse(p.entailmentOrder)
	p.dependencyOrder, errs[1] = p.sortTopologically(func(r *rule) []int { return slices.Concat(r.requires, r.unless) })
	_, errs[2] = p.sortTopologically(func(r *rule) []int { return r.overrides })
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Playbook) addRule(spec *Rule) error {
	r := rule{Rule: spec, matchedRule: spec.buildMatchedRule()}
	r.entails = p.findIndexes(spec.Entails)
	r.requires = p.findIndexes(spec.Requires)
	r.unless = p.findIndexes(spec.Unless)
	r.overrides = p.findIndexes(spec.Overrides)
	for _, cannedResponse := range spec.CannedResponses {
		var exampleWords []wordSet
		for _, example := range cannedResponse.Examples {
			exampleWords = append(exampleWords, collectWords(example))
		}
		r.exampleWords = append(r.exampleWords, exampleWords)
	}
	p.rules = append(p.rules, r)
	p.MaxEffort = selectHigherEffort(p.MaxEffort, spec.Effort)
	if spec.IsModelEvaluated() {
		p.modelRuleIndexes = append(p.modelRuleIndexes, len(p.rules)-1)
		return nil
	}
	p.structuredRuleIndexes = append(p.structuredRuleIndexes, len(p.rules)-1)
	condition, err := spec.ParseCondition()
	if err != nil {
		return err
	}
	return p.conditions.Add(condition, MessageSignal)
}

// findIndexes returns the rule index of each of ids. It omits unknown IDs, which a session that began under
// another playbook version may have.
func (p *Playbook) findIndexes(ids []string) (indexes []int) {
	for _, id := range ids {
		if index, isDefined := p.indexesByID[id]; isDefined {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

// sortTopologically returns the rule indexes, each after those that getEdges returns for it.
func (p *Playbook) sortTopologically(getEdges func(*rule) []int) (order []int, err error) {
	var path []string
	isVisited := make([]bool, len(p.rules))
	isFinished := make([]bool, len(p.rules))
	var visitRule func(i int)
	visitRule = func(i int) {
		id := p.rules[i].ID
		switch {
		case isFinished[i] || err != nil:
		case isVisited[i]:
			cycle := strings.Join(append(path[slices.Index(path, id):], id), " → ")
			err = &RuleError{RuleIndex: i, Message: fmt.Sprintf("the rules form a cycle: %s; remove one of these references", cycle)}
		default:
			isVisited[i] = true
			path = append(path, id)
			for _, successorIndex := range getEdges(&p.rules[i]) {
				visitRule(successorIndex)
			}
			isFinished[i] = true
			path = path[:len(path)-1]
			order = append(order, i)
		}
	}
	for i := range p.rules {
		visitRule(i)
	}
	return order, err
}

func selectHigherEffort(a, b wire.Effort) wire.Effort {
	if b != "" && b.GetRank() > a.GetRank() {
		return b
	}
	return a
}

// GetModels returns the model name for each task at effort. If effort defines no model for a task, the nearest
// lower effort that does is used, or else the nearest higher one.
func (p *Playbook) GetModels(effort wire.Effort) map[string]string {
	models := map[string]string{}
	for _, higherEffort := range slices.Backward(wire.Efforts[effort.GetRank()+1:]) {
		maps.Copy(models, p.Spec.Models[higherEffort])
	}
	for _, lowerEffort := range wire.Efforts[:effort.GetRank()+1] {
		maps.Copy(models, p.Spec.Models[lowerEffort])
	}
	return models
}
