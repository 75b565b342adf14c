package statemachine

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"time"

	"github.com/parmana/parmana/engine/playbook"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// Conversation is the stored state of one session of an agent.
type Conversation struct {
	playbook.ConversationState
	// TurnIndex is the entry index of the session's latest turn.
	TurnIndex int64     `json:"turn"`
	ExpiresAt time.Time `json:"expiresAt"`
}

func getConversationKey(agent, sessionID string) []byte {
	sum := sha256.Sum256(joinKey(agent, sessionID))
	return sum[:]
}

func (c *Conversation) getExpiryKey(key []byte) []byte {
	return append(ledger.EncodeInt64(c.ExpiresAt.UnixMilli()), key...)
}

// loadConversation returns the zero Conversation for a session that has no turn or has expired.
func (v *View) loadConversation(agent, sessionID string) *Conversation {
	if storedConversation := v.decodeRecord[Conversation](v.getRow(conversationTable, getConversationKey(agent, sessionID))); storedConversation != nil && v.Now.Before(storedConversation.ExpiresAt) {
		return storedConversation
	}
	return new(Conversation)
}

// GetConversation returns the state of agent's session sessionID and its playbook. playbookName may be
// empty only after the session's first turn.
func (v *View) GetConversation(agent, sessionID, playbookName string) (*Conversation, *playbook.Playbook, error) {
	c := v.loadConversation(agent, sessionID)
	currentPlaybookID := c.Verdicts.Playbook.ID
	activePlaybook := v.State.findDocument(wire.KindPlaybook, cmp.Or(playbookName, currentPlaybookID))
	var err error
	switch {
	case c.TurnIndex == 0 && playbookName == "":
		err = errNoTurn
	case c.TurnIndex != 0 && playbookName != "" && playbookName != currentPlaybookID:
		err = wire.Problemf(wire.CodeSessionConflict, "this session uses the playbook %s; start another session for another playbook", currentPlaybookID)
	case activePlaybook == nil:
		_, err = v.State.GetDocument(wire.KindPlaybook, cmp.Or(playbookName, currentPlaybookID))
	}
	if c, err = v.finishRead(c, err); err != nil {
		return nil, nil, err
	}
	return c, activePlaybook.Playbook, nil
}

var (
	errNoTurn = wire.Problemf(wire.CodeNotFound, "this session has had no turn, or has expired; call POST /v1/turns first")
	// ErrOutdated reports that a turn was evaluated under a playbook version that is no longer active.
	ErrOutdated = wire.Problemf(wire.CodeSessionConflict, "the playbook has changed since this turn was evaluated; send the turn again")
)

// maxSweptSessions is the number of expired sessions that one turn deletes. A turn creates at most one session, so
// expired sessions cannot accumulate.
const maxSweptSessions = 4

// ApplyTurn records the verdicts of a turn in agent's session sessionID, and derives their resolution. It permits no action.
func (t *Txn) ApplyTurn(agent, sessionID string, verdicts playbook.Verdicts) (*WriteSet, error) {
	previousConversation, activePlaybook, err := t.GetConversation(agent, sessionID, verdicts.Playbook.ID)
	switch {
	case err != nil:
		return nil, err
	case activePlaybook.Ref != verdicts.Playbook:
		return nil, ErrOutdated
	}
	key := getConversationKey(agent, sessionID)
	sweptCount := 0
	if storedConversation := t.decodeRecord[Conversation](t.getRow(conversationTable, key)); storedConversation != nil {
		t.deleteRow(expiryTable, storedConversation.getExpiryKey(key))
	}
	t.scanRows(expiryTable, nil, ledger.EncodeInt64(t.Now.UnixMilli()), func(expiryKey, _ []byte) error {
		t.deleteRow(expiryTable, bytes.Clone(expiryKey))
		t.deleteRow(conversationTable, bytes.Clone(expiryKey[8:]))
		sweptCount++
		if sweptCount == maxSweptSessions {
			return store.ErrStop
		}
		return nil
	})
	nextConversation := &Conversation{ConversationState: *activePlaybook.AdvanceState(&previousConversation.ConversationState, verdicts), TurnIndex: t.Index, ExpiresAt: t.Now.Add(activePlaybook.SessionLifetime)}
	t.putRow(conversationTable, key, t.encodeRecord(nextConversation))
	t.putRow(expiryTable, nextConversation.getExpiryKey(key), ledger.EncodeInt64(t.Index))
	t.writeSet.Session = &nextConversation.ConversationState
	return t.finishEntry(ledger.Entry{Turn: &ledger.Turn{Agent: agent, Session: sessionID, Verdicts: verdicts, Resolution: nextConversation.Resolution}}, nil)
}

// GetConversationForReview is GetConversation for a draft review: the session must have a turn under the active
// playbook version.
func (v *View) GetConversationForReview(agent, sessionID, playbookName string) (*Conversation, *playbook.Playbook, error) {
	c, activePlaybook, err := v.GetConversation(agent, sessionID, playbookName)
	switch {
	case err != nil:
		return nil, nil, err
	case c.TurnIndex == 0:
		return nil, nil, errNoTurn
	case activePlaybook.Ref != c.Verdicts.Playbook:
		return nil, nil, ErrOutdated
	}
	return c, activePlaybook, nil
}

// ApplyReview records a model's verdict on a draft. The recorded verdict is fail if the draft or its turn could
// not be evaluated, or if the turn has no attempts left.
func (t *Txn) ApplyReview(review ledger.Review) (*WriteSet, error) {
	c, _, err := t.GetConversationForReview(review.Agent, review.Session, "")
	switch {
	case err != nil:
		return nil, err
	case c.TurnIndex != review.TurnIndex:
		return nil, wire.Problemf(wire.CodeSessionConflict, "the session has had another turn since the review started; send the draft again")
	case review.Verdict != wire.Pass || review.DegradedReason != "" || c.Verdicts.HasModelError || c.CountRemainingAttempts() == 0:
		review.Verdict = wire.Fail
		c.FailureCount++
		t.putRow(conversationTable, getConversationKey(review.Agent, review.Session), t.encodeRecord(c))
	}
	t.writeSet.Session = &c.ConversationState
	return t.finishEntry(ledger.Entry{Review: &review}, nil)
}

// getSessionSummary returns the state of the session that the request names, or nil.
func (v *View) getSessionSummary(prepared *PreparedDecision) *wire.SessionSummary {
	return v.getHistory().GetSessionNote(prepared.agent, prepared.request.Session)
}

func (s *State) requiresSession(agent string) bool {
	agentDocument := s.findDocument(wire.KindAgent, agent)
	return agentDocument != nil && agentDocument.Agent.RequiresSession
}
