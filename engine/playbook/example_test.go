package playbook_test

import (
	"fmt"
	"log"

	"github.com/parmana/parmana/engine/playbook"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

func Example() {
	document, report := validator.LoadDocument(wire.KindPlaybook, "", []byte(`{
		"name": "support", "version": "1.0.0", "fallback": "A colleague will reply shortly.",
		"rules": [{
			"id": "cancellation",
			"condition": {"fact": "message", "operator": "matches", "value": "(?i)cancel"},
			"content": "Confirm the order number first."
		}, {
			"id": "complaint",
			"condition": "The customer is dissatisfied.",
			"content": "Apologize once.",
			"effort": "high"
		}]
	}`))
	if document == nil {
		log.Fatal(report.Errors)
	}
	turn := &wire.TurnRequest{Messages: []wire.Message{{Role: wire.RoleUser, Content: "Late again. Cancel my order."}}}
	// A real Judge sends the questions and the messages to a language model.
	judge := func([]playbook.Question) ([]string, error) { return []string{"complaint"}, nil }

	state := new(playbook.ConversationState)
	verdicts := document.Playbook.EvaluateConditions(turn, state, judge)
	state = document.Playbook.AdvanceState(state, verdicts)
	guidance := document.Playbook.BuildGuidance(state, turn.Messages)
	fmt.Println(guidance.Effort)
	fmt.Print(guidance.Prompt)
	// Output:
	// high
	// ## Guidance for this turn
	//
	// Follow these guidelines:
	// - Cancellation: Confirm the order number first.
	// - Complaint: Apologize once.
}
