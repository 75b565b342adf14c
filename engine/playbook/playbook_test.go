package playbook_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/engine/playbook"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

func loadPlaybook(rules string) (*playbook.Playbook, string) {
	spec, report := validator.LoadDocument(wire.KindPlaybook, "p.json", []byte(`{"name": "p", "version": "1.0.0", "fallback": "Later.", "rules": [`+rules+`]}`))
	if spec == nil {
		return nil, report.Errors[0].Error()
	}
	return spec.Playbook, ""
}

func TestInvalidPlaybooksFailValidation(t *testing.T) {
	const b = `{"id": "b", "condition": "it rains", `
	for rules, expectedMessage := range map[string]string{
		b + `"entails": ["b"]}`: "cycle: b → b",
		`{"id": "a", "content": "A.", "overrides": ["b"]}, ` + b + `"overrides": ["a"]}`: "cycle: a → b → a",
		`{"id": "a", "content": "A.", "requires": ["b"]}, ` + b + `"unless": ["a"]}`:     "cycle: a → b → a",
		`{"id": "legal", "content": "A."}, ` + b + `"requires": ["legl"]}`:               "did you mean legal?",
		`{"id": "b", "content": "A."}, ` + b + `"effort": "max"}`:                        "two rules have the id",
		b + `"weight": "high"}`: "only a guideline",
		b + `"effort": "hihg"}`: "did you mean high?",
		`{"id": "a"}`:           `requires a "condition"`,
		`{"id": "a", "condition": {"any": [{"fact": "mesage", "operator": "exists"}]}}`:       "did you mean message?",
		`{"id": "a", "condition": {"fact": "message", "operator": "contains", "value": "x"}}`: "use matches",
		`{"id": "a", "condition": {"fact": "facts.x", "operator": "gt", "value": "1"}}`:       "facts.x",
	} {
		_, errorMessage := loadPlaybook(rules)
		assert.Contains(t, errorMessage, expectedMessage)
	}
}

func TestStructuredConditionsAreEvaluatedWithoutModel(t *testing.T) {
	compiledPlaybook, errorMessage := loadPlaybook(`{"id": "big", "effort": "max", "condition": {"all": [{"fact": "facts.order.total", "operator": "gt", "value": 100}, {"fact": "message", "operator": "matches", "value": "(?i)cancel"}]}},
		{"id": "late", "condition": {"fact": "tools.find.status", "operator": "eq", "value": "late"}}`)
	require.Empty(t, errorMessage)
	evaluateTurn := func(factsJSON string, messages ...wire.Message) playbook.Verdicts {
		value, _ := jsonvalue.Parse([]byte(factsJSON))
		return compiledPlaybook.EvaluateConditions(&wire.TurnRequest{Signals: value, Messages: messages}, new(playbook.ConversationState), nil)
	}
	newUserMessage := func(text string) wire.Message { return wire.Message{Role: "user", Content: text} }
	newToolMessage := func(text string) wire.Message { return wire.Message{Role: "tool", Name: "find", Content: text} }
	assert.Equal(t, []string{"big", "late"}, evaluateTurn(`{"order": {"total": 101}}`, newUserMessage("CANCEL it"), newUserMessage("now"), newToolMessage(`{"status": "late"}`)).MatchedIDs)
	unmatchedVerdicts := evaluateTurn(`{}`, newUserMessage("cancel"), newToolMessage(`{"status": "late"}`), newToolMessage("no such order"))
	assert.Empty(t, unmatchedVerdicts.MatchedIDs)
	assert.Empty(t, unmatchedVerdicts.DegradedReason)
	for _, result := range []string{`{"status": "late", "score": NaN}`, `[{"status": "late"}]`, ` {'status': 'late'}`} {
		assert.Contains(t, evaluateTurn(`{}`, newToolMessage(result)).DegradedReason, "tools.find.status cannot be read")
	}
	assert.Contains(t, evaluateTurn(`{"order": {"total": 101}}`, newUserMessage(strings.Repeat("x", 8<<20+1))).DegradedReason, "too long to search")
	typeMismatchVerdicts := evaluateTurn(`{"order": {"total": "101"}}`, newUserMessage("cancel"))
	assert.Contains(t, typeMismatchVerdicts.DegradedReason, "facts.order.total")
	assert.EqualValues(t, "max", compiledPlaybook.AdvanceState(new(playbook.ConversationState), typeMismatchVerdicts).Resolution.Effort)
}

