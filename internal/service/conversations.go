package service

import (
	"cmp"
	"context"
	"errors"

	"github.com/parmana/parmana/engine/playbook"
	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/outbound/llm"
	"github.com/parmana/parmana/internal/sequencer"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/wire"
)

// Conversations evaluates playbooks: the turns of a conversation, and reviews of an agent's drafts.
type Conversations struct {
	sequencer *sequencer.Sequencer
	model     *llm.Client
	logError  func(message string, err error)
}

// conversationSnapshot is an agent's conversation as it was before the model was called.
type conversationSnapshot struct {
	*statemachine.Conversation
	agent    string
	playbook *playbook.Playbook
}

type conversationGetter func(view *statemachine.View, agent, sessionID, playbookName string) (*statemachine.Conversation, *playbook.Playbook, error)

func (c *Conversations) readConversation(ctx context.Context, caller authn.Caller, getConversation conversationGetter, sessionID, playbookName string) (conversationSnapshot, error) {
	return c.sequencer.Read(ctx, func(view *statemachine.View, _ *ledger.Log) (snapshot conversationSnapshot, err error) {
		agent, err := caller.RequireAgent(view)
		if err != nil {
			return snapshot, err
		}
		snapshot.agent = agent.Name
		snapshot.Conversation, snapshot.playbook, err = getConversation(view, agent.Name, sessionID, playbookName)
		return snapshot, err
	})
}

func (c *Conversations) submitAsAgent(caller authn.Caller, agent string, apply sequencer.ApplyFunc) (*statemachine.WriteSet, error) {
	return c.sequencer.Submit(&sequencer.Job{IsSheddable: true, Agent: agent, Apply: requireAgent(caller, apply)})
}

// EvaluateTurn returns the guidance for a conversation, after the turn's entry is durable. No transaction is
// open while the model is called.
func (c *Conversations) EvaluateTurn(ctx context.Context, caller authn.Caller, request *wire.TurnRequest) (*wire.Guidance, error) {
	for {
		snapshot, err := c.readConversation(ctx, caller, (*statemachine.View).GetConversation, request.SessionID, request.PlaybookID)
		if err != nil {
			return nil, err
		}
		verdicts := snapshot.playbook.EvaluateConditions(request, &snapshot.ConversationState, c.model.NewJudge(ctx, snapshot.playbook, request))
		if verdicts.HasModelError {
			c.logError("the model could not evaluate a turn", errors.New(verdicts.DegradedReason))
		}
		writeSet, err := c.submitAsAgent(caller, snapshot.agent, func(txn *statemachine.Txn) (*statemachine.WriteSet, error) {
			// The order of two overlapping turns is unknown, so the one that commits second is marked as late.
			if currentConversation, _, err := txn.GetConversation(snapshot.agent, request.SessionID, request.PlaybookID); err == nil && currentConversation.TurnIndex != snapshot.TurnIndex {
				verdicts.IsOutOfOrder = true
			}
			return txn.ApplyTurn(snapshot.agent, request.SessionID, verdicts)
		})
		if errors.Is(err, statemachine.ErrOutdated) {
			continue
		}
		if err != nil {
			return nil, err
		}
		guidance := snapshot.playbook.BuildGuidance(writeSet.Session, request.Messages)
		guidance.EntryIndex = writeSet.Entry.Index
		return guidance, nil
	}
}

// ReviewDraft checks the draft in request against the guidance of its session's latest turn.
func (c *Conversations) ReviewDraft(ctx context.Context, caller authn.Caller, request *wire.DraftReviewRequest) (*wire.DraftReviewResult, error) {
	snapshot, err := c.readConversation(ctx, caller, (*statemachine.View).GetConversationForReview, request.SessionID, request.PlaybookID)
	if err != nil {
		return nil, err
	}
	result := c.evaluateDraft(ctx, snapshot, request)
	kind, draft := request.GetDraft()
	review := ledger.Review{
		Agent: snapshot.agent, Session: request.SessionID, TurnIndex: snapshot.TurnIndex, Kind: kind, DraftDigest: draft.Digest(),
		Verdict: result.Outcome, ViolatedRules: result.Violations, DegradedReason: result.DegradedReason,
	}
	writeSet, err := c.submitAsAgent(caller, snapshot.agent, func(txn *statemachine.Txn) (*statemachine.WriteSet, error) { return txn.ApplyReview(review) })
	if err != nil {
		return nil, err
	}
	result.EntryIndex = writeSet.Entry.Index
	result.Outcome = writeSet.Entry.Review.Verdict
	result.RemainingAttempts = writeSet.Session.CountRemainingAttempts()
	if result.RemainingAttempts == 0 {
		result.FallbackReply = snapshot.playbook.Spec.Fallback
		result.Correction = cmp.Or(result.Correction, "This turn has no attempts left. Send the fallback reply.")
	}
	return result, nil
}

// evaluateDraft calls the model, unless the review would fail regardless of the model's response.
func (c *Conversations) evaluateDraft(ctx context.Context, snapshot conversationSnapshot, request *wire.DraftReviewRequest) *wire.DraftReviewResult {
	switch {
	case snapshot.CountRemainingAttempts() == 0:
		return &wire.DraftReviewResult{Outcome: wire.Fail}
	case snapshot.Verdicts.HasModelError:
		return &wire.DraftReviewResult{Outcome: wire.Fail, DegradedReason: snapshot.Verdicts.DegradedReason, Correction: "This turn's guidelines are incomplete. Request the turn again."}
	}
	result, err := c.model.ReviewDraft(ctx, snapshot.playbook.BuildGuidance(&snapshot.ConversationState, request.Messages), request)
	if err != nil {
		c.logError("the model could not review a draft", err)
		return &wire.DraftReviewResult{Outcome: wire.Fail, DegradedReason: err.Error(), Correction: "The draft could not be reviewed. Send it again."}
	}
	return result
}
