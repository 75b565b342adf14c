package validator

import (
	"cmp"
	_ "embed"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/parmana/parmana/engine/playbook"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// conversationsSchema is the JSON Schema of a playbook's tests.json, which is not a document kind.
//
//go:embed schemas/conversations.schema.json
var conversationsSchema []byte

// scriptedTurn is one turn of a test conversation.
type scriptedTurn struct {
	Messages        []wire.Message  `json:"messages"`
	Signals         jsonvalue.Value `json:"facts"`
	ModelMatches    []string        `json:"modelSays"`
	ShouldModelFail bool            `json:"modelFails"`
	ExpectedResult  jsonvalue.Value `json:"expect"`
}

// ConversationRun is the result of running a playbook's test conversations.
type ConversationRun struct {
	ConversationCount int `json:"conversations"`
	// Failures are the expectations that were not met.
	Failures []jsonvalue.Diagnostic `json:"failures"`
	// UncoveredRuleIDs lists the IDs of the rules that matched in no turn.
	UncoveredRuleIDs []string `json:"uncovered"`
}

// RunConversations runs the conversations in data, the content of the tests.json at path, against compiledPlaybook.
// If newJudge is nil, each turn's modelSays field replaces the model. The run is nil if the report has errors.
func RunConversations(compiledPlaybook *playbook.Playbook, path string, data []byte, newJudge func(*wire.TurnRequest) playbook.Judge) (*ConversationRun, Report) {
	var report, failures Report
	file := report.parseJSON(data)
	if len(report.Errors) == 0 {
		report.checkSchema("conversations", conversationsSchema, file)
	}
	conversations := file.Get("conversations").Items()
	coveredRules := map[string]bool{}
	for i := 0; len(report.Errors) == 0 && i < len(conversations); i++ {
		request := &wire.TurnRequest{PlaybookID: compiledPlaybook.Ref.ID, SessionID: "test"}
		state := new(playbook.ConversationState)
		for j, turnSpec := range conversations[i].Get("turns").Items() {
			pointer := appendIndex(appendIndex("/conversations", i)+"/turns", j)
			turn := report.parseTurn(compiledPlaybook, pointer, turnSpec)
			request.Messages = append(request.Messages, turn.Messages...)
			request.Signals = turn.Signals
			judge := turn.returnScriptedMatches
			if newJudge != nil && !turn.ShouldModelFail {
				judge = newJudge(request)
			}
			state = compiledPlaybook.AdvanceState(state, compiledPlaybook.EvaluateConditions(request, state, judge))
			label := fmt.Sprintf("%s, turn %d", conversations[i].Get("name").Text(), j+1)
			if state.Verdicts.HasModelError && !turn.ShouldModelFail {
				failures.AddError(CodeExpectationUnmet, pointer, "%s: %s", label, state.Verdicts.DegradedReason)
				break
			}
			failures.checkExpectations(pointer+"/expect", label, turn.ExpectedResult, state, compiledPlaybook.BuildGuidance(state, request.Messages))
		}
		for _, id := range state.PreviouslyMatchedIDs {
			coveredRules[id] = true
		}
	}
	report.setPositions(path, data)
	if len(report.Errors) > 0 {
		return nil, report
	}
	failures.setPositions(path, data)
	run := &ConversationRun{ConversationCount: len(conversations), Failures: failures.Errors}
	for _, rule := range compiledPlaybook.Spec.Rules {
		if !coveredRules[rule.ID] {
			run.UncoveredRuleIDs = append(run.UncoveredRuleIDs, rule.ID)
		}
	}
	return run, report
}

func (r *Report) parseTurn(compiledPlaybook *playbook.Playbook, pointer jsontext.Pointer, turnSpec jsonvalue.Value) (turn scriptedTurn) {
	err := json.Unmarshal(turnSpec.AppendCanonical(nil), &turn)
	request := &wire.TurnRequest{PlaybookID: compiledPlaybook.Ref.ID, SessionID: "test", Messages: turn.Messages, Signals: turn.Signals}
	if err = cmp.Or(err, request.Check()); err != nil {
		diagnostic := jsonvalue.ToDiagnostic(err)
		r.AddError(diagnostic.Code, pointer+jsontext.Pointer(diagnostic.Pointer), "%s", diagnostic.Message)
	}
	var modelRuleIDs []string
	for _, rule := range compiledPlaybook.Spec.Rules {
		if rule.IsModelEvaluated() {
			modelRuleIDs = append(modelRuleIDs, rule.ID)
		}
	}
	for i, id := range turn.ModelMatches {
		if !slices.Contains(modelRuleIDs, id) {
			r.AddError(CodeUnknownRule, appendIndex(pointer+"/modelSays", i), "%s is not a rule that a model evaluates; %s", hint.QuoteText(id), r.suggestSpelling(id, modelRuleIDs, "remove it"))
		}
	}
	return turn
}

// returnScriptedMatches is a playbook.Judge that returns the result scripted in t.
func (t scriptedTurn) returnScriptedMatches([]playbook.Question) ([]string, error) {
	if t.ShouldModelFail {
		return nil, errors.New("simulated model failure: the turn sets modelFails")
	}
	return t.ModelMatches, nil
}

func (r *Report) checkExpectations(pointer jsontext.Pointer, label string, expectations jsonvalue.Value, state *playbook.ConversationState, guidance *wire.Guidance) {
	actualByField := map[string][]string{
		"matched": state.Resolution.AppliedRuleIDs, "setAside": state.Resolution.OverriddenIDs, "effort": {string(guidance.Effort)}, "labels": guidance.Labels, "tools": guidance.Tools,
	}
	for _, kind := range guidance.ReviewKinds {
		actualByField["reviews"] = append(actualByField["reviews"], string(kind))
	}
	for _, cannedResponse := range guidance.CannedResponses {
		actualByField["cannedResponse"] = append(actualByField["cannedResponse"], cannedResponse.Template)
	}
	for _, member := range expectations.Members() {
		actual := actualByField[member.Name]
		expected := []string{member.Value.Text()}
		if member.Value.Kind() == jsonvalue.KindArray {
			expected = nil
			for _, item := range member.Value.Items() {
				expected = append(expected, item.Text())
			}
		}
		isMatch := slices.Equal(slices.Sorted(slices.Values(expected)), slices.Sorted(slices.Values(actual)))
		if member.Name == "cannedResponse" {
			actual = actual[:min(1, len(actual))]
			isMatch = strings.Contains(cmp.Or(actual...), expected[0])
		}
		if !isMatch {
			r.AddError(CodeExpectationUnmet, pointer.AppendToken(member.Name), "%s: expected %s %q, and got %q", label, member.Name, expected, actual)
		}
	}
}