// TestRelationshipsMatchReferenceResolver generates acyclic playbooks with shuffled rules, and compares AdvanceState
// with a recursive reference implementation.
func TestRelationshipsMatchReferenceResolver(t *testing.T) {
	random := rand.New(rand.NewPCG(9, 9))
	for range 500 {
		rules := make([]playbook.Rule, 8)
		for i := range rules {
			rules[i] = playbook.Rule{ID: fmt.Sprint(i), Content: "Do it.", Tools: []string{fmt.Sprint(i)}, Effort: wire.Efforts[random.IntN(5)]}
		}
		for _, getReferences := range []func(*playbook.Rule) *[]string{
			func(r *playbook.Rule) *[]string { return &r.Entails }, func(r *playbook.Rule) *[]string { return &r.Overrides },
			func(r *playbook.Rule) *[]string { return []*[]string{&r.Requires, &r.Unless}[random.IntN(2)] },
		} {
			for range 5 {
				indexPair := random.Perm(len(rules))[:2]
				references := getReferences(&rules[slices.Max(indexPair)])
				*references = append(*references, rules[slices.Min(indexPair)].ID)
			}
			random.Shuffle(len(rules), func(i, j int) { rules[i], rules[j] = rules[j], rules[i] })
		}
		compiledPlaybook, err := playbook.Compile(&playbook.Spec{Rules: rules})
		require.NoError(t, err)
		session := new(playbook.ConversationState)
		previouslyMatchedIDs := map[string]bool{}
		for range 3 {
			matchedIDs := []string{fmt.Sprint(random.IntN(8)), fmt.Sprint(random.IntN(8)), fmt.Sprint(random.IntN(8))}
			session = compiledPlaybook.AdvanceState(session, playbook.Verdicts{MatchedIDs: matchedIDs})
			resolvedIDs, tools, effort := resolveRecursively(rules, matchedIDs, previouslyMatchedIDs)
			guidance := compiledPlaybook.BuildGuidance(session, nil)
			require.ElementsMatch(t, resolvedIDs, session.Resolution.AppliedRuleIDs)
			require.ElementsMatch(t, tools, guidance.Tools)
			require.Len(t, session.Resolution.OverriddenIDs, len(resolvedIDs)-len(tools))
			require.Equal(t, effort, guidance.Effort.GetRank())
			for _, id := range resolvedIDs {
				previouslyMatchedIDs[id] = true
			}
		}
	}
}

func resolveRecursively(rules []playbook.Rule, matchedIDs []string, previouslyMatchedIDs map[string]bool) (resolvedIDs, tools []string, effort int) {
	var isEntailed, isMatched func(id string) bool
	isEntailed = func(id string) bool {
		return slices.Contains(matchedIDs, id) || slices.ContainsFunc(rules, func(r playbook.Rule) bool { return slices.Contains(r.Entails, id) && isEntailed(r.ID) })
	}
	isMatched = func(id string) bool {
		r := rules[slices.IndexFunc(rules, func(r playbook.Rule) bool { return r.ID == id })]
		hasMatched := func(other string) bool { return previouslyMatchedIDs[other] || isMatched(other) }
		return isEntailed(id) && !slices.ContainsFunc(r.Unless, hasMatched) && !slices.ContainsFunc(r.Requires, func(other string) bool { return !hasMatched(other) })
	}
	effort = wire.Effort("low").GetRank()
	for _, r := range rules {
		if !isMatched(r.ID) {
			continue
		}
		resolvedIDs = append(resolvedIDs, r.ID)
		effort = max(effort, r.Effort.GetRank())
		if !slices.ContainsFunc(rules, func(other playbook.Rule) bool { return slices.Contains(other.Overrides, r.ID) && isMatched(other.ID) }) {
			tools = append(tools, r.ID)
		}
	}
	return resolvedIDs, tools, effort
}
